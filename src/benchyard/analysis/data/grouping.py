"""The groups of samples in some results, as --metric, --where and --by ask for them."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from benchyard.analysis.data.metric_info import Goal, MetricInfo, check_metrics, metric_infos_of
from benchyard.analysis.data.revisions import commits_field
from benchyard.analysis.data.samples import SampleGroup, groups_of_point
from benchyard.analysis.data.view import SOURCE, ResultsView, Row
from benchyard.analysis.data.where import Where, dimension_names, point_names
from benchyard.analysis.stats.summary import describe
from benchyard.errors import InputError, Place, unknown
from benchyard.model import monitors
from benchyard.model.plan import Revision, RunSettings


class _WantedMetrics(NamedTuple):
    """The metrics to make groups of, for the points with the same settings."""

    infos: dict[str, MetricInfo]
    omitted_if_empty: set[str]


def groups(view: ResultsView, metrics: Collection[str] = (), where: Where | None = None) -> Iterator[SampleGroup]:
    """The groups of these metrics; or of all, but for optional and monitors' metrics that no run of the point has."""
    plan = view.plan
    check_metrics(plan, metrics)
    wanted_by_settings: dict[int, _WantedMetrics] = {}
    for point in view.points:
        if point.run_settings not in wanted_by_settings:
            wanted_by_settings[point.run_settings] = _wanted_metrics(plan.settings_of(point), metrics)
        wanted = wanted_by_settings[point.run_settings]
        for group in groups_of_point(plan, point, view.outcomes(point), wanted.infos):
            if not group.samples and group.metric in wanted.omitted_if_empty:
                continue
            if not where or where.holds_for(group):
                yield group


def _wanted_metrics(run_settings: RunSettings, asked: Collection[str]) -> _WantedMetrics:
    known = metric_infos_of(run_settings)
    if asked:
        return _WantedMetrics({name: known[name] for name in asked if name in known}, set())
    optional = {metric.name for metric in run_settings.rules.metrics if metric.optional}
    return _WantedMetrics(known, optional | set(monitors.units(run_settings.monitors)))


def narrowed(view: ResultsView, where: Where | None) -> ResultsView:
    """The points that satisfy `where`; or, if it is about the rows of a table, those that have such a row."""
    if not where:
        return view
    plan = view.plan
    if where.names <= set(point_names(plan)):
        points = [
            point
            for point in view.points
            if where.holds_at(plan.tasks[point.task].name, point.site, plan.params(point))
        ]
    else:
        points = list({id(group.point): group.point for group in groups(view, where=where)}.values())
    if not points:
        raise where.no_match_error()
    return dataclasses.replace(view, points=points)


def select(
    view: ResultsView, metrics: Collection[str], where: str | None, by: Sequence[str] = ()
) -> tuple[ResultsView, list[SampleGroup]]:
    """The points and the groups that --metric, --where and --by ask for."""
    condition = None if where is None else Where(view.plan, where, sees_metrics=True)
    view = narrowed(view, condition)
    selected = list(groups(view, metrics, condition))
    if by:
        selected = _pooled(view, selected, by)
    return view, selected


def summary_rows(view: ResultsView, selected: Sequence[SampleGroup]) -> Iterator[Row]:
    """The rows of `benchyard summary`: one for each group."""
    for group in selected:
        row = {
            "task": group.task,
            "site": group.site,
            "params": group.params,
            **commits_field(own_revisions(view, group)),
            "metric": group.metric,
            "n": len(group.samples),
            "of": group.run_count,
            **describe(group.values),
            "bound": group.bound,
        }
        yield view.published(row)


def own_revisions(view: ResultsView, group: SampleGroup) -> dict[str, Revision]:
    """Those of the group's source. A git parameter whose values were pooled has none."""
    return {name: revision for name, revision in view.revisions_of(group.point).items() if name in group.params}


def with_direction(group: SampleGroup, goal: Goal) -> SampleGroup:
    return replace(group, info=dataclasses.replace(group.info, better=goal.info.better))


def passed_text(view: ResultsView, group: SampleGroup) -> str:
    """Such as `4 of 5`. A point that was never tried has not failed, so it is `skipped` or `pending`."""
    if not group.passed:
        statuses = [run.status if run else "pending" for run in view.counted_outcomes(group.point)]
        for untried in ("skipped", "pending"):
            if group.run_count and statuses.count(untried) == group.run_count:
                return untried
    passed = len(group.passed)
    if view.plan.settings_of(group.point).expectations:
        misses = view.misses()
        passed -= sum(run.id in misses for run in group.passed)
    return f"{passed} of {group.run_count}"


def _pooled(view: ResultsView, separate: Sequence[SampleGroup], by: Sequence[str]) -> list[SampleGroup]:
    """Joins the groups that agree on the names in `by`. Tasks, sources and the rows of a table stay apart."""
    known = [*dimension_names(view.plan), "host"]
    names = [name.strip() for listed in by for name in listed.split(",")]
    for name in names:
        if name not in known:
            raise InputError(unknown("name", name, known), Place("--by"))
    if view.has_sources:
        names.insert(0, SOURCE)
    if "host" in names:
        separate = [part for group in separate for part in _split_by_host(view, group)]
    pools: dict[str, list[SampleGroup]] = {}
    for group in separate:
        params = {name: group.params[name] for name in (*names, group.info.by) if name in group.params}
        revisions = {name: revision for name, revision in group.revisions.items() if name in params}
        site = group.site if "site" in names else None
        key = repr([group.task, site, params, group.metric])
        pools.setdefault(key, []).append(replace(group, params=params, revisions=revisions))
    return [_joined(parts) for parts in pools.values()]


def _joined(parts: Sequence[SampleGroup]) -> SampleGroup:
    sites = ",".join(dict.fromkeys(part.site for part in parts))
    return replace(
        parts[0],
        point=replace(parts[0].point, site=sites),
        samples=[sample for part in parts for sample in part.samples],
        run_count=sum(part.run_count for part in parts),
        passed=[run for part in parts for run in part.passed],
        unpassed=[run for part in parts for run in part.unpassed],
    )


def _split_by_host(view: ResultsView, group: SampleGroup) -> Iterator[SampleGroup]:
    if group.info.by == "host":
        yield group
        return
    runs_by_hosts = Counter(run.hosts for run in view.counted_outcomes(group.point) if run and run.hosts)
    for hosts, run_count in runs_by_hosts.items():
        yield replace(
            group,
            params=group.params | {"host": ",".join(hosts)},
            samples=[sample for sample in group.samples if sample.run.hosts == hosts],
            run_count=run_count,
            passed=[run for run in group.passed if run.hosts == hosts],
            unpassed=[run for run in group.unpassed if run.hosts == hosts],
        )
