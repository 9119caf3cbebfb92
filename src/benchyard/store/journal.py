"""The journal: JSON Lines, only ever appended to."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from benchyard.agent.protocol.wire import write_all
from benchyard.model.records import Record

_SYNC_EVERY_S = 1.0
_BLOCK_BYTES = 1 << 18
_decoder = msgspec.json.Decoder(Record)
_encode_lines = msgspec.json.Encoder().encode_lines


class Reader:
    """Each pass yields the records added since the last. `damaged` has the numbers of the unreadable lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged: list[int] = []
        self._offset = 0
        self._lines = 0

    def __iter__(self) -> Iterator[Record]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._offset)
            while block := file.read(_BLOCK_BYTES) + file.readline():
                whole = block[: block.rfind(b"\n") + 1]
                self._offset += len(whole)
                yield from self._records(whole)
                if len(whole) < len(block):
                    return  # still being written, or torn; the next writer ends the line

    def _records(self, block: bytes) -> list[Record]:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            if len(records := _decoder.decode_lines(block)) == block.count(b"\n"):
                self._lines += len(records)
                return records
        records = []
        for line in block.split(b"\n")[:-1]:
            self._lines += 1
            try:
                records.append(_decoder.decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError):
                records += self._salvage(line)
        return records

    def _salvage(self, line: bytes) -> Iterator[Record]:
        """A crash can leave a block of zeros, and the record after it is whole."""
        if line.strip():
            self.damaged.append(self._lines)
        try:
            yield _decoder.decode(line[line.rfind(b'{"is":') :])
        except (msgspec.DecodeError, UnicodeDecodeError):
            return


class Writer:
    """A record survives our death once `append` returns, and the machine's within a second or at `sync`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        self._synced_at = time.monotonic()
        self._dirty = False
        size = os.fstat(self._descriptor).st_size
        if size and os.pread(self._descriptor, 1, size - 1) != b"\n":
            write_all(self._descriptor, b"\n")

    def append(self, records: Sequence[Record]) -> None:
        if records:
            write_all(self._descriptor, _encode_lines(records))
            self._dirty = True
        if time.monotonic() - self._synced_at > _SYNC_EVERY_S:
            self.sync()

    def is_in_place(self) -> bool:
        """Whether the path still leads to the file that we write."""
        try:
            return os.path.samestat(os.stat(self._path), os.fstat(self._descriptor))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def sync(self) -> None:
        if self._dirty:
            os.fsync(self._descriptor)
        self._synced_at = time.monotonic()
        self._dirty = False

    def close(self) -> None:
        os.close(self._descriptor)
