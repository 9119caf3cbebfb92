"""The work of `benchyard bisect`: each step of the search is an ordinary `run`, in a results folder of its own."""

import contextlib
import logging
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from benchyard.agent.protocol import folders
from benchyard.analysis.data.metric_info import check_metrics, metric_infos
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.data.where import Where
from benchyard.api.launch import Launch
from benchyard.api.printout import Printout
from benchyard.api.run_options import RunOptions
from benchyard.api.source import CampaignSource, as_list
from benchyard.bisection import evidence
from benchyard.bisection.evidence import CommitDifference, Effort
from benchyard.bisection.search import BisectStep, CommitSearch, CommitSeries, Measured, Side
from benchyard.bisection.step_campaign import StepCampaigns, point_condition
from benchyard.campaign.document import ListNode, ScalarNode
from benchyard.campaign.field_types import checked
from benchyard.campaign.revisions import WORK_TREE, repository_of
from benchyard.display import bisections
from benchyard.errors import InputError, Place, ResultsError
from benchyard.git.repository import Commit, Repository
from benchyard.model.plan import RESULTS_MARKER
from benchyard.runtime.watcher import Watcher
from benchyard.store.folder import Folder
from benchyard.text import quantities
from benchyard.text.expressions import Expression

log = logging.getLogger("benchyard")

_MOST_COMMITS = 100_000
_MOST_ROUNDS = 100_000
_RANGE = Place("GOOD..BAD")

# Gives the watcher of one `run`.
Watching = Callable[[], AbstractContextManager[Watcher | None]]


@dataclass(frozen=True)
class BisectOptions:
    """The options of `bisect` that `run` does not have."""

    commits: str
    metric: str | None = None
    param: str | None = None
    max_repeat: int | None = None
    min_change: float | None = None


@dataclass(frozen=True)
class BisectOutcome:
    """How a bisection ended."""

    row: dict[str, Any]
    path: Path

    def printout(self, form: str) -> Printout:
        """As text, the data is the id of each commit that may have the change."""
        data = "".join(f"{commit}\n" for commit in self.row["candidates"]).encode()
        if form == "json":
            data = msgspec.json.format(msgspec.json.encode(self.row)) + b"\n"
        messages = ["", self.row["message"], f"Its runs are in {self.path}"]
        return Printout(data, messages, has_failed=self.row["commit"] is None)


