"""Which point is compared with which."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import msgspec

from benchyard.analysis.data.labels import coordinates, group_name, varying_names
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.where import Where
from benchyard.errors import InputError, Place, shorten
from benchyard.model.plan import Plan, Point
from benchyard.text.values import spell

Key = frozenset[tuple[str, str]]
ONLY_NEW = "only in the new results"
_METRIC = "\0metric"


@dataclass(frozen=True, slots=True)
class Match:
    """`axes` are the names in which the two differ. `why` says why one of them is absent.

    A point that only the old results have stands as a `group` with no runs.
    """

    group: SampleGroup
    base: SampleGroup | None
    axes: tuple[str, ...] = ()
    why: str = ""

    @property
    def name(self) -> str:
        """What sets the point apart from its baseline, such as `tool=xz`."""
        return group_name(self.group, self.axes)

    @property
    def base_name(self) -> str:
        return group_name(self.base, self.axes) if self.base else ""


def key_of(group: SampleGroup, without: Collection[str] = (), **others: str) -> Key:
    values = coordinates(group) | others | {_METRIC: group.metric}
    return frozenset((name, spell(value)) for name, value in values.items() if name not in without)


class _Index:
    """Finds the groups with the same values; or else those that agree on the names that both have."""

    def __init__(self, entries: Iterable[tuple[Key, SampleGroup]]) -> None:
        self._shapes: dict[frozenset[str], list[tuple[Key, SampleGroup]]] = {}
        self._tables: dict[tuple[frozenset[str], frozenset[str]], dict[Key, list[SampleGroup]]] = {}
        for key, group in entries:
            self._shapes.setdefault(frozenset(dict(key)), []).append((key, group))

    def exact(self, key: Key) -> list[SampleGroup]:
        shape = frozenset(dict(key))
        return self._table(shape, shape).get(key, [])

    def near(self, key: Key) -> list[SampleGroup]:
        names = frozenset(dict(key))
        return [g for shape in self._shapes for g in self._table(shape, shape & names).get(_only(key, shape), [])]

    def _table(self, shape: frozenset[str], names: frozenset[str]) -> dict[Key, list[SampleGroup]]:
        if (shape, names) not in self._tables:
            table = self._tables[shape, names] = {}
            for key, group in self._shapes.get(shape, ()):
                table.setdefault(key if shape == names else _only(key, names), []).append(group)
        return self._tables[shape, names]


def _only(key: Key, names: Collection[str]) -> Key:
    return frozenset(item for item in key if item[0] in names)


def _rowless(group: SampleGroup) -> bool:
    """A table with no result has no rows either, so it misses every row of the other side."""
    return bool(group.info.by and group.info.by not in group.params and not group.samples)


def _as_row(group: SampleGroup, base: SampleGroup) -> SampleGroup:
    by = group.info.by or ""
    return msgspec.structs.replace(group, params=group.params | ({by: base.params[by]} if by in base.params else {}))


def _holds(test: Where | None, group: SampleGroup) -> bool:
    return not test or test(group.task, group.site, group.params)


def _bound_to(axes: Collection[str], groups: Sequence[SampleGroup]) -> set[str]:
    """The axes, and what must change with them: a site that one chooses, or the parameter that names it."""
    bound = set(axes)
    for name in {name for group in groups for name in group.params}:
        pairs = {(spell(group.params[name]), group.site) for group in groups if name in group.params}
        if "site" in axes and all(value == site for value, site in pairs):
            bound.add(name)
        elif name in axes and len(pairs) == len(dict(pairs)):
            bound.add("site")
    return bound


def _listed(groups: Sequence[SampleGroup]) -> str:
    names = varying_names(groups)
    return shorten("; ".join(group_name(group, names) for group in groups[:6]), 200) + "; ..." * (len(groups) > 6)


def to_baseline(groups: Sequence[SampleGroup], baseline: Where, where: Where | None) -> list[Match]:
    """`where` chooses the points to compare. It need not cover their baselines."""
    option = Place("--baseline")
    axes = tuple(sorted(baseline.names))
    chosen = [_holds(baseline, group) for group in groups]
    bases = [group for group, is_base in zip(groups, chosen, strict=True) if is_base]
    if not bases:
        raise baseline.unmet()
    free = _bound_to(axes, groups)
    index = _Index((key_of(base, free), base) for base in bases)
    tasks = {base.task for base in bases}
    matches = []
    for group, is_base in zip(groups, chosen, strict=True):
        if is_base or not _holds(where, group) or not (group.task in tasks or "task" in axes):
            continue
        key = key_of(group, free)
        found = (exact := index.exact(key)) or index.near(key)
        if found and _rowless(group):
            matches += [Match(_as_row(group, base), base, axes) for base in found]
            continue
        if len(found) > 1 and where:
            found = [base for base in found if _holds(where, base)] or found
        if len(found) > 1 and exact:
            raise InputError(f"it is ambiguous, as several points satisfy it: {_listed(found)}. Narrow it.", option)
        why = f"several baselines fit: {_listed(found)}" if found else "no baseline agrees on its other parameters"
        matches.append(Match(group, found[0], axes) if len(found) == 1 else Match(group, None, axes, why))
    if not matches:
        raise InputError(
            "only baselines are left, so there is nothing to compare. Narrow it, or widen --where.", option
        )
    if not any(match.base for match in matches):
        others = [name for name in varying_names([*bases, *(match.group for match in matches)]) if name not in axes]
        advice = f"Mention those that must differ too, from: {', '.join(others) or 'none'}."
        raise InputError(
            f"no point has just one baseline that agrees with it on the other parameters. {advice}", option
        )
    return matches


def _renamed(new: Iterable[str], old: Iterable[str]) -> dict[str, str]:
    """Where just one name has gone and just one has come, they are the same thing."""
    come = {*new} - (before := {*old})
    gone = before - {*new}
    return {come.pop(): gone.pop()} if len(come) == len(gone) == 1 else {}


def to_old(
    new: Sequence[SampleGroup], old: Sequence[SampleGroup], plans: tuple[Plan, Plan], where: Where | None
) -> list[Match]:
    """`plans` are the new and the old one. A point that is compared with nothing new is listed too."""
    sites = _renamed(*({point.site for point in plan.points} for plan in plans))
    tasks = _renamed(*([task.name for task in plan.tasks] for plan in plans))
    index = _Index((key_of(group), group) for group in old)
    keys = [key_of(g, site=sites.get(g.site, g.site), task=tasks.get(g.task, g.task)) for g in new]
    taken = {id(base) for key in keys for base in index.exact(key)}
    matches = []
    used = set[int]()
    for group, key in zip(new, keys, strict=True):
        found = index.exact(key) or [base for base in index.near(key) if id(base) not in taken]
        used.update(map(id, found) if len(found) == 1 or _rowless(group) else ())
        if found and _rowless(group):
            matches += [Match(_as_row(group, base), base) for base in found]
            continue
        why = f"several old points fit: {_listed(found)}" if found else ONLY_NEW
        matches.append(Match(group, found[0]) if len(found) == 1 else Match(group, None, why=why))
    new_sites, new_tasks = ({before: now for now, before in names.items()} for names in (sites, tasks))
    for base in (base for base in old if id(base) not in used):
        point = Point(0, new_sites.get(base.site, base.site), (), "", 0)
        absent = SampleGroup(point, new_tasks.get(base.task, base.task), base.params, base.metric, base.info, [], 0)
        matches.append(Match(absent, base, why="only in the old results"))
    return [match for match in matches if _holds(where, match.group)]
