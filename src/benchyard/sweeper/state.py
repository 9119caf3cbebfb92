"""What a sweep's log adds up to: the state of each point, and the queue of those that are pending."""

from collections.abc import Callable, Mapping
from typing import Annotated, Literal, get_args

import msgspec

State = Literal["pending", "running", "done", "skipped", "failed"]
STATES: tuple[State, ...] = get_args(State)
Spelling = str | tuple[str, ...]
# A point's names, sorted, each with the spelling of its value.
Key = tuple[tuple[str, Spelling], ...]


class PointMark(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A record of the log. It has all that is known of a point, so that reading one twice does no harm."""

    point: dict[str, Spelling]
    state: State
    # The worker that holds a running point.
    worker: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]*$")] = ""
    failures: int = 0
    # How many workers have died while they held it.
    losses: int = 0


class SweepState:
    """The state of each point of one sweep, from the marks so far. `restart` comes before the first mark."""

    def __init__(self, keys: Mapping[Key, object]) -> None:
        self._keys = keys

    def restart(self) -> None:
        """Forget all marks, before the log is read from the top."""
        self._marks: dict[Key, PointMark] = {}
        # The queue only grows: a point that becomes pending joins its end, and its earlier entries are stepped over.
        self._queue = list(self._keys)
        # The position in the queue of each pending point.
        self._positions = {key: position for position, key in enumerate(self._queue)}
        # No pending point comes before this position.
        self._head = 0
        # The same for the points that pass a test, by the test's cache key.
        self._heads_by_test: dict[str, int] = {}
        self.running: dict[Key, PointMark] = {}
        self.counts: dict[State, int] = dict.fromkeys(STATES, 0)
        self.counts["pending"] = len(self._queue)

    def apply(self, mark: PointMark) -> None:
        key = tuple(mark.point.items())
        if key not in self._keys:
            return  # it belongs to another worker's sweep
        self.counts[self.state(key)] -= 1
        self.counts[mark.state] += 1
        self._marks[key] = mark
        self._positions.pop(key, None)
        self.running.pop(key, None)
        if mark.state == "pending":
            self._positions[key] = len(self._queue)
            self._queue.append(key)
        elif mark.state == "running":
            self.running[key] = mark

    def state(self, key: Key) -> State:
        mark = self._marks.get(key)
        return mark.state if mark else "pending"

    def mark(self, key: Key) -> PointMark:
        return self._marks.get(key) or PointMark(dict(key), "pending")

    def first_pending(self) -> Key | None:
        self._head = self._scan(self._head)
        return self._key_at(self._head)

    def first_passing(self, test: Callable[[Key], object], cache_key: str | None = None) -> Key | None:
        """The first pending point that passes a test. With a `cache_key`, one that has failed it is not tried again."""
        self._head = self._scan(self._head)
        if cache_key is None:
            return self._key_at(self._scan(self._head, test))
        position = self._scan(self._heads_by_test.get(cache_key, self._head), test)
        self._heads_by_test[cache_key] = position
        return self._key_at(position)

    def _scan(self, position: int, test: Callable[[Key], object] | None = None) -> int:
        """The position of the next pending point that passes the test, or else the end of the queue."""
        while position < len(self._queue):
            key = self._queue[position]
            is_pending = self._positions.get(key) == position
            if is_pending and (test is None or test(key)):
                break
            position += 1
        return position

    def _key_at(self, position: int) -> Key | None:
        return self._queue[position] if position < len(self._queue) else None
