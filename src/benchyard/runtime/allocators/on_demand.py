"""Hosts made on demand: jobs are made for the runs that wait, their hosts are served, and then they are deleted."""

import asyncio
import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchyard.agent.rules import pacing
from benchyard.control.events import AllocationFailed, Draining, HostSize
from benchyard.model.plan import Resources
from benchyard.model.records import Target
from benchyard.model.site import ON_DEMAND_HOST
from benchyard.providers import abilities
from benchyard.providers.base import Job, QueueFullError
from benchyard.providers.jobs.empty_starts import EmptyStarts
from benchyard.providers.jobs.phases import PhaseEvent
from benchyard.providers.jobs.scaler import JobScaler
from benchyard.providers.jobs.scaling import Demand
from benchyard.providers.jobs.shapes import JobShape, JobShapes, on_demand_walltime_s, shape_of
from benchyard.providers.jobs.tracker import JobTracker, TrackedJob
from benchyard.providers.settings import on_demand_site
from benchyard.runtime import job_ends
from benchyard.runtime.allocators.job_hosts import HostInJob, JobHosts
from benchyard.runtime.allocators.on_demand_jobs import began_waiting_within, demands_for
from benchyard.runtime.connection import HostConnection
from benchyard.runtime.context import SessionContext
from benchyard.runtime.interfaces import EventSink, OnDemandHost
from benchyard.runtime.lease import Lease

_MOST_UNUSABLE_JOBS = 3  # of one group in a row, before its runs fail
_QUOTA_BACKOFF_STEPS = 4  # about 8 s, for the jobs that run to free what the quota counts
_MOST_OF_WALLTIME = 0.75  # a run that had this share of the wall time would do no better in another job


@dataclass
class _OpenJob:
    """A running job whose hosts have connections. Times are on the monotonic clock."""

    ends_at: float  # by its wall time
    busy_at: float  # when it last had work, or hosts that were still connecting
    is_labelled: bool = False


