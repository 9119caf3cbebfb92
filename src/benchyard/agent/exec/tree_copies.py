"""An attempt's own copies of the trees of git revisions, in which it may build and write."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from typing import TYPE_CHECKING

from ..protocol import folders
from ..rules import placeholders

if TYPE_CHECKING:
    from ..protocol.worker_messages import WorkerOrder


class TreeCopies:
    """The copies of one attempt. Its hosts may share a disk, and then they share the copies too.

    Each host has a subfolder of its own, in which it makes its copies. It also shows that the host still uses them.
    """

    def __init__(self, order: WorkerOrder) -> None:
        self._copies = placeholders.tree_copies(order)
        self._top = os.path.dirname(self._copies[0].path)
        self._own = os.path.join(self._top, f"host-{order.get('rank', 0)}")
        self._is_multi_node = len(placeholders.run_hosts(order)) > 1

    def make(self) -> None:
        if not self._is_multi_node:
            folders.remove(self._top)  # that of an attempt whose record was lost
        os.makedirs(self._own, exist_ok=True)
        for copy in self._copies:
            partial = os.path.join(self._own, os.path.basename(copy.path))
            _copy_folder(copy.tree, partial, time.time_ns())
            try:
                os.rename(partial, copy.path)
            except OSError:
                if not os.path.isdir(copy.path):  # or another host was quicker
                    raise

    def remove(self) -> None:
        folders.remove(self._own)
        with contextlib.suppress(OSError):
            if not any(name.startswith("host-") for name in os.listdir(self._top)):
                folders.remove(self._top)


def _copy_folder(source: str, target: str, now_ns: int) -> None:
    """All files get the same time, so that `make` does not take a generated file that is committed for outdated."""
    os.mkdir(target)
    with os.scandir(source) as entries:
        for entry in entries:
            path = os.path.join(target, entry.name)
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), path)
            elif entry.is_dir():
                _copy_folder(entry.path, path, now_ns)
            elif not entry.name.startswith(".partial-"):  # another host on this disk is receiving the same file
                shutil.copy(entry.path, path)
                os.utime(path, ns=(now_ns, now_ns))
