"""Which hosts have room for a run."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from benchyard.agent.rules.capacity import Capacity, Share
from benchyard.control.events import HostSize, Joined
from benchyard.model.plan import Resources
from benchyard.model.records import Attempt

# Short runs are ordered this far ahead, so that a slot never waits for us. Long ones wait here for the first free host.
AHEAD_S = 0.25
_LEAST_COST_S = 0.001
# Of many hosts with room, a run gets the best of this many. They take turns, so that the cost does not grow with them.
_CHOICES = 16
# In a pool, a scheduler gets this many orders that have not begun, or as many as have, or this much work for its jobs.
_POOL_WAITING = 4
_POOL_AHEAD_S = 2.0


@dataclass(slots=True, eq=False)
class Host:
    """`load` has, for each run ordered here, its share of the host and the seconds that it should take.

    With a `queue` it is a scheduler, which finds the hosts itself. `begun` are then the runs that a job has taken.
    """

    lease: str
    site: str | None
    machine: str
    capacity: Capacity
    place: int
    member: str
    queue: str | None
    dedicated_to: Resources | None
    single_use: bool
    load: dict[str, tuple[Share, float]] = field(default_factory=dict)
    begun: set[str] = field(default_factory=set)
    backlog_s: float = 0.0
    paused: bool = False

    def share(self, resources: Resources) -> Share:
        if self.queue or self.dedicated_to:
            return Share(1, 0, 0, 0)
        return self.capacity.share(resources.cpus, resources.gpus, resources.memory_bytes, resources.exclusive)


class Hosts:
    """`jobs` caps the runs under way on all of them together. A run's hosts are all of one member of a pool."""

    def __init__(self, jobs: int | None) -> None:
        self._jobs = jobs
        self.by_lease: dict[str, Host] = {}
        self.used: set[str] = set()
        self.spent: set[str] = set()
        self._sizes: dict[str, dict[str, tuple[HostSize, ...] | None]] = {}
        self._refusals: dict[tuple[str | None, str, Resources], str] = {}
        self._shortages: dict[tuple[str, Resources], str | None] = {}
        self._too_few: dict[tuple[str, Resources], bool] = {}
        self._counts: dict[str, int] = {}
        self._roomy: defaultdict[str | None, OrderedDict[Host, None]] = defaultdict(OrderedDict)
        self._on_machine: Counter[str] = Counter()
        self._placed: dict[str, int] = {}
        self._behind = 0  # orders that wait behind full slots
        self._machines: dict[str | None, set[str]] = {}

    def survey(self, site: str, sizes: tuple[HostSize, ...] | None, member: str) -> None:
        members = self._sizes.setdefault(site, {})
        members[member] = sizes or members.get(member)
        self._counts[site] = sum(len(each or ()) for each in self._sizes[site].values())
        self._shortages.clear()
        self._too_few.clear()

    def refuse(self, site: str | None, member: str, resources: Resources, reason: str) -> None:
        self._refusals[site, member, resources] = reason
        self._shortages.clear()
        self._too_few.clear()

    def is_draining(self, lease: str) -> bool:
        host = self.by_lease.get(lease)
        return lease in self.spent or bool(host and host.single_use and lease in self.used)

    def join(self, event: Joined) -> Host:
        begun = self.by_lease[event.lease].begun.copy() if event.lease in self.by_lease else set()
        self.leave(event.lease)
        size = event.size
        where = event.lease, event.site, event.machine
        host = Host(*where, size.capacity(), event.place, event.member, size.queue, size.dedicated_to, size.single_use)
        self.by_lease[event.lease], host.begun = host, begun
        self._roomy[event.site][host] = None
        if not size.dedicated_to:
            self._machines.setdefault(event.site, set()).add(event.machine)
        return host

    def began(self, attempt: Attempt) -> None:
        if (host := self.by_lease.get(attempt.leases[0])) and host.queue:
            host.begun.add(attempt.id)

    def pause(self, lease: str) -> None:
        if host := self.by_lease.get(lease):
            host.paused = True
            self._too_few.clear()

    def leave(self, lease: str) -> None:
        self._too_few.clear()
        if host := self.by_lease.get(lease):
            for run_id in list(host.load):
                self.give_back(lease, run_id)
            del self.by_lease[lease]
            self._roomy[host.site].pop(host, None)

    def shortage(self, site: str, resources: Resources) -> str | None:
        """Why the site can never hold such a run."""
        if site in self._sizes and (site, resources) not in self._shortages:
            reasons = [self._shortage(site, member, resources) for member in self._sizes[site]]
            self._shortages[site, resources] = None if None in reasons else "; ".join(filter(None, reasons))
        return self._shortages.get((site, resources))

    def _shortage(self, site: str, member: str, resources: Resources) -> str | None:
        name = member or site
        sizes = self._sizes[site][member]
        if sizes is None:
            reason = self._refusals.get((site, member, resources))
            return reason and f'{reason} (site "{name}")'
        largest_first = sorted(sizes, key=lambda size: (size.slots, size.cpus, size.gpus, size.memory_bytes))[::-1]
        reasons = [
            size.capacity().shortage(resources.cpus, resources.gpus, resources.memory_bytes) for size in largest_first
        ]
        wanted = resources.nodes or len(sizes)
        fitting = reasons.count(None)
        if fitting >= wanted:
            return None
        if fitting and wanted > 1:
            return f'needs {wanted} hosts, but site "{name}" has {fitting}' + " that fit" * (fitting < len(sizes))
        largest = largest_first[0]
        if largest.gpu_fault and resources.gpus > largest.gpus:
            return f'{reasons[0]} (site "{name}"): {largest.gpu_fault}'
        return f'{reasons[0]} (site "{name}")'

    def too_few(self, site: str, resources: Resources) -> bool:
        """Whether some of the site's hosts take orders, but not enough for such a run, even once they are free."""
        if (site, resources) not in self._too_few:
            joined = [host for host in self.by_lease.values() if host.site == site and not host.paused]
            fitting = [host for host in joined if self._suits(host, resources)]
            enough = any(host.queue for host in fitting) or self._gang(fitting, resources.nodes or self.count(site))
            self._too_few[site, resources] = site in self._sizes and bool(joined) and not enough
        return self._too_few[site, resources]

    def _suits(self, host: Host, resources: Resources) -> bool:
        if host.queue:
            return (host.site, host.member, resources) not in self._refusals
        return bool(host.dedicated_to) or not host.capacity.shortage(
            resources.cpus, resources.gpus, resources.memory_bytes
        )

    def count(self, site: str) -> int:
        """Of the hosts that are known beforehand."""
        return self._counts.get(site, 0)

    def is_several(self, site: str) -> bool:
        return self.count(site) > 1 or None in self._sizes.get(site, {}).values()

    def available(self) -> set[str]:
        return {host.machine for host in self.by_lease.values() if host.site and not host.paused}

    def machines(self, site: str) -> set[str]:
        return self._machines.get(site, set())

    def find(
        self, site: str, resources: Resources, cost_s: float | None, reserved: set[str], proven: set[str]
    ) -> list[Host] | None:
        """Hosts for a run that should take `cost_s`, if known. `reserved` machines are kept for more urgent runs.

        Where there is a choice, only `proven` machines get orders ahead: a broken one would fail them all in a moment.
        """
        if site not in self._sizes:
            return None
        wanted = resources.nodes or self.count(site)
        capped = self._jobs is not None and len(self._placed) - self._behind >= self._jobs
        roomy = self._roomy[site]
        queues = []
        ahead = None
        filled = []
        seen = 0
        free: list[Host] = []
        for seen, host in enumerate(roomy):
            if seen >= _CHOICES and wanted == 1 and (free or ahead):
                break
            if host.dedicated_to not in (None, resources):
                continue
            capacity = host.capacity
            full = len(host.load) >= capacity.slots
            if (
                host.paused
                or (host.dedicated_to and self.is_draining(host.lease))
                or (full and host.backlog_s + (cost_s or _LEAST_COST_S) > AHEAD_S * capacity.slots)
            ):
                filled.append(host)
            # Two leases on one machine take turns, since neither agent knows of the other's runs.
            elif host.machine in reserved or self._on_machine[host.machine] > len(host.load) or (capped and not full):
                continue
            elif host.queue:
                queues += [host] * (not full and self._suits(host, resources) and _wants_more(host, cost_s))
            elif capacity.fits(host.share(resources)):
                free.append(host)
                if wanted == 1 and not host.load:
                    break
            elif (
                wanted == 1
                and cost_s is not None
                and (host.machine in proven or not self.is_several(site))
                and host.backlog_s + cost_s <= AHEAD_S * capacity.slots
                and (ahead is None or host.backlog_s < ahead.backlog_s)
                and self._suits(host, resources)
            ):
                ahead = host
        for _ in range(seen if seen >= _CHOICES and wanted == 1 else 0):
            roomy.move_to_end(next(iter(roomy)))
        for host in filled:
            del roomy[host]
        if len(free) >= wanted and (chosen := self._gang(free, wanted)):
            return chosen
        if ahead:
            return [ahead]
        return [min(queues, key=lambda host: len(host.load) - 2 * len(host.begun))] if queues else None

    @staticmethod
    def _gang(hosts: Iterable[Host], wanted: int) -> list[Host] | None:
        """The least loaded, and then in the site's order, which makes its first host the master."""
        members: dict[str, list[Host]] = {}
        for host in sorted(hosts, key=lambda host: (len(host.load), host.place)):
            members.setdefault(host.member, []).append(host)
            if len(members[host.member]) == wanted:
                return sorted(members[host.member], key=lambda host: host.place)
        return None

    def take(self, host: Host, run_id: str, resources: Resources, cost_s: float | None) -> None:
        share = host.share(resources)
        cost_s = AHEAD_S if cost_s is None else max(cost_s, _LEAST_COST_S)
        host.load[run_id] = share, cost_s
        host.capacity.take(share)
        host.backlog_s += cost_s
        self._on_machine[host.machine] += 1
        self._placed[run_id] = self._placed.get(run_id, 0) + 1
        self._behind += len(host.load) > host.capacity.slots

    def give_back(self, lease: str, run_id: str) -> None:
        host = self.by_lease.get(lease)
        if host and run_id in host.load:
            self._behind -= len(host.load) > host.capacity.slots
            share, cost_s = host.load.pop(run_id)
            host.begun.discard(run_id)
            self._placed[run_id] -= 1
            if not self._placed[run_id]:
                del self._placed[run_id]
            host.capacity.give_back(share)
            host.backlog_s = host.backlog_s - cost_s if host.load else 0.0
            self._on_machine[host.machine] -= 1
            self._roomy[host.site][host] = None


def _wants_more(host: Host, cost_s: float | None) -> bool:
    """Alone, a scheduler gets every order, so that its jobs can do without us."""
    ahead = _POOL_AHEAD_S / max(cost_s, _LEAST_COST_S) if cost_s and host.queue == "packed" else 0
    return not host.member or len(host.load) - len(host.begun) < max(_POOL_WAITING, len(host.begun), ahead)
