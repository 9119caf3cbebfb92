"""The charts of one search."""

import math
from typing import Any, NamedTuple

import altair as alt

from benchyard.analysis.charts import drawing, pictures
from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.drawing import Datum
from benchyard.analysis.charts.quantities import ChartPoint, Quantity, measured
from benchyard.analysis.charts.scales import ValueScale
from benchyard.analysis.comparisons.search_outcome import SearchOutcome, Standing
from benchyard.analysis.data.searches import have_ended, search_ids
from benchyard.analysis.data.view import SOURCE
from benchyard.analysis.search.effects import Effects
from benchyard.analysis.wording.search_answer import point_text
from benchyard.model.plan import Point
from benchyard.text.printable import printable
from benchyard.text.units import counted, readable
from benchyard.text.values import from_json, spell

_TRIED = "tried"
_INFEASIBLE = "broke a constraint"
_FAILED = "no result"
_BEST = "best so far"
_WINNER = "winner, measured again"
_FRONT = "front, measured again"
_COLOURS = {
    _TRIED: drawing.NEUTRAL_COLOUR,
    _INFEASIBLE: pictures.COLOURS[3],
    _FAILED: drawing.BAD_COLOUR,
    _BEST: drawing.GOOD_COLOUR,
    _WINNER: pictures.COLOURS[2],
    _FRONT: drawing.GOOD_COLOUR,
}
# A search's first points are often many times worse than its last, whose differences are those of interest.
_LOG_FROM = 10
_MOST_DOTS = 2000
# A point is not drawn if it is over twice as far from the best as the point at this quantile is.
_USUAL_QUANTILE = 0.95
_MOST_BARS = 20
_BAR_HEIGHT = 24


class _Axis(NamedTuple):
    metric: str
    scale: ValueScale
    # The positions of the tried points that are too far from the others to be drawn.
    too_bad: set[int]


def progress_figure(outcome: SearchOutcome, metric: str) -> Figure:
    """Each point in the order in which it was chosen, and the best so far. Some point must have a result."""
    values = _tried_values(outcome, metric)
    winners = outcome.with_standing(Standing.WINNER) if len(outcome.objectives) == 1 else []
    final = [measured([winner.groups[metric]]) for winner in winners]
    axis = _axis(outcome, metric, final)
    scale = axis.scale
    sign = outcome.metrics[metric].worse_sign
    rows = _tried_rows(outcome, {"value": axis})
    best = math.inf
    for position, value in values.items():
        if outcome.observations[position].is_feasible and sign * value < best and position not in axis.too_bad:
            best = sign * value
            rows.append({"kind": _BEST, "number": position + 1, "value": value / scale.divisor})
    if math.isfinite(best):
        rows.append({"kind": _BEST, "number": len(outcome.observations), "value": sign * best / scale.divisor})
    for winner, quantity in zip(winners, final, strict=True):
        tip = printable(f"{point_text(outcome, winner.point)}\n{metric}: {quantity.text(quantity.points[0])}")
        rows.append({"kind": _WINNER, "value": quantity.middles[0] / scale.divisor, "tip": tip})

    numbers = alt.Scale(domain=[0, len(outcome.observations) + 1], nice=False)
    x = alt.X(
        "number:Q", title="point, in the order of the search", scale=numbers, axis=alt.Axis(tickMinStep=1, grid=False)
    )
    y = alt.Y("value", **scale.channel(zero=False))
    base = alt.Chart().encode(color=_colour(rows))
    layers = [
        _only(base.mark_circle(size=32, opacity=0.85), _TRIED, _INFEASIBLE).encode(x, y, tooltip=drawing.TOOLTIP),
        _only(base.mark_tick(thickness=2, size=10, orient="vertical"), _FAILED).encode(
            x, y=alt.value(0), tooltip=drawing.TOOLTIP
        ),
        _only(base.mark_line(interpolate="step-after"), _BEST).encode(x, y),
        _only(base.mark_rule(strokeDash=[5, 3], strokeWidth=2), _WINNER).encode(y=y, tooltip=drawing.TOOLTIP),
    ]
    note = f"{'Higher' if sign < 0 else 'Lower'} is better. The dots are what the search saw, so the best may be lucky."
    note += _note_on_left_out([axis])
    return Figure(f"Progress in {metric}", note, drawing.assembled(layers, rows, None))


def front_figure(outcome: SearchOutcome, across: str, up: str) -> Figure:
    """Two objectives against each other. Some point must have a result."""
    winners = outcome.with_standing(Standing.WINNER)
    front_rows: list[Datum] = [{"kind": _FRONT, "tip": point_text(outcome, winner.point)} for winner in winners]
    axes = {}
    for prefix, metric in (("x_", across), ("y_", up)):
        final = [measured([winner.groups[metric]]) for winner in winners]
        axis = _axis(outcome, metric, final)
        axes[f"{prefix}value"] = axis
        for row, quantity in zip(front_rows, final, strict=True):
            row |= axis.scale.figures(quantity.points[0], prefix)
            row["tip"] = printable(f"{row['tip']}\n{metric}: {quantity.text(quantity.points[0])}")
    rows = [row for row in _tried_rows(outcome, axes) if row["kind"] != _FAILED] + front_rows

    x_channel = axes["x_value"].scale.channel(zero=False)
    y_channel = axes["y_value"].scale.channel(zero=False)
    x = alt.X("x_value", **x_channel)
    y = alt.Y("y_value", **y_channel)
    base = alt.Chart().encode(color=_colour(rows))
    layers = [
        _only(base.mark_circle(size=32, opacity=0.7), _TRIED, _INFEASIBLE).encode(x, y, tooltip=drawing.TOOLTIP),
        _only(base.mark_rule(), _FRONT).encode(alt.X("x_low", **x_channel), y, x2="x_high"),
        _only(base.mark_rule(), _FRONT).encode(x, alt.Y("y_low", **y_channel), y2="y_high"),
        _only(base.mark_circle(size=70, opacity=1), _FRONT).encode(x, y, tooltip=drawing.TOOLTIP),
    ]
    if len(outcome.objectives) == 2:
        layers.insert(1, _only(base.mark_line(strokeWidth=1, opacity=0.6), _FRONT).encode(x, y))
    aims = " and ".join(f"{outcome.metrics[metric].better} {metric}" for metric in (across, up))
    note = f"Better is {aims}."
    if winners:
        note += " The front has the medians of the final runs, with their intervals."
    note += _note_on_left_out(list(axes.values()))
    return Figure(f"{up} against {across}", note, drawing.assembled(layers, rows, None))


