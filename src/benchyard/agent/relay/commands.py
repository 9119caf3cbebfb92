"""Commands outside any campaign, for `exec` and `reserve`. All that they start ends with the connection."""

from __future__ import annotations

import base64
import contextlib
import os
import queue
import subprocess
import threading
import time
from typing import TYPE_CHECKING, Callable, Sequence

from ..files import destination
from ..protocol import folders
from ..system import facts, processes, shells
from .connection import in_background
from .streaming import Chunk, StreamingProcess

if TYPE_CHECKING:
    from ..protocol.replies import CommandOutput

_GRACE_S = 3.0
_GRACE_ON_EXIT_S = 0.5  # a relay that outstays its connection by a second is killed
_LINGER_S = 0.2  # for the last output of a filter, as in `make > >(tee log)`
_MOST_CHUNKS = 16  # that wait to be read, so a slow reader slows the command down and fills no memory
# These variables mark the processes of all the connection's commands, and those of one.
_CONNECTION_VARIABLE = "BENCHYARD_RESERVATION"
_COMMAND_VARIABLE = "BENCHYARD_COMMAND"


class _StartedCommand:
    """A command that has started, and its output that has not been read."""

    def __init__(self, program: StreamingProcess, timeout_s: float | None, on_timeout: Callable[[], None]) -> None:
        self.process = program.process
        self._program = program
        self._chunks: queue.Queue[Chunk | None] = queue.Queue(_MOST_CHUNKS)  # None follows the last
        self._timed_out = False
        exit_reader, exit_writer = os.pipe()
        in_background(self._wait, timeout_s, on_timeout, exit_writer)
        in_background(self._collect_output, exit_reader)

    def _wait(self, timeout_s: float | None, on_timeout: Callable[[], None], exit_writer: int) -> None:
        try:
            self.process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self._timed_out = True
            on_timeout()
            self.process.poll()
        os.close(exit_writer)

    def _collect_output(self, exit_reader: int) -> None:
        """The output ends with the command, even if a child in the background still holds the pipes."""
        program = self._program
        while chunks := program.read(None, unless_readable=exit_reader):
            self._keep(chunks)
        os.close(exit_reader)
        deadline = time.monotonic() + _LINGER_S
        left_s = _LINGER_S
        while program.has_open_streams and left_s:
            left_s = max(0.0, deadline - time.monotonic())
            self._keep(program.read(left_s))
        self._chunks.put(None)
        while program.has_open_streams:  # such a child must not block, or die, when it writes
            program.read(None)

    def _keep(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            if chunk.data:
                self._chunks.put(chunk)

    def read(self) -> CommandOutput:
        chunks = [self._chunks.get()]
        chunks += [self._chunks.get() for _ in range(self._chunks.qsize())]
        output: CommandOutput = {"stdout": _encoded(chunks, "stdout"), "stderr": _encoded(chunks, "stderr")}
        if chunks[-1] is None:
            code = self.process.returncode or 0
            output["exit_code"] = 128 - code if code < 0 else code
            output["timed_out"] = self._timed_out
        return output


def _encoded(chunks: Sequence[Chunk | None], stream: str) -> str:
    data = b"".join(chunk.data for chunk in chunks if chunk and chunk.stream == stream)
    return base64.b64encode(data).decode()


class Commands:
    """Handlers for the requests about commands. They may overtake each other, so one that was ended never starts."""

    def __init__(self) -> None:
        self._token = os.urandom(8).hex()  # the value of our marks
        self._lock = threading.Lock()
        # Only the thread that began to end a tree still knows all of it, so the relay must not exit before it is done.
        self._ending_lock = threading.Lock()
        self._running: dict[int, _StartedCommand] = {}
        self._ended: set[int] = set()
        self._has_started_any = False
        self._is_closed = False
        self._folder = "."

    def enter_folder(self, root: str | None) -> None:
        self._folder = folders.expanded(root or ".")
        os.makedirs(self._folder, exist_ok=True)

    def locate(self, path: str) -> str:
        return os.path.join(self._folder, os.path.expanduser(path))

    def place_copy(self, dest: str, name: str, may_rename: bool) -> str:
        return destination.place(self.locate(dest), name, may_rename)

    def start(self, number: int, command: str | list[str], timeout_s: float | None) -> None:
        argv = shells.script_argv(shells.default_shell(), command) if isinstance(command, str) else command
        with self._lock:
            if self._is_closed or number in self._ended:
                raise ValueError("the command was cancelled")
            self._has_started_any = True
            environment = facts.login_environment()
            environment["PWD"] = self._folder
            environment[_CONNECTION_VARIABLE] = self._token
            environment[_COMMAND_VARIABLE] = f"{self._token}-{number}"
            program = StreamingProcess(argv, environment, self._folder)
            mark = self._mark_of(number)
            self._running[number] = _StartedCommand(
                program, timeout_s, lambda: self._end(mark, [program.process], _GRACE_S)
            )

    def _mark_of(self, number: int) -> str:
        return f"{_COMMAND_VARIABLE}={self._token}-{number}"

    def read(self, number: int) -> CommandOutput:
        output = self._running[number].read()
        if "exit_code" in output:
            with self._lock:
                self._running.pop(number, None)
        return output

    def end(self, number: int) -> None:
        with self._lock:
            self._ended.add(number)
            command = self._running.get(number)
        self._end(self._mark_of(number), [command.process] if command else [], _GRACE_S)

    def close(self, grace_s: float = _GRACE_S) -> None:
        with self._lock:
            self._is_closed = True
            running = [command.process for command in self._running.values()]
        if self._has_started_any:
            self._end(f"{_CONNECTION_VARIABLE}={self._token}", running, grace_s)

    def disown(self) -> None:
        self._token = os.urandom(8).hex()

    def on_exit(self) -> None:
        with contextlib.suppress(OSError):
            self.close(_GRACE_ON_EXIT_S)

    def _end(self, mark: str, commands: Sequence[subprocess.Popen[bytes]], grace_s: float) -> None:
        """End what bears the mark or belongs to a command that still runs, with all descendants."""
        # The id of a command that has exited may be another process's by now.
        leaders = {command.pid for command in commands if command.returncode is None}

        def in_their_sessions(table: processes.ProcessTable) -> list[int]:
            return [pid for pid, process in table.items() if process.group in leaders or process.session in leaders]

        with self._ending_lock:
            processes.ProcessTree(in_their_sessions, mark).end(grace_s)
