"""Kubernetes: Jobs are made for the runs that wait, their pods are served as hosts, and then they are deleted."""

import asyncio
import collections
import math
import time
from dataclasses import dataclass, replace

from benchyard.agent.rules import pacing
from benchyard.control.events import AllocationFailed, Draining, HostSize
from benchyard.model.records import Target
from benchyard.providers.base import Job, QueueFullError
from benchyard.providers.jobs import shapes
from benchyard.providers.jobs.old_tracker import JobEnd, OrderQueue, TrackedJob
from benchyard.providers.kubernetes.manifests import ROOT
from benchyard.runtime import job_ends
from benchyard.runtime.allocators.job_hosts import HostedTenancy
from benchyard.runtime.connection import HostConnection, PodInfo
from benchyard.transport import tunnel
from benchyard.transport.relay import Relay

_IDLE_S = 5.0
_EAGER_S = 60.0  # for which a new job is looked for at the shortest pauses
_NAMES_S = 40.0  # longer than a DNS server remembers that a name was missing
_MOST_DUDS = 3
_ALL_OF_IT = 0.75  # of the wall time: a run that had this much would do no better in another job


@dataclass
class _Stay:
    """`ends_at` is on the monotonic clock."""

    ends_at: float
    busy_at: float
    labelled: bool = False


