"""What we say to Slurm, and what we make of its replies. Those written out here follow the output of 22.05."""

import asyncio
import csv
import dataclasses
import re

import pytest
from support.front_ends import ScriptedFrontEnd, submit_command
from support.sites import site_of
from support.slurm_replies import FORGOTTEN, NO_ACCOUNTING, POLICY, SLURM, ask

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
from benchyard.providers.front_end import CommandResult
from benchyard.providers.queries import checked
from benchyard.providers.slurm.scheduler import Slurm

ONE = Submission("by-1", JobRequest(), "/r/job", "/r")


def options(request=None, **more):
    return submit_command(
        SLURM, Submission("by-1", request or JobRequest(), "/r/job", more.pop("folder", "/r"), **more)
    ).argv


@pytest.fixture
def recorded(shared_data):
    def find(name, words=""):
        text = (shared_data / "schedulers" / "slurm" / f"{name}.txt").read_text()
        found = re.findall(r"^\$ ([^\n]*)\n(.*?)^\[exit ([0-9]+)\]", text, re.MULTILINE | re.DOTALL)
        said, code = next((said, code) for command, said, code in found if words in command)
        errors = r"(?m)^\[stderr\] (.*\n)"
        return CommandResult(int(code), re.sub(errors, "", said), "".join(re.findall(errors, said)))

    return find


def test_a_request_becomes_words_with_the_user_s_own_last():
    licences = (("solver", 2), ("none", 0), ("x@db", 1))
    own = ("--comment", "a b")
    request = JobRequest(2, 5, 3, 8, 2, (1 << 30) + 1, True, licences, "main", "my project", 3600, own)
    argv = options(request, folder="/5% %j", count=9, throttle=4)
    assert [argv[0], *argv[-3:]] == ["sbatch", "--comment", "a b", "/r/job"]
    assert set(argv[1:-3]) == {
        *("--parsable", "--no-requeue", "--job-name=by-1", "--array=1-9%4", "--chdir=/5% %j"),
        *("--output=/5%% %%j/%A_%a.out", "--export=ALL", "--nodes=2-5", "--ntasks-per-node=3", "--cpus-per-task=3"),
        *("--gres=gpu:2", "--mem=1025M", "--licenses=solver:2,x@db:1", "--partition=main", "--account=my project"),
        *("--time=0-01:00:00", "--exclusive"),
    }


def test_one_job_is_no_array_and_leaves_the_rest_to_the_site():
    assert set(options(throttle=3)[1:-1]) == {
        *("--parsable", "--no-requeue", "--job-name=by-1", "--chdir=/r", "--output=/r/%j.out", "--export=ALL"),
        *("--nodes=1", "--ntasks-per-node=1"),
    }


@pytest.mark.parametrize(("seconds", "word"), [(0.5, "0-00:01:00"), (241, "0-00:05:00"), (259199, "3-00:00:00")])
def test_wall_time_has_every_field_and_is_rounded_up(seconds, word):
    assert f"--time={word}" in options(JobRequest(walltime_s=seconds))


def test_a_folder_in_which_slurm_would_lose_the_output_is_refused():
    with pytest.raises(SubmitRejectedError, match="Choose a `root`"):
        options(folder="/a\\b")


def test_every_command_names_the_cluster():
    slurm = Slurm(site_of("slurm", cluster="far"))
    front = ScriptedFrontEnd(sbatch="7;far\n", squeue="CLUSTER: far\n", sacct="", scancel="", scontrol="")
    assert asyncio.run(slurm.submit(front, ONE)) == ["7"]
    assert asyncio.run(slurm.poll(front, None, ["7"])) == []
    asyncio.run(slurm.cancel(front, ["7"]))
    asyncio.run(slurm.array_limit(front))
    assert [argv[:2] for argv in front.calls] == [[program, "--clusters=far"] for program in front.replies]


def test_an_unknown_cluster_is_not_waited_for():
    with pytest.raises(SubmitRejectedError, match="No cluster 'nope'"):
        ask("poll", "by-", squeue=CommandResult(1, "", "squeue: error: No cluster 'nope' known by database.\n"))


@pytest.mark.parametrize("reply", ["12\n", "12;lab\n", "90 days of quota left\n12\n", "12\nCharged to 4711\n"])
def test_the_id_is_found_among_a_site_s_remarks(reply):
    array = Submission("by-1", JobRequest(), "/r/job", "/r", count=2)
    assert ask("submit", array, sbatch=CommandResult(0, reply, "sbatch: warning: 5\n")) == ["12_1", "12_2"]


