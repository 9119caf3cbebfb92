"""The values that passed runs gave for a metric, point by point. All statistics and charts start here."""

import dataclasses
import statistics
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from benchyard.analysis.data import bounds
from benchyard.analysis.data.bounds import Bound
from benchyard.analysis.data.rows import View
from benchyard.errors import InputError, Place, shorten, unknown
from benchyard.model import monitors
from benchyard.model.plan import MEASURED, Plan, Point, RunSettings
from benchyard.model.records import Ended
from benchyard.text.values import from_json, read, spell, to_json

_LOWER_IS_BETTER = ("J", "W")


@dataclass(frozen=True)
class Kind:
    """What a metric is. One that is a table has a value for each value of `by`, which then acts as a parameter."""

    unit: str | None = None
    better: Literal["lower", "higher"] | None = None
    by: str | None = None


class Sample(msgspec.Struct, frozen=True, gc=False):
    """`repeat` is also the round in which the run was made."""

    value: float
    repeat: int
    run: Ended
    bound: Bound | None = None


class Group(msgspec.Struct, frozen=True, gc=False):
    """One metric at one point, or at one row of that point's table. `of` counts the point's runs, passed or not."""

    point: Point
    task: str
    params: dict[str, Any]
    metric: str
    kind: Kind
    samples: list[Sample]
    of: int
    passed: Sequence[Ended] = ()
    # The runs that ended without passing, skipped ones included.
    unpassed: Sequence[Ended] = ()

    @property
    def site(self) -> str:
        return self.point.site

    @property
    def values(self) -> list[float]:
        return [sample.value for sample in self.samples]

    @property
    def bound(self) -> Bound | None:
        return bounds.combined(sample.bound for sample in self.samples)

    @property
    def failed(self) -> list[Ended]:
        return [run for run in self.unpassed if run.status == "failed"]


def kinds_of(run_settings: RunSettings) -> dict[str, Kind]:
    """The metrics that the runs of one policy may have: what is always measured, their own, and their monitors'."""
    return {
        **{name: Kind(unit, "lower") for name, unit in MEASURED.items()},
        **{metric.name: Kind(metric.unit, metric.better, metric.by) for metric in run_settings.rules.metrics},
        **{
            name: Kind(unit, "lower" if unit in _LOWER_IS_BETTER else None)
            for name, unit in monitors.units(run_settings.monitors).items()
        },
    }


def kinds(plan: Plan) -> dict[str, Kind]:
    return {name: kind for run_settings in plan.run_settings for name, kind in kinds_of(run_settings).items()}


def headline(run_settings: RunSettings) -> list[str]:
    """The metrics worth showing unasked."""
    return [
        "wall_s",
        *(metric.name for metric in run_settings.rules.metrics),
        *monitors.headline(run_settings.monitors),
    ]


def directed(plan: Plan) -> list[str]:
    """The metrics to compare unasked: the campaign's own that have a direction, its energy, and `wall_s`."""
    names = [
        metric.name for run_settings in plan.run_settings for metric in run_settings.rules.metrics if metric.better
    ]
    if "energy_j" in kinds(plan):
        names.append("energy_j")
    return list(dict.fromkeys([*names, "wall_s"]))


def check_metrics(plan: Plan, names: Collection[str], option: str = "--metric") -> None:
    known = kinds(plan) if names else {}
    for name in names:
        if name not in known:
            raise InputError(unknown("metric", name, known), Place(option))


class Where:
    """An expression over `task`, `site` and parameters. What lacks one of its names does not satisfy it."""

    def __init__(self, plan: Plan, source: str, option: str = "--where") -> None:
        from benchyard.text.expressions import Expression

        if not isinstance(source, str):
            raise InputError('expected an expression as text, as in "n > 1".', Place(option))
        self._plan = plan
        self._expression = Expression(source, Place(option))
        self.names = frozenset("site" if name == "site.name" else name for name in self._expression.names)
        self._expression.check_names({*dimensions(plan), "site.name"})
        self._names_of = {task.name: task.names for task in plan.tasks}

    def __call__(self, task: str, site: str, params: Mapping[str, Any]) -> bool:
        scope = dict.fromkeys(self._names_of.get(task, ())) | {name: from_json(v) for name, v in params.items()}
        scope |= {"task": task, "site": site, "site.name": site}
        return self.names <= scope.keys() and bool(self._expression.evaluate(scope))

    def unmet(self) -> InputError:
        """For when no point satisfies it. It lists the values that its names do have."""
        plan = self._plan
        found = {name: dict[str, None]() for name in sorted(self.names)}
        for point in plan.points:
            values = {"task": plan.tasks[point.task].name, "site": point.site, **plan.params(point)}
            for name in found.keys() & values.keys():
                found[name][spell(values[name])] = None
        hints = [f"{name} is one of: {shorten(', '.join(values), 200)}" for name, values in found.items() if values]
        advice = "; ".join(hints) or "Check its values against `benchyard summary`"
        return InputError(f"no point satisfies it. {advice}.", self._expression.place)


def dimensions(plan: Plan) -> list[str]:
    """The names by which groups can differ."""
    keys = [metric.by for run_settings in plan.run_settings for metric in run_settings.rules.metrics if metric.by]
    return list(dict.fromkeys(["task", "site", *(name for task in plan.tasks for name in task.names), *keys]))


def site_is_told(columns: Mapping[str, Sequence[str | None]]) -> bool:
    """Whether a column of sites would add nothing: there is one, or a parameter names it, as in `site: ${{ name }}`."""
    sites = columns.get("site", ())
    return len(set(sites)) < 2 or any(texts == sites for name, texts in columns.items() if name != "site")


