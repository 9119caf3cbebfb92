"""The values that a point's passed runs gave for a metric. All comparisons and charts start from these."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from benchyard.analysis.data import bounds
from benchyard.analysis.data.bounds import Bound
from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.analysis.stats.summary import mean
from benchyard.model.plan import Plan, Point, Revision
from benchyard.model.records import Ended
from benchyard.text.values import read, to_json


class Sample(msgspec.Struct, frozen=True, gc=False):
    """The value that one run gave for one metric."""

    value: float
    repeat: int  # also the round in which the run was made
    run: Ended
    bound: Bound | None = None


class SampleGroup(msgspec.Struct, frozen=True, gc=False):
    """The samples of one metric at one point, or at one row of that point's table."""

    point: Point
    task: str
    params: dict[str, Any]  # for a row of a table, its key too
    metric: str
    info: MetricInfo
    samples: list[Sample]
    run_count: int  # all the point's runs, passed or not
    passed: Sequence[Ended] = ()
    unpassed: Sequence[Ended] = ()  # the runs that ended without passing, skipped ones included
    revisions: Mapping[str, Revision] = {}  # by the names of the point's git parameters

    @property
    def site(self) -> str:
        return self.point.site

    @property
    def values(self) -> list[float]:
        return [sample.value for sample in self.samples]

    @property
    def bound(self) -> Bound | None:
        return bounds.combined(sample.bound for sample in self.samples)

    @property
    def failed(self) -> list[Ended]:
        return [run for run in self.unpassed if run.status == "failed"]


def groups_of_point(
    plan: Plan, point: Point, outcomes: Sequence[Ended | None], metrics: Mapping[str, MetricInfo]
) -> Iterator[SampleGroup]:
    """A group for each metric, or for each row of one that is a table. `outcomes` has None for a run not yet ended.

    Of a search's finalist only the final runs count, since it was picked for doing well in the others.
    """
    task = plan.tasks[point.task].name
    params = plan.params(point)
    revisions = plan.revisions_of(point)
    first_repeat = plan.settings_of(point).first_counted_repeat
    outcomes = outcomes[first_repeat - 1 :]
    passed_by_repeat = {
        repeat: run for repeat, run in enumerate(outcomes, first_repeat) if run and run.status == "passed"
    }
    passed = list(passed_by_repeat.values())
    unpassed = [run for run in outcomes if run and run.status != "passed"]
    bounds_by_run = {run.id: bounds.of_run(plan, point, run) for run in passed if run.bounds}
    for metric, info in metrics.items():
        for row_key, samples in _samples_by_row(metric, passed_by_repeat, bounds_by_run).items():
            row_params = dict(params)
            if info.by and row_key is not None:
                row_params[info.by] = to_json(read(row_key))
            yield SampleGroup(
                point, task, row_params, metric, info, samples, len(outcomes), passed, unpassed, revisions
            )


def _samples_by_row(
    metric: str, passed_by_repeat: Mapping[int, Ended], bounds_by_run: Mapping[str, Mapping[str, Bound]]
) -> dict[str | None, list[Sample]]:
    """A metric that is no table, or that has no value, has one row, with the key None."""
    rows: dict[str | None, list[Sample]] = {}
    for repeat, run in passed_by_repeat.items():
        stored = run.metrics.get(metric)
        bound = bounds_by_run[run.id].get(metric) if run.bounds else None
        cells = stored.items() if isinstance(stored, dict) else [(None, stored)]
        for row_key, cell in cells:
            value = single_value(cell)
            if value is not None:
                rows.setdefault(row_key, []).append(Sample(value, repeat, run, bound))
    return rows or {None: []}


def values_by_row(metric: str, passed: Sequence[Ended]) -> dict[str | None, list[float]]:
    """What these runs gave for a metric, by the text of a table's key. A metric that is no table has the key None."""
    rows = _samples_by_row(metric, dict(enumerate(passed)), defaultdict(dict))
    return {row_key: [sample.value for sample in samples] for row_key, samples in rows.items() if samples}


def single_value(stored: Any) -> float | None:
    """A stored metric as one number. A list counts once, with its mean. A table has no one value."""
    if isinstance(stored, list):
        finite = [item for item in stored if item is not None]
        return mean(finite) if finite else None
    return None if isinstance(stored, dict) else stored
