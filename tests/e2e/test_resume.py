"""What a second `run` reuses, redoes and says."""

import json
import logging
import os
import shutil
import socket
import subprocess
import time

import pytest
from support.busy_host import without_busy_warning

import benchyard

SWEEP = "params: {n: [1, 2]}\nrun: echo ${{ n }} >> log; echo x=${{ n }}0\n"
FLAKY = "params: {n: [1, 2]}\nrun: echo ${{ n }} >> log; test ${{ n }} = 1 -o -e fixed\n"
PIPELINE = """
    tasks:
      build: {params: {n: [1, 2]}, run: 'echo build${{ n }} >> log'}
      use: {params: {n: [1, 2]}, needs: [build], run: 'echo use${{ n }} >> log', repeat: 2}
"""


@pytest.fixture
def again(bench, caplog):
    """Run, and return what that made and what it said."""
    caplog.set_level(logging.INFO, "benchyard")

    def run(text=None, **options):
        before = len(bench.lines())
        caplog.clear()
        bench.run(text, **options)
        return sorted(bench.lines()[before:]), "\n".join(without_busy_warning(caplog.messages))

    return run


def test_only_new_points_and_repeats_run(bench, again):
    assert again(SWEEP) == (["1", "2"], "c: 2 runs to make.")
    first = bench.rows()
    made, said = again("# a comment\ntimeout: 1h\nretries: 2\n" + SWEEP.replace("1, 2", "2, 1"))
    assert made == [] and "reused 2 results, " in said and "nothing to run" in said
    made, said = again(SWEEP.replace("1, 2", "1, 2, 3"))
    assert made == ["3"] and said.endswith("old; 1 to run.") and "Changed" not in said
    assert again(repeat=2)[0] == ["1", "2", "3"]
    assert again(SWEEP)[0] == [] and bench.rows() == first


def test_the_age_of_reused_results_is_given(again, monkeypatch):
    again(SWEEP)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3 * 86400)
    assert again()[1] == "c: 2 runs; reused 2 results, 3 days old; nothing to run."


def test_a_change_is_named_and_older_results_are_kept_but_never_mixed_in(bench, again):
    bench.write("one", "data")
    again(SWEEP + "inputs: [data]")
    first = bench.rows()
    made, said = again(SWEEP + "inputs: [data]\nenv: {A: b}")
    assert made == ["1", "2"] and "Changed since the last run: `env`." in said
    bench.write("two", "data")
    made, said = again()
    assert made == ["1", "2"] and "Changed since the last run: the input `data`." in said
    assert len(bench.rows()) == 2
    bench.write("one", "data")
    assert again(SWEEP + "inputs: [data]")[0] == [] and bench.rows() == first


def test_changed_rules_apply_to_stored_output_without_running(bench, again):
    again(SWEEP)
    times = [row["metrics"]["wall_s"] for row in bench.rows()]
    made, said = again(SWEEP + "fail_patterns: [x=20]\nmetrics: {x: 'x=(\\d+)'}")
    assert made == [] and "stored output of 2 runs" in said
    assert [(row["cause"], row["metrics"].get("x")) for row in bench.rows()] == [(None, 10), ("pattern", None)]
    assert again(SWEEP + "metrics: {y: 'x=(\\d+)'}")[0] == []
    assert [(row["metrics"]["y"], "x" in row["metrics"]) for row in bench.rows()] == [(10, False), (20, False)]
    assert [(row["attempts"], row["metrics"]["wall_s"]) for row in bench.rows()] == [(1, wall_s) for wall_s in times]
    shutil.rmtree(bench.results / bench.rows()[0]["dir"])
    made, said = again(SWEEP + "metrics: {z: 'x=(\\d+)'}")
    assert made == ["1"] and "output is gone: 1 run to redo" in said


def test_mending_a_rule_lets_the_runs_that_were_blocked_go_on(bench, again):
    text = "tasks:\n  a: {run: echo fine, pass_patterns: [PATTERN]}\n  b: {needs: [a], run: echo b >> log}"
    assert again(text)[0] == []
    assert again(text.replace("PATTERN", "fine"))[0] == ["b"]
    assert [(row["status"], row["attempts"]) for row in bench.rows()] == [("passed", 1)] * 2


def test_a_failure_stands_until_it_is_retried(bench, again):
    again(FLAKY)
    bench.write("", "fixed")
    made, said = again()
    assert made == [] and "1 failed; --retry-failed tries them again" in said
    assert again(retry_failed=True)[0] == ["2"]
    assert [(row["status"], row["attempts"]) for row in bench.rows()] == [("passed", 1), ("passed", 2)]


