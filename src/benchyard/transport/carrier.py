"""Carriers: the three streams of a program, such as `ssh`, that leads to a host."""

import abc
import asyncio
import contextlib
import os
import resource
import signal
from collections.abc import Mapping, Sequence
from typing import cast

from benchyard.transport.relay import ConnectionLostError

_LONGEST_LINE_BYTES = 256 << 20  # the listing of a large tree is one line
_KEPT_ERROR_BYTES = 4096
_WAIT_FOR_ERRORS_S = 0.5
_WAIT_FOR_EXIT_S = 1.0


class Carrier(abc.ABC):
    """Takes bytes to a program and brings its output back. Of its errors it keeps the end, to say why it has ended."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.output = asyncio.StreamReader(_LONGEST_LINE_BYTES)
        self._errors = b""
        self._errors_have_ended = asyncio.Event()

    @abc.abstractmethod
    def write(self, data: bytes) -> None:
        """Add to the program's input, unless that is closed."""

    @abc.abstractmethod
    async def close(self) -> None:
        """End the program."""

    def receive(self, stream: str, data: bytes) -> None:
        """Take what the program has printed on "stdout" or "stderr"."""
        if stream == "stdout":
            self.output.feed_data(data)
        else:
            self._errors = (self._errors + data)[-_KEPT_ERROR_BYTES:]

    def end_stream(self, stream: str) -> None:
        if stream == "stdout":
            self.output.feed_eof()
        else:
            self._errors_have_ended.set()

    def add_error(self, reason: str) -> None:
        """Give a reason of our own for the connection's end."""
        self.receive("stderr", f"\n{reason}".encode())

    def forget_errors(self) -> None:
        """Once the host has answered, a banner or a warning of ssh's must not pass for why the connection ends."""
        self._errors = b""

    def dropped(self) -> ConnectionLostError:
        """Why the connection has ended, as far as the program has said."""
        errors = self._errors.decode(errors="replace").strip()
        reason = errors.splitlines()[-1].strip() if errors else "the connection ended"
        return ConnectionLostError(f"{self.host}: {reason}", errors)

    async def explain_end(self) -> ConnectionLostError:
        """The same, after a moment for errors that are still on their way."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_ERRORS_S):
                await self._errors_have_ended.wait()
        return self.dropped()


class ProcessCarrier(Carrier, asyncio.SubprocessProtocol):
    """A program on this machine. asyncio calls the methods of `SubprocessProtocol`."""

    def __init__(self, host: str, spare_group: bool) -> None:
        super().__init__(host)
        self._spare_group = spare_group
        self._has_exited = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._input = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))
        self.pid = self._process.get_pid()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.receive("stdout" if fd == 1 else "stderr", data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd:
            self.end_stream("stdout" if fd == 1 else "stderr")

    def process_exited(self) -> None:
        self._has_exited.set()

    @property
    def returncode(self) -> int | None:
        return self._process.get_returncode()

    def write(self, data: bytes) -> None:
        if not self._input.is_closing():
            self._input.write(data)

    async def close(self) -> None:
        """Waits for the process alone: a shared connection that a jump host's ssh started may keep our pipes open."""
        self._input.close()
        try:
            await self._wait_for_exit()
        finally:
            self._kill()
            try:
                await self._wait_for_exit()  # or closing the transport would reap it, and asyncio would complain
            finally:
                self._process.close()

    async def _wait_for_exit(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_EXIT_S):
                await self._has_exited.wait()

    def _kill(self) -> None:
        """With its group, where a ProxyCommand may linger."""
        with contextlib.suppress(OSError):
            if not self._spare_group:
                os.killpg(self.pid, signal.SIGKILL)
            elif not self._has_exited.is_set():
                os.kill(self.pid, signal.SIGKILL)


async def spawn(
    argv: Sequence[str],
    host: str,
    *,
    folder: str | None = None,
    environment: Mapping[str, str] | None = None,
    spare_group: bool = False,
) -> ProcessCarrier:
    """Start a program that leads to `host`. With `spare_group`, what the program starts outlives the carrier."""
    _make_room_for_descriptors()
    # In a session of its own, so that Ctrl-C reaches only us, and we can still stop the host's work in order.
    _, carrier = await asyncio.get_running_loop().subprocess_exec(
        lambda: ProcessCarrier(host, spare_group), *argv, cwd=folder, env=environment, start_new_session=True
    )
    return carrier


def _make_room_for_descriptors() -> None:
    """Each carrier takes three, and macOS starts with 256. Raised only at need, as local runs inherit the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        is_half_used = 0 < soft < 2 * len(os.listdir("/dev/fd"))
        if is_half_used:
            raised = min(4 * soft, hard) if hard > 0 else 4 * soft
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
