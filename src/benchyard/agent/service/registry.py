"""The file in which one user's agents on one host tell each other what their runs hold.

It is one line of JSON, with an entry for each agent's process id. An agent locks the first byte while it reads and
writes. For as long as it lives, it also locks the byte whose offset is its process id. The kernel drops that lock when
the agent dies, however it dies, and its entry then counts for nothing.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import stat
import zlib
from typing import TYPE_CHECKING

from ..rules.in_job import JOB_VARIABLES
from ..system import facts

if TYPE_CHECKING:
    from ..protocol.registry_entries import RegistryEntry

FOLDER_VARIABLE = "BENCHYARD_SHARING_DIR"
WAKE_SIGNAL = signal.SIGURG  # ignored by default, so it can harm no other process
_READ_BYTES = 1 << 16


def default_path() -> str:
    """In /tmp, because TMPDIR and the XDG variables differ between a terminal and an ssh login.

    The name keeps apart what shares /tmp but not its resources: hosts, containers, and the jobs of a scheduler.
    """
    scope = [facts.machine(), *[os.environ.get(name, "") for name in JOB_VARIABLES]]
    with contextlib.suppress(OSError):
        scope.append(os.readlink("/proc/self/ns/pid"))
    name = f"benchyard-runs-{os.getuid()}-{zlib.crc32(os.fsencode(' '.join(scope))):08x}"
    return os.path.join(os.environ.get(FOLDER_VARIABLE) or "/tmp", name)


class Registry:
    """One agent's access to the file. Call `lock`, and then `unlock`. Both may raise OSError."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor: int | None = None
        self._line = b""  # what the file held when we last saw it
        self._entries: dict[str, RegistryEntry] = {}  # that line, decoded
        self._others: dict[str, RegistryEntry] = {}

    def lock(self) -> dict[str, RegistryEntry]:
        """The entries of the other agents that are alive."""
        descriptor = self._open_locked()
        data = b""
        while block := os.pread(descriptor, _READ_BYTES, len(data)):
            data += block
            if b"\n" in block:
                break
        line = data.partition(b"\n")[0]
        if line != self._line:
            self._line = line
            self._entries = _decode(line)
        our_pid = str(os.getpid())
        self._others = {
            pid: entry for pid, entry in self._entries.items() if pid != our_pid and _is_alive(descriptor, pid)
        }
        return self._others

    def unlock(self, entry: RegistryEntry) -> None:
        """Store our entry. If that changes anything, wake the others."""
        assert self._descriptor is not None
        entries = {**self._others, str(os.getpid()): entry}
        changed = entries != self._entries
        if changed:
            self._entries = entries
            self._line = json.dumps(entries).encode()
            os.pwrite(self._descriptor, self._line + b"\n", 0)
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1)
        if changed:
            for pid in self._others:
                with contextlib.suppress(OSError):
                    os.kill(int(pid), WAKE_SIGNAL)

    def close(self) -> None:
        """The last agent to leave removes the file."""
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                if not self.lock():
                    os.unlink(self.path)
        self._close_file()

    def _close_file(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _open_locked(self) -> int:
        while True:
            if self._descriptor is None:
                self._descriptor = _open_private(self.path)
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, os.getpid())
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1)
            if os.fstat(self._descriptor).st_nlink:
                return self._descriptor
            self._close_file()  # the last agent to leave, or a cleaner of /tmp, has removed it


def _open_private(path: str) -> int:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    status = os.fstat(descriptor)
    is_plain_file = stat.S_ISREG(status.st_mode) and status.st_nlink <= 1
    is_ours_alone = status.st_uid == os.getuid() and not status.st_mode & 0o077
    if not is_plain_file or not is_ours_alone:
        os.close(descriptor)
        raise PermissionError(0, "it is not a file of yours alone")
    return descriptor


def _decode(line: bytes) -> dict[str, RegistryEntry]:
    """A damaged file counts as empty. Each agent writes its entry again within a second."""
    try:
        entries = json.loads(line)
    except ValueError:
        return {}
    return entries if isinstance(entries, dict) else {}


def _is_alive(descriptor: int, pid: str) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(pid))
    except (BlockingIOError, PermissionError):
        return True
    fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, int(pid))
    return False
