"""Which point is compared with which: each with its baseline, or with the same point of older results."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from benchyard.analysis.data.labels import coordinates, group_name, varying_names
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.where import Where
from benchyard.errors import InputError, Place, shorten
from benchyard.model.plan import Plan, Point
from benchyard.text.values import spell

# A group's coordinates and its metric, as pairs of a name and a value.
Key = frozenset[tuple[str, str]]
_Names = frozenset[str]

ONLY_NEW = "only in the new results"
ONLY_OLD = "only in the old results"
_METRIC = "\0metric"  # no parameter can have this name
_MOST_LISTED = 6


@dataclass(frozen=True, slots=True)
class Match:
    """A group of samples, and the baseline that it is to be compared with."""

    group: SampleGroup  # for a point that only the old results have, a group with no runs
    base: SampleGroup | None
    axes: tuple[str, ...] = ()  # the names in which the two differ
    why_absent: str = ""  # why one of the two is absent

    @property
    def name(self) -> str:
        """What sets the point apart from its baseline, such as `tool=xz`."""
        return group_name(self.group, self.axes)

    @property
    def base_name(self) -> str:
        return group_name(self.base, self.axes) if self.base else ""

    @property
    def sides(self) -> list[SampleGroup]:
        """The group, and the baseline if there is one."""
        return [self.group, self.base] if self.base else [self.group]


def key_of(group: SampleGroup, without: Collection[str] = (), **replaced: str) -> Key:
    values = coordinates(group) | replaced | {_METRIC: group.metric}
    return frozenset((name, spell(value)) for name, value in values.items() if name not in without)


def with_linked_names(axes: Collection[str], groups: Sequence[SampleGroup]) -> set[str]:
    """The axes, and what must change with them: a site that one of them chooses, or the parameter that names it."""
    linked = set(axes)
    for name in {name for group in groups for name in group.params}:
        value_site_pairs = {(spell(group.params[name]), group.site) for group in groups if name in group.params}
        names_the_site = all(value == site for value, site in value_site_pairs)
        chooses_the_site = len(value_site_pairs) == len(dict(value_site_pairs))
        if "site" in axes and names_the_site:
            linked.add(name)
        elif name in axes and chooses_the_site:
            linked.add("site")
    return linked


class _GroupIndex:
    """Finds groups by their keys, which need not all have the same names."""

    def __init__(self, entries: Iterable[tuple[Key, SampleGroup]]) -> None:
        self._entries: dict[_Names, list[tuple[Key, SampleGroup]]] = {}
        self._lookups: dict[tuple[_Names, _Names], dict[Key, list[SampleGroup]]] = {}
        for key, group in entries:
            self._entries.setdefault(_names_in(key), []).append((key, group))

    def exact(self, key: Key) -> list[SampleGroup]:
        """The groups with the same names and values."""
        names = _names_in(key)
        return self._lookup(names, names).get(key, [])

    def agreeing(self, key: Key) -> list[SampleGroup]:
        """The groups that agree with the key on the names that both have."""
        names = _names_in(key)
        found = []
        for their_names in self._entries:
            found += self._lookup(their_names, their_names & names).get(_restricted(key, their_names), [])
        return found

    def _lookup(self, names: _Names, compared: _Names) -> dict[Key, list[SampleGroup]]:
        """The groups that have just these names, by the part of their key that is compared."""
        if (names, compared) not in self._lookups:
            lookup: dict[Key, list[SampleGroup]] = {}
            for key, group in self._entries.get(names, ()):
                part = key if names == compared else _restricted(key, compared)
                lookup.setdefault(part, []).append(group)
            self._lookups[names, compared] = lookup
        return self._lookups[names, compared]


def _names_in(key: Key) -> _Names:
    return frozenset(dict(key))


def _restricted(key: Key, names: Collection[str]) -> Key:
    return frozenset(item for item in key if item[0] in names)


def _is_table_without_rows(group: SampleGroup) -> bool:
    """A table with no result has no rows either, so it misses every row of the other side."""
    return bool(group.info.by and group.info.by not in group.params and not group.samples)


def _as_row_of(table: SampleGroup, base: SampleGroup) -> SampleGroup:
    """The table without rows, in the place of the baseline's row."""
    params = dict(table.params)
    if table.info.by in base.params:
        params[table.info.by] = base.params[table.info.by]
    return msgspec.structs.replace(table, params=params)


def _is_chosen(group: SampleGroup, where: Where | None) -> bool:
    return not where or where.holds_for(group)


def _listed(groups: Sequence[SampleGroup]) -> str:
    names = varying_names(groups)
    text = shorten("; ".join(group_name(group, names) for group in groups[:_MOST_LISTED]), 200)
    return f"{text}; ..." if len(groups) > _MOST_LISTED else text


