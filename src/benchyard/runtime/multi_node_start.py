"""Starts an attempt on several hosts: finds a port, puts back its checkpoint, and gives each host its order."""

import asyncio
import contextlib
import ipaddress
import random
from collections.abc import Awaitable

from benchyard.agent.protocol import requests
from benchyard.agent.protocol.orders import RunOrder
from benchyard.agent.system.ports import PORT_RANGE
from benchyard.errors import SiteError
from benchyard.model.records import Attempt
from benchyard.runtime.barriers import Barriers
from benchyard.runtime.connections import Connections
from benchyard.runtime.context import SessionContext
from benchyard.runtime.file_sync import FileSync
from benchyard.runtime.interfaces import AttemptSink
from benchyard.runtime.lease import Lease
from benchyard.store.folder import explained
from benchyard.transport.events import AttemptEnded


class MultiNodeStarter:
    """Sends the orders of multi-node attempts. One whose hosts are not all there ends as cancelled."""

    def __init__(
        self, connections: Connections, barriers: Barriers, context: SessionContext, attempts: AttemptSink
    ) -> None:
        self._connections = connections
        self._barriers = barriers
        self._context = context
        self._attempts = attempts

    async def start(self, attempt: Attempt, order: RunOrder) -> None:
        can_start = await self._prepare(attempt, order)
        first = self._barriers.admission_order(attempt)[0]
        for rank, lease_id in enumerate(attempt.leases):
            if not self._context.campaign.attempt(attempt.id, attempt.n):
                return
            if can_start and not self._barriers.has_ended_anywhere(attempt):
                own_order = order.copy()
                own_order["rank"] = rank
                own_order["await_admission"] = lease_id != first
                self._connections.send(lease_id, own_order)
            else:
                await self._attempts.part_ended(lease_id, attempt, AttemptEnded(attempt.id, attempt.n, "cancelled"))

    async def _prepare(self, attempt: Attempt, order: RunOrder) -> bool:
        """Complete the order, and put any checkpoint in place. Returns whether the attempt can start."""
        leases = []
        for lease_id in attempt.leases:
            connection = self._connections.of_lease(lease_id)
            if not connection or not connection.lease:
                return False
            leases.append(connection.lease)
        order.pop("needs_port", None)
        order["port"] = await _free_port(leases[0])
        order["hosts"] = [address_of(lease) for lease in leases]
        order["hostnames"] = [lease.facts["hostname"] for lease in leases]
        if self._context.campaign.has_checkpoint(attempt):
            return await self._restore_checkpoint(attempt, leases, order["earlier_logs"])
        return True

    async def _restore_checkpoint(self, attempt: Attempt, leases: list[Lease], earlier_logs: str) -> bool:
        """Put a checkpoint in place on all its hosts, of which any may share a disk. Returns whether that worked."""
        # No host may still be removing the last attempt's folder while another fills it. Its answer comes after that.
        await asyncio.gather(*(self._succeeds(lease, _file_sync(lease).markers(attempt.dir)) for lease in leases))
        for rank, lease in enumerate(leases):
            if self._context.shutdown.closing:
                return False
            if not await self._succeeds(lease, _file_sync(lease).restore(attempt, rank, earlier_logs)):
                return False
        return True

    async def _succeeds(self, lease: Lease, copying: Awaitable[object]) -> bool:
        """A failure is reported as the host's."""
        with lease.reporting_errors(), explained(self._context.folder.path):
            await copying
            return True
        return False


def _file_sync(lease: Lease) -> FileSync:
    assert lease.file_sync, "only a site of one host works in the results folder"
    return lease.file_sync


async def _free_port(lease: Lease) -> int:
    try:
        return await lease.relay.ask(requests.port)
    except SiteError:  # the first host has just gone, so the attempt is lost anyway
        return random.choice(PORT_RANGE)


def address_of(lease: Lease) -> str:
    """What the other hosts should call this one. The name that we were given may be an alias of our own."""
    if lease.spec.on_demand:
        return lease.spec.on_demand.address
    given = lease.host
    hostname: str = lease.facts["hostname"]
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(given))
    if ":" not in given and _short_name(given) == _short_name(hostname):
        return given
    with contextlib.suppress(ValueError):
        if not ipaddress.ip_address(lease.facts["address"]).is_loopback:
            return str(lease.facts["address"])
    return hostname


def _short_name(host: str) -> str:
    return host.partition(".")[0].lower()
