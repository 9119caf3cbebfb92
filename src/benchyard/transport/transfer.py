"""Files between this machine and a host, over the relay's own connection, with every checksum verified."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol

from benchyard.agent.files import file_copy
from benchyard.agent.files.file_copy import ChangedError, Entry, Piece
from benchyard.agent.protocol import requests
from benchyard.transport.relay import Arguments, Relay, RemoteError, Result

log = logging.getLogger("benchyard")

# What one request carries at most, so that orders and events do not wait long behind it.
_PIECE_BYTES = 1 << 20
_MOST_PIECES = 500


class CopyEnd(Protocol):
    """One end of a copy. It answers the requests about copying files."""

    async def ask(
        self, request: Callable[Arguments, Result], /, *_: Arguments.args, **arguments: Arguments.kwargs
    ) -> Result: ...


class _ThisMachine:
    """Answers in a thread, with the functions that a relay would use."""

    _FUNCTIONS: ClassVar[Mapping[object, Callable[..., Any]]] = {
        requests.list_files: file_copy.listing,
        requests.differing_files: file_copy.differing,
        requests.lacking_files: file_copy.lacking,
        requests.read_pieces: file_copy.read,
        requests.write_pieces: file_copy.write,
    }

    async def ask(
        self, request: Callable[Arguments, Result], /, *_: Arguments.args, **arguments: Arguments.kwargs
    ) -> Result:
        result: Result = await asyncio.to_thread(self._FUNCTIONS[request], **arguments)
        return result


class _OtherHost:
    """Asks a relay, and raises ChangedError as this machine would."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay

    async def ask(
        self, request: Callable[Arguments, Result], /, *_: Arguments.args, **arguments: Arguments.kwargs
    ) -> Result:
        try:
            return await self._relay.ask(request, *_, **arguments)
        except RemoteError as error:
            if error.kind == ChangedError.__name__:
                raise ChangedError(str(error)) from None
            raise


HERE: CopyEnd = _ThisMachine()


def there(relay: Relay) -> CopyEnd:
    return _OtherHost(relay)


async def listing(end: CopyEnd, top: str) -> list[Entry]:
    return [Entry(*fields) for fields in await end.ask(requests.list_files, top=top)]


async def copy(
    source: CopyEnd, top: str, entries: Sequence[Entry], target: CopyEnd, place: str, index: str | None
) -> int:
    """Make `place` hold the `entries` of `top`, and return the bytes sent. For `index`, see `file_copy.lacking`.

    Raises ValueError for an entry that leads outside `place`, and ChangedError for a file that has changed.
    """
    for entry in entries:
        if entry.kind == "unreadable":
            log.warning(f"{os.path.join(top, entry.path)} cannot be read, so it is not copied.")
    entries = [entry for entry in entries if entry.kind != "unreadable"]
    positions = await target.ask(requests.lacking_files, top=place, entries=entries, index=index)
    lacking = [entries[position] for position in positions]
    token = os.urandom(6).hex()
    try:
        for pieces in _batches(lacking):
            data = await source.ask(requests.read_pieces, top=top, pieces=pieces)
            await target.ask(requests.write_pieces, top=place, pieces=pieces, data=data, token=token, index=index)
    finally:
        file_copy.abandon(token)  # a relay does so at its end when the connection ends
    return sum(entry.size for entry in lacking)


def _batches(entries: Sequence[Entry]) -> Iterator[list[Piece]]:
    """Small files travel together, and a large one in pieces."""
    batch: list[Piece] = []
    room = _PIECE_BYTES
    for entry in entries:
        for offset in range(0, entry.size or 1, _PIECE_BYTES):  # an empty file is one piece too
            length = min(_PIECE_BYTES, entry.size - offset)
            if batch and (length > room or len(batch) == _MOST_PIECES):
                yield batch
                batch = []
                room = _PIECE_BYTES
            batch.append([entry, offset, length])
            room -= length
    if batch:
        yield batch
