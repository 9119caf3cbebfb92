"""What all system monitors cost at 10 Hz, in CPU and in memory over a long run. Exits 1 if a target is missed."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import BENCHYARD, count, timed, verdict

CPU_TARGET = 0.01
GROWTH_TARGET = 1.02
# The run watches the process that samples, which has started the monitor `whoami`.
WATCH = """
import json, os, sys, time
while not os.path.exists("pid"):
    time.sleep(0.1)
time.sleep(2)
def state(pid=open("pid").read().strip()):
    cpu_ns, pages = open(f"/proc/{pid}/schedstat").read().split()[0], open(f"/proc/{pid}/statm").read().split()[1]
    return time.monotonic(), int(cpu_ns) / 1e9, int(pages) * os.sysconf("SC_PAGE_SIZE")
first = state()
time.sleep(int(sys.argv[1]))
json.dump([first, state()], open("states.json", "w"))
"""


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=count, default=300, help="the run's length (default: %(default)s)")
    seconds = parser.parse_args().seconds
    monitors = {name: {"every": "100ms"} for name in ("cpu", "memory", "swap", "disk", "network")}
    monitors["whoami"] = {"run": "echo $PPID | tee pid", "every": "1d"}
    with tempfile.TemporaryDirectory() as top:
        campaign = {"run": [sys.executable, "-c", WATCH, seconds], "monitors": monitors}
        Path(top, "c.yaml").write_text(json.dumps(campaign))
        timed([*BENCHYARD, "run", "c.yaml"], Path(top))
        first, last = json.loads(Path(top, "states.json").read_text())
        series = json.loads(subprocess.check_output([*BENCHYARD, "export", "--rows", "series"], cwd=top))
    samples = next(each["samples"] for each in series if each["series"] == "cpu_percent")
    share = (last[1] - first[1]) / (last[0] - first[0])
    growth = last[2] / first[2]
    met = [
        verdict(f"{samples:,} samples of each in {seconds} s", samples >= 9.5 * seconds),
        verdict(f"sampling takes {share:.2%} of a core, against a target of {CPU_TARGET:.0%}", share < CPU_TARGET),
        verdict(f"its memory goes from {first[2] / 1e6:.2f} to {last[2] / 1e6:.2f} MB", growth < GROWTH_TARGET),
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
