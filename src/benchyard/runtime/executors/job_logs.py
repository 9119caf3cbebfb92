"""The listening half of a lease on a scheduler: from the jobs' logs and the scheduler's verdicts to results."""

import asyncio
import logging
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from benchyard.agent.protocol import folders
from benchyard.agent.protocol.wire import Message, encode
from benchyard.control.events import OrdersRefused, Started
from benchyard.errors import SiteError
from benchyard.model.plan import Resources
from benchyard.model.records import Attempt
from benchyard.providers import batch
from benchyard.providers.base import SubmitRejectedError
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs import shapes
from benchyard.providers.jobs.old_client import JobClient
from benchyard.providers.jobs.old_tracker import JobEnd, JobTracker, Key, OrderQueue, RunnerLog
from benchyard.runtime import job_ends, multi_node
from benchyard.runtime.executors.lease import Tenancy
from benchyard.runtime.outcomes import AgentEvent, reports
from benchyard.text.units import roughly
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

if TYPE_CHECKING:
    from benchyard.runtime.connection import HostConnection

log = logging.getLogger("benchyard")

_MOST_STEP_S = 10.0
_FILE_LAG_S = 120.0
_AT_A_TIME = 200  # results, so that a night's backlog holds nothing else up
_GOOD_REASONS = ("idle", "stop", "time")
_MOST_DUDS = {False: 3, True: 10}  # in a row, before and after any job has done some work


