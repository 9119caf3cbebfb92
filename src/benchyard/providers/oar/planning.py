"""Searching a cluster's planning for hosts that stay free. Times are Unix seconds, and a period excludes its end."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

Period = tuple[int, int]
# When each host is busy.
Planning = Mapping[str, Sequence[Period]]


class Slot(NamedTuple):
    """A time at which a job could start, and how many hosts are free then."""

    start: int
    free: int


def first_slot(
    planning: Planning, nodes: int, length_s: int, earliest: int, latest: int, closed: Sequence[Period] = ()
) -> Slot | None:
    """The first start, from `earliest` to `latest`, at which at least `nodes` hosts stay free for `length_s`.

    No host may be used while the cluster is `closed`.
    """
    changes: Counter[float] = Counter()
    for busy in planning.values():
        for first, last in _starts([*busy, *closed], length_s, earliest):
            changes[first] += 1
            changes[last + 1] -= 1
    free = 0
    for moment in sorted(changes):
        free += changes[moment]
        if free >= nodes and moment <= latest:
            return Slot(int(moment), free)
    return None


def _starts(busy: Iterable[Period], length_s: int, earliest: int) -> Iterator[tuple[int, float]]:
    """The first and the last start that each gap allows."""
    free_from = earliest
    for start, end in sorted(busy):
        if start - free_from >= length_s:
            yield free_from, start - length_s
        free_from = max(free_from, end)
    yield free_from, math.inf
