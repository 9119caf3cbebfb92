"""Matches the runs that wait with the hosts that have room."""

from msgspec import Struct

from benchyard.agent.protocol.services import SERVICE_CAUSE
from benchyard.control.events import AllocationFailed, HostsListed, Joined
from benchyard.control.placement.host_health import HostHealth
from benchyard.control.placement.hosts import JoinedHost, JoinedHosts
from benchyard.control.placement.queue import RunQueue
from benchyard.control.placement.service_groups import ServiceGroups
from benchyard.control.placement.site_limits import SiteLimits
from benchyard.control.placement.warmups import Warmups
from benchyard.control.runs import Run
from benchyard.model.plan import Plan, Resources
from benchyard.model.records import Attempt, Ended

# A task's expected duration jumps up to that of a slow run, and comes down by this share with each quicker one.
_DECAY = 0.2
# What an attempt of another definition is taken to need, since that is not known.
_WHOLE_HOST = Resources(exclusive=True)


class Placed(Struct, gc=False):
    """The run is to be ordered on these hosts, which are in rank order."""

    run: Run
    hosts: list[JoinedHost]


class Unplaceable(Struct, gc=False):
    """The run's site can never hold it."""

    run: Run
    reason: str
    # Whether its container cannot start. Otherwise the run is too big.
    is_setup_fault: bool


class Dequeued(Struct, gc=False):
    """There is nothing to do yet: the run has moved to another queue, or is a warm-up that is not wanted."""


Decision = Placed | Unplaceable | Dequeued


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
            self._services = ServiceGroups(plan, self.queue, self.hosts, self.health)
        # How long a run of each task should take, once one has ended.
        self._expected_s: dict[int, float] = {}
        # Runs that need a host which is away. They are out of the queue, so that others can pass them.
        self._deferred: dict[tuple[str, Resources], list[Run]] = {}
        self._setup_faults: set[tuple[str, Resources]] = set()
        self._cached_too_few: dict[tuple[str, Resources], bool] = {}

    # Which run goes where

    def take_next(self) -> Decision | None:
        """Take one run off the queue. None if all must wait.

        Nothing overtakes a site's next run, so that one which needs much is not starved by smaller ones. While it
        waits, its site's machines are also kept from the less urgent runs of other sites.
        """
        if self._services and (following := self._services.take_next()):
            return Placed(*following)
        reserved = self._unavailable_machines()
        heads = self.queue.heads()
        for run in heads:
            decision = self._decide(run, reserved)
            if decision is not None:
                self.queue.pop(run)
                if self._services and not isinstance(decision, Dequeued):
                    self._services.note_decided(run)
                return decision
            if run is not heads[-1]:
                reserved = reserved | self.hosts.machines(self._plan.points[run.point].site)
        return None

    def _unavailable_machines(self) -> set[str]:
        if self._services:
            return self.health.excluded | self._services.awaited_machines()
        return self.health.excluded

    def _decide(self, run: Run, reserved: set[str]) -> Decision | None:
        point = self._plan.points[run.point]
        site = point.site
        settings = self._plan.run_settings[point.run_settings]
        resources = settings.resources
        shortage = self._limits.shortage(site, resources)
        # With several hosts, a point warms up wherever it lands, and not in rounds of its own.
        if run.is_warmup and (shortage or site in self._limits.with_several_hosts):
            return Dequeued()
        is_on_demand = self.queue.is_on_demand(site)
        if self._services and not shortage and self._services.hold(run, is_on_demand):
            return Dequeued()
        if is_on_demand:
            if self.queue.is_in_rounds(run):
                self.queue.push_on_demand(run)
                return Dequeued()
            reserved = self._unavailable_machines()  # such runs wait for no others
        if shortage:
            return Unplaceable(run, shortage, (site, resources) in self._setup_faults)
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
        self._cached_too_few.clear()
        self._requeue_deferred()

    def pause(self, lease: str) -> None:
        self.hosts.pause(lease)
        self._cached_too_few.clear()

    def leave(self, lease: str) -> None:
        self.hosts.leave(lease)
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

    def vacate(self, attempt: Attempt) -> None:
        for lease in attempt.leases:
            self.hosts.give_back(lease, attempt.id)
        self.queue.count_over(attempt.id)

    def note_duration(self, run: Run, elapsed_s: float) -> None:
        task = self._plan.points[run.point].task
        decayed_s = (1 - _DECAY) * self._expected_s.get(task, 0) + _DECAY * elapsed_s
        self._expected_s[task] = max(elapsed_s, decayed_s)

    def expected_s(self, run: Run) -> float:
        """Zero until a run of its task has ended."""
        return self._expected_s.get(self._plan.points[run.point].task, 0.0)

    def note_pass(self, run: Run, attempt: Attempt) -> None:
        if self._plan.points[run.point].site not in self._limits.with_several_hosts:
            return
        for lease in attempt.leases:
            host = self.hosts.by_lease.get(lease)
            if host:
                self.health.record_pass(host.machine, run)

    def holds_failure(self, run: Run, attempt: Attempt, outcome: Ended, failed_host_index: int | None) -> bool:
        """Note a failed attempt. Returns whether it is held until its host is known to work."""
        site = self._plan.points[run.point].site
        if site not in self._limits.with_several_hosts:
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
