"""Telling whose server listens on a TCP port."""

from __future__ import annotations

import contextlib
import enum
import os
from typing import Callable, Collection

from ..system.small_files import read

_LISTENING = b"0A"
# Positions in a line of /proc/net/tcp.
_LOCAL_ADDRESS = 1
_STATE = 3
_INODE = 9


class Owner(enum.Enum):
    """Who listens on a port."""

    OURS = enum.auto()
    OTHER = enum.auto()
    UNKNOWN = enum.auto()  # nobody does, or the system does not tell us


def owner_of(port: int, our_pids: Callable[[], Collection[int]]) -> Owner:
    sockets = {name for name, listened_on in _listening_sockets().items() if listened_on == port}
    if not sockets:
        return Owner.UNKNOWN

    are_all_readable = True
    for pid in our_pids():
        try:
            sockets -= _open_files(pid)
        except PermissionError:  # it runs under sudo, or has changed its user
            are_all_readable = False
    if not sockets:
        return Owner.OURS
    return Owner.OTHER if are_all_readable else Owner.UNKNOWN


def ports_of(pids: Collection[int]) -> list[int]:
    """The ports on which these processes are seen to listen."""
    sockets = _listening_sockets()
    ports: set[int] = set()
    for pid in pids:
        with contextlib.suppress(PermissionError):
            ports.update(sockets[name] for name in _open_files(pid) if name in sockets)
    return sorted(ports)


def _listening_sockets() -> dict[str, int]:
    """The port of each, by the name that a descriptor of it has in /proc."""
    found = {}
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        for line in read(table).splitlines()[1:]:
            fields = line.split()
            if len(fields) > _INODE and fields[_STATE] == _LISTENING:
                found[f"socket:[{fields[_INODE].decode()}]"] = int(fields[_LOCAL_ADDRESS].rpartition(b":")[2], 16)
    return found


def _open_files(pid: int) -> set[str]:
    """Raises PermissionError if this user may not know."""
    names = set()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                names.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return names
