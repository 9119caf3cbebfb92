"""A job's own verdict on an attempt, from how it ended and from its task's patterns. It reads no metrics."""

from __future__ import annotations

import os
import re
import signal
from typing import TYPE_CHECKING, Collection, Iterator

from ..protocol import folders

if TYPE_CHECKING:
    from ..protocol.orders import QueuedOrder
    from ..protocol.standing import JobVerdict

_NO_FAULT_OF_THE_RUN = ("lost", "cancelled", "full")
_OUTPUT = r"(stdout|stderr)(\.[1-9][0-9]*)?"
_COLOUR = r"\x1b\[[0-9;?]*[A-Za-z]"
_LONGEST_LINE_BYTES = 1 << 20


class _TooSlowError(Exception):
    pass


def judge(order: QueuedOrder, causes: Collection[str], root: str, limit_s: float) -> JobVerdict:
    """`causes` are those with which its hosts failed. Patterns that take longer than `limit_s` decide nothing."""
    if any(cause in _NO_FAULT_OF_THE_RUN for cause in causes):
        return "lost"
    tracking = order["tracking"]
    is_checkpoint = order.get("checkpoint", False)
    has_patterns = tracking["pass_patterns"] or tracking["fail_patterns"]
    if not has_patterns or (causes and not is_checkpoint):
        return "failed" if causes else "passed"
    signal.signal(signal.SIGALRM, _give_up)
    try:
        signal.setitimer(signal.ITIMER_REAL, limit_s)
        try:
            return _by_patterns(order, bool(causes), os.path.join(root, order["dir"]))
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except (_TooSlowError, OSError, re.error):  # an older Python may not know the pattern's syntax
        return "unknown"


def _give_up(*_: object) -> None:
    raise _TooSlowError


def _by_patterns(order: QueuedOrder, has_failed: bool, folder: str) -> JobVerdict:
    is_checkpoint = order.get("checkpoint", False)
    failing = [re.compile(pattern) for pattern in order["tracking"]["fail_patterns"]]
    unmatched = [re.compile(pattern) for pattern in order["tracking"]["pass_patterns"]]
    for line in _lines(folder, is_checkpoint):
        if any(pattern.search(line) for pattern in failing):
            # A checkpoint's logs are judged together, so the line would fail every later attempt too.
            return "final" if is_checkpoint else "failed"
        unmatched = [pattern for pattern in unmatched if not pattern.search(line)]
        if not failing and not unmatched:
            break
    return "failed" if has_failed or unmatched else "passed"


def _lines(folder: str, with_earlier_attempts: bool) -> Iterator[str]:
    """Of all that the command printed, without colours."""
    places = [folder]
    if with_earlier_attempts:
        places += [os.path.join(folder, name) for name in os.listdir(folder) if re.fullmatch("attempt-[0-9]+", name)]
    for place in places:
        for name in os.listdir(place):
            if re.fullmatch(_OUTPUT, name):
                yield from _lines_of_log(os.path.join(place, name))


def _lines_of_log(path: str) -> Iterator[str]:
    with folders.open_without_following(path) as file:
        while data := file.read(_LONGEST_LINE_BYTES) + file.readline(_LONGEST_LINE_BYTES):
            text = re.sub(_COLOUR, "", data.decode("utf-8-sig", errors="replace"))
            lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
            if not lines[-1]:
                lines.pop()
            yield from lines
