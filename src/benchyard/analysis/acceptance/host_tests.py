"""Results arranged by host: for each test, what each host or pair gave."""

import enum
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchyard.analysis.data.checks import Check, CheckState
from benchyard.analysis.data.metric_info import MetricInfo, metric_infos_of
from benchyard.analysis.data.readings import Hosts, Reading, Setting, hosts_of, other_params, readings, setting_of
from benchyard.analysis.data.view import ResultsView
from benchyard.model.plan import Point, RunSettings
from benchyard.model.records import Ended

# The metrics that stand for a task which has no expectation.
_MOST_DEFAULT_METRICS = 3


class ResultState(enum.Enum):
    """How the runs of one host or pair did in one test."""

    PASSED = enum.auto()
    FAILED = enum.auto()  # more than half did
    UNSTEADY = enum.auto()  # some failed, but no more than half
    UNCHECKED = enum.auto()  # none failed, but an expectation could not be checked


@dataclass(slots=True)
class HostResult:
    """The runs of one host or pair in one test."""

    hosts: Hosts
    runs: list[Ended] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)  # of each run
    values: list[float] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)  # of each run, if the metric has an expectation

    @property
    def median(self) -> float | None:
        return statistics.median(self.values) if self.values else None

    @property
    def failed_runs(self) -> list[Ended]:
        """Those that failed for another reason than an expectation."""
        return [run for run in self.runs if run.status == "failed"]

    @property
    def misses(self) -> list[Check]:
        return [check for check in self.checks if check.state is CheckState.MISSED]

    @property
    def unchecked(self) -> list[Check]:
        return [check for check in self.checks if check.state not in (CheckState.MET, CheckState.MISSED)]

    @property
    def failure_count(self) -> int:
        return len(self.failed_runs) + len(self.misses)

    @property
    def state(self) -> ResultState:
        failures = self.failure_count
        if not failures:
            return ResultState.UNCHECKED if self.unchecked else ResultState.PASSED
        if 2 * failures > len(self.runs) or (len(self.hosts) == 2 and self._fails_one_way()):
            return ResultState.FAILED
        return ResultState.UNSTEADY

    def _fails_one_way(self) -> bool:
        """A pair that is tested in both directions has a point for each."""
        failures_by_point = defaultdict(list)
        for point, run, check in itertools.zip_longest(self.points, self.runs, self.checks):
            has_missed = check is not None and check.state is CheckState.MISSED
            failures_by_point[point.digest].append(has_missed or run.status == "failed")
        return any(2 * sum(failures) > len(failures) for failures in failures_by_point.values())


@dataclass
class HostTest:
    """One metric, or one row of it, over the points that differ only in their hosts."""

    task: str
    site: str
    params: dict[str, Any]  # those that name no host, and the key of a table's row
    setting: Setting
    metric: str | None  # None for the test of whether the runs work at all
    info: MetricInfo
    size: int  # how many hosts each result is about
    results: dict[Hosts, HostResult] = field(default_factory=dict)

    @property
    def has_expectation(self) -> bool:
        return any(result.checks for result in self.results.values())

    def having(self, state: ResultState) -> list[HostResult]:
        return [result for result in self.results.values() if result.state is state]


class _TestKey(NamedTuple):
    """What tells tests apart."""

    setting: Setting
    metric: str | None
    row: str | None
    size: int


class _TestCollector:
    """Puts the runs of a view into their tests."""

    def __init__(self, view: ResultsView) -> None:
        self._view = view
        self._infos = [metric_infos_of(settings) for settings in view.plan.run_settings]
        self.tests: dict[_TestKey, HostTest] = {}

    def add_status(self, point: Point, run: Ended) -> None:
        self._add(point, run, None, Reading(hosts_of(self._view.plan, point, run), None, None))

    def add_checks(self, point: Point, run: Ended, is_pinned: bool) -> None:
        """A run that could have gone to any host tells of its host only by a row for that host, or by its peers."""
        for check in self._view.checker().checks(point, run):
            if is_pinned or check.reading.is_host_row or check.expectation.value == "peers":
                self._add(point, run, check.expectation.metric, check.reading).checks.append(check)

    def add_values(self, point: Point, run: Ended, metric: str, is_pinned: bool) -> None:
        info = self._infos[point.run_settings].get(metric)
        if not info or not (is_pinned or info.by):
            return
        for reading in readings(run, hosts_of(self._view.plan, point, run), metric, info):
            if reading.value is not None and (is_pinned or reading.is_host_row):
                self._add(point, run, metric, reading)

    def _add(self, point: Point, run: Ended, metric: str | None, reading: Reading) -> HostResult:
        plan = self._view.plan
        key = _TestKey(setting_of(plan, point), metric, reading.row, len(reading.hosts))
        if key not in self.tests:
            info = self._infos[point.run_settings].get(metric or "", MetricInfo())
            params = other_params(plan, point)
            if info.by and reading.row is not None:
                params[info.by] = reading.row
            task = plan.tasks[point.task].name
            self.tests[key] = HostTest(task, point.site, params, key.setting, metric, info, key.size)
        results = self.tests[key].results
        if reading.hosts not in results:
            results[reading.hosts] = HostResult(reading.hosts)
        result = results[reading.hosts]
        result.runs.append(run)
        result.points.append(point)
        if reading.value is not None:
            result.values.append(reading.value)
        return result


def host_tests(view: ResultsView) -> list[HostTest]:
    """Those of the expectations. A task that goes to every host or pair and has none gets its first metrics."""
    collector = _TestCollector(view)
    for point, run in _made_runs(view):
        settings = view.plan.settings_of(point)
        is_pinned = bool(view.plan.param_hosts(point))
        if is_pinned:
            collector.add_status(point, run)
        if settings.expectations:
            collector.add_checks(point, run, is_pinned)
        elif is_pinned and run.status == "passed":
            for metric in _default_metrics(settings):
                collector.add_values(point, run, metric, is_pinned)
    return list(collector.tests.values())


def host_tests_of_metric(view: ResultsView, metric: str) -> list[HostTest]:
    """The values of one metric, with no checks, where they belong to single hosts.

    Where expectations say what matters, the time of the whole command is left out. It is mostly that of starting it.
    """
    collector = _TestCollector(view)
    for point, run in _made_runs(view):
        is_incidental = metric == "wall_s" and view.plan.settings_of(point).expectations
        if run.status == "passed" and not is_incidental:
            collector.add_values(point, run, metric, len(view.plan.param_hosts(point)) == 1)
    return list(collector.tests.values())


def _made_runs(view: ResultsView) -> Iterator[tuple[Point, Ended]]:
    for point in view.points:
        for run in view.outcomes(point):
            if run and run.status in ("passed", "failed"):
                yield point, run


def _default_metrics(settings: RunSettings) -> Sequence[str]:
    own = sorted(settings.rules.metrics, key=lambda metric: not metric.better)
    return [metric.name for metric in own[:_MOST_DEFAULT_METRICS]] or ["wall_s"]
