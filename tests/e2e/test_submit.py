"""Campaigns that go on with no controller, tried on the fake LSF."""

import re
from collections import Counter

import pytest
from support.bench import finish, until_started, wait_for

import benchyard

pytestmark = pytest.mark.slow
LOGIN = "login: login, root: ROOT"
BUILD_TEST_MERGE = """
    tasks:
      build: {run: 'echo build >>SHARED/log; echo model >${{ run.dir }}/made'}
      test:
        needs: build
        params: {n: [1, 2, 3]}
        retries: 1
        run: echo ${{ n }} >>SHARED/log; cat ${{ needs.build.dir }}/made; [ ${{ n }}${{ run.attempt }} != 21 ]
      merge: {needs: test, run: 'echo merge >>SHARED/log; set -- ${{ needs.test.dirs }}; cat "$1/stdout"; echo $#'}
"""
ALL_ONCE = Counter(["build", "1", "2", "2", "3", "merge"])


def submit(farm, *arguments, status=0):
    """No job starts before `run` has left. Returns its messages."""
    farm.lsf.configure(paused=True)
    said = farm.run("--submit", *arguments, status=status)[1]
    farm.lsf.configure(paused=False)
    return said


def drain(farm):
    wait_for(lambda: not farm.queue(), 60)


def collect(farm, status=0):
    """The next `run`, which must submit nothing."""
    drain(farm)
    jobs = len(farm.lsf.jobs())
    rows, said = farm.run(status=status)
    assert len(farm.lsf.jobs()) == jobs, said
    return rows


def endings(rows):
    return [(row["task"], row["status"], row["cause"], row["attempts"]) for row in rows]


def most_at_once(lines):
    return max(lines[:at].count("+") - lines[:at].count("-") for at in range(len(lines) + 1))


def test_an_ordinary_run_that_loses_its_controller_goes_on(farm, bench):
    farm.lsf.configure(paused=True)
    farm.describe(LOGIN)
    farm.write(BUILD_TEST_MERGE)
    controller = farm.start()
    wait_for(
        lambda: farm.lsf.jobs() and any(record.get("standby", {}).get("depth") == 2 for record in submitted(bench))
    )
    wait_for(lambda: len(farm.lsf.calls("bsub")) == len(submitted(bench)))
    controller.kill()
    controller.communicate()
    farm.lsf.configure(paused=False)
    rows = collect(farm)
    assert Counter(farm.lines()) == ALL_ONCE
    assert [row["attempts"] for row in rows] == [1, 1, 2, 1, 1]
    assert bench.output(rows[-1]) == "model\n3\n"
    assert not list(farm.shared.glob("root/*/*/runs/*/*"))


def submitted(bench):
    return bench.journal("submitted")


def test_jobs_judge_patterns_use_up_retries_and_leave_the_dependents_of_a_failure(farm, bench):
    farm.write(
        """
        run: 'true'
        tasks:
          test:
            params: {word: [PASS, ERROR, silent]}
            retries: 2
            pass_patterns: ['^PASS$']
            fail_patterns: [ERROR]
            run: echo ${{ word }} >>SHARED/log; printf '\\033[32m%s\\033[0m\\r\\n' ${{ word }}
          strict: {needs: test, run: 'echo strict >>SHARED/log'}
          after: {needs: strict, run: 'echo after >>SHARED/log'}
          lenient: {needs_any: test, run: 'basename ${{ needs.test.dirs }}'}
        """
    )
    submit(farm)
    rows = collect(farm, status=1)
    assert Counter(farm.lines()) == {"PASS": 1, "ERROR": 3, "silent": 3}
    assert sorted(endings(rows)) == [
        ("after", "skipped", "dependency", 0),
        ("lenient", "passed", None, 1),
        ("strict", "skipped", "dependency", 0),
        *[("test", "failed", "pattern", 3)] * 2,
        ("test", "passed", None, 1),
    ]
    (lenient,) = (row for row in rows if row["task"] == "lenient")
    assert re.fullmatch(r"word-PASS_\w+\.1\n", bench.output(lenient))


def test_results_that_rest_on_a_verdict_which_the_controller_overturns_do_not_stand(farm, bench):
    farm.write(
        r"""
        tasks:
          test: {params: {n: ['7', none]}, run: 'echo speed ${{ n }}', metrics: {speed: 'speed (\d+)'}}
          strict: {needs: test, run: 'echo strict >>SHARED/log'}
          lenient: {needs_any: test, run: 'set -- ${{ needs.test.dirs }}; echo $# | tee -a SHARED/log'}
        """
    )
    submit(farm)
    drain(farm)
    assert sorted(farm.lines()) == ["2", "strict"]
    rows = {row["task"]: row for row in farm.run(status=1)[0]}
    assert endings([rows["test"], rows["strict"], rows["lenient"]]) == [
        ("test", "failed", "metric", 1),
        ("strict", "skipped", "dependency", 0),
        ("lenient", "passed", None, 1),
    ]
    assert bench.output(rows["lenient"]) == "1\n"
    assert not list(bench.results.glob("runs/strict/*"))


