"""The CPU time of reading one metric from a large output, against one pass of `re` that gives the same value."""

import argparse
import math
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from timing import count, verdict

from benchyard.analysis.judge import judge_attempt
from benchyard.model.plan import Metric, Rules, RunSettings
from benchyard.model.records import Ended

TARGET = 2


@dataclass(frozen=True)
class Case:
    """A metric to read from the output."""

    name: str
    pattern: str
    take: str = "last"


CASES = [
    Case("one match", r"Triad:\s+(\S+)"),
    Case("one match, at a line's start", r"^Triad:\s+(\S+)"),
    Case("one match, the number first", r"([\d.]+) MB/s"),
    Case("one match, spelled 1.234", r"took (\S+) s"),
    Case("every line, the last", r"latency (\S+)"),
    Case("every line, the mean", r"latency (\S+) ms", "mean"),
    Case("every line, p99", r"latency\s+([\d.]+)", "p99"),
    Case("every line, the number first", r"([\d.]+) ms", "max"),
    Case("one match, with alternatives", r"(?:Triad|Add):\s+(\S+)"),
    Case("every line, with alternatives", r"(?:latency|delay) (\d+(?:\.\d+)?) ms", "mean"),
    Case("every line, with a wildcard", r"latency.*?(\S+) ms"),
    Case("every line, wildcard, the mean", r"request.*?latency (\S+)", "mean"),
]
TAKES: dict[str, Callable[[list[str]], float]] = {
    "last": lambda texts: float(texts[-1]),
    "mean": lambda texts: sum(map(float, texts)) / len(texts),
    "max": lambda texts: max(map(float, texts)),
    "p99": lambda texts: statistics.quantiles(map(float, texts), n=100, method="inclusive")[-1],
}


def write_output(path: Path, megabytes: int) -> None:
    chance = random.Random(1)
    with path.open("w") as file:
        while file.tell() < megabytes * 1_000_000:
            for request in range(10_000):
                stamp = f"2027-01-05 10:00:{request % 60:02d}"
                file.write(f"{stamp} worker {request % 16} request {request} ")
                file.write(f"latency {chance.lognormvariate(1, 1):.3f} ms status ok\n")
        file.write("Triad: 12345.6 MB/s\ntook 1.234 s\n")


def with_re(results: Path, case: Case) -> float:
    text = (results / "run/stdout").read_bytes().decode()
    return TAKES[case.take](re.findall(case.pattern, text, re.MULTILINE))


def with_benchyard(results: Path, case: Case) -> float:
    settings = RunSettings(rules=Rules(metrics=(Metric("m", case.pattern, take=case.take),)))
    return float(judge_attempt(Ended("id", 1, "passed", dir="run"), settings, "v", {}, results).metrics["m"])


def cpu_times_s(results: Path, case: Case, rounds: int) -> list[float]:
    """The median times of `re` and of benchyard, which take turns."""
    times_s: dict[Callable[[Path, Case], float], list[float]] = {with_re: [], with_benchyard: []}
    values = []
    for _ in range(rounds):
        for reader, taken_s in times_s.items():
            began_s = time.process_time()
            values.append(reader(results, case))
            taken_s.append(time.process_time() - began_s)
    if not math.isclose(min(values), max(values)):
        sys.exit(f"{case.name}: the values differ: {values}")
    return [statistics.median(taken_s) for taken_s in times_s.values()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=count, default=100)
    parser.add_argument("--rounds", type=count, default=3)
    options = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch)
        (results / "run").mkdir()
        write_output(results / "run/stdout", options.megabytes)
        print(f"{'CPU seconds':<32}{'re':>8}{'benchyard':>11}{'ratio':>8}")
        for case in CASES:
            re_s, ours_s = cpu_times_s(results, case, options.rounds)
            print(f"{case.name:<32}{re_s:>8.2f}{ours_s:>11.2f}{ours_s / re_s:>8.2f}", flush=True)
            ratios.append(ours_s / re_s)
    return 0 if verdict(f"at most {TARGET} times the CPU of `re`", max(ratios) <= TARGET) else 1


if __name__ == "__main__":
    sys.exit(main())
