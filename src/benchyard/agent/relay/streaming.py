"""Running a program whose output is passed on as it comes. Commands and tunnels both do that."""

from __future__ import annotations

import os
import select
import subprocess
from typing import Mapping, NamedTuple, Sequence

_READ_BYTES = 1 << 20


class Chunk(NamedTuple):
    """Some of a program's output."""

    stream: str  # "stdout" or "stderr"
    data: bytes  # empty at the stream's end


class StreamingProcess:
    """A program in a session of its own, with pipes for its output."""

    def __init__(
        self, argv: Sequence[str], environment: Mapping[str, str], folder: str | None = None, has_input: bool = False
    ) -> None:
        self.process = subprocess.Popen(
            argv,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE if has_input else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert self.process.stdout and self.process.stderr
        self._pipes = {"stdout": self.process.stdout, "stderr": self.process.stderr}  # those that have not ended

    def is_open(self, stream: str) -> bool:
        return stream in self._pipes

    @property
    def has_open_streams(self) -> bool:
        return bool(self._pipes)

    def read(self, timeout_s: float | None, unless_readable: int | None = None) -> list[Chunk]:
        """Wait for output. Nothing if the time runs out, or once the descriptor `unless_readable` is readable."""
        poller = select.poll()  # select cannot watch the descriptors of some hundreds of hosts
        for pipe in self._pipes.values():
            poller.register(pipe, select.POLLIN)
        if unless_readable is not None:
            poller.register(unless_readable, select.POLLIN)
        timeout_ms = None if timeout_s is None else 1000 * timeout_s
        ready = {descriptor for descriptor, _ in poller.poll(timeout_ms)}
        if unless_readable in ready:
            return []
        chunks = []
        for stream, pipe in list(self._pipes.items()):
            if pipe.fileno() in ready:
                data = os.read(pipe.fileno(), _READ_BYTES)
                chunks.append(Chunk(stream, data))
                if not data:
                    self._pipes.pop(stream).close()
        return chunks

    def close_streams(self) -> None:
        while self._pipes:
            self._pipes.popitem()[1].close()
