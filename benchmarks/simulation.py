"""`benchyard simulate` with its logs, on 1,000 GPUs at 90% load, for a trace and one ten times as long.

Exits 1 if a target is missed.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import count, verdict

NODES = 125
GPUS_PER_NODE = 8
LOAD = 0.9
MOST_RATIO = 13
MOST_MB = 500


def write_trace(path: Path, jobs: int) -> None:
    """Poisson arrivals of mostly small jobs. Durations are log-normal around 20 minutes, so many pass queue limits."""
    chance = random.Random(1)
    sizes = chance.choices([1, 2, 4, 8, 16, 32], [50, 10, 17, 17, 4, 2], k=jobs)
    durations = [min(40_000, round(chance.lognormvariate(7.1, 1.2)) + 1) for _ in sizes]
    span = sum(map(int.__mul__, sizes, durations)) / (LOAD * NODES * GPUS_PER_NODE)
    submits = sorted(round(chance.uniform(0, span)) for _ in sizes)
    rows = (
        f"{at},{size},{submit},{duration}\n"
        for at, (size, submit, duration) in enumerate(zip(sizes, submits, durations, strict=True))
    )
    path.write_text("job_id,num_gpu,submit_time,duration\n" + "".join(rows))


def simulate(trace: Path, policy: str, placement: str) -> tuple[float, float, dict]:
    """Processor time, peak megabytes and the figures, of the whole command."""
    command = [sys.executable, "-m", "benchyard", "simulate", trace, "--policy", policy, "--placement", placement]
    command += ["--nodes", str(NODES), "--gpus-per-node", str(GPUS_PER_NODE), "-o", trace.parent / "logs"]
    command += ["--format", "json", *(["--tick", "60"] if placement != "count" else [])]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(process.stderr.read().decode())
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1000, json.load(process.stdout)[0]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=count, default=100_000, help="jobs in the long trace (default: %(default)s)")
    parser.add_argument("--rounds", type=count, default=3, help="default: %(default)s")
    parser.add_argument("--policy", default="fifo,dlas-gpu", help="default: %(default)s")
    parser.add_argument("--placement", default="count", help="any other logs a row a minute (default: %(default)s)")
    options = parser.parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as name:
        traces = {jobs: Path(name, f"{jobs}.csv") for jobs in (max(1, options.n // 10), options.n)}
        for jobs, path in traces.items():
            write_trace(path, jobs)
        for policy in options.policy.split(","):
            rounds = [
                [simulate(path, policy, options.placement) for path in traces.values()] for _ in range(options.rounds)
            ]
            seconds = []
            for jobs, results in zip(traces, zip(*rounds, strict=True), strict=True):
                seconds.append(statistics.median(time for time, _, _ in results))
                peak = max(size for _, size, _ in results)
                figures = results[0][2]
                print(
                    f"{policy}, {jobs:,} jobs: {seconds[-1]:.2f} s, {peak:.0f} MB, "
                    f"{figures['utilization']:.0%} utilisation, {figures['preemptions']:,} preemptions"
                )
            ratio = seconds[-1] / seconds[0]
            passed &= verdict(f"{ratio:.1f} times the time, against at most {MOST_RATIO}", ratio <= MOST_RATIO)
            passed &= verdict(f"{peak:.0f} MB, against under {MOST_MB}", peak < MOST_MB)
    return passed


if __name__ == "__main__":
    sys.exit(not main())