class Bisecting:
    """Checks a bisection when it is made, and then drives its search."""

    def __init__(self, source: CampaignSource, options: RunOptions, own: BisectOptions) -> None:
        if options.fresh and options.reuse:
            raise InputError("--fresh measures again, and --reuse keeps the results. Give one of them.")
        self._effort = _effort(own)
        self._metric = own.metric
        self._campaigns = StepCampaigns(source.definition, own.param, as_list(options.task))
        if self._campaigns.parameter in (options.set or {}):
            raise InputError(f"the range gives {self._campaigns.parameter} its values. Leave it out.", Place("--set"))
        self._line = _line_of_commits(repository_of(self._campaigns.entry, source.definition.base), own.commits)
        self._home = source.results_folder(options.output)
        self.path = self._home / "bisect" / f"{self._line[0].id[:12]}..{self._line[-1].id[:12]}"
        self._starts_anew = options.fresh
        self._options = replace(options, output=self.path, fresh=False, command=())
        self._row_condition: str | None = None
        self._watching: Watching = contextlib.nullcontext
        # Until a step has to run, each is looked for among the stored results.
        self._is_replaying = True
        self._last_launch: Launch | None = None
        self._check_choices()

    def run(self, watching: Watching = contextlib.nullcontext) -> BisectOutcome:
        """Raises KeyboardInterrupt once the runs under way have stopped."""
        self._watching = watching
        Folder.create(self._home)
        if self._starts_anew:
            self._remove_results()
        log.info(bisections.opening(self._line))
        found = CommitSearch(self, len(self._line) - 1, self._effort).run()
        # A bisection that was killed just after its last run still holds its hosts.
        if self._is_replaying and self._last_launch and Folder(self.path).journal_state()[0].leases:
            self._carry_out(self._last_launch)
        return BisectOutcome(bisections.row(found, self._line), self.path)

    # The search's driver

    def measure(self, step: BisectStep, rounds: int) -> Measured:
        launch = self._launch(step, rounds)
        self._last_launch = launch
        view = launch.stored() if self._is_replaying else None
        if view is None:
            self._is_replaying = False
            view = self._carry_out(launch)
        return self._campaigns.read(view, step, self._values(step), self._metric, self._row_condition)

    def ends_differ(self, series: CommitSeries, difference: CommitDifference) -> None:
        log.info(bisections.ends_differ(series, difference))

    def judged(self, commit: int, side: Side, rounds: int, is_sure: bool) -> None:
        log.info(bisections.judged(self._line[commit], side, rounds, is_sure))

    def passed_over(self, commit: int, reason: str) -> None:
        log.info(bisections.passed_over(self._line[commit], reason))

    # Steps as runs

    def _values(self, step: BisectStep) -> list[str]:
        """Long enough never to be ambiguous, so that a resume finds the same runs."""
        return [self._line[commit].id[:12] for commit in step.commits]

    def _launch(self, step: BisectStep, rounds: int) -> Launch:
        options = self._options
        name = "-".join(map(str, step.commits))
        source = CampaignSource(self._campaigns.definition(step, name, rounds))
        revisions = ListNode(_RANGE, [ScalarNode(_RANGE, value, plain=False) for value in self._values(step)])
        chosen = {**(options.set or {}), self._campaigns.parameter: revisions}
        where = point_condition(step.series) if step.series else options.where
        own = replace(options, set=chosen, task=self._campaigns.tasks(step), where=where)
        return Launch(source, own, is_step=True)

    def _carry_out(self, launch: Launch) -> ResultsView:
        with self._watching() as watcher:
            outcome = launch.run(watcher)
        if outcome.was_interrupted or outcome.selection.has("cancelled"):
            log.info("Interrupted. Run the same command again to resume.")
            raise KeyboardInterrupt
        return outcome.selection

    def _check_choices(self) -> None:
        """Plan the first step, and see whether --where is about points, or about the rows of a table."""
        where = self._options.where
        self._options = replace(self._options, where=None)
        ends = BisectStep((0, len(self._line) - 1))
        plan = self._launch(ends, evidence.FIRST_ROUNDS).plan
        check_metrics(plan, as_list(self._metric))
        if where is None:
            return
        names = Expression(str(where), Place("--where")).names
        if self._campaigns.parameter in names:
            raise InputError(f"the search chooses {self._campaigns.parameter}. Leave it out.", Place("--where"))
        if names.isdisjoint(info.by for info in metric_infos(plan).values()):
            self._options = replace(self._options, where=where)
            self._launch(ends, evidence.FIRST_ROUNDS)
        else:
            Where(plan, where)
            self._row_condition = where

    def _remove_results(self) -> None:
        if not (self.path / RESULTS_MARKER).exists():
            return
        folder = Folder(self.path)
        with folder.locked():
            if folder.journal_state()[0].leases:
                cancel = shlex.join(["benchyard", "cancel", str(self.path)])
                raise ResultsError(f"runs of this bisection may still be under way. End them with `{cancel}`.")
            folders.remove(str(self.path))


def _effort(own: BisectOptions) -> Effort:
    effort = Effort()
    if own.max_repeat is not None:
        count = quantities.count(evidence.FIRST_ROUNDS, _MOST_ROUNDS)
        effort = replace(effort, most_rounds=checked(count, own.max_repeat, Place("--max-repeat")))
    if own.min_change is not None:
        if not isinstance(own.min_change, int | float) or not 0 <= own.min_change < 1:
            raise InputError("it must be at least 0% and under 100%.", Place("--min-change"))
        effort = replace(effort, min_change=own.min_change)
    return effort


def _line_of_commits(repository: Repository, text: str) -> list[Commit]:
    """The good end, and then each commit up to the bad end. Each is the first parent of the next."""
    if not isinstance(text, str) or WORK_TREE in text.split(".."):
        raise InputError("both ends must be commits, as in v1.0..main.", _RANGE)
    commits = repository.first_parents(text, _RANGE, _MOST_COMMITS)
    if not commits[0].parents:
        raise InputError(f"the ends of {text} have no history in common.", _RANGE)
    start = repository.commit(commits[0].parents[0], _RANGE)
    if start.id != repository.ends(text, _RANGE)[0]:
        log.info(f"The bad end does not follow the good one directly. The search begins at {start.short_id}.")
    return [start, *commits]
