"""A steward: a process on the host itself that tunes it and samples it, while a worker, maybe in a container, runs.

For each attempt the worker asks, through the agent, for `prepare`, `begin`, `end` and `finish`, and awaits each answer.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import time

from ..monitors.sampling import Sampling
from ..protocol.wire import Channel, Message
from ..rules.failures import Failure
from ..system import processes


class _MonitorProcess:
    def __init__(self, channel: Channel, lease: str) -> None:
        self._channel = channel
        self._lease = lease
        self._inbox: list[Message] = []
        self._orphaned = False
        self._cancelled = False
        self._sampling_now = False
        self._environments: dict[int, dict[str, str]] = {}
        self._sampling: Sampling | None = None
        self._undo = contextlib.ExitStack()
        self._faults: list[str] = []
        self._path = ""

    def serve(self) -> None:
        with self._undo:
            while not self._orphaned:
                if self._inbox:
                    self._obey(self._inbox.pop(0))
                    continue
                if self._sampling and self._sampling_now:
                    self._sampling.until_readable(self._channel.reader)
                self._listen()

    def _listen(self) -> None:
        messages = self._channel.receive()
        self._orphaned = messages is None
        for message in messages or ():
            if message["do"] in ("cancel", "prepare"):
                self._cancelled = message["do"] == "cancel"
            self._inbox.append(message)

    def _pause(self, seconds: float) -> bool:
        """Returns false at once if the attempt is cancelled."""
        deadline = time.monotonic() + seconds
        while not (self._cancelled or self._orphaned):
            if not select.select([self._channel.reader], [], [], max(0, deadline - time.monotonic()))[0]:
                return True
            self._listen()
        return False

    def _obey(self, message: Message) -> None:
        what = message["do"]
        answer = {}
        if what == "environment":
            self._environments[message["number"]] = message["variables"]
        elif what == "prepare":
            answer = self._prepare(message)
        elif what == "finish":
            answer = self._finish(message["crowded"], message["has_part"])
        elif what == "begin" and self._sampling:
            self._sampling.begin(message["follows"], message["worker"])
            self._sampling_now = True
        elif what == "end" and self._sampling:
            self._sampling.end()
            self._sampling_now = False
        if what not in ("environment", "cancel"):
            self._channel.send({"is": "answer", **answer})

    def _prepare(self, order: Message) -> Message:
        self._faults = []
        self._sampling = None
        base, activated = (self._environments[order[name]] for name in ("base_environment", "environment"))
        if "tune" in order:
            from ..tuning import host_tuning

            try:
                self._undo.enter_context(host_tuning.applied(order, base, self._pause, self._faults.append))
            except Failure as failure:
                return {"cause": failure.cause, "detail": str(failure)}
        if "monitors" in order:
            self._path = os.path.join(self._lease, f"samples-{order['id']}.{order['n']}")
            try:
                self._sampling = Sampling(order, activated, self._path)
            except (OSError, ValueError) as error:
                self._faults.append(f"the monitors could not start: {error}.")
        return {}

    def _finish(self, crowded: bool, has_part: bool) -> Message:
        self._undo.close()
        sampling = self._sampling
        self._sampling = None
        self._sampling_now = False
        self._faults += sampling.finish(self._pause, crowded, has_part) if sampling else []
        _end_descendants()
        kept = {"samples": os.path.basename(self._path), "shared": sampling.shared} if sampling else {}
        return {"faults": self._faults, **kept}


def _end_descendants() -> None:
    """Without waiting, since a tool may be stuck in its driver."""
    if processes.children(os.getpid()) != set():
        processes.own_descendants().kill()
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def serve(channel: Channel, lease: str) -> None:
    """Work until the agent closes the channel or dies, and leave the host as it was."""

    def leave(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.exit()

    processes.adopt_orphans()
    signal.signal(signal.SIGTERM, leave)
    try:
        with contextlib.suppress(SystemExit):
            _MonitorProcess(channel, lease).serve()
    finally:
        _end_descendants()
