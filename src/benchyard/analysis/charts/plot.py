"""The one chart that `benchyard plot` is asked for."""

import dataclasses

from benchyard.analysis.charts import choice, dot_charts, drawing, layouts, pictures, quantities, scaling, sweep_charts
from benchyard.analysis.charts.drawing import Chart
from benchyard.analysis.charts.layouts import Layout
from benchyard.analysis.charts.quantities import Quantity, make_axis, note_on, varying_axes
from benchyard.analysis.data import grouping
from benchyard.analysis.data.metric_info import metric_infos
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where, dimension_names
from benchyard.errors import InputError, Place, unknown

_MOST_MARKS = 50_000  # far more than a picture can tell apart
_MOST_UNASKED_PANELS = 6


def plot(
    view: ResultsView,
    x: str | None = None,
    y: str | None = None,
    color: str | None = None,
    facet: str | None = None,
    where: str | None = None,
) -> Chart:
    """One chart. Parameters that are not given a place get one, so that each mark is one point."""
    return pictures.themed(_PlotRequest(view, x, y, color, facet, where).chart())


class _PlotRequest:
    """Checks the options of `plot`, and makes the chart that they ask for."""

    def __init__(
        self, view: ResultsView, x: str | None, y: str | None, color: str | None, facet: str | None, where: str | None
    ) -> None:
        self._where = None if where is None else Where(view.plan, where, sees_metrics=True)
        self._view = grouping.narrowed(view, self._where)
        self._x = x
        self._y = y
        self._color = color
        self._facet = facet
        self._metrics = metric_infos(view.plan)
        self._dimensions = dimension_names(view.plan)
        self._is_heat_map = y in self._dimensions
        self._check_names()
        self._check_places()

    def chart(self) -> Chart:
        if self._is_heat_map:
            return self._heat_map()
        metric, _, suffix = (self._y or "").partition(":")
        quantity = self._quantity(metric)
        if suffix in scaling.KINDS:
            return drawing.captioned(self._scaling(quantity, suffix), failures=quantity.failures)
        if self._x in self._metrics:
            return self._scatter(self._quantity(self._x), quantity)
        if not (self._x or self._color or self._facet) and (default := _default_chart(quantity)) is not None:
            return default
        layout = layouts.bars_or_lines(quantity, self._x, self._color, self._facet)
        _check_legible(layout)
        return _captioned(sweep_charts.draw(quantity, layout), quantity)

    def _check_names(self) -> None:
        names = [*self._dimensions, *self._metrics]
        y_names = list(names)
        if ":" in str(self._y):
            y_names += [f"{metric}:{kind}" for metric in self._metrics for kind in scaling.KINDS]
        _check_name("--x", self._x, names, "parameter or metric")
        _check_name("--y", self._y, y_names, "parameter or metric")
        _check_name("--color", self._color, names, "parameter or metric")
        _check_name("--facet", self._facet, self._dimensions, "parameter")

    def _check_places(self) -> None:
        if self._is_heat_map and (self._color in self._dimensions or self._x in self._metrics):
            advice = "Give --y a metric; or, for a heat map, give --x a parameter and --color a metric."
            raise InputError(f"{self._y} is a parameter. {advice}", Place("--y"))
        if not self._is_heat_map and self._color in self._metrics:
            advice = "For a heat map of it, give --y a parameter."
            raise InputError(f"{self._color} is a metric. {advice}", Place("--color"))
        y_is_repeated = self._y in (self._x, self._facet)
        if (self._is_heat_map and y_is_repeated) or (self._x and self._x == self._facet):
            repeated = self._y if y_is_repeated else self._x
            raise InputError(f"{repeated} is given two places. Leave out one of them.")

    def _quantity(self, metric: str | None) -> Quantity:
        """The metric's figures; without a name, those of the first that has values wherever the chart needs them."""
        placed = {name for name in (self._x, self._y, self._color, self._facet) if name in self._dimensions}
        candidates = [metric] if metric else [name for name in choice.charted_metrics(self._view) if name != self._x]
        for name in candidates:
            groups = list(grouping.groups(self._view, [name], self._where))
            groups = [group for group in groups if placed <= {"task", "site", *group.params}]
            if not any(group.samples for group in groups):
                continue
            if len({group.info.unit for group in groups}) > 1:
                raise InputError(f"the tasks give {name} different units. Choose one task.", Place("--where"))
            if len(groups) > _MOST_MARKS:
                raise InputError(f"{len(groups):,} points are too many for one chart. Choose some with --where.")
            return quantities.measured(groups)
        over = f" over {choice.listed(sorted(placed))}" if placed else ""
        raise InputError(f"no passed run has a value of {metric or 'any metric'}{over}. See `benchyard status`.")

    def _heat_map(self) -> Chart:
        quantity = self._quantity(self._color)
        layout = layouts.heat_map(quantity, self._x, self._y, self._facet)
        if not layout:
            raise InputError("a heat map needs a second parameter. Name one with --x.", Place("--y"))
        _check_legible(layout)
        return drawing.captioned(sweep_charts.draw(quantity, layout), failures=quantity.failures)

    def _scaling(self, quantity: Quantity, kind: scaling.ScalingKind) -> Chart:
        if not quantity.better or min(quantity.middles) <= 0:
            raise InputError(f"{quantity.name} needs `better`, and values above zero, for a speed-up.", Place("--y"))
        x = self._x or next((axis.names[0] for axis in varying_axes(quantity) if axis.counts_workers), None)
        layout = None
        if x and x not in self._metrics:
            layout = layouts.bars_or_lines(quantity, x, self._color, self._facet)
        if not layout or layout.form != "lines" or min(layout.x.numbers or [0]) <= 0:
            raise InputError("a speed-up needs a parameter that counts something, such as ranks.", Place("--x"))
        declared = scaling.declared_scaling(self._view, quantity)
        if kind == "efficiency" and declared and declared.over == x:
            kind = "weak-efficiency" if declared.kind == "weak" else "strong-efficiency"
        if kind == "efficiency" and kind not in scaling.known_kinds(self._view, quantity, layout.x):
            advice = f"Write {quantity.name}:strong-efficiency if it is fixed, or {quantity.name}:weak-efficiency."
            raise InputError(f"it is not known whether the work grows with {x}. {advice}", Place("--y"))
        derived = scaling.derived(self._view, quantity, layout.x, kind)
        _check_legible(layout)
        return sweep_charts.draw(derived, layout, ideal=True)

    def _scatter(self, x: Quantity, y: Quantity) -> Chart:
        x, y = _at_shared_points(x, y)
        color = make_axis(y, [self._color]) if self._color else None
        facet = make_axis(y, [self._facet]) if self._facet else None
        # Labels are short if they tell of one parameter, so those with the fewest values become colours and panels.
        free = sorted(varying_axes(y, (self._color, self._facet)), key=lambda axis: len(axis.levels))
        if not color and len(free) > 1 and len(free[0].levels) <= len(pictures.COLOURS):
            color = free.pop(0)
        if not facet and len(free) > 1 and len(free[0].levels) <= _MOST_UNASKED_PANELS:
            facet = free.pop(0)
        labelled = layouts.merged(y, free) or color or facet or make_axis(y, ["task"])
        _check_legible(Layout("lines", labelled, color, facet))
        return _captioned(dot_charts.scatter(x, y, labelled, color, facet), x, y)


