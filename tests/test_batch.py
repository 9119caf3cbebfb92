"""What all schedulers share, tried on the fake LSF, which can fail in every way that they do."""

import os
import re
import shlex
import signal
import tarfile
from collections import Counter

import pytest
from bench import BENCHYARD, finish, wait_for

pytestmark = pytest.mark.slow
GATED = "echo ${{ run.attempt }} >>SHARED/log; [ ${{ run.attempt }} -gt 1 ] || sleep 305"


def option(call, name):
    return call[call.index(name) + 1]


def arrays(farm):
    """What follows the name in each submission, such as [1-5]%2."""
    return [re.sub("^[^[]*", "", option(call, "-J")) for call in farm.lsf.calls("bsub")]


def first_running(farm, lines=1):
    wait_for(lambda: len(farm.lines()) >= lines)
    return farm.lsf.jobs("RUN")[0].id


def test_a_build_300_reseeded_runs_and_a_merge_go_as_arrays_with_failures_grouped(farm, bench):
    farm.describe("poll: 2s")
    farm.write(
        """
        tasks:
          build: {run: 'echo model >${{ run.dir }}/simv'}
          test:
            needs: build
            params: {name: [smoke, stress, reset]}
            repeat: 100
            run: |
              cat ${{ needs.build.dir }}/simv
              [ ${{ name }}${{ run.repeat % 25 }} != stress0 ] || echo "UVM_ERROR @ ${{ run.seed }} ps: mismatch"
            fail_patterns: ['^UVM_ERROR']
          merge: {needs_any: test, run: 'set -- ${{ needs.test.dirs }}; echo $#'}
        """
    )
    rows, said = farm.run(status=1)
    assert Counter(row["status"] for row in rows) == {"passed": 298, "failed": 4}
    assert bench.output(rows[-1]) == "296\n" and said.count("runs failed: ") == 1 and "4 runs failed: " in said
    assert arrays(farm) == ["", "[1-300]", ""] and len(farm.lsf.calls("bjobs", "bhist")) < 20
    assert farm.is_clear() and not list((bench.results / "work").glob("*/*"))


def test_arrays_are_split_at_the_limit_and_throttled(farm):
    farm.lsf.configure(max_array=5)
    farm.describe("max_jobs: 2")
    farm.write("{params: {n: {from: 1, to: 8}}, run: 'echo + >>SHARED/log; sleep 0.1; echo - >>SHARED/log'}")
    assert len(farm.run()[0]) == len(farm.lsf.jobs()) == 8
    assert arrays(farm)[0] == "[1-5]%2"
    assert max(farm.lines()[:at].count("+") - farm.lines()[:at].count("-") for at in range(17)) == 2


def test_an_array_that_is_too_long_after_all_is_halved(farm):
    farm.lsf.configure(max_array=3)
    farm.describe("array_limit: 100")
    farm.write("{params: {n: {from: 1, to: 6}}, run: 'true'}")
    assert len(farm.run()[0]) == len(farm.lsf.jobs()) == 6
    assert arrays(farm) == ["[1-6]", "[1-3]", "[1-3]"]


def test_each_task_has_its_own_request_and_plan_shows_just_what_is_submitted(farm, bench):
    farm.lsf.configure(licences={"vcs": 2}, gpus=1)
    farm.describe("account: chip team, options: [-Jd, 'a $b']")
    farm.write(
        """
        run: 'true'
        tasks:
          small: {repeat: 3}
          large:
            resources: {cpus: 2, memory: 1G, gpus: 1, licences: {vcs: 1}, queue: short, walltime: 90s, account: x}
        """
    )
    shown = bench.cli("plan", "--site", "here", "--scripts").stdout
    assert not farm.lsf.calls() and shown.count("#!/bin/sh") == 2
    farm.run()
    lease = bench.journal("leased")[0]["lease"]

    def general(call):
        return [re.sub("LEASE-[0-9a-f]+", "NAME", word.replace(lease, "LEASE")) for word in call]

    foreseen = [general(shlex.split(line)) for line in shown.splitlines() if line.startswith("bsub ")]
    large, small = calls = sorted(map(general, farm.lsf.calls("bsub")), key=lambda call: "-q" not in call)
    assert sorted(foreseen) == sorted(calls)
    assert [option(large, name) for name in ("-n", "-q", "-W", "-P", "-Jd")] == ["2", "short", "2", "x", "a $b"]
    assert "vcs=1" in " ".join(large) and option(small, "-P") == "chip team"


