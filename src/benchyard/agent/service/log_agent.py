"""The agent of a lease on one host: it reads the log of orders, and writes the log of events."""

from __future__ import annotations

import os
import socket
import sys
import time
from typing import TYPE_CHECKING, Iterator

from ..protocol import folders, layout, wire
from ..protocol.wire import Channel
from ..system import facts, processes
from .agent import Agent

if TYPE_CHECKING:
    from ..protocol.agent_link import LinkReply, PidFile
    from ..protocol.events import HostLogEvent
    from ..protocol.orders import AgentSetup, Order

_UNCONFIGURED_IDLE_S = 30  # how long to wait for the first settings
_BARRIER_LIMIT_S = 12 * 3600  # how long hosts wait for each other while no controller is there to release them
_BARRIER_LIMIT_IN_THE_WAY_S = 60  # the same, while another campaign waits for the host
# With this many orders waiting for each slot, the relay is woken less often, which leaves the CPUs to the runs.
_PLENTY_OF_ORDERS = 16
_WAKE_EVERY_S = 0.08


class LogAgent(Agent):
    """An agent that outlives its controller. One relay at a time may be linked to its socket."""

    def __init__(self, lease: str, listener: socket.socket) -> None:
        super().__init__(lease)
        self._orders = wire.Tail(os.path.join(lease, layout.ORDERS))
        self._events = os.open(os.path.join(lease, layout.EVENTS), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._link: Channel[LinkReply, AgentSetup] | None = None
        self._may_have_orders = False  # the relay has woken us since we last read them
        self._has_new_events = False  # we have written some since we last woke the relay
        now = time.monotonic()
        self._busy_at = now
        self._linked_at = now
        self._woke_relay_at = now
        self._watch(listener, lambda: self._accept(listener))

    def serve(self) -> None:
        try:
            super().serve()
        except OSError as error:
            if self._link:
                self._link.send({"fault": error.strerror or str(error), "full": error.errno in folders.FULL})
            raise

    def _after_wait(self, timed_out: bool) -> None:
        if self._settings and (self._may_have_orders or timed_out):
            self._may_have_orders = False
            orders: Iterator[Order] = self._orders.messages()
            for order in orders:
                self._on_order(order)
        if timed_out:
            self._wake_relay()
        self._check_time_limits()

    def _unattended_s(self) -> float:
        return 0.0 if self._link else time.monotonic() - self._linked_at

    def _check_time_limits(self) -> None:
        now = time.monotonic()
        if self._link:
            self._linked_at = now
            self._busy_at = now
            return
        if self._slots.held or self._slots.queue:
            self._busy_at = now
        idle_limit_s = self._settings["idle_s"] if self._settings else _UNCONFIGURED_IDLE_S
        if now - self._busy_at > idle_limit_s:
            self._is_leaving = True
        barrier_limit_s = _BARRIER_LIMIT_IN_THE_WAY_S if self._slots.sharing.others_wait else _BARRIER_LIMIT_S
        if now - self._linked_at > barrier_limit_s:
            for attempt in list(self._slots.held.values()):
                if attempt.is_at_barrier:
                    self._cancel(attempt)

    def _send(self, events: list[HostLogEvent]) -> None:
        wire.write_all(self._events, b"".join(map(wire.encode, events)))
        self._has_new_events = True
        needs_orders = len(self._slots.queue) < _PLENTY_OF_ORDERS * self._slots.capacity.slots
        if needs_orders or time.monotonic() > self._woke_relay_at + _WAKE_EVERY_S:
            self._wake_relay()

    def _wake_relay(self) -> None:
        if self._link and self._has_new_events:
            self._link.wake()
            self._has_new_events = False
            self._woke_relay_at = time.monotonic()

    def _accept(self, listener: socket.socket) -> None:
        connection, _ = listener.accept()
        self._drop_link()
        link: Channel[LinkReply, AgentSetup] = Channel(connection.detach())
        self._link = link
        self._watch(link.reader, lambda: self._read_link(link))

    def _drop_link(self) -> None:
        if self._link:
            self._selector.unregister(self._link.reader)
            self._link.close()
            self._link = None

    def _read_link(self, link: Channel[LinkReply, AgentSetup]) -> None:
        if link is not self._link:  # it was replaced during this same wait
            return
        received = link.receive()
        self._may_have_orders = True
        if received is None:
            self._drop_link()
            return
        for settings in received:
            self._configure(settings)
            self._workers.allow_order_pipes(self._slots.capacity.slots)
            link.send({"configured": True})


def main(lease: str) -> None:
    """Serve a lease. The relay waits for our standard output to close, and then reads the pid file."""
    os.setsid()
    processes.adopt_orphans()
    # Not in the lease's folder, whose path may be too long for a socket, or on a file system that has none.
    parent = "/tmp" if os.access("/tmp", os.W_OK) else lease
    private_folder = f"{parent}/benchyard-{os.urandom(6).hex()}"
    os.mkdir(private_folder, 0o700)
    try:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(os.path.join(private_folder, layout.WAKE_SOCKET))
        listener.listen(4)
        agent = LogAgent(lease, listener)
        _write_pid_file(lease, private_folder)
        os.dup2(sys.stderr.fileno(), 1)
        agent.serve()
    finally:
        folders.remove(private_folder)


def _write_pid_file(lease: str, private_folder: str) -> None:
    content: PidFile = {
        "pid": os.getpid(),
        "birth": processes.birth(os.getpid()),
        "machine": facts.machine(),
        "lease": lease,
        "bell": private_folder,
    }
    folders.write(os.path.join(lease, layout.PID_FILE), wire.encode(content))
