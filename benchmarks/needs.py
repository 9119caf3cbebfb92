"""The CPU time of runs that each need many others, against the same runs with no `needs`.

The time is that of benchyard and of all that it starts. It needs Linux. Exits 1 if a target is missed.
"""

import argparse
import ctypes
import os
import resource
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from timing import BENCHYARD, count, timed, verdict

TARGET = 1.3
RESUMES = 3  # one is too short to be steady
PR_SET_CHILD_SUBREAPER = 36
CAMPAIGN = """
site: here
sites:
  here: {provider: local, slots: 2}
tasks:
  first:
    params: {a: {from: 1, to: RUNS}}
    run: /bin/true ${{ a }}
  second:
    params: {b: {from: 1, to: RUNS}}
    run: /bin/true ${{ b }}
"""


class Costs(NamedTuple):
    """CPU seconds."""

    run: float
    resume: float  # the same command again, with nothing left to do


def cpu_s(arguments: list[str], folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed([*BENCHYARD, *arguments], folder)
    wait_for_orphans()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def wait_for_orphans() -> None:
    """The agent outlives its parent, and so becomes our child. Its time counts once we have waited for it."""
    while True:
        try:
            os.wait()
        except ChildProcessError:
            return


def measure(top: Path, runs: int, has_needs: bool) -> Costs:
    folder = Path(tempfile.mkdtemp(dir=top))
    text = CAMPAIGN.replace("RUNS", str(runs))
    if has_needs:
        text += "    needs: first\n"
    (folder / "c.yaml").write_text(text)
    run_s = cpu_s(["run", "c.yaml"], folder)
    costs = Costs(run_s, statistics.median(cpu_s(["run", "c.yaml"], folder) for _ in range(RESUMES)))
    print(f"{'with' if has_needs else 'no'} needs: {costs.run:.2f} s to run, {costs.resume:.2f} s again", flush=True)
    return costs


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=count, default=2000, help="runs of each of the two tasks (default: %(default)s)")
    parser.add_argument("--rounds", type=count, default=1, help="default: %(default)s")
    parser.add_argument("--dir", help="where to put the results; the file system matters")
    options = parser.parse_args()
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        sys.exit("cannot adopt the agents, so their time would not count")
    run_ratios = []
    resume_ratios = []
    with tempfile.TemporaryDirectory(dir=options.dir) as name:
        for _ in range(options.rounds):
            without = measure(Path(name), options.n, has_needs=False)
            with_needs = measure(Path(name), options.n, has_needs=True)
            run_ratios.append(with_needs.run / without.run)
            resume_ratios.append(with_needs.resume / without.resume)
    rows = {
        f"{options.n:,} runs that each need {options.n:,} others": statistics.median(run_ratios),
        "the same `run` with nothing left to do": statistics.median(resume_ratios),
    }
    verdicts = [
        verdict(f"{row}: {ratio:.2f} times the CPU with no `needs` (target {TARGET})", ratio <= TARGET)
        for row, ratio in rows.items()
    ]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
