"""The example `policies`."""

import csv
import json
import os
import shutil
import statistics
import sys

import pytest
from click.testing import CliRunner
from support.bench import CHECKOUT

from benchyard import cli


def invoke(*words):
    done = CliRunner().invoke(cli.benchyard, words, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.slow
def test_policies_and_cluster_sizes_are_compared_over_the_same_traces(bench, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    shutil.copytree(CHECKOUT / "examples/policies", bench.folder, dirs_exist_ok=True)
    invoke("run", "policies.yaml", "--repeat", "2", "--where", "policy in ('fifo', 'dlas-gpu') and nodes != 5")
    rows = [row for row in bench.rows("results/policies") if row["status"] == "passed"]
    jct, traces = {}, {1: set(), 2: set()}
    for row in rows:
        folder, metrics = bench.folder / "results/policies" / row["dir"], row["metrics"]
        policy, nodes = row["params"].values()
        jobs, gpus = (list(csv.DictReader(bench.lines(folder / name))) for name in ("job.csv", "gpu.csv"))
        assert len(jobs) == 1000 and len(gpus[0]) == 1 + 4 * nodes
        assert metrics["mean_jct"] == pytest.approx(statistics.mean(float(job["jct"]) for job in jobs))
        assert (metrics["preemptions"] > 0) == (policy == "dlas-gpu")
        jct[policy, nodes, row["repeat"]] = metrics["mean_jct"]
        traces[row["repeat"]].add((folder / "trace.csv").read_text())
    assert len(traces[1]) == len(traces[2]) == 1 and traces[1] != traces[2]
    for repeat in traces:
        assert jct["fifo", 4, repeat] > jct["dlas-gpu", 4, repeat] > jct["dlas-gpu", 6, repeat]
    against_fifo = ["--baseline", "policy == 'fifo'", "--metric", "mean_jct", "--format", "json"]
    compared = json.loads(invoke("compare", "policies.yaml", *against_fifo))
    small, large = (row["ratio"] for row in compared if row["ratio"])
    assert small < large < 1
