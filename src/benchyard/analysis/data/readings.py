"""A run's values by the hosts that they are about, and what makes the values of different hosts comparable."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.analysis.data.samples import single_value
from benchyard.model.plan import Plan, Point
from benchyard.model.records import Ended
from benchyard.text.values import spell

# One host, or the hosts that ran something together, in sorted order.
Hosts = tuple[str, ...]


class Reading(NamedTuple):
    """One number of one run."""

    hosts: Hosts
    key: str | None  # of its row, in a table
    value: float | None  # None if the run gave no finite number
    is_host_row: bool = False  # whether the key names a host, to which alone the number then belongs

    @property
    def row(self) -> str | None:
        """The key that comparable readings of other hosts have too."""
        return None if self.is_host_row else self.key


class Setting(NamedTuple):
    """What the points that differ only in their hosts have in common."""

    task: int
    site: str
    params: tuple[tuple[str, str], ...]  # each name with the spelling of its value


def readings(run: Ended, hosts: Hosts, metric: str, info: MetricInfo) -> Iterator[Reading]:
    """One reading, or one for each row of a table. `hosts` are those of the whole run."""
    stored = run.metrics.get(metric)
    if not isinstance(stored, dict) or not stored:
        yield Reading(hosts, None, single_value(stored))
        return
    # Under mpirun, a table by host has another key, since the program prints each host's name itself.
    has_host_rows = info.by == "host" or stored.keys() <= set(run.hosts)
    for key, cell in stored.items():
        yield Reading((key,) if has_host_rows else hosts, key, single_value(cell), has_host_rows)


def hosts_of(plan: Plan, point: Point, run: Ended) -> Hosts:
    """The hosts that a run tells of: those that its parameters name, or else those that it went to."""
    return tuple(sorted(set(plan.param_hosts(point) or run.hosts)))


def other_params(plan: Plan, point: Point) -> dict[str, Any]:
    """The point's parameters, without those that choose its hosts."""
    host_params = plan.tasks[point.task].host_params
    pinned = () if host_params else plan.pinned_hosts(point)
    params = plan.params(point).items()
    return {name: value for name, value in params if name not in host_params and spell(value) not in pinned}


def setting_of(plan: Plan, point: Point) -> Setting:
    params = tuple((name, spell(value)) for name, value in other_params(plan, point).items())
    return Setting(point.task, point.site, params)
