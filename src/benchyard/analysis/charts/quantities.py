"""What a chart shows: a figure for each point, and the axes along which the points differ."""

import dataclasses
import itertools
import math
import re
import statistics
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from benchyard.analysis.data import bounds
from benchyard.analysis.data.bounds import Bound
from benchyard.analysis.data.labels import group_name, site_is_redundant, varying_names
from benchyard.analysis.data.revisions import describe
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.stats.summary import Median, legend, median
from benchyard.errors import shorten
from benchyard.model.plan import Plan, Point
from benchyard.text.printable import printable
from benchyard.text.units import counted, readable, with_interval
from benchyard.text.values import Spelled, from_json, label, read, spell

# A point's task, parameters and site, as text.
Labels = dict[str, str]

_WORKER_COUNT = re.compile(
    r"(?i)(\w+_)?(np|n?(node|rank|thread|proc|processe|cpu|core|gpu|worker|host|job|task)s)(_per_\w+)?"
)
# Vega keeps values as the keys of plain JavaScript objects, where these words are taken.
_JAVASCRIPT_PROPERTIES = {
    *("constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString", "toString"),
    *("valueOf", "__proto__", "__defineGetter__", "__defineSetter__", "__lookupGetter__", "__lookupSetter__"),
}
_MOST_BINS = 40
_SUBJECT_LETTERS = 36
_MOST_FAILING_NAMED = 20


@dataclass(frozen=True, slots=True)
class ChartPoint:
    """The figure that one mark of a chart shows."""

    labels: Labels
    middle: float | None  # None for a point with no result
    low: float | None = None  # None for a single value
    high: float | None = None
    group: SampleGroup | None = None
    bound: Bound | None = None
    median: Median | None = None  # set where the figures are a point's own, and not derived from those of several
    predicted: bool = False  # by a law, and not measured

    @property
    def is_range(self) -> bool:
        return bool(self.median and self.median.is_range)


@dataclass(frozen=True)
class Quantity:
    """A metric, or something derived from one, at each point of a chart."""

    name: str
    points: Sequence[ChartPoint]
    unit: str | None = None
    better: str | None = None
    row_key: str | None = None  # for a table, the name that tells its rows apart
    failures: str = ""  # says which points had failed runs
    git_names: Collection[str] = ()  # of its parameters whose values are revisions

    @property
    def with_values(self) -> list[ChartPoint]:
        return [point for point in self.points if point.middle is not None]

    @property
    def middles(self) -> list[float]:
        return [point.middle for point in self.points if point.middle is not None]

    def text(self, point: ChartPoint) -> str:
        """The point's figure with its unit and its interval."""
        if point.middle is None:
            return "no result"
        if point.low is None or point.high is None:
            text = readable(point.middle, self.unit)
        else:
            text = with_interval(point.middle, point.low, point.high, self.unit, is_range=point.is_range)
        return f"predicted {text}" if point.predicted else bounds.marked(text, point.bound)


def labels_of(group: SampleGroup) -> Labels:
    """A revision is followed by its commit's date and subject. So a short id is never taken for a number, either."""
    params = {name: spell(from_json(value)) for name, value in group.params.items()}
    for name, revision in group.revisions.items():
        params[name] += f" {describe(revision, _SUBJECT_LETTERS)}"
    return {"task": group.task, **params, "site": group.site}


def point_labels(plan: Plan, point: Point) -> Labels:
    """With the bare value of each parameter."""
    params = {name: spell(from_json(value)) for name, value in plan.params(point).items()}
    return {"task": plan.tasks[point.task].name, **params, "site": point.site}


def measured(groups: Sequence[SampleGroup]) -> Quantity:
    """The medians of one metric, each with its interval, or the range of too few runs."""
    points = []
    for group in groups:
        if group.samples:
            middle = median(group.values)
            low, high = (middle.low, middle.high) if middle.runs > 1 else (None, None)
            points.append(ChartPoint(labels_of(group), middle.value, low, high, group, group.bound, middle))
        elif not group.info.by:
            points.append(ChartPoint(labels_of(group), None, group=group))
    info = groups[0].info
    return Quantity(groups[0].metric, points, info.unit, info.better, info.by, failures_note(groups), git_names(groups))


