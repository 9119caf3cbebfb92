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
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.stats.summary import Median, legend, median
from benchyard.errors import shorten
from benchyard.text.printable import printable
from benchyard.text.units import counted, readable, with_interval
from benchyard.text.values import Spelled, from_json, label, read, spell

Labels = dict[str, str]

_WORKERS = re.compile(
    r"(?i)(\w+_)?(np|n?(node|rank|thread|proc|processe|cpu|core|gpu|worker|host|job|task)s)(_per_\w+)?"
)
_MOST_BINS = 40
_MOST_FAILING_NAMED = 20


@dataclass(frozen=True, slots=True)
class ChartPoint:
    """A point with no result has no `middle`, and one with a single value has no interval."""

    labels: Labels
    middle: float | None
    low: float | None = None
    high: float | None = None
    group: SampleGroup | None = None
    bound: Bound | None = None
    # Set where the figures are a point's own, and not derived from those of several.
    median: Median | None = None

    @property
    def is_range(self) -> bool:
        return bool(self.median and self.median.is_range)


@dataclass(frozen=True)
class Quantity:
    """`key` is what tells the rows of a table apart. `failures` says which points had failed runs."""

    name: str
    estimates: Sequence[ChartPoint]
    unit: str | None = None
    better: str | None = None
    key: str | None = None
    failures: str = ""

    @property
    def middles(self) -> list[float]:
        return [each.middle for each in self.estimates if each.middle is not None]

    def text(self, each: ChartPoint) -> str:
        if each.middle is None:
            return "no result"
        if each.low is None or each.high is None:
            return bounds.marked(readable(each.middle, self.unit), each.bound)
        text = with_interval(each.middle, each.low, each.high, self.unit, is_range=each.is_range)
        return bounds.marked(text, each.bound)


def note_on(quantities: Iterable[Quantity]) -> str:
    """What the figures of these quantities are, and what their marks mean."""
    estimates = [each for quantity in quantities for each in quantity.estimates]
    text = legend(each.median for each in estimates if each.median) or "One run a point, so no intervals."
    return with_bounds_note(text, estimates)


def with_bounds_note(text: str, estimates: Iterable[ChartPoint]) -> str:
    return f"{text} {bounds.NOTE}" if any(each.bound for each in estimates) else text


def counts_workers(name: str) -> bool:
    return bool(_WORKERS.fullmatch(name))


def labels_of(group: SampleGroup) -> Labels:
    params = {name: spell(from_json(value)) for name, value in group.params.items()}
    return {"task": group.task, **params, "site": group.site}


def measured(groups: Sequence[SampleGroup]) -> Quantity:
    """The medians of one metric, each with its interval, or the range of too few runs."""
    kind = groups[0].info
    estimates = []
    for group in groups:
        if group.samples:
            middle = median(group.values)
            low, high = (middle.low, middle.high) if middle.runs > 1 else (None, None)
            estimates.append(ChartPoint(labels_of(group), middle.value, low, high, group, group.bound, middle))
        elif not group.info.by:
            estimates.append(ChartPoint(labels_of(group), None, group=group))
    return Quantity(groups[0].metric, estimates, kind.unit, kind.better, kind.by, failures_note(groups))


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
        name = shorten(group_name(group, names), 80)
        parts.append(f"{name}: {passed_runs(group)}" if name else passed_runs(group))
    if others := failing[_MOST_FAILING_NAMED:]:
        parts.append(f"runs also failed at {counted(len(others), 'other point')}")
    return printable(f"Failed runs are left out. {'; '.join(parts)}.")


@dataclass(frozen=True)
class Axis:
    """One or more names. Where the first is a number by which points can be placed, `numbers` has it for each level."""

    names: tuple[str, ...]
    levels: list[str]
    numbers: list[float] | None = None

    @property
    def title(self) -> str:
        return ", ".join(self.names)

    @property
    def has_order(self) -> bool:
        """Whether a line may join its points. Seeds are numbers, but have no order."""
        return bool(self.numbers) and "seed" not in self.names[0].lower()

    @property
    def counts_workers(self) -> bool:
        """With anything else growing beside them, such as the problem's size, there is no speed-up to speak of."""
        return bool(self.numbers) and min(self.numbers or ()) > 0 and all(map(_WORKERS.fullmatch, self.names))

    def level(self, labels: Labels) -> str:
        return _level(self.names, labels)


def level_of(name: str, text: str) -> str:
    return _level([name], {name: text})


