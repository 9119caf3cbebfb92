"""Keeps one host in service: its connection, its lease, and the stream of its agent's events."""

import asyncio
import logging
import os
from typing import TYPE_CHECKING, Any

from benchyard import providers
from benchyard.agent.wire import Message, encode
from benchyard.campaign.sites import Site
from benchyard.control.events import Finished, Joined, Left, Paused, Size, Started
from benchyard.control.outcomes import Report, reports
from benchyard.errors import ResultsError, SiteError
from benchyard.plan import TIMES
from benchyard.providers.relay import DroppedError, RefusedError, Relay
from benchyard.store.folder import MAKE_ROOM
from benchyard.store.records import Leased, Released, Target, Ticket

if TYPE_CHECKING:
    from benchyard.control.session import Session

log = logging.getLogger("benchyard")

_IDLE_S = 10  # how long an agent with no work waits for a controller
_MOST_FALSE_STARTS = 5


class Keeper:
    """With a `lease`, it adopts that one first. With no `site`, it obtains no other and takes no new work."""

    def __init__(self, session: "Session", target: Target, site: Site | None, lease: str | None) -> None:
        self._session = session
        self.target, self.site, self.lease = target, site, lease
        self.size: Size | None = None
        self.known = asyncio.Event()
        self._relay: Relay | None = None
        self._facts: dict[str, Any] = {}
        self._attached = False
        self._offset = 0
        self._token = ""
        self._false_starts = 0

    def send(self, orders: list[Message]) -> None:
        """Orders that a dropped connection swallows are found out, and made again, when we reconnect."""
        if self._relay and self._attached:
            self._relay.tell("append", b"".join(map(encode, orders)), lease=self.lease)

    def stop(self) -> None:
        if self._relay and self._attached:
            self._relay.tell("stop", lease=self.lease, force=self._session.forced)

    async def serve(self) -> None:
        while self.lease or (self.site and not self._session.closing):
            relay = self._relay = await providers.connect(self.target)
            try:
                await self._survey(relay)
                while self.lease or (self.site and not self._session.closing):
                    await self._serve_lease(relay)
            except DroppedError as error:
                self._count_false_start(str(error))
            except RefusedError as error:
                raise self._refusal(str(error), error.full) from None
            finally:
                self._attached = False
                self._session.tell(Paused(self.lease or ""))
                await relay.close()

    def _refusal(self, reason: str, full: bool) -> Exception:
        if full:
            return ResultsError(f"the disk that holds {self._session.folder.path} is full. {MAKE_ROOM}")
        return SiteError(f"{self.target.host}: {reason}")

    def _count_false_start(self, reason: str) -> None:
        self._false_starts += 1
        if self._false_starts > _MOST_FALSE_STARTS:
            raise SiteError(f"the agent on {self.target.host} keeps ending before it starts a run: {reason}")

    async def _survey(self, relay: Relay) -> None:
        facts = self._facts = await relay.ask("facts", secrets=self._session.secrets)
        if self.site and self.site.gpus is not None:
            facts["gpus"] = self.site.gpus
        slots = (self._session.jobs or self.site.slots or facts["cpus"]) if self.site else 1
        if slots > facts["most_slots"]:
            log.warning(
                f"{self.target.host} gets {facts['most_slots']} slots, not {slots}. For more, raise `ulimit -n`."
            )
        self.size = Size(min(slots, facts["most_slots"]), facts["cpus"], len(facts["gpus"]), facts["memory_bytes"])

    async def _serve_lease(self, relay: Relay) -> None:
        session, facts, size = self._session, self._facts, self.size
        assert size
        new = self.lease is None
        if self.lease is None:
            self.lease, self._offset = os.urandom(6).hex(), 0
            session.record(Leased(self.lease, self.site.name if self.site else "", self.target, facts))
        settings = {
            **{name: facts[name] for name in ("cpus", "gpus", "memory_bytes", "gpu_variable", "gpu_settings")},
            "slots": size.slots,
            "host": self.target.host,
            "secrets": session.secrets,
            "idle_s": _IDLE_S,
            "collect_only": not self.site,
        }
        root = str(session.folder.path.absolute())
        await relay.ask("attach", lease=self.lease, root=root, new=new, offset=self._offset, settings=settings)
        self._attached = True
        if session.closing:
            self.stop()
        elif new:
            self._join([])
        else:
            # The agent drops the orders that it has not begun, and answers with those that it has.
            self._token = os.urandom(6).hex()
            relay.tell("append", b"\n" + encode({"do": "recall", "token": self._token}), lease=self.lease)
        await self._end_lease(relay, await self._follow(relay))

    def _join(self, held: list[tuple[str, int]]) -> None:
        assert self.lease and self.size
        self._session.tell(
            Joined(self.lease, self.site.name if self.site else None, self._facts["machine"], self.size, held)
        )
        self.known.set()

    async def _follow(self, relay: Relay) -> Message:
        """Pass on the agent's events until it is gone."""
        while frame := await relay.inbox.get():
            message, data = frame
            if "gone" in message:
                return message
            if "fault" in message:
                self._session.fail(self._refusal(message["fault"], message["full"]))
                continue
            batch = reports(data)
            ended = {report.id for report in batch if report.kind == "ended"}
            for report in batch:
                if report.kind == "ended":
                    await self._on_ended(report)
                elif report.kind == "recalled" and report.token == self._token:
                    self._join(report.held)
                elif report.kind == "began" and report.id not in ended and self._ticket(report):
                    self._false_starts = 0
                    self._session.tell(Started(report.id, report.time))
            self._offset = message["offset"]
        raise DroppedError(f"{self.target.host}: the connection ended")

    def _ticket(self, report: Report) -> Ticket | None:
        ticket = self._session.controller.ticket(report.id, report.n)
        return ticket if ticket and self.lease in ticket.leases else None

    async def _on_ended(self, report: Report, progressed: bool = False) -> None:
        session = self._session
        if not (ticket := self._ticket(report)):
            return
        self._false_starts = 0
        if report.cause == "full":
            report.cause = "cancelled"
            if self.known.is_set():  # otherwise it was an earlier controller's trouble
                session.fail(self._refusal("", full=True))
        run = session.controller.run(ticket.id)
        if run and (changed := session.changed_input(run)):
            report.cause, report.detail = "cancelled", f"the input {changed} changed meanwhile"
        outcome = await session.outcomes.conclude(report, ticket, run, (self.target.host,))
        elapsed_s = report.ended - report.started if report.ended and report.started else 0.0
        session.tell(Finished(outcome, elapsed_s, progressed))

    async def _end_lease(self, relay: Relay, gone: Message) -> None:
        session, lease = self._session, self.lease
        assert lease
        self._attached = False
        session.tell(Paused(lease))
        if gone["full"]:
            session.fail(self._refusal("", full=True))
        for ticket in session.controller.tickets(lease):
            if began := session.history.began.get(ticket.id):
                written = await relay.ask("inspect", lease=lease, dir=ticket.dir, secrets=session.secrets)
                report = Report("ended", ticket.id, ticket.n, started=began, kept=written is not None)
                report.cause = "cancelled" if session.closing else "lost"
                report.detail = "cancelled" if session.closing else f"the agent on {self.target.host} was lost"
                if progressed := bool(written and written > began):
                    report.metrics, report.bounds = {"wall_s": written - began}, TIMES
                await self._on_ended(report, progressed)
        session.tell(Left(lease))
        # The agent's log is the only other copy of its results, so it goes only once they are safely ours.
        if session.record(Released(lease)):
            self.lease = None
            await relay.ask("release", lease=lease)
        self.lease = None
        if not self.site:
            self.known.set()
        if not session.closing:
            self._count_false_start(gone["gone"] or "it was killed")
