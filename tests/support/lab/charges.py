"""What the lab's schedulers say that jobs were charged. It shares no code with benchyard's own reading of that."""

import contextlib
import json
import re

import pytest

from support.bench import wait_for


def last_slurm_job(cluster):
    return max(map(int, cluster.front("sacct -nPX -S 1970-01-02 -o JobIDRaw").split()), default=0)


def sacct_hours(cluster, after):
    """Of every start of the jobs whose numbers are above `after`."""
    hours = dict.fromkeys(("node_hours", "core_hours", "gpu_hours"), 0.0)
    for line in cluster.front("sacct -nPXD -o JobIDRaw,ElapsedRaw,AllocNodes,AllocCPUS,AllocTRES").split():
        number, elapsed_s, nodes, cpus, tres = line.split("|")
        if int(number) > after:
            gpus = re.search(r"gres/gpu=(\d+)", tres)
            for figure, count in zip(hours, (nodes, cpus, gpus[1] if gpus else 0), strict=True):
                hours[figure] += int(count) * int(elapsed_s) / 3600
    return hours


def oarstat_hours(cluster, ids):
    jobs = json.loads(cluster.front("oarstat -f -J " + " ".join(f"-j {job}" for job in ids))).values()
    hours = {"node_hours": 0.0, "core_hours": 0.0}
    for job in jobs:
        elapsed_h = (int(job["stopTime"]) - int(job["startTime"])) / 3600
        hours["node_hours"] += len(job["assigned_network_address"]) * elapsed_h
        hours["core_hours"] += len(job["assigned_resources"]) * elapsed_h
    return hours


def assert_charged(bench, read_hours):
    """The scheduler's accounting may be a few seconds behind."""
    (cost,) = bench.status()["cost"]

    def ours(hours):
        return {figure: cost[figure] for figure in hours}

    with contextlib.suppress(AssertionError):
        wait_for(lambda: ours(hours := read_hours()) == pytest.approx(hours), 10)
    hours = read_hours()
    print(cost, hours)
    assert all(hours.values())
    assert ours(hours) == pytest.approx(hours, rel=0.05)
    return cost
