"""Programs on a front end, such as `srun`, whose three streams the relay carries in frames."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import select
import signal
import subprocess
import threading
import time
from typing import Callable, Sequence

from ..protocol import wire
from . import front_end

_GRACE_S = 2.0
_LAST_GRACE_S = 0.7  # a relay that outstays its connection by a second is killed
_LINGER_S = 0.5
# What must be on PATH, however deep in `env` and `sh -c` it is.
_LAUNCHER = re.compile(r"(?<!\S)(srun|blaunch|lsrun|oarsh)(?!\S)")


class _Tunnel:
    """`waiting` needs no limit: the other end sends the next piece of a copy only when the last has been answered."""

    def __init__(self) -> None:
        self.waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.process: subprocess.Popen[bytes] | None = None
        self.over = threading.Event()

    def feed(self) -> None:
        """In a thread of its own, so that a program that does not read holds up no other."""
        assert self.process and self.process.stdin
        with contextlib.suppress(OSError), self.process.stdin as stdin:
            for data in iter(self.waiting.get, b""):
                wire.write_all(stdin.fileno(), data)

    def hang_up(self) -> None:
        self.waiting.put(b"")

    def kill_after(self, grace_s: float) -> None:
        if not self.over.wait(grace_s) and self.process:
            with contextlib.suppress(OSError):  # oarsh becomes another user's, and ends only by the hang-up
                os.killpg(self.process.pid, signal.SIGKILL)


class Tunnels:
    """The other end numbers them. All requests but `carry` come in order, and must not block."""

    def __init__(self, send: Callable[[wire.Message, bytes], None]) -> None:
        self._send = send
        self._open: dict[int, _Tunnel] = {}

    def open(self, number: int) -> None:
        self._open[number] = _Tunnel()

    def write(self, number: int, data: bytes) -> None:
        if tunnel := self._open.get(number):
            tunnel.waiting.put(data)

    def close(self, number: int) -> None:
        if tunnel := self._open.get(number):
            tunnel.hang_up()
            threading.Thread(target=tunnel.kill_after, args=(_GRACE_S,), daemon=True).start()

    def carry(self, number: int, argv: Sequence[str]) -> int:
        """Run the program, send what it prints, and return its exit code."""
        tunnel = self._open[number]
        pipe = subprocess.PIPE
        try:
            process = tunnel.process = subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=pipe, env=_environment(argv), start_new_session=True
            )
            threading.Thread(target=tunnel.feed, daemon=True).start()
            self._pump(number, process)
            self.close(number)
            return process.wait()
        finally:
            tunnel.over.set()
            del self._open[number]

    def _pump(self, number: int, process: subprocess.Popen[bytes]) -> None:
        """Until stdout ends, and a moment longer for the reason: a shared ssh connection may keep stderr for ever."""
        assert process.stdout and process.stderr
        with process.stdout as stdout, process.stderr as stderr:
            streams = {stdout.fileno(): "stdout", stderr.fileno(): "stderr"}
            poller = select.poll()  # select cannot watch the descriptors of some hundreds of hosts
            for pipe in streams:
                poller.register(pipe, select.POLLIN)
            while streams and (ready := poller.poll(None if stdout.fileno() in streams else _LINGER_S * 1000)):
                for pipe, _ in ready:
                    if data := os.read(pipe, 1 << 16):
                        self._send({"tunnel": number, "stream": streams[pipe]}, data)
                    else:
                        poller.unregister(pipe)
                        del streams[pipe]

    def farewell(self) -> None:
        """The relays beyond the tunnels have farewells of their own to say."""
        tunnels = list(self._open.values())
        deadline = time.monotonic() + _LAST_GRACE_S
        for tunnel in tunnels:
            tunnel.hang_up()
        for tunnel in tunnels:
            tunnel.kill_after(max(0.0, deadline - time.monotonic()))


def _environment(argv: Sequence[str]) -> dict[str, str]:
    launcher = _LAUNCHER.search(" ".join(argv))
    found = front_end.environment_for(launcher[0] if launcher else argv[0], {})
    return {
        name: value
        for name, value in found.items()
        if not name.startswith("SLURM_") or name.startswith(front_end.SLURM_SETTINGS)
    }
