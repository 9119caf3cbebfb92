"""Runs attempts on one host: orders go to its agent, and the agent's events come back until it is gone."""

import asyncio
import logging
import os

from benchyard.agent.protocol import requests
from benchyard.agent.protocol.notices import GoneNotice
from benchyard.agent.protocol.orders import AgentSettings, Order, RunOrder
from benchyard.agent.protocol.wire import encode
from benchyard.agent.rules.capacity import ResourceRequest, request_of
from benchyard.control.events import Started
from benchyard.model.records import Attempt, Ended
from benchyard.runtime.context import SessionContext
from benchyard.runtime.executors.collector import Collector
from benchyard.runtime.executors.forgotten import ForgottenFolders
from benchyard.runtime.executors.host_sharing import SharingWait, identity
from benchyard.runtime.executors.outbox import Outbox
from benchyard.runtime.interfaces import AttemptSink, EventSink, HostSink, OnDemandHost
from benchyard.runtime.lease import Lease, note_held_up
from benchyard.transport.events import (
    AgentEvent,
    AttemptBegan,
    AttemptEnded,
    AttemptEvent,
    HostStep,
    OrdersRecalled,
    SharingFailed,
    WaitingForHost,
    decode_events,
)
from benchyard.transport.relay import ConnectionLostError, RemoteError
from benchyard.transport.stopping import in_background

log = logging.getLogger("benchyard")


