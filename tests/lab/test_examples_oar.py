"""The examples that stand for execo's engines, on real OAR. Kadeploy is a fake."""

import csv
import os
import shlex
import statistics
from collections import Counter
from pathlib import Path

import pytest
import yaml
from support.bench import finish, wait_for
from support.lab.labs import install


@pytest.fixture(scope="module", autouse=True)
def mpi_headers():
    install("libopenmpi-dev")


@pytest.fixture
def oar(clusters):
    cluster = clusters("oar")
    cluster.front(f"mkdir {cluster.shared}/bin")
    command(cluster, "agent-python", f'PATH={cluster.shared}/bin:$PATH exec /usr/bin/python3 "$@"')
    return cluster


def command(cluster, name, script):
    """Put a script ahead of the hosts' own programs, for runs on the sites of `example`."""
    path, text = f"{cluster.shared}/bin/{name}", f"#!/bin/sh\n{script}"
    cluster.front(f"printf '%s\\n' {shlex.quote(text)} >{path}; chmod 755 {path}")


def example(cluster, name, **changes):
    """Write an example, and point its own sites at the lab, as a user would at theirs."""
    assert "That runs on this machine." in cluster.workspace.cli("init", name).stderr
    campaign = yaml.safe_load(Path(f"{name}.yaml").read_text())
    lab = yaml.safe_load(cluster.site(f"python: {cluster.shared}/bin/agent-python"))
    for site, keys in campaign["sites"].items():
        if keys["provider"] == "oar":
            campaign["sites"][site] = keys | lab | changes.get(site, {})
    cluster.workspace.write(yaml.safe_dump(campaign, sort_keys=False), f"{name}.yaml")


def output(name, row, file="stdout"):
    return Path("results", name, row["dir"], file).read_text()


def table(name, row, file):
    return list(csv.DictReader(output(name, row, file).splitlines()))


def test_scaling_compiles_once_and_gives_each_point_that_fits_a_job_on_its_cluster(oar, bench):
    options = {"cores": 2, "mpi_options": ["--display-map"]}
    example(oar, "scaling", gros={"cluster": "a", "vars": {"cores": 2}}, paradoxe={"cluster": "b", "vars": options})
    run = ("run", "scaling.yaml", "--set", "cluster=gros,paradoxe", "--set", "builder=gros")
    said = bench.cli(*run, "--repeat", "1", "--set", "ranks=1,4,8", "--set", "size=64").stdout
    assert "site" not in said and said.count(" skipped ") == 2
    build, *solved = bench.rows("results/scaling")
    assert (build["task"], build["status"], len(solved)) == ("build", "passed", 6)
    nodes = {"gros": {"node1", "node2"}, "paradoxe": {"node3", "node4"}}
    for row in solved:
        ranks, cluster = row["params"]["ranks"], row["params"]["cluster"]
        if ranks == 8:
            assert row["cause"] == "infeasible" and "not enough resources" in row["message"]
            continue
        assert row["status"] == "passed" and row["metrics"]["solve_s"] > 0
        assert len(row["hosts"]) == (ranks + 1) // 2 and set(row["hosts"]) <= nodes[cluster]
        assert f"{ranks} ranks solved" in output("scaling", row)
        assert ("JOB MAP" in output("scaling", row)) == (cluster == "paradoxe")
    bench.cli("plot", "scaling.yaml", "--y", "solve_s:speedup", "-o", "speedup.svg")
    assert all(word in Path("speedup.svg").read_text() for word in ("ranks", "gros", "paradoxe"))


