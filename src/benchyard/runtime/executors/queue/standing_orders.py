"""Keeps a batch lease's standing orders in step with the controller. See `agent.protocol.standing`."""

import asyncio
import json
from typing import Any

from benchyard.agent.protocol import requests
from benchyard.agent.protocol.orders import RunOrder
from benchyard.agent.protocol.standing import NeededRun, StandingNeed, StandingOrder, StandingOrders
from benchyard.control.delegation import Delegable, DelegableRun
from benchyard.control.events import Send
from benchyard.errors import InputError
from benchyard.model.records import Attempt, Delegated, Ended
from benchyard.runtime.context import Purpose, SessionContext
from benchyard.runtime.executors.outbox import Outbox
from benchyard.runtime.executors.queue.order_router import OrderRouter
from benchyard.runtime.executors.queue.state import BatchState
from benchyard.runtime.interfaces import EventSink
from benchyard.store.layout import attempt_dir

_CHECK_EVERY_S = 0.05
_SHORTEST_PAUSE_S = 1.0
_PAUSE_PER_WRITING = 20  # so that writing them takes a small share of the time, however often runs fail
_MOST_RUNS_WHILE_ATTENDED = 10_000  # a larger campaign is not all written out at once
_MOST_LATER_ATTEMPTS = 50  # of a run that reads `run.attempt`, whose orders must be made beforehand
_RUNS_PER_TURN = 100  # of the event loop
# The job runner gives each attempt its own value of these.
_SET_BY_THE_JOB = ("n", "dir", "earlier_logs", "claim", "warmup")