def to_baseline(groups: Sequence[SampleGroup], baseline: Where, where: Where | None) -> list[Match]:
    """Each point with the one that satisfies `baseline` and agrees with it on everything else.

    `where` chooses the points to compare. It need not cover their baselines.
    """
    axes = tuple(sorted(baseline.names))
    bases = []
    others = []
    for group in groups:
        if baseline.holds_for(group):
            bases.append(group)
        else:
            others.append(group)
    if not bases:
        raise baseline.no_match_error()

    may_differ = with_linked_names(axes, groups)
    index = _GroupIndex((key_of(base, may_differ), base) for base in bases)
    tasks_with_a_base = {base.task for base in bases}
    matches = []
    for group in others:
        if _is_chosen(group, where) and (group.task in tasks_with_a_base or "task" in axes):
            matches += _baseline_matches(group, key_of(group, may_differ), index, axes, where)

    if not matches:
        raise _baseline_error("only baselines are left, so there is nothing to compare. Narrow it, or widen --where.")
    if not any(match.base for match in matches):
        varying = varying_names([*bases, *(match.group for match in matches)])
        unmentioned = ", ".join(name for name in varying if name not in axes) or "none"
        advice = f"Mention those that must differ too, from: {unmentioned}."
        raise _baseline_error(f"no point has just one baseline that agrees with it on the other parameters. {advice}")
    return matches


def _baseline_matches(
    group: SampleGroup, key: Key, index: _GroupIndex, axes: tuple[str, ...], where: Where | None
) -> list[Match]:
    """The group's match. A table without rows has one for each row of its baseline."""
    exact = index.exact(key)
    candidates = exact or index.agreeing(key)
    if not candidates:
        return [Match(group, None, axes, "no baseline agrees on its other parameters")]
    if _is_table_without_rows(group):
        return [Match(_as_row_of(group, base), base, axes) for base in candidates]
    if len(candidates) > 1 and where:
        candidates = [base for base in candidates if where.holds_for(base)] or candidates
    if len(candidates) == 1:
        return [Match(group, candidates[0], axes)]
    if exact:
        raise _baseline_error(f"it is ambiguous, as several points satisfy it: {_listed(candidates)}. Narrow it.")
    return [Match(group, None, axes, f"several baselines fit: {_listed(candidates)}")]


def _baseline_error(message: str) -> InputError:
    return InputError(message, Place("--baseline"))


def to_old(
    new: Sequence[SampleGroup], old: Sequence[SampleGroup], new_plan: Plan, old_plan: Plan, where: Where | None
) -> list[Match]:
    """Each new point with the same point of the old results. An old point that meets no new one is listed too."""
    old_site = _old_names({point.site for point in new_plan.points}, {point.site for point in old_plan.points})
    old_task = _old_names({task.name for task in new_plan.tasks}, {task.name for task in old_plan.tasks})
    index = _GroupIndex((key_of(group), group) for group in old)
    keys = [
        key_of(group, site=old_site.get(group.site, group.site), task=old_task.get(group.task, group.task))
        for group in new
    ]
    matched_exactly = {id(base) for key in keys for base in index.exact(key)}

    matches = []
    for group, key in zip(new, keys, strict=True):
        candidates = index.exact(key) or [base for base in index.agreeing(key) if id(base) not in matched_exactly]
        if not candidates:
            matches.append(Match(group, None, why_absent=ONLY_NEW))
        elif _is_table_without_rows(group):
            matches += [Match(_as_row_of(group, base), base) for base in candidates]
        elif len(candidates) == 1:
            matches.append(Match(group, candidates[0]))
        else:
            matches.append(Match(group, None, why_absent=f"several old points fit: {_listed(candidates)}"))

    matched = {id(match.base) for match in matches}
    new_site = {before: now for now, before in old_site.items()}
    new_task = {before: now for now, before in old_task.items()}
    matches += [_only_in_old(base, new_site, new_task) for base in old if id(base) not in matched]
    return [match for match in matches if _is_chosen(match.group, where) or _was_chosen(match, where)]


def _was_chosen(match: Match, where: Where | None) -> bool:
    """Whether the old values satisfy a `where` on metrics. Else a point could escape a gate by getting worse."""
    if not where or not where.metrics or not match.base:
        return False
    return where.holds_for(msgspec.structs.replace(match.group, passed=match.base.passed))


def _old_names(new: set[str], old: set[str]) -> dict[str, str]:
    """The old name by the new one. Where just one name has gone and just one has come, they are the same thing."""
    come = new - old
    gone = old - new
    return {come.pop(): gone.pop()} if len(come) == len(gone) == 1 else {}


def _only_in_old(base: SampleGroup, new_site: Mapping[str, str], new_task: Mapping[str, str]) -> Match:
    point = Point(0, new_site.get(base.site, base.site), (), "", 0)
    task = new_task.get(base.task, base.task)
    absent = SampleGroup(point, task, base.params, base.metric, base.info, samples=[], run_count=0)
    return Match(absent, base, why_absent=ONLY_OLD)
