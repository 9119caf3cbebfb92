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
    """Tuned runs hold it alone, and all others together. It is on a folder that every user of the host can open."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        with contextlib.suppress(OSError):
            self._descriptor = os.open(kernel.path("/sys/devices/system/cpu"), os.O_RDONLY)

    def take(self, alone: bool) -> bool:
        return self._lock((fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)

    def release(self) -> None:
        self._lock(fcntl.LOCK_UN)

    def _lock(self, how: int) -> bool:
        try:
            if self._descriptor is not None:
                fcntl.flock(self._descriptor, how)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def saved_path() -> str:
    """In the user's home, which outlasts a job and which nobody else can write to."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    top = kernel.path("/sys/")  # the values of a stand-in must never be written to the host's own files
    whose = socket.gethostname() + f"-{zlib.crc32(os.fsencode(top)):08x}" * (top != "/sys/")
    return os.path.join(state, "benchyard", f"untuned-{whose}.json")


def recover(environment: Mapping[str, str]) -> list[str]:
    """Put back the settings of a run that was killed. Returns what went wrong."""
    if not os.path.exists(saved_path()):
        return []
    from . import host_tuning

    with contextlib.closing(HostLock()) as lock:
        return host_tuning.restore(environment) if lock.take(alone=True) else []
