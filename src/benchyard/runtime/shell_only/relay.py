"""A relay whose requests are answered here, by asking the host's `sh`. See `agent.relay` for what each means."""

import asyncio
import itertools
import os
import random
import re
import stat
from collections.abc import Coroutine, Sequence
from typing import Any

from benchyard.agent.files import permissions
from benchyard.agent.protocol import folders, wire
from benchyard.agent.protocol.wire import Message
from benchyard.agent.rules.quoting import quote
from benchyard.agent.system.ports import PORT_RANGE
from benchyard.errors import SiteError
from benchyard.runtime.shell_only import files, machine, scripts
from benchyard.runtime.shell_only.channel import Channel
from benchyard.runtime.shell_only.lease import Lease
from benchyard.transport.carrier import Carrier
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

_UTILITIES = "cat chmod date dd df env grep head id ln ls mkdir mkfifo mv readlink rm rmdir sleep tail touch uname wc"
_CLOSE_LIMIT_S = 3


async def over(carrier: Carrier, host: str) -> Relay:
    """`carrier` is a connection to the host's `sh` that has not been booted. It is closed with the result."""
    relay = _Bare(carrier, host)
    try:
        await relay.greet()
    except BaseException:
        await carrier.close()
        raise
    carrier.forget_errors()
    return relay


