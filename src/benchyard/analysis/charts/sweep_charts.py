"""A quantity over the parameters of a sweep: as bars, as lines, or as a heat map."""

import math
from collections.abc import Sequence
from typing import Any

import altair as alt

from benchyard.analysis.charts import drawing, pictures, scales
from benchyard.analysis.charts.drawing import TOOLTIP, Chart, Datum
from benchyard.analysis.charts.layouts import Layout
from benchyard.analysis.charts.quantities import Quantity, passed_runs
from benchyard.analysis.charts.scales import ValueScale
from benchyard.analysis.data import bounds
from benchyard.text.printable import printable

_BARS_LOG_FROM = 200  # bars are read by their length, so they keep a linear axis for longer than lines do
_MOST_SHAPES = 6
_MOST_CELLS_WITH_TEXT = 150
_MOST_LEVEL_LETTERS = 60  # the labels of a heat map's columns are slanted if they have more in all
_MOST_LABELS_A_SIDE = 24


def draw(quantity: Quantity, layout: Layout, ideal: bool = False) -> Chart:
    """The chart of a layout. `ideal` adds the line of perfect scaling to a speed-up or an efficiency."""
    if layout.form == "lines":
        return _lines(quantity, layout, ideal)
    if layout.form == "bars":
        return _bars(quantity, layout)
    return _heat_map(quantity, layout)


def _bars(quantity: Quantity, layout: Layout) -> Chart:
    """A bar has no length on a logarithmic axis, so there it is a dot."""
    scale = ValueScale.of(quantity, log_from=_BARS_LOG_FROM)
    rows = drawing.data_rows(quantity, scale, layout.x, layout.color, layout.facet)
    axis_start = scale.floor / scale.divisor if scale.log else 0
    for row, point in zip(rows, quantity.points, strict=True):
        row["text"] = printable(quantity.text(point))
        if point.group and point.group.failed:
            row["text"] += f", {passed_runs(point.group)}"
        row["end"] = max(row["high"] or axis_start, row["value"] or axis_start, axis_start)  # where the text begins

    title = layout.x.title if len(layout.x.names) == 1 and layout.x.names != ("task",) else None
    y = alt.Y("level", title=title, **drawing.categories(layout.x, domain=False))
    base = alt.Chart().encode(y=y, tooltip=TOOLTIP)
    level_count = len(layout.x.levels)
    if layout.color and len({(row["level"], row["color"]) for row in rows}) > level_count:
        # Each level has several bars side by side.
        offsets = alt.Scale(domain=layout.color.levels, paddingInner=0.1)
        base = base.encode(yOffset=alt.YOffset("color:N", scale=offsets))
        level_height = 21 * len(layout.color.levels) + 10
        bar_share: float = 1
    else:
        level_height = 32 if level_count < 10 else 22
        bar_share = 0.7

    channel = scale.channel(zero=True)
    bars = base.mark_circle(size=70, opacity=1) if scale.log else base.mark_bar(height={"band": bar_share})
    bars = bars.encode(x=alt.X("value", **channel, stack=None))
    if layout.color:
        bars = bars.encode(color=scales.colours(layout.color))
    intervals = base.mark_rule(color=pictures.INK, strokeWidth=1.5).encode(x=alt.X("low", **channel), x2="high")
    texts = base.mark_text(align="left", dx=8, color=pictures.FAINT).encode(x=alt.X("end", **channel), text="text:N")
    return drawing.assembled([bars, intervals, texts], rows, layout.facet, level_height * level_count)


