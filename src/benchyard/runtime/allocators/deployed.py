"""Hosts from a reservation whose nodes get a fresh operating system."""

import asyncio
from collections.abc import Sequence

from benchyard.control.events import HostsChecked, HostsListed
from benchyard.errors import SiteError
from benchyard.model.host_states import HostState, HostStates
from benchyard.model.plan import RunSettings
from benchyard.model.records import Target
from benchyard.model.site import DEPLOYED_HOST
from benchyard.providers import abilities
from benchyard.providers.base import Job, SubmitRejectedError
from benchyard.providers.jobs.empty_starts import EmptyStarts
from benchyard.providers.jobs.phases import PhaseEvent
from benchyard.providers.jobs.scaler import JobScaler
from benchyard.providers.jobs.scaling import Demand
from benchyard.providers.jobs.shapes import JobShapes
from benchyard.providers.jobs.tracker import JobTracker, TrackedJob
from benchyard.runtime.allocators.job_hosts import HostInJob, JobHosts
from benchyard.runtime.context import SessionContext
from benchyard.runtime.interfaces import EventSink
from benchyard.runtime.lease import Lease
from benchyard.transport.stopping import run_unless_stopped

_MOST_EMPTY_JOBS = 3  # in a row that end before they are seen to run


class DeployedHosts:
    """The `HostPolicy` of a site that deploys. It keeps one job, and installs the system on its nodes."""

    def __init__(
        self,
        lease: Lease,
        shapes: JobShapes,
        tracker: JobTracker,
        hosts: JobHosts,
        context: SessionContext,
        events: EventSink,
    ) -> None:
        self._lease = lease
        self._shapes = shapes
        self._site = shapes.site
        self._tracker = tracker
        self._hosts = hosts
        self._campaign = context.campaign
        self._events = events
        self._empty_jobs = EmptyStarts(_MOST_EMPTY_JOBS)

    def demands(self) -> Sequence[Demand]:
        shape = self._shapes.of(RunSettings())
        return [Demand(shape.name, shape, runs=1)]

    def is_busy(self) -> bool:
        return not self._hosts.opened_jobs or not all(host.known.is_set() for host in self._hosts.all())

    def excuses(self, job: Job) -> bool:
        return False

    def impossible(self, group: str, reason: str, setup: bool) -> None:
        """The job is the one that the site describes, so this fails the site, and not just some runs."""
        raise SubmitRejectedError(reason)

    async def update(self, scaler: JobScaler, stopping: asyncio.Event) -> None:
        if not scaler.client.is_silent:
            for job in self._hosts.stopped_jobs(self._tracker):
                await self._hosts.release(job.id, str(job))
        for tracked in self._tracker.ended():
            self._tracker.remove(tracked.job.id)
            await self._hosts.release(tracked.job.id, str(tracked.job))
            if self._wants_hosts(stopping):
                await self._on_job_end(tracked, scaler)
        for tracked in self._tracker.live():
            job = tracked.job
            if job.state == "running" and job.hosts and job.id not in self._hosts.opened_jobs:
                self._tracker.advance(tracked, PhaseEvent.STARTED)
                await self._open(job, scaler, stopping)
                await self._list_hosts(stopping)

    def _wants_hosts(self, stopping: asyncio.Event) -> bool:
        return bool(self._lease.spec.site) and not stopping.is_set()

    async def _on_job_end(self, tracked: TrackedJob, scaler: JobScaler) -> None:
        """A job that has ended is replaced, unless someone else cancelled it or jobs keep failing to start."""
        job = tracked.job
        if tracked.cancelled or self._site.settings.job:
            return
        if job.verdict == "cancelled":
            scaler.accept_cancellation(job)
        elif not tracked.has_started and job.verdict != "preempted":
            self._empty_jobs.add()
            scaler.hold_back(self._empty_jobs.count)
            if self._empty_jobs.too_many:
                raise SubmitRejectedError(await scaler.explain_empty_job(job))

    async def _open(self, job: Job, scaler: JobScaler, stopping: asyncio.Event) -> None:
        scheduler = scaler.client.scheduler
        front = scaler.client.front
        names = None
        if self._wants_hosts(stopping):
            # That takes minutes, which Ctrl-C must not wait for.
            deploying = abilities.require(scheduler, abilities.PreparesHosts).prepare(front, job)
            names = await run_unless_stopped(stopping, deploying)
        if not names:
            names = [connection.host for connection in self._hosts.of(job.id)]
        root = self._site.root or "~/.cache"
        hosts = []
        for name in names:
            target = Target(DEPLOYED_HOST, name, self._site.python, root, job=job.id, within=self._lease.id)
            enter = abilities.require(scheduler, abilities.Enterable).enter(job, name, front.environment)
            hosts.append(HostInJob(target, self._lease.spec.site, enter))
        await self._hosts.open(job.id, hosts)

    async def _list_hosts(self, stopping: asyncio.Event) -> None:
        hosts = self._hosts.all()
        for host in hosts:
            await host.known.wait()
        if not self._wants_hosts(stopping):
            return
        sizes = [host.size for host in hosts if host.size]
        if not sizes:
            raise SiteError("\n".join(host.check.problem or "" for host in hosts))
        if self._campaign.has_pinned_runs:
            states = HostStates({host.host: HostState() for host in hosts}, "not among the hosts that were deployed")
            self._events.tell(HostsChecked(self._site.name, states))
        self._events.tell(
            HostsListed(self._site.name, tuple(host.size or sizes[0] for host in hosts), self._site.member)
        )
