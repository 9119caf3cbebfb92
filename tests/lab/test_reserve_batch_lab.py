"""`reserve`, `exec`, `put`, `get` and `check` on real Slurm and real OAR, as bob and through his login."""

import json
import os
import re
import signal

import pytest
from support.bench import wait_for
from support.lab.clusters import CANCEL
from support.variants import variant

import benchyard


@pytest.fixture(params=["slurm", "oar"])
def cluster(request, clusters):
    return clusters(request.param, name="hpc")


only_slurm = pytest.mark.parametrize("cluster", ["slurm"], indirect=True)


def test_a_reservation_runs_and_copies_on_its_nodes_over_one_connection(cluster, bench):
    (bench.folder / "data").write_bytes(data := os.urandom(3 << 20))
    with benchyard.reserve("hpc", nodes=2, walltime="5m") as hosts:
        assert cluster.queue() == [hosts.job] and len(hosts.names) == 2
        replies = hosts.run("echo $(hostname) $USER $PWD ${SLURM_JOB_ID:-$OAR_JOB_ID} ${{ host.rank }}; sleep 301 &")
        home = cluster.front("echo $HOME").strip()
        expected = [f"{name} bob {home} {hosts.job} {rank}\n" for rank, name in enumerate(hosts.names)]
        assert [reply.stdout for reply in replies] == expected
        hosts.put("data", "/tmp/data")
        assert all(reply.ok for reply in hosts.run("hostname >>/tmp/data"))
        hosts.get("/tmp/data", "back")
        assert cluster.logins() == 1
    for name in hosts.names:
        assert (bench.folder / "back" / name / "data").read_bytes() == data + f"{name}\n".encode()
    assert not cluster.queue()


@pytest.mark.parametrize("cluster", ["slurm", variant("oar")], indirect=True)
def test_a_kept_job_serves_later_commands_until_it_ends_under_one(cluster, bench):
    cluster.describe("nodes: 2, keep: true")
    (job,) = re.findall(r"--site hpc@(\d+)", bench.cli("exec", "--site", "hpc", "true").stderr)
    assert json.loads(bench.cli("check", "--site", f"hpc@{job}", "--format", "json").stdout)[0]["ok"]
    with benchyard.reserve(f"hpc@{job}", nodes=1) as hosts:
        assert (hosts.job, len(hosts.names)) == (job, 1)
    assert cluster.queue() == [job]
    process = bench.start("exec", "--site", f"hpc@{job}", "touch /srv/shared/begun.$(hostname); sleep 301")
    wait_for(lambda: cluster.front("ls /srv/shared").count("begun") == 2)
    cluster.front(f"rm /srv/shared/begun.*; {CANCEL[cluster.provider]} {job}")
    assert process.communicate(timeout=90)[1].count(f"job {job} was cancelled") == 2 and process.returncode == 3
    wait_for(lambda: not cluster.queue())
    assert f"job {job} was cancelled" in bench.cli("check", "--site", f"hpc@{job}", status=3).stdout


@only_slurm
def test_the_job_goes_when_benchyard_is_killed(cluster, bench):
    cluster.describe("nodes: 1")
    process = bench.start("exec", "--site", "hpc", "echo begun; sleep 301")
    assert process.stdout.readline() == "begun\n" and cluster.queue()
    process.kill()
    process.communicate()
    wait_for(lambda: not cluster.queue())


@only_slurm
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_job_that_waits_says_why_and_goes_with_benchyard(cluster, bench, how):
    cluster.describe("nodes: 1, options: [--hold]")
    process = bench.start("exec", "--site", "hpc", "true")
    assert re.fullmatch(r"hpc: job \d+ is waiting \(JobHeldUser\)\.\n", process.stderr.readline())
    process.send_signal(how)
    process.communicate()
    wait_for(lambda: not cluster.queue(), 0 if how == signal.SIGINT else 30)


@only_slurm
def test_what_can_never_start_is_an_error_at_once(cluster):
    with pytest.raises(benchyard.SiteError, match="can never start: Partition"), benchyard.reserve("hpc", nodes=99):
        pass
    assert not cluster.queue()


@pytest.mark.parametrize("cluster", ["oar"], indirect=True)
def test_a_deployment_goes_on_with_the_hosts_that_came_up(cluster):
    cluster.describe("nodes: 4, deploy: {image: debian12-min, tries: 1}")
    cluster.front("""mkdir -p .fake-kadeploy; echo '{"node2": ["ko"]}' >.fake-kadeploy/faults.json""")
    try:
        with benchyard.reserve("hpc", nodes=4) as hosts:
            assert sorted(hosts.names) == ["node1", "node3", "node4"]
            assert {reply.stdout for reply in hosts.run("id -un; cat deployed")} == {"root\ndebian12-min\n"}
    finally:
        cluster.front("rm -r .fake-kadeploy")
        for node in cluster.lab.nodes:
            cluster.lab.on(node, "rm -f /root/deployed /root/.benchyard-image")
