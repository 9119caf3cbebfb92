"""One job that holds hosts for work outside a campaign: obtaining it, entering its hosts, and giving it back."""

import asyncio
import contextlib
import logging
import os
import shlex
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from benchyard.agent.protocol.layout import HEARTBEAT, HOLD_SCRIPT
from benchyard.campaign.sites import Site
from benchyard.errors import InputError, SiteError
from benchyard.model.plan import Resources
from benchyard.providers import batch, registry
from benchyard.providers.base import (
    Job,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
    not_started,
)
from benchyard.providers.front_end import CommandResult, FrontEnd
from benchyard.providers.jobs import shapes
from benchyard.providers.jobs.refusals import Refusals
from benchyard.providers.settings import NodeRange, scheduler_site
from benchyard.transport import health, tunnel
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

log = logging.getLogger("benchyard")
T = TypeVar("T")

_ENTRIES = 32  # at once, so as not to flood a login node
_LONG_WAIT_S = 60
_MOST_MISSES = 4
# A job's processes die some seconds before the scheduler says so.
_SETTLING_S = (0.25, 0.5, 1, 1, 2, 3)
_CLOSE_LIMIT_S = 30
_KEPT = "#!/bin/sh\nwhile sleep 60; do :; done\n"
_HELD = """\
#!/bin/sh
# Holds the hosts while benchyard keeps changing this file.
alive={alive} still=0 before=
while [ -e "$alive" ] && [ "$still" -lt {patience_s} ]; do
    sleep 1
    now=$(cat "$alive" 2>/dev/null)
    if [ "$now" = "$before" ]; then still=$((still + 1)); else still=0 before=$now; fi
done
"""


async def named_job(scheduler: Any, shell: FrontEnd) -> Job:
    """The site's own `job`. Raises SiteError if it is unknown or over."""
    site = scheduler.site
    wanted = scheduler.current(shell.environment) if site.job == "current" else site.job
    if not wanted:
        advice = f"Start it inside one, or write {site.name}@JOB with a job's number."
        raise SiteError(f"{site.name}: there is no current job, as benchyard is not running in one. {advice}")
    found: list[Job] = await scheduler.look_up(shell, [wanted])
    advice = "Name a job that you hold, or ask for `nodes` instead."
    if not found:
        raise SiteError(f"{site.name}: the scheduler knows no job {wanted}. {advice}")
    if found[0].state == "ended":
        raise SiteError(f"{site.name}: {found[0]}. {advice}")
    return found[0]


