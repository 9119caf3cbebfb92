"""A lease on a scheduler: orders go into lanes on the shared disk, and the jobs' logs come back."""

import asyncio
import collections
import contextlib
import dataclasses
import logging
import os
import time
from typing import Any

from benchyard.agent.protocol.wire import Message
from benchyard.campaign.sites import Site
from benchyard.control.events import Joined, OrdersRefused
from benchyard.errors import SiteError
from benchyard.model.plan import Resources
from benchyard.model.records import Submitted
from benchyard.providers.base import Job, SchedulerUnreachableError, SubmitRejectedError
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs import scripts as jobscripts
from benchyard.providers.jobs import shapes
from benchyard.providers.jobs.old_client import JobClient
from benchyard.providers.jobs.old_tracker import Key, OrderQueue, TrackedJob
from benchyard.runtime.executors.job_logs import Lookout
from benchyard.runtime.outcomes import AgentEvent
from benchyard.transport.relay import ConnectionLostError, shipped

log = logging.getLogger("benchyard")

_TURN_S = 0.1
_TURN_PER_JOB_S = 1e-4
_CHORES_EVERY_S = 1.0
_MOST_MIRRORED = 20
_IN_FLIGHT_S = 120.0  # how long after its record a killed controller's submission may still arrive
_RECALL_AFTER_S = 5.0
_TEARDOWN_S = 20.0
_LEAVING_S = 15.0
_FORCED_S = 3.0