def test_besteffort_goes_on_from_its_checkpoint_to_the_answer_of_an_undisturbed_run(oar, bench):
    """Not at night only: the test cannot wait for it."""
    example(oar, "besteffort", idle={"cluster": "a", "off_hours": False})
    # The first attempt is made to do half of the work, and then hangs.
    command(
        oar,
        "python3",
        f"""[ "$1" = evolve.py ] && [ ! -e "$3" ] || exec /usr/bin/python3 "$@"
        sed '/^GENERATIONS/s/400/200/' "$2" >"$2.half" && /usr/bin/python3 "$1" "$2.half" "$3"
        hostname >>{oar.shared}/log; sleep 307""",
    )
    point = ("--repeat", "1", "--set", "generations=400", "--set", "mutation_rate=0.01", "--set", "selection=0.2")
    controller = bench.start("run", "besteffort.yaml", "--site", "idle", *point)
    (node,) = wait_for(oar.lines, 90)
    oar.front(f"oarsub -p \"host='{node}'\" -l host=1 true")
    assert "was preempted" in finish(controller)
    (row,) = bench.rows("results/besteffort")
    assert row["attempts"] == 2 and "starting at generation 200" in output("besteffort", row)
    assert "MUTATION_RATE  0.01\n" in output("besteffort", row, "param.in")

    bench.cli("run", "besteffort.yaml", *point, "-o", "results/calm")
    (calm,) = bench.rows("results/calm")
    assert output("calm", calm, "state.json") == output("besteffort", row, "state.json")
    assert calm["metrics"]["fitness"] == row["metrics"]["fitness"] > 0.5
    wait_for(lambda: not oar.queue())


def test_farm_fills_each_thread_of_the_deployed_nodes_of_both_sites_and_fetches_every_csv(oar, bench):
    example(oar, "farm", nancy={"cluster": "a", "nodes": 1}, rennes={"cluster": "b", "nodes": 1})
    command(
        oar,
        "python3",
        f"""[ "$1" = shop.py ] || exec /usr/bin/python3 "$@"
        echo $(hostname) $(cat ~/deployed) >>{oar.shared}/log
        until [ -e {oar.shared}/go ]; do sleep 0.2; done; exec /usr/bin/python3 "$@" """,
    )
    threads = len(os.sched_getaffinity(0))
    points = ("--set", f"web={{from: 1, to: {threads + 1}}}", "--set", "app=2,8", "--set", "db=4")
    controller = bench.start("run", "farm.yaml", "--site", "farm", "--repeat", "1", *points)
    wait_for(lambda: len(oar.lines()) >= 2 * threads, 90)
    busy = Counter(oar.lines())
    oar.front(f"touch {oar.shared}/go")
    assert "rennes: deploying debian12-nfs on node" in finish(controller)
    assert list(busy.values()) == [threads] * 2 and all(line.endswith(" debian12-nfs") for line in busy)
    rows = bench.rows("results/farm")
    assert len(rows) == 2 * threads + 2
    for row in rows:
        times = [float(each["response_ms"]) for each in table("farm", row, "requests.csv")]
        assert len(times) == 5000
        assert row["metrics"]["p95_ms"] == pytest.approx(statistics.quantiles(times, n=20)[-1], abs=0.001)
        # Two servers take 77 of the 100 requests that come each second.
        assert (row["metrics"]["p95_ms"] > 3000) == (row["params"]["app"] == 2)


def test_replay_sets_up_slurm_by_role_in_a_job_that_it_leaves_and_keeps_each_schedule(oar, bench):
    example(oar, "replay", grid={"keep": True})
    oar.on_front("true")
    command(oar, "benchyard", 'PYTHONPATH=/srv/shared/packages exec /usr/bin/python3 -m benchyard "$@"')
    run = ("run", "replay.yaml", "--repeat", "1", "--set", "speedup=600", "--set", "scheduler=backfill")
    bench.cli(*run, "--site", "grid", "--where", "workload == 'burst'")
    (job,) = oar.queue()
    bench.cli(*run, "--site", f"grid@{job}")
    assert oar.clear() == [job]
    rows = bench.rows("results/replay")
    assert [row["params"]["workload"] for row in rows] == ["burst", "steady"]
    for row in rows:
        _, *nodes = row["hosts"]
        jobs = table("replay", row, "schedule/job.csv")
        trace = csv.DictReader(Path(f"{row['params']['workload']}.csv").read_text().splitlines())
        assert {each["job_id"]: each["status"] for each in jobs} == {each["job_id"]: "done" for each in trace}
        assert len(nodes) == 2 and {host for each in jobs for host in each["hosts"].split()} == set(nodes)
        assert row["metrics"]["mean_jct"] == pytest.approx(statistics.fmean(float(each["jct"]) for each in jobs))
        assert row["metrics"]["makespan"] == max(float(each["end_time"]) for each in jobs)
        assert not Path("results/replay", row["dir"], "private").exists()
    wait_for(lambda: not oar.queue())
