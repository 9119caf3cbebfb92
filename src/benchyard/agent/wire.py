"""The two logs of a lease, and the messages between our processes. Both are JSON, an object a line."""

from __future__ import annotations

import json
import os
import socket
from typing import Any, Dict

Message = Dict[str, Any]

ORDERS, EVENTS, CARD = "orders.jsonl", "events.jsonl", "agent.json"
_encode = json.JSONEncoder(separators=(",", ":")).encode


def encode(message: Message) -> bytes:
    return _encode(message).encode() + b"\n"


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


class Tail:
    """Reads the whole lines that a log has gained."""

    def __init__(self, path: str, offset: int = 0) -> None:
        self._path = path
        self.offset = offset

    def read(self) -> bytes:
        # Opened each time, since NFS shows another host's writes only after an open.
        try:
            with open(self._path, "rb") as file:
                file.seek(self.offset)
                data = file.read(1 << 20) + file.readline()
        except FileNotFoundError:
            return b""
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
    """Messages over a socket."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._partial = b""

    def send(self, message: Message) -> None:
        """A peer that has gone is noticed by `receive`."""
        try:
            self.socket.sendall(encode(message))
        except OSError:
            return

    def ring(self) -> None:
        """Say that a log has grown. A peer that is not reading has been rung already."""
        try:
            self.socket.send(b"\n", socket.MSG_DONTWAIT)
        except OSError:
            return

    def receive(self) -> list[Message] | None:
        """Wait for some bytes, and return the messages that they complete; or None at the end."""
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            return None
        if not data:
            return None
        whole, _, self._partial = (self._partial + data).rpartition(b"\n")
        return decode(whole)
