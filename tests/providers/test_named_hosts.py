"""Pinned runs on schedulers: how each lists its hosts, and whole campaigns on the fakes. The lab has the real ones."""

import asyncio
import sys

import pytest
from support import pinning
from support.bench import finish, wait_for
from support.fake_pbs import FakePbs
from support.front_ends import ScriptedFrontEnd, submit_command
from support.planning import points
from support.sites import site_of

import benchyard
from benchyard.model.host_states import HostState
from benchyard.providers import registry
from benchyard.providers.base import JobRequest, Submission, SubmitRejectedError

HOSTS = {"node1": 2, "node2": 2, "node3": 2}
EACH = "site: here\nrun: 'true'\nparams: {node: {hosts: each}}"
IDLE = HostState()
BUSY = HostState(is_busy=True)


def states(provider, replies, **request):
    scheduler = registry.scheduler(site_of(provider))
    return asyncio.run(scheduler.host_states(ScriptedFrontEnd(replies), JobRequest(**request)))


def test_slurm_tells_nodes_that_are_out_of_use_from_busy_and_sleeping_ones():
    rows = ["idle|none", "idle~|none", "mixed|none", "drained|bad | DIMM", "idle*|none", "maint|none", "down*|Lost"]
    sinfo = "".join(f"4|n{number}|main*|{row}\n" for number, row in enumerate(rows)) + "4|g1|gpu|idle|none\n"
    problems = ["drained (bad | DIMM)", "not responding", "reserved for maintenance", "down (Lost)"]
    assert list(states("slurm", {"sinfo": sinfo}).values()) == [IDLE, IDLE, BUSY, *map(HostState, problems)]
    assert states("slurm", {"sinfo": sinfo}, queue="gpu") == {"g1": IDLE}
    replies = {"sinfo": sinfo, "scontrol": "ReservationName=r\n   Nodes=n[0,5] NodeCnt=2\n"}
    assert states("slurm", replies, options=("--reservation=r",)) == {"n0": IDLE, "n5": IDLE}


def test_lsf_lists_the_hosts_of_the_default_queue_but_for_those_left_out_and_those_with_no_slots():
    rows = ["a ok - 4 0", "b closed_Full - 4 4", "c unavail - 4 0", "login closed_Full - 0 0", "x ok - 4 0"]
    replies = {
        "bparams": " DEFAULT_QUEUE = normal\n",
        "-o hosts normal": "all ~spare/\n",
        "-X spare": "x ok - 4 0 0 0 0 0\n",
        "-X": "".join(f"{row} 0 0 0 0\n" for row in rows),
    }
    assert states("lsf", replies) == {"a": IDLE, "b": BUSY, "c": HostState("unavail")}


def test_pbs_keeps_to_the_vnodes_of_a_queue_that_has_its_own():
    vnodes = {"a": ["state = free"], "b": ["state = offline", "comment = fan"], "g": ["state = job-busy", "jobs = 1"]}
    vnodes["g"].append("queue = gpu")
    texts = ["\n  ".join([host, f"resources_available.host = {host}", *lines]) for host, lines in vnodes.items()]
    replies = {"pbsnodes": "\n\n".join(texts), "qstat": "Server: s\n    default_queue = work\n"}
    assert states("pbs", replies) == {"a": IDLE, "b": HostState("offline (fan)")}
    assert states("pbs", replies, queue="gpu") == {"g": BUSY}


def test_kubernetes_leaves_out_nodes_that_are_kept_for_other_work():
    def node(name, ready="True", **spec):
        return {
            "metadata": {"name": name},
            "spec": spec,
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        }

    master = node("master", taints=[{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}])
    replies = {"kubectl": {"items": [node("a"), node("b", unschedulable=True), node("c", ready="Unknown"), master]}}
    assert states("kubernetes", replies) == {"a": IDLE, "b": HostState("cordoned"), "c": HostState("not ready")}


@pytest.mark.parametrize(
    ("provider", "options"),
    [("slurm", ("-w", "c")), ("lsf", ("-m", "c")), ("pbs", ("-l", "select=2")), ("sge", ("-l", "h=c"))],
)
def test_an_option_that_would_replace_the_pinned_hosts_is_refused(provider, options):
    submission = Submission("by-1", JobRequest(hosts=("a",), options=options), "/job", "/r")
    with pytest.raises(SubmitRejectedError, match="cannot be pinned"):
        submit_command(registry.scheduler(site_of(provider)), submission)


@pytest.fixture
def lsf(farm):
    farm.lsf.configure(hosts=HOSTS)
    return farm.lsf


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["", "nodes: 3"])
def test_on_lsf_a_closed_host_is_tested_by_a_later_run(bench, farm, lsf, keys):
    farm.describe(keys)
    pinning.check_a_drained_host_is_tested_later(
        bench, "closed_Adm", lambda: lsf.configure(closed=["node3"]), lambda: lsf.configure(closed=[])
    )


@pytest.mark.slow
def test_on_pbs_runs_go_to_their_hosts(bench, tmp_path, monkeypatch):
    bench.describe_sites(f"here: {{provider: pbs, poll: 0.1s, pack: true, python: {sys.executable}}}")
    with FakePbs(tmp_path / "pbs", hosts=HOSTS) as pbs:
        pbs.install(monkeypatch)
        pinning.check_runs_go_to_their_hosts(bench)


@pytest.mark.slow
def test_a_job_is_taken_back_when_its_host_is_closed_while_it_waits(bench, lsf):
    lsf.run("bsub", "-m", "node3", "sleep 300")
    bench.write(EACH)
    controller = bench.start("run", "c.yaml")
    wait_for(lambda: len(lsf.jobs("DONE")) == 2 and lsf.jobs("PEND"))
    lsf.configure(closed=["node3"])
    assert "  node3: closed_Adm." in finish(controller, 1)
    assert not lsf.jobs("PEND")

    calls = len(lsf.calls())
    assert "Not tested: node3 (1 run): closed_Adm" in bench.cli("status", "c.yaml", status=None).stdout
    bench.cli("summary", "c.yaml", status=None)
    assert len(lsf.calls()) == calls


@pytest.mark.slow
def test_a_reservation_keeps_its_hosts_and_a_queue_gives_todays_or_else_the_last(bench, farm, lsf, caplog):
    def hosts():
        return [point["node"] for point in points(bench, EACH)]

    farm.describe("nodes: 2")
    lsf.configure(closed=["node1"])
    assert [row["hosts"] for row in bench.run(EACH)] == [["node2"], ["node3"]]
    lsf.configure(closed=[])
    assert hosts() == ["node2", "node3"]
    farm.describe()
    assert hosts() == ["node1", "node2", "node3"]
    lsf.configure(down=True)
    assert hosts() == ["node2", "node3"]
    assert "Going on with those of the last run" in caplog.text
    with pytest.raises(benchyard.SiteError, match="cannot be listed"):
        points(bench, f"name: new\n{EACH}")


@pytest.mark.slow
def test_plan_shows_the_hosts_in_each_submission_and_submit_refuses(bench, farm, lsf):
    bench.write("site: here\nrun: 'true'\nresources: {hosts: [node2, node1]}")
    assert "-m 'node2 node1'" in bench.cli("plan", "c.yaml", "--scripts").stdout
    farm.describe("nodes: 3")
    assert "-n 2 -m 'node1 node2'" in bench.cli("plan", "c.yaml", "--scripts").stdout
    with pytest.raises(benchyard.InputError, match="it is pinned to hosts"):
        bench.run(submit=True)