def test_wall_time_and_account_are_no_part_of_what_a_run_is(farm):
    farm.write("{run: 'echo ran >>SHARED/log', resources: {cpus: 1, walltime: 5m}}")
    farm.run()
    farm.write("{run: 'echo ran >>SHARED/log', resources: {cpus: 1, walltime: 9m, account: other}}")
    farm.run()
    assert farm.lines() == ["ran"]


def test_a_bad_queue_fails_at_once_and_takes_the_other_jobs_back(farm):
    farm.lsf.configure(paused=True)
    farm.write("{run: 'true', tasks: {good: {}, bad: {repeat: 2, resources: {queue: nope}}}}")
    _, said = farm.run(status=3)
    assert "Error: here: " in said and "nope: No such queue" in said
    assert len(farm.lsf.jobs()) == 1 and farm.is_clear()


def test_a_full_queue_is_back_pressure(farm):
    farm.lsf.configure(pending_cap=2, paused=True)
    farm.write("{params: {n: {from: 1, to: 7}}, run: 'true'}")
    controller = farm.start()
    wait_for(
        lambda: (
            len(farm.lsf.jobs()) == 2 and any("threshold" in str(job["reason"]) for job in farm.bench.status()["jobs"])
        )
    )
    farm.lsf.configure(paused=False)
    assert "7 passed" in finish(controller) and len(farm.lsf.jobs()) == 7


def test_status_says_why_jobs_wait_and_waiting_is_no_part_of_the_timeout(farm, bench):
    farm.lsf.configure(licences={"vcs": 1})
    farm.write(
        """
        params: {n: [1, 2]}
        resources: {licences: {vcs: 1}}
        run: while [ ! -e SHARED/go ]; do sleep 0.05; done
        timeout: 30s
        """
    )
    controller = farm.start()
    wait_for(lambda: bench.results.joinpath("journal.jsonl").exists() and bench.journal("began"))
    wait_for(lambda: any(job["reason"] for job in bench.status()["jobs"]))
    shown = bench.cli("status").stdout
    assert re.search(r"here: 1 job waiting \(\d+\[2\]\): .*vcs", shown) and re.search(r"on node\d in job \d+", shown)
    farm.sh(f"touch {farm.shared}/go")
    finish(controller)
    assert bench.status()["jobs"] == []


def test_a_scheduler_that_does_not_answer_is_neither_success_nor_failure(farm, bench):
    farm.lsf.configure(reports="late")
    farm.write("run: echo began >>SHARED/log; while [ ! -e SHARED/go ]; do sleep 0.05; done")
    controller = farm.start()
    wait_for(farm.lines)
    farm.lsf.configure(down=True)
    farm.sh(f"touch {farm.shared}/go")
    wait_for(lambda: farm.lsf.jobs("DONE") and any(job["state"] == "held up" for job in bench.status()["jobs"]))
    assert bench.rows()[0]["status"] == "running"
    farm.lsf.configure(down=False)
    said = finish(controller)
    assert "does not answer" in said and "answers again" in said and len(farm.lsf.jobs()) == 1


@pytest.mark.parametrize(("fault", "jobs"), [("fail", 3), ("lose", 3), ("twice", 6)])
def test_a_submission_in_doubt_is_not_repeated_and_no_run_is_made_twice(farm, fault, jobs):
    farm.lsf.spoil_submissions(fault)
    farm.describe("lost_after: 2s")
    farm.write("{params: {n: [1, 2, 3]}, run: 'echo ${{ n }} >>SHARED/log'}")
    farm.run()
    assert sorted(farm.lines()) == ["1", "2", "3"] and len(farm.lsf.jobs()) == jobs and farm.is_clear()


