"""Orders on their way to a lease."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from benchyard.agent.protocol import layout
from benchyard.agent.protocol.orders import Order, RunOrder
from benchyard.runtime.context import SessionContext
from benchyard.runtime.lease import Lease
from benchyard.store.folder import explained


class Outbox:
    """Sends orders in the order in which they came, each after the files that it needs."""

    def __init__(self, lease: Lease, context: SessionContext) -> None:
        self._lease = lease
        self._results = context.folder.path
        self._trees = context.trees
        self._orders: asyncio.Queue[Order] = asyncio.Queue()
        self._unsent = 0
        self._delivering = asyncio.Lock()  # so that no file is copied twice at once

    def __len__(self) -> int:
        return self._orders.qsize()

    def put(self, order: Order) -> None:
        self._unsent += 1
        self._orders.put_nowait(order)

    def has_unsent(self) -> bool:
        return self._unsent > 0

    async def run(self, dispatch: Callable[[list[Order]], Awaitable[None]]) -> None:
        """Hand batches of orders to `dispatch` until cancelled. On an error, reports it to the lease and returns."""
        with self._lease.reporting_errors():
            while True:
                batch = [await self._orders.get()]
                while not self._orders.empty():
                    batch.append(self._orders.get_nowait())
                for order in batch:
                    await self._deliver_files(order)
                await dispatch(batch)
                self._unsent -= len(batch)

    async def deliver_inputs(self, order: RunOrder) -> None:
        """For an order that is not sent: bring the host its inputs, but no checkpoint, and point the order at them."""
        has_checkpoint = order.pop("checkpoint", False)
        await self._deliver_files(order)
        if has_checkpoint:
            order["checkpoint"] = True

    async def deliver_needed(self, folders: Iterable[str]) -> None:
        if file_sync := self._lease.file_sync:
            async with self._delivering:
                with explained(self._results):
                    for folder in folders:
                        await file_sync.deliver_needed(folder)

    async def _deliver_files(self, order: Order) -> None:
        if order["do"] != "run":
            return
        inputs = order.pop("inputs", ())
        needed_folders = order.pop("needed_folders", {})
        if "trees" in order:
            async with self._delivering:
                with explained(self._results):
                    for tree in order["trees"].values():
                        await asyncio.to_thread(self._trees.make, self._results / layout.TREES / tree)
        if file_sync := self._lease.file_sync:
            async with self._delivering:
                with explained(self._results):
                    await file_sync.deliver(order, inputs, needed_folders)