class _Bare(Relay):
    masks_output = False

    def __init__(self, carrier: Carrier, host: str) -> None:
        super().__init__()
        self._host = host
        self._carrier = carrier
        self._channel = Channel(carrier, host)
        self._leases: dict[str, Lease] = {}
        self._errands: set[asyncio.Task[Any]] = set()
        self._ports = itertools.islice(itertools.cycle(PORT_RANGE), random.randrange(len(PORT_RANGE)), None)

    async def greet(self) -> None:
        await self._channel.open(scripts.TOOLS + files.FUNCTIONS)
        lacking = f"for name in {_UTILITIES} $sum; do command -v $name >/dev/null || echo $name; done"
        if missing := (await self._text(lacking)).split():
            raise SiteError(f"{self._host}: with no Python, it needs {', '.join(missing)}. Install busybox there.")
        checksum, now, date = (await self._text("clock; echo $sum $now $(date +%s)")).split()
        self._clock = machine.Clock(int(date) + 0.5 - float(machine.Clock.read(now)))
        self._files = files.Files(self._channel, checksum == "sha256sum")

    async def _text(self, script: str) -> str:
        return os.fsdecode(await self._channel.run(script))

    def dropped(self) -> ConnectionLostError:
        return self._channel.broken or self._carrier.dropped()

    def _send(self, op: str, arguments: dict[str, Any]) -> None:
        """The channel serves requests in the order in which they came."""
        self._start(self._answer(op, arguments, None))

    async def _call(self, op: str, arguments: dict[str, Any]) -> Any:
        reply = asyncio.get_running_loop().create_future()
        self._start(self._answer(op, arguments, reply))
        return await self._unless_ended(reply)

    def _start(self, errand: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(errand)
        self._errands.add(task)
        task.add_done_callback(self._errands.discard)
        return task

    async def _answer(self, op: str, arguments: dict[str, Any], reply: asyncio.Future[Any] | None) -> None:
        """In a task of its own, so that a caller who gives up leaves no request half made."""
        try:
            if not hasattr(self, f"_do_{op}"):
                raise ValueError("that needs Python on the host")
            result = await getattr(self, f"_do_{op}")(**arguments)
        except ConnectionLostError:
            self.end()
        except Exception as error:  # the controller must hear of it, or it would wait for ever
            kind = error.kind if isinstance(error, RemoteError) else type(error).__name__
            if reply is None:
                self.post({"notice": "fault", "lease": arguments.get("lease"), "fault": str(error), "kind": kind or ""})
            elif not reply.done():
                reply.set_exception(RemoteError(str(error), kind))
        else:
            if reply and not reply.done():
                reply.set_result(result)

    async def close(self) -> None:
        """What has been told, such as to stop, gets a moment to arrive."""
        self.end()
        try:
            for lease in self._leases.values():
                lease.detach()
            if self._errands and not self._channel.broken:
                await asyncio.wait(self._errands, timeout=_CLOSE_LIMIT_S)
        finally:
            for task in self._errands:
                task.cancel()
            await self._carrier.close()

    async def _do_time(self) -> float:
        return self._clock.seconds((await self._text("clock; echo $now")).strip())

    async def _do_facts(self, secrets: dict[str, str], engines: Sequence[Sequence[str]]) -> Message:
        """No engine is found at fault, so that only the runs with a container fail, and say why."""
        found = await machine.gather(self._channel, secrets)
        faults = dict.fromkeys(" ".join(engine) or "none" for engine in engines)
        return {**found, "engine": "none", "engines": faults} if engines else found

    async def _do_area(self, root: str | None, need_room: bool, alone: bool = False) -> Message:
        parts = re.split(r"\$(\w+|\{\w+\})", re.sub(r"^~(?=/|$)", "${HOME}", root or "~/.cache"))
        top = "".join(f'"${{{part.strip("{}")}?}}"' if at % 2 else quote(part) for at, part in enumerate(parts))
        script = f'top={top}; (umask o-w; mkdir -p -- "$top") && cd -- "$top" && printf "%s\\0" "$PWD" || exit\n'
        script += "cd -P . && user=$(id -u) && own=benchyard-$user || exit\n"
        script += "mkdir -m 700 $own || [ -e $own ] || exit\n"
        script += 'echo $user; ls -dn $own; df -Pk $own | tail -n 1; printf %s "${PWD%/}/$own"'
        named, _, rest = (await self._text(script)).partition("\0")
        user, status, disk, path = rest.split("\n", 3)
        if not re.match(rf"d....-..-.\S* +\d+ +{user} ", status):
            raise ValueError(permissions.not_private(path))
        for form in () if alone else dict.fromkeys([named, os.path.dirname(path)]):
            if exposure := await self._exposure(form, int(user)):
                raise ValueError(exposure)
        sizes = re.search(r" [1-9]\d* +\d+ +(\d+) +\d+%", disk)
        if sizes and need_room and 1024 * int(sizes[1]) < folders.MIN_FREE_BYTES:
            raise RemoteError({"fault": f"{path}: No space left on device", "kind": "full"})
        return {"area": path, **({"free_bytes": 1024 * int(sizes[1])} if sizes else {})}

    async def _exposure(self, top: str, user: int) -> str | None:
        paths = permissions.way_to(top)
        way = []
        asked = " ".join(f"{quote(path)} {quote(path + '/.')}" for path in paths)
        lines = (await self._text(f'for path in {asked}; do ls -dn "$path" | head -n 1; done')).split("\n")
        for path, own, letters in zip(paths, lines[:-1:2], lines[1::2], strict=True):
            mode = stat.S_IWOTH * (letters[8] == "w") | stat.S_IXOTH * (letters[9] in "xt")
            way.append((path, int(own.split()[2]), mode | stat.S_ISVTX * (letters[9] in "tT")))
        return permissions.exposure_of(way, user)

    async def _do_attach(self, lease: str, root: str, new: bool, offset: int, settings: Message) -> None:
        served = self._leases[lease] = Lease(self._channel, self._files, self._clock, root, lease, settings)
        await served.attach(new)
        for frame in await served.catch_up(offset):
            self.post(*frame)
        self._send("follow", {"lease": lease})

    async def _do_follow(self, lease: str) -> None:
        await self._leases[lease].follow(self.post)

    async def _do_append(self, lease: str, data: bytes) -> None:
        for order in wire.decode(data) if lease in self._leases else ():
            self._leases[lease].obey(order)

    async def _do_stop(self, lease: str, force: bool) -> None:
        if lease in self._leases:
            self._leases[lease].stop(force)

    async def _do_release(self, lease: str) -> None:
        await self._do_remove([self._leases.pop(lease).folder])

    async def _do_inspect(self, path: str, secrets: dict[str, str] | None, **_: bool) -> float | None:
        if secrets is None:
            self._files.withheld.add(path)
        return await self._files.newest_change(path)

    async def _do_markers(self, path: str) -> tuple[int, list[int]]:
        names = await self._text(f"cd {quote(path)} 2>/dev/null && printf '%s/' .benchyard-host-* || :")
        return folders.latest_markers(names.split("/"))

    async def _do_mark(self, path: str, rank: int, n: int) -> None:
        await self._channel.run(scripts.marking(path, rank, n))

    async def _do_port(self) -> int:
        table = await self._text("cat /proc/net/tcp /proc/net/tcp6 2>/dev/null || :")
        taken = {int(port, 16) for port in re.findall(r"^ *\d+: \w+:(\w+)", table, re.MULTILINE)}
        for port in itertools.islice(self._ports, len(PORT_RANGE)):
            if port not in taken:
                return port
        raise ValueError("there is no free port")

    async def _do_resolves(self, names: list[str]) -> bool:
        """True as well where the host has nothing to ask with."""
        # busybox's nslookup ignores the search list, which its other programs follow.
        script = 'if command -v getent >/dev/null; then known() { getent hosts "$1" >/dev/null; }; else\n'
        script += """known() { case $(nc -w 1 "$1" 1 2>&1 </dev/null) in *"bad address"*) false;; esac; }; fi\n"""
        script += "".join(f"known {quote(name)} || echo no\n" for name in names)
        return not await self._text(script)

    async def _do_list_files(self, **arguments: Any) -> Any:
        return await self._files.listing(**arguments)

    async def _do_differing_files(self, **arguments: Any) -> Any:
        return await self._files.differing(**arguments)

    async def _do_lacking_files(self, **arguments: Any) -> Any:
        return await self._files.lacking(**arguments)

    async def _do_read_pieces(self, **arguments: Any) -> Any:
        return await self._files.read(**arguments)

    async def _do_write_pieces(self, **arguments: Any) -> Any:
        return await self._files.write(**arguments)

    async def _do_peek(self, path: str, offset: int) -> bytes:
        return await self._files.peek(path, offset)

    async def _do_remove(self, paths: list[str], prune: str = "", keep: str = "") -> None:
        lines = [scripts.removal(quote(path)) for path in paths]
        if prune:
            older = scripts.removal('"$path"')
            lines += [f'for path in {quote(prune)}/*; do [ "${{path##*/}}" = {quote(keep)} ] || {older}; done']
        await self._channel.run("\n".join(lines) or ":")
