"""The parts of which the opening sentences are made: names of points, values, lists and leads."""

import math
from collections.abc import Collection, Iterable, Sequence

from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.data import bounds
from benchyard.analysis.data.labels import coordinates
from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.stats.summary import median
from benchyard.errors import shorten
from benchyard.text.units import readable
from benchyard.text.values import label, spell

ITEM = "  "  # begins a line that is an item under the line before it
_LONGEST_VALUE = 60
_CONTEXT = 15  # the characters of a long value that are kept before the place where it differs
_TIME_UNITS = ("s", "ms", "us", "µs", "ns")
_NOTICEABLE_GAP = math.log(1.15)  # between a ratio and that of the two medians
_NOTICEABLE_CHANGE = math.log(1.02)
MEDIANS_NOTE = "A ratio differs from that of the two medians, because it comes from all the runs, and they are noisy."


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    """Such as `a, b and c`."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}"


def best_title(metric: str, info: MetricInfo, has_own_speed: bool = False) -> str:
    """Such as `Fastest` or `Lowest bytes`. Beside a campaign's own time or rate, `Fastest` would be ambiguous."""
    if metric == "wall_s" and not has_own_speed:
        return "Fastest"
    return f"{'Highest' if info.better == 'higher' else 'Lowest'} {metric}"


def is_time_or_rate(info: MetricInfo) -> bool:
    unit = info.unit or ""
    return unit in _TIME_UNITS or unit.endswith("/s")


def point_name(group: SampleGroup, names: Collection[str], others: Sequence[SampleGroup]) -> str:
    """Such as `tool=xz level=9`. A long value keeps the part that tells it from those of `others`."""
    values = {}
    for name, value in coordinates(group).items():
        if name not in names or value is None:
            continue
        values[name] = spell(value)
        if len(values[name]) > _LONGEST_VALUE:
            values[name] = _shortened(values[name], (spell(other.params.get(name)) for other in others))
    return label(values).removeprefix("command=")


def _shortened(text: str, others: Iterable[str]) -> str:
    shared = max((_shared_length(text, other) for other in set(others) - {text}), default=0)
    if shared < _LONGEST_VALUE - _CONTEXT:
        return shorten(text, _LONGEST_VALUE)
    return f"{text[:_CONTEXT]}...{shorten(text[shared - _CONTEXT :], _LONGEST_VALUE - _CONTEXT)}"


def _shared_length(text: str, other: str) -> int:
    """How many characters two texts have in common at their start."""
    for position, (own, theirs) in enumerate(zip(text, other, strict=False)):
        if own != theirs:
            return position
    return min(len(text), len(other))


def median_of(group: SampleGroup) -> float:
    return median(group.values).value


def value_text(group: SampleGroup) -> str:
    """The median, with its unit."""
    return bounds.marked(readable(median_of(group), group.info.unit), group.bound)


def value_range(groups: Sequence[SampleGroup]) -> str:
    """Such as `1.2 ms to 3 s`, or the one value that all have."""
    lowest = value_text(min(groups, key=median_of))
    highest = value_text(max(groups, key=median_of))
    return lowest if lowest == highest else f"{lowest} to {highest}"


def disagrees_with_medians(comparison: Comparison) -> bool:
    """Whether a reader who divides the two medians would get another size or direction than the ratio's."""
    if not comparison.ratio or not comparison.base or comparison.margin is not None:
        return False
    own = median_of(comparison.group)
    other = median_of(comparison.base)
    if own <= 0 or other <= 0:
        return False
    of_medians = math.log(own) - math.log(other)
    of_runs = math.log(comparison.ratio)
    gap = abs(of_medians - of_runs)
    are_opposed = of_medians * of_runs < 0
    return gap > (_NOTICEABLE_CHANGE if are_opposed else _NOTICEABLE_GAP)


def size_text(comparison: Comparison, other: str, of_baseline: bool = False) -> str:
    """Such as `1.31 times faster than tool=xz`. It is said of the comparison's group, or else of its baseline."""
    size = comparison.size(of_baseline)
    return f"{size} as {other}" if size.endswith("the same") else f"{size} than {other}"


def difference_text(comparison: Comparison, other: str, of_baseline: bool = False) -> str:
    """Such as `1.31 times faster than tool=xz (95% interval 1.27 to 1.35)`, with as much certainty as there is."""
    text = size_text(comparison, other, of_baseline)
    if comparison.no_interval == "few":
        return text
    if comparison.no_interval == "steady":
        return f"{text}, in every run"
    if comparison.no_interval == "bounds":
        return f"at least {text}" if comparison.sign else f"{text}, but some values are only bounds"
    if comparison.sign:
        return f"{text} (95% interval {comparison.interval()})"
    return f"{comparison.allowed_range()} than {other} (95% interval)"
