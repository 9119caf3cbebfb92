"""The current runs of a results folder, as the rows that users get."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from benchyard.analysis.data import bounds
from benchyard.analysis.data.labels import timestamp
from benchyard.analysis.data.revisions import commits_field
from benchyard.model.plan import Plan, Point, Revision
from benchyard.model.records import STATUSES, UNTESTED, Attempt, Ended, Status
from benchyard.store.index import Index
from benchyard.store.state import JournalState

if TYPE_CHECKING:
    from benchyard.analysis.data.expectations import Checker

Row = dict[str, Any]
T = TypeVar("T")

# The field, and the parameter, that tells several results apart. See `sources.py`.
SOURCE = "source"

# Stands for the outcome of a run that has not ended.
_NO_OUTCOME = Ended("", 0, "pending")


@dataclass(frozen=True)
class ResultsView:
    """Gives the current runs of some of a plan's points, with what the journal says of them."""

    path: Path  # the results folder
    plan: Plan
    journal_state: JournalState
    points: Sequence[Point]
    # Caches. Their keys hold the journal's position, since the journal may grow while the view is in use.
    _adaptive_ids: dict[tuple[str, int], list[str]] = field(default_factory=dict, init=False, repr=False, compare=False)
    _counts: dict[int, list[dict[Status, int]]] = field(default_factory=dict, init=False, repr=False, compare=False)
    # Holds at most one. It is an argument, so that views of fewer points share it.
    _checkers: list["Checker"] = field(default_factory=list, kw_only=True, repr=False, compare=False)
    # It is no argument, so that a view which is made from this one, with fewer points, does not have it.
    index: Index | None = field(default=None, init=False, repr=False, compare=False)

    @staticmethod
    def of_whole(path: Path, plan: Plan, journal_state: JournalState, index: Index | None) -> "ResultsView":
        """A view of all the points. `index` must be that of the very journal and plan, which no longer change."""
        view = ResultsView(path, plan, journal_state, plan.points)
        object.__setattr__(view, "index", index)
        return view

    def indexed(self, name: str, kind: type[T], compute: Callable[[], T], variant: str = "") -> T:
        """What `compute` gives, from the index if that has it.

        The value must follow from the journal, the plans and `variant` alone: not from the time, a path or a run's
        files. Nor may it change with a `run` that has nothing to do.
        """
        if not self.index:
            return compute()
        value = self.index.get(name, kind, variant)
        if value is None:
            value = compute()
            self.index.put(name, value, variant)
        return value

    @property
    def has_sources(self) -> bool:
        """Whether it combines results that have names. The next four methods matter only if it does."""
        return False

    def sources(self) -> dict[str, "ResultsView"]:
        """Each source's own view of its points, by its name."""
        return {}

    def renamings(self) -> Sequence[str]:
        """A sentence on each name that differs here from that in its source."""
        return ()

    def results_folder(self, run_dir: str | None) -> Path:
        """The results folder that a run's `dir` must lie in."""
        return self.path

    def published(self, row: Row) -> Row:
        """A row of a summary or a comparison, as users get it."""
        return row

    @functools.cached_property
    def has_searches(self) -> bool:
        return bool(self.tasks_of_searches)

    @property
    def tasks_of_searches(self) -> set[str]:
        """The names of the searched tasks, and of those that only prepare for them."""
        plans = [own.plan for own in self.sources().values()] or [self.plan]
        names = {task.name for plan in plans for task in plan.tasks if task.origin in ("searched", "needed")}
        if names and len(self.plan.tasks) == 1:
            return {self.plan.tasks[0].name}  # the lone tasks of several results have one name between them
        return names

    def revisions_of(self, point: Point) -> dict[str, Revision]:
        """What each of the point's git parameters stood for in the results that measured it."""
        return self.plan.revisions_of(point)

    def runs(self) -> Iterator[tuple[Point, int, str]]:
        """Each run's point, repeat and id."""
        for point in self.points:
            for repeat, run_id in enumerate(self.run_ids(point), 1):
                yield point, repeat, run_id

    def run_ids(self, point: Point) -> list[str]:
        """The ids of the point's runs. With adaptive repeats, the batch that is due next counts too, as pending."""
        if not self.plan.settings_of(point).adaptive:
            return self.plan.run_ids(point)
        key = point.digest, self.journal_state.position
        if key not in self._adaptive_ids:
            # Imported late, so that commands which need no statistics start sooner.
            from benchyard.analysis.data.adaptive import wanted_runs

            count = wanted_runs(self.plan, self.journal_state, point)
            self._adaptive_ids[key] = [point.run_id(repeat) for repeat in range(1, count + 1)]
        return self._adaptive_ids[key]

    def outcomes(self, point: Point) -> list[Ended | None]:
        """How each of the point's runs ended; None for one that has not.

        A run that missed an expectation is `passed` here, as its values count. `outcome` gives it as users see it.
        """
        return list(map(self.journal_state.outcome, self.run_ids(point)))

    def outcome(self, point: Point, run_id: str) -> Ended | None:
        """How a run ended, as users see it: one that missed an expectation has failed."""
        run = self.journal_state.outcome(run_id)
        if run and self.plan.settings_of(point).expectations:
            return self.checker().judged(point, run)
        return run

    @property
    def has_expectations(self) -> bool:
        return any(settings.expectations for settings in self.plan.run_settings)

    @property
    def may_test_hosts(self) -> bool:
        """A quick look at the plan. Only if it holds can `analysis.acceptance` find anything."""
        if self.has_sources:
            return any(own.may_test_hosts for own in self.sources().values())
        return self.has_expectations or any(task.host_params for task in self.plan.tasks)

    def misses(self) -> Mapping[str, Ended]:
        """The runs of the whole plan that have failed by an expectation, by their ids."""
        return self.checker().misses() if self.has_expectations else {}

    def checker(self) -> "Checker":
        from benchyard.analysis.data.expectations import Checker

        if not self._checkers or not self._checkers[0].serves(self.plan, self.journal_state):
            self._checkers[:] = [Checker(self.plan, self.journal_state)]
        return self._checkers[0]

    def counted_outcomes(self, point: Point) -> list[Ended | None]:
        """Those of the runs that the point's figures come from."""
        return self.outcomes(point)[self.plan.settings_of(point).first_counted_repeat - 1 :]

    def counts(self) -> dict[str, dict[Status, int]]:
        """The number of runs with each status, by task."""
        if self.journal_state.position not in self._counts:
            self._counts[self.journal_state.position] = self.indexed("counts", list[dict[Status, int]], self._count)
        pairs = zip(self.plan.tasks, self._counts[self.journal_state.position], strict=True)
        return {task.name: dict(states) for task, states in pairs if any(states.values())}

    def _count(self) -> list[dict[Status, int]]:
        counts = [dict.fromkeys(STATUSES, 0) for _ in self.plan.tasks]
        status = self.journal_state.status
        misses = self.misses()
        for point in self.points:
            for run_id in self.run_ids(point):
                counts[point.task]["failed" if run_id in misses else status(run_id)] += 1
        return counts

    def ended_runs(self) -> list[Ended]:
        return [run for point in self.points for run in self.outcomes(point) if run]

    def has(self, *statuses: Status) -> bool:
        return any(states[status] for states in self.counts().values() for status in statuses)

    @property
    def measured_nothing(self) -> bool:
        """Whether runs were skipped, and none passed but those that only prepare for others, as a build does."""
        if not self.has("skipped"):
            return False
        needed = {need.task for need in self.plan.needs}
        for point in self.points:
            prepares = point.task in needed and self.plan.settings_of(point).most_runs == 1
            if not prepares and any(run and run.status == "passed" for run in self.outcomes(point)):
                return False
        return True

    @property
    def has_untested(self) -> bool:
        """Whether a pinned run was skipped because of its hosts."""
        if not self.has("skipped"):
            return False
        return self.indexed("has-untested", bool, lambda: any(run.cause == UNTESTED for run in self.ended_runs()))

    @property
    def has_failed(self) -> bool:
        """Whether these results make `run` exit with 1. A search expects some points to fail, and needs a winner."""
        if self.has_searches and self.has_sources:
            return any(own.has_failed for own in self.sources().values())
        if self.has_searches:
            from benchyard.analysis.data import searches

            has_search_failed = searches.has_failed(self.plan, self.journal_state, self.points, self.misses())
            return has_search_failed or self._others().has_failed_runs
        return self.has_failed_runs

    def _others(self) -> "ResultsView":
        """Without the points that searches have tried, and their builds."""
        tasks = self.plan.tasks
        return replace(self, points=[point for point in self.points if not tasks[point.task].is_tried])

    @property
    def is_search_unfinished(self) -> bool:
        """Whether a `run` would try more points, or measure finalists."""
        views = list(self.sources().values()) or [self]
        searched = [view.journal_state.searched(task.name) for view in views for task in view.plan.tasks if task.search]
        return not all(record.is_over for record in searched)

    @property
    def has_failed_runs(self) -> bool:
        return self.has("failed", "cancelled") or self.has_untested or self.measured_nothing

    def rows(self) -> Iterator[Row]:
        return (self.row(*run) for run in self.runs())

    def row(self, point: Point, repeat: int, run_id: str) -> Row:
        """One run, as `benchyard export` gives it."""
        journal_state = self.journal_state
        outcome = self.outcome(point, run_id) or _NO_OUTCOME
        hosts = list(outcome.hosts)
        folder = outcome.dir
        started = outcome.started
        attempt = journal_state.open_attempt(run_id)
        if attempt and journal_state.has_begun(run_id):
            hosts = self._hosts_of_running(attempt)
            folder = attempt.dir
            started = journal_state.began_at(run_id)
        row = {
            "id": run_id,
            "task": self.plan.tasks[point.task].name,
            "site": point.site,
            "params": self.plan.params(point),
            **commits_field(self.plan.revisions_of(point)),
            "repeat": repeat,
            "status": journal_state.status(run_id) if outcome is _NO_OUTCOME else outcome.status,
            "cause": outcome.cause,
            "message": outcome.message,
            "exit_code": outcome.exit_code,
            "attempts": journal_state.attempts(run_id),
            "hosts": hosts,
            "dir": folder,
            "started": None if started is None else timestamp(started),
            "metrics": dict(outcome.metrics),
            "warnings": list(outcome.warnings),
            "bounds": bounds.of_run(self.plan, point, outcome),
        }
        if self.has_searches:
            settings = self.plan.settings_of(point)
            row["final"] = repeat > settings.repeat - settings.final_runs and settings.final_runs > 0
        return row

    def _hosts_of_running(self, attempt: Attempt) -> list[str]:
        if placement := self.journal_state.placement(attempt.id):
            return list(placement.hosts)
        leases = self.journal_state.leases
        return [leases[lease].target.host for lease in attempt.leases if lease in leases]
