"""The charts that a report shows unasked, and the one that `plot` is asked for."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchyard.analysis.charts import drawing, layouts, pictures, quantities, scaling
from benchyard.analysis.charts.drawing import Chart
from benchyard.analysis.charts.layouts import Layout
from benchyard.analysis.charts.quantities import Quantity, note_on, with_bounds_note
from benchyard.analysis.data import grouping, metric_info
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where, dimension_names
from benchyard.errors import InputError, Place, unknown

_MOST_EFFECTS = 6
_MOST_ASKED_MARKS = 50_000
_MOST_UNASKED_PANELS = 6
_EXTREMES = 8


@dataclass(frozen=True)
class Figure:
    title: str
    note: str
    chart: Chart

    @property
    def heading(self) -> dict[str, str]:
        return {"text": self.title, "subtitle": self.note}


def charted(view: ResultsView) -> list[str]:
    """The campaign's own metrics say most, so those with a direction come first."""
    run_settings = [view.plan.run_settings[at] for at in sorted({point.run_settings for point in view.points})]
    own = (metric.name for run_settings in run_settings for metric in run_settings.rules.metrics if metric.better)
    return list(
        dict.fromkeys([*own, *(name for run_settings in run_settings for name in metric_info.headline(run_settings))])
    )


def figures(view: ResultsView, measures: Sequence[Quantity]) -> Iterator[Figure]:
    """Of some metrics of one task. Speed-up is drawn for the first that is a time or a rate, and nothing for zeros."""
    measures = [each for each in measures if any(each.middles)]
    scaled = next((each for each in measures if scaling.is_speed(each)), None)
    for each in sorted(measures, key=lambda each: len(each.estimates) == 1):
        found = _with_scaling(view, each) if each is scaled else _of_metric(each)
        for figure in found:
            yield dataclasses.replace(figure, chart=drawing.captioned(figure.chart, failures=each.failures))


def _with_scaling(view: ResultsView, quantity: Quantity) -> Iterator[Figure]:
    """The metric's own charts, and those of its scaling where it is drawn over a count of workers."""
    layout = next(iter(layouts.suited(quantity)), None)
    if not layout or layout.form != "lines" or not layout.x.counts_workers or min(quantity.middles) <= 0:
        yield from _of_metric(quantity)
        return
    workers = layout.x.names[0]
    kinds = scaling.known_kinds(view, quantity, layout.x)
    for figure in _of_metric(quantity):
        if "efficiency" not in kinds:
            note = f"{figure.note} It is not known whether the work grows with {workers}."
            figure = dataclasses.replace(figure, note=note)
        yield figure
    for kind in kinds:
        derived = scaling.derived(view, quantity, layout.x, kind)
        note = f"By {quantity.name}, against the fewest {workers}. The dashed line is perfect strong scaling."
        chart = drawing.draw(derived, layout, ideal=True)
        yield Figure(f"{derived.name.capitalize()} over {workers}", with_bounds_note(note, derived.estimates), chart)


def _of_metric(quantity: Quantity) -> Iterator[Figure]:
    direction = f" {quantity.better.capitalize()} is better." if quantity.better else ""
    if len(quantity.estimates) == 1:
        middle = quantity.estimates[0].median
        if middle and middle.runs > 1:
            note = with_bounds_note(f"The line is the median, and the band {middle.span}.", quantity.estimates)
            yield Figure(f"{quantity.name}, run by run", note + direction, drawing.runs(quantity))
        return
    suited = layouts.suited(quantity)
    for layout in suited:
        note = note_on([quantity])
        if layout.form == "heat" and any(each.low is not None for each in quantity.estimates):
            note = with_bounds_note("Medians.", quantity.estimates)
        names = [each.title for each in (layout.x, layout.color, layout.facet) if each]
        yield Figure(f"{quantity.name} by {_listed(names)}", note + direction, drawing.draw(quantity, layout))
    if not suited:
        yield from _of_many(quantity, direction)