def test_secrets_and_settings_travel_and_an_outer_job_does_not():
    kept = {"PATH": "/bin", "SLURM_CONF": "/s.conf", "SBATCH_ACCOUNT": "lab"}
    outer = dict.fromkeys(["SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SRUN_DEBUG", "SBATCH_WAIT", "PMIX_RANK"], "1")
    front = ScriptedFrontEnd(environment=kept | outer, sbatch="1\n")
    asyncio.run(SLURM.submit(front, dataclasses.replace(ONE, secrets={"TOKEN": "hush"})))
    assert front.last_environment() == {**kept, "TOKEN": "hush"}


@pytest.mark.parametrize(("own", "passed"), [((), "3"), (("-c", "2"), None), (("--cpus-per-gpu=2",), None)])
def test_srun_is_told_the_cpus_of_a_rank_unless_the_user_has_changed_them(own, passed):
    front = ScriptedFrontEnd(sbatch="1\n")
    asyncio.run(SLURM.submit(front, Submission("by-1", JobRequest(ranks=2, cpus=6, options=own), "/r/job", "/r")))
    assert front.last_environment().get("SRUN_CPUS_PER_TASK") == passed


@pytest.mark.parametrize(
    ("name", "words", "error"),
    [
        ("error_bad_partition", "", SubmitRejectedError),
        ("error_controller_down", "sbatch", SchedulerUnreachableError),
        *(("error_bad_request", words, TooBigError) for words in ("gpu:9", "--mem")),
        *(("error_bad_request", words, SubmitRejectedError) for words in ("fpga", "arm", "abc", "licenses", "--nope")),
        ("error_bad_request", "0-1001", ArrayLimitError),
    ],
)
def test_a_recorded_refusal_is_told_apart_and_quoted(recorded, name, words, error):
    reply = recorded(name, words)
    with pytest.raises(error, match=re.escape(reply.stderr.splitlines()[0].removeprefix("sbatch: "))):
        ask("submit", ONE, sbatch=reply)


