"""Reading what runs printed: any bytes, of any size, in bounded memory."""

import io
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

from benchyard.text.printable import plain, printable

if TYPE_CHECKING:
    from benchyard.agent.files.masking import Patches

_BLOCK = 1 << 20


_OVERLAP = 16 << 10  # how long a match may be, and still be found at the edge of a block


@dataclass(frozen=True)
class OutputFile:
    """A stored file as rules read it. It can stand in for a `Path` that is only read."""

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
            return io.BufferedReader(_Patched(self))
        return self.path.open(mode)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()


Readable = Path | OutputFile


class _Patched(io.RawIOBase):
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


def blocks(path: Path | OutputFile) -> Iterator[str]:
    """Text in pieces that end with a line; a line of over a megabyte is cut at a space, where it has one."""
    with path.open("rb") as file:
        rest = b""
        while data := file.read(_BLOCK):
            data = rest + data
            cut = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
            if not cut and len(data) >= _BLOCK:
                cut = data.rfind(b" ") + 1 or len(data)
            rest = data[cut:]
            if cut:
                yield plain(data[:cut])
        if rest:
            yield plain(rest)


def windows(path: Path | OutputFile) -> Iterator[tuple[str, int, int]]:
    """Overlapping pieces of text, each with the range in which its own matches begin. The ranges cover all once."""
    pieces = blocks(path)
    window = ""
    start = 0
    block = next(pieces, None)
    while block is not None:
        window += block
        block = next(pieces, None)
        stop = len(window) if block is None else max(start, len(window) - _OVERLAP)
        yield window, start, stop
        # Some text before the range stays, so that `^` and `\b` keep their meaning.
        start = min(stop, _OVERLAP)
        window = window[stop - start :]


def tail(path: Path, count: int) -> list[str]:
    """The last lines, safe to show on a terminal."""
    with path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - (16 << 10)))
        lines = plain(file.read(16 << 10)).rstrip().split("\n")
    return [printable(line[:300]) for line in lines[-count:]]


def find(path: Path, line: str, count: int) -> tuple[int, list[str]] | None:
    """The number, as an editor counts, of the first line that reads so, and `count` lines from it, safe to show."""
    before = 0
    with path.open("rb") as file:
        while data := file.read(_BLOCK) + file.readline(_BLOCK):
            for at, raw in enumerate(lines := data.split(b"\n") if line in plain(data) else []):
                if line in map(str.strip, plain(raw).split("\n")):
                    rest = plain(
                        b"\n".join(lines[at : at + count + 1]) + file.read(_OVERLAP) * (at + count >= len(lines))
                    )
                    shown = itertools.dropwhile(lambda each: each.strip() != line, rest.rstrip().split("\n"))
                    return before + at + 1, [printable(each[:300]) for each in itertools.islice(shown, count)]
            before += data.count(b"\n")
    return None
