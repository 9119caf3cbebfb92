"""Our end of the connection to a relay."""

import asyncio
import contextlib
import functools
import itertools
import json
import os
import signal
from collections.abc import Sequence
from importlib import resources
from typing import Any

from benchyard.agent.wire import Message, encode
from benchyard.errors import SiteError

_MARK = b"benchyard-ready"
# Says that it is listening, then runs as many bytes of code as it is told to expect.
_BOOTSTRAP = (
    "import sys;assert sys.version_info>=(3,8),'benchyard needs Python 3.8 or later';"
    "print('\\nbenchyard'+'-ready',flush=True);"
    "SHIPPED=sys.stdin.buffer.read(int(sys.stdin.buffer.readline()));exec(SHIPPED)"
)


def python_arguments() -> list[str]:
    return ["-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP]


@functools.cache
def shipped() -> bytes:
    """The agent package as one program."""
    files = resources.files("benchyard.agent").iterdir()
    sources = {file.name[:-3]: file.read_text("utf-8") for file in files if file.name.endswith(".py")}
    loader = sources.pop("loader")
    return f"{loader}\nboot({dict(sorted(sources.items()))!r}, globals().get('SHIPPED'))\n".encode()


class DroppedError(SiteError):
    """The connection has ended. That says nothing about the host's agent or its runs."""


class RefusedError(SiteError):
    """The relay could not do what it was asked."""

    def __init__(self, reply: Message) -> None:
        super().__init__(reply["fault"])
        self.full = bool(reply.get("full"))


class Relay:
    """What the relay sends unasked arrives in `inbox`, followed by None when the connection ends."""

    def __init__(self, process: asyncio.subprocess.Process, host: str) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self._host = host
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[tuple[Message, bytes]]] = {}
        self._errors = b""
        self._tasks = [asyncio.create_task(self._keep_errors(process.stderr))]
        self._ended = False
        self.inbox: asyncio.Queue[tuple[Message, bytes] | None] = asyncio.Queue()

    @classmethod
    async def start(cls, argv: Sequence[str], host: str) -> "Relay":
        # In a session of its own, so that Ctrl-C reaches only us, and we can still stop the host's work in order.
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, limit=64 << 20
        )
        relay = cls(process, host)
        try:
            await relay._boot()
        except BaseException:
            await relay.close()
            raise
        return relay

    async def _boot(self) -> None:
        while (line := await self._output.readline()).strip() != _MARK:
            if not line:
                await asyncio.wait(self._tasks, timeout=1)
                raise self._dropped()
        self._input.write(b"%d\n%s" % (len(shipped()), shipped()))
        self._tasks.append(asyncio.create_task(self._listen()))

    def _dropped(self) -> DroppedError:
        lines = self._errors.decode(errors="replace").strip().splitlines()
        return DroppedError(f"{self._host}: {lines[-1].strip() if lines else 'the connection ended'}")

    async def _keep_errors(self, stream: asyncio.StreamReader) -> None:
        while data := await stream.read(1 << 16):
            self._errors = (self._errors + data)[-4096:]

    async def _listen(self) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ValueError, OSError):
            while True:
                message = json.loads(await self._output.readuntil(b"\n"))
                data = await self._output.readexactly(message["size"])
                if "call" not in message:
                    self.inbox.put_nowait((message, data))
                elif (waiting := self._calls.get(message["call"])) and not waiting.done():
                    waiting.set_result((message, data))
        self._end()

    def _end(self) -> None:
        self._ended = True
        self.inbox.put_nowait(None)
        for waiting in self._calls.values():
            if not waiting.done():
                waiting.set_exception(self._dropped())

    def tell(self, op: str, data: bytes = b"", **fields: Any) -> None:
        """Send a request that gets no reply. Such requests are carried out in order."""
        if not self._ended and not self._input.is_closing():
            self._input.write(encode({"op": op, "size": len(data), **fields}) + data)

    async def ask(self, op: str, data: bytes = b"", **fields: Any) -> Any:
        if self._ended:
            raise self._dropped()
        number = next(self._numbers)
        waiting = self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            self.tell(op, data, call=number, **fields)
            reply, content = await waiting
        finally:
            del self._calls[number]
        if "fault" in reply:
            raise RefusedError(reply)
        return reply.get("result", content)

    async def close(self) -> None:
        self._end()
        self._input.close()
        try:
            await asyncio.wait_for(self._process.wait(), 1)
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            await self._process.wait()
        finally:
            for task in self._tasks:
                task.cancel()
