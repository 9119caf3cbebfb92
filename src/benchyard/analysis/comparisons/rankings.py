"""Which points are compared when no baseline is given: variants of the same thing, each with the best of them."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from benchyard.analysis.comparisons.matching import Match, key_of, with_linked_names
from benchyard.analysis.data.labels import varying_names
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.stats.summary import mean
from benchyard.model.plan import Plan
from benchyard.text.values import from_json


@dataclass(frozen=True)
class Ranking:
    """Variants of the same thing, in order of merit."""

    axes: tuple[str, ...]  # the only names in which they differ
    groups: list[SampleGroup]  # the best first

    def matches(self) -> list[Match]:
        """Each of the others, with the best as its baseline."""
        return [Match(group, self.groups[0], self.axes) for group in self.groups[1:]]

    def led_by(self, best: SampleGroup) -> "Ranking":
        return Ranking(self.axes, [best, *(group for group in self.groups if group is not best)])


def rankings(groups: Sequence[SampleGroup], plan: Plan) -> list[Ranking]:
    """A ranking of the variants at each setting of the other parameters. With no variants, tasks are ranked."""
    found = []
    for same_task_and_metric in _split(groups, lambda group: (group.task, group.metric)):
        found += _rankings_of_variants(same_task_and_metric)
    if found:
        return found
    needed_tasks = {need.task for need in plan.needs}
    final = [group for group in groups if group.point.task not in needed_tasks]
    parts = _split(final, lambda group: key_of(group, without=["task"]))
    return [ranked(("task",), part) for part in parts if len(part) > 1]


def _rankings_of_variants(groups: Sequence[SampleGroup]) -> list[Ranking]:
    """Ranks along the first name that gives every point a rival, or else along all names together."""
    names = [name for name in varying_names(groups) if name != groups[0].info.by]
    if not names:
        return []
    candidates: list[tuple[str, ...]] = [(name,) for name in names if _is_variant(groups, name)]
    if "site" in names:
        candidates.append(("site",))
    candidates.append(tuple(names))
    for axes in candidates:
        parts = _split(groups, functools.partial(key_of, without=with_linked_names(axes, groups)))
        if len(axes) == len(names) or all(len(part) > 1 for part in parts):
            return [ranked(axes, part) for part in parts if len(part) > 1]
    return []


def _is_variant(groups: Iterable[SampleGroup], name: str) -> bool:
    """Whether a parameter names alternatives. Numbers are mostly sizes, which one does not choose between."""
    return any(isinstance(from_json(group.params.get(name)), bool | str | tuple) for group in groups)


def _split(groups: Iterable[SampleGroup], key: Callable[[SampleGroup], Hashable]) -> list[list[SampleGroup]]:
    parts: dict[Hashable, list[SampleGroup]] = {}
    for group in groups:
        parts.setdefault(key(group), []).append(group)
    return list(parts.values())


def ranked(axes: tuple[str, ...], groups: Sequence[SampleGroup]) -> Ranking:
    return Ranking(axes, sorted(groups, key=_cost))


def _cost(group: SampleGroup) -> float:
    """The lowest for the best group. It is a geometric mean where it can be, as ratios are."""
    values = group.values
    if not values:
        return math.inf
    centre = math.exp(mean([math.log(value) for value in values])) if min(values) > 0 else mean(values)
    return group.info.worse_sign * centre
