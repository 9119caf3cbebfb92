"""Exponential back-off: how long to pause before trying again."""

from __future__ import annotations

import itertools
from typing import Iterator, NamedTuple

_MOST_STEPS = 64  # beyond this the pause is at its longest anyway, and the power could overflow


class Backoff(NamedTuple):
    """Pauses that start at `first_s` and grow by `factor`, up to `longest_s`."""

    first_s: float
    longest_s: float
    factor: float = 2.0

    def pause_s(self, failures: int) -> float:
        """The pause after this many failures in a row, counting from 1."""
        steps = min(max(failures - 1, 0), _MOST_STEPS)
        return min(self.first_s * self.factor**steps, self.longest_s)

    def pauses(self) -> Iterator[float]:
        """The pauses after the first failure, the second, and so on without end."""
        return map(self.pause_s, itertools.count(1))


def jittered(pause_s: float, chance: float) -> float:
    """From half to one and a half times a pause, so that many clients do not retry together. `chance` is in [0, 1)."""
    return pause_s * (0.5 + chance)
