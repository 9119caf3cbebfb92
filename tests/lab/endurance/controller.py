"""One campaign's `benchyard run`, which is started again as its user would do, and its journal."""

import contextlib
import json
import math
import subprocess
import time

from support.bench import BENCHYARD

from endurance.errors import BrokenError

_QUEUE_POLL_S = 2


class Controller:
    """Starts and watches the `benchyard run` of one campaign. That may stop with an error only while `may_stop`."""

    def __init__(self, name, file, site, environment, submits):
        self.name = name
        self.file = file
        self.results = site.bench.results.with_name(name)
        self.journal = self.results / "journal.jsonl"
        self.submits = submits  # until no job is left
        self.reuses = False  # whether it is told that its stored results still hold
        self.process = None
        self.started_at = -math.inf  # by the monotonic clock
        self.may_stop = False
        self._site = site
        self._environment = environment
        self._sessions_before = 0
        self._queue_asked_at = 0.0

    def command(self, verb, *options):
        """Start `benchyard` in a process group of its own, as a shell would."""
        folder = self._site.bench.folder
        words = [verb, f"{self.name}.yaml", *options]
        with self._site.messages.open("a") as messages:
            print(f"--- {time.time():.1f}", *words, file=messages, flush=True)
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": messages}
            return subprocess.Popen([*BENCHYARD, *words], cwd=folder, env=self._environment, process_group=0, **streams)

    def start(self):
        self._sessions_before = len(self.records("opened"))
        options = ["--submit"] if self.submits else []
        if self.reuses:
            options.append("--reuse")
        self.process = self.command("run", *options)
        self.started_at = time.monotonic()
        self.may_stop = False

    def is_running(self):
        return self.process.poll() is None

    def has_opened_journal(self):
        return len(self.records("opened")) > self._sessions_before

    def is_over(self):
        """Keeps the campaign going meanwhile."""
        status = self.process.poll()
        if status is None:
            return False
        if status and self.may_stop:
            self.start()
            return False
        # `--submit` gives the campaign's own status if it finds nothing left to submit.
        if status != self.file.exit_status and not (self.submits and status == 0):
            raise BrokenError(f"the campaign {self.name} stopped for no reason, with the status {status}")
        if self.submits:
            self._collect_once_no_job_is_left()
            return False
        return True

    def _collect_once_no_job_is_left(self):
        if time.monotonic() - self._queue_asked_at < _QUEUE_POLL_S:
            return
        self._queue_asked_at = time.monotonic()
        if not self._site.queue():
            self.submits = False
            self.start()

    def holds_lease(self):
        return len(self.records("leased")) > len(self.records("released"))

    def records(self, *kinds):
        """In the journal's order. Torn lines are passed over."""
        if not self.journal.exists():
            return []
        marks = tuple(f'{{"is":"{kind}"'.encode() for kind in kinds)
        found = []
        for line in self.journal.read_bytes().replace(b"\0", b"\n").split(b"\n"):
            if line.startswith(marks):
                with contextlib.suppress(ValueError):
                    found.append(json.loads(line))
        return found

    def verdicts(self):
        """The records of the attempts that have ended their runs."""
        overruled = self.overruled()
        ended = [record for record in self.records("ended") if (record["id"], record["n"]) not in overruled]
        return [record for record in ended if not record.get("again") and record["status"] != "cancelled"]

    def overruled(self):
        """The run and the number of each attempt that a job began by itself, and that the controller did not accept.

        A job cannot see that a needed run's output was cut by a full disk. Such an attempt is reset before it ends.
        """
        delegated = set()
        open_attempts = {}
        found = set()
        for record in self.records("delegated", "ordered", "reset", "ended"):
            if record["is"] == "delegated":
                delegated.update(record["ids"])
            elif record["is"] == "ordered":
                open_attempts.update((run, n) for run, n, *_ in record["attempts"] if run in delegated)
            elif record["is"] == "reset":
                found.update((run, open_attempts[run]) for run in record["ids"] if run in open_attempts)
            else:
                open_attempts.pop(record["id"], None)
        return found
