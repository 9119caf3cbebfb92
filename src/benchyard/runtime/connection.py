"""Keeps one host in service through dropped links and lost agents: connects, waits, and connects again."""

import asyncio
import enum
import logging
import random
from collections.abc import Callable
from typing import Protocol

from benchyard.agent.rules.backoff import Backoff, jittered
from benchyard.control.events import HostSize, Left
from benchyard.errors import SiteError
from benchyard.model.plan import TIMES
from benchyard.model.records import Released
from benchyard.model.site import SiteKind
from benchyard.providers import health, registry
from benchyard.providers.jobs.empty_starts import EmptyStarts
from benchyard.runtime import host_size
from benchyard.runtime.connect import connect
from benchyard.runtime.context import Purpose, SessionContext
from benchyard.runtime.interfaces import AttemptSink, EventSink, Executor, HostSink, HostSpec, LeaseHolder
from benchyard.runtime.lease import (
    ConnectedHost,
    Lease,
    LeaseState,
    explain_remote_error,
    note_held_up,
    record_new_lease,
)
from benchyard.transport.events import AttemptEnded
from benchyard.transport.relay import ConnectionLostError, LoginError, Relay, RemoteError
from benchyard.transport.stopping import run_unless_stopped, sleep_unless_stopped

log = logging.getLogger("benchyard")

_MOST_EMPTY_LEASES = 6  # in a row that end before any run has begun
_WAIT_FACTOR = 10  # times a site's `lost_after`: the wait for a host without which nothing can be done
_RECONNECT_FACTOR = 3.0


class ConnectionState(enum.Enum):
    """A connection only ever moves down this list."""

    IN_USE = enum.auto()
    RETIRED = enum.auto()  # it gets no more work, but its lease is still to be stopped and collected
    GIVEN_UP = enum.auto()  # it is not tried again, and its lease stays in the journal
    DETACHED = enum.auto()  # likewise, but on purpose: its work goes on without this controller
    LOST = enum.auto()  # the host is no longer ours, so there is nothing to stop or to collect there


class Neighbours(Protocol):
    """What a connection needs to know of the session's other connections."""

    def note_lease(self, connection: "HostConnection") -> None: ...

    def note_joined(self, connection: "HostConnection") -> None: ...

    def has_peers(self, connection: "HostConnection") -> bool: ...

    def peer_has_room(self, connection: "HostConnection", waited_s: float) -> bool: ...

    def within(self, lease_id: str) -> list["HostConnection"]: ...

    def remove(self, connection: "HostConnection") -> None: ...


