"""`reserve`, `exec`, `put`, `get` and `check` on sites with a scheduler, and on pools. The scheduler is a fake LSF."""

import asyncio
import json
import logging
import os
import re
import shlex
import shutil
import signal
import threading

import pytest
from support.bench import BENCHYARD, kill, wait_for
from support.fake_lsf import FakeLsf

import benchyard
from benchyard.agent.protocol import requests
from benchyard.agent.system import processes
from benchyard.errors import SiteError
from benchyard.model.records import Target
from benchyard.providers import local
from benchyard.transport import transfer, tunnel
from benchyard.transport.relay import ConnectionLostError

pytestmark = pytest.mark.slow


def on_front(work):
    async def main():
        front = await local.connect(Target("local", "front"))
        try:
            await work(front)
        finally:
            await front.close()

    asyncio.run(main())


def test_a_tunnel_carries_a_large_copy_and_hides_the_job_that_we_run_in(bench, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "8")
    monkeypatch.setenv("SLURM_CONF", "/etc/other.conf")
    (bench.folder / "big").write_bytes(data := os.urandom(5 << 20))

    async def work(front):
        node = await tunnel.connect(front, ["env", "-u", "HOME", "WHERE=node"], "node", None)
        seen = (await node.ask(requests.login))["environment"]
        assert seen["WHERE"] == "node" and "SLURM_CONF" in seen and "SLURM_NTASKS" not in seen
        here, there = transfer.HERE, transfer.there(node)
        for source, top, target, place in ((here, "big", there, "sent"), (there, "sent", here, "back")):
            await transfer.copy(source, top, await transfer.listing(source, top), target, place, None)
        await node.close()
        assert len(bench.processes()) == 1

    on_front(work)
    assert (bench.folder / "back").read_bytes() == data


def test_a_tunnel_finds_a_launcher_that_only_a_login_shell_has_on_its_path(bench, monkeypatch):
    bench.write('#!/bin/sh\nLAUNCHED=yes exec "$@"\n', "bin/blaunch").chmod(0o755)
    bench.write(f"PATH={bench.folder}/bin:$PATH", ".profile")
    monkeypatch.setenv("SSH_CONNECTION", "127.0.0.1 50000 127.0.0.1 22")
    monkeypatch.setenv("HOME", str(bench.folder))

    async def work(front):
        node = await tunnel.connect(front, ["env", "-uA", "sh", "-c", 'exec blaunch "$@"', "sh"], "node", None)
        assert (await node.ask(requests.login))["environment"]["LAUNCHED"] == "yes"
        await node.close()

    on_front(work)


def test_a_tunnel_drops_when_either_end_goes(bench):
    async def work(front):
        first, second = [await tunnel.connect(front, [], name, None) for name in ("node1", "node2")]
        with pytest.raises(ConnectionLostError, match="node1: the connection ended"):
            await first.ask(requests.start_command, number=0, command="kill $PPID", timeout_s=9)
            await first.next_notice()
        with pytest.raises(ConnectionLostError, match="node1: the connection ended"):
            await first.ask(requests.time)
        assert await second.ask(requests.time)
        await front.close()
        with pytest.raises(ConnectionLostError, match="node2: the front end is lost"):
            await second.next_notice()
        await asyncio.gather(first.close(), second.close())

    on_front(work)
    wait_for(lambda: not bench.processes())


def test_a_tunnel_that_cannot_start_says_why_and_leaves_nothing(bench):
    async def work(front):
        with pytest.raises(SiteError, match="there is no nosuchrun on PATH"):
            await tunnel.connect(front, ["nosuchrun"], "node", None)
        with pytest.raises(SiteError, match=r"node: no Python 3\.8 or later at /nowhere\. Install"):
            await tunnel.connect(front, [], "node", "/nowhere")
        with pytest.raises(ConnectionLostError, match="node: job has expired"):
            await tunnel.connect(front, ["sh", "-c", "echo job has expired >&2"], "node", None)
        deaf = asyncio.create_task(tunnel.connect(front, ["sh", "-c", "touch begun; sleep 301"], "node", None))
        await asyncio.to_thread(wait_for, (bench.folder / "begun").exists)
        await front.close()
        with pytest.raises(ConnectionLostError):
            await deaf

    on_front(work)
    wait_for(lambda: not bench.processes())