@pytest.mark.parametrize("site", ["", f"pack: true, {LOGIN}"])
def test_a_checkpoint_goes_on_after_a_preemption_a_wall_time_and_a_hard_kill(farm, bench, shorten_waits, site):
    shorten_waits(2)
    farm.describe(site)
    farm.write(
        """
        tasks:
          long:
            checkpoint: true
            pass_patterns: [done]
            run: |
              echo $LSB_JOBID >SHARED/job
              cd ${{ run.dir }}; sleep 0.05; echo ${{ run.attempt }} | tee -a steps SHARED/log
              [ $(wc -l <steps) = 4 ] || sleep 305; echo done
          then: {needs: long, run: 'cat ${{ needs.long.dir }}/steps'}
        """
    )
    submit(farm)

    def crash(_):
        farm.lsf.crash("node1")
        farm.lsf.revive("node1")

    for count, fault in enumerate([farm.lsf.preempt, lambda job: farm.lsf.kill(job, "TERM_RUNLIMIT"), crash], 1):
        wait_for(lambda count=count: len(farm.lines()) == count)
        fault(farm.lines("job")[0])  # a spare job may be running beside it
    rows = collect(farm)
    assert endings(rows) == [("long", "passed", None, 4), ("then", "passed", None, 1)]
    assert bench.output(rows[1]) == "1\n2\n3\n4\n"
    assert bench.output(rows[0], "attempt-2/stdout") == "2\n"
    assert [record.get("cause") for record in bench.journal("ended")] == ["lost", "lost", "lost", None, None]
    assert not bench.journal("losses")


def test_a_job_that_starts_early_as_one_before_it_was_cancelled_leaves_a_running_attempt_alone(farm):
    farm.describe("spare_rounds: 2")
    farm.write("{checkpoint: true, run: 'echo >>SHARED/log; until [ -e SHARED/go ]; do sleep 0.05; done'}")
    submit(farm)
    wait_for(farm.lines)
    farm.lsf.run("bkill", farm.lsf.jobs("PEND")[0].id)
    wait_for(lambda: farm.lsf.jobs("DONE") or len(farm.lines()) > 1)
    farm.sh(f"touch {farm.shared}/go")
    drain(farm)
    assert len(farm.lines()) == 1


@pytest.mark.parametrize(
    ("site", "arguments"),
    [("max_jobs: 2, array_limit: 2", []), ("pack: true, slots: 3", ["-j", 2])],
)
def test_max_jobs_and_j_hold_with_no_controller(farm, shorten_waits, site, arguments):
    shorten_waits(1)
    farm.describe(site)
    farm.write(
        """
        run: echo + >>SHARED/log; WAIT; sleep 0.4; echo - >>SHARED/log
        tasks: {first: {repeat: 3}, other: {resources: {memory: 1M}}, then: {needs: first, repeat: 3}}
        """.replace("WAIT", until_started(2, "SHARED/log"))
    )
    submit(farm, *arguments)
    assert len(collect(farm)) == farm.lines().count("+") == 7
    assert most_at_once(farm.lines()) == 2


def test_what_does_not_fit_in_the_queue_is_named_and_left_to_the_next_run(farm):
    farm.lsf.configure(pending_cap=3)
    farm.write(BUILD_TEST_MERGE)
    said = submit(farm, status=3)
    assert re.search(r"not everything was submitted.*\n +4 runs on here: .*Pending job threshold", said)
    drain(farm)
    farm.lsf.configure(pending_cap=None)
    farm.run()
    assert Counter(farm.lines()) == ALL_ONCE


def test_what_needs_a_controller_is_named_and_the_rest_is_submitted(farm, bench):
    farm.write(
        """
        run: 'true'
        tasks:
          noisy: {repeat: {min: 2, max: 3, precision: 50%}}
          near: {site: local}
          far: {needs: near}
          further: {needs: far}
        """
    )
    said = submit(farm, status=3)
    assert "Adaptive repeats need a controller: noisy" in said
    assert '1 run of near: the site "local" has no scheduler.' in said
    assert "1 run of far: it needs near on another site" in said
    assert "1 run of further: it needs far." in said
    drain(farm)
    rows = benchyard.open_results(bench.results).refresh().rows()
    assert [row["task"] for row in rows if row["status"] != "pending"] == ["noisy", "noisy"]


