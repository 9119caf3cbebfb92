"""Reading what runs printed: any bytes, of any size, in bounded memory."""

import bisect
import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

from benchyard.store.access import leads_out

if TYPE_CHECKING:
    from benchyard.agent.files.masking import Patches
    from benchyard.model.plan import RunSettings

_BLOCK = 1 << 20
_OVERLAP = 16 << 10  # how long a match may be, and still be found at the edge of a block
_LOG = re.compile(r"(stdout|stderr|setup\.log|teardown\.log)(?:\.([1-9][0-9]*))?")
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

_EARLIER = re.compile(r"attempt-([0-9]{1,9})")


@dataclass(frozen=True)
class Source:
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


Readable = Path | Source


class _Patched(io.RawIOBase):
    def __init__(self, source: Source) -> None:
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


def logs(folder: Path, streams: Sequence[str] = ("stdout", "stderr")) -> list[Path]:
    """An attempt's output as rules read it: process by process, and within each in the order of `streams`.

    The first process writes `stdout`, and the others `stdout.1`, `stdout.2` and so on. A link that leads out of the
    folder is no log.
    """
    names = _log_names(folder, streams)
    return [folder / name for name in names if not leads_out(folder, name) and (folder / name).is_file()]


def logs_that_lead_out(folder: Path) -> list[str]:
    return [name for name in _log_names(folder, ("stdout", "stderr")) if leads_out(folder, name)]


def _log_names(folder: Path, streams: Sequence[str]) -> list[str]:
    matches = [match for name in _names(folder) if (match := _LOG.fullmatch(name)) and match[1] in streams]
    matches.sort(key=lambda match: (int(match[2] or 0), streams.index(match[1])))
    return [match[0] for match in matches]


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def earlier_attempts(folder: Path) -> list[Path]:
    """The folders that hold the logs of a checkpoint's earlier attempts, the oldest first. A link is none."""
    numbered = sorted((int(match[1]), match[0]) for name in _names(folder) if (match := _EARLIER.fullmatch(name)))
    return [folder / name for _, name in numbered if not (folder / name).is_symlink()]


def logs_by_host(folder: Path, hosts: int, run_settings: "RunSettings") -> list[list[Path]]:
    """The `logs` that each host wrote, in rank order."""
    from benchyard.agent.rules import ranks

    total = run_settings.resources.ranks if run_settings.per_rank else None
    ends = list(itertools.accumulate(ranks.spread(total, hosts)))
    found: list[list[Path]] = [[] for _ in range(hosts)]
    for log in logs(folder):
        found[min(bisect.bisect(ends, int(log.suffix[1:] or 0)), hosts - 1)].append(log)
    return found


def all_logs(folder: Path) -> list[Path]:
    return [*logs(folder, ["setup.log"]), *logs(folder), *logs(folder, ["teardown.log"])]


def blocks(path: Path | Source) -> Iterator[str]:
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


def windows(path: Path | Source) -> Iterator[tuple[str, int, int]]:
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


def plain(data: bytes) -> str:
    """Text with no colour codes, and with every kind of line end made a newline."""
    text = data.decode(errors="replace").removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _COLOUR.sub("", text) if "\x1b" in text else text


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


def printable(text: str) -> str:
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]", "\ufffd", text)