class QueueExecutor(Lookout):
    """All that it knows is in the journal, on the shared disk or with the scheduler, so each connection starts anew."""

    _recall_after_s = _RECALL_AFTER_S

    def intend(self, record: Submitted) -> bool:
        return self._session.record(record)

    def has_room(self, waited_s: float) -> bool:
        lanes = self._jobs.lanes.values()
        last_s = self._last_wait_s
        return self.joined and not any(lane.waiting for lane in lanes) and (last_s is None or last_s < waited_s / 2)

    async def serve(self) -> str:
        session = self._session
        site = self._site
        shell = await FrontEnd.open(self.relay, self._host)
        scripts = jobscripts.JobScripts(
            site, session.controller.plan.name, self._root, self._lease, session.secrets.keys()
        )
        self._clerk = JobClient(self, self._jobs, shell, scripts, session.secrets)
        self._shell = shell
        self._clerk.clock_offset_s = self._facts["clock_offset_s"]
        found = await self.yard("open", data=shipped(compiled=None))
        held = self._adopt(found["orders"])
        self._opened = True
        if self._stopping.is_set():
            self.say({"do": "stop"})
        tasks = [asyncio.create_task(self._follow()), asyncio.create_task(self._manage(held, found["stopped"]))]
        tasks.append(asyncio.create_task(self._lose_patience()))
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

    async def _lose_patience(self) -> None:
        """After a second Ctrl-C, neither a silent scheduler nor a long copy is waited for. The lease stays."""
        while not self._session.forced:
            await asyncio.sleep(2 * _TURN_S)
        await asyncio.sleep(_FORCED_S)
        raise SiteError(f"{self._site.label}: its jobs have been told to stop, but were not seen to go.")

    def _adopt(self, orders: list[tuple[str, str, str | None]]) -> list[Key]:
        jobs = self._jobs
        held = []
        for record in self._session.journal_state.submissions.get(self._lease, ()):
            jobs.adopt(record, in_flight=time.time() - record.time < _IN_FLIGHT_S)
        for lane, claim, owner in orders:
            run_id, n, _ = claim.split(".")
            if self._attempt(AgentEvent("", run_id, int(n))):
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
        except ConnectionLostError:
            raise
        except Exception as error:
            self._fault(error)
        finally:
            working.cancel()
            stopping.cancel()
        self.stop()
        await self._wind_up()

    async def _work(self, held: list[Key]) -> None:
        clerk = self._clerk
        chores_at = 0.0
        if self._stopping.is_set():
            return
        if self._site.job == "current" and not clerk.attached:
            raise SubmitRejectedError("benchyard is not running in a job. Run inside one, or name a job by its number")
        # A wrong cluster or context should show before anything is submitted, as nothing could be taken back from it.
        if not self._new or clerk.attached or self._site.cluster or self._site.makes_pods:
            with contextlib.suppress(SchedulerUnreachableError):
                await clerk.poll()
        self._join(await self._still_good(held))
        while not self._stopping.is_set() and await self._turn():
            if time.monotonic() - chores_at > _CHORES_EVERY_S:
                await self._do_chores()
                chores_at = time.monotonic()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), max(_TURN_S, len(self._jobs.tracked) * _TURN_PER_JOB_S))

    async def _turn(self) -> bool:
        """Returns whether there is anything left to stay for."""
        await self._clerk.turn(self._hiring)
        return bool(self._hiring or self._session.controller.attempts(self._lease))

    async def _still_good(self, held: list[Key]) -> list[Key]:
        """Orders that wait for a kind of job that their runs no longer ask for are taken back."""
        stale: set[Key] = set()
        for lane in list(self._jobs.lanes.values()):
            kinds = {key: self._kind(key[0]) for key in lane.waiting}
            good = {key: kind for key, kind in kinds.items() if self._hiring and kind and kind.name == lane.name}
            lane.kind = next(iter(good.values()), None)
            stale.update(await self._revoke(lane, kinds.keys() - good.keys()))
        return [key for key in held if key not in stale]

    def _kind(self, run_id: str) -> shapes.JobShape | None:
        run = self._session.controller.run(run_id)
        plan = self._session.controller.plan
        return self._job_kinds.of(plan.settings_of(plan.points[run.point])) if run else None

    async def _dispatch(self, orders: list[Message]) -> None:
        jobs = self._jobs
        plan = self._session.controller.plan
        batches: dict[OrderQueue, list[Message]] = collections.defaultdict(list)
        lanes: dict[int, OrderQueue] = {}
        for order in orders:
            key = (order["id"], order["n"])
            run = self._session.controller.run(order["id"])
            if order["do"] == "cancel" or not run:
                continue
            point = plan.points[run.point]
            resources = plan.settings_of(point).resources
            if point.run_settings not in lanes:
                kind = self._job_kinds.of(plan.settings_of(point))
                lanes[point.run_settings] = jobs.lane(kind.name)
                if not lanes[point.run_settings].kind:
                    await self.yard("write", kind.name, {})
                lanes[point.run_settings].kind = kind
            order.update(claim=f"{key[0]}.{key[1]}.{os.urandom(3).hex()}", nodes=resources.nodes)
            order["kinds"] = [point.digest, plan.tasks[point.task].name]
            if "warmup" in order:
                order["warmup"].update({name: order[name] for name in ("base", "staged") if name in order})
            batches[lanes[point.run_settings]].append(order)
        # Jobs cannot be asked what they hold, so no power cut may take the record of an order that they have.
        for lane, batch in batches.items() if batches and self._session.sync() else ():
            self._append(lane.name, batch)
            lane.waiting.update({(order["id"], order["n"]): (order["claim"], jobs.now) for order in batch})
        for order in (order for order in orders if order["do"] == "cancel"):
            key = order["id"], order["n"]
            self.say(order)
            for lane in [lane for lane in jobs.lanes.values() if key in lane.waiting]:
                self._arrived += [
                    (AgentEvent("ended", *key, cause="cancelled"), 0) for key in await self._revoke(lane, [key])
                ]

    def excuses(self, job: Job) -> bool:
        return False

    async def too_big(self, lane: OrderQueue, reason: str, setup: bool = False) -> None:
        """Runs that ask for too much are skipped. If it is the site's own request, no run could do better."""
        own = shapes.shape_of(self._site, Resources()).request
        asked = lane.kind and dataclasses.replace(lane.kind.request, walltime_s=own.walltime_s)
        if self._site.reserves or asked == own:
            raise SubmitRejectedError(reason)
        self._session.tell(OrdersRefused(self._lease, await self._revoke(lane, list(lane.waiting)), reason))

    async def _do_chores(self) -> None:
        session = self._session
        jobs = self._jobs
        if any(self._litter) and self._all_concluded and session.sync():
            litter = self._litter
            self._litter = ([], [])
            await self.yard("forget", *litter)
        running = [session.journal_state.open.get(run_id) for shift in jobs.shifts.values() for run_id, _ in shift.open]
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
        held = [key for attempt in self._session.controller.attempts(self._lease) if (key := (attempt.id, attempt.n))]
        held = [key for key in held if key not in revoked]
        assert self._keeper.size
        self._session.tell(Joined(self._lease, None, self._keeper.machine, self._keeper.size, held))
        self._session.sync()
        self._join(held)
        # If they come back, the others cannot hold them.
        self._recall_after_s = 2 * self._recall_after_s if self._outbox.qsize() >= len(revoked) else _RECALL_AFTER_S

    async def _wind_up(self) -> None:
        """Jobs are first told to stop, so that `teardown` runs. Then the scheduler removes whatever is left."""
        jobs = self._jobs
        clerk = self._clerk
        session = self._session
        with contextlib.suppress(SchedulerUnreachableError):
            await clerk.dismiss([each for each in self._ours() if each.job.state == "waiting"])
        deadline = time.monotonic() + _TEARDOWN_S
        while jobs.anyone_works() and not session.forced and time.monotonic() < deadline:
            await asyncio.sleep(_TURN_S / 2)
        began = time.monotonic()
        pause_s = 0.25
        while session.journal_state.submissions.get(self._lease) or jobs.shifts:
            late = session.forced or time.monotonic() - began > _LEAVING_S
            try:
                await clerk.dismiss([each for each in self._ours() if session.forced and not each.dismissed])
                await clerk.poll()
                ours = self._ours()
                await clerk.dismiss(
                    [each for each in ours if not each.dismissed and (late or not jobs.is_leaving(each))]
                )
                if late or not (ours or jobs.in_doubt):
                    break
            except SchedulerUnreachableError as error:
                if late:
                    problem = f"its jobs have been told to stop, but could not be cancelled ({error})"
                    raise SiteError(f"{self._site.label}: {problem}.") from None
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, 2.0)
        for each in jobs.tracked.values():
            if self._site.keep and each.job.state == "running" and not each.dismissed:
                log.info(f"Job {each.job.id} is kept. To use it again: --site {self._site.label}@{each.job.id}")
        jobs.end_all()
        await self.caught_up(settled=True)
        while not self._all_concluded:
            await asyncio.sleep(_TURN_S)

    def _ours(self) -> list[TrackedJob]:
        """The jobs that must go when we do."""
        found = [each for each in self._jobs.tracked.values() if each.job.state != "ended" and not self._site.job]
        return [each for each in found if not (self._site.keep and each.spoke and not each.spent)]


def _summary(site: Site, live: list[Job], trouble: str | None) -> list[dict[str, Any]]:
    groups: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for job in live:
        groups[job.state, "" if job.state == "running" else job.reason].append(job.id)
    if trouble:
        groups["held up", trouble] = []
    return [
        {"site": site.label, "state": state, "count": len(ids), "ids": ids[:3], "reason": reason or None}
        for (state, reason), ids in groups.items()
    ]
