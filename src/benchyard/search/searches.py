"""The searches of a campaign, with the points that each has tried."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from benchyard.analysis.data import searches as stored
from benchyard.analysis.optimiser.finalists import FINALISTS, choose_finalists
from benchyard.campaign.planner import Planner
from benchyard.campaign.point_request import PointRequest
from benchyard.campaign.search.space import SearchSpace
from benchyard.campaign.search.unlisted import Outcome
from benchyard.errors import InputError
from benchyard.model.plan import NewPoint, Plan
from benchyard.model.search import MAX_BUDGET, SearchSettings
from benchyard.store.state import JournalState

# The fewest runs that give the median a 95% interval.
_FINAL_RUNS = 6
# If no finalist holds when it is measured again, the next best get their turn. This many rounds are made at most.
_ROUNDS_OF_FINALISTS = 3


@dataclass(eq=False)
class Search:
    """One search of a task."""

    task: int
    settings: SearchSettings
    space: SearchSpace
    # The positions of its points in the plan, in the order in which they were chosen.
    tried: list[int] = field(default_factory=list)
    # Whether it is known that no untried point can be found.
    is_exhausted: bool = False

    def may_try_more(self, spent_s: float) -> bool:
        """`spent_s` is the time that the task's searches have had. Each gets one point, however late it is."""
        if self.is_exhausted or len(self.tried) >= (self.settings.budget_points or MAX_BUDGET):
            return False
        return self.settings.budget_s is None or spent_s < self.settings.budget_s or not self.tried

    def points_left(self) -> int:
        """The most that it may still try. A duration tells no number, and counts as none."""
        if self.is_exhausted or self.settings.budget_points is None:
            return 0
        return max(0, min(self.settings.budget_points, self.space.grid.size) - len(self.tried))


def _final_run_count(settings: SearchSettings, repeat: int) -> int:
    return settings.final_repeat or max(_FINAL_RUNS, repeat)


class Searches:
    """All searches of a campaign, and which of them the user has asked for."""

    def __init__(self, planner: Planner, plan: Plan, request: PointRequest) -> None:
        assert planner.unlisted
        self.planner = planner
        self.unlisted = planner.unlisted
        self.plan = plan
        self.request = request
        self.by_task = {
            number: [Search(number, self.unlisted.settings[number], space) for space in spaces]
            for number, spaces in self.unlisted.spaces.items()
        }
        self.followers = [number for number, task in enumerate(plan.tasks) if task.origin == "follower"]
        # A task that is asked for brings in all the searches and followers that it needs.
        self.needed_tasks = self._needed_by(request.tasks)
        self.wanted = dict.fromkeys(
            search for search in self if search.task in self.needed_tasks or self._is_asked_for(search)
        )

    def __iter__(self) -> Iterator[Search]:
        for searches in self.by_task.values():
            yield from searches

    def _needed_by(self, asked: set[int]) -> set[int]:
        """With --where, a task may need only some of a search's values, but those cannot be told beforehand."""
        tasks = self.planner.tasks
        names: set[str] = set()
        for number in reversed(range(len(tasks))):
            is_unnarrowed = self.request.where is None or self.unlisted.searches_before[number].isdisjoint(asked)
            if tasks[number].name in names or (number in asked and is_unnarrowed):
                names.update(tasks[number].needs)
        return {number for number, task in enumerate(tasks) if task.name in names}

    def _is_asked_for(self, search: Search) -> bool:
        where = self.request.where
        if where is None or search.task not in self.request.tasks:
            return search.task in self.request.tasks
        space = search.space
        if space.site is None or not where.names <= {*space.fixed, "site", "site.name", "task"}:
            raise InputError(
                f'--where cannot choose among the points of "{space.task.name}", since its search does. It can only '
                "select searches by their `for_each` values. To search among fewer values, use --set.",
                where.place,
            )
        scope = {**space.fixed, "site": space.site.name, "site.name": space.site.name, "task": space.task.name}
        return bool(where.evaluate(scope))

    def new_points(self) -> list[NewPoint]:
        """Those that have been planned, and that the plan does not have yet."""
        return self.unlisted.added[len(self.plan.points) - self.unlisted.listed_count :]

    def expected_runs(self, search: Search) -> int:
        """Those that a search which is trying points should still add to the plan."""
        _, example = self.plan.tasks[search.task].foreseen[0]
        repeat = self.plan.run_settings[example].repeat
        if self.finalists(search):
            return 0
        points_left = search.points_left()
        finalists = search.settings.finalists or FINALISTS
        if search.settings.budget_points:
            finalists = min(finalists, len(search.tried) + points_left)
        return points_left * repeat + finalists * _final_run_count(search.settings, repeat)

    # Finalists and winners

    def final_runs(self, position: int) -> int:
        """How many runs the point gets if it becomes a finalist."""
        point = self.unlisted.added[position - self.unlisted.listed_count]
        return _final_run_count(self.unlisted.settings[point.task], point.settings.repeat)

    def as_finalist(self, position: int) -> NewPoint:
        point = self.unlisted.added[position - self.unlisted.listed_count]
        count = self.final_runs(position)
        return replace(point, settings=replace(point.settings, repeat=point.settings.repeat + count, final_runs=count))

    def finalists(self, search: Search) -> list[int]:
        plan = self.plan
        return [position for position in search.tried if plan.settings_of(plan.points[position]).final_runs]

    def rounds_of_finalists(self, search: Search, journal_state: JournalState) -> list[list[int]]:
        """The finalists that the results so far call for. The last round may not have been measured yet."""
        plan = self.plan
        left = {}
        for position in search.tried:
            point = plan.points[position]
            left[position] = stored.observe(plan, journal_state, point, stored.search_ids(plan, point))
        rounds: list[list[int]] = []
        while len(rounds) < _ROUNDS_OF_FINALISTS:
            positions = list(left)
            chosen = [positions[at] for at in choose_finalists(list(left.values()), search.settings.finalists)]
            if not chosen:
                break
            rounds.append(chosen)
            if not all(self._has_failed_again(position, journal_state) for position in chosen):
                break
            for position in chosen:
                del left[position]
        return rounds

    def _has_failed_again(self, position: int, journal_state: JournalState) -> bool:
        point = self.plan.points[position]
        run_ids = stored.final_ids(self.plan, point)
        if not run_ids or not stored.have_ended(journal_state, run_ids):
            return False
        return not stored.observe(self.plan, journal_state, point, run_ids).is_feasible

    def set_winners(self, task: int, over: Sequence[Search], journal_state: JournalState) -> None:
        """Let points that need the task be planned."""
        outcomes = []
        for search in self.by_task[task]:
            winners = self._winners(search, journal_state) if search in over else []
            site_name = search.space.site.name if search.space.site else None
            outcomes += winners or [Outcome(search.space.fixed, site_name, None, may_come=search not in over)]
        self.unlisted.set_winners(task, outcomes)

    def _winners(self, search: Search, journal_state: JournalState) -> list[Outcome]:
        plan = self.plan
        positions = {plan.points[position].digest: position for position in self.finalists(search)}
        finalists = [plan.points[position] for position in positions.values()]
        view = stored.Search(search.task, search.settings, None, {}, finalists=finalists)
        outcomes = []
        for point in stored.winners(plan, journal_state, view):
            figures = stored.medians(journal_state, stored.final_ids(plan, point)) or {}
            outcomes.append(self.unlisted.outcome_at(positions[point.digest], figures))
        return outcomes
