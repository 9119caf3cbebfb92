"""Several results as one view, in which `source` tells them apart as a parameter would.

Summaries, charts and reports need to know little of this. Each source keeps its own snapshots, so no runs of
different sources are paired, and a comparison between them has the allowance for separate snapshots.
"""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from benchyard.analysis.data.snapshots import snapshot_of
from benchyard.analysis.data.view import SOURCE, ResultsView, Row
from benchyard.model.plan import Metric, Need, Plan, Point, Revision, Revisions, RunSettings, ScalingSettings, Task
from benchyard.model.records import Attempt, Began, Ended, Ordered
from benchyard.store.state import JournalState

# What a campaign's own parameter, or key of a table, is called if its name is `source`.
OWN_SOURCE = "param_source"

_MetricsByName = Mapping[str, Metric]  # by the names that they have in their own results


class _PointSource(NamedTuple):
    """Where a point comes from."""

    source: str
    point: Point  # in the source's own plan
    metrics: _MetricsByName  # those that are described in another way than there


@dataclass(frozen=True)
class CombinedView(ResultsView):
    """Gives the runs of several results as those of one campaign. Inside it, a run's id is `SOURCE:ID`."""

    views: Mapping[str, ResultsView]  # by source
    origins: Mapping[str, _PointSource]  # by the digest of each point
    notes: Sequence[str]  # on what had to be renamed
    own_misses: Mapping[str, Ended]  # each source has its own expectations and peers

    @property
    def has_sources(self) -> bool:
        return True

    def sources(self) -> dict[str, ResultsView]:
        points = defaultdict(list)
        for point in self.points:
            origin = self.origins[point.digest]
            points[origin.source].append(origin.point)
        return {name: dataclasses.replace(self.views[name], points=own) for name, own in points.items()}

    def renamings(self) -> Sequence[str]:
        return self.notes

    def results_folder(self, run_dir: str | None) -> Path:
        folders = [view.path for view in self.views.values()]
        holding = [folder for folder in folders if Path(run_dir or "").is_relative_to(folder)]
        return max(holding, key=lambda folder: len(folder.parts), default=folders[0])

    def revisions_of(self, point: Point) -> dict[str, Revision]:
        origin = self.origins[point.digest]
        own = self.views[origin.source].revisions_of(origin.point)
        return {_own_name(name): revision for name, revision in own.items()}

    def run_ids(self, point: Point) -> list[str]:
        origin = self.origins[point.digest]
        return [f"{origin.source}:{run_id}" for run_id in self.views[origin.source].run_ids(origin.point)]

    def outcome(self, point: Point, run_id: str) -> Ended | None:
        return self.own_misses.get(run_id) or self.journal_state.outcome(run_id)

    def misses(self) -> Mapping[str, Ended]:
        return self.own_misses

    def row(self, point: Point, repeat: int, run_id: str) -> Row:
        """The row that its own results give, with the source. Its `dir` is absolute."""
        origin = self.origins[point.digest]
        view = self.views[origin.source]
        row = view.row(origin.point, repeat, run_id.rpartition(":")[2])
        row["dir"] = _absolute(view, row["dir"])
        for field in ("metrics", "bounds"):
            row[field] = _renamed(row[field], origin.metrics)
        if self.has_searches:
            row.setdefault("final", False)  # all rows of a table need the same fields
        return {SOURCE: origin.source, **row}

    def published(self, row: Row) -> Row:
        params = dict(row["params"])
        source = params.pop(SOURCE)
        own_tasks = self.views[source].plan.tasks
        task = own_tasks[0].name if len(own_tasks) == 1 else row["task"]
        params = {SOURCE if name == OWN_SOURCE else name: value for name, value in params.items()}
        return {SOURCE: source, **row, "task": task, "params": params}


def combine(views: Mapping[str, ResultsView]) -> CombinedView:
    """One view of these results, which are given by the names of their sources."""
    views = {source: dataclasses.replace(view, path=view.path.absolute()) for source, view in views.items()}
    task_names = _task_names(views)
    tasks = _tasks(views, task_names)
    conflicts = _MetricConflicts(views, task_names)
    name = "-".join(dict.fromkeys(view.plan.name for view in views.values()))
    plan = Plan(name, tasks=list(tasks.values()), run_settings=[], needs=[], points=[], inputs={})
    journal_state = JournalState()
    origins: dict[str, _PointSource] = {}
    for source, view in views.items():
        positions = [list(tasks).index(task) for task in task_names[source]]
        of_source = _add_points(plan, source, view.plan, positions, conflicts)
        _add_runs(journal_state, source, view, list(of_source.values()))
        origins |= of_source
    notes = conflicts.notes()
    if any(SOURCE in _dimensions(view.plan) for view in views.values()):
        notes.append(f"`{SOURCE}` names the results, so the campaign's own {SOURCE} is called {OWN_SOURCE} here.")
    common = Path(os.path.commonpath([os.path.abspath(view.path) for view in views.values()]))
    return CombinedView(common, plan, journal_state, plan.points, views, origins, notes, _misses(views, journal_state))


