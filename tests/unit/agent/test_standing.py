"""What jobs make of standing orders: which attempts are due, and how an attempt is judged."""

import pytest

from benchyard.agent.batch import pattern_check
from benchyard.agent.protocol.attempt_links import AttemptLinks
from benchyard.agent.rules.standing import due_attempts, need_digest


def run(run_id, needs=(), retries=0, losses=5, is_queued=False, **keys):
    order = {"id": run_id, "n": 1, "dir": f"runs/{run_id}.1", "run": "first", **keys}
    return {"order": order, "is_queued": is_queued, "first": 1, "retries": retries, "losses": losses, "needs": needs}


def fan_in(any_will_do):
    members = [{"id": "old", "n": 4, "dir": "runs/old.4"}, {"id": "a"}, {"id": "b"}]
    need = {"task": "test", "any": any_will_do, "runs": members}
    return {"needs": [need], "runs": [run("a", retries=1), run("b"), run("merge", needs=[0])]}


def due(orders, **verdicts_by_run):
    attempts = {(run_id, n): verdict for run_id, own in verdicts_by_run.items() for n, verdict in enumerate(own, 1)}
    return due_attempts(orders, attempts)


def keys_of(found):
    return [(attempt.standing["order"]["id"], attempt.n) for attempt in found]


@pytest.mark.parametrize(
    ("standing", "past", "next_n"),
    [
        (run("a"), [], 1),
        (run("a", is_queued=True), [], None),
        (run("a", is_queued=True), ["lost"], 2),
        (run("a"), [None], None),
        (run("a"), ["failed"], None),
        (run("a", retries=1), ["lost", "failed", "lost"], 4),
        (run("a", retries=1), ["failed", "failed"], None),
        (run("a", retries=1), ["final"], None),
        (run("a", retries=1), ["unknown"], None),
        (run("a", losses=1), ["lost", "lost"], None),
        (run("a", losses=1, checkpoint=True), ["lost", "lost"], 3),
        (run("a") | {"later": [{}]}, ["lost", "lost"], None),
    ],
)
def test_failures_and_losses_have_a_budget_each(standing, past, next_n):
    assert keys_of(due({"needs": [], "runs": [standing]}, a=past)) == ([("a", next_n)] if next_n else [])


def test_first_attempts_come_before_retries_and_a_need_waits_for_all_its_runs():
    assert keys_of(due(fan_in(True), a=["failed"])) == [("b", 1), ("a", 2)]
    assert keys_of(due(fan_in(True), a=["passed"], b=[None])) == []


def test_a_dependent_gets_the_folders_of_the_attempts_that_passed():
    (merge,) = due(fan_in(False), a=["failed", "passed"], b=["passed"])
    assert merge.order()["needs"] == {"test": ["runs/old.4", "runs/a.2", "runs/b.1"]}
    assert merge.basis() == [need_digest([("old", 4), ("a", 2), ("b", 1)])]


def test_a_failure_stops_needs_but_not_needs_any():
    assert due(fan_in(False), a=["passed"], b=["failed"]) == []
    (merge,) = due(fan_in(True), a=["passed"], b=["failed"])
    assert merge.order()["needs"] == {"test": ["runs/old.4", "runs/a.1"]}


def test_in_steps_a_run_also_waits_for_those_that_it_does_not_need():
    runs = [run(name, tracking={"depth": 0}) for name in "ab"] + [run("after", needs=[0], tracking={"depth": 1})]
    orders = {"needs": [{"task": "build", "any": False, "runs": [{"id": "a"}]}], "runs": runs}
    assert keys_of(due(orders, a=["passed"], b=[None])) == [("after", 1)]
    orders["in_steps"] = True
    assert due(orders, a=["passed"], b=[None]) == []
    assert keys_of(due(orders, a=["passed"], b=["failed"])) == [("after", 1)]


def test_a_later_attempt_has_its_own_command_and_a_checkpoint_keeps_its_folder():
    runs = [run("a") | {"later": [{"run": "second"}]}, run("b", checkpoint=True)]
    plain, checkpoint = (attempt.order() for attempt in due({"needs": [], "runs": runs}, a=["lost"], b=["lost"]))
    assert (plain["n"], plain["dir"], plain["run"]) == (2, "runs/a.2", "second")
    assert (checkpoint["n"], checkpoint["dir"], checkpoint["earlier_logs"]) == (2, "runs/b.1", "attempt-1")


def test_an_attempt_has_one_owner_whose_verdict_stands_above_a_guess(tmp_path):
    (tmp_path / "attempts").mkdir()
    links = AttemptLinks(str(tmp_path))
    assert [links.take("a", 1, owner) for owner in ("us", "them", "us")] == [True, False, True]
    assert links.unfinished() == {("a", 1): "us"}
    links.end("a", 1, "lost")
    links.end("a", 1, "passed")
    assert links.read() == {("a", 1): "passed"}


@pytest.mark.parametrize(
    ("printed", "causes", "checkpoint", "verdict"),
    [
        (b"\x1b[32mOK\x1b[0m\r\n", [], False, "passed"),
        (b"OK\n", ["exit"], False, "failed"),
        (b"OK\n", ["lost"], False, "lost"),
        (b"not OK\n", [], False, "failed"),
        (b"OK\n\xff ERROR", [], False, "failed"),
        (b"ERROR\n", ["exit"], True, "final"),
        (b"nothing\n", [], True, "passed"),
        (b"a" * 60 + b"!\n", [], False, "unknown"),
    ],
)
def test_a_job_judges_by_the_exit_code_and_the_patterns(tmp_path, printed, causes, checkpoint, verdict):
    (tmp_path / "run" / "attempt-1").mkdir(parents=True)
    (tmp_path / "run" / "attempt-1" / "stdout").write_text("OK\n")
    (tmp_path / "run" / "stderr.1").write_bytes(printed)
    tracking = {"pass_patterns": ["^OK$"], "fail_patterns": ["ERROR", "^(a+)+$"]}
    order = {"dir": "run", "checkpoint": checkpoint, "tracking": tracking}
    assert pattern_check.judge(order, causes, str(tmp_path), limit_s=0.2) == verdict
