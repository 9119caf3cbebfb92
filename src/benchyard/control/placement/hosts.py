"""The leases that have joined, what has been ordered on each, and which of them have room for a run."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from benchyard.agent.rules.capacity import Capacity, Share
from benchyard.control.events import Joined
from benchyard.control.placement.host_changes import HostChanges
from benchyard.control.placement.site_limits import SiteLimits
from benchyard.model.plan import Resources
from benchyard.model.records import Attempt

# Short runs are ordered this far ahead, so that a slot never waits for us. Long ones wait here for the first free host.
AHEAD_S = 0.25
# A run is taken to last at least this long, which limits how many are ordered ahead.
_SHORTEST_RUN_S = 0.001
# Of many hosts with room, a run gets the best of this many. They take turns, so that the cost does not grow with them.
_CHOICES = 16
# Candidates are kept for this many kinds of run, since a sweep may give every run resources of its own.
_MOST_KINDS = 256
# In a pool, a scheduler gets this many orders that have not begun, or as many as have, or this much work for its jobs.
_POOL_WAITING = 4
_POOL_AHEAD_S = 2.0
_ONE_SLOT = Share(1, 0, 0, 0)


class _Load(Struct, gc=False):
    """What one ordered run takes of a host, and for how long."""

    share: Share
    expected_s: float


@dataclass(slots=True, eq=False)
class JoinedHost:
    """A lease that has joined: a host, or a scheduler that finds hosts itself. See `Joined` and `HostSize`."""

    lease: str
    site: str | None
    machine: str
    capacity: Capacity
    place: int
    member: str
    queue: str | None
    dedicated_to: Resources | None
    single_use: bool
    name: str
    orders_per_host: int
    # By the id of each run that is ordered here.
    load: dict[str, _Load] = field(default_factory=dict)
    # How long all those runs should take, one after the other.
    backlog_s: float = 0.0
    # On a scheduler, the runs that a job has taken.
    begun: set[str] = field(default_factory=set)
    # Whether it takes no orders. That is also so once it has left.
    paused: bool = False

    @property
    def is_fixed(self) -> bool:
        """Whether it is one lasting machine: neither a scheduler, nor made on demand."""
        return not self.queue and not self.dedicated_to

    def share(self, resources: Resources) -> Share:
        if self.queue or self.dedicated_to:
            return _ONE_SLOT
        takes_all_slots = resources.exclusive or resources.has_service
        return self.capacity.share(resources.cpus, resources.gpus, resources.memory_bytes, takes_all_slots)


@dataclass(slots=True)
class _Candidates:
    """The hosts that may take an order of one kind. One that cannot is left out until something changes on it."""

    hosts: OrderedDict[JoinedHost, None]
    # Up to this position in the hosts' changes, the changed hosts have been put back.
    position: int


class JoinedHosts:
    """Finds room for runs, and keeps count of what they take. `most_runs` caps those under way on all hosts."""

    def __init__(self, limits: SiteLimits, most_runs: int | None) -> None:
        self._limits = limits
        self._most_runs = most_runs
        self.by_lease: dict[str, JoinedHost] = {}
        # Leases on which a run, other than a warm-up, has been ordered.
        self._used: set[str] = set()
        self._draining: set[str] = set()
        self.changes = HostChanges()
        # By site, by what the runs ask for, and by whether as many runs are under way as may be.
        self._candidates: dict[tuple[str, Resources, bool], _Candidates] = {}
        self._slots: Counter[str | None] = Counter()  # by site
        # Those of the lasting hosts that take orders, by site and member.
        self._fixed_slots: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        self._machines: dict[str | None, set[str]] = {}
        self._orders_on_machine: Counter[str] = Counter()
        # For each ordered run, on how many hosts.
        self._host_counts: dict[str, int] = {}
        # How many orders wait behind full slots.
        self._ordered_ahead = 0

    def join(self, event: Joined) -> None:
        """The host begins with no load, also if it had joined before."""
        earlier = self.by_lease.get(event.lease)
        size = event.size
        host = JoinedHost(
            event.lease,
            event.site,
            event.machine,
            size.capacity(),
            event.place,
            event.member,
            size.queue,
            size.dedicated_to,
            size.single_use,
            event.name,
            size.orders_per_host,
            begun=set(earlier.begun) if earlier else set(),
        )
        self.leave(event.lease)
        self.by_lease[event.lease] = host
        self.changes.note(event.lease)
        self._slots[host.site] += host.capacity.slots
        if host.is_fixed:
            self._fixed_slots[host.site][host.member] += host.capacity.slots
        if not size.dedicated_to:
            self._machines.setdefault(event.site, set()).add(event.machine)

    def pause(self, lease: str) -> None:
        host = self.by_lease.get(lease)
        if not host or host.paused:
            return
        host.paused = True
        self.changes.note(lease)
        if host.is_fixed:
            self._fixed_slots[host.site][host.member] -= host.capacity.slots

    def drain(self, lease: str) -> None:
        self._draining.add(lease)
        self.changes.note(lease)

    def leave(self, lease: str) -> None:
        host = self.by_lease.get(lease)
        if host:
            for run_id in list(host.load):
                self.give_back(lease, run_id)
            self.pause(lease)
            self._slots[host.site] -= host.capacity.slots
            del self.by_lease[lease]

    def mark_used(self, attempt: Attempt) -> None:
        self._used.update(attempt.leases)

    def mark_begun(self, attempt: Attempt) -> None:
        host = self.by_lease.get(attempt.leases[0])
        if host and host.queue:
            host.begun.add(attempt.id)

    def take(self, host: JoinedHost, run_id: str, resources: Resources, expected_s: float | None) -> None:
        """A run of unknown length counts as long, so that nothing is ordered behind it."""
        share = host.share(resources)
        expected_s = AHEAD_S if expected_s is None else max(expected_s, _SHORTEST_RUN_S)
        host.load[run_id] = _Load(share, expected_s)
        host.capacity.take(share)
        host.backlog_s += expected_s
        self._orders_on_machine[host.machine] += 1
        self._host_counts[run_id] = self._host_counts.get(run_id, 0) + 1
        if len(host.load) > host.capacity.slots:
            self._ordered_ahead += 1
        elif self._most_runs and len(host.load) == host.capacity.slots:
            self.changes.note(host.lease)  # at the cap, only a full host may be given more

    def give_back(self, lease: str, run_id: str) -> None:
        host = self.by_lease.get(lease)
        if not host or run_id not in host.load:
            return
        if len(host.load) > host.capacity.slots:
            self._ordered_ahead -= 1
        load = host.load.pop(run_id)
        host.begun.discard(run_id)
        host.capacity.give_back(load.share)
        # An idle host starts from zero, so that rounding errors do not add up.
        host.backlog_s = host.backlog_s - load.expected_s if host.load else 0.0
        self._orders_on_machine[host.machine] -= 1
        self._host_counts[run_id] -= 1
        if not self._host_counts[run_id]:
            del self._host_counts[run_id]
        self.changes.note(lease)

    @property
    def is_at_cap(self) -> bool:
        """Whether as many runs are under way as may be."""
        return self._most_runs is not None and len(self._host_counts) - self._ordered_ahead >= self._most_runs

    def is_draining(self, lease: str) -> bool:
        host = self.by_lease.get(lease)
        if host and host.single_use and lease in self._used:
            return True
        return lease in self._draining

    def taking_orders(self, leases: Iterable[str]) -> list[JoinedHost]:
        """The hosts of those leases that have joined, and are not paused."""
        hosts = [self.by_lease[lease] for lease in leases if lease in self.by_lease]
        return [host for host in hosts if not host.paused]

    def available_machines(self) -> set[str]:
        """Those that take orders, on any site."""
        return {host.machine for host in self.by_lease.values() if host.site and not host.paused}

    def machines(self, site: str) -> set[str]:
        """All that have ever joined for a site, but those that were made on demand."""
        return self._machines.get(site, set())

    def slots(self, site: str) -> int:
        """How many runs the site can have under way. A scheduler counts as its limit on queued orders."""
        slots = self._slots[site]
        return min(slots, self._most_runs or slots)

    def fixed_slots(self, site: str) -> dict[str, int]:
        """Those of the site's lasting hosts that take orders, by the member of a pool."""
        return {member: slots for member, slots in self._fixed_slots[site].items() if slots}

    def are_too_few(self, site: str, resources: Resources) -> bool:
        """Whether some of the site's hosts take orders, but not enough for such a run, even once they are free."""
        if site not in self._limits.host_counts:
            return False
        wanted = resources.nodes or self._limits.host_counts[site]
        any_takes_orders = False
        fitting: Counter[str] = Counter()  # by member
        for host in self.by_lease.values():
            if host.site != site or host.paused:
                continue
            any_takes_orders = True
            if self._can_ever_hold(host, resources):
                fitting[host.member] += 1
                if host.queue or fitting[host.member] == wanted:
                    return False
        return any_takes_orders

    def has_room(self, host: JoinedHost, resources: Resources) -> bool:
        """Whether such a run could start now on a host that is no scheduler."""
        other_lease_is_busy = self._orders_on_machine[host.machine] > len(host.load)
        return not other_lease_is_busy and host.capacity.fits(host.share(resources))

    def find(
        self, site: str, resources: Resources, expected_s: float | None, reserved: Container[str], trusted: set[str]
    ) -> list[JoinedHost] | None:
        """Hosts for a run that should take `expected_s`, if that is known. It gets none of the `reserved` machines.

        The first choice is hosts with room now. The second, for a short run, is a busy host that will soon have room.
        The last is a scheduler.
        """
        if site not in self._limits.host_counts:
            return None
        is_at_cap = self.is_at_cap
        candidates = self._candidates_for(site, resources, is_at_cap)
        if not candidates:
            return None
        wanted = resources.nodes or self._limits.host_counts[site]
        free: list[JoinedHost] = []
        soonest_free: JoinedHost | None = None
        schedulers: list[JoinedHost] = []
        exhausted: list[JoinedHost] = []
        idle_count = 0
        passed_over = 0
        for passed_over, host in enumerate(candidates):
            if wanted == 1 and passed_over >= _CHOICES and (free or soonest_free):
                break
            is_full = len(host.load) >= host.capacity.slots
            # An order that waits behind full slots adds nothing to the runs under way.
            would_pass_cap = is_at_cap and not is_full
            if would_pass_cap or self._is_exhausted(host, resources, is_full, expected_s):
                exhausted.append(host)
                continue
            # Two leases on one machine take turns, since neither agent knows of the other's runs.
            other_lease_is_busy = self._orders_on_machine[host.machine] > len(host.load)
            is_ours = not other_lease_is_busy and host.machine not in reserved
            if host.queue:
                has_room = not is_full and self._can_ever_hold(host, resources)
                if is_ours and has_room and _scheduler_wants_more(host, expected_s):
                    schedulers.append(host)
            elif not is_full and host.capacity.fits(host.share(resources)):
                if not is_ours:
                    continue
                free.append(host)
                if host.load:
                    continue
                idle_count += 1
                # None is better than an idle host. Several should be early in the site's list, and of one member.
                if wanted == 1 or (idle_count == wanted + _CHOICES and _least_loaded(free, wanted)):
                    break
            elif wanted > 1 or not is_ours or not self._may_order_ahead(host, resources, expected_s, trusted):
                exhausted.append(host)
            elif soonest_free is None or host.backlog_s < soonest_free.backlog_s:
                soonest_free = host
        if wanted == 1 and passed_over >= _CHOICES:
            _rotate(candidates, passed_over)
        for host in exhausted:
            del candidates[host]
        return _choose(free, soonest_free, schedulers, wanted)

    def _candidates_for(self, site: str, resources: Resources, is_at_cap: bool) -> OrderedDict[JoinedHost, None]:
        candidates = self._candidates.get((site, resources, is_at_cap))
        if candidates is None:
            if len(self._candidates) >= _MOST_KINDS:
                del self._candidates[next(iter(self._candidates))]
            hosts = OrderedDict.fromkeys(host for host in self.by_lease.values() if host.site == site)
            candidates = _Candidates(hosts, self.changes.position)
            self._candidates[site, resources, is_at_cap] = candidates
        elif candidates.position < self.changes.position:
            for lease in self.changes.since(candidates.position):
                host = self.by_lease.get(lease)
                if host and host.site == site:
                    candidates.hosts[host] = None
            candidates.position = self.changes.position
        return candidates.hosts

    def _is_exhausted(self, host: JoinedHost, resources: Resources, is_full: bool, expected_s: float | None) -> bool:
        """Whether the host takes no such order until a run ends on it, or it joins again."""
        if host.paused:
            return True
        if host.dedicated_to and (host.dedicated_to != resources or self.is_draining(host.lease)):
            return True
        return is_full and host.backlog_s + (expected_s or _SHORTEST_RUN_S) > AHEAD_S * host.capacity.slots

    def _may_order_ahead(
        self, host: JoinedHost, resources: Resources, expected_s: float | None, trusted: set[str]
    ) -> bool:
        """Where there is a choice, only trusted machines get such orders: a broken one would fail them all at once."""
        if expected_s is None or host.backlog_s + expected_s > AHEAD_S * host.capacity.slots:
            return False
        if host.site in self._limits.with_several_hosts and host.machine not in trusted:
            return False
        return self._can_ever_hold(host, resources)

    def _can_ever_hold(self, host: JoinedHost, resources: Resources) -> bool:
        if host.queue:
            return not self._limits.is_refused(host.site, host.member, resources)
        if host.dedicated_to:
            return True
        return not host.capacity.shortage(resources.cpus, resources.gpus, resources.memory_bytes)