def _misses(views: Mapping[str, ResultsView], combined: JournalState) -> dict[str, Ended]:
    found = {}
    for source, view in views.items():
        for run_id, miss in view.misses().items():
            if run := combined.outcome(f"{source}:{run_id}"):
                found[run.id] = replace(run, status=miss.status, cause=miss.cause, message=miss.message)
    return found


def _dimensions(plan: Plan) -> set[str | None]:
    names: set[str | None] = {name for task in plan.tasks for name in task.names}
    return names | {metric.by for settings in plan.run_settings for metric in settings.rules.metrics}


def _own_name(name: str) -> str:
    return OWN_SOURCE if name == SOURCE else name


def _task_names(views: Mapping[str, ResultsView]) -> dict[str, list[str]]:
    """What each source's tasks are called here. A lone task is named after its campaign, so lone tasks count as one."""
    names = {source: [task.name for task in view.plan.tasks] for source, view in views.items()}
    if any(len(own) != 1 for own in names.values()):
        return names
    shared = ",".join(dict.fromkeys(own[0] for own in names.values()))
    return {source: [shared] for source in names}


def _tasks(views: Mapping[str, ResultsView], task_names: Mapping[str, Sequence[str]]) -> dict[str, Task]:
    """Tasks of one name are one task, with the parameters of all."""
    tasks: dict[str, Task] = {}
    parts = defaultdict(list)
    for source, view in views.items():
        for name, own in zip(task_names[source], view.plan.tasks, strict=True):
            parts[name].append(own)
            task = tasks.get(name) or Task(name, (SOURCE,))
            tasks[name] = replace(
                task,
                names=tuple(dict.fromkeys([*task.names, *map(_own_name, own.names)])),
                computes_from=tuple(dict.fromkeys([*task.computes_from, *map(_own_name, own.computes_from)])),
            )
    return {
        name: replace(task, revisions=_shared_revisions(parts[name]), scaling=_shared_scaling(parts[name]))
        for name, task in tasks.items()
    }


def _shared_scaling(tasks: Sequence[Task]) -> ScalingSettings | None:
    """None unless all the sources that have the key agree on it."""
    declared = {task.scaling for task in tasks if task.scaling}
    return declared.pop() if len(declared) == 1 else None


def _shared_revisions(tasks: Sequence[Task]) -> Revisions:
    """A branch may stand for another commit in each source. It then has none here, so that charts keep it together."""
    seen: dict[tuple[str, str], list[Revision]] = defaultdict(list)
    for task in tasks:
        for name, by_value in task.revisions.items():
            for value, revision in by_value.items():
                seen[_own_name(name), value].append(revision)
    shared: Revisions = {}
    for (name, value), revisions in seen.items():
        if len({(revision.commit, revision.tree) for revision in revisions}) == 1:
            shared.setdefault(name, {})[value] = revisions[0]
    return shared


class _MetricConflicts:
    """Finds the metrics that have one name in several sources and are not the same thing, and names them apart."""

    _FIELDS = ("unit", "by", "better")

    def __init__(self, views: Mapping[str, ResultsView], task_names: Mapping[str, Sequence[str]]) -> None:
        # For each task, metric and field, the values that each source gives it.
        self._values: dict[tuple[str, str, str], dict[str, set[Any]]] = defaultdict(lambda: defaultdict(set))
        self._new_names: dict[str, dict[str, None]] = defaultdict(dict)
        for source, view in views.items():
            for task, settings in dict.fromkeys((point.task, point.run_settings) for point in view.plan.points):
                for metric in view.plan.run_settings[settings].rules.metrics:
                    self._add(source, task_names[source][task], metric)

    def _add(self, source: str, task: str, metric: Metric) -> None:
        for field in self._FIELDS:
            # A unit or a direction that is not given agrees with any. A number is no table, though.
            if field == "by" or getattr(metric, field):
                self._values[task, metric.name, field][source].add(getattr(metric, field))

    def resolved(self, task: str, metric: Metric) -> Metric:
        """The metric as it is here. What only other sources say of its unit and direction is taken from them."""
        differences = []
        changes: dict[str, Any] = {"by": metric.by and _own_name(metric.by)}
        for field in self._FIELDS:
            by_source = list(self._values[task, metric.name, field].values())
            if any(values != by_source[0] for values in by_source):
                differences.append(getattr(metric, field) or f"no_{field}")
            elif by_source and len(by_source[0]) == 1 and field != "by":
                (changes[field],) = by_source[0]
        name = "metric_source" if metric.name == SOURCE else metric.name
        if differences:
            name += f"({','.join(differences)})"
        if name != metric.name:
            self._new_names[metric.name][name] = None
        return replace(metric, name=name, **changes)

    def notes(self) -> list[str]:
        lines = []
        for name, new_names in self._new_names.items():
            reason = "names the results" if name == SOURCE else "differs between the sources in unit, rows or direction"
            lines.append(f"`{name}` {reason}, so the metric is called {' and '.join(new_names)} here.")
        return lines


