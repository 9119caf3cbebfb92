"""The journal of a results folder. Its records are in `model.records`, and `store.state` adds them up."""

import zlib
from pathlib import Path

import msgspec

from benchyard.model.records import Record
from benchyard.store.log import Log

_decoder = msgspec.json.Decoder(Record)
_BLOCK_BYTES = 1 << 20


class Journal(Log[Record]):
    """The log of all that has happened to a campaign's runs. Only the holder of the folder's lock writes to it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, _decoder, record_start=b'{"is":')
        self._expected_checksum: int | None = None

    def watch(self) -> None:
        """Begin to look for changes that do not come from this writer."""
        self._expected_checksum = self._checksum()

    def is_as_written(self) -> bool:
        """Whether the file has what it had at `watch`, and after that only what this writer has added."""
        try:
            return self._checksum() == self._expected_checksum
        except OSError:
            return False

    def write_bytes(self, data: bytes) -> None:
        if self._expected_checksum is not None:
            self._expected_checksum = zlib.crc32(data, self._expected_checksum)
        super().write_bytes(data)

    def _checksum(self) -> int:
        checksum = 0
        with self.path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
        return checksum
