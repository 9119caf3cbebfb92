"""Our end of the connection to a relay."""

import abc
import asyncio
import contextlib
import functools
import itertools
import json
import marshal
import os
import resource
import signal
from base64 import b64encode
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any, Protocol

from benchyard import agent
from benchyard.agent.protocol.wire import Message, encode
from benchyard.errors import SiteError

MOST_LINE_BYTES = 256 << 20
BARE = "none"  # as a site's `python`
_BEAT_S = 1.0
_MOST_SILENT_BEATS = 10
_MARK = b"benchyard-ready"
# Says that it is listening and which bytecode it reads, then runs as many bytes of code as it is told to expect.
_BOOTSTRAP = (
    "import sys;assert sys.version_info>=(3,8),'benchyard needs Python 3.8 or later';"
    "from importlib._bootstrap_external import MAGIC_NUMBER as m;"
    "print('\\nbenchyard'+'-ready',sys.platform,m.hex(),flush=True);"
    "SHIPPED=sys.stdin.buffer.read(int(sys.stdin.buffer.readline()));exec(SHIPPED)"
)


def python_arguments() -> list[str]:
    return ["-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP]


@functools.cache
def shipped(compiled: bool | None) -> bytes:
    """The agent package as one program. A host with our own kind of Python gets bytecode, and starts sooner.

    With None it has both text and bytecode, for hosts that are not known yet.
    """
    modules: dict[str, object] = {}
    top = Path(agent.__file__).parent
    for path in sorted(top.rglob("*.py")):
        name = path.relative_to(top).as_posix()
        text = modules[name] = path.read_text("utf-8")
        if compiled is not False and name != "loader.py":
            code = b64encode(marshal.dumps(SourceFileLoader(path.stem, str(path)).get_code(path.stem)))
            modules[name] = code if compiled else (MAGIC_NUMBER, code, text)
    loader = modules.pop("loader.py")
    return f"{loader!s}\nboot({modules!r}, globals().get('SHIPPED'))\n".encode()


def _spare_descriptors() -> None:
    """Each connection takes three, and macOS starts with 256. Raised only at need, as local runs inherit the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        if 2 * len(os.listdir("/dev/fd")) > soft > 0:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(4 * soft, hard) if hard > 0 else 4 * soft, hard))


class ConnectionLostError(SiteError):
    """The connection has ended. That says nothing about the host's agent or its runs."""

    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


class LoginError(SiteError):
    """The host does not accept the user's credentials."""


class RemoteError(SiteError):
    """The relay could not do what it was asked."""

    def __init__(self, reply: Message) -> None:
        super().__init__(reply["fault"])
        self.kind = reply.get("kind")


class Input(Protocol):
    def write(self, data: bytes) -> None: ...

    def is_closing(self) -> bool: ...

    def close(self) -> None: ...


class Relay(abc.ABC):
    """What the relay sends unasked arrives in `inbox`, followed by None when the connection ends.

    What a tunnel's program prints goes instead to its entry in `tunnels`, with the stream's name.
    """

    masks_output = True  # whether the host masks secrets itself

    def __init__(self, stdin: Input, stdout: asyncio.StreamReader, stderr: asyncio.StreamReader, host: str) -> None:
        self._input = stdin
        self._output = stdout
        self.tunnels: dict[int, Callable[[str, bytes], None]] = {}
        self._host = host
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[tuple[Message, bytes]]] = {}
        self._errors = b""
        self._tasks = [asyncio.create_task(self._keep_errors(stderr))]
        self._ended = False
        self._silent_beats = 0
        self.inbox: asyncio.Queue[tuple[Message, bytes] | None] = asyncio.Queue()

    @classmethod
    async def start(cls, argv: Sequence[str], host: str, first_line: bytes = b"", **options: Any) -> "Relay":
        """Run `argv`, which with the help of `first_line` starts Python with `python_arguments`."""
        return await (await cls.spawn(argv, host, **options)).booted(first_line)

    @staticmethod
    async def spawn(argv: Sequence[str], host: str, spare_group: bool = False, **options: Any) -> "Relay":
        """A connection that is yet to be booted. With `spare_group`, what its program has started outlives it."""
        _spare_descriptors()
        # In a session of its own, so that Ctrl-C reaches only us, and we can still stop the host's work in order.
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True, limit=MOST_LINE_BYTES, **options
        )
        return _Spawned(process, host, spare_group)

    def pipes(self) -> tuple[Input, asyncio.StreamReader]:
        """For talking to the connection's program in place of booting it."""
        return self._input, self._output

    async def last_words(self) -> ConnectionLostError:
        """Why the output of a connection that was not booted has ended."""
        await asyncio.wait(self._tasks, timeout=0.5)
        return self.dropped()

    async def booted(self, first_line: bytes) -> "Relay":
        try:
            await self._boot(first_line)
        except BaseException:
            await self.close()
            raise
        return self

    async def _boot(self, first_line: bytes) -> None:
        """Whatever a banner or a start-up file prints comes before the mark, and is passed over."""
        self._input.write(first_line)
        while not (line := await self._output.readline()).startswith(_MARK):
            if not line:
                raise await self.last_words()
        # Elsewhere than on Linux, a container runs the program on its own Python, which may differ.
        program = shipped(compiled=line.split()[1:] == [b"linux", MAGIC_NUMBER.hex().encode()])
        self._input.write(b"%d\n%s" % (len(program), program))
        self._tasks.append(asyncio.create_task(self._listen()))
        if first_line:
            self.tell("beat", call=-1, every_s=_BEAT_S)
            self._tasks.append(asyncio.create_task(self._mind_the_beat()))

    async def _mind_the_beat(self) -> None:
        """A cut link is silent. Counted in turns of our own, so that a pause of this process is not held against it."""
        while self._silent_beats < _MOST_SILENT_BEATS:
            await asyncio.sleep(_BEAT_S)
            self._silent_beats += 1
        self._errors += b"\nit has stopped answering"
        self._end()

    def dropped(self) -> ConnectionLostError:
        said = self._errors.decode(errors="replace").strip()
        return ConnectionLostError(
            f"{self._host}: {said.splitlines()[-1].strip() if said else 'the connection ended'}", said
        )

    def forget_errors(self) -> None:
        """Once the host has answered, a banner or a warning of ssh's must not pass for why the connection ends."""
        self._errors = b""

    async def _keep_errors(self, stream: asyncio.StreamReader) -> None:
        while data := await stream.read(1 << 16):
            self._errors = (self._errors + data)[-4096:]

    async def _listen(self) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ValueError, OSError):
            for count in itertools.count():
                message = json.loads(await self._output.readuntil(b"\n"))
                if not count:
                    self.forget_errors()
                data = bytearray()
                while len(data) < message["size"]:
                    data += await self._output.readexactly(min(message["size"] - len(data), 1 << 16))
                    self._silent_beats = 0
                self._silent_beats = 0
                if "beat" in message:
                    continue
                if "tunnel" in message:
                    if take := self.tunnels.get(message["tunnel"]):
                        take(message["stream"], bytes(data))
                elif "call" not in message:
                    self.inbox.put_nowait((message, bytes(data)))
                elif (waiting := self._calls.get(message["call"])) and not waiting.done():
                    waiting.set_result((message, bytes(data)))
        self._end()

    def _end(self) -> None:
        self._ended = True
        self.inbox.put_nowait(None)
        for waiting in self._calls.values():
            if not waiting.done():
                waiting.set_exception(self.dropped())

    def tell(self, op: str, data: bytes = b"", **fields: Any) -> None:
        """Send a request that gets no reply. Such requests are carried out in order."""
        if not self._ended and not self._input.is_closing():
            self._input.write(encode({"op": op, "size": len(data), **fields}) + data)

    async def ask(self, op: str, data: bytes = b"", **fields: Any) -> Any:
        if self._ended:
            raise self.dropped()
        number = next(self._numbers)
        waiting = self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            self.tell(op, data, call=number, **fields)
            reply, content = await waiting
        finally:
            del self._calls[number]
        if "fault" in reply:
            raise RemoteError(reply)
        return reply.get("result", content)

    @staticmethod
    async def bare(carrier: "Relay", host: str) -> "Relay":
        """In place of booting `carrier`, a connection to `sh`: a relay that needs no Python there."""
        from benchyard.runtime.shell_only.relay import over

        return await over(carrier, host)

    @abc.abstractmethod
    async def close(self) -> None:
        """End the connection, and the program that carried it."""


class _Spawned(Relay):
    """Reached through a process of this machine."""

    def __init__(self, process: asyncio.subprocess.Process, host: str, spare_group: bool) -> None:
        assert process.stdin and process.stdout and process.stderr
        super().__init__(process.stdin, process.stdout, process.stderr, host)
        self._process = process
        self._spare_group = spare_group

    async def close(self) -> None:
        """Waits for the process alone: a shared connection that a jump host's ssh started may keep our pipes open."""
        self._end()
        self._input.close()
        try:
            await self._reaped()
        finally:
            self._kill()
            for task in self._tasks:
                task.cancel()
            try:
                await self._reaped()  # or closing the transport would reap it, and asyncio would complain
            finally:
                self._process._transport.close()  # type: ignore[attr-defined]

    async def _reaped(self) -> None:
        """Wait up to a second for the process to end."""
        for _ in range(200):
            if self._process.returncode is not None:
                return
            await asyncio.sleep(0.005)

    def _kill(self) -> None:
        """With its group, where a ProxyCommand may linger."""
        with contextlib.suppress(OSError):
            if not self._spare_group:
                os.killpg(self._process.pid, signal.SIGKILL)
            elif self._process.returncode is None:
                os.kill(self._process.pid, signal.SIGKILL)
