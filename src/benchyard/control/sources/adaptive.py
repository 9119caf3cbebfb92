"""Adaptive repeats: more runs for a point whose runs have all settled, while it is noisy."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchyard.analysis.data.adaptive import wanted_runs
from benchyard.control.runs import Run
from benchyard.control.sources.base import Additions, RunSource
from benchyard.model.plan import Plan
from benchyard.store.state import JournalState


class AdaptiveRepeats(RunSource):
    """Adds runs in batches, until a point is precise enough. What it decides follows from the journal's results."""

    def __init__(
        self, plan: Plan, journal_state: JournalState, selected: Sequence[Run], slots_of: Callable[[str], int]
    ) -> None:
        """`selected` has all the runs so far of each of its points. `slots_of` gives a site's slots now."""
        self._plan = plan
        self._journal_state = journal_state
        self._slots_of = slots_of
        # How many runs each adaptive point has.
        self._made: Counter[int] = Counter()
        # How many of them have not settled, for the points that may get more.
        self._unsettled: dict[int, int] = {}
        # How many such points share each site's slots.
        self._points_on: Counter[str] = Counter()
        if _has_adaptive_points(plan):
            for index, count in Counter(run.point for run in selected).items():
                self._follow(index, count)

    @property
    def may_add(self) -> bool:
        return bool(self._unsettled)

    def point_added(self, index: int) -> None:
        if index not in self._made:
            self._follow(index, len(self._journal_state.run_ids(self._plan, self._plan.points[index])))

    def settled(self, run: Run) -> Additions | None:
        index = run.point
        if index not in self._unsettled:
            return None
        self._unsettled[index] -= 1
        if self._unsettled[index]:
            return None
        site = self._plan.points[index].site
        slots = self._slots_of(site) // self._points_on[site]
        runs = _next_batch(self._plan, self._journal_state, index, self._made[index], slots)
        if not runs:
            del self._unsettled[index]
            self._points_on[site] -= 1
            return None
        self._made[index] += len(runs)
        self._unsettled[index] = len(runs)
        return Additions(runs)

    def _follow(self, index: int, count: int) -> None:
        point = self._plan.points[index]
        if self._plan.settings_of(point).adaptive:
            self._made[index] = count
            self._unsettled[index] = count
            self._points_on[point.site] += 1


class ForeseenRepeats(NamedTuple):
    """What adaptive repeats will add, as far as is known before anything runs."""

    # The runs that are added at once.
    runs: list[Run]
    # The most that can follow those.
    most_later: int


def foresee_repeats(
    plan: Plan, journal_state: JournalState, runs: Sequence[Run], kept: Sequence[Run]
) -> ForeseenRepeats:
    """`runs` are those that are selected, and `kept` those of them whose stored results stand."""
    added: list[Run] = []
    most_later = 0
    if not _has_adaptive_points(plan):
        return ForeseenRepeats(added, most_later)
    kept_counts = Counter(run.point for run in kept)
    for index, made in Counter(run.point for run in runs).items():
        goal = plan.settings_of(plan.points[index]).adaptive
        if not goal:
            continue
        if kept_counts[index] < made:
            most_later += goal.max - made
            continue
        batch = _next_batch(plan, journal_state, index, made)
        if batch:
            added += batch
            most_later += goal.max - made - len(batch)
    return ForeseenRepeats(added, most_later)


def _has_adaptive_points(plan: Plan) -> bool:
    return any(settings.adaptive for settings in plan.run_settings)


def _next_batch(plan: Plan, journal_state: JournalState, index: int, made: int, slots: int = 0) -> list[Run]:
    point = plan.points[index]
    wanted = wanted_runs(plan, journal_state, point, slots)
    return [Run(point.run_id(repeat), index, repeat) for repeat in range(made + 1, wanted + 1)]
