"""Predicts each series' largest size from its others, as `benchyard scaling --predict` does.

    python benchmarks/scaling.py [--seed N] [--series N]

The real series are read from ../shared/data/scaling, and go through a campaign. Generated ones go straight to the fit.
"""

import argparse
import csv
import math
import os
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy loads

import numpy as np
from timing import count, verdict

import benchyard
from benchyard.analysis.stats.scaling_laws import fit_law

DATA = Path(__file__).absolute().parents[2] / "shared/data/scaling"
# The most that each set's median error may be.
TARGETS = {"strong_ukhpc": 0.20, "weak_relearn": 0.07, "mpi_collectives": 0.08}
LEAST_COVERAGE = 0.8
NOISE_LEVELS = (0.01, 0.05)

# Run number N of a point prints the point's Nth measurement, if it has so many.
CAMPAIGN = """\
params_file: points.csv
run: grep -F ${{ f"/{series},{p}," }} times.csv | sed -n ${{ run.repeat }}p
metrics:
  time: {regex: ',([^,\\s]+)$', better: lower, optional: true}
"""
# Each takes the size, and a random weight of the overhead from 0.3 to 3. The last two of a kind are not among our laws.
LAWS: dict[str, Callable[[int, float], float]] = {
    "strong: Amdahl": lambda p, weight: 100 / p + weight,
    "strong: tree": lambda p, weight: 100 / p + weight * math.log2(p),
    "strong: linear overhead": lambda p, weight: 100 / p + 1 + weight * p / 10,
    "strong: halo and tree": lambda p, weight: 100 / p + 5 * weight / math.sqrt(p) + 0.2 * math.log2(p),
    "strong: saturating": lambda p, weight: math.hypot(100 / p, 3 * weight),
    "weak: flat": lambda p, weight: 10 * weight,
    "weak: tree": lambda p, weight: 10 + weight * math.log2(p),
    "weak: linear overhead": lambda p, weight: 10 + weight * p / 3,
    "weak: p log p": lambda p, weight: 10 + weight * p * math.log2(p) / 10,
    "weak: saturating": lambda p, weight: 10 + 5 * weight * (1 - 1 / p),
}


class Trial(NamedTuple):
    """A prediction with its interval, and what was then measured."""

    value: float
    low: float
    high: float
    truth: float


def median_error(trials: Sequence[Trial]) -> float:
    return statistics.median(abs(trial.value / trial.truth - 1) for trial in trials)


def coverage(trials: Sequence[Trial]) -> float:
    return statistics.fmean(trial.low <= trial.truth <= trial.high for trial in trials)


def described(trials: Sequence[Trial]) -> str:
    worst = max(abs(trial.value / trial.truth - 1) for trial in trials)
    width = statistics.median(trial.high / trial.value for trial in trials)
    errors = f"median error {median_error(trials):.1%}, worst {worst:.0%}"
    return f"{errors}; intervals cover {coverage(trials):.0%}, median factor {width:.2f}"


def real_trials(name: str, folder: Path) -> list[Trial]:
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    with open(DATA / f"{name}.csv", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            times[row["series"], int(row["p"])].append(float(row["time"]))
    largest = dict(sorted(times.keys()))  # the last size of each series stays
    given = {(series, p): values for (series, p), values in times.items() if p < largest[series]}
    (folder / "points.csv").write_text("series,p\n" + "".join(f"{series},{p}\n" for series, p in given))
    lines = [f"/{series},{p},{value}\n" for (series, p), values in given.items() for value in values]
    (folder / "times.csv").write_text("".join(lines))
    (folder / f"{name}.yaml").write_text(f"{CAMPAIGN}repeat: {max(map(len, given.values()))}\n")
    results = benchyard.load(folder / f"{name}.yaml").run()

    trials = []
    for series, p in largest.items():
        weak = not name.startswith("strong")
        row = results.scaling("p", metric="time", weak=weak, predict=p, where=f"series == '{series}'")[-1]
        assert row["predicted"]
        trials.append(Trial(row["value"], row["low"], row["high"], statistics.median(times[series, p])))
    return trials


def amdahl(sizes: Sequence[int], costs: Sequence[float], size: int) -> float:
    columns = np.array([[1 / p / cost, 1 / cost] for p, cost in zip(sizes, costs, strict=True)])
    work, serial = np.linalg.lstsq(columns, np.ones(len(sizes)), rcond=None)[0]
    return float(work / size + serial)


def generated(name: str, noise: float, series_count: int, draw: random.Random) -> None:
    """Four to seven sizes that double, and then the next. The plain rival is Amdahl's law, or the last two sizes."""
    is_strong = name.startswith("strong")
    trials = []
    rival_trials = []
    for _ in range(series_count):
        weight = 0.3 * 10 ** draw.random()
        *sizes, size = (2**power for power in range(draw.randint(5, 8)))
        *costs, truth = (LAWS[name](p, weight) * math.exp(draw.gauss(0, noise)) for p in (*sizes, size))
        trials.append(Trial(*fit_law(sizes, costs, is_strong).predict(size), truth))
        rival = amdahl(sizes, costs, size) if is_strong else costs[-1] ** 2 / costs[-2]
        rival_trials.append(Trial(rival, rival, rival, truth))
    print(f"{name}, noise {noise:.0%}: {described(trials)}; plain rival {median_error(rival_trials):.1%}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--series", type=count, default=50, help="generated series for each law and noise")
    options = parser.parse_args()
    draw = random.Random(options.seed)
    for name in LAWS:
        for noise in NOISE_LEVELS:
            generated(name, noise, options.series, draw)
    if not DATA.is_dir():
        print(f"{DATA} is absent, so the targets are not measured.")
        return 1

    met = []
    all_trials = []
    for name, target in TARGETS.items():
        with tempfile.TemporaryDirectory() as folder:
            trials = real_trials(name, Path(folder))
        all_trials += trials
        met.append(verdict(f"{name}: {described(trials)}; target {target:.0%}", median_error(trials) <= target))
    needed = sorted(
        abs(math.log(trial.truth / trial.value)) / math.log(trial.high / trial.value) for trial in all_trials
    )
    narrowest = needed[math.ceil(LEAST_COVERAGE * len(needed)) - 1]
    print(f"To cover {LEAST_COVERAGE:.0%}, the intervals need {narrowest:.0%} of their width, in logarithms.")
    covered = coverage(all_trials)
    met.append(verdict(f"Intervals cover {covered:.0%} of {len(all_trials)}", covered >= LEAST_COVERAGE))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
