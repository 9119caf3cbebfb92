"""Trivial runs on the lab's Slurm, a job each, beside a plain array; and their queries. Exits 1 if a target is missed.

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

UNPACKED_TARGET = 0.5  # times the rate of a plain array
PACKED_TARGET = 10
QUERY_GROWTH_TARGET = 2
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
    """Runs each contender on the front end, and counts the queries that benchyard makes."""

    def __init__(self, lab: Hosts) -> None:
        cluster = Cluster(lab, None, "slurm")
        self.cluster = cluster
        cluster.on_front("mkdir counting")
        for name in QUERIES:
            # The jobs inherit PATH, and what they ask of Slurm's commands on their nodes is no query of ours.
            counter = f'#!/bin/sh\n[ -n "$SLURM_JOB_ID" ] || echo {name} >>queries\nexec /usr/bin/{name} "$@"'
            cluster.on_front(f"echo '{counter}' >counting/{name}; chmod +x counting/{name}")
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

    def install_submitit(self) -> None:
        place = f"{self.cluster.shared}/peer"
        with tempfile.TemporaryDirectory() as folder:
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, "submitit==1.5.4"]
            subprocess.run(install, check=True)
            self.cluster.lab.do("exec", "sh", "-c", f"cp -r {folder} {place} && chmod -R a+rX {place}")

    def submitit(self, runs: int) -> float:
        return runs / self.seconds(f"PYTHONPATH={self.cluster.shared}/peer python3 -c '{SUBMITIT}' {runs}")


def compare_rates(contest: Contest, runs: int, rounds: int, everything: bool) -> bool:
    print(f"{runs:,} runs of /bin/true N on four nodes with four CPUs each")
    contenders = {
        "packed": lambda: contest.benchyard(runs, pack=True),
        "unpacked": lambda: contest.benchyard(runs, pack=False),
        "sbatch array": lambda: contest.array(runs),
    }
    if everything:
        contest.install_submitit()
        contenders["submitit"] = lambda: contest.submitit(runs)
    rates = alternate(contenders, rounds)

    def against_array(name: str, target: float) -> bool:
        ratio = rates[name] / rates["sbatch array"]
        return verdict(
            f"{name}: {ratio:.2f} times the rate of a plain array, against at least {target}", ratio >= target
        )

    met = [against_array("unpacked", UNPACKED_TARGET)]
    if everything:
        met.append(against_array("packed", PACKED_TARGET))
        print(f"packed: {rates['packed'] / rates['submitit']:.0f} times the rate of submitit")
    return all(met)


def compare_queries(contest: Contest, runs: int, everything: bool) -> bool:
    """Call it after `compare_rates`, which has counted those of `runs` runs."""
    tenth = max(1, runs // 10)
    for pack in (True, False):
        contest.benchyard(tenth, pack)
    if everything:
        contest.benchyard(10 * runs, pack=True)
    print()
    for (pack, size), (queries, elapsed_s) in sorted(contest.queries.items()):
        print(f"{size:>7,} runs {'packed' if pack else 'unpacked':<8} {queries:>4} queries in {elapsed_s:.0f} s")
    # They are made by the clock, so a longer campaign has a few more.
    growth = max(contest.queries[pack, runs][0] / contest.queries[pack, tenth][0] for pack in (True, False))
    text = f"ten times the runs take {growth:.1f} times the queries, against at most {QUERY_GROWTH_TARGET}"
    return verdict(text, growth <= QUERY_GROWTH_TARGET)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=count, default=1000, help="runs, at most 1000 (default: %(default)s)")
    parser.add_argument("--rounds", type=count, default=1, help="default: %(default)s")
    parser.add_argument("--all", action="store_true", help="also compare packed runs with the array and with submitit")
    options = parser.parse_args()
    if os.geteuid() or options.n > 1000:
        parser.error("this needs root, for the lab, whose arrays have at most 1000 elements")
    lab = Hosts(4)
    try:
        script("slurm.sh", "up", "--acct")
        contest = Contest(lab)
        is_fast = compare_rates(contest, options.n, options.rounds, options.all)
        return compare_queries(contest, options.n, options.all) and is_fast
    finally:
        lab.do("down")


if __name__ == "__main__":
    sys.exit(not main())