def _add_points(
    plan: Plan, source: str, own: Plan, task_positions: Sequence[int], conflicts: _MetricConflicts
) -> dict[str, _PointSource]:
    """Adds one source's points to the plan, with their settings and needs. Returns their origins."""
    first_point = len(plan.points)
    first_need = len(plan.needs)
    for need in own.needs:
        plan.needs.append(Need(task_positions[need.task], tuple(first_point + at for at in need.points), need.any))
    plan.inputs.update(own.inputs)

    added_settings: dict[tuple[int, int], tuple[int, _MetricsByName]] = {}
    origins = {}
    for point in own.points:
        task = plan.tasks[task_positions[point.task]]
        if (point.task, point.run_settings) not in added_settings:
            settings, changed = _resolved_settings(own.settings_of(point), task.name, conflicts)
            added_settings[point.task, point.run_settings] = len(plan.run_settings), changed
            plan.run_settings.append(settings)
        settings_position, changed = added_settings[point.task, point.run_settings]
        params = {_own_name(name): value for name, value in own.params(point).items()} | {SOURCE: source}
        digest = f"{source}:{point.digest}"
        plan.points.append(
            replace(
                point,
                task=task_positions[point.task],
                values=tuple(map(params.get, task.names)),
                digest=digest,
                run_settings=settings_position,
                needs=tuple(first_need + need for need in point.needs),
            )
        )
        origins[digest] = _PointSource(source, point, changed)
    return origins


def _resolved_settings(own: RunSettings, task: str, conflicts: _MetricConflicts) -> tuple[RunSettings, _MetricsByName]:
    """The settings as they are here, and those of their metrics that have another name."""
    metrics = {metric.name: conflicts.resolved(task, metric) for metric in own.rules.metrics}
    renamed = {name: metric for name, metric in metrics.items() if metric.name != name}
    settings = replace(own, rules=replace(own.rules, metrics=tuple(metrics.values())))
    if own.adaptive and own.adaptive.metric in renamed:
        settings = replace(settings, adaptive=replace(own.adaptive, metric=renamed[own.adaptive.metric].name))
    return settings, renamed


def _add_runs(journal_state: JournalState, source: str, view: ResultsView, origins: Sequence[_PointSource]) -> None:
    """Applies records that give one source's current runs their outcomes, each in the snapshot that made it."""
    own = view.journal_state
    runs_by_snapshot = defaultdict(list)
    for origin, run_id in _runs(view, origins):
        runs_by_snapshot[snapshot_of(own, run_id)].append((origin, run_id))
    for snapshot, opened in enumerate(own.snapshots):
        journal_state.apply(opened)
        for origin, run_id in runs_by_snapshot[snapshot]:
            new_id = f"{source}:{run_id}"
            outcome = own.outcome(run_id)
            began = own.began_at(run_id)
            if outcome:
                metrics = _renamed(outcome.metrics, origin.metrics)
                journal_state.apply(Ordered([Attempt(new_id, outcome.n, "", ())]))
                journal_state.apply(replace(outcome, id=new_id, dir=_absolute(view, outcome.dir), metrics=metrics))
            elif began is not None:
                journal_state.apply(Ordered([Attempt(new_id, 1, "", ())]))
                journal_state.apply(Began(new_id, began))
    journal_state.hosts.update(own.hosts)


def _runs(view: ResultsView, origins: Sequence[_PointSource]) -> Iterator[tuple[_PointSource, str]]:
    return ((origin, run_id) for origin in origins for run_id in view.run_ids(origin.point))


def _absolute(view: ResultsView, run_dir: str | None) -> str | None:
    return run_dir and str(view.path / run_dir)


def _renamed(values: dict[str, Any], metrics: _MetricsByName) -> dict[str, Any]:
    if not metrics:
        return values
    return {metrics[name].name if name in metrics else name: value for name, value in values.items()}
