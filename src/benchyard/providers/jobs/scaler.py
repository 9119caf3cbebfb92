"""Keeps as many of a lease's jobs in a scheduler's queue as its waiting runs need."""

import collections
import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from benchyard.agent.protocol.folders import last_words
from benchyard.agent.rules.backoff import Backoff
from benchyard.errors import SiteError
from benchyard.model.plan import Plan
from benchyard.model.records import Record, Standby, Submitted
from benchyard.providers import abilities, recording
from benchyard.providers.base import (
    ArrayLimitError,
    BatchScheduler,
    Job,
    JobRequest,
    QueueFullError,
    Scheduler,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
    not_started,
)
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs.client import LONGEST_BACKOFF_POLLS, JobClient, JobListener
from benchyard.providers.jobs.host_watch import HostWatch
from benchyard.providers.jobs.meter import CostMeter
from benchyard.providers.jobs.phases import Phase
from benchyard.providers.jobs.scaling import Demand, JobArray, Scaling
from benchyard.providers.jobs.scripts import JobScripts, prefix
from benchyard.providers.jobs.shapes import JobShape, jobs_last
from benchyard.providers.jobs.tracker import Clock, JobTracker, TrackedJob
from benchyard.providers.jobs.walltimes import Walltimes, with_walltime_hint
from benchyard.providers.settings import CURRENT_JOB
from benchyard.store.state import JournalState
from benchyard.text.units import counted

log = logging.getLogger("benchyard")

_STEP_S = 0.1
_STEP_PER_JOB_S = 1e-4  # a step looks at every job, and should not take much of the time
_PINNED_PAUSE_S = 0.1  # between submissions of pinned jobs, which cannot share an array
_READ_REPORTS_EVERY_S = 1.0
_CHECK_LIMIT_EVERY_S = 0.5  # a check looks at every job that the site has ever had
_IN_FLIGHT_S = 120.0  # how long after its record a killed controller's submission may still arrive
_WAIT_WORTH_SAYING_S = 5.0
_MOST_NOTICES = 20
_LEAVE_WITHIN_S = 15.0  # for cancelled jobs to leave the queue
_OUTPUT_BYTES = 1 << 14  # of what an empty job printed, in which to look for the cause


def describe_end(job: Job, own_reason: str | None = None) -> str:
    """How a job ended, in words. A reason that the job gave itself is preferred to a bare "has failed"."""
    if own_reason and job.verdict in ("done", "failed", "unknown"):
        return f"job {job.id} has ended: {own_reason}"
    return str(dataclasses.replace(job, state="ended"))


class JobOwner(Protocol):
    """Whoever wants the jobs: the queue executor, or an allocator."""

    def demands(self) -> Sequence[Demand]:
        """The runs that wait for jobs now."""

    async def prepare(self, shape: JobShape, request: JobRequest) -> None:
        """Write what a job of this shape runs. `request` is what will be asked for."""

    def record(self, record: Record) -> bool:
        """Journal a submission before it is made, or what jobs have cost. False if that failed."""

    def excuses(self, job: Job) -> bool:
        """Whether a job that seems hopeless should be waited for after all."""

    async def impossible(self, group: str, reason: str, setup: bool) -> None:
        """No job of this group can start: for its size, or with `setup` for its container."""

    async def catch_up(self) -> None:
        """Take in all news of the jobs that does not come from the scheduler."""

    def polled(self, jobs: Sequence[Job], took_s: float) -> None:
        """A poll that was made `took_s` ago has found these jobs."""

    def cancelled(self, jobs: Sequence[TrackedJob]) -> None: ...


