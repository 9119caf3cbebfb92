"""Quantities as Altair charts. Fields have names of our own, so that no user's name is ever read as Vega's syntax."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import altair as alt

from benchyard.analysis.charts import pictures, scales
from benchyard.analysis.charts.layouts import Layout
from benchyard.analysis.charts.quantities import Axis, ChartPoint, Quantity, axis, passed_runs, varying
from benchyard.analysis.charts.scales import Measure
from benchyard.analysis.data import bounds
from benchyard.errors import shorten
from benchyard.text.printable import printable
from benchyard.text.units import counted, readable
from benchyard.text.values import label

_WIDTH = 440
_HEIGHT = 260
_PANEL_WIDTH = 300
_GOOD, _BAD, _NEUTRAL = pictures.COLOURS[0], pictures.COLOURS[5], "#9aa3af"
_LETTER_WIDTH = 5.5
_LINE_HEIGHT = 11
_CAPTION_LETTERS = 95
_BOLD_CAPTION_LETTERS = 75
_MOST_DOTS = 30
_MOST_WRITTEN = 150
_TIP = alt.Tooltip("tip:N")
# Long labels lose their middle, as they tend to differ at an end.
_SHORT = "length(datum.label) > 38 ? slice(datum.label, 0, 20) + '…' + slice(datum.label, -16) : datum.label"


class _Shown:
    """Altair's default display fetches scripts, so it stays blank offline and in a notebook that is only viewed."""

    def _repr_mimebundle_(self: Any, *args: Any, **options: Any) -> Any:
        if alt.renderers.active != "default":
            return alt.TopLevelMixin._repr_mimebundle_(self, *args, **options)
        picture = pictures.render(self, "chart.png")
        return {"image/png": picture}, {"image/png": {"width": int.from_bytes(picture[16:20]) // 2}}


class Layers(_Shown, alt.LayerChart):
    pass


class Panels(_Shown, alt.FacetChart):
    pass


class Several(_Shown, alt.ConcatChart):
    pass


Chart = Layers | Panels | Several


def inline(rows: list[dict[str, Any]]) -> alt.InlineData:
    data = alt.InlineData(values=[])
    data.values = rows  # set late, or Altair checks every row against its schema
    return data


def _rows(quantity: Quantity, measure: Measure, *axes: Axis | None) -> list[dict[str, Any]]:
    """The axes are those of the position, the colour and the panel."""
    names = [name for each in axes if each for name in each.names]
    rows = []
    for each in quantity.estimates:
        point = label({name: text for name, text in each.labels.items() if name in names})
        runs = f", from {counted(len(each.group.samples), 'run')}" if each.group else ""
        tip = printable(f"{shorten(point, 300)}\n{quantity.name}: {quantity.text(each)}{runs}".strip())
        fields = zip(("level", "color", "panel"), axes, strict=False)
        levels = {field: along.level(each.labels) for field, along in fields if along}
        rows.append({**levels, **measure.figures(each), "tip": tip})
        if each.bound:
            rows[-1]["sign"] = bounds.SIGNS[each.bound]
    return rows


def _signs(marks: alt.Chart, rows: Sequence[dict[str, Any]]) -> list[alt.Chart]:
    """A layer that sets ≥, ≤ or ≈ before each mark that is only a bound. `marks` has their positions."""
    if not any("sign" in row for row in rows):
        return []
    signs = marks.mark_text(align="right", dx=-3, dy=-11, fontSize=14, fontWeight="bold").encode(text="sign:N")
    return [signs.transform_filter("isValid(datum.sign)")]


def _assembled(
    layers: Sequence[alt.Chart], rows: list[dict[str, Any]], facet: Axis | None, height: float = _HEIGHT
) -> Chart:
    chart: Chart
    if facet:
        order = {level: at for at, level in enumerate(facet.levels)}
        for row in rows:
            row["order"], named = order[row["panel"]], len(facet.names) > 1 or "=" in row["panel"]
            row["panel"] = row["panel"] if named else f"{facet.title} = {row['panel']}"
        header = alt.Header(labelLimit=_PANEL_WIDTH, labelPadding=6)
        by = alt.Facet("panel:N", title=None, sort=alt.EncodingSortField("order", op="min"), header=header)
        spec = alt.LayerChart(layer=layers, width=_PANEL_WIDTH, height=height)
        chart = Panels(spec=spec, facet=by, columns=2 if len(order) in (2, 4) else min(3, len(order)))
        chart = chart.resolve_axis(x="independent")  # or a last row that is not full leaves panels with none
    else:
        chart = Layers(layer=layers, width=_WIDTH, height=height)
    chart.data = inline(rows)
    return chart


def draw(quantity: Quantity, layout: Layout, ideal: bool = False) -> Chart:
    """`ideal` adds the line of perfect scaling to a speed-up or an efficiency."""
    if layout.form == "lines":
        return _lines(quantity, layout, ideal)
    return _bars(quantity, layout) if layout.form == "bars" else _heat(quantity, layout)


def _categories(along: Axis, **options: Any) -> dict[str, Any]:
    ticks = alt.Axis(
        ticks=False, labelPadding=6, labelLimit=280, maxExtent=300, labelExpr=_SHORT, labelColor=pictures.INK, **options
    )
    return {"type": "nominal", "scale": alt.Scale(domain=along.levels), "axis": ticks}


def _bars(quantity: Quantity, layout: Layout) -> Chart:
    """A bar has no length on a logarithmic axis, so there it is a dot."""
    measure = Measure.of(quantity, wide=200)
    colours = layout.color
    rows = _rows(quantity, measure, layout.x, colours, layout.facet)
    for row, each in zip(rows, quantity.estimates, strict=True):
        start = measure.floor / measure.divisor if measure.log else 0
        row |= {"text": printable(quantity.text(each)), "end": max(row["high"] or start, row["value"] or start, start)}
        if each.group and each.group.failed:
            row["text"] += f", {passed_runs(each.group)}"
    title = layout.x.title if len(layout.x.names) == 1 and layout.x.names != ("task",) else None
    base = alt.Chart().encode(y=alt.Y("level", title=title, **_categories(layout.x, domain=False)), tooltip=_TIP)
    abreast = colours and len({(row["level"], row["color"]) for row in rows}) > len(layout.x.levels)
    if colours and abreast:
        base = base.encode(yOffset=alt.YOffset("color:N", scale=alt.Scale(domain=colours.levels, paddingInner=0.1)))
    channel = measure.channel(zero=True)
    body = (
        base.mark_circle(size=70, opacity=1) if measure.log else base.mark_bar(height={"band": 1 if abreast else 0.7})
    )
    body = body.encode(x=alt.X("value", **channel, stack=None))
    layers = [
        body.encode(color=scales.colours(colours)) if colours else body,
        base.mark_rule(color=pictures.INK, strokeWidth=1.5).encode(x=alt.X("low", **channel), x2="high"),
        base.mark_text(align="left", dx=8, color=pictures.FAINT).encode(x=alt.X("end", **channel), text="text:N"),
    ]
    step = 21 * len(colours.levels) + 10 if colours and abreast else 32 if len(layout.x.levels) < 10 else 22
    return _assembled(layers, rows, layout.facet, step * len(layout.x.levels))


def _lines(quantity: Quantity, layout: Layout, ideal: bool) -> Chart:
    numbers = dict(zip(layout.x.levels, layout.x.numbers or (), strict=True))
    straight = ideal and not quantity.unit and scales.is_geometric(layout.x.numbers or ())
    measure = (
        Measure.of(quantity, wide=1) if straight else Measure.of(quantity, math.inf) if ideal else Measure.of(quantity)
    )
    rows = _rows(quantity, measure, layout.x, layout.color, layout.facet)
    fewest: dict[object, float] = {}
    for row in rows:
        row["x"], line = numbers[row.pop("level")], (row.get("color"), row.get("panel"))
        fewest[line] = min(row["x"], fewest.get(line, math.inf))
    channel = measure.channel(zero=ideal or None)
    dense = len(numbers) > _MOST_DOTS
    base = alt.Chart().encode(x=alt.X("x", **scales.numeric(layout.x)))
    layers = []
    if ideal:
        for row in rows:
            row["start"] = fewest[row.get("color"), row.get("panel")]
            row["ideal"] = 100 if quantity.unit else row["x"] / row["start"]
        if straight:
            halves = [0.5**power for power in range(1, 2 + max(0, int(-math.log2(measure.least))))]
            channel["axis"] = alt.Axis(values=sorted({*halves, *(row["ideal"] for row in rows)}), format=",.3~r")
        # The interval of a ratio from few runs can be so wide that it would flatten every line. It leaves the chart.
        top = 2 * max(max(row["ideal"], row["value"] or 0) for row in rows)
        if any((row["high"] or 0) > top for row in rows):
            channel["scale"].domainMax = top
        dashed = base.mark_line(color=_NEUTRAL, strokeDash=[4, 4], strokeWidth=1)
        layers.append(dashed.encode(y=alt.Y("ideal", **channel), detail="start:N"))
    if layout.color:
        base = base.encode(color=scales.colours(layout.color))
    y = alt.Y("value", **channel)
    low = alt.Y("low", **channel)
    dots = base.mark_point(filled=True, size=12 if dense else 45, opacity=1).encode(y=y, tooltip=_TIP)
    if layout.color and not dense and len(layout.color.levels) <= 6:
        shapes = alt.Scale(domain=layout.color.levels)  # for print in grey
        dots = dots.encode(shape=alt.Shape("color:N", title=layout.color.title, scale=shapes))
    rule = base.mark_rule(strokeWidth=1.5, color=pictures.COLOURS[0], clip=ideal)
    interval = base.mark_area(opacity=0.18, clip=ideal) if dense else rule
    layers += [interval.encode(y=low, y2="high"), base.mark_line(strokeWidth=1.8).encode(y=y), dots]
    layers += _signs(base.encode(y=y), rows)
    return _assembled(layers, rows, layout.facet)


def _heat(quantity: Quantity, layout: Layout) -> Chart:
    """The better end is the brighter one."""
    assert layout.color
    measure = Measure.of(quantity)
    across = layout.x
    down = layout.color
    rows = _rows(quantity, measure, across, down, layout.facet)
    reverse = quantity.better == "lower"
    halfway = (measure.least + measure.most) / 2
    halfway = math.sqrt(measure.least) * math.sqrt(measure.most) if measure.log else halfway
    for row, each in zip(rows, quantity.estimates, strict=True):
        bright = each.middle is None or (each.middle > halfway) != reverse
        row |= {
            "text": bounds.marked(_brief(row["value"]), each.bound),
            "ink": pictures.INK if bright and measure.least < measure.most else "white",
        }
    upright = sum(len(level) + 2 for level in across.levels) > 60
    x = _categories(across, domain=False, labelAngle=-45 if upright else 0, labelOverlap=len(across.levels) > 24)
    y = _categories(down, domain=False, labelOverlap=len(down.levels) > 24)
    y["scale"] = alt.Scale(domain=down.levels[::-1] if down.numbers else down.levels)
    base = alt.Chart().encode(
        alt.X("level", title=across.title, **x), alt.Y("color", title=down.title, **y), tooltip=_TIP
    )
    shades = alt.Scale(type="log" if measure.log else "linear", reverse=reverse, nice=False)
    legend = alt.Legend(
        orient="top", titleLimit=300, gradientThickness=10, tickCount=4, labelExpr=scales.NUMBER, offset=10
    )
    if measure.log:
        least = measure.least / measure.divisor
        most = measure.most / measure.divisor
        ticks = [tick for tick in scales.log_ticks(least, most) if least <= tick <= most]
        legend.values = ticks[:: math.ceil(len(ticks) / 5) or 1]
    layers = [
        base.mark_rect(stroke="white", strokeWidth=1).encode(
            color=alt.Color("value:Q", title=measure.title, scale=shades, legend=legend)
        )
    ]
    if len(rows) <= _MOST_WRITTEN and len(across.levels) <= (7 if layout.facet else 10):
        layers.append(base.mark_text(color=alt.ExprRef("datum.ink")).encode(text="text:N"))
    elif any(each.bound for each in quantity.estimates):
        signs = base.mark_text(color=alt.ExprRef("datum.ink")).encode(text="sign:N")
        layers.append(signs.transform_filter("isValid(datum.sign)"))
    return _assembled(layers, rows, layout.facet, min(max(_HEIGHT, 14 * len(down.levels)), 44 * len(down.levels), 480))


def _brief(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def runs(quantity: Quantity) -> Chart:
    """One point: each run's value, over the median and its interval."""
    (point,) = quantity.estimates
    assert point.group
    every = math.ceil(len(point.group.samples) / 2000)
    drawn = point.group.samples[::every]
    measure = Measure.of(Quantity(quantity.name, [ChartPoint({}, sample.value) for sample in drawn], quantity.unit))
    rows: list[dict[str, Any]] = []
    for sample in drawn:
        tip = f"#{sample.repeat}: {bounds.marked(readable(sample.value, quantity.unit), sample.bound)}"
        rows.append({"x": sample.repeat, "value": sample.value / measure.divisor, "tip": printable(tip)})
        if sample.bound:
            rows[-1]["sign"] = bounds.SIGNS[sample.bound]
    rows[0] |= measure.figures(point, "median_")
    channel = measure.channel()
    ticks = alt.Axis(tickMinStep=1, format=",d", grid=False, tickCount=min(len(rows), 8))
    title = "repeat" if every == 1 else f"repeat (one in {every} is drawn)"
    x = alt.X("x:Q", title=title, scale=alt.Scale(zero=False, nice=False, padding=12), axis=ticks)
    dots = alt.Chart().mark_circle(size=45 if len(rows) < 200 else 10, opacity=1)
    layers = [
        alt.Chart().mark_rect(opacity=0.15).encode(y=alt.Y("median_low", **channel), y2="median_high"),
        alt.Chart().mark_rule().encode(y=alt.Y("median_value", **channel)),
        dots.encode(x=x, y=alt.Y("value", **channel), tooltip=_TIP),
        *_signs(alt.Chart().encode(x=x, y=alt.Y("value", **channel)), rows),
    ]
    return _assembled(layers, rows, None)


def against(x: Quantity, y: Quantity, names: Axis, color: Axis | None, facet: Axis | None) -> Chart:
    """Two metrics of the same points, in the same order."""
    across = Measure.of(x)
    up = Measure.of(y)
    rows = _rows(y, up, names, color, facet)
    for row, each in zip(rows, x.estimates, strict=True):
        row |= across.figures(each, "x_") | {"tip": f"{row['tip']}\n{x.name}: {printable(x.text(each))}"}
        if each.bound:
            row["sign"] = bounds.SIGNS["unknown"] if "sign" in row else f"x {bounds.SIGNS[each.bound]}"
        named = len(names.names) > 1 or not names.numbers
        row["level"] = shorten(row["level"] if named else f"{names.title}={row['level']}", 30)
    right = across.channel()
    top = up.channel()
    if up.least >= up.most / 2:
        top["scale"].padding = 18  # for the labels
    base = alt.Chart().encode(x=alt.X("x_value", **right), y=alt.Y("value", **top), tooltip=_TIP)
    tinted = base.encode(color=scales.colours(color) if color else alt.value(pictures.COLOURS[0]))
    layers = [
        tinted.mark_rule().encode(x=alt.X("x_low", **right), x2="x_high"),
        tinted.mark_rule().encode(y=alt.Y("low", **top), y2="high"),
        tinted.mark_circle(size=55, opacity=1),
        *_signs(tinted, rows),
    ]
    if names.names and names not in (color, facet):
        if names.has_order:  # the line tells the order of the points that find no room for a label
            for row, each in zip(rows, y.estimates, strict=True):
                row["step"] = names.levels.index(names.level(each.labels))
            layers.insert(0, tinted.mark_line(strokeWidth=1, opacity=0.5).encode(order="step:Q"))
        if len(rows) <= _MOST_DOTS * (len(facet.levels) if facet else 1):
            width = _PANEL_WIDTH if facet else _WIDTH
            xs, ys = (map(measure.position, each.middles) for measure, each in ((across, x), (up, y)))
            _place_labels(rows, [(left * width, high * _HEIGHT) for left, high in zip(xs, ys, strict=True)])
            text = tinted.mark_text(align="left", dx=7, dy=alt.ExprRef("-datum.lift"))
            layers.append(text.encode(text="text:N"))
    return _assembled(layers, rows, facet)


def _place_labels(rows: Sequence[dict[str, Any]], dots: Sequence[tuple[float, float]]) -> None:
    """Each label goes above or below its dot, wherever it covers no other label; or else it is left out."""
    taken: dict[object, list[tuple[float, float, float]]] = {}
    for row, (left, high) in zip(rows, dots, strict=True):
        right = left + _LETTER_WIDTH * (len(row["level"]) + 1)
        others = taken.setdefault(row.get("panel"), [])
        row |= {"text": "", "lift": 0}
        for lift in (8, -9):
            if not any(a < right and left < b and abs(high + lift - at) < _LINE_HEIGHT for a, b, at in others):
                row |= {"text": row["level"], "lift": lift}
                others.append((left, right, high + lift))
                break


def ratios(quantity: Quantity, verdicts: Sequence[str]) -> Chart:
    """Each point over its baseline, either side of a line at one."""
    measure = Measure(f"{quantity.name}, as a ratio to the baseline (log scale)", 1, True, 0, 1, 1)
    names = axis(quantity, [name for each in varying(quantity) for name in each.names] or quantity.estimates[0].labels)
    rows = _rows(quantity, measure, names)
    for row, verdict in zip(rows, verdicts, strict=True):
        row["color"] = verdict
    ends = [row[end] for row in rows for end in ("value", "low", "high") if row[end]]
    scale = alt.Scale(type="log", domain=[min(*ends, 0.98), max(*ends, 1.02)], nice=False, padding=12)
    ticks = alt.Axis(labelExpr=scales.NUMBER, tickCount=6, labelOverlap="greedy", labelSeparation=8)
    if max(*ends, 1) > 5 * min(*ends, 1):
        ticks.values = scales.log_ticks(min(*ends, 1), max(*ends, 1))
    x: dict[str, Any] = {"type": "quantitative", "title": measure.title, "scale": scale, "axis": ticks}
    tints = alt.Scale(domain=["better", "worse", "inconclusive"], range=[_GOOD, _BAD, _NEUTRAL])
    base = alt.Chart().encode(
        y=alt.Y("level", title=None, **_categories(names, domain=False)),
        color=alt.Color("color:N", title=None, scale=tints, legend=alt.Legend(orient="top", offset=10)),
        tooltip=_TIP,
    )
    layers = [
        alt.Chart(inline([{"value": 1}])).mark_rule(color=pictures.INK).encode(x=alt.X("value", **x)),
        base.mark_rule(strokeWidth=2.5).encode(x=alt.X("low", **x), x2="high"),
        base.mark_circle(size=70, opacity=1).encode(x=alt.X("value", **x)),
        *_signs(base.encode(x=alt.X("value", **x)), rows),
    ]
    return _assembled(layers, rows, None, 24 * len(rows))


def captioned(chart: Chart, note: str = "", failures: str = "") -> Chart:
    """With text below it: `failures` in bold, and then `note` in small print."""
    if not note and not failures:
        return chart
    lines = textwrap.wrap(note, _CAPTION_LETTERS)
    style: dict[str, Any] = {"fontSize": 10, "fontWeight": "normal", "color": pictures.FAINT}
    if failures:
        style = {"fontSize": 11, "fontWeight": "bold", "color": _BAD}
        if note:
            style |= {"subtitle": lines, "subtitleFontSize": 10, "subtitleColor": pictures.FAINT}
        lines = textwrap.wrap(failures, _BOLD_CAPTION_LETTERS)
    return chart.properties(title=alt.Title(lines, orient="bottom", anchor="start", offset=8, **style))


def several(charts: Sequence[Chart]) -> Chart:
    """Each keeps its own title, so the whole can be given a caption."""
    return Several(concat=charts, columns=2)
