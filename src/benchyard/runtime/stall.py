"""Notices when a campaign can only go on with hosts that are missing."""

import logging

from benchyard.errors import SiteError
from benchyard.runtime.connection import HostConnection
from benchyard.runtime.connections import MOST_LISTED_HOSTS, Connections, unusable_hosts_error
from benchyard.runtime.context import SessionContext
from benchyard.text.units import roughly

log = logging.getLogger("benchyard")


def remaining_runs(count: int) -> str:
    return "1 run remains" if count == 1 else f"{count:,} runs remain"


class StallWatch:
    """Times how long no host has had anything to do while some are missing."""

    def __init__(self, connections: Connections, context: SessionContext) -> None:
        self._connections = connections
        self._context = context
        self._stalled_since: float | None = None
        self._has_warned = False

    def reset(self) -> None:
        self._stalled_since = None
        self._has_warned = False

    def check(self) -> None:
        """Raises SiteError once the missing hosts will not come back, or have been given long enough."""
        connections = self._connections.all()
        missing = [connection for connection in connections if connection.spec.site and connection.check.problem]
        if not missing or any(connection.is_busy() for connection in connections):
            self.reset()
            return
        now = self._context.clock.monotonic()
        if self._stalled_since is None:
            self._stalled_since = now
            return
        stalled_s = now - self._stalled_since
        limit_s = max(connection.longest_wait_s() for connection in missing)
        if stalled_s > limit_s:
            raise self._error(missing)
        if stalled_s > self._context.timeouts.stall_warning_s and not self._has_warned:
            self._has_warned = True
            hosts = ", ".join(connection.host for connection in missing[:MOST_LISTED_HOSTS])
            log.warning(f"{self._remaining()}, and can only go on with {hosts}. Waiting for up to {roughly(limit_s)}.")

    def _remaining(self) -> str:
        return remaining_runs(self._context.campaign.unsettled)

    def _error(self, missing: list[HostConnection]) -> SiteError:
        remaining = self._remaining()
        error = unusable_hosts_error(f"{remaining}, but the hosts that are needed cannot be used", missing)
        if len(missing) > 1:
            return error
        return SiteError(f"{str(error).removesuffix('.')}. {remaining}.")