def _choose(
    free: list[JoinedHost], soonest_free: JoinedHost | None, schedulers: list[JoinedHost], wanted: int
) -> list[JoinedHost] | None:
    if len(free) >= wanted:
        chosen = _least_loaded(free, wanted)
        if chosen:
            return chosen
    if soonest_free:
        return [soonest_free]
    if schedulers:
        return [min(schedulers, key=_waiting_beyond_begun)]
    return None


def _least_loaded(hosts: list[JoinedHost], wanted: int) -> list[JoinedHost] | None:
    """That many hosts of one member. They come in the site's order, which makes its first host the master."""
    if len(hosts) == 1 and wanted == 1:
        return hosts
    by_member: dict[str, list[JoinedHost]] = {}
    for host in sorted(hosts, key=lambda host: (len(host.load), host.place)):
        chosen = by_member.setdefault(host.member, [])
        chosen.append(host)
        if len(chosen) == wanted:
            return sorted(chosen, key=lambda host: host.place)
    return None


def _rotate(hosts: OrderedDict[JoinedHost, None], count: int) -> None:
    """Move the first hosts to the back, so that the next search begins with others."""
    for _ in range(count):
        hosts.move_to_end(next(iter(hosts)))


def _waiting_beyond_begun(scheduler: JoinedHost) -> int:
    """This is least for the scheduler that starts its jobs most readily."""
    waiting = len(scheduler.load) - len(scheduler.begun)
    return waiting - len(scheduler.begun)


def _scheduler_wants_more(scheduler: JoinedHost, expected_s: float | None) -> bool:
    """Outside a pool a scheduler gets every order, so that its jobs can do without us."""
    if not scheduler.member:
        return True
    most_waiting: float = max(_POOL_WAITING, len(scheduler.begun))
    if expected_s and scheduler.queue == "packed":
        most_waiting = max(most_waiting, _POOL_AHEAD_S / max(expected_s, _SHORTEST_RUN_S))
    return len(scheduler.load) - len(scheduler.begun) < most_waiting
