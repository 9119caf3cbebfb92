"""Decides when each pinned run of one site may go to its hosts.

A run goes as soon as all its hosts are free, whatever else waits. Only the hosts on which something has changed are
looked at, so the cost of an event does not grow with the site.

A host that we are connected to has its load counted by `JoinedHosts`. A scheduler's hosts are known only by name. There
a run *holds* its hosts from its order to its end, which keeps tests apart, and keeps the scheduler's queue short.
"""

from collections import OrderedDict, deque
from dataclasses import dataclass

from benchyard.agent.rules.capacity import Share
from benchyard.control.placement.decisions import Decision, Dequeued, Placed, Untested
from benchyard.control.placement.hosts import JoinedHost, JoinedHosts
from benchyard.control.placement.pinned_queue import HostGroup, PinnedQueue
from benchyard.control.placement.queue import RunQueue
from benchyard.control.placement.site_limits import SiteLimits
from benchyard.control.placement.warmups import Warmups
from benchyard.control.runs import Run
from benchyard.model.host_states import HostStates
from benchyard.model.plan import Plan

_LEAST_SHARE = Share(1, 0, 0, 0)


@dataclass(slots=True)
class _Hold:
    """The runs that have one host. They are all pinned to the same hosts."""

    hosts: tuple[str, ...]
    run_ids: set[str]
    # Whether it is a run with host parameters, which no other may join.
    is_test: bool


