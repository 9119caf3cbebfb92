"""How long each run that is left should take, from the runs that were made."""

import bisect
import enum
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from benchyard.model.plan import Plan, Point
from benchyard.model.records import Ended
from benchyard.store.state import JournalState
from benchyard.text.values import from_json, label

# Each pass fits every factor to what the others leave. A full grid of points needs one, and a partial grid a few.
_FITTING_PASSES = 10

# A point's site and the values of its parameters, by name.
_Values = Mapping[str, Any]


class DurationBasis(enum.Enum):
    """What the duration of a point's runs is taken from. The first that applies is used."""

    OWN_RUNS = enum.auto()
    EARLIER_DEFINITION = enum.auto()  # runs with the same parameters, from before the task changed
    OTHER_POINTS = enum.auto()
    OUTSIDE_RANGE = enum.auto()  # other points, although one of its numbers lies beyond all that were measured


class _MeasuredPoint(NamedTuple):
    values: _Values
    mean_s: float


class RunDurations:
    """The expected durations of the points that have runs left. `earlier` is the definition that was last run."""

    def __init__(self, plan: Plan, state: JournalState, earlier: Plan | None, runs_left: Mapping[int, int]) -> None:
        # By a point's position in the plan. The points of tasks that have never been measured are missing.
        self.by_point_s: dict[int, float] = {}
        self.runs_by_basis = Counter[DurationBasis]()
        self.unmeasured_runs = Counter[str]()  # by task
        self._plan = plan
        self._measured: dict[str, dict[str, _MeasuredPoint]] = defaultdict(dict)  # by task, and then by `_key`
        self._models: dict[str, _FactorModel] = {}  # by task
        if earlier:
            self._add_measured_points(earlier, state)
        self._own_means_s = self._add_measured_points(plan, state)  # by a point's digest
        for position, count in runs_left.items():
            point = plan.points[position]
            task = plan.tasks[point.task].name
            if not self._measured[task]:
                self.unmeasured_runs[task] += count
                continue
            duration_s, basis = self._estimate(point, task)
            self.by_point_s[position] = duration_s
            self.runs_by_basis[basis] += count

    def _add_measured_points(self, plan: Plan, state: JournalState) -> dict[str, float]:
        """Returns their means, by digest."""
        means_s = {}
        for point in plan.points:
            mean_s = _mean_s(plan, state, point)
            if mean_s:
                means_s[point.digest] = mean_s
                task = plan.tasks[point.task].name
                self._measured[task][_key(plan, point)] = _MeasuredPoint(_values(plan, point), mean_s)
        return means_s

    def _estimate(self, point: Point, task: str) -> tuple[float, DurationBasis]:
        if point.digest in self._own_means_s:
            return self._own_means_s[point.digest], DurationBasis.OWN_RUNS
        same_parameters = self._measured[task].get(_key(self._plan, point))
        if same_parameters:
            return same_parameters.mean_s, DurationBasis.EARLIER_DEFINITION
        if task not in self._models:
            self._models[task] = _FactorModel(list(self._measured[task].values()))
        model = self._models[task]
        values = _values(self._plan, point)
        basis = DurationBasis.OUTSIDE_RANGE if model.is_outside_range(values) else DurationBasis.OTHER_POINTS
        return model.duration_s(values), basis


def _duration_s(result: Ended) -> float | None:
    """With a checkpoint, `wall_s` covers all attempts. Otherwise start to end is longer, by the teardown."""
    wall_s = result.metrics.get("wall_s")
    if not isinstance(wall_s, int | float):
        return None
    held_s = result.ended - result.started if result.started and result.ended else 0
    return max(wall_s, held_s)


def _mean_s(plan: Plan, state: JournalState, point: Point) -> float | None:
    """Of the point's passed runs, or else of its failed ones."""
    results = [state.result(run_id) for run_id in state.run_ids(plan, point)]
    for status in ("passed", "failed"):
        durations_s = [_duration_s(result) for result in results if result and result.status == status]
        known_s = [duration_s for duration_s in durations_s if duration_s]
        if known_s:
            return statistics.fmean(known_s)
    return None


def _values(plan: Plan, point: Point) -> _Values:
    parameters = zip(plan.tasks[point.task].names, map(from_json, point.values), strict=True)
    return {"site": point.site, **dict(parameters)}


def _key(plan: Plan, point: Point) -> str:
    """What a point is known by across changes to its task."""
    parameters = dict(sorted(plan.params(point).items()))
    return f"{point.site} {label(parameters)}"


class _FactorModel:
    """A task's durations as a product with a factor for each value of each parameter. It works on logarithms."""

    def __init__(self, measured: Sequence[_MeasuredPoint]) -> None:
        self._log_mean = statistics.fmean(math.log(point.mean_s) for point in measured)
        # For each parameter's name and value, the positions in `measured` of the points that have it.
        points_with: dict[tuple[str, Any], list[int]] = defaultdict(list)
        for position, point in enumerate(measured):
            for name, value in point.values.items():
                points_with[name, value].append(position)
        self._measured_numbers: dict[str, list[float]] = defaultdict(list)  # by parameter, in order
        for name, value in points_with:
            if isinstance(value, int | float):
                bisect.insort(self._measured_numbers[name], value)

        self._log_factors = dict.fromkeys(points_with, 0.0)
        residuals = [math.log(point.mean_s) - self._log_mean for point in measured]
        by_parameter = sorted(points_with, key=lambda name_and_value: name_and_value[0])
        for _ in range(_FITTING_PASSES):
            for name, value in by_parameter:
                positions = points_with[name, value]
                step = statistics.fmean(residuals[position] for position in positions)
                self._log_factors[name, value] += step
                for position in positions:
                    residuals[position] -= step

    def duration_s(self, values: _Values) -> float:
        return math.exp(self._log_mean + sum(self._log_factor(name, value) for name, value in values.items()))

    def is_outside_range(self, values: _Values) -> bool:
        for name, value in values.items():
            numbers = self._measured_numbers.get(name)
            if numbers and isinstance(value, int | float) and not numbers[0] <= value <= numbers[-1]:
                return True
        return False

    def _log_factor(self, name: str, value: Any) -> float:
        """A new number is placed between its neighbours, and never beyond them."""
        if (name, value) in self._log_factors:
            return self._log_factors[name, value]
        numbers = self._measured_numbers.get(name)
        if not numbers or not isinstance(value, int | float):
            return 0.0
        position = bisect.bisect(numbers, value)
        below = numbers[max(0, position - 1)]
        above = numbers[min(position, len(numbers) - 1)]
        weight = (value - below) / (above - below) if above > below else 0
        factor_below = math.exp(self._log_factors[name, below])
        factor_above = math.exp(self._log_factors[name, above])
        return math.log((1 - weight) * factor_below + weight * factor_above)
