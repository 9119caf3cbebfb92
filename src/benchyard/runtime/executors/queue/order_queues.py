"""A batch lease's folder as the controller uses it: a queue of orders for each shape of job, and the control log."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from benchyard.agent.protocol import requests
from benchyard.agent.protocol.job_config import Control
from benchyard.agent.protocol.orders import QueuedOrder
from benchyard.agent.protocol.wire import encode
from benchyard.providers.jobs.scaling import Demand
from benchyard.providers.jobs.shapes import JobShape
from benchyard.transport.relay import Relay

# A run's id, and the number of its attempt.
AttemptKey = tuple[str, int]


class WaitingOrder(NamedTuple):
    """An order that no job is known to have taken."""

    claim: str  # the name of the link by which a job takes it
    since: float  # on the tracker's clock


@dataclass(eq=False)
class OrderQueue:
    """The orders for one shape of job."""

    name: str
    shape: JobShape | None = None  # None while it has no order for which we would submit a job
    waiting: dict[AttemptKey, WaitingOrder] = field(default_factory=dict)  # oldest first
    empty_jobs: int = 0  # if its jobs are pinned: how many in a row have done no work

    @property
    def is_pinned(self) -> bool:
        """Whether its jobs ask for hosts by name."""
        return bool(self.shape and self.shape.request.hosts)

    @property
    def waiting_since(self) -> float:
        """When its oldest order was sent. It must have one."""
        return next(iter(self.waiting.values())).since

    def demand(self) -> Demand:
        if not self.waiting:
            return Demand(self.name, self.shape, 0)
        return Demand(self.name, self.shape, len(self.waiting), self.waiting_since)


class OrderQueues:
    """Writes to a lease's queues through the relay on the front end, and knows which orders wait in them."""

    def __init__(self, relay: Relay, lease: str) -> None:
        self._relay = relay
        self._lease = lease
        self._queues: dict[str, OrderQueue] = {}

    def named(self, name: str) -> OrderQueue:
        if name not in self._queues:
            self._queues[name] = OrderQueue(name)
        return self._queues[name]

    def all(self) -> list[OrderQueue]:
        return list(self._queues.values())

    def with_orders(self) -> list[OrderQueue]:
        return [queue for queue in self._queues.values() if queue.waiting]

    def forget_empty_pinned(self) -> None:
        """There may be one for every pair of hosts, and each step looks at all queues."""
        self._queues = {name: queue for name, queue in self._queues.items() if queue.waiting or not queue.is_pinned}

    async def for_shape(self, shape: JobShape) -> OrderQueue:
        """The queue for new orders of this shape. Its folder is made if need be."""
        queue = self.named(shape.name)
        if not queue.shape:
            await self.write_files(shape, {})
            queue.shape = shape
        return queue

    async def write_files(self, shape: JobShape, files: Mapping[str, str]) -> None:
        await self._relay.ask(requests.write_queue_files, lease=self._lease, queue=shape.name, files=files)

    def append(self, queue: OrderQueue, orders: Sequence[QueuedOrder], now: float) -> None:
        data = b"".join(map(encode, orders))
        self._relay.tell(requests.append_orders, lease=self._lease, queue=queue.name, data=data)
        for order in orders:
            queue.waiting[order["id"], order["n"]] = WaitingOrder(order["claim"], now)

    def tell_jobs(self, control: Control) -> None:
        self._relay.tell(requests.append_control, lease=self._lease, data=encode(control))

    async def revoke(self, queue: OrderQueue, keys: Iterable[AttemptKey]) -> list[AttemptKey]:
        """Take waiting orders back. Returns those that no job had taken, and that now none will."""
        by_claim = {queue.waiting[key].claim: key for key in keys}
        if not by_claim:
            return []
        claims = await self._relay.ask(requests.revoke, lease=self._lease, queue=queue.name, claims=list(by_claim))
        revoked = [by_claim[claim] for claim in claims]
        for key in revoked:
            queue.waiting.pop(key, None)
        return revoked

    async def revoke_all(self, queues: Iterable[OrderQueue]) -> list[AttemptKey]:
        revoked = []
        for queue in queues:
            revoked += await self.revoke(queue, list(queue.waiting))
        return revoked

    async def take_claimed(self, queue: OrderQueue, log_name: str) -> list[AttemptKey]:
        """The orders that a job runner has claimed without saying so in its log. They no longer count as waiting."""
        by_claim = {order.claim: key for key, order in queue.waiting.items()}
        if not by_claim:
            return []
        claims = list(by_claim)
        owners = await self._relay.ask(requests.claim_owners, lease=self._lease, queue=queue.name, claims=claims)
        taken = []
        for claim, owner in owners.items():
            key = by_claim[claim]
            if owner == log_name and key in queue.waiting:
                del queue.waiting[key]
                taken.append(key)
        return taken