def test_a_controller_killed_while_it_submits_leaves_a_job_that_the_next_one_finds(farm):
    farm.lsf.spoil_submissions("hang")
    farm.lsf.configure(paused=True)
    farm.write("{repeat: 2, run: 'true'}")
    controller = farm.start()
    wait_for(farm.lsf.jobs)
    controller.kill()
    controller.communicate()
    controller = farm.start()
    wait_for(lambda: farm.bench.status()["jobs"])
    farm.lsf.configure(paused=False)
    finish(controller)
    assert len(farm.lsf.jobs()) == 2


@pytest.mark.parametrize("site", ["", "pack: true, max_jobs: 1"])
def test_submitted_work_goes_on_with_no_controller_and_outlives_the_scheduler_s_memory(farm, bench, site):
    farm.lsf.configure(paused=True)
    farm.describe(f"login: login, root: ROOT, lost_after: 2s, {site}")
    farm.write(
        "{params: {n: [1, 2, 3]}, resources: {nodes: 2}, launch: per-node, run: 'echo ${{ n }} | tee -a SHARED/log'}"
    )
    controller = farm.start()
    wait_for(farm.lsf.jobs)
    controller.kill()
    controller.communicate()
    farm.lsf.configure(paused=False, reports="late")
    wait_for(lambda: not farm.queue())
    farm.lsf.forget(history=True)
    jobs = len(farm.lsf.jobs())
    assert [bench.output(row, "stdout.1") for row in farm.run()[0]] == ["1\n", "2\n", "3\n"]
    assert len(farm.lines()) == 6 and len(farm.lsf.jobs()) == jobs
    assert not list(farm.shared.glob("root/*/*/runs/*/*"))


def test_jobs_that_an_earlier_controller_has_collected_are_not_taken_for_duds(farm, bench):
    farm.lsf.configure(hosts={"node1": 1})
    farm.describe("lost_after: 2s")
    farm.write("{repeat: 6, run: 'echo >>SHARED/log; [ $(wc -l <SHARED/log) != 5 ] || sleep 305'}")
    controller = farm.start()
    wait_for(lambda: len(farm.lines()) == 5 and len(list(bench.results.glob("work/leases/*/logs/*"))) == 1)
    controller.kill()
    controller.communicate()
    farm.lsf.configure(paused=True)
    farm.lsf.preempt(first_running(farm))
    controller = farm.start()
    wait_for(lambda: len(farm.lsf.jobs("PEND")) == 2)
    polls = len(farm.lsf.calls("bjobs"))
    wait_for(lambda: len(farm.lsf.calls("bjobs")) > polls + 7)
    farm.lsf.configure(paused=False)
    assert "6 passed" in finish(controller) and len(farm.lsf.jobs()) == 7


def test_a_held_job_that_cannot_be_entered_is_reported(farm):
    farm.lsf.run("bsub", "-o", "/dev/null", "sleep 60", check=True)
    farm.write("run: 'true'")
    farm.describe("job: 101, lost_after: 2s")
    wait_for(lambda: farm.lsf.jobs("RUN"))
    (farm.lsf.folder / "bin" / "ssh").unlink()
    farm.bench.write("#!/bin/sh\necho Permission denied >&2", farm.lsf.folder / "bin" / "ssh").chmod(0o755)
    said = farm.run(status=3)[1]
    assert "the agent on node1 did not start" in said and "Permission denied" in said.splitlines()[-1]
    assert farm.lsf.jobs("RUN")