def describe(bench, more=""):
    bench.write(f"run: 'true'\nsites:\n  hpc: {{provider: lsf, root: work, poll: 0.05s, {more}}}")


@pytest.fixture
def lsf(bench, tmp_path, monkeypatch):
    describe(bench)
    with FakeLsf(tmp_path / "lsf") as fake:
        yield fake.install(monkeypatch)
        assert not fake.unfinished()


def test_a_job_holds_the_hosts_for_the_block_and_goes_on_an_exception(bench, lsf):
    describe(bench, "queue: normal, account: maths, nodes: 1")
    bench.write("1", "data")
    with pytest.raises(ZeroDivisionError), benchyard.reserve("hpc", nodes=2, walltime="5m") as hosts:
        assert [str(job.id) for job in lsf.jobs("RUN")] == [hosts.job] and hosts.names == ["node1", "node2"]
        hosts.put("data", "data.${{ host.rank }}")
        assert all(reply.ok for reply in hosts.run("echo ${FAKE_LSF_HOST%% *} >>data.${{ host.rank }}"))
        hosts.get("data.${{ host.rank }}", "back")
        raise ZeroDivisionError
    assert bench.lines("back/node2/data.1") == ["1node2"] and not list(bench.folder.glob("work/*/reservations/*"))
    (words,) = map(" ".join, lsf.calls("bsub"))
    assert all(part in words for part in ("-q normal", "-P maths", " -x", "-W "))


@pytest.mark.parametrize("faults", [["fail"], ["lose", None], ["twice"]])
def test_a_doubtful_submission_leaves_one_job(bench, lsf, faults):
    lsf.spoil_submissions(*faults)
    with benchyard.reserve("hpc", nodes=2) as hosts:
        assert [str(job.id) for job in lsf.unfinished()] == [hosts.job] and len(lsf.calls("bsub")) == len(faults)


def test_a_full_queue_is_waited_for_and_a_refusal_is_not(bench, lsf, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("benchyard"), "propagate", True)
    caplog.set_level(logging.INFO, "benchyard")
    lsf.configure(paused=True, pending_cap=1)
    lsf.run("bsub", "true", check=True)
    opener = threading.Thread(target=lambda: (wait_for(lambda: "waiting" in caplog.text), lsf.configure(paused=False)))
    opener.start()
    with benchyard.reserve("hpc") as hosts:
        assert len(hosts.names) == 1 and "hpc: waiting to submit" in caplog.text
    opener.join()
    describe(bench, "queue: nope")
    with pytest.raises(SiteError, match=r"hpc: the job is refused: .*No such queue"), benchyard.reserve("hpc"):
        pass


def test_a_job_that_is_preempted_ends_its_commands_and_says_so(bench, lsf):
    with benchyard.reserve("hpc") as hosts:
        begun = (bench.folder / "work" / "begun").exists
        threading.Thread(target=lambda: (wait_for(begun), lsf.preempt(hosts.job))).start()
        (reply,) = hosts.run("touch begun; sleep 301")
        assert reply.exit_code is None and f"node1: job {hosts.job} was preempted (TERM_PREEMPT" in reply.stderr
        wait_for(lambda: not any(line.startswith("sleep 301") for line in bench.processes().values()))
        with pytest.raises(SiteError, match="was preempted"):
            hosts.run("true")


def test_a_kept_job_is_attached_to_and_never_cancelled(bench, lsf):
    bench.write("run: 'true'\nsites: {other: {provider: local}}", "a.yaml")
    describe(bench, "nodes: 1, keep: true")
    (job,) = re.findall(r"`--site hpc@(\d+)`", bench.cli("exec", "--site", "hpc", "true").stderr)
    with pytest.raises(benchyard.InputError, match=f"job {job} has 1"), benchyard.reserve(f"hpc@{job}", nodes=2):
        pass
    assert (len(lsf.calls("bsub")), lsf.calls("bkill")) == (1, [])
    lsf.run("bkill", job)
    wait_for(lambda: not lsf.unfinished())
    for wanted, words in ((job, "was cancelled"), ("9999", "knows no job 9999"), ("current", "not running in one")):
        with pytest.raises(SiteError, match=words), benchyard.reserve(f"hpc@{wanted}"):
            pass


