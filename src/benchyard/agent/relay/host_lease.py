"""Leases on this host, as the relay sees them: starting their agents, passing orders in, and sending events out."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
import time
from typing import TYPE_CHECKING, Any, Iterator

from ..files import masking, permissions
from ..files.secrets import Secrets
from ..protocol import folders, layout, program, version, wire
from ..protocol.wire import Channel
from ..rules.failures import TEARDOWN_LIMIT_S
from ..system import facts, processes, small_files
from .connection import ControllerConnection, in_background

if TYPE_CHECKING:
    from ..protocol.agent_link import AgentFault, LinkReply, PidFile
    from ..protocol.events import HostLogEvent
    from ..protocol.orders import AgentSettings, AgentSetup, Order

# Events that follow each other closely go out together, which keeps the controller off the measured CPUs.
_BATCH_EVENTS_S = 0.02
_LINKED_POLL_S = 5.0  # an agent with a link wakes us, so this is only a safeguard
_FIRST_UNLINKED_POLL_S = 0.002
_LONGEST_UNLINKED_POLL_S = 1.0
_GRACE_S = 1.0  # between TERM and KILL, for what a dead agent has left


class HostLeases:
    """Handlers for the requests about leases on this host."""

    def __init__(self, connection: ControllerConnection, shipped: bytes) -> None:
        self._connection = connection
        self._shipped = shipped
        self._leases: dict[str, HostLease] = {}

    def attach(self, lease: str, root: str, new: bool, offset: int, settings: AgentSettings) -> None:
        attached = HostLease(root, lease)
        self._leases[lease] = attached
        if new:
            attached.create(self._shipped)
        else:
            attached.adopt()
        attached.connect(settings)
        in_background(self._follow, attached, offset, settings["secrets"])

    def append(self, lease: str, data: bytes) -> None:
        if lease in self._leases:
            self._leases[lease].append(data)

    def stop(self, lease: str, force: bool) -> None:
        attached = self._leases.get(lease)
        if attached and force:
            attached.kill()
        elif attached:
            attached.signal(signal.SIGTERM)

    def release(self, lease: str) -> None:
        folders.remove(self._leases.pop(lease).folder)

    def _follow(self, lease: HostLease, offset: int, secrets: dict[str, str]) -> None:
        """Send the lease's events until its agent has ended, and then clean up after it."""
        events = wire.Tail(os.path.join(lease.folder, layout.EVENTS), offset)
        sent_at = 0.0
        poll_s = _FIRST_UNLINKED_POLL_S
        while True:
            # Asked before reading, so that the agent's last events are not missed.
            is_alive = bool(lease.link or lease.pid())
            for data in events.chunks():
                self._connection.notify({"notice": "events", "lease": lease.name, "offset": events.offset}, data)
                sent_at = time.monotonic()
            if not is_alive:
                break
            if not lease.link:
                time.sleep(poll_s)
                poll_s = min(poll_s * 1.5, _LONGEST_UNLINKED_POLL_S)
            elif select.select([lease.link.reader], [], [], _LINKED_POLL_S)[0]:
                time.sleep(max(0.0, sent_at + _BATCH_EVENTS_S - time.monotonic()))
                lease.read_link()
        lease.clean_up(allow_teardown=True)
        if secrets:
            lease.mask_unfinished(Secrets(secrets))
        fault = lease.fault or {"fault": folders.last_line(os.path.join(lease.folder, layout.AGENT_LOG)), "full": False}
        self._connection.notify({"notice": "gone", "lease": lease.name, "gone": fault["fault"], "full": fault["full"]})


