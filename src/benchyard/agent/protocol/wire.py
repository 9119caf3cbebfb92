"""How messages travel: as JSON, an object a line, in logs and over channels between our processes."""

from __future__ import annotations

import contextlib
import json
import os
import select
from typing import Any, Generic, Iterator, Mapping, TypeVar

Sent = TypeVar("Sent", bound=Mapping[str, object])
Received = TypeVar("Received", bound=Mapping[str, object])

_LOG_READ_BYTES = 1 << 20
_CHANNEL_READ_BYTES = 1 << 16
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_decode_start = json.JSONDecoder().raw_decode  # `json.loads` takes as long again to look for white space


def encode(message: Mapping[str, object]) -> bytes:
    return _encode(message).encode() + b"\n"


def decode(data: bytes) -> list[Any]:
    """The messages in some lines. They are not checked: the caller knows from their source which type they have.

    A line that was torn by a kill is skipped. Its sender never learnt that it was sent.
    """
    messages = []
    for line in data.decode(errors="replace").split("\n"):
        if line.startswith("{"):
            try:
                message, end = _decode_start(line)
            except ValueError:
                continue
            if end == len(line) or line[end:].isspace():
                messages.append(message)
    return messages


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        written = os.write(descriptor, data)
        data = data[written:]


def append(path: str, data: bytes) -> None:
    """Add to a log. It is closed each time, since NFS shows other hosts a write only then."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        write_all(descriptor, data)
    finally:
        os.close(descriptor)


class Tail:
    """Reads the whole lines that a log has gained. In a `shared` one, NFS may show zeros for what is on its way."""

    def __init__(self, path: str, offset: int = 0, shared: bool = False) -> None:
        self._path = path
        self._shared = shared
        self.offset = offset

    def read(self) -> bytes:
        """The next lines, up to about a megabyte."""
        # Opened each time, since NFS shows another host's writes only after an open.
        try:
            with open(self._path, "rb") as file:
                file.seek(self.offset)
                data = file.read(_LOG_READ_BYTES) + file.readline()
        except FileNotFoundError:
            return b""
        if self._shared:
            data = data.partition(b"\0")[0]
        data = data[: data.rfind(b"\n") + 1]
        self.offset += len(data)
        return data

    def chunks(self) -> Iterator[bytes]:
        """All the new lines, in pieces."""
        return iter(self.read, b"")

    def messages(self) -> Iterator[Any]:
        """All the new messages."""
        for data in self.chunks():
            yield from decode(data)


class Channel(Generic[Sent, Received]):
    """Messages over a socket's descriptor, or over two pipes."""

    def __init__(self, reader: int, writer: int | None = None) -> None:
        self.reader = reader
        self._writer = reader if writer is None else writer
        self._partial_line = b""

    def send(self, message: Sent) -> None:
        """A peer that has gone is noticed by `receive`."""
        try:
            write_all(self._writer, encode(message))
        except OSError:
            return

    def wake(self) -> None:
        """Say that a log has grown. If the channel is full, the peer has been told so already."""
        with contextlib.suppress(OSError):
            poller = select.poll()
            poller.register(self._writer, select.POLLOUT)
            if poller.poll(0):
                os.write(self._writer, b"\n")

    def receive(self) -> list[Received] | None:
        """Wait for some bytes, and return the messages that they complete; or None at the end."""
        try:
            data = os.read(self.reader, _CHANNEL_READ_BYTES)
        except OSError:
            return None
        if not data:
            return None
        whole_lines, _, self._partial_line = (self._partial_line + data).rpartition(b"\n")
        return decode(whole_lines)

    def close(self) -> None:
        os.close(self.reader)


def take_standard_streams() -> Channel[Any, Any]:
    """Make a channel of standard input and output. From then on, whatever is printed goes to standard error."""
    channel: Channel[Any, Any] = Channel(os.dup(0), os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return channel
