"""x"""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchyard.analysis.comparisons.matching import Match, _bound_to, key_of
from benchyard.analysis.data.labels import varying_names
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.stats.summary import mean
from benchyard.model.plan import Plan
from benchyard.text.values import from_json


@dataclass(frozen=True)
class Ranking:
    """Points that differ only in `axes`, the best first."""

    axes: tuple[str, ...]
    groups: list[SampleGroup]

    def matches(self) -> Iterator[Match]:
        return (Match(group, self.groups[0], self.axes) for group in self.groups[1:])


def rankings(groups: Sequence[SampleGroup], plan: Plan) -> list[Ranking]:
    """With no baseline given: variants meet at each setting of the other parameters. Failing those, tasks meet."""
    found = [contest for block in _split(groups, lambda g: (g.task, g.metric)) for contest in _contests(block)]
    if not found:
        needed = {need.task for need in plan.needs}
        final = [group for group in groups if group.point.task not in needed]
        found = [_ranked(("task",), some) for some in _split(final, lambda g: key_of(g, ["task"])) if len(some) > 1]
    return found


def _split(groups: Iterable[SampleGroup], key: Callable[[SampleGroup], Hashable]) -> list[list[SampleGroup]]:
    parts: dict[Any, list[SampleGroup]] = {}
    for group in groups:
        parts.setdefault(key(group), []).append(group)
    return list(parts.values())


def _is_variant(values: Iterable[Mapping[str, Any]], name: str) -> bool:
    """Numbers are mostly sizes, which one does not choose between."""
    return any(type(value := from_json(each.get(name))) is bool or isinstance(value, str | tuple) for each in values)


def _contests(groups: Sequence[SampleGroup]) -> list[Ranking]:
    names = [name for name in varying_names(groups) if name != groups[0].info.by]
    variants = [name for name in names if _is_variant((group.params for group in groups), name)]
    for axes in (*((name,) for name in (*variants, *["site"] * ("site" in names))), tuple(names)):
        parts = _split(groups, functools.partial(key_of, without=_bound_to(axes, groups)))
        if axes and (len(axes) == len(names) or all(len(part) > 1 for part in parts)):
            return [_ranked(axes, part) for part in parts if len(part) > 1]
    return []


def _level(group: SampleGroup) -> float:
    """A group's place in a ranking, the best lowest. It is a geometric mean where it can be, as ratios are."""
    if not (values := group.values):
        return math.inf
    centre = math.exp(mean([math.log(value) for value in values])) if min(values) > 0 else mean(values)
    return -centre if group.info.better == "higher" else centre


def _ranked(axes: tuple[str, ...], groups: Sequence[SampleGroup]) -> Ranking:
    return Ranking(axes, sorted(groups, key=_level))
