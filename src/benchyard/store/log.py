"""The append-only JSON Lines file behind the journal, a sweep and a replay."""

import contextlib
import io
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import msgspec

RecordT = TypeVar("RecordT")

# A sync takes milliseconds, which is more than a short run does, so records share one.
SYNC_EVERY_S = 1.0
# Lines are decoded a block at a time, which is much quicker than one by one.
_BLOCK_BYTES = 1 << 18
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError)
_encode_lines = msgspec.json.Encoder().encode_lines


class DamagedLine(NamedTuple):
    """Where a line that could not be read stands: its number, from 1, and the offset of its first byte."""

    number: int
    offset: int


class Log(Generic[RecordT]):
    """Reads and appends records, one to a line. Errors are the system's own `OSError`.

    A last line with no newline is *torn*: it is still being written, or its writer died. It is not read, and no record
    is ever appended to it. A whole line that cannot be decoded is *damaged*: it is noted, and reading goes on.

    A record survives the death of the process once `append` returns. It survives that of the machine after `sync`,
    which `append` calls about once a second. The caller sees to it that only one process writes at a time.
    """

    def __init__(self, path: Path, decoder: "msgspec.json.Decoder[RecordT]", record_start: bytes | None = None) -> None:
        """With `record_start`, the bytes that begin each record, a whole one at the end of a damaged line is kept."""
        self.path = path
        # Where the next `read` begins.
        self.offset = 0
        self.damaged: list[DamagedLine] = []
        self._decoder = decoder
        self._record_start = record_start
        self._lines_read = 0
        self._file: io.FileIO | None = None
        self._may_be_torn = True
        self._has_unsynced = False
        self._synced_at = time.monotonic()

    def read(self) -> Iterator[RecordT]:
        """The records added since the last reading. After one that was left unfinished, some may come again."""
        if self._file:
            yield from self._read_from(self._file.fileno())
        elif self.path.exists():
            with io.FileIO(self.path) as file:
                yield from self._read_from(file.fileno())

    def append(self, records: Sequence[RecordT]) -> None:
        if records:
            if self._may_be_torn:
                self.end_torn_line()
            self.write_bytes(_encode_lines(records))
        if time.monotonic() - self._synced_at > SYNC_EVERY_S:
            self.sync()

    def write_bytes(self, data: bytes) -> None:
        """Append what is not a record, such as a header."""
        descriptor = self.fileno()
        self._may_be_torn = True
        self._has_unsynced = True
        while data:
            written = os.write(descriptor, data)
            data = data[written:]
        self._may_be_torn = False

    def end_torn_line(self) -> None:
        """Give a torn line its newline. It then reads as damaged, or as a record if only the newline was missing."""
        descriptor = self.fileno()
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            self.write_bytes(b"\n")
        self._may_be_torn = False

    def cut_torn_line(self) -> None:
        """After a `read`, remove what is left. This is safe only where readers too hold the writer's lock."""
        descriptor = self.fileno()
        if os.fstat(descriptor).st_size > self.offset:
            os.ftruncate(descriptor, self.offset)

    def sync(self) -> None:
        if self._has_unsynced:
            os.fsync(self.fileno())
        self._synced_at = time.monotonic()
        self._has_unsynced = False

    def fileno(self) -> int:
        """The descriptor for writing. The first call opens the file, and creates it if need be."""
        if not self._file:
            self._file = io.FileIO(self.path, "a+")
        return self._file.fileno()

    def is_in_place(self) -> bool:
        """Whether the path still leads to the file that we write."""
        try:
            return os.path.samestat(os.stat(self.path), os.fstat(self.fileno()))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def close(self) -> None:
        """Close the file, without a sync. The next write opens it again."""
        file = self._file
        self._file = None
        self._may_be_torn = True
        self._has_unsynced = False
        if file:
            file.close()

    def _read_from(self, descriptor: int) -> Iterator[RecordT]:
        block_bytes = _BLOCK_BYTES
        size = os.fstat(descriptor).st_size
        while self.offset < size:
            block = os.pread(descriptor, min(block_bytes, size - self.offset), self.offset)
            whole_lines = block[: block.rfind(b"\n") + 1]
            if whole_lines:
                line_count = whole_lines.count(b"\n")
                records, damaged = self._decode(whole_lines, line_count)
                yield from records
                # Only now, so that a reader which is interrupted misses nothing.
                self.offset += len(whole_lines)
                self._lines_read += line_count
                self.damaged += damaged
            elif len(block) == block_bytes:
                block_bytes *= 2  # the line is longer than a block
            else:
                return  # the line is torn

    def _decode(self, block: bytes, line_count: int) -> tuple[list[RecordT], list[DamagedLine]]:
        with contextlib.suppress(*_UNREADABLE):
            records = self._decoder.decode_lines(block)
            if len(records) == line_count:
                return records, []
        records = []
        damaged = []
        offset = self.offset
        for number, line in enumerate(block.split(b"\n")[:-1], self._lines_read + 1):
            try:
                records.append(self._decoder.decode(line))
            except _UNREADABLE:
                if line.strip():
                    damaged.append(DamagedLine(number, offset))
                    records += self._salvage(line)
            offset += len(line) + 1
        return records, damaged

    def _salvage(self, line: bytes) -> list[RecordT]:
        """A crash can leave a block of zeros, and the record after it is whole."""
        if self._record_start and self._record_start in line:
            with contextlib.suppress(*_UNREADABLE):
                return [self._decoder.decode(line[line.rfind(self._record_start) :])]
        return []
