"""Each way in which a scheduler, a job or a controller fails, tried on the fake LSF."""

import json
import os
import re
import signal

import pytest
from support.bench import finish, kill, send, wait_for

pytestmark = pytest.mark.slow

UNVERSIONED_TERMS = "9a96643df098bd98"  # of a site with no keys that affect its jobs
GATED = "echo ${{ run.attempt }} >>SHARED/log; [ ${{ run.attempt }} -gt 1 ] || sleep 305"


def first_running(farm):
    wait_for(farm.lines)
    return farm.lsf.jobs("RUN")[0].id


def test_a_bad_queue_fails_at_once_and_takes_the_other_jobs_back(farm):
    farm.lsf.configure(paused=True)
    farm.write("{run: 'true', tasks: {good: {}, bad: {repeat: 2, resources: {queue: nope}}}}")
    _, said = farm.run(status=3)
    assert "Error: here: " in said
    assert "nope: No such queue" in said
    assert len(farm.lsf.jobs()) == 1
    assert farm.is_clear()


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
    assert "7 passed" in finish(controller)
    assert len(farm.lsf.jobs()) == 7


def test_a_scheduler_that_does_not_answer_is_neither_success_nor_failure(farm, bench):
    farm.lsf.configure(reports="late")
    farm.write("run: echo began >>SHARED/log; while [ ! -e SHARED/go ]; do sleep 0.05; done")
    controller = farm.start()
    wait_for(lambda: farm.lines() and bench.journal("began"))
    farm.lsf.configure(down=True)
    farm.sh(f"touch {farm.shared}/go")
    wait_for(lambda: farm.lsf.jobs("DONE") and any(job["state"] == "held up" for job in bench.status()["jobs"]))
    assert bench.rows()[0]["status"] == "running"
    farm.lsf.configure(down=False)
    said = finish(controller)
    assert "does not answer" in said
    assert "answers again" in said
    assert len(farm.lsf.jobs()) == 1


@pytest.mark.parametrize(("fault", "jobs"), [("fail", 3), ("lose", 3), ("twice", 6)])
def test_a_submission_in_doubt_is_not_repeated_and_no_run_is_made_twice(farm, shorten_waits, fault, jobs):
    farm.lsf.spoil_submissions(fault)
    shorten_waits(2)
    farm.write("{params: {n: [1, 2, 3]}, run: 'echo ${{ n }} >>SHARED/log'}")
    farm.run()
    assert sorted(farm.lines()) == ["1", "2", "3"]
    assert len(farm.lsf.jobs()) == jobs
    assert farm.is_clear()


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
def test_submitted_work_goes_on_with_no_controller_and_outlives_the_scheduler_s_memory(
    farm, bench, shorten_waits, site
):
    farm.lsf.configure(paused=True)
    shorten_waits(2)
    farm.describe(f"login: login, root: ROOT, {site}")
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
    assert len(farm.lines()) == 6
    assert len(farm.lsf.jobs()) == jobs
    assert not list(farm.shared.glob("root/*/*/runs/*/*"))


def test_jobs_that_an_earlier_controller_has_collected_are_not_taken_for_empty_ones(farm, bench, shorten_waits):
    farm.lsf.configure(hosts={"node1": 1})
    shorten_waits(2)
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
    assert "6 passed" in finish(controller)
    assert len(farm.lsf.jobs()) == 7


def test_a_held_job_that_cannot_be_entered_is_reported(farm, shorten_waits):
    farm.lsf.run("bsub", "-o", "/dev/null", "sleep 300", check=True)
    farm.write("run: 'true'")
    shorten_waits(2)
    farm.describe("job: 101")
    wait_for(lambda: farm.lsf.jobs("RUN"))
    (farm.lsf.folder / "bin" / "ssh").unlink()
    farm.bench.write("#!/bin/sh\necho Permission denied >&2", farm.lsf.folder / "bin" / "ssh").chmod(0o755)
    said = farm.run(status=3)[1]
    assert "the agent on node1 did not start" in said
    assert "Permission denied" in said.splitlines()[-1]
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


def leave_jobs_without_a_protocol_version(farm, bench):
    """Start a campaign whose jobs wait, kill it, and make its lease one that an earlier release wrote."""
    farm.lsf.configure(paused=True)
    controller = farm.start("-j", "2")  # with -j it queues nothing ahead, as that release did not
    wait_for(farm.lsf.jobs)
    controller.kill()
    controller.communicate()
    journal = bench.results / "journal.jsonl"
    unversioned = re.sub(r',"protocol":\d+', "", journal.read_text())
    journal.write_text(re.sub(r'"terms":"\w+"', f'"terms":"{UNVERSIONED_TERMS}"', unversioned))


