"""Rust's benchmarks: what `cargo bench` prints for Criterion.rs and for `#[bench]`, and cargo-criterion's JSON."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchyard.analysis.parsers import harness, measurements
from benchyard.analysis.parsers.harness import TIME_UNIT, Benchmark, HarnessEstimate, HarnessOutput, InnerSamples
from benchyard.analysis.parsers.measurements import Values
from benchyard.analysis.reading.text_blocks import OutputFile, Readable

NO_VALUE = "Run `cargo bench`, which prints `time: [1.1 ms 1.2 ms 1.3 ms]` or `bench: 1,200 ns/iter`"
MORE_SAMPLES = "Run both sides with a longer --measurement-time."
# Criterion.rs saves its samples under CRITERION_HOME, or else in cargo's target folder.
FILES = tuple(f"{home}/**/new/*.json" for home in ("criterion", "target/criterion"))

_TIME = "criterion_time_s"
_NUMBER = r"[0-9][0-9.]*"
_TIMES = re.compile(rf"time: +\[({_NUMBER}) ({TIME_UNIT}) +({_NUMBER}) ({TIME_UNIT}) +({_NUMBER}) ({TIME_UNIT})\]")
_RATE = re.compile(rf" +thrpt: +\[{_NUMBER} +\S+ +({_NUMBER}) +([KMG]?i?)(B|elem)/s ")
_RATE_METRICS = {"B": "criterion_bytes_s", "elem": "criterion_items_s"}
_RATE_PREFIXES = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30}
_TEST = re.compile(r"test (.*?\S) +\.\.\. ?(.*)")
_BENCH = re.compile(r"bench: +([0-9][0-9,.]*) ns/iter \(\+/- ([0-9][0-9,.]*)\)(?: = ([0-9]+) MB/s)?")
_INTERVAL_IN_ERRORS = 2 * 1.96  # the width of a 95% interval, in standard errors
# After `+/-`, `#[bench]` prints a range of 50 samples, and Criterion.rs the standard deviation of 10 or more. The line
# does not say which, so it is read in the way that gives the wider interval.
_FEWEST_BENCH_SAMPLES = 10


def read(paths: Sequence[Readable]) -> Values:
    return harness.read_tables(paths, benchmarks)


def read_with_files(paths: Sequence[Readable], left_files: Sequence[Readable]) -> Values:
    """Saved samples do not say their unit, which may be cycles. So they count only where the output has a time."""

    def with_samples(output: HarnessOutput) -> list[Benchmark]:
        found = list(benchmarks(output))
        saved = _saved_samples(left_files) if found else {}
        counts = Counter(benchmark.name for benchmark in found)
        for benchmark in found:
            is_unique = counts[benchmark.name] == 1  # benchmarks of one name overwrite each other's files
            if is_unique and _TIME in benchmark.metrics and benchmark.name in saved:
                saved_run = json.loads(saved[benchmark.name].read_bytes())
                if samples := _per_iteration(saved_run["times"], saved_run["iters"]):
                    benchmark.metrics[_TIME] = samples
        return found

    return harness.read_tables(paths, with_samples)


def benchmarks(output: HarnessOutput) -> Iterator[Benchmark]:
    messages = [message for message in harness.reports(output, "measured_values") if isinstance(message, dict)]
    return map(_from_message, messages) if messages else iter(_from_text(output))


def _from_text(output: HarnessOutput) -> list[Benchmark]:
    found: list[Benchmark] = []
    previous_line = ""
    test_name = None  # of a `test NAME ...` whose result is still to come
    for line in measurements.lines_in(output.blocks()):
        if times := _TIMES.search(line):
            # A long name has a line of its own.
            found.append(_from_interval(line[: times.start()].strip() or previous_line.strip(), times))
        elif (rate := _RATE.match(line)) and found and _TIMES.search(previous_line):
            _add_rate(found[-1], _RATE_METRICS[rate[3]], float(rate[1]) * _RATE_PREFIXES[rate[2]])
        elif test := _TEST.match(line):
            test_name = test[1]
            if test[2].startswith("FAILED"):
                found.append(Benchmark(test[1], problem="failed"))
        if test_name and (bench := _BENCH.search(line)):
            found.append(_from_bench_line(test_name, bench))
            test_name = None
        previous_line = line
    return found


def _from_interval(name: str, times: re.Match[str]) -> Benchmark:
    low, middle, high = (harness.seconds(float(times[group]), times[group + 1]) for group in (1, 3, 5))
    benchmark = Benchmark(name)
    if middle and high:
        benchmark.metrics[_TIME] = HarnessEstimate(middle, abs(high - (low or 0)) / _INTERVAL_IN_ERRORS / middle)
    return benchmark


def _from_bench_line(name: str, bench: re.Match[str]) -> Benchmark:
    """Rust groups digits with commas in every locale. It prints 0 ns for code that was optimised away."""
    time_s, spread_s = (harness.seconds(float(bench[group].replace(",", "")), "ns") for group in (1, 2))
    benchmark = Benchmark(name)
    if time_s:
        benchmark.metrics[_TIME] = harness.estimate_of_mean(time_s, spread_s or 0, _FEWEST_BENCH_SAMPLES)
        _add_rate(benchmark, _RATE_METRICS["B"], float(bench[3] or 0) * 1e6)
    return benchmark


def _add_rate(benchmark: Benchmark, metric: str, rate: float) -> None:
    """A rate is computed from the time, so it is just as precise."""
    time = benchmark.metrics.get(_TIME)
    if harness.positive(rate) and isinstance(time, HarnessEstimate):
        benchmark.metrics[metric] = time._replace(value=rate)


def _from_message(message: dict[str, Any]) -> Benchmark:
    """From `cargo criterion --message-format=json`."""
    benchmark = Benchmark(str(message["id"]))
    samples = _per_iteration(message["measured_values"], message["iteration_count"])
    if not samples or message["unit"] != "ns":
        return benchmark
    benchmark.metrics[_TIME] = samples
    for throughput in message.get("throughput") or []:
        metric = {"bytes": _RATE_METRICS["B"], "elements": _RATE_METRICS["elem"]}.get(throughput["unit"])
        rates = harness.samples_of([throughput["per_iteration"] / time_s for time_s in samples.values])
        if metric and rates:
            benchmark.metrics[metric] = rates
    return benchmark


def _per_iteration(totals_ns: list[float], iterations: list[float]) -> InnerSamples | None:
    pairs = zip(totals_ns, iterations, strict=True)
    return harness.samples_of([harness.seconds(total_ns / count, "ns") for total_ns, count in pairs])


def _saved_samples(files: Sequence[Readable]) -> Mapping[str, Readable]:
    """Each `sample.json`, by the name in the `benchmark.json` beside it. A name that several hosts have is left out."""
    by_path: dict[Path, Readable] = {file.path if isinstance(file, OutputFile) else file: file for file in files}
    by_name = defaultdict(list)
    for path, file in by_path.items():
        description = by_path.get(path.with_name("benchmark.json"))
        if path.name == "sample.json" and description:
            by_name[json.loads(description.read_bytes()).get("title")].append(file)
    return {name: saved[0] for name, saved in by_name.items() if len(saved) == 1}
