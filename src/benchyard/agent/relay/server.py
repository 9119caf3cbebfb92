"""The relay's main loop: it reads requests from standard input, and has their handlers answer them."""

from __future__ import annotations

import json
import sys
from typing import Any

from ..protocol import folders
from .connection import ControllerConnection, in_background
from .handlers import Handlers


def main(program: bytes) -> None:
    """`program` is the agent package as the controller sent it. See `protocol.requests` for the format of a request."""
    connection = ControllerConnection()
    handlers = Handlers(connection, program)
    requests = sys.stdin.buffer
    for line in iter(requests.readline, b""):
        if not line.endswith(b"\n"):
            break
        arguments = json.loads(line)
        op = arguments.pop("op")
        call = arguments.pop("call", None)
        size = arguments.pop("size", None)
        if size is not None:
            arguments["data"] = requests.read(size)
            if len(arguments["data"]) < size:
                break
        if call is None:
            _answer(connection, handlers, op, arguments, call)
        else:
            in_background(_answer, connection, handlers, op, arguments, call)
    connection.close()


def _answer(
    connection: ControllerConnection, handlers: Handlers, op: str, arguments: dict[str, Any], call: int | None
) -> None:
    try:
        result = handlers.find(op)(**arguments)
    except Exception as error:  # the controller must be told, or it would wait for ever
        fault = folders.describe_error(error)
        kind = "full" if getattr(error, "errno", None) in folders.FULL else type(error).__name__
        if call is None:
            connection.notify({"notice": "fault", "lease": arguments.get("lease"), "fault": fault, "kind": kind})
        else:
            connection.refuse(call, fault, kind)
        return
    if call is not None:
        connection.reply(call, result)
