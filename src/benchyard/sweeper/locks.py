"""Locks that belong to an open file, not to a process, so that two sweepers in one process exclude each other."""

import errno
import fcntl
import os
import struct
from pathlib import Path
from typing import Literal

from benchyard.errors import ResultsError

Operation = Literal["wait", "try", "unlock"]
_FLOCK_MODES = {"wait": fcntl.LOCK_EX, "try": fcntl.LOCK_EX | fcntl.LOCK_NB, "unlock": fcntl.LOCK_UN}


def set_lock(descriptor: int, path: Path, operation: Operation) -> bool:
    """Returns False if the lock was only tried, and another holds it. `path` is for the error message."""
    try:
        # Some cluster file systems share record locks between hosts, but keep flock to each.
        if hasattr(fcntl, "F_OFD_SETLK"):
            _set_record_lock(descriptor, operation)
        else:
            fcntl.flock(descriptor, _FLOCK_MODES[operation])
    except OSError as error:
        if operation == "try" and error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise ResultsError(f"{path} is on a file system without locks. Keep the sweep on another.") from None
        raise
    return True


def _set_record_lock(descriptor: int, operation: Operation) -> None:
    lock_type = fcntl.F_UNLCK if operation == "unlock" else fcntl.F_WRLCK
    command = fcntl.F_OFD_SETLKW if operation == "wait" else fcntl.F_OFD_SETLK
    # A `struct flock` for the whole file: type, whence, start, length and pid.
    fcntl.fcntl(descriptor, command, struct.pack("hhqqi4x", lock_type, os.SEEK_SET, 0, 0, 0))
