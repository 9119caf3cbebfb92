"""What the runs of one step show. Commits are compared round by round, so that the machine's drift cancels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchyard.analysis.stats.difference import estimate_difference
from benchyard.analysis.stats.summary import mean, median

# The chance that a step finds a difference where there is none, however often it looks at its runs.
STEP_RISK = 0.01
FIRST_ROUNDS = 5
MOST_ROUNDS = 160
MIN_CHANGE = 0.02
FEWEST_ROUNDS = 3  # two can agree exactly by chance
_ROUNDING = 1e-12

# The values of one commit, by round.
Rounds = Mapping[int, float]


@dataclass(frozen=True)
class Effort:
    """How long a step goes on."""

    most_rounds: int = MOST_ROUNDS
    # Two commits count as equal once a larger change is ruled out.
    min_change: float = MIN_CHANGE

    @property
    def looks(self) -> list[int]:
        """The numbers of rounds after which a step looks at its runs. Each is twice the last."""
        counts = [FIRST_ROUNDS]
        while counts[-1] < self.most_rounds:
            counts.append(min(2 * counts[-1], self.most_rounds))
        return counts

    @property
    def risk_per_look(self) -> float:
        return STEP_RISK / len(self.looks)


class CommitDifference(NamedTuple):
    """How far a newer commit lies above an older one."""

    # The logarithm of their ratio. If a value is not above zero, their difference as a share of the larger level.
    size: float
    margin: float
    is_ratio: bool
    old_median: float
    new_median: float
    rounds: int

    @property
    def least(self) -> float:
        """The smallest size that the runs allow, whatever its sign. It is above zero if they surely differ."""
        return abs(self.size) - max(self.margin, _ROUNDING)

    @property
    def most(self) -> float:
        return abs(self.size) + self.margin

    @property
    def sign(self) -> int:
        """1 if the newer is surely higher, -1 if it is surely lower, and otherwise 0."""
        if self.least <= 0:
            return 0
        return 1 if self.size > 0 else -1


def differences(commits: Sequence[Rounds], risk: float) -> list[CommitDifference] | None:
    """From each commit to the next, on one scale. None if too few rounds have a value of them all."""
    shared = sorted(set(commits[0]).intersection(*commits[1:]))
    if len(shared) < FEWEST_ROUNDS:
        return None
    columns = [[values[number] for number in shared] for values in commits]
    is_ratio = min(map(min, columns)) > 0
    if is_ratio:
        scaled = [list(map(math.log, column)) for column in columns]
    else:
        level = max(mean(list(map(abs, column))) for column in columns) or 1
        scaled = [[value / level for value in column] for column in columns]
    medians = [median(column).value for column in columns]
    found = []
    for old in range(len(commits) - 1):
        estimate = estimate_difference(scaled[old + 1], scaled[old], paired=True, risk=risk)
        found.append(
            CommitDifference(estimate.centre, estimate.margin, is_ratio, medians[old], medians[old + 1], len(shared))
        )
    return found
