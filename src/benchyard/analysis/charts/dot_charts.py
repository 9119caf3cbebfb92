"""Charts of dots: one point run by run, two metrics against each other, and ratios to a baseline."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import altair as alt

from benchyard.analysis.charts import drawing, pictures, scales
from benchyard.analysis.charts.drawing import TOOLTIP, Chart, Datum
from benchyard.analysis.charts.quantities import Axis, ChartPoint, Quantity, make_axis, varying_axes
from benchyard.analysis.charts.scales import ValueScale
from benchyard.analysis.charts.short_labels import shortened
from benchyard.analysis.data import bounds
from benchyard.text.printable import printable
from benchyard.text.units import readable

_MOST_RUNS_DRAWN = 2000
_LABEL_LETTERS = 30
_LETTER_WIDTH_PX = 5.5
_LINE_HEIGHT_PX = 11
_LIFTS_PX = (8, -9)  # of a label above its dot, and below it


class _LabelBox(NamedTuple):
    """Where a label lies, in pixels."""

    left: float
    right: float
    y: float

    def overlaps(self, other: "_LabelBox") -> bool:
        return other.left < self.right and self.left < other.right and abs(self.y - other.y) < _LINE_HEIGHT_PX


def run_by_run(quantity: Quantity) -> Chart:
    """One point: each run's value, over the median and its interval."""
    (point,) = quantity.points
    assert point.group
    stride = math.ceil(len(point.group.samples) / _MOST_RUNS_DRAWN)
    drawn = point.group.samples[::stride]
    scale = ValueScale.of(Quantity(quantity.name, [ChartPoint({}, sample.value) for sample in drawn], quantity.unit))
    rows: list[Datum] = []
    for sample in drawn:
        tip = f"#{sample.repeat}: {bounds.marked(readable(sample.value, quantity.unit), sample.bound)}"
        rows.append({"x": sample.repeat, "value": sample.value / scale.divisor, "tip": printable(tip)})
        rows[-1][drawing.LABELS] = point.labels
        if sample.bound:
            rows[-1]["sign"] = bounds.SIGNS[sample.bound]
    rows[0] |= scale.figures(point, "median_")  # in one row only, so that the band is drawn once

    channel = scale.channel()
    ticks = alt.Axis(tickMinStep=1, format=",d", grid=False, tickCount=min(len(rows), 8))
    title = "repeat" if stride == 1 else f"repeat (one in {stride} is drawn)"
    x = alt.X("x:Q", title=title, scale=alt.Scale(zero=False, nice=False, padding=12), axis=ticks)
    dots = alt.Chart().mark_circle(size=45 if len(rows) < 200 else 10, opacity=1)
    layers = [
        alt.Chart().mark_rect(opacity=0.15).encode(y=alt.Y("median_low", **channel), y2="median_high"),
        alt.Chart().mark_rule().encode(y=alt.Y("median_value", **channel)),
        dots.encode(x=x, y=alt.Y("value", **channel), tooltip=TOOLTIP),
        *drawing.bound_signs(alt.Chart().encode(x=x, y=alt.Y("value", **channel)), rows),
    ]
    return drawing.assembled(layers, rows, None)


def scatter(x: Quantity, y: Quantity, labelled: Axis, color: Axis | None, facet: Axis | None) -> Chart:
    """Two metrics of the same points, in the same order. Each dot is labelled with its level of `labelled`."""
    x_scale = ValueScale.of(x)
    y_scale = ValueScale.of(y)
    rows = drawing.data_rows(y, y_scale, labelled, color, facet)
    is_bare_number = len(labelled.names) == 1 and labelled.numbers
    levels = [f"{labelled.title}={level}" if is_bare_number else level for level in labelled.levels]
    short_by_level = dict(zip(labelled.levels, shortened(levels, _LABEL_LETTERS), strict=True))
    for row, point in zip(rows, x.points, strict=True):
        row |= x_scale.figures(point, "x_")
        row["tip"] += f"\n{x.name}: {printable(x.text(point))}"
        if point.bound:
            row["sign"] = bounds.SIGNS["unknown"] if "sign" in row else f"x {bounds.SIGNS[point.bound]}"
        row["level"] = short_by_level[row["level"]]

    x_channel = x_scale.channel()
    y_channel = y_scale.channel()
    if y_scale.least >= y_scale.most / 2:
        y_channel["scale"].padding = 18  # for the labels
    base = alt.Chart().encode(x=alt.X("x_value", **x_channel), y=alt.Y("value", **y_channel), tooltip=TOOLTIP)
    base = base.encode(color=scales.colours(color) if color else alt.value(pictures.COLOURS[0]))
    layers = [
        base.mark_rule().encode(x=alt.X("x_low", **x_channel), x2="x_high"),
        base.mark_rule().encode(y=alt.Y("low", **y_channel), y2="high"),
        base.mark_circle(size=55, opacity=1),
        *drawing.bound_signs(base, rows),
    ]
    if not labelled.names or labelled in (color, facet):
        return drawing.assembled(layers, rows, facet)

    if labelled.has_order:  # a line tells the order of the points that find no room for a label
        for row, point in zip(rows, y.points, strict=True):
            row["step"] = labelled.levels.index(labelled.level(point.labels))
        layers.insert(0, base.mark_line(strokeWidth=1, opacity=0.5).encode(order="step:Q"))
    panel_count = len(facet.levels) if facet else 1
    if len(rows) <= drawing.MOST_DOTS * panel_count:
        width = drawing.PANEL_WIDTH if facet else drawing.WIDTH
        xs_px = [x_scale.position(value) * width for value in x.middles]
        ys_px = [y_scale.position(value) * drawing.HEIGHT for value in y.middles]
        _place_labels(rows, xs_px, ys_px)
        labels = base.mark_text(align="left", dx=7, dy=alt.ExprRef("-datum.lift"))
        layers.append(labels.encode(text="text:N"))
    return drawing.assembled(layers, rows, facet)


