"""Monitors' curves for the report. The page draws them, for whichever runs the reader picks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import altair as alt

from benchyard.analysis.charts.drawing import Layers
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.metrics import series
from benchyard.model import monitors
from benchyard.model.plan import Point
from benchyard.store.access import attempt_folder
from benchyard.text.printable import printable
from benchyard.text.units import scaled

MOST_SAMPLES = 400_000  # of all curves together, to keep the file small
_MOST_SAMPLES_A_CURVE = 240
_FEWEST_SAMPLES_A_CURVE = 16
_CURVE_OVERHEAD = 4  # a curve's names take the room of about so many samples


class _MonitoredRun(NamedTuple):
    """A run that may have curves. Runs sort in the order in which they get room."""

    has_not_failed: bool
    repeat: int
    row: int  # in the table of runs
    dir: str


def gather(view: ResultsView, listed: Sequence[tuple[Point, int, str]]) -> dict[str, Any] | None:
    """The curves of the runs, if any has some.

    They get coarser as runs get many. Then runs are left out: later repeats first, and failed ones last.
    """
    monitored = _monitored_runs(view, listed)
    curves_by_row = dict[int, list[dict[str, Any]]]()
    samples_left = MOST_SAMPLES
    runs_left = len(monitored)
    units = dict[str, str | None]()
    peaks = dict[str, float]()
    for run in sorted(monitored):
        if samples_left <= 0:
            break
        folder = attempt_folder(view.results_folder(run.dir), run.dir)
        if not folder:
            continue
        of_run = [recorded for recorded in series.read(folder) if next(recorded.samples(), None)]
        fair_share = samples_left // runs_left // max(1, len(of_run))
        curves = _curves(of_run, max(_FEWEST_SAMPLES_A_CURVE, min(_MOST_SAMPLES_A_CURVE, fair_share)))
        runs_left -= 1
        for recorded, curve in zip(of_run, curves, strict=True):
            curves_by_row.setdefault(run.row, []).append(curve)
            samples_left -= len(curve["times"]) + _CURVE_OVERHEAD
            units[recorded.name] = recorded.unit
            peaks[recorded.name] = max(peaks.get(recorded.name, 0), *(abs(value or 0) for value in curve["values"]))
    if not curves_by_row:
        return None
    kinds = {name: _curve_kind(view, name, unit, peaks[name]) for name, unit in units.items()}
    return {
        "runs": curves_by_row,
        "kinds": kinds,
        "omitted": runs_left,
        "spec": _chart_template().to_dict(validate=False),
    }


def _monitored_runs(view: ResultsView, listed: Sequence[tuple[Point, int, str]]) -> list[_MonitoredRun]:
    monitored = []
    for row, (point, repeat, run_id) in enumerate(listed):
        run = view.outcome(point, run_id) if view.plan.settings_of(point).monitors else None
        if run and run.dir:
            monitored.append(_MonitoredRun(run.status != "failed", repeat, row, run.dir))
    return monitored


def _curves(of_run: Sequence[series.Series], most_samples: int) -> list[dict[str, Any]]:
    has_several_hosts = len({recorded.rank for recorded in of_run}) > 1
    first_starts: dict[int, float] = {}
    curves = []
    for recorded in of_run:
        # Hosts' clocks differ, so each host's time counts from its own first attempt.
        offset_s = recorded.start - first_starts.setdefault(recorded.rank, recorded.start)
        kept = _thinned(recorded.values, most_samples)
        line = [recorded.host, recorded.device] if has_several_hosts else [recorded.device]
        curves.append(
            {
                "name": recorded.name,
                "line": printable(" ".join(filter(None, line))),
                "times": [float(f"{recorded.times[index] + offset_s:.5g}") for index in kept],
                "values": [_rounded(recorded.values[index]) for index in kept],
            }
        )
    return curves


def _thinned(values: Sequence[float], most: int) -> list[int]:
    """The indices to keep. Each stretch keeps its lowest and highest sample, so that no peak is lost, and one gap."""
    kept: list[int] = []
    length = 1 if len(values) <= most else math.ceil(2 * len(values) / most)
    for start in range(0, len(values), length):
        stretch = range(start, min(start + length, len(values)))
        gaps = [index for index in stretch if math.isnan(values[index])]
        known = [index for index in stretch if not math.isnan(values[index])]
        chosen = set(gaps[:1])
        if known:
            chosen.add(min(known, key=values.__getitem__))
            chosen.add(max(known, key=values.__getitem__))
        kept += sorted(chosen)
    return kept


def _rounded(value: float) -> float | None:
    return None if math.isnan(value) else float(f"{value:.4g}")


def _curve_kind(view: ResultsView, name: str, unit: str | None, peak: float) -> dict[str, Any]:
    """How the curves of one name are shown. A `main` one gives a default metric, and is drawn on the page itself."""
    headline = [metric for settings in view.plan.run_settings for metric in monitors.headline(settings.monitors)]
    is_main = any(metric.rpartition("_")[0] == name or f"{metric}_per_s" == name for metric in headline)
    divisor, shown_unit = scaled(unit, peak)
    return {"unit": printable(shown_unit), "divisor": divisor, "main": is_main}


def _chart_template() -> Layers:
    """The chart of some curves, without its data."""
    legend = alt.Legend(orient="bottom", columns=2, labelLimit=0)
    base = alt.Chart().encode(
        x=alt.X("time:Q", title="time (s)", axis=alt.Axis(tickCount=6, grid=False), scale=alt.Scale(zero=True)),
        y=alt.Y("value:Q", title=None, axis=alt.Axis(tickCount=4)),
        color=alt.Color("color:N", title=None, sort=None, legend=legend),
        detail="line:N",
    )
    dots = base.mark_circle(size=14, opacity=1, aria=False).encode(tooltip="tip:N")
    return Layers(layer=[base.mark_line(strokeWidth=1.5), dots], width=440, height=150)