class PinnedSite:
    """The pinned runs of one site, and what is known of the hosts that they name."""

    def __init__(
        self, name: str, plan: Plan, hosts: JoinedHosts, limits: SiteLimits, run_queue: RunQueue, warmups: Warmups
    ) -> None:
        self._name = name
        self._plan = plan
        self._hosts = hosts
        self._limits = limits
        self._run_queue = run_queue
        self._warmups = warmups
        self._queue = PinnedQueue(plan)
        # The lease of each host that we connect to, by its name; or else that of the site's scheduler.
        self._leases: dict[str, str] = {}
        self._scheduler_lease: str | None = None
        self._holds: dict[str, _Hold] = {}
        # The hosts that may have room. A dict keeps them in order, so that the same events give the same decisions.
        self._free: dict[str, None] = {}
        # Those of them that may have a run to start.
        self._to_check: OrderedDict[str, None] = OrderedDict()
        # None until the site's scheduler has been asked.
        self._states: HostStates | None = None
        self._busy: set[str] = set()
        # Why each host that we cannot connect to has been given up.
        self._down: dict[str, str] = {}
        self._to_skip: deque[Run] = deque()

    # Runs

    def push(self, run: Run) -> None:
        self.release(run)
        hosts = self._hosts_of(run)
        if any(map(self._problem_of, hosts)):
            self._to_skip.append(run)
            return
        self._queue.push(run, hosts)
        for host in hosts:
            self.refresh(host)

    def take_next(self) -> Decision | None:
        """None if all must wait."""
        if self._to_skip:
            return self._skip(self._to_skip.popleft())
        if not self._to_check or not self._takes_orders():
            return None
        while self._to_check:
            host = next(iter(self._to_check))
            for group in self._queue.candidates(host, self._free):
                if decision := self._decide(group):
                    self._queue.pop(group)
                    return decision
            del self._to_check[host]
        return None

    def should_give_way(self, run: Run) -> bool:
        """Whether a run that waits with a scheduler should be taken back."""
        hosts = self._hosts_of(run)
        return any(map(self._problem_of, hosts)) or self._would_idle_a_host(hosts)

    def hold(self, run: Run) -> None:
        """Safe to repeat."""
        hosts = self._hosts_of(run)
        for host in hosts:
            self._holds.setdefault(host, _Hold(hosts, set(), self._is_test(run))).run_ids.add(run.id)
            self.refresh(host)

    def release(self, run: Run) -> None:
        """Safe to repeat."""
        for host in self._hosts_of(run):
            hold = self._holds.get(host)
            if hold and run.id in hold.run_ids:
                hold.run_ids.remove(run.id)
                if not hold.run_ids:
                    del self._holds[host]
                self.refresh(host)

    def note_made(self, run: Run) -> None:
        """If its hosts seemed busy, that was with this run, or is over."""
        self._busy.difference_update(self._hosts_of(run))

    # Hosts

    def join(self, host: JoinedHost) -> None:
        if host.queue:
            self._scheduler_lease = host.lease
            self.refresh_all()
        elif host.is_fixed:
            self._leases[host.name] = host.lease
            self._down.pop(host.name, None)
            self.refresh(host.name)

    def note_down(self, host: str, problem: str) -> None:
        self._down[host] = problem
        self._to_skip += self._queue.pop_all(host)

    def note_states(self, states: HostStates) -> None:
        self._states = states
        self._busy = {host for host, state in states.by_name.items() if state.is_busy}
        for host in self._queue.hosts():
            if states.problem_of(host):
                self._to_skip += self._queue.pop_all(host)
        for resources, waiting in list(self._run_queue.on_demand_queues(self._name).items()):
            if resources.hosts and waiting and self.should_give_way(waiting[0]):
                for run in self._run_queue.pop_kind(self._name, resources):
                    self.push(run)
        self.refresh_all()

    def refresh(self, host: str) -> None:
        """Something has changed on the host."""
        if self._may_have_room(host):
            self._free[host] = None
            self._to_check[host] = None
        else:
            self._free.pop(host, None)
            self._to_check.pop(host, None)

    def refresh_all(self) -> None:
        for host in self._queue.hosts():
            self.refresh(host)

    @property
    def _has_scheduler(self) -> bool:
        return self._scheduler_lease is not None or self._run_queue.is_on_demand(self._name)

    def _joined(self, lease: str | None) -> JoinedHost | None:
        """The lease's host, if it takes the site's orders now."""
        host = self._hosts.by_lease.get(lease or "")
        return host if host and host.site == self._name and not host.paused else None

    def _may_have_room(self, host: str) -> bool:
        if self._has_scheduler:
            return host not in self._holds or not self._holds[host].is_test
        joined = self._joined(self._leases.get(host))
        return joined is not None and joined.capacity.fits(_LEAST_SHARE)

    def _problem_of(self, host: str) -> str | None:
        if host in self._down:
            return self._down[host]
        return self._states.problem_of(host) if self._states else None

    def _takes_orders(self) -> bool:
        if self._name not in self._limits.host_counts or self._hosts.is_at_cap:
            return False
        if self._has_scheduler and self._states is None:
            return False
        if self._scheduler_lease is None:
            return True
        scheduler = self._joined(self._scheduler_lease)
        return scheduler is not None and len(scheduler.load) < scheduler.capacity.slots

    # Deciding

    def _hosts_of(self, run: Run) -> tuple[str, ...]:
        return self._plan.pinned_hosts(self._plan.points[run.point])

    def _is_test(self, run: Run) -> bool:
        return bool(self._plan.tasks[self._plan.points[run.point].task].host_params)

    def _skip(self, run: Run) -> Decision:
        problems = {host: problem for host in self._hosts_of(run) if (problem := self._problem_of(host))}
        if problems:
            return Untested.for_problems(run, problems)
        self.push(run)  # its host has come back
        return Dequeued()

    def _decide(self, group: HostGroup) -> Decision | None:
        """For the group's next run. None if it must wait."""
        if not self._has_scheduler:
            return self._decide_on_connected_hosts(group)
        run = group.next_run
        if not all(self._may_hold(host, group) for host in group.hosts) or self._would_idle_a_host(group.hosts):
            return None
        scheduler = self._joined(self._scheduler_lease)
        if not scheduler:
            self.hold(run)
            self._run_queue.push_on_demand(run)
            return Dequeued()
        if refusal := self._limits.refusal(self._name, self._plan.resources_of(self._plan.points[run.point])):
            return Untested.for_refusal(run, group.hosts, refusal)
        return Placed(run, [scheduler])

    def _decide_on_connected_hosts(self, group: HostGroup) -> Decision | None:
        run = group.next_run
        resources = self._plan.settings_of(self._plan.points[run.point]).resources
        hosts = []
        shortages = {}
        for name in group.hosts:
            host = self._joined(self._leases.get(name))
            if not host:
                return None
            hosts.append(host)
            if shortage := host.capacity.shortage(resources.cpus, resources.gpus, resources.memory_bytes):
                shortages[name] = f"the run {shortage}"
        if shortages:
            return Untested.for_problems(run, shortages)
        if not all(self._hosts.has_room(host, resources) for host in hosts):
            return None
        if self._warmups.is_cold(run, hosts) and self._warmups.is_warming(run, hosts):
            return None
        return Placed(run, hosts)

    def _may_hold(self, host: str, group: HostGroup) -> bool:
        """Runs that test no host may join others on the same hosts, as in one array, unless it is another's turn."""
        hold = self._holds.get(host)
        if not hold:
            return True
        if hold.is_test or hold.hosts != group.hosts or self._is_test(group.next_run):
            return False
        scheduler = self._joined(self._scheduler_lease)
        if scheduler and scheduler.orders_per_host and len(hold.run_ids) >= scheduler.orders_per_host:
            return False
        return all(other.turn >= group.turn for other in self._queue.groups_of(host))

    def _would_idle_a_host(self, hosts: tuple[str, ...]) -> bool:
        """Whether a job would keep one of its hosts waiting for a busy one, although that host has other work."""
        if self._busy.isdisjoint(hosts):
            return False
        for host in hosts:
            if host in self._busy:
                continue
            if any(self._busy.isdisjoint(group.hosts) for group in self._queue.groups_of(host)):
                return True
        return False