class HostLease:
    """One lease's folder, and the agent that serves it."""

    def __init__(self, root: str, name: str) -> None:
        self.root = root
        self.name = name
        self.folder = layout.lease_folder(root, name)
        self.link: Channel[AgentSetup, LinkReply] | None = None  # to the agent's socket
        self.fault: AgentFault | None = None  # the error with which the agent has ended
        self._version = version.VERSION
        self._pid_file: PidFile | None = None

    def create(self, shipped: bytes) -> None:
        """Make the folder, and start an agent. Returns once that is listening, or has failed."""
        os.makedirs(os.path.dirname(self.folder), exist_ok=True)
        os.mkdir(self.folder, 0o700)
        if folders.is_full(self.folder, try_writing=True):
            raise folders.full_disk_error(self.root)
        program.install(self.folder, shipped)
        program_path = os.path.join(self.folder, layout.PROGRAM)
        log = os.path.join(self.folder, layout.AGENT_LOG)
        reader, writer = os.pipe()
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, writer, 1),
            (os.POSIX_SPAWN_OPEN, 2, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
        ]
        argv = [sys.executable, "-I", "-S", "-X", "utf8", program_path, self.folder]
        environment = {**os.environ, processes.LEASE_VARIABLE: self.name}
        pid = os.posix_spawn(sys.executable, argv, environment, file_actions=streams)
        in_background(os.waitpid, pid, 0)
        os.close(writer)
        os.read(reader, 1)
        os.close(reader)

    def adopt(self) -> None:
        """Take up a folder that an earlier connection left. It may have been cleaned away, and another put there."""
        if os.path.lexists(self.folder) and os.lstat(self.folder).st_uid != os.getuid():
            raise ValueError(f"{self.folder} belongs to another user")
        self._version = version.read(self.folder)

    def pid(self) -> int | None:
        """That of the agent, while it lives."""
        pid_file = self._read_pid_file()
        if pid_file and processes.birth(pid_file["pid"]) == pid_file["birth"]:
            return pid_file["pid"]
        return None

    def _read_pid_file(self) -> PidFile | None:
        """None unless the agent ran since this host's last boot, and for this folder rather than its original.

        It is remembered, so that the agent can be stopped even if the folder is removed.
        """
        if self._pid_file:
            return self._pid_file
        found: list[PidFile] = wire.decode(small_files.read(os.path.join(self.folder, layout.PID_FILE)))
        if found and found[0]["machine"] == facts.machine():
            original = found[0]["lease"]
            if not os.path.exists(original) or os.path.samefile(original, self.folder):
                self._pid_file = found[0]
        return self._pid_file

    def connect(self, settings: AgentSettings) -> None:
        """Give the agent its settings, if it lives."""
        pid_file = self._read_pid_file()
        if not pid_file or not self.pid():
            return
        private_folder = pid_file["bell"]
        connection = socket.socket(socket.AF_UNIX)
        try:
            os.stat(pid_file["lease"])
            if not permissions.is_private(private_folder):
                raise PermissionError(private_folder)  # whoever listens there would be told the secrets
            connection.connect(os.path.join(private_folder, layout.WAKE_SOCKET))
        except OSError:
            self.signal(signal.SIGTERM)  # its folder was moved or its socket cleaned away, so it could take no work
            return
        link: Channel[AgentSetup, LinkReply] = Channel(connection.detach())
        link.send({**settings, "root": self.root, "environment": facts.login_environment()})
        while link.receive() == []:  # until it has answered, or has ended
            pass
        self.link = link

    def read_link(self) -> None:
        assert self.link
        replies = self.link.receive()
        if replies is None:
            self.link = None
            return
        for reply in replies:
            if "fault" in reply:
                self.fault = reply

    def append(self, data: bytes) -> None:
        """Add to the orders, if there is an agent to read them."""
        link = self.link
        if not link:
            return
        if self._version != version.VERSION and any(order["do"] == "run" for order in wire.decode(data)):
            raise version.mismatch(self.folder)
        wire.append(os.path.join(self.folder, layout.ORDERS), data)
        link.wake()

    def signal(self, number: int) -> None:
        pid = self.pid()
        if pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self) -> None:
        """End the agent and all its processes at once."""
        self.signal(signal.SIGKILL)
        while self.pid():
            time.sleep(0.005)
        self.clean_up(allow_teardown=False)

    def clean_up(self, allow_teardown: bool) -> None:
        """End what a dead agent left. Its workers do that themselves if they live, and then run `teardown`."""
        if self.pid():
            return
        pid_file = self._read_pid_file()
        if pid_file:
            self._end_processes(pid_file["pid"], allow_teardown)
            folders.remove(pid_file["bell"])
        if os.path.exists(os.path.join(self.folder, layout.ENGINES_USED)):
            from ..containers.removal import remove_all

            remove_all(self.folder)

    def _end_processes(self, agent_pid: int, allow_teardown: bool) -> None:
        left = processes.of_lease(self.name, agent_pid, os.path.realpath(self.root))
        if not allow_teardown:
            left.end(0.0)
            return
        worker_command = f"{self.name}/{layout.PROGRAM}"
        deadline = time.monotonic() + TEARDOWN_LIMIT_S
        while time.monotonic() < deadline and processes.mentioning(worker_command, left.members()):
            time.sleep(0.02)
        left.end(_GRACE_S)

    def mask_unfinished(self, secrets: Secrets) -> None:
        """Mask the attempts that a dead agent never ended. The controller may have lost their records."""
        events: Iterator[HostLogEvent] = self._read_log(layout.EVENTS)
        orders: Iterator[Order] = self._read_log(layout.ORDERS)
        ended = {(event["id"], event["n"]) for event in events if event["is"] == "ended"}
        for order in orders:
            if order["do"] == "run" and (order["id"], order["n"]) not in ended:
                # Only the controller knows whether another host is at work in a checkpoint's files.
                may_be_checkpoint = self._version != version.VERSION or order.get("checkpoint", False)
                masking.mask_abandoned(os.path.join(self.root, order["dir"]), secrets, logs_only=may_be_checkpoint)

    def _read_log(self, name: str) -> Iterator[Any]:
        return wire.Tail(os.path.join(self.folder, name)).messages()
