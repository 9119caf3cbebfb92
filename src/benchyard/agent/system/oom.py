"""Telling whether the kernel has killed a process for lack of memory."""

from __future__ import annotations

import math
import time

from .small_files import read

_STALE_S = 1.0  # a reading this recent serves for the next run too


class OomWatch:
    """Watches the kernel's count of such kills. It does not say which process it killed."""

    def __init__(self) -> None:
        self._count = b""
        self._read_at = -math.inf

    def mark(self) -> None:
        """Call it just before a run."""
        if time.monotonic() - self._read_at > _STALE_S:
            self._read()

    def killed_since_mark(self) -> bool:
        before = self._count
        self._read()
        return self._count != before

    def _read(self) -> None:
        self._read_at = time.monotonic()
        self._count = read("/proc/vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0]
