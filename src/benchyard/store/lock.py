"""One controller per results folder.

The kernel's lock settles races on one host. Network file systems may have none, or one per host, so the file also
names its holder, and the holder touches it as a heartbeat.
"""

import contextlib
import errno
import fcntl
import os
import shlex
import socket
import threading
import time
from pathlib import Path

import msgspec

from benchyard.agent.system import processes
from benchyard.errors import ResultsError

# A holder on another host counts as dead once its heartbeat has stopped for this long.
STALE_AFTER_S = 60.0
_HEARTBEAT_EVERY_S = STALE_AFTER_S / 6
# The winner of a race for the kernel's lock may not have written its name yet.
_WAIT_FOR_NAME_S = 0.1
# With no kernel lock, the last to write its name within this time wins.
_WAIT_FOR_RIVALS_S = 0.3
_RECORD_BYTES = 512  # always this size, so that it can be rewritten on a full disk


class Holder(msgspec.Struct, frozen=True):
    """The content of the lock file."""

    host: str
    pid: int
    # When the process started, which tells it from a later one with the same id.
    birth: str | None
    # The inode of the results folder.
    folder: int

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


def holder(path: Path) -> Holder | None:
    """The live controller, if there is one. Takes no lock."""
    try:
        found = msgspec.json.decode(path.read_bytes(), type=Holder)
        age_s = time.time() - path.stat().st_mtime
        if found.folder != path.parent.stat().st_ino:
            return None  # this is a copy of a folder that was in use
    except (OSError, msgspec.DecodeError):
        return None
    if found.host == socket.gethostname():
        is_alive = processes.birth(found.pid) == found.birth
    else:
        is_alive = age_s < STALE_AFTER_S
    return found if is_alive else None


class BusyError(ResultsError):
    """Another controller holds the folder."""


class Lock:
    """Holds a results folder from its creation until `release`. Raises BusyError if another holds it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        self._released = threading.Event()
        try:
            self._take()
        except BaseException:
            os.close(self._descriptor)
            raise
        self._heartbeat = threading.Thread(target=self._touch_until_released, daemon=True)
        self._heartbeat.start()

    def _take(self) -> None:
        me = Holder(socket.gethostname(), os.getpid(), processes.birth(os.getpid()), self._path.parent.stat().st_ino)
        has_kernel_lock = True
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                time.sleep(_WAIT_FOR_NAME_S)
                raise self._busy_error() from None
            has_kernel_lock = False
        if holder(self._path):
            raise self._busy_error()
        self._record = msgspec.json.encode(me)
        self._write(self._record)
        if not has_kernel_lock:
            time.sleep(_WAIT_FOR_RIVALS_S)
            if holder(self._path) != me:
                raise self._busy_error()

    def _busy_error(self) -> BusyError:
        folder = shlex.quote(str(self._path.parent))
        other = holder(self._path)
        advice = f"Watch it with `benchyard status {folder}`, or stop it with `benchyard cancel {folder}`."
        if other and other.host != socket.gethostname():
            advice += f" If it has died, its lock lapses within {STALE_AFTER_S:.0f} seconds."
        return BusyError(f"{folder} is in use by {other or 'another benchyard'}. {advice}")

    def _write(self, record: bytes) -> None:
        os.pwrite(self._descriptor, record.ljust(_RECORD_BYTES), 0)

    def _touch_until_released(self) -> None:
        while not self._released.wait(_HEARTBEAT_EVERY_S):
            with contextlib.suppress(OSError):
                os.utime(self._descriptor)

    def release(self) -> None:
        self._released.set()
        self._heartbeat.join()
        with contextlib.suppress(OSError):
            # Another host may have taken over while this one was asleep.
            if os.pread(self._descriptor, _RECORD_BYTES, 0).rstrip() == self._record:
                self._write(b"")
        os.close(self._descriptor)
