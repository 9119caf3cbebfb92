"""A lease's folder on its host, and the agent that serves it, as the relay sees them."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import threading
import time
from typing import Iterator

from ..files import masking, permissions
from ..files.secrets import Secrets
from ..protocol import folders, wire
from ..protocol.wire import Channel, Message
from ..rules.failures import TEARDOWN_LIMIT_S
from ..system import facts, processes, small_files


class Lease:
    def __init__(self, root: str, name: str) -> None:
        self.root = root
        self.name = name
        self.folder = folders.of_lease(root, name)
        self.link: Channel | None = None
        self.fault: Message = {}
        self._card: Message | None = None

    def card(self) -> Message | None:
        """None unless the agent ran since this host's last boot, and for this folder rather than its original."""
        cards = [] if self._card else wire.decode(small_files.read(os.path.join(self.folder, wire.CARD)))
        if cards and cards[0]["machine"] == facts.machine():
            original = cards[0]["lease"]
            if not os.path.exists(original) or os.path.samefile(original, self.folder):
                self._card = cards[0]  # remembered, so that the agent can be stopped even if the folder is removed
        return self._card

    def pid(self) -> int | None:
        card = self.card()
        return card["pid"] if card and processes.birth(card["pid"]) == card["birth"] else None

    def signal(self, number: int) -> None:
        pid = self.pid()
        if pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def start(self, shipped: bytes) -> None:
        os.makedirs(os.path.dirname(self.folder), exist_ok=True)
        os.mkdir(self.folder, 0o700)
        if folders.is_full(self.folder, suspect=True):
            raise OSError(folders.FULL[0], os.strerror(folders.FULL[0]), self.root)
        program = os.path.join(self.folder, wire.PROGRAM)
        log = os.path.join(self.folder, "agent.log")
        with open(program, "wb") as file:
            file.write(shipped)
        reader, writer = os.pipe()
        actions = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, writer, 1),
            (os.POSIX_SPAWN_OPEN, 2, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
        ]
        argv = [sys.executable, "-I", "-S", "-X", "utf8", program, self.folder]
        environment = {**os.environ, processes.LEASE_VARIABLE: self.name}
        pid = os.posix_spawn(sys.executable, argv, environment, file_actions=actions)
        threading.Thread(target=os.waitpid, args=(pid, 0), daemon=True).start()
        os.close(writer)
        os.read(reader, 1)
        os.close(reader)

    def check(self) -> None:
        """A folder that we left may have been cleaned away, and another put in its place."""
        if os.path.lexists(self.folder) and os.lstat(self.folder).st_uid != os.getuid():
            raise ValueError(f"{self.folder} belongs to another user")

    def connect(self, settings: Message) -> None:
        card = self.card()
        if not card or not self.pid():
            return
        connection = socket.socket(socket.AF_UNIX)
        try:
            os.stat(card["lease"])
            if not permissions.is_private(card["bell"]):
                raise PermissionError(card["bell"])  # whoever listens there would be told the secrets
            connection.connect(f"{card['bell']}/bell")
        except OSError:
            self.signal(signal.SIGTERM)  # its folder was moved or its socket cleaned away, so it could take no work
            return
        link = Channel(connection.detach())
        link.send({**settings, "root": self.root, "environment": facts.login_environment()})
        while link.receive() == []:
            pass
        self.link = link

    def append(self, data: bytes) -> None:
        descriptor = os.open(os.path.join(self.folder, wire.ORDERS), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            wire.write_all(descriptor, data)
        finally:
            os.close(descriptor)
        if self.link:
            self.link.wake()

    def sweep(self, patient: bool) -> None:
        """End what a dead agent left. Its workers do that themselves if they live, and then run `teardown`."""
        card = self.card()
        if card and not self.pid():
            self._end_processes(card, patient)
        if os.path.exists(os.path.join(self.folder, "engines.jsonl")) and not self.pid():
            from ..containers.lifecycle import remove_all

            remove_all(self.folder)

    def mask_unfinished(self, secrets: Secrets) -> None:
        """Mask the attempts that a dead agent never ended. The controller may have lost their records."""
        ended = {(event["id"], event["n"]) for event in self._logged(wire.EVENTS) if event["is"] == "ended"}
        for order in self._logged(wire.ORDERS):
            if order["do"] == "run" and (order["id"], order["n"]) not in ended:
                # Only the controller knows whether another host is at work in a checkpoint's files.
                is_checkpoint = "earlier_logs" in order
                masking.mask_abandoned(os.path.join(self.root, order["dir"]), secrets, logs_only=is_checkpoint)

    def _logged(self, name: str) -> Iterator[Message]:
        for data in iter(wire.Tail(os.path.join(self.folder, name)).read, b""):
            yield from wire.decode(data)

    def _end_processes(self, card: Message, patient: bool) -> None:
        left = processes.of_lease(self.name, card["pid"], os.path.realpath(self.root))
        worker = f"{self.name}/{wire.PROGRAM}"
        deadline = time.monotonic() + TEARDOWN_LIMIT_S
        while patient and time.monotonic() < deadline and processes.mentioning(worker, left.members()):
            time.sleep(0.02)
        left.end(1.0 if patient else 0.0)
        folders.remove(card["bell"])
