"""One host, for work outside a campaign: running commands on it, and copying to and from it."""

import asyncio
import base64
import contextlib
import itertools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from benchyard.agent.files import destination
from benchyard.agent.files.file_copy import Entry
from benchyard.agent.protocol import requests
from benchyard.agent.protocol.replies import CommandOutput
from benchyard.errors import SiteError
from benchyard.model.records import Target
from benchyard.model.site import Site
from benchyard.providers import health
from benchyard.providers.jobs.reservation import Reservation
from benchyard.runtime.connect import connect, ready_for_requests
from benchyard.transport import transfer
from benchyard.transport.relay import Arguments, ConnectionLostError, Relay, RemoteError, Result

TIMED_OUT = 124  # as timeout(1) has it
_SIGNALLED = (137, 143)  # the exit codes after SIGKILL and SIGTERM
_RELAY_SIGNALLED_WITHIN_S = 0.3

# Is given the next piece of stdout and of stderr.
OnOutput = Callable[[bytes, bytes], Awaitable[None]]


class Connection:
    """The connection to one host of a `HostGroup`."""

    def __init__(self, site: Site, target: Target, name: str, reservation: Reservation | None = None) -> None:
        self.site = site
        self.target = target
        self.name = name
        self._reservation = reservation
        # Why the host cannot be used, beginning with its name. From then on, requests raise it.
        self.problem: str | None = None
        self._relay: Relay | None = None
        self._numbers = itertools.count()

    async def open(self) -> None:
        try:
            self._relay = await self._connect()
            await self._ask(requests.enter_folder, root=self.target.root)
        except RemoteError as error:
            self.problem = str(health.unusable(self.target, error))
        except SiteError as error:
            self.problem = str(error)

    async def _connect(self) -> Relay:
        if not self._reservation:
            return await connect(self.target)
        try:
            return await ready_for_requests(await self._reservation.connect(self.target.host))
        except ConnectionLostError as error:
            ended = await self._reservation.explain_loss()
            advice = f"It cannot be entered, though job {self._reservation.job} holds it."
            raise SiteError(f"{self.name}: {ended}" if ended else f"{str(error).rstrip('.')}. {advice}") from None

    async def give_up(self, why: str) -> None:
        """End the connection, and with it all commands, which then fail with `why`."""
        self.problem = f"{self.name}: {why}"
        if self._relay:
            await self._relay.close()

    async def end_all(self) -> None:
        with contextlib.suppress(SiteError):
            await self._ask(requests.close_commands)

    async def disown(self) -> None:
        with contextlib.suppress(SiteError):
            await self._ask(requests.disown_commands)

    async def close(self) -> None:
        if relay := self._relay:
            try:
                self._reservation = None  # nobody is left to ask why a host was lost
                await self.end_all()
            finally:
                self._relay = None
                await relay.close()

    async def _ask(
        self, request: Callable[Arguments, Result], /, *_: Arguments.args, **arguments: Arguments.kwargs
    ) -> Result:
        if self.problem or not self._relay:
            raise SiteError(self.problem or f"{self.name}: there is no connection.")
        async with self._noting_loss():
            return await self._relay.ask(request, *_, **arguments)

    @contextlib.asynccontextmanager
    async def _noting_loss(self) -> AsyncIterator[None]:
        try:
            yield
        except ConnectionLostError as error:
            self.problem = f"{str(error).rstrip('.')}. The connection is lost: see `benchyard check`."
            if self._reservation and (ended := await self._reservation.explain_loss()):
                self.problem = f"{self.name}: {ended}"
            raise SiteError(self.problem) from None

    async def run(self, command: str | list[str], timeout_s: float | None, note: str, on_output: OnOutput) -> int:
        """Pass the output on as it comes, and return the exit code. `note` is the last line after a timeout."""
        number = next(self._numbers)
        try:
            try:
                await self._ask(requests.start_command, number=number, command=command, timeout_s=timeout_s)
            except RemoteError as error:
                await on_output(b"", f"benchyard: {error}\n".encode(errors="replace"))
                return 127 if error.kind == FileNotFoundError.__name__ else 126
            reply: CommandOutput = {"stdout": "", "stderr": ""}
            while "exit_code" not in reply:
                reply = await self._ask(requests.read_command, number=number)
                await on_output(base64.b64decode(reply["stdout"]), base64.b64decode(reply["stderr"]))
        except BaseException:  # a cancellation, or what `take` has raised
            with contextlib.suppress(SiteError):
                await self._ask(requests.end_command, number=number)
            raise
        if reply["timed_out"]:
            await on_output(b"", f"benchyard: {note}\n".encode())
        elif self._reservation and reply["exit_code"] in _SIGNALLED:
            # A scheduler that ends the job may signal the command first, and only then the relay.
            await asyncio.sleep(_RELAY_SIGNALLED_WITHIN_S)
            await self._ask(requests.locate, path=".")
        return TIMED_OUT if reply["timed_out"] else reply["exit_code"]

    async def put(self, source: str, entries: Sequence[Entry], dest: str, may_rename: bool) -> int:
        """Returns the bytes sent. For `may_rename`, see `destination.place`."""
        async with self._copying(source):
            place = await self._ask(requests.place_copy, dest=dest, name=name_of(source), may_rename=may_rename)
            assert self._relay
            return await transfer.copy(transfer.HERE, source, entries, transfer.there(self._relay), place, None)

    async def get(self, source: str, dest: str) -> int:
        async with self._copying(source):
            top = await self._ask(requests.locate, path=source)
            assert self._relay
            there = transfer.there(self._relay)
            if not (entries := await transfer.listing(there, top)):
                raise ValueError("it is neither a file nor a folder")
            place = destination.place(dest, name_of(source), entries[0].kind == "file")
            return await transfer.copy(there, top, entries, transfer.HERE, place, None)

    @contextlib.asynccontextmanager
    async def _copying(self, source: str) -> AsyncIterator[None]:
        try:
            async with self._noting_loss():
                yield
        except OSError as error:
            where = f"{error.filename2 or error.filename or 'a file'} on this machine"
            raise SiteError(f"{self.name}: cannot copy {source}: {where}: {error.strerror}.") from None
        except (RemoteError, ValueError) as error:
            raise SiteError(f"{self.name}: cannot copy {source}: {error}.") from None


def name_of(path: str) -> str:
    """Empty for the likes of `.`, whose content is copied with no folder around it."""
    name = os.path.basename(os.path.normpath(path))
    return "" if name in (".", "..", "~") else name
