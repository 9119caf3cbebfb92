"""The front end's side of a reservation: its job lasts only as long as this relay does."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import threading
import time
from typing import Mapping, Sequence

from ..protocol import folders
from . import front_end

SCRIPT = "hold.sh"
ALIVE = "alive"
_FORGOTTEN_S = 30 * 86400

_files: list[str] = []
_last_commands: list[tuple[Sequence[str], dict[str, str]]] = []


def lay(folder: str, script: str, every_s: float | None) -> None:
    """Make the job's folder. With `every_s`, it has a file whose content changes that often, until we leave."""
    os.makedirs(folder, 0o700)
    _prune(os.path.dirname(folder))
    if every_s:
        _files.append(path := os.path.join(folder, ALIVE))
        open(path, "x").close()
        threading.Thread(target=_count, args=(path, every_s), daemon=True).start()
    with open(os.path.join(folder, SCRIPT), "x", opener=lambda path, flags: os.open(path, flags, 0o700)) as file:
        file.write(script)


def _prune(top: str) -> None:
    """A job that was kept, or whose owner was killed, leaves its folder."""
    for entry in os.scandir(top):
        with contextlib.suppress(OSError):
            if time.time() - max(entry.stat().st_mtime, folders.newest_change(entry.path)) > _FORGOTTEN_S:
                folders.remove(entry.path)


def _count(path: str, every_s: float) -> None:
    """A count and not a time, as the clocks of the hosts and of the file server may all differ."""
    for number in itertools.count():
        time.sleep(every_s)
        with contextlib.suppress(OSError), open(path, "r+") as file:
            file.write(str(number))


def bequeath(commands: Sequence[tuple[Sequence[str], Mapping[str, str | None]]]) -> None:
    """What to run as we leave, with changes to the environment. It replaces what was bequeathed before."""
    _last_commands[:] = [(argv, front_end.environment_for(argv[0], env)) for argv, env in commands]


def farewell() -> None:
    """The file ends a job that runs, but only the scheduler can take one out of the queue."""
    for path in _files:
        with contextlib.suppress(OSError):
            os.unlink(path)
    nothing = subprocess.DEVNULL
    for argv, env in _last_commands:
        with contextlib.suppress(OSError):
            subprocess.Popen(argv, stdin=nothing, stdout=nothing, stderr=nothing, env=env, start_new_session=True)
