"""The provider `pbs` on the fake PBS: its commands, and the promises of every site."""

import asyncio
import dataclasses
import getpass
import json

import pytest
from support.bench import wait_for
from support.conformance import EVERY_ENDING, share_out
from support.fake_pbs import FakePbs, PbsSite
from support.front_ends import ScriptedFrontEnd, really_run, submit_command
from support.sites import site_of

import benchyard
from benchyard.providers import registry
from benchyard.providers.base import (
    ArrayLimitError,
    JobRequest,
    NodeSize,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.testing import Conformance

SITES = {
    "pbs": "",
    "pbs-packed-no-history": "pack: true, login: login, root: ROOT",
    "pbs-reserved": "nodes: 2",
}


def pytest_generate_tests(metafunc):
    sites = {
        "pbs": [*EVERY_ENDING, "cancel", "ranks", "submitted"],
        "pbs-packed-no-history": ["killed", "ctrl_c", "checkpoint"],
        "pbs-reserved": ["warm_ups"],
    }
    share_out(metafunc, sites)


@pytest.fixture
def pbs(bench, tmp_path, monkeypatch):
    with FakePbs(tmp_path / "pbs", licences={"solver": 2}) as fake:
        yield fake.install(monkeypatch)


@pytest.fixture
def site(request, bench, pbs):
    pbs.configure(history="no-history" not in request.param)
    return PbsSite(bench, pbs, SITES[request.param])


@pytest.mark.slow
class TestConformance(Conformance):
    """On each of SITES."""


class Front:
    """Calls the scheduler's methods, and waits for them."""

    def __init__(self, bench):
        self.scheduler = registry.batch_scheduler(site_of("pbs"))
        self.front_end = ScriptedFrontEnd(otherwise=really_run)
        self.front_end.user = getpass.getuser()
        self.script = bench.write('#!/bin/sh\neval "$1"\n', "it's $here/job")
        self.script.chmod(0o755)

    def __call__(self, method, *arguments):
        return asyncio.run(getattr(self.scheduler, method)(self.front_end, *arguments))

    def submit(self, body, more=(), **request):
        submission = Submission("by-1", JobRequest(**request), str(self.script), str(self.script.parent))
        return self("submit", dataclasses.replace(submission, arguments=(body,), **dict(more)))

    def jobs(self, *ids):
        found = {job.id: job for job in self("poll", "by-", ids)}
        return [found.get(job_id) for job_id in ids]


@pytest.fixture
def front(bench, pbs):
    return Front(bench)


def shown(**request):
    submission = Submission("by-1", JobRequest(**request), "/job", "/out")
    return " ".join(submit_command(registry.scheduler(site_of("pbs")), submission).argv).partition(" -r n ")[2]


def test_a_request_becomes_a_select_statement():
    assert shown(
        nodes=2, ranks=2, cpus=8, gpus=1, memory_bytes=3 << 30, exclusive=True, walltime_s=90061, licences=(("vcs", 2),)
    ) == ("-l select=2:ncpus=8:mpiprocs=2:mem=3072mb:ngpus=1 -l place=scatter:exclhost -l walltime=25:01:01 -l vcs=2")
    assert shown(nodes=0, cpus=6, gpus=6) == "-l select=6:ncpus=1:mpiprocs=1:ngpus=1 -l place=free"


def test_the_user_s_own_select_statement_replaces_ours():
    assert shown(queue="q", account="a", options=("-lselect=3:x=y",)) == "-l place=scatter -q q -A a -lselect=3:x=y"
    with pytest.raises(SubmitRejectedError, match="Remove -J"):
        shown(options=("-J", "1-3"))


@pytest.mark.parametrize("indent", [4, "\t"])
def test_sound_json_is_read_too_and_a_variable_is_no_attribute(indent):
    job = {"Job_Name": "by-1", "Variable_List": {"job_state": "F"}, "job_state": "S", "exec_host": "a/0*2+a/1+b/0"}
    document = json.dumps({"pbs_version": "23", "Jobs": {"7[2].s": job}}, indent=indent)
    front = ScriptedFrontEnd({"--version": "pbs_version = 23", "json": document}, qselect="7[].s\n")
    (job,) = asyncio.run(registry.scheduler(site_of("pbs")).poll(front, "by-"))
    assert (job.id, job.state, job.hosts) == ("7[2]", "suspended", ("a", "b"))


def test_torque_is_refused_before_anything_is_submitted(front, pbs):
    pbs.configure(torque=True)
    with pytest.raises(SubmitRejectedError, match=r"Version: 6\.1\.3.*Torque is not supported"):
        front.submit("true")
    assert not pbs.calls("qsub")


def test_a_server_that_is_down_is_no_empty_queue(front, pbs):
    pbs.configure(down=True)
    for call in (("poll", "by-"), ("poll", None, ["7"]), ("cancel", ["7"])):
        with pytest.raises(SchedulerUnreachableError, match="cannot connect"):
            front(*call)
    with pytest.raises(SchedulerUnreachableError):
        front.submit("true")


@pytest.mark.slow
def test_a_refusal_says_why(front, pbs):
    pbs.configure(max_array=5, pending_cap=3, queues={"work": {"minutes": 10, "memory_mb": 100}})
    for request, error, words in [
        ({"queue": "none"}, SubmitRejectedError, "Unknown queue"),
        ({"licences": (("none", 1),)}, SubmitRejectedError, "Unknown resource: none"),
        ({"walltime_s": 601}, SubmitRejectedError, "wall time is longer"),
        ({"walltime_s": 600, "memory_bytes": 1 << 30}, TooBigError, "violates"),
        ({"more": {"count": 6}}, ArrayLimitError, "size limit"),
        ({"more": {"count": 4}}, QueueFullError, "would exceed"),
    ]:
        with pytest.raises(error, match=words):
            front.submit("true", **request)


@pytest.mark.slow
@pytest.mark.parametrize("gives_limit_statuses", [True, False])
def test_every_end_has_its_verdict(front, pbs, monkeypatch, gives_limit_statuses):
    pbs.configure(gives_limit_statuses=gives_limit_statuses)
    monkeypatch.setenv("ODD", 'a "b" \\,\n}')
    (done,) = front.submit(f'echo "{front.scheduler.job_environment.id}"', options=("-V",))
    (failed,) = front.submit("exit 3")
    (late,) = front.submit("sleep 300", walltime_s=1)
    (deleted,) = front.submit("sleep 300", nodes=2, walltime_s=600)
    (running,) = front.jobs(deleted)
    assert (running.hosts, running.allocation.cores) == (("node1", "node2"), 2)
    assert 590 < running.left_s <= 600
    for _ in range(2):
        front("cancel", [deleted, "999"])
    wait_for(lambda: not pbs.unfinished())
    verdicts = [job.verdict for job in front.jobs(done, failed, late, deleted)]
    assert verdicts == ["done", "failed", "timeout", "cancelled"]
    assert (front.script.parent / f"{done}.out").read_text() == f"{done}\n"


@pytest.mark.slow
def test_memory_and_a_lost_node_have_their_verdicts(front, pbs):
    (hungry,) = front.submit("sleep 300")
    (lost,) = front.submit("sleep 300")
    pbs.exceed_memory(hungry)
    wait_for(lambda: len(pbs.unfinished()) == 1)
    pbs.crash("node1")
    assert [job.verdict for job in front.jobs(hungry, lost)] == ["oom", "node"]
    assert front("sizes", JobRequest()) == {"node2": NodeSize(4, 0)}


@pytest.mark.slow
def test_only_a_job_that_never_fits_is_hopeless(front, pbs):
    (first,) = front.submit("sleep 300", licences=(("solver", 2),))
    busy = front.submit("true", licences=(("solver", 1),))
    held = front.submit("true", {"after": (first,)})
    big = front.submit("true", {"count": 2}, cpus=99)
    assert [job.hopeless for job in front.jobs(*busy, *held, *big)] == [None, None, "size", "size"]


@pytest.mark.slow
def test_with_no_history_a_job_waits_only_for_those_that_pbs_still_has(front, pbs):
    pbs.configure(history=False)
    (forgotten,) = front.submit("true")
    wait_for(lambda: not pbs.unfinished())
    array = front.submit("[ $PBS_ARRAY_INDEX = 1 ] || sleep 300", {"count": 2})
    (last,) = front.submit("touch ran", {"after": (forgotten, *array)})
    wait_for(lambda: len(pbs.unfinished()) == 2)
    assert [job and job.state for job in front.jobs(forgotten, *array, last)] == [None, "ended", "running", "waiting"]
    front("cancel", array)
    wait_for((front.script.parent / "ran").exists)


@pytest.mark.slow
def test_a_run_sees_only_its_own_hosts_of_a_reservation(bench, pbs):
    site = PbsSite(bench, pbs, "nodes: 2")
    site.write(
        """
        repeat: 2
        run: echo >>SHARED/log; until [ $(wc -l <SHARED/log) = 2 ]; do sleep 0.1; done; cat "$PBS_NODEFILE"
        """
    )
    rows, _ = site.run()
    assert {row["hosts"][0]: bench.output(row) for row in rows} == {"node1": "node1\n", "node2": "node2\n"}


@pytest.mark.slow
def test_commands_run_inside_a_reservation_and_a_trace_is_replayed(bench, pbs):
    PbsSite(bench, pbs)
    with benchyard.reserve("here", nodes=2) as hosts:
        replies = hosts.run("echo ${FAKE_LSF_HOST%% *} $PBS_JOBID")
        assert [reply.stdout for reply in replies] == [f"node{n} {hosts.job}.pbs.lab\n" for n in (1, 2)]
    bench.write("job_id,num_gpu,submit_time,duration\na,6,0,3\n", "t.csv")
    bench.cli("replay", "t.csv", "--site", "here", "--speedup", "10", "-o", "out")
    assert "node1 node2" in (bench.folder / "out" / "job.csv").read_text()
    assert not pbs.unfinished()
