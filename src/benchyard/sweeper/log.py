"""A sweeper's folder: a log of the states of points, and a locked file for each process that holds some.

Nothing here depends on clocks or process ids. A lock ends with its process, and a file server ends those of a client
that has gone, so a claim is alive exactly as long as its worker's file is locked.
"""

import contextlib
import errno
import fcntl
import io
import logging
import os
import secrets
import struct
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from benchyard.agent.protocol.wire import write_all
from benchyard.errors import ResultsError

log = logging.getLogger("benchyard")
State = Literal["pending", "running", "done", "skipped", "failed"]
Spelling = str | tuple[str, ...]
_HEADER = b'{"benchyard_sweep":1}\n'
_SYNC_EVERY_S = 1.0


class Mark(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """All that is known of a point, so that only its last mark counts, and reading one twice does no harm."""

    point: dict[str, Spelling]
    state: State
    worker: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]*$")] = ""
    failures: int = 0
    losses: int = 0


_decode = msgspec.json.Decoder(Mark).decode
_encode_lines = msgspec.json.Encoder().encode_lines


def _lock(file: io.FileIO, how: Literal["wait", "try", "unlock"]) -> bool:
    """These locks belong to an open file, not to a process, so two sweepers in one process exclude each other."""
    try:
        if hasattr(fcntl, "F_OFD_SETLK"):
            # Some cluster file systems share record locks between hosts, but keep flock to each.
            request = struct.pack("hhqqi4x", fcntl.F_UNLCK if how == "unlock" else fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
            fcntl.fcntl(file, fcntl.F_OFD_SETLKW if how == "wait" else fcntl.F_OFD_SETLK, request)
        else:
            modes = {"wait": fcntl.LOCK_EX, "try": fcntl.LOCK_EX | fcntl.LOCK_NB, "unlock": fcntl.LOCK_UN}
            fcntl.flock(file, modes[how])
    except OSError as error:
        if how == "try" and error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise ResultsError(f"{file.name} is on a file system without locks. Keep the sweep on another.") from None
        raise
    return True


class SweepLog:
    """Within `locked`, every mark has been passed to `take`. `restart` is called before they are read from the top."""

    def __init__(self, folder: Path, restart: Callable[[], None], take: Callable[[Mark], None]) -> None:
        self.folder = folder
        self._restart = restart
        self._take = take
        self._log: io.FileIO | None = None
        self._life: io.FileIO | None = None
        self._begin()
        _ledgers.add(self)

    def _begin(self) -> None:
        for file in (self._log, self._life):
            if file:
                file.close()
        self._log = None
        self._life = None
        self._guard = threading.RLock()
        self._inside = False
        self._offset = 0
        self._synced_at = time.monotonic()
        self.worker = secrets.token_hex(8)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self._guard:
            if self._inside:  # a filter that asks the sweeper something
                yield
                return
            with self._errors():
                file = self._log = self._log or self._open()
            try:
                self._inside = True
                with self._errors():
                    _lock(file, "wait")
                    self._read(file)
                yield
            finally:
                self._inside = False
                with self._errors():
                    _lock(file, "unlock")

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ResultsError(f"cannot use the sweep in {self.folder}: {error.strerror}.") from None

    def _open(self) -> io.FileIO:
        (self.folder / "workers").mkdir(parents=True, exist_ok=True)
        return io.FileIO(self.folder / "sweep.jsonl", "a+")

    def _read(self, file: io.FileIO) -> None:
        """An NFS client drops its cache of a file as it takes a lock on it, and writes it back as it lets go."""
        status = os.fstat(file.fileno())
        if not status.st_nlink or status.st_size < self._offset:
            raise ResultsError(f"{file.name} was removed or cut while in use. Make a new Sweeper to start again.")
        if not self._offset:
            start = os.pread(file.fileno(), len(_HEADER), 0)
            if not _HEADER.startswith(start):
                advice = "Use another folder, or the version of benchyard that wrote it."
                raise ResultsError(f"{file.name} is not a sweep that this benchyard can read. {advice}")
            write_all(file.fileno(), _HEADER[len(start) :])
            self._restart()
            self._offset = len(_HEADER)
        if status.st_size <= self._offset:
            return
        file.seek(self._offset)
        *lines, torn = file.readall().split(b"\n")
        for line in lines:
            try:
                self._take(_decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError):
                if line.strip():
                    log.warning(f"{file.name}: the line at byte {self._offset} is damaged. Its point may come again.")
            self._offset += len(line) + 1
        if torn:
            file.truncate(self._offset)

    def write(self, marks: Sequence[Mark]) -> None:
        """Marks take effect by being read back, so a write that is cut short cannot leave us out of step."""
        assert self._log and self._inside
        if not marks:
            return
        with self._errors():
            if not self._life and any(mark.worker == self.worker for mark in marks):
                life = io.FileIO(self.folder / "workers" / self.worker, "a+")
                _lock(life, "wait")
                self._life = life
            write_all(self._log.fileno(), _encode_lines(marks))
            if time.monotonic() - self._synced_at > _SYNC_EVERY_S:
                os.fsync(self._log.fileno())
                self._synced_at = time.monotonic()
            self._read(self._log)

    def is_alive(self, worker: str) -> bool:
        """The file of a worker that is not is removed."""
        if worker == self.worker:
            return True
        path = self.folder / "workers" / worker
        with self._errors(), contextlib.suppress(FileNotFoundError):
            with io.FileIO(path, "r+") as file:
                if not _lock(file, "try"):
                    return True
            path.unlink()
        return False

    def tidy(self) -> None:
        """Remove the files of workers that died while they held no point."""
        with self._errors():
            for name in os.listdir(self.folder / "workers"):
                if not name.startswith("."):
                    self.is_alive(name)

    def close(self) -> None:
        """The next `locked` opens the folder again."""
        with self._guard, self._errors():
            life = self._life
            file = self._log
            self._life = None
            self._log = None
            if life:
                life.close()
                Path(str(life.name)).unlink(missing_ok=True)
            if file:
                with file:
                    os.fsync(file.fileno())
            self._offset = 0
            self.worker = secrets.token_hex(8)


_ledgers: "weakref.WeakSet[SweepLog]" = weakref.WeakSet()


def _part_from_parent() -> None:
    """A child that kept its parent's open files would share its locks, and keep its claims alive."""
    for ledger in list(_ledgers):
        ledger._begin()


os.register_at_fork(after_in_child=_part_from_parent)