def test_secrets_reach_submitted_runs_but_their_dependents_wait_for_a_controller(farm, bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-hush")
    farm.write(
        """
        secrets: [TOKEN]
        tasks:
          first: {run: 'echo $TOKEN >${{ run.dir }}/file'}
          then: {needs: first, run: 'test "$(cat ${{ needs.first.dir }}/file)" = "$TOKEN"'}
        """
    )
    assert "only a controller can put masked secrets back" in submit(farm, status=3)
    drain(farm)
    assert not [path for path in bench.results.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
    assert {row["status"] for row in farm.run()[0]} == {"passed"}


def has_logged_a_run_under_way(farm):
    """A job writes its log a moment after it has started a run."""
    texts = [log.read_text() for log in farm.shared.glob("root/*/*/work/leases/*/logs/*")]
    return any(text.count('"is":"began"') > text.count('"is":"ended"') for text in texts)


def test_refresh_collects_and_starts_nothing_and_cancel_keeps_what_has_finished(farm, bench):
    farm.describe(LOGIN)
    farm.write(BUILD_TEST_MERGE.replace("echo merge >>SHARED/log;", "echo merge >>SHARED/log; sleep 305;"))
    benchyard.load("c.yaml").run(site="here", submit=True)
    assert "c: submitted, and goes on by itself" in bench.cli("status").stdout
    wait_for(lambda: "merge" in farm.lines() and has_logged_a_run_under_way(farm))
    calls = len(farm.lsf.calls("bsub", "bkill"))
    shown = bench.cli("status", "--refresh").stdout
    assert "submitted, and goes on by itself" in shown
    assert "4 passed, 1 running" in shown
    assert "so far" in shown and "still running" in shown
    assert "last heard" not in shown and "may have" not in shown
    assert "When last heard of: 4 passed, 1 running" in bench.cli("status").stdout
    assert bench.output(bench.rows()[2]) == "model\n"
    farm.lsf.configure(down=True)
    assert "does not answer" in bench.cli("status", "--refresh", status=3).stderr
    farm.lsf.configure(down=False)
    assert len(farm.lsf.calls("bsub", "bkill")) == calls
    assert farm.lsf.jobs("RUN")
    bench.cli("cancel")
    assert farm.is_clear()
    assert [row["status"] for row in bench.rows()] == ["passed"] * 4 + ["cancelled"]


@pytest.mark.parametrize("command", [["cancel"], ["status", "--refresh"], ["run", "--site", "here", "--task", "build"]])
def test_any_command_that_ends_the_lease_first_takes_in_all_that_its_jobs_have_made(farm, bench, command):
    farm.write(BUILD_TEST_MERGE)
    submit(farm)
    drain(farm)
    bench.cli(*command)
    assert [row["status"] for row in bench.rows()] == ["passed"] * 5
    assert "c: finished" in bench.cli("status").stdout
    assert not list((bench.results / "work").glob("*/*"))


def test_a_run_that_joins_half_way_repeats_nothing_and_a_new_submission_adds_no_job(farm):
    farm.write(
        BUILD_TEST_MERGE.replace("echo ${{ n }} >>SHARED/log;", "echo ${{ n }} >>SHARED/log; WAIT;").replace(
            "WAIT", "until [ -e SHARED/go ]; do sleep 0.05; done"
        )
    )
    submit(farm)
    wait_for(lambda: len(farm.lines()) == 4)
    jobs = len(farm.lsf.jobs())
    farm.run("--submit")
    assert len(farm.lsf.jobs()) == jobs
    controller = farm.start()
    farm.sh(f"touch {farm.shared}/go")
    finish(controller)
    assert Counter(farm.lines()) == ALL_ONCE
    assert farm.is_clear()


def test_an_input_that_changes_in_place_spoils_the_dependents_that_have_read_it(farm, bench):
    bench.write("old", "data")
    farm.write("tasks: {first: {run: 'true'}, then: {needs: first, inputs: [data], run: cat data}}")
    farm.lsf.configure(paused=True)
    farm.run("--submit")
    bench.write("new", "data")
    farm.lsf.configure(paused=False)
    drain(farm)
    bench.write("old", "data")
    assert bench.output(farm.run()[0][1]) == "old"


def test_a_needed_run_that_is_submitted_again_takes_its_dependents_with_it(farm, bench):
    farm.write("tasks: {first: {run: 'true'}, then: {needs: first, run: 'basename ${{ needs.first.dir }}'}}")
    first, _ = farm.run()[0]
    submit(farm, "--rerun", first["id"])
    assert {row["status"] for row in bench.rows()} == {"pending"}
    assert bench.output(collect(farm)[1]).endswith(".2\n")


def test_jobs_that_a_new_submission_replaces_cost_nothing_although_the_scheduler_forgets_them(farm, bench):
    farm.describe(LOGIN)
    farm.write(BUILD_TEST_MERGE.replace("echo model", "sleep 306; echo model"))
    submit(farm)
    wait_for(farm.lines)
    farm.write(BUILD_TEST_MERGE)
    farm.lsf.configure(paused=True)
    farm.run("--submit")
    assert farm.lsf.calls("bkill")
    farm.lsf.forget(history=True)
    farm.lsf.configure(paused=False)
    collect(farm)
    assert "is not known" not in bench.cli("status").stdout
