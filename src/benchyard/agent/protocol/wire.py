"""The two logs of a lease, and the messages between our processes. Both are JSON, an object a line."""

from __future__ import annotations

import contextlib
import json
import os
import select
from typing import Any, Dict

Message = Dict[str, Any]

ORDERS = "orders.jsonl"
EVENTS = "events.jsonl"
CARD = "agent.json"
PROGRAM = "benchyard-agent.py"
_encode = json.JSONEncoder(separators=(",", ":")).encode


def encode(message: Message) -> bytes:
    return _encode(message).encode() + b"\n"


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


class Tail:
    """Reads the whole lines that a log has gained. In a `shared` one, NFS may show zeros for what is on its way."""

    def __init__(self, path: str, offset: int = 0, shared: bool = False) -> None:
        self._path = path
        self._shared = shared
        self.offset = offset

    def read(self) -> bytes:
        # Opened each time, since NFS shows another host's writes only after an open.
        try:
            with open(self._path, "rb") as file:
                file.seek(self.offset)
                data = file.read(1 << 20) + file.readline()
        except FileNotFoundError:
            return b""
        data = data.partition(b"\0")[0] if self._shared else data
        data = data[: data.rfind(b"\n") + 1]
        self.offset += len(data)
        return data


def decode(data: bytes) -> list[Message]:
    """A line that was torn by a kill is passed over: its sender never learnt that it was sent."""
    messages = []
    for line in data.decode(errors="replace").split("\n"):
        if line.startswith("{"):
            try:
                messages.append(json.loads(line))
            except ValueError:
                continue
    return messages


class Channel:
    """Messages over a socket's descriptor, or over two pipes."""

    def __init__(self, reader: int, writer: int | None = None) -> None:
        self.reader = reader
        self._writer = reader if writer is None else writer
        self._partial = b""

    def send(self, message: Message) -> None:
        """A peer that has gone is noticed by `receive`."""
        with contextlib.suppress(OSError):
            write_all(self._writer, encode(message))

    def ring(self) -> None:
        """Say that a log has grown. A peer that is not reading has been rung already."""
        with contextlib.suppress(OSError):
            poller = select.poll()
            poller.register(self._writer, select.POLLOUT)
            if poller.poll(0):
                os.write(self._writer, b"\n")

    def receive(self) -> list[Message] | None:
        """Wait for some bytes, and return the messages that they complete; or None at the end."""
        try:
            data = os.read(self.reader, 1 << 16)
        except OSError:
            return None
        if not data:
            return None
        whole, _, self._partial = (self._partial + data).rpartition(b"\n")
        return decode(whole)

    def close(self) -> None:
        os.close(self.reader)
