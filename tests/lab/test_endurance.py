"""The fault campaign's short version on the local site, and that each of its checks can fail."""

import json
import random
import subprocess

import pytest
from endurance import invariants
from endurance.dials import build_shim
from endurance.sites import Site, Way
from endurance.trial import BrokenError, Trial
from support.lab.labs import endure


def test_the_invariants_hold_on_the_local_site():
    endure("local", "kill-controller", "kill-relay", "kill-agent", "fill-results-disk", "tear-journal", "stall-files")


def test_each_check_notices_what_it_is_there_for(bench):
    site = Site(bench, undo=None)
    site.keys = {"provider": "local"}
    build_shim(site.seen / "shim.so")
    trial = Trial(site, Way("unharmed", runs=2, sleep_s=(0, 0)), random.Random(1))
    trial.start()
    trial.finish()
    invariants.check_at_the_end(trial)

    def notices(words, path, spoil):
        whole = path.read_text()
        path.write_text(spoil(whole))
        with pytest.raises(BrokenError, match=words):
            invariants.check_at_the_end(trial)
        path.write_text(whole)

    first, second = (bench.results / row["dir"] / "stdout" for row in bench.rows())
    notices("several results", trial.journal, lambda text: text + json.dumps(trial.results()[0]) + "\n")
    notices("no result", trial.journal, lambda text: text[: text.rindex('{"is":"ended"')])
    notices("a wrong result", first, lambda _: second.read_text())
    notices("was repeated", site.seen / "log", lambda text: text * 2)
    notices("the secret is in", first, lambda text: trial.secret + text)
    notices("traceback", trial.said, lambda text: text + "Traceback")

    with subprocess.Popen(["straggler", "60"], executable="sleep") as straggler:
        with pytest.raises(BrokenError, match="straggler"):
            invariants.nothing_is_left(trial, timeout_s=0)
        straggler.kill()
    site.queue = lambda: ["4711"]
    with pytest.raises(BrokenError, match="4711"):
        invariants.nothing_is_left(trial, timeout_s=0)
