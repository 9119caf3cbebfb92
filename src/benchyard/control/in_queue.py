"""A lease on a scheduler: orders go into lanes on the shared disk, and the jobs' logs come back."""

import asyncio
import collections
import contextlib
import logging
import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from benchyard.agent import folders
from benchyard.agent.wire import Message, encode
from benchyard.campaign.sites import Site
from benchyard.control import gang, verdicts
from benchyard.control.clerk import Clerk
from benchyard.control.events import Joined, Refused, Started
from benchyard.control.jobs import Ending, Jobs, Key, Lane, Shift
from benchyard.control.outcomes import Report, reports
from benchyard.control.tenancy import Tenancy
from benchyard.errors import SiteError
from benchyard.plan import Demand
from benchyard.providers import jobscripts
from benchyard.providers.relay import DroppedError, RefusedError, Relay, shipped
from benchyard.providers.schedulers.base import RejectedError, SilentError
from benchyard.providers.shell import Shell
from benchyard.store.records import Submitted, Ticket

if TYPE_CHECKING:
    from benchyard.control.keeper import Keeper

log = logging.getLogger("benchyard")

_TURN_S = 0.1
_CHORES_EVERY_S = 1.0
_MOST_STEP_S = 10.0
_MOST_MIRRORED = 20
_FILE_LAG_S = 120.0
_IN_FLIGHT_S = 120.0  # how long after its record a killed controller's submission may still arrive
_MOST_DUDS = {False: 3, True: 10}  # in a row, before and after any job has done some work
_RECALL_AFTER_S = 5.0
_TEARDOWN_S, _LEAVING_S = 20.0, 15.0


