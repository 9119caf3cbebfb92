"""All the connections of one session."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from benchyard.agent.protocol.orders import Order
from benchyard.errors import SiteError
from benchyard.model.site import Site
from benchyard.runtime.connection import HostConnection
from benchyard.runtime.context import SessionContext
from benchyard.runtime.interfaces import HostSpec
from benchyard.transport.relay import Relay

MOST_LISTED_HOSTS = 20  # in one message


class _RoomCheck(NamedTuple):
    """Which of a site's leases had room, for an order that had waited so long."""

    made_at: float
    waited_s: float
    with_room: list[HostConnection]


class Connections:
    """Allocators hand their hosts to this, and the session finds each lease's connection in it."""

    def __init__(
        self,
        make_connection: Callable[[HostSpec, str | None], HostConnection],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
        context: SessionContext,
    ) -> None:
        self._context = context
        self._make_connection = make_connection
        self._spawn = spawn
        # Each with the lease under which it is filed. That lease may be over.
        self._all: dict[HostConnection, str | None] = {}
        self._by_lease: dict[str | None, HostConnection] = {}
        # By the lease of their front end, and their job.
        self._by_job: dict[tuple[str, str | None], list[HostConnection]] = {}
        # By the name of their site, those that have joined. One that takes orders no longer is dropped when it is met.
        self._joined: defaultdict[str, OrderedDict[HostConnection, None]] = defaultdict(OrderedDict)
        self._room_checks: dict[str, _RoomCheck] = {}  # the latest of each site

    def all(self) -> list[HostConnection]:
        return list(self._all)

    def open(self, spec: HostSpec, lease_id: str | None = None) -> HostConnection:
        """Put a host into service. With a `lease_id`, that lease of an earlier controller is taken up first."""
        connection = self.add_unconnected(spec, lease_id)
        self._spawn(connection.run())
        return connection

    def add_unconnected(self, spec: HostSpec, lease_id: str | None) -> HostConnection:
        """For an earlier controller's lease on a host in a job, which only that job's allocator can reach."""
        connection = self._make_connection(spec, lease_id)
        self.note_lease(connection)
        if spec.target.within:
            self._by_job.setdefault((spec.target.within, spec.target.job), []).append(connection)
        return connection

    def remove(self, connection: HostConnection) -> None:
        self._forget_lease(connection)
        del self._all[connection]
        spec = connection.spec
        if spec.site:
            self._joined[spec.site.name].pop(connection, None)
        if spec.target.within:
            job = spec.target.within, spec.target.job
            self._by_job[job].remove(connection)
            if not self._by_job[job]:
                del self._by_job[job]

    def note_lease(self, connection: HostConnection) -> None:
        """The connection is new, or has a new lease."""
        self._forget_lease(connection)
        self._all[connection] = connection.lease_id
        if connection.lease_id:
            self._by_lease[connection.lease_id] = connection

    def _forget_lease(self, connection: HostConnection) -> None:
        lease_id = self._all.get(connection)
        if self._by_lease.get(lease_id) is connection:
            del self._by_lease[lease_id]

    def note_joined(self, connection: HostConnection) -> None:
        if connection.spec.site:
            self._joined[connection.spec.site.name][connection] = None

    def of_lease(self, lease_id: str) -> HostConnection | None:
        connection = self._by_lease.get(lease_id)
        return connection if connection and connection.lease_id == lease_id else None

    def of_site(self, site: Site | None) -> list[HostConnection]:
        """A site's own hosts in their order, or its front end. With None, those that only finish earlier work."""
        found = [other for other in self._all if other.spec.site == site and not other.spec.target.within]
        return sorted(found, key=lambda connection: connection.spec.place)

    def within(self, lease_id: str) -> list[HostConnection]:
        """The hosts in the jobs of a front end's lease."""
        return [connection for connection in self._all if connection.spec.target.within == lease_id]

    def in_job(self, lease_id: str, job_id: str) -> list[HostConnection]:
        """The hosts in one of those jobs."""
        return list(self._by_job.get((lease_id, job_id), ()))

    def has_peers(self, connection: HostConnection) -> bool:
        """Whether another lease of the site takes orders."""
        if not connection.spec.site:
            return False
        joined = self._joined[connection.spec.site.name]
        while True:
            other = next((other for other in joined if other is not connection), None)
            if other is None:
                return False
            if other.takes_orders:
                return True
            del joined[other]

    def peer_has_room(self, connection: HostConnection, waited_s: float) -> bool:
        """All of a site's hosts may ask this at each of their checks, so they share one look at the others."""
        if not connection.spec.site:
            return False
        site_name = connection.spec.site.name
        now = self._context.clock.monotonic()
        check = self._room_checks.get(site_name)
        if not check or check.waited_s != waited_s or now - check.made_at >= self._context.timeouts.check_host_s:
            check = _RoomCheck(now, waited_s, [other for other in self._joined[site_name] if other.has_room(waited_s)])
            self._room_checks[site_name] = check
        return any(other is not connection and other.has_room(waited_s) for other in check.with_room)

    def relay_of(self, lease_id: str) -> Relay | None:
        """The connection that a lease has at the moment."""
        connection = self.of_lease(lease_id)
        return connection.lease.relay if connection and connection.lease else None

    def send(self, lease_id: str, order: Order) -> None:
        """An order for a lease that is not connected is dropped. That is found out when it connects again."""
        connection = self.of_lease(lease_id)
        if connection and connection.executor:
            connection.executor.send(order)

    def detach_batch_jobs(self) -> list[str]:
        """Let go of the leases that have batch jobs, and of the hosts in those. Returns the labels of their sites."""
        labels = set()
        for front_end in self._all:
            if front_end.lease_id and front_end.has_batch_jobs():
                labels.add(front_end.site_label)
                for connection in (front_end, *self.within(front_end.lease_id)):
                    connection.detach()
        return sorted(labels)

    def all_detached(self) -> bool:
        return bool(self._all) and all(connection.detached for connection in self._all)


def unusable_hosts_error(summary: str, connections: list[HostConnection]) -> SiteError:
    """The error for hosts that cannot be used: one host's own problem, or `summary` and a list of several."""
    problems = [connection.check.problem or "" for connection in connections]
    if len(problems) == 1:
        return SiteError(problems[0])
    listed = "".join(f"\n  {problem}" for problem in problems[:MOST_LISTED_HOSTS])
    return SiteError(f"{summary}:{listed}")
