"""Noticing that a disk or a quota was full for a moment, which may have cut a command's output.

A command writes its logs itself, and most ignore a failed write, so nothing reports the cut. We do four things:

- where room may run out, some is reserved for the logs beforehand, so that writes to them succeed;
- a thread looks at the free space while the command runs, the more often the less there is;
- a write that runs out of room stops at the end of a block, which shows in the file's size;
- a command that wrote as many bytes as a small disk had free may have filled it between two looks.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from typing import Any, Sequence

from ..protocol import folders
from ..system import small_files

SMALL_BYTES = 1 << 30  # a disk with less free space may fill up and be cleared between two looks
BLOCK_BYTES = 4096
REASON = "the disk or a quota was full for a moment"

_FASTEST_BYTES_PER_S = 4 << 30  # we look again before the disk could have filled at this rate
_LEAST_PAUSE_S = 0.002
_LEAST_NETWORK_PAUSE_S = 0.1  # each look is a request to a server
_MOST_PAUSE_S = 1.0
_MOST_RESERVED_BYTES = 4 << 20
_RESERVED_DIVISOR = 16  # the logs of a command get a sixteenth of the free space at most
_KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE
# Their quotas show in their mount options. Those of any other file system cannot be seen from here.
_LOCAL_KINDS = (b"ext2", b"ext3", b"ext4", b"xfs", b"tmpfs", b"overlay")


class DiskWatch:
    """Watches the disk for one worker's commands, one at a time."""

    def __init__(self) -> None:
        self._folder: str | None = None  # set while a command runs
        self._pause_s = _MOST_PAUSE_S
        self._least_free_bytes = 0  # in bytes, since the command began
        self._is_local = True
        self._has_quota = False
        self._uses_reserve = False  # the disk is full for all but root, who may use the blocks kept from others
        self._reserved: dict[str, int] = {}  # the bytes set aside for each log
        self._full_at: int | None = None  # the count of written bytes at which a small disk could be full
        self._look_now = threading.Event()
        self._thread: threading.Thread | None = None

    def begin(self, folder: str, logs: Sequence[str]) -> None:
        """Call it before the command starts, with the files that the command will print to."""
        self._is_local, self._has_quota = _kind_of_disk(os.stat(folder).st_dev)
        self._uses_reserve = False
        free = self._free_bytes(folder)
        if free < folders.MIN_FREE_BYTES:
            self._uses_reserve = True
            free = self._free_bytes(folder)
        self._least_free_bytes = free
        self._reserved = {}
        if logs and (self._has_quota or free < SMALL_BYTES):
            size = min(_MOST_RESERVED_BYTES, free // _RESERVED_DIVISOR) // len(logs)
            self._reserved = {log: size for log in logs if _reserve(log, size)}
        self._full_at = None
        if self._reserved and free < SMALL_BYTES:
            self._full_at = _written_bytes() + free - sum(self._reserved.values()) - folders.MIN_FREE_BYTES
        self._pause_s = self._pause_for(free)
        self._folder = folder
        if self._thread is None:
            self._thread = threading.Thread(target=self._watch, daemon=True)
            self._thread.start()
        elif self._pause_s < _MOST_PAUSE_S:
            self._look_now.set()

    def end(self, files: Sequence[str]) -> bool:
        """Whether these files, which the command wrote, may have been cut."""
        self._folder = None
        self._pause_s = _MOST_PAUSE_S
        may_be_cut = self._may_be_cut(files)
        for log in self._reserved:
            _release(log)
        return may_be_cut

    def _may_be_cut(self, files: Sequence[str]) -> bool:
        if self._least_free_bytes < folders.MIN_FREE_BYTES:
            return True
        is_small = self._least_free_bytes < SMALL_BYTES
        if is_small or self._has_quota:
            for path in files:
                # Whole lines end with a block now and then by chance, so with room to spare only half a line counts.
                if self._ends_with_block(path) and (is_small or _ends_inside_line(path)):
                    return True
        if self._full_at is not None and _written_bytes() >= self._full_at:
            return any(_size(log) >= reserved for log, reserved in self._reserved.items())
        return False

    def _ends_with_block(self, path: str) -> bool:
        size = _size(path)
        return size > 0 and size % BLOCK_BYTES == 0 and size >= self._reserved.get(path, 0)

    def _pause_for(self, free: int) -> float:
        least_s = _LEAST_PAUSE_S if self._is_local else _LEAST_NETWORK_PAUSE_S
        return min(max(free / _FASTEST_BYTES_PER_S, least_s), _MOST_PAUSE_S)

    def _watch(self) -> None:
        while True:
            if self._look_now.wait(self._pause_s):
                self._look_now.clear()
            folder = self._folder
            if folder is None:
                continue
            with contextlib.suppress(OSError):
                free = self._free_bytes(folder)
                if self._folder is folder:  # or the command has ended meanwhile
                    self._least_free_bytes = min(self._least_free_bytes, free)
                    self._pause_s = self._pause_for(free)

    def _free_bytes(self, folder: str) -> int:
        status = os.statvfs(folder)
        if not status.f_blocks:  # a file system that does not tell
            return sys.maxsize
        return (status.f_bfree if self._uses_reserve else status.f_bavail) * status.f_frsize


def _ends_inside_line(path: str) -> bool:
    return folders.last_bytes(os.path.realpath(path), 1) != b"\n"


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def _written_bytes() -> int:
    """By this process and all that it has waited for, to anywhere. 0 where the kernel does not count them."""
    return int(small_files.read("/proc/self/io").partition(b"wchar: ")[2].partition(b"\n")[0] or 0)


@functools.lru_cache(maxsize=8)
def _kind_of_disk(device: int) -> tuple[bool, bool]:
    """Whether it is known to be local, and whether it may have a quota, which the free space does not show."""
    number = b"%d:%d" % (os.major(device), os.minor(device))
    for line in small_files.read("/proc/self/mountinfo").splitlines():
        if line.split()[2] == number:
            kind, *_, options = line.partition(b" - ")[2].split()
            is_local = kind in _LOCAL_KINDS
            has_quota_option = b"quota" in options.replace(b"noquota", b"")
            return is_local, has_quota_option or not is_local
    return False, True


@functools.lru_cache(maxsize=1)
def _fallocate() -> Any:
    """Linux's call, if there is one. `os.posix_fallocate` would change the file's size."""
    try:
        import ctypes

        library = ctypes.CDLL(None)
        function = getattr(library, "fallocate64", None) or library.fallocate
    except (ImportError, OSError, AttributeError):
        return None
    function.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]
    return function


def _reserve(path: str, size: int) -> bool:
    """Set blocks aside beyond the end of a file. Returns whether the file system did so."""
    fallocate = _fallocate()
    if fallocate is None:
        return False
    try:
        with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as file:
            return bool(fallocate(file.fileno(), _KEEP_SIZE, 0, size) == 0)
    except OSError:
        return False


def _release(path: str) -> None:
    """Truncating a file to its own size frees the blocks beyond its end."""
    with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as file:
        file.truncate(os.fstat(file.fileno()).st_size)