class HostConnection:
    """Connects to one host or front end for as long as it is wanted, and runs a lease's holder over each connection.

    Given a `lease_id`, it takes that lease up first. It is the `HostSink` of its holders.
    """

    def __init__(
        self,
        spec: HostSpec,
        lease_id: str | None,
        context: SessionContext,
        events: EventSink,
        attempts: AttemptSink,
        neighbours: Neighbours,
        make_holder: Callable[[Lease, HostSink], LeaseHolder],
    ) -> None:
        self.spec = spec
        kind = registry.kind_of(spec.target)
        self.is_front_end = kind in (SiteKind.BATCH, SiteKind.ON_DEMAND)
        self.reads_inputs_in_place = kind is SiteKind.THIS_MACHINE or spec.target.in_place
        self.check = health.HostCheck(spec.target.host)
        self.size: HostSize | None = None  # None until the host has first answered
        self.known = asyncio.Event()  # set once the host has joined, or failed to
        self.finished = asyncio.Event()  # set once `run` will connect no more
        self.away_since: float | None = None
        self.lease: Lease | None = None  # only while it is connected
        self.executor: Executor | None = None  # likewise, and only if the lease takes orders
        self._holder: LeaseHolder | None = None
        self._lease_state = LeaseState(lease_id) if lease_id else None
        self._context = context
        self._events = events
        self._attempts = attempts
        self._neighbours = neighbours
        self._make_holder = make_holder
        self._state = ConnectionState.IN_USE
        self._stopping = asyncio.Event()
        self._connected: asyncio.Task[None] | None = None
        self._empty_leases = EmptyStarts(_MOST_EMPTY_LEASES)
        self._release_reason = ""
        self._warned_of_absence_since: float | None = None

    @property
    def host(self) -> str:
        return self.spec.target.host

    @property
    def lease_id(self) -> str | None:
        return self._lease_state.id if self._lease_state else None

    @property
    def site_label(self) -> str:
        if self.spec.site:
            return self.spec.site.label
        return self._context.campaign.journal_state.leases[str(self.lease_id)].site

    # What the session and the allocators ask.

    @property
    def takes_orders(self) -> bool:
        return self.executor is not None and self.lease is not None and self.lease.joined

    def has_room(self, waited_s: float) -> bool:
        return self.executor is not None and self.takes_orders and self.executor.has_room(waited_s)

    def is_busy(self) -> bool:
        """Whether the host has work, or is about to say that it can take some."""
        if self._holder and self._lease_state:
            return self._holder.is_busy()
        return not self.check.problem and self._is_wanted()

    def longest_wait_s(self) -> float:
        """How long to wait for the host once nothing else can be done.

        One that has not answered since `run` began, and has no work of ours, is not waited for.
        """
        never_reached = self.size is None and not self._lease_state and not self.spec.via
        if self.retired or never_reached or not self.spec.site:
            return 0
        return _WAIT_FACTOR * self.spec.site.lost_after

    def is_overdue(self) -> bool:
        """Whether the host has been away for so long that its runs should move.

        A front end is never overdue, as its jobs go on without it. For a host that was made on demand, the
        `JobAllocator` decides.
        """
        if self.away_since is None or self._holder or not self._lease_state:
            return False
        if self.is_front_end or self.spec.on_demand:
            return False
        if self.retired or not self.spec.site:
            return self.retired
        return self._context.clock.monotonic() - self.away_since > self.spec.site.lost_after

    def is_down(self) -> bool:
        """Whether the runs that are pinned to a host with a problem should wait for it no longer."""
        if not self.longest_wait_s():
            return True
        if self.away_since is None or not self.spec.site:
            return False
        # When every host is away, it is more likely that we are.
        return self._context.clock.monotonic() - self.away_since > self.spec.site.lost_after and self.has_peers()

    def has_batch_jobs(self) -> bool:
        """Whether a batch scheduler may have jobs of this lease that are still wanted."""
        target = self.spec.target
        if not self.lease_id or self.retired or registry.kind_of(target) is not SiteKind.BATCH:
            return False
        return bool(target.job or self._context.campaign.journal_state.submissions_of(self.lease_id))

    # What they order.

    def stop(self) -> None:
        """A host that is away gets one more try, unless there is no time for it or nothing to stop there."""
        if self.detached:
            return
        self._stopping.set()
        if self._holder:
            self._holder.stop()
        elif self._connected and not self._is_worth_another_try():
            self._advance(ConnectionState.GIVEN_UP)
            self._connected.cancel()

    def _is_worth_another_try(self) -> bool:
        if not self.lease_id:
            return False
        if self.away_since is None:
            return True
        is_written_off = self.check.problem and not self._context.campaign.attempts(self.lease_id)
        return not is_written_off and not self._context.shutdown.forced.is_set()

    def give_back(self) -> None:
        """Stop, and take no new lease. Unlike `retire`, it is no fault of the host."""
        self._advance(ConnectionState.RETIRED)
        self.stop()

    def detach(self) -> None:
        """End the connection, and stop nothing. The lease stays in the journal for the next controller."""
        self._advance(ConnectionState.DETACHED)
        self._stopping.set()
        if self._connected:
            self._connected.cancel()

    async def release_lost(self, reason: str, cause: str = "lost") -> None:
        """The host is no longer ours. Its attempts end with this `cause`, and its lease is released."""
        if self._state is ConnectionState.LOST:
            return
        self._advance(ConnectionState.LOST)
        self._stopping.set()
        self.known.set()
        # Seen through even if the front end's connection drops meanwhile, and takes our caller with it.
        await asyncio.shield(self._release_lost(reason, cause))

    async def _release_lost(self, reason: str, cause: str) -> None:
        if self._connected:
            self._connected.cancel()
            await asyncio.wait([self._connected])
        lease_id = self.lease_id
        if lease_id:
            await self._end_attempts(lease_id, reason, cause)
            self._events.tell(Left(lease_id))
            self._events.record(Released(lease_id))
        self._lease_state = None
        self._neighbours.remove(self)

    async def mark_attempts_lost(self) -> None:
        """End the attempts of a host that stays away. A result that comes later is kept, but does not count."""
        lease_id = self.lease_id
        if not lease_id or not self._context.campaign.attempts(lease_id):
            return
        if self._warned_of_absence_since != self.away_since:
            self._warned_of_absence_since = self.away_since
            campaign = self._context.campaign
            if all(map(campaign.is_pinned, campaign.attempts(lease_id))):
                log.warning(f"{self.host} stays away, so the runs that are pinned to it are given up.")
            else:
                log.warning(f"{self.host} stays away, so its runs move to other hosts.")
        await self._end_attempts(lease_id, f"{self.host} was lost", "lost")
        self._events.tell(Left(lease_id))

    async def _end_attempts(self, lease_id: str, reason: str, cause: str) -> None:
        campaign = self._context.campaign
        for attempt in campaign.attempts(lease_id):
            # The work of an attempt with a checkpoint may count, and its time is unknown.
            has_worked = campaign.has_checkpoint(attempt) and campaign.journal_state.has_begun(attempt.id)
            bounds = TIMES if has_worked else ()
            ended = AttemptEnded(attempt.id, attempt.n, cause, reason, kept=cause != "lost", bounds=bounds)
            await self._attempts.part_ended(lease_id, attempt, ended)

    def _advance(self, state: ConnectionState) -> None:
        if state.value > self._state.value:
            self._state = state

    # What a lease's holder tells and asks: see HostSink.

    @property
    def retired(self) -> bool:
        return self._state is not ConnectionState.IN_USE

    @property
    def detached(self) -> bool:
        return self._state is ConnectionState.DETACHED

    def retire(self, problem: str) -> None:
        if self.retired:
            return
        self._advance(ConnectionState.RETIRED)
        self._note_problem(problem)
        if self._holder:
            self._holder.stop()

    def joined(self) -> None:
        if self.check.problem and not self.retired:
            log.log(logging.DEBUG if self.spec.on_demand else logging.INFO, f"{self.host} is back.")
            self.check.problem = None
        self.away_since = None
        self._neighbours.note_joined(self)
        self.known.set()

    def run_began(self) -> None:
        self._empty_leases.worked()

    def released(self, reason: str) -> None:
        self._lease_state = None
        self._release_reason = reason

    def has_peers(self) -> bool:
        return self._neighbours.has_peers(self)

    def peer_has_room(self, waited_s: float) -> bool:
        return self._neighbours.peer_has_room(self, waited_s)

    def _note_problem(self, problem: str) -> None:
        """The first problem is logged, unless the site's first check or an allocator is going to report it."""
        is_listed = self.known.is_set() or not self.spec.site
        if self.check.problem is None and is_listed and not self.spec.on_demand:
            log.warning(problem)
        self.check.problem = problem
        self.known.set()

    # Connecting.

    async def run(self) -> None:
        """Returns once the host is no longer wanted, or has been given up."""
        try:
            await self._reconnect_while_wanted()
        finally:
            self.finished.set()
            self.known.set()
        if not self.spec.via and not self.detached:
            await self._leave_lease_behind()

    def _is_wanted(self) -> bool:
        if self._lease_state:
            return True
        return bool(self.spec.site) and not self.retired and not self._context.shutdown.closing

    async def _reconnect_while_wanted(self) -> None:
        timeouts = self._context.timeouts
        backoff = Backoff(timeouts.first_reconnect_s, timeouts.longest_reconnect_s, _RECONNECT_FACTOR)
        failures = 0
        while self._is_wanted() and self._state in (ConnectionState.IN_USE, ConnectionState.RETIRED):
            # In a task of its own, which is cancelled to drop the connection.
            self._connected = asyncio.create_task(self._connect_and_serve())
            try:
                await self._connected
            except asyncio.CancelledError:
                return
            except SiteError as error:
                failures = 1 if self.away_since is None else failures + 1
                if not await self._wait_to_reconnect(error, backoff.pause_s(failures)):
                    self.retire(str(error))
                    return

    async def _wait_to_reconnect(self, error: SiteError, pause_s: float) -> bool:
        """Returns whether to connect again."""
        is_last_try = self._context.shutdown.closing or not self.spec.site
        was_up = self.size is not None
        is_first_failure = self.away_since is None
        if is_first_failure:
            self.away_since = self._context.clock.monotonic()

        if isinstance(error, LoginError) and was_up and not is_last_try:
            return await self._wait_for_login(error, pause_s)
        if not isinstance(error, ConnectionLostError) or self.retired:
            return False
        # One bad connection to a host that has an earlier controller's work must not stop the campaign, and that work.
        has_earlier_work = self._lease_state is not None and not is_last_try
        if is_first_failure and (was_up or has_earlier_work):
            return True  # not worth a message, unless the next try fails too
        if is_last_try:
            return False
        self._note_lost_contact(error)
        await sleep_unless_stopped(self._stopping, jittered(pause_s, random.random()))
        return True

    async def _wait_for_login(self, error: LoginError, pause_s: float) -> bool:
        log.warning(f"{error} Its runs go on meanwhile.")
        self.check.problem = str(error)
        if not await run_unless_stopped(self._stopping, registry.wait_for_login(self.spec.target)):
            return False
        await asyncio.sleep(pause_s)
        return True

    def _note_lost_contact(self, error: ConnectionLostError) -> None:
        if self.is_front_end and self.lease_id:
            self._note_problem(f"{error} Its jobs go on meanwhile.")
            note_held_up(self._context.folder, self.lease_id, self.site_label, f"there is no contact: {error}")
        else:
            self._note_problem(str(error))

    async def _connect_and_serve(self) -> None:
        relay = await (self.spec.via() if self.spec.via else connect(self.spec.target))
        try:
            host = await self._examine(relay)
            while self._is_wanted():
                await self._serve_lease(host)
        except RemoteError as error:
            raise explain_remote_error(self.spec, self._context, error) from None
        finally:
            await relay.close()

    async def _examine(self, relay: Relay) -> ConnectedHost:
        spec = self.spec
        context = self._context
        engines = []
        if spec.site and not self.is_front_end and not spec.on_demand:
            engines = context.engines.get(spec.site.name, [])
        await health.examine(relay, spec.target, self.check, engines, context.secrets, need_room=not self._lease_state)
        facts = self.check.facts
        if self.is_front_end:
            self.size = host_size.of_queue(spec.site)
        elif spec.on_demand:
            self.size = host_size.of_on_demand_host(spec.on_demand, facts)
        else:
            self.size = host_size.of_host(spec, facts, context.most_runs, warn=self.size is None)
        try:
            health.check_engines(self.check, engines)
        except SiteError as error:
            self.retire(str(error))  # an earlier lease there is still to be collected
        return ConnectedHost(spec, relay, facts, self.size)

    async def _serve_lease(self, host: ConnectedHost) -> None:
        is_new = self._lease_state is None
        if self._lease_state is None:
            self._lease_state = record_new_lease(host, self._context, self._events)
            self._neighbours.note_lease(self)
        try:
            self.lease = Lease(self._lease_state, host, self._context, self._events, self, is_new)
            self._holder = self._make_holder(self.lease, self)
            self.executor = self._holder if isinstance(self._holder, Executor) else None
            await self._holder.run()
        finally:
            self.lease = None
            self.executor = None
            self._holder = None
        if not self._context.shutdown.closing and self._empty_leases.add():
            self.retire(f"{self.host}: the agent keeps ending before it starts a run: {self._release_reason}")

    async def _leave_lease_behind(self) -> None:
        """The lease stays in the journal, so that a later command can collect and clear what is on the host."""
        context = self._context
        lease_id = self.lease_id
        if not lease_id or lease_id not in context.campaign.journal_state.leases:
            return
        record = context.campaign.journal_state.leases[lease_id]
        if context.purpose is Purpose.COLLECT:  # its jobs go on, so nothing is lost
            self._events.fail(SiteError(self.check.problem or f"{self.host} cannot be reached."))
            return
        if not context.shutdown.closing:
            if not self.spec.site:
                await self.mark_attempts_lost()
            for inner in self._neighbours.within(lease_id):
                await inner.release_lost(f"{self.host} was lost")
        is_old = context.clock.time() - record.time > context.timeouts.forget_lease_s
        if is_old and not context.campaign.attempts(lease_id):
            self._events.record(Released(lease_id))
        elif context.shutdown.closing and self.is_front_end:
            advice = "`run` collects them, and `cancel` removes them."
            log.warning(f'the site "{record.site}" may still have jobs. {advice}')
        elif context.shutdown.closing:
            advice = "Any work there ends by itself; `run` or `cancel` clears it later."
            log.warning(f"{self.host} cannot be reached. {advice}")
