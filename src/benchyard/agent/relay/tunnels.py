"""Programs on a front end, such as `srun`, whose three streams the relay carries."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import signal
import subprocess
import threading
import time
from typing import Sequence

from ..protocol import wire
from ..rules.slurm_variables import describes_a_job
from .connection import ControllerConnection, in_background
from .front_end import FrontEndCommands
from .streaming import StreamingProcess

_GRACE_S = 2.0
_GRACE_ON_EXIT_S = 0.7  # a relay that outstays its connection by a second is killed
# After stdout has ended, stderr may still bring the reason. But a shared ssh connection may keep it open for ever.
_STDERR_LINGER_S = 0.5
# What must be on PATH, however deep in `env` and `sh -c` it is.
_LAUNCHER = re.compile(r"(?<!\S)(srun|blaunch|lsrun|oarsh)(?!\S)")


class _Tunnel:
    """One program, and the input that waits for it."""

    def __init__(self) -> None:
        # It needs no limit: the other end sends the next piece of a copy only when the last has been answered.
        self.input: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.process: subprocess.Popen[bytes] | None = None
        self.has_ended = threading.Event()

    def write_input(self) -> None:
        """In a thread of its own, so that a program that does not read holds up no other."""
        assert self.process and self.process.stdin
        with contextlib.suppress(OSError), self.process.stdin as stdin:
            for data in iter(self.input.get, b""):
                wire.write_all(stdin.fileno(), data)

    def close_input(self) -> None:
        self.input.put(b"")

    def kill_after(self, grace_s: float) -> None:
        if not self.has_ended.wait(grace_s) and self.process:
            with contextlib.suppress(OSError):  # oarsh becomes another user's, and ends only with its input
                os.killpg(self.process.pid, signal.SIGKILL)


class Tunnels:
    """Handlers for the requests about tunnels. All but `run` come in order, and must not block."""

    def __init__(self, connection: ControllerConnection, front_end: FrontEndCommands) -> None:
        self._connection = connection
        self._front_end = front_end
        self._tunnels: dict[int, _Tunnel] = {}

    def open(self, number: int) -> None:
        self._tunnels[number] = _Tunnel()

    def write(self, number: int, data: bytes) -> None:
        if tunnel := self._tunnels.get(number):
            tunnel.input.put(data)

    def close(self, number: int) -> None:
        if tunnel := self._tunnels.get(number):
            tunnel.close_input()
            in_background(tunnel.kill_after, _GRACE_S)

    def run(self, number: int, argv: Sequence[str]) -> int:
        tunnel = self._tunnels[number]
        try:
            program = StreamingProcess(argv, self._environment(argv), has_input=True)
            tunnel.process = program.process
            in_background(tunnel.write_input)
            self._send_output(number, program)
            self.close(number)
            return program.process.wait()
        finally:
            tunnel.has_ended.set()
            del self._tunnels[number]

    def _send_output(self, number: int, program: StreamingProcess) -> None:
        while program.has_open_streams:
            chunks = program.read(None if program.is_open("stdout") else _STDERR_LINGER_S)
            if not chunks:
                break
            for stream, data in chunks:
                if data:
                    self._connection.notify({"notice": "tunnel", "tunnel": number, "stream": stream}, data)
        program.close_streams()

    def _environment(self, argv: Sequence[str]) -> dict[str, str]:
        launcher = _LAUNCHER.search(" ".join(argv))
        environment = self._front_end.environment_for(launcher[0] if launcher else argv[0], {})
        return {name: value for name, value in environment.items() if not describes_a_job(name)}

    def on_exit(self) -> None:
        """The relays beyond the tunnels get a moment for their own cleaning up."""
        tunnels = list(self._tunnels.values())
        deadline = time.monotonic() + _GRACE_ON_EXIT_S
        for tunnel in tunnels:
            tunnel.close_input()
        for tunnel in tunnels:
            tunnel.kill_after(max(0.0, deadline - time.monotonic()))
