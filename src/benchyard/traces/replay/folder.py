"""Opens the folder of a replay, which only one process may have at a time."""

import contextlib
import fcntl
import os
import signal
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from benchyard.errors import InputError, Place, ResultsError
from benchyard.store import lock
from benchyard.traces.replay.journal import NAME, ReplayJournal

_LOCK = ".replay.lock"


@contextlib.contextmanager
def open_replay(folder: Path, *, create: bool, take_over: bool = False) -> Iterator[ReplayJournal]:
    """Lock the folder, and give its journal. With `take_over`, a replay that is running there is stopped first."""
    if not create and not (folder / NAME).exists():
        raise InputError(f"there is no replay in {folder}. To begin one, give a TRACE and --site.", Place("-o"))
    if take_over:
        _stop_holder(folder / _LOCK)
    held = _lock(folder)
    try:
        with contextlib.closing(ReplayJournal(folder)) as journal:
            yield journal
    finally:
        held.release()


def _lock(folder: Path) -> lock.Lock:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return lock.Lock(folder / _LOCK)
    except lock.BusyError:
        holder = lock.holder(folder / _LOCK) or "another benchyard"
        raise ResultsError(f"{folder} is being replayed by {holder}. Stop it there with Ctrl-C or --cancel.") from None
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}. Choose another folder.", Place("-o")) from None


def _stop_holder(lock_file: Path) -> None:
    """If a process on this machine holds the lock, ask it to stop, and wait until it has."""
    holder = lock.holder(lock_file)
    if not holder or holder.host != socket.gethostname():
        return
    with contextlib.suppress(OSError):
        os.kill(holder.pid, signal.SIGTERM)
        while lock.holder(lock_file) == holder:
            time.sleep(0.05)
        with open(lock_file, "r+b") as file:  # it gives up its name a moment before the kernel's lock
            fcntl.flock(file, fcntl.LOCK_EX)
