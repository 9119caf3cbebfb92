"""Keeping other users of a host from planting orders or code. Root is trusted, and so is a folder's group."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Iterable


def is_private(path: str) -> bool:
    """Whether it is a folder, and no link to one, that only we can write to."""
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022


def make_private(path: str) -> None:
    """Raises ValueError if something else is there already."""
    _make_folders(os.path.dirname(path))
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    if not is_private(path):
        raise ValueError(not_private(path))


def not_private(path: str) -> str:
    return f"{path} is not a folder that only you can write to"


def _make_folders(path: str) -> None:
    """Not open to all, whatever the umask."""
    if not os.path.isdir(path):
        _make_folders(os.path.dirname(path))
        os.makedirs(path, 0o775, exist_ok=True)


def way_to(path: str) -> list[str]:
    """The folders from / down to an absolute path."""
    return [path] if path == os.path.dirname(path) else [*way_to(os.path.dirname(path)), path]


def exposure(path: str) -> str | None:
    """How a stranger could replace what is in this folder, or will be. A folder's own mode is no defence."""
    for form in (os.path.abspath(path), os.path.realpath(path)):
        way = [(each, os.lstat(each).st_uid, os.stat(each).st_mode) for each in way_to(form) if os.path.exists(each)]
        if found := exposure_of(way, os.getuid()):
            return found
    return None


def exposure_of(way: Iterable[tuple[str, int, int]], user: int) -> str | None:
    """From the path, owner and mode of each folder on the way. A link has its own owner, and its target's mode."""
    public = False
    for path, owner, mode in way:
        if public and owner not in (0, user):
            return f"{path} belongs to another user, and anyone could have made it"
        if not mode & stat.S_IXOTH:
            break
        public = bool(mode & stat.S_IWOTH)
        if public and not mode & stat.S_ISVTX:
            return f"any user can replace what is in {path}, as it is open to all without the sticky bit"
    return None
