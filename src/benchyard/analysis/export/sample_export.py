"""Monitors' samples for other tools: as tidy rows, as figures for each device, and as FlagPerf writes them."""

import json
import math
from collections.abc import Iterator
from typing import Any

from benchyard.analysis.data.labels import timestamp, title
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.metrics import series
from benchyard.analysis.metrics.series import Series
from benchyard.analysis.reading import log_files, text_blocks
from benchyard.errors import InputError
from benchyard.model.monitors import STATISTICS, total_of
from benchyard.store.access import attempt_folder

_FLAGPERF_LINE = "[FlagPerf Result]"


def _all(view: ResultsView) -> Iterator[tuple[Row, Series]]:
    found = False
    for row in view.rows():
        folder = attempt_folder(view.path, row["dir"])
        if not folder:
            continue
        head = {field: row[field] for field in ("id", "task", "site", "params", "repeat", "status")}
        for each in series.read(folder, per_core=True):
            found = True
            about = {"host": each.host, "series": each.name, "device": each.device, "unit": each.unit}
            yield head | about | {"source": each.source, "shared": each.shared}, each
    if not found:
        raise InputError("no run has samples. Add `monitors: [cpu, memory]` to the campaign, and run it with --fresh.")


def sample_rows(view: ResultsView) -> Iterator[Row]:
    for head, each in _all(view):
        for time_s, span_s, value in zip(each.times, each.spans, each.values, strict=True):
            when = {"time": timestamp(each.start + time_s), "time_s": time_s, "span_s": span_s}
            yield head | when | {"value": None if math.isnan(value) else value}


def figure_rows(view: ResultsView) -> Iterator[Row]:
    for head, each in _all(view):
        count = sum(1 for _ in each.samples())
        total = each.total() if total_of(each.name, each.unit) else None
        counts = {"window_s": each.window_s, "samples": count, "gaps": len(each.values) - count}
        yield head | counts | dict.fromkeys(STATISTICS) | each.figures() | {"total": total}


def flagperf(view: ResultsView) -> bytes:
    """`detail_result.json`, which holds one run: the last that passed."""
    passed = [
        (run, found)
        for run in view.runs()
        if (found := view.journal_state.outcome(run[2])) and found.status == "passed"
    ]
    if not passed:
        raise InputError("no run has passed, so there is nothing to write.")
    (point, _, _), run = passed[-1]
    if len({id(each[0][0]) for each in passed}) > 1:
        example = title(view.plan, point)
        raise InputError(f"FlagPerf's file holds one case. Choose one point, such as {example}, with --where.")
    folder = attempt_folder(view.path, run.dir)
    recorded = series.read(folder) if folder else []
    hosts = [_of_host([each for each in recorded if each.rank == rank]) for rank in range(len(run.hosts))]
    written = log_files.logs_by_host(folder, len(hosts), view.plan.settings_of(point)) if folder else []
    for host, logs in zip(hosts, written, strict=False):
        blocks = (block for log in logs for block in text_blocks.blocks(log))
        host["flagperf"] += (line for block in blocks for line in block.split("\n") if _FLAGPERF_LINE in line)
    return json.dumps(dict(zip(run.hosts, hosts, strict=True))).encode()


def _of_host(recorded: list[Series]) -> dict[str, Any]:
    def values(name: str, per: float = 1) -> dict[str | None, list[float]]:
        found: dict[str | None, list[float]] = {}
        for each in (each for each in recorded if each.name == name):
            found.setdefault(each.device, []).extend(value / per for _, _, value in each.samples())
        return found

    memory = values("gpu_memory_bytes", 1 << 20)
    percent = values("gpu_memory_percent")
    pairs = (pair for device in memory for pair in zip(memory[device], percent.get(device, ()), strict=False))
    most = next((float(round(100 * used / share)) for used, share in pairs if share), None)
    return {
        "vendor": {"temp": values("gpu_temperature_c"), "power": values("gpu_power_w"), "mem": memory, "max_mem": most},
        "cpu": values("cpu_percent", 100).get(None, []),
        "mem": values("memory_percent", 100).get(None, []),
        "pwr": values("power_w").get(None, []),
        "flagperf": [],
    }
