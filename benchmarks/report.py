"""What a report costs to write, how large that of many runs is, and how soon Chromium has drawn it.

The second part needs chromium and chromedriver. `--runs 0` leaves it out.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import BENCHYARD, count, timed, verdict

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support import browser

# One run in a hundred fails. Every run is a point of its own, which makes the largest tables.
CAMPAIGN = """
params:
  solver: [cg, gmres, multigrid]
  ranks: {from: 1, to: 512, times: 2}
  size: {from: 1, to: SIZES}
run: |
  echo "rate $((${{ ranks }} * 1000 + RANDOM % 3000)).$RANDOM steps $RANDOM"
  [ $((RANDOM % 100)) != 0 ] || { echo "solve.c:$((RANDOM % 5)): diverged at step $RANDOM" >&2; exit 1; }
metrics:
  rate: {regex: 'rate (\\S+)', unit: Mop/s, better: higher}
  steps: 'steps (\\d+)'
"""
# The page is usable once its tables work and its first chart is drawn. The CPU time is that of the page's own
# thread until all is drawn, and says more than the clock does on a busy machine.
COLUMNS = ("usable", "all drawn", "CPU", "sort", "filter", "slice")
TIMED = "const began = performance.now(); {}; document.body.offsetHeight; return (performance.now() - began) / 1000"
SORT = "[...document.querySelectorAll('#runs th.number [role=button]')].at(-1).click()"
FILTER = (
    "const box = document.querySelector('#runs input'); box.value = 'failed'; box.dispatchEvent(new Event('input'))"
)
SLICE = "document.querySelector('.control').click(); document.querySelector('.choices [type=checkbox]').click()"
POINTS_A_SIZE = 30
RUNS_FOR_CPU = 2000


def make_campaign(folder: Path, runs: int) -> int:
    """Returns the number of runs, which is rounded up."""
    folder.mkdir(parents=True, exist_ok=True)
    sizes = -(-runs // POINTS_A_SIZE)
    (folder / "many.yaml").write_text(CAMPAIGN.replace("SIZES", str(sizes)))
    made = subprocess.run([*BENCHYARD, "run", "many.yaml", "-j", "4"], cwd=folder, capture_output=True, text=True)
    if made.returncode > 1:
        sys.exit(made.stderr[-2000:])
    return sizes * POINTS_A_SIZE


def cpu_seconds(command: str, folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed([*BENCHYARD, command, "many.yaml"], folder)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_writing(folder: Path, rounds: int) -> list[bool]:
    """A user's first report also bundles the chart library. The later ones find it in the cache."""
    runs = make_campaign(folder, RUNS_FOR_CPU)
    first_s = cpu_seconds("report", folder)
    seconds: dict[str, list[float]] = {"summary": [], "report": []}
    for _ in range(rounds):
        for command, found in seconds.items():
            found.append(cpu_seconds(command, folder))
    summary_s = statistics.median(seconds["summary"])
    report_s = statistics.median(seconds["report"])
    print(f"CPU for {runs:,} runs: summary {summary_s:.2f} s, report {report_s:.2f} s")
    print(f"The first report, with an empty cache: {first_s:.2f} s, {first_s / summary_s:.1f} times that of summary")
    return [verdict(f"report takes {report_s / summary_s:.1f} times the CPU, at most 4", report_s <= 4 * summary_s)]


def open_once(page: Path, runs: int) -> tuple[list[float], list[str]]:
    """The seconds for each of COLUMNS in a new browser, and the other addresses that the page asked for."""
    with browser.chromium() as driver:
        driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
        ready_s = browser.load(driver, page)
        metrics = driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        cpu_s = next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")
        usable_s = driver.execute_script("return performance.getEntriesByName('chart')[0].startTime") / 1000
        shown = driver.execute_script("return document.querySelector('#runs .count').textContent")
        actions_s = [driver.execute_script(TIMED.format(action)) for action in (SORT, FILTER, SLICE)]
        browser.wait_for_charts(driver)
        reached = [url for url in browser.requests(driver) if url != page.absolute().as_uri()]
        errors = browser.complaints(driver)
    if errors or not shown.endswith(f"{runs:,} rows"):
        sys.exit(f"the page shows {shown}, with the errors {errors}")
    return [usable_s, ready_s, cpu_s, *actions_s], reached


def measure_page(folder: Path, wanted_runs: int, rounds: int) -> list[bool]:
    runs = make_campaign(folder, wanted_runs)
    print(f"The report of {runs:,} runs was written with {cpu_seconds('report', folder):.1f} s of CPU")
    page = folder / "many.html"
    print(f"{'seconds':<8}" + "".join(f"{name:>12}" for name in COLUMNS))
    measured = []
    reached = []
    for number in range(1, rounds + 1):
        seconds, addresses = open_once(page, runs)
        measured.append(seconds)
        reached += addresses
        print(f"{number:<8}" + "".join(f"{figure:>12.2f}" for figure in seconds), flush=True)
    medians = [statistics.median(column) for column in zip(*measured, strict=True)]
    print(f"{'median':<8}" + "".join(f"{figure:>12.2f}" for figure in medians))
    size = page.stat().st_size
    return [
        verdict(f"{runs:,} runs in {size / 1e6:.1f} MB, under 10", size < 10e6),
        verdict(f"usable after {medians[0]:.2f} s, within 3", medians[0] <= 3),
        verdict(f"{len(reached)} requests for anything else", not reached),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30_000, help="For the browser. Rounded up to a multiple of 30.")
    parser.add_argument("--rounds", type=count, default=3)
    parser.add_argument("--folder", type=Path, help="Keep the results here, and reuse them the next time.")
    options = parser.parse_args()
    if options.runs > 0 and not browser.is_installed():
        sys.exit(browser.MISSING)
    print(f"{len(os.sched_getaffinity(0))} CPUs, load {os.getloadavg()[0]:.1f} at the start")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = str(Path(scratch, "cache"))
        folder = options.folder or Path(scratch)
        met = measure_writing(folder / "writing", options.rounds)
        if options.runs > 0:
            met += measure_page(folder / "page", options.runs, options.rounds)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
