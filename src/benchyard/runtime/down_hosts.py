"""Tells the controller which hosts to stop waiting for, so that the runs pinned to them are skipped."""

from benchyard.control.events import HostDown
from benchyard.runtime.connection import HostConnection
from benchyard.runtime.connections import Connections
from benchyard.runtime.interfaces import EventSink


class DownHosts:
    """Watches the hosts that we connect to ourselves. A scheduler's hosts are watched by its `HostWatch`."""

    def __init__(self, connections: Connections, events: EventSink) -> None:
        self._connections = connections
        self._events = events
        self._reported: set[HostConnection] = set()

    def check(self) -> None:
        for connection in self._connections.all():
            site = connection.spec.site
            problem = connection.check.problem
            if not site or not problem or connection.is_front_end or connection.spec.on_demand:
                self._reported.discard(connection)
            elif connection not in self._reported and connection.is_down():
                self._reported.add(connection)
                # The advice that follows has been shown already, and would make each host's reason differ.
                reason = problem.removeprefix(f"{connection.host}: ").partition(". ")[0].rstrip(".")
                self._events.tell(HostDown(site.name, connection.host, reason))
