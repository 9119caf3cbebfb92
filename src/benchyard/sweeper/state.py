"""What a sweeper's ledger adds up to: the state of each point, and the line of those that are pending."""

from collections.abc import Callable, Mapping
from typing import get_args

from benchyard.sweeper.log import Mark, Spelling, State

Key = tuple[tuple[str, Spelling], ...]
STATES: tuple[State, ...] = get_args(State)


class SweepState:
    """The state of each of `keys`, from the marks so far. Marks of other points belong to other workers' sweeps.

    The line only grows: a point that becomes pending joins its end, and places that were left are stepped over.
    """

    def __init__(self, keys: Mapping[Key, object]) -> None:
        self._keys = keys

    def restart(self) -> None:
        self._marks: dict[Key, Mark] = {}
        self._line = list(self._keys)
        self._places = {key: place for place, key in enumerate(self._line)}
        self._starts: dict[str | None, int] = {}
        self.running: dict[Key, Mark] = {}
        self.counts: dict[State, int] = dict.fromkeys(STATES, 0)
        self.counts["pending"] = len(self._line)

    def take(self, mark: Mark) -> None:
        if (key := tuple(mark.point.items())) not in self._keys:
            return
        self.counts[self.state(key)] -= 1
        self.counts[mark.state] += 1
        self._marks[key] = mark
        self._places.pop(key, None)
        self.running.pop(key, None)
        if mark.state == "pending":
            self._places[key] = len(self._line)
            self._line.append(key)
        elif mark.state == "running":
            self.running[key] = mark

    def state(self, key: Key) -> State:
        return mark.state if (mark := self._marks.get(key)) else "pending"

    def mark(self, key: Key) -> Mark:
        return self._marks.get(key) or Mark(dict(key), "pending")

    def first(self, test: Callable[[Key], object] | None = None, remember_as: str | None = None) -> Key | None:
        """With `remember_as`, the test's answers never change, so a point that failed it is not asked about again."""
        if test and remember_as is None:
            self.first()
        place = self._starts.get(remember_as) or self._starts.get(None, 0)
        while place < len(self._line):
            if self._places.get(key := self._line[place]) == place and (not test or test(key)):
                break
            place += 1
        if not test or remember_as is not None:
            self._starts[remember_as] = place
        return self._line[place] if place < len(self._line) else None