def effects_figure(effects: Effects) -> Figure:
    shown = list(effects.shares.items())[:_MOST_BARS]
    rows: list[Datum] = [
        {"name": name, "share": share, "text": f"{share:.0%}", "tip": f"{name}: {share:.1%}"} for name, share in shown
    ]
    names = alt.Scale(domain=[name for name, _ in shown])
    base = alt.Chart().encode(
        alt.X(
            "share:Q",
            title="share of the variance",
            scale=alt.Scale(domain=[0, 1]),
            axis=alt.Axis(format="%", tickCount=5),
        ),
        alt.Y("name:N", title=None, scale=names, axis=alt.Axis(ticks=False, labelPadding=6, labelColor=pictures.INK)),
        tooltip=drawing.TOOLTIP,
    )
    layers = [base.mark_bar(), base.mark_text(align="left", dx=4, color=pictures.INK).encode(text="text:N")]
    note = (
        f"Estimated by a model that predicts {effects.predicted:.0%} of the variance of the tried points. "
        "Parameters that act together each get that share, so the sum can pass 100%."
    )
    chart = drawing.assembled(layers, rows, None, height=_BAR_HEIGHT * len(rows))
    return Figure(f"Which parameters matter to {effects.metric}", note, chart)


def _tried_values(outcome: SearchOutcome, metric: str) -> dict[int, float]:
    """By their positions, what the points with a result gave during the search."""
    column = outcome.objectives.index(metric)
    sign = outcome.metrics[metric].worse_sign
    return {
        position: sign * observation.objectives[column]
        for position, observation in enumerate(outcome.observations)
        if observation.objectives is not None
    }


def _tried_rows(outcome: SearchOutcome, fields: dict[str, _Axis]) -> list[Datum]:
    """A row for each point that has ended, or for evenly spaced ones of very many. `fields` get their values."""
    values = {axis.metric: _tried_values(outcome, axis.metric) for axis in fields.values()}
    rows = []
    for position in range(0, len(outcome.observations), math.ceil(len(outcome.observations) / _MOST_DOTS)):
        point = outcome.search.tried[position]
        observation = outcome.observations[position]
        if not have_ended(outcome.view.journal_state, search_ids(outcome.view.plan, point)):
            continue
        if any(position in axis.too_bad for axis in fields.values()):
            continue
        row: Datum = {"kind": _FAILED, "number": position + 1, drawing.LABELS: _labels(outcome, point)}
        lines = [point_text(outcome, point)]
        if observation.objectives is not None:
            row["kind"] = _TRIED if observation.is_feasible else _INFEASIBLE
            for field, (metric, scale, _) in fields.items():
                row[field] = values[metric][position] / scale.divisor
                lines.append(f"{metric}: {readable(values[metric][position], outcome.metrics[metric].unit)}")
        rows.append(row | {"tip": printable("\n".join(lines))})
    return rows


def _labels(outcome: SearchOutcome, point: Point) -> dict[str, str]:
    params = {name: spell(from_json(value)) for name, value in outcome.view.plan.params(point).items()}
    source = {} if outcome.source is None else {SOURCE: outcome.source}
    return {"task": outcome.task, **source, **params, "site": point.site}


def _axis(outcome: SearchOutcome, metric: str, final: list[Quantity]) -> _Axis:
    """`final` has the figures of the winners."""
    info = outcome.metrics[metric]
    tried = _tried_values(outcome, metric)
    are_positive = min(tried.values()) > 0
    losses = {
        position: info.worse_sign * (math.log(value) if are_positive else value) for position, value in tried.items()
    }
    ordered = sorted(losses.values())
    usual = ordered[math.ceil(_USUAL_QUANTILE * (len(ordered) - 1))]
    limit = 2 * usual - ordered[0] if usual > ordered[0] else math.inf
    too_bad = {position for position, loss in losses.items() if loss > limit}
    points = [ChartPoint({}, value) for position, value in tried.items() if position not in too_bad]
    points += [quantity.points[0] for quantity in final]
    return _Axis(metric, ValueScale.of(Quantity(metric, points, info.unit), _LOG_FROM), too_bad)


def _note_on_left_out(axes: list[_Axis]) -> str:
    count = len({position for axis in axes for position in axis.too_bad})
    return f" Not drawn: {counted(count, 'far worse point')}." if count else ""


def _colour(rows: list[Datum]) -> alt.Color:
    present = {row["kind"] for row in rows}
    kinds = [kind for kind in _COLOURS if kind in present]
    scale = alt.Scale(domain=kinds, range=[_COLOURS[kind] for kind in kinds])
    legend = alt.Legend(orient="top", columns=3, symbolOpacity=1, symbolType="circle", symbolStrokeWidth=0, offset=12)
    return alt.Color("kind:N", title=None, scale=scale, legend=legend)


def _only(marks: alt.Chart, *kinds: str) -> Any:
    return marks.transform_filter(alt.FieldOneOfPredicate(field="kind", oneOf=list(kinds)))
