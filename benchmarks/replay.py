"""Replay a seeded trace on the lab's Slurm and OAR, and print the gap to its simulations.

It needs root, and takes down any lab that is up under the same LAB_DIR. Exits 1 unless every job ran to its end.
"""

import argparse
import csv
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import BENCHYARD, count

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.lab.labs import Hosts, script

CORES = 16
LOAD = 0.8
SPEEDUP = 60


def trace(jobs: int) -> str:
    """Jobs of 1 to 8 cores and of 5 to 30 minutes, which arrive at random."""
    chance = random.Random(1)
    work = [(chance.choice([1, 1, 2, 2, 4, 4, 8]), chance.randrange(300, 1801)) for _ in range(jobs)]
    span_s = round(sum(size * duration for size, duration in work) / CORES / LOAD)
    arrivals = sorted([0, *(chance.randrange(span_s) for _ in work[1:])])
    rows = (f"{at},{size},{arrivals[at]},{duration}\n" for at, (size, duration) in enumerate(work))
    return "job_id,num_cpu,submit_time,duration\n" + "".join(rows)


def replay(lab: Hosts, provider: str, folder: Path) -> None:
    site = f"{{provider: {provider}, login: bob@front, ssh_options: [-F, {lab.ssh_config}]}}"
    (folder / f"{provider}.yaml").write_text(site)
    print(f"\n{provider}: {len(os.sched_getaffinity(0))} CPUs, load {os.getloadavg()[0]:.1f} at the start", flush=True)
    script(f"{provider}.sh", "up")
    words = f"replay trace.csv --site {provider}.yaml --speedup {SPEEDUP} -o {provider}".split()
    words += [word for policy in ("fifo", "fjf", "easy") for word in ("--compare", policy)]
    if subprocess.run([*BENCHYARD, *words], cwd=folder).returncode:
        sys.exit(f"not every job ran to its end on {provider}")
    script(f"{provider}.sh", "down")
    with (folder / provider / "job.csv").open() as file:
        rows = list(csv.DictReader(file))
    waits = [(float(row["start_time"]) - float(row["submit_time"])) / SPEEDUP for row in rows]
    overruns = [(float(row["actual_duration"]) - float(row["original_duration"])) / SPEEDUP for row in rows]
    print(f"In real seconds: shortest wait {min(waits):.2f}, median overrun {statistics.median(overruns):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=count, default=40)
    parser.add_argument("--only", choices=["slurm", "oar"])
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the trace and the logs in this new folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(exist_ok=not options.keep)
        (folder / "trace.csv").write_text(trace(options.jobs))
        lab = Hosts()
        try:
            providers = [options.only] if options.only else ["slurm", "oar"]
            for provider in providers:
                replay(lab, provider, folder)
        finally:
            lab.do("down")


if __name__ == "__main__":
    main()
