"""Leaving a busy worker its next order, so that a slot with quick runs does not wait for the agent between them.

The worker takes that order just before it reports the end of its attempt, and the slot passes straight on. Until then
the order has not begun, and the agent can take it back.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NamedTuple

from ..rules.capacity import request_of
from .held_attempt import HeldAttempt
from .order_pipe import take_order
from .slots import Slots
from .worker_pool import Worker, WorkerPool

if TYPE_CHECKING:
    from ..protocol.orders import AgentSetup, RunOrder

# No order waits behind an attempt that has taken longer than this, since it would be made far out of its turn.
_QUICK_S = 0.25
# With these, the agent has work to do before the attempt starts, or must have recorded its start.
_KEYS_THAT_NEED_THE_AGENT = frozenset(
    ("container", "prepare", "service", "tune", "monitors", "checkpoint", "hosts", "warnings")
)


class _Offer(NamedTuple):
    """An order that has been put in a worker's pipe."""

    order: RunOrder  # as it stood in the queue
    attempt: HeldAttempt  # what it becomes if the worker takes it
    behind: HeldAttempt


class NextOrders:
    """Moves orders from the queue to the pipes of busy workers, and back."""

    def __init__(self, slots: Slots, workers: WorkerPool) -> None:
        self._slots = slots
        self._workers = workers
        self._offers: dict[Worker, _Offer] = {}  # oldest first

    def offer(self, busy_workers: dict[Worker, HeldAttempt], settings: AgentSetup) -> None:
        """Give the queue's first orders to the workers that have none waiting."""
        slots = self._slots
        if settings["secrets"] or not slots.may_pass_on:
            return
        quick_since = time.monotonic() - _QUICK_S
        for worker, attempt in busy_workers.items():
            if not slots.queue:
                return
            if not worker.order_pipe or worker in self._offers or attempt.held_at < quick_since:
                continue
            order = slots.queue[0]
            if _may_follow(attempt, order) and (order["id"], order["n"]) not in slots.held:
                following = slots.successor(attempt, order, settings)
                if worker.order_pipe.put(following.order):
                    self._offers[worker] = _Offer(slots.queue.popleft(), following, attempt)

    def on_ended(self, worker: Worker) -> HeldAttempt | None:
        """The worker has reported its attempt's end. Returns the attempt that it has gone on to."""
        if worker not in self._offers or self._take_back(worker):
            return None
        return self._offers.pop(worker).attempt

    def on_died(self, worker: Worker) -> None:
        """Even if it had taken its next order, it had not begun it: it reports first."""
        if worker in self._offers:
            self._slots.queue.appendleft(self._offers.pop(worker).order)

    def take_back_misplaced(self) -> None:
        """Take back the orders that could start sooner in another slot, or that other campaigns must go before."""
        slots = self._slots
        if not self._offers:
            return
        has_idle_slot = not slots.queue and len(slots.held) < slots.capacity.slots
        oldest_held_at = min([offer.behind.held_at for offer in self._offers.values()])
        if has_idle_slot or not slots.may_pass_on or time.monotonic() - oldest_held_at > _QUICK_S:
            self.take_back_all()

    def take_back_all(self) -> None:
        """Afterwards every order is either in the queue or has begun.

        It may read workers' events, so it must not be called while the selector's results are being dealt with.
        """
        for worker in reversed(list(self._offers)):
            while worker in self._offers and not self._take_back(worker):
                self._workers.read(worker)  # its report is on its way

    def _take_back(self, worker: Worker) -> bool:
        assert worker.order_pipe
        if not take_order(worker.order_pipe.reader):
            return False
        self._slots.queue.appendleft(self._offers.pop(worker).order)
        return True


def _may_follow(attempt: HeldAttempt, order: RunOrder) -> bool:
    """A run that has the host to itself is left undisturbed: the agent's work would overlap its start."""
    if attempt.order["alone"] or attempt.is_cancelled or request_of(order) != request_of(attempt.order):
        return False
    return _KEYS_THAT_NEED_THE_AGENT.isdisjoint(order) and _KEYS_THAT_NEED_THE_AGENT.isdisjoint(attempt.order)
