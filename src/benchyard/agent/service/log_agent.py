"""The agent of a lease on one host: it reads the log of orders, and writes the log of events."""

from __future__ import annotations

import os
import socket
import sys
import time

from ..protocol import folders, wire
from ..protocol.wire import Channel, Message
from ..system import facts, processes
from .agent import Agent

_MEETING_S = 12 * 3600  # how long hosts wait for each other with no controller to pass the word
_MEETING_IN_THE_WAY_S = 60  # the same, while another campaign waits for the host
# With this many orders in hand for each slot, the controller is woken less often, which leaves the CPUs to the runs.
_WELL_STOCKED = 16
_GATHER_S = 0.08


class LogAgent(Agent):
    """A relay may come and go at its socket, the link."""

    def __init__(self, lease: str, listener: socket.socket) -> None:
        super().__init__(lease)
        self._orders = wire.Tail(os.path.join(lease, wire.ORDERS))
        self._events = os.open(os.path.join(lease, wire.EVENTS), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._link: Channel | None = None
        self._rung = False
        self._unheard = False
        self._busy_at = self._linked_at = self._heard_at = time.monotonic()
        self._watch(listener, lambda: self._accept(listener))

    def serve(self) -> None:
        try:
            super().serve()
        except OSError as error:
            if self._link:
                self._link.send({"fault": error.strerror or str(error), "full": error.errno in folders.FULL})
            raise

    def _turn(self, quiet: bool) -> None:
        if self._crew.environments and (self._rung or quiet):
            self._rung = False
            for data in iter(self._orders.read, b""):
                for order in wire.decode(data):
                    self._obey(order)
        if quiet:
            self._ring()
        self._mind_the_time()

    def _mind_the_time(self) -> None:
        now = time.monotonic()
        if self._link:
            self._linked_at = now
        if self._link or self._jobs or self._queue:
            self._busy_at = now
        if now - self._busy_at > self._settings["idle_s"]:
            self._leaving = True
        if now - self._linked_at > (_MEETING_IN_THE_WAY_S if self._sharing.others_wait else _MEETING_S):
            for job in [job for job in self._jobs.values() if job.meeting]:
                self._cancel(job)

    def _send(self, events: list[Message]) -> None:
        wire.write_all(self._events, b"".join(map(wire.encode, events)))
        self._unheard = True
        if len(self._queue) < _WELL_STOCKED * self._capacity.slots or time.monotonic() > self._heard_at + _GATHER_S:
            self._ring()

    def _ring(self) -> None:
        if self._link and self._unheard:
            self._link.wake()
            self._unheard = False
            self._heard_at = time.monotonic()

    def _accept(self, listener: socket.socket) -> None:
        connection = listener.accept()[0]
        self._drop_link()
        link = self._link = Channel(connection.detach())
        self._watch(link.reader, lambda: self._hear(link))

    def _drop_link(self) -> None:
        if self._link:
            self._selector.unregister(self._link.reader)
            self._link.close()
            self._link = None

    def _hear(self, link: Channel) -> None:
        if link is not self._link:
            return
        messages = link.receive()
        self._rung = True
        if messages is None:
            self._drop_link()
        for settings in messages or ():
            self._configure(settings)
            link.send({"configured": True})


def main(lease: str) -> None:
    """Serve a lease. The relay waits for our standard output to close, and then finds the card."""
    os.setsid()
    processes.adopt_orphans()
    # Not in the lease's folder, whose path may be too long for a socket, or on a file system that has none.
    private = f"{'/tmp' if os.access('/tmp', os.W_OK) else lease}/benchyard-{os.urandom(6).hex()}"
    os.mkdir(private, 0o700)
    try:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"{private}/bell")
        listener.listen(4)
        agent = LogAgent(lease, listener)
        pid = os.getpid()
        card = {"pid": pid, "birth": processes.birth(pid), "machine": facts.machine(), "lease": lease, "bell": private}
        with open(os.path.join(lease, "card.partial"), "wb") as file:
            file.write(wire.encode(card))
        os.rename(file.name, os.path.join(lease, wire.CARD))
        os.dup2(sys.stderr.fileno(), 1)
        agent.serve()
    finally:
        folders.remove(private)
