"""Hosts that only a front end can reach. Their connections travel inside the one to its relay."""

import asyncio
import itertools
from collections.abc import Sequence

from benchyard.agent.protocol import requests
from benchyard.errors import SiteError
from benchyard.transport import boot, python_start
from benchyard.transport.carrier import Carrier
from benchyard.transport.relay import BARE, ConnectionLostError, Relay, RemoteError

_START_LIMIT_S = 120
_CLOSE_LIMIT_S = 3
_numbers = itertools.count()


async def connect(front: Relay, words: Sequence[str], host: str, python: str | None, or_bare: bool = False) -> Relay:
    """A relay on the host where `words` and "sh", run on the front end, start a shell.

    With `or_bare`, a host that has no Python is served through that shell alone.
    Raises ConnectionLostError where trying again may help, or else SiteError.
    """
    tunnel = _TunnelCarrier(front, [*words, "sh"], host)
    try:
        async with asyncio.timeout(_START_LIMIT_S):
            if python == BARE:
                return await boot.without_python(tunnel)
            return await boot.start_relay(tunnel, python_start.first_line(python))
    except TimeoutError:
        raise ConnectionLostError(f"{host}: it did not answer within {_START_LIMIT_S} seconds") from None
    except ConnectionLostError as error:
        if tunnel.start_error:
            raise SiteError(f"{host}: the front end cannot start the way there: {tunnel.start_error}.") from None
        problem = _python_problem(error.stderr)
        if not problem:
            raise
        if or_bare:
            return await connect(front, words, host, BARE)
        raise SiteError(f"{host}: {problem}") from None


def _python_problem(errors: str) -> str | None:
    """The line that says that the host has no Python that will do, with what to do about it."""
    for line in errors.splitlines():
        for problem, remedy in python_start.PYTHON_REMEDIES.items():
            if problem in line:
                return f"{line.strip()}. {remedy}"
    return None


class _TunnelCarrier(Carrier):
    """A program on the front end, whose streams travel inside the connection to the relay there."""

    def __init__(self, front: Relay, argv: Sequence[str], host: str) -> None:
        super().__init__(host)
        self.start_error: RemoteError | None = None  # why the front end could not start the program
        self._front = front
        self._number = next(_numbers)
        self._is_closed = False
        front.tell(requests.open_tunnel, number=self._number)
        self._running = asyncio.create_task(self._run(argv))

    async def _run(self, argv: Sequence[str]) -> None:
        self._front.tunnel_readers[self._number] = self.receive
        try:
            await self._front.ask(requests.run_tunnel, number=self._number, argv=argv)
        except RemoteError as error:
            self.start_error = error
        except ConnectionLostError as error:
            self.add_error(f"the front end is lost ({error})")
        finally:
            del self._front.tunnel_readers[self._number]
            self.end_stream("stderr")
            self.end_stream("stdout")

    def write(self, data: bytes) -> None:
        if data and not self._is_closed:  # no data would end the program's input
            self._front.tell(requests.write_tunnel, number=self._number, data=data)

    async def close(self) -> None:
        self._is_closed = True
        self._front.tell(requests.close_tunnel, number=self._number)
        try:
            await asyncio.wait([self._running], timeout=_CLOSE_LIMIT_S)
        finally:
            self._running.cancel()
