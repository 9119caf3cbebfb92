"""How often the slow hosts and links of a simulated cluster are found, and how often a good one is blamed.

    python benchmarks/acceptance.py [--seed N] [--clusters N]

Nothing is run. Generated values go into a journal's state, and through the analysis that `benchyard hosts` uses.
"""

import argparse
import random
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from timing import count

from benchyard.analysis.acceptance.verdicts import Acceptance
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.diagnosis import diagnose
from benchyard.campaign.host_pairs import spread_pairs
from benchyard.model.plan import Expectation, Metric, Plan, Point, Rules, RunSettings, Task
from benchyard.model.records import Ended
from benchyard.store.state import JournalState

PEERS = Expectation("speed", value="peers", tolerance=0.05, tolerance_is_share=True)
NOISE = 0.01
SLOW = 0.9
Hosts = tuple[str, ...]


class Trial(NamedTuple):
    """The hosts and links of one cluster that are slow, and those that were named."""

    slow: set[Hosts]
    named: set[Hosts]


def results(speeds: Mapping[Hosts, float], expectations: tuple[Expectation, ...]) -> ResultsView:
    names = ("a", "b")[: len(next(iter(speeds)))]
    settings = RunSettings(rules=Rules(metrics=(Metric("speed", better="higher"),)), expectations=expectations)
    points = [Point(0, "rack", hosts, " ".join(hosts), 0) for hosts in speeds]
    journal_state = JournalState()
    for point, speed in zip(points, speeds.values(), strict=True):
        journal_state.apply(Ended(point.run_id(1), 1, "passed", hosts=point.values, metrics={"speed": speed}))
    plan = Plan("cluster", 0, [Task("test", names, host_params=names)], [settings], [], points)
    return ResultsView(Path(), plan, journal_state, points)


def speed(dice: random.Random, is_slow: bool, slowed: float = SLOW, noise: float = NOISE) -> float:
    return dice.lognormvariate(0, noise) * (slowed if is_slow else 1)


def not_good(view: ResultsView) -> set[Hosts]:
    return {verdict.hosts for verdict in Acceptance(view).verdicts if verdict.name != "good"}


def diagnosed(view: ResultsView) -> set[Hosts]:
    return {(host,) for finding in diagnose(view, "speed") for host in finding.hosts}


def each_host(dice: random.Random) -> Trial:
    hosts = [(f"n{number}",) for number in range(1000)]
    slow = set(dice.sample(hosts, 10))
    return Trial(slow, not_good(results({host: speed(dice, host in slow) for host in hosts}, (PEERS,))))


def sampled_pairs(dice: random.Random) -> Trial:
    hosts = [f"n{number}" for number in range(1000)]
    pairs = [tuple(sorted(pair)) for pair in spread_pairs(hosts, 3000)]
    slow_hosts = set(dice.sample(hosts, 10))
    slow_links = set(dice.sample([pair for pair in pairs if slow_hosts.isdisjoint(pair)], 5))
    speeds = {pair: speed(dice, pair in slow_links or not slow_hosts.isdisjoint(pair)) for pair in pairs}
    return Trial(slow_links | {(host,) for host in slow_hosts}, not_good(results(speeds, (PEERS,))))


def without_expect(size: int, slow_count: int, slowed: float, noise: float) -> Callable[[random.Random], Trial]:
    def trial(dice: random.Random) -> Trial:
        hosts = [(f"n{number}",) for number in range(size)]
        slow = set(dice.sample(hosts, slow_count))
        return Trial(slow, diagnosed(results({host: speed(dice, host in slow, slowed, noise) for host in hosts}, ())))

    return trial


# The first two must find every fault, and blame nothing else.
CASES = {
    "1,000 hosts, 10 of them 10% slow": each_host,
    "3,000 pairs of 1,000 hosts, with 10 hosts and 5 links 10% slow": sampled_pairs,
    "no expect: 1,000 hosts, 10 of them 10% slow": without_expect(1000, 10, SLOW, NOISE),
    "no expect: 4 hosts, 1 of them 20% slow": without_expect(4, 1, 0.8, NOISE),
    "no expect: 4 equal hosts, 10% noise": without_expect(4, 0, 1, 0.1),
    "no expect: 8 equal hosts, 10% noise": without_expect(8, 0, 1, 0.1),
    "no expect: 32 equal hosts, 10% noise": without_expect(32, 0, 1, 0.1),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clusters", type=count, default=100)
    options = parser.parse_args()
    dice = random.Random(options.seed)
    errors = []
    for name, make_trial in CASES.items():
        trials = [make_trial(dice) for _ in range(options.clusters)]
        slow = sum(len(trial.slow) for trial in trials)
        found = sum(len(trial.slow & trial.named) for trial in trials)
        blaming = sum(bool(trial.named - trial.slow) for trial in trials)
        print(f"{name}: found {found:,} of {slow:,}; {blaming:,} of {len(trials):,} clusters had a false one")
        errors.append(slow - found + blaming)
    return 1 if any(errors[:2]) else 0


if __name__ == "__main__":
    sys.exit(main())
