"""Makes an ordinary campaign of a step of a bisection, and reads that campaign's results."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from benchyard.analysis.data import grouping, metric_info
from benchyard.analysis.data.samples import SampleGroup
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where
from benchyard.bisection.evidence import Rounds
from benchyard.bisection.search import BisectStep, CommitSeries, Measured
from benchyard.campaign import repeat_option
from benchyard.campaign.definition import Definition
from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode
from benchyard.campaign.revisions import git_entries
from benchyard.errors import InputError, Place, unknown
from benchyard.text.values import spell

# The measured tasks get this parameter. It gives each step runs of its own, while all steps share the builds.
STEP_PARAMETER = "bisect_step"
_PLACE = Place("bisect")


class StepCampaigns:
    """The campaigns of all the steps of one bisection."""

    def __init__(self, definition: Definition, parameter: str | None, tasks: Sequence[str]) -> None:
        """`parameter` and `tasks` are those that the user has named, if any."""
        self._definition = definition
        entries = {task: dict(git_entries(table.entries.get("params"))) for task, table in definition.tasks.items()}
        self.parameter = _only_parameter({name for own in entries.values() for name in own}, parameter)
        with_parameter = [task for task, own in entries.items() if self.parameter in own]
        self.entry = entries[with_parameter[0]][self.parameter]
        for task in tasks:
            if task not in definition.tasks:
                raise InputError(unknown("task", task, definition.tasks), Place("--task"))
            if task not in with_parameter:
                raise InputError(f'the task "{task}" does not have the parameter "{self.parameter}".', Place("--task"))
        measured = repeat_option.measured_tasks(definition.tasks)
        self._tasks = list(tasks) or [task for task in with_parameter if task in measured]
        if not self._tasks:
            advice = "Put it in the `params` at the top of the file, or name the task to measure with --task."
            raise InputError(f'only builds have the parameter "{self.parameter}". {advice}')

    def tasks(self, step: BisectStep) -> list[str]:
        """Those that the step measures."""
        return [step.series.task] if step.series else self._tasks

    def definition(self, step: BisectStep, name: str, rounds: int) -> Definition:
        """Only the measured tasks and what they need are kept. A build that is measured can serve no other task."""
        measured = self.tasks(step)
        wanted = set(measured)
        tables = {}
        for task, table in reversed(self._definition.tasks.items()):
            if task in wanted:
                wanted.update(repeat_option.needed_tasks(table))
                tables[task] = _as_step(table, name, rounds) if task in measured else table
        return dataclasses.replace(self._definition, tasks=dict(reversed(tables.items())))

    def read(
        self, view: ResultsView, step: BisectStep, values: Sequence[str], metric: str | None, where: str | None
    ) -> Measured:
        """`values` are those of the parameter, for the step's commits. `where` chooses among the rows of tables."""
        commit_of = dict(zip(values, step.commits, strict=True))
        metrics = [metric] if metric else metric_info.directed(view.plan)
        if step.series:
            metrics = [step.series.metric]
        found: defaultdict[CommitSeries, dict[int, Rounds]] = defaultdict(dict)
        condition = Where(view.plan, where) if where else None
        for group in grouping.groups(view, metrics, condition):
            commit = commit_of.get(spell(group.params.get(self.parameter)))
            if commit is not None and group.task in self.tasks(step):
                exact = {sample.repeat: sample.value for sample in group.samples if not sample.bound}
                found[self._series(group)][commit] = exact
        failures: dict[int, str] = {}
        for row in view.rows():
            commit = commit_of.get(spell(row["params"].get(self.parameter)))
            was_measured = row["cause"] == "expect"
            if commit is not None and row["status"] in ("failed", "skipped", "cancelled") and not was_measured:
                failures.setdefault(commit, f"{row['task']} {row['status']}: {row['message']}")
        return Measured(found, failures)

    def _series(self, group: SampleGroup) -> CommitSeries:
        params = {name: value for name, value in group.params.items() if name not in (self.parameter, STEP_PARAMETER)}
        spelt = tuple((name, spell(value)) for name, value in params.items())
        return CommitSeries(group.task, group.site, spelt, group.metric, group.info, params)


def point_condition(series: CommitSeries) -> str:
    """An expression for --where that leaves only the series' point."""
    terms = [f"str({name}) == {text!r}" for name, text in series.spelt_params if name != series.info.by]
    return " and ".join([f"site == {series.site!r}", *terms]).replace("${{", "\\x24{{")


def _only_parameter(names: set[str], chosen: str | None) -> str:
    if not names:
        advice = "Give it one, as in `params: {rev: {git: [main, HEAD]}}`, and build from ${{ rev.dir }}."
        raise InputError(f"the campaign has no git parameter to bisect. {advice}")
    if chosen is None and len(names) > 1:
        raise InputError(f"there are several git parameters: {', '.join(sorted(names))}. Choose one with --param.")
    if chosen is not None and chosen not in names:
        raise InputError(unknown("git parameter", chosen, names), Place("--param"))
    return chosen or min(names)


def _as_step(table: MapNode, name: str, rounds: int) -> MapNode:
    params = _with_entry(table.entries["params"], STEP_PARAMETER, ScalarNode(_PLACE, name, plain=False))
    changed = _with_entry(table, "repeat", ScalarNode(_PLACE, str(rounds)))
    assert isinstance(changed, MapNode)
    changed.entries["params"] = params
    if "overrides" in table.entries:
        changed.entries["overrides"] = _without_repeat(table.entries["overrides"])
    return changed


def _with_entry(node: Node, key: str, value: Node) -> Node:
    """A copy of a mapping, or of a list of mappings, with one more entry."""
    if isinstance(node, ListNode):
        return ListNode(node.place, [_with_entry(item, key, value) for item in node.items])
    if isinstance(node, MapNode):
        return MapNode(node.place, node.entries | {key: value}, node.keys | {key: _PLACE})
    return node


def _without_repeat(overrides: Node) -> Node:
    if isinstance(overrides, ListNode):
        return ListNode(overrides.place, list(map(_without_repeat, overrides.items)))
    return overrides.without("repeat") if isinstance(overrides, MapNode) else overrides
