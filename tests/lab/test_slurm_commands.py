"""The class `Slurm` against the real thing, as an ordinary user who comes in through a login node."""

import asyncio
import dataclasses
import itertools
import os
import shlex
import subprocess

import pytest
from support.bench import wait_for
from support.sites import site_of

from benchyard.providers import registry
from benchyard.providers.base import (
    ArrayLimitError,
    JobRequest,
    QueueFullError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.slurm.scheduler import Slurm

NAMES = (f"commands-{number}-x" for number in itertools.count())
WIDE = JobRequest(nodes=2, ranks=2, cpus=4, gpus=2, memory_bytes=500 << 20, walltime_s=601)
# As if from inside another job, for a user with tastes.
OUTER_JOB = dict(
    word.split("=")
    for word in shlex.split(
        "SLURM_JOB_ID=999 SLURM_MEM_PER_CPU=3000 SRUN_CPUS_PER_TASK=9 CUDA_VISIBLE_DEVICES=7 "
        "SQUEUE_PARTITION=scavenge SQUEUE_STATES=PD SCANCEL_STATE=SUSPENDED SACCT_FORMAT=User "
        "SBATCH_EXPORT=NONE SBATCH_WAIT=1 SLURM_TIME_FORMAT=relative TRAVELS=yes"
    )
)


class Front:
    """Calls the scheduler's methods, and waits for them."""

    def __init__(self, lab, wait):
        site = site_of("slurm", login="bob@front", ssh_options=["-F", lab.ssh_config])
        target = registry.targets(site)[0]
        self.slurm = Slurm(site)
        self.wait = wait
        self.ssh = ["ssh", *site.settings.ssh_options, site.settings.login]
        self.front_end = wait(FrontEnd.open(wait(registry.connect(target)), target.host))
        self.front_end.environment |= OUTER_JOB
        execute = self.front_end.execute
        self.front_end.execute = lambda command: execute(
            dataclasses.replace(command, env=OUTER_JOB | dict(command.env))
        )

    def __call__(self, method, *arguments):
        return self.wait(getattr(self.slurm, method)(self.front_end, *arguments))

    def submit(self, body, request=None, **more):
        self.name = next(NAMES)
        self.folder = f"/srv/shared/bob/{self.name} 5% %j 'a' \"b\" $c"
        write = ["sh", "-c", 'mkdir "$0" && cat >"$0/job" && chmod +x "$0/job"', self.folder]
        assert self.wait(self.front_end.run(write, stdin=f"#!/bin/sh\n{body}\n")).code == 0
        submission = Submission(self.name, request or JobRequest(), f"{self.folder}/job", self.folder, **more)
        return self("submit", dataclasses.replace(submission, secrets={"TOKEN": "s3, cret"}))

    def until(self, *states):
        """The jobs of the last submission, once they are in these states."""
        jobs = []

        def reached():
            jobs[:] = sorted(self("poll", self.name), key=lambda job: job.id)
            return tuple(job.state for job in jobs) == states

        wait_for(reached, 120)
        return jobs

    def printed(self, job):
        (text,) = self.wait(self.front_end.read([self.slurm.output_file(self.folder, job)])).values()
        return [line for line in text.splitlines() if "lacks support for cpu binding" not in line]

    def enter(self, job, host, stdin):
        words = [
            "env",
            *map("=".join, OUTER_JOB.items()),
            *self.slurm.enter(job, host, self.front_end.environment),
            "sh",
        ]
        pipe = subprocess.PIPE
        process = subprocess.Popen([*self.ssh, shlex.join(words)], stdin=pipe, stdout=pipe)
        process.stdin.write(stdin.encode() + b"\n")
        process.stdin.flush()
        return process


@pytest.fixture(scope="module")
def connected(slurm_lab):
    with asyncio.Runner() as runner:
        front = Front(slurm_lab, runner.run)
        yield front
        runner.run(front.front_end.relay.close())


@pytest.fixture
def front(connected):
    yield connected
    connected("cancel", [job.id for job in connected("poll", "commands-") if job.state != "ended"])


def test_an_array_runs_in_an_awkward_folder_with_our_environment_and_not_an_outer_job_s(front):
    body = f'echo "{Slurm.job_environment.id}|$PWD|$TRAVELS|$TOKEN|$SRUN_CPUS_PER_TASK$CUDA_VISIBLE_DEVICES"'
    ids = front.submit(f"{body}; exit $((SLURM_ARRAY_TASK_ID - 1))", count=2)
    jobs = front.until("ended", "ended")
    assert [(job.id, job.verdict) for job in jobs] == list(zip(ids, ["done", "failed"], strict=True))
    assert [front.printed(each) for each in ids] == [[f"{each}|{front.folder}|yes|s3, cret|"] for each in ids]
    assert front("poll", None, [*ids, "999999"]) == jobs
    assert front("poll", None, ["999999"]) == []


def test_a_throttled_array_says_why_it_waits_and_is_cancelled_at_once(front):
    ids = front.submit("sleep 600", JobRequest(walltime_s=61, licences=(("solver", 1),)), count=3, throttle=1)
    wait_for(lambda: any(job.reason == "JobArrayTaskLimit" for job in front("poll", front.name)))
    running, waiting, _ = front.until("running", "waiting", "waiting")
    assert 61 < running.left_s <= 120 and len(running.hosts) == 1
    assert (waiting.reason, waiting.hopeless) == ("JobArrayTaskLimit", None)
    for _ in range(2):
        front("cancel", [*ids, "999999"])
    wait_for(lambda: {job.verdict for job in front("poll", front.name)} == {"cancelled"})
    assert front("poll", None, ids[:1])[0].verdict == "cancelled"


@pytest.mark.parametrize(
    ("asked", "count", "error", "words"),
    [
        (JobRequest(queue="nope"), 1, SubmitRejectedError, "Invalid partition name"),
        (JobRequest(account="nope"), 1, SubmitRejectedError, "Invalid account"),
        (JobRequest(options=("--nope",)), 1, SubmitRejectedError, "unrecognized option"),
        (JobRequest(account="capped"), 4, QueueFullError, "AssocMaxSubmitJobLimit"),
        (JobRequest(gpus=3), 1, TooBigError, "node configuration is not available"),
        (JobRequest(memory_bytes=1 << 40), 1, TooBigError, "Memory specification"),
        (JobRequest(), 1001, ArrayLimitError, "Invalid job array"),
    ],
)
def test_a_refusal_is_told_apart_and_submits_nothing(front, asked, count, error, words):
    with pytest.raises(error, match=words):
        front.submit("true", asked, count=count)
    assert not [job for job in front("poll", front.name) if job.state != "ended"]


def test_an_array_may_be_as_long_as_the_limit(front):
    ids = front.submit("true", JobRequest(options=("--hold",)), count=front("array_limit"))
    assert len(ids) == 1000
    assert {job.id for job in front("poll", front.name)} == {job.id for job in front("poll", None, ids)} == set(ids)


def test_only_what_can_never_start_is_hopeless(front, slurm_lab):
    cases = [
        (JobRequest(nodes=5), "size"),
        (JobRequest(nodes=3, account="capped"), "size"),
        (JobRequest(walltime_s=3601), "request"),
        (JobRequest(walltime_s=601, account="capped"), "request"),
        (JobRequest(nodes=4), None),
    ]
    slurm_lab.do("exec", "scontrol", "update", "nodename=node4", "state=drain", "reason=test")
    try:
        ids = [front.submit("true", request)[0] for request, _ in cases]
        # Until Slurm has tried a job, its reason may be a passing one.
        expected = [hopeless for _, hopeless in cases]
        wait_for(lambda: [job.hopeless for job in front("poll", None, ids) if job.reason] == expected)
        assert [job.hopeless for job in front("poll", None, ids)] == expected
        front("cancel", ids)
        wait_for(lambda: not slurm_lab.do("exec", "squeue", "-h"))
        front.submit("sleep 600", JobRequest(nodes=2, most_nodes=4, exclusive=True))
        assert front.until("running")[0].hosts == ("node1", "node2", "node3")
    finally:
        slurm_lab.do("exec", "scontrol", "update", "nodename=node4", "state=resume")


def test_srun_and_mpirun_have_the_whole_job_beside_the_launcher(front):
    inside = Slurm.job_environment
    body = f"""
        set -- $(printf '%s\\n' "{inside.hosts}" | tr -s ' ' '\\n' | awk '!seen[$0]++')
        echo "{inside.id} $* {inside.cpus}"
        mkfifo up
        {shlex.join(inside.launcher).replace("{host}", "'$2'")} \\
            sh -c 'echo $(hostname) $SLURM_CPUS_ON_NODE $CUDA_VISIBLE_DEVICES $SLURM_STEP_ID; sleep 600' >up &
        exec <up; read -r line; echo "$line"
        srun sh -c 'echo $(hostname) $SLURM_CPUS_PER_TASK' </dev/null | sort | xargs
        printf '%s slots=2\\n' "$@" >hostfile
        mpirun --hostfile hostfile -n 4 sh -c 'echo $(hostname) $SLURM_CPUS_ON_NODE' </dev/null | sort | xargs
        kill $!
    """
    (number,) = front.submit(body, WIDE)
    (job,) = front.until("ended")
    first, other = job.hosts
    assert front.printed(number)[:4] == [
        f"{number} {first} {other} 4",
        f"{other} 4 0,1",
        f"{first} 2 {first} 2 {other} 2 {other} 2",
        f"{first} 4 {first} 4 {other} 4 {other} 4",
    ]


def test_an_array_s_element_is_entered_with_all_that_it_has(front):
    front.submit("sleep 600", WIDE, count=2)
    for job in front.until("running", "running"):
        first, other = job.hosts
        body = f"""
            echo $(hostname) $SLURM_CPUS_ON_NODE $CUDA_VISIBLE_DEVICES
            srun hostname </dev/null | sort | xargs
            mpirun -H {first}:2,{other}:2 -n 4 hostname </dev/null | sort | xargs
        """
        said = front.enter(job, other, body).communicate(timeout=90)[0].decode()
        assert said.splitlines() == [f"{other} 4 0,1", f"{first} {other}", f"{first} {first} {other} {other}"]


def test_bytes_pass_into_a_job_on_a_named_cluster_and_back_unchanged_and_at_once(front, monkeypatch):
    monkeypatch.setattr(front, "slurm", Slurm(front.slurm.site.with_settings(cluster="lab")))
    front.submit("sleep 600", count=2, throttle=1)
    job, _ = front.until("running", "waiting")
    with front.enter(job, job.hosts[0], "printf ready; exec cat") as process:
        assert process.stdout.read(5) == b"ready"
        data = bytes(range(256)) + os.urandom(1 << 20)
        assert process.communicate(data, 30)[0] == data
    assert front("array_limit") == 1000
