"""What it costs a trivial run that campaigns share a host. Exits 1 if the rate falls by over 5%."""

import argparse
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from timing import alternate, campaign, count, verdict

from benchyard.agent.rules.capacity import Capacity
from benchyard.agent.service.registry import FOLDER_VARIABLE
from benchyard.agent.service.sharing import Sharing
from benchyard.runtime.executors.host_sharing import identity

TURNS = 20_000


def rate(top: Path, runs: int, folder: str) -> float:
    os.environ[FOLDER_VARIABLE] = folder
    return campaign(top, runs, "{provider: local}")[0]


def cpu_per_run_s(top: Path) -> float:
    """What the agent does for each run while no other campaign is there."""
    os.environ[FOLDER_VARIABLE] = str(top)
    sharing = Sharing(sys.exit)
    sharing.join(identity("c", top, local=True))
    began_s = time.process_time()
    for _ in range(TURNS):
        sharing.lock()
        claim = sharing.claim({}, 1)
        sharing.obstacle(claim, list, Capacity(1, 1, 0, 0), [])
        sharing.publish_and_unlock([claim], waiting=False)
    used_s = time.process_time() - began_s
    sharing.leave()
    return used_s / TURNS


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=count, default=3000)
    parser.add_argument("--rounds", type=count, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        print(f"CPU time for each run: {cpu_per_run_s(top) * 1e6:.0f} µs")
        # A campaign that cannot use its folder goes on without sharing.
        contenders = {
            "sharing": partial(rate, top, options.runs, name),
            "not sharing": partial(rate, top, options.runs, os.devnull),
        }
        rates = alternate(contenders, options.rounds)
    ratio = rates["sharing"] / rates["not sharing"]
    return verdict(f"sharing keeps {ratio:.2f} of the rate, and 0.95 is the target", ratio >= 0.95)


if __name__ == "__main__":
    sys.exit(not main())
