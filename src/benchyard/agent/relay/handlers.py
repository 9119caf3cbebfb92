"""The table that says which function answers each of `protocol.requests`."""

from __future__ import annotations

import functools
import threading
import time
from typing import TYPE_CHECKING, Any, Callable, TypeVar

from ..protocol import folders, requests
from . import attempt_folders, host
from .connection import ControllerConnection
from .host_lease import HostLeases

if TYPE_CHECKING:
    from typing import ParamSpec

    from .commands import Commands
    from .file_copy import FileCopy
    from .front_end import FrontEndCommands
    from .hold import Hold
    from .queue_folders import QueueFolders
    from .tunnels import Tunnels

    Arguments = ParamSpec("Arguments")
    Result = TypeVar("Result")


class Handlers:
    """Finds the handler of a request.

    Most relays need few of them, and every import delays a campaign's start. So the table has a function that returns
    each handler, and the object behind it is imported and made only when it is first asked for.
    """

    def __init__(self, connection: ControllerConnection, program: bytes) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._table: dict[str, Callable[[], Callable[..., Any]]] = {}
        leases = HostLeases(connection, program)
        route = self._route

        route(requests.heartbeat)(lambda: connection.start_heartbeat)
        route(requests.time)(lambda: time.time)
        route(requests.facts)(lambda: host.gather_facts)
        route(requests.conditions)(lambda: host.check_conditions)
        route(requests.programs)(lambda: host.look_up_programs)
        route(requests.area)(lambda: host.make_area)
        route(requests.port)(lambda: host.free_port)
        route(requests.resolves)(lambda: host.resolves)

        route(requests.attach)(lambda: leases.attach)
        route(requests.append)(lambda: leases.append)
        route(requests.stop)(lambda: leases.stop)
        route(requests.release)(lambda: leases.release)

        route(requests.inspect)(lambda: attempt_folders.inspect)
        route(requests.markers)(lambda: folders.markers)
        route(requests.mark)(lambda: folders.mark)
        route(requests.peek)(lambda: attempt_folders.peek)
        route(requests.remove)(lambda: attempt_folders.remove)

        route(requests.list_files)(lambda: self._file_copy.listing)
        route(requests.differing_files)(lambda: self._file_copy.differing)
        route(requests.lacking_files)(lambda: self._file_copy.lacking)
        route(requests.read_pieces)(lambda: self._file_copy.read)
        route(requests.write_pieces)(lambda: self._file_copy.write)

        route(requests.open_queues)(lambda: self._queues.open)
        route(requests.write_queue_files)(lambda: self._queues.write_files)
        route(requests.append_orders)(lambda: self._queues.append_orders)
        route(requests.append_control)(lambda: self._queues.append_control)
        route(requests.revoke)(lambda: self._queues.revoke)
        route(requests.claim_owners)(lambda: self._queues.claim_owners)
        route(requests.write_standing_orders)(lambda: self._queues.write_standing_orders)
        route(requests.hold_attempts)(lambda: self._queues.hold_attempts)
        route(requests.free_attempts)(lambda: self._queues.free_attempts)
        route(requests.attempts_begun_by)(lambda: self._queues.attempts_begun_by)
        route(requests.lagging_folders)(lambda: self._queues.lagging_folders)
        route(requests.remove_job_files)(lambda: self._queues.remove_job_files)
        route(requests.release_queues)(lambda: self._queues.release)

        route(requests.login)(lambda: self._front_end.login)
        route(requests.find_program)(lambda: self._front_end.find_program)
        route(requests.execute)(lambda: self._front_end.execute)
        route(requests.start_job_runner)(lambda: self._front_end.start_job_runner)
        route(requests.read_tails)(lambda: host.read_tails)
        route(requests.fetch)(lambda: host.fetch)
        route(requests.create_hold)(lambda: self._hold.create)
        route(requests.run_on_exit)(lambda: self._hold.run_on_exit)

        route(requests.open_tunnel)(lambda: self._tunnels.open)
        route(requests.run_tunnel)(lambda: self._tunnels.run)
        route(requests.write_tunnel)(lambda: self._tunnels.write)
        route(requests.close_tunnel)(lambda: self._tunnels.close)

        route(requests.enter_folder)(lambda: self._commands.enter_folder)
        route(requests.locate)(lambda: self._commands.locate)
        route(requests.place_copy)(lambda: self._commands.place_copy)
        route(requests.start_command)(lambda: self._commands.start)
        route(requests.read_command)(lambda: self._commands.read)
        route(requests.end_command)(lambda: self._commands.end)
        route(requests.close_commands)(lambda: self._commands.close)
        route(requests.disown_commands)(lambda: self._commands.disown)

    def find(self, op: str) -> Callable[..., Any]:
        with self._lock:  # or two threads could each make the object behind it
            return self._table[op]()

    def _route(
        self, request: Callable[Arguments, Result]
    ) -> Callable[[Callable[[], Callable[Arguments, Result]]], None]:
        """Called in two steps, so that mypy takes the signature from the request alone, and holds the handler to it."""

        def add(get_handler: Callable[[], Callable[Arguments, Result]]) -> None:
            self._table[request.__name__] = get_handler

        return add

    @functools.cached_property
    def _file_copy(self) -> FileCopy:
        from .file_copy import FileCopy

        file_copy = FileCopy()
        self._connection.on_exit(file_copy.on_exit)
        return file_copy

    @functools.cached_property
    def _queues(self) -> QueueFolders:
        from .queue_folders import QueueFolders

        return QueueFolders(self._connection)

    @functools.cached_property
    def _front_end(self) -> FrontEndCommands:
        from .front_end import FrontEndCommands

        front_end = FrontEndCommands()
        self._connection.on_exit(front_end.on_exit)
        return front_end

    @functools.cached_property
    def _hold(self) -> Hold:
        from .hold import Hold

        hold = Hold(self._front_end)
        self._connection.on_exit(hold.on_exit)
        return hold

    @functools.cached_property
    def _tunnels(self) -> Tunnels:
        from .tunnels import Tunnels

        tunnels = Tunnels(self._connection, self._front_end)
        self._connection.on_exit(tunnels.on_exit)
        return tunnels

    @functools.cached_property
    def _commands(self) -> Commands:
        from .commands import Commands

        commands = Commands()
        self._connection.on_exit(commands.on_exit)
        return commands
