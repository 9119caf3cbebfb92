"""Puts the parts together: which allocator gets a site's hosts, and which executor runs attempts on each."""

from collections.abc import Callable, Coroutine
from typing import Any

from benchyard.model.site import Site, SiteKind
from benchyard.providers import registry
from benchyard.providers.health import HostCheck
from benchyard.runtime.allocators.fixed import FixedAllocator
from benchyard.runtime.allocators.pool import PoolAllocator
from benchyard.runtime.attempts import AttemptResults
from benchyard.runtime.barriers import Barriers
from benchyard.runtime.connection import HostConnection
from benchyard.runtime.connections import Connections
from benchyard.runtime.context import SessionContext
from benchyard.runtime.executors.direct import DirectExecutor
from benchyard.runtime.interfaces import Allocator, EventSink, HostSink, HostSpec, LeaseHolder
from benchyard.runtime.lease import Lease
from benchyard.runtime.multi_node_start import MultiNodeStarter


class Wiring:
    """Builds a session's connections, allocators and executors, and gives each its sinks."""

    def __init__(
        self, context: SessionContext, events: EventSink, spawn: Callable[[Coroutine[Any, Any, None]], None]
    ) -> None:
        self._context = context
        self._events = events
        self.connections = Connections(self._connection, spawn, context)
        self.barriers = Barriers(context.campaign.journal_state, self.connections.send)
        self.attempts = AttemptResults(self.connections, self.barriers, context, events)
        self.multi_node = MultiNodeStarter(self.connections, self.barriers, context, self.attempts)

    def allocator(self, site: Site, on_checked: Callable[[Site, list[HostCheck]], None], every_host: bool) -> Allocator:
        """With `every_host`, it fails unless all the site's hosts can be used."""
        if site.members:
            members = {part.member: self.allocator(part, on_checked, every_host) for part in site.parts()}
            return PoolAllocator(site.name, members, self._events, every_host)
        return FixedAllocator(site, self.connections, self._context, self._events, on_checked, every_host)

    def _connection(self, spec: HostSpec, lease_id: str | None) -> HostConnection:
        return HostConnection(
            spec, lease_id, self._context, self._events, self.attempts, self.connections, self._lease_holder
        )

    def _lease_holder(self, lease: Lease, host: HostSink) -> LeaseHolder:
        target = lease.spec.target
        kind = registry.kind_of(target)
        if kind not in (SiteKind.BATCH, SiteKind.ON_DEMAND):
            return DirectExecutor(lease, self._context, self._events, self.attempts, host)
        # Imported late, so that a campaign with no scheduler starts sooner.
        from benchyard.runtime.allocators.deployed import DeployedHosts
        from benchyard.runtime.allocators.from_jobs import JobAllocator
        from benchyard.runtime.allocators.on_demand import OnDemandHosts
        from benchyard.runtime.executors.queue.executor import QueueExecutor

        if kind is SiteKind.ON_DEMAND:
            return JobAllocator(lease, self.connections, self._context, self._events, host, OnDemandHosts)
        if target.image:
            return JobAllocator(lease, self.connections, self._context, self._events, host, DeployedHosts)
        return QueueExecutor(lease, self._context, self._events, self.attempts, host)
