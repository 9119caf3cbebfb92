"""The part of a `run` or a `plan` that only a campaign with a search has."""

from collections.abc import Collection
from pathlib import Path

from benchyard.analysis.data.metric_info import MetricInfo, metric_infos_of
from benchyard.campaign.planner import Planner
from benchyard.campaign.point_request import PointRequest
from benchyard.control.needs.graph import NeedsGraph
from benchyard.control.runs import Run
from benchyard.errors import InputError
from benchyard.model.plan import Plan
from benchyard.model.records import Record
from benchyard.runtime import secrets
from benchyard.search import wording
from benchyard.search.history import SearchHistory
from benchyard.search.searches import Search, Searches
from benchyard.search.source import SearchSource
from benchyard.store import layout
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState
from benchyard.text.units import counted


def count_with_searches(planner: Planner, tasks: Collection[str], where: str | None) -> int:
    """The listed points, and the most that the searches try. Their builds and followers are left out."""
    plan = planner.build()
    searches = Searches(planner, plan, planner.request(tasks, where))
    count = len(NeedsGraph(plan).closure(planner.select(tasks, where)))
    for search in searches.wanted:
        count += min(search.space.count(), search.settings.budget_points or search.space.grid.size)
    return count


class Searching:
    """Puts the searches' points into a launch's plan, and makes their run source."""

    def __init__(self, planner: Planner, plan: Plan, request: PointRequest, is_rerun: bool) -> None:
        """With `is_rerun`, only the named runs are made, and no search chooses a point or a finalist."""
        self.searches = Searches(planner, plan, request)
        # The plan as its definition gives it, with only the listed points.
        self.defined_plan = plan.copy()
        definition = layout.definition_name(layout.definition_files(plan, planner.sources))
        self._history = SearchHistory(self.searches, self.defined_plan, definition)
        self._plan = plan
        self._is_rerun = is_rerun
        self._source: SearchSource | None = None

    def restore(self, folder: Folder | None, journal_state: JournalState) -> None:
        """Add the points that earlier snapshots have tried."""
        self._history.restore(folder, journal_state, with_spare_builds=not self._is_rerun)

    def drop_outdated(self, runs: list[Run], restarted: Collection[int], records: list[Record]) -> list[Run]:
        """Returns the runs that remain. The records of what is reset are added to `records`."""
        if self._is_rerun:
            return self._history.reopen_for_rerun(runs)
        runs, resets = self._history.drop_outdated(runs, restarted)
        records += resets
        return runs

    def records(self) -> list[Record]:
        """What to write after `opened`."""
        return self._history.records()

    def unfinished(self) -> list[Search]:
        """The wanted searches that have points to try, or finalists to measure."""
        if self._is_rerun:
            return []
        return [search for search in self.searches.wanted if not self._history.is_over(search)]

    def refuse(self, reason: str) -> None:
        """Raise InputError if a wanted search has work left. `reason` is why it cannot be done, and what to do."""
        unfinished = self.unfinished()
        if unfinished:
            raise InputError(f'"{unfinished[0].space.task.name}" is a search, {reason}')

    def check_secrets(self) -> None:
        if self.unfinished():
            tasks = self.searches.request.tasks | self.searches.needed_tasks
            positions = {position for task in tasks for _, position in self._plan.tasks[task].foreseen}
            secrets.check_settings(self._plan, positions)

    def outline(self) -> list[str]:
        lines = []
        history = self._history
        if history.dropped_count:
            lines.append(f"The search forgets {counted(history.dropped_count, 'tried point')}, and chooses anew.")
        for task, searches in self.searches.by_task.items():
            wanted = [search for search in searches if search in self.searches.wanted]
            if wanted:
                lines.append(wording.outline(wanted, history.spent_s[task], all(map(history.is_over, wanted))))
                lines += wording.opposed_directions(wanted[0], self._metric_infos(task))
        if not self.searches.wanted:
            asked = [self._plan.tasks[task] for task in sorted(self.searches.request.tasks)]
            names = [task.name for task in asked if task.origin == "needed"]
            lines += [f"{name} has only the points that a search has needed so far." for name in names]
        return lines

    def _metric_infos(self, task: int) -> dict[str, MetricInfo]:
        _, example = self._plan.tasks[task].foreseen[0]
        return metric_infos_of(self._plan.run_settings[example])

    def notes_on_unplanned(self) -> list[str]:
        """What `plan` cannot list."""
        unfinished = self.unfinished()
        if not unfinished:
            return []
        runs = counted(sum(map(self.searches.expected_runs, unfinished)), "more run")
        if any(search.settings.budget_s for search in unfinished):
            notes = ["A search chooses its points as it goes, so they are not listed."]
        else:
            notes = [f"A search chooses its points as it goes. With its finalists, that makes about {runs}."]
        for task in self._plan.tasks:
            if task.origin == "needed":
                notes.append(f"{task.name} is run only for the points that are tried.")
            elif task.origin == "follower":
                notes.append(f"{task.name} is run once the winner is known.")
        return notes

    def add_examples(self) -> list[int]:
        """Add a point of each wanted searched task, to be rehearsed or shown. Returns their positions."""
        searches = self.searches
        first_searches = {search.task: search for search in reversed(searches.wanted)}
        positions = []
        for task, search in sorted(first_searches.items()):
            if not searches.unlisted.searches_before[task]:
                positions.append(searches.unlisted.add_tried(search.space, next(search.space.examples(1))))
        for point in searches.new_points():
            self._plan.add_point(point)
        return positions

    def sources(self, journal_state: JournalState, jobs: int | None, results: Path) -> list[SearchSource]:
        if self._is_rerun:
            return []

        def has_folder(run_id: str) -> bool:
            result = journal_state.result(run_id)
            return bool(result and result.dir and (results / result.dir).is_dir())

        self._source = SearchSource(self.searches, self._history, journal_state, jobs, has_folder)
        return [self._source]

    def positions_run(self) -> Collection[int]:
        """The points that the source has had run, or has reused."""
        return self._source.positions if self._source else ()
