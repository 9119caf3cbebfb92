"""The searches of one task while a controller runs them."""

import enum
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from benchyard.analysis.data import searches as stored
from benchyard.analysis.optimiser.problem import Levels, Observation
from benchyard.control.sources.base import RunsAndHosts
from benchyard.search import slots, wording
from benchyard.search.searches import Search, Searches
from benchyard.store.state import JournalState

if TYPE_CHECKING:
    from benchyard.search.choosing import PointChooser

log = logging.getLogger("benchyard")


class Stage(enum.Enum):
    """How far a search has come."""

    TRYING = enum.auto()
    FINALS = enum.auto()  # its finalists are measured again
    OVER = enum.auto()
    # It cannot end in this snapshot: someone has cancelled a run of it, or a search that it needs has no winner.
    SUSPENDED = enum.auto()


@dataclass(eq=False)
class RunningSearch:
    """A search, with what is known of its points' results."""

    search: Search
    stage: Stage = Stage.TRYING
    # By the positions of their points.
    observations: dict[int, Observation] = field(default_factory=dict)
    # The points that have runs which have not settled.
    unsettled: list[int] = field(default_factory=list)
    # The points that have a run which someone else has cancelled. The next `benchyard run` makes it.
    cancelled: list[int] = field(default_factory=list)
    chooser: "PointChooser | None" = None


class Choice(NamedTuple):
    """The choice of a search's next point, which is made in the background."""

    running: RunningSearch
    work: Callable[[], None]
    result: "Future[Levels | None]"


class TaskSearches:
    """Follows the runs of a task's searches, and says which search is to get a new point."""

    def __init__(
        self, searches: Searches, wanted: Sequence[Search], journal_state: JournalState, jobs: int | None
    ) -> None:
        self.task = wanted[0].task
        self.settings = wanted[0].settings
        self.running = [RunningSearch(search, unsettled=list(search.tried)) for search in wanted]
        self._searches = searches
        self._plan = searches.plan
        self._journal_state = journal_state
        self._jobs = jobs

    @property
    def has_ended(self) -> bool:
        return all(running.stage in (Stage.OVER, Stage.SUSPENDED) for running in self.running)

    def in_stage(self, stage: Stage) -> list[RunningSearch]:
        return [running for running in self.running if running.stage is stage]

    def take_in_results(self, now: RunsAndHosts) -> None:
        for running in self.running:
            still_unsettled = []
            for position in running.unsettled:
                point = self._plan.points[position]
                run_ids = self._plan.run_ids(point)
                if not all(map(now.is_settled, run_ids)):
                    still_unsettled.append(position)
                elif not stored.have_ended(self._journal_state, run_ids):
                    running.cancelled.append(position)
                else:
                    judged_by = stored.search_ids(self._plan, point)
                    levels = self._levels(running, position)
                    observation = stored.observe(self._plan, self._journal_state, point, judged_by, levels)
                    running.observations[position] = observation
            running.unsettled = still_unsettled

    def _levels(self, running: RunningSearch, position: int) -> Levels:
        return running.search.space.levels.of(self._searches.unlisted.params_at(position))

    def next_finalists(self, running: RunningSearch) -> list[int]:
        """For a search that tries no more points, and whose runs have all settled. With none, it has ended."""
        search = running.search
        if running.cancelled:
            running.stage = Stage.SUSPENDED
            return []
        measured = self._searches.finalists(search)
        rounds = self._searches.rounds_of_finalists(search, self._journal_state)
        finalists = [position for chosen in rounds for position in chosen if position not in measured]
        running.stage = Stage.FINALS if finalists else Stage.OVER
        running.unsettled += finalists
        if finalists:
            count = self._searches.final_runs(finalists[0])
            log.info(wording.finalists_line(search, len(finalists), count, is_first_round=not measured))
        return finalists

    def start_choice(self, now: RunsAndHosts, spent_s: float) -> Choice | None:
        """For the search that has the fewest points under way, and then the fewest tried, if there is a free slot."""
        candidates = [running for running in self.in_stage(Stage.TRYING) if running.search.may_try_more(spent_s)]
        candidates.sort(key=lambda running: (len(running.unsettled), len(running.search.tried)))
        first_by_site: dict[str | None, RunningSearch] = {}
        for running in candidates:
            site = running.search.space.site
            first_by_site.setdefault(site.name if site else None, running)
        for running in first_by_site.values():
            if self._has_room(running, now):
                return self._choice(running)
        return None

    def _choice(self, running: RunningSearch) -> Choice:
        tried = running.search.tried
        observations = [running.observations[position] for position in tried if position in running.observations]
        pending = [self._levels(running, position) for position in (*running.cancelled, *running.unsettled)]
        result: Future[Levels | None] = Future()

        def work() -> None:
            try:
                from benchyard.search.choosing import PointChooser

                running.chooser = running.chooser or PointChooser(running.search.space)
                result.set_result(running.chooser.next_point(observations, pending))
            except Exception as error:  # it is raised again on the controller's thread
                result.set_exception(error)

        return Choice(running, work, result)

    def _has_room(self, candidate: RunningSearch, now: RunsAndHosts) -> bool:
        """If each point names its own site, the slots of them all count."""
        site = candidate.search.space.site
        positions = [at for running in self.running if running.search.space.site is site for at in running.unsettled]
        if not positions:
            return True
        plan = self._plan
        journal_state = self._journal_state
        run_count = 0
        begun_count = 0
        is_any_waiting = False
        for position in positions:
            run_ids = [run_id for run_id in plan.run_ids(plan.points[position]) if not now.is_settled(run_id)]
            if now.waits_for_needs(run_ids[0]):
                run_count += 1  # its build takes a slot meanwhile
                continue
            run_ids = [run_id for run_id in run_ids if not now.is_held(run_id)]
            run_count += len(run_ids)
            begun_count += sum(map(journal_state.has_begun, run_ids))
            if not all(map(journal_state.is_open, run_ids)):
                is_any_waiting = True
        # A run that waits for a host shows that the hosts are full, however many slots they have. A search with no
        # point under way loses nothing by choosing one, and may be pinned to a host that is free.
        has_fixed_hosts = site and not any(part.has_scheduler for part in site.parts())
        if is_any_waiting and has_fixed_hosts and candidate.unsettled:
            return False
        load = slots.Load(run_count, begun_count, plan.settings_of(plan.points[positions[-1]]).resources.nodes)
        names = [site.name] if site else dict(plan.tasks[self.task].foreseen)
        sites = [self._searches.planner.sites[name] for name in names]
        count = sum(slots.slot_count(own, self.settings, now.slots(own.name), load, self._jobs) for own in sites)
        return run_count < min(count, self._jobs or count)