def _place_labels(rows: Sequence[Datum], xs_px: Sequence[float], ys_px: Sequence[float]) -> None:
    """Each label goes above or below its dot, wherever it covers no other label; or else it is left out."""
    placed_by_panel: dict[object, list[_LabelBox]] = {}
    for row, x_px, y_px in zip(rows, xs_px, ys_px, strict=True):
        right_px = x_px + _LETTER_WIDTH_PX * (len(row["level"]) + 1)
        placed = placed_by_panel.setdefault(row.get("panel"), [])
        row |= {"text": "", "lift": 0}
        for lift_px in _LIFTS_PX:
            box = _LabelBox(x_px, right_px, y_px + lift_px)
            if not any(map(box.overlaps, placed)):
                row |= {"text": row["level"], "lift": lift_px}
                placed.append(box)
                break


def change_size(ratio: float | None) -> float:
    """The same for a doubling and a halving."""
    return abs(math.log(abs(ratio or 1)))


def ratios(quantity: Quantity, verdicts: Sequence[str]) -> Chart:
    """Each point over its baseline, either side of a line at one."""
    title = f"{quantity.name}, as a ratio to the baseline (log scale)"
    unscaled = ValueScale(title, divisor=1, log=True, floor=0, least=1, most=1)
    varying = [name for axis in varying_axes(quantity) for name in axis.names]
    names = make_axis(quantity, varying or sorted(quantity.git_names) or quantity.points[0].labels)
    rows = drawing.data_rows(quantity, unscaled, names)
    for row, verdict in zip(rows, verdicts, strict=True):
        row["color"] = verdict
    rows.sort(key=lambda row: -change_size(row["value"]))  # a report draws only the first. The axis has its own order

    figures = [row[field] for row in rows for field in ("value", "low", "high") if row[field]]
    scale = alt.Scale(type="log", domain=[min(*figures, 0.98), max(*figures, 1.02)], nice=False, padding=12)
    ticks = alt.Axis(labelExpr=scales.NUMBER_LABEL, tickCount=6, labelOverlap="greedy", labelSeparation=8)
    least = min(*figures, 1)
    most = max(*figures, 1)
    if most > 5 * least:
        ticks.values = scales.log_ticks(least, most)
    x: dict[str, Any] = {"type": "quantitative", "title": title, "scale": scale, "axis": ticks}
    colours = alt.Scale(
        domain=["better", "worse", "inconclusive"],
        range=[drawing.GOOD_COLOUR, drawing.BAD_COLOUR, drawing.NEUTRAL_COLOUR],
    )
    base = alt.Chart().encode(
        y=alt.Y("level", title=None, **drawing.categories(names, domain=False)),
        color=alt.Color("color:N", title=None, scale=colours, legend=alt.Legend(orient="top", offset=10)),
        tooltip=TOOLTIP,
    )
    layers = [
        alt.Chart(drawing.inline([{"value": 1}])).mark_rule(color=pictures.INK).encode(x=alt.X("value", **x)),
        base.mark_rule(strokeWidth=2.5).encode(x=alt.X("low", **x), x2="high"),
        base.mark_circle(size=70, opacity=1).encode(x=alt.X("value", **x)),
        *drawing.bound_signs(base.encode(x=alt.X("value", **x)), rows),
    ]
    return drawing.assembled(layers, rows, None, 24 * len(rows))
