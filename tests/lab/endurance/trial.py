"""One campaign under faults: its controller, and a log that its runs keep of themselves, apart from benchyard."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

from support.bench import BENCHYARD

from endurance import processes
from endurance.dials import make_dials

STUCK_AFTER_S = 240

# A run prints the secret at once, so that it must be masked however the run ends, and leaves a process behind.
_RUN = """\
token=$SRANDOM
echo "began $token ${{ run.id }} $EPOCHREALTIME" ${{ host.name }} ${{ run.hosts }} >>SHARED/log
echo "secret $SECRET"
(setsid bash -c 'exec -a straggler sleep 900' &)
[ -d SHARED/hurry ] || (exec -a working-$token sleep ${{ pause }})
echo "token $token"
echo $token | cat input - >${{ run.dir }}/made
echo "done $token" >>SHARED/log
"""


def _stages(build_pause, flaky_pause, merge_pause):
    """The flaky run fails before its command, so that its retry is no repeat."""
    flaky = {"needs": "build", "retries": 1, "setup": "test ${{ run.attempt }} != 1"}
    merge = {"setup": 'for dir in ${{ needs.alone.dirs }}; do test -s "$dir/made" || exit 1; done'}
    return {
        "build": {"vars": {"pause": build_pause}},
        "flaky": flaky | {"vars": {"pause": flaky_pause}},
        "merge": merge | {"vars": {"pause": merge_pause}},
    }


class BrokenError(Exception):
    """An invariant does not hold."""


@dataclass(frozen=True)
class Start:
    """One start of a run's command."""

    token: str
    run: str
    time: float
    hosts: tuple


@dataclass(frozen=True)
class Excuse:
    """The starts that a fault may cost: those before `until`, on `host` if there is one, of the runs `at_risk`."""

    until: float
    host: str | None
    at_risk: Callable[[str], bool]

    def covers(self, start):
        return start.time < self.until and self.host in (None, *start.hosts) and self.at_risk(start.run)


