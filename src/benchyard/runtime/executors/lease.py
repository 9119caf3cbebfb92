"""One lease over one connection: what a host and a scheduler's front end have in common."""

import abc
import asyncio
import contextlib
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from benchyard.agent.files import permissions
from benchyard.agent.files.secrets import Secrets
from benchyard.agent.protocol.wire import Message
from benchyard.control.events import Draining, Joined, Left, Paused
from benchyard.errors import BenchyardError, SiteError
from benchyard.model.plan import TIMES, digest
from benchyard.model.records import Attempt, Late, Leased, Released
from benchyard.runtime import secrets
from benchyard.runtime.file_sync import FileSync, assemble, incoming
from benchyard.runtime.outcomes import AgentEvent
from benchyard.store.folder import explained
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

if TYPE_CHECKING:
    from benchyard.runtime.connection import HostConnection

log = logging.getLogger("benchyard")


class Tenancy(abc.ABC):
    def __init__(self, keeper: "HostConnection", relay: Relay) -> None:
        self._keeper = keeper
        self._session = keeper.session
        self.relay = relay
        self._host = keeper.target.host
        self._facts = keeper.checkup.facts
        self._new = keeper.lease is None
        if keeper.lease is None:
            root = self._new_root()
            keeper.lease = os.urandom(6).hex()
            keeper.offset = 0
            site = keeper.site.name if keeper.site else ""
            self._session.record(Leased(keeper.lease, site, keeper.target, self._facts, time.time(), root))
        self._lease = keeper.lease
        results = self._session.folder.path
        self._root = self._session.journal_state.leases[self._lease].root or str(results.absolute())
        files = self._session.files if keeper.target.provider != "local" else None
        self._has_secrets = bool(secrets.names(self._session.controller.plan))
        masked_here = Secrets(self._session.secrets) if self._session.secrets and not relay.masks_output else None
        self.courier = None if keeper.in_place else FileSync(relay, self._host, self._root, results, files, masked_here)
        self._outbox: asyncio.Queue[Message] = asyncio.Queue()
        self.joined = False
        self._mirroring = asyncio.Lock()

    def _new_root(self) -> str | None:
        if self._keeper.in_place:
            self._mind_strangers()
            return None
        results = f"{socket.gethostname()}:{self._session.home.resolve()}"
        name = self._session.controller.plan.name.replace(" ", "_")
        return f"{self._facts['area']}/{name}-{digest(os.fsencode(results))[:8]}"

    def _mind_strangers(self) -> None:
        """Without batch jobs it is only a warning: on a laptop or in CI, folders are often open with nobody about."""
        if exposure := permissions.exposure(str(self._session.folder.path / "work" / "leases")):
            problem = f"others could plant commands in the results folder: {exposure}. Fix that, or choose another."
            if self._keeper.target.provider not in ("local", "kubernetes"):
                raise SiteError(f"{self._host}: {problem}")
            log.warning(problem)

    @abc.abstractmethod
    async def serve(self) -> str:
        """Returns once the lease is released, with the reason."""

    @abc.abstractmethod
    def stop(self) -> None: ...

    @abc.abstractmethod
    def has_room(self, waited_s: float) -> bool:
        """Whether an order that has waited this long elsewhere would do better here."""

    @abc.abstractmethod
    async def _dispatch(self, orders: list[Message]) -> None: ...

    def is_busy(self) -> bool:
        return not self.joined or bool(self._session.controller.attempts(self._lease))

    def send(self, order: Message) -> None:
        """An order that a dropped connection swallows is found out, and made again, when we reconnect."""
        self._outbox.put_nowait(order)

    def _pause(self) -> None:
        self.joined = False
        self._session.tell(Paused(self._lease))

    def _join(self, held: list[tuple[str, int]]) -> None:
        keeper = self._keeper
        session = self._session
        assert keeper.size
        if not session.closing and not keeper.retired:
            self.joined = True
            site, member = (keeper.site.name, keeper.site.member) if keeper.site else (None, "")
            member = str(keeper.target.job) if keeper.berth else member  # a run's pods are all of one Job
            if keeper.berth and keeper.berth.spent:
                session.tell(Draining(self._lease))
            session.tell(Joined(self._lease, site, keeper.machine, keeper.size, held, keeper.place, member))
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
                    if self.courier and order["do"] == "run":
                        with explained(self._session.folder.path):
                            await self.courier.deliver(order, inputs)
                await self._dispatch(batch)

    async def _mirror(self, running: Iterable[Attempt]) -> None:
        """Secrets are masked only when an attempt ends, so with any, its output stays where it is until then."""
        session = self._session
        if not self.courier or self._has_secrets:
            return
        for attempt in running:
            async with self._mirroring:
                if self.courier and attempt.leases[0] == self._lease and attempt.id in session.journal_state.began:
                    with contextlib.suppress(OSError):
                        await self.courier.mirror(attempt.dir)

    @contextlib.contextmanager
    def _trouble(self) -> Iterator[None]:
        try:
            yield
        except ConnectionLostError:
            pass  # `_follow` hears of it too
        except Exception as error:
            self._complain(self._keeper.refusal(error) if isinstance(error, RemoteError) else error)

    def _complain(self, error: Exception) -> None:
        if isinstance(error, SiteError):
            self._keeper.retire(str(error))
        else:
            self._session.fail(error)

    def _disk_is_full(self) -> None:
        self._complain(
            self._keeper.refusal(RemoteError({"fault": f"the disk of {self._root} is full", "kind": "full"}))
        )

    def _attempt(self, report: AgentEvent) -> Attempt | None:
        attempt = self._session.controller.attempt(report.id, report.n)
        return attempt if attempt and self._lease in attempt.leases else None

    async def _collect_all(self, ended: list[AgentEvent]) -> None:
        """All at once, so that short runs do not each wait for a round trip."""
        if self.courier:
            async with self._mirroring:
                done = await asyncio.gather(*map(self._collect, ended), return_exceptions=True)
            for error in (error for error in done if error):
                raise error

    async def _collect(self, report: AgentEvent) -> None:
        session = self._session
        attempt = self._attempt(report)
        late = session.journal_state.abandoned.get(self._lease, {}).get((report.id, report.n))
        with explained(session.folder.path):
            if self.courier and attempt and report.kept and attempt.id in session.journal_state.open:
                rank = attempt.leases.index(self._lease)
                report.kept = await self.courier.collect_part(attempt, rank, report.logs, session.checkpoints(attempt))
                if not report.kept and report.cause not in ("cancelled", "full", "lost"):
                    # As when we had collected it, and a power cut took the record. Without output it cannot be judged.
                    report.cause = "lost"
                    report.detail = f"its folder is gone from {self._host}"
                    report.exit_code = None
            elif self.courier and late and not session.checkpoints(late):
                place = f"{late.dir}.late-{late.leases.index(self._lease)}"
                kept = report.kept and await self.courier.collect(late.dir, incoming(place, 0), report.logs)
                assemble(session.folder.path, place, 1)
                session.record(
                    Late(late.id, late.n, self._lease, report.cause, report.metrics, place if kept else None)
                )
                self.courier.discard(late.dir, needed=False)

    def _loss(self, attempt: Attempt, what: str) -> AgentEvent:
        stopped = self._session.closing
        cause, detail = ("cancelled", "cancelled") if stopped else ("lost", f"the agent on {self._host} {what}")
        return AgentEvent("ended", attempt.id, attempt.n, cause=cause, detail=detail)

    async def _on_ended(self, attempt: Attempt, report: AgentEvent) -> None:
        session = self._session
        if report.cause == "full":
            report.cause = "cancelled"
            if self.joined:  # otherwise it was an earlier controller's trouble
                self._disk_is_full()
        began = session.journal_state.began.get(attempt.id)
        if report.cause in ("lost", "cancelled") and began and session.checkpoints(attempt):
            written = await self._inspect(attempt, is_masked=bool(report.ended))
            report.progressed = bool(written and written > began)
            if written and report.progressed and not report.metrics:
                report.metrics = {"wall_s": written - began}
                report.bounds = TIMES
        if report.stopped:
            report.stopped -= self._facts["clock_offset_s"]
        await session.part_ended(self._lease, attempt, report)

    async def _inspect(self, attempt: Attempt, is_masked: bool = False) -> float | None:
        """Have an attempt's folder masked, and learn when it last wrote a file. None if it has no folder."""
        session = self._session
        values = {} if is_masked else session.secrets if session.can_mask(attempt) else None
        checkpoint = session.checkpoints(attempt)
        current = session.journal_state.open.get(attempt.id)
        in_use = checkpoint and current is not None and current.n != attempt.n
        written: float | None = await self.relay.ask(
            "inspect", path=f"{self._root}/{attempt.dir}", secrets=values, checkpoint=checkpoint, in_use=in_use
        )
        return written

    async def _release(self, clear: Callable[[], Awaitable[object]]) -> None:
        session = self._session
        session.tell(Left(self._lease))
        # The lease's logs are the only other copy of its results, so they go only once those are safely ours.
        released = session.record(Released(self._lease))
        self._keeper.lease = None
        if released:
            with contextlib.suppress(BenchyardError):
                await clear()
                if self.courier and session.closing:
                    await self.courier.finish()
