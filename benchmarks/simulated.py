"""The pure controller on many simulated hosts. Prints the CPU time for each event, and the peak memory, as JSON."""

import argparse
import heapq
import json
import random
import resource
import time

from timing import count

from benchyard.control.controller import Controller
from benchyard.control.events import Finished, Joined, Send, Size, Started, Surveyed
from benchyard.control.runs import Run
from benchyard.plan import Plan, Point, Policy, Task
from benchyard.store.history import History
from benchyard.store.records import Ended, Leased, Target

SIZE = Size(slots=2, cpus=2)


def simulate(hosts: int, runs: int) -> float:
    """Each run takes 1 to 2 simulated seconds, and the controller acts after every end."""
    points = [Point(0, "s", (n,), f"{n:016x}", 0) for n in range(runs)]
    plan, history = Plan("p", 0, [Task("t", ("n",))], [Policy()], [], points), History()
    controller = Controller(plan, history, [Run(point.run_id(1), at, 1) for at, point in enumerate(points)])
    controller.handle(Surveyed("s", (SIZE,) * hosts))
    for number in range(hosts):
        history.apply(Leased(name := f"host{number}", "s", Target("ssh", name), {}))
        controller.handle(Joined(name, "s", name, SIZE, place=number))
    dice, now, due, began = random.Random(0), 0.0, [], time.process_time()
    while not controller.done:
        for ticket in [action.ticket for action in controller.actions() if isinstance(action, Send)]:
            controller.handle(Started(ticket.id, now))
            heapq.heappush(due, (now + dice.uniform(1, 2), now, ticket.id, ticket.leases))
        now, started, run_id, leases = heapq.heappop(due)
        controller.handle(Finished(Ended(run_id, 1, "passed", hosts=leases), now - started))
    assert controller.counts[0]["passed"] == runs
    return (time.process_time() - began) / (2 * runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", type=count)
    parser.add_argument("runs", type=count)
    options = parser.parse_args()
    event_s = simulate(options.hosts, options.runs)
    print(json.dumps({"event_s": event_s, "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
