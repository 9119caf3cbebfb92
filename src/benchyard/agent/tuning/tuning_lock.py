"""Who may change a host's settings, and where the old ones are kept meanwhile."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import zlib
from typing import Mapping

from ..system import kernel


class HostLock:
    """Keeps a tuned run apart from all others on the host: it holds the lock alone, and other runs share it.

    The lock is on a folder that every user of the host can open. Where there is none, taking it always succeeds.
    """

    def __init__(self) -> None:
        self._descriptor: int | None = None
        with contextlib.suppress(OSError):
            self._descriptor = os.open(kernel.path("/sys/devices/system/cpu"), os.O_RDONLY)

    def take(self, alone: bool) -> bool:
        """It does not wait, but returns false if others hold the lock."""
        return self._flock((fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)

    def release(self) -> None:
        self._flock(fcntl.LOCK_UN)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _flock(self, operation: int) -> bool:
        if self._descriptor is None:
            return True
        try:
            fcntl.flock(self._descriptor, operation)
        except BlockingIOError:
            return False
        except OSError:
            pass  # a system that cannot lock it
        return True


def saved_path() -> str:
    """The file of old settings. It is in the user's home, which outlasts a job and which nobody else can write to."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    name = socket.gethostname()
    sys_folder = kernel.path("/sys/")
    if sys_folder != "/sys/":
        # The values from under another root must never be written to the host's own files.
        name += f"-{zlib.crc32(os.fsencode(sys_folder)):08x}"
    return os.path.join(state, "benchyard", f"untuned-{name}.json")


def recover(environment: Mapping[str, str]) -> list[str]:
    """Put back the settings of a run that was killed. Returns what went wrong."""
    path = saved_path()
    if not os.path.exists(path):
        return []
    from . import saved_settings  # late, since it loads `subprocess`

    with contextlib.closing(HostLock()) as lock:
        problem = saved_settings.restore(path, environment) if lock.take(alone=True) else None
    return [problem] if problem else []
