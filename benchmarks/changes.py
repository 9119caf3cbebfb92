"""Scores the detector of `benchyard history` beside Apache Otava's and asv's, on the same series.

    python benchmarks/changes.py [--seed N] [--series N] [--no-peers]

The peers are installed from PyPI into a temporary folder. The real series are read from ../shared/data/history.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy loads, here and in the peers

import numpy as np
from timing import count, verdict

from benchyard.analysis.changes.detector import detect
from benchyard.analysis.changes.noise import Floats

HERE = Path(__file__).absolute().parent
# A find this near to a change counts.
TOLERANCE = 5
# Series are at 100, and their noise has a deviation of 1.
BASE = 100.0

Random = np.random.Generator
NoiseMaker = Callable[[Random, int], Floats]


@dataclass(frozen=True)
class Case:
    """A series, and what is true of it."""

    values: list[float]
    changes: list[int]
    ratios: list[float] = field(default_factory=list)


def normal(random: Random, length: int) -> Floats:
    return random.normal(size=length)


def skewed(random: Random, length: int) -> Floats:
    """Log-normal with a shape of 1, which has a skewness of 6."""
    return random.lognormal(size=length) / np.sqrt((np.e - 1) * np.e)


def with_outliers(random: Random, length: int) -> Floats:
    """3% of the values are 5 to 20 deviations too high."""
    return normal(random, length) + np.where(random.random(length) < 0.03, random.uniform(5, 20, length), 0)


def autocorrelated(random: Random, length: int) -> Floats:
    noise = normal(random, length)
    for index in range(1, length):
        noise[index] = 0.5 * noise[index - 1] + np.sqrt(0.75) * noise[index]
    return noise


def two_modes(random: Random, length: int) -> Floats:
    """A fifth of the values are 20 deviations higher."""
    return normal(random, length) + np.where(random.random(length) < 0.2, 20, 0)


def rounded(random: Random, length: int) -> Floats:
    """Whole numbers, of which most are the same."""
    return np.round(0.35 * normal(random, length))


def stepped(random: Random, noise: NoiseMaker, length: int, steps: dict[int, float]) -> Case:
    levels = np.full(length, BASE)
    for index, size in steps.items():
        levels[index:] += size
    ratios = [levels[index] / levels[index - 1] for index in steps]
    return Case((levels + noise(random, length)).tolist(), list(steps), ratios)


def two_steps(random: Random, noise: NoiseMaker, size: float, length: int = 200) -> Case:
    """Each goes up or down. They are anywhere at least 30 values from each other and from the ends."""
    first, second = sorted(random.integers(30, length - 59, 2).tolist())
    signs = random.choice([-1, 1], 2)
    return stepped(random, noise, length, {first: size * signs[0], second + 30: size * signs[1]})


KINDS: dict[str, Callable[[Random], Case]] = {
    "flat, normal": lambda random: stepped(random, normal, 200, {}),
    "flat, skewed": lambda random: stepped(random, skewed, 200, {}),
    "flat, 3% outliers": lambda random: stepped(random, with_outliers, 200, {}),
    "flat, autocorrelated": lambda random: stepped(random, autocorrelated, 200, {}),
    "flat, two modes": lambda random: stepped(random, two_modes, 200, {}),
    "flat, rounded": lambda random: stepped(random, rounded, 200, {}),
    "steps of 1": lambda random: two_steps(random, normal, 1),
    "steps of 2": lambda random: two_steps(random, normal, 2),
    "steps of 2, outliers": lambda random: two_steps(random, with_outliers, 2),
    "steps of 4, autocorrelated": lambda random: two_steps(random, autocorrelated, 4),
    "step of 6, three old": lambda random: stepped(random, normal, 200, {197: 6}),
    "30 values, flat": lambda random: stepped(random, normal, 30, {}),
    "30 values, flat, outliers": lambda random: stepped(random, with_outliers, 30, {}),
    "30 values, flat, autocorrelated": lambda random: stepped(random, autocorrelated, 30, {}),
    "30 values, step of 4": lambda random: stepped(random, normal, 30, {17: 4}),
    "8 values, flat": lambda random: stepped(random, normal, 8, {}),
    "8 values, step of 10": lambda random: stepped(random, normal, 8, {5: 10}),
}


@dataclass(frozen=True)
class Score:
    """How one detector did on some cases."""

    changes: int
    hits: int
    false_finds: int
    false_alarm_share: float
    """Of the series, those with a false find."""
    exact_share: float
    """Of the series, those with every change found and no false find."""

    @property
    def recall(self) -> float:
        return self.hits / self.changes

    @property
    def precision(self) -> float:
        return self.hits / max(self.hits + self.false_finds, 1)

    def __str__(self) -> str:
        if not self.changes:
            return f"{self.false_alarm_share:.1%} alarms"
        return f"{self.recall:.1%} found, {self.precision:.0%} real"


def score(cases: list[Case], found: list[list[int]]) -> Score:
    """Each find counts for one change at most."""
    hits = []
    false_finds = []
    for case, finds in zip(cases, found, strict=True):
        unmatched = list(finds)
        for change in case.changes:
            near = [find for find in unmatched if abs(find - change) <= TOLERANCE]
            if near:
                unmatched.remove(near[0])
        hits.append(len(finds) - len(unmatched))
        false_finds.append(len(unmatched))
    changes = np.array([len(case.changes) for case in cases])
    has_false_find = np.array(false_finds) > 0
    is_exact = (changes == hits) & ~has_false_find
    return Score(int(changes.sum()), sum(hits), sum(false_finds), has_false_find.mean(), is_exact.mean())


class Detectors:
    """Runs each detector by its name."""

    def __init__(self, peers: Path | None) -> None:
        self._peers = peers
        self.names = ["otava", "asv", "benchyard"] if peers else ["benchyard"]

    def run(self, name: str, cases: list[Case]) -> tuple[list[list[int]], float]:
        """The finds in each case, and the CPU time in seconds."""
        if name == "benchyard":
            began = time.process_time()
            found = [[change.index for change in detect(case.values).changes] for case in cases]
            return found, time.process_time() - began
        output = subprocess.check_output(
            [sys.executable, HERE / "peers/drive_detectors.py", name],
            input=json.dumps([case.values for case in cases]).encode(),
            env={**os.environ, "PYTHONPATH": str(self._peers)},
        )
        answer = json.loads(output)
        return answer["found"], answer["cpu_s"]

    def scores(self, kinds: dict[str, list[Case]]) -> dict[str, dict[str, Score]]:
        """By kind, then by detector. Each peer starts once."""
        scores: dict[str, dict[str, Score]] = {kind: {} for kind in kinds}
        for name in self.names:
            found = iter(self.run(name, [case for cases in kinds.values() for case in cases])[0])
            for kind, cases in kinds.items():
                scores[kind][name] = score(cases, [next(found) for _ in cases])
        return scores


def coverage(cases: list[Case]) -> str:
    """How often a find's intervals hold the true ratio and the true position."""
    holds_ratio = []
    holds_position = []
    for case in cases:
        for change in detect(case.values).changes:
            distances = [abs(change.index - index) for index in case.changes]
            nearest = int(np.argmin(distances))
            ratio = change.ratio
            assert ratio and ratio.low and ratio.high
            holds_ratio.append(ratio.low <= case.ratios[nearest] <= ratio.high)
            holds_position.append(change.earliest <= case.changes[nearest] <= change.latest)
    return f"the ratio {np.mean(holds_ratio):.0%}, the position {np.mean(holds_position):.0%}"


