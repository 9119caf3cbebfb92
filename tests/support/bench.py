"""Using benchyard as a user would, in a folder of the test's own."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import benchyard

CHECKOUT = Path(__file__).resolve().parents[2]
SHARED = CHECKOUT.parent / "shared"
BENCHYARD = [sys.executable, "-m", "benchyard"]


def wait_for(condition, timeout_s=30):
    """A condition that is costly to ask is asked less often, which leaves the CPU to what is waited for."""
    asked = time.monotonic()
    deadline = asked + timeout_s
    while not (found := condition()):
        assert asked < deadline, "waited in vain"
        time.sleep(min(max(0.02, 3 * (time.monotonic() - asked)), 1))
        asked = time.monotonic()
    return found


def finish(process, status=0):
    """Wait for what `Bench.start` has started, and return its stderr."""
    said = process.communicate()[1]
    assert process.returncode == status and "Traceback" not in said, said
    return said


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.results = folder / "results" / "c"

    def write(self, text, name="c.yaml"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def lines(self, name="log"):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def run(self, text=None, **options):
        """Run c.yaml in this process, which is quicker than the command line, and return its rows."""
        if text is not None:
            self.write(text)
        return benchyard.load("c.yaml").run(**options).rows()

    def rows(self, results="results/c"):
        return benchyard.open_results(results).rows()

    def status(self):
        return benchyard.open_results("results/c").status()

    def output(self, row, name="stdout"):
        return (self.results / row["dir"] / name).read_text()

    def journal(self, kind):
        records = map(json.loads, (self.results / "journal.jsonl").read_text().splitlines())
        return [record for record in records if record["is"] == kind]

    def cli(self, *arguments, status=0, prefix=(), **options):
        done = subprocess.run(
            [*prefix, *BENCHYARD, *map(str, arguments)], capture_output=True, text=True, errors="replace", **options
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def start(self, *arguments):
        pipe = subprocess.PIPE
        command = [*BENCHYARD, *map(str, arguments)]
        return subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, start_new_session=True)

    def processes(self):
        """The command lines, by process id, of all that this test has started, however indirectly."""
        mark, found = f"BENCH_TEST={self.folder.parent}".encode(), {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (entry / "environ").read_bytes().split(b"\0") and int(entry.name) != os.getpid():
                    found[int(entry.name)] = (entry / "cmdline").read_bytes().replace(b"\0", b" ").decode()
        return found

    def end_leftovers(self):
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not self.processes(), 2)
        left = self.processes()
        kill(left)
        return left


def kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def most_at_once(lines):
    """From a log in which each run writes a line that begins with + as it starts, and with - as it ends."""
    return max(itertools.accumulate(1 if line.startswith("+") else -1 for line in lines))
