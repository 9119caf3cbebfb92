"""Keeping other users of a host from planting orders or code. Root is trusted, and so is a folder's group."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Iterable


def is_private(path: str) -> bool:
    """Whether it is a folder, and no link to one, that only we can write to."""
    status = os.lstat(path)
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not others_may_write


def make_private(path: str) -> None:
    """Make such a folder. Raises ValueError if something else is there already."""
    _make_folders(os.path.dirname(path))
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
    if not is_private(path):
        raise ValueError(not_private(path))


def not_private(path: str) -> str:
    """The message for a folder that should be private."""
    return f"{path} is not a folder that only you can write to"


def _make_folders(path: str) -> None:
    """Make a folder and its parents, which are not open to all, whatever the umask."""
    if not os.path.isdir(path):
        _make_folders(os.path.dirname(path))
        os.makedirs(path, 0o775, exist_ok=True)


def way_to(path: str) -> list[str]:
    """The folders from / down to an absolute path."""
    parent = os.path.dirname(path)
    if parent == path:
        return [path]
    return [*way_to(parent), path]


def exposure(path: str) -> str | None:
    """How another user could replace what is in this folder, or will be. A folder's own mode is no defence."""
    for form in (os.path.abspath(path), os.path.realpath(path)):
        existing = filter(os.path.exists, way_to(form))
        way = [(folder, os.lstat(folder).st_uid, os.stat(folder).st_mode) for folder in existing]
        found = exposure_of(way, os.getuid())
        if found:
            return found
    return None


def exposure_of(way: Iterable[tuple[str, int, int]], user: int) -> str | None:
    """The same, from each folder's path, owner and mode. A link has its own owner, and its target's mode."""
    anyone_may_write = False  # in the folder above
    for path, owner, mode in way:
        if anyone_may_write and owner not in (0, user):
            return f"{path} belongs to another user, and anyone could have made it"
        if not mode & stat.S_IXOTH:
            break  # others cannot get any further
        anyone_may_write = bool(mode & stat.S_IWOTH)
        if anyone_may_write and not mode & stat.S_ISVTX:
            return f"any user can replace what is in {path}, as it is open to all without the sticky bit"
    return None
