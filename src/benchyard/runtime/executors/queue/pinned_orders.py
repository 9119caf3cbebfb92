"""Keeps a batch lease's pinned orders from waiting for hosts that are down, or from holding up hosts that are not."""

import asyncio
import contextlib

from benchyard.control.events import HostsChecked, OrdersRefused
from benchyard.providers.base import SchedulerUnreachableError
from benchyard.providers.jobs.scaler import JobScaler
from benchyard.runtime.context import SessionContext
from benchyard.runtime.executors.queue.order_queues import OrderQueue
from benchyard.runtime.executors.queue.state import BatchState
from benchyard.runtime.interfaces import EventSink

# A host's next test waits for the scheduler's verdict on its last job. One poll serves all hosts.
_VERDICT_WITHIN_S = 5.0


class PinnedOrders:
    """Tells the controller of the hosts' states, and takes back the orders that it no longer wants to wait."""

    def __init__(self, state: BatchState, context: SessionContext, events: EventSink, scaler: JobScaler) -> None:
        self._state = state
        self._campaign = context.campaign
        self._events = events
        self._client = scaler.client
        self._watch = scaler.host_watch
        # An order must be reported as taken back only once: the controller may send the same attempt again.
        self._revoking = asyncio.Lock()

    async def step(self) -> None:
        if not self._state.takes_orders or not self._watch.is_needed:
            return
        jobs = self._state.tracker.jobs.values()
        if not self._state.site.packed and any(tracked.script_has_ended and not tracked.has_ended for tracked in jobs):
            with contextlib.suppress(SchedulerUnreachableError):
                await self._client.poll_if_older(_VERDICT_WITHIN_S)
        async with self._revoking:
            await self._check(now=False)

    async def refuse(self, queue: OrderQueue, reason: str) -> None:
        """The queue's jobs cannot work. If that is since a host has just gone down, that host is the better reason."""
        async with self._revoking:
            await self._check(now=True)
            if revoked := await self._state.queues.revoke_all([queue]):
                self._events.tell(OrdersRefused(self._state.lease.id, revoked, reason.rstrip(".")))

    async def _check(self, now: bool) -> None:
        state = self._state
        states = await self._watch.check(now)
        if states is None:
            return
        self._events.tell(HostsChecked(state.site.name, states))
        for queue in state.queues.with_orders():
            keys = [(run_id, n) for run_id, n in queue.waiting if self._campaign.should_give_way(run_id)]
            if revoked := await state.queues.revoke(queue, keys):
                self._events.tell(OrdersRefused(state.lease.id, revoked, reason=None))
