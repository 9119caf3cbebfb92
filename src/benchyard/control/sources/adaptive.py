"""Adaptive repeats: more runs for a point whose runs have all settled, while it is noisy. Pure."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchyard.analysis.data.adaptive import wanted_runs
from benchyard.analysis.data.view import ResultsView
from benchyard.control.placement.hosts import Hosts
from benchyard.control.runs import Run
from benchyard.model.plan import Plan
from benchyard.store.state import JournalState


def next_runs(view: ResultsView, index: int, made: int, slots: int = 0) -> list[Run]:
    point = view.plan.points[index]
    repeats = range(made + 1, wanted_runs(view, point, slots) + 1)
    return [Run(point.run_id(repeat), index, repeat) for repeat in repeats]


class Repeats:
    """True while any point may yet get more runs. What it decides follows from the history, so it keeps no record."""

    def __init__(
        self, plan: Plan, journal_state: JournalState, runs: Iterable[Run], hosts: Hosts, jobs: int | None
    ) -> None:
        self._view = ResultsView(Path(), plan, journal_state, ())
        self._hosts = hosts
        self._jobs = jobs
        adaptive = {index for index, run_settings in enumerate(plan.run_settings) if run_settings.adaptive}
        self._made = Counter(
            run.point for run in (runs if adaptive else ()) if plan.points[run.point].run_settings in adaptive
        )
        self._unsettled = dict(self._made)
        self._points_on = Counter(plan.points[index].site for index in self._made)

    def __bool__(self) -> bool:
        return bool(self._unsettled)

    def settle(self, run: Run) -> list[Run]:
        """The run has its last word. Returns the runs that its point gets now."""
        index = run.point
        if index not in self._unsettled:
            return []
        self._unsettled[index] -= 1
        if self._unsettled[index]:
            return []
        site = self._view.plan.points[index].site
        runs = next_runs(self._view, index, self._made[index], self._slots(site) // self._points_on[site])
        self._made[index] += len(runs)
        self._unsettled[index] = len(runs)
        if not runs:
            del self._unsettled[index]
            self._points_on[site] -= 1
        return runs

    def _slots(self, site: str) -> int:
        """Slots on the site. A scheduler counts as its limit on queued orders."""
        slots = sum(host.capacity.slots for host in self._hosts.by_lease.values() if host.site == site)
        return min(slots, self._jobs or slots)
