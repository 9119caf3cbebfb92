"""The reference of `value: peers`: the median of the other hosts at the same point."""

import bisect
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchyard.analysis.data.metric_info import metric_infos_of
from benchyard.analysis.data.readings import Hosts, Setting, hosts_of, readings, setting_of
from benchyard.model.plan import Plan
from benchyard.store.state import JournalState


class PeerKey(NamedTuple):
    """What the values that are compared with each other have in common."""

    setting: Setting
    metric: str
    row: str | None


class Peers:
    """The comparable values of several hosts or pairs. Each counts once, with the median of its runs."""

    def __init__(self, values_by_hosts: Mapping[Hosts, Sequence[float]]) -> None:
        self.medians = {hosts: statistics.median(values) for hosts, values in values_by_hosts.items()}
        self._sorted = sorted(self.medians.values())

    def median_without(self, hosts: Hosts) -> float | None:
        """None if there are no others. It does not copy the values, as there may be half a million pairs."""
        if hosts not in self.medians:
            return statistics.median(self._sorted) if self._sorted else None
        count = len(self._sorted) - 1
        if count < 1:
            return None
        own = bisect.bisect_left(self._sorted, self.medians[hosts])
        lower, upper = (self._sorted[at if at < own else at + 1] for at in ((count - 1) // 2, count // 2))
        return lower / 2 + upper / 2


def peers_of_task(plan: Plan, journal_state: JournalState, task: int, metric: str) -> dict[PeerKey, Peers]:
    """From all the task's results, so that --where does not change a reference."""
    infos = {}
    values: dict[PeerKey, dict[Hosts, list[float]]] = defaultdict(lambda: defaultdict(list))
    for point in plan.points:
        if point.task != task:
            continue
        if point.run_settings not in infos:
            infos[point.run_settings] = metric_infos_of(plan.settings_of(point)).get(metric)
        info = infos[point.run_settings]
        for run in map(journal_state.outcome, journal_state.run_ids(plan, point)):
            if not info or not run or run.status != "passed":
                continue
            setting = setting_of(plan, point)
            for reading in readings(run, hosts_of(plan, point, run), metric, info):
                if reading.value is not None:
                    values[PeerKey(setting, metric, reading.row)][reading.hosts].append(reading.value)
    return {key: Peers(by_hosts) for key, by_hosts in values.items()}