class PodTenancy(HostedTenancy):
    def __init__(self, keeper: HostConnection, relay: Relay) -> None:
        super().__init__(keeper, relay)
        self._stays: dict[str, _Stay] = {}
        self._failures: collections.Counter[str] = collections.Counter()
        self._refused: set[str] = set()
        # The jobs that we saw waiting. One that ran already may have used up its wall time with no controller.
        self._awaited: set[str] = set()
        self._reachable_since = time.monotonic()
        self._others_busy_at = -math.inf
        plan = self._session.controller.plan
        self._kinds = {
            run_settings.resources: shapes.shape_of(self._site, run_settings.resources)
            for run_settings in plan.run_settings
        }
        self._demands = {kind.name: resources for resources, kind in self._kinds.items()} if keeper.site else {}

    def is_busy(self) -> bool:
        return bool(self._jobs.tracked or self._session.controller.waiting_runs(self._site.name))

    def _is_draining(self, job: str) -> bool:
        return any(map(self._session.controller.is_draining, self._leases(job)))

    def _want(self) -> None:
        """Of the Jobs with several pods, one at a time looks for nodes, so that ours do not block each other."""
        jobs = self._jobs
        controller = self._session.controller
        site = self._site
        for each in jobs.tracked.values():
            each.spent |= self._is_draining(each.job.id)
        wanting = controller.waiting_runs(site.name)
        alive = [each for each in jobs.tracked.values() if not each.dismissed and not each.spent]
        new = [each for each in alive if each.job.state == "waiting" and jobs.now - each.news_at < site.gather_within]
        gathering = any((resources := self._demands.get(each.lane)) and resources.nodes > 1 for each in new)
        room = (self._session.jobs or math.inf) - controller.under_way
        begun = {each.lane for each in alive if not each.spoke}
        for resources, kind in sorted(
            self._kinds.items(), key=lambda pair: (pair[1].name not in begun, jobs.lane(pair[1].name).submitted_at)
        ):
            lane = jobs.lane(kind.name)
            count = 0 if lane.name in self._refused else int(max(0, min(wanting.get(resources, 0), room)))
            room -= count
            ours = [each for each in alive if each.lane == lane.name]
            if not self._packed:
                count += sum(self._has_work(each.job.id) for each in ours)  # their runs wait behind warm-ups
            if resources.nodes > 1 and count:
                coming = sum(not (self._packed and each.spoke) for each in ours)
                allowed = (coming + (not gathering)) * (kind.slots or 1)
                gathering |= count > coming
                count = min(count, allowed)
            count = min(count, (shapes.most_jobs(site) or 1) * (kind.slots or 64) + len(ours))
            lane.want(kind, count)
        young = any(each.job.state == "waiting" and jobs.now - each.news_at < _EAGER_S for each in alive)
        if young or any(keeper.away_since for keeper in self._keepers()):
            self._clerk.stir()

    async def too_big(self, lane: OrderQueue, reason: str, setup: bool = False) -> None:
        if resources := self._demands.get(lane.name):
            self._session.tell(AllocationFailed(self._site.name, self._site.member, resources, reason, setup))
        lane.waiting = {}
        self._refused.add(lane.name)

    def excuses(self, job: Job) -> bool:
        """Pods of another of the campaign's leases may be what holds the nodes."""
        return job.hopeless == "size" and time.monotonic() - self._others_busy_at < self._site.start_within

    async def _tend(self) -> None:
        await self._forsake_the_lost()
        journal_state = self._session.journal_state
        if self._clerk.silent:
            self._reachable_since = time.monotonic()
        if any(
            each.target.provider == "pod" and each.target.within != self._lease
            for each in journal_state.leases.values()
        ):
            self._others_busy_at = time.monotonic()
        done = []
        for each in list(self._jobs.tracked.values()):
            job = each.job
            if job.state == "waiting":
                self._awaited.add(job.id)
            if job.state == "running" and not job.hosts:
                each.dismissed = True
                await self._forsake(replace(job, state="ended", reason="it was deleted"))
            elif each.dismissed:
                continue
            elif job.state == "running" and job.id not in self._serving:
                await self._open(each)
            elif await self._is_done(each):
                done.append(each)
        for each in done:
            await self._forsake(each.job)
        self._stays = {job: stay for job, stay in self._stays.items() if job in self._serving}
        self._awaited &= self._jobs.tracked.keys()
        await self._clerk.dismiss(done)

    async def _open(self, each: TrackedJob) -> None:
        job = each.job
        now = time.monotonic()
        try:
            hosts = await self._clerk.scheduler.deploy(self._shell, job)
        except QueueFullError as error:  # no room for its Service
            if not self._stays:
                await self.too_big(self._jobs.lane(each.lane), str(error), setup=True)
            await self._clerk.dismiss([each])
            self._clerk.hold_back(4)
            return
        self._stays[job.id] = _Stay(now + (job.left_s or float("inf")), now)
        adopted = self._keepers(job.id)
        await self._serve(job, hosts if adopted or (self._hiring and each.lane in self._demands) else [])

    def _new_keeper(self, job: Job, host: str, place: int, lease: str | None) -> HostConnection:
        site = self._site
        pod = job.pods[place]
        target = Target("pod", pod.node, site.python, site.root or ROOT, host, job=job.id, within=self._lease)
        resources = self._demands.get(self._jobs.tracked[job.id].lane)
        keeper = HostConnection(self._session, target, self._keeper.site if resources else None, lease, place)
        size = HostSize(
            self._kinds[resources].slots if resources else 1, dedicated_to=resources, single_use=not self._packed
        )
        keeper.berth = PodInfo(size, pod.address, pod.image, spent=bool(lease) and not self._packed)
        return keeper

    async def _enter(self, job: Job, host: str) -> Relay:
        """A pod's name comes into the cluster's DNS a moment after it has started."""
        words = self._clerk.scheduler.enter(job, host, self._shell.environment)
        relay = await tunnel.connect(
            self.relay, words, job.pods[job.hosts.index(host)].node, self._site.python, or_bare=True
        )
        names = [pod.address for pod in job.pods if job.pods[1:]]
        deadline = time.monotonic() + _NAMES_S
        try:
            while names and time.monotonic() < deadline and not await relay.ask("resolves", names=names):
                await asyncio.sleep(0.25)
        except BaseException:
            await relay.close()
            raise
        return relay

    async def _is_done(self, each: TrackedJob) -> bool:
        job = each.job
        stay = self._stays.get(each.job.id)
        keepers = self._keepers(each.job.id)
        if job.state != "running" or not stay:
            return job.state == "ended" or bool(stay)
        now = time.monotonic()
        for keeper in keepers:
            if keeper.retired or now - max(keeper.away_since or now, self._reachable_since) > self._site.lost_after:
                return await self._give_up(each, keeper)
        if not all(keeper.known.is_set() and not keeper.away_since for keeper in keepers):
            stay.busy_at = now
            return False
        each.spoke = True
        if self._has_work(job.id):
            stay.busy_at = now
            self._failures[each.lane] = 0
            await self._mind(each, stay)
            return False
        return self._is_draining(job.id) or not keepers or now - stay.busy_at > _IDLE_S

    async def _give_up(self, each: TrackedJob, culprit: HostConnection) -> bool:
        """Pods that we cannot work in. While the cluster does not answer, that may be our own link's fault."""
        if self._clerk.silent:
            return False
        problem = culprit.checkup.problem or f"{culprit.target.host} does not answer"
        self._clerk.scheduler.avoid(each.job, culprit.target.host, problem)
        for keeper in self._keepers(each.job.id):
            await keeper.forsake(problem)
        self._failures[each.lane] += 1
        if self._failures[each.lane] >= _MOST_DUDS:
            await self.too_big(self._jobs.lane(each.lane), problem.rstrip("."), setup=True)
        return True

    async def _mind(self, each: TrackedJob, stay: _Stay) -> None:
        """Label a Job with its attempt, or give a packed one no more once a run would outlast it."""
        session = self._session
        controller = self._session.controller
        leases = self._leases(each.job.id)
        resources = self._demands.get(each.lane)
        if self._packed and resources:
            needed_s = pacing.SAFETY * controller.expected_run_s(self._site.name, resources)
            needed_s += pacing.wind_up_s(shapes.on_demand_walltime_s(self._site, resources))
            for lease in leases if time.monotonic() + needed_s > stay.ends_at else ():
                session.tell(Draining(lease))
        elif not stay.labelled and leases:
            for attempt in (
                attempt for attempt in controller.attempts(leases[0]) if attempt.id in session.journal_state.open
            ):
                stay.labelled = True
                await self._clerk.scheduler.label(self._shell, each.job, f"{attempt.id}.{attempt.n}")

    def _blame(self, job: Job) -> tuple[str, str]:
        session = self._session
        each = self._jobs.tracked.get(job.id)
        attempts = {attempt for lease in self._leases(job.id) for attempt in session.controller.attempts(lease)}
        had_s = time.time() - max((session.journal_state.began.get(one.id, time.time()) for one in attempts), default=0)
        walltime_s = shapes.on_demand_walltime_s(self._site, self._demands.get(each.lane) if each else None)
        had_job_from_start = not self._packed and job.id in self._awaited
        return job_ends.blame(
            job.verdict,
            alone=len(attempts) == 1,
            had_its_time=job.id in self._stays and (had_job_from_start or had_s > _ALL_OF_IT * walltime_s),
            checkpoint=any(map(session.checkpoints, attempts)),
        )

    async def _forsake(self, job: Job) -> None:
        cause, advice = self._blame(job)
        self._serving.discard(job.id)
        for keeper in self._keepers(job.id):
            await keeper.forsake(f"{replace(job, state='ended')}{advice}", cause)

    async def _end_job(self, ending: JobEnd) -> None:
        """It has been deleted by now."""

    def _ours(self) -> list[TrackedJob]:
        return [each for each in self._jobs.tracked.values() if each.job.state != "ended" or not each.dismissed]
