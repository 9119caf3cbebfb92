"""One controller per results folder.

The kernel's lock settles races on one host. Network file systems may have none, or one per host, so the file also
names its holder, and the holder touches it as a sign of life.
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

STALE_AFTER_S = 60.0
_RECORD_BYTES = 512  # always this size, so that it can be rewritten on a full disk


class Holder(msgspec.Struct, frozen=True):
    host: str
    pid: int
    birth: str | None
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
    alive = processes.birth(found.pid) == found.birth if found.host == socket.gethostname() else age_s < STALE_AFTER_S
    return found if alive else None


class BusyError(ResultsError):
    pass


class Lock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        self._released = threading.Event()
        try:
            self._take()
        except BaseException:
            os.close(self._descriptor)
            raise
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def _take(self) -> None:
        me = Holder(socket.gethostname(), os.getpid(), processes.birth(os.getpid()), self._path.parent.stat().st_ino)
        locked = True
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                time.sleep(0.1)  # the winner of a race may not have written its name yet
                raise self._busy() from None
            locked = False
        if holder(self._path):
            raise self._busy()
        self._record = msgspec.json.encode(me)
        self._write(self._record)
        if not locked:
            time.sleep(0.3)
            if holder(self._path) != me:
                raise self._busy()

    def _busy(self) -> BusyError:
        folder = shlex.quote(str(self._path.parent))
        other = holder(self._path)
        advice = f"Watch it with `benchyard status {folder}`, or stop it with `benchyard cancel {folder}`."
        if other and other.host != socket.gethostname():
            advice += f" If it has died, its lock lapses within {STALE_AFTER_S:.0f} seconds."
        return BusyError(f"{folder} is in use by {other or 'another benchyard'}. {advice}")

    def _write(self, record: bytes) -> None:
        os.pwrite(self._descriptor, record.ljust(_RECORD_BYTES), 0)

    def _beat(self) -> None:
        while not self._released.wait(STALE_AFTER_S / 6):
            with contextlib.suppress(OSError):
                os.utime(self._descriptor)

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with contextlib.suppress(OSError):
            # Another host may have taken over while this one was asleep.
            if os.pread(self._descriptor, _RECORD_BYTES, 0).rstrip() == self._record:
                self._write(b"")
        os.close(self._descriptor)
