"""Monitors' curves for the report. The page draws them, for whichever runs the reader picks."""

import math
from collections.abc import Sequence
from typing import Any

import altair as alt

from benchyard.analysis.charts import pictures
from benchyard.analysis.charts.drawing import Layers
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.metrics import series
from benchyard.model import monitors
from benchyard.model.plan import Point
from benchyard.store.access import attempt_folder
from benchyard.text.printable import printable
from benchyard.text.units import scaled

MOST_SAMPLES = 400_000
_FINEST = 240
_COARSEST = 16
_CURVE_COST = 4


def gather(view: ResultsView, listed: Sequence[tuple[Point, int, str]]) -> dict[str, Any] | None:
    """Curves get coarser as runs get many. Then runs are left out: failed ones last, and later repeats first."""
    watched = [
        (run.status != "failed", repeat, at, run.dir)
        for at, (point, repeat, run_id) in enumerate(listed)
        if view.plan.settings_of(point).monitors and (run := view.journal_state.outcome(run_id)) and run.dir
    ]
    runs = dict[int, list[dict[str, Any]]]()
    left = MOST_SAMPLES
    read = 0
    units = dict[str, str | None]()
    peaks = dict[str, float]()
    for _, _, at, name in sorted(watched):
        if left <= 0:
            break
        folder = attempt_folder(view.path, name)
        if not folder:
            continue
        found = [each for each in series.read(folder) if any(True for _ in each.samples())]
        most = max(_COARSEST, min(_FINEST, left // (len(watched) - read) // max(1, len(found))))
        read += 1
        several_hosts = len({each.rank for each in found}) > 1
        firsts: dict[int, float] = {}
        for each in found:
            first = firsts.setdefault(each.rank, each.start)  # hosts' clocks differ, so only attempts are set apart
            times, values = _thinned(each, most, each.start - first)
            line = printable(" ".join(filter(None, [each.host * several_hosts, each.device])))
            runs.setdefault(at, []).append({"name": each.name, "line": line, "times": times, "values": values})
            units[each.name], left = each.unit, left - len(times) - _CURVE_COST
            peaks[each.name] = max(peaks.get(each.name, 0), *(abs(value or 0) for value in values))
    if not runs:
        return None
    headline = [name for run_settings in view.plan.run_settings for name in monitors.headline(run_settings.monitors)]
    kinds = {}
    for name, unit in units.items():
        divisor, shown = scaled(unit, peaks[name])
        main = any(each.rpartition("_")[0] == name or f"{each}_per_s" == name for each in headline)
        kinds[name] = {"unit": printable(shown), "divisor": divisor, "main": main}
    return {"runs": runs, "kinds": kinds, "omitted": len(watched) - read, "spec": pictures.specification(_blank())}


def _thinned(curve: series.Series, most: int, shift_s: float) -> tuple[list[float], list[float | None]]:
    """Each stretch keeps its lowest and its highest sample, so that no peak is lost, and a gap if it has one."""
    kept: list[int] = []
    size = 1 if len(curve.values) <= most else math.ceil(2 * len(curve.values) / most)
    for start in range(0, len(curve.values), size):
        stretch = range(start, min(start + size, len(curve.values)))
        known = [at for at in stretch if not math.isnan(curve.values[at])]
        gap = [at for at in stretch if math.isnan(curve.values[at])][:1]
        kept += sorted({*gap, *(pick(known, key=curve.values.__getitem__) for pick in (min, max) if known)})
    values = [None if math.isnan(curve.values[at]) else float(f"{curve.values[at]:.4g}") for at in kept]
    return [float(f"{curve.times[at] + shift_s:.5g}") for at in kept], values


def _blank() -> Layers:
    legend = alt.Legend(orient="bottom", columns=2, labelLimit=200)
    base = alt.Chart().encode(
        x=alt.X("time:Q", title="time (s)", axis=alt.Axis(tickCount=6, grid=False), scale=alt.Scale(zero=True)),
        y=alt.Y("value:Q", title=None, axis=alt.Axis(tickCount=4)),
        color=alt.Color("color:N", title=None, sort=None, legend=legend),
        detail="line:N",
    )
    dots = base.mark_circle(size=14, opacity=1, aria=False).encode(tooltip="tip:N")
    return Layers(layer=[base.mark_line(strokeWidth=1.5), dots], width=440, height=150)
