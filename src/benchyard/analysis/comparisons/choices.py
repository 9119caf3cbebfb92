"""The rankings behind the answer: all that one can choose between, for each workload by itself.

The smallest problem is always solved first, so a parameter that sets the work is no choice.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from benchyard.analysis.comparisons.rankings import Ranking, ranked
from benchyard.analysis.data.labels import varying_names
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.stats.summary import median
from benchyard.text.values import spell

_WORKLOAD_NAME = re.compile(
    r"n|size|length|lines|rows|bytes|count|items|elements|limit|steps|iterations"
    r"|problem|workload|benchmark|test|case|input|file|dataset|query|op|operation"
    r"|(problem|input|data|file|message|msg|matrix|array|grid)_?(size|bytes)",
    re.IGNORECASE,
)
# Levels, and counts of threads or nodes, mostly stay below this. Sizes mostly reach it.
_LARGE_VALUE = 1000
_LEAST_SLOWDOWN = 2


def workload_names(times: Sequence[SampleGroup]) -> list[str]:
    """The parameters that vary and seem to set the work. `times` are the groups of `wall_s` of one task."""
    names = varying_names(times)
    return [name for name in names if _WORKLOAD_NAME.fullmatch(name) or _grows_like_a_size(name, times)]


def _grows_like_a_size(name: str, times: Sequence[SampleGroup]) -> bool:
    """Whether it is a number that gets large, and the runs take longer with each step."""
    values = [group.params.get(name) for group in times]
    numbers = [value for value in values if isinstance(value, int | float)]
    if len(numbers) < len(values) or max(numbers) < _LARGE_VALUE:
        return False
    times_by_value: dict[float, list[float]] = defaultdict(list)
    for number, group in zip(numbers, times, strict=True):
        if group.samples:
            times_by_value[number] += group.values
    if len(times_by_value) < 2:
        return False
    medians = [median(times_by_value[value]).value for value in sorted(times_by_value)]
    return medians == sorted(medians) and medians[-1] > _LEAST_SLOWDOWN * medians[0]


def rankings_of_choices(groups: Sequence[SampleGroup], workloads: Collection[str]) -> list[Ranking]:
    """A ranking for each workload and each row of a table. The groups are those of one task and metric.

    Where the points differ only in their workload, they are ranked all the same.
    """
    names = varying_names(groups)
    row_keys = [name for name in names if name == groups[0].info.by]
    fixed_names = [name for name in names if name in workloads or name in row_keys]
    return _rankings(groups, names, fixed_names) or _rankings(groups, names, row_keys)


def _rankings(groups: Sequence[SampleGroup], names: Sequence[str], fixed_names: Sequence[str]) -> list[Ranking]:
    """The rankings in which two or more points have a result."""
    axes = tuple(name for name in names if name not in fixed_names)
    parts = defaultdict(list)
    for group in groups:
        if group.samples:
            parts[tuple(spell(group.params.get(name)) for name in fixed_names)].append(group)
    return [ranked(axes, part) for part in parts.values() if len(part) > 1]
