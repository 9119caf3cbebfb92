"""Commands on 100,000 and 1,000,000 runs, against `--help`. Exits 1 if a target is missed.

The results are generated, and not run. The first `run` on them makes their index, as the end of a real campaign does.
It needs Linux, 1 GB of disk and 4 GB of memory.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from generated import write_results
from timing import BENCHYARD, at_most, count, peak_mb, timed

STATUS = "status"
TOP = "summary --sort wall_s --top 10"
IDLE = "run"
HELP = "--help"


def seconds(words: str, folder: Path) -> float:
    return timed([*BENCHYARD, *words.split()], folder)


def median_seconds(commands: list[str], folder: Path, rounds: int) -> dict[str, float]:
    """The commands are taken in turns."""
    times: dict[str, list[float]] = {words: [] for words in commands}
    for _ in range(rounds):
        for words in commands:
            times[words].append(seconds(words, folder))
    medians = {words: statistics.median(found) for words, found in times.items()}
    print(", ".join(f"`{words}` {median_s:.3f} s" for words, median_s in medians.items()), flush=True)
    return medians


def finished_campaign(top: Path, points: int, repeat: int) -> Path:
    folder = Path(tempfile.mkdtemp(dir=top))
    write_results(folder, points, repeat)
    print(f"{points:,} points, each run {repeat:,} times. `run` makes the index in {seconds(IDLE, folder):.1f} s.")
    return folder


def reading(top: Path, options: argparse.Namespace) -> list[bool]:
    """With `--repeat`, the larger campaign has ten times the repeats. Otherwise it has ten times the points."""
    runs = options.n
    repeat = options.repeat
    folder = finished_campaign(top, runs // repeat, repeat)
    small = median_seconds([HELP, STATUS, TOP, IDLE], folder, options.rounds)
    for words in (STATUS, TOP):
        shutil.rmtree(folder / "results/c/journal.index", ignore_errors=True)
        print(f"With its index deleted, the next `{words}` takes {seconds(words, folder):.1f} s.")
    if repeat == 1:
        folder = finished_campaign(top, 10 * runs, 1)
    else:
        folder = finished_campaign(top, runs // repeat, 10 * repeat)
    large = median_seconds([STATUS, TOP], folder, options.rounds)
    met = [
        at_most(f"`status` after {runs:,} runs", small[STATUS] / small[HELP], 4, "times --help"),
        at_most("`run` with nothing to do there", small[IDLE] / small[HELP], 12, "times --help"),
    ]
    for words in (STATUS, TOP):
        ratio = large[words] / small[words]
        met.append(at_most(f"`{words}` after {10 * runs:,} runs", ratio, 3, f"times that after {runs:,}"))
    return met


def starting(top: Path, options: argparse.Namespace) -> list[bool]:
    help_s = median_seconds([HELP], top, 3 * options.rounds)[HELP]
    runs = 10 * options.n
    met = []
    for repeat in (100, 10, 1):
        points = runs // repeat
        folder = Path(tempfile.mkdtemp(dir=top))
        text = f"params: {{n: {{from: 1, to: {points}}}}}\nrun: touch first; sleep 99 ${{{{ n }}}}\nrepeat: {repeat}"
        (folder / "c.yaml").write_text(text)
        began = time.monotonic()
        with subprocess.Popen([*BENCHYARD, "run"], cwd=folder, stderr=subprocess.DEVNULL) as controller:
            while not (folder / "first").exists() and controller.poll() is None:
                time.sleep(0.01)
            waited_s = time.monotonic() - began
            peak = peak_mb(controller.pid)
            controller.kill()
        timed([*BENCHYARD, "cancel"], folder)
        if not peak:
            sys.exit("the campaign ended before its first run")
        what = f"the first of {runs:,} runs at {points:,} points starts after {waited_s:.2f} s"
        met.append(at_most(what, waited_s / help_s, 25, "times --help"))
        met.append(at_most("its controller by then", peak, 500, "MB"))
    return met


def main() -> bool:
    parts = {"reading": reading, "starting": starting}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, metavar="PART", help=", ".join(parts))
    parser.add_argument("-n", type=count, default=100_000, help="runs of the smaller campaign (default: %(default)s)")
    parser.add_argument("--repeat", type=count, default=1, help="runs of each of its points (default: %(default)s)")
    parser.add_argument("--rounds", type=count, default=5, help="default: %(default)s")
    parser.add_argument("--dir", help="where to put the results; the file system matters")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as name:
        verdicts = [met for part in options.only for met in parts[part](Path(name).absolute(), options)]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
