"""Keeps the runs that share an instance of a service on the hosts that have it.

The first run of a group is placed like any other. The rest then wait here for its hosts, out of the queue, so that
free hosts can go on to other groups. A scheduler's jobs choose their hosts themselves, so nothing waits for those.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable

from benchyard.control.placement.host_health import HostHealth
from benchyard.control.placement.hosts import JoinedHost, JoinedHosts
from benchyard.control.placement.queue import RunQueue
from benchyard.control.runs import Run
from benchyard.model.plan import Plan
from benchyard.model.services import ServiceGroup, group_of


class ServiceGroups:
    """Knows which group's instance each host has, and holds the runs that wait for one."""

    def __init__(self, plan: Plan, queue: RunQueue, hosts: JoinedHosts, health: HostHealth) -> None:
        self._plan = plan
        self._queue = queue
        self._hosts = hosts
        self._health = health
        self._group_on: dict[str, ServiceGroup] = {}  # by lease
        self._leases_of: dict[ServiceGroup, tuple[str, ...]] = {}  # in rank order
        self._waiting: dict[ServiceGroup, deque[Run]] = {}
        # Where hosts are made on demand: the one run of a group that asks for them.
        self._asking: dict[ServiceGroup, Run] = {}
        # By machine, the leases that have been given an instance. Some may have none by now.
        self._leases_on: dict[str, list[str]] = {}
        # The groups for which something has changed. All others must still wait.
        self._to_check: OrderedDict[ServiceGroup, None] = OrderedDict()
        self._changes_read = hosts.changes.position

    def hold(self, run: Run, is_on_demand: bool) -> bool:
        """Keep the run, and return True, if it must follow others of its group."""
        group = self._group_of(run)
        if not group or self._asking.get(group) is run:
            return False
        if group in self._asking or self._hosts_for(run, group):
            self._waiting.setdefault(group, deque()).append(run)
            self._to_check[group] = None
            return True
        if is_on_demand:
            self._asking[group] = run
        return False

    def note_decided(self, run: Run) -> None:
        """The run has left the queue for good."""
        group = self._group_of(run)
        if group and self._asking.get(group) is run:
            del self._asking[group]
            self._to_check[group] = None

    def take_next(self) -> tuple[Run, list[JoinedHost]] | None:
        """A run whose hosts have become free. Those whose hosts have gone return to the queue."""
        self._note_changed_hosts()
        while self._to_check:
            group = next(iter(self._to_check))
            hosts = self._free_hosts_of(group)
            if not hosts:
                del self._to_check[group]
                continue
            if self._hosts.is_at_cap:
                return None
            run = self._waiting[group].popleft()
            if not self._waiting[group]:
                del self._waiting[group]
            return run, hosts
        return None

    def _note_changed_hosts(self) -> None:
        for lease in self._hosts.changes.since(self._changes_read):
            if lease in self._group_on:
                self._to_check[self._group_on[lease]] = None
        self._changes_read = self._hosts.changes.position

    def _free_hosts_of(self, group: ServiceGroup) -> list[JoinedHost] | None:
        """Its hosts, if a run waits for them and they are free. If they have gone, its runs return to the queue."""
        if group in self._asking or group not in self._waiting:
            return None
        hosts = self._hosts_for(self._waiting[group][0], group)
        if not hosts:
            for run in self._waiting.pop(group):
                self._queue.push(run)
            return None
        return None if any(host.load for host in hosts) else hosts

    def awaits(self, machine: str) -> bool:
        """Whether a group has a run under way or waiting there. Any other run there would stop the instance."""
        for host in self._hosts.taking_orders(self._leases_on.get(machine, ())):
            if host.lease in self._group_on and (host.load or self._group_on[host.lease] in self._waiting):
                return True
        return False

    def note_order(self, run: Run, hosts: list[JoinedHost]) -> bool:
        """The run, or a warm-up for it, is ordered on these hosts. Returns whether it will start a new instance."""
        leases = tuple([host.lease for host in hosts])
        group = self._group_of(run)
        if hosts[0].queue or (group and self._leases_of.get(group) == leases):
            return False
        self.note_stopped(leases)
        if not group:
            return False
        self.note_stopped(self._leases_of.get(group, ()))
        self._leases_of[group] = leases
        self._group_on.update(dict.fromkeys(leases, group))
        self._to_check[group] = None
        for host in hosts:
            others = [lease for lease in self._leases_on.get(host.machine, ()) if lease != host.lease]
            self._leases_on[host.machine] = [host.lease, *[lease for lease in others if lease in self._group_on]]
        return True

    def note_stopped(self, leases: Iterable[str]) -> None:
        """These hosts have no instance any more."""
        for lease in leases:
            if lease in self._group_on:
                self._to_check[self._group_on[lease]] = None
                for other in self._leases_of.pop(self._group_on[lease]):
                    del self._group_on[other]

    def _group_of(self, run: Run) -> ServiceGroup | None:
        return group_of(self._plan, self._plan.points[run.point], run.repeat)

    def _hosts_for(self, run: Run, group: ServiceGroup) -> list[JoinedHost] | None:
        """The group's hosts, if they all still take orders, and are what this run asks for."""
        leases = self._leases_of.get(group, ())
        hosts = self._hosts.taking_orders(leases)
        resources = self._plan.settings_of(self._plan.points[run.point]).resources
        if not hosts or len(hosts) != len(leases) or resources.nodes not in (0, len(hosts)):
            return None
        for host in hosts:
            if host.machine in self._health.excluded or self._hosts.is_draining(host.lease):
                return None
            if host.dedicated_to:
                if host.dedicated_to != resources:
                    return None
            elif host.capacity.shortage(resources.cpus, resources.gpus, resources.memory_bytes):
                return None
        return hosts
