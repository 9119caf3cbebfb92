"""The runs that adaptive repeats save on simulated noise, by the product's own rule. Exits 1 if a target is missed.

intervals.py takes the coverage of their intervals from here.
"""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from itertools import count as counting

from timing import count, verdict

from benchyard.analysis.stats.precision import batch_size, relative_margin, values_lacking
from benchyard.analysis.stats.summary import median
from benchyard.model.plan import Adaptive

GOAL = Adaptive(max=100, precision=0.02)
SPREADS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.08)
SHARE_TARGET = 0.5

# Each run's value, and the true median at its time.
Runs = Iterator[tuple[float, float]]
Noise = Callable[[random.Random, float], Runs]


def normal(chance: random.Random, spread: float) -> Runs:
    while True:
        yield chance.gauss(1, spread), 1


def skewed(chance: random.Random, spread: float) -> Runs:
    """Log-normal, with a skewness of 1.75."""
    deviation = math.exp(0.125) * math.sqrt(math.expm1(0.25))
    while True:
        yield 1 + spread * (chance.lognormvariate(0, 0.5) - 1) / deviation, 1


def outliers(chance: random.Random, spread: float) -> Runs:
    """One run in twenty is slower by ten times the spread of the others."""
    truth = statistics.NormalDist(1, spread).inv_cdf(0.5 / 0.95)
    while True:
        delay = 10 * spread if chance.random() < 0.05 else 0
        yield chance.gauss(1, spread) + delay, truth


def drifting(chance: random.Random, spread: float) -> Runs:
    """Slower by 30% over a hundred runs. The truth is the median over the time that was measured."""
    for number in counting():
        yield chance.gauss(1 + 0.003 * number, spread), 1 + 0.003 * number


def wandering(chance: random.Random, spread: float) -> Runs:
    """Each run is correlated by 0.5 with the one before. The truth is the median in the long run."""
    level = chance.gauss(0, spread)
    while True:
        yield 1 + level, 1
        level = 0.5 * level + chance.gauss(0, spread * math.sqrt(0.75))


def adaptive(runs: Runs, least: int, slots: int = 0) -> list[tuple[float, float]]:
    made = []
    more = least
    while more:
        made += [next(runs) for _ in range(more)]
        more = batch_size(len(made), values_lacking([value for value, _ in made], GOAL), GOAL, slots)
    return made


def coverages(noise: Noise, method: Callable[[Runs], list[tuple[float, float]]], trials: int) -> list[float]:
    """For each spread, the share of intervals that hold the truth."""
    chance = random.Random(noise.__name__)
    found = []
    for spread in SPREADS:
        hits = 0
        for _ in range(trials):
            values, truths = zip(*method(noise(chance, spread)), strict=True)
            shown = median(values)
            if shown.low <= statistics.median(truths) <= shown.high:
                hits += 1
        found.append(hits / trials)
    return found


def economy(trials: int, slots: int) -> tuple[float, float, int]:
    """On 17 quiet points and 3 noisy ones: the runs a point, and the share of sweeps with every point precise.

    The last figure is the smallest fixed count that does as well, or else `max`.
    """
    chance = random.Random(0)
    spreads = [0.01] * 17 + [0.06] * 3
    sweeps = [[adaptive(normal(chance, spread), 5, slots) for spread in spreads] for _ in range(trials)]
    precise = statistics.fmean(
        all(relative_margin([v for v, _ in runs]) <= GOAL.precision for runs in s) for s in sweeps
    )
    long = [[[chance.gauss(1, spread) for _ in range(GOAL.max)] for spread in spreads[::-1]] for _ in range(trials)]
    for fixed in range(5, GOAL.max + 1):
        share = statistics.fmean(all(relative_margin(values[:fixed]) <= GOAL.precision for values in s) for s in long)
        if share >= min(precise, 0.95):
            break
    return statistics.fmean(len(runs) for sweep in sweeps for runs in sweep), precise, fixed


def worst_coverage(trials: int) -> float:
    """Print the coverage for each noise. Returns the lowest at any spread, where runs are independent."""
    methods = {"on one slot": lambda runs: adaptive(runs, 5), "in a queue": lambda runs: adaptive(runs, 5, 10_000)}
    spreads = f"{trials:,} points for each spread from {SPREADS[0]:.1%} to {SPREADS[-1]:.0%}"
    print(f"\nAfter adaptive repeats the interval covers the median, over {spreads}: the mean (the worst)")
    print(f"{'noise':<11}" + "".join(f"{name:>16}" for name in methods))
    worst = 1.0
    for noise in (normal, skewed, outliers, drifting, wandering):
        found = [coverages(noise, method, trials) for method in methods.values()]
        if noise is not wandering:
            worst = min(worst, *map(min, found))
        cells = (f"{statistics.fmean(shares):.1%} ({min(shares):.1%})" for shares in found)
        print(f"{noise.__name__:<11}" + "".join(f"{cell:>16}" for cell in cells), flush=True)
    return worst


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=count, default=200, help="simulated sweeps (default: %(default)s)")
    trials = parser.parse_args().trials
    met = []
    for where, slots in (("on one slot", 0), ("in a queue", 10_000)):
        runs, precise, fixed = economy(trials, slots)
        text = f"{where}, {runs:.1f} runs a point make {precise:.0%} of sweeps precise, as a fixed {fixed} do"
        met.append(verdict(f"{text}. That is {runs / fixed:.2f}, against {SHARE_TARGET}", runs / fixed <= SHARE_TARGET))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
