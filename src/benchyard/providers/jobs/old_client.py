"""Deals with a scheduler for one batch lease: submits, polls and cancels, and rides out its silences."""

import asyncio
import contextlib
import dataclasses
import json
import logging
import os
import shlex
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from benchyard.agent.protocol.wire import Message
from benchyard.model.records import Submitted
from benchyard.providers import registry
from benchyard.providers.base import (
    DEFAULT_ARRAY_LIMIT,
    ArrayLimitError,
    Job,
    QueueFullError,
    SchedulerUnreachableError,
    SubmitRejectedError,
    TooBigError,
    not_started,
)
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs import scripts as jobscripts
from benchyard.providers.jobs.old_tracker import JobTracker, OrderQueue, TrackedJob
from benchyard.providers.jobs.refusals import Refusals
from benchyard.providers.jobs.scripts import JobScripts
from benchyard.providers.jobs.shapes import JobShape
from benchyard.providers.jobs.walltimes import Walltimes, is_about_walltime
from benchyard.text.units import counted, roughly

log = logging.getLogger("benchyard")

_SHORTEST_PAUSE_S = 1.0
_PEEK_EVERY_S = 1.0
_LONGEST_SILENT_PAUSE = 4  # times the site's `poll`
_WORTH_SAYING_S = 5.0


class Employer(Protocol):
    async def yard(self, method: str, *arguments: Any) -> Any: ...

    async def caught_up(self) -> None:
        """Returns once all that the logs have said so far has been heard."""

    def say(self, word: Message) -> None: ...

    def intend(self, record: Submitted) -> bool:
        """Journal a submission. False if that failed."""

    def excuses(self, job: Job) -> bool:
        """Whether a job that seems hopeless should be waited for after all."""

    async def too_big(self, lane: OrderQueue, reason: str, setup: bool = False) -> None:
        """No job of this lane can start: for its size, or with `setup` for its container."""


