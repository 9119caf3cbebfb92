"""Keeping the content of a metric's `file` that the run made as a symbolic link.

Readers follow no link out of the results, and on another machine its target is not there. So the host stores a copy
when the attempt ends, and leaves the link as it is.
"""

from __future__ import annotations

import os
from typing import Iterable

from ..protocol import folders

COPIES = ".benchyard-linked"  # begins the name of each copy


def way_to(name: str) -> list[str]:
    """The parts of a relative path that could be links: a, a/b and a/b/c for a/b/c."""
    parts = os.path.normpath(name).split("/")
    return ["/".join(parts[: count + 1]) for count in range(len(parts))]


def is_linked(folder: str, name: str) -> bool:
    return any(os.path.islink(os.path.join(folder, part)) for part in way_to(name))


def copy_name(name: str) -> str:
    """Where in the attempt's folder the copy lies. The name is flat, so that no link can be on the way to it."""
    return f"{COPIES}-{os.path.normpath(name).replace('%', '%25').replace('/', '%2F')}"


def keep_copies(folder: str, names: Iterable[str]) -> None:
    """Copy each of these files that is reached through a link. Raises OSError only if the disk is full."""
    for name in names:
        source = os.path.join(folder, name)
        copy = os.path.join(folder, copy_name(name))
        needs_copy = is_linked(folder, name) and os.path.isfile(source)
        if not needs_copy or not _try_to_copy(source, copy):
            _remove(copy)  # an earlier attempt's


def _try_to_copy(source: str, copy: str) -> bool:
    import shutil  # late, since it slows the start of every agent

    partial = f"{copy}.{os.urandom(4).hex()}"  # another host may write the same copy
    try:
        shutil.copyfile(source, partial)
        os.rename(partial, copy)
    except OSError as error:
        _remove(partial)
        if error.errno in folders.FULL:
            raise
        return False
    return True


def _remove(path: str) -> None:
    if os.path.lexists(path):
        os.unlink(path)