@pytest.mark.parametrize(
    ("code", "said", "error"),
    [
        (1, f"sbatch: error: AssocMaxSubmitJobLimit\n{POLICY}", QueueFullError),
        (None, "sbatch: error: Slurm temporarily unable to accept job, sleeping and retrying\n", QueueFullError),
        (1, f"sbatch: error: QOSMaxCpuPerUserLimit\n{POLICY}", TooBigError),
        # The rest were not recorded.
        (1, f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", QueueFullError),
        (1, f"sbatch: error: QOSMaxCpuPerJobLimit\n{POLICY}", TooBigError),
        (1, f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}", SubmitRejectedError),
        (
            1,
            "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation\n",
            SchedulerUnreachableError,
        ),
        (None, "", SchedulerUnreachableError),
        (-9, "", SchedulerUnreachableError),
        (0, "", SchedulerUnreachableError),
    ],
)
def test_limits_and_silence_are_told_apart(code, said, error):
    with pytest.raises(error):
        ask("submit", ONE, sbatch=CommandResult(code, "", said))


def test_a_poll_is_one_query_and_keeps_to_our_jobs():
    front = ScriptedFrontEnd(
        squeue="4_2|4|PENDING||0:00|1:00:00|main|JobArrayTaskLimit|by-1\n"
        "4_1|5|RUNNING|n[001-002,004]|0:02|1-02:00:58|main|None|by-1\n"
        "6|6|RUNNING|node1|0:02|UNLIMITED|preempt|None|by-2\n"
        "7|7|RUNNING|node1|0:02|59:58|main|None|other|by-1\n"
    )
    jobs = asyncio.run(SLURM.poll(front, "by-"))
    assert [(job.id, job.state, job.reason, job.hosts, job.left_s) for job in jobs] == [
        ("4_2", "waiting", "JobArrayTaskLimit", (), None),
        ("4_1", "running", "", ("n001", "n002", "n004"), 93658),
        ("6", "running", "", ("node1",), None),
    ]
    assert len(front.calls) == 1


def test_a_recorded_queue_is_understood(recorded):
    rows = [line.split("|") for line in recorded("squeue_mixed", "-t all").stdout.splitlines()]
    queue = "".join(
        f"{i}|0|{state}|{on}|{used}|{limit}|main|{why}|{name}\n" for i, name, state, why, on, used, limit, _ in rows
    )
    jobs = ask("poll", "", squeue=queue, sinfo="main|1:00:00\n")
    hopeless = {job.name: job.hopeless for job in jobs if job.hopeless}
    assert hopeless == {"toolong": "request", "toomanynodes": "size", "depfailed": "request"}
    assert [job.id for job in jobs if job.name == "array" and job.state == "waiting"] == [
        f"9_{n}" for n in range(2, 10)
    ]
    assert [job.name for job in jobs if job.verdict == "failed"] == ["exit3", "signal", "badout"]


@pytest.mark.parametrize(
    ("state", "reason", "meaning"),
    [
        ("CONFIGURING", "None", ("waiting", "unknown")),
        ("REQUEUE_HOLD", "None", ("waiting", "unknown")),
        ("NOT_INVENTED_YET", "None", ("waiting", "unknown")),
        ("SUSPENDED", "None", ("suspended", "unknown")),
        ("COMPLETING", "None", ("running", "unknown")),
        ("COMPLETING", "TimeLimit", ("ended", "timeout")),
        ("COMPLETING", "BeginTime", ("waiting", "unknown")),
        ("NODE_FAIL", "NodeDown", ("ended", "node")),
        ("OUT_OF_MEMORY", "OutOfMemory", ("ended", "oom")),
    ],
)
def test_a_job_ends_only_with_its_verdict(state, reason, meaning):
    (job,) = ask("poll", "by-", squeue=f"1|1|{state}|node1|0:02|59:58|main|{reason}|by-1\n")
    assert (job.state, job.verdict) == meaning


@pytest.mark.parametrize(
    ("queues", "reason", "hopeless"),
    [
        ("small", "PartitionNodeLimit", "size"),
        ("main,small", "PartitionNodeLimit", None),
        ("main", "ReqNodeNotAvail, UnavailableNodes:node4", None),
        ("main", "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions", None),
        ("main", "AssocMaxNodePerJobLimit", "size"),
        ("main", "AssocMaxWallDurationPerJobLimit", "request"),
        ("main", "QOSMaxJobsPerUserLimit", None),
        ("main", "QOSMaxCpuPerUserLimit", None),
    ],
)
def test_a_wait_that_may_pass_is_not_hopeless(queues, reason, hopeless):
    (job,) = ask("poll", "by-", squeue=f"1|1|PENDING||0:00|1:00:00|{queues}|{reason}|by-1\n")
    assert (job.reason, job.hopeless) == (reason, hopeless)


@pytest.mark.parametrize(("queue", "hopeless"), [("main", "request"), ("preempt", "size")])
def test_a_new_job_that_is_too_long_is_not_called_too_big(queue, hopeless):
    line = f"1|1|PENDING||0:00|1:01:00|{queue}|PartitionConfig|by-1\n"
    assert ask("poll", "by-", squeue=line, sinfo="main|1:00:00\npreempt|infinite\n")[0].hopeless == hopeless


@pytest.mark.parametrize("arguments", [("poll", "by-"), ("poll", None, ["1"]), ("cancel", ["1"]), ("array_limit",)])
def test_no_answer_is_never_taken_for_an_empty_one(arguments):
    down = CommandResult(1, "", "slurm_load_jobs error: Unable to contact slurm controller (connect failure)\n")
    for reply in (down, CommandResult(None, "", "")):
        with pytest.raises(SchedulerUnreachableError):
            ask(*arguments, squeue=reply, scancel=reply, scontrol=reply)


def test_accounting_tells_how_forgotten_jobs_ended(recorded):
    rows = csv.DictReader(recorded("sacct_final").stdout.splitlines(), delimiter="|")
    history = "".join(
        "{JobID}|{JobIDRaw}|{State}|{NodeList}|{Elapsed}|{MaxRSS}|{JobName}\n".format(**row) for row in rows
    )
    verdicts = {"2": "done", "3": "failed", "7": "timeout", "9_1": "cancelled", "18": "preempted", "21": "node"}
    jobs = {job.id: job for job in ask("poll", None, [*verdicts, "99"], squeue="", sacct=history)}
    assert {each: job.verdict for each, job in jobs.items()} == verdicts
    assert jobs["7"].usage == {"wall_s": 84, "max_rss_bytes": 2724 * 1024}


def test_accounting_is_asked_by_id_alone_so_that_it_looks_back_beyond_midnight():
    front = ScriptedFrontEnd(squeue="", sacct="")
    asyncio.run(SLURM.poll(front, None, ["7"]))
    options = {word.partition("=")[0] for word in front.calls[-1][1:]}
    assert front.calls[-1][0] == "sacct"
    assert "--jobs" in options
    assert not options & {"--state", "--starttime", "-s", "-S"}


def test_the_queue_outranks_stale_accounting():
    history = "1|1|REQUEUED|node1|00:00:02||by-1\n2|2|NODE_FAIL|node1|00:00:02||by-1\n"
    jobs = ask("poll", None, ["1", "2"], squeue="2|2|PENDING||0:00|1:00:00|main|BeginTime|by-1\n", sacct=history)
    assert {job.id: (job.state, job.verdict) for job in jobs} == {
        "1": ("ended", "unknown"),
        "2": ("waiting", "unknown"),
    }


def test_accounting_knows_the_verdict_of_a_job_that_is_completing():
    queue = "4_1|5|COMPLETING|node1|0:02|59:58|main|None|by-1\n"
    (job,) = ask("poll", None, ["4_1"], squeue=queue, sacct="4_1|5|CANCELLED by 42002|node1|00:00:02||by-1\n")
    assert (job.verdict, job.reason) == ("cancelled", "CANCELLED by 42002")


def test_accounting_is_needed_only_where_it_exists_and_the_queue_has_forgotten():
    broken = CommandResult(None, "", "")
    queue = "1|1|COMPLETED|node1|1:02|58:58|main|None|by-1\n"
    assert ask("poll", None, ["1"], squeue=FORGOTTEN, sacct=NO_ACCOUNTING) == []
    assert ask("poll", None, ["1"], squeue=queue, sacct=broken)[0].usage == {"wall_s": 62}
    with pytest.raises(SchedulerUnreachableError):
        ask("poll", None, ["1"], squeue=FORGOTTEN, sacct=broken)


def test_an_element_is_also_found_by_its_own_number():
    (job,) = ask("poll", None, ["5"], squeue="4_1|5|RUNNING|node1|0:02|59:58|main|None|mine\n")
    assert (job.id, job.state) == ("5", "running")


def test_a_poll_looks_up_only_those_known_jobs_that_the_queue_does_not_list():
    queue = "1|1|RUNNING|node1|0:02|59:58|main|None|by-1\n"
    front = ScriptedFrontEnd(squeue=[queue, FORGOTTEN], sacct="2|2|TIMEOUT|node1|01:00:00||by-1\n")
    jobs = asyncio.run(SLURM.poll(front, "by-", ["1", "2"]))
    assert [(job.id, job.verdict) for job in jobs] == [("1", "unknown"), ("2", "timeout")]
    assert front.calls[-1][-1] == "--jobs=2"


def test_no_ids_mean_no_command():
    assert (ask("poll", None, []), ask("cancel", [])) == ([], None)


@pytest.mark.parametrize(
    ("config", "limit"),
    [
        ("MaxArraySize            = 501\n", 500),
        ("MaxArraySize            = 0\n", 1),
        ("MaxArraySize            = 100001\nSchedulerParameters     = bf_interval=2,max_array_tasks=300\n", 300),
    ],
)
def test_the_array_limit_is_the_site_s(config, limit):
    assert ask("array_limit", scontrol=config) == limit


def test_the_current_job_has_the_id_that_the_queue_shows():
    element = {"SLURM_JOB_ID": "5", "SLURM_ARRAY_JOB_ID": "4", "SLURM_ARRAY_TASK_ID": "0"}
    assert [SLURM.current_job(each) for each in (element, {"SLURM_JOB_ID": "5"}, {})] == ["4_0", "5", None]


def test_a_reply_that_cannot_be_read_is_no_answer():
    with pytest.raises(SchedulerUnreachableError, match=r"cannot be read.*n\[1-"):
        asyncio.run(
            checked(
                SLURM.poll(ScriptedFrontEnd(squeue="6|6|RUNNING|n[1-|0:02|1:00|main|None|by-1\n"), "by-"), list[Job]
            )
        )