class JobClient:
    """`trouble` says why nothing can be submitted or learnt for now, and `over` why nothing ever will be."""

    def __init__(
        self, employer: Employer, jobs: JobTracker, shell: FrontEnd, scripts: JobScripts, secrets: dict[str, str]
    ) -> None:
        self.scripts = scripts
        site = scripts.site
        self._employer = employer
        self._site = site
        self._jobs = jobs
        self._shell = shell
        self._secrets = secrets
        self.scheduler = registry.of(site)
        self.attached = self.scheduler.current(shell.environment) if site.job == "current" else site.job
        self.trouble: str | None = None
        self.clock_offset_s = 0.0
        self._walltimes = Walltimes(self.scheduler, shell)
        self._refusals = Refusals(self.scheduler, shell)
        self._limit = site.array_limit
        self._fits = 1 << 30
        self._stirred_at = self._polled_at = self._peeked_at = self._next_submit_at = time.monotonic()
        self._silences = 0
        self._entered_at: float | None = None
        self.over: str | None = None
        self._timed: set[str] = set()
        self._said: set[str] = set()

    @property
    def silent(self) -> bool:
        return bool(self._silences)

    def stir(self) -> None:
        """Something is about to change, so the pauses between polls start short again."""
        self._stirred_at = max(self._polled_at, time.monotonic() - _SHORTEST_PAUSE_S)

    def hold_back(self, turns: int) -> None:
        self._next_submit_at = time.monotonic() + min(2.0**turns / 2, _LONGEST_SILENT_PAUSE * self._site.poll)

    def _pause_s(self) -> float:
        """Each pause is as long as all before it, up to the site's `poll`."""
        longest_s = self._site.poll
        patience = self.scheduler.patience
        if self._silences:
            return min(_SHORTEST_PAUSE_S * 2.0 ** min(self._silences, 20), _LONGEST_SILENT_PAUSE * longest_s)
        return min(max(_SHORTEST_PAUSE_S, self._polled_at - self._stirred_at), longest_s) * patience

    async def turn(self, hiring: bool) -> None:
        jobs = self._jobs
        now = time.monotonic()
        with contextlib.suppress(SchedulerUnreachableError):
            if (jobs.tracked or jobs.in_doubt or self._silences) and now - self._polled_at >= self._pause_s():
                await self.poll()
            if now - self._peeked_at >= _PEEK_EVERY_S:
                await self.peek()
            await self._unlock()
            if not self._silences and not self.attached:
                await self.dismiss([] if self._site.reserves and not self._is_dead() else jobs.surplus())
            if hiring and not self._silences and time.monotonic() >= self._next_submit_at:
                await self._hire()

    def _is_dead(self) -> bool:
        """A reservation that waits is never surplus: runs that are not ready yet may need it."""
        return any(each.job.state == "running" for each in self._jobs.tracked.values())

    async def _asking(self, question: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await question()
        except SchedulerUnreachableError as error:
            self._silences = self._silences + 1
            self._polled_at = time.monotonic()
            self._complain(f"the scheduler does not answer ({error}). Jobs go on meanwhile, and it is asked again.")
            raise

    def _complain(self, trouble: str, write: Callable[[str], None] = log.warning) -> None:
        if not self.trouble:
            write(f"{self._site.label}: {trouble}")
        self.trouble = trouble

    async def poll(self) -> None:
        jobs = self._jobs
        scheduler = self.scheduler
        shell = self._shell
        jobs.begin_poll()
        asked_at = time.time()
        prefix = jobscripts.prefix(self.scripts.lease)
        found = [] if self.attached else await self._asking(lambda: scheduler.poll(shell, prefix))
        if missing := [self.attached] if self.attached else jobs.missing(found):
            found += await self._asking(lambda: scheduler.look_up(shell, missing))
        if self._silences:
            log.info(f"{self._site.label}: the scheduler answers again.")
            self._silences = 0
            self.trouble = None
        self._polled_at = time.monotonic()
        await self._employer.caught_up()
        jobs.polled(found)
        for job in found if self._site.packed else ():
            if job.state == "running" and job.left_s and job.id not in self._timed:
                self._timed.add(job.id)
                self._employer.say(
                    {"do": "deadline", "job": job.id, "time": asked_at + self.clock_offset_s + job.left_s}
                )
        if self.attached and not any(job.state != "ended" for job in found):
            problem = str(found[0]) if found else f"the scheduler knows no job {self.attached}"
            self.over = f"{problem}. Name a job that you hold, or ask for `nodes` instead"
        if any(each.hopeless_polls == 1 for each in jobs.tracked.values()):
            self.stir()  # it is believed only when it is said twice
        self._explain_waits()

    async def peek(self) -> None:
        self._peeked_at = time.monotonic()
        begun = [each.job for each in self._jobs.tracked.values() if each.job.state in ("running", "suspended")]
        if (
            begun
            and not self.attached
            and (found := await self.scheduler.peek(self._shell, self.scripts.output, begun))
        ):
            await self._employer.caught_up()
            self._jobs.learn(found)

    def _explain_waits(self) -> None:
        tracked = self._jobs.tracked.values()
        if any(each.job.state == "running" for each in tracked):
            return
        waiting = [each for each in tracked if each.job.state != "ended" and not each.dismissed]
        late = [each.job for each in waiting if self._jobs.now - each.news_at > _WORTH_SAYING_S and each.job.reason]
        if late and (reason := late[0].reason) not in self._said and len(self._said) < 20:
            self._said.add(reason)
            count = sum(each.job.reason == reason for each in waiting)
            which = f"job {late[0].id} waits" if count == 1 else f"{counted(count, 'job')} wait"
            log.info(f"{self._site.label}: {which}: {reason}")

    async def dismiss(self, some: Sequence[TrackedJob]) -> None:
        if some:
            await self._asking(lambda: self.scheduler.cancel(self._shell, [each.job.id for each in some]))
        for each in some:
            each.dismissed = True
        # OAR may still start a job that it is about to kill, which would take a run down with it.
        if unheard := [each.job.id for each in some if not each.spoke]:
            self._employer.say({"do": "leave", "jobs": unheard})

    async def _hire(self) -> None:
        jobs = self._jobs
        for each in list(jobs.tracked.values()):
            if each.hopeless_polls > 1 and each.job.state == "waiting" and not each.dismissed:
                if self._employer.excuses(each.job):
                    continue
                reason = f"its job can never start: {each.job.reason}"
                lane = jobs.lane(each.lane)
                alike = [other for other in jobs.tracked.values() if other.lane == lane.name and not other.spoke]
                if self.attached:
                    raise SubmitRejectedError(reason)
                if each.job.hopeless == "request":
                    await self.dismiss(alike)
                    await self._shorten_or_give_up(lane, reason)
                else:
                    await self._too_big(lane, reason, each.job.hopeless == "setup")
                    await self.dismiss(alike)
        self._mind_start_within()
        kind = next((lane.kind for lane in jobs.lanes.values() if lane.waiting and lane.kind), None)
        if not kind:
            return
        if self.over:
            raise SubmitRejectedError(self.over)
        if (self.attached or self._site.keep) and not self._site.deploy:
            await self._enter(kind)
        if self.attached:
            return
        if not self._limit and not self._site.packed:
            self._limit = await self._asking(lambda: self.scheduler.array_limit(self._shell))
        limit = min(self._limit or DEFAULT_ARRAY_LIMIT, self._fits)
        pause_s = min(self._pause_s(), self._site.poll)
        if jobs.wanted(limit, self.scheduler.throttles, pause_s):
            await self._employer.caught_up()  # the end of a job may be half dealt with
        for lane, count, throttle in [] if self.over else jobs.wanted(limit, self.scheduler.throttles, pause_s):
            if time.monotonic() < self._next_submit_at or not await self._submit(lane, count, throttle):
                break

    def _mind_start_within(self) -> None:
        if self._site.makes_pods:
            return  # on Kubernetes the limit is for each kind of pod, and makes its Jobs hopeless
        if stuck := self._jobs.stuck_for(self._site.start_within):
            raise SubmitRejectedError(not_started(stuck, self._site.start_within))
        if self._refusals.count and (self._jobs.any_live() or not any(o.waiting for o in self._jobs.lanes.values())):
            self._refusals.restart_clock()
        self._refusals.check_deadline()

    async def _shorten_or_give_up(self, lane: OrderQueue, reason: str) -> None:
        """For a job that was refused, or can never start. A wall time that we chose ourselves may be the cause."""
        if not lane.kind or not await self._walltimes.shorten(lane.kind, reason):
            raise SubmitRejectedError(_with_hint(reason, lane)) from None

    async def _too_big(self, lane: OrderQueue, reason: str, setup: bool = False) -> None:
        """Runs that might each fit are not skipped for the size of a job that holds several."""
        if lane.kind and lane.kind.slots > 1 and not setup and not self._site.reserves:
            advice = f"A packed job asks for as much as {lane.kind.slots} runs do: lower the site's `slots`"
            raise SubmitRejectedError(f"{reason.rstrip('.')}. {advice}")
        await self._employer.too_big(lane, reason, setup)

    async def _submit(self, lane: OrderQueue, count: int, throttle: int) -> bool:
        assert lane.kind
        scripts = self.scripts
        label = self._site.label
        name = jobscripts.prefix(scripts.lease) + os.urandom(3).hex()
        kind = lane.kind
        request = await self._asking(lambda: self._walltimes.request(kind))
        submission = dataclasses.replace(scripts.submission(name, kind, count, throttle), request=request)
        record = Submitted(
            scripts.lease, name, lane.name, count, throttle, self.scheduler.command(submission), time.time()
        )
        await self._employer.yard("write", lane.name, scripts.to_submit(kind, request))
        if not self._employer.intend(record):
            return False
        if not any(each.lane == lane.name for each in self._jobs.tracked.values()):
            self.stir()
        try:
            ids = await self._asking(lambda: self.scheduler.submit(self._shell, submission, self._secrets))
        except (SchedulerUnreachableError, asyncio.CancelledError):
            self._jobs.submitted(record, None)
            raise
        except ArrayLimitError as error:
            if count == 1:
                raise SubmitRejectedError(str(error)) from None
            self._limit = count // 2
        except QueueFullError as error:
            self._fits = max(1, count // 2)
            if count > 1 and "full" not in self._said:
                self._said.add("full")
                log.info(f"{label}: not all jobs fit in the queue ({error}). They go out as there is room.")
            if count == 1:
                refusal = str(error)
                await self._asking(lambda: self._refusals.add(refusal, request))
                self.hold_back(min(self._refusals.count, 20))
                advice = "" if self._jobs.any_live() else self._refusals.advice
                self._complain(f"no job can be submitted for now ({refusal}). Waiting. {advice}".strip(), log.info)
        except TooBigError as error:
            await self._too_big(lane, str(error))
        except SubmitRejectedError as error:
            await self._shorten_or_give_up(lane, str(error))
        else:
            self._jobs.submitted(record, ids)
            # After a full queue, arrays grow again step by step.
            self._fits = max(self._fits, 2 * count)
            self._refusals.clear()
            self.trouble = None
            self._walltimes.report(kind)
            if len(self._said) < 20 and lane.name not in self._said:
                self._said.add(lane.name)
                which = f"{len(ids):,} jobs, from {ids[0]} on" if ids[1:] else f"job {ids[0]}"
                log.info(f"{label}: submitted {which}.")
            return True
        return False

    async def _enter(self, kind: JobShape) -> None:
        """Start a foreman, here on the front end, for a job that has none."""
        vacant = self._jobs.vacant()
        if not vacant or not (vacant.spoke or self.attached):
            self._entered_at = None
            return
        scripts = self.scripts
        job = vacant.job
        environment = self._shell.environment
        output = scripts.entered_output
        if self._entered_at is not None:
            if self._jobs.now - self._entered_at > min(self._site.lost_after, 30):
                said = (await self._shell.read([output], 500)).get(output, "").strip()
                raise SubmitRejectedError(f"cannot work in job {job.id}: {said or 'nothing has answered'}")
            return
        self._entered_at = self._jobs.now
        ours = os.uname().nodename.partition(".")[0] if self._site.job == "current" else None
        launchers = {
            host: [] if host.partition(".")[0] == ours else list(self.scheduler.enter(job, host, environment))
            for host in job.hosts
        }
        await self._employer.yard("write", kind.name, scripts.to_enter(kind, job, launchers))
        await self._employer.yard("start", scripts.path(kind, jobscripts.ENTERED_SCRIPT), output, self._secrets)
        left = f", with {roughly(job.left_s)} left" if job.left_s else ""
        log.info(f"{self._site.label}: working in job {job.id} on {counted(len(job.hosts), 'host')}{left}.")

    def entered(self) -> None:
        self._entered_at = None

    async def _unlock(self) -> None:
        """Bring the secrets to jobs that did not inherit them. They go through pipes alone."""
        for shift in [shift for shift in self._jobs.shifts.values() if shift.locked and self._secrets]:
            locked = shift.locked
            shift.locked = None
            if locked and (each := self._jobs.tracked.get(shift.job)):
                pipe = shlex.quote(locked.detail or "")
                text = shlex.quote(json.dumps(self._secrets))
                words = self.scheduler.enter(each.job, locked.hosts[0], self._shell.environment)
                await self._shell.run([*words, "sh"], stdin=f"[ -p {pipe} ] && printf '%s\\n' {text} >{pipe}\n")


def _with_hint(reason: str, lane: OrderQueue) -> str:
    """The wall time may be our own default, which the user has never seen."""
    walltime_s = lane.kind and not lane.kind.derived_walltime and lane.kind.request.walltime_s
    if walltime_s and is_about_walltime(reason):
        return f"{reason.rstrip('.')}. It asks for {roughly(walltime_s)}: set a shorter `walltime`"
    return reason
