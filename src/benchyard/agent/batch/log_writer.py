"""Writing a job runner's log on the shared disk."""

from __future__ import annotations

import collections
import time
from typing import TYPE_CHECKING, Callable, NamedTuple

from ..protocol import wire

if TYPE_CHECKING:
    from ..protocol.events import EndedEvent, JobLogEvent

# A scheduler signals a job's processes one by one, so a run may end just before we get our own signal. Its end is
# therefore held back for a moment, and longer if it has failed.
_HOLD_PASSED_S = 0.2
_HOLD_FAILED_S = 1.0
_WRITE_EVERY_S = 0.1  # at most, to spare the file server
_HEARTBEATS_PER_LIMIT = 4


class _HeldEnd(NamedTuple):
    """An `ended` event that is not written yet."""

    due_at: float
    event: EndedEvent
    on_due: Callable[[bool], None] | None


class JobLogWriter:
    """Collects events, and writes them a few times a second. With none to write, an empty line is a heartbeat."""

    def __init__(self, path: str, lost_after_s: float) -> None:
        self._path = path
        self._heartbeat_s = lost_after_s / _HEARTBEATS_PER_LIMIT
        self._unwritten: list[JobLogEvent] = []
        self._held_ends: collections.deque[_HeldEnd] = collections.deque()
        self._written_at = 0.0
        self._is_interrupted = False

    @property
    def has_pending(self) -> bool:
        return bool(self._unwritten or self._held_ends)

    @property
    def holds_ends(self) -> bool:
        return bool(self._held_ends)

    def add(self, event: JobLogEvent) -> None:
        self._unwritten.append(event)

    def add_end(self, event: EndedEvent, has_failed: bool, on_due: Callable[[bool], None] | None = None) -> None:
        """`on_due` is called before the end is written, with whether the job was being ended by then."""
        hold_s = _HOLD_FAILED_S if has_failed else _HOLD_PASSED_S
        self._held_ends.append(_HeldEnd(time.monotonic() + hold_s, event, on_due))

    def interrupt(self) -> None:
        """The job is being ended. From now on, ends are marked so and not held back. Safe in a signal handler."""
        self._is_interrupted = True

    def write_if_due(self) -> None:
        now = time.monotonic()
        while self._held_ends and (self._is_interrupted or self._held_ends[0].due_at <= now):
            _, event, on_due = self._held_ends.popleft()
            is_interrupted = self._is_interrupted
            if is_interrupted:
                event["interrupted"] = True
            if on_due:
                on_due(is_interrupted)
            self.add(event)
        interval_s = _WRITE_EVERY_S if self._unwritten else self._heartbeat_s
        if now - self._written_at > interval_s:
            self.write()

    def write(self) -> None:
        """Write at once, but for the ends that are held back."""
        wire.append(self._path, b"".join(map(wire.encode, self._unwritten)) or b"\n")
        self._unwritten.clear()
        self._written_at = time.monotonic()

    def drain(self) -> None:
        """Wait until no end is held back, and write everything."""
        while self._held_ends:
            self.write_if_due()
            time.sleep(0.02)
        self.write()
