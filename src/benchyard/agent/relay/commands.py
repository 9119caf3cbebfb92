"""Commands outside any campaign, for `exec` and `reserve`. All that they start ends with the connection."""

from __future__ import annotations

import base64
import contextlib
import os
import queue
import select
import subprocess
import threading
import time
from typing import Any, Sequence

from ..system import facts, processes, shells

_GRACE_S = 3.0
_LAST_GRACE_S = 0.5  # a relay that outstays its connection by a second is killed
_LINGER_S = 0.2  # for the last words of a filter, as in `make > >(tee log)`
_MOST_CHUNKS = 16
_ALL = "BENCHYARD_RESERVATION"
_ONE = "BENCHYARD_COMMAND"
# Only the thread that began to end a family still knows all of it, so the relay must not leave before that is done.
_ending = threading.Lock()


class _Command:
    """Its output waits in a short queue, so a slow reader slows the command down and fills no memory."""

    def __init__(self, argv: Sequence[str], folder: str, marks: dict[str, str], timeout_s: float | None) -> None:
        self.mark = f"{_ONE}={marks[_ONE]}"
        self.process = subprocess.Popen(
            argv,
            cwd=folder,
            env={**facts.login_environment(), "PWD": folder, **marks},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._chunks: queue.Queue[tuple[str, bytes] | None] = queue.Queue(_MOST_CHUNKS)
        self._timed_out = False
        exited, announce = os.pipe()
        threading.Thread(target=self._wait, args=(timeout_s, announce), daemon=True).start()
        threading.Thread(target=self._pump, args=(exited,), daemon=True).start()

    def _wait(self, timeout_s: float | None, announce: int) -> None:
        try:
            self.process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self._timed_out = True
            _end(self.mark, [self], _GRACE_S)
            self.process.poll()
        os.close(announce)

    def _pump(self, exited: int) -> None:
        """The output ends with the command, even if a child in the background still holds the pipes."""
        assert self.process.stdout and self.process.stderr
        with self.process.stdout as stdout, self.process.stderr as stderr, open(exited, "rb"):
            streams = {stdout.fileno(): "stdout", stderr.fileno(): "stderr"}
            while exited not in (ready := select.select([*streams, exited], [], [])[0]):
                self._take(streams, ready, keep=True)
            deadline = time.monotonic() + _LINGER_S
            left_s = _LINGER_S
            while streams and left_s:
                left_s = max(0.0, deadline - time.monotonic())
                self._take(streams, select.select(list(streams), [], [], left_s)[0], keep=True)
            self._chunks.put(None)
            while streams:
                self._take(streams, select.select(list(streams), [], [])[0], keep=False)

    def _take(self, streams: dict[int, str], ready: list[int], keep: bool) -> None:
        for pipe in ready:
            data = os.read(pipe, 1 << 20)
            if not data:
                del streams[pipe]
            elif keep:
                self._chunks.put((streams[pipe], data))

    def read(self) -> dict[str, Any]:
        """Wait for more output. The last reply has the `exit_code`, as a shell would give it."""
        chunks = [self._chunks.get()]
        chunks += [self._chunks.get() for _ in range(self._chunks.qsize())]
        reply: dict[str, Any] = {
            stream: base64.b64encode(b"".join(chunk[1] for chunk in chunks if chunk and chunk[0] == stream)).decode()
            for stream in ("stdout", "stderr")
        }
        if chunks[-1] is None:
            code = self.process.returncode or 0
            reply.update(exit_code=128 - code if code < 0 else code, timed_out=self._timed_out)
        return reply


def _end(mark: str, commands: Sequence[_Command], grace_s: float) -> None:
    """End what bears the mark or belongs to a command that still runs, with all descendants."""
    # The id of a command that has exited may be a stranger's by now.
    leaders = {command.process.pid for command in commands if command.process.returncode is None}

    def in_their_sessions(table: processes.ProcessTable) -> list[int]:
        return [pid for pid, process in table.items() if process.group in leaders or process.session in leaders]

    with _ending:
        processes.ProcessTree(in_their_sessions, mark).end(grace_s)


class Commands:
    """The other end numbers the commands. Requests may overtake each other, so one that was ended never starts."""

    def __init__(self) -> None:
        self._token = os.urandom(8).hex()
        self._lock = threading.Lock()
        self._running: dict[int, _Command] = {}
        self._ended: set[int] = set()
        self._used = False
        self._closed = False
        self._folder = "."

    def enter(self, root: str | None) -> None:
        """Work in a site's root, or else stay where the login began."""
        self._folder = os.path.abspath(os.path.expanduser(os.path.expandvars(root or ".")))
        os.makedirs(self._folder, exist_ok=True)

    def locate(self, path: str) -> str:
        return os.path.join(self._folder, os.path.expanduser(path))

    def place(self, dest: str, name: str, may_rename: bool) -> str:
        return place(self.locate(dest), name, may_rename)

    def start(self, number: int, command: str | list[str], timeout_s: float | None) -> None:
        if isinstance(command, str):
            command = shells.script_argv(shells.default_shell(), command)
        with self._lock:
            if self._closed or number in self._ended:
                raise ValueError("the command was cancelled")
            self._used = True
            marks = {_ALL: self._token, _ONE: f"{self._token}-{number}"}
            self._running[number] = _Command(command, self._folder, marks, timeout_s)

    def read(self, number: int) -> dict[str, Any]:
        reply = self._running[number].read()
        if "exit_code" in reply:
            with self._lock:
                self._running.pop(number, None)
        return reply

    def end(self, number: int) -> None:
        with self._lock:
            self._ended.add(number)
            commands = [self._running[number]] if number in self._running else []
        _end(f"{_ONE}={self._token}-{number}", commands, _GRACE_S)

    def close(self, grace_s: float = _GRACE_S) -> None:
        """End everything, and start nothing more."""
        with self._lock:
            self._closed = True
            commands = list(self._running.values())
        if self._used:
            _end(f"{_ALL}={self._token}", commands, grace_s)

    def disown(self) -> None:
        """Let what finished commands have left in the background outlive the connection."""
        self._token = os.urandom(8).hex()

    def farewell(self) -> None:
        with contextlib.suppress(OSError):
            self.close(_LAST_GRACE_S)


def place(dest: str, name: str, may_rename: bool) -> str:
    """Where a copy of `name` goes: into `dest`, or with `may_rename` at `dest` itself unless that is a folder."""
    if may_rename and not dest.endswith("/") and not os.path.isdir(dest):
        return dest
    path = os.path.join(dest, name)
    top = os.path.realpath(dest)
    if os.path.commonpath([top, os.path.realpath(path)]) != top:
        raise ValueError(
            f"{path} is a link that leads outside {dest}. Remove it, or name its folder as the destination"
        )
    return path
