"""hyperfine's JSON, from --export-json."""

from collections.abc import Iterator, Sequence
from typing import Any

from benchyard.analysis.parsers import harness
from benchyard.analysis.parsers.harness import Benchmark, HarnessEstimate, HarnessOutput
from benchyard.analysis.parsers.measurements import Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "Run hyperfine with --export-json ${{ run.dir }}/hyperfine.json, on a command that exits with 0"
MORE_SAMPLES = "Run both sides with more --runs."
FILES = ("*.json",)

_CPU_TIMES = {"user": "hyperfine_user_s", "system": "hyperfine_sys_s"}


def read(paths: Sequence[Readable]) -> Values:
    return harness.read_tables(paths, benchmarks)


def benchmarks(output: HarnessOutput) -> Iterator[Benchmark]:
    previous: list[dict[str, Any]] = []
    for report in harness.reports(output, "times"):
        results = harness.entries(report, "results", "command", "times")
        # After each command, hyperfine exports all its results so far. On a pipe, those exports follow each other.
        already_given = len(previous) if results[: len(previous)] == previous else 0
        yield from map(_benchmark, results[already_given:])
        previous = results


def _benchmark(result: dict[str, Any]) -> Benchmark:
    # A parameter that only --prepare or --setup uses is not in the command.
    parameters = " ".join(f"{name}={value}" for name, value in (result.get("parameters") or {}).items())
    benchmark = Benchmark(str(result["command"]), (parameters,))
    exit_codes = result.get("exit_codes", [])
    if failed := sum(code != 0 for code in exit_codes):  # with --ignore-failure; a signal gives null
        benchmark.problem = f"failed: {failed:,} of {len(exit_codes):,} runs did not exit with 0"
    if times := harness.samples_of(result["times"]):
        benchmark.metrics["hyperfine_time_s"] = times
        for name, metric in _CPU_TIMES.items():
            mean = harness.amount(result.get(name))
            if mean is not None:
                benchmark.metrics[metric] = HarnessEstimate(mean)
    return benchmark
