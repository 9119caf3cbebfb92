"""The jobs that a batch lease queues ahead, so that its work goes on with no controller.

`providers.jobs.standby` says which are wanted. While a controller stays, it does not wait for them: a run that is ready
gets a job of its own, and the standby jobs that would then start too early are replaced.
"""

import contextlib
import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from benchyard.agent.protocol.standing import StandbyTerms
from benchyard.agent.rules.backoff import Backoff
from benchyard.control.delegation import DelegableRun
from benchyard.errors import SiteError
from benchyard.model.plan import Point
from benchyard.model.records import Standby, Submitted
from benchyard.providers import abilities
from benchyard.providers.base import (
    ArrayLimitError,
    BatchScheduler,
    QueueFullError,
    SchedulerUnreachableError,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.jobs.scaler import JobScaler
from benchyard.providers.jobs.scaling import JobArray
from benchyard.providers.jobs.shapes import JobShape, jobs_last
from benchyard.providers.jobs.standby import QUEUED, Limits, Stage, StandbyArray, standby_steps
from benchyard.providers.jobs.tracker import Role, TrackedJob
from benchyard.runtime.context import Purpose, SessionContext
from benchyard.runtime.executors.queue.state import BatchState

log = logging.getLogger("benchyard")

# A job that is told to leave is cancelled only after this long, by when its log would show that it had begun a run.
_CANCEL_AFTER_S = 1.0
_REVIEW_EVERY_S = 1.0
_REVIEW_PER_RUN_S = 5e-4  # a review looks at every run, and should not take much of the time
_MOST_REJECTIONS = 3  # a scheduler may refuse to wait for a job that has just ended
_TOLERATED_EXCESS = 10  # jobs of one kind, beyond twice as many as are wanted

# Standby jobs that can stand in for each other: their queue, their depth, and whether they are spare.
_Kind = tuple[str, int, bool]


class StandbyJobs:
    """Submits a lease's standby jobs, tells the tracker which of them are held, and removes those of no use."""

    def __init__(
        self,
        state: BatchState,
        context: SessionContext,
        scaler: JobScaler,
        scheduler: BatchScheduler,
        shape_of: Callable[[Point], JobShape],
    ) -> None:
        self.refusal: str | None = None  # why no more are submitted
        self._state = state
        self._site = state.site
        self._tracker = state.tracker
        self._campaign = context.campaign
        self._scaler = scaler
        self._shape_of = shape_of
        self._is_unattended = context.purpose is Purpose.SUBMIT
        # With no controller to bring them their secrets, they would only hold their nodes.
        lacks_secrets = context.secrets and not scheduler.job_environment.is_inherited
        self.are_possible = abilities.can_wait_for_jobs(scheduler) and not jobs_last(self._site) and not lacks_secrets
        self._withdrawn: set[str] = set()  # names of submissions
        self._told_to_leave_at: dict[str, float] = {}  # by job
        self._rejections = 0
        self._arrangements = 0
        self._backoff = Backoff(_REVIEW_EVERY_S, self._site.settings.poll)
        self._next_review_at = -math.inf
        self._next_arrangement_at = -math.inf
        self._listed_at = -1  # a position in the journal
        self._runs: list[DelegableRun] = []
        self._least_depths: dict[str, int] = {}  # of the unsettled runs, by queue

    # What there is

    def _records(self) -> list[Submitted]:
        return [
            record for record in self._campaign.journal_state.submissions_of(self._state.lease.id) if record.standby
        ]

    def _delegable_runs(self) -> list[DelegableRun]:
        position = self._campaign.journal_state.position
        if position != self._listed_at:
            self._listed_at = position
            self._runs = self._campaign.delegable(self._site.name, self._state.lease.id).runs
            self._least_depths = {}
            for entry in self._runs:  # the shallowest come first
                self._least_depths.setdefault(self._shape(entry).name, entry.depth)
        return self._runs

    def _shape(self, entry: DelegableRun) -> JobShape:
        return self._shape_of(self._campaign.plan.points[entry.run.point])

    def _is_needless(self, record: Submitted) -> bool:
        """Whether all the runs that its jobs were meant for have settled."""
        assert record.standby
        takes_any_order = self._site.packed or not record.standby.spare
        if takes_any_order and self._state.queues.named(record.lane).waiting:
            return False
        self._delegable_runs()
        return self._least_depths.get(record.lane, math.inf) > record.standby.depth

    def _unfinished(self) -> list[TrackedJob]:
        return [tracked for tracked in self._tracker.live() if not tracked.script_has_ended]

    def update_roles(self) -> None:
        """A job counts as held until all that it waits for has ended, or has nothing to do and is about to."""
        records = self._records()
        if not records:
            return
        unfinished = self._unfinished()
        names = {tracked.job.name for tracked in unfinished}
        started = {tracked.job.name for tracked in unfinished if tracked.has_started}
        blocking = set(names)
        for record in records:
            assert record.standby
            submission = self._tracker.submissions.get(record.name)
            if not submission or record.name not in names:
                continue
            if record.name in self._withdrawn:
                submission.role = Role.NEEDLESS
            elif record.name not in started and not blocking.isdisjoint(record.standby.after):
                submission.role = Role.HELD
            elif self._is_needless(record):
                submission.role = Role.NEEDLESS
                blocking.discard(record.name)
            else:
                submission.role = Role.STANDBY

    def _jobs(self, *roles: Role) -> list[TrackedJob]:
        has_any = Role.ORDINARY in roles or any(known.role in roles for known in self._tracker.submissions.values())
        if not has_any:  # as in most campaigns, whose every step would look at thousands of jobs
            return []
        return [tracked for tracked in self._unfinished() if self._tracker.role_of(tracked) in roles]

    def _are_held_too_loosely(self) -> bool:
        """Whether there is a job with work to do that the held ones do not wait for."""
        awaited = {tracked.job.name for tracked in self._jobs(Role.HELD)}
        if not awaited:
            return False
        for record in reversed(self._records()):
            if record.standby and record.name in awaited:
                awaited.update(record.standby.after)
        return any(tracked.job.name not in awaited for tracked in self._jobs(Role.ORDINARY, Role.STANDBY))

    def _count_by_kind(self, jobs: Iterable[TrackedJob]) -> Counter[_Kind]:
        kinds = {
            record.name: (record.lane, record.standby.depth, record.standby.spare)
            for record in self._records()
            if record.standby
        }
        return Counter(kinds[tracked.job.name] for tracked in jobs if tracked.job.name in kinds)

    # What is wanted

    def stages(self) -> list[Stage]:
        """The held jobs do not count as coming."""
        state = self._state
        journal_state = self._campaign.journal_state
        begun = {run_id for run_id, _ in state.taken.early}
        stages: dict[tuple[str, int], Stage] = {}
        for entry in self._delegable_runs():
            shape = self._shape(entry)
            for depth in (entry.depth, QUEUED):
                if (shape.name, depth) not in stages:
                    stages[shape.name, depth] = Stage(shape, depth)
            self._count(entry, stages[shape.name, entry.depth])
            if entry.run.id not in begun and not journal_state.has_begun(entry.run.id):
                stages[shape.name, QUEUED if entry.is_open else entry.depth].without_job += 1
        self._allow_for_coming_jobs(stages)
        return list(stages.values())

    def _count(self, entry: DelegableRun, stage: Stage) -> None:
        plan = self._campaign.plan
        point = plan.points[entry.run.point]
        settings = plan.settings_of(point)
        stage.runs += 1
        stage.most_retries = max(stage.most_retries, entry.retries)
        if entry.retries:
            stage.with_retries += 1
        if settings.checkpoint:
            stage.with_checkpoint += 1
        # A controller that stays goes by what it sees, since a `timeout` is often far longer than a run.
        expected_s = self._state.longest_run_s.get(plan.tasks[point.task].name)
        if not expected_s and self._is_unattended:
            expected_s = settings.longest_s
        if expected_s:
            stage.expected_s += expected_s
        else:
            stage.has_unknown_length = True

    def _allow_for_coming_jobs(self, stages: Mapping[tuple[str, int], Stage]) -> None:
        site = self._site
        coming = [tracked for tracked in self._jobs(Role.ORDINARY, Role.STANDBY) if tracked.takes_work]
        by_queue = Counter(tracked.group for tracked in coming)
        by_kind = self._count_by_kind(coming)
        for (queue, depth), stage in sorted(stages.items(), reverse=True):  # so that QUEUED gets the jobs that remain
            jobs = by_queue[queue] if depth == QUEUED else by_kind[queue, depth, False]
            if site.reserves or (site.packed and jobs):
                stage.without_job = 0
            else:
                by_queue[queue] -= min(jobs, stage.without_job)
                stage.without_job = max(0, stage.without_job - jobs)

    async def _wanted(self, stages: Sequence[Stage]) -> list[list[StandbyArray]]:
        client = self._scaler.client
        limits = Limits(await client.array_size(), abilities.can_throttle(client.scheduler))
        return standby_steps(self._site, stages, limits, self._is_unattended)

    def _suffices(self, steps: Sequence[Sequence[StandbyArray]]) -> bool:
        """Whether the held jobs are near enough to those steps. Spare ones may run low before they are replaced."""
        wanted: Counter[_Kind] = Counter()
        for step in steps:
            for array in step:
                wanted[array.shape.name, array.depth, array.spare] += array.size
        held = self._count_by_kind(self._jobs(Role.HELD))
        for kind in wanted.keys() | held.keys():
            _, _, is_spare = kind
            least = math.ceil(wanted[kind] / 2) if is_spare else wanted[kind]
            most = 2 * wanted[kind] + _TOLERATED_EXCESS if wanted[kind] else 0
            if not least <= held[kind] <= most:
                return False
        return True

    def runs_without_jobs(self) -> int:
        """How many runs no job is there for, held or not."""
        held = self._count_by_kind(self._jobs(Role.HELD))
        count = 0
        for stage in self.stages():
            jobs = held[stage.shape.name, stage.depth, False]
            if not (self._site.packed and jobs):
                count += max(0, stage.without_job - jobs)
        return count

    # Bringing the two together

    async def step(self, may_submit: bool) -> None:
        """Do whatever is due."""
        if self._scaler.client.is_silent:
            return
        with contextlib.suppress(SchedulerUnreachableError):
            self.update_roles()
            if self._are_held_too_loosely():
                self.withdraw_held()
            await self._remove_needless()
            now = self._tracker.now
            if may_submit and now >= max(self._next_review_at, self._next_arrangement_at):
                await self._review()

    async def _review(self) -> None:
        if self._jobs(Role.ORDINARY, Role.STANDBY):  # else the controller is about to hear that all has ended
            await self.arrange()
            self._next_review_at = self._tracker.now + max(_REVIEW_EVERY_S, len(self._runs) * _REVIEW_PER_RUN_S)

    async def arrange(self) -> bool:
        """Have the wanted jobs in the queue. Returns False if that is worth another try later."""
        if self.refusal or not self.are_possible:
            return True
        stages = self.stages()
        # Under `max_jobs` or in a full queue, the controller adds jobs one by one. None can be queued behind those.
        is_filling = any(stage.depth == QUEUED and stage.without_job for stage in stages)
        if is_filling and not self._is_unattended:
            return False
        steps = await self._wanted(stages)
        if self._suffices(steps):
            return True
        if self._tracker.in_doubt or not self._scaler.may_submit:
            return False
        self.withdraw_held()
        self._arrangements += 1
        self._next_arrangement_at = self._tracker.now + self._backoff.pause_s(self._arrangements)
        return await self._submit_steps(steps)

    async def _submit_steps(self, steps: Sequence[Sequence[StandbyArray]]) -> bool:
        before = self._jobs(Role.ORDINARY, Role.STANDBY)
        # Those that have ended may have left attempts without a verdict.
        over = [tracked for tracked in self._tracker.jobs.values() if tracked.has_ended]
        ended_jobs = [tracked.job.id for tracked in (*before, *over)]
        for step in steps:
            submitted: list[TrackedJob] = []
            for array in step:
                try:
                    ids = await self._submit(array, before, ended_jobs)
                except (ArrayLimitError, QueueFullError, SubmitRejectedError, TooBigError) as error:
                    return await self._on_refusal(error, array.shape)
                submitted += [self._tracker.jobs[job_id] for job_id in ids if job_id in self._tracker.jobs]
            before = submitted
            ended_jobs = [tracked.job.id for tracked in submitted]
        self._rejections = 0
        self.update_roles()
        return True

    async def _submit(self, array: StandbyArray, after: Sequence[TrackedJob], ended_jobs: list[str]) -> list[str]:
        name = self._scaler.new_name()
        terms: StandbyTerms = {"depth": array.depth, "spare": array.spare, "ended_jobs": ended_jobs}
        terms_file = f"{name}.json"
        await self._state.queues.write_files(array.shape, {terms_file: json.dumps(terms)})
        standby = Standby(array.depth, array.spare, sorted({tracked.job.name for tracked in after}))
        ids = tuple(tracked.job.id for tracked in after if not tracked.has_ended)
        jobs = JobArray(array.shape, array.size, array.throttle)
        return await self._scaler.send(name, jobs, standby=standby, after=ids, arguments=(terms_file,))

    async def _on_refusal(self, error: SiteError, shape: JobShape) -> bool:
        if isinstance(error, ArrayLimitError):
            return False  # the next arrays are shorter
        if isinstance(error, SubmitRejectedError):
            if await self._scaler.walltimes.shorten(shape, str(error)):
                return False
            self._rejections += 1
            if self._rejections < _MOST_REJECTIONS:
                await self._scaler.client.poll()
                return False
        self.refusal = str(error).rstrip(".")
        if not self._is_unattended:
            outcome = "Later runs and retries need this `run` to stay."
            log.info(f"{self._site.label}: no jobs can be queued ahead ({self.refusal}). {outcome}")
            self.withdraw_held()  # they may take the room that runs which are ready need
        return True

    def give_up(self, reason: str) -> None:
        self.refusal = self.refusal or reason
        self.withdraw_held()

    def withdraw_held(self) -> None:
        self.update_roles()
        self._withdrawn.update(tracked.job.name for tracked in self._jobs(Role.HELD))
        self.update_roles()
        self._tell_to_leave()

    def _needless_jobs(self) -> list[TrackedJob]:
        return [tracked for tracked in self._jobs(Role.NEEDLESS) if not tracked.has_started]

    @property
    def has_jobs_to_remove(self) -> bool:
        return bool(self._needless_jobs())

    def _tell_to_leave(self) -> None:
        untold = [tracked for tracked in self._needless_jobs() if tracked.job.id not in self._told_to_leave_at]
        if untold:
            self._withdrawn.update(tracked.job.name for tracked in untold)
            self._told_to_leave_at.update((tracked.job.id, self._tracker.now) for tracked in untold)
            self._state.queues.tell_jobs({"do": "leave", "jobs": [tracked.job.id for tracked in untold]})

    async def _remove_needless(self) -> None:
        """The last to be submitted go first, so that none is released by the end of another."""
        self._tell_to_leave()
        told_by = self._tracker.now - _CANCEL_AFTER_S
        due = [tracked for tracked in self._needless_jobs() if self._told_to_leave_at[tracked.job.id] <= told_by]
        await self._scaler.client.cancel(due[::-1])
