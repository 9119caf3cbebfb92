"""The relay's notices about one batch lease, with marks by which other tasks learn how far they have been handled."""

import asyncio
from dataclasses import dataclass, field

from benchyard.agent.protocol.notices import Notice
from benchyard.transport.relay import Relay


@dataclass(frozen=True)
class Mark:
    """A place among the notices. `reached` is set once all before it have been handled."""

    settle: bool  # whether to act on all that is known first
    reached: asyncio.Event = field(default_factory=asyncio.Event)


class Inbox:
    """Has one reader, so that news of the jobs is handled in order, one piece at a time."""

    def __init__(self, relay: Relay, lease: str) -> None:
        self._relay = relay
        self._lease = lease
        self._items: asyncio.Queue[tuple[Notice, bytes] | Mark] = asyncio.Queue()

    async def receive(self) -> None:
        """Take in the relay's notices until it raises ConnectionLostError."""
        while True:
            notice, data = await self._relay.next_notice()
            if notice["lease"] == self._lease:
                self._items.put_nowait((notice, data))

    async def next(self) -> tuple[Notice, bytes] | Mark:
        return await self._items.get()

    async def catch_up(self, settle: bool = False) -> None:
        """Wait until all that the logs have said so far has been handled."""
        mark = Mark(settle)
        self._items.put_nowait(mark)
        await mark.reached.wait()

    def settle_again(self) -> None:
        """Have the reader go on with a backlog, after the notices that have come meanwhile."""
        self._items.put_nowait(Mark(settle=True))