def _of_many(quantity: Quantity, direction: str) -> Iterator[Figure]:
    axes = quantities.varying(quantity)
    total = len(quantity.middles)
    for along in axes[:_MOST_EFFECTS]:
        effect = quantities.spread(quantity, along)
        layout = layouts.series(effect, None if len(along.levels) < 4 else along.names[0])
        if layout.is_legible:
            note = f"Median and middle 80% of the points at each value; {total:,} points in all."
            note = with_bounds_note(note, effect.estimates)
            yield Figure(f"{quantity.name} by {along.title}", note + direction, drawing.draw(effect, layout))
    ends = quantities.extremes(quantity, _EXTREMES)
    labels = quantities.axis(ends, [name for along in axes for name in along.names], ordered=False)
    title = f"{quantity.name}: the extremes of {total:,} points"
    yield Figure(title, note_on([ends]) + direction, drawing.draw(ends, Layout("bars", labels)))


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def plot(
    view: ResultsView,
    x: str | None = None,
    y: str | None = None,
    color: str | None = None,
    facet: str | None = None,
    where: str | None = None,
) -> Chart:
    """One chart. Parameters that are not given a place get one, so that each mark is one point."""
    return pictures.themed(_Request(view, x, y, color, facet, where).chart())


class _Request:
    def __init__(
        self, view: ResultsView, x: str | None, y: str | None, color: str | None, facet: str | None, where: str | None
    ) -> None:
        self._where = None if where is None else Where(view.plan, where)
        self._view = grouping.narrowed(view, self._where)
        self._x = x
        self._y = y
        self._color = color
        self._facet = facet
        self._metrics = metric_info.metric_infos(view.plan)
        dimensions = dimension_names(view.plan)
        anything = [*dimensions, *self._metrics]
        scalings = [f"{name}:{kind}" for name in self._metrics for kind in scaling.KINDS] if ":" in str(y) else []
        given = {"--x": (x, anything), "--y": (y, anything + scalings), "--color": (color, anything)}
        for option, (name, known) in {**given, "--facet": (facet, dimensions)}.items():
            if name is not None and name not in known:
                kind = "parameter" if option == "--facet" else "parameter or metric"
                hint = f' For that of a metric, write "wall_s:{name}".' if name in scaling.KINDS else ""
                raise InputError(unknown(kind, str(name), known) + hint, Place(option))
        self._is_heat = y in dimensions
        self._dimensions = {name for name in (x, y, color, facet) if name in dimensions}
        if self._is_heat and (color in dimensions or x in self._metrics):
            advice = "Give --y a metric; or, for a heat map, give --x a parameter and --color a metric."
            raise InputError(f"{y} is a parameter. {advice}", Place("--y"))
        if not self._is_heat and color in self._metrics:
            raise InputError(f"{color} is a metric. For a heat map of it, give --y a parameter.", Place("--color"))
        if (self._is_heat and y in (x, facet)) or (x and x == facet):
            raise InputError(f"{y if y in (x, facet) else x} is given two places. Leave out one of them.")

    def _quantity(self, metric: str | None) -> Quantity:
        """Without a name, the first metric that has values wherever the chart needs them."""
        view = self._view
        names = [metric] if metric else charted(view)
        for name in (name for name in names if metric or name != self._x):
            groups = list(grouping.groups(view, [name], self._where))
            groups = [group for group in groups if self._dimensions <= {"task", "site", *group.params}]
            if any(group.samples for group in groups):
                if len({group.info.unit for group in groups}) > 1:
                    raise InputError(f"the tasks give {name} different units. Choose one task.", Place("--where"))
                if len(groups) > _MOST_ASKED_MARKS:
                    raise InputError(f"{len(groups):,} points are too many for one chart. Choose some with --where.")
                return quantities.measured(groups)
        over = f" over {_listed(sorted(self._dimensions))}" if self._dimensions else ""
        raise InputError(f"no passed run has a value of {metric or 'any metric'}{over}. See `benchyard status`.")

    def chart(self) -> Chart:
        x = self._x
        color = self._color
        facet = self._facet
        if self._is_heat:
            quantity = self._quantity(color)
            if not (grid := layouts.heat(quantity, x, self._y, facet)):
                raise InputError("a heat map needs a second parameter. Name one with --x.", Place("--y"))
            return drawing.captioned(drawing.draw(quantity, _legible(grid)), failures=quantity.failures)
        metric, _, suffix = (self._y or "").partition(":")
        quantity = self._quantity(metric)
        if suffix in scaling.KINDS:
            return drawing.captioned(self._scaling(quantity, suffix), failures=quantity.failures)
        if x in self._metrics:
            return self._against(self._quantity(x), quantity)
        if not (x or color or facet) and (found := list(_of_metric(quantity))):
            if len(quantity.estimates) == 1:
                return _captioned(found[0].chart, quantity)
            suited = layouts.suited(quantity)
            if not suited:
                charts = [each.chart.properties(title=each.heading) for each in found]
                return drawing.captioned(drawing.several(charts), failures=quantity.failures)
            if suited[0].form == "heat":
                return drawing.captioned(found[0].chart, failures=quantity.failures)
            return _captioned(found[0].chart, quantity)
        return _captioned(drawing.draw(quantity, _legible(layouts.series(quantity, x, color, facet))), quantity)

    def _scaling(self, quantity: Quantity, kind: scaling.ScalingKind) -> Chart:
        if not quantity.better or min(quantity.middles) <= 0:
            raise InputError(f"{quantity.name} needs `better`, and values above zero, for a speed-up.", Place("--y"))
        x = self._x or next((each.names[0] for each in quantities.varying(quantity) if each.counts_workers), None)
        layout = layouts.series(quantity, x, self._color, self._facet) if x and x not in self._metrics else None
        if not layout or layout.form != "lines" or min(layout.x.numbers or [0]) <= 0:
            raise InputError("a speed-up needs a parameter that counts something, such as ranks.", Place("--x"))
        if kind == "efficiency" and kind not in scaling.known_kinds(self._view, quantity, layout.x):
            advice = f"Write {quantity.name}:strong-efficiency if it is fixed, or {quantity.name}:weak-efficiency."
            raise InputError(f"it is not known whether the work grows with {x}. {advice}", Place("--y"))
        derived = scaling.derived(self._view, quantity, layout.x, kind)
        return drawing.draw(derived, _legible(layout), ideal=True)

    def _against(self, x: Quantity, y: Quantity) -> Chart:
        across = {frozenset(each.labels.items()): each for each in x.estimates if each.middle is not None}
        both = [each for each in y.estimates if each.middle is not None and frozenset(each.labels.items()) in across]
        if not both:
            raise InputError(f"no point has both {x.name} and {y.name}. Choose other metrics.", Place("--x"))
        x = dataclasses.replace(x, estimates=[across[frozenset(each.labels.items())] for each in both])
        y = dataclasses.replace(y, estimates=both)
        free = quantities.varying(y, (self._color, self._facet))
        color, facet = (quantities.axis(y, [name]) if name else None for name in (self._color, self._facet))
        # Labels are short if they tell of one parameter, so those with the fewest values become colours and panels.
        free.sort(key=lambda each: len(each.levels))
        if not color and len(free) > 1 and len(free[0].levels) <= len(pictures.COLOURS):
            color = free.pop(0)
        if not facet and len(free) > 1 and len(free[0].levels) <= _MOST_UNASKED_PANELS:
            facet = free.pop(0)
        rest = [name for each in free for name in each.names]
        names = quantities.axis(y, rest) if rest else color or facet or quantities.axis(y, ["task"])
        _legible(Layout("lines", names, color, facet))
        return _captioned(drawing.against(x, y, names, color, facet), x, y)


def _captioned(chart: Chart, *shown: Quantity) -> Chart:
    """A range looks just like an interval, so a chart that has either says which."""
    needs_note = any(each.low != each.high or each.bound for quantity in shown for each in quantity.estimates)
    return drawing.captioned(chart, note_on(shown) if needs_note else "", shown[-1].failures)


def _legible(layout: Layout) -> Layout:
    if not layout.is_legible:
        sizes = [f"{len(each.levels):,} of {each.title}" for each in (layout.x, layout.color, layout.facet) if each]
        raise InputError(f"one chart cannot show so many values: {_listed(sizes)}. Choose some with --where.")
    return layout
