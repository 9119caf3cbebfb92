"""A relay whose requests are answered here, by asking the host's `sh`. See `agent.protocol.requests` for each."""

import asyncio
import itertools
import random
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, cast

from benchyard.agent.protocol import folders, requests, wire
from benchyard.agent.protocol.orders import AgentSettings, Facts, Order
from benchyard.agent.rules.quoting import quote
from benchyard.agent.system.ports import PORT_RANGE
from benchyard.errors import SiteError
from benchyard.runtime.shell_only import machine
from benchyard.runtime.shell_only.agent import ShellAgent
from benchyard.runtime.shell_only.area import make_area
from benchyard.runtime.shell_only.channel import ShellChannel
from benchyard.runtime.shell_only.files import FILE_FUNCTIONS, ShellFiles
from benchyard.runtime.shell_only.machine import HostClock
from benchyard.runtime.shell_only.snippets import COMMON_FUNCTIONS, marking, removal
from benchyard.transport.carrier import Carrier
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

_UTILITIES = "cat chmod date dd df env grep head id ln ls mkdir mkfifo mv readlink rm rmdir sleep tail touch uname wc"
_CLOSE_LIMIT_S = 3
# busybox's nslookup ignores the search list, which its other programs follow.
_DEFINE_RESOLVES = """if command -v getent >/dev/null; then resolves() { getent hosts "$1" >/dev/null; }
else resolves() { case $(nc -w 1 "$1" 1 2>&1 </dev/null) in *"bad address"*) false;; esac; }; fi
"""