class JobScaler(JobListener):
    """Submits jobs for its owner's demands, cancels those that are not needed, and tells the user why jobs wait.

    It raises SubmitRejectedError when no job will ever start.
    """

    def __init__(
        self,
        owner: JobOwner,
        scheduler: Scheduler,
        front: FrontEnd,
        scripts: JobScripts,
        secrets: Mapping[str, str],
        tracker: JobTracker,
        journal_state: JournalState,
        clock: Clock = time.monotonic,
        wall_clock: Clock = time.time,
        plan: Plan | None = None,
    ) -> None:
        site = scripts.site
        self.tracker = tracker
        self.scaling = Scaling(site, tracker)
        self.client = JobClient(
            scheduler,
            front,
            site,
            prefix(scripts.lease),
            tracker=tracker,
            listener=self,
            attached=abilities.named_job_id(scheduler, front),
            secrets=secrets,
            clock=clock,
        )
        self.meter = CostMeter(self.client, site, scripts.lease, journal_state, owner.record, wall_clock)
        self.host_watch = HostWatch(self.client, site, plan or Plan(""))
        self.is_at_limit = False  # whether the site's `max_node_hours` are spent. Its owner then starts no more runs
        self.trouble: str | None = None  # why nothing can be submitted or learnt for now
        self._owner = owner
        self._site = site
        self._scripts = scripts
        self._clock = clock
        self.walltimes = Walltimes(scheduler, front)
        self._backoff = Backoff(1.0, LONGEST_BACKOFF_POLLS * site.settings.poll)
        self._next_submit_at = clock()
        self._reports_read_at = clock()
        self._check_limit_at = clock()
        self._no_more_jobs: str | None = None  # why there never will be any
        self._shapes: dict[str, JobShape] = {}
        self._notices: set[str] = set()

    def adopt(self, records: Iterable[Submitted]) -> None:
        """Take over the submissions of earlier connections, from the journal."""
        for record in records:
            in_doubt = time.time() - record.time < _IN_FLIGHT_S
            self.tracker.adopt(record.name, record.count, record.throttle, record.lane, in_doubt)

    async def first_poll(self, is_new_lease: bool) -> None:
        """Learn of the jobs that there are already."""
        settings = self._site.settings
        if settings.job == CURRENT_JOB and not self.client.attached:
            raise SubmitRejectedError("benchyard is not running in a job. Run inside one, or name a job by its number")
        # A wrong cluster should show before anything is submitted, as nothing could be taken back from it.
        if not is_new_lease or self.client.attached or settings.names_a_cluster:
            with contextlib.suppress(SchedulerUnreachableError):
                await self.client.poll()

    @property
    def step_s(self) -> float:
        """How long to pause between steps."""
        return max(_STEP_S, len(self.tracker.jobs) * _STEP_PER_JOB_S)

    @property
    def may_submit(self) -> bool:
        return not self.client.is_silent and self._clock() >= self._next_submit_at

    def hold_back(self, failures: int) -> None:
        """Submit nothing for a while, which grows with the failures in a row."""
        self._next_submit_at = self._clock() + self._backoff.pause_s(failures)

    def stop_submitting(self, reason: str) -> None:
        """There will be no more jobs. That is an error only once a run waits for one."""
        self._no_more_jobs = reason

    async def step(self, submitting: bool) -> None:
        """Do whatever is due. While the scheduler is silent, that is only to poll it."""
        client = self.client
        with contextlib.suppress(SchedulerUnreachableError):
            await client.poll_if_due()
            if self._clock() - self._reports_read_at >= _READ_REPORTS_EVERY_S:
                self._reports_read_at = self._clock()
                await client.read_end_reports(self._scripts.output)
            if not client.is_silent and not client.attached:
                await client.cancel(self.scaling.surplus(self._owner.demands()))
            await self.meter.update()
            may_spend = self._check_limit()
            if submitting and self.may_submit:
                await self._give_up_hopeless_jobs()
                self._check_start_within()
                if may_spend:
                    await self._submit_needed()

    def _check_limit(self) -> bool:
        """Whether more jobs may be submitted now. With `max_node_hours`, that takes a fresh check of the cost."""
        limit = self._site.settings.max_node_hours
        if limit is None:
            return True
        if self.is_at_limit or not self.meter.is_up_to_date or self._clock() < self._check_limit_at:
            return False
        self._check_limit_at = self._clock() + _CHECK_LIMIT_EVERY_S
        self.is_at_limit = self.meter.against_limit(limit).is_spent
        return not self.is_at_limit

    def accept_cancellation(self, job: Job) -> None:
        """Someone else has cancelled a packed job of ours. It is not replaced, as that would undo their choice."""
        self.scaling.allow_one_job_fewer()
        if not any(tracked.takes_work and not tracked.has_ended for tracked in self.tracker.jobs.values()):
            self.stop_submitting(f"{job}, and no other is left. Run again to resume")

    def output_file(self, job_id: str) -> str:
        """The file with what a batch job printed."""
        scheduler = self.client.scheduler
        assert isinstance(scheduler, BatchScheduler)
        return scheduler.output_file(self._scripts.output, job_id)

    async def explain_empty_job(self, job: Job, own_reason: str | None = None) -> str:
        """The message for batch jobs that end without doing any work. `own_reason` is what this one gave for ending."""
        where = f", on {job.hosts[0]}" if job.hosts else ""
        problem = f"jobs end without doing any work. The last{where}: {describe_end(job, own_reason)}"
        path = self._scripts.entered_output if self._site.settings.job else self.output_file(job.id)
        printed = (await self.client.front.read([path], _OUTPUT_BYTES)).get(path, "")
        if printed.strip():
            problem += f". It printed: {last_words(printed).rstrip('.')}"
        if not own_reason:
            root = self._scripts.root
            problem += f". Check that the nodes have Python and can write to {root}, or set the site's `root`"
        return problem

    def stays(self, tracked: TrackedJob) -> bool:
        """Whether a job outlives the lease: the user's own, or a reservation that is to be kept."""
        settings = self._site.settings
        return bool(settings.job) or (settings.keep and tracked.phase is Phase.WORKING)

    async def cancel_all(self, hurry: Callable[[], bool]) -> None:
        """Cancel all jobs but those that stay, and settle what they have cost. Raises SiteError on silence."""
        try:
            await self._see_jobs_out(hurry)
        finally:
            self.meter.write()
        await self.meter.close(hurry())

    async def _see_jobs_out(self, hurry: Callable[[], bool]) -> None:
        site = self._site
        needs_poll = any(tracked.unsettled or not self.stays(tracked) for tracked in self.tracker.jobs.values())
        if not needs_poll and not self.tracker.submissions:
            return

        def ends_by_itself(tracked: TrackedJob) -> bool:
            return tracked.script_has_ended and not jobs_last(site)

        try:
            await self.client.cancel_all(_LEAVE_WITHIN_S, spare=self.stays, ends_by_itself=ends_by_itself, hurry=hurry)
        except SchedulerUnreachableError as error:
            problem = f"its jobs have been told to stop, but could not be cancelled ({error})"
            raise SiteError(f"{site.label}: {problem}.") from None
        for tracked in self.tracker.live():
            job = tracked.job
            if site.settings.keep and job.state == "running":
                log.info(f"Job {job.id} is kept. To use it again: --site {site.label}@{job.id}")

    def summary(self) -> list[dict[str, Any]]:
        """The live jobs by state and reason, for `status`."""
        groups: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
        for tracked in self.tracker.live():
            job = tracked.job
            reason = "" if job.state == "running" else job.reason
            groups[job.state, reason].append(job.id)
        if self.trouble:
            groups["held up", self.trouble] = []
        return [
            {"site": self._site.label, "state": state, "count": len(ids), "ids": ids[:3], "reason": reason or None}
            for (state, reason), ids in groups.items()
        ]

    # What the client meets

    def silent(self, error: SchedulerUnreachableError) -> None:
        trouble = f"the scheduler does not answer ({error}). Jobs go on meanwhile, and it is asked again."
        self._report_trouble(trouble, logging.WARNING)

    def answers_again(self) -> None:
        log.info(f"{self._site.label}: the scheduler answers again.")
        self.trouble = None

    def submitting(self, submission: Submission) -> None:
        self.meter.submitting(submission.name, submission.request)

    def accepted(self, submission: Submission, ids: Sequence[str]) -> None:
        self.meter.accepted(submission.name, ids)

    async def catch_up(self) -> None:
        await self._owner.catch_up()

    def ends_reported(self, jobs: Sequence[Job]) -> None:
        self.meter.told(jobs)

    def polled(self, jobs: Sequence[Job], took_s: float) -> None:
        self.meter.polled(jobs)
        self._owner.polled(jobs, took_s)
        attached = self.client.attached
        if attached and all(job.state == "ended" for job in jobs):
            problem = str(jobs[0]) if jobs else f"the scheduler knows no job {attached}"
            self.stop_submitting(f"{problem}. Name a job that you hold, or ask for `nodes` instead")
        self._explain_waits()

    def cancelled(self, jobs: Sequence[TrackedJob]) -> None:
        self.meter.cancelled(tracked.job.id for tracked in jobs)
        self._owner.cancelled(jobs)

    # Telling the user

    def _report_trouble(self, trouble: str, level: int) -> None:
        if not self.trouble:
            log.log(level, f"{self._site.label}: {trouble}")
        self.trouble = trouble

    def _notify_once(self, subject: str, notice: str) -> None:
        if subject not in self._notices and len(self._notices) < _MOST_NOTICES:
            self._notices.add(subject)
            log.info(f"{self._site.label}: {notice}")

    def _explain_waits(self) -> None:
        """Give the scheduler's reason, when nothing runs and a job has waited for some time."""
        if any(tracked.job.state == "running" for tracked in self.tracker.jobs.values()):
            return
        waiting = self.tracker.live()
        since = self.tracker.now - _WAIT_WORTH_SAYING_S
        first = next((tracked.job for tracked in waiting if tracked.changed_at < since and tracked.job.reason), None)
        if first:
            count = sum(tracked.job.reason == first.reason for tracked in waiting)
            which = f"job {first.id} waits" if count == 1 else f"{counted(count, 'job')} wait"
            self._notify_once(first.reason, f"{which}: {first.reason}")

    # Jobs that will never start

    def _shape_of(self, group: str) -> JobShape | None:
        self._shapes.update((demand.group, demand.shape) for demand in self._owner.demands() if demand.shape)
        return self._shapes.get(group)

    async def _give_up_hopeless_jobs(self) -> None:
        for tracked in list(self.tracker.jobs.values()):
            if not tracked.is_hopeless or tracked.cancelled or self._owner.excuses(tracked.job):
                continue
            reason = f"its job can never start: {tracked.job.reason}"
            if self.client.attached:
                raise SubmitRejectedError(reason)
            group = tracked.group
            alike = [other for other in self.tracker.jobs.values() if other.group == group and not other.has_started]
            if tracked.job.hopeless == "request":
                await self.client.cancel(alike)
                await self._shorten_or_give_up(self._shape_of(group), reason)
            else:
                await self._report_impossible(group, reason, setup=tracked.job.hopeless == "setup")
                await self.client.cancel(alike)

    def _check_start_within(self) -> None:
        if self._site.makes_hosts:
            return  # there the limit is for each shape of job, and makes its jobs hopeless
        if stuck := self.tracker.stuck_for(self._site.settings.start_within):
            raise SubmitRejectedError(not_started(stuck, self._site.settings.start_within))
        refusals = self.client.refusals
        if refusals.count and (self.tracker.live() or not any(demand.runs for demand in self._owner.demands())):
            refusals.restart_clock()
        refusals.check_deadline()

    async def _shorten_or_give_up(self, shape: JobShape | None, reason: str) -> None:
        """For a job that was refused, or can never start. A wall time that we chose ourselves may be the cause."""
        if not shape:
            raise SubmitRejectedError(reason) from None
        if not await self.walltimes.shorten(shape, reason):
            raise SubmitRejectedError(with_walltime_hint(reason, shape)) from None

    async def _report_impossible(self, group: str, reason: str, setup: bool) -> None:
        """Tell the owner that no job of a group can start, so that it skips their runs.

        If the job is too large only because it packs several runs, each run may still fit. That is an error of the
        site's.
        """
        shape = self._shape_of(group)
        if shape and shape.slots > 1 and not setup and not self._site.reserves:
            advice = f"A packed job asks for as much as {shape.slots} runs do: lower the site's `slots`"
            raise SubmitRejectedError(f"{reason.rstrip('.')}. {advice}")
        await self._owner.impossible(group, reason, setup)

    # Submitting

    async def _submit_needed(self) -> None:
        if not any(demand.runs and demand.shape for demand in self._owner.demands()):
            return
        if self._no_more_jobs:
            raise SubmitRejectedError(self._no_more_jobs)
        if self.client.attached:
            return
        array_size = await self.client.array_size()
        if not self._needed(array_size):
            return
        await self._owner.catch_up()  # the end of a job may be half dealt with
        if self._no_more_jobs:
            return
        for array in self._needed(array_size):
            if not self.may_submit or not await self._submit(array):
                break

    def _needed(self, array_size: int) -> list[JobArray]:
        pause_s = min(self.client.pause_with_end_reports_s(), self._site.settings.poll)
        throttles = abilities.can_throttle(self.client.scheduler)
        return self.scaling.needed(self._owner.demands(), array_size, throttles, pause_s)

    def _within_limit(self, array: JobArray, request: JobRequest) -> JobArray:
        """As many of the jobs as `max_node_hours` has room for, which may be none."""
        limit = self._site.settings.max_node_hours
        if limit is None:
            return array
        # The jobs of a submission in doubt have no charges yet.
        room = 0 if self.tracker.in_doubt else self.meter.against_limit(limit).room(request)
        if room >= array.size:
            return array
        advice = "A shorter `walltime`" if request.walltime_s else "A `timeout` or a `walltime`"
        self._notify_once("limit", f"jobs are held back to keep within `max_node_hours`. {advice} may let more go.")
        if any(tracked.script_has_ended and not tracked.has_ended for tracked in self.tracker.jobs.values()):
            self.client.poll_soon()  # its end makes room
        return array._replace(size=room, throttle=array.throttle if room > array.throttle else 0)

    async def has_more_to_submit(self) -> bool:
        """Whether some demand still lacks jobs that the site's limits would allow."""
        throttles = abilities.can_throttle(self.client.scheduler)
        array_size = await self.client.array_size()
        return bool(self.scaling.needed(self._owner.demands(), array_size, throttles, pause_s=0))

    def new_name(self) -> str:
        return prefix(self._scripts.lease) + os.urandom(3).hex()

    async def send(
        self,
        name: str,
        array: JobArray,
        standby: Standby | None = None,
        after: tuple[str, ...] = (),
        arguments: tuple[str, ...] = (),
    ) -> list[str]:
        """Journal a submission and make it. Returns no ids if the journal failed, and raises the scheduler's errors."""
        client = self.client
        shape = array.shape
        group = shape.name
        self._shapes[group] = shape
        request = await self.host_watch.with_hosts(await client.ask(self.walltimes.request(shape)))
        submission = self._scripts.submission(name, shape, array.size, array.throttle)
        submission = dataclasses.replace(submission, request=request, after=after, arguments=arguments)
        command = list((await recording.submit_command(client.scheduler, submission)).argv)
        await self._owner.prepare(shape, request)
        record = Submitted(self._scripts.lease, name, group, array.size, array.throttle, command, time.time(), standby)
        if not self._owner.record(record):
            return []
        # Every pinned job may be of a new group, which must not keep the polls at their quickest.
        alike = [tracked for tracked in self.tracker.jobs.values() if shape.request.hosts or tracked.group == group]
        if not standby and not alike:
            client.poll_soon()
        return await client.submit(submission, group)

    async def _submit(self, array: JobArray) -> bool:
        """Returns False if the jobs were not accepted."""
        shape = array.shape
        group = shape.name
        self._shapes[group] = shape
        request = await self.client.ask(self.walltimes.request(shape))
        array = self._within_limit(array, request)
        if not array.size:
            return True
        try:
            ids = await self.send(self.new_name(), array)
        except ArrayLimitError:
            pass  # the next array is shorter
        except QueueFullError as error:
            await self._on_full_queue(str(error), array.size, request)
        except TooBigError as error:
            await self._report_impossible(group, str(error), setup=False)
        except SubmitRejectedError as error:
            await self._shorten_or_give_up(shape, str(error))
        else:
            if not ids:
                return False
            self.trouble = None
            self.walltimes.report(shape)
            which = f"job {ids[0]}" if len(ids) == 1 else f"{len(ids):,} jobs, from {ids[0]} on"
            self._notify_once(shape.on_hosts(()).name, f"submitted {which}.")
            if shape.request.hosts:
                self._next_submit_at = self._clock() + _PINNED_PAUSE_S
            return True
        return False

    async def _on_full_queue(self, refusal: str, count: int, request: JobRequest) -> None:
        if count > 1:
            self._notify_once("full", f"not all jobs fit in the queue ({refusal}). They go out as there is room.")
            return
        refusals = self.client.refusals
        await self.client.ask(refusals.add(refusal, request))
        self.hold_back(refusals.count)
        advice = "" if self.tracker.live() else refusals.advice
        self._report_trouble(f"no job can be submitted for now ({refusal}). Waiting. {advice}".strip(), logging.INFO)
