"""pytest-benchmark's JSON, from --benchmark-json or --benchmark-save."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from benchyard.analysis.parsers import harness
from benchyard.analysis.parsers.harness import Benchmark, HarnessOutput, Measured
from benchyard.analysis.parsers.measurements import Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "Run pytest with --benchmark-json=${{ run.dir }}/pytest.json, on a test that uses the fixture `benchmark`"
MORE_SAMPLES = "Run both sides with more rounds, by --benchmark-min-rounds or --benchmark-max-time."
FILES = ("*.json",)

# A report on stdout begins right after pytest's progress, as in `..  [100%]{`.
_START_AFTER_PROGRESS = re.compile(r"(?<=[\].])\{$", re.MULTILINE)


def read(paths: Sequence[Readable]) -> Values:
    return harness.read_tables(paths, benchmarks)


def benchmarks(output: HarnessOutput) -> Iterator[Benchmark]:
    def blocks() -> Iterator[str]:
        return (_START_AFTER_PROGRESS.sub("\n{", block) for block in output.blocks())

    for report in harness.reports(HarnessOutput(output.name, blocks), "stats"):
        for entry in harness.entries(report, "benchmarks", "name", "stats"):
            name = str(entry["name"])
            # The full name has the file and the class before the name.
            place = str(entry.get("fullname", "")).removesuffix(name).removesuffix("::")
            benchmark = Benchmark(name, (place,), conditions=_conditions(report))
            if times := _times(entry["stats"]):
                benchmark.metrics["pytest_time_s"] = times
            yield benchmark


def _times(stats: dict[str, Any]) -> Measured | None:
    """A saved report has the rounds only with --benchmark-save-data. Some of them are no substitute for the mean."""
    samples = harness.samples_of(stats.get("data"))
    if samples and len(samples.values) == stats.get("rounds", len(samples.values)):
        return samples
    mean = harness.positive(stats.get("mean"))
    if mean is None:
        return None
    return harness.estimate_of_mean(mean, harness.amount(stats.get("stddev")), harness.positive(stats.get("rounds")))


def _conditions(report: dict[str, Any]) -> dict[str, Any]:
    machine = report.get("machine_info") or {}
    cpu = machine.get("cpu") or {}
    return {
        "host": machine.get("node"),
        "cpu": cpu.get("brand_raw", cpu.get("brand")),
        "kernel": machine.get("release"),
        "python": machine.get("python_version"),
        "commit": str((report.get("commit_info") or {}).get("id", ""))[:12],
    }
