"""How large the report of many runs is, and how soon Chromium has drawn it. Needs chromium and chromedriver."""

import argparse
import os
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
COLUMNS = ("usable", "all drawn", "CPU", "sort", "filter")
TIMED = "const began = performance.now(); {}; document.body.offsetHeight; return (performance.now() - began) / 1000"
SORT = "[...document.querySelectorAll('#runs th.number button')].at(-1).click()"
FILTER = (
    "const box = document.querySelector('#runs input'); box.value = 'failed'; box.dispatchEvent(new Event('input'))"
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=count, default=30_000, help="Rounded up to a multiple of 30.")
    parser.add_argument("--rounds", type=count, default=5)
    parser.add_argument("--folder", type=Path, help="Keep the results here, and reuse them the next time.")
    options = parser.parse_args()
    if not browser.is_installed():
        sys.exit(browser.MISSING)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        sizes = -(-options.runs // 30)
        (folder / "many.yaml").write_text(CAMPAIGN.replace("SIZES", str(sizes)))
        made = subprocess.run([*BENCHYARD, "run", "many.yaml", "-j", "4"], cwd=folder, capture_output=True, text=True)
        if made.returncode > 1:
            sys.exit(made.stderr[-2000:])
        written_s, page = timed([*BENCHYARD, "report", "many.yaml"], folder), folder / "many.html"
        print(f"{len(os.sched_getaffinity(0))} CPUs, load {os.getloadavg()[0]:.1f}; written in {written_s:.1f} s")
        print(f"{'seconds':<8}" + "".join(f"{name:>12}" for name in COLUMNS))
        rounds, reached = [], []
        for number in range(1, options.rounds + 1):
            with browser.chromium() as driver:
                driver.execute_cdp_cmd("Performance.enable", {"timeDomain": "threadTicks"})
                ready_s = browser.load(driver, page)
                metrics = driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
                cpu_s = next(each["value"] for each in metrics if each["name"] == "TaskDuration")
                usable_s = driver.execute_script("return performance.getEntriesByName('chart')[0].startTime") / 1000
                shown = driver.execute_script("return document.querySelector('#runs .tools span').textContent")
                actions_s = [driver.execute_script(TIMED.format(action)) for action in (SORT, FILTER)]
                rounds.append([usable_s, ready_s, cpu_s, *actions_s])
                reached += [url for url in browser.requests(driver) if url != page.absolute().as_uri()]
                if (errors := browser.complaints(driver)) or not shown.endswith(f"{sizes * 30:,} rows"):
                    sys.exit(f"the page shows {shown}, with the errors {errors}")
            print(f"{number:<8}" + "".join(f"{seconds:>12.2f}" for seconds in rounds[-1]), flush=True)
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        print(f"{'median':<8}" + "".join(f"{seconds:>12.2f}" for seconds in medians))
        size = page.stat().st_size
    met = [
        verdict(f"{sizes * 30:,} runs in {size / 1e6:.1f} MB, under 10", size < 10e6),
        verdict(f"usable after {medians[0]:.2f} s, within 3", medians[0] <= 3),
        verdict(f"{len(reached)} requests for anything else", not reached),
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
