"""Files between this machine and a host, over the relay's own connection, with every checksum verified."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

from benchyard.agent.files import file_copy
from benchyard.agent.files.file_copy import ChangedError, Entry, Piece
from benchyard.transport.relay import Relay, RemoteError

log = logging.getLogger("benchyard")

_PIECE_BYTES = 1 << 20
_MOST_PIECES = 500

# One end of a copy: it calls a function of `manifests` there.
End = Callable[..., Awaitable[Any]]


async def here(function: str, **arguments: Any) -> Any:
    return await asyncio.to_thread(getattr(file_copy, function), **arguments)


def there(relay: Relay) -> End:
    async def call(function: str, data: bytes = b"", **arguments: Any) -> Any:
        try:
            return await relay.ask("files", data, function=function, arguments=arguments)
        except RemoteError as error:
            if error.kind == ChangedError.__name__:
                raise ChangedError(str(error)) from None
            raise

    return call


async def listing(end: End, top: str) -> list[Entry]:
    return [Entry(*fields) for fields in await end("listing", top=top)]


async def copy(source: End, top: str, entries: Sequence[Entry], target: End, place: str, index: str | None) -> int:
    """Make `place` hold the `entries` of `top`, and return the bytes sent. For `index`, see `manifests.lacking`.

    Raises ValueError for an entry that leads outside `place`, and ChangedError for a file that has changed.
    """
    for entry in entries:
        if entry.kind == "unreadable":
            log.warning(f"{os.path.join(top, entry.path)} cannot be read, so it is not copied.")
    entries = [entry for entry in entries if entry.kind != "unreadable"]
    lacking = [entries[at] for at in await target("lacking", top=place, entries=entries, index=index)]
    token = os.urandom(6).hex()
    try:
        for pieces in _batches(lacking):
            data = await source("read", top=top, pieces=pieces)
            await target("write", top=place, pieces=pieces, data=data, token=token, index=index)
    finally:
        file_copy.abandon(token)  # a relay does so at its end when the connection ends
    return sum(entry.size for entry in lacking)


def _batches(entries: Sequence[Entry]) -> Iterator[list[Piece]]:
    """Small files travel together, and a large one in pieces."""
    batch: list[Piece] = []
    room = _PIECE_BYTES
    for entry in entries:
        for offset in range(0, entry.size or 1, _PIECE_BYTES):
            length = min(_PIECE_BYTES, entry.size - offset)
            if batch and (length > room or len(batch) == _MOST_PIECES):
                yield batch
                batch = []
                room = _PIECE_BYTES
            batch.append([entry, offset, length])
            room -= length
    if batch:
        yield batch
