"""x"""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import msgspec

from benchyard.analysis.data import bounds
from benchyard.analysis.data.metric_info import MetricInfo, check_metrics, metric_infos_of
from benchyard.analysis.data.samples import SampleGroup, _rows
from benchyard.analysis.data.view import ResultsView, Row
from benchyard.analysis.data.where import Where, dimension_names
from benchyard.analysis.stats.summary import describe
from benchyard.errors import InputError, Place, unknown
from benchyard.model import monitors


def passed_text(view: ResultsView, group: SampleGroup) -> str:
    """Such as `4 of 5`. A point that was never tried has not failed."""
    outcomes = () if group.passed else view.outcomes(group.point)
    statuses = [run.status if run else "pending" for run in outcomes]
    untried = (status for status in ("skipped", "pending") if 0 < statuses.count(status) == group.run_count)
    return next(untried, f"{len(group.passed)} of {group.run_count}")


def narrowed(view: ResultsView, where: Where | None) -> ResultsView:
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


def groups(view: ResultsView, metrics: Collection[str] = (), where: Where | None = None) -> Iterator[SampleGroup]:
    """Of these metrics; or of all, but for optional and monitors' metrics that no run of the point has."""
    plan = view.plan
    wanted = dict[int, list[tuple[str, MetricInfo, bool]]]()
    check_metrics(plan, metrics)
    for point in view.points:
        if point.run_settings not in wanted:
            run_settings = plan.settings_of(point)
            known = metric_infos_of(run_settings)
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
                    yield SampleGroup(point, task, params | row, name, kind, samples, len(outcomes), runs, unpassed)


def select(
    view: ResultsView, metrics: Collection[str], where: str | None, by: Sequence[str] = ()
) -> tuple[ResultsView, list[SampleGroup]]:
    """What --metric, --where and --by ask for."""
    test = None if where is None else Where(view.plan, where)
    view = narrowed(view, test)
    found = list(groups(view, metrics, test))
    return view, _pooled(view, found, by) if by else found


def _pooled(view: ResultsView, separate: Sequence[SampleGroup], by: Sequence[str]) -> list[SampleGroup]:
    """Tasks and the rows of a table stay apart."""
    known = [*dimension_names(view.plan), "host"]
    names = [name.strip() for listed in by for name in listed.split(",")]
    for name in (name for name in names if name not in known):
        raise InputError(unknown("name", name, known), Place("--by"))
    pools: dict[str, list[SampleGroup]] = {}
    for group in (part for whole in separate for part in (_by_host(view, whole) if "host" in names else [whole])):
        params = {name: group.params[name] for name in (*names, group.info.by) if name in group.params}
        key = repr([group.task, "site" in names and group.site, params, group.metric])
        pools.setdefault(key, []).append(msgspec.structs.replace(group, params=params))
    return [
        msgspec.structs.replace(
            parts[0],
            point=msgspec.structs.replace(parts[0].point, site=",".join(dict.fromkeys(part.site for part in parts))),
            samples=[sample for part in parts for sample in part.samples],
            run_count=sum(part.run_count for part in parts),
            passed=[run for part in parts for run in part.passed],
            unpassed=[run for part in parts for run in part.unpassed],
        )
        for parts in pools.values()
    ]


def _by_host(view: ResultsView, group: SampleGroup) -> Iterator[SampleGroup]:
    if group.info.by == "host":
        yield group
        return
    for hosts, count in Counter(run.hosts for run in view.outcomes(group.point) if run and run.hosts).items():
        yield msgspec.structs.replace(
            group,
            params=group.params | {"host": ",".join(hosts)},
            samples=[sample for sample in group.samples if sample.run.hosts == hosts],
            run_count=count,
            passed=[run for run in group.passed if run.hosts == hosts],
            unpassed=[run for run in group.unpassed if run.hosts == hosts],
        )


def summarise(
    view: ResultsView, metrics: Collection[str] = (), where: str | None = None, by: Sequence[str] = ()
) -> Iterator[Row]:
    for group in select(view, metrics, where, by)[1]:
        head = {"task": group.task, "site": group.site, "params": group.params, "metric": group.metric}
        yield {**head, "n": len(group.samples), "of": group.run_count, **describe(group.values), "bound": group.bound}
