"""The relay: the controller's hands on a host, for as long as the connection lasts.

A frame is a line of JSON, followed by as many bytes as its `size` says. A request with a `call` number gets a reply
with the same number. Unasked, the relay sends the events of the leases that it is attached to, and a sign of life.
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
from typing import Any, Callable

from ..files import masking, permissions
from ..files.secrets import Secrets
from ..protocol import folders, wire
from ..protocol.wire import Message
from ..system import facts
from ..system.ports import free_ports
from ..tuning import tuning_lock
from .lease import Lease

# Events that follow each other closely go out together, which keeps the controller off the measured CPUs.
_GATHER_S = 0.02


class Relay:
    def __init__(self, shipped: bytes) -> None:
        self._shipped = shipped
        self._leases: dict[str, Lease] = {}
        self._leaving = threading.Lock()
        self._output = threading.Lock()
        self._yards: dict[str, Any] = {}
        self._farewells: list[Callable[[], None]] = []
        self._commands: Any = None
        self._tunnels: Any = None

    def send(self, message: Message, data: bytes = b"") -> None:
        try:
            with self._output:
                wire.write_all(1, wire.encode({**message, "size": len(data)}) + data)
        except OSError:
            self.leave()

    def leave(self) -> None:
        self._leaving.acquire()  # never released: a second caller must not exit while the first says its farewells
        for farewell in list(self._farewells):
            farewell()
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
                _in_background(self._answer, request, data)
            else:
                self._answer(request, data)
        self.leave()

    def _answer(self, request: Message, data: bytes) -> None:
        reply: Message = {key: request[key] for key in ("call", "lease") if key in request}
        try:
            result = getattr(self, f"do_{request['op']}")(request, data)
        except Exception as error:  # the controller must hear of it, or it would wait for ever
            text = (
                f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
            )
            full = getattr(error, "errno", None) in folders.FULL
            self.send({**reply, "fault": text, "kind": "full" if full else type(error).__name__})
            return
        if isinstance(result, bytes):
            self.send(reply, result)
        elif "call" in request:
            self.send({**reply, "result": result})

    def do_beat(self, request: Message, data: bytes) -> None:
        while True:
            time.sleep(request["every_s"])
            self.send({"beat": True})

    def do_time(self, request: Message, data: bytes) -> Any:
        return time.time()

    def do_facts(self, request: Message, data: bytes) -> Any:
        untuned = tuning_lock.recover(facts.login_environment())
        found = {**facts.gather(request["secrets"]), **({"faults": untuned} if untuned else {})}
        if request["engines"]:
            found.update(facts.engines(request["engines"]))
        return found

    def do_conditions(self, request: Message, data: bytes) -> Any:
        """What stands in the way of each of `tunes`, and of `monitors`."""
        from ..monitors import sampling
        from ..tuning import host_tuning

        base = facts.login_environment()
        sudo = request["sudo"]
        obstacles = [host_tuning.obstacle(wanted, sudo, base) for wanted in request["tunes"]]
        return list(filter(None, obstacles)), sampling.foreseen(request["monitors"], sudo, base)

    def do_programs(self, request: Message, data: bytes) -> Any:
        from ..system import programs

        return programs.look_up(request["names"], request["search_paths"], request["images"])

    def do_area(self, request: Message, data: bytes) -> Any:
        """Make the user's own folder under a site's root. Others must not be able to plant orders or code there."""
        top = os.path.abspath(os.path.expanduser(os.path.expandvars(request["root"] or "~/.cache")))
        path = os.path.join(top, f"benchyard-{os.getuid()}")
        permissions.make_private(path)
        if not request.get("alone") and (exposure := permissions.exposure(top)):
            raise ValueError(exposure)
        if request["need_room"] and folders.is_full(path, suspect=True):
            raise OSError(folders.FULL[0], os.strerror(folders.FULL[0]), path)
        disk = os.statvfs(path)
        return {"area": os.path.realpath(path), "free_bytes": disk.f_bavail * disk.f_frsize}

    def do_attach(self, request: Message, data: bytes) -> None:
        """Follow a lease's events from an offset, after starting its agent if it is `new`."""
        lease = self._leases[request["lease"]] = Lease(request["root"], request["lease"])
        if request["new"]:
            lease.start(self._shipped)
        else:
            lease.check()
        lease.connect(request["settings"])
        _in_background(self._follow, lease, request["offset"], request["settings"].get("secrets"))

    def do_append(self, request: Message, data: bytes) -> None:
        lease = self._leases.get(request["lease"])
        if lease and lease.link:
            lease.append(data)

    def do_stop(self, request: Message, data: bytes) -> None:
        """Have the agent cancel what it runs and leave; with `force`, kill it all at once."""
        lease = self._leases.get(request["lease"])
        if lease:
            lease.signal(signal.SIGKILL if request["force"] else signal.SIGTERM)
        while lease and request["force"] and lease.pid():
            time.sleep(0.005)
        if lease and request["force"]:
            lease.sweep(patient=False)

    def do_release(self, request: Message, data: bytes) -> None:
        folders.remove(self._leases.pop(request["lease"]).folder)

    def do_inspect(self, request: Message, data: bytes) -> Any:
        """When an attempt that never reported last wrote a file. None if it left no folder.

        It is masked with `secrets`. If those are None or not the values that it had, its logs and text files are
        removed, but not the files of a `checkpoint`. Nor are those touched while a later attempt has them `in_use`.
        """
        path = request["path"]
        if not os.path.isdir(path):
            return None
        is_checkpoint = request.get("checkpoint", False)
        if request["secrets"] is not None and not masking.had_other_values(path, request["secrets"]):
            masking.mask_abandoned(path, Secrets(request["secrets"]), logs_only=request.get("in_use", False))
        elif not request.get("in_use"):
            masking.remove_unmasked(path, logs_only=is_checkpoint)
            folders.note_incomplete(path, 0, folders.LOGS_REMOVED)
        return folders.newest_change(path)

    def do_markers(self, request: Message, data: bytes) -> Any:
        return folders.markers(request["path"])

    def do_mark(self, request: Message, data: bytes) -> None:
        folders.mark(request["path"], request["rank"], request["n"])

    def do_port(self, request: Message, data: bytes) -> Any:
        return free_ports(1)[0]

    def do_resolves(self, request: Message, data: bytes) -> Any:
        """Whether all these `names` have an address yet."""
        with contextlib.suppress(OSError):
            return all(socket.getaddrinfo(name, None) for name in request["names"])
        return False

    def do_files(self, request: Message, data: bytes) -> Any:
        """One of the functions of `manifests`."""
        from ..files import file_copy

        if file_copy.abandon not in self._farewells:
            self._farewells.append(file_copy.abandon)
        function = getattr(file_copy, request["function"])
        return (
            function(**request["arguments"], data=data)
            if function is file_copy.write
            else function(**request["arguments"])
        )

    def do_commands(self, request: Message, data: bytes) -> Any:
        """One of the methods of `commands.Commands`. The first request is answered before another is made."""
        if not self._commands:
            from .commands import Commands

            self._commands = Commands()
            self._farewells.append(self._commands.farewell)
        return getattr(self._commands, request["method"])(**request["arguments"])

    def do_front(self, request: Message, data: bytes) -> Any:
        """One of the functions of `front`."""
        from . import front_end

        if front_end.farewell not in self._farewells:
            self._farewells.append(front_end.farewell)
        return getattr(front_end, request["function"])(**request["arguments"])

    def do_lifeline(self, request: Message, data: bytes) -> None:
        """One of the functions of `lifeline`."""
        from . import heartbeat

        if heartbeat.farewell not in self._farewells:
            self._farewells.append(heartbeat.farewell)
        getattr(heartbeat, request["function"])(**request["arguments"])

    def do_tunnel(self, request: Message, data: bytes) -> Any:
        """One of the methods of `tunnels.Tunnels`."""
        if not self._tunnels:
            from .tunnels import Tunnels

            self._tunnels = Tunnels(self.send)
            self._farewells.append(self._tunnels.farewell)
        return getattr(self._tunnels, request["method"])(**request["arguments"], **({"data": data} if data else {}))

    def do_yard(self, request: Message, data: bytes) -> Any:
        """One of the methods of `yard.Yard`. Any bytes are its last argument."""
        if request["lease"] not in self._yards:
            from .queue_folder import QueueFolder

            self._yards[request["lease"]] = QueueFolder(request["root"], request["lease"], self.send)
        return getattr(self._yards[request["lease"]], request["method"])(*request["arguments"], *[data] * bool(data))

    def do_peek(self, request: Message, data: bytes) -> Any:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with contextlib.suppress(OSError), open(os.open(request["path"], flags), "rb") as file:
            file.seek(request["offset"])
            return file.read(1 << 20)
        return b""

    def do_remove(self, request: Message, data: bytes) -> None:
        """Remove `paths`, and everything in the folder `prune` but `keep`."""
        older = os.listdir(request["prune"]) if os.path.isdir(request.get("prune", "")) else []
        for path in request["paths"] + [
            os.path.join(request["prune"], name) for name in older if name != request["keep"]
        ]:
            folders.remove(path)

    def _follow(self, lease: Lease, offset: int, secrets: dict[str, str] | None) -> None:
        events = wire.Tail(os.path.join(lease.folder, wire.EVENTS), offset)
        sent_at = 0.0
        alive = True
        pause = 0.002
        while alive:
            alive = bool(lease.link or lease.pid())
            for data in iter(events.read, b""):
                self.send({"lease": lease.name, "offset": events.offset}, data)
                sent_at = time.monotonic()
            if not lease.link:
                time.sleep(pause * alive)
                pause = min(pause * 1.5, 1.0)
            elif select.select([lease.link.reader], [], [], 5)[0]:
                time.sleep(max(0.0, sent_at + _GATHER_S - time.monotonic()))
                messages = lease.link.receive()
                if messages is None:
                    lease.link = None
                lease.fault.update(*(messages or ())[-1:])
        lease.sweep(patient=True)
        if secrets:
            lease.mask_unfinished(Secrets(secrets))
        last_words = folders.last_line(os.path.join(lease.folder, "agent.log"))
        self.send({"lease": lease.name, "gone": lease.fault.get("fault", last_words), "full": lease.fault.get("full")})


def _in_background(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def main(shipped: bytes) -> None:
    Relay(shipped).serve()