class Trial:
    """A controller may stop with an error only while `may_stop`. It is then started again, as a user would do."""

    def __init__(self, site, way, rng):
        self.site, self.way, self.rng, self.bench = site, way, rng, site.bench
        self.secret = f"hush-{os.urandom(8).hex()}"
        self.journal, self.said = self.bench.results / "journal.jsonl", self.bench.folder / "said"
        self.excuses, self.controller, self.may_stop = [], None, False
        self.hosts_dials = make_dials(site.seen / "dials")
        self.own_dials = make_dials(self.bench.folder / "dials")
        self._submits = way.submitted  # until no job is left
        self._news = 0, time.monotonic()
        self._write()

    def _write(self):
        site, way, shared = self.site, self.way, self.site.shared
        shutil.rmtree(site.seen / "hurry", ignore_errors=True)
        self.said.write_text("")
        python = f'#!/bin/sh\nLD_PRELOAD={shared}/shim.so ENDURANCE_DIALS={shared}/dials exec /usr/bin/python3 "$@"\n'
        for name, text in {"log": "", "python": python}.items():
            (site.seen / name).write_text(text)
            (site.seen / name).chmod(0o777)
        pauses = [f"{self.rng.uniform(*way.sleep_s):.1f}{n:03}" for n in range(way.runs - way.quick)]
        if way.staged:
            stages = _stages(*pauses[:3])
            del pauses[:3]
        tasks = {"alone": {"params": {"pause": pauses[way.pairs :]}}}
        if way.quick:
            tasks["quick"] = {"params": {"pause": [0.1]}, "repeat": way.quick}
        if way.pairs:
            tasks["pair"] = {"params": {"pause": pauses[: way.pairs]}, "resources": {"nodes": 2}}
        if way.staged:
            for task in tasks.values():
                task |= {"needs": "build", "setup": "test -s ${{ needs.build.dir }}/made"}
            stages["merge"]["needs"] = [*tasks, "flaky"]
            tasks |= stages
        campaign = {
            "sites": {"here": {**site.keys, **way.keys, "python": f"{shared}/python"}},
            "site": "here",
            "inputs": ["input"],
            "secrets": [] if way.staged else ["SECRET"],  # with any, runs that need others wait for a controller
            "run": _RUN.replace("SHARED", str(shared)),
            "metrics": {"token": r"token (\d+)"},
            "tasks": tasks,
        }
        self.bench.write("input\n", "input")
        self.bench.write(json.dumps(campaign, indent=1))

    def note(self, text):
        with self.said.open("a") as file:
            file.write(f"--- {time.time():.1f} {text}\n")

    def _benchyard(self, *arguments):
        self.note(" ".join(arguments))
        shim = {"LD_PRELOAD": str(self.site.seen / "shim.so"), "ENDURANCE_DIALS": str(self.bench.folder / "dials")}
        environment = {**os.environ, **self.site.environment, **shim}
        if not self.way.staged:
            environment["SECRET"] = self.secret
        with self.said.open("a") as said:
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": said}
            return subprocess.Popen([*BENCHYARD, *arguments], cwd=self.bench.folder, env=environment, **streams)

    def start(self):
        options = ["--submit"] if self._submits else []
        self.controller, self.may_stop = self._benchyard("run", "c.yaml", *options), False

    def is_over(self):
        """Keeps the campaign going meanwhile."""
        status, lines = self.controller.poll(), len(self._log())
        if status and not self.may_stop:
            raise BrokenError(f"the campaign stopped for no reason, with the status {status}")
        if status:
            self.start()
        if lines != self._news[0]:
            self._news = lines, time.monotonic()
        elif time.monotonic() - self._news[1] > STUCK_AFTER_S:
            raise BrokenError(f"the campaign is stuck: no run has begun or ended for {STUCK_AFTER_S} s")
        if status == 0 and self._submits:
            if not self.site.queue():
                self._submits = False
                self.start()
            return False
        return status == 0

    def reap_orphans(self):
        with contextlib.suppress(ChildProcessError):
            while (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and (
                dead.si_pid != self.controller.pid
            ):
                os.waitpid(dead.si_pid, 0)

    def finish(self):
        """Where a host was away at the end, the manual asks for one more `run`."""
        (self.site.seen / "hurry").mkdir(exist_ok=True)  # a new file would count as a change to what the runs use
        for again in (False, True):
            if again and len(self.records("leased")) > len(self.records("released")):
                self.start()
            while not self.is_over():
                time.sleep(0.2)

    def _log(self):
        return [line.split() for line in (self.site.seen / "log").read_text().split("\n")[:-1]]

    def starts(self):
        began = (words[1:] for words in self._log() if words[0] == "began")
        return [Start(token, run, float(at), tuple(hosts)) for token, run, at, *hosts in began]

    def completed(self):
        return {words[1] for words in self._log() if words[0] == "done"}

    def under_way(self, table):
        """The starts that are at work now, each with its process."""
        working = {process.token: process for process in table.values()}
        return [(start, working[start.token]) for start in self.starts() if start.token in working]

    def records(self, kind):
        found = []
        for line in self.journal.read_bytes().split(b"\n") if self.journal.exists() else ():
            with contextlib.suppress(ValueError):
                found.append(json.loads(line.rpartition(b"\0")[2]))
        return [record for record in found if record["is"] == kind]

    def results(self):
        return [record for record in self.records("ended") if not record.get("again")]

    def finished(self):
        return frozenset(record["id"] for record in self.results())

    def keep_evidence(self, folder):
        shutil.rmtree(folder, ignore_errors=True)
        places = {"results": self.bench.results, "shared": self.site.seen}
        for name, path in (places | {f"disk-{disk.name}": disk for disk in self.site.disks()}).items():
            with contextlib.suppress(OSError):
                shutil.copytree(path, folder / name, symlinks=True)
        for path in (self.said, self.bench.folder / "c.yaml"):
            shutil.copy(path, folder)

    def clear_away(self):
        """Whatever has happened, the next trial finds the site empty."""
        if self.controller:
            self.controller.kill()
            self.controller.wait()
        self.site.clear()
        for _ in range(3):  # a run that was just starting has yet to give its processes their names
            processes.send([pid for pid, each in self.site.processes().items() if each.is_of_campaign], signal.SIGKILL)
            time.sleep(0.1)
        for path in (self.bench.results, *(path for disk in self.site.disks() for path in disk.iterdir())):
            shutil.rmtree(path, ignore_errors=True)
        if self.controller:
            self.reap_orphans()  # a lab cannot go down while a process of its own is a zombie
