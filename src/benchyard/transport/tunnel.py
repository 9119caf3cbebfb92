"""Hosts that only a front end can reach. Their connections travel inside the one to its relay."""

import asyncio
import itertools
from collections.abc import Sequence

from benchyard.campaign.sites import Site
from benchyard.errors import SiteError
from benchyard.providers import ssh
from benchyard.transport.relay import BARE, MOST_LINE_BYTES, ConnectionLostError, Relay, RemoteError

_START_LIMIT_S = 120
_CLOSE_LIMIT_S = 3
_numbers = itertools.count()


def in_folder(site: Site, words: Sequence[str]) -> Sequence[str]:
    """With no `login`, a site's `ssh_options` are for its deployed hosts, and may name files."""
    if site.ssh_options and site.folder and not site.login:
        return ["sh", "-c", 'cd "$0" && exec "$@"', str(site.folder), *words]
    return words


async def connect(front: Relay, words: Sequence[str], host: str, python: str | None, or_bare: bool = False) -> Relay:
    """A relay on the host where `words` and "sh", run on the front end, start a shell.

    With `or_bare`, a host that has no Python is served through that shell alone.
    Raises ConnectionLostError where trying again may help, or else SiteError.
    """
    relay = _Tunnelled(front, [*words, "sh"], host)
    try:
        async with asyncio.timeout(_START_LIMIT_S):
            return await (Relay.bare(relay, host) if python == BARE else relay.booted(ssh.first_line(python)))
    except TimeoutError:
        raise ConnectionLostError(f"{host}: it did not answer within {_START_LIMIT_S} seconds") from None
    except ConnectionLostError as error:
        if relay.refusal:
            raise SiteError(f"{host}: the front end cannot start the way there: {relay.refusal}.") from None
        for line in error.said.splitlines():
            for problem, remedy in ssh.PYTHON_REMEDIES.items():
                if problem in line and or_bare:
                    return await connect(front, words, host, BARE)
                if problem in line:
                    raise SiteError(f"{host}: {line.strip()}. {remedy}") from None
        raise


class _Input:
    def __init__(self, front: Relay, number: int) -> None:
        self._front = front
        self._arguments = {"number": number}
        self._closed = False
        front.tell("tunnel", method="open", arguments=self._arguments)

    def write(self, data: bytes) -> None:
        if data:
            self._front.tell("tunnel", data, method="write", arguments=self._arguments)

    def is_closing(self) -> bool:
        return self._closed

    def close(self) -> None:
        self._closed = True
        self._front.tell("tunnel", method="close", arguments=self._arguments)


class _Tunnelled(Relay):
    def __init__(self, front: Relay, argv: Sequence[str], host: str) -> None:
        number = next(_numbers)
        self._streams = {"stderr": asyncio.StreamReader(), "stdout": asyncio.StreamReader(MOST_LINE_BYTES)}
        super().__init__(_Input(front, number), self._streams["stdout"], self._streams["stderr"], host)
        self.refusal: RemoteError | None = None
        self._carrier = asyncio.create_task(self._carry(front, number, argv))

    async def _carry(self, front: Relay, number: int, argv: Sequence[str]) -> None:
        front.tunnels[number] = lambda stream, data: self._streams[stream].feed_data(data)
        try:
            await front.ask("tunnel", method="carry", arguments={"number": number, "argv": argv})
        except RemoteError as error:
            self.refusal = error
        except ConnectionLostError as error:
            self._streams["stderr"].feed_data(f"\nthe front end is lost ({error})".encode())
        finally:
            del front.tunnels[number]
            for stream in self._streams.values():  # stderr first, as it has the reason for the other's end
                stream.feed_eof()

    async def close(self) -> None:
        self._end()
        self._input.close()
        try:
            await asyncio.wait([self._carrier], timeout=_CLOSE_LIMIT_S)
        finally:
            for task in (self._carrier, *self._tasks):
                task.cancel()
