"""The provider `sge`: its requests on several kinds of site, and replies that the lab has recorded in replies/."""

import asyncio
from pathlib import Path

import pytest
from support.front_ends import ScriptedFrontEnd
from support.sites import site_of

from benchyard.providers import registry
from benchyard.providers.base import (
    JobRequest,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.front_end import CommandResult

REPLIES = Path(__file__).with_name("replies")
QSTAT = (REPLIES / "sge-qstat.xml").read_text()
QACCT = (REPLIES / "sge-qacct.txt").read_text()
EMPTY = "<job_info><queue_info/><job_info/></job_info>"
DOWN = CommandResult(1, "", "error: commlib error: got select error (Connection refused)\n")
PES = {"ring": "$round_robin", "threads": "$pe_slots", "fill": "$fill_up", "mpi4": "4", "mpi2": "2"}
RESOURCES = {"h_vmem": "YES", "mem_free": "NO", "gpu": "YES", "vcs": "JOB", "ansys": "YES"}


def requested(pes=PES, resources=RESOURCES, has_exclusive=True, keys=(), **request):
    """The words of qsub's command that differ from job to job, on a site whose hosts have 8 slots."""
    complexes = [f"{name} {name} INT <= YES {consumed} 0 0" for name, consumed in resources.items()]
    if has_exclusive:
        complexes.append("whole w BOOL EXCL YES YES 0 0")
    front = ScriptedFrontEnd(
        {"-sc": "\n".join(complexes), "-spl": "\n".join(pes)},
        sh="".join(f"pe_name {name}\nallocation_rule {rule}\ncontrol_slaves TRUE\n" for name, rule in pes.items()),
        qstat="<job_info><Queue-List><slots_total>8</slots_total></Queue-List></job_info>",
        qsub="7\n",
    )
    scheduler = registry.scheduler(site_of("sge", **dict(keys)))
    assert asyncio.run(scheduler.submit(front, Submission("by-1", JobRequest(**request), "/job", "/out"))) == ["7"]
    return " ".join(front.calls[-1]).partition(".out ")[2].partition("/bin/sh")[0].strip()


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({}, ""),
        ({"cpus": 4, "memory_bytes": 8 << 30, "gpus": 1}, "-pe threads 4 -l h_vmem=2048M,gpu=0.25"),
        ({"cpus": 3, "gpus": 2}, "-pe threads 3 -l gpu=0.666"),
        (
            {"cpus": 4, "memory_bytes": 8 << 30, "keys": {"memory_resource": "mem_free"}},
            "-pe threads 4 -l mem_free=8192M",
        ),
        ({"nodes": 2, "licences": (("vcs", 2), ("ansys", 2))}, "-pe mpi2 4 -l vcs=2,ansys=0.5"),
        ({"nodes": 2, "ranks": 3}, "-pe mpi4 8"),
        ({"nodes": 2, "ranks": 3, "keys": {"pe": ["f*"]}}, "-pe fill 16 -l whole=true"),
        ({"nodes": 2, "most_nodes": 3, "ranks": 0, "exclusive": True}, "-pe fill 16-24 -l whole=true"),
        ({"exclusive": True, "walltime_s": 90.5}, "-l h_rt=91,whole=true"),
        ({"exclusive": True, "has_exclusive": False}, "-pe threads 8"),
        ({"nodes": 0, "cpus": 12, "gpus": 12}, "-pe fill 12 -l gpu=1"),
        ({"nodes": 2, "options": ("-pe", "own", "9"), "queue": "q", "account": "p"}, "-q q -P p -pe own 9"),
    ],
)
def test_a_request_follows_what_the_site_has_set_up(request_, words):
    assert requested(**request_) == words


@pytest.mark.parametrize(
    ("request_", "error", "words"),
    [
        ({"cpus": 2, "pes": {}}, SubmitRejectedError, r"allocation rule \$pe_slots.*Check the site's `pe`"),
        ({"nodes": 2, "ranks": 5, "has_exclusive": False}, SubmitRejectedError, "allocation rule of 5 or more"),
        ({"nodes": 2, "gpus": 1, "resources": {"gpu": "JOB"}}, SubmitRejectedError, "only on a job's first host"),
        ({"nodes": 2, "ranks": 9}, TooBigError, "needs 9 slots on a host, and the largest has 8"),
        ({"options": ("-sync", "y")}, SubmitRejectedError, "Remove -sync"),
    ],
)
def test_a_request_that_the_site_cannot_keep_is_refused(request_, error, words):
    with pytest.raises(error, match=words):
        requested(**request_)


