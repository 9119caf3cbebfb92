"""How often `benchyard compare OLD NEW --fail-if-worse 5%` passes for two files of a harness, with a known truth.

Each file has one benchmark, whose level is off by the machine's movement. Its samples have 3% of noise.
"""

import argparse
import math
import random
from typing import NamedTuple

from benchyard.analysis.comparisons import gate, harness_results
from benchyard.analysis.comparisons.harness_results import HarnessFile
from benchyard.analysis.parsers.harness import Benchmark, InnerSamples
from benchyard.campaign.parsers import metrics_of

NOISE = 0.03


class Shape(NamedTuple):
    """How a harness samples."""

    name: str
    samples: int
    processes: int = 1
    correlation: float = 0.0  # of each sample's noise with that of the one before


SHAPES = [
    Shape("10 samples", 10),
    Shape("1,000 samples, autocorrelated (0.95)", 1000, correlation=0.95),
    Shape("5 processes of 5 samples, 2% apart", 25, processes=5),
]


def invented_file(shape: Shape, level: float, rng: random.Random) -> HarnessFile:
    values = []
    noise = rng.gauss(0, NOISE)
    for _ in range(shape.processes):
        of_process = rng.gauss(0, 0.02) if shape.processes > 1 else 0
        for _ in range(shape.samples // shape.processes):
            noise = shape.correlation * noise + rng.gauss(0, NOISE * math.sqrt(1 - shape.correlation**2))
            values.append(level * math.exp(of_process + noise))
    benchmark = Benchmark("a", metrics={"gbench_time_s": InnerSamples(values, shape.processes)})
    return HarnessFile("file", "gbench", [benchmark], metrics_of("gbench"))


def shares(shape: Shape, movement: float, slowdown: float, trials: int) -> tuple[float, float]:
    """How often the gate passes, and how often the two files are told apart."""
    rng = random.Random(1)
    passed = 0
    told_apart = 0
    for _ in range(trials):
        old = invented_file(shape, math.exp(rng.gauss(0, movement)), rng)
        new = invented_file(shape, (1 + slowdown) * math.exp(rng.gauss(0, movement)), rng)
        comparisons = harness_results.compare_files(old, new, (), None)
        if gate.check(comparisons, 0.05).passes:
            passed += 1
        if comparisons[0].verdict != "inconclusive":
            told_apart += 1
    return passed / trials, told_apart / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| Samples | Movement | Equals are told apart | Equals pass | 20% slower passes |\n|---|--:|--:|--:|--:|")
    for shape in SHAPES:
        for movement in (0, 0.02, 0.05):
            equals_pass, told_apart = shares(shape, movement, 0, trials)
            slower_passes, _ = shares(shape, movement, 0.2, trials)
            print(f"| {shape.name} | {movement:.0%} | {told_apart:.1%} | {equals_pass:.1%} | {slower_passes:.1%} |")


if __name__ == "__main__":
    main()
