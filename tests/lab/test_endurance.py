"""The fault campaign's short version on the local site, and that each of its checks can fail."""

import contextlib
import json
import random
import subprocess

import pytest
from endurance import invariants
from endurance.dials import build_shim
from endurance.errors import BrokenError
from endurance.sites import Site
from endurance.trial import Excuse, Trial
from endurance.ways import Feature, Way
from support.lab.labs import endure


def unharmed(bench, runs, *features):
    """A campaign that has ended with no fault, and of which all holds."""
    site = Site(bench, undo=None)
    site.keys = {"provider": "local"}
    build_shim(site.seen / "shim.so")
    trial = Trial(site, Way("unharmed", features, runs=runs, pause_s=(0, 0)), random.Random(1))
    trial.start()
    trial.finish()
    invariants.check_at_the_end(trial)
    return trial


def notices(trial, words, path, spoil):
    whole = path.read_text()
    path.write_text(spoil(whole))
    with pytest.raises(BrokenError, match=words):
        invariants.check_at_the_end(trial)
    path.write_text(whole)


@contextlib.contextmanager
def running(*words):
    """A process that has this command line."""
    with subprocess.Popen(words, executable="yes", stdout=subprocess.PIPE) as process:
        try:
            process.stdout.read(1)
            yield
        finally:
            process.kill()


def test_the_invariants_hold_on_the_local_site():
    kinds = ["kill-controller", "kill-relay", "kill-agent", "fill-results-disk", "tear-journal", "stall-files"]
    endure("local", *kinds, way="service")


def test_each_check_notices_what_it_is_there_for(bench):
    trial = unharmed(bench, 2, Feature.CHECKPOINTS, Feature.TWO_CAMPAIGNS)
    controller = trial.controllers["c"]
    journal = controller.journal
    log = trial.site.seen / "log"
    failed, _, first, second = bench.rows()
    output = bench.results / first["dir"] / "stdout"
    start = trial.log().starts[0]

    notices(
        trial, "several results", journal, lambda text: text + json.dumps(controller.verdicts()[0], separators=",:")
    )
    notices(trial, "no result", journal, lambda text: text[: text.rindex('{"is":"ended"')])
    verdict = f'"status":"failed","cause":"{failed["cause"]}"'
    notices(trial, "a wrong verdict", journal, lambda text: text.replace(verdict, '"status":"passed"'))
    notices(trial, "a wrong verdict", journal, lambda text: text.replace('"status":"passed"', verdict))
    notices(trial, "a wrong result", output, lambda _: bench.output(second))
    notices(trial, "was repeated", log, lambda text: text * 2)
    notices(trial, "is in no row", log, lambda text: text + "began 1 c 0123456789abcdef 1 host\n")
    notices(trial, "overlap", log, lambda text: text + f"done {start.token} inf\n")
    notices(trial, "the secret is in", output, lambda text: trial.secret + text)
    notices(trial, "traceback", trial.messages, lambda text: text + "Traceback")
    trial.excuses.append(Excuse(start.time + 1, None, lambda run: True))
    notices(trial, "checkpoint .* was lost", log, lambda text: text + f"began 1 c {start.run} 1 host\ncarried 1 1\n")

    with running("straggler"):
        for check in (invariants.nothing_is_left, invariants.no_command_is_left):
            with pytest.raises(BrokenError, match="straggler"):
                check(trial, timeout_s=0)
    trial.site.queue = lambda: ["4711"]
    with pytest.raises(BrokenError, match="4711"):
        invariants.nothing_is_left(trial, timeout_s=0)


def test_a_wrong_instance_and_a_server_that_is_left_are_noticed(bench):
    trial = unharmed(bench, 8, Feature.SERVICE)
    log = trial.site.seen / "log"
    first, *_, last = (answers[0].instance for answers in trial.log().answers.values())

    notices(trial, "the wrong instance", log, lambda text: text.replace("label0", "label1"))
    notices(trial, "the wrong instance", log, lambda text: text.replace(first, last, 1))
    notices(trial, "served two rounds", log, lambda text: text.replace(first, last))
    notices(trial, "another server", log, lambda text: text + f"overlap {first}\n")
    with running("python3", "--", "server.py", "label0", "1", "log"):
        for check in (invariants.no_server_is_left, invariants.no_command_is_left, invariants.nothing_is_left):
            with pytest.raises(BrokenError, match=r"server\.py"):
                check(trial, timeout_s=0)


def test_a_search_s_wrong_winner_and_a_point_too_many_or_too_few_are_noticed(bench):
    trial = unharmed(bench, 5, Feature.SEARCH)
    rows = bench.rows()
    follower = next(row for row in rows if row["task"] == "install")
    tried = next(row for row in rows if row["task"] == "tune" and row["repeat"] == 1)
    final = next(row for row in rows if row["repeat"] > 1)
    best_in_the_search = min(row["params"]["x"] for row in rows if row["repeat"] > 1)

    notices(trial, "the winner is", bench.results / follower["dir"] / "winner", lambda _: str(best_in_the_search))
    for words, spoilt in [
        ("tried 5 points in 6 runs", [*rows, tried]),
        ("tried 4 points", [row for row in rows if row is not tried]),
        ("the finalists are", [row for row in rows if row is not final]),
    ]:
        with pytest.raises(BrokenError, match=words):
            invariants.the_search_keeps_its_budget_and_finds_its_winner(trial, trial.controllers["c"], spoilt)
