"""The run source of a campaign's searches."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from benchyard.control.sources.base import Additions, RunsAndHosts, RunSource
from benchyard.model.plan import NewPoint
from benchyard.model.records import Record, Reset, Searched
from benchyard.search import wording
from benchyard.search.history import SearchHistory
from benchyard.search.searches import Searches
from benchyard.search.task_searches import Choice, Stage, TaskSearches
from benchyard.store.state import JournalState

log = logging.getLogger("benchyard")

# While no point is chosen, the time that a search has spent is journalled this often, so that a kill loses little.
_RECORD_TIME_EVERY_S = 10.0


@dataclass
class _Answer:
    """What one poll comes to."""

    records: list[Record] = field(default_factory=list)
    finalists: list[NewPoint] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)


class SearchSource(RunSource):
    """Tries points while there are free slots, then measures the finalists, and then adds the followers' points."""

    def __init__(
        self,
        searches: Searches,
        history: SearchHistory,
        journal_state: JournalState,
        jobs: int | None,
        has_folder: Callable[[str], bool],
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        """`jobs` is -j. `has_folder` says whether the folder of a run's result is still there."""
        self._searches = searches
        self._history = history
        self._unlisted = searches.unlisted
        self._plan = searches.plan
        self._journal_state = journal_state
        self._has_folder = has_folder
        self._monotonic = monotonic
        # The searched tasks and the followers that have work left, by their positions.
        self._searched: dict[int, TaskSearches] = {}
        for task, all_searches in searches.by_task.items():
            wanted = [search for search in all_searches if search in searches.wanted]
            if wanted:
                self._searched[task] = TaskSearches(searches, wanted, journal_state, jobs)
        self._followers = list(searches.followers)
        self._choice: Choice | None = None
        self._spent_s = dict(history.spent_s)
        # For each task that is trying points, when its time was last brought up to date.
        self._counted_until: dict[int, float] = {}
        # The positions of the points that it has had run, or reused.
        self.positions = {position for search in searches.wanted for position in search.tried}

    @property
    def is_working(self) -> bool:
        return bool(self._searched or self._followers)

    @property
    def may_add(self) -> bool:
        """Beyond `expected_runs`."""
        is_by_time = any(task.settings.budget_s and task.in_stage(Stage.TRYING) for task in self._searched.values())
        return is_by_time or bool(self._followers)

    @property
    def expected_runs(self) -> int:
        count = 0
        for task in self._searched.values():
            for running in task.in_stage(Stage.TRYING):
                count += self._searches.expected_runs(running.search)
        return count

    def start(self) -> Additions:
        return Additions(positions=sorted(self.positions))

    def poll(self, now: RunsAndHosts) -> Additions | None:
        answer = _Answer()
        for task in list(self._searched.values()):
            if self._is_ready(task.task):
                self._advance(task, now, answer)
        for follower in list(self._followers):
            if self._is_ready(follower):
                self._add_followers(follower, answer)
        if self._choice and self._choice.result.done():
            self._take_choice(self._choice, answer)
        new_points = self._searches.new_points()
        if new_points or answer.records or answer.finalists or answer.positions:
            self.positions.update(answer.positions)
            records = [*self._resets(new_points, answer.finalists), *answer.records]
            points = [*new_points, *answer.finalists]
            return Additions(records=records, points=points, positions=answer.positions)
        if self._choice:
            return None
        return self._start_choice(now)

    def _is_ready(self, task: int) -> bool:
        """Whether all that the task needs has been planned. Followers are planned in the order of the tasks."""
        before = self._unlisted.searches_before[task]
        if not before.isdisjoint(self._searched):
            return False
        return not any(other < task and self._unlisted.searches_before[other] <= before for other in self._followers)

    # Searches

    def _advance(self, task: TaskSearches, now: RunsAndHosts, answer: _Answer) -> None:
        if task.task not in self._counted_until:
            self._begin(task)
        self._count_time(task)
        task.take_in_results(now)
        spent_s = self._spent_s[task.task]
        is_changed = False
        for running in task.running:
            is_being_chosen = self._choice is not None and self._choice.running is running
            if running.stage in (Stage.OVER, Stage.SUSPENDED) or running.unsettled or is_being_chosen:
                continue
            if running.stage is Stage.FINALS or not running.search.may_try_more(spent_s):
                answer.finalists += map(self._searches.as_finalist, task.next_finalists(running))
                is_changed = True
        is_time_due = spent_s > self._recorded(task).spent_s + _RECORD_TIME_EVERY_S and task.settings.budget_s
        if task.has_ended:
            self._end(task, answer)
        elif is_changed or is_time_due:
            answer.records.append(Searched(self._recorded(task).task, spent_s))

    def _begin(self, task: TaskSearches) -> None:
        self._counted_until[task.task] = self._monotonic()
        for running in task.running:
            space = running.search.space
            if self._history.is_over(running.search):
                running.stage = Stage.FINALS  # skipped runs are looked at again, which may call for other finalists
            elif self._unlisted.lacks_winner(task.task, space.fixed, space.site):
                running.stage = Stage.SUSPENDED
                log.warning(f"{wording.name_of(running.search)} is left out: a search that it needs has no winner.")

    def _count_time(self, task: TaskSearches) -> None:
        now_s = self._monotonic()
        trying = task.in_stage(Stage.TRYING)
        if any(running.search.may_try_more(self._spent_s[task.task]) for running in trying):
            self._spent_s[task.task] += now_s - self._counted_until[task.task]
        self._counted_until[task.task] = now_s

    def _recorded(self, task: TaskSearches) -> Searched:
        return self._journal_state.searched(self._plan.tasks[task.task].name)

    def _end(self, task: TaskSearches, answer: _Answer) -> None:
        del self._searched[task.task]
        searches = self._searches.by_task[task.task]
        not_wanted = [search for search in searches if search not in self._searches.wanted]
        over = [running.search for running in task.in_stage(Stage.OVER)]
        over += filter(self._history.is_over, not_wanted)
        self._searches.set_winners(task.task, over, self._journal_state)
        record = Searched(self._recorded(task).task, self._spent_s[task.task], len(over) == len(searches))
        if record != self._recorded(task):
            answer.records.append(record)

    def _start_choice(self, now: RunsAndHosts) -> Additions | None:
        """One point is chosen at a time. The tasks take turns."""
        for task in self._searched.values():
            if task.task not in self._counted_until:
                continue
            self._choice = task.start_choice(now, self._spent_s[task.task])
            if self._choice:
                self._searched[task.task] = self._searched.pop(task.task)
                return Additions(background=self._choice.work)
        return None

    def _take_choice(self, choice: Choice, answer: _Answer) -> None:
        self._choice = None
        running = choice.running
        search = running.search
        levels = choice.result.result()
        if levels is None:
            search.is_exhausted = True
            assert running.chooser
            log.info(wording.exhausted_line(search, running.chooser.is_exhaustive))
        else:
            position = self._unlisted.add_tried(search.space, search.space.levels.params(levels))
            search.tried.append(position)
            running.unsettled.append(position)
            answer.positions.append(position)
        if levels is None or search.settings.budget_s:
            answer.records.append(Searched(self._plan.tasks[search.task].name, self._spent_s[search.task]))

    # Followers

    def _add_followers(self, task: int, answer: _Answer) -> None:
        self._followers.remove(task)
        searches = self._searches
        positions = self._unlisted.add_followers(task)
        if task in searches.needed_tasks:
            answer.positions += positions
        elif task in searches.request.tasks:
            answer.positions += [at for at in positions if searches.request.has(*self._unlisted.point_at(at))]
        else:
            return
        if not positions and searches.request.where is None:
            log.warning(f"{self._plan.tasks[task].name} is left out: it has no point that matches a search's winner.")

    # Stored results

    def _resets(self, new_points: Collection[NewPoint], finalists: Collection[NewPoint]) -> list[Reset]:
        """Of the results that these points have from earlier snapshots, those that cannot be reused.

        Only those were checked whose points were in the plan at the start. And finalists are measured side by side.
        """
        run_ids = []
        for point in new_points:
            own = point.possible_ids()
            is_checked = point.digest in self._history.checked and not self._plan.tasks[point.task].search
            run_ids += [run_id for run_id in own if not is_checked or not self._has_folder(run_id)]
        for point in finalists:
            run_ids += point.possible_ids()[-point.settings.final_runs :]
        touched = [run_id for run_id in run_ids if self._journal_state.of(run_id).is_touched]
        return [Reset(touched)] if touched else []
