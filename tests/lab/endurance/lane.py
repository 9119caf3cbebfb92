"""Campaign after campaign on one site, until enough faults have struck."""

import contextlib
import ctypes
import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from support.bench import Bench

from endurance import invariants
from endurance.dials import build_shim
from endurance.faults import Aim, kinds_for
from endurance.sites import SITES, small_disk
from endurance.trial import BrokenError, Trial

_CLONE_NEWNS, _PR_SET_CHILD_SUBREAPER = 0x20000, 36

# A run fails, as it should, once it has lost six attempts. A build that runs alone would soon be struck that often.
_MOST_STARTS = 4


@dataclass
class Tally:
    struck: Counter = field(default_factory=Counter)
    missed: int = 0
    campaigns: int = 0
    runs: int = 0
    repeated: int = 0
    broken: list = field(default_factory=list)


def _keep_to_ourselves():
    """Our mounts are seen by nobody else, and whatever the campaigns start here stays our descendant."""
    libc = ctypes.CDLL(None)
    assert not libc.unshare(_CLONE_NEWNS) and not libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), "run it as root"
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


@contextlib.contextmanager
def opened(name):
    """A site, for a process that does nothing else."""
    _keep_to_ourselves()
    with contextlib.ExitStack() as undo:
        bench = Bench(Path(undo.enter_context(tempfile.TemporaryDirectory(prefix=f"endurance-{name}-"))))
        undo.callback(subprocess.run, ["umount", "-l", small_disk(bench.results.parent)])
        site = SITES[name](bench, undo)
        build_shim(site.seen / "shim.so")
        yield site


def _deck(kinds, rng):
    """Every kind once, before any comes again."""
    while True:
        yield from rng.sample(kinds, len(kinds))


def _aim(trial, brief):
    """At a run that is at work. None once the campaign is over."""
    time.sleep(trial.rng.uniform(0, 0.5 if brief else 3))
    while not trial.is_over():
        trial.reap_orphans()
        table = trial.site.processes()
        starts = Counter(start.run for start in trial.starts())
        if under_way := [found for found in trial.under_way(table) if starts[found[0].run] < _MOST_STARTS]:
            return Aim(trial, *trial.rng.choice(under_way), table, brief)
        time.sleep(0.2 if brief else 1)
    return None


def _strike(trial, kinds, deck, tally, count, brief):
    trial.start()
    while tally.struck.total() < count and (aim := _aim(trial, brief)):
        kind = next(deck)
        trial.note(f"{kind} at {aim.start}")
        struck = kinds[kind](aim)
        trial.note("healed" if struck else "missed")
        tally.struck[kind] += struck
        tally.missed += not struck
        invariants.check_meanwhile(trial)
    trial.finish()
    invariants.check_at_the_end(trial)
    tally.runs += trial.way.runs
    tally.repeated += len(trial.starts()) - trial.way.runs


def endure(name, seed, count, only, brief, evidence, way_names=None):
    """Gives up after three campaigns in a row in which nothing struck. After Ctrl-C, those that were checked count."""
    tally, fruitless = Tally(), 0
    with contextlib.suppress(KeyboardInterrupt), opened(name) as site:
        kinds, rng = kinds_for(site), random.Random(f"{seed} {name}")
        chosen = [kind for kind in kinds if not only or kind in only]
        assert chosen, f"the kinds of fault on {name} are {', '.join(kinds)}"
        ways = [way for way in site.ways if not way_names or way.name in way_names]
        assert ways, f"the campaigns on {name} are {', '.join(way.name for way in site.ways)}"
        deck, ways = _deck(chosen, rng), itertools.cycle(rng.sample(ways, len(ways)))
        while (before := tally.struck.copy()).total() < count:
            assert fruitless < 3, f"no fault takes effect on {name}"
            tally.campaigns += 1
            way, label, outcome = next(ways), f"{name}-{seed}-{tally.campaigns}", "all held"
            way = (
                replace(way, runs=16, sleep_s=(1, 3), pairs=min(way.pairs, 1), quick=min(way.quick, 4))
                if brief
                else way
            )
            trial = Trial(site, way, random.Random(label))
            try:
                _strike(trial, kinds, deck, tally, count, brief)
            except BrokenError as error:
                trial.keep_evidence(evidence / label)
                tally.broken.append(outcome := f"{error}. See {evidence / label}")
            except KeyboardInterrupt:
                tally.struck, tally.campaigns = before, tally.campaigns - 1
                raise
            finally:
                trial.clear_away()
            fruitless = 0 if tally.struck.total() > before.total() else fruitless + 1
            print(f"{label} ({way.name}), {tally.struck.total()} faults so far: {outcome}", file=sys.stderr, flush=True)
    return tally
