"""The index of a results folder: what has been worked out from a large journal, kept until that journal changes.

It is only a cache. It holds the results of the functions that read the journal, and knows none of their rules. An entry
that is missing, damaged or out of date is worked out again, and one that cannot be written is left out.
"""

import contextlib
import functools
import os
import stat
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from benchyard.model.plan import digest
from benchyard.version import VERSION

T = TypeVar("T")

INDEX_FOLDER = "journal.index"
# A smaller journal, of about 10,000 runs, is read about as quickly as the program starts.
LEAST_JOURNAL_BYTES = 4 << 20
_PARTIAL = ".partial"
_LOADED_AT_NS = time.time_ns()


class _Entry(NamedTuple):
    """One value, as JSON."""

    # A digest of all that it depends on beside the folder, such as the width of a table.
    variant: bytes
    content: bytes


class Index:
    """Gives and keeps values for one state of a results folder. Get it from `current`, before the journal is read.

    Each entry is a file, whose first line has the folder's stamp, the entry's variant and a checksum.
    """

    def __init__(self, journal: Path, status: os.stat_result) -> None:
        self._journal_path = journal.absolute()
        self._journal = status
        self._path = self._journal_path.with_name(INDEX_FOLDER)
        self._stamp = _stamp(journal.parent, status)

    @classmethod
    def current(cls, journal: Path) -> "Index | None":
        """That of the folder as it is now. None if its journal is too small to need one."""
        with contextlib.suppress(OSError), journal.open("rb") as file:
            # NFS asks its server for a file's times only when the file is opened.
            status = os.fstat(file.fileno())
            if status.st_size >= LEAST_JOURNAL_BYTES:
                return cls(journal, status)
        return None

    def is_current(self) -> bool:
        """Whether the folder is still as it was."""
        now = self.current(self._journal_path)
        return now is not None and now._stamp == self._stamp

    def get(self, name: str, kind: type[T], variant: str = "") -> T | None:
        with contextlib.suppress(OSError, msgspec.DecodeError), self._opened_folder() as folder:
            entry = self._read(folder, name)
            if entry and entry.variant == _digest_of(variant):
                return msgspec.json.decode(entry.content, type=kind)
        return None

    def put(self, name: str, value: object, variant: str = "") -> None:
        """Replaces the entry of that name, whatever its variant."""
        with contextlib.suppress(OSError, UnicodeEncodeError):
            self._write(name, _Entry(_digest_of(variant), msgspec.json.encode(value)))

    def take_over(self, earlier: "Index", but: Collection[str]) -> None:
        """Keep the entries of an earlier state. The caller knows that only those named in `but` can have changed."""
        with contextlib.suppress(OSError), self._opened_folder() as folder:
            for name in set(os.listdir(folder)).difference(but):
                if not name.endswith(_PARTIAL) and (entry := earlier._read(folder, name)):
                    self._write(name, entry)

    @contextlib.contextmanager
    def _opened_folder(self) -> Iterator[int]:
        """No link is followed, as results may come from other people."""
        descriptor = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _header(self, name: str, entry: _Entry) -> bytes:
        checksum = digest(os.fsencode(name) + entry.variant + entry.content).encode()
        return b" ".join([self._stamp, checksum, entry.variant]) + b"\n"

    def _read(self, folder: int, name: str) -> _Entry | None:
        def opener(path: str, flags: int) -> int:
            return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

        with contextlib.suppress(OSError), open(name, "rb", opener=opener) as file:
            status = os.fstat(file.fileno())
            # A file system's clock moves in steps. A change of the journal within the step in which the entry was
            # written would leave its times as they were.
            if not stat.S_ISREG(status.st_mode) or status.st_ctime_ns <= self._journal.st_ctime_ns:
                return None
            if file.read(len(self._stamp)) != self._stamp:
                return None
            header, newline, content = file.read().partition(b"\n")
            entry = _Entry(header.rpartition(b" ")[2], content)
            if self._stamp + header + newline == self._header(name, entry):
                return entry
        return None

    def _write(self, name: str, entry: _Entry) -> None:
        """Nobody may read an entry who may not read the journal."""
        if self._journal.st_uid != os.geteuid():
            return  # the owner could not replace or remove what we leave
        mode = self._journal.st_mode & 0o644
        is_private = not mode & stat.S_IROTH
        self._path.mkdir(0o700 if is_private else 0o755, exist_ok=True)
        partial = os.urandom(8).hex() + _PARTIAL
        with self._opened_folder() as folder:
            if is_private and os.fstat(folder).st_mode & 0o077:
                os.fchmod(folder, 0o700)  # the journal was closed to others after the older entries were written
            descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(self._header(name, entry) + entry.content)
                os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(partial, dir_fd=folder)
                raise


def _digest_of(text: str) -> bytes:
    return digest(text.encode(errors="backslashreplace")).encode()


def _stamp(results: Path, journal: os.stat_result) -> bytes:
    """Differs once the journal, a plan or this program has changed, and in a copy of the folder."""
    parts = [_program_stamp(), _file_stamp(journal)]
    for plan in sorted(results.glob("definitions/*/plan.json")):
        parts += [plan.parent.name, _file_stamp(plan.stat())]
    return _digest_of("\n".join(parts))


def _file_stamp(status: os.stat_result) -> str:
    """No program can set the last of these, so it shows a change that keeps the size and the date."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@functools.cache
def _program_stamp() -> str:
    """Two commits may have the same version, and yet count or word things differently."""
    parts = []
    for folder, subfolders, names in os.walk(Path(__file__).parents[1]):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for name in names:
            status = os.stat(f"{folder}/{name}")
            parts.append(f"{name} {status.st_size} {status.st_mtime_ns}")
            if _LOADED_AT_NS < status.st_ctime_ns <= time.time_ns():
                parts.append(str(_LOADED_AT_NS))  # it was upgraded under this process, which runs the old code
    return "\n".join([VERSION, *sorted(parts)])