def test_where_narrows_the_work_and_set_the_definition(bench, again):
    assert again(SWEEP, where="n == 2")[0] == ["2"]
    assert [row["status"] for row in bench.rows()] == ["pending", "passed"]
    assert again(set={"n": [2, 5]})[0] == ["5"]
    assert [row["params"]["n"] for row in bench.rows()] == [2, 5]
    assert again()[0] == ["1"]
    assert again(fresh=True, where="n == 1")[0] == ["1"]
    assert [(row["status"], row["attempts"]) for row in bench.rows()] == [("passed", 1)] * 2


def test_rerun_redoes_one_run_and_what_needs_it(bench, again):
    again(PIPELINE)
    build, _, use, *_ = (row["id"] for row in bench.rows())
    assert again(rerun=use[:8])[0] == ["use1"]
    assert again(rerun=build)[0] == ["build1", "use1", "use1"]
    assert again(rerun=[build, use])[0] == ["build1", "use1", "use1"]
    assert again()[0] == []
    with pytest.raises(benchyard.InputError, match="is the id of no current run or failure group"):
        again(rerun="g000000")


def test_a_needed_folder_that_has_gone_is_made_again(bench, again):
    again(PIPELINE, task="build")
    shutil.rmtree(bench.results / bench.rows()[0]["dir"])
    assert again(where="n == 1")[0] == ["build1", "use1", "use1"]


def test_a_tag_keeps_the_results_as_they_stood(bench, again):
    then = bench.run(SWEEP, tag="v1")
    assert again(SWEEP + "metrics: {x: 'x=(\\d+)'}", fresh=True, tag="v2") == (["1", "2"], "c: 2 runs to make.")
    assert bench.rows("results/c@v1") == bench.rows("c.yaml@v1") == then != bench.rows("results/c@v2") == bench.rows()
    with pytest.raises(benchyard.InputError, match='unknown tag "v3"'):
        bench.rows("results/c@v3")


def test_a_moved_results_folder_is_complete_and_resumes(bench, again):
    rows = bench.run(FLAKY)
    moved = bench.results.rename(bench.folder / "moved@home")
    (bench.folder / "c.yaml").unlink()
    assert bench.rows(moved) == rows
    assert [link.is_dir() for link in (moved / "failed").iterdir()] == [True]
    assert again(FLAKY.replace("1, 2", "1, 2, 3"), output=moved)[0] == ["3"]


def test_the_commit_and_the_campaign_as_it_was_run_are_kept(bench):
    def git(*words):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def state(text):
        bench.run(text)
        status = benchyard.open_results("c.yaml").status()
        kept = bench.results / "definitions" / bench.journal("opened")[-1]["definition"] / "c.yaml"
        assert kept.read_text() == text and status["version"] == benchyard.__version__
        return status["git_commit"], status["git_dirty"]

    assert state(SWEEP) == (None, None)
    git("init")
    git("add", "c.yaml")
    git("commit", "-m", "first")
    assert state(SWEEP) == (git("rev-parse", "HEAD"), False)
    assert state(SWEEP + "# edited\n") == (git("rev-parse", "HEAD"), True)


def test_facts_commands_and_only_allowed_variables_are_recorded(bench):
    bench.write("""
        params: {n: [7]}
        env: {SIZE: '${{ n }}'}
        secrets: [MY_TOKEN]
        activate: export OMP_PLACES=cores FROM_MODULE=$OTHER-too
        run: echo ${{ n }} $MY_TOKEN
    """)
    hidden = {"MY_TOKEN": "hidden-one", "OTHER": "hidden-two", "NCCL_AUTH_KEY": "hidden-three"}
    bench.cli("run", env=os.environ | hidden | {"OMP_NUM_THREADS": "3"})
    facts = benchyard.open_results("c.yaml").status()["hosts"][socket.gethostname()]
    assert (facts["kernel"], facts["environment"]["OMP_NUM_THREADS"]) == (os.uname().release, "3")
    (ended,) = bench.journal("ended")
    assert (ended["command"], ended["env"]) == ("echo 7 $MY_TOKEN", {"SIZE": "7", "OMP_PLACES": "cores"})
    assert [path for path in bench.results.rglob("*") if path.is_file() and b"hidden-" in path.read_bytes()] == []
    assert json.loads((bench.results / "benchyard.json").read_text()) == {"format": 1}