def _lines(quantity: Quantity, layout: Layout, ideal: bool) -> Chart:
    # A speed-up over a logarithmic x gets a logarithmic y, so that perfect scaling is a straight line.
    is_log_log = ideal and not quantity.unit and scales.is_geometric(layout.x.numbers or ())
    if is_log_log:
        scale = ValueScale.of(quantity, log_from=1)
    elif ideal:
        scale = ValueScale.of(quantity, log_from=math.inf)
    else:
        scale = ValueScale.of(quantity)
    numbers = dict(zip(layout.x.levels, layout.x.numbers or (), strict=True))
    rows = drawing.data_rows(quantity, scale, layout.x, layout.color, layout.facet)
    for row in rows:
        row["x"] = numbers[row.pop("level")]
    channel = scale.channel(zero=True) if ideal else scale.channel()
    base = alt.Chart().encode(x=alt.X("x", **scales.numeric(layout.x)))

    layers = []
    if ideal:
        _add_perfect_scaling(rows, is_efficiency=bool(quantity.unit))
        if is_log_log:
            channel["axis"] = _speedup_ticks(rows, scale)
        _limit_top(channel, rows)
        dashed = base.mark_line(color=drawing.NEUTRAL_COLOUR, strokeDash=[4, 4], strokeWidth=1)
        layers.append(dashed.encode(y=alt.Y("ideal", **channel), detail="start:N"))

    if layout.color:
        base = base.encode(color=scales.colours(layout.color))
    y = alt.Y("value", **channel)
    is_dense = len(numbers) > drawing.MOST_DOTS
    dots = base.mark_point(filled=True, size=12 if is_dense else 45, opacity=1).encode(y=y, tooltip=TOOLTIP)
    if layout.color and not is_dense and len(layout.color.levels) <= _MOST_SHAPES:
        shapes = alt.Scale(domain=layout.color.levels)  # for print in grey
        dots = dots.encode(shape=alt.Shape("color:N", title=layout.color.title, scale=shapes))
    if is_dense:
        intervals = base.mark_area(opacity=0.18, clip=ideal)
    else:
        intervals = base.mark_rule(strokeWidth=1.5, color=pictures.COLOURS[0], clip=ideal)
    layers.append(intervals.encode(y=alt.Y("low", **channel), y2="high"))
    line = base.mark_line(strokeWidth=1.8).encode(y=y)
    if any(point.predicted for point in quantity.points):
        _mark_predictions(rows, quantity)
        layers += _prediction_layers(base.encode(y=y))
        line = line.transform_filter("!datum.predicted")
        dots = dots.transform_filter("!datum.predicted")
    layers += [line, dots, *drawing.bound_signs(base.encode(y=y), rows)]
    return drawing.assembled(layers, rows, layout.facet)


def _mark_predictions(rows: Sequence[Datum], quantity: Quantity) -> None:
    """Gives each row `predicted`. The word itself goes beside the largest prediction of each panel."""
    last_by_panel: dict[object, Datum] = {}
    for row, point in zip(rows, quantity.points, strict=True):
        row["predicted"] = point.predicted
        last = last_by_panel.get(row.get("panel"))
        if point.predicted and (not last or row["x"] > last["x"]):
            last_by_panel[row.get("panel")] = row
    for row in last_by_panel.values():
        row["word"] = "predicted"


def _prediction_layers(marks: alt.Chart) -> list[alt.Chart]:
    """Hollow dots on a dotted line, which the solid line of what was measured then covers in part."""
    dotted = marks.mark_line(strokeWidth=1.4, strokeDash=[1.5, 3])
    hollow = marks.mark_point(filled=False, fill="white", size=55, opacity=1).encode(tooltip=TOOLTIP)
    word = marks.mark_text(align="left", dx=8, fontStyle="italic").encode(text="word:N")
    return [dotted, hollow.transform_filter("datum.predicted"), word.transform_filter("isValid(datum.word)")]


def _add_perfect_scaling(rows: Sequence[Datum], is_efficiency: bool) -> None:
    """Gives each row the fewest workers of its line as `start`, and its value under perfect scaling as `ideal`."""
    fewest_by_line: dict[object, float] = {}
    for row in rows:
        line = row.get("color"), row.get("panel")
        fewest_by_line[line] = min(row["x"], fewest_by_line.get(line, math.inf))
    for row in rows:
        row["start"] = fewest_by_line[row.get("color"), row.get("panel")]
        row["ideal"] = 100 if is_efficiency else row["x"] / row["start"]


