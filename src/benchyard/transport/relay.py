"""What the controller sees of a relay, and the errors that talking to one may give."""

import abc
import asyncio
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from benchyard.agent.protocol.notices import Notice
from benchyard.errors import SiteError

BARE = "none"  # as a site's `python`

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ConnectionLostError(SiteError):
    """The connection has ended. That says nothing about the host's agent or its runs."""

    def __init__(self, message: str, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr  # the end of what the connection's program has printed there


class LoginError(SiteError):
    """The host does not accept the user's credentials."""


class RemoteError(SiteError):
    """The relay could not do what it was asked."""

    def __init__(self, fault: str, kind: str | None = None) -> None:
        super().__init__(fault)
        self.kind = kind  # "full" for a full disk, or else the name of the error's class


class Relay(abc.ABC):
    """Takes `agent.protocol.requests` to one host, and brings their results and its notices back."""

    masks_output = True  # whether the host masks secrets itself

    def __init__(self) -> None:
        self.has_ended = False
        # By a tunnel's number: what takes the output of its program, with the name of the stream.
        self.tunnel_readers: dict[int, Callable[[str, bytes], None]] = {}
        self._notices: asyncio.Queue[tuple[Notice, bytes] | None] = asyncio.Queue()  # None marks the end
        self._awaited: set[asyncio.Future[Any]] = set()

    async def ask(
        self, request: Callable[Arguments, Result], /, *_: Arguments.args, **arguments: Arguments.kwargs
    ) -> Result:
        """Make a request, and wait for its result. Raises RemoteError, or ConnectionLostError."""
        if self.has_ended:
            raise self.dropped()
        result: Result = await self._call(request.__name__, arguments)
        return result

    def tell(self, request: Callable[Arguments, None], /, *_: Arguments.args, **arguments: Arguments.kwargs) -> None:
        """Make a request that gets no reply. Such requests are carried out in order. A failure comes as a notice."""
        if not self.has_ended:
            self._send(request.__name__, arguments)

    async def next_notice(self) -> tuple[Notice, bytes]:
        """The next notice, with its bytes. After the last, raises ConnectionLostError."""
        received = await self._notices.get()
        if received is None:
            self._notices.put_nowait(None)
            raise self.dropped()
        return received

    @abc.abstractmethod
    def dropped(self) -> ConnectionLostError:
        """Why the connection has ended."""

    @abc.abstractmethod
    async def close(self) -> None:
        """End the connection, and the program that carried it."""

    # For subclasses.

    @abc.abstractmethod
    async def _call(self, op: str, arguments: dict[str, Any]) -> Any:
        """Carry out `ask`. `op` is the name of the request."""

    @abc.abstractmethod
    def _send(self, op: str, arguments: dict[str, Any]) -> None:
        """Carry out `tell`."""

    def post(self, notice: Notice, data: bytes = b"") -> None:
        """Queue a notice for `next_notice`."""
        self._notices.put_nowait((notice, data))

    def end(self) -> None:
        """The connection has ended, so all who wait are given ConnectionLostError."""
        self.has_ended = True
        self._notices.put_nowait(None)
        for future in self._awaited:
            if not future.done():
                future.set_exception(self.dropped())

    async def _unless_ended(self, reply: asyncio.Future[Result]) -> Result:
        """Wait for a reply, which `end` may fail."""
        self._awaited.add(reply)
        try:
            return await reply
        finally:
            self._awaited.discard(reply)
