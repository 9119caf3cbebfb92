"""Using benchyard as a user would, in a folder of the test's own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pytest

from benchyard.api.results import open_results

T = TypeVar("T")
Row = dict[str, Any]

BENCHYARD = (sys.executable, "-m", "benchyard")
# All that a test starts inherits this variable, and is found by it.
_MARK = "BENCH_TEST"
# What is left of a test gets this long to end by itself. On a busy machine, even an exit can take seconds.
_LEFTOVERS_S = 10


def wait_for(condition: Callable[[], T], timeout_s: float = 30) -> T:
    """The first true value of `condition`. One that is costly is asked less often, to leave the CPU to the work."""
    asked_at = time.monotonic()
    deadline = asked_at + timeout_s
    while not (found := condition()):
        assert asked_at < deadline, "waited in vain"
        time.sleep(min(max(0.02, 3 * (time.monotonic() - asked_at)), 1))
        asked_at = time.monotonic()
    return found


def finish(process: "subprocess.Popen[str]", status: int = 0) -> str:
    """Wait for what `Workspace.start` has started, and return its stderr."""
    stderr = process.communicate()[1]
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr, stderr
    return stderr


def kill(pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class Workspace:
    """The current folder of one test, with the campaign c.yaml in it. The user's own sites are out of reach."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.results = folder / "results" / "c"

    def enter(self, monkeypatch: pytest.MonkeyPatch) -> None:
        """Make the folder, and work there. Its parent must be the test's own too."""
        self.folder.mkdir()
        monkeypatch.chdir(self.folder)
        monkeypatch.setenv("XDG_CONFIG_HOME", str(self.folder.parent / "config"))
        monkeypatch.setenv(_MARK, str(self.folder.parent))

    def write(self, text: str, name: str = "c.yaml") -> Path:
        """The text may be indented."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def describe_sites(self, text: str) -> None:
        """Write the user's list of sites."""
        self.write(text, "../config/benchyard/sites.yaml")

    def rows(self, results: str = "results/c") -> list[Row]:
        return open_results(results).rows()

    def status(self) -> dict[str, Any]:
        return open_results(self.results).status()

    def output(self, row: Row, name: str = "stdout") -> str:
        """A file of a run's last attempt."""
        return Path(self.results, row["dir"], name).read_text()

    def journal(self, kind: str) -> list[dict[str, Any]]:
        """The journal's records of one kind. A last line that is still being written is left out."""
        *whole_lines, _ = (self.results / "journal.jsonl").read_bytes().split(b"\n")
        records = map(json.loads, whole_lines)
        return [record for record in records if record["is"] == kind]

    def cli(
        self, *arguments: object, status: int | None = 0, prefix: Sequence[str] = (), **options: Any
    ) -> "subprocess.CompletedProcess[str]":
        """Run `benchyard`, after the words of `prefix`. It must exit with `status`, unless that is None."""
        argv = [*prefix, *BENCHYARD, *map(str, arguments)]
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def start(self, *arguments: object) -> "subprocess.Popen[str]":
        """Start `benchyard`, and do not wait for it."""
        pipe = subprocess.PIPE
        argv = [*BENCHYARD, *map(str, arguments)]
        return subprocess.Popen(argv, stdout=pipe, stderr=pipe, text=True, start_new_session=True)

    def processes(self) -> dict[int, str]:
        """The command lines, by process id, of all that the test has started on this machine, however indirectly."""
        mark = f"{_MARK}={self.folder.parent}".encode()
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (entry / "environ").read_bytes().split(b"\0") and int(entry.name) != os.getpid():
                    found[int(entry.name)] = (entry / "cmdline").read_bytes().replace(b"\0", b" ").decode()
        return found

    def end_leftovers(self) -> dict[int, str]:
        """Kill what the test has left running, and return that."""
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not self.processes(), _LEFTOVERS_S)
        left = self.processes()
        kill(left)
        return left