@pytest.mark.parametrize("keep", [False, True])
def test_ctrl_c_during_the_submission_waits_for_its_job_and_cancels_or_keeps_that(bench, lsf, monkeypatch, keep):
    describe(bench, f"nodes: 1, lost_after: 0.1s, keep: {str(keep).lower()}")
    bench.write(f'#!/bin/sh\ntouch {bench.folder}/asked; sleep 2; exec {shutil.which("bsub")} "$@"', "slow/bsub").chmod(
        0o755
    )
    monkeypatch.setenv("PATH", str(bench.folder / "slow"), prepend=os.pathsep)
    lsf.configure(paused=True)
    process = bench.start("exec", "--site", "hpc", "true")
    wait_for((bench.folder / "asked").exists)
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate()
    (job,) = lsf.jobs()
    assert (job.stat, f"job {job.id} is kept" in stderr) == ("PEND" if keep else "EXIT", keep)
    lsf.run("bkill", str(job.id))


def test_exec_works_on_the_job_that_it_runs_in(bench, lsf):
    command = [*BENCHYARD, "exec", "--site", "hpc@current", "touch ${{ host.name }}.$LSB_JOBID"]
    script = bench.write(f"#!/bin/sh\n{shlex.join(command)}", "job.sh")
    script.chmod(0o755)
    lsf.run("bsub", "-n", "2", "-R", "span[ptile=1]", "-o", "out", script, check=True)
    (job,) = wait_for(lambda: lsf.jobs("DONE", "EXIT"))
    assert sorted(os.listdir("work")) == [f"node1.{job.id}", f"node2.{job.id}"] and job.stat == "DONE"


def test_the_job_ends_by_itself_when_the_front_end_falls_silent(bench, lsf):
    describe(bench, "nodes: 1, lost_after: 2s")
    process = bench.start("exec", "--site", "hpc", "echo begun; sleep 301")
    assert process.stdout.readline() == "begun\n"
    process.send_signal(signal.SIGSTOP)
    kill([pid for pid, each in processes.table().items() if each.parent == process.pid])
    process.kill()
    process.communicate()
    assert wait_for(lambda: lsf.jobs("DONE")) and not lsf.calls("bkill")


def test_mistakes_are_found_before_anything_is_submitted(bench, lsf):
    assert "--site hpc@JOB" in bench.cli("get", "--site", "hpc", "out", status=2).stderr
    describe(bench, "nodes: 1")
    assert "cannot read nothing" in bench.cli("put", "--site", "hpc", "nothing", status=2).stderr
    assert not lsf.calls()


POOLS = """
run: 'true'
sites:
  one: {provider: local, root: one, vars: {size: 1}}
  two: {provider: local, root: two}
  hpc: {provider: lsf, root: work}
  both: {provider: pool, sites: [one, two], vars: {size: 2}}
  mixed: {provider: pool, sites: [one, hpc]}
"""


def test_a_pool_gives_the_hosts_of_its_sites_unless_one_has_a_scheduler(bench):
    bench.write(POOLS)
    with benchyard.reserve("both") as hosts:
        replies = hosts.run("echo ${{ host.rank }} ${{ site.name }} ${{ size }} ${PWD##*/}")
        assert [reply.stdout for reply in replies] == ["0 one 1 one\n", "1 two 2 two\n"]
        assert len(set(hosts.names)) == 2 and hosts.job is None
    with pytest.raises(benchyard.InputError, match="write hpc@JOB"), benchyard.reserve("mixed"):
        pass


def test_check_examines_each_site_of_a_pool_and_asks_the_scheduler(bench, lsf):
    bench.write(POOLS)
    one, hpc = json.loads(bench.cli("check", "--site", "mixed", "--format", "json").stdout)
    assert (one["site"], hpc["site"], hpc["ok"], hpc["load"], hpc["engines"]) == ("one", "hpc", True, None, None)
    lsf.configure(down=True)
    assert "the scheduler does not answer" in bench.cli("check", "--site", "hpc", status=3).stdout
    assert not lsf.calls("bsub")