def test_a_secret_is_masked_when_its_job_is_killed_outright(farm, bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-hush")
    farm.write("{secrets: [TOKEN], resources: {cpus: 2}, run: 'echo $TOKEN; echo >SHARED/log; sleep 305'}")
    controller = farm.start()
    farm.lsf.exceed_memory(first_running(farm))
    finish(controller, 1)
    assert bench.output(bench.rows()[0]) == "*********\n"


def test_a_second_ctrl_c_does_not_wait_for_a_silent_scheduler(farm, bench):
    farm.write("run: echo >SHARED/log; sleep 305")
    controller = farm.start()
    wait_for(farm.lines)
    farm.lsf.configure(down=True, retry_s=30)
    controller.send_signal(signal.SIGINT)
    wait_for(lambda: not farm.lsf.jobs("RUN"))
    controller.send_signal(signal.SIGINT)
    assert "`cancel` removes them" in finish(controller, 130)
    farm.lsf.configure(down=False, retry_s=0.05)
    assert "Stopped" in bench.cli("cancel").stderr


def test_jobs_that_wait_under_old_terms_are_replaced(farm):
    farm.lsf.configure(paused=True)
    farm.write("{repeat: 2, run: 'echo $LSB_QUEUE >>SHARED/log'}")
    controller = farm.start()
    wait_for(farm.lsf.jobs)
    controller.kill()
    controller.communicate()
    farm.describe("queue: short")
    controller = farm.start()
    wait_for(lambda: len(farm.lsf.jobs("EXIT")) == len(farm.lsf.jobs("PEND")) == 2)
    farm.lsf.configure(paused=False)
    finish(controller)
    assert farm.lines() == ["short", "short"]


@pytest.mark.parametrize("site", ["", "pack: true"])
@pytest.mark.parametrize(
    ("fault", "status", "cause", "words"),
    [
        (lambda lsf, job: lsf.exceed_memory(job), "failed", "oom", "ran out of memory (TERM_MEMLIMIT"),
        (lambda lsf, job: lsf.kill(job, "TERM_RUNLIMIT"), "failed", "timeout", "Raise `walltime`"),
        (lambda lsf, job: lsf.run("bkill", job), "cancelled", None, "was cancelled (TERM_OWNER"),
        (lambda lsf, job: lsf.preempt(job), "passed", "lost", "was preempted"),
        (lambda lsf, job: lsf.preempt(job, requeue=True), "passed", "lost", "job "),
        (lambda lsf, job: lsf.crash("node1"), "passed", "lost", "lost a node"),
    ],
    ids=["memory", "wall time", "cancelled", "preempted", "requeued", "crash"],
)
def test_the_ways_in_which_a_job_ends_are_told_apart(farm, bench, site, fault, status, cause, words):
    farm.describe(f"lost_after: 2s, {site}")
    farm.write(f"run: {GATED}")
    controller = farm.start()
    fault(farm.lsf, first_running(farm))
    finish(controller, int(status != "passed"))
    first = bench.journal("ended")[0]
    assert (bench.rows()[0]["status"], first.get("cause")) == (status, cause) and words in first["message"]
    assert farm.lines() == ["1", "2"][: 1 + (status == "passed")]
    farm.lsf.revive("node1")
    assert wait_for(farm.is_clear)


def test_a_command_that_exits_with_0_on_the_scheduler_s_signal_has_not_passed(farm, bench):
    farm.describe("pack: true")
    farm.write(
        "run: trap 'exit 0' INT TERM; echo began >>SHARED/log; [ ${{ run.attempt }} = 2 ] || { sleep 305 & wait; }"
    )
    controller = farm.start()
    farm.lsf.preempt(first_running(farm))
    finish(controller)
    assert bench.rows()[0]["attempts"] == 2


def test_the_scheduler_s_verdict_stands_above_an_exit_code_of_0(farm, bench):
    farm.lsf.configure(reports="late", down=False)
    farm.write("run: echo began >>SHARED/log; while [ ! -e SHARED/go ]; do sleep 0.05; done")
    controller = farm.start()
    job = first_running(farm)
    farm.lsf.configure(down=True)
    farm.sh(f"touch {farm.shared}/go")
    wait_for(lambda: farm.lsf.jobs("DONE"))
    verdict = "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.\nExited with exit code 1."
    controller.send_signal(signal.SIGSTOP)
    farm.lsf.write_reports()
    (report,) = bench.results.glob(f"work/leases/*/output/{job}.*")
    report.write_text(report.read_text().replace("Successfully completed.", verdict).replace(" Done\n", " Exited\n"))
    farm.lsf.forget(history=True)
    controller.send_signal(signal.SIGCONT)
    wait_for(lambda: bench.journal("ended"))
    farm.lsf.configure(down=False)
    finish(controller, 1)
    assert bench.rows()[0]["cause"] == "oom"


def test_cancelling_all_jobs_from_outside_is_not_fought(farm, bench):
    farm.lsf.configure(paused=True)
    farm.write("{repeat: 3, run: 'true'}")
    controller = farm.start()
    farm.lsf.run("bkill", *(job.id for job in wait_for(farm.lsf.jobs)))
    assert "3 cancelled" in finish(controller, 1) and len(farm.lsf.jobs()) == 3
    farm.lsf.configure(paused=False)
    assert {row["status"] for row in farm.run()[0]} == {"passed"}


@pytest.mark.parametrize("site", ["pack: true, max_jobs: 1", "nodes: 1"])
def test_a_packed_job_that_someone_cancels_is_not_replaced(farm, site):
    farm.describe(site)
    farm.write("{repeat: 3, run: 'echo >>SHARED/log; sleep 305'}")
    controller = farm.start()
    farm.lsf.run("bkill", first_running(farm))
    assert "no other is left" in finish(controller, 3) and len(farm.lsf.jobs()) == 1


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ("pack: true, slots: 9", "lower the site's `slots`"),
        ("pack: true, queue: short", "It asks for 60 minutes: set a shorter `walltime`"),
        ("options: [-J, mine]", "Remove -J from `options`"),
    ],
)
def test_a_request_that_the_site_has_spoilt_skips_no_run(farm, site, words):
    farm.describe(site)
    farm.write("{resources: {cpus: 1}, run: 'true'}")
    (row,), said = farm.run(status=3)
    assert words in said and row["status"] == "pending"