def _speedup_ticks(rows: Sequence[Datum], scale: ValueScale) -> alt.Axis:
    """A tick at each perfect speed-up, and at 1/2, 1/4 and so on, as far down as the values go."""
    halvings = 1 + max(0, int(-math.log2(scale.least)))
    below_one = [0.5**power for power in range(1, halvings + 1)]
    return alt.Axis(values=sorted({*below_one, *(row["ideal"] for row in rows)}), format=",.3~r")


def _limit_top(channel: dict[str, Any], rows: Sequence[Datum]) -> None:
    """The interval of a ratio from few runs can be so wide that it would flatten every line. It leaves the chart."""
    top = 2 * max(max(row["ideal"], row["value"] or 0) for row in rows)
    if any((row["high"] or 0) > top for row in rows):
        channel["scale"].domainMax = top


def _heat_map(quantity: Quantity, layout: Layout) -> Chart:
    """The better end is the brighter one."""
    assert layout.color
    across = layout.x
    down = layout.color
    scale = ValueScale.of(quantity)
    lower_is_brighter = quantity.better == "lower"
    rows = drawing.data_rows(quantity, scale, across, down, layout.facet)
    for row, point in zip(rows, quantity.points, strict=True):
        is_bright = point.middle is None or (point.middle > scale.halfway) != lower_is_brighter
        row["text"] = bounds.marked(_cell_text(row["value"]), point.bound)
        row["ink"] = pictures.INK if is_bright and scale.least < scale.most else "white"

    is_crowded = sum(len(level) + 2 for level in across.levels) > _MOST_LEVEL_LETTERS
    angle = -45 if is_crowded else 0
    x = drawing.categories(
        across, domain=False, labelAngle=angle, labelOverlap=len(across.levels) > _MOST_LABELS_A_SIDE
    )
    y = drawing.categories(down, domain=False, labelOverlap=len(down.levels) > _MOST_LABELS_A_SIDE)
    if down.numbers:
        y["scale"] = alt.Scale(domain=down.levels[::-1])  # numbers rise upwards
    base = alt.Chart().encode(
        alt.X("level", title=across.title, **x), alt.Y("color", title=down.title, **y), tooltip=TOOLTIP
    )

    shades = alt.Scale(type="log" if scale.log else "linear", reverse=lower_is_brighter, nice=False)
    fill = alt.Color("value:Q", title=scale.title, scale=shades, legend=_gradient_legend(scale))
    layers = [base.mark_rect(stroke="white", strokeWidth=1).encode(color=fill)]
    texts = base.mark_text(color=alt.ExprRef("datum.ink"))
    most_columns_with_text = 7 if layout.facet else 10
    if len(rows) <= _MOST_CELLS_WITH_TEXT and len(across.levels) <= most_columns_with_text:
        layers.append(texts.encode(text="text:N"))
    elif any(point.bound for point in quantity.points):
        layers.append(texts.encode(text="sign:N").transform_filter("isValid(datum.sign)"))
    # The usual height, unless a row would then be under 14 or over 44 pixels high.
    height = min(max(drawing.HEIGHT, 14 * len(down.levels)), 44 * len(down.levels), 480)
    return drawing.assembled(layers, rows, layout.facet, height)


def _gradient_legend(scale: ValueScale) -> alt.Legend:
    legend = alt.Legend(
        orient="top", titleLimit=300, gradientThickness=10, tickCount=4, labelExpr=scales.NUMBER_LABEL, offset=10
    )
    if scale.log:
        least = scale.least / scale.divisor
        most = scale.most / scale.divisor
        ticks = [tick for tick in scales.log_ticks(least, most) if least <= tick <= most]
        stride = max(1, math.ceil(len(ticks) / 5))
        legend.values = ticks[::stride]
    return legend


def _cell_text(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
