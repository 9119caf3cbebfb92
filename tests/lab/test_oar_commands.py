"""The OAR scheduler's commands against a real OAR, as bob."""

import asyncio
import itertools
import json
import time

import pytest
from support.bench import wait_for
from support.sites import site_of

from benchyard.providers import registry
from benchyard.providers.base import JobRequest, QueueFullError, Submission, SubmitRejectedError, TooBigError
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.grid5000.kadeploy import Deploy
from benchyard.providers.oar.scheduler import Oar

FOLDER = "/srv/shared/bob/a b%jobid%;é"
NUMBERS = itertools.count()


class Cluster:
    def __init__(self, lab, wait):
        self.login = {"login": "bob@front", "ssh_options": ["-F", lab.ssh_config]}
        self.wait = wait
        self.relay = wait(registry.connect(registry.targets(self.oar().site)[0]))
        self.front_end = wait(FrontEnd.open(self.relay, "front"))

    def oar(self, **settings):
        return Oar(site_of("oar", **self.login, **settings))

    def run(self, *argv, stdin=""):
        done = self.wait(self.front_end.run(argv, stdin=stdin))
        assert done.code == 0, done.words
        return done.stdout

    def submit(self, body="exec sleep 600", count=1, site=None, **request):
        name = f"by-{next(NUMBERS)}"
        path = f"{FOLDER}/{name}'s.sh"
        self.run("sh", "-c", 'mkdir -p "${0%/*}" && cat >"$0" && chmod +x "$0"', path, stdin=f"#!/bin/sh\n{body}\n")
        submission = Submission(name, JobRequest(**request), path, FOLDER, count)
        return self.wait(self.oar(**site or {}).submit(self.front_end, submission))

    def until(self, state, ids):
        jobs = []

        def reached():
            jobs[:] = self.wait(self.oar().poll(self.front_end, None, ids))
            return {job.state for job in jobs} == {state}

        try:
            wait_for(reached, 120)
        except AssertionError:
            pytest.fail(f"not all are {state}: {jobs}")
        return jobs

    def poll(self):
        return [job for job in self.wait(self.oar().poll(self.front_end, "by-")) if job.state != "ended"]

    def cancel(self, ids):
        self.wait(self.oar().cancel(self.front_end, ids))

    def output(self, job):
        return self.run("cat", self.oar().output_file(FOLDER, job.id))


@pytest.fixture
def cluster(oar_lab):
    with asyncio.Runner() as runner:
        yield (cluster := Cluster(oar_lab, runner.run))
        if ids := [job.id for job in cluster.poll()]:
            cluster.cancel(ids)
            cluster.until("ended", ids)
        runner.run(cluster.relay.close())


def test_jobs_know_themselves_and_end_with_a_verdict(cluster):
    inside = Oar.job_environment
    body = f'echo "{inside.id}" "{inside.cpus}" $(echo "{inside.hosts}" | uniq); pwd >&2'
    ids = cluster.submit(body, nodes=2, cpus=3, memory_bytes=2**30, account="my project", site={"cluster": "b"})
    ids += cluster.submit("exit 3", count=2, cpus=1, licences=(("solver", 1),), site={"cluster": "a"})
    first, *array = cluster.until("ended", [*ids, "99999"])
    assert (first.verdict, cluster.output(first)) == ("done", f"{first.id} 3 node3 node4\n{FOLDER}\n")
    assert [(job.verdict, job.reason, len(job.hosts)) for job in array] == [("failed", "exit code 3", 1)] * 2
    cluster.cancel([*ids, "99999"])


@pytest.mark.parametrize(
    ("request_", "kind", "words"),
    [
        ({"queue": "nope"}, SubmitRejectedError, "queue '?nope'? does not exist"),
        ({"nodes": 2, "site": {"cluster": "z"}}, SubmitRejectedError, "No host that you may use has cluster='z'"),
        ({"site": {"properties": "nope=1"}}, SubmitRejectedError, '"nope" does not exist'),
        ({"nodes": 3, "count": 2, "site": {"cluster": "a"}}, TooBigError, "not enough resources"),
        ({"gpus": 1}, TooBigError, '"gpu" does not exist'),
    ],
)
def test_a_refusal_says_whose_fault_it_is(cluster, request_, kind, words):
    with pytest.raises(kind, match=words):
        cluster.submit(**request_)