class BatchTenancy(Tenancy):
    """All that it knows is in the journal, on the shared disk or with the scheduler, so each connection starts anew."""

    def __init__(self, keeper: "Keeper", relay: Relay) -> None:
        super().__init__(keeper, relay)
        target = keeper.target
        leased = self._session.history.leases[self._lease]
        self._site = site = keeper.site or Site(leased.site, target.provider, cluster=target.cluster, job=target.job)
        self._packed = jobscripts.is_packed(site)
        lasting, most = bool(site.job or site.keep), jobscripts.most_jobs(site)
        self._jobs = Jobs(packed=self._packed, lasting=lasting, most=most, lost_after_s=site.lost_after)
        self._hiring = bool(keeper.site)
        self._stopping = asyncio.Event()
        self._arrived: list[tuple[Report, float]] = []
        self._heard: set[Shift] = set()
        self._litter: tuple[list[str], list[str]] = [], []
        self._longest_s: dict[str, float] = {}
        self._looked_at = time.monotonic()
        self._duds = 0
        self._worked = False
        self._last_wait_s: float | None = None
        self._recall_after_s = _RECALL_AFTER_S

    async def yard(self, method: str, *arguments: Any, data: bytes = b"") -> Any:
        return await self.relay.ask(
            "yard", data, lease=self._lease, root=self._root, method=method, arguments=arguments
        )

    def _append(self, lane: str, messages: Iterable[Message]) -> None:
        data = b"".join(map(encode, messages))
        self.relay.tell("yard", data, lease=self._lease, root=self._root, method="append", arguments=[lane])

    def say(self, word: Message) -> None:
        self._append("", [word])

    def intend(self, record: Submitted) -> bool:
        return self._session.record(record)

    async def caught_up(self, settled: bool = False) -> None:
        """With `settled`, also acts on all that is known."""
        heard = asyncio.Event()
        self.relay.inbox.put_nowait(({"lease": self._lease, "heard": heard, "settle": settled}, b""))
        await heard.wait()

    def stop(self) -> None:
        self._pause()
        self._stopping.set()

    def has_room(self, waited_s: float) -> bool:
        lanes, last_s = self._jobs.lanes.values(), self._last_wait_s
        return self.joined and not any(lane.waiting for lane in lanes) and (last_s is None or last_s < waited_s / 2)

    async def serve(self) -> str:
        session, site = self._session, self._site
        shell = await Shell.open(self.relay, self._host)
        self._clerk = Clerk(self, site, self._jobs, shell, self._root, self._lease, session.secrets)
        self._shell, self._clerk.clock_offset_s = shell, self._facts["clock_offset_s"]
        found = await self.yard("open", data=shipped(compiled=False))
        held = self._adopt(found["orders"])
        self._first_look = asyncio.Event()
        tasks = [asyncio.create_task(self._follow()), asyncio.create_task(self._manage(held, found["stopped"]))]
        sender = asyncio.create_task(self._send_orders())
        try:
            for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                task.result()
        finally:
            self._pause()
            for task in (*tasks, sender):
                task.cancel()
        await self._release(lambda: self.yard("release"))
        session.folder.note_jobs(self._lease, None)
        return "its jobs were stopped"

    def _adopt(self, orders: list[tuple[str, str, str | None]]) -> list[Key]:
        jobs, held = self._jobs, []
        for record in self._session.history.submissions.get(self._lease, ()):
            jobs.submitted(record, None if time.time() - record.time < _IN_FLIGHT_S else ())
        for lane, claim, owner in orders:
            run_id, n, _ = claim.split(".")
            if self._ticket(Report("", run_id, int(n))):
                held.append(key := (run_id, int(n)))
                if owner:
                    jobs.shift(owner).open[key] = False
                else:
                    jobs.lane(lane).waiting[key] = claim, 0.0
        return held

    async def _manage(self, held: list[Key], stopped: bool) -> None:
        """A fault of the site's ends the work in order. Only the loss of the connection leaves the jobs alone."""
        await self._first_look.wait()
        working = asyncio.create_task(self._work(held))
        stopping = asyncio.create_task(self._stopping.wait())
        try:
            if stopped or self._session.closing or self._keeper.retired:
                self.stop()
            await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
            self._hiring = False
            # A submission under way is seen through, so that its jobs can be cancelled.
            while not working.done() and not self._session.forced:
                await asyncio.wait([working], timeout=_TURN_S)
            if working.done():
                working.result()
        except DroppedError:
            raise
        except Exception as error:
            self._fault(error)
        finally:
            working.cancel()
            stopping.cancel()
        self.stop()
        await self._wind_up()

    def _fault(self, error: Exception) -> None:
        """In a pool, the other sites go on."""
        if isinstance(error, RefusedError):
            error = self._keeper.refusal(error)
        elif isinstance(error, RejectedError):
            error = SiteError(f"{self._site.label}: {str(error).rstrip('.')}.")
        if isinstance(error, SiteError) and (self._site.member or not self._keeper.site):
            self._keeper.retire(str(error))
        else:
            self._session.fail(error)
        self.stop()

    async def _work(self, held: list[Key]) -> None:
        clerk, session, chores_at = self._clerk, self._session, 0.0
        if self._stopping.is_set():
            return
        if self._site.job == "current" and not clerk.attached:
            raise RejectedError(f"this is no job of {self._site.provider}. Run inside one, or give `job` a number")
        if not self._new or clerk.attached:
            with contextlib.suppress(SilentError):
                await clerk.poll()
        self._join(await self._still_good(held))
        while not self._stopping.is_set() and (self._hiring or session.controller.tickets(self._lease)):
            await clerk.turn(self._hiring)
            if time.monotonic() - chores_at > _CHORES_EVERY_S:
                await self._do_chores()
                chores_at = time.monotonic()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), _TURN_S)

    async def _still_good(self, held: list[Key]) -> list[Key]:
        """Orders that wait for a kind of job that their runs no longer ask for are taken back."""
        stale: set[Key] = set()
        for lane in list(self._jobs.lanes.values()):
            kinds = {key: self._kind(key[0]) for key in lane.waiting}
            good = {key: kind for key, kind in kinds.items() if self._hiring and kind and kind.lane == lane.name}
            lane.kind = next(iter(good.values()), None)
            stale.update(await self._revoke(lane, kinds.keys() - good.keys()))
        return [key for key in held if key not in stale]

    def _demand(self, run_id: str) -> Demand | None:
        run, plan = self._session.controller.run(run_id), self._session.controller.plan
        return plan.policies[plan.points[run.point].policy].demand if run else None

    def _kind(self, run_id: str) -> jobscripts.Kind | None:
        demand = self._demand(run_id)
        return jobscripts.kind_of(self._site, demand) if demand else None

    async def _revoke(self, lane: Lane, keys: Iterable[Key]) -> list[Key]:
        claims = {lane.waiting[key][0]: key for key in keys}
        revoked = [claims[claim] for claim in await self.yard("revoke", lane.name, list(claims))] if claims else []
        for key in revoked:
            lane.waiting.pop(key, None)
        return revoked

    async def _dispatch(self, orders: list[Message]) -> None:
        jobs, plan = self._jobs, self._session.controller.plan
        batches: dict[Lane, list[Message]] = collections.defaultdict(list)
        lanes: dict[int, Lane] = {}
        for order in orders:
            key, run = (order["id"], order["n"]), self._session.controller.run(order["id"])
            if order["do"] == "cancel" or not run:
                continue
            point = plan.points[run.point]
            demand = plan.policies[point.policy].demand
            if point.policy not in lanes:
                kind = jobscripts.kind_of(self._site, demand)
                lanes[point.policy] = jobs.lane(kind.lane)
                if not lanes[point.policy].kind:
                    await self.yard("write", kind.lane, {})
                lanes[point.policy].kind = kind
            order.update(claim=f"{key[0]}.{key[1]}.{os.urandom(3).hex()}", nodes=demand.nodes)
            order["kinds"] = [point.digest, plan.tasks[point.task].name]
            if "warmup" in order:
                order["warmup"].update({name: order[name] for name in ("base", "staged") if name in order})
            batches[lanes[point.policy]].append(order)
        for lane, batch in batches.items():
            self._append(lane.name, batch)
            lane.waiting.update({(order["id"], order["n"]): (order["claim"], jobs.now) for order in batch})
        for order in (order for order in orders if order["do"] == "cancel"):
            key = order["id"], order["n"]
            self.say(order)
            for lane in [lane for lane in jobs.lanes.values() if key in lane.waiting]:
                self._arrived += [
                    (Report("ended", *key, cause="cancelled"), 0) for key in await self._revoke(lane, [key])
                ]

    async def too_big(self, lane: Lane, reason: str) -> None:
        """Runs that ask for too much are skipped. If it is the site's own request, no run could do better."""
        if self._site.reserves or any(self._demand(run_id) == Demand() for run_id, _ in lane.waiting):
            raise RejectedError(reason)
        self._session.tell(Refused(self._lease, await self._revoke(lane, list(lane.waiting)), reason))

    async def _follow(self) -> None:
        while frame := await self.relay.inbox.get():
            message, data = frame
            if message.get("lease") != self._lease:
                continue
            try:
                if "fault" in message:
                    raise RefusedError(message)
                if "log" in message:
                    self._hear(self._jobs.shift(message["log"]), reports(data))
                if "looked" in message:
                    self._keep_time()
                if "looked" in message or message.get("settle"):
                    await self._settle()
            except DroppedError:
                raise
            except Exception as error:
                self._fault(error)
            if "looked" in message:
                self._first_look.set()
            if "heard" in message:
                message["heard"].set()
        raise self.relay.dropped()

    def _keep_time(self) -> None:
        before, self._looked_at = self._looked_at, time.monotonic()
        self._jobs.now += min(self._looked_at - before, _MOST_STEP_S)
        while self._heard:
            self._heard.pop().heard_at = self._jobs.now

    def _hear(self, shift: Shift, events: list[Report]) -> None:
        jobs, session = self._jobs, self._session
        self._heard.add(shift)
        over = {event.id for event in events if event.kind == "ended" and self._packed}
        for event in events:
            key, ticket = (event.id, event.n), self._ticket(event)
            if event.kind == "began" and (waiting := jobs.lane(shift.lane).waiting.get(key)):
                self._last_wait_s, self._duds, self._worked = jobs.now - waiting[1], 0, True
            jobs.hear(shift, event)
            if event.kind == "hello":
                self._clerk.entered()
            elif event.kind == "host":
                session.meet(event.hosts[0], event.facts)
            elif event.kind == "missing" and self._site.reserves:
                log.warning(f"{self._site.label}: in job {shift.job}, {event.detail}.")
            elif event.kind == "left" and shift.open and (event.cause != "done" or jobs.only_verdicts_remain()):
                self._clerk.stir()
            elif ticket and event.kind == "began":
                shift.open[key] = event.fresh
                if event.id not in over:
                    session.tell(Started(event.id, event.time, event.hosts, shift.job))
            elif ticket and event.kind == "unfit":
                shift.open.pop(key, None)
                session.tell(Refused(self._lease, [key], event.detail or ""))
            elif ticket and event.kind == "cold":
                session.warn_of_warmup(ticket, event.detail)
            elif ticket and event.kind == "ended":
                self._hear_of_end(shift, event)

    def _hear_of_end(self, shift: Shift, event: Report) -> None:
        report, key = gang.merge(event.parts, event.hosts) if event.parts else event, (event.id, event.n)
        report.hosts, report.sizes, report.interrupted, report.job = (
            event.hosts,
            event.sizes,
            event.interrupted,
            shift.job,
        )
        if report.interrupted or not self._packed:
            shift.held[key] = report
            return
        shift.open.pop(key, None)
        self._arrived.append((report, self._jobs.now))
        run, plan = self._session.controller.run(report.id), self._session.controller.plan
        took_s = (report.ended or 0) - (report.started or 0)
        task = plan.tasks[plan.points[run.point].task].name if run else ""
        # Later jobs should know this too, but not hear of every run.
        if took_s > max(1.0, 1.2 * self._longest_s.get(task, 0)):
            self._longest_s[task] = took_s
            self.say({"do": "pace", "kind": task, "took_s": took_s})

    async def _settle(self) -> None:
        for ending in list(self._jobs.due()):
            await (self._end_shift(ending, ending.shift) if ending.shift else self._end_job(ending))
        await self._conclude()

    async def _end_shift(self, ending: Ending, shift: Shift) -> None:
        lane, left = self._jobs.lane(shift.lane), shift.left
        if not left and lane.waiting:
            # It may have claimed orders in its last moment.
            claims = {claim: key for key, (claim, _) in lane.waiting.items()}
            for claim, owner in (await self.yard("owners", lane.name, list(claims))).items():
                if owner == shift.log and lane.waiting.pop(claims[claim], None):
                    shift.open[claims[claim]] = False
        for key in shift.open:
            if ticket := self._ticket(Report("", *key)):
                report = verdicts.judge(ending, key, packed=self._packed, checkpoint=self._session.checkpoints(ticket))
                if report.cause == "lost" and self._stopping.is_set() and ending.job.verdict == "unknown":
                    report.cause = report.detail = "cancelled"
                self._arrived.append((report, self._jobs.now))
        self._litter[0].append(shift.log)
        if left and left.cause == "time" and self._site.job and self._hiring:
            raise RejectedError(f"job {shift.job} has too little time left for the remaining runs")
        if left and left.cause == "fault" and not shift.worked:
            await self._count_dud(ending, left.detail)

    async def _end_job(self, ending: Ending) -> None:
        job = ending.job
        if (ending.dismissed and ending.spoke) or self._site.job:
            pass
        elif job.verdict == "cancelled" and not ending.dismissed and self._hiring:
            await self._accept_cancellation(ending)
        elif job.verdict == "oom" and self._packed:
            log.warning(f"{self._site.label}: {verdicts.in_words(ending)}. A run that passed may have lost a process.")
        elif not ending.spoke and job.verdict != "preempted" and not (ending.dismissed and not job.hosts):
            await self._count_dud(ending, None)
        self._litter[1].append(self._clerk.scheduler.output(self._clerk.scripts.output, job.id))

    async def _accept_cancellation(self, ending: Ending) -> None:
        """Someone has cancelled a job of ours. To submit another would be to fight them."""
        lane = self._jobs.lane(ending.lane)
        if self._packed:
            if not self._jobs.allow_one_fewer():
                raise RejectedError(f"{verdicts.in_words(ending)}, and no other is left. Run again to resume")
        elif not ending.spent and lane.waiting:
            for key in await self._revoke(lane, [next(reversed(lane.waiting))]):
                report = Report("ended", *key, cause="cancelled", detail=verdicts.in_words(ending), dropped=True)
                self._arrived.append((report, 0))

    async def _count_dud(self, ending: Ending, said: str | None) -> None:
        """A job that did nothing. Nodes that cannot work here would otherwise be sent jobs without end."""
        self._duds += 1
        self._clerk.hold_back(min(self._duds, 20))
        if self._duds < _MOST_DUDS[self._worked] or not self._hiring:
            return
        path = self._clerk.scheduler.output(self._clerk.scripts.output, ending.job.id)
        printed = (await self._shell.read([path], 1 << 14)).get(path)
        where = f" on {ending.job.hosts[0]}" if ending.job.hosts else ""
        problem = f"jobs end without doing any work. The last, {verdicts.in_words(ending)}{where}"
        if printed and printed.strip():
            problem += f", printed: {folders.last_words(printed).rstrip('.')}"
        if not said:
            problem += f". Check that the nodes have Python and can write to {self._root}, or set the site's `root`"
        if not any(shift.open for shift in self._jobs.shifts.values()):
            raise RejectedError(problem)
        if self._duds == _MOST_DUDS[True]:
            log.warning(f"{self._site.label}: {problem}.")

    async def _conclude(self) -> None:
        """Results count once their files can be seen whole from the front end."""
        arrived = [(report, ticket, at) for report, at in self._arrived if (ticket := self._ticket(report))]
        self._arrived = []
        expected = {ticket.dir: report.sizes for report, ticket, _ in arrived if report.sizes}
        lagging = set(await self.yard("lagging", expected)) if expected else ()
        ready: list[tuple[Report, Ticket]] = []
        for report, ticket, since in arrived:
            if ticket.dir in lagging:
                if self._jobs.now - since < min(_FILE_LAG_S, self._site.lost_after) and not self._session.forced:
                    self._arrived.append((report, since))
                    continue
                report.cause, report.detail = "lost", f"its files did not show whole on {self._host}"
            if report.cause == "lost" and not report.ended:
                report.kept = await self._inspect(ticket) is not None
                report.started = self._session.history.began.get(ticket.id)
            ready.append((report, ticket))
        await self._collect_all([report for report, _ in ready])
        for report, ticket in ready:
            if report.cause == "full":
                report.cause = "cancelled"
                self._fault(RefusedError({"fault": f"the disk of {self._root} is full", "kind": "full"}))
            await self._on_ended(ticket, report)

    async def _do_chores(self) -> None:
        session, jobs = self._session, self._jobs
        if any(self._litter) and not self._arrived and session.sync():
            litter, self._litter = self._litter, ([], [])
            await self.yard("forget", *litter)
        running = [session.history.open.get(run_id) for shift in jobs.shifts.values() for run_id, _ in shift.open]
        # By turns, since each look is a request to the file server.
        start = int(jobs.now) * _MOST_MIRRORED % (len(running) or 1)
        await self._mirror(filter(None, (running[start:] + running[:start])[:_MOST_MIRRORED]))
        live = [each.job for each in jobs.tracked.values() if each.job.state != "ended" and not each.dismissed]
        session.folder.note_jobs(self._lease, _summary(self._site, live, self._clerk.trouble))
        if self._site.member:
            await self._give_way()

    async def _give_way(self) -> None:
        """In a pool, orders that wait here go to a site that has room."""
        lanes = [lane for lane in self._jobs.lanes.values() if lane.waiting]
        waited_s = max((self._jobs.now - next(iter(lane.waiting.values()))[1] for lane in lanes), default=0)
        if not self.joined or waited_s < self._recall_after_s or not self._session.has_room(self._keeper, waited_s):
            return
        revoked = {key for lane in lanes for key in await self._revoke(lane, list(lane.waiting))}
        held = [key for ticket in self._session.controller.tickets(self._lease) if (key := (ticket.id, ticket.n))]
        held = [key for key in held if key not in revoked]
        assert self._keeper.size
        self._session.tell(Joined(self._lease, None, self._keeper.machine, self._keeper.size, held))
        self._session.sync()
        self._join(held)
        # If they come back, the others cannot hold them.
        self._recall_after_s = 2 * self._recall_after_s if self._outbox.qsize() >= len(revoked) else _RECALL_AFTER_S

    async def _wind_up(self) -> None:
        """Jobs are first told to stop, so that `teardown` runs. Then the scheduler removes whatever is left."""
        jobs, clerk, session = self._jobs, self._clerk, self._session
        self.say({"do": "stop"})
        with contextlib.suppress(SilentError):
            await clerk.dismiss([each for each in self._ours() if each.job.state == "waiting"])
        deadline = time.monotonic() + _TEARDOWN_S
        while jobs.anyone_works() and not session.forced and time.monotonic() < deadline:
            await asyncio.sleep(_TURN_S / 2)
        began, pause_s = time.monotonic(), 0.25
        while True:
            late = session.forced or time.monotonic() - began > _LEAVING_S
            try:
                await clerk.poll()
                ours = self._ours()
                await clerk.dismiss(
                    [each for each in ours if not each.dismissed and (late or not jobs.is_leaving(each))]
                )
                if late or not (ours or jobs.in_doubt):
                    break
            except SilentError as error:
                if late:
                    problem = f"its jobs have been told to stop, but could not be cancelled ({error})"
                    raise SiteError(f"{self._site.label}: {problem}.") from None
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, 2.0)
        for each in jobs.tracked.values():
            if self._site.keep and each.job.state == "running" and not each.dismissed:
                name = self._site.member or self._site.name
                log.info(f"Job {each.job.id} is kept. To use it again: --site {name}@{each.job.id}")
        jobs.end_all()
        await self.caught_up(settled=True)
        while self._arrived:
            await asyncio.sleep(_TURN_S)

    def _ours(self) -> list[Any]:
        """The jobs that must go when we do."""
        found = [each for each in self._jobs.tracked.values() if each.job.state != "ended" and not self._site.job]
        return [each for each in found if not (self._site.keep and each.spoke and not each.spent)]


def _summary(site: Site, live: list[Any], trouble: str | None) -> list[dict[str, Any]]:
    groups: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for job in live:
        groups[job.state, "" if job.state == "running" else job.reason].append(job.id)
    rows = [
        {"site": site.member or site.name, "state": state, "count": len(ids), "ids": ids[:3], "reason": reason or None}
        for (state, reason), ids in groups.items()
    ]
    return rows + [
        {"site": site.member or site.name, "state": "held up", "count": 0, "ids": [], "reason": trouble}
    ] * bool(trouble)
