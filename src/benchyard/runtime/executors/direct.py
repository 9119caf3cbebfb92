"""A lease on one host: orders go out, and the agent's events come in until it is gone."""

import asyncio
import contextlib
import ipaddress
import logging
import os
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from benchyard.agent.protocol.wire import Message, encode
from benchyard.control.events import Started
from benchyard.model.records import Ended
from benchyard.runtime.executors.lease import Tenancy
from benchyard.runtime.executors.waiting import Waiting, identity
from benchyard.runtime.file_sync import FileSync
from benchyard.runtime.outcomes import AgentEvent, reports
from benchyard.store.folder import explained
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

if TYPE_CHECKING:
    from benchyard.runtime.connection import HostConnection

log = logging.getLogger("benchyard")

# How long an agent with no work waits for a controller. A link can come back; a local controller cannot.
_IDLE_S = {True: 10, False: 600}
_LOOK_EVERY_S = 1.0


class DirectExecutor(Tenancy):
    def __init__(self, keeper: "HostConnection", relay: Relay) -> None:
        super().__init__(keeper, relay)
        self._attached = False
        self._token = ""
        self._waiting = Waiting(self._host)
        self._noted: str | None = None  # the reason for waiting that `status` shows
        self._heard_at = time.monotonic()

    @property
    def address(self) -> str:
        """What the other hosts should call this one. The name that we were given may be an alias of our own."""
        given = self._host
        facts = self._facts
        if self._keeper.berth:
            return self._keeper.berth.address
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

    async def carry(self, errand: Callable[[FileSync], Awaitable[object]]) -> bool:
        """Returns whether the courier did it. If not, the host's trouble has been dealt with."""
        assert self.courier
        with self._trouble(), explained(self._session.folder.path):
            await errand(self.courier)
            return True
        return False

    def stop(self) -> None:
        self._pause()
        if self._attached:
            self.relay.tell("stop", lease=self._lease, force=self._session.forced)

    def _recall(self) -> None:
        """The agent drops the orders that it has not begun, and answers with those that it has."""
        self._pause()
        self._token = os.urandom(6).hex()
        self.send({"do": "recall", "token": self._token})

    async def serve(self) -> str:
        """Returns once the agent is gone and the lease released, with the agent's last words."""
        keeper = self._keeper
        session = self._session
        facts = self._facts
        assert keeper.size
        settings = {name: facts[name] for name in facts if name.startswith(("cpus", "gpu", "memory_bytes"))}
        settings.update(slots=keeper.size.slots, host=self._host, secrets=session.secrets)
        settings.update(idle_s=_IDLE_S[keeper.target.provider == "local"], collect_only=not keeper.site)
        if not keeper.berth:  # a pod is this campaign's alone
            settings["campaign"] = identity(
                session.controller.plan.name, session.home, keeper.target.provider == "local"
            )
        lease = self._lease
        root = self._root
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
            if not isinstance(error, ConnectionLostError):
                self.stop()
            raise
        finally:
            self._pause()
            for chore in chores:
                chore.cancel()
            self._note(None)
        await self._end(gone)
        return str(gone["gone"] or "it was killed")

    def has_room(self, waited_s: float) -> bool:
        size = self._keeper.size
        if self._waiting.is_recent:
            return False
        return bool(self.joined and size and len(self._session.controller.attempts(self._lease)) < size.slots)

    async def _dispatch(self, orders: list[Message]) -> None:
        for order in orders:
            if (berth := self._keeper.berth) and order["do"] == "run":
                # The pod is the container, and has just what its runs ask for. Only GPUs are left to share out.
                order.pop("container", None)
                order.pop("await_admission", None)
                order.setdefault("hosts", [berth.address])
                _, gpus, _, exclusive = order.get("takes", (0, 0, 0, False))
                order["takes"] = [0, gpus * (berth.size.slots != 1), 0, exclusive]
                order.update({"image": berth.image} if berth.image else {})
            if order.get("port") == 0:
                order["port"] = await self.relay.ask("port")
        self.relay.tell("append", b"".join(map(encode, orders)), lease=self._lease)

    async def _look_in(self) -> None:
        """Take back orders that wait here, as another host may be free; and fetch fresh output."""
        session = self._session
        with self._trouble():
            while True:
                await asyncio.sleep(_LOOK_EVERY_S)
                attempts = session.controller.attempts(self._lease) if self.joined else []
                running = [attempt for attempt in attempts if attempt.id in session.journal_state.began]
                waiting = [
                    t for t in attempts if t.id in session.journal_state.open and t not in running and not t.leases[1:]
                ]
                quiet = time.monotonic() - self._heard_at > _LOOK_EVERY_S
                behind_own_run = running and quiet and session.has_choice(self._keeper)
                behind_others = self._waiting.reason and session.has_room(self._keeper, _LOOK_EVERY_S)
                if waiting and (behind_own_run or behind_others):
                    self._recall()
                self._note(self._waiting.reason)
                await self._mirror(running)

    def _note(self, reason: str | None) -> None:
        """Leave word for `status` of what the host's next run waits for."""
        if reason != self._noted and self._keeper.site:
            self._noted = reason
            note = {"site": self._keeper.site.label, "state": "held up", "count": 0, "ids": [], "reason": reason}
            self._session.folder.note_jobs(self._lease, [note] if reason else None)

    async def _follow(self) -> Message:
        while frame := await self.relay.inbox.get():
            message, data = frame
            if message.get("lease") not in (self._lease, None):
                continue
            if "gone" in message:
                return message
            if "fault" in message:
                self._complain(self._keeper.refusal(RemoteError(message)))
                continue
            self._heard_at = time.monotonic()
            await self._hear(reports(data))
            self._keeper.offset = message["offset"]
        raise self.relay.dropped()

    async def _hear(self, batch: list[AgentEvent]) -> None:
        session = self._session
        ended = [report for report in batch if report.kind == "ended"]
        await self._collect_all(ended)
        ids = {report.id for report in ended}
        for report in batch:
            attempt = self._attempt(report)
            if report.kind == "recalled" and report.token == self._token:
                await self._on_recalled(report.held)
            elif report.kind == "waiting":
                self._waiting.hear(report)
            elif report.kind == "unshared":
                log.warning(f"{self._host}: {report.detail}")
            elif attempt and report.kind == "ended":
                await self._on_ended(attempt, report)
            elif attempt and report.kind == "began":
                self._keeper.false_starts = 0
                if len(attempt.leases) > 1 and not self._keeper.berth:
                    session.part_began(self._lease, attempt)
                if report.id not in ids:
                    session.tell(Started(report.id, report.time))
            elif attempt:
                session.part_reached(self._lease, attempt, report)
            elif self._is_forgotten(report):
                session.sync()  # which may order the run on another host
                if self._is_forgotten(report):
                    session.record(Ended(report.id, report.n, "failed", "lost", "its record was damaged", again=True))
        self._waiting.announce()

    def _is_forgotten(self, report: AgentEvent) -> bool:
        """Whether a power cut took the record of its order. Its number must not go to another attempt."""
        journal_state = self._session.journal_state
        unknown = report.n > journal_state.of(report.id).n and report.id not in journal_state.open
        return unknown and not journal_state.of(report.id).result and bool(self._session.controller.run(report.id))

    async def _on_recalled(self, held: list[tuple[str, int]]) -> None:
        session = self._session
        for attempt in session.controller.attempts(self._lease):
            if attempt.leases[1:] and (attempt.id, attempt.n) not in held:
                await session.part_ended(self._lease, attempt, self._loss(attempt, "never got its order"))
            elif attempt.leases[1:]:
                session.remind(self._lease, attempt)
        for run_id, n in held:
            if not self._attempt(AgentEvent("", run_id, n)):
                self.send({"do": "cancel", "id": run_id, "n": n})  # it has moved elsewhere, or was a warm-up
        self._join(held)

    async def _end(self, gone: Message) -> None:
        session = self._session
        lease = self._lease
        self._attached = False
        if gone["full"]:
            self._disk_is_full()
        # Attempts that moved while the host was away, and never ended here, have left logs that nobody has masked.
        for attempt in list(session.journal_state.abandoned.get(lease, {}).values()) if self.courier else ():
            if await self._inspect(attempt) is not None:
                await self._collect(AgentEvent("ended", attempt.id, attempt.n, cause="lost", kept=True))
        for attempt in session.controller.attempts(lease):
            # Of a host that crashed, the log may lack its last lines, but the folder shows that the attempt began.
            left = await self._inspect(attempt) is not None and not session.checkpoints(attempt)
            if attempt.id in session.journal_state.began or attempt.leases[1:] or left:
                report = self._loss(attempt, "was lost")
                report.started = session.journal_state.began.get(attempt.id)
                report.kept = left or session.checkpoints(attempt)
                await self._collect(report)
                await self._on_ended(attempt, report)
        await self._release(lambda: self.relay.ask("release", lease=lease))
