"""The connections to the hosts in a lease's jobs. Each host is entered through the front end."""

import asyncio
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from benchyard.agent.protocol import requests
from benchyard.model.records import Attempt, Target
from benchyard.model.site import Site
from benchyard.providers.base import Job
from benchyard.providers.jobs.tracker import JobTracker
from benchyard.runtime.connect import connect_through
from benchyard.runtime.connection import HostConnection
from benchyard.runtime.connections import Connections
from benchyard.runtime.context import SessionContext
from benchyard.runtime.interfaces import HostSpec, OnDemandHost
from benchyard.transport.relay import ConnectionLostError, Relay

_RESOLVE_EVERY_S = 0.25


@dataclass(frozen=True)
class HostInJob:
    """One host of a running job, and the way into it."""

    target: Target
    site: Site | None  # None if it only finishes earlier work
    enter: Sequence[str]  # the words before `sh` that start it there, when run on the front end
    on_demand: OnDemandHost | None = None
    awaited_names: Sequence[str] = ()  # names that it must be able to resolve before it is used


class JobHosts:
    """Opens and releases the connections of one lease's jobs. Those outlive a connection to the front end."""

    def __init__(self, lease_id: str, connections: Connections, context: SessionContext) -> None:
        self.lease_id = lease_id
        self.opened_jobs: set[str] = set()  # those whose hosts have been given connections
        self._connections = connections
        self._context = context

    def all(self) -> list[HostConnection]:
        return self._connections.within(self.lease_id)

    def of(self, job_id: str) -> list[HostConnection]:
        return self._connections.in_job(self.lease_id, job_id)

    def leases_of(self, job_id: str) -> list[str]:
        return [connection.lease_id for connection in self.of(job_id) if connection.lease_id]

    def attempts_in(self, job_id: str) -> set[Attempt]:
        campaign = self._context.campaign
        return {attempt for lease_id in self.leases_of(job_id) for attempt in campaign.attempts(lease_id)}

    def any_has_work(self) -> bool:
        campaign = self._context.campaign
        return any(connection.lease_id and campaign.attempts(connection.lease_id) for connection in self.all())

    async def open(self, job_id: str, hosts: Sequence[HostInJob]) -> None:
        """Connect to each host, and take up any lease that an earlier controller had there.

        That controller's leases on other hosts of the job count as lost.
        """
        earlier = {_name_in_job(connection.spec.target): connection for connection in self.of(job_id)}
        self.opened_jobs.add(job_id)
        for place, host in enumerate(hosts):
            existing = earlier.pop(_name_in_job(host.target), None)
            if existing and existing.spec.via:
                continue  # it has outlived the last connection to the front end
            if existing:
                self._connections.remove(existing)
            spec = HostSpec(host.target, host.site, place, functools.partial(self._enter, host), host.on_demand)
            self._connections.open(spec, existing.lease_id if existing else None)
        for connection in earlier.values():
            await connection.release_lost(f"{connection.host} did not come up again")

    async def release(self, job_id: str, reason: str, cause: str = "lost") -> None:
        """Give up a job's hosts. The attempts there end with this `cause`."""
        self.opened_jobs.discard(job_id)
        for connection in self.of(job_id):
            await connection.release_lost(reason, cause)

    def stopped_jobs(self, tracker: JobTracker) -> list[Job]:
        """The jobs that have hosts here, but have ended, are unknown, or were put back in the queue."""
        stopped = []
        for job_id in {connection.spec.target.job or "" for connection in self.all()}:
            tracked = tracker.jobs.get(job_id)
            if not tracked:
                stopped.append(Job(job_id, "", "ended"))
            elif tracked.job.state in ("ended", "waiting"):
                stopped.append(tracked.job)
        return stopped

    async def _enter(self, host: HostInJob) -> Relay:
        """Through whichever connection the front end has now."""
        target = host.target
        front_end = self._connections.relay_of(self.lease_id)
        if not front_end:
            raise ConnectionLostError(f"{_name_in_job(target)}: the front end is out of reach")
        relay = await connect_through(front_end, host.enter, target, may_lack_python=bool(host.on_demand))
        try:
            await self._wait_for_names(relay, host.awaited_names)
        except BaseException:
            await relay.close()
            raise
        return relay

    async def _wait_for_names(self, relay: Relay, names: Sequence[str]) -> None:
        """A new host's name comes into the cluster's DNS a moment after it has started."""
        clock = self._context.clock
        deadline = clock.monotonic() + self._context.timeouts.names_resolve_s
        while names and clock.monotonic() < deadline:
            if await relay.ask(requests.resolves, names=names):
                return
            await asyncio.sleep(_RESOLVE_EVERY_S)


def _name_in_job(target: Target) -> str:
    """The scheduler's name for a host. For one that was made on demand, `host` is instead its node's name."""
    return target.login or target.host
