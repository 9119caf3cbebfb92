"""Google Benchmark: its JSON, or the times in its console table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from benchyard.analysis.parsers import harness, measurements
from benchyard.analysis.parsers.harness import Benchmark, HarnessEstimate, HarnessOutput
from benchyard.analysis.parsers.measurements import Values
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "Run a benchmark that ends without an error, with --benchmark_format=json"
MORE_SAMPLES = "Run both sides with more repetitions, such as --benchmark_repetitions=20."
FILES = ("*.json",)

_Entry = dict[str, Any]

_TIMES = {"real_time": "gbench_time_s", "cpu_time": "gbench_cpu_time_s"}
_RATES = {"bytes_per_second": "gbench_bytes_s", "items_per_second": "gbench_items_s"}
# Any other number in an entry is one of the user's counters.
_OWN_FIELDS = {
    *_TIMES,
    *_RATES,
    *("family_index", "per_family_instance_index", "repetitions", "repetition_index", "threads", "iterations"),
}
_HEADER = re.compile(r"Benchmark +Time +CPU +Iterations")
_ROW = re.compile(r"(\S.*?) +([0-9][0-9.,e+-]*) (ns|us|ms|s) +([0-9][0-9.,e+-]*) \3 +([0-9]+)(?: |$)")
_ROW_WITHOUT_VALUES = re.compile(r"(\S.*?) +(ERROR OCCURRED|SKIPPED): '(.*)'")


def read(paths: Sequence[Readable]) -> Values:
    return harness.read_tables(paths, benchmarks, "gbench_counter")


def benchmarks(output: HarnessOutput) -> Iterator[Benchmark]:
    for report in harness.reports(output, "cpu_time") or _console_tables(output):
        entries = harness.entries(report, "benchmarks", "name", "real_time")
        if not entries:
            continue
        context = report.get("context", {})
        conditions = {
            "host": context.get("host_name"),
            "cpus": context.get("num_cpus"),
            "library": context.get("library_version"),
        }
        for (name, _), of_benchmark in _by_benchmark(entries).items():
            benchmark = Benchmark(name, (str(context.get("executable", "")),), conditions=conditions)
            _fill(benchmark, of_benchmark)
            yield benchmark


def _console_tables(output: HarnessOutput) -> list[Any]:
    """Each table in the form of a JSON report. Its counters are left out, as their `k` may be 1000 or 1024."""
    tables: list[dict[str, list[_Entry]]] = []
    for line in measurements.lines_in(output.blocks()):
        if _HEADER.match(line):
            tables.append({"benchmarks": []})
        elif tables and (entry := _console_entry(line)):
            tables[-1]["benchmarks"].append(entry)
    return tables


def _console_entry(line: str) -> _Entry | None:
    line = " ".join(line.split())
    if row := _ROW.match(line):
        name, real_time, unit, cpu_time, iterations = row.groups()
        times = {"real_time": measurements.number(real_time), "cpu_time": measurements.number(cpu_time)}
        return {"name": name, **times, "time_unit": unit, "iterations": int(iterations)}
    if row := _ROW_WITHOUT_VALUES.match(line):
        if row[2] == "SKIPPED":
            return {"name": row[1], "real_time": None, "skipped": True, "skip_message": row[3]}
        return {"name": row[1], "real_time": None, "error_occurred": True, "error_message": row[3]}
    return None


def _by_benchmark(entries: list[_Entry]) -> dict[tuple[str, Any], list[_Entry]]:
    """The repetitions and aggregates of each benchmark. Two that were registered under one name stay apart."""
    by_name = {entry["name"]: entry for entry in entries}
    grouped = defaultdict(list)
    for entry in entries:
        if "run_type" not in entry:
            entry = _with_run_type(entry, by_name)
        if entry.get("aggregate_name") not in ("BigO", "RMS"):
            instance = entry.get("family_index"), entry.get("per_family_instance_index")
            grouped[str(entry.get("run_name", entry["name"])), instance].append(entry)
    return grouped


def _with_run_type(entry: _Entry, by_name: dict[str, _Entry]) -> _Entry:
    """On the console, and in JSON before version 1.5, only its name shows that a row is an aggregate."""
    run_name, _, ending = entry["name"].rpartition("_")
    mean = by_name.get(f"{run_name}_mean")
    is_statistic = mean and f"{run_name}_stddev" in by_name and entry.get("iterations") == mean.get("iterations")
    if is_statistic or ending in ("BigO", "RMS"):
        return entry | {"run_type": "aggregate", "run_name": run_name, "aggregate_name": ending}
    return entry | {"run_type": "iteration"}


def _fill(benchmark: Benchmark, entries: list[_Entry]) -> None:
    repetitions = [entry for entry in entries if entry["run_type"] != "aggregate"]
    for entry in repetitions:
        if entry.get("error_occurred"):
            benchmark.problem = f"failed: {entry.get('error_message', '')}"
        elif entry.get("skipped"):
            benchmark.problem = f"skipped: {entry.get('skip_message', '')}"
        for metric, value in _figures(entry).items():
            benchmark.add_sample(metric, value)
        for name, value in entry.items():
            if name not in _OWN_FIELDS:
                benchmark.add_counter(name, harness.finite(value))
    if not repetitions:
        benchmark.metrics.update(_estimates({entry.get("aggregate_name"): entry for entry in entries}))


def _figures(entry: _Entry) -> dict[str, float]:
    unit = entry.get("time_unit", "ns")
    times = {metric: harness.seconds(entry.get(name), unit) for name, metric in _TIMES.items()}
    rates = {metric: harness.positive(entry.get(name)) for name, metric in _RATES.items()}
    return measurements.without_missing(times | rates)


def _estimates(aggregates: dict[Any, _Entry]) -> dict[str, HarnessEstimate]:
    """With --benchmark_report_aggregates_only, the mean is all that is left of the repetitions."""
    if "mean" not in aggregates:
        return {}
    mean = aggregates["mean"]
    deviations = _figures(aggregates.get("stddev", {}))
    # An aggregate's `iterations` counts the repetitions. Before `repetitions` was written, it did not always.
    count = harness.positive(mean.get("iterations")) if "repetitions" in mean else None
    return {
        metric: harness.estimate_of_mean(value, deviations.get(metric), count)
        for metric, value in _figures(mean).items()
    }