def git_names(groups: Iterable[SampleGroup]) -> set[str]:
    return {name for group in groups for name in group.revisions}


def extremes(quantity: Quantity, count: int) -> Quantity:
    """So many of the best points, and then of the worst."""
    ranked = sorted(quantity.with_values, key=lambda point: point.middle or 0, reverse=quantity.better == "higher")
    best = ranked[:count]
    worst = ranked[count:][-count:]
    return dataclasses.replace(quantity, points=best + worst)


# Notes on a chart


def note_on(quantities: Iterable[Quantity]) -> str:
    """What the figures of these quantities are, and what their marks mean."""
    points = [point for quantity in quantities for point in quantity.points]
    text = legend(point.median for point in points if point.median) or "One run a point, so no intervals."
    return with_bounds_note(text, points)


def with_bounds_note(text: str, points: Iterable[ChartPoint]) -> str:
    return f"{text} {bounds.NOTE}" if any(point.bound for point in points) else text


def passed_runs(group: SampleGroup) -> str:
    return f"{len(group.passed):,} of {group.run_count:,} passed"


def failures_note(groups: Sequence[SampleGroup]) -> str:
    """Such as `Failed runs are left out. v=b: 3 of 8 passed.` It is empty if none failed."""
    failing = list({id(group.point): group for group in groups if group.failed}.values())
    if not failing:
        return ""
    names = [name for name in varying_names(groups) if name != groups[0].info.by]
    parts = []
    for group in failing[:_MOST_FAILING_NAMED]:
        name = shorten(group_name(group, names), 200)
        parts.append(f"{name}: {passed_runs(group)}" if name else passed_runs(group))
    if unnamed := failing[_MOST_FAILING_NAMED:]:
        parts.append(f"runs also failed at {counted(len(unnamed), 'other point')}")
    return printable(f"Failed runs are left out. {'; '.join(dict.fromkeys(parts))}.")


# Axes


@dataclass(frozen=True)
class Axis:
    """A way in which points differ: by one name, or by several that vary together."""

    names: tuple[str, ...]
    levels: list[str]  # the distinct values, as they are shown
    numbers: list[float] | None = None  # for each level, the first name's value, if points can be placed by it
    has_commits: bool = False  # whether its levels are revisions, which have long labels

    @property
    def title(self) -> str:
        return ", ".join(self.names)

    @property
    def has_order(self) -> bool:
        """Whether a line may join its points. Seeds are numbers, but have no order."""
        return bool(self.numbers) and "seed" not in self.names[0].lower()

    @property
    def counts_workers(self) -> bool:
        """Whether all its names count workers. If the problem's size grows beside them, there is no speed-up."""
        return bool(self.numbers) and min(self.numbers or ()) > 0 and all(map(is_worker_count, self.names))

    def level(self, labels: Labels) -> str:
        return _level(self.names, labels)


def is_worker_count(name: str) -> bool:
    """Whether a parameter's name, such as `ranks` or `omp_threads`, says that it counts workers."""
    return bool(_WORKER_COUNT.fullmatch(name))


def level_of(name: str, text: str) -> str:
    """One name's value, as a chart can show it."""
    return _level([name], {name: text})


def _level(names: Sequence[str], labels: Labels) -> str:
    """A bare value where that is safe to show, and otherwise `name=value`."""
    text = labels.get(names[0], "")
    if len(names) == 1 and text and text.strip() == text and text.isprintable() and text not in _JAVASCRIPT_PROPERTIES:
        return text
    return printable(label({name: labels[name] for name in names if name in labels})) or f"no {names[0]}"


