"""Monitors' samples for other tools: as tidy rows, as figures for each device, and as FlagPerf writes them."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchyard.analysis.data.labels import timestamp, title
from benchyard.analysis.data.view import SOURCE, ResultsView, Row
from benchyard.analysis.metrics import series
from benchyard.analysis.metrics.series import Series
from benchyard.analysis.reading import log_files, text_blocks
from benchyard.errors import InputError
from benchyard.model.monitors import STATISTICS, total_of
from benchyard.model.plan import Point
from benchyard.model.records import Ended
from benchyard.store.access import attempt_folder

_FLAGPERF_LINE = "[FlagPerf Result]"


def sample_rows(view: ResultsView) -> Iterator[Row]:
    """A row for each sample. A gap has no value."""
    for head, recorded in _all_series(view):
        for time_s, span_s, value in zip(recorded.times, recorded.spans, recorded.values, strict=True):
            yield head | {
                "time": timestamp(recorded.start + time_s),
                "time_s": time_s,
                "span_s": span_s,
                "value": None if math.isnan(value) else value,
            }


def figure_rows(view: ResultsView) -> Iterator[Row]:
    """A row for each series, with its statistics."""
    for head, recorded in _all_series(view):
        count = sum(1 for _ in recorded.samples())
        total = recorded.total() if total_of(recorded.name, recorded.unit) else None
        counts = {"window_s": recorded.window_s, "samples": count, "gaps": len(recorded.values) - count}
        yield head | counts | dict.fromkeys(STATISTICS) | recorded.figures() | {"total": total}


def _all_series(view: ResultsView) -> Iterator[tuple[Row, Series]]:
    """Each series of each run, after the fields that say what it is. Raises InputError if there is none."""
    has_any = False
    run_fields = ["id", "task", "site", "params", "repeat", "status"]
    series_source = "source"
    if view.has_sources:
        run_fields.insert(0, SOURCE)
        series_source = "series_source"
    for row in view.rows():
        folder = attempt_folder(view.results_folder(row["dir"]), row["dir"])
        if not folder:
            continue
        of_run = {field: row[field] for field in run_fields}
        for recorded in series.read(folder, per_core=True):
            has_any = True
            of_series = {
                "host": recorded.host,
                "series": recorded.name,
                "device": recorded.device,
                "unit": recorded.unit,
                series_source: recorded.source,
                "shared": recorded.shared,
            }
            yield of_run | of_series, recorded
    if not has_any:
        raise InputError("no run has samples. Add `monitors: [cpu, memory]` to the campaign, and run it with --fresh.")


def flagperf(view: ResultsView) -> bytes:
    """FlagPerf's `detail_result.json`, which holds one run: the last that passed."""
    point, run = _last_passed_run(view)
    folder = attempt_folder(view.results_folder(run.dir), run.dir)
    all_series = series.read(folder) if folder else []
    logs_by_rank = log_files.logs_by_host(folder, len(run.hosts), view.plan.settings_of(point)) if folder else []
    by_host = {}
    for rank, host in enumerate(run.hosts):
        by_host[host] = _flagperf_samples([recorded for recorded in all_series if recorded.rank == rank])
        by_host[host]["flagperf"] = _flagperf_lines(logs_by_rank[rank]) if folder else []
    return json.dumps(by_host).encode()


def _last_passed_run(view: ResultsView) -> tuple[Point, Ended]:
    passed = [(point, run) for point in view.points for run in view.outcomes(point) if run and run.status == "passed"]
    if not passed:
        raise InputError("no run has passed, so there is nothing to write.")
    last_point, last_run = passed[-1]
    if any(point is not last_point for point, _ in passed):
        example = title(view.plan, last_point)
        raise InputError(f"FlagPerf's file holds one case. Choose one point, such as {example}, with --where.")
    return last_point, last_run


def _flagperf_lines(logs: list[Path]) -> list[str]:
    lines = []
    for log in logs:
        for block in text_blocks.blocks(log):
            lines += [line for line in block.split("\n") if _FLAGPERF_LINE in line]
    return lines


def _flagperf_samples(of_host: list[Series]) -> dict[str, Any]:
    def by_device(name: str, divisor: float = 1) -> dict[str | None, list[float]]:
        values: dict[str | None, list[float]] = {}
        for recorded in of_host:
            if recorded.name == name:
                values.setdefault(recorded.device, []).extend(value / divisor for _, _, value in recorded.samples())
        return values

    memory_mib = by_device("gpu_memory_bytes", 1 << 20)
    return {
        "vendor": {
            "temp": by_device("gpu_temperature_c"),
            "power": by_device("gpu_power_w"),
            "mem": memory_mib,
            "max_mem": _capacity(memory_mib, by_device("gpu_memory_percent")),
        },
        "cpu": by_device("cpu_percent", 100).get(None, []),
        "mem": by_device("memory_percent", 100).get(None, []),
        "pwr": by_device("power_w").get(None, []),
    }


def _capacity(used: dict[str | None, list[float]], percent: dict[str | None, list[float]]) -> float | None:
    """A GPU's memory, from the first sample in which some of it is used."""
    for device, amounts in used.items():
        for amount, share in zip(amounts, percent.get(device, ()), strict=False):
            if share:
                return float(round(100 * amount / share))
    return None