def _level(names: Sequence[str], labels: Labels) -> str:
    text = labels.get(names[0], "")
    # Vega keeps values as the keys of plain JavaScript objects, where some words are taken.
    if len(names) == 1 and text.strip() == text and text.isprintable() and text and text not in _TAKEN:
        return text
    return printable(label({name: labels[name] for name in names if name in labels})) or f"no {names[0]}"


_TAKEN = {
    *("constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString", "toString"),
    *("valueOf", "__proto__", "__defineGetter__", "__defineSetter__", "__lookupGetter__", "__lookupSetter__"),
}


def axis(quantity: Quantity, names: Iterable[str], ordered: bool = True) -> Axis:
    """Numbers are put in their order, if `ordered`. Other values keep that of the campaign."""
    names = tuple(dict.fromkeys(names))
    firsts = {_level(names, each.labels): each.labels for each in quantity.estimates}
    columns = [_numbers([labels.get(name, "") for labels in firsts.values()]) for name in names]
    numbers = columns[0]
    if not ordered or not numbers or len(set(numbers)) < len(numbers) or None in columns:
        return Axis(names, list(firsts))
    order = sorted(range(len(numbers)), key=numbers.__getitem__)
    if not all(_is_monotone([column[at] for at in order]) for column in columns if column):
        return Axis(names, list(firsts))
    levels = list(firsts)
    return Axis(names, [levels[at] for at in order], sorted(numbers))


def _numbers(texts: Sequence[str]) -> list[float] | None:
    values = [read(text) for text in texts]
    numbers = [float(value) for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    # 3.9, 3.10, 3.11 are versions.
    versions = any(isinstance(value, Spelled) and re.fullmatch(r"\d+\.\d+0", str(value)) for value in values)
    return None if len(numbers) < len(values) or (versions and not _is_monotone(numbers)) else numbers


def _is_monotone(numbers: list[float]) -> bool:
    return sorted(numbers) in (numbers, numbers[::-1])


def varying(quantity: Quantity, placed: Collection[str | None] = ()) -> list[Axis]:
    """The axes along which the points differ, but for those of `placed`. Names that only vary together make one."""
    found: dict[tuple[int, ...], list[str]] = {}
    for name in dict.fromkeys(name for each in quantity.estimates for name in each.labels):
        seen: dict[str | None, int] = {}
        pattern = tuple(seen.setdefault(each.labels.get(name), len(seen)) for each in quantity.estimates)
        if len(seen) > 1:
            found.setdefault(pattern, []).append(name)
    # So do counts that go in steps, as 1 x 1, 1 x 8 and 2 x 8 do.
    counts = [pattern for pattern, names in found.items() if _WORKERS.fullmatch(names[0])]
    if len(counts) == 2 and len(set(zip(*counts, strict=True))) <= max(counts[0]) + max(counts[1]) + 1:
        found[counts[0]] += found.pop(counts[1])
    free = [names for names in found.values() if not any(name in placed for name in names)]
    for names in (names for names in free if "site" in names):
        if site_is_redundant({name: [each.labels.get(name) for each in quantity.estimates] for name in names}):
            names.remove("site")
    return [axis(quantity, sorted(names, key=lambda name: not _WORKERS.fullmatch(name))) for names in free]


def spread(quantity: Quantity, along: Axis) -> Quantity:
    """For each value of one parameter, the median and the middle 80% of its points. Many numbers are put in bins."""
    by_level: dict[str, list[ChartPoint]] = {level: [] for level in along.levels}
    for each in quantity.estimates:
        by_level[along.level(each.labels)].append(each)
    size = math.ceil(len(by_level) / _MOST_BINS) if along.numbers else 1
    members = [*by_level.values()]
    estimates = []
    for start in range(0, len(members), size):
        points = list(itertools.chain(*members[start : start + size]))
        labels = {name: text for name, text in points[len(points) // 2].labels.items() if name in along.names}
        if middles := [each.middle for each in points if each.middle is not None]:
            tenths = statistics.quantiles(middles, n=10, method="inclusive") if middles[1:] else middles
            bound = bounds.combined(each.bound for each in points)
            estimates.append(ChartPoint(labels, statistics.median(middles), tenths[0], tenths[-1], bound=bound))
    return dataclasses.replace(quantity, estimates=estimates)


def extremes(quantity: Quantity, count: int) -> Quantity:
    """The best points and the worst."""
    known = [each for each in quantity.estimates if each.middle is not None]
    known.sort(key=lambda each: each.middle or 0, reverse=quantity.better == "higher")
    return dataclasses.replace(quantity, estimates=known[:count] + known[count:][-count:])
