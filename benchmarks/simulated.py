"""The pure controller on many simulated hosts. Prints the CPU time for each event, and the peak memory, as JSON."""

import argparse
import gc
import heapq
import json
import random
import resource
import time

from timing import count

from benchyard.control.controller import Controller
from benchyard.control.events import Finished, HostSize, HostsListed, Joined, Send, Started
from benchyard.control.runs import Run
from benchyard.model.plan import Plan, Point, RunSettings, Task
from benchyard.model.records import Ended, Leased, Target
from benchyard.store.state import JournalState

SIZE = HostSize(slots=2, cpus=2)


def simulate(hosts: int, runs: int, length_s: float) -> float:
    """Each run takes once to twice `length_s`, after those that its slot has already."""
    points = [Point(0, "s", (n,), f"{n:016x}", 0) for n in range(runs)]
    plan, journal_state = Plan("p", 0, [Task("t", ("n",))], [RunSettings()], [], points), JournalState()
    controller = Controller(plan, journal_state, [Run(point.run_id(1), at, 1) for at, point in enumerate(points)])
    controller.handle(HostsListed("s", (SIZE,) * hosts))
    for number in range(hosts):
        journal_state.apply(Leased(name := f"host{number}", "s", Target("ssh", name), {}))
        controller.handle(Joined(name, "s", name, SIZE, place=number))
    free_at = {f"host{number}": [0.0] * SIZE.slots for number in range(hosts)}
    dice, now, due, began = random.Random(0), 0.0, [], time.process_time()
    while not controller.done:
        for attempt in [action.attempt for action in controller.actions() if isinstance(action, Send)]:
            started = max(now, (slots := free_at[attempt.leases[0]])[0])
            heapq.heapreplace(slots, ended := started + length_s * dice.uniform(1, 2))
            heapq.heappush(due, (ended, started, attempt.id, attempt.leases))
        now, started, run_id, leases = heapq.heappop(due)
        controller.handle(Started(run_id, started))
        controller.handle(Finished(Ended(run_id, 1, "passed", hosts=leases), now - started))
    assert controller.counts[0]["passed"] == runs
    return (time.process_time() - began) / (2 * runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", type=count)
    parser.add_argument("runs", type=count)
    parser.add_argument("length_s", type=float)
    options = parser.parse_args()
    gc.set_threshold(100_000)  # as the command line does
    event_s = simulate(options.hosts, options.runs, options.length_s)
    print(json.dumps({"event_s": event_s, "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
