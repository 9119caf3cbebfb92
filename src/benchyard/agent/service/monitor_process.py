"""A monitor process: it tunes the host and samples it, from outside any container, while a worker runs an attempt.

For each attempt the worker asks, through the agent, for `prepare`, `begin`, `end` and `finish`, and awaits each answer.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import time
from typing import TYPE_CHECKING

from ..monitors.sampling import Sampling
from ..protocol.wire import Channel
from ..rules.failures import Failure
from ..system import processes

if TYPE_CHECKING:
    from ..protocol.worker_messages import MonitorAnswer, MonitoredOrder, RestoreOrder, ToMonitorProcess


class _MonitorLoop:
    """Takes a monitor process's orders, and takes samples between them."""

    def __init__(self, channel: Channel[MonitorAnswer, ToMonitorProcess], lease: str) -> None:
        self._channel = channel
        self._lease = lease
        self._inbox: list[ToMonitorProcess] = []
        self._environments: dict[int | None, dict[str, str]] = {}
        self._agent_has_gone = False
        # The rest is about the current attempt.
        self._is_cancelled = False
        self._restore = contextlib.ExitStack()  # puts the host's settings back
        self._sampling: Sampling | None = None
        self._samples_file = ""  # in the lease's folder
        self._command_is_running = False
        self._faults: list[str] = []

    def run(self) -> None:
        with self._restore:
            while not self._agent_has_gone:
                if self._inbox:
                    self._on_order(self._inbox.pop(0))
                    continue
                if self._sampling and self._command_is_running:
                    self._sampling.until_readable(self._channel.reader)
                self._read_orders()

    def _read_orders(self) -> None:
        orders = self._channel.receive()
        if orders is None:
            self._agent_has_gone = True
            return
        for order in orders:
            if order["do"] == "cancel":
                self._is_cancelled = True
            elif order["do"] == "prepare":
                self._is_cancelled = False
            self._inbox.append(order)

    def _pause(self, duration_s: float) -> bool:
        """Returns false at once if the attempt is cancelled."""
        deadline = time.monotonic() + duration_s
        while not self._is_cancelled and not self._agent_has_gone:
            readable, _, _ = select.select([self._channel.reader], [], [], max(0, deadline - time.monotonic()))
            if not readable:
                return True
            self._read_orders()
        return False

    def _on_order(self, order: ToMonitorProcess) -> None:
        if order["do"] == "environment":
            self._environments[order["number"]] = order["variables"]
        elif order["do"] == "prepare":
            self._channel.send(self._prepare(order["order"]))
        elif order["do"] == "begin":
            if self._sampling:
                self._sampling.begin(order["follows"], order["worker"])
            self._command_is_running = True
            self._channel.send({"do": "answer"})
        elif order["do"] == "end":
            if self._sampling:
                self._sampling.end()
            self._command_is_running = False
            self._channel.send({"do": "answer"})
        elif order["do"] == "finish":
            self._channel.send(self._finish(order))

    def _prepare(self, order: MonitoredOrder) -> MonitorAnswer:
        self._faults = []
        self._sampling = None
        if "tune" in order:
            from ..tuning import host_tuning

            base = self._environments[order["base_environment"]]
            try:
                self._restore.enter_context(host_tuning.applied(order, base, self._pause, self._faults.append))
            except Failure as failure:
                return {"do": "answer", "cause": failure.cause, "detail": str(failure)}
        if "monitors" in order:
            self._samples_file = f"samples-{order['id']}.{order['n']}"
            path = os.path.join(self._lease, self._samples_file)
            try:
                self._sampling = Sampling(order, self._environments[order["environment"]], path)
            except (OSError, ValueError) as error:
                self._faults.append(f"the monitors could not start: {error}.")
        return {"do": "answer"}

    def _finish(self, order: RestoreOrder) -> MonitorAnswer:
        self._restore.close()
        sampling = self._sampling
        self._sampling = None
        self._command_is_running = False
        answer: MonitorAnswer = {"do": "answer", "finished": True, "faults": self._faults}
        if sampling:
            answer["faults"] += sampling.finish(self._pause, order["crowded"], order["has_part"])
            answer["samples"] = self._samples_file
            answer["shared"] = sampling.shared
        _kill_descendants()
        return answer


def _kill_descendants() -> None:
    """Without waiting, since a tool may be stuck in its driver."""
    if processes.children(os.getpid()) == set():
        return
    processes.own_descendants().kill()
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def serve(channel: Channel[MonitorAnswer, ToMonitorProcess], lease: str) -> None:
    """Work until the agent closes the channel or dies, and leave the host as it was."""

    def on_term(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.exit()

    processes.adopt_orphans()
    signal.signal(signal.SIGTERM, on_term)
    try:
        with contextlib.suppress(SystemExit):
            _MonitorLoop(channel, lease).run()
    finally:
        _kill_descendants()
