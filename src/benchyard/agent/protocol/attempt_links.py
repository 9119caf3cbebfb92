"""The folder in which a batch lease's jobs note the attempts of runs that have standing orders.

A link `ID.N` says who has begun an attempt. Making it is atomic, so each attempt is made once, whether from an order
queue or from a standing order. A link `ID.N.VERDICT` says how it ended, so that one listing tells everything.
"""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING

from . import layout

if TYPE_CHECKING:
    from .standing import JobVerdict

# The owner of an attempt that no job may begin for now. Any other is a job runner's log, a space, and its job's id.
CONTROLLER = "controller"


class AttemptLinks:
    """Reads and writes the links of one lease."""

    def __init__(self, lease_folder: str) -> None:
        self._folder = os.path.join(lease_folder, layout.ATTEMPTS)

    def _path(self, run_id: str, n: int) -> str:
        return f"{self._folder}/{run_id}.{n}"

    def take(self, run_id: str, n: int, owner: str) -> bool:
        """Returns whether the attempt is now this owner's."""
        try:
            os.symlink(owner, self._path(run_id, n))
        except FileExistsError:
            return self.owner(run_id, n) == owner  # NFS repeats a request whose answer was lost
        return True

    def give_back(self, run_id: str, n: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(run_id, n))

    def owner(self, run_id: str, n: int) -> str:
        """Empty if it has none."""
        try:
            return os.readlink(self._path(run_id, n))
        except OSError:
            return ""

    def end(self, run_id: str, n: int, verdict: JobVerdict) -> None:
        with contextlib.suppress(FileExistsError):
            os.symlink(verdict, f"{self._path(run_id, n)}.{verdict}")

    def read(self) -> dict[tuple[str, int], str | None]:
        """Each attempt that has begun, with its verdict if it has one. Its own job's word stands above `lost`."""
        attempts: dict[tuple[str, int], str | None] = {}
        if not os.path.isdir(self._folder):  # as in a lease of an older version
            return attempts
        for name in os.listdir(self._folder):
            run_id, _, rest = name.partition(".")
            n, _, verdict = rest.partition(".")
            if not n.isdigit():
                continue
            known = attempts.get((run_id, int(n)))
            if known is None or (known == "lost" and verdict):
                attempts[run_id, int(n)] = verdict or None
        return attempts

    def unfinished(self) -> dict[tuple[str, int], str]:
        """The owner of each attempt that has no verdict."""
        return {key: self.owner(*key) for key, verdict in self.read().items() if verdict is None}
