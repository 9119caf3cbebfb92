"""From the options of `benchyard scaling`, and the tasks' `scaling` keys, to studies."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from benchyard.analysis.charts import choice, quantities, scaling
from benchyard.analysis.charts.quantities import Quantity
from benchyard.analysis.data import grouping
from benchyard.analysis.data.metric_info import goal_of
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where
from benchyard.analysis.scaling.study import LEAST_SIZE, MOST_SIZE, Study, make_study
from benchyard.analysis.stats.scaling_laws import FEWEST_SIZES
from benchyard.errors import InputError, Place, shorten, unknown
from benchyard.model.plan import ScalingSettings, Task

_MOST_PREDICTIONS = 100


@dataclass(frozen=True)
class ScalingRequest:
    """The options of `benchyard scaling`. What is None is left to each task's `scaling` key."""

    over: str | None = None
    metric: str | None = None
    weak: bool | None = None
    predict: str | float | Sequence[str | float] = ()
    where: str | None = None


def studies(view: ResultsView, request: ScalingRequest) -> list[Study]:
    """One for each task that has the size and the metric."""
    sizes = _sizes(request.predict)
    names = [name for task in view.plan.tasks for name in task.names]
    if request.over is not None and request.over not in names:
        raise InputError(unknown("parameter", request.over, names), Place("--over"))
    if request.over is None and not any(task.scaling for task in view.plan.tasks):
        raise InputError(
            "name the parameter that counts workers, as in --over nodes, or give a task the key `scaling`."
        )
    condition = None if request.where is None else Where(view.plan, request.where, sees_metrics=True)
    view = grouping.narrowed(view, condition)

    found = []
    refusals = []
    for number, task in enumerate(view.plan.tasks):
        declared = _scaling_of(task, request)
        if not declared:
            continue
        points = [point for point in view.points if point.task == number and declared.over in view.plan.params(point)]
        try:
            found.append(_study(dataclasses.replace(view, points=points), declared, request, condition, sizes))
        except InputError as error:
            refusals.append((task.name, error))
    if not found:
        raise refusals[0][1]
    left_out = [f'The task "{name}" is left out: {error}' for name, error in refusals]
    found[-1] = dataclasses.replace(found[-1], assumptions=[*found[-1].assumptions, *left_out])
    if sizes:
        _check_predictable(found, sizes)
    return found


def scaling_metric(measures: Sequence[Quantity]) -> Quantity | None:
    """The campaign's first time or rate; or else its first metric with a direction and no unit; or else `wall_s`."""
    with_values = [quantity for quantity in measures if quantity.middles and not quantity.row_key]
    speeds = list(filter(scaling.is_speed, with_values))
    own_speeds = [quantity for quantity in speeds if quantity.name != "wall_s"]
    without_unit = [quantity for quantity in with_values if quantity.better and not quantity.unit]
    return next(iter([*own_speeds, *without_unit, *speeds]), None)


def _scaling_of(task: Task, request: ScalingRequest) -> ScalingSettings | None:
    over = request.over or (task.scaling.over if task.scaling else None)
    if over is None or over not in task.names:
        return None
    if request.weak is not None:
        return ScalingSettings(over, "weak" if request.weak else "strong")
    return task.scaling if task.scaling and task.scaling.over == over else ScalingSettings(over)


def _study(
    view: ResultsView, declared: ScalingSettings, request: ScalingRequest, where: Where | None, sizes: Sequence[float]
) -> Study:
    """`view` has the points of one task."""
    goal = None if request.metric is None else goal_of(view.plan, request.metric, "--metric")
    measures = []
    candidates = [goal.metric] if goal else choice.charted_metrics(view)
    for name in candidates:
        groups = list(grouping.groups(view, [name], where))
        if goal:
            groups = [grouping.with_direction(group, goal) for group in groups]
        if any(group.samples for group in groups):
            measures.append(quantities.measured(groups))
    quantity = next(iter(measures), None) if goal else scaling_metric(measures)
    if not quantity:
        metric = goal.metric if goal else "any time or rate"
        raise InputError(f"no passed run has a value of {metric} over {declared.over}. See `benchyard status`.")
    study = make_study(view, quantity, declared, sizes)

    assumptions = [goal.assumption] if goal and goal.assumption else []
    if not goal and quantity.name == "wall_s":
        assumptions += _on_metrics_without_direction(measures)
    is_told = request.weak is not None or view.plan.tasks[view.points[0].task].scaling == declared
    if not is_told and scaling.work_may_grow(view, quantity, quantities.make_axis(quantity, [declared.over])):
        assumptions.append(
            f"This assumes that the total work is the same for all values of {declared.over}. "
            f"If the work grows with {declared.over}, add --weak."
        )
    return dataclasses.replace(study, assumptions=assumptions)


def _on_metrics_without_direction(measures: Sequence[Quantity]) -> list[str]:
    """The user may have meant the program's own timer, and not the time of the whole command."""
    names = [measure.name for measure in measures if not (measure.better or measure.unit or measure.row_key)]
    if not names:
        return []
    return [f"This study is of wall_s. For one of {names[0]}, give that metric `better: lower` or `better: higher`."]


def _sizes(predict: str | float | Sequence[str | float]) -> list[float]:
    listed = [predict] if isinstance(predict, str | int | float) else predict
    sizes = set()
    for text in (text for item in listed for text in str(item).split(",")):
        try:
            size = float(text)
        except ValueError:
            size = 0
        if not LEAST_SIZE <= size <= MOST_SIZE:
            problem = f'"{shorten(text)}" is not a size from {LEAST_SIZE:g} to {MOST_SIZE:g}'
            raise InputError(f"{problem}. Write sizes as in 64,128.", Place("--predict"))
        sizes.add(size)
    if len(sizes) > _MOST_PREDICTIONS:
        raise InputError(f"at most {_MOST_PREDICTIONS} sizes can be predicted at once.", Place("--predict"))
    return sorted(sizes)


def _check_predictable(found: Sequence[Study], sizes: Sequence[float]) -> None:
    """Refuses what no series can give. Where only some cannot, a note says so."""
    all_series = [series for study in found for series in study.series]
    smallest = min((series.fit.sizes[0] for series in all_series if series.fit), default=None)
    if smallest is None:
        most = max(sum(not figures.value.bound for figures in series.measured) for series in all_series)
        problem = f"a prediction takes at least {FEWEST_SIZES} measured sizes, and these results have {most}"
        raise InputError(f"{problem}. Measure more values of {found[0].scaling.over}.", Place("--predict"))
    if sizes[0] < smallest:
        problem = f"{sizes[0]:g} is under the smallest measured size, {smallest:g}"
        raise InputError(f"{problem}, and the law does not reach there. Measure it.", Place("--predict"))