def test_free_nodes_are_taken_from_best_effort_jobs_and_can_be_entered(cluster):
    yielding = cluster.submit(site={"besteffort": True, "properties": "host='node3'"})
    cluster.until("running", yielding + cluster.submit(site={"properties": "host='node1'"}))
    with pytest.raises(QueueFullError, match="2 of 4 nodes are free"):
        cluster.submit(nodes=3, most_nodes=4, site={"besteffort": True})
    (job,) = cluster.until("running", cluster.submit(nodes=2, most_nodes=9, walltime_s=300))
    assert sorted(job.hosts) == ["node2", "node3", "node4"]
    assert 240 < job.left_s <= 300
    assert cluster.until("ended", yielding)[0].verdict == "preempted"

    variables = " ".join(f"{name}={value}" for name, value in Oar.job_environment.variables.items())
    mpi = f"{variables} mpirun --mca plm_base_verbose 1 -H node3,node4 hostname 2>&1"
    said = cluster.run(*cluster.oar().enter(job, "node2", {}), "sh", stdin=f"hostname; {mpi}")
    assert [line for line in sorted(said.splitlines()) if " " not in line] == ["node2", "node3", "node4"]
    assert "oarsh" in said
    cluster.cancel([job.id])
    assert cluster.until("ended", [job.id])[0].verdict == "cancelled"


def test_reservations_go_around_each_other(cluster):
    def date(after_s):
        return cluster.run("date", "-d", f"@{now + after_s}", "+%F %T").strip()

    now = int(time.time())
    (fixed,) = cluster.submit(nodes=3, walltime_s=600, site={"start": date(600)})
    with pytest.raises(SubmitRejectedError, match="could run at"):
        cluster.submit(nodes=2, walltime_s=600, site={"start": date(700)})
    (first,) = cluster.submit(nodes=2, most_nodes=4, walltime_s=900, site={"start": "first"})
    assert {job.id: job.reason for job in cluster.poll()} == {
        fixed: f"Waiting, scheduled to start at {date(600)}",
        first: f"Waiting, scheduled to start at {date(1320)}",
    }


def test_a_reservation_that_starts_late_has_less_time(cluster):
    earlier = cluster.run("date", "-d", "100 seconds ago", "+%F %T").strip()
    (job,) = cluster.until("running", cluster.submit(walltime_s=300, options=("-r", earlier)))
    assert 140 < job.left_s <= 200


def test_an_image_is_deployed_once_and_entered_as_root(cluster):
    site = {"deploy": Deploy("debian12-nfs", tries=2)}
    oar = cluster.oar(**site)
    faults = json.dumps({"node2": ["ko"], "node3": ["ko", "lost"]})
    cluster.run(
        "sh", "-c", "rm -rf .fake-kadeploy; mkdir .fake-kadeploy; cat >.fake-kadeploy/faults.json", stdin=faults
    )
    (job,) = cluster.until("running", cluster.submit(nodes=3, site={**site, "properties": "host!='node4'"}))
    assert sorted(cluster.wait(oar.prepare(cluster.front_end, job))) == ["node1", "node2"]
    assert sorted(cluster.wait(oar.prepare(cluster.front_end, job))) == ["node1", "node2", "node3"]
    calls = [json.loads(line)["nodes"] for line in cluster.run("cat", ".fake-kadeploy/calls.jsonl").splitlines()]
    assert list(map(sorted, calls)) == [["node1", "node2", "node3"], ["node2", "node3"], ["node3"]]
    assert cluster.run(*oar.enter(job, "node2", {}), "sh", stdin="id -un; cat deployed") == "root\ndebian12-nfs\n"
    # With -F, the lab's own key and its known hosts are left out.
    hop = "ssh -F .ssh/config -o BatchMode=yes -o GlobalKnownHostsFile=/dev/null -o IdentitiesOnly=yes"
    script = f"{hop} node1 hostname </dev/null; {hop} node3 hostname </dev/null; "
    script += f"{hop} -i .ssh/benchyard node4 true || echo refused"
    assert cluster.run(*oar.enter(job, "node2", {}), "sh", stdin=script).split() == ["node1", "node3", "refused"]