def passes(view: View, group: Group) -> str:
    """Such as `4 of 5`. A point that was never tried has not failed."""
    outcomes = () if group.passed else view.outcomes(group.point)
    statuses = [run.status if run else "pending" for run in outcomes]
    untried = (status for status in ("skipped", "pending") if 0 < statuses.count(status) == group.of)
    return next(untried, f"{len(group.passed)} of {group.of}")


def narrowed(view: View, where: Where | None) -> View:
    """The points that satisfy `where`; or, if it is about the rows of a table, those that have such a row."""
    if not where:
        return view
    plan = view.plan
    if where.names <= {"task", "site", *(name for task in plan.tasks for name in task.names)}:
        points = [p for p in view.points if where(plan.tasks[p.task].name, p.site, plan.params(p))]
    else:
        points = list({id(group.point): group.point for group in groups(view, where=where)}.values())
    if not points:
        raise where.unmet()
    return dataclasses.replace(view, points=points)


def groups(view: View, metrics: Collection[str] = (), where: Where | None = None) -> Iterator[Group]:
    """Of these metrics; or of all, but for optional and monitors' metrics that no run of the point has."""
    plan = view.plan
    wanted = dict[int, list[tuple[str, Kind, bool]]]()
    check_metrics(plan, metrics)
    for point in view.points:
        if point.run_settings not in wanted:
            run_settings = plan.settings_of(point)
            known = kinds_of(run_settings)
            spare = {
                *monitors.units(run_settings.monitors),
                *(each.name for each in run_settings.rules.metrics if each.optional),
            }
            names = [name for name in metrics or known if name in known]
            wanted[point.run_settings] = [(name, known[name], not metrics and name in spare) for name in names]
        task = plan.tasks[point.task].name
        params = plan.params(point)
        outcomes = view.outcomes(point)
        passed = [(repeat, run) for repeat, run in enumerate(outcomes, 1) if run and run.status == "passed"]
        runs = [run for _, run in passed]
        unpassed = [run for run in outcomes if run and run.status != "passed"]
        inexact = {run.id: bounds.of_run(plan, point, run) for run in runs if run.bounds}
        for name, kind, optional in wanted[point.run_settings]:
            for row, samples in _rows(name, kind, passed, inexact):
                if (samples or not optional) and (not where or where(task, point.site, params | row)):
                    yield Group(point, task, params | row, name, kind, samples, len(outcomes), runs, unpassed)


def chosen(view: View, metrics: Collection[str], where: str | None, by: Sequence[str] = ()) -> tuple[View, list[Group]]:
    """What --metric, --where and --by ask for."""
    test = None if where is None else Where(view.plan, where)
    view = narrowed(view, test)
    found = list(groups(view, metrics, test))
    return view, _pooled(view, found, by) if by else found


def _pooled(view: View, separate: Sequence[Group], by: Sequence[str]) -> list[Group]:
    """Tasks and the rows of a table stay apart."""
    known = [*dimensions(view.plan), "host"]
    names = [name.strip() for listed in by for name in listed.split(",")]
    for name in (name for name in names if name not in known):
        raise InputError(unknown("name", name, known), Place("--by"))
    pools: dict[str, list[Group]] = {}
    for group in (part for whole in separate for part in (_by_host(view, whole) if "host" in names else [whole])):
        params = {name: group.params[name] for name in (*names, group.kind.by) if name in group.params}
        key = repr([group.task, "site" in names and group.site, params, group.metric])
        pools.setdefault(key, []).append(msgspec.structs.replace(group, params=params))
    return [
        msgspec.structs.replace(
            parts[0],
            point=msgspec.structs.replace(parts[0].point, site=",".join(dict.fromkeys(part.site for part in parts))),
            samples=[sample for part in parts for sample in part.samples],
            of=sum(part.of for part in parts),
            passed=[run for part in parts for run in part.passed],
            unpassed=[run for part in parts for run in part.unpassed],
        )
        for parts in pools.values()
    ]


def _by_host(view: View, group: Group) -> Iterator[Group]:
    if group.kind.by == "host":
        yield group
        return
    for hosts, count in Counter(run.hosts for run in view.outcomes(group.point) if run and run.hosts).items():
        yield msgspec.structs.replace(
            group,
            params=group.params | {"host": ",".join(hosts)},
            samples=[sample for sample in group.samples if sample.run.hosts == hosts],
            of=count,
            passed=[run for run in group.passed if run.hosts == hosts],
            unpassed=[run for run in group.unpassed if run.hosts == hosts],
        )


def _rows(
    name: str, kind: Kind, passed: Sequence[tuple[int, Ended]], inexact: Mapping[str, Mapping[str, Bound]]
) -> list[tuple[dict[str, Any], list[Sample]]]:
    """`inexact` has the bounds of the runs that have any, by their ids."""
    rows: dict[str | None, list[Sample]] = {}
    for repeat, run in passed:
        stored = run.metrics.get(name)
        bound = inexact[run.id].get(name) if run.bounds else None
        for key, found in stored.items() if isinstance(stored, dict) else [(None, stored)]:
            if (value := single(found)) is not None:
                rows.setdefault(key, []).append(Sample(value, repeat, run, bound))
    return [
        ({kind.by: to_json(read(key))} if kind.by and key is not None else {}, samples)
        for key, samples in (rows or {None: []}).items()
    ]


def single(value: Any) -> float | None:
    """A run that gave a list of values counts once, with their mean. A table has no one value."""
    if isinstance(value, list):
        finite = [item for item in value if item is not None]
        return mean(finite) if finite else None
    return None if isinstance(value, dict) else value


def mean(values: Sequence[float]) -> float:
    if len(values) == 1 or min(values) == max(values):
        return values[0]
    try:
        return statistics.fmean(values)
    except OverflowError:
        return statistics.mean(values)
