"""Drives the real controller on imagined hosts, to see how long the runs that are left would take."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from benchyard.control.controller import Controller
from benchyard.control.events import Finished, HostSize, HostsListed, Joined, Send
from benchyard.control.runs import Run
from benchyard.model.plan import Plan
from benchyard.model.records import Ended
from benchyard.model.site import Site
from benchyard.store.state import JournalState
from benchyard.text.units import counted
from benchyard.traces.forecast.durations import DurationBasis, RunDurations

# The controller keeps something in memory for each.
MAX_HOSTS = 100_000
_UNLIMITED = 1 << 60
_NOTES = {
    DurationBasis.OWN_RUNS: "Measured for {}: the mean of the same point's runs.",
    DurationBasis.EARLIER_DEFINITION: "Guessed for {}: the same parameters' mean, from before the task changed.",
    DurationBasis.OTHER_POINTS: "Guessed for {}, from other points of the same task.",
    DurationBasis.OUTSIDE_RANGE: (
        "Guessed for {} with a value outside the measured range: taken to be like the nearest inside it."
    ),
}


class TimeEstimate(NamedTuple):
    """The forecast for one number of hosts. These names are those of `--format json`."""

    hosts: int
    time_s: float
    busy: float  # the share of all slots' time that runs fill
    left_out: int  # runs that do not fit, or need one that does not


class _AttemptEnd(NamedTuple):
    time_s: float
    run_id: str
    n: int


class Forecast:
    """Estimates the time that a campaign still needs.

    `runs` are those wanted, and `kept` those of them that are made. `earlier` is the definition that was last run.
    """

    def __init__(
        self,
        plan: Plan,
        journal_state: JournalState,
        earlier: Plan | None,
        sites: Mapping[str, Site],
        runs: Sequence[Run],
        kept: Sequence[Run],
    ) -> None:
        self._plan = plan
        self._journal_state = journal_state
        self._runs = runs
        self._kept = kept
        kept_ids = {run.id for run in kept}
        self._runs_left = Counter(run.point for run in runs if run.id not in kept_ids)  # by point
        self._durations = RunDurations(plan, journal_state, earlier, self._runs_left)
        site_names = dict.fromkeys(plan.points[position].site for position in self._runs_left)
        self._sites = [sites[name] for name in site_names]  # those with runs left
        self._host_sizes = {site.name: self._host_size(site) for site in self._sites}

    @property
    def left(self) -> int:
        """How many runs are left."""
        return self._runs_left.total()

    @property
    def is_possible(self) -> bool:
        """False where nothing has been measured that bears on the runs that are left."""
        return bool(self._durations.by_point_s)

    @property
    def is_partial(self) -> bool:
        """Whether some runs count for nothing, so that an estimate is only a lower bound."""
        return bool(self._durations.unmeasured_runs)

    def notes(self) -> Iterator[str]:
        """What the estimates rest on."""
        for basis, note in _NOTES.items():
            if count := self._durations.runs_by_basis[basis]:
                yield note.format(counted(count, "run"))
        for task, count in self._durations.unmeasured_runs.items():
            yield f'Counted as no time: {counted(count, "run")} of "{task}", which has never been measured.'
        for site in self._sites:
            if site.slots != 1:
                yield _describe_host(site, self._host_sizes[site.name])
        if len(self._sites) > 1:
            yield f"Each of the {len(self._sites)} sites is taken to have that many hosts."
        not_counted = "copying, setup, retries and benchyard's own work"
        if any(site.has_scheduler or site.members for site in self._sites):
            not_counted = f"waiting in the queue, {not_counted}"
        yield f"Not counted: {not_counted}."

    def on(self, hosts: int) -> TimeEstimate:
        """The forecast for this many hosts on each site."""
        controller = self._new_controller()
        for site in self._sites:
            self._add_hosts(controller, site.name, hosts)
        ends: list[_AttemptEnd] = []  # a heap
        now_s = 0.0
        busy_slot_s = 0.0
        while True:
            for action in controller.actions():
                if isinstance(action, Send):
                    duration_s = self._durations.by_point_s.get(action.point, 0)
                    busy_slot_s += duration_s * self._slots_taken(action)
                    heapq.heappush(ends, _AttemptEnd(now_s + duration_s, action.attempt.id, action.attempt.n))
            if not ends:
                break
            end = heapq.heappop(ends)
            now_s = end.time_s
            # Since it is told no `elapsed_s`, the controller orders nothing ahead, so each order starts at once.
            controller.handle(Finished(Ended(end.run_id, end.n, "passed")))
        all_slot_s = now_s * hosts * sum(size.slots for size in self._host_sizes.values())
        busy = busy_slot_s / all_slot_s if all_slot_s else 0.0
        return TimeEstimate(hosts, now_s, busy, sum(counts["skipped"] for counts in controller.counts))

    def _new_controller(self) -> Controller:
        """One that knows only how the kept runs ended."""
        state = JournalState()
        for run in self._kept:
            if result := self._journal_state.result(run.id):
                state.apply(Ended(run.id, 0, result.status))  # with no attempt's number, it is never reset
        runs = [Run(run.id, run.point, run.repeat) for run in self._runs]
        return Controller(self._plan, state, runs, adapt=False)

    def _add_hosts(self, controller: Controller, site: str, hosts: int) -> None:
        """Hosts that no run could reach are left out, as they would only slow the forecast down."""
        usable = 0
        for position, count in self._runs_left.items():
            point = self._plan.points[position]
            if point.site == site:
                hosts_per_run = self._plan.settings_of(point).resources.nodes or hosts
                usable += count * hosts_per_run
        count = min(hosts, usable)
        size = self._host_sizes[site]
        controller.handle(HostsListed(site, (size,) * count))
        for place in range(count):
            name = f"{site} {place}"
            controller.handle(Joined(name, site, name, size, place=place))

    def _slots_taken(self, send: Send) -> int:
        point = self._plan.points[send.point]
        hosts = len(send.attempt.leases)
        if self._plan.settings_of(point).resources.exclusive:
            return hosts * self._host_sizes[point.site].slots
        return hosts

    def _host_size(self, site: Site) -> HostSize:
        """That of the largest host that was used. A host with one slot is taken to suit whatever asks for it."""
        facts = None if site.slots == 1 else self._facts_of_largest_host(site)
        if not facts:
            return HostSize(site.slots or 1, _UNLIMITED, _UNLIMITED, _UNLIMITED)
        gpus = facts.get("gpus", ()) if site.gpus is None else site.gpus
        return HostSize(site.slots or facts["cpus"], facts["cpus"], len(gpus), facts.get("memory_bytes") or _UNLIMITED)

    def _facts_of_largest_host(self, site: Site) -> dict[str, Any] | None:
        """Among the hosts on which the site's runs ran, or among all that are known if there are none."""
        used: set[str] = set()
        for point in self._plan.points:
            if point.site != site.name:
                continue
            for run_id in self._plan.run_ids(point):
                if last := self._journal_state.of(run_id).last:
                    used.update(last.hosts)
        known = [facts for host, facts in self._journal_state.hosts.items() if host in used or not used]
        return max((facts for facts in known if facts.get("cpus")), key=lambda facts: facts["cpus"], default=None)


def _describe_host(site: Site, size: HostSize) -> str:
    room = "the CPUs, GPUs and memory of the largest that was used" if size.cpus < _UNLIMITED else "room for all"
    return f"A host of {site.name} is taken to have {counted(size.slots, 'slot')}, and {room}."