def made_up(detectors: Detectors, random: Random, series: int) -> list[bool]:
    kinds = {kind: [make(random) for _ in range(series)] for kind, make in KINDS.items()}
    scores = detectors.scores(kinds)
    print(f"{f'{series} series of each kind':<32}" + "".join(f"{name:>25}" for name in detectors.names))
    for kind, row in scores.items():
        print(f"{kind:<32}" + "".join(f"{result!s:>25}" for result in row.values()))
    for kind, cases in kinds.items():
        if cases[0].changes:
            print(f"{kind}: our intervals hold {coverage(cases)}")
    ours = {kind: row["benchyard"] for kind, row in scores.items()}
    print(f"30 values, step of 4: exactly that one change in {ours['30 values, step of 4'].exact_share:.1%}")

    met = []
    for kind in ("flat, normal", "flat, skewed", "flat, 3% outliers", "flat, autocorrelated"):
        met.append(verdict(f"{kind}: at most 5% with a false alarm", ours[kind].false_alarm_share <= 0.05))
    least = {"steps of 1": 0.5, "steps of 2": 0.95, "steps of 2, outliers": 0.8, "step of 6, three old": 0.9}
    for kind, share in least.items():
        met.append(verdict(f"{kind}: at least {share:.0%} found", ours[kind].recall >= share))
    met.append(verdict("steps of 2: at least 90% of the finds real", ours["steps of 2"].precision >= 0.9))
    return met


def drift(random: Random, series: int) -> None:
    for length in (30, 200):
        gradual = 0
        for _ in range(series):
            changes = detect(list(BASE + np.linspace(0, 10, length) + normal(random, length))).changes
            if len(changes) == 1 and changes[0].is_gradual:
                gradual += 1
        print(f"drift of 10 deviations over {length} values: one gradual change in {gradual / series:.0%}")


def real(detectors: Detectors, folder: Path) -> list[bool]:
    if not folder.is_dir():
        print(f"There are no real series in {folder}.")
        return []
    cases = []
    for name, changes in json.loads((folder / "labels.json").read_text()).items():
        cases.append(Case(np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)[:, 1].tolist(), changes))
    scores = detectors.scores({"real": cases})["real"]
    for name, result in scores.items():
        print(f"real series, {name}: {result.hits} of {result.changes} labelled, and {result.false_finds} other finds")
    return [verdict("real series: at least 80% found", scores["benchyard"].recall >= 0.8)]


def speed(detectors: Detectors, random: Random, series: int) -> list[bool]:
    cases = [two_steps(random, normal, 2, length=1000) for _ in range(series)]
    cpu_s = {name: detectors.run(name, cases)[1] for name in detectors.names if name != "otava"}
    print(f"{series:,} series of 1,000 values: " + ", ".join(f"{name} {cpu_s[name]:.1f} s" for name in cpu_s))
    return [verdict("no slower than asv", cpu_s["benchyard"] <= cpu_s["asv"])] if "asv" in cpu_s else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--series", type=count, default=200, help="of each kind")
    parser.add_argument("--timed", type=count, default=1000, help="how many series of 1,000 values")
    parser.add_argument("--real", type=Path, default=HERE.parent.parent / "shared/data/history")
    parser.add_argument("--peers", type=Path, help="a folder in which they are installed already")
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()

    random = np.random.default_rng(options.seed)
    with tempfile.TemporaryDirectory() as temporary:
        peers = options.peers
        if not peers and not options.no_peers:
            peers = Path(temporary)
            wanted = ["--target", temporary, "-r", str(HERE / "peers/detectors.txt")]
            subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *wanted], check=True)
        detectors = Detectors(peers)
        met = made_up(detectors, random, options.series)
        drift(random, options.series)
        met += real(detectors, options.real)
        met += speed(detectors, random, options.timed)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
