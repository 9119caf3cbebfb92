"""Seeded bisections with a known truth, through the real search. Exits 1 if a wrong commit is named too often."""

import argparse
import math
import random
import sys
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from timing import count

from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.bisection.evidence import STEP_RISK, Effort
from benchyard.bisection.search import BisectEnding, BisectStep, CommitSearch, CommitSeries, Measured

COMMITS = 30
SERIES = CommitSeries("bench", "local", (), "wall_s", MetricInfo("s", "lower"))
# The logarithm of the factor by which noise changes a run, given the dice and the number of runs before it.
Noise = Callable[[random.Random, int], float]


def with_outliers(dice: random.Random, _: int) -> float:
    return dice.gauss(0, 0.02) + (math.log(dice.uniform(1.5, 3)) if dice.random() < 0.05 else 0)


NOISES: dict[str, Noise] = {
    "normal, 2%": lambda dice, _: dice.gauss(0, 0.02),
    "normal, 10%": lambda dice, _: dice.gauss(0, 0.1),
    "skewed, 10%": lambda dice, _: dice.expovariate(10),
    "outliers": with_outliers,
    "drifting": lambda dice, runs: dice.gauss(0, 0.02) + 0.15 * math.sin(runs / 30),
}


class History(NamedTuple):
    """The truth of one bisection."""

    culprit: int
    broken: int  # the commit that does not build
    change: float


class Simulated:
    """Drives a search with made-up runs. Those of a round are made in a random order, as the controller makes them."""

    def __init__(self, history: History, noise: Noise, dice: random.Random) -> None:
        self.runs = 0
        self._history = history
        self._noise = noise
        self._dice = dice
        self._steps: dict[BisectStep, dict[int, dict[int, float]]] = {}

    def measure(self, step: BisectStep, rounds: int) -> Measured:
        commits = [commit for commit in step.commits if commit != self._history.broken]
        values = self._steps.setdefault(step, {commit: {} for commit in commits})
        for number in range(len(values[commits[0]]), rounds):
            for commit in self._dice.sample(commits, len(commits)):
                level = 1 + self._history.change if commit >= self._history.culprit else 1
                values[commit][number] = level * math.exp(self._noise(self._dice, self.runs))
                self.runs += 1
        return Measured({SERIES: values})

    def ends_differ(self, *_: object) -> None:
        pass

    def judged(self, *_: object) -> None:
        pass

    def passed_over(self, *_: object) -> None:
        pass


def trials(noise: Noise, change: float, number: int) -> Counter[str]:
    tally: Counter[str] = Counter()
    for seed in range(number):
        dice = random.Random(f"{change} {seed}")
        history = History(dice.randint(1, COMMITS), dice.randint(1, COMMITS - 1), change)
        driver = Simulated(history, noise, dice)
        found = CommitSearch(driver, COMMITS, Effort()).run()
        tally["runs"] += driver.runs
        if found.outcome in (BisectEnding.FOUND, BisectEnding.HIDDEN):
            tally["right" if change and history.culprit in found.candidates else "wrong"] += 1
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=count, default=1000)
    number = parser.parse_args().trials
    print(f"{'noise':<14}{'change':>7}{'right':>8}{'wrong':>8}{'none':>8}{'runs':>7}")
    most_wrong = 0.0
    for name, noise in NOISES.items():
        for change in (0.1, 0.03, 0):
            tally = trials(noise, change, number)
            right = tally["right"] / number
            wrong = tally["wrong"] / number
            shares = f"{right:8.1%}{wrong:8.1%}{1 - right - wrong:8.1%}"
            print(f"{name:<14}{change:7.0%}{shares}{tally['runs'] / number:7.0f}", flush=True)
            most_wrong = max(most_wrong, wrong)
    print(f"A wrong commit was named in at most {most_wrong:.1%}. The target is {STEP_RISK:.0%}.")
    return int(most_wrong > STEP_RISK)


if __name__ == "__main__":
    sys.exit(main())
