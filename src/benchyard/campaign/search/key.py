"""Reads the task key `search`, and checks it against the rest of its task."""

from collections.abc import Mapping
from typing import Any

from benchyard.campaign.document import MapNode, Node, dump
from benchyard.campaign.field_types import placeholders
from benchyard.campaign.task import TaskDefinition
from benchyard.errors import InputError, Place, unknown
from benchyard.model import monitors
from benchyard.model.plan import MEASURED, digest
from benchyard.model.search import Objective, SearchSettings
from benchyard.text.expressions import Expression
from benchyard.text.values import to_json

_EXAMPLE = "as in `search: {minimize: wall_s, budget: 100}`"


def metric_names(task: TaskDefinition) -> list[str]:
    """All that the task's runs may have."""
    names = list(MEASURED)
    for settings in task.variants():
        names += settings.tree.get("metrics", ())
        names += monitors.units(settings.monitor_names())
    return list(dict.fromkeys(names))


def search_of(task: TaskDefinition, campaign_seed: int, chosen: Mapping[str, Node]) -> SearchSettings:
    """`chosen` has the values of --set."""
    table = task.plain.table.entries["search"]
    assert isinstance(table, MapNode)
    places = {key: node.place for key, node in table.entries.items()}
    tree = task.plain.tree["search"]
    for placeholder in placeholders(tree):
        _check_is_constant(task, placeholder, set(placeholder.names))
    given = task.plain.get("search", task.plain.scope({}))
    objectives = _objectives(task, given, places, table.place)
    if "budget" not in given:
        raise InputError(f"`search` needs a `budget`: a number of points or a duration, {_EXAMPLE}.", table.place)
    _check_repeat(task)
    is_duration = isinstance(given["budget"], float)
    return SearchSettings(
        objectives,
        given.get("seed", campaign_seed),
        budget_points=None if is_duration else given["budget"],
        budget_s=given["budget"] if is_duration else None,
        constraints=tuple(part.source for part in tree.get("subject_to", ())),
        values=_constraint_vars(task, tree.get("subject_to", ())),
        for_each=_for_each(task, given.get("for_each", ()), places.get("for_each", table.place)),
        per_site=len(task.sites) > 1,
        finalists=given.get("finalists"),
        final_repeat=given.get("final_repeat"),
        set_digest=_set_digest(chosen),
    )


def _set_digest(chosen: Mapping[str, Node]) -> str:
    if not chosen:
        return ""
    return digest(repr([(name, dump(chosen[name])) for name in sorted(chosen)]).encode())


def _objectives(
    task: TaskDefinition, given: Mapping[str, Any], places: Mapping[str, Place], place: Place
) -> tuple[Objective, ...]:
    """In the order in which they are written."""
    objectives: dict[str, Objective] = {}
    for key in given:
        if key not in ("minimize", "maximize"):
            continue
        for metric in given[key]:
            _check_metric(task, metric, places[key])
            if metric in objectives:
                raise InputError(f'"{metric}" is named twice under `minimize` and `maximize`. Keep one.', places[key])
            objectives[metric] = Objective(metric, "lower" if key == "minimize" else "higher")
    if not objectives:
        raise InputError(f"`search` needs a metric under `minimize` or `maximize`, {_EXAMPLE}.", place)
    return tuple(objectives.values())


def _check_metric(task: TaskDefinition, metric: str, place: Place) -> None:
    known = metric_names(task)
    if metric in task.names and metric not in known:
        advice = f"To search for its lowest or highest value, add a metric such as `my_{metric}: {{expr: {metric}}}`."
        raise InputError(f'"{metric}" is a parameter, not a metric. {advice}', place)
    if metric not in known:
        raise InputError(f'{unknown("metric", metric, known)} The task is "{task.name}".', place)
    for settings in task.variants():
        rule = settings.tree.get("metrics", {}).get(metric)
        if isinstance(rule, dict) and "by" in rule:
            advice = f"""Add a metric that reads one row of it, such as `one_row: {{expr: "{metric}['KEY']"}}`."""
            raise InputError(f'"{metric}" is a table, and a search needs one number from each run. {advice}', place)


def _constraint_vars(task: TaskDefinition, constraints: list[Expression]) -> dict[str, Any]:
    """Checks the constraints, and gives the values of the vars that they read."""
    metrics = metric_names(task)
    found = {}
    for constraint in constraints:
        constraint.check_names([*metrics, *task.names, *task.plain.vars])
        if constraint.names.isdisjoint(metrics):
            advice = "A condition on parameters alone belongs under `where`, which spends no runs on it."
            raise InputError(f"`{constraint.source}` reads no metric. {advice}", constraint.place)
        for metric in sorted(constraint.names.intersection(metrics)):
            _check_metric(task, metric, constraint.place)
        var_names = constraint.names.intersection(task.plain.vars)
        _check_is_constant(task, constraint, set(var_names))
        _check_limits(task, constraint, metrics)
        found.update({name: to_json(task.plain.scope({})[name]) for name in sorted(var_names)})
    return found


def _check_limits(task: TaskDefinition, constraint: Expression, metrics: list[str]) -> None:
    """A limit such as "100ms" would fail at every point, and the whole budget would be spent before that showed."""
    for sides in constraint.inequalities():
        if not any(side.bare in metrics for side in sides):
            continue
        for side in sides:
            if not side.names <= task.plain.vars.keys():
                continue
            limit = side.evaluate(task.plain.scope({}))
            if isinstance(limit, str):
                advice = "Write a plain number, in the metric's own unit."
                problem = f'`{constraint.source}` compares a metric with the text "{limit}"'
                raise InputError(f"{problem}. {advice}", constraint.place)


def _check_is_constant(task: TaskDefinition, expression: Expression, names: set[str]) -> None:
    """`search` belongs to the whole task, so it can read only vars that are the same for every point."""
    for name in sorted(names):
        reads = task.plain.reads(Expression(name, expression.place))
        if not reads <= task.plain.vars.keys():
            advice = "It can read only those of the task's `vars` that are the same for every point."
            raise InputError(f'`search` cannot read "{name}". {advice}', expression.place)


def _for_each(task: TaskDefinition, names: list[str], place: Place) -> tuple[str, ...]:
    for name in names:
        if name not in task.names:
            raise InputError(unknown("parameter", name, task.names), place)
    if set(task.names) <= set(names):
        advice = "Give it `params` to choose among." if not names else "Leave some parameters out of `for_each`."
        raise InputError(f'the task "{task.name}" has no parameter to search over. {advice}', place)
    return tuple(dict.fromkeys(names))


def _check_repeat(task: TaskDefinition) -> None:
    for settings in task.variants():
        if isinstance(settings.tree.get("repeat"), dict):
            advice = "Give `repeat` a count. The finalists get further runs, as many as `final_repeat` says."
            raise InputError(f"a search cannot have adaptive repeats. {advice}", settings.table.keys["repeat"])
