"""Trivial runs on the lab's Slurm: packed, as arrays, and by sbatch and submitit. Exits 1 if a target is missed.

It needs root, and takes down any lab that is up under the same LAB_DIR. All contenders run on the front end, as bob.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import alternate, count, verdict

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.lab.clusters import Cluster
from support.lab.labs import Hosts, script

RATE_TARGET = 10
QUERIES = ("squeue", "sacct", "scontrol", "sinfo")
SUBMITIT = """
import subprocess, sys, submitit
executor = submitit.SlurmExecutor("out")
executor.update_parameters(time=5, array_parallelism=1000)
jobs = executor.map_array(subprocess.call, [["/bin/true", str(n)] for n in range(int(sys.argv[1]))])
assert not any(job.result() for job in jobs)
"""
# `sbatch --wait` looks ever more rarely, which would be held against the array.
ARRAY = """
job=$(sbatch --parsable --array=1-{runs} -o out.%a --wrap '/bin/true $SLURM_ARRAY_TASK_ID')
while [ -n "$(squeue -h -j $job)" ]; do sleep 0.5; done
[ $(ls out.* | wc -l) = {runs} ] && [ -z "$(cat out.*; squeue -h -t FAILED,CANCELLED -j $job)" ]
"""


class Contest:
    def __init__(self, lab: Hosts) -> None:
        self.cluster = cluster = Cluster(lab, None, "slurm")
        cluster.on_front("mkdir counting")
        for name in QUERIES:
            # The jobs inherit PATH, and what they ask of Slurm's commands on their nodes is no query of ours.
            counter = f'#!/bin/sh\n[ -n "$SLURM_JOB_ID" ] || echo {name} >>queries\nexec /usr/bin/{name} "$@"'
            cluster.on_front(f"echo '{counter}' >counting/{name}; chmod +x counting/{name}")
        with tempfile.TemporaryDirectory() as folder:
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, "submitit==1.5.4"]
            subprocess.run(install, check=True)
            lab.do("exec", "sh", "-c", f"cp -r {folder} {cluster.shared}/peer && chmod -R a+rX {cluster.shared}/peer")
        self.queries: dict[tuple[bool, int], tuple[int, float]] = {}

    def seconds(self, command: str) -> float:
        self.cluster.on_front("rm -rf work; mkdir work")
        began = time.monotonic()
        self.cluster.on_front(f"PATH=$PWD/counting:$PATH; cd work; set -e; {command}")
        return time.monotonic() - began

    def benchyard(self, runs: int, pack: bool) -> float:
        campaign = {"params": {"n": {"from": 1, "to": runs}}, "run": "/bin/true ${{ n }}", "site": "s"}
        campaign["sites"] = {"s": {"provider": "slurm", "pack": pack}}
        elapsed_s = self.seconds(f"echo '{json.dumps(campaign)}' >c.yaml; benchyard run c.yaml")
        rows = json.loads(self.cluster.on_front("benchyard export work/c.yaml"))
        if sorted(row["params"]["n"] for row in rows if row["status"] == "passed") != list(range(1, runs + 1)):
            sys.exit(f"not every one of the {runs:,} runs passed exactly once")
        self.queries[pack, runs] = len(self.cluster.lines("work/queries")), elapsed_s
        return runs / elapsed_s

    def array(self, runs: int) -> float:
        return runs / self.seconds(ARRAY.format(runs=runs))

    def submitit(self, runs: int) -> float:
        return runs / self.seconds(f"PYTHONPATH={self.cluster.shared}/peer python3 -c '{SUBMITIT}' {runs}")


def measure(contest: Contest, runs: int, rounds: int) -> bool:
    print(f"{runs:,} runs of /bin/true N on four nodes with four CPUs each")
    rates = alternate(
        {
            "packed": lambda: contest.benchyard(runs, pack=True),
            "unpacked": lambda: contest.benchyard(runs, pack=False),
            "sbatch array": lambda: contest.array(runs),
            "submitit": lambda: contest.submitit(runs),
        },
        rounds,
    )
    print(f"packed: {rates['packed'] / rates['submitit']:.0f} times the rate of submitit")
    ratio = rates["packed"] / rates["sbatch array"]
    fast = verdict(
        f"{ratio:.1f} times the rate of a plain array, against a target of {RATE_TARGET}", ratio >= RATE_TARGET
    )
    tenth = max(1, runs // 10)
    for size, pack in ((tenth, True), (10 * runs, True), (tenth, False)):
        contest.benchyard(size, pack)
    print()
    for (pack, size), (queries, elapsed_s) in sorted(contest.queries.items()):
        print(f"{size:>7,} runs {'packed' if pack else 'unpacked':<8} {queries:>4} queries in {elapsed_s:.0f} s")
    # They are made by the clock, so a longer campaign has a few more.
    growth = max(contest.queries[pack, runs][0] / contest.queries[pack, tenth][0] for pack in (True, False))
    return (
        verdict(f"ten times the runs take {growth:.1f} times the queries, against a target of 2", growth <= 2) and fast
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=count, default=1000, help="runs, at most 1000 (default: %(default)s)")
    parser.add_argument("--rounds", type=count, default=1, help="default: %(default)s")
    options = parser.parse_args()
    if os.geteuid() or options.n > 1000:
        parser.error("this needs root, for the lab, whose arrays have at most 1000 elements")
    lab = Hosts(4)
    try:
        script("slurm.sh", "up", "--acct")
        return measure(Contest(lab), options.n, options.rounds)
    finally:
        lab.do("down")


if __name__ == "__main__":
    sys.exit(not main())
