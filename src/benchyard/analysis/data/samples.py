"""The values that passed runs gave for a metric, point by point. All statistics and charts start here."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from benchyard.analysis.data import bounds
from benchyard.analysis.data.bounds import Bound
from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.analysis.stats.summary import mean
from benchyard.model.plan import Point
from benchyard.model.records import Ended
from benchyard.text.values import read, to_json


class Sample(msgspec.Struct, frozen=True, gc=False):
    """`repeat` is also the round in which the run was made."""

    value: float
    repeat: int
    run: Ended
    bound: Bound | None = None


class SampleGroup(msgspec.Struct, frozen=True, gc=False):
    """One metric at one point, or at one row of that point's table. `of` counts the point's runs, passed or not."""

    point: Point
    task: str
    params: dict[str, Any]
    metric: str
    info: MetricInfo
    samples: list[Sample]
    run_count: int
    passed: Sequence[Ended] = ()
    # The runs that ended without passing, skipped ones included.
    unpassed: Sequence[Ended] = ()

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


def _rows(
    name: str, kind: MetricInfo, passed: Sequence[tuple[int, Ended]], inexact: Mapping[str, Mapping[str, Bound]]
) -> list[tuple[dict[str, Any], list[Sample]]]:
    """`inexact` has the bounds of the runs that have any, by their ids."""
    rows: dict[str | None, list[Sample]] = {}
    for repeat, run in passed:
        stored = run.metrics.get(name)
        bound = inexact[run.id].get(name) if run.bounds else None
        for key, found in stored.items() if isinstance(stored, dict) else [(None, stored)]:
            if (value := single(found)) is not None:
                rows.setdefault(key, []).append(Sample(value, repeat, run, bound))
    return [
        ({kind.by: to_json(read(key))} if kind.by and key is not None else {}, samples)
        for key, samples in (rows or {None: []}).items()
    ]


def single(value: Any) -> float | None:
    """A run that gave a list of values counts once, with their mean. A table has no one value."""
    if isinstance(value, list):
        finite = [item for item in value if item is not None]
        return mean(finite) if finite else None
    return None if isinstance(value, dict) else value
