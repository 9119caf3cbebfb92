"""Keeps one host in service through dropped links and lost agents: connects, waits, and connects again."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from benchyard import providers
from benchyard.campaign.sites import BATCH_SCHEDULERS, SCHEDULERS, Site
from benchyard.control.events import HostSize, Left
from benchyard.errors import SiteError
from benchyard.model.plan import TIMES
from benchyard.model.records import Released, Target
from benchyard.runtime.executors.direct import DirectExecutor
from benchyard.runtime.executors.lease import Tenancy
from benchyard.runtime.outcomes import AgentEvent
from benchyard.transport import health
from benchyard.transport.relay import ConnectionLostError, LoginError, Relay, RemoteError

if TYPE_CHECKING:
    from benchyard.runtime.session import Session

log = logging.getLogger("benchyard")

_MOST_FALSE_STARTS = 5
_LONGEST_PAUSE_S = 5.0
_FORGET_AFTER_S = 86400
_MOST_QUEUED = 10_000
_GIVE_UP_AFTER = 10  # times a site's `lost_after`, with nothing that can be done meanwhile


@dataclass(frozen=True)
class PodInfo:
    """What makes a host a pod: its size, with 0 slots for one per core, the name that others call it, and its image.

    One that is `spent` has had its run under an earlier controller.
    """

    size: HostSize
    address: str
    image: str | None
    spent: bool


class HostConnection:
    """With a `lease`, it adopts that one first. With no `site`, it obtains no other and takes no new work.

    `known` is set once the host has joined or failed to. `offset` is how far the lease's events are dealt with.
    `via` makes the connection to a host that only a front end can reach.
    """

    def __init__(
        self, session: "Session", target: Target, site: Site | None, lease: str | None, place: int = 0
    ) -> None:
        self.session = session
        self.target = target
        self.site = site
        self.lease = lease
        self.place = place
        self.via: Callable[[], Awaitable[Relay]] | None = None
        self.berth: PodInfo | None = None
        self.offset = 0
        self.false_starts = 0
        self.checkup = health.HostCheck(target.host)
        self.size: HostSize | None = None
        self.tenancy: Tenancy | None = None
        self.known = asyncio.Event()
        self.away_since: float | None = None
        self._warned_for: float | None = None
        self.retired = False
        self.serving = False
        self._given_up = False
        self._forsaken = False
        self.detached = False  # whether its work has been left to go on without this controller
        self._closing = asyncio.Event()
        self._connecting: asyncio.Task[None] | None = None

    @property
    def in_place(self) -> bool:
        return self.target.in_place

    @property
    def is_front(self) -> bool:
        """Whether it is a scheduler's front end. Its jobs go on without it, so they are never written off."""
        return self.target.provider in SCHEDULERS

    @property
    def machine(self) -> str:
        return f"queue/{self.lease}" if self.is_front else str(self.checkup.facts["machine"])

    @property
    def lost_after_s(self) -> float:
        return (self.site or Site("")).lost_after

    @property
    def site_name(self) -> str:
        return self.site.label if self.site else self.session.journal_state.leases[str(self.lease)].site

    def patience_s(self) -> float:
        """How long to wait for the host once nothing else can be done.

        One that has not answered since `run` began, and has no work of ours, is not waited for.
        """
        never_reached = self.size is None and not self.lease and not self.via
        return 0 if self.retired or never_reached else _GIVE_UP_AFTER * self.lost_after_s

    def has_batch_jobs(self) -> bool:
        """Whether Slurm, LSF or OAR may have jobs of this lease that are still wanted."""
        if not self.lease or self.retired or self.target.provider not in BATCH_SCHEDULERS:
            return False
        return bool(self.target.job or self.session.journal_state.submissions.get(self.lease))

    def detach(self) -> None:
        """End the connection, and stop nothing. The lease stays in the journal for the next controller."""
        self.detached = True
        self._given_up = True
        self._closing.set()
        if self._connecting:
            self._connecting.cancel()

    def _wanted(self) -> bool:
        return bool(self.lease or (self.site and not self.retired and not self.session.closing))

    def stop(self) -> None:
        """A host that is away gets one more try, unless there is no time for it or nothing to stop there."""
        if self.detached:
            return
        self._closing.set()
        if self.tenancy:
            self.tenancy.stop()
        elif self._connecting and (not self.lease or self._not_worth_waiting_for(self.lease)):
            self._given_up = True
            self._connecting.cancel()

    def _not_worth_waiting_for(self, lease: str) -> bool:
        written_off = self.checkup.problem and not self.session.controller.attempts(lease)
        return bool(self.away_since and (self.session.forced or written_off))

    def retire(self, problem: str) -> None:
        """Use the host no more. Its agent is stopped, and its runs move to the others."""
        if not self.retired:
            self.retired = True
            self._report(problem)
            if self.tenancy:
                self.tenancy.stop()

    async def forsake(self, reason: str, cause: str = "lost") -> None:
        """The host is no longer ours, so there is nothing to stop or to collect there."""
        if self._forsaken:
            return
        self.retired = True
        self._given_up = True
        self._forsaken = True
        self._closing.set()
        self.known.set()
        # Seen through even if the front end's connection drops meanwhile, and takes our caller with it.
        await asyncio.shield(self._leave(reason, cause))

    async def _leave(self, reason: str, cause: str) -> None:
        if self._connecting:
            self._connecting.cancel()
            await asyncio.wait([self._connecting])
        if lease := self.lease:
            await self.write_off(reason, cause)
            self.session.tell(Left(lease))
            self.session.record(Released(lease))
        self.lease = None
        self.session.forget(self)

    def _report(self, problem: str) -> None:
        """Until the site has been surveyed, that is the place to say it. Of a pod, the cluster has the last word."""
        if self.checkup.problem is None and not self.berth and (self.known.is_set() or not self.site):
            log.warning(problem)
        self.checkup.problem = problem
        self.known.set()

    def joined(self) -> None:
        if self.checkup.problem and not self.retired:
            log.log(logging.DEBUG if self.berth else logging.INFO, f"{self.target.host} is back.")
            self.checkup.problem = None
        self.away_since = None
        self.known.set()

    async def serve(self) -> None:
        pause_s = 0.1
        try:
            while self._wanted() and not self._given_up:
                try:
                    self._connecting = asyncio.create_task(self._serve_connection())
                    await self._connecting
                except asyncio.CancelledError:
                    break
                except SiteError as error:
                    pause_s = 0.1 if self.away_since is None else min(2 * pause_s + 0.3, _LONGEST_PAUSE_S)
                    if not await self._wait_after(error, pause_s):
                        break
        finally:
            self.serving = False
            self.known.set()
        if not self.via and not self.detached:
            await self._abandon()

    async def _wait_after(self, error: SiteError, pause_s: float) -> bool:
        """Returns whether to connect again."""
        last_try = self.session.closing or not self.site
        was_up = self.size is not None
        # One bad connection to a host that has an earlier controller's work must not stop the campaign, and that work.
        just_dropped = self.away_since is None and (was_up or bool(self.lease and not last_try))
        self.away_since = self.away_since or time.monotonic()
        if isinstance(error, ConnectionLostError) and just_dropped and not self.retired:
            return True  # not worth a word, unless the next try fails too
        if isinstance(error, LoginError) and was_up and not last_try:
            log.warning(f"{error} Its runs go on meanwhile.")
            self.checkup.problem = str(error)
            waiting = asyncio.create_task(providers.of(self.target).wait_for_login(self.target))
            closing = asyncio.create_task(self._closing.wait())
            done, pending = await asyncio.wait([waiting, closing], return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
            if waiting in done and waiting.result():
                await asyncio.sleep(pause_s)
                return True
        elif isinstance(error, ConnectionLostError) and not last_try and not self.retired:
            self._report(str(error) + " Its jobs go on meanwhile." * bool(self.is_front and self.lease))
            if self.is_front and self.lease and self.site:
                note = {"site": self.site.label, "state": "held up", "count": 0, "ids": []}
                self.session.folder.note_jobs(self.lease, [{**note, "reason": f"there is no contact: {error}"}])
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), pause_s * random.uniform(0.5, 1.5))
            return True
        self.retire(str(error))
        return False

    async def _serve_connection(self) -> None:
        session = self.session
        relay = await (self.via() if self.via else health.connect(self.target))
        try:
            engines = session.engines.get(self.site.name, []) if self.site and not (self.is_front or self.berth) else []
            await health.examine(relay, self.target, self.checkup, engines, session.secrets, need_room=not self.lease)
            self._measure()
            try:
                health.check_engines(self.checkup, engines)
            except SiteError as error:
                self.retire(str(error))
            while self._wanted():
                self.tenancy = self._tenancy_class()(self, relay)
                reason = await self.tenancy.serve()
                self.tenancy = None
                self.false_starts += not session.closing
                if self.false_starts > _MOST_FALSE_STARTS:
                    self.retire(f"{self.target.host}: the agent keeps ending before it starts a run: {reason}")
        except RemoteError as error:
            raise self.refusal(error) from None
        finally:
            self.tenancy = None
            await relay.close()

    def _tenancy_class(self) -> Callable[["HostConnection", Relay], Tenancy]:
        if not self.is_front:
            return DirectExecutor
        from benchyard.runtime.allocators.deployed import DeployTenancy
        from benchyard.runtime.allocators.pods import PodTenancy
        from benchyard.runtime.executors.queued import QueueExecutor

        if self.target.provider == "kubernetes":
            return PodTenancy
        return DeployTenancy if self.target.image else QueueExecutor

    def refusal(self, error: RemoteError) -> Exception:
        return (
            self.session.disk_full() if self.in_place and error.kind == "full" else health.unusable(self.target, error)
        )

    def _measure(self) -> None:
        facts = self.checkup.facts
        site = self.site
        if self.is_front:
            self.size = HostSize(_MOST_QUEUED, queue="packed" if site and site.packed else "unpacked")
            return
        if berth := self.berth:
            self.size = replace(berth.size, slots=min(berth.size.slots or facts["cpus"], facts["most_slots"]))
            wanted = berth.size.dedicated_to.gpus * self.size.slots if berth.size.dedicated_to else 0
            facts["gpus"] = facts["gpus"] or [str(number) for number in range(wanted)]
            return
        if site and site.gpus is not None:
            facts["gpus"] = site.gpus
        jobs = self.session.jobs if self.target.provider == "local" else None
        slots = (jobs or site.slots or facts["cpus"]) if site else 1
        most = facts["most_slots"]
        if slots > most and not self.size:
            log.warning(f"{self.target.host} gets {most} slots, not {slots}. For more, raise `ulimit -n`.")
        self.size = HostSize(
            min(slots, most), facts["cpus"], len(facts["gpus"]), facts["memory_bytes"], gpu_fault=facts.get("gpu_fault")
        )

    def is_busy(self) -> bool:
        """Whether the host has work, or is about to say that it can take some."""
        if not self.tenancy or not self.lease:
            return not self.checkup.problem and self._wanted()
        return self.tenancy.is_busy()

    def overdue(self) -> bool:
        """Whether the host has been away for so long that its runs should move."""
        away_s = 0.0 if self.away_since is None or self.tenancy else time.monotonic() - self.away_since
        return bool(
            self.lease and away_s and not (self.is_front or self.berth) and (away_s > self.lost_after_s or self.retired)
        )

    async def write_off(self, reason: str | None = None, cause: str = "lost") -> None:
        """Count the host's attempts as lost. Should they report after all, that is kept but not counted."""
        lease = self.lease
        session = self.session
        attempts = session.controller.attempts(lease) if lease else []
        if lease and attempts:
            if self._warned_for != self.away_since and not reason:
                self._warned_for = self.away_since
                log.warning(f"{self.target.host} stays away, so its runs move to other hosts.")
            for attempt in attempts:
                detail = reason or f"{self.target.host} was lost"
                report = AgentEvent("ended", attempt.id, attempt.n, cause=cause, detail=detail, kept=cause != "lost")
                if session.checkpoints(attempt) and attempt.id in session.journal_state.began:
                    report.bounds = TIMES  # its work may count, and its time is unknown
                await session.part_ended(lease, attempt, report)
            session.tell(Left(lease))

    async def _abandon(self) -> None:
        """The lease stays in the journal, so that a later command can collect and clear what is on the host."""
        session = self.session
        if not self.lease or self.lease not in session.journal_state.leases:
            return
        if not self.site and not session.closing:
            await self.write_off()
        for keeper in [] if session.closing else session.within(self.lease):
            await keeper.forsake(f"{self.target.host} was lost")
        old = time.time() - session.journal_state.leases[self.lease].time > _FORGET_AFTER_S
        if old and not session.controller.attempts(self.lease):
            session.record(Released(self.lease))
        elif session.closing:
            host = self.target.host
            if self.is_front:
                site = session.journal_state.leases[self.lease].site
                log.warning(f'the site "{site}" may still have jobs. `run` collects them, and `cancel` removes them.')
            else:
                log.warning(
                    f"{host} cannot be reached. Any work there ends by itself; `run` or `cancel` clears it later."
                )