def test_a_suspended_job_is_not_given_up(farm, bench):
    farm.describe("lost_after: 1s")
    farm.write("run: echo began >>SHARED/log; while [ ! -e SHARED/go ]; do sleep 0.05; done")
    controller = farm.start()
    farm.lsf.suspend(job := first_running(farm))
    wait_for(lambda: [job["state"] for job in bench.status()["jobs"]] == ["suspended"])
    polls = len(farm.lsf.calls("bjobs"))
    wait_for(lambda: len(farm.lsf.calls("bjobs")) > polls + 4)
    farm.lsf.resume(job)
    farm.sh(f"touch {farm.shared}/go")
    finish(controller)
    assert farm.lines() == ["began"]


@pytest.mark.parametrize(
    ("settings", "site", "words"),
    [({"missing_directory": True}, "", "can write to"), ({}, "python: /no/python", "no Python 3.8 or later at /no/")],
)
def test_nodes_that_cannot_work_stop_the_campaign_and_cost_no_run_its_attempt(farm, settings, site, words):
    farm.lsf.configure(**settings)
    farm.describe(f"lost_after: 1s, {site}")
    farm.write("{repeat: 4, run: 'true'}")
    rows, said = farm.run(status=3)
    assert "jobs end without doing any work" in said and words in said and len(farm.lsf.jobs()) <= 8
    assert {(row["status"], row["attempts"]) for row in rows} == {("pending", 0)}


