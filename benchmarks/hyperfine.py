"""A command against itself, under a load that comes and goes. Exits 1 unless we err less often than hyperfine."""

import argparse
import json
import math
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import BENCHYARD, count, timed, verdict

COMMAND = "gzip -6 -c data.txt > /dev/null"


def disturb(parent: int) -> None:
    """Every process has the same seed, so all of them spin, and rest, together."""
    dice = random.Random(1)
    until = time.monotonic()
    while os.getppid() == parent:
        until += dice.uniform(0.2, 1.5)
        while time.monotonic() < until:
            pass
        until += dice.uniform(0.2, 1.5)
        time.sleep(max(0, until - time.monotonic()))


def ours(folder: Path, runs: int) -> bool:
    timed([*BENCHYARD, "run", "-c", COMMAND, "-c", COMMAND, "--repeat", str(runs), "--warmup", "1"], folder)
    rows = subprocess.run([*BENCHYARD, "compare", "--format", "json"], cwd=folder, capture_output=True, check=True)
    (row,) = json.loads(rows.stdout)
    if row["ratio_low"] is None:
        sys.exit(f"there is no interval: {row['message']}")
    return bool(row["verdict"] != "inconclusive")


def theirs(folder: Path, runs: int) -> float:
    """How many times its `±` hyperfine's "1.31 ± 0.12 times faster" lies from 1."""
    timed(["hyperfine", "--runs", str(runs), "--warmup", "1", "--export-json", "h.json", COMMAND, COMMAND], folder)
    fast, slow = sorted(json.loads((folder / "h.json").read_text())["results"], key=lambda each: each["mean"])
    ratio = slow["mean"] / fast["mean"]
    return float((ratio - 1) / (ratio * math.hypot(*(each["stddev"] / each["mean"] for each in (fast, slow)))))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=count, default=40, help="default: %(default)s")
    parser.add_argument("--runs", type=count, default=10, help="of each side (default: %(default)s)")
    options = parser.parse_args()
    if not shutil.which("hyperfine"):
        sys.exit("hyperfine is not installed")
    cpus = len(os.sched_getaffinity(0))
    print(f"{subprocess.getoutput('hyperfine --version')}, {cpus} CPUs, load {os.getloadavg()[0]:.1f} at the start")
    loads = [multiprocessing.Process(target=disturb, args=(os.getpid(),), daemon=True) for _ in range(2 * cpus)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dice = random.Random(0)
        (folder / "data.txt").write_text(" ".join(str(dice.randrange(5000)) for _ in range(80_000)))
        for process in loads:
            process.start()
        trials = [(ours(folder, options.runs), theirs(folder, options.runs)) for _ in range(options.trials)]
    wrong = sum(told for told, _ in trials)
    suggested = sum(distance > 1 for _, distance in trials)
    print(f"Called different, in {options.trials} trials: by benchyard {wrong} times, by hyperfine {suggested} times")
    print(f"With twice hyperfine's spread: {sum(distance > 2 for _, distance in trials)} times")
    return verdict("benchyard errs less often", wrong < suggested)


if __name__ == "__main__":
    sys.exit(not main())
