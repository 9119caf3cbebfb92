"""One lease over one connection: orders go out, and the agent's events come in until it is gone."""

import asyncio
import contextlib
import ipaddress
import os
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

from benchyard.agent.wire import Message, encode
from benchyard.control.courier import Courier, assemble, incoming
from benchyard.control.events import Joined, Left, Paused, Started
from benchyard.control.outcomes import Report, reports
from benchyard.errors import BenchyardError, SiteError
from benchyard.plan import TIMES, digest
from benchyard.providers.relay import DroppedError, RefusedError, Relay
from benchyard.store.folder import explained
from benchyard.store.records import Late, Leased, Released, Ticket

if TYPE_CHECKING:
    from benchyard.control.keeper import Keeper

# How long an agent with no work waits for a controller. A link can come back; a local controller cannot.
_IDLE_S = {True: 10, False: 600}
_LOOK_EVERY_S = 1.0


class Tenancy:
    def __init__(self, keeper: "Keeper", relay: Relay) -> None:
        self._keeper, self._session, self.relay = keeper, keeper.session, relay
        self._host, self._facts = keeper.target.host, keeper.checkup.facts
        self._new = keeper.lease is None
        if keeper.lease is None:
            keeper.lease, keeper.offset = os.urandom(6).hex(), 0
            site = keeper.site.name if keeper.site else ""
            self._session.record(Leased(keeper.lease, site, keeper.target, self._facts, time.time(), self._new_root()))
        self._lease = keeper.lease
        results = self._session.folder.path
        self._root = self._session.history.leases[self._lease].root or str(results.absolute())
        files = self._session.files if keeper.target.provider != "local" else None
        self.courier = None if keeper.in_place else Courier(relay, self._host, self._root, results, files)
        self._outbox: asyncio.Queue[Message] = asyncio.Queue()
        self._attached = self.joined = False
        self._token = ""
        self._heard_at = time.monotonic()
        self._mirroring = asyncio.Lock()

    def _new_root(self) -> str | None:
        if self._keeper.in_place:
            return None
        results = f"{socket.gethostname()}:{self._session.home.resolve()}"
        name = self._session.controller.plan.name.replace(" ", "_")
        return f"{self._facts['area']}/{name}-{digest(os.fsencode(results))[:8]}"

    @property
    def address(self) -> str:
        """What the other hosts should call this one. The name that we were given may be an alias of our own."""
        given, facts = self._host, self._facts
        with contextlib.suppress(ValueError):
            return str(ipaddress.ip_address(given))
        if ":" not in given and given.split(".")[0].lower() == facts["hostname"].split(".")[0].lower():
            return given
        with contextlib.suppress(ValueError):
            if not ipaddress.ip_address(facts["address"]).is_loopback:
                return str(facts["address"])
        return str(facts["hostname"])

    @property
    def hostname(self) -> str:
        return str(self._facts["hostname"])

    async def carry(self, errand: Callable[[Courier], Awaitable[object]]) -> bool:
        """Returns whether the courier did it. If not, the host's trouble has been dealt with."""
        assert self.courier
        with self._trouble(), explained(self._session.folder.path):
            await errand(self.courier)
            return True
        return False

    def send(self, order: Message) -> None:
        """An order that a dropped connection swallows is found out, and made again, when we reconnect."""
        self._outbox.put_nowait(order)

    def stop(self) -> None:
        self._pause()
        if self._attached:
            self.relay.tell("stop", lease=self._lease, force=self._session.forced)

    def _pause(self) -> None:
        self.joined = False
        self._session.tell(Paused(self._lease))

    def _recall(self) -> None:
        """The agent drops the orders that it has not begun, and answers with those that it has."""
        self._pause()
        self._token = os.urandom(6).hex()
        self.send({"do": "recall", "token": self._token})

    async def serve(self) -> str:
        """Returns once the agent is gone and the lease released, with the agent's last words."""
        keeper, session, facts = self._keeper, self._session, self._facts
        assert keeper.size
        settings = {name: facts[name] for name in facts if name.startswith(("cpus", "gpu", "memory_bytes"))}
        settings.update(slots=keeper.size.slots, host=self._host, secrets=session.secrets)
        settings.update(idle_s=_IDLE_S[keeper.target.provider == "local"], collect_only=not keeper.site)
        lease, root = self._lease, self._root
        await self.relay.ask("attach", lease=lease, root=root, new=self._new, offset=keeper.offset, settings=settings)
        self._attached = True
        chores = [asyncio.create_task(chore) for chore in (self._send_orders(), self._look_in())]
        try:
            if session.closing or keeper.retired:
                self.stop()
            elif self._new:
                self._join([])
            else:
                self.relay.tell("append", b"\n", lease=lease)  # ends any line that was torn
                self._recall()
            gone = await self._follow()
        except Exception as error:
            if not isinstance(error, DroppedError):
                self.stop()
            raise
        finally:
            self._pause()
            for chore in chores:
                chore.cancel()
        await self._end(gone)
        return str(gone["gone"] or "it was killed")

    def _join(self, held: list[tuple[str, int]]) -> None:
        keeper, session = self._keeper, self._session
        assert keeper.size
        if not session.closing and not keeper.retired:
            self.joined = True
            site = keeper.site.name if keeper.site else None
            session.tell(Joined(self._lease, site, self._facts["machine"], keeper.size, held, keeper.place))
            keeper.joined()

    async def _send_orders(self) -> None:
        """In order, each after the files that it needs."""
        with self._trouble():
            while True:
                batch = [await self._outbox.get()]
                while not self._outbox.empty():
                    batch.append(self._outbox.get_nowait())
                for order in batch:
                    inputs = order.pop("inputs", ())
                    if order.get("port") == 0:
                        order["port"] = await self.relay.ask("port")
                    if self.courier and order["do"] == "run":
                        with explained(self._session.folder.path):
                            await self.courier.deliver(order, inputs)
                self.relay.tell("append", b"".join(map(encode, batch)), lease=self._lease)

    async def _look_in(self) -> None:
        """Take back orders that wait behind a long run, as another host may be free; and fetch fresh output."""
        session = self._session
        with self._trouble():
            while True:
                await asyncio.sleep(_LOOK_EVERY_S)
                tickets = session.controller.tickets(self._lease) if self.joined else []
                running = [ticket for ticket in tickets if ticket.id in session.history.began]
                waiting = [t for t in tickets if t.id in session.history.open and t not in running and not t.leases[1:]]
                quiet = time.monotonic() - self._heard_at > _LOOK_EVERY_S
                if running and waiting and quiet and session.has_choice(self._keeper):
                    self._recall()
                # Secrets are masked only when an attempt ends, so until then its output stays where it is.
                for ticket in running if self.courier and not session.secrets else ():
                    async with self._mirroring:
                        if self.courier and ticket.leases[0] == self._lease and ticket.id in session.history.began:
                            with contextlib.suppress(OSError):
                                await self.courier.mirror(ticket.dir)

    @contextlib.contextmanager
    def _trouble(self) -> Iterator[None]:
        try:
            yield
        except DroppedError:
            pass  # `_follow` hears of it too
        except Exception as error:
            self._complain(self._keeper.refusal(error) if isinstance(error, RefusedError) else error)

    def _complain(self, error: Exception) -> None:
        if isinstance(error, SiteError):
            self._keeper.retire(str(error))
        else:
            self._session.fail(error)

    def _disk_is_full(self) -> None:
        self._complain(
            self._keeper.refusal(RefusedError({"fault": f"the disk of {self._root} is full", "kind": "full"}))
        )

    async def _follow(self) -> Message:
        while frame := await self.relay.inbox.get():
            message, data = frame
            if message.get("lease") not in (self._lease, None):
                continue
            if "gone" in message:
                return message
            if "fault" in message:
                self._complain(self._keeper.refusal(RefusedError(message)))
                continue
            self._heard_at = time.monotonic()
            await self._hear(reports(data))
            self._keeper.offset = message["offset"]
        raise self.relay.dropped()

    async def _hear(self, batch: list[Report]) -> None:
        session = self._session
        ended = [report for report in batch if report.kind == "ended"]
        if self.courier:
            async with self._mirroring:
                # All at once, so that short runs do not each wait for a round trip.
                done = await asyncio.gather(*map(self._collect, ended), return_exceptions=True)
            for error in (error for error in done if error):
                raise error
        ids = {report.id for report in ended}
        for report in batch:
            ticket = self._ticket(report)
            if report.kind == "recalled" and report.token == self._token:
                await self._on_recalled(report.held)
            elif ticket and report.kind == "ended":
                await self._on_ended(ticket, report)
            elif ticket and report.kind == "began":
                self._keeper.false_starts = 0
                if report.id not in ids:
                    session.tell(Started(report.id, report.time))
            elif ticket:
                session.part_reached(self._lease, ticket, report)

    def _ticket(self, report: Report) -> Ticket | None:
        ticket = self._session.controller.ticket(report.id, report.n)
        return ticket if ticket and self._lease in ticket.leases else None

    async def _collect(self, report: Report) -> None:
        session, ticket = self._session, self._ticket(report)
        late = session.history.abandoned.get(self._lease, {}).get((report.id, report.n))
        with explained(session.folder.path):
            if self.courier and ticket and report.kept and ticket.id in session.history.open:
                rank = ticket.leases.index(self._lease)
                report.kept = await self.courier.collect_part(ticket, rank, report.logs, session.checkpoints(ticket))
            elif self.courier and late and not session.checkpoints(late):
                place = f"{late.dir}.late-{late.leases.index(self._lease)}"
                kept = report.kept and await self.courier.collect(late.dir, incoming(place, 0), report.logs)
                assemble(session.folder.path, place, 1)
                session.record(
                    Late(late.id, late.n, self._lease, report.cause, report.metrics, place if kept else None)
                )
                self.courier.discard(late.dir, needed=False)

    async def _on_recalled(self, held: list[tuple[str, int]]) -> None:
        session = self._session
        for ticket in session.controller.tickets(self._lease):
            if ticket.leases[1:] and (ticket.id, ticket.n) not in held:
                await session.part_ended(self._lease, ticket, self._loss(ticket, "never got its order"))
            elif ticket.leases[1:]:
                session.remind(self._lease, ticket)
        for run_id, n in held:
            if not self._ticket(Report("", run_id, n)):
                self.send({"do": "cancel", "id": run_id, "n": n})  # it has moved elsewhere, or was a warm-up
        self._join(held)

    def _loss(self, ticket: Ticket, what: str) -> Report:
        stopped = self._session.closing
        cause, detail = ("cancelled", "cancelled") if stopped else ("lost", f"the agent on {self._host} {what}")
        return Report("ended", ticket.id, ticket.n, cause=cause, detail=detail)

    async def _on_ended(self, ticket: Ticket, report: Report) -> None:
        session = self._session
        if report.cause == "full":
            report.cause = "cancelled"
            if self.joined:  # otherwise it was an earlier controller's trouble
                self._disk_is_full()
        began = session.history.began.get(ticket.id)
        if report.cause in ("lost", "cancelled") and began and session.checkpoints(ticket):
            written = await self._inspect(ticket)
            report.progressed = bool(written and written > began)
            if written and report.progressed and not report.metrics:
                report.metrics, report.bounds = {"wall_s": written - began}, TIMES
        if report.stopped:
            report.stopped -= self._facts["clock_offset_s"]
        await session.part_ended(self._lease, ticket, report)

    async def _inspect(self, ticket: Ticket) -> float | None:
        path = f"{self._root}/{ticket.dir}"
        secrets = self._session.secrets if self._session.can_mask(ticket) else None
        written: float | None = await self.relay.ask("inspect", path=path, secrets=secrets)
        return written

    async def _end(self, gone: Message) -> None:
        session, keeper, lease = self._session, self._keeper, self._lease
        self._attached = False
        if gone["full"]:
            self._disk_is_full()
        for ticket in session.controller.tickets(lease):
            # Of a host that crashed, the log may lack its last lines, but the folder shows that the attempt began.
            left = await self._inspect(ticket) is not None and not session.checkpoints(ticket)
            if ticket.id in session.history.began or ticket.leases[1:] or left:
                report = self._loss(ticket, "was lost")
                report.started, report.kept = session.history.began.get(ticket.id), left or session.checkpoints(ticket)
                await self._collect(report)
                await self._on_ended(ticket, report)
        session.tell(Left(lease))
        # The agent's log is the only other copy of its results, so it goes only once they are safely ours.
        released, keeper.lease = session.record(Released(lease)), None
        if released:
            with contextlib.suppress(BenchyardError):
                await self.relay.ask("release", lease=lease)
                if self.courier and session.closing:
                    await self.courier.finish()
