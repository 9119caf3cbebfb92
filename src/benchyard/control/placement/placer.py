"""Matches the runs that wait with the hosts that have room."""

from collections.abc import Container
from dataclasses import dataclass
from typing import TYPE_CHECKING

from benchyard.agent.protocol.services import SERVICE_CAUSE
from benchyard.control.events import AllocationFailed, HostsListed, Joined
from benchyard.control.placement.decisions import Decision, Dequeued, Placed, Unplaceable
from benchyard.control.placement.host_health import HostHealth
from benchyard.control.placement.hosts import JoinedHost, JoinedHosts
from benchyard.control.placement.queue import RunQueue
from benchyard.control.placement.site_limits import SiteLimits
from benchyard.control.placement.warmups import Warmups
from benchyard.control.runs import Run
from benchyard.model.plan import Plan, Resources
from benchyard.model.records import Attempt, Ended

if TYPE_CHECKING:
    from benchyard.control.placement.pinned import PinnedRuns
    from benchyard.control.placement.service_groups import ServiceGroups

# A task's expected duration jumps up to that of a slow run, and comes down by this share with each quicker one.
_DECAY = 0.2
# What an attempt of another definition is taken to need, since that is not known.
_WHOLE_HOST = Resources(exclusive=True)


@dataclass(slots=True)
class _Reserved:
    """The machines that a run may not have. It copies no set, since a site may have thousands."""

    sets: list[set[str]]
    services: "ServiceGroups | None"

    def __contains__(self, machine: object) -> bool:
        if any(machine in machines for machines in self.sets):
            return True
        return self.services is not None and self.services.awaits(str(machine))


