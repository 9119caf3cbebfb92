"""Puts the controller's orders into a batch lease's queues, and takes back those that should wait there no longer."""

import collections
import os
from collections.abc import Iterable
from typing import cast

from benchyard.agent.protocol.orders import CancelOrder, Order, QueuedOrder, RunOrder
from benchyard.agent.protocol.replies import QueueEntry
from benchyard.control.runs import Run
from benchyard.model.plan import Point
from benchyard.providers.jobs.shapes import JobShape, JobShapes
from benchyard.runtime.context import Purpose, SessionContext
from benchyard.runtime.executors.queue.order_queues import AttemptKey, OrderQueue, WaitingOrder
from benchyard.runtime.executors.queue.pending_results import PendingResults
from benchyard.runtime.executors.queue.state import BatchState
from benchyard.runtime.interfaces import EventSink
from benchyard.transport.events import AttemptEnded


class OrderRouter:
    """Chooses the queue for each order, by the shape of job that its run asks for."""

    def __init__(
        self, state: BatchState, context: SessionContext, events: EventSink, shapes: JobShapes, results: PendingResults
    ) -> None:
        self._state = state
        self._queues = state.queues
        self._campaign = context.campaign
        self._tracks_all = context.purpose is Purpose.SUBMIT
        self._events = events
        self._shapes = shapes
        self._results = results
        self._shape_cache: dict[int, JobShape] = {}  # by the position of a point's settings in the plan

    def adopt(self, entries: Iterable[QueueEntry]) -> list[AttemptKey]:
        """Take up the orders that earlier connections left in the queues. Returns those that are still awaited."""
        held = []
        for entry in entries:
            run_id, n, _ = entry["claim"].split(".")
            key = run_id, int(n)
            if not self._state.lease.attempt(*key):
                continue
            held.append(key)
            if entry["owner"]:
                self._state.runners.named(entry["owner"]).open[key] = False
            else:
                self._queues.named(entry["queue"]).waiting[key] = WaitingOrder(entry["claim"], self._state.clock())
        return held

    async def revoke_stale(self) -> set[AttemptKey]:
        """Take back the adopted orders that wait for a shape of job which their runs no longer ask for.

        A lease that takes no new orders gives all of them back. The exception is one that is only outdated by its
        agent's version: it keeps them, so that its waiting jobs keep their places in the queue.
        """
        revoked: set[AttemptKey] = set()
        for queue in self._queues.all():
            stale = []
            for key in queue.waiting:
                point = self._point_of(key[0])
                if point and self._state.takes_orders and self.shape_of(point).name == queue.name:
                    queue.shape = self.shape_of(point)
                elif not (point and self._state.lease.spec.outdated):
                    stale.append(key)
            revoked.update(await self._queues.revoke(queue, stale))
        return revoked

    async def dispatch(self, orders: list[Order]) -> None:
        batches: dict[OrderQueue, list[QueuedOrder]] = collections.defaultdict(list)
        self._queues.forget_empty_pinned()
        for order in orders:
            if order["do"] == "run" and (run := self._campaign.run(order["id"])):
                queue = await self._queues.for_shape(self.shape_of(self._campaign.plan.points[run.point]))
                batches[queue].append(self.queued(order, run))
        # Jobs cannot be asked what they hold, so no power cut may take the record of an order that they have.
        if batches and self._events.sync():
            for queue, batch in batches.items():
                untaken = [order for order in batch if (order["id"], order["n"]) not in self._state.taken.began]
                self._queues.append(queue, untaken, self._state.clock())
        for order in orders:
            if order["do"] == "cancel":
                await self._cancel(order)

    def _point_of(self, run_id: str) -> Point | None:
        run = self._campaign.run(run_id)
        return self._campaign.plan.points[run.point] if run else None

    def shape_of(self, point: Point) -> JobShape:
        plan = self._campaign.plan
        if hosts := plan.pinned_hosts(point):
            return self._shapes.of(plan.settings_of(point), hosts)
        if point.run_settings not in self._shape_cache:
            self._shape_cache[point.run_settings] = self._shapes.of(self._campaign.plan.settings_of(point))
        return self._shape_cache[point.run_settings]

    @property
    def may_track_any(self) -> bool:
        """A shortcut: if not, `is_tracked` is false for all runs."""
        plan = self._campaign.plan
        if self._tracks_all or plan.needs or self._campaign.journal_state.delegated_ids():
            return True
        return any(settings.retries or settings.checkpoint for settings in plan.run_settings)

    def is_tracked(self, run: Run) -> bool:
        """Whether jobs note how its attempts end. That costs a little, so it is done only where something follows."""
        plan = self._campaign.plan
        point = plan.points[run.point]
        settings = plan.settings_of(point)
        if self._tracks_all or point.needs or settings.retries or settings.checkpoint or self._campaign.is_needed(run):
            return True
        return self._campaign.journal_state.delegation(run.id) is not None

    def queued(self, order: RunOrder, run: Run) -> QueuedOrder:
        plan = self._campaign.plan
        point = plan.points[run.point]
        if "warmup" in order:  # it runs among the same files
            order["warmup"]["base"] = order["base"]
            if "staged" in order:
                order["warmup"]["staged"] = order["staged"]
        queued = cast(
            QueuedOrder,
            {
                **order,
                "claim": f"{order['id']}.{order['n']}.{os.urandom(3).hex()}",
                "nodes": plan.settings_of(point).resources.nodes,
                "kinds": [point.digest, plan.tasks[point.task].name],
            },
        )
        if hosts := plan.pinned_hosts(point):
            queued["pinned"] = list(hosts)
        if self.is_tracked(run):
            rules = plan.settings_of(point).rules
            queued["tracking"] = {
                "depth": self._campaign.depth(run),
                "pass_patterns": list(rules.pass_patterns),
                "fail_patterns": list(rules.fail_patterns),
            }
        return queued

    async def _cancel(self, order: CancelOrder) -> None:
        """A job that has the attempt ends it. If none has taken it, it ends here."""
        key = order["id"], order["n"]
        self._queues.tell_jobs(order)
        for queue in self._queues.all():
            if key in queue.waiting and await self._queues.revoke(queue, [key]):
                self._results.add(AttemptEnded(*key, cause="cancelled"))