@pytest.mark.parametrize(("nodes", "error"), [(1, TooBigError), (2, QueueFullError), (3, TooBigError)])
def test_a_job_that_lacks_only_hosts_which_are_down_waits_for_them(nodes, error):
    rows = "".join(
        f"<Queue-List><name>q@{host}</name><slots_total>8</slots_total><state>{state}</state></Queue-List>"
        for host, state in {"a": "", "b": "au"}.items()
    )
    refusal = CommandResult(1, "", "Unable to run job: error: no suitable queues\nExiting.\n")
    front = ScriptedFrontEnd(qconf="", sh="", qstat=f"<job_info>{rows}</job_info>", qsub=refusal)
    submission = Submission("by-1", JobRequest(nodes=nodes, options=("-pe", "own", "9")), "/job", "/out")
    with pytest.raises(error):
        asyncio.run(registry.scheduler(site_of("sge")).submit(front, submission))


def poll(scheduler, *known, listing=QSTAT, qacct=QACCT):
    replies = {"qstat -j": (REPLIES / "sge-qstat-j.txt").read_text(), "qstat -f": listing}
    jobs = asyncio.run(scheduler.poll(ScriptedFrontEnd(replies, qacct=qacct), "commands-", known))
    return {job.id: job for job in jobs}


@pytest.fixture
def sge():
    return registry.scheduler(site_of("sge"))


def test_a_listing_has_each_task_with_its_hosts_and_why_it_is_stuck(sge):
    jobs = poll(sge)
    assert {job.id for job in jobs.values() if job.state == "running"} == {"1", "7.1"}
    assert {job.id for job in jobs.values() if job.state == "waiting"} == {"6", "7.2", "7.4", "7.5", "8"}
    assert len(set(jobs["1"].hosts)) == len(jobs["1"].hosts) == 2
    assert [job.id for job in jobs.values() if job.hopeless] == ["6"]
    assert jobs["6"].reason == "Eqw: can't chdir to /missing: No such file or directory"
    assert poll(sge, listing=QSTAT.replace("2,4,5", "2,5-9:2")).keys() >= {"7.2", "7.5", "7.7", "7.9"}


def test_a_deleted_job_on_a_silent_host_has_lost_its_node(sge):
    silent = QSTAT.replace("</arch>", "</arch><state>au</state>")
    assert poll(sge, listing=silent)["1"].state == "running"
    assert poll(sge, listing=silent.replace("<state>r<", "<state>dr<"))["1"].verdict == "node"


def test_the_accounting_tells_ends_apart(sge):
    jobs = poll(sge, "2", "3", "4", "5", "7_1", "7.2", "99", "all", listing=EMPTY)
    verdicts = {job.id: job.verdict for job in jobs.values()}
    assert verdicts == {"2": "done", "3": "failed", "4": "timeout", "5": "oom", "7_1": "cancelled"}


def test_a_job_that_has_ended_keeps_all_its_hosts(sge):
    assert poll(sge, "1", listing=EMPTY)["1"].hosts == ()  # its one record names only the first
    hosts = poll(sge)["1"].hosts
    ended = poll(sge, "1", listing=EMPTY)["1"]
    assert (ended.state, ended.hosts, ended.allocation.cores) == ("ended", hosts, 4)


def test_a_job_that_was_killed_after_losing_a_task_was_not_cancelled(sge):
    task = "hostname node9\njobnumber 1\ntaskid undefined\nfailed 19 : before writing exit_status\nru_wallclock 0s\n"
    assert poll(sge, "1", listing=EMPTY)["1"].verdict == "cancelled"
    assert poll(sge, "1", listing=EMPTY, qacct=f"====\n{task}{QACCT}")["1"].verdict == "node"


def test_a_job_runs_until_its_record_has_had_time_to_show(sge, monkeypatch):
    poll(sge)
    assert poll(sge, "1", listing=EMPTY, qacct="")["1"].state == "running"
    monkeypatch.setattr("benchyard.providers.sge._ACCOUNTING_LAG_S", 0)
    assert not poll(sge, "1", listing=EMPTY, qacct="")


def test_silence_is_no_empty_queue_and_no_cancellation(sge):
    with pytest.raises(SchedulerUnreachableError):
        poll(sge, listing=DOWN)
    with pytest.raises(SchedulerUnreachableError):
        asyncio.run(sge.cancel(ScriptedFrontEnd(qdel=DOWN), ["7"]))
    front = ScriptedFrontEnd(qdel=CommandResult(1, 'denied: job "7" does not exist\n', ""))
    asyncio.run(sge.cancel(front, ["7", "8[2]", "*", "all"]))
    assert front.calls == [["qdel", "7", "8.2"]]