class Placer:
    """Holds the queue of ready runs and the hosts, and says which run goes where next."""

    def __init__(self, plan: Plan, warmups: Warmups, most_runs: int | None) -> None:
        self._plan = plan
        self._warmups = warmups
        self._limits = SiteLimits()
        self.queue = RunQueue(plan)
        self.hosts = JoinedHosts(self._limits, most_runs)
        self.health = HostHealth()
        self._services: ServiceGroups | None = None
        if any(task.has_service for task in plan.tasks):
            from benchyard.control.placement import service_groups

            self._services = service_groups.ServiceGroups(plan, self.queue, self.hosts, self.health)
        # How long a run of each task should take, once one has ended.
        self._expected_s: dict[int, float] = {}
        # Runs that need a host which is away. They are out of the queue, so that others can pass them.
        self._deferred: dict[tuple[str, Resources], list[Run]] = {}
        self._setup_faults: set[tuple[str, Resources]] = set()
        self._cached_too_few: dict[tuple[str, Resources], bool] = {}
        self._pinned: PinnedRuns | None = None
        if plan.has_pinned_runs():
            self._pinned = self.pinned

    @property
    def pinned(self) -> "PinnedRuns":
        """Made when it is first needed, as most campaigns pin no run."""
        if not self._pinned:
            from benchyard.control.placement.pinned import PinnedRuns

            self._pinned = PinnedRuns(self._plan, self.hosts, self._limits, self.queue, self._warmups)
        return self._pinned

    @property
    def has_pinned_runs(self) -> bool:
        return self._pinned is not None

    # Which run goes where

    def push(self, run: Run) -> None:
        """Queue a run that is ready. A pinned point warms up just before its first run, and not in rounds."""
        if not self._plan.pinned_hosts(self._plan.points[run.point]):
            self.queue.push(run)
        elif not run.is_warmup:
            self.pinned.site_of(run).push(run)

    def can_push_all(self) -> bool:
        """Whether every run of the plan simply joins the queue of its round, with nothing before it."""
        if self._plan.needs or self._services or self._plan.has_pinned_runs():
            return False
        return not any(settings.warmup for settings in self._plan.run_settings)

    def take_next(self) -> Decision | None:
        """Take one run off the queue. None if all must wait.

        Nothing overtakes a site's next run, so that one which needs much is not starved by smaller ones. While it
        waits, its site's machines are also kept from the less urgent runs of other sites. Pinned runs are apart from
        all that: each goes first, as soon as its own hosts are free.
        """
        if self._services and (following := self._services.take_next()):
            return Placed(*following)
        if self._pinned and (decision := self._pinned.take_next()):
            return decision
        kept_for_others: list[set[str]] = []
        heads = self.queue.heads()
        for run in heads:
            decision = self._decide(run, kept_for_others)
            if decision is not None:
                self.queue.pop(run)
                if self._services and not isinstance(decision, Dequeued):
                    self._services.note_decided(run)
                if self._pinned and (hosts := self._plan.pinned_hosts(self._plan.points[run.point])):
                    return self._pinned.checked_on_demand(decision, hosts)
                return decision
            if run is not heads[-1]:
                kept_for_others.append(self.hosts.machines(self._plan.points[run.point].site))
        return None

    def _reserved(self, kept_for_others: list[set[str]]) -> Container[str]:
        if not kept_for_others and not self._services:
            return self.health.excluded
        return _Reserved([self.health.excluded, *kept_for_others], self._services)

    def _decide(self, run: Run, kept_for_others: list[set[str]]) -> Decision | None:
        point = self._plan.points[run.point]
        site = point.site
        settings = self._plan.run_settings[point.run_settings]
        resources = self._plan.resources_of(point) if self._pinned else settings.resources
        shortage = self._limits.shortage(site, resources)
        # With several hosts, a point warms up wherever it lands, and not in rounds of its own.
        if run.is_warmup and (shortage or site in self._limits.with_several_hosts):
            return Dequeued()
        is_on_demand = self.queue.is_on_demand(site)
        if self._services and not shortage and not resources.hosts and self._services.hold(run, is_on_demand):
            return Dequeued()
        if is_on_demand:
            if self.queue.is_in_rounds(run):
                self.queue.push_on_demand(run)
                return Dequeued()
            kept_for_others = []  # such runs wait for no others
        if shortage:
            return Unplaceable(run, shortage, (site, resources) in self._setup_faults)
        reserved = self._reserved(kept_for_others)
        hosts = self.hosts.find(site, resources, self._expected_s.get(point.task), reserved, self.health.trusted)
        if hosts:
            if settings.warmup and self._warmups.is_cold(run, hosts) and self._warmups.is_warming(run, hosts):
                return None
            return Placed(run, hosts)
        if not is_on_demand and self._are_too_few(site, resources):
            self._deferred.setdefault((site, resources), []).append(run)
            return Dequeued()
        return None

    def _are_too_few(self, site: str, resources: Resources) -> bool:
        answer = self._cached_too_few.get((site, resources))
        if answer is None:
            answer = self.hosts.are_too_few(site, resources)
            self._cached_too_few[site, resources] = answer
        return answer

    def _requeue_deferred(self) -> None:
        for site, resources in list(self._deferred):
            can_be_decided = self.queue.is_on_demand(site) or self._limits.shortage(site, resources)
            if can_be_decided or not self._are_too_few(site, resources):
                for run in self._deferred.pop((site, resources)):
                    self.queue.push(run)

    # What happens to sites and hosts

    def note_hosts(self, event: HostsListed) -> None:
        self._limits.note_hosts(event.site, event.member, event.sizes)
        if event.on_demand:
            self.queue.set_on_demand(event.site)
        if self._pinned:
            self._pinned.site(event.site).refresh_all()
        self._cached_too_few.clear()
        self._requeue_deferred()

    def allocation_failed(self, event: AllocationFailed) -> None:
        self._limits.refuse(event.site, event.member, event.resources, event.reason)
        if event.is_setup_fault:
            self._setup_faults.add((event.site, event.resources))
        self._cached_too_few.clear()

    def refuse(self, lease: str, resources: Resources, reason: str) -> None:
        """The lease's scheduler will never give these resources."""
        host = self.hosts.by_lease.get(lease)
        if host:
            self._limits.refuse(host.site, host.member, resources, reason)
            self._cached_too_few.clear()

    def join(self, event: Joined) -> None:
        self.hosts.join(event)
        if self._pinned:
            self._pinned.join(self.hosts.by_lease[event.lease])
        self._cached_too_few.clear()
        self._requeue_deferred()

    def pause(self, lease: str) -> None:
        self.hosts.pause(lease)
        self._cached_too_few.clear()

    def leave(self, lease: str) -> None:
        host = self.hosts.by_lease.get(lease)
        self.hosts.leave(lease)
        if self._pinned and host:
            self._pinned.refresh(host.machine)
        self._cached_too_few.clear()

    # What happens to attempts

    def note_order(self, run: Run, hosts: list[JoinedHost]) -> None:
        """The run is about to be ordered, or first a warm-up in its place."""
        if self._services and self._services.note_order(run, hosts):
            self._warmups.forget(hosts)

    def note_failure(self, run: Run, attempt: Attempt, outcome: Ended) -> None:
        """The run's next attempt may meet a new instance of its service."""
        service = self._plan.settings_of(self._plan.points[run.point]).service
        if self._services and service and (outcome.cause in (SERVICE_CAUSE, "lost") or service.restart == "run"):
            self._services.note_stopped(attempt.leases)

    def occupy(self, attempt: Attempt, run: Run | None) -> None:
        """Count an attempt against its hosts. Safe to repeat. One of another definition has no `run`."""
        resources = _WHOLE_HOST
        expected_s = None
        if run:
            point = self._plan.points[run.point]
            resources = self._plan.run_settings[point.run_settings].resources
            expected_s = self._expected_s.get(point.task)
            self.queue.count_under_way(attempt.id, point.task)
        for lease in attempt.leases:
            host = self.hosts.by_lease.get(lease)
            if host and attempt.id not in host.load:
                self.hosts.take(host, attempt.id, resources, expected_s)
        if self._pinned:
            self._pinned.occupy(attempt, run)

    def vacate(self, attempt: Attempt) -> None:
        for lease in attempt.leases:
            self.hosts.give_back(lease, attempt.id)
        self.queue.count_over(attempt.id)
        if self._pinned:
            self._pinned.vacate(attempt)

    def note_duration(self, run: Run, elapsed_s: float) -> None:
        if self._is_pinned(run):
            self.pinned.site_of(run).note_made(run)
        task = self._plan.points[run.point].task
        decayed_s = (1 - _DECAY) * self._expected_s.get(task, 0) + _DECAY * elapsed_s
        self._expected_s[task] = max(elapsed_s, decayed_s)

    def expected_s(self, run: Run) -> float:
        """Zero until a run of its task has ended."""
        return self._expected_s.get(self._plan.points[run.point].task, 0.0)

    def _is_pinned(self, run: Run) -> bool:
        """Such a run stays out of host health: it may be there to find out that its host is broken."""
        return self._pinned is not None and bool(self._plan.pinned_hosts(self._plan.points[run.point]))

    def should_give_way(self, run: Run) -> bool:
        return self._is_pinned(run) and self.pinned.site_of(run).should_give_way(run)

    def note_pass(self, run: Run, attempt: Attempt) -> None:
        if self._plan.points[run.point].site not in self._limits.with_several_hosts or self._is_pinned(run):
            return
        for lease in attempt.leases:
            host = self.hosts.by_lease.get(lease)
            if host:
                self.health.record_pass(host.machine, run)

    def holds_failure(self, run: Run, attempt: Attempt, outcome: Ended, failed_host_index: int | None) -> bool:
        """Note a failed attempt. Returns whether it is held until its host is known to work."""
        site = self._plan.points[run.point].site
        if site not in self._limits.with_several_hosts or self._is_pinned(run):
            return False
        lease = None
        if len(attempt.leases) == 1:
            lease = attempt.leases[0]
        elif failed_host_index is not None and self._limits.host_counts[site] > len(attempt.leases):
            # Only a run that could do without the host can show that the host is at fault.
            lease = attempt.leases[failed_host_index]
        host = None if lease is None else self.hosts.by_lease.get(lease)
        machine = host.machine if host and host.is_fixed else None
        return self.health.record_failure(machine, run, is_final=not outcome.again)
