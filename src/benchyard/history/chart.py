"""Draws series, each in a panel of its own, with their levels and changes."""

import json
import math
from collections.abc import Sequence
from typing import Any

import altair

from benchyard.analysis.charts.drawing import Layers
from benchyard.analysis.charts.pictures import COLOURS, FAINT
from benchyard.analysis.data.revisions import describe
from benchyard.errors import shorten
from benchyard.history.entries import HistoryEntry
from benchyard.history.events import Event
from benchyard.history.notes import change_text
from benchyard.history.series import History, MetricSeries
from benchyard.text.printable import printable
from benchyard.text.units import scaled

MOST_PANELS = 12
_WIDTH = 640
_HEIGHT = 170
# More labels than this would overlap on an axis of that width.
_MOST_LABELS = 40
_SUBJECT_WIDTH = 32
_COLOUR_OF = {"worse": COLOURS[5], "better": COLOURS[2], "changed": FAINT}


def history_chart(history: History, events: Sequence[Event]) -> "altair.TopLevelMixin":
    shown = drawn_series(history, events)
    panels = [panel(series) for series in shown]

    along = "over snapshots" if history.over is None else f"along {history.over}"
    title = altair.Title(printable(f"{history.name} {along}"), subtitle=legend(history, shown), offset=14)
    return altair.concat(*panels, columns=1 if len(panels) < 4 else 2, title=title)


def drawn_series(history: History, events: Sequence[Event]) -> list[MetricSeries]:
    """The series that got worse come first, then the others that changed."""
    changed = [found.series for event in events for found in event.changes]
    worse = [found.series for event in events for found in event.changes if found.verdict == "worse"]
    return list(dict.fromkeys([*worse, *changed, *history.series]))[:MOST_PANELS]


def legend(history: History, shown: Sequence[MetricSeries]) -> list[str]:
    lines = ["Dots are medians, with their 95% interval, or the range of fewer than 5 runs. Lines are levels."]
    if any(None in series.medians for series in shown):
        lines.append("A cross marks a place with no result.")
    if len(shown) < len(history.series):
        lines.append(f"These are {len(shown)} of {len(history.series):,} series. Choose with --where and --metric.")
    return lines


def panel(series: MetricSeries) -> Layers:
    divisor, unit = scaled(series.info.unit, max(abs(series.value_at(index)) for index in series.measured))
    count = len(series.entries)
    x = altair.X("x:Q", scale=altair.Scale(domain=[-0.5, count - 0.5], nice=False), axis=_axis(series))
    y_title = printable(f"{series.metric} ({unit})" if unit else series.metric)
    # Rounding the padded axis outwards would give a time an axis that goes below zero.
    y = altair.Y("y:Q", scale=altair.Scale(zero=False, padding=14, nice=False), title=y_title)

    values = []
    gaps = []
    for index, middle in enumerate(series.medians):
        if middle:
            values.append(
                {"x": index, "y": middle.value / divisor, "low": middle.low / divisor, "high": middle.high / divisor}
            )
        else:
            gaps.append({"x": index})
    dot_size = 36 if count <= 100 else 12
    layers = [
        _data(values).mark_rule(opacity=0.35).encode(x, altair.Y("low:Q", title=y_title), y2="high:Q"),
        _data(values).mark_circle(size=dot_size, opacity=0.9).encode(x, y),
        _data(_level_lines(series, divisor)).mark_rule(color="black", strokeWidth=1.5).encode(x, y, x2="x2", y2="y2"),
        _data(gaps)
        .mark_point(shape="cross", angle=45, filled=True, color=FAINT)
        .encode(x, y=altair.value(_HEIGHT - 6)),
        *_change_marks(series, x),
    ]
    title = altair.Title(printable(shorten(series.name, 90)), fontSize=12, offset=6)
    return Layers(layer=layers, width=_WIDTH, height=_HEIGHT, title=title)


def _data(rows: list[dict[str, Any]]) -> Any:
    return altair.Chart(altair.InlineData(values=rows))


def _level_lines(series: MetricSeries, divisor: float) -> list[dict[str, Any]]:
    """A line for each level, and a sloping one for each drift."""
    lines = []
    for level in series.findings.levels:
        height = level.value / divisor
        lines.append({"x": level.first - 0.5, "x2": level.last + 0.5, "y": height, "y2": height})
    for change in series.findings.changes:
        if change.is_gradual:
            ends = {"y": change.before.value / divisor, "y2": change.after.value / divisor}
            lines.append({"x": change.before.last + 0.5, "x2": change.after.first - 0.5, **ends})
    return lines


def _change_marks(series: MetricSeries, x: "altair.X") -> list[Any]:
    """For each change, a band over the entries at which it may lie, and its size above that."""
    marks = []
    for change in series.findings.changes:
        text = change_text(series, change.before.value, change.after.value)
        marks.append(
            {
                "x": change.earliest - 0.5,
                "x2": change.latest + 0.5,
                "middle": (change.earliest + change.latest) / 2,
                "text": printable(f"{text}, gradually" if change.is_gradual else text),
                "colour": _COLOUR_OF[series.verdict(change)],
            }
        )
    colour = altair.Color("colour:N", scale=None)
    return [
        _data(marks).mark_rect(opacity=0.15).encode(x, x2="x2", color=colour),
        _data(marks)
        .mark_text(baseline="bottom", dy=-2, fontWeight=600)
        .encode(x="middle:Q", y=altair.value(0), text="text:N", color=colour),
    ]


def _axis(series: MetricSeries) -> "altair.Axis":
    """Every entry that begins a change has a label, and so have as many others as there is room for."""
    count = len(series.entries)
    every = math.ceil(count / _MOST_LABELS)
    ticks: list[int] = []
    for index in (*(change.index for change in series.findings.changes), *range(0, count, every)):
        if all(abs(index - tick) >= every for tick in ticks):
            ticks.append(index)
    labels = {index: _label(series.entries[index]) for index in ticks}
    return altair.Axis(
        values=sorted(ticks),
        tickCount=count,  # or Vega drops some of those values
        labelExpr=f"{json.dumps(labels)}[datum.value]",
        labelAngle=-50,
        labelLimit=360,
        labelFontSize=10,
        labelOverlap=False,
        labelFlush=False,
        grid=False,
        title=None,
    )


def _label(entry: HistoryEntry) -> str:
    text = shorten(entry.label, 30)
    if entry.revision:
        text += f" {describe(entry.revision, _SUBJECT_WIDTH)}"
    return printable(text)
