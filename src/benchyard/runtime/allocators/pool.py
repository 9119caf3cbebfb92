"""The allocator of a pool, which is several sites under one name."""

import asyncio
import logging
from collections.abc import Mapping

from benchyard.control.events import HostsListed
from benchyard.errors import SiteError
from benchyard.runtime.interfaces import Allocator, EventSink

log = logging.getLogger("benchyard")


class PoolAllocator:
    """Runs its members' allocators together, and goes on without those that fail, unless `every_member` is set."""

    def __init__(
        self, name: str, members: Mapping[str, Allocator], events: EventSink, every_member: bool = False
    ) -> None:
        self._name = name
        self._members = members
        self._events = events
        self._every_member = every_member

    async def run(self) -> None:
        # Until a member's hosts are listed, no run may be skipped as too big for the others.
        for member in self._members:
            self._events.tell(HostsListed(self._name, None, member))
        results = await asyncio.gather(*map(_failure_of, self._members.values()))
        failures = [failure for failure in results if failure]
        if len(failures) == len(self._members) or (failures and self._every_member):
            raise SiteError("\n".join(map(str, failures)))
        for failure in failures:
            log.warning(f"{failure} The pool goes on without it.")


async def _failure_of(allocator: Allocator) -> SiteError | None:
    try:
        await allocator.run()
    except SiteError as error:
        return error
    return None