def test_jobs_that_wait_under_another_protocol_version_are_replaced_when_the_queue_changes(farm, bench):
    farm.write("{run: 'echo $LSB_QUEUE >>SHARED/log', repeat: 2}")
    leave_jobs_without_a_protocol_version(farm, bench)
    farm.describe("queue: short")
    controller = farm.start()
    wait_for(lambda: len(farm.lsf.jobs("EXIT")) == len(farm.lsf.jobs("PEND")) == 2)
    farm.lsf.configure(paused=False)
    finish(controller)
    assert farm.lines() == ["short", "short"]


def test_jobs_that_wait_under_another_protocol_version_keep_their_places_and_get_no_new_work(farm, bench):
    farm.write("{run: 'echo $LSB_JOBNAME >>SHARED/log', tasks: {first: {repeat: 2}, then: {needs: first}}}")
    leave_jobs_without_a_protocol_version(farm, bench)
    for summary in bench.results.glob("work/jobs-*"):
        summary.unlink()
    controller = farm.start()
    wait_for(lambda: bench.status()["jobs"])
    farm.lsf.configure(paused=False)
    finish(controller)
    old, new = (record["lease"] for record in bench.journal("leased"))
    assert [name.split("-")[1] for name in farm.lines()] == [old, old, new]
    assert [job.stat for job in farm.lsf.jobs()] == ["DONE"] * 3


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
def test_the_ways_in_which_a_job_ends_are_told_apart(farm, bench, shorten_waits, site, fault, status, cause, words):
    shorten_waits(2)
    # Only its silence shows that a job has lost its node.
    farm.describe(f"lost_after: 2s, {site}" if words == "lost a node" else site)
    farm.write(f"run: {GATED}")
    controller = farm.start()
    fault(farm.lsf, first_running(farm))
    finish(controller, 0 if status == "passed" else 1)
    first = bench.journal("ended")[0]
    assert (bench.rows()[0]["status"], first.get("cause")) == (status, cause)
    assert words in first["message"]
    assert farm.lines() == (["1", "2"] if status == "passed" else ["1"])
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
    # The relay may have been asked for the report already.
    readers = [controller.pid, *(pid for pid, command in bench.processes().items() if "SHIPPED" in command)]
    send(readers, signal.SIGSTOP)
    farm.lsf.write_reports()
    (report,) = bench.results.glob(f"work/leases/*/output/{job}.*")
    report.write_text(report.read_text().replace("Successfully completed.", verdict).replace(" Done\n", " Exited\n"))
    farm.lsf.forget(history=True)
    send(readers, signal.SIGCONT)
    wait_for(lambda: bench.journal("ended"))
    farm.lsf.configure(down=False)
    finish(controller, 1)
    assert bench.rows()[0]["cause"] == "oom"


def test_cancelling_all_jobs_from_outside_is_not_fought(farm, bench):
    farm.lsf.configure(paused=True)
    farm.write("{repeat: 3, run: 'true'}")
    controller = farm.start()
    farm.lsf.run("bkill", *(job.id for job in wait_for(farm.lsf.jobs)))
    assert "3 cancelled" in finish(controller, 1)
    assert len(farm.lsf.jobs()) == 3
    farm.lsf.configure(paused=False)
    assert {row["status"] for row in farm.run()[0]} == {"passed"}


@pytest.mark.parametrize("site", ["pack: true, max_jobs: 1", "nodes: 1"])
def test_a_packed_job_that_someone_cancels_is_not_replaced(farm, site):
    farm.describe(site)
    farm.write("{repeat: 3, run: 'echo >>SHARED/log; sleep 305'}")
    controller = farm.start()
    farm.lsf.run("bkill", first_running(farm))
    assert "no other is left" in finish(controller, 3)
    assert len(farm.lsf.jobs()) == 1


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
    assert words in said
    assert row["status"] == "pending"


def test_a_suspended_job_is_not_given_up(farm, bench):
    farm.describe("lost_after: 1s")
    farm.write("run: echo began >>SHARED/log; while [ ! -e SHARED/go ]; do sleep 0.05; done")
    controller = farm.start()
    job = first_running(farm)
    farm.lsf.suspend(job)
    wait_for(lambda: [group["state"] for group in bench.status()["jobs"]] == ["suspended"])
    polls = len(farm.lsf.calls("bjobs"))
    wait_for(lambda: len(farm.lsf.calls("bjobs")) > polls + 4)
    farm.sh(f"touch {farm.shared}/go")
    farm.lsf.resume(job)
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
    assert "jobs end without doing any work" in said
    assert words in said
    assert len(farm.lsf.jobs()) <= 8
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