class OnDemandHosts:
    """The `HostPolicy` of a site that makes hosts. Each job is made for the runs that ask for one set of resources."""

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
        self._site = on_demand_site(shapes.site)
        self._tracker = tracker
        self._hosts = hosts
        self._context = context
        self._campaign = context.campaign
        self._clock = context.clock
        self._events = events
        self._shapes: dict[Resources, JobShape] = {}
        self._resources_by_group: dict[str, Resources] = {}
        self._open_jobs: dict[str, _OpenJob] = {}
        self._impossible_groups: set[str] = set()
        self._unusable_jobs: dict[str, EmptyStarts] = collections.defaultdict(lambda: EmptyStarts(_MOST_UNUSABLE_JOBS))
        # One that ran already when we came may have used up its wall time with no controller.
        self._seen_waiting: set[str] = set()
        self._scheduler_answers_since = self._clock.monotonic()
        self._other_lease_busy_at = -math.inf
        if lease.spec.site:
            for run_settings in self._campaign.plan.run_settings:
                self._shape_for(run_settings.resources)
            self._add_shapes_of_open_attempts()

    def _add_shapes_of_open_attempts(self) -> None:
        """A run that is pinned by its parameters has a shape of its own, and an earlier controller may have its job."""
        plan = self._campaign.plan
        for attempt in self._campaign.journal_state.open_attempts():
            if run := self._campaign.run(attempt.id):
                self._shape_for(plan.resources_of(plan.points[run.point]))

    def _shape_for(self, resources: Resources) -> JobShape:
        if resources not in self._shapes:
            shape = shape_of(self._site, resources)
            self._shapes[resources] = shape
            self._resources_by_group[shape.name] = resources
        return self._shapes[resources]

    def _is_packed(self, resources: Resources | None) -> bool:
        """Whether a job for such runs takes one after another. Those with a service must, in order to share it."""
        return self._site.packed or bool(resources and resources.has_service)

    # Asking for jobs.

    def is_busy(self) -> bool:
        return bool(self._tracker.jobs or self._campaign.demand(self._site.name))

    def demands(self) -> Sequence[Demand]:
        self._note_draining_jobs()
        # There may be a shape for every pair of hosts, of which few have jobs at a time.
        groups = {tracked.group for tracked in self._tracker.jobs.values()}
        waiting = {shape: 0 for shape in self._shapes.values() if not shape.request.hosts or shape.name in groups}
        for resources, count in self._campaign.demand(self._site.name).items():
            shape = self._shape_for(resources)
            waiting[shape] = 0 if shape.name in self._impossible_groups else count
        room = (self._context.most_runs or math.inf) - self._campaign.under_way
        busy_jobs = {job_id for job_id in self._open_jobs if self._hosts.attempts_in(job_id)}
        return demands_for(waiting, self._site, self._tracker, room, busy_jobs)

    def _note_draining_jobs(self) -> None:
        for tracked in self._tracker.jobs.values():
            if tracked.takes_work and self._is_draining(tracked.job.id):
                self._tracker.advance(tracked, PhaseEvent.STARTED)
                self._tracker.advance(tracked, PhaseEvent.FILLED)

    def _is_draining(self, job_id: str) -> bool:
        return any(map(self._campaign.is_draining, self._hosts.leases_of(job_id)))

    def impossible(self, group: str, reason: str, setup: bool) -> None:
        self._impossible_groups.add(group)
        if resources := self._resources_by_group.get(group):
            self._events.tell(AllocationFailed(self._site.name, self._site.member, resources, reason, setup))

    def excuses(self, job: Job) -> bool:
        """Whether to wait for a job that seems hopeless, as another lease of this campaign may hold the nodes."""
        since_s = self._clock.monotonic() - self._other_lease_busy_at
        return job.hopeless == "size" and since_s < self._site.settings.start_within

    # Following jobs.

    async def update(self, scaler: JobScaler, stopping: asyncio.Event) -> None:
        if scaler.client.is_silent:
            self._scheduler_answers_since = self._clock.monotonic()
        else:
            for job in self._hosts.stopped_jobs(self._tracker):
                await self._release(job)
        if self._other_lease_has_hosts():
            self._other_lease_busy_at = self._clock.monotonic()

        finished = []
        for tracked in list(self._tracker.jobs.values()):
            if await self._follow(tracked, scaler, stopping):
                finished.append(tracked)
        for tracked in finished:
            await self._release(tracked.job)
        self._forget_deleted_jobs()
        if self._expects_news():
            scaler.client.poll_soon()
        await scaler.client.cancel(finished)

    def _other_lease_has_hosts(self) -> bool:
        targets = (record.target for record in self._campaign.journal_state.leases.values())
        return any(target.provider == ON_DEMAND_HOST and target.within != self._lease.id for target in targets)

    def _expects_news(self) -> bool:
        eager_s = self._context.timeouts.eager_polling_s
        if any(began_waiting_within(tracked, self._tracker, eager_s) for tracked in self._tracker.live()):
            return True
        return any(connection.away_since is not None for connection in self._hosts.all())

    def _forget_deleted_jobs(self) -> None:
        for tracked in self._tracker.ended():
            if tracked.cancelled:
                self._tracker.remove(tracked.job.id)
        self._seen_waiting &= self._tracker.jobs.keys()
        for job_id in self._open_jobs.keys() - self._hosts.opened_jobs:
            del self._open_jobs[job_id]

    async def _follow(self, tracked: TrackedJob, scaler: JobScaler, stopping: asyncio.Event) -> bool:
        """Do what a job's state calls for. Returns whether it is to be deleted."""
        job = tracked.job
        if job.state == "waiting":
            self._seen_waiting.add(job.id)
        if job.state == "running" and not job.hosts:  # someone else is deleting it
            tracked.cancelled = True
            await self._release(replace(job, state="ended", reason="it was deleted"))
            return False
        if tracked.cancelled:
            return False
        if job.state != "running":
            return job.state == "ended" or job.id in self._open_jobs
        if job.id not in self._hosts.opened_jobs:
            await self._open(tracked, scaler, stopping)
            return False
        return await self._follow_open_job(tracked, self._open_jobs[job.id], scaler)

    async def _open(self, tracked: TrackedJob, scaler: JobScaler, stopping: asyncio.Event) -> None:
        job = tracked.job
        now = self._clock.monotonic()
        try:
            names = await _maker(scaler).prepare(scaler.client.front, job)
        except QueueFullError as error:  # the quota has no room for what lets its hosts find each other
            if not self._open_jobs:
                self.impossible(tracked.group, str(error), setup=True)
            await scaler.client.cancel([tracked])
            scaler.hold_back(_QUOTA_BACKOFF_STEPS)
            return
        self._open_jobs[job.id] = _OpenJob(ends_at=now + (job.left_s or math.inf), busy_at=now)
        is_wanted = tracked.group in self._resources_by_group and not stopping.is_set()
        if not is_wanted and not self._hosts.of(job.id):
            names = []
        await self._hosts.open(job.id, [self._describe(tracked, name, scaler) for name in names])

    def _describe(self, tracked: TrackedJob, name: str, scaler: JobScaler) -> HostInJob:
        site = self._site
        job = tracked.job
        made = job.made_hosts[job.hosts.index(name)]
        root = site.root or site.settings.default_root
        resources = self._resources_by_group.get(tracked.group)
        slots = self._shapes[resources].slots if resources else 1
        is_packed = self._is_packed(resources)
        size = HostSize(slots, dedicated_to=resources, single_use=not is_packed)
        was_leased = any(earlier.spec.target.login == name and earlier.lease_id for earlier in self._hosts.of(job.id))
        return HostInJob(
            Target(ON_DEMAND_HOST, made.node, site.python, root, login=name, job=job.id, within=self._lease.id),
            site=self._lease.spec.site if resources else None,
            enter=_maker(scaler).enter(job, name, scaler.client.front.environment),
            on_demand=OnDemandHost(size, made.address, made.image, spent=was_leased and not is_packed),
            awaited_names=[other.address for other in job.made_hosts] if len(job.made_hosts) > 1 else (),
        )

    async def _follow_open_job(self, tracked: TrackedJob, open_job: _OpenJob, scaler: JobScaler) -> bool:
        """Returns whether it is to be deleted."""
        job_id = tracked.job.id
        connections = self._hosts.of(job_id)
        now = self._clock.monotonic()
        if unusable := next(filter(self._is_unusable, connections), None):
            if scaler.client.is_silent:
                return False  # that may be our own link's fault
            await self._give_up(tracked, unusable, scaler)
            return True
        if any(not connection.known.is_set() or connection.away_since is not None for connection in connections):
            open_job.busy_at = now
            return False
        if not tracked.has_started:
            self._tracker.advance(tracked, PhaseEvent.STARTED)
        if not self._hosts.attempts_in(job_id):
            is_idle = now - open_job.busy_at > self._context.timeouts.idle_job_s
            return is_idle or not connections or self._is_draining(job_id)

        open_job.busy_at = now
        self._unusable_jobs[tracked.group].worked()
        resources = self._resources_by_group.get(tracked.group)
        if resources and self._is_packed(resources):
            self._drain_if_short_of_time(job_id, open_job, resources)
        elif not open_job.is_labelled:
            await self._label(tracked.job, open_job, scaler)
        return False

    def _is_unusable(self, connection: HostConnection) -> bool:
        if connection.retired or connection.away_since is None:
            return connection.retired
        away_since = max(connection.away_since, self._scheduler_answers_since)
        return self._clock.monotonic() - away_since > self._site.lost_after

    async def _give_up(self, tracked: TrackedJob, unusable: HostConnection, scaler: JobScaler) -> None:
        problem = unusable.check.problem or f"{unusable.host} does not answer"
        _maker(scaler).avoid(tracked.job, unusable.host, problem)
        await self._hosts.release(tracked.job.id, problem)
        if self._unusable_jobs[tracked.group].add():
            self.impossible(tracked.group, problem.rstrip("."), setup=True)

    def _drain_if_short_of_time(self, job_id: str, open_job: _OpenJob, resources: Resources) -> None:
        """A packed job gets no more runs once the next would outlast it."""
        needed_s = pacing.SAFETY * self._campaign.expected_duration_s(self._site.name, resources)
        needed_s += pacing.wind_up_s(on_demand_walltime_s(self._site, resources))
        if self._clock.monotonic() + needed_s > open_job.ends_at:
            for lease_id in self._hosts.leases_of(job_id):
                self._events.tell(Draining(lease_id))

    async def _label(self, job: Job, open_job: _OpenJob, scaler: JobScaler) -> None:
        """Show users which attempt a job has. A warm-up is not shown."""
        for attempt in self._hosts.attempts_in(job.id):
            if self._campaign.journal_state.is_open(attempt.id):
                open_job.is_labelled = True
                await _maker(scaler).label(scaler.client.front, job, f"{attempt.id}.{attempt.n}")

    async def _release(self, job: Job) -> None:
        """Give up a job's hosts. Why the job ended decides how the attempts there end."""
        attempts = self._hosts.attempts_in(job.id)
        cause, advice = job_ends.blame(
            job.verdict,
            alone=len(attempts) == 1,
            had_its_time=self._has_had_its_time(job.id),
            checkpoint=any(map(self._campaign.has_checkpoint, attempts)),
        )
        await self._hosts.release(job.id, f"{replace(job, state='ended')}{advice}", cause)

    def _has_had_its_time(self, job_id: str) -> bool:
        """Whether the job's attempt would get no more time in another job."""
        if job_id not in self._open_jobs:
            return False
        tracked = self._tracker.jobs.get(job_id)
        resources = self._resources_by_group.get(tracked.group) if tracked else None
        if not self._is_packed(resources) and job_id in self._seen_waiting:
            return True
        now = self._clock.time()
        began_at = self._campaign.journal_state.began_at
        last_began = max((began_at(attempt.id) or now for attempt in self._hosts.attempts_in(job_id)), default=now)
        return now - last_began > _MOST_OF_WALLTIME * on_demand_walltime_s(self._site, resources)


def _maker(scaler: JobScaler) -> abilities.MakesHosts:
    return abilities.require(scaler.client.scheduler, abilities.MakesHosts)