class Lookout(Tenancy):
    """`_arrived` has reports whose files are not yet seen whole, and `_litter` the logs and outputs that may go."""

    _clerk: JobClient
    _shell: FrontEnd

    def __init__(self, keeper: "HostConnection", relay: Relay) -> None:
        super().__init__(keeper, relay)
        site = keeper.site or batch.site_of(self._session.journal_state.leases[self._lease].site, keeper.target)
        self._job_kinds = shapes.JobShapes(site, self._session.controller.plan)
        self._site = self._job_kinds.site
        self._packed = site.packed
        self._jobs = JobTracker(site)
        self._hiring = bool(keeper.site)
        self._stopping = asyncio.Event()
        self._first_look = asyncio.Event()
        self._arrived: list[tuple[AgentEvent, float]] = []
        self._heard: set[RunnerLog] = set()
        self._litter: tuple[list[str], list[str]] = [], []
        self._longest_s: dict[str, float] = {}
        self._looked_at = time.monotonic()
        self._duds = 0
        self._opened = False
        self._concluding = False
        self._worked = False
        self._warned_of_sharing = False
        self._last_wait_s: float | None = None

    async def yard(self, method: str, *arguments: Any, data: bytes = b"") -> Any:
        return await self.relay.ask(
            "yard", data, lease=self._lease, root=self._root, method=method, arguments=arguments
        )

    def _append(self, lane: str, messages: Iterable[Message]) -> None:
        data = b"".join(map(encode, messages))
        self.relay.tell("yard", data, lease=self._lease, root=self._root, method="append", arguments=[lane])

    def say(self, word: Message) -> None:
        self._append("", [word])

    async def caught_up(self, settled: bool = False) -> None:
        """With `settled`, also acts on all that is known."""
        heard = asyncio.Event()
        self.relay.inbox.put_nowait(({"lease": self._lease, "heard": heard, "settle": settled}, b""))
        await heard.wait()

    def stop(self) -> None:
        self._pause()
        if self._keeper.detached:
            return
        if self._opened and not self._stopping.is_set():
            self.say({"do": "stop"})
        self._stopping.set()

    def _fault(self, error: Exception) -> None:
        """In a pool, the other sites go on."""
        if isinstance(error, RemoteError):
            error = self._keeper.refusal(error)
        elif isinstance(error, SubmitRejectedError):
            error = SiteError(f"{self._site.label}: {str(error).rstrip('.')}.")
        if isinstance(error, SiteError) and (self._site.member or not self._keeper.site):
            self._keeper.retire(f"{error} The pool goes on without it." if self._site.member else str(error))
        else:
            self._session.fail(error)
        self.stop()

    def _resources(self, run_id: str) -> Resources | None:
        run = self._session.controller.run(run_id)
        plan = self._session.controller.plan
        return plan.settings_of(plan.points[run.point]).resources if run else None

    async def _revoke(self, lane: OrderQueue, keys: Iterable[Key]) -> list[Key]:
        claims = {lane.waiting[key][0]: key for key in keys}
        revoked = [claims[claim] for claim in await self.yard("revoke", lane.name, list(claims))] if claims else []
        for key in revoked:
            lane.waiting.pop(key, None)
        return revoked

    async def _follow(self) -> None:
        while frame := await self.relay.inbox.get():
            message, data = frame
            if message.get("lease") != self._lease:
                continue
            try:
                if "fault" in message:
                    raise RemoteError(message)
                if "log" in message:
                    self._hear(self._jobs.shift(message["log"]), reports(data))
                if "looked" in message:
                    self._keep_time()
                if "looked" in message or message.get("settle"):
                    await self._settle()
            except ConnectionLostError:
                raise
            except Exception as error:
                self._fault(error)
            if "looked" in message:
                self._first_look.set()
            if "heard" in message:
                message["heard"].set()
        raise self.relay.dropped()

    def _keep_time(self) -> None:
        before = self._looked_at
        self._looked_at = time.monotonic()
        self._jobs.now += min(self._looked_at - before, _MOST_STEP_S)
        while self._heard:
            self._heard.pop().heard_at = self._jobs.now

    def _hear(self, shift: RunnerLog, events: list[AgentEvent]) -> None:
        jobs = self._jobs
        session = self._session
        self._heard.add(shift)
        over = {event.id for event in events if event.kind == "ended" and self._packed}
        for event in events:
            key = (event.id, event.n)
            attempt = self._attempt(event)
            if event.kind == "began" and (waiting := jobs.lane(shift.lane).waiting.get(key)):
                self._last_wait_s = jobs.now - waiting[1]
                self._duds = 0
                self._worked = True
            jobs.hear(shift, event)
            if event.kind == "hello":
                self._clerk.entered()
            elif event.kind == "host":
                session.meet(event.hosts[0], event.facts)
            elif event.kind == "missing" and self._site.reserves:
                log.warning(f"{self._site.label}: in job {shift.job}, {event.detail}.")
            elif event.kind == "left" and (event.cause not in ("done", *_GOOD_REASONS) or jobs.only_verdicts_remain()):
                self._clerk.stir()
            elif attempt and event.kind == "began":
                shift.open[key] = event.fresh
                self._mind_the_sharing(shift, event)
                if event.id not in over:
                    session.tell(Started(event.id, event.time, event.hosts, shift.job))
            elif attempt and event.kind == "unfit":
                shift.open.pop(key, None)
                session.tell(OrdersRefused(self._lease, [key], event.detail or ""))
            elif attempt and event.kind == "paused":
                advice = f"which its times include. `run --rerun {attempt.id}` measures it again"
                log.warning(f"{self._site.label}: a run was suspended for about {roughly(event.time)}, {advice}.")
            elif attempt and event.kind == "cold":
                session.warn_of_warmup(attempt, event.detail)
            elif attempt and event.kind == "ended":
                self._hear_of_end(shift, event)

    def _mind_the_sharing(self, shift: RunnerLog, began: AgentEvent) -> None:
        """Said once, and only to a user who has not spoken of CPUs or slots."""
        resources = None if self._warned_of_sharing or self._site.slots != 1 else self._resources(began.id)
        if resources and not resources.cpus and not resources.exclusive:
            others = (other for other in self._jobs.shifts.values() if other is not shift and not other.left)
            if any(began.hosts[0] in other.hosts and other.open for other in others):
                self._warned_of_sharing = True
                advice = "For steadier timings set `resources: {exclusive: true}`, or if that is fine, `{cpus: 1}`."
                log.warning(f"{self._site.label}: the scheduler has put several runs on {began.hosts[0]}. {advice}")

    def _hear_of_end(self, shift: RunnerLog, event: AgentEvent) -> None:
        report = multi_node.merge(event.parts, event.hosts) if event.parts else event
        key = (event.id, event.n)
        report.hosts = event.hosts
        report.sizes = event.sizes
        report.interrupted = event.interrupted
        report.job = shift.job
        if report.cause == "full" and not self._first_look.is_set():
            report.cause = "cancelled"  # that was before our time, and room may have been made since
        if report.interrupted or not self._packed:
            shift.held[key] = report
            return
        shift.open.pop(key, None)
        self._arrived.append((report, self._jobs.now))
        run = self._session.controller.run(report.id)
        plan = self._session.controller.plan
        took_s = (report.ended or 0) - (report.started or 0)
        task = plan.tasks[plan.points[run.point].task].name if run else ""
        # Later jobs should know this too, but not hear of every run.
        if took_s > max(1.0, 1.2 * self._longest_s.get(task, 0)):
            self._longest_s[task] = took_s
            self.say({"do": "pace", "kind": task, "took_s": took_s})

    async def _settle(self) -> None:
        self._concluding = True
        try:
            for ending in list(self._jobs.due()):
                try:
                    await (self._end_shift(ending, ending.shift) if ending.shift else self._end_job(ending))
                except SubmitRejectedError as error:  # the other jobs' results must still be taken in
                    self._fault(error)
            await self._conclude()
        finally:
            self._concluding = False

    @property
    def _all_concluded(self) -> bool:
        return not self._arrived and not self._concluding

    async def _end_shift(self, ending: JobEnd, shift: RunnerLog) -> None:
        lane = self._jobs.lane(shift.lane)
        left = shift.left
        if not left and lane.waiting:
            # It may have claimed orders in its last moment.
            claims = {claim: key for key, (claim, _) in lane.waiting.items()}
            for claim, owner in (await self.yard("owners", lane.name, list(claims))).items():
                if owner == shift.log and lane.waiting.pop(claims[claim], None):
                    shift.open[claims[claim]] = False
        for key in shift.open:
            if attempt := self._attempt(AgentEvent("", *key)):
                report = job_ends.judge(ending, key, packed=self._packed, checkpoint=self._session.checkpoints(attempt))
                if report.cause == "lost" and self._stopping.is_set() and ending.job.verdict == "unknown":
                    report.cause = "cancelled"
                    report.detail = "cancelled"
                self._arrived.append((report, self._jobs.now))
        if left and left.cause == "time" and self._site.job and self._hiring:
            raise SubmitRejectedError(f"job {shift.job} has too little time left for the remaining runs")
        excused = ending.dismissed or ending.job.verdict in ("preempted", "cancelled")
        if lane.waiting and not (shift.worked or shift.open or excused or (left and left.cause in _GOOD_REASONS)):
            await self._count_dud(ending, left.detail if left else None)

    async def _end_job(self, ending: JobEnd) -> None:
        job = ending.job
        if (ending.dismissed and ending.spoke) or self._site.job:
            pass
        elif job.verdict == "cancelled" and not ending.dismissed and self._hiring:
            await self._accept_cancellation(ending)
        elif job.verdict == "oom" and self._packed:
            log.warning(f"{self._site.label}: {job_ends.in_words(ending)}. A run that passed may have lost a process.")
        elif not ending.spoke and job.verdict != "preempted" and (job.hosts or job.elsewhere or not ending.dismissed):
            await self._count_dud(ending, None)
        self._litter[0].extend(ending.logs)
        self._litter[1].append(self._clerk.scheduler.output(self._clerk.scripts.output, job.id))

    async def _accept_cancellation(self, ending: JobEnd) -> None:
        """Someone has cancelled a job of ours. To submit another would be to fight them."""
        lane = self._jobs.lane(ending.lane)
        if self._packed:
            if not self._jobs.allow_one_fewer():
                self._clerk.over = f"{job_ends.in_words(ending)}, and no other is left. Run again to resume"
        elif not ending.spent and lane.waiting:
            for key in await self._revoke(lane, [next(reversed(lane.waiting))]):
                report = AgentEvent("ended", *key, cause="cancelled", detail=job_ends.in_words(ending), dropped=True)
                self._arrived.append((report, 0))

    async def _count_dud(self, ending: JobEnd, said: str | None) -> None:
        """A job that did nothing. Nodes that cannot work here would otherwise be sent jobs without end."""
        self._duds += 1
        self._clerk.hold_back(min(self._duds, 20))
        if self._duds < _MOST_DUDS[self._worked] or not self._hiring:
            return
        output = self._clerk.scripts.output
        path = (
            self._clerk.scripts.entered_output
            if self._site.job
            else self._clerk.scheduler.output(output, ending.job.id)
        )
        printed = (await self._shell.read([path], 1 << 14)).get(path)
        where = f", on {ending.job.hosts[0]}" if ending.job.hosts else ""
        problem = f"jobs end without doing any work. The last{where}: {job_ends.in_words(ending)}"
        if printed and printed.strip():
            problem += f". It printed: {folders.last_words(printed).rstrip('.')}"
        if not said:
            problem += f". Check that the nodes have Python and can write to {self._root}, or set the site's `root`"
        if not any(shift.open for shift in self._jobs.shifts.values()):
            raise SubmitRejectedError(problem)
        if self._duds == _MOST_DUDS[True]:
            log.warning(f"{self._site.label}: {problem}.")

    async def _conclude(self) -> None:
        """Results count once their files can be seen whole from the front end."""
        arrived = [(report, attempt, at) for report, at in self._arrived if (attempt := self._attempt(report))]
        arrived, self._arrived = arrived[:_AT_A_TIME], [(report, at) for report, _, at in arrived[_AT_A_TIME:]]
        expected = {attempt.dir: report.sizes for report, attempt, _ in arrived if report.sizes}
        lagging = set(await self.yard("lagging", expected)) if expected else ()
        ready: list[tuple[AgentEvent, Attempt]] = []
        for report, attempt, since in arrived:
            if attempt.dir in lagging:
                if self._jobs.now - since < min(_FILE_LAG_S, self._site.lost_after) and not self._session.forced:
                    self._arrived.append((report, since))
                    continue
                report.cause = "lost"
                report.detail = f"its files did not show whole on {self._host}"
            if not report.ended:  # no agent has closed its folder, or masked its logs
                report.kept = await self._inspect(attempt) is not None
                report.started = self._session.journal_state.began.get(attempt.id)
            ready.append((report, attempt))
        await self._collect_all([report for report, _ in ready])
        for report, attempt in ready:
            if report.cause == "full":
                report.cause = "cancelled"
                self._fault(RemoteError({"fault": f"the disk of {self._root} is full", "kind": "full"}))
            await self._on_ended(attempt, report)
        if ready and self._arrived:
            self.relay.inbox.put_nowait(({"lease": self._lease, "settle": True}, b""))
