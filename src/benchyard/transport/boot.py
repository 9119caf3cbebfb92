"""Starting a relay at the far end of a carrier, and talking to it."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import AsyncIterator
from typing import Any, NoReturn, cast

from benchyard.agent.protocol import requests, wire
from benchyard.agent.protocol.notices import AnyNotice
from benchyard.transport import agent_program
from benchyard.transport.carrier import Carrier
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

_HEARTBEAT_S = 1.0
_MOST_MISSED_HEARTBEATS = 10
_READ_BYTES = 1 << 16  # each piece of a long reply counts as a heartbeat


async def start_relay(carrier: Carrier, first_line: bytes = b"") -> Relay:
    """Send the agent's program down a carrier, which is closed if that fails.

    The carrier leads to a Python that has `python_arguments`; or to another host's `sh`, where `first_line` starts one.
    """
    async with _closed_on_failure(carrier):
        carrier.write(first_line)
        ready_line = await _read_up_to_mark(carrier)
        program = agent_program.shipped(compiled=agent_program.reads_our_bytecode(ready_line))
        carrier.write(b"%d\n%s" % (len(program), program))
    return _PythonRelay(carrier, with_heartbeat=bool(first_line))


async def without_python(carrier: Carrier) -> Relay:
    """Wait until the `sh` at the end of a carrier answers. The carrier is closed if it does not."""
    async with _closed_on_failure(carrier):
        carrier.write(b"printf '\\n%%s%%s\\n' %s %s\n" % (agent_program.READY_MARK[:4], agent_program.READY_MARK[4:]))
        await _read_up_to_mark(carrier)
    return PlainShell(carrier)


@contextlib.asynccontextmanager
async def _closed_on_failure(carrier: Carrier) -> AsyncIterator[None]:
    try:
        yield
    except BaseException:
        await carrier.close()
        raise


async def _read_up_to_mark(carrier: Carrier) -> bytes:
    """The line with the mark. Whatever a banner or a start-up file prints comes before it, and is skipped."""
    while True:
        line = await carrier.output.readline()
        if line.startswith(agent_program.READY_MARK):
            return line
        if not line:
            raise await carrier.explain_end()


class PlainShell(Relay):
    """A host with no Python. It answers no request itself: `runtime.shell_only` does that, through `carrier`."""

    def __init__(self, carrier: Carrier) -> None:
        super().__init__()
        self.carrier = carrier

    async def _call(self, op: str, arguments: dict[str, Any]) -> NoReturn:
        self._send(op, arguments)

    def _send(self, op: str, arguments: dict[str, Any]) -> NoReturn:
        raise RemoteError("that needs Python on the host", ValueError.__name__)

    def dropped(self) -> ConnectionLostError:
        return self.carrier.dropped()

    async def close(self) -> None:
        self.end()
        await self.carrier.close()


class _PythonRelay(Relay):
    """The agent's own relay. `agent.protocol.requests` describes what passes through the carrier."""

    def __init__(self, carrier: Carrier, with_heartbeat: bool) -> None:
        super().__init__()
        self._carrier = carrier
        self._call_numbers = itertools.count()
        self._replies: dict[int, asyncio.Future[Any]] = {}  # those that are awaited, by the number of their call
        self._missed_heartbeats = 0
        self._tasks = [asyncio.create_task(self._read())]
        if with_heartbeat:
            self.tell(requests.heartbeat, every_s=_HEARTBEAT_S)
            self._tasks.append(asyncio.create_task(self._watch_heartbeat()))

    async def _call(self, op: str, arguments: dict[str, Any]) -> Any:
        number = next(self._call_numbers)
        self._replies[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(op, {**arguments, "call": number})
            return await self._unless_ended(self._replies[number])
        finally:
            del self._replies[number]

    def _send(self, op: str, arguments: dict[str, Any]) -> None:
        header = {"op": op, **arguments}
        data = b""
        if "data" in header:
            data = header.pop("data")
            header["size"] = len(data)
        self._carrier.write(wire.encode(header) + data)

    def dropped(self) -> ConnectionLostError:
        return self._carrier.dropped()

    async def close(self) -> None:
        self.end()
        try:
            await self._carrier.close()
        finally:
            for task in self._tasks:
                task.cancel()

    async def _watch_heartbeat(self) -> None:
        """A cut link is silent. Counted in our own sleeps, so that a pause of this process does not count."""
        while self._missed_heartbeats < _MOST_MISSED_HEARTBEATS:
            await asyncio.sleep(_HEARTBEAT_S)
            self._missed_heartbeats += 1
        self._carrier.add_error("it has stopped answering")
        self.end()

    async def _read(self) -> None:
        output = self._carrier.output
        is_first = True
        with contextlib.suppress(asyncio.IncompleteReadError, ValueError, OSError):
            while True:
                header = json.loads(await output.readuntil(b"\n"))
                if is_first:
                    self._carrier.forget_errors()
                    is_first = False
                data = await self._read_data(header.pop("size"))
                if "call" in header:
                    self._on_reply(header, data)
                else:
                    self._on_notice(cast(AnyNotice, header), data)
        self.end()

    async def _read_data(self, size: int) -> bytes:
        self._missed_heartbeats = 0
        data = bytearray()
        while len(data) < size:
            data += await self._carrier.output.readexactly(min(size - len(data), _READ_BYTES))
            self._missed_heartbeats = 0
        return bytes(data)

    def _on_reply(self, header: dict[str, Any], data: bytes) -> None:
        reply = self._replies.get(header["call"])
        if not reply or reply.done():  # its caller has given up
            return
        if "fault" in header:
            reply.set_exception(RemoteError(header["fault"], header["kind"]))
        else:
            reply.set_result(header.get("result", data))

    def _on_notice(self, notice: AnyNotice, data: bytes) -> None:
        if notice["notice"] == "tunnel":
            if receive := self.tunnel_readers.get(notice["tunnel"]):
                receive(notice["stream"], data)
        elif notice["notice"] != "heartbeat":
            self.post(notice, data)
