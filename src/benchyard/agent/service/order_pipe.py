"""A pipe in which a worker's next order waits. Whoever reads it first has it: the worker, or the agent."""

from __future__ import annotations

import os
import select
from typing import TYPE_CHECKING

from ..protocol import wire

if TYPE_CHECKING:
    from ..protocol.worker_messages import WorkerOrder


class OrderPipe:
    """Both ends, as the agent holds them. It must never hold more than one order."""

    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)

    def put(self, order: WorkerOrder) -> bool:
        """False if the order is too long for the kernel to write in one piece."""
        data = wire.encode(order)
        if len(data) > select.PIPE_BUF:
            return False
        os.write(self.writer, data)
        return True

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)


def take_order(reader: int) -> WorkerOrder | None:
    """The order in the pipe, if there is one."""
    try:
        orders: list[WorkerOrder] = wire.decode(os.read(reader, select.PIPE_BUF))
    except BlockingIOError:
        return None
    return orders[0] if orders else None
