"""The journal of a results folder. Its records are in `model.records`, and `store.state` adds them up."""

from pathlib import Path

import msgspec

from benchyard.model.records import Record
from benchyard.store.log import Log

_decoder = msgspec.json.Decoder(Record)


class Journal(Log[Record]):
    """The log of all that has happened to a campaign's runs. Only the holder of the folder's lock writes to it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, _decoder, record_start=b'{"is":')
