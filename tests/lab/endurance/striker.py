"""One process with a lab of its own, which strikes campaign after campaign on one site."""

import contextlib
import ctypes
import itertools
import os
import random
import subprocess
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from support.bench import Bench

from endurance import invariants
from endurance.dials import build_shim
from endurance.errors import BrokenError, NoTargetError
from endurance.faults import Aim, kinds_for
from endurance.sites import SITES, small_disk
from endurance.tally import Tally
from endurance.trial import Trial

_CLONE_NEWNS = 0x20000
_PR_SET_CHILD_SUBREAPER = 36
# A run fails, as it should, once it has lost six attempts. A build that runs alone would soon be struck that often.
# One more fault may cost three: a full disk counts for two, and may end the agent too.
_MOST_LOSSES = 2
_MOST_FRUITLESS_CAMPAIGNS = 3


def _isolate():
    """Our mounts are seen by nobody else, and whatever the campaigns start here stays our descendant."""
    libc = ctypes.CDLL(None)
    assert not libc.unshare(_CLONE_NEWNS) and not libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), "run it as root"
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    if os.getpid() == 1:  # of a namespace of its own
        subprocess.run(["mount", "-t", "proc", "proc", "/proc"], check=True)


@contextlib.contextmanager
def _opened(site_name):
    """A site, for a process that does nothing else."""
    _isolate()
    with contextlib.ExitStack() as undo:
        scratch = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix=f"endurance-{site_name}-")))
        bench = Bench(scratch / "campaign")
        undo.callback(subprocess.run, ["umount", "-l", small_disk(bench.results.parent)])
        site = SITES[site_name](bench, undo)
        build_shim(site.seen / "shim.so")
        yield site


class Striker:
    """Strikes campaigns on one site until its share of the faults has struck, or the event `stop` is set."""

    def __init__(self, site_name, number, lab_count, fault_count, options, stop):
        self.name = f"{site_name}-{number + 1}"
        self.site_name = site_name
        self._number = number
        self._lab_count = lab_count
        self._faults_left = fault_count
        self._options = options
        self._stop = stop
        self._rng = random.Random(f"{options.seed} {self.name}")
        self._kinds = {}
        self._due_kinds = []

    def tallies(self):
        """One for each campaign, as it ends."""
        options = self._options
        with _opened(self.site_name) as site:
            self._kinds = kinds_for(site)
            if options.kinds:
                self._kinds = {name: kind for name, kind in self._kinds.items() if name in options.kinds}
            assert self._kinds, f"the kinds of fault on {self.site_name} are {', '.join(kinds_for(site))}"
            fruitless = 0
            for number, way in enumerate(self._ways(site), 1):
                if self._faults_left <= 0 or self._stop.is_set():
                    return
                assert fruitless < _MOST_FRUITLESS_CAMPAIGNS, f"no fault takes effect on {self.name}"
                tally = self._run_trial(site, way, f"{self.name}.{number}-{way.name.replace(' ', '-')}")
                fruitless = 0 if tally.struck.total() else fruitless + 1
                yield tally

    def _ways(self, site):
        """The strikers of a site begin at different ways, so that all are soon covered."""
        ways = [way for way in site.ways if not self._options.ways or way.name in self._options.ways]
        assert ways, f"the campaigns on {self.site_name} are {', '.join(way.name for way in site.ways)}"
        if self._options.brief:
            ways = [way.shortened() for way in ways]
        first = self._number * len(ways) // self._lab_count
        return itertools.cycle(ways[first:] + ways[:first])

    def _run_trial(self, site, way, label):
        tally = Tally(self.site_name, label, way.features)
        trial = Trial(site, way, random.Random(f"{self._options.seed} {label}"))
        evidence = self._options.evidence / label
        try:
            self._strike_and_check(trial, tally)
        except BrokenError as error:
            trial.keep_evidence(evidence)
            tally.broken = f"{error}. See {evidence}"
        except Exception as error:
            trial.note(traceback.format_exc())
            trial.keep_evidence(evidence)
            tally.lab_error = f"{error!r}. See {evidence}"
            tally.struck = Counter()
            site.repair()
        finally:
            trial.clear_away()
        self._faults_left -= tally.struck.total()
        return tally

    def _strike_and_check(self, trial, tally):
        count = min(self._faults_left, self._options.each or trial.site.faults_in_a_campaign)
        trial.start()
        while tally.struck.total() < count:
            aim = self._aim(trial)
            if not aim:
                break
            self._strike(aim, tally)
            invariants.check_meanwhile(trial)
        trial.finish()
        invariants.check_at_the_end(trial)
        starts = trial.log().starts
        tally.runs = sum(controller.file.run_count for controller in trial.controllers.values())
        tally.restarts = len(starts) - len({start.run for start in starts})

    def _strike(self, aim, tally):
        """Every kind comes once before any comes again. One that has no target is passed over."""
        trial = aim.trial
        for _ in range(2 * len(self._kinds)):
            if not self._due_kinds:
                self._due_kinds = self._rng.sample(sorted(self._kinds), len(self._kinds))
            kind = self._due_kinds.pop()
            trial.note(f"{kind} at {aim.process.words[0]} on {aim.host}, for {aim.start}")
            try:
                has_struck = self._kinds[kind](aim)
            except NoTargetError:
                trial.note("no target")
                continue
            except BrokenError:
                tally.struck[kind] += 1
                raise
            trial.note("healed" if has_struck else "missed")
            if has_struck:
                tally.struck[kind] += 1
            else:
                tally.missed += 1
            return

    def _aim(self, trial):
        """At a run that is at work. None once the campaign is over."""
        is_brief = self._options.brief
        time.sleep(trial.rng.uniform(0, 0.5 if is_brief else 2))
        while not trial.is_over() and not self._stop.is_set():
            trial.reap_orphans()
            table = trial.site.processes()
            under_way = trial.under_way(table)
            if under_way:
                losses = trial.losses_by_run()
                if all(losses[start.run] <= _MOST_LOSSES for start in under_way):
                    return self._aim_at_one(trial, under_way, table)
            time.sleep(0.2 if is_brief else trial.site.poll_s)
        return None

    def _aim_at_one(self, trial, under_way, table):
        """Half of the faults on a run that has a server are aimed at the server's side."""
        start = trial.rng.choice(list(under_way))
        instances = [answer.instance for answer in trial.log().answers.get(start.token, ())]
        server = next((process for process in table.values() if process.instance in instances), None)
        if server and trial.rng.random() < 0.5:
            host = start.hosts[-1] if trial.way.service_has_own_host else start.hosts[0]
            return Aim(trial, start, server, host, server, table, self._options.brief)
        return Aim(trial, start, under_way[start], start.hosts[0], server, table, self._options.brief)
