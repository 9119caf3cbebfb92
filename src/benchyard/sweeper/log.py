"""A sweeper's folder: a log of the states of points, and a locked file for each process that holds some.

Nothing here depends on clocks or process ids. A lock ends with its process, and a file server ends those of a client
that has gone, so a claim is alive exactly as long as its worker's file is locked.
"""

import contextlib
import io
import logging
import os
import secrets
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from benchyard.errors import ResultsError
from benchyard.store.log import Log
from benchyard.sweeper.locks import set_lock
from benchyard.sweeper.state import PointMark, SweepState

logger = logging.getLogger("benchyard")
_HEADER = b'{"benchyard_sweep":1}\n'
_decoder = msgspec.json.Decoder(PointMark)


class SweepLog:
    """Shares a sweep's marks between processes. Within `locked`, the state that it was given is up to date."""

    _is_locked: bool
    # Locked from this worker's first claim on, to show that it is alive.
    _worker_file: io.FileIO | None

    def __init__(self, folder: Path, state: SweepState) -> None:
        self.folder = folder
        self._state = state
        self._start_as_new_worker()
        self._reset_thread_lock()
        _open_logs.add(self)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self._thread_lock:
            if self._is_locked:  # a filter is asking the sweeper something
                yield
                return
            with self._explain_errors():
                if not self._is_open:
                    self._open()
            try:
                self._is_locked = True
                with self._explain_errors():
                    set_lock(self._log.fileno(), self._log.path, "wait")
                    self._catch_up()
                yield
            finally:
                self._is_locked = False
                with self._explain_errors():
                    set_lock(self._log.fileno(), self._log.path, "unlock")

    def write(self, marks: Sequence[PointMark]) -> None:
        """Marks take effect by being read back, so a write that is cut short cannot leave us out of step."""
        assert self._is_locked
        if not marks:
            return
        with self._explain_errors():
            if not self._worker_file and any(mark.worker == self.worker for mark in marks):
                path = self._worker_path(self.worker)
                file = io.FileIO(path, "a+")
                set_lock(file.fileno(), path, "wait")
                self._worker_file = file
            self._log.append(marks)
            self._catch_up()

    def is_alive(self, worker: str) -> bool:
        """Whether a worker still holds its lock. The file of a dead one is removed."""
        if worker == self.worker:
            return True
        path = self._worker_path(worker)
        with self._explain_errors(), contextlib.suppress(FileNotFoundError):
            with io.FileIO(path, "r+") as file:
                if not set_lock(file.fileno(), path, "try"):
                    return True
            path.unlink()
        return False

    def remove_dead_workers(self) -> None:
        """Remove the files of workers that died while they held no point."""
        with self._explain_errors():
            for name in os.listdir(self.folder / "workers"):
                if not name.startswith("."):
                    self.is_alive(name)

    def close(self) -> None:
        """The next `locked` opens the folder again."""
        with self._thread_lock, self._explain_errors():
            log = self._log
            worker_file = self._worker_file
            worker_path = self._worker_path(self.worker)
            self._start_as_new_worker()
            with contextlib.closing(log):
                if worker_file:
                    worker_file.close()
                    worker_path.unlink(missing_ok=True)
                log.sync()

    def after_fork(self) -> None:
        """A child that kept its parent's open files would share its locks, and keep its claims alive."""
        self._log.close()
        if self._worker_file:
            self._worker_file.close()
        self._start_as_new_worker()
        self._reset_thread_lock()

    def _start_as_new_worker(self) -> None:
        self.worker = secrets.token_hex(8)
        self._log = Log(self.folder / "sweep.jsonl", _decoder)
        self._is_open = False
        self._worker_file = None

    def _reset_thread_lock(self) -> None:
        self._thread_lock = threading.RLock()
        self._is_locked = False

    def _worker_path(self, worker: str) -> Path:
        return self.folder / "workers" / worker

    @contextlib.contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ResultsError(f"cannot use the sweep in {self.folder}: {error.strerror}.") from None

    def _open(self) -> None:
        (self.folder / "workers").mkdir(parents=True, exist_ok=True)
        self._log.fileno()
        self._is_open = True

    def _catch_up(self) -> None:
        """An NFS client drops its cache of a file as it takes a lock on it, and writes it back as it lets go."""
        log = self._log
        status = os.fstat(log.fileno())
        if not status.st_nlink or status.st_size < log.offset:
            raise ResultsError(f"{log.path} was removed or cut while in use. Make a new Sweeper to start again.")
        if not log.offset:
            self._read_header()
        if status.st_size <= log.offset:
            return
        for mark in log.read():
            self._state.apply(mark)
        for line in log.damaged:
            logger.warning(f"{log.path}: the line at byte {line.offset} is damaged. Its point may come again.")
        log.damaged.clear()
        if log.offset < status.st_size:
            log.cut_torn_line()

    def _read_header(self) -> None:
        """Check the header, and write whatever part of it is missing."""
        log = self._log
        found = os.pread(log.fileno(), len(_HEADER), 0)
        if not _HEADER.startswith(found):
            advice = "Use another folder, or the version of benchyard that wrote it."
            raise ResultsError(f"{log.path} is not a sweep that this benchyard can read. {advice}")
        log.write_bytes(_HEADER[len(found) :])
        self._state.restart()
        log.offset = len(_HEADER)


_open_logs: "weakref.WeakSet[SweepLog]" = weakref.WeakSet()


def _after_fork() -> None:
    for log in list(_open_logs):
        log.after_fork()


os.register_at_fork(after_in_child=_after_fork)