class Reservation:
    """`job` is the id, once there is one. `ended` says how the job was lost to us. Always call `close`.

    `choice` is how the user named the site. `nodes` and `walltime_s` replace the site's own.
    """

    def __init__(self, site: Site, choice: str, nodes: int | None, walltime_s: float | None) -> None:
        if site.makes_pods:
            raise InputError(f'the site "{site.name}" makes pods only for the runs of a campaign. Use `kubectl run`.')
        self.site = site
        self.front = batch.targets(site)[0]
        self._choice = choice
        self.job: str | None = None
        self.ended: str | None = None
        least, most = (nodes, nodes) if nodes else site.nodes or (1, 1)
        asked = scheduler_site(site).with_settings(nodes=NodeRange(least, most), walltime=walltime_s or site.walltime)
        self._request = shapes.shape_of(asked, Resources()).request
        self._scheduler = registry.of(site)
        self._name = f"benchyard-hold-{os.urandom(5).hex()}"
        self._relay: Relay | None = None
        self._folder: str | None = None
        self._submitting: asyncio.Task[None] | None = None
        self._in_doubt = False  # whether a job may bear our name that we know nothing of
        self._inquiry: asyncio.Task[None] | None = None
        self._entries = asyncio.Semaphore(_ENTRIES)
        self._began = time.monotonic()
        self._said = (0, "")
        self._shell: FrontEnd
        self._running: Job

    async def obtain(self) -> list[str]:
        """Wait until the job runs, and return its hosts."""
        self._relay = await health.connect(self.front)
        self._shell = await FrontEnd.open(self._relay, self.front.host)
        if self.site.job:
            self.job = (await self._answered(lambda: named_job(self._scheduler, self._shell))).id
        else:
            await self._submit(await self._submission())
        self._running = await self._started()
        if not self.site.deploy:
            return list(self._running.hosts)
        return list(await self._scheduler.deploy(self._shell, self._running))

    async def _submission(self) -> Submission:
        try:
            area = await self._shell.relay.ask("area", root=self.front.root, need_room=True)
            folder = self._folder = f"{area['area']}/reservations/{self._name}"
            held = _HELD.format(
                alive=shlex.quote(f"{folder}/{HEARTBEAT}"), patience_s=max(2, int(self.site.lost_after))
            )
            script, every_s = (_KEPT, None) if self.site.keep else (held, min(10, self.site.lost_after / 5))
            await self._lifeline("lay", folder=folder, script=script, every_s=every_s)
        except RemoteError as error:
            raise health.unusable(self.front, error) from None
        return Submission(self._name, self._request, f"{folder}/{HOLD_SCRIPT}", folder)

    async def _submit(self, submission: Submission) -> None:
        async def submit() -> None:
            try:
                await self._own((await self._scheduler.submit(self._shell, submission, {}))[0])
            except SchedulerUnreachableError:
                self._in_doubt = True
                raise

        pauses = self._pauses()
        heard = time.monotonic()
        refusals = Refusals(self._scheduler.new, self._shell)
        while not self.job:
            try:
                # Shielded, so that after Ctrl-C we still learn which job to cancel.
                self._submitting = asyncio.create_task(submit())
                await asyncio.shield(self._submitting)
            except QueueFullError as error:
                heard = time.monotonic()
                await self._bear_refusal(refusals, str(error))
                await asyncio.sleep(next(pauses))
            except (SubmitRejectedError, TooBigError) as error:
                raise SiteError(f"{self.site.name}: the job is refused: {error}") from None
            except SchedulerUnreachableError as error:
                self._bear_silence(error, heard)
                await asyncio.sleep(next(pauses))
                if found := await self._answered(lambda: self._scheduler.poll(self._shell, self._name)):
                    await self._own(found[0].id)

    async def _bear_refusal(self, refusals: Refusals, refusal: str) -> None:
        try:
            await self._answered(lambda: refusals.add(refusal, self._request))
            refusals.check_deadline()
        except SubmitRejectedError as error:
            raise SiteError(f"{self.site.name}: {error}") from None
        self._say(f"waiting to submit: {refusal}")

    async def _own(self, job: str) -> None:
        self.job = job
        if not self.site.keep:
            notary = _Notary(self._shell.relay, self._shell.host, self._shell.user, self._shell.environment)
            with contextlib.suppress(SiteError):
                await self._scheduler.cancel(notary, [job])
                await self._lifeline("bequeath", commands=notary.commands)

    async def _started(self) -> Job:
        misses = 0
        pauses = self._pauses()
        while True:
            job = await self._answered(self._look if self.site.job else self._look_by_name)
            misses = 0 if job else misses + 1
            if misses == _MOST_MISSES:
                self.ended = f"job {self.job} has vanished before it began. Reserve again."
            elif job and job.state == "running" and job.hosts:
                return job
            elif job and job.elsewhere:
                self.ended = f"{job}, where it cannot be entered. Name one as the site's `cluster`."
            elif job and job.state == "ended":
                self.ended = self._ended_early(job)
            elif job and job.hopeless:
                advice = "Check the site's `nodes`, `walltime`, `queue` and `account`"
                self.ended = f"job {job.id} can never start: {job.reason.rstrip('.')}. {advice}."
            elif job and time.monotonic() - self._began > self.site.start_within:
                self.ended = not_started(job, self.site.start_within)
            elif job:
                self._say(f"{job}.")
            if self.ended:
                raise SiteError(f"{self.site.name}: {self.ended}")
            await asyncio.sleep(next(pauses))

    def _ended_early(self, job: Job) -> str:
        text = f"{job} before it could be used."
        if not self._folder or job.verdict not in ("done", "failed", "unknown"):
            return text
        return f"{text} Its nodes must see {os.path.dirname(self._folder)}: if they do not, set a shared `root`."

    async def _look(self) -> Job | None:
        assert self.job
        return next(iter(await self._scheduler.look_up(self._shell, [self.job])), None)

    async def _look_by_name(self) -> Job | None:
        """A submission that seemed lost may land late, and its job would take the nodes that ours waits for."""
        jobs = await self._by_name()
        if twins := jobs.keys() - {self.job}:
            await self._scheduler.cancel(self._shell, twins)
        return jobs.get(str(self.job)) or await self._look()

    async def _by_name(self) -> dict[str, Job]:
        return {job.id: job for job in await self._scheduler.poll(self._shell, self._name) if job.state != "ended"}

    async def _answered(self, query: Callable[[], Awaitable[T]]) -> T:
        pauses = self._pauses()
        heard = time.monotonic()
        while True:
            try:
                return await query()
            except SchedulerUnreachableError as error:
                self._bear_silence(error, heard)
            await asyncio.sleep(next(pauses))

    def _bear_silence(self, error: SchedulerUnreachableError, heard: float) -> None:
        """A place in the queue is not given up for silence."""
        if not self.job and time.monotonic() - heard > self.site.lost_after:
            raise SiteError(f"{self.site.name}: giving up on the scheduler: {error}") from None
        self._say(f"waiting for the scheduler to answer: {error}")

    def _pauses(self) -> Iterator[float]:
        pause_s = 1.0
        while True:
            yield min(pause_s, self.site.poll)
            pause_s = min(pause_s * 1.5, self.site.poll)

    def _say(self, text: str) -> None:
        """A long wait becomes a warning, as Python shows nothing less to a script that has not set up logging."""
        level = logging.WARNING if time.monotonic() - self._began > _LONG_WAIT_S else logging.INFO
        if self._said != (level, text):
            self._said = level, text
            log.log(level, f"{self.site.name}: {text}")

    async def _lifeline(self, function: str, **arguments: Any) -> None:
        await self._shell.relay.ask("lifeline", function=function, arguments=arguments)

    async def connect(self, host: str) -> Relay:
        words = tunnel.in_folder(self.site, self._scheduler.enter(self._running, host, self._shell.environment))
        async with self._entries:
            try:
                return await tunnel.connect(self._shell.relay, words, host, self.site.python)
            except ConnectionLostError as error:
                if not error.said:
                    raise
            await asyncio.sleep(1)  # a job counts as running while its hosts are still being prepared
            return await tunnel.connect(self._shell.relay, words, host, self.site.python)

    async def watch(self) -> None:
        """Return once `ended` is set. Not every scheduler ends what we started on a job's hosts."""
        deadline = time.monotonic() + (self._running.left_s or float("inf"))
        while not self.ended:
            await asyncio.sleep(min(self.site.poll, max(5, abs(deadline - time.monotonic()))))
            with contextlib.suppress(SiteError):
                await self._note_end()

    async def explain_loss(self) -> str | None:
        """After a host was lost: `ended`, if that was why. Hosts that are lost together share the queries."""

        async def inquire() -> None:
            with contextlib.suppress(SiteError):
                for pause_s in _SETTLING_S:
                    await asyncio.sleep(pause_s)
                    if await self._note_end():
                        return

        if not self.ended:
            if not self._inquiry or self._inquiry.done():
                self._inquiry = asyncio.create_task(inquire())
            await asyncio.shield(self._inquiry)
        return self.ended

    async def _note_end(self) -> bool:
        job = await self._look()
        if job and job.state in ("running", "suspended"):
            return False
        if job and job.state == "waiting":
            said = f"job {job.id} was put back in the queue"
        else:
            said = str(job) if job else f"job {self.job} has ended"
        advice = "Reserve again, for longer." if job and job.verdict == "timeout" else "Reserve again."
        self.ended = self.ended or f"{said}. {advice}"
        return True

    async def close(self) -> None:
        """Raises nothing. If it fails or is cut short, the relay cancels the job as it leaves."""
        if not self._relay:
            return
        try:
            async with asyncio.timeout(_CLOSE_LIMIT_S):
                await self._give_back()
        except (SiteError, TimeoutError) as error:
            why = str(error).rstrip(".") or "the scheduler does not answer"
            log.warning(f"{self.site.name}: job {self.job or self._name} may still be there: {why}. Check the queue.")
        finally:
            for task in filter(None, (self._submitting, self._inquiry)):
                task.cancel()
            await self._relay.close()

    async def _give_back(self) -> None:
        if not self._folder:
            return
        if self._submitting:
            await asyncio.gather(self._submitting, return_exceptions=True)
        if self.site.keep and self.job and not self.ended:
            advice = f"Use it again with `--site {self._choice}@{self.job}`."
            log.warning(f"{self.site.name}: job {self.job} is kept until its wall time is over. {advice}")
            return
        cancelled = {self.job} if self.job else set()
        await self._scheduler.cancel(self._shell, cancelled)
        await self._lifeline("bequeath", commands=[])
        # The folder must outlast the job: LSF would send its report by mail instead.
        for pause_s in _SETTLING_S if self.job or self._in_doubt else ():
            if not (left := await self._by_name()):
                break
            await self._scheduler.cancel(self._shell, left.keys() - cancelled)
            cancelled |= left.keys()
            await asyncio.sleep(pause_s)
        await self._shell.relay.ask("remove", paths=[self._folder])


class _Notary(FrontEnd):
    """Takes down the commands that it is given, and runs none."""

    def __init__(self, relay: Relay, host: str, user: str, environment: dict[str, str]) -> None:
        super().__init__(relay, host, user, environment)
        self.commands: list[tuple[Sequence[str], Mapping[str, str | None]]] = []

    async def run(self, argv: Sequence[str], *, env: Mapping[str, str | None] | None = None, **_: Any) -> CommandResult:
        self.commands.append((argv, env or {}))
        return CommandResult(0, "", "")
