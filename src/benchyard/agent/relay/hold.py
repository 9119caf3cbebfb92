"""The front end's side of `reserve`: the job that holds the hosts lasts only as long as this relay does."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import time
from typing import Mapping, NamedTuple, Sequence

from ..protocol import folders, layout
from .connection import in_background
from .front_end import FrontEndCommands

_REMOVE_OLD_FOLDERS_AFTER_S = 30 * 86400


class _ExitCommand(NamedTuple):
    """A command to run when the relay ends."""

    argv: Sequence[str]
    environment: dict[str, str]


class Hold:
    """Handlers for the requests about a job that holds hosts.

    Removing its heartbeat file ends a job that runs. One that waits can only be cancelled, by a command.
    """

    def __init__(self, front_end: FrontEndCommands) -> None:
        self._front_end = front_end
        self._heartbeat_files: list[str] = []
        self._exit_commands: list[_ExitCommand] = []

    def create(self, folder: str, script: str, every_s: float | None) -> None:
        os.makedirs(folder, 0o700)
        _remove_old_folders(os.path.dirname(folder))
        if every_s:
            heartbeat_file = os.path.join(folder, layout.HEARTBEAT)
            self._heartbeat_files.append(heartbeat_file)
            open(heartbeat_file, "x").close()
            in_background(_write_heartbeats, heartbeat_file, every_s)
        descriptor = os.open(os.path.join(folder, layout.HOLD_SCRIPT), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700)
        with open(descriptor, "w") as file:
            file.write(script)

    def run_on_exit(self, commands: Sequence[tuple[Sequence[str], Mapping[str, str | None]]]) -> None:
        self._exit_commands = [
            _ExitCommand(argv, self._front_end.environment_for(argv[0], changes)) for argv, changes in commands
        ]

    def on_exit(self) -> None:
        for path in self._heartbeat_files:
            with contextlib.suppress(OSError):
                os.unlink(path)
        for command in self._exit_commands:
            with contextlib.suppress(OSError):
                subprocess.Popen(
                    command.argv,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=command.environment,
                    start_new_session=True,
                )


def _remove_old_folders(top: str) -> None:
    """A job that was kept, or whose owner was killed, leaves its folder behind."""
    for entry in os.scandir(top):
        with contextlib.suppress(OSError):
            changed_at = max(entry.stat().st_mtime, folders.newest_change(entry.path))
            if time.time() - changed_at > _REMOVE_OLD_FOLDERS_AFTER_S:
                folders.remove(entry.path)


def _write_heartbeats(path: str, every_s: float) -> None:
    """A count and not a time, as the clocks of the hosts and of the file server may all differ."""
    for number in itertools.count():
        time.sleep(every_s)
        with contextlib.suppress(OSError), open(path, "r+") as file:
            file.write(str(number))