class DirectExecutor:
    """The executor of a host that we are connected to: this machine, an SSH host, or a host in a job.

    On a lease that was used before, it replays the agent's log and then recalls the orders. The agent's answer lists
    the attempts that it holds, and all others are known never to have begun.
    """

    def __init__(
        self, lease: Lease, context: SessionContext, events: EventSink, attempts: AttemptSink, host: HostSink
    ) -> None:
        self._lease = lease
        self._context = context
        self._campaign = context.campaign
        self._events = events
        self._attempts = attempts
        self._host = host
        self._outbox = Outbox(lease, context)
        self._collector = Collector(lease, context, events, attempts)
        self._forgotten = ForgottenFolders(lease, context)
        self._sharing = SharingWait(lease.host, context.clock)
        self._is_attached = False  # whether the relay has an agent of this lease to talk to
        self._recall_token = ""  # tells the answer to our last recall from earlier ones in the log
        self._noted_wait: str | None = None  # the reason for waiting that `status` shows
        self._last_event_at = context.clock.monotonic()

    def send(self, order: Order) -> None:
        self._outbox.put(order)

    def has_room(self, waited_s: float) -> bool:
        lease = self._lease
        if not lease.joined or self._sharing.happened_within(self._context.timeouts.avoid_shared_host_s):
            return False
        return len(lease.attempts()) < lease.size.slots

    def is_busy(self) -> bool:
        return self._lease.is_busy()

    def stop(self) -> None:
        lease = self._lease
        lease.pause()
        if self._is_attached:
            lease.relay.tell(requests.stop, lease=lease.id, force=self._context.shutdown.forced.is_set())

    async def run(self) -> None:
        lease = self._lease
        await lease.relay.ask(
            requests.attach,
            lease=lease.id,
            root=lease.root,
            new=lease.is_new,
            offset=lease.state.offset,
            settings=self._agent_settings(),
        )
        self._is_attached = True
        async with in_background(self._outbox.run(self._dispatch), self._check_periodically()):
            try:
                self._begin()
                gone = await self._read_events()
            except ConnectionLostError:
                raise  # the agent and its runs go on
            except Exception:
                self.stop()
                raise
            finally:
                lease.pause()
                self._note_wait(None)
        self._is_attached = False
        if gone["full"]:
            lease.report(lease.disk_full_error())
        await self._collect_leftovers()
        await lease.release(lambda: lease.relay.ask(requests.release, lease=lease.id), gone["gone"] or "it was killed")

    def _agent_settings(self) -> AgentSettings:
        lease = self._lease
        facts = lease.facts
        timeouts = self._context.timeouts
        settings: AgentSettings = {
            "host": lease.host,
            "slots": lease.size.slots,
            "cpus": facts["cpus"],
            "memory_bytes": facts["memory_bytes"],
            "gpus": facts["gpus"],
            "gpu_vendor": facts["gpu_vendor"],
            "gpu_variable": facts["gpu_variable"],
            "gpu_settings": facts["gpu_settings"],
            "secrets": self._context.secrets,
            "idle_s": timeouts.local_agent_idle_s if lease.is_on_this_machine else timeouts.remote_agent_idle_s,
            "collect_only": not lease.spec.site,
        }
        if not lease.spec.on_demand:  # such a host is this campaign's alone
            settings["campaign"] = identity(self._campaign.plan.name, self._context.home, lease.is_on_this_machine)
        return settings

    def _begin(self) -> None:
        lease = self._lease
        if lease.must_stop:
            self.stop()
        elif lease.is_new:
            lease.join([])
        else:
            lease.relay.tell(requests.append, lease=lease.id, data=b"\n")  # ends any line that was torn
            self._recall()

    # Orders.

    async def _dispatch(self, orders: list[Order]) -> None:
        lease = self._lease
        for order in orders:
            if order["do"] != "run":
                continue
            if lease.spec.on_demand:
                _fit_to_on_demand_host(order, lease.spec.on_demand)
            if order.pop("needs_port", False):
                order["port"] = await lease.relay.ask(requests.port)
        lease.relay.tell(requests.append, lease=lease.id, data=b"".join(map(encode, orders)))

    def _recall(self) -> None:
        """The agent drops the orders that it has not begun, and answers with those that it has."""
        self._lease.pause()
        self._recall_token = os.urandom(6).hex()
        self.send({"do": "recall", "token": self._recall_token})

    async def _check_periodically(self) -> None:
        """Take back orders that wait here while another host may be free, and fetch fresh output."""
        journal_state = self._campaign.journal_state
        with self._lease.reporting_errors():
            while True:
                await asyncio.sleep(self._context.timeouts.check_host_s)
                attempts = self._lease.attempts() if self._lease.joined else []
                running = [attempt for attempt in attempts if journal_state.has_begun(attempt.id)]
                if any(map(self._can_be_recalled, attempts)) and self._may_start_sooner_elsewhere(bool(running)):
                    self._recall()
                self._note_wait(self._sharing.reason)
                await self._collector.mirror(running)

    def _can_be_recalled(self, attempt: Attempt) -> bool:
        """Warm-ups, pinned runs and attempts on several hosts stay where they are."""
        journal_state = self._campaign.journal_state
        if not journal_state.is_open(attempt.id) or journal_state.has_begun(attempt.id):
            return False
        return len(attempt.leases) == 1 and not self._campaign.is_pinned(attempt)

    def _may_start_sooner_elsewhere(self, has_running: bool) -> bool:
        interval_s = self._context.timeouts.check_host_s
        is_behind_slow_run = has_running and self._context.clock.monotonic() - self._last_event_at > interval_s
        if is_behind_slow_run and self._host.has_peers():
            return True
        return bool(self._sharing.reason) and self._host.peer_has_room(interval_s)

    def _note_wait(self, reason: str | None) -> None:
        """Have `status` show what the host's next run waits for."""
        site = self._lease.spec.site
        if reason == self._noted_wait or not site:
            return
        self._noted_wait = reason
        if reason:
            note_held_up(self._context.folder, self._lease.id, site.label, reason)
        else:
            self._context.folder.note_jobs(self._lease.id, None)

    # Events.

    async def _read_events(self) -> GoneNotice:
        """Returns once the agent is gone."""
        lease = self._lease
        while True:
            notice, data = await lease.relay.next_notice()
            if notice.get("lease") not in (lease.id, None):
                continue  # about an earlier lease on this connection
            if notice["notice"] == "events":
                self._last_event_at = self._context.clock.monotonic()
                await self._handle_batch(decode_events(data))
                lease.state.offset = notice["offset"]
            elif notice["notice"] == "fault":
                lease.report(RemoteError(notice["fault"], notice["kind"]))
            elif notice["notice"] == "gone":
                return notice

    async def _handle_batch(self, batch: list[AgentEvent]) -> None:
        ends = await self._collector.collect([event for event in batch if isinstance(event, AttemptEnded)])
        ended_ids = {ended.id for ended in ends}
        collected = iter(ends)
        for event in batch:
            if isinstance(event, AttemptEnded):
                await self._on_attempt_event(next(collected), ended_ids)
            elif isinstance(event, AttemptEvent):
                await self._on_attempt_event(event, ended_ids)
            elif isinstance(event, OrdersRecalled) and event.token == self._recall_token:
                await self._on_recalled(event.held)
            elif isinstance(event, WaitingForHost):
                self._sharing.update(event)
            elif isinstance(event, SharingFailed):
                log.warning(f"{self._lease.host}: {event.detail}")
        self._sharing.announce()

    async def _on_attempt_event(self, event: AttemptEvent, ended_ids: set[str]) -> None:
        """An attempt among the batch's `ended_ids` needs no record of its beginning."""
        lease = self._lease
        attempt = lease.attempt(event.id, event.n)
        if not attempt:
            self._record_if_forgotten(event)
            self._forgotten.note(event.id, event.n)
        elif isinstance(event, AttemptEnded):
            await self._collector.conclude(attempt, event)
        elif isinstance(event, AttemptBegan):
            self._host.run_began()
            if len(attempt.leases) > 1 and not lease.spec.on_demand:
                self._attempts.part_began(lease.id, attempt)
            if event.id not in ended_ids:
                self._events.tell(Started(event.id, event.time))
        elif isinstance(event, HostStep):
            self._attempts.part_reached_barrier(lease.id, attempt, event)

    def _record_if_forgotten(self, event: AttemptEvent) -> None:
        """Journal an attempt whose order was lost from the journal in a power cut, so that its number is not reused."""
        if not self._is_forgotten(event):
            return
        self._events.sync()  # which may order the run on another host
        if self._is_forgotten(event):
            self._events.record(Ended(event.id, event.n, "failed", "lost", "its record was damaged", again=True))

    def _is_forgotten(self, event: AttemptEvent) -> bool:
        journal_state = self._campaign.journal_state
        past = journal_state.of(event.id)
        if event.n <= past.n or past.result or journal_state.is_open(event.id):
            return False
        return self._campaign.run(event.id) is not None

    async def _on_recalled(self, held: list[tuple[str, int]]) -> None:
        lease = self._lease
        for attempt in lease.attempts():
            if len(attempt.leases) == 1:
                continue  # the controller withdraws it when we join, unless it is held
            if (attempt.id, attempt.n) in held:
                self._attempts.resend_barrier(lease.id, attempt)
            else:
                await self._attempts.part_ended(lease.id, attempt, self._loss(attempt, "never got its order"))
        for run_id, n in held:
            if not lease.attempt(run_id, n):
                self.send({"do": "cancel", "id": run_id, "n": n})  # it has moved elsewhere, or was a warm-up
        lease.join(held)

    # After the agent.

    async def _collect_leftovers(self) -> None:
        """Deal with the attempts whose end the agent never reported."""
        lease = self._lease
        if lease.file_sync:
            # Attempts that moved while the host was away, and never ended here, have left logs that nobody has masked.
            for attempt in self._campaign.journal_state.abandoned_on(lease.id):
                if await self._collector.inspect(attempt) is not None:
                    await self._collector.collect([AttemptEnded(attempt.id, attempt.n, cause="lost", kept=True)])
        for attempt in lease.attempts():
            await self._end_if_begun(attempt)
        self._forgotten.discard()
        await self._forgotten.mask_checkpoints()

    async def _end_if_begun(self, attempt: Attempt) -> None:
        has_folder = await self._collector.inspect(attempt) is not None
        has_checkpoint = self._campaign.has_checkpoint(attempt)
        began = self._campaign.journal_state.began_at(attempt.id)
        # Of a host that crashed, the log may lack its last lines, but a new folder shows that the attempt began.
        has_begun = began is not None or (has_folder and not has_checkpoint)
        if has_begun or len(attempt.leases) > 1:
            loss = self._loss(attempt, "was lost", started=began, kept=has_folder or has_checkpoint)
            (loss,) = await self._collector.collect([loss])
            await self._collector.conclude(attempt, loss)

    def _loss(self, attempt: Attempt, what: str, started: float | None = None, kept: bool = False) -> AttemptEnded:
        ended = AttemptEnded(attempt.id, attempt.n, started=started, kept=kept)
        if self._context.shutdown.closing:
            return ended.as_cancelled("cancelled")
        return ended.as_lost(f"the agent on {self._lease.host} {what}")


def _fit_to_on_demand_host(order: RunOrder, host: OnDemandHost) -> None:
    """Adapt an order to a host that is itself the container, and has just what its runs ask for.

    Only GPUs are left to share out there.
    """
    order.pop("container", None)
    order.pop("await_admission", None)
    order.setdefault("hosts", [host.address])
    asked = request_of(order)
    gpus = 0 if host.size.slots == 1 else asked.gpus
    if "service" in order:
        service = order["service"]
        service.pop("container", None)
        service["cpus"] = 0  # the host sees all its node's CPUs, and cannot tell which are its own
        if service["gpus"] and service["command_gpus"]:
            gpus = asked.gpus
    order["takes"] = ResourceRequest(cpus=0, gpus=gpus, memory_bytes=0, exclusive=asked.exclusive)
    if host.image:
        order["image"] = host.image