def test_a_checkpoint_outlasts_more_preemptions_than_a_run_may_otherwise_lose(farm, bench):
    farm.write(
        """
        checkpoint: true
        run: |
          cd ${{ run.dir }}; sleep 0.05; echo x >>steps
          echo $LSB_JOBID >>SHARED/log; [ $(wc -l <steps) = 7 ] || sleep 305
        """
    )
    controller = farm.start()
    for count in range(1, 7):
        wait_for(lambda count=count: len(farm.lines()) == count)
        farm.lsf.preempt(farm.lines()[-1])  # a spare job may be running beside it
    finish(controller)
    assert bench.rows()[0]["attempts"] == 7


def test_a_secret_is_masked_when_only_one_of_a_run_s_hosts_is_lost(farm, bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    farm.lsf.configure(hosts={"node1": 1, "node2": 1, "node3": 1})
    farm.describe("nodes: 3")
    farm.write(
        """
        secrets: TOKEN
        resources: {nodes: 2}
        launch: per-node
        run: echo $TOKEN; echo $NODE_RANK $$ >>SHARED/log; [ ${{ run.attempt }} -gt 1 ] || sleep 305
        """
    )
    controller = farm.start()
    wait_for(lambda: len(farm.lines()) == 2)
    shell = max(farm.lines()).split()[1]
    worker = farm.sh(f"ps -o ppid= {shell}").strip()
    while "benchyard-agent" not in bench.processes()[int(worker)]:
        worker = farm.sh(f"ps -o ppid= {worker}").strip()
    os.kill(int(worker), signal.SIGSTOP)
    kill(map(int, farm.sh(f"ps -o ppid= {worker}; echo {worker} $(pgrep -P {shell}) {shell}").split()))
    finish(controller)
    assert bench.rows()[0]["attempts"] == 2
    assert not [path for path in bench.results.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize("watched", [True, False], ids=["with a controller", "with none"])
def test_an_input_that_changes_while_its_job_waits_spoils_that_run(farm, bench, watched):
    farm.lsf.configure(paused=True)
    bench.write("old", "data")
    farm.write("{inputs: [data], run: cat data}")
    controller = farm.start()
    wait_for(farm.lsf.jobs)
    if not watched:
        controller.kill()
    bench.write("new", "data")
    farm.lsf.configure(paused=False)
    controller.communicate()
    wait_for(lambda: not farm.queue())
    bench.write("old", "data")
    (row,), said = farm.run()
    assert bench.output(row) == "old"
    assert ("The input data was written while no controller" in said) != watched


def test_a_disk_that_was_full_with_no_controller_does_not_stop_the_next(farm, bench):
    farm.describe("pack: true")
    farm.write("run: echo began >>SHARED/log; until [ -e SHARED/go ]; do sleep 0.05; done")
    controller = farm.start()
    wait_for(farm.lines)
    controller.kill()
    controller.communicate()
    farm.sh(f"touch {farm.shared}/go")
    (log,) = wait_for(lambda: list(bench.results.glob("work/leases/*/logs/*")))
    wait_for(lambda: '"ended"' in log.read_text())
    with log.open("r+") as file:
        text = file.read().replace('"is":"ended"', '"is":"ended","cause":"full"')
        file.seek(0)
        file.write(text)
    assert [(row["status"], row["attempts"]) for row in farm.run()[0]] == [("passed", 2)]


def test_a_job_that_starts_although_it_was_cancelled_takes_no_run(farm, bench):
    farm.lsf.configure(paused=True)
    farm.write("run: echo $LSB_JOBID >>SHARED/log")
    controller = farm.start()
    (job,) = wait_for(farm.lsf.jobs)
    with next(bench.results.glob("work/leases/*/words.jsonl")).open("a") as control:
        print(json.dumps({"do": "leave", "jobs": [job.id]}), file=control)
    farm.lsf.configure(paused=False)
    finish(controller)
    assert farm.lines() == [farm.lsf.jobs()[1].id]


def test_an_order_is_on_our_disk_before_any_job_can_see_it(farm, bench, monkeypatch):
    seen = []

    def fsync(_):
        if (bench.results / "journal.jsonl").exists():
            seen.append((len(bench.journal("ordered")), len(farm.lines()), len(bench.journal("submitted"))))

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr("benchyard.store.log.SYNC_EVERY_S", 600)
    farm.describe("pack: true, max_jobs: 1")
    farm.write("{retries: 1, run: 'echo >>SHARED/log; [ ${{ run.attempt }} = 2 ]'}")
    bench.run(site="here")
    assert (2, 1, 1) in seen
