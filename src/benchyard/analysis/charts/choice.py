"""The charts that are drawn when the user names none: those of the report, and the default of `plot`."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchyard.analysis.charts import dot_charts, drawing, layouts, quantities, scaling, sweep_charts
from benchyard.analysis.charts.drawing import Chart
from benchyard.analysis.charts.layouts import Layout
from benchyard.analysis.charts.quantities import Labels, Quantity, note_on, with_bounds_note
from benchyard.analysis.data.metric_info import headline, objectives
from benchyard.analysis.data.view import ResultsView

# For a sweep with too many points to draw each.
MOST_PARAMETERS_CHARTED = 6
POINTS_AT_EACH_EXTREME = 8


@dataclass(frozen=True)
class Figure:
    """A chart with the words that go above it."""

    title: str
    note: str
    chart: Chart
    labels: Labels | None = None  # set where the whole chart is about one point
    most_rows: int | None = None  # a report draws only so many of the chart's rows, the first that its controls leave

    @property
    def heading(self) -> dict[str, str]:
        return {"text": self.title, "subtitle": self.note}


def charted_metrics(view: ResultsView) -> list[str]:
    """The metrics to chart by default. The campaign's own say most, so those with a direction come first.

    Before them come a search's objectives.
    """
    searched = [objective.metric for objective in objectives(view.plan)]
    in_use = [view.plan.run_settings[index] for index in sorted({point.run_settings for point in view.points})]
    directed = [metric.name for run_settings in in_use for metric in run_settings.rules.metrics if metric.better]
    others = [name for run_settings in in_use for name in headline(run_settings)]
    return list(dict.fromkeys([*searched, *directed, *others]))


def figures(view: ResultsView, measures: Sequence[Quantity]) -> Iterator[Figure]:
    """The figures of some metrics of one task. The first that is a time or a rate gets a speed-up; zeros get none."""
    measures = [quantity for quantity in measures if any(quantity.middles)]
    speed = next(filter(scaling.is_speed, measures), None)
    if speed and scaling.declared_scaling(view, speed):
        speed = None  # nothing is guessed: the report draws the study that the task declares
    for quantity in sorted(measures, key=lambda quantity: len(quantity.points) == 1):
        of_quantity = _figures_with_scaling(view, quantity) if quantity is speed else figures_of(quantity)
        for figure in of_quantity:
            yield dataclasses.replace(figure, chart=drawing.captioned(figure.chart, failures=quantity.failures))


def figures_of(quantity: Quantity) -> Iterator[Figure]:
    """The figures that suit one metric, the best first."""
    direction = f" {quantity.better.capitalize()} is better." if quantity.better else ""
    if len(quantity.points) == 1:
        middle = quantity.points[0].median
        if middle and middle.runs > 1:
            note = with_bounds_note(f"The line is the median, and the band {middle.span}.", quantity.points)
            yield Figure(f"{quantity.name}, run by run", note + direction, dot_charts.run_by_run(quantity))
        return
    suited = layouts.suited(quantity)
    for layout in suited:
        note = note_on([quantity])
        if layout.form == "heat" and any(point.low is not None for point in quantity.points):
            note = with_bounds_note("Medians.", quantity.points)  # a heat map shows no intervals
        title = f"{quantity.name} by {listed([axis.title for axis in layout.axes])}"
        yield Figure(title, note + direction, sweep_charts.draw(quantity, layout))
    if not suited:
        yield from _figures_of_large_sweep(quantity, direction)


def is_too_large(quantity: Quantity) -> bool:
    """Whether it has too many points to draw each."""
    return len(quantity.points) > 1 and not layouts.suited(quantity)


def listed(names: Sequence[str]) -> str:
    """Such as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _figures_with_scaling(view: ResultsView, quantity: Quantity) -> Iterator[Figure]:
    """The metric's own figures, and those of its scaling where it is drawn over a count of workers."""
    layout = next(iter(layouts.suited(quantity)), None)
    if not layout or layout.form != "lines" or not layout.x.counts_workers or min(quantity.middles) <= 0:
        yield from figures_of(quantity)
        return
    workers = layout.x.names[0]
    kinds = scaling.known_kinds(view, quantity, layout.x)
    for figure in figures_of(quantity):
        if "efficiency" not in kinds:
            note = f"{figure.note} It is not known whether the work grows with {workers}."
            figure = dataclasses.replace(figure, note=note)
        yield figure
    for kind in kinds:
        derived = scaling.derived(view, quantity, layout.x, kind)
        note = f"By {quantity.name}, against the fewest {workers}. The dashed line is perfect strong scaling."
        chart = sweep_charts.draw(derived, layout, ideal=True)
        yield Figure(f"{derived.name.capitalize()} over {workers}", with_bounds_note(note, derived.points), chart)


def _figures_of_large_sweep(quantity: Quantity, direction: str) -> Iterator[Figure]:
    """The effect of each parameter by itself, and then the best and the worst points."""
    axes = quantities.varying_axes(quantity)
    total = len(quantity.middles)
    for axis in axes[:MOST_PARAMETERS_CHARTED]:
        effect = quantities.spread(quantity, axis)
        x = axis.names[0] if len(axis.levels) >= layouts.FEWEST_FOR_LINES else None
        layout = layouts.bars_or_lines(effect, x)
        if layout.is_legible:
            note = f"Median and middle 80% of the points at each value; {total:,} points in all."
            note = with_bounds_note(note, effect.points)
            yield Figure(f"{quantity.name} by {axis.title}", note + direction, sweep_charts.draw(effect, layout))
    extremes = quantities.extremes(quantity, POINTS_AT_EACH_EXTREME)
    all_names = quantities.make_axis(extremes, [name for axis in axes for name in axis.names], ordered=False)
    title = f"{quantity.name}: the extremes of {total:,} points"
    yield Figure(title, note_on([extremes]) + direction, sweep_charts.draw(extremes, Layout("bars", all_names)))