class ShellRelay(Relay):
    """Stands in for the relay of a host that has no Python. It refuses every request that is not in its table."""

    masks_output = False

    @classmethod
    async def open(cls, carrier: Carrier) -> "ShellRelay":
        """`carrier` leads to the host's `sh`. It is closed with the relay, or at once if the host will not do."""
        channel = ShellChannel(carrier)
        try:
            await channel.open(COMMON_FUNCTIONS + FILE_FUNCTIONS)
            listing = f"for name in {_UTILITIES} $sum; do command -v $name >/dev/null || echo $name; done"
            if missing := (await channel.text(listing)).split():
                raise SiteError(
                    f"{carrier.host}: with no Python, it needs {', '.join(missing)}. Install busybox there."
                )
            checksum_program, reading, date = (await channel.text("clock; echo $sum $now $(date +%s)")).split()
        except BaseException:
            await carrier.close()
            raise
        carrier.forget_errors()
        # `date` gives whole seconds, so the middle of that second is the best guess.
        clock = HostClock(booted=int(date) + 0.5 - float(HostClock.read(reading)))
        return cls(carrier, channel, ShellFiles(channel, has_sha256=checksum_program == "sha256sum"), clock)

    def __init__(self, carrier: Carrier, channel: ShellChannel, files: ShellFiles, clock: HostClock) -> None:
        super().__init__()
        self._carrier = carrier
        self._channel = channel
        self._files = files
        self._clock = clock
        self._agents: dict[str, ShellAgent] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._ports = itertools.islice(itertools.cycle(PORT_RANGE), random.randrange(len(PORT_RANGE)), None)
        handlers: dict[Callable[..., object], Callable[..., Awaitable[object]]] = {
            requests.time: self._time,
            requests.facts: self._facts,
            requests.area: partial(make_area, channel),
            requests.port: self._port,
            requests.resolves: self._resolves,
            requests.attach: self._attach,
            requests.append: self._append,
            requests.stop: self._stop,
            requests.release: self._release,
            requests.inspect: self._inspect,
            requests.markers: self._markers,
            requests.mark: self._mark,
            requests.remove: self._remove,
            requests.peek: files.peek,
            requests.list_files: files.list_files,
            requests.differing_files: files.differing_files,
            requests.lacking_files: files.lacking_files,
            requests.read_pieces: files.read_pieces,
            requests.write_pieces: files.write_pieces,
        }
        self._handlers = {request.__name__: handler for request, handler in handlers.items()}

    def dropped(self) -> ConnectionLostError:
        return self._channel.broken or self._carrier.dropped()

    async def close(self) -> None:
        """What has been told, such as to stop, gets a moment to arrive."""
        self.end()
        try:
            for agent in self._agents.values():
                agent.detach()
            if self._tasks and not self._channel.broken:
                await asyncio.wait(self._tasks, timeout=_CLOSE_LIMIT_S)
        finally:
            for task in self._tasks:
                task.cancel()
            await self._carrier.close()

    # Each request runs in a task of its own, so that a caller who gives up leaves no script half sent.
    # The channel serves those tasks in the order in which they came.

    async def _call(self, op: str, arguments: dict[str, Any]) -> Any:
        reply = asyncio.get_running_loop().create_future()
        self._start(self._answer(partial(self._handle, op, arguments), reply=reply))
        return await self._unless_ended(reply)

    def _send(self, op: str, arguments: dict[str, Any]) -> None:
        self._start(self._answer(partial(self._handle, op, arguments), lease=arguments.get("lease")))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _handle(self, op: str, arguments: dict[str, Any]) -> object:
        if op not in self._handlers:
            raise ValueError("that needs Python on the host")
        return await self._handlers[op](**arguments)

    async def _answer(
        self, work: Callable[[], Awaitable[object]], reply: asyncio.Future[Any] | None = None, lease: str | None = None
    ) -> None:
        """The result or the failure goes to `reply`. With none, a failure becomes a notice about the `lease`."""
        try:
            result = await work()
        except ConnectionLostError:
            self.end()
        except Exception as error:  # the controller must hear of it, or it would wait for ever
            kind = error.kind if isinstance(error, RemoteError) else type(error).__name__
            if not reply:
                self.post({"notice": "fault", "lease": lease, "fault": str(error), "kind": kind or ""})
            elif not reply.done():
                reply.set_exception(RemoteError(str(error), kind))
        else:
            if reply and not reply.done():
                reply.set_result(result)

    # The host.

    async def _time(self) -> float:
        return self._clock.seconds((await self._channel.text("clock; echo $now")).strip())

    async def _facts(self, *, secrets: Mapping[str, str], engines: Sequence[Sequence[str]]) -> Facts:
        """The host's facts. Every container engine is reported as sound, so that only the runs that need one fail."""
        facts = await machine.gather(self._channel, secrets)
        if engines:
            facts["engine"] = "none"
            facts["engines"] = dict.fromkeys(" ".join(engine) or "none" for engine in engines)
        return facts

    async def _port(self) -> int:
        table = await self._channel.text("cat /proc/net/tcp /proc/net/tcp6 2>/dev/null || :")
        taken = {int(port, 16) for port in re.findall(r"^ *\d+: \w+:(\w+)", table, re.MULTILINE)}
        for port in itertools.islice(self._ports, len(PORT_RANGE)):
            if port not in taken:
                return port
        raise ValueError("there is no free port")

    async def _resolves(self, *, names: Sequence[str]) -> bool:
        """Whether the host can resolve a name. It is also True if the host has no tool to try with."""
        questions = "".join(f"resolves {quote(name)} || echo no\n" for name in names)
        return not await self._channel.text(_DEFINE_RESOLVES + questions)

    # Leases.

    async def _attach(self, *, lease: str, root: str, new: bool, offset: int, settings: AgentSettings) -> None:
        agent = ShellAgent(self._channel, self._files, self._clock, self.post, root, lease, settings)
        self._agents[lease] = agent
        await agent.attach(new, offset)
        self._start(self._answer(agent.run, lease=lease))

    async def _append(self, *, lease: str, data: bytes) -> None:
        if lease in self._agents:
            for order in wire.decode(data):
                self._agents[lease].take_order(cast(Order, order))

    async def _stop(self, *, lease: str, force: bool) -> None:
        if lease in self._agents:
            self._agents[lease].stop(force)

    async def _release(self, *, lease: str) -> None:
        await self._remove(paths=[self._agents.pop(lease).folder])

    # Attempts' folders.

    async def _inspect(
        self, *, path: str, secrets: Mapping[str, str] | None, checkpoint: bool = False, in_use: bool = False
    ) -> float | None:
        """Nothing is masked on the host. A folder whose secrets we do not know is withheld instead."""
        if secrets is None:
            self._files.withheld.add(path)
        return await self._files.newest_change(path)

    async def _markers(self, *, path: str) -> tuple[int, list[int]]:
        names = await self._channel.text(f"cd {quote(path)} 2>/dev/null && printf '%s/' .benchyard-host-* || :")
        return folders.latest_markers(names.split("/"))

    async def _mark(self, *, path: str, rank: int, n: int) -> None:
        await self._channel.run(marking(path, rank, n))

    async def _remove(self, *, paths: Sequence[str], prune: str = "", keep: str = "") -> None:
        lines = [removal(quote(path)) for path in paths]
        if prune:
            remove_one = removal('"$path"')
            lines.append(f'for path in {quote(prune)}/*; do [ "${{path##*/}}" = {quote(keep)} ] || {remove_one}; done')
        await self._channel.run("\n".join(lines) or ":")
