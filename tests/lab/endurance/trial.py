"""One campaign under faults, or two that share their hosts, and what the faults may have cost them."""

import contextlib
import json
import math
import os
import shutil
import signal
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from endurance import processes
from endurance.campaign_file import CampaignFile
from endurance.controller import Controller
from endurance.dials import make_dials
from endurance.errors import BrokenError
from endurance.run_log import read_log
from endurance.ways import Feature

STUCK_AFTER_S = 240


@dataclass(frozen=True)
class Excuse:
    """The starts that a fault may cost: those before `until`, on `host` if there is one, of the runs `at_risk`."""

    until: float
    host: str | None
    at_risk: Callable[[str], bool]
    loses_files: bool = False  # a checkpoint may go with the start
    loses_records: bool = False  # the journal may have forgotten the start

    def covers(self, start):
        return start.time < self.until and self.host in (None, *start.hosts) and self.at_risk(start.run)


class Trial:
    """Writes the campaigns for one way to use a site, and holds what the faults and the checks need."""

    def __init__(self, site, way, rng):
        self.site = site
        self.way = way
        self.rng = rng
        self.bench = site.bench
        self.secret = f"hush-{os.urandom(8).hex()}"
        self.messages = site.messages
        self.hosts_dials = make_dials(site.seen / "dials")
        self.own_dials = make_dials(site.scratch / "dials")
        self.excuses = []
        self.disk_freed_at = []  # when each filling of a disk ended
        self.servers_killed = 0
        self.host_returned_at = -math.inf  # by the monotonic clock
        self.searched_files = {}  # the size and time of each file that has been searched for the secret
        self._log_bytes = 0
        self._log_grew_at = time.monotonic()
        self._write_helpers()
        names = ["c", "rival"] if way.has(Feature.TWO_CAMPAIGNS) else ["c"]
        self.controllers = {name: self._write_campaign(name) for name in names}

    def _write_helpers(self):
        site = self.site
        shutil.rmtree(site.seen / "hurry", ignore_errors=True)
        self.messages.write_text("")
        shim = f"LD_PRELOAD={site.shared}/shim.so ENDURANCE_DIALS={site.shared}/dials"
        for name, text in {"log": "", "python": f'#!/bin/sh\n{shim} exec /usr/bin/python3 "$@"\n'}.items():
            (site.seen / name).write_text(text)
            (site.seen / name).chmod(0o777)
        self.bench.write("input\n", "input")
        shutil.copy(Path(__file__).with_name("server.py"), self.bench.folder)

    def _write_campaign(self, name):
        site = self.site
        file = CampaignFile(name, site, self.way, self.rng)
        self.bench.write(json.dumps(file.content, indent=1), f"{name}.yaml")
        environment = {**os.environ, **site.environment, "OMP_NUM_THREADS": "1"}
        environment["LD_PRELOAD"] = str(site.seen / "shim.so")
        environment["ENDURANCE_DIALS"] = str(site.scratch / "dials")
        if file.has_secret:
            environment["SECRET"] = self.secret
        return Controller(name, file, site, environment, self.way.has(Feature.SUBMIT))

    def note(self, text):
        with self.messages.open("a") as file:
            file.write(f"--- {time.time():.1f} {text}\n")

    def start(self):
        for controller in self.controllers.values():
            controller.start()

    def is_over(self):
        """Keeps the campaigns going meanwhile."""
        log_bytes = (self.site.seen / "log").stat().st_size
        if log_bytes != self._log_bytes:
            self._log_bytes = log_bytes
            self._log_grew_at = time.monotonic()
        # A fault may keep a controller away for minutes, so the time counts anew when one starts.
        started_at = max(controller.started_at for controller in self.controllers.values())
        if time.monotonic() - max(self._log_grew_at, started_at) > STUCK_AFTER_S:
            raise BrokenError(f"the campaign is stuck: no run has begun or ended for {STUCK_AFTER_S} s")
        are_over = [controller.is_over() for controller in self.controllers.values()]
        return all(are_over)

    def reap_orphans(self):
        processes.reap_orphans([controller.process for controller in self.controllers.values() if controller.process])

    def hurry(self):
        """From now on, runs take no time. A new file would count as a change to what they use, so it is a folder."""
        (self.site.seen / "hurry").mkdir(exist_ok=True)

    def finish(self):
        """Where a host was away at the end, the manual asks for one more `run`."""
        self.hurry()
        self._wait_until_over()
        for controller in self.controllers.values():
            if controller.holds_lease():
                controller.start()
        self._wait_until_over()

    def _wait_until_over(self):
        while not self.is_over():
            time.sleep(0.1)

    def log(self):
        return read_log(self.site.seen / "log")

    def under_way(self, table):
        """The starts that are at work now, each with its process."""
        working = {process.token: process for process in table.values()}
        return {start: working[start.token] for start in self.log().starts if start.token in working}

    def finished(self):
        """The runs that have a result."""
        return {record["id"] for controller in self.controllers.values() for record in controller.verdicts()}

    def losses(self):
        """The records of lost attempts."""
        ended = [record for controller in self.controllers.values() for record in controller.records("ended")]
        return [record for record in ended if record.get("cause") == "lost"]

    def losses_by_run(self):
        """A failure on a full disk counts for two. The journal may lag, so each start but the last counts too."""
        by_starts = Counter(start.run for start in self.log().starts)
        by_starts.subtract(set(by_starts))
        records = [record for controller in self.controllers.values() for record in controller.records("losses")]
        return by_starts | Counter({record["id"]: record.get("count", 0) for record in records})

    def keep_evidence(self, folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        places = {"results": self.bench.results.parent, "shared": self.site.seen}
        places |= {f"disk-{disk.name}": disk for disk in self.site.disks()}
        for name, path in places.items():
            with contextlib.suppress(OSError):
                shutil.copytree(path, folder / name, symlinks=True)
        for path in (self.messages, *self.bench.folder.glob("*.yaml")):
            shutil.copy(path, folder)
        table = self.site.processes().values()
        lines = [f"{process.pid} {process.parent} {' '.join(process.words)[:300]!r}\n" for process in table]
        (folder / "processes").write_text("".join(lines))

    def clear_away(self):
        """Whatever has happened, the next trial finds the site empty."""
        for controller in self.controllers.values():
            if controller.process:
                controller.process.kill()
                controller.process.wait()
        self.site.clear()
        # A run that was just starting has yet to give its processes their names, so look until none is found.
        while left := [pid for pid, process in self.site.processes().items() if process.is_of_campaign]:
            processes.send(left, signal.SIGKILL)
            time.sleep(0.1)
        for disk in (self.bench.results.parent, *self.site.disks()):
            for path in disk.iterdir():
                shutil.rmtree(path, ignore_errors=True)
        self.reap_orphans()
