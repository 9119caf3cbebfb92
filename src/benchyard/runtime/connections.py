"""All the connections of one session."""

from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from benchyard.agent.protocol.orders import Order
from benchyard.errors import SiteError
from benchyard.model.site import Site
from benchyard.runtime.connection import HostConnection
from benchyard.runtime.interfaces import Executor, HostSpec
from benchyard.transport.relay import Relay

MOST_LISTED_HOSTS = 20  # in one message


class Connections:
    """Allocators hand their hosts to this, and the session finds each lease's connection in it."""

    def __init__(
        self,
        make_connection: Callable[[HostSpec, str | None], HostConnection],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._make_connection = make_connection
        self._spawn = spawn
        self._all: list[HostConnection] = []
        self._by_lease: dict[str | None, HostConnection] = {}  # a cache, as a connection's lease changes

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
        self._all.append(connection)
        return connection

    def remove(self, connection: HostConnection) -> None:
        self._all.remove(connection)
        self._by_lease.clear()

    def of_lease(self, lease_id: str) -> HostConnection | None:
        cached = self._by_lease.get(lease_id)
        if cached and cached.lease_id == lease_id:
            return cached
        self._by_lease = {connection.lease_id: connection for connection in reversed(self._all)}
        return self._by_lease.get(lease_id)

    def of_site(self, site: Site | None) -> list[HostConnection]:
        """A site's own hosts in their order, or its front end. With None, those that only finish earlier work."""
        found = [each for each in self._all if each.spec.site == site and not each.spec.target.within]
        return sorted(found, key=lambda connection: connection.spec.place)

    def within(self, lease_id: str) -> list[HostConnection]:
        """The hosts in the jobs of a front end's lease."""
        return [connection for connection in self._all if connection.spec.target.within == lease_id]

    def peers(self, connection: HostConnection) -> Iterator[Executor]:
        """The site's other leases that take orders."""
        site = connection.spec.site
        if not site:
            return
        for other in self._all:
            is_peer = other is not connection and other.spec.site and other.spec.site.name == site.name
            if is_peer and other.executor and other.lease and other.lease.joined:
                yield other.executor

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
