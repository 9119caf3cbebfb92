"""pyperf's JSON, which pyperformance writes too."""

from collections.abc import Iterator, Sequence
from typing import Any

from benchyard.analysis.parsers import harness
from benchyard.analysis.parsers.harness import Benchmark, HarnessOutput
from benchyard.analysis.parsers.measurements import Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "Run the benchmark with -o ${{ run.dir }}/pyperf.json"
MORE_SAMPLES = "Run both sides with more --processes, or with --rigorous."
FILES = ("*.json", "*.json.gz")

_METRICS_BY_UNIT = {"second": "pyperf_time_s", "byte": "pyperf_memory_bytes", "integer": "pyperf_count"}


def read(paths: Sequence[Readable]) -> Values:
    return harness.read_tables(paths, benchmarks)


def benchmarks(output: HarnessOutput) -> Iterator[Benchmark]:
    for suite in harness.reports(output, "runs"):
        for entry in harness.entries(suite, "benchmarks", "runs"):
            yield _benchmark(suite, entry)


def _benchmark(suite: dict[str, Any], entry: dict[str, Any]) -> Benchmark:
    """A run is one process. One that only calibrated has warm-ups, and no values.

    Before version 0.9.6, `values` were called `samples`, and a benchmark's `metadata` was its `common_metadata`.
    """
    runs = entry["runs"]
    metadata: dict[str, Any] = {}
    for part in (suite, entry, *runs[:1]):
        metadata.update(part.get("metadata") or part.get("common_metadata") or {})
    conditions = {
        "host": metadata.get("hostname"),
        "cpu": metadata.get("cpu_model_name"),
        "python": metadata.get("python_version"),
    }
    benchmark = Benchmark(str(metadata["name"]), conditions=conditions)
    values_by_process = list(filter(None, (run.get("values") or run.get("samples") for run in runs)))
    samples = harness.samples_of([value for values in values_by_process for value in values], len(values_by_process))
    if samples:
        benchmark.metrics[_METRICS_BY_UNIT[metadata.get("unit", "second")]] = samples
    return benchmark