def test_a_result_counts_only_once_its_files_show_whole(farm, bench):
    farm.write("{run: 'echo >SHARED/log; until [ -e SHARED/go ]; do sleep 0.05; done; echo 12345', metrics: {x: .+}}")
    controller = farm.start()
    wait_for(lambda: farm.lines() and bench.journal("began") and bench.status()["jobs"])
    controller.send_signal(signal.SIGSTOP)
    farm.sh(f"touch {farm.shared}/go")
    wait_for(lambda: farm.lsf.jobs("DONE"))
    (stdout,) = bench.results.glob("runs/*/*/stdout")
    stdout.write_text("12")  # as a file server that lags would show it
    controller.send_signal(signal.SIGCONT)
    wait_for(lambda: not list(bench.results.glob("work/leases/*/logs/*")) or bench.status()["jobs"] == [])
    assert bench.rows()[0]["status"] == "running"
    stdout.write_text("12345\n")
    finish(controller)
    assert bench.rows()[0]["metrics"]["x"] == 12345


def test_secrets_reach_a_job_that_inherits_nothing_and_are_on_no_disk(farm, bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-hush")
    farm.lsf.configure(passes_environment=False)
    farm.write("""{secrets: [TOKEN], run: 'echo ${#TOKEN}; ! grep -rlD skip "$TOKEN" SHARED/..'}""")
    assert bench.output(farm.run()[0][0]) == "9\n"


def test_a_packed_job_starts_no_run_that_would_outlast_it_and_is_replaced(farm, bench):
    farm.describe("pack: true, max_jobs: 1, walltime: 2s, poll: 1h")
    farm.write("{repeat: 4, run: 'echo $LSB_JOBID >>SHARED/log; sleep 0.6'}")
    rows, _ = farm.run()
    assert {row["attempts"] for row in rows} == {1} and max(Counter(farm.lines()).values()) <= 2
    assert {job.stat for job in farm.lsf.jobs()} == {"DONE"}


def test_packed_jobs_are_as_large_as_their_slots_and_are_released_when_idle(farm, bench):
    farm.lsf.configure(gpus=2)
    farm.describe("pack: true, slots: 2, max_jobs: 1, gpus: [0, 1]")
    farm.write(
        """
        tasks:
          there:
            repeat: 4
            resources: {cpus: 2, gpus: 1}
            run: echo + $CUDA_VISIBLE_DEVICES >>SHARED/log; sleep 0.3; echo - >>SHARED/log
          long: {site: local, run: 'until [ -e SHARED/go ]; do sleep 0.05; done'}
        """
    )
    controller = farm.start()
    wait_for(lambda: farm.lsf.jobs("DONE"))
    assert option(farm.lsf.calls("bsub")[0], "-n") == "4" and sorted(farm.lines()[:2]) == ["+ 0", "+ 1"]
    farm.sh(f"touch {farm.shared}/go")
    finish(controller)
    assert len(farm.lsf.jobs()) == 1 and len(farm.lines()) == 8


def test_a_checkpoint_outlasts_more_preemptions_than_a_run_may_otherwise_lose(farm, bench):
    farm.write(
        """
        checkpoint: true
        run: cd ${{ run.dir }}; sleep 0.05; echo x >>steps; echo >>SHARED/log; [ $(wc -l <steps) = 7 ] || sleep 305
        """
    )
    controller = farm.start()
    for count in range(1, 7):
        farm.lsf.preempt(first_running(farm, count))
    finish(controller)
    assert bench.rows()[0]["attempts"] == 7


def test_a_kept_reservation_is_used_again_by_its_id_and_never_cancelled(farm, bench):
    farm.describe("nodes: 2, keep: true")
    farm.write("{resources: {nodes: all}, launch: per-node, run: 'echo ${{ host.name }} >>SHARED/log'}")
    job = re.search(r"--site here@(\d+)", farm.run()[1])[1]
    bench.cli("run", "--site", f"here@{job}", "--fresh")
    assert sorted(farm.lines()) == ["node1", "node1", "node2", "node2"]
    assert [str(each.id) for each in farm.queue()] == [job] and len(farm.lsf.jobs()) == 1
    farm.lsf.run("bkill", job)
    wait_for(lambda: not farm.queue())
    said = bench.cli("run", "--site", f"here@{job}", "--fresh", status=3).stderr
    assert f"job {job} was cancelled" in said
    assert "knows no job 999" in bench.cli("run", "--site", "here@999", "--fresh", status=3).stderr


def test_a_campaign_can_use_the_job_that_it_runs_in(farm, bench):
    farm.describe("job: current")
    farm.write("{resources: {nodes: 2}, launch: per-node, run: 'echo $LSB_JOBID >>SHARED/log'}")
    assert "Run inside one" in farm.run(status=3)[1]
    command = shlex.join([*BENCHYARD, "run", "--site", "here"])
    farm.lsf.run("bsub", "-n", "2", "-R", "span[ptile=1]", "-o", "out", command, check=True)
    wait_for(lambda: not farm.queue())
    (job,) = farm.lsf.jobs()
    assert job.stat == "DONE" and farm.lines() == [str(job.id)] * 2, bench.lines("out")


def test_a_virtualenv_tarball_is_unpacked_once_for_all_jobs(farm, bench):
    tool = bench.write('#!/bin/sh\necho "$VIRTUAL_ENV"', "env/bin/tool")
    tool.chmod(0o755)
    with tarfile.open("env.tar.gz", "w:gz") as archive:
        archive.add("env")
    farm.write("{repeat: 6, venv: env.tar.gz, run: tool}")
    (used,) = {bench.output(row) for row in farm.run()[0]}
    assert [str(path) for path in (bench.results / "work" / "venvs").iterdir()] == [used.strip()]


def test_a_pool_moves_runs_from_a_queue_that_is_stuck_to_a_site_with_room(farm):
    farm.lsf.configure(paused=True)
    farm.sites("here: {provider: pool, sites: [farm, local]}\nfarm: {provider: lsf, poll: 0.1s}")
    farm.write("{repeat: 8, run: sleep 0.1}")
    rows, _ = farm.run()
    assert {row["site"] for row in rows} == {"here"} and {row["attempts"] for row in rows} == {1}
    assert 1 <= len(farm.lsf.jobs()) <= 8 and farm.is_clear()


def test_a_pool_uses_all_its_sites_and_goes_on_without_a_bad_one(farm):
    farm.sites(
        "here: {provider: pool, sites: [local, farm, bad]}\n"
        "farm: {provider: lsf, poll: 0.1s, pack: true}\nbad: {provider: lsf, queue: nope}"
    )
    farm.write("{repeat: 12, run: sleep 0.3}")
    rows, said = farm.run()
    hosts = {host for row in rows for host in row["hosts"]}
    assert os.uname().nodename in hosts and "node1" in hosts and "bad: " in said and "No such queue" in said


def test_sites_are_compared_with_a_build_made_once_and_copied(farm, bench):
    farm.sites("\n".join(f"{name}: {{provider: lsf, poll: 0.1s, login: login, root: ROOT/{name}}}" for name in "ab"))
    farm.write(
        """
        tasks:
          build: {site: local, run: 'echo built | tee -a SHARED/log >${{ run.dir }}/app'}
          time: {needs: build, params: {cluster: [a, b]}, site: '${{ cluster }}', run: 'ls ${{ needs.build.dir }}/app'}
        """
    )
    bench.cli("run")
    assert [re.search("/root/(.)/", bench.output(row))[1] + row["site"] for row in bench.rows()[1:]] == ["aa", "bb"]
    assert farm.lines() == ["built"]


def test_a_rehearsal_obtains_a_job_and_runs_nothing(farm, bench):
    farm.write("{repeat: 5, setup: 'echo set up >>SHARED/log', run: 'echo ran >>SHARED/log'}")
    assert "rehearsal passed on 1 host" in bench.cli("run", "--site", "here", "--rehearse").stderr
    assert farm.lines() == ["set up"]


def test_a_machine_without_the_scheduler_says_so(bench):
    bench.write("{sites: {s: {provider: lsf}}, site: s, run: 'true'}")
    said = bench.cli("run", status=3).stderr
    assert "there is no b" in said and "`login`" in said and "Warning" not in said
    assert "Nothing is running" in bench.cli("cancel").stderr