class StandingWriter:
    """Writes the standing orders, and again whenever an attempt has ended in a way that jobs may have misjudged."""

    def __init__(
        self, state: BatchState, context: SessionContext, events: EventSink, router: OrderRouter, outbox: Outbox
    ) -> None:
        self._state = state
        self._lease = state.lease
        self._context = context
        self._campaign = context.campaign
        self._events = events
        self._router = router
        self._outbox = outbox
        self._written_for: tuple[int, int] | None = None
        self._has_file = not state.lease.is_new  # an earlier controller may have written one

    @property
    def is_wanted(self) -> bool:
        """Jobs that start runs by themselves could not keep to a limit that the controller is applying."""
        site = self._state.site
        if not self._state.takes_orders or site.member or site.settings.max_node_hours is not None:
            return False
        if self._context.purpose is Purpose.SUBMIT:
            return True
        return not self._context.most_runs and self._campaign.unsettled <= _MOST_RUNS_WHILE_ATTENDED

    @property
    def has_been_written(self) -> bool:
        return self._written_for is not None

    @property
    def is_current(self) -> bool:
        return self._written_for == self._situation()

    def _situation(self) -> tuple[int, int]:
        return self._state.setbacks, self._campaign.run_count

    async def run(self) -> None:
        """Until it is cancelled."""
        clock = self._context.clock
        while True:
            pause_s = _CHECK_EVERY_S
            if self.is_wanted and not self.is_current:
                began_at = clock.monotonic()
                await self._write_current()
                if self._context.purpose is Purpose.RUN:
                    pause_s = max(_SHORTEST_PAUSE_S, _PAUSE_PER_WRITING * min(clock.monotonic() - began_at, 5))
            await asyncio.sleep(pause_s)

    async def withdraw(self) -> None:
        """From now on, jobs start nothing by themselves."""
        await self._write({"version": 0, "unattended": False, "needs": [], "runs": []})

    async def _write_current(self) -> None:
        situation = self._situation()
        delegable = Delegable([], {}, [])
        if self._router.may_track_any:
            delegable = self._campaign.delegable(self._state.site.name, self._lease.id)
        runs = [entry for entry in delegable.runs if self._router.is_tracked(entry.run)]
        if version := self._delegate(runs):
            positions = {need: position for position, need in enumerate(delegable.needs)}
            orders = []
            for count, entry in enumerate(runs, 1):
                orders.append(await self._standing_order(entry, positions))
                if count % _RUNS_PER_TURN == 0:
                    await asyncio.sleep(0)
            needs = [await self._need(need, members) for need, members in delegable.needs.items()]
            is_unattended = self._context.purpose is Purpose.SUBMIT
            standing: StandingOrders = {"version": version, "unattended": is_unattended, "needs": needs, "runs": orders}
            if any(task.revisions for task in self._campaign.plan.tasks):
                standing["in_steps"] = True  # so that revisions are measured in turn, once all have been built
            await self._write(standing)
        self._written_for = situation

    def _delegate(self, runs: list[DelegableRun]) -> int | None:
        """Journal that jobs may start these runs. Returns the version of the orders, or None if that failed."""
        journal_state = self._campaign.journal_state
        lease_id = self._lease.id
        version = journal_state.standing_version(lease_id)
        new = []
        for entry in runs:
            delegated = journal_state.delegation(entry.run.id)
            if not delegated or delegated.lease != lease_id:
                new.append(entry.run.id)
        if not new:
            return version or 1
        return version + 1 if self._events.record(Delegated(lease_id, version + 1, new)) else None

    async def _write(self, orders: StandingOrders) -> None:
        if not orders["runs"] and not self._has_file:
            return
        self._has_file = bool(orders["runs"])
        data = json.dumps(orders, separators=(",", ":")).encode()
        await self._lease.relay.ask(requests.write_standing_orders, lease=self._lease.id, data=data)
        self._state.queues.tell_jobs({"do": "standing"})

    async def _need(self, position: int, members: list[str | Ended]) -> StandingNeed:
        plan = self._campaign.plan
        need = plan.needs[position]
        runs: list[NeededRun] = []
        for member in members:
            if isinstance(member, str):
                runs.append({"id": member})
            else:
                runs.append({"id": member.id, "n": member.n, "dir": str(member.dir)})
        await self._outbox.deliver_needed([run["dir"] for run in runs if "dir" in run])
        return {"task": plan.tasks[need.task].name, "any": need.any, "runs": runs}

    async def _standing_order(self, entry: DelegableRun, need_positions: dict[int, int]) -> StandingOrder:
        point = self._campaign.plan.points[entry.run.point]
        order = await self._order(entry, entry.n)
        standing: StandingOrder = {
            "queue": self._router.shape_of(point).name,
            "order": self._router.queued(order, entry.run),
            "is_queued": entry.is_open,
            "first": entry.first,
            "retries": entry.retries,
            "losses": entry.losses,
            "needs": [need_positions[need] for need in point.needs],
        }
        assert self._context.orders
        if self._context.orders.reads_attempt_number(entry.run.point):
            standing["later"] = await self._later_attempts(entry, order)
        return standing

    async def _order(self, entry: DelegableRun, n: int) -> RunOrder:
        """With its inputs in place. The job adds the folders of its needs."""
        plan = self._campaign.plan
        run = entry.run
        point = plan.points[run.point]
        settings = plan.settings_of(point)
        folder = attempt_dir(plan, point, run.repeat, run.id, entry.first if settings.checkpoint else n)
        attempt = Attempt(run.id, n, folder, (self._lease.id,))
        assert self._context.orders
        send = Send(attempt, run.point, run.repeat, n - entry.first + 1, settings.warmup)
        order = self._context.orders.make(send, with_needs=False)
        await self._outbox.deliver_inputs(order)
        return order

    async def _later_attempts(self, entry: DelegableRun, order: RunOrder) -> list[dict[str, Any]]:
        count = _MOST_LATER_ATTEMPTS if order.get("checkpoint") else entry.retries + entry.losses
        base = dict(order)
        later = []
        for n in range(entry.n + 1, entry.n + 1 + min(count, _MOST_LATER_ATTEMPTS)):
            try:
                other = await self._order(entry, n)
            except InputError:
                break  # an expression has no value for this attempt. A controller says so if it is ever due
            later.append(
                {key: value for key, value in other.items() if key not in _SET_BY_THE_JOB and value != base.get(key)}
            )
        return later
