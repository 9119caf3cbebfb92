"""The controller's CPU time for each event on many hosts, against a tenth as many. Exits 1 if the target is missed.

The session, the executors, the journal and the progress display are real. The connections are stand-ins, whose own
time is included, and the clock jumps over every wait.
"""

import argparse
import gc
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pytest
from timing import count, verdict

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.bench import Bench
from support.many_hosts import CASES, ManyHosts

TARGET = 1.25


def event_s(case: str, hosts: int, orders: int) -> float:
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.chdir(name)
        campaign = ManyHosts(Bench(Path(name)), patch, CASES[case], hosts, orders)
        gc.collect()
        began_s = time.process_time()
        campaign.run()
        cost_s = (time.process_time() - began_s) / campaign.event_count()
    print(f"{case}, {hosts:,} hosts: {cost_s * 1e6:.0f} µs an event", flush=True)
    return cost_s


def compare(case: str, hosts: int, orders: int) -> bool:
    """The fewer hosts are measured before and after, so that drift favours neither."""
    few = max(2, hosts // 10)
    before_s = event_s(case, few, orders)
    many_s = event_s(case, hosts, orders)
    ratio = many_s / statistics.mean([before_s, event_s(case, few, orders)])
    row = f"{hosts:,} hosts with {orders} orders each ({case})"
    return verdict(f"{row}: {ratio:.2f} times the CPU for each event of {few:,} (target {TARGET})", ratio <= TARGET)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=count, default=1000, help="default: %(default)s")
    parser.add_argument("--orders", type=count, default=50, help="for each host (default: %(default)s)")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["plain", "pinned"], help="default: plain pinned")
    options = parser.parse_args()
    gc.set_threshold(100_000)  # as the command line does
    verdicts = [compare(case, options.hosts, options.orders) for case in options.cases]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
