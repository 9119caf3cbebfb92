"""The Java Microbenchmark Harness, with -rf json."""

from collections.abc import Iterator, Sequence
from typing import Any

from benchyard.analysis.parsers import harness
from benchyard.analysis.parsers.harness import Benchmark, HarnessEstimate, HarnessOutput, Measured
from benchyard.analysis.parsers.measurements import Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "Run JMH with -rf json -rff ${{ run.dir }}/jmh.json"
MORE_SAMPLES = "Run both sides with more forks (-f) or iterations (-i)."
FILES = ("*.json",)

# The modes measure different things, so each has a metric of its own.
_METRICS_BY_MODE = {
    "thrpt": "jmh_ops_s",
    "avgt": "jmh_time_s",
    "sample": "jmh_sample_time_s",
    "ss": "jmh_single_shot_s",
}
_ALLOCATION = "gc.alloc.rate.norm"  # of -prof gc; older versions put a middle dot before it


def read(paths: Sequence[Readable]) -> Values:
    return harness.read_tables(paths, benchmarks)


def benchmarks(output: HarnessOutput) -> Iterator[Benchmark]:
    for report in harness.reports(output, "primaryMetric"):
        found: dict[tuple[str, str], list[Benchmark]] = {}
        for result in report:
            _add(result, found)
        for of_one_name in found.values():
            yield from of_one_name


def _add(result: dict[str, Any], found: dict[tuple[str, str], list[Benchmark]]) -> None:
    """A benchmark's modes share a row."""
    params = [f"{name}={value}" for name, value in sorted((result.get("params") or {}).items())]
    name = " ".join([result["benchmark"], *params])
    threads = f"threads={result.get('threads', 1)}"
    metric = _METRICS_BY_MODE[result["mode"]]
    of_one_name = found.setdefault((name, threads), [])
    if not of_one_name or metric in of_one_name[-1].metrics:
        conditions = {"threads": result.get("threads"), "java": result.get("jdkVersion")}
        of_one_name.append(Benchmark(name, (threads,), conditions=conditions))
    metrics = of_one_name[-1].metrics
    if measured := _score(result["primaryMetric"], is_rate=result["mode"] == "thrpt"):
        metrics[metric] = measured
    for secondary_name, secondary in (result.get("secondaryMetrics") or {}).items():
        allocated = harness.amount(secondary.get("score")) if secondary_name.endswith(_ALLOCATION) else None
        if allocated is not None:
            metrics.setdefault("jmh_alloc_bytes", HarnessEstimate(allocated))


def _score(primary: dict[str, Any], is_rate: bool) -> Measured | None:
    """Each measured iteration is a sample. The unit is like `ops/ms` for a rate, and `ms/op` for a time."""
    numerator, denominator = primary["scoreUnit"].split("/")
    unit_s = harness.seconds(1, denominator if is_rate else numerator)
    assert unit_s

    def converted(score: Any) -> float | None:
        value = harness.positive(score)
        if value is None:
            return None
        return value / unit_s if is_rate else value * unit_s

    forks = primary.get("rawData") or [list(map(_histogram_mean, fork)) for fork in primary.get("rawDataHistogram", [])]
    if samples := harness.samples_of([converted(score) for fork in forks for score in fork], len(forks)):
        return samples
    score = converted(primary.get("score"))
    return None if score is None else HarnessEstimate(score)


def _histogram_mean(histogram: list[list[float]]) -> float | None:
    """The mode `sample` gives each iteration as pairs of a time and how often it was seen."""
    total = sum(float(count) for _, count in histogram)
    return sum(float(time) * float(count) for time, count in histogram) / total if total else None
