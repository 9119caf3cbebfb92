"""Reading what runs printed: any bytes, of any size, in bounded memory."""

import io
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, NamedTuple

from benchyard.text.printable import plain, printable

if TYPE_CHECKING:
    from benchyard.agent.files.masking import Patches

OVERLAP = 16 << 10  # how long a match may be, and still be found at the edge of a block
_BLOCK_BYTES = 1 << 20
TAIL_BYTES = 16 << 10
_LONGEST_SHOWN = 300  # characters of a line


class Window(NamedTuple):
    """A piece of text to search, which overlaps its neighbours. Only matches that begin in its range are its own."""

    text: str
    start: int
    stop: int


@dataclass(frozen=True)
class OutputFile:
    """Gives a stored file as the command wrote it. It can stand in for a `Path` that is only read."""

    path: Path
    patches: "Patches" = field(default_factory=list, repr=False)  # put masked secrets back
    size: int | None = None  # what lies beyond is left out

    @property
    def name(self) -> str:
        return self.path.name

    def stat(self) -> os.stat_result:
        return self.path.stat()

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        if self.patches or self.size is not None:
            return io.BufferedReader(_PatchedStream(self))
        return self.path.open(mode)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()


Readable = Path | OutputFile


class _PatchedStream(io.RawIOBase):
    """Reads an `OutputFile` up to its size, with its patches applied."""

    def __init__(self, source: OutputFile) -> None:
        self._source = source
        self._file = source.path.open("rb", buffering=0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        from benchyard.agent.files.masking import patched

        position = self._file.tell()
        wanted = len(buffer) if self._source.size is None else min(len(buffer), self._source.size - position)
        data = patched(self._file.read(wanted), position, self._source.patches)
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()


def blocks(path: Readable) -> Iterator[str]:
    """Text in pieces that end with a line; a line of over a megabyte is cut at a space, where it has one."""
    with path.open("rb") as file:
        rest = b""
        while data := file.read(_BLOCK_BYTES):
            data = rest + data
            cut = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
            if not cut and len(data) >= _BLOCK_BYTES:
                cut = data.rfind(b" ") + 1 or len(data)
            rest = data[cut:]
            if cut:
                yield plain(data[:cut])
        if rest:
            yield plain(rest)


def windows(path: Readable) -> Iterator[Window]:
    """The file in windows, whose ranges cover all of it once."""
    pieces = blocks(path)
    text = ""
    start = 0
    block = next(pieces, None)
    while block is not None:
        text += block
        block = next(pieces, None)
        stop = len(text) if block is None else max(start, len(text) - OVERLAP)
        yield Window(text, start, stop)
        # Some text before the range stays, so that `^` and `\b` keep their meaning.
        start = min(stop, OVERLAP)
        text = text[stop - start :]


def windows_of_text(text: str) -> Iterator[Window]:
    """A text in windows, as `windows` gives them for a file."""
    for start in range(0, len(text), _BLOCK_BYTES):
        before = min(start, OVERLAP)
        yield Window(text[start - before : start + _BLOCK_BYTES + OVERLAP], before, before + _BLOCK_BYTES)


def tail(path: Path, count: int) -> list[str]:
    """The last lines, safe to show on a terminal."""
    with path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - TAIL_BYTES))
        lines = plain(file.read(TAIL_BYTES)).rstrip().split("\n")
    return [printable(line[:_LONGEST_SHOWN]) for line in lines[-count:]]


def find(path: Path, wanted: str, count: int) -> tuple[int, list[str]] | None:
    """The number, as an editor counts, of the first line with this text, and `count` lines from it, safe to show."""
    lines_before = 0
    with path.open("rb") as file:
        while data := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
            index = _index_of_line(data, wanted)
            if index is not None:
                raw_lines = data.split(b"\n")
                excerpt = b"\n".join(raw_lines[index : index + count + 1])
                if index + count >= len(raw_lines):
                    excerpt += file.read(TAIL_BYTES)
                return lines_before + index + 1, _lines_from(excerpt, wanted, count)
            lines_before += data.count(b"\n")
    return None


def _index_of_line(data: bytes, wanted: str) -> int | None:
    """An editor counts only newlines, so one of its lines may hold several of ours, which also end at a return."""
    if wanted not in plain(data):
        return None
    for index, raw_line in enumerate(data.split(b"\n")):
        if wanted in map(str.strip, plain(raw_line).split("\n")):
            return index
    return None


def _lines_from(excerpt: bytes, wanted: str, count: int) -> list[str]:
    lines = itertools.dropwhile(lambda line: line.strip() != wanted, plain(excerpt).rstrip().split("\n"))
    return [printable(line[:_LONGEST_SHOWN]) for line in itertools.islice(lines, count)]
