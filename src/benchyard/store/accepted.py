"""The levels that the user has accepted with `history --accept`.

They have a file of their own, and not records in the journal, so that they can be written while a campaign runs.
"""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchyard.store import access
from benchyard.store.folder import Folder, explained
from benchyard.store.log import Log
from benchyard.text.encoding import read_text

FILE_NAME = "accepted.jsonl"
log = logging.getLogger("benchyard")


class Accepted(msgspec.Struct, frozen=True):
    """A level of one series, which later ones are compared with in place of all before it."""

    task: str
    site: str
    params: dict[str, Any]
    metric: str
    # The parameter that the series goes along, or None for snapshots.
    over: str | None
    # The level's first and last entry: a snapshot's time, a commit's id, or a parameter's value as text.
    first: str
    last: str
    time: float


_decoder = msgspec.json.Decoder(Accepted)


def read_accepted(folder: Folder) -> list[Accepted]:
    """Users edit this file, so it is read as any text is, and a last line needs no newline."""
    path = _path(folder)
    with explained(folder.path):
        text = read_text(path.read_bytes(), str(path)) if path.exists() else ""
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            records.append(_decoder.decode(line))
        except msgspec.DecodeError:
            log.warning(f"{path} is damaged at line {number}. Delete that line, and accept again.")
    return records


def store_accepted(folder: Folder, records: Sequence[Accepted]) -> None:
    with explained(folder.path), contextlib.closing(Log(_path(folder), _decoder)) as file:
        file.append(records)
        file.sync()


def _path(folder: Folder) -> Path:
    access.refuse_link_out(folder.path, FILE_NAME)
    return folder.path / FILE_NAME
