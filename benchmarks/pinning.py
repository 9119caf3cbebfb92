"""What pinned runs cost the controller, and how many rounds all pairs take, on simulated hosts.

    python benchmarks/pinning.py [HOSTS ...]

Each run takes 1 s, give or take 20%, of simulated time. The CPU time is that of the controller alone. On many hosts,
only the first runs are made.
"""

import heapq
import random
import sys
import time

from benchyard.campaign.host_pairs import all_pairs
from benchyard.control.controller import Controller
from benchyard.control.events import Finished, HostSize, HostsListed, Joined, Send
from benchyard.control.runs import Run
from benchyard.model.plan import Plan, Point, Resources, RunSettings, Task
from benchyard.model.records import Ended
from benchyard.store.state import JournalState

MOST_RUNS = 50_000


def controller_for(hosts: list[str]) -> Controller:
    points = [Point(0, "s", pair, " ".join(pair), 0) for pair in all_pairs(hosts)]
    tasks = [Task("t", ("a", "b"), host_params=("a", "b"))]
    plan = Plan("p", 0, tasks, [RunSettings(resources=Resources(2, exclusive=True))], [], points)
    runs = [Run(point.run_id(1), index, 1) for index, point in enumerate(points)]
    controller = Controller(plan, JournalState(), runs)
    controller.handle(HostsListed("s", (HostSize(1, 4),) * len(hosts)))
    for host in hosts:
        controller.handle(Joined(host, "s", host, HostSize(1, 4), name=host))
    return controller


def measure(count: int) -> None:
    controller = controller_for([f"node{number}" for number in range(count)])
    rng = random.Random(1)
    now_s = 0.0
    made = 0
    ends: list[tuple[float, str]] = []
    began = time.process_time()
    while not controller.done and made < MOST_RUNS:
        for action in controller.actions():
            if isinstance(action, Send):
                heapq.heappush(ends, (now_s + rng.uniform(0.8, 1.2), action.attempt.id))
        now_s, run_id = heapq.heappop(ends)
        controller.handle(Finished(Ended(run_id, 1, "passed"), elapsed_s=1.0))
        made += 1
    cpu_us = (time.process_time() - began) / made * 1e6
    busy = 2 * made / (count * now_s)
    print(f"{count:5} hosts: {made:6} runs in {now_s:5.0f} s, hosts {busy:.0%} busy, {cpu_us:.0f} µs of CPU a run")


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["30", "100", "300", "1000"]):
        measure(count)
