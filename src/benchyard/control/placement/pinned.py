"""The placer's part for runs that are pinned to named hosts. It passes each event on to the sites that it concerns."""

from collections import defaultdict

from benchyard.control.placement.decisions import Decision, Placed, Unplaceable, Untested
from benchyard.control.placement.hosts import JoinedHost, JoinedHosts
from benchyard.control.placement.pinned_site import PinnedSite
from benchyard.control.placement.queue import RunQueue
from benchyard.control.placement.site_limits import SiteLimits
from benchyard.control.placement.warmups import Warmups
from benchyard.control.runs import Run
from benchyard.model.plan import Plan
from benchyard.model.records import Attempt


class PinnedRuns:
    """Has a `PinnedSite` for each site. It may be made after hosts have joined, since a plan can grow."""

    def __init__(self, plan: Plan, hosts: JoinedHosts, limits: SiteLimits, queue: RunQueue, warmups: Warmups) -> None:
        self._plan = plan
        self._hosts = hosts
        self._limits = limits
        self._queue = queue
        self._warmups = warmups
        self._sites: dict[str, PinnedSite] = {}
        # Each site and name under which a machine has joined. Its leases take turns, so each may wait for another.
        self._names_of_machine: defaultdict[str, dict[tuple[str, str], None]] = defaultdict(dict)
        self._under_way: dict[str, Run] = {}
        for host in hosts.by_lease.values():
            self.join(host)

    def site(self, name: str) -> PinnedSite:
        if name not in self._sites:
            self._sites[name] = PinnedSite(name, self._plan, self._hosts, self._limits, self._queue, self._warmups)
        return self._sites[name]

    def site_of(self, run: Run) -> PinnedSite:
        return self.site(self._plan.points[run.point].site)

    def take_next(self) -> Decision | None:
        for site in self._sites.values():
            if decision := site.take_next():
                return decision
        return None

    def checked_on_demand(self, decision: Decision, hosts: tuple[str, ...]) -> Decision:
        """What the placer's decision comes to for a pinned run whose hosts are made on demand."""
        if isinstance(decision, Placed):
            by_name = {host.name: host for host in decision.hosts}
            if by_name.keys() == set(hosts):
                return Placed(decision.run, [by_name[name] for name in hosts])
            self.site_of(decision.run).release(decision.run)
            return Untested.for_refusal(decision.run, hosts, f"its job was put on {', '.join(by_name)} instead")
        if isinstance(decision, Unplaceable):
            self.site_of(decision.run).release(decision.run)
            if not decision.is_setup_fault:
                return Untested.for_refusal(decision.run, hosts, decision.reason)
        return decision

    def join(self, host: JoinedHost) -> None:
        if host.site:
            self.site(host.site).join(host)
            if host.is_fixed:
                self._names_of_machine[host.machine][host.site, host.name] = None
        self.refresh(host.machine)

    def refresh(self, machine: str) -> None:
        """The machine's load has changed, or one of its leases has come or gone."""
        for site, name in self._names_of_machine.get(machine, ()):
            self._sites[site].refresh(name)

    def occupy(self, attempt: Attempt, run: Run | None) -> None:
        """For any attempt, pinned or not."""
        if run and not run.is_warmup and self._plan.pinned_hosts(self._plan.points[run.point]):
            self._under_way[attempt.id] = run
            self.site_of(run).hold(run)
        self._refresh_hosts_of(attempt)

    def vacate(self, attempt: Attempt) -> None:
        if run := self._under_way.pop(attempt.id, None):
            self.site_of(run).release(run)
        self._refresh_hosts_of(attempt)

    def _refresh_hosts_of(self, attempt: Attempt) -> None:
        for lease in attempt.leases:
            if host := self._hosts.by_lease.get(lease):
                self.refresh(host.machine)
