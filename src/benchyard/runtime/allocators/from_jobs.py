"""The allocator of hosts that come from a scheduler's jobs, and share no disk with the front end."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Protocol

from benchyard.agent.protocol import requests
from benchyard.agent.protocol.wire import encode
from benchyard.control.events import Draining, HostsChecked
from benchyard.errors import SiteError
from benchyard.model.records import Record
from benchyard.providers import registry
from benchyard.providers.base import Job, JobRequest, SchedulerUnreachableError
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs.scaler import JobScaler
from benchyard.providers.jobs.scaling import Demand
from benchyard.providers.jobs.scripts import JobScripts
from benchyard.providers.jobs.shapes import JobShape, JobShapes
from benchyard.providers.jobs.tracker import JobTracker, TrackedJob
from benchyard.providers.settings import scheduler_site
from benchyard.runtime.allocators.job_hosts import JobHosts
from benchyard.runtime.connections import Connections
from benchyard.runtime.context import SessionContext
from benchyard.runtime.interfaces import EventSink, HostSink
from benchyard.runtime.lease import Lease
from benchyard.runtime.scheduler_faults import give_up_when_forced, report_fault, report_limit
from benchyard.transport.agent_program import shipped
from benchyard.transport.relay import ConnectionLostError, RemoteError
from benchyard.transport.stopping import first_to_finish, run_unless_stopped, sleep_unless_stopped

_NOTE_JOBS_EVERY_S = 1.0


class HostPolicy(Protocol):
    """What differs between the kinds of hosts in jobs: which jobs to ask for, and when to use and to end each."""

    def demands(self) -> Sequence[Demand]:
        """The jobs that are wanted now."""

    async def update(self, scaler: JobScaler, stopping: asyncio.Event) -> None:
        """Open the hosts of jobs that run, and release those of the others."""

    def is_busy(self) -> bool:
        """Whether hosts are at work or on their way."""

    def excuses(self, job: Job) -> bool:
        """Whether a job that seems hopeless should be waited for after all."""

    def impossible(self, group: str, reason: str, setup: bool) -> None:
        """No job of this group can start: for its size, or with `setup` for its container."""


MakePolicy = Callable[[Lease, JobShapes, JobTracker, JobHosts, SessionContext, EventSink], HostPolicy]


class JobAllocator:
    """Submits jobs through a front end, and opens a connection to each host that they get.

    It is a `LeaseHolder`, and not an `Allocator`: it works over the front end's lease, which the site's
    `FixedAllocator` has opened. It takes no orders itself. All that it knows is in the journal or with the scheduler,
    so each connection to the front end starts anew.
    """

    def __init__(
        self,
        lease: Lease,
        connections: Connections,
        context: SessionContext,
        events: EventSink,
        host: HostSink,
        make_policy: MakePolicy,
    ) -> None:
        plan = context.campaign.plan
        site = lease.spec.site or registry.site_of(lease.record.site, lease.spec.target)
        shapes = JobShapes(scheduler_site(site), plan)
        self._site = shapes.site
        self._lease = lease
        self._context = context
        self._events = events
        self._host = host
        self._scripts = JobScripts(self._site, plan.name, lease.root, lease.id, context.secrets.keys())
        self._tracker = JobTracker(site.lost_after, context.clock.monotonic, keeps_ended=site.makes_hosts)
        self._hosts = JobHosts(lease.id, connections, context)
        self._policy = make_policy(lease, shapes, self._tracker, self._hosts, context, events)
        self._stopping = asyncio.Event()
        self._demands: Sequence[Demand] = ()  # worked out once for each step, as the scaler asks many times

    def is_busy(self) -> bool:
        return self._policy.is_busy()

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        lease = self._lease
        context = self._context
        front = await FrontEnd.open(lease.relay, lease.host)
        scheduler = registry.scheduler(self._site)
        scaler = JobScaler(
            self,
            scheduler,
            front,
            self._scripts,
            context.secrets,
            self._tracker,
            context.campaign.journal_state,
            context.clock.monotonic,
            context.clock.time,
            context.campaign.plan,
        )
        folder = await lease.relay.ask(requests.open_queues, lease=lease.id, root=lease.root, data=shipped(None))
        scaler.adopt(context.campaign.journal_state.submissions_of(lease.id))
        if folder["stopped"] or lease.must_stop:
            self.stop()
        await first_to_finish(
            self._allocate(scaler), self._read_notices(), give_up_when_forced(self._context, self._site)
        )
        await lease.release(lambda: lease.relay.ask(requests.release_queues, lease=lease.id), "its jobs were stopped")
        context.folder.note_jobs(lease.id, None)

    async def _read_notices(self) -> None:
        """Raises ConnectionLostError when the connection ends."""
        while True:
            notice, _ = await self._lease.relay.next_notice()
            if notice["notice"] == "fault" and notice["lease"] == self._lease.id:
                self._fail(RemoteError(notice["fault"], notice["kind"]))

    async def _allocate(self, scaler: JobScaler) -> None:
        """A fault of the site's ends the work in order. Only the loss of the connection leaves the jobs alone."""
        try:
            # A stop lets a submission under way finish, so that its jobs can be cancelled.
            await run_unless_stopped(self._context.shutdown.forced, self._keep_jobs(scaler))
        except ConnectionLostError:
            raise
        except Exception as error:
            self._fail(error)
        self.stop()
        # Should we be cut off from here on, the next controller finishes the stop.
        self._lease.relay.tell(requests.append_control, lease=self._lease.id, data=encode({"do": "stop"}))
        await self._give_back_hosts(scaler)
        await scaler.cancel_all(hurry=self._context.shutdown.forced.is_set)
        if scaler.is_at_limit:
            report_limit(scaler.meter.cost(), self._site, self._context, self._host, self._events)

    def _fail(self, error: Exception) -> None:
        report_fault(error, self._site, self._lease, self._host, self._events)
        self.stop()

    async def _keep_jobs(self, scaler: JobScaler) -> None:
        """Submit and follow jobs until a stop. A lease that gets no new work ends once its hosts are idle."""
        if self._stopping.is_set():
            return
        await scaler.first_poll(self._lease.is_new)
        self._host.joined()
        clock = self._context.clock
        next_note_at = clock.monotonic()
        while not self._stopping.is_set():
            if self._lease.spec.site:
                await self._check_hosts(scaler)
                self._demands = self._policy.demands()
            await scaler.step(submitting=bool(self._lease.spec.site))
            with contextlib.suppress(SchedulerUnreachableError):
                await self._policy.update(scaler, self._stopping)
            if not self._lease.spec.site and not self._hosts.any_has_work():
                return
            if scaler.is_at_limit and self._drain_hosts():
                return
            if clock.monotonic() >= next_note_at:
                self._context.folder.note_jobs(self._lease.id, scaler.summary())
                next_note_at = clock.monotonic() + _NOTE_JOBS_EVERY_S
            await sleep_unless_stopped(self._stopping, scaler.step_s)

    async def _check_hosts(self, scaler: JobScaler) -> None:
        """For pinned runs. On a site that deploys, what counts is which hosts have come up afterwards."""
        states = await scaler.host_watch.check()
        if states is not None and self._site.makes_hosts:
            self._events.tell(HostsChecked(self._site.name, states))

    def _drain_hosts(self) -> bool:
        """Have no more runs start on any host. Returns whether those that had started have ended."""
        for connection in self._hosts.all():
            if connection.lease_id and not self._context.campaign.is_draining(connection.lease_id):
                self._events.tell(Draining(connection.lease_id))
        return not self._hosts.any_has_work()

    async def _give_back_hosts(self, scaler: JobScaler) -> None:
        """The hosts are cleared first, while we can still enter them."""
        shutdown = self._context.shutdown
        if any(not connection.spec.via for connection in self._hosts.all()):
            try:
                await scaler.client.poll()
                await self._policy.update(scaler, self._stopping)
            except SchedulerUnreachableError as error:  # the leases must stay, as their hosts may hold results
                raise SiteError(f"{self._site.label}: its jobs cannot be reached ({error}).") from None
        for connection in self._hosts.all():
            connection.give_back()
        for connection in self._hosts.all():
            if connection.spec.via:
                await run_unless_stopped(shutdown.forced, connection.finished.wait())
        for connection in self._hosts.all():
            await connection.release_lost("its job was given back", "cancelled" if shutdown.closing else "lost")

    # What the scaler asks: see JobOwner.

    def demands(self) -> Sequence[Demand]:
        return () if self._stopping.is_set() else self._demands

    async def prepare(self, shape: JobShape, request: JobRequest) -> None:
        files = self._scripts.to_submit(shape, request)
        await self._lease.relay.ask(requests.write_queue_files, lease=self._lease.id, queue=shape.name, files=files)

    def record(self, record: Record) -> bool:
        return self._events.record(record)

    def excuses(self, job: Job) -> bool:
        return self._policy.excuses(job)

    async def impossible(self, group: str, reason: str, setup: bool) -> None:
        self._policy.impossible(group, reason, setup)
        self._demands = self._policy.demands()

    async def catch_up(self) -> None:
        """These jobs write no logs, so all news of them comes from the scheduler."""

    def polled(self, jobs: Sequence[Job], took_s: float) -> None:
        """The policy reads the tracker at its next update."""

    def cancelled(self, jobs: Sequence[TrackedJob]) -> None:
        """There is nothing to do, as these jobs have no job runner to tell."""
