"""An attempt's side of the service that runs on its host: whether that has lasted, and what it has printed."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, BinaryIO

from ..protocol import folders
from ..protocol.services import SERVICE_CAUSE
from ..rules.failures import TEARDOWN_LIMIT_S
from .supervisor import Supervisor

if TYPE_CHECKING:
    from ..protocol.events import EndedEvent
    from ..protocol.worker_messages import ServiceFailure, ServiceHere

# A server that is dying closes its sockets first, so the command may fail a moment before the server has ended.
_DYING_S = 1.0
_BLOCK_BYTES = 1 << 20
_FAILURE_TAIL_BYTES = 4096  # enough for the lines that are shown with a failure


def check(supervisor: Supervisor, event: EndedEvent) -> None:
    """If the service has failed, make that the attempt's cause, since any other failure may only follow from it."""
    has_failed = "cause" in event or supervisor.cancelled
    supervisor.channel.send({"is": "check_service", "wait_s": _DYING_S if has_failed else 0.0})
    failure = _answer(supervisor)
    if failure:
        event["cause"] = failure["cause"]
        event["detail"] = failure["detail"]
        event.setdefault("stopped", time.time())


def _answer(supervisor: Supervisor) -> ServiceFailure | None:
    deadline = time.monotonic() + TEARDOWN_LIMIT_S
    while not supervisor.orphaned and time.monotonic() < deadline:
        for message in supervisor.inbox:
            if message["do"] == "service_state":
                supervisor.inbox.remove(message)
                return message.get("failure")
        supervisor.pause(max(0.0, deadline - time.monotonic()))
    return {"cause": "lost", "detail": "nothing is known of the service, as its worker does not answer"}


def keep_log(supervisor: Supervisor, service: ServiceHere, target: str, event: EndedEvent) -> None:
    """Copy what no earlier run has kept of the service's log. Raises OSError.

    A line that is still being written is left to the next run, since half a secret could not be masked. A run that
    the service has failed gets the end of the log in any case.
    """
    try:
        source = folders.open_without_following(service["log"])
    except FileNotFoundError:
        return
    with source:
        start = service["log_offset"]
        end = source.seek(0, 2)
        if event.get("cause") == SERVICE_CAUSE:
            start = min(start, _end_of_last_line(source, 0, max(0, end - _FAILURE_TAIL_BYTES)))
        else:
            end = _end_of_last_line(source, start, end)
        if end <= start:
            return
        source.seek(start)
        with open(target, "wb") as copy:
            for position in range(start, end, _BLOCK_BYTES):
                copy.write(source.read(min(_BLOCK_BYTES, end - position)))
    supervisor.channel.send({"is": "service_log_kept", "end": end})


def _end_of_last_line(log: BinaryIO, start: int, end: int) -> int:
    while end > start:
        block_start = log.seek(max(start, end - _BLOCK_BYTES))
        line_break = log.read(end - block_start).rfind(b"\n")
        if line_break >= 0:
            return block_start + line_break + 1
        end = block_start
    return start
