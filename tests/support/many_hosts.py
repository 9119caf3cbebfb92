"""Campaigns on many scripted hosts, whose cost for each run must not grow with the hosts."""

import math
import random
from collections import Counter
from typing import NamedTuple

from benchyard.api.progress import ProgressWatcher
from benchyard.cli.progress import PlainProgress
from support.scripted_campaign import ScriptedCampaign
from support.virtual_time import run_virtually

_SWEEP = "params: {n: {from: 1, to: HOSTS}}"


class Case(NamedTuple):
    """A kind of campaign. It has a point for each host, and HOSTS in its `keys` stands for their number."""

    keys: str = _SWEEP
    slots: int = 1
    run_s: float = 1.0  # each run takes once to twice as long
    busy_share: float | None = None  # -j, as a share of the hosts
    has_broken_host: bool = False


CASES = {
    "plain": Case(),
    "pinned": Case("params: {node: {hosts: each}}"),
    "pairs": Case('params: {"a, b": {hosts: pairs, sample: HOSTS}}'),
    "short": Case(run_s=0.01),
    "exclusive": Case(_SWEEP + ", resources: {exclusive: true}", slots=4),
    "two-nodes": Case(_SWEEP + ", resources: {nodes: 2, exclusive: true}", slots=4),
    "capped": Case(busy_share=0.5),
    "warm-ups": Case(_SWEEP + ", warmup: 1"),
    "service": Case(_SWEEP + ", service: {run: 'serve ${{ n }}', ready: {command: 'true'}}"),
    "broken-host": Case(has_broken_host=True),
}


class ManyHosts:
    """One case on SSH hosts. Only the connections and the clock are stand-ins."""

    def __init__(self, bench, monkeypatch, case, host_count, runs_per_host):
        sites = f"{{lab: {{provider: ssh, hosts: ['h[1-{host_count}]'], slots: {case.slots}}}}}"
        keys = case.keys.replace("HOSTS", str(host_count))
        self._campaign = ScriptedCampaign(bench, monkeypatch, sites, runs_per_host, keys)
        self._jobs = math.ceil(case.busy_share * host_count) if case.busy_share else None
        dice = random.Random(0)
        for number in range(1, host_count + 1):
            host = self._campaign.hosts[f"h{number}"]
            host.first_runs_s = [case.run_s * dice.uniform(1, 2) for _ in range(runs_per_host)]
            host.run_s = case.run_s * dice.uniform(1, 2)
        if case.has_broken_host:
            self._campaign.hosts["h1"].fails_with = "exit"
            self._campaign.hosts["h1"].first_runs_s = [case.run_s / 10] * runs_per_host

    def run(self):
        watcher = ProgressWatcher(PlainProgress(quiet=True), None)
        run_virtually(self._campaign.run(watcher, self._jobs), most_timers=math.inf)

    def event_count(self):
        """The beginning and the end of each order that the hosts have carried out. All runs must have passed."""
        statuses = Counter(self._campaign.statuses())
        assert statuses.keys() == {"passed"}, statuses
        return 2 * sum(len(host.begun) for host in self._campaign.hosts.values())