def _check_name(option: str, name: str | None, known: list[str], what: str) -> None:
    if name is not None and name not in known:
        hint = f' For that of a metric, write "wall_s:{name}".' if name in scaling.KINDS else ""
        raise InputError(unknown(what, str(name), known) + hint, Place(option))


def _check_legible(layout: Layout) -> None:
    if not layout.is_legible:
        sizes = [f"{len(axis.levels):,} of {axis.title}" for axis in layout.axes]
        raise InputError(f"one chart cannot show so many values: {choice.listed(sizes)}. Choose some with --where.")


def _default_chart(quantity: Quantity) -> Chart | None:
    """The report's first chart of the metric; or all of them, for a sweep too large for one."""
    figures = list(choice.figures_of(quantity))
    if not figures:
        return None
    if len(quantity.points) == 1:
        return _captioned(figures[0].chart, quantity)
    suited = layouts.suited(quantity)
    if not suited:
        charts = [figure.chart.properties(title=figure.heading) for figure in figures]
        return drawing.captioned(drawing.several(charts), failures=quantity.failures)
    if suited[0].form == "heat":
        return drawing.captioned(figures[0].chart, failures=quantity.failures)
    return _captioned(figures[0].chart, quantity)


def _at_shared_points(x: Quantity, y: Quantity) -> tuple[Quantity, Quantity]:
    """Both quantities at the points where both have a value, in the same order."""
    x_by_labels = {frozenset(point.labels.items()): point for point in x.with_values}
    y_points = [point for point in y.with_values if frozenset(point.labels.items()) in x_by_labels]
    if not y_points:
        raise InputError(f"no point has both {x.name} and {y.name}. Choose other metrics.", Place("--x"))
    x_points = [x_by_labels[frozenset(point.labels.items())] for point in y_points]
    return dataclasses.replace(x, points=x_points), dataclasses.replace(y, points=y_points)


def _captioned(chart: Chart, *shown: Quantity) -> Chart:
    """A range looks just like an interval, so a chart that has either says which."""
    needs_note = any(point.low != point.high or point.bound for quantity in shown for point in quantity.points)
    return drawing.captioned(chart, note_on(shown) if needs_note else "", shown[-1].failures)
