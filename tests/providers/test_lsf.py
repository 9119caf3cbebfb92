"""LSF: real job reports, and the scheduler against the fake."""

import asyncio
import csv
import subprocess

import pytest
from support.bench import most_at_once, wait_for
from support.fake_lsf import FakeLsf
from support.front_ends import ScriptedFrontEnd, submit_command
from support.lsf_replies import report
from support.sites import site_of

from benchyard.providers import registry
from benchyard.providers.base import (
    ArrayLimitError,
    Job,
    JobRequest,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.front_end import CommandResult, FrontEnd
from benchyard.providers.lsf import reports

SITE = site_of("lsf")
LSF = registry.scheduler(SITE)
STAY = 'touch "up.$LSB_JOBID"; exec sleep 60'


class Farm:
    """The scheduler's methods, through a real relay on the fake's front end."""

    def __init__(self, fake, folder, runner):
        self.fake = fake
        self.folder = folder
        self.runner = runner
        self.front = runner.run(FrontEnd.open(runner.run(registry.connect(registry.targets(SITE)[0])), "here"))

    def __getattr__(self, name):
        return lambda *arguments: self.runner.run(getattr(LSF, name)(self.front, *arguments))

    def start(self, text="true", count=1, throttle=0, name="by-a", secrets=None, **request):
        script = self.folder / f"{len(self.fake.calls('bsub'))}.sh"
        script.write_text(f"#!/bin/sh\n{text}\n")
        script.chmod(0o755)
        submission = Submission(
            name, JobRequest(**request), str(script), str(self.folder), count, throttle, secrets=secrets or {}
        )
        return self.submit(submission)

    def stay(self, text=STAY, **request):
        (job,) = self.start(text, **request)
        wait_for((self.folder / f"up.{job}").exists)
        return job

    def settle(self, timeout_s=30):
        wait_for(lambda: not self.fake.unfinished(), timeout_s)

    def seen(self, *ids):
        return self.read_ends(str(self.folder), [Job(job, "by-a", "running") for job in ids])

    def lines(self, name="log"):
        return (self.folder / name).read_text().splitlines()


@pytest.fixture
def farm(bench, tmp_path, monkeypatch):
    """Its user is inside another job, and has told bsub to be quiet."""
    for name, value in {
        "BSUB_QUIET": "1",
        "LSB_JOBID": "7",
        "LSB_JOBINDEX_END": "9",
        "LSB_DEFAULTPROJECT": "p",
    }.items():
        monkeypatch.setenv(name, value)
    with FakeLsf(tmp_path / "lsf", terminate_interval_s=0.05) as fake, asyncio.Runner() as runner:
        farm = Farm(fake.install(monkeypatch), bench.folder, runner)
        yield farm
        runner.run(farm.front.relay.close())


def polled(**fields):
    record = {"JOBID": "5", "JOBINDEX": "0", "JOB_NAME": "by-a", **fields}
    (job,) = asyncio.run(LSF.poll(ScriptedFrontEnd(bjobs={"COMMAND": "bjobs", "RECORDS": [record]}), "by-"))
    return job


def ends(text):
    return [(each.ending.verdict, each.final) for each in reports.reports(text, "5")]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \t\n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: "\ufffd no line end" + text,
    ],
    ids=["as-is", "crlf", "cr", "trailing-space", "blank-lines", "bom", "junk"],
)
def test_real_reports_are_read_rightly(shared_data, change):
    rows = list(csv.DictReader((shared_data / "lsf/expected.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        found = reports.reports(change((shared_data / "lsf" / row["file"]).read_text()), row["job"])
        assert len(found) == sum(other["file"] == row["file"] for other in rows)
        one = found[int(row["report"]) - 1]
        assert (one.ending.exit_code, one.ending.term) == (int(row["exit_code"]), row["term_reason"])
        assert one.max_rss_bytes == int(row["max_memory_mb"]) << 20
        assert one.wall_s == (float(row["run_s"]) if row["run_s"] else None)
        assert (len(one.hosts), one.final) == (1, one is found[-1])


def test_a_real_report_cut_short_anywhere_is_not_an_end(shared_data):
    text = (shared_data / "lsf/two_reports_done_then_exit42.txt").read_text()
    for cut in range(text.index("Some output from second") + 1, text.rindex("job summary.")):
        assert [each.final for each in reports.reports(text[:cut], "1936694")] == [False]


@pytest.mark.parametrize(
    ("words", "verdict", "reason"),
    [
        ("Successfully completed.", "done", ""),
        ("Exited with exit code 3.", "failed", "Exited with exit code 3"),
        ("Exited with exit code 140.", "timeout", "Exited with exit code 140"),
        ("Exited with signal termination: 12.", "timeout", "Exited by signal 12"),
        ("Exited with signal termination: Killed.", "unknown", "Exited by signal Killed"),
        ("TERM_RUNLIMIT: too long.\nSuccessfully completed.", "timeout", "TERM_RUNLIMIT: too long"),
        ("TERM_OWNER: killed.\nExited with exit code 140.", "cancelled", "TERM_OWNER: killed"),
        ("TERM_NEW: who knows.\nExited with exit code 1.", "unknown", "TERM_NEW: who knows"),
    ],
)
def test_the_cause_counts_for_more_than_the_exit_code(words, verdict, reason):
    (found,) = reports.reports(report(words), "5")
    assert (found.ending.verdict, found.ending.reason) == (verdict, reason)
    assert (found.max_rss_bytes, found.wall_s) == (3 << 29, None)


def test_a_script_or_output_that_imitates_a_report_is_not_believed():
    other = report("Successfully completed.", job="5[1]", subject="Done")
    assert ends(other) == []
    assert ends(other + report() + other) == ends(report(script=other)) == [("failed", True)]
    assert ends(report() + report(job="55", verdict="TERM_SWAP: x.\nExited")) == [("failed", True)]
    assert ends(report(output="is above this job summary.") + "still running\n") == [("failed", False)]


def test_a_report_is_not_the_end_of_a_job_that_was_queued_again():
    assert ends(report("TERM_REQUEUE_OWNER: again.\nExited with exit code 130.")) == [("preempted", False)]
    assert ends(report() + report()[:150]) == [("failed", False)]


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({}, "-n 1"),
        ({"cpus": 4, "ranks": 2}, "-n 4 -R span[hosts=1]"),
        ({"nodes": 2, "most_nodes": 5, "ranks": 3}, "-n 6,15 -R span[ptile=3]"),
        ({"memory_bytes": 1, "licences": (("vcs", 2),)}, "-n 1 -M 1MB -R rusage[mem=1MB:vcs=2]"),
        ({"nodes": 2, "cpus": 2, "memory_bytes": 1 << 30}, "-n 4 -M 2048MB -R span[ptile=2] rusage[mem=1024MB/host]"),
        ({"gpus": 2, "walltime_s": 61, "exclusive": True}, "-n 1 -gpu num=2:j_exclusive=yes -W 2 -x"),
        ({"cpus": 2, "queue": "q", "options": ("-R", "span[block=2]")}, "-n 2 -q q -R span[block=2]"),
    ],
)
def test_a_request_is_spelled_on_the_command_line(asked, words):
    command = submit_command(LSF, Submission("by-a", JobRequest(**asked), "/w/job.sh", "/w", count=9, throttle=2)).argv
    assert " ".join(command) == f"bsub -J by-a[1-9]%2 -o /w/%J.%I.out -rn {words} cd /w && /w/job.sh"


@pytest.mark.parametrize(
    ("stat", "state", "verdict"),
    [
        *((stat, "waiting", "unknown") for stat in ("PEND", "PSUSP", "WAIT", "PROV", "NOVEL")),
        *((stat, "running", "unknown") for stat in ("RUN", "UNKWN")),
        *((stat, "suspended", "unknown") for stat in ("USUSP", "SSUSP")),
        *((stat, "ended", "done") for stat in ("DONE", "PDONE", "POST_DONE")),
        *((stat, "ended", "unknown") for stat in ("EXIT", "POST_ERR")),
        ("ZOMBI", "ended", "node"),
    ],
)
def test_every_state_has_a_meaning(stat, state, verdict):
    job = polled(STAT=stat, EXIT_CODE="", EXEC_HOST="a:a:2*b")
    assert (job.state, job.verdict, job.hosts) == (state, verdict, ("a", "b"))


@pytest.mark.parametrize(("limit", "left_s"), [("10.0", 540), ("10.0/a", 540), ("00:10:00", 540), ("", None)])
def test_the_time_left_is_read_in_each_form(limit, left_s):
    for used in ("60 second(s)", "00:01:00"):
        assert polled(STAT="RUN", RUNTIMELIMIT=limit, RUN_TIME=used).left_s == left_s


@pytest.mark.parametrize(
    "reply",
    [
        (0, "", ""),
        (None, "", "No job found"),
        (0, '{"COMMAND":"bjobs","JOBS":2,"RECORDS":[{"JOBID":"5","STAT":"RUN"},', ""),
        (0, '{"COMMAND":"bjobs","JOBS":1,"RECORDS":[{"JOBID":"5","ERROR":"Internal error"}]}', ""),
        (255, '{"COMMAND":"bjobs","JOBS":0,"RECORDS":[]}', "LSF is down. Please wait ..."),
    ],
)
def test_half_an_answer_is_not_an_empty_queue(reply):
    with pytest.raises(SchedulerUnreachableError, match="bjobs"):
        asyncio.run(LSF.poll(ScriptedFrontEnd(bjobs=CommandResult(*reply)), "by-"))


@pytest.mark.parametrize(
    ("code", "words", "error"),
    [
        (None, "User <u>: Pending job threshold reached. Retrying in 60 seconds...", QueueFullError),
        (None, "User <u>: Pending job threshold reached. Retrying in 5 seconds...", SchedulerUnreachableError),
        (255, "LSF is down. Please wait ...\ntimeout: No such queue. Job not submitted.", SubmitRejectedError),
        (255, "batch system daemon not responding ... still trying", SchedulerUnreachableError),
        (255, "The site's own words for a closed door", SchedulerUnreachableError),
        (0, "", SchedulerUnreachableError),
        (-9, "", SchedulerUnreachableError),
    ],
)
def test_a_submission_is_refused_only_where_that_is_certain(code, words, error):
    front = ScriptedFrontEnd(bsub=CommandResult(code, "", words))
    with pytest.raises(error, match="bsub"):
        asyncio.run(LSF.submit(front, Submission("by-a", JobRequest(), "/w/s", "/w")))


@pytest.mark.parametrize("direct", [False, True])
def test_an_array_runs_throttled_in_an_awkward_folder_and_is_seen_to_end_without_a_query(farm, direct):
    farm.fake.configure(direct=direct, unit="GB")
    farm.folder /= """it's "100%J" $HOME"""
    farm.folder.mkdir()
    text = (
        f'echo + >> log; echo "I am {LSF.job_environment.id}"; sleep 0.03; echo - >> log; exit $((LSB_JOBINDEX == 2))'
    )
    ids = farm.start(text, count=5, throttle=2)
    farm.settle()
    ended = farm.seen(*ids)
    assert [job.verdict for job in ended] == ["done", "failed", "done", "done", "done"]
    assert ended[0].usage.keys() == {"wall_s", "max_rss_bytes"}
    assert most_at_once(farm.lines()) <= 2
    assert all(f"I am {job}" in farm.lines(LSF.output_file(str(farm.folder), job)) for job in ids)
    assert [call[0] for call in farm.fake.calls()] == ["bsub"]
    assert [(job.id, job.name, job.verdict) for job in farm.poll("by-")] == [(j.id, "by-a", j.verdict) for j in ended]


@pytest.mark.slow
def test_300_elements_all_pass(farm):
    ids = farm.start(count=300)
    farm.settle(100)
    assert [job.verdict for job in farm.seen(*ids)] == ["done"] * 300


def test_a_job_gets_its_secrets_and_its_memory_whatever_the_site_and_nothing_of_an_outer_job(farm):
    farm.fake.configure(unit="GB", reserve_per_task=True, memory_mb=600, licences={"vcs": 1})
    request = {"cpus": 4, "memory_bytes": 512 << 20, "account": "two words", "licences": (("vcs", 1),)}
    farm.start('echo "$TOKEN,$LSB_JOBINDEX_END,$LSB_DEFAULTPROJECT" > log', secrets={"TOKEN": "s3cret"}, **request)
    farm.settle()
    (job,) = farm.fake.jobs()
    assert (job.project, job.memory_mb, job.memory_limit_mb, job.licences) == ("two words", 512, 512, {"vcs": 1})
    assert farm.lines() == ["s3cret,,p"]
    assert "s3cret" not in str(farm.fake.calls())


def test_a_job_finds_and_enters_its_hosts_even_without_the_users_environment(farm):
    farm.fake.configure(passes_environment=False)
    inside = LSF.job_environment
    text = f"""
        echo "{inside.id}" "{inside.cpus}" $(echo "{inside.hosts}") "$TOKEN" > log
        echo hello | blaunch node2 'read word; echo $word ${{FAKE_LSF_HOST%% *}}' >> log
        {STAY}"""
    job = farm.stay(text, nodes=1, most_nodes=3, cpus=3, walltime_s=600, secrets={"TOKEN": "s3cret"})
    assert farm.lines() == [f"{job} 3 node1 node2 ", "hello node2"]
    (found,) = farm.poll(None, [job])
    assert (found.state, found.hosts) == ("running", ("node1", "node2"))
    assert 540 < found.left_s <= 600
    for env, program in (({"LSB_JOBID": job, "LSB_JOBINDEX": "0"}, "blaunch"), ({"LSB_JOBID": "7"}, "ssh")):
        words = LSF.enter(found, "node2", env)
        done = farm.fake.run(*words, "sh", input="echo $FAKE_LSF_HOST", env=env)
        assert (words[0], done.stdout.split()[0]) == (program, "node2")
    assert farm.fake.run("blaunch", "node2", "true").returncode == 255


def test_the_current_job_is_named_as_polls_name_it():
    assert LSF.current_job({"LSB_JOBID": "5", "LSB_JOBINDEX": "2"}) == "5[2]"
    assert LSF.current_job({"LSB_JOBID": "5", "LSB_JOBINDEX": "0"}) == LSF.current_job({"LSB_JOBID": "5"}) == "5"
    assert LSF.current_job({}) is None


def test_refusals_are_told_apart_and_quoted(farm):
    queues = {"normal": {"minutes": 10, "memory_mb": 100}, "paid": {"projects": ["p"]}}
    farm.fake.configure(
        max_array=10, pending_cap=5, queues=queues, noise="LSF is processing your request. Please wait..."
    )
    assert farm.array_limit() == 10
    for asked, error, words in [
        ({"queue": "nope"}, SubmitRejectedError, "nope: No such queue"),
        ({"queue": "paid", "account": "x"}, SubmitRejectedError, "Project x is not known"),
        ({"walltime_s": 601}, SubmitRejectedError, "RUNLIMIT"),
        ({"options": ("-zz",)}, SubmitRejectedError, "illegal option"),
        ({"licences": (("nope", 1),)}, SubmitRejectedError, "Bad resource"),
        ({"nodes": 9}, TooBigError, "Too many processors"),
        ({"memory_bytes": 1 << 30}, TooBigError, "MEMLIMIT"),
        ({"count": 11}, ArrayLimitError, "index too large"),
        ({"count": 6}, QueueFullError, "threshold"),
    ]:
        with pytest.raises(error, match=words):
            farm.start(**asked)
    assert farm.poll("by-") == []
    assert farm.start(count=5) == [job.id for job in farm.poll("by-")]


def test_a_waiting_job_says_why_and_is_hopeless_only_if_no_host_could_suit(farm):
    farm.fake.configure(licences={"vcs": 1})
    farm.stay(licences=(("vcs", 1),), name="other")
    for asked in ({"licences": (("vcs", 1),)}, {"nodes": 2, "cpus": 4}, {"gpus": 1}):
        farm.start(**asked)
    assert [(job.state, job.reason, job.hopeless) for job in farm.poll("by-")] == [
        ("waiting", "Job's requirements for reserving resource (vcs) not satisfied", None),
        ("waiting", "Not enough job slot(s): 1 host", None),
        ("waiting", "There are no suitable hosts for the job", "size"),
    ]


def test_a_job_is_not_hopeless_while_all_the_hosts_of_its_queue_are_closed(farm):
    farm.fake.configure(hosts_closed=True)
    farm.start(count=2)
    assert {(job.reason, job.hopeless) for job in farm.poll("by-")} == {
        ("There are no suitable hosts for the job", None)
    }


def test_nothing_is_concluded_while_lsf_is_down(farm):
    job = farm.stay()
    farm.fake.configure(down=True)
    for ask in (farm.start, farm.array_limit, lambda: farm.poll("by-"), lambda: farm.poll(None, [job])):
        with pytest.raises(SchedulerUnreachableError, match="LSF is down"):
            ask()
    with pytest.raises(SchedulerUnreachableError, match="LSF is down"):
        farm.cancel([job])
    with pytest.raises(subprocess.TimeoutExpired):
        farm.fake.run("bjobs", timeout=0.2)


def make_bsub_hang(fake):
    """It submits in the background, so its job arrives even if it is killed before a busy machine has let it speak."""
    bsub = fake.folder / "bin" / "bsub"
    real = bsub.rename(fake.folder / "bsub")
    bsub.write_text(f'#!/bin/sh\nsetsid -f {real} "$@" >/dev/null 2>&1\nexec sleep 60\n')
    bsub.chmod(0o755)


def test_a_submission_whose_answer_was_lost_is_found_by_name(farm, monkeypatch):
    farm.fake.spoil_submissions("twice", "lose", "fail")
    farm.start(name="by-twice")
    for name in ("by-lose", "by-fail", "by-hang"):
        if name == "by-hang":
            make_bsub_hang(farm.fake)
            monkeypatch.setattr(LSF, "submit_timeout_s", 0.6)
        with pytest.raises(SchedulerUnreachableError):
            farm.start(name=name)
    wait_for(lambda: len(farm.fake.jobs()) == 4)
    assert [job.name for job in farm.poll("by-")] == ["by-twice", "by-twice", "by-fail", "by-hang"]


def test_reports_bjobs_and_bhist_agree_on_how_jobs_ended(farm):
    farm.fake.configure(minute_s=0.2, consistent_exit_code=True)
    jobs = {verdict: farm.stay() for verdict in ("oom", "preempted", "cancelled")}
    jobs |= {"timeout": farm.start(STAY, walltime_s=1)[0], "failed": farm.start("exit 3")[0]}
    jobs["done"] = farm.start(count=2)[1]
    farm.fake.exceed_memory(jobs["oom"])
    farm.fake.preempt(jobs["preempted"])
    farm.cancel([jobs["cancelled"]])
    farm.settle()
    ids = [*jobs.values(), "999"]
    views = [farm.seen(*ids), farm.poll(None, ids)]
    farm.fake.forget()
    views.append(farm.poll(None, ids))
    assert {job.verdict: job.id for job in views[0]} == jobs
    assert len({tuple((job.id, job.name, job.verdict, job.reason, job.hosts) for job in view) for view in views}) == 1
    farm.fake.forget(history=True)
    assert farm.poll(None, ids) == farm.poll("by-") == []


def test_cancelling_ends_whole_trees_spares_other_jobs_and_can_be_repeated(farm, bench):
    spared = farm.stay()
    stubborn = farm.stay(f"trap '' INT TERM; (setsid env -i BENCH_TEST=$BENCH_TEST sleep 61 &); {STAY}")
    wait_for(lambda: "sleep 61 " in bench.processes().values())
    ids = farm.start(STAY, count=40, throttle=1)
    for _ in range(2):
        farm.cancel(["0", "", stubborn, "999", *ids[:19], *ids[20:]])
    farm.cancel(["0"])
    wait_for(lambda: [job.id for job in farm.fake.unfinished()] == [spared, ids[19]])
    assert "sleep 61 " not in bench.processes().values()
    assert farm.fake.calls("bkill") == [["bkill", stubborn, "103[1-19]", "103[21-40]", "999"]] * 2


def test_a_job_on_a_dead_host_is_not_over_until_it_is_given_up(farm):
    job = farm.stay()
    farm.fake.crash("node1")
    assert [(each.state, each.reason) for each in farm.poll("by-")] == [("running", "UNKWN")]
    farm.cancel([job])
    assert [(each.state, each.verdict) for each in farm.poll("by-")] == [("ended", "node")]
    farm.fake.revive("node1")
    assert [(each.state, each.verdict) for each in farm.poll("by-")] == [("ended", "node")]
    assert farm.seen(job) == []


def test_a_job_that_is_suspended_or_requeued_has_not_ended(farm):
    job = farm.stay(f"[ -e up.$LSB_JOBID ] && exit; {STAY}")
    farm.fake.suspend(job)
    assert [each.state for each in farm.poll("by-")] == ["suspended"]
    farm.fake.resume(job)
    farm.fake.configure(paused=True)
    farm.fake.requeue(job)
    wait_for(lambda: farm.fake.jobs("PEND"))
    assert farm.seen(job) == []
    farm.fake.configure(paused=False)
    farm.settle()
    farm.fake.forget()
    assert [each.verdict for each in farm.seen(job) + farm.poll(None, [job])] == ["done", "done"]


def test_without_a_whole_report_only_bjobs_knows_the_end(farm):
    ids = []
    for fault in ({"reports": "late"}, {"reports": "half"}, {"missing_directory": True}):
        farm.fake.configure(**fault)
        ids += farm.start()
        farm.settle()
    assert farm.seen(*ids) == []
    assert [job.reason for job in farm.poll("by-")] == ["", "", "Exited with exit code 127"]
    farm.fake.write_reports()
    assert [job.id for job in farm.seen(*ids)] == ids[:2]