def make_axis(quantity: Quantity, names: Iterable[str], ordered: bool = True) -> Axis:
    """The axis of these names. Numbers are put in their order, if `ordered`. Other values keep that of the campaign."""
    names = tuple(dict.fromkeys(names))
    labels_by_level = {_level(names, point.labels): point.labels for point in quantity.points}
    levels = list(labels_by_level)
    columns = [_as_numbers([labels.get(name, "") for labels in labels_by_level.values()]) for name in names]
    numbers = columns[0]
    if not ordered or not numbers or len(set(numbers)) < len(numbers):
        return Axis(names, levels, has_commits=len(names) == 1 and names[0] in quantity.git_names)
    order = sorted(range(len(numbers)), key=numbers.__getitem__)
    for column in columns:
        if column is None or not _is_monotone([column[position] for position in order]):
            return Axis(names, levels)
    return Axis(names, [levels[position] for position in order], sorted(numbers))


def _as_numbers(texts: Sequence[str]) -> list[float] | None:
    """None unless all are numbers. 3.9, 3.10, 3.11 are versions."""
    values = [read(text) for text in texts]
    numbers = [float(value) for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    if len(numbers) < len(values):
        return None
    has_trailing_zero = any(isinstance(value, Spelled) and re.fullmatch(r"\d+\.\d+0", str(value)) for value in values)
    return None if has_trailing_zero and not _is_monotone(numbers) else numbers


def _is_monotone(numbers: list[float]) -> bool:
    return sorted(numbers) in (numbers, numbers[::-1])


def varying_axes(quantity: Quantity, placed: Collection[str | None] = ()) -> list[Axis]:
    """The axes along which the points differ, but for those that have a name in `placed`."""
    axes = []
    for names in _names_that_vary_together(quantity):
        if any(name in placed for name in names):
            continue
        if "site" in names:
            columns = {name: [point.labels.get(name) for point in quantity.points] for name in names}
            if site_is_redundant(columns):
                names.remove("site")
        axes.append(make_axis(quantity, sorted(names, key=lambda name: not is_worker_count(name))))
    return axes


def _names_that_vary_together(quantity: Quantity) -> list[list[str]]:
    # A name's pattern numbers its values in the order in which they appear: a, a, b, a gives 0, 0, 1, 0.
    names_by_pattern: dict[tuple[int, ...], list[str]] = {}
    for name in dict.fromkeys(name for point in quantity.points for name in point.labels):
        numbering: dict[str | None, int] = {}
        pattern = tuple(numbering.setdefault(point.labels.get(name), len(numbering)) for point in quantity.points)
        if len(numbering) > 1:
            names_by_pattern.setdefault(pattern, []).append(name)
    # Two counts of workers that go in steps, as 1 x 1, 1 x 8 and 2 x 8 do, also make one axis.
    of_counts = [pattern for pattern, names in names_by_pattern.items() if is_worker_count(names[0])]
    if len(of_counts) == 2:
        first, second = of_counts
        combinations = set(zip(first, second, strict=True))
        if len(combinations) <= max(first) + max(second) + 1:
            names_by_pattern[first] += names_by_pattern.pop(second)
    return list(names_by_pattern.values())


def spread(quantity: Quantity, axis: Axis) -> Quantity:
    """For each level of one axis, the median and the middle 80% of its points. Many numbers are put in bins."""
    by_level: dict[str, list[ChartPoint]] = {level: [] for level in axis.levels}
    for point in quantity.points:
        by_level[axis.level(point.labels)].append(point)
    points_of_levels = list(by_level.values())
    levels_per_bin = math.ceil(len(by_level) / _MOST_BINS) if axis.numbers else 1
    bins = []
    for start in range(0, len(points_of_levels), levels_per_bin):
        points = list(itertools.chain(*points_of_levels[start : start + levels_per_bin]))
        middles = [point.middle for point in points if point.middle is not None]
        if not middles:
            continue
        labels = {name: text for name, text in points[len(points) // 2].labels.items() if name in axis.names}
        deciles = statistics.quantiles(middles, n=10, method="inclusive") if len(middles) > 1 else middles
        bound = bounds.combined(point.bound for point in points)
        bins.append(ChartPoint(labels, statistics.median(middles), deciles[0], deciles[-1], bound=bound))
    return dataclasses.replace(quantity, points=bins)
