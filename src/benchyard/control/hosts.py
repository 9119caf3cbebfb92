"""Which hosts have room for a run."""

from collections import Counter
from dataclasses import astuple, dataclass, field

from benchyard.agent.capacity import Capacity
from benchyard.control.events import Joined, Size
from benchyard.plan import Demand

# Short runs are ordered this far ahead, so that a slot never waits for us. Long ones wait here for the first free host.
AHEAD_S = 0.25
_LEAST_COST_S = 0.001


@dataclass(slots=True, eq=False)
class Host:
    """`load` has, for each run ordered here, its share of the host and the seconds that it should take."""

    lease: str
    site: str | None
    machine: str
    capacity: Capacity
    place: int
    load: dict[str, tuple[tuple[int, int, int, int], float]] = field(default_factory=dict)
    backlog_s: float = 0.0
    paused: bool = False

    def share(self, demand: Demand) -> tuple[int, int, int, int]:
        return self.capacity.share(demand.cpus, demand.gpus, demand.memory_bytes, demand.exclusive)


class Hosts:
    """`jobs` caps the runs under way on all of them together."""

    def __init__(self, jobs: int | None) -> None:
        self._jobs = jobs
        self.by_lease: dict[str, Host] = {}
        self._sizes: dict[str, tuple[Size, ...]] = {}
        self._shortages: dict[tuple[str, Demand], str | None] = {}
        self._too_few: dict[tuple[str, Demand], bool] = {}
        self._roomy: dict[str | None, dict[Host, None]] = {}
        self._on_machine: Counter[str] = Counter()
        self._placed: Counter[str] = Counter()
        self._machines: dict[str | None, set[str]] = {}

    def survey(self, site: str, sizes: tuple[Size, ...]) -> None:
        self._sizes[site] = sizes
        self._shortages.clear()
        self._too_few.clear()

    def join(self, event: Joined) -> Host:
        self.leave(event.lease)
        host = self.by_lease[event.lease] = Host(
            event.lease, event.site, event.machine, Capacity(*astuple(event.size)), event.place
        )
        self._roomy.setdefault(event.site, {})[host] = None
        self._machines.setdefault(event.site, set()).add(event.machine)
        return host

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

    def shortage(self, site: str, demand: Demand) -> str | None:
        """Why the site can never hold such a run."""
        if site in self._sizes and (site, demand) not in self._shortages:
            sizes = sorted(self._sizes[site], key=astuple, reverse=True)
            reasons = [
                Capacity(*astuple(size)).shortage(demand.cpus, demand.gpus, demand.memory_bytes) for size in sizes
            ]
            wanted, fitting = demand.nodes or len(sizes), reasons.count(None)
            if fitting >= wanted:
                reason = None
            elif fitting and wanted > 1:
                reason = f'needs {wanted} hosts, but site "{site}" has {fitting}' + " that fit" * (fitting < len(sizes))
            else:
                reason = f'{reasons[0]} (site "{site}")'
            self._shortages[site, demand] = reason
        return self._shortages.get((site, demand))

    def too_few(self, site: str, demand: Demand) -> bool:
        """Whether some of the site's hosts take orders, but not enough for such a run, even once they are free."""
        if (site, demand) not in self._too_few:
            joined = [host.capacity for host in self.by_lease.values() if host.site == site and not host.paused]
            fitting = sum(not each.shortage(demand.cpus, demand.gpus, demand.memory_bytes) for each in joined)
            wanted = demand.nodes or self.count(site)
            self._too_few[site, demand] = site in self._sizes and bool(joined) and fitting < wanted
        return self._too_few[site, demand]

    def count(self, site: str) -> int:
        return len(self._sizes.get(site, ()))

    def available(self) -> set[str]:
        return {host.machine for host in self.by_lease.values() if host.site and not host.paused}

    def machines(self, site: str) -> set[str]:
        return self._machines.get(site, set())

    def find(
        self, site: str, demand: Demand, cost_s: float | None, reserved: set[str], proven: set[str]
    ) -> list[Host] | None:
        """Hosts for a run that should take `cost_s`, if known. `reserved` machines are kept for more urgent runs.

        Where there is a choice, only `proven` machines get orders ahead: a broken one would fail them all in a moment.
        """
        if site not in self._sizes:
            return None
        wanted = demand.nodes or len(self._sizes[site])
        capped = self._jobs is not None and self._under_way() >= self._jobs
        roomy, free, ahead = self._roomy.get(site, {}), [], None
        for host in list(roomy):
            capacity = host.capacity
            full = len(host.load) >= capacity.slots
            if host.paused or (full and host.backlog_s >= AHEAD_S * capacity.slots):
                del roomy[host]
            # Two leases on one machine take turns, since neither agent knows of the other's runs.
            elif host.machine in reserved or self._on_machine[host.machine] > len(host.load) or (capped and not full):
                continue
            elif capacity.fits(host.share(demand)):
                free.append(host)
                if wanted == 1 and not host.load:
                    return [host]
            elif (
                wanted == 1
                and cost_s is not None
                and (host.machine in proven or len(self._sizes[site]) == 1)
                and host.backlog_s + cost_s <= AHEAD_S * capacity.slots
                and (ahead is None or host.backlog_s < ahead.backlog_s)
                and not capacity.shortage(demand.cpus, demand.gpus, demand.memory_bytes)
            ):
                ahead = host
        if len(free) >= wanted:
            # The least loaded, and then in the site's order, which makes its first host the master.
            chosen = sorted(free, key=lambda host: (len(host.load), host.place))[:wanted]
            return sorted(chosen, key=lambda host: host.place)
        return [ahead] if ahead else None

    def _under_way(self) -> int:
        """A run on several hosts counts once, and one that waits behind full slots not at all."""
        hosts = self.by_lease.values()
        queued = sum(max(0, len(host.load) - host.capacity.slots) for host in hosts)
        return len(self._placed) - queued

    def take(self, host: Host, run_id: str, demand: Demand, cost_s: float | None) -> None:
        share, cost_s = host.share(demand), AHEAD_S if cost_s is None else max(cost_s, _LEAST_COST_S)
        host.load[run_id] = share, cost_s
        host.capacity.take(share)
        host.backlog_s += cost_s
        self._on_machine[host.machine] += 1
        self._placed[run_id] += 1

    def give_back(self, lease: str, run_id: str) -> None:
        host = self.by_lease.get(lease)
        if host and run_id in host.load:
            share, cost_s = host.load.pop(run_id)
            self._placed[run_id] -= 1
            if not self._placed[run_id]:
                del self._placed[run_id]
            host.capacity.give_back(share)
            host.backlog_s = host.backlog_s - cost_s if host.load else 0.0
            self._on_machine[host.machine] -= 1
            self._roomy[host.site][host] = None
