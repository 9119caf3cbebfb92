"""The relay: the controller's hands on a host, for as long as the connection lasts.

A frame is a line of JSON, followed by as many bytes as its `size` says. A request with a `call` number gets a reply
with the same number; the relay also sends, unasked, the events of the leases that it is attached to.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import sys
import threading
import time
from typing import Any

from . import facts, folders, processes, wire
from .wire import Channel, Message

# Events that follow each other closely go out together, which keeps the controller off the measured CPUs.
_GATHER_S = 0.02
_TEARDOWN_S = 60.0


class Lease:
    """A lease's folder, and the agent that serves it."""

    def __init__(self, root: str, name: str) -> None:
        self.root, self.name = root, name
        self.folder = os.path.join(root, "work", "leases", name)
        self.link: Channel | None = None
        self.fault: Message = {}

    def card(self) -> Message | None:
        """None unless the agent ran since this host's last boot, and for this folder rather than its original."""
        cards = wire.decode(processes.read(os.path.join(self.folder, wire.CARD)))
        if not cards or cards[0]["machine"] != facts.machine():
            return None
        original = cards[0]["lease"]
        return None if os.path.exists(original) and not os.path.samefile(original, self.folder) else cards[0]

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
        program, log = os.path.join(self.folder, "benchyard-agent.py"), os.path.join(self.folder, "agent.log")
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

    def connect(self, settings: Message) -> None:
        card = self.card()
        if not card or not self.pid():
            return
        link = Channel(socket.socket(socket.AF_UNIX))
        try:
            link.socket.connect(f"{card['bell']}/bell")
        except OSError:
            self.signal(signal.SIGTERM)  # its socket was cleaned away, so it could take no new work
            return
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
            self.link.ring()

    def sweep(self, patient: bool) -> None:
        """End what a dead agent left. Its workers do that themselves if they live, and then run `teardown`."""
        card = self.card()
        if not card or self.pid():
            return

        def left() -> set[int]:
            return processes.of_lease(self.name, card["pid"], os.path.realpath(self.root))

        deadline, program = time.monotonic() + _TEARDOWN_S, os.fsencode(f"{self.name}/benchyard-agent.py")
        while patient and time.monotonic() < deadline:
            if not any(program in processes.read(f"/proc/{pid}/cmdline") for pid in left()):
                break
            time.sleep(0.02)
        processes.end(left, 1.0 if patient else 0.0)
        folders.remove(card["bell"])


class Relay:
    def __init__(self, shipped: bytes) -> None:
        self._shipped = shipped
        self._leases: dict[str, Lease] = {}
        self._output = threading.Lock()

    def send(self, message: Message, data: bytes = b"") -> None:
        with self._output:
            try:
                wire.write_all(1, wire.encode({**message, "size": len(data)}) + data)
            except OSError:
                os._exit(0)

    def serve(self) -> None:
        for line in iter(sys.stdin.buffer.readline, b""):
            if not line.endswith(b"\n"):
                break
            request = json.loads(line)
            data = sys.stdin.buffer.read(request["size"])
            if len(data) < request["size"]:
                break
            if "call" in request:
                threading.Thread(target=self._answer, args=(request, data), daemon=True).start()
            else:
                self._answer(request, data)

    def _answer(self, request: Message, data: bytes) -> None:
        reply: Message = {key: request[key] for key in ("call", "lease") if key in request}
        try:
            result = getattr(self, f"do_{request['op']}")(request, data)
        except Exception as error:  # the controller must hear of it, or it would wait for ever
            self.send({**reply, "fault": str(error), "full": getattr(error, "errno", None) in folders.FULL})
        else:
            if "call" in request:
                self.send(*(({**reply}, result) if isinstance(result, bytes) else ({**reply, "result": result}, b"")))

    def do_facts(self, request: Message, data: bytes) -> Any:
        return facts.gather(request["secrets"])

    def do_attach(self, request: Message, data: bytes) -> None:
        """Follow a lease's events from an offset, after starting its agent if it is `new`."""
        lease = self._leases[request["lease"]] = Lease(request["root"], request["lease"])
        if request["new"]:
            lease.start(self._shipped)
        lease.connect(request["settings"])
        threading.Thread(target=self._follow, args=(lease, request["offset"]), daemon=True).start()

    def do_append(self, request: Message, data: bytes) -> None:
        lease = self._leases[request["lease"]]
        if lease.link:
            lease.append(data)

    def do_stop(self, request: Message, data: bytes) -> None:
        """Have the agent cancel what it runs and leave; with `force`, kill it all at once."""
        lease = self._leases[request["lease"]]
        lease.signal(signal.SIGKILL if request["force"] else signal.SIGTERM)
        while request["force"] and lease.pid():
            time.sleep(0.005)
        if request["force"]:
            lease.sweep(patient=False)

    def do_release(self, request: Message, data: bytes) -> None:
        folders.remove(self._leases.pop(request["lease"]).folder)

    def do_inspect(self, request: Message, data: bytes) -> Any:
        """What an attempt that never reported has left. None if there is no folder."""
        path = os.path.join(self._leases[request["lease"]].root, request["dir"])
        for name in folders.LOGS:
            folders.mask(os.path.join(path, name), request["secrets"].values())
        return folders.newest_change(path) if os.path.isdir(path) else None

    def do_port(self, request: Message, data: bytes) -> Any:
        with socket.socket() as probe:
            probe.bind(("", 0))
            return probe.getsockname()[1]

    def _follow(self, lease: Lease, offset: int) -> None:
        events = wire.Tail(os.path.join(lease.folder, wire.EVENTS), offset)
        sent_at, alive = 0.0, True
        while alive:
            alive = bool(lease.link or lease.pid())
            for data in iter(events.read, b""):
                self.send({"lease": lease.name, "offset": events.offset}, data)
                sent_at = time.monotonic()
            if not lease.link:
                time.sleep(0.005 * alive)
            elif select.select([lease.link.socket], [], [], 5)[0]:
                time.sleep(max(0.0, sent_at + _GATHER_S - time.monotonic()))
                messages = lease.link.receive()
                if messages is None:
                    lease.link = None
                lease.fault.update(*(messages or ())[-1:])
        lease.sweep(patient=True)
        last_words = folders.last_line(os.path.join(lease.folder, "agent.log"))
        self.send({"lease": lease.name, "gone": lease.fault.get("fault", last_words), "full": lease.fault.get("full")})


def main(shipped: bytes) -> None:
    Relay(shipped).serve()
    os._exit(0)
