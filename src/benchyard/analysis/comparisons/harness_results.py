"""Comparing what two starts of a benchmark harness wrote, with no campaign around them.

A file is one call. Its samples show the noise inside that call, and cannot show how the machine, or the process,
differs from one call to the next. So each interval has two parts:

1. The noise, from the means of a few long stretches of the samples, or from the harness's own estimate of its error.
2. The allowance for separate calls, which no number of samples makes smaller.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from benchyard.analysis.comparisons import matching
from benchyard.analysis.comparisons.comparison import Comparison
from benchyard.analysis.comparisons.matching import Match
from benchyard.analysis.comparisons.movement import ALLOWANCE
from benchyard.analysis.comparisons.pair import compare_pair, is_testable, with_ratio_interval
from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.analysis.data.samples import Sample, SampleGroup
from benchyard.analysis.data.where import Where
from benchyard.analysis.parsers import harness
from benchyard.analysis.parsers.harness import Benchmark, InnerSamples, Measured
from benchyard.analysis.stats.batches import batch_means
from benchyard.analysis.stats.difference import (
    DifferenceEstimate,
    MeanEstimate,
    difference_of_estimates,
    estimate_difference,
    estimate_mean,
)
from benchyard.analysis.stats.student import RISK
from benchyard.analysis.stats.summary import mean
from benchyard.analysis.stats.variance_components import Movement
from benchyard.errors import InputError, Place, shorten, unknown
from benchyard.model.plan import Metric, Plan, Point, Rules, RunSettings, Task
from benchyard.model.records import Ended

_BETWEEN_CALLS = Movement(ALLOWANCE * math.sqrt(2))
_MOST_BATCHES = 10
_FEWEST_PROCESSES_AS_BATCHES = 5  # fewer would leave too few degrees of freedom
_POINT = Point(0, "", (), "", 0)

_Tables = Mapping[str, Mapping[str, Measured]]


@dataclass(frozen=True)
class HarnessFile:
    """The benchmarks in a file that a harness wrote."""

    name: str
    parser: str
    benchmarks: Sequence[Benchmark]
    metrics: Mapping[str, Metric]  # all that its parser may give


class _BenchmarkPair(NamedTuple):
    """One metric of one benchmark, in both files. None stands for a file that lacks it."""

    match: Match
    new: Measured | None
    old: Measured | None


def compare_files(old: HarnessFile, new: HarnessFile, metrics: Sequence[str], where: str | None) -> list[Comparison]:
    """Each benchmark of `new` against the same one of `old`. With no `metrics`, all that have a direction."""
    if old.parser != new.parser:
        problem = f"{old.name} is from {old.parser}, and {new.name} from {new.parser}, so they cannot be compared."
        raise InputError(f"{problem} Give two files of one harness.")
    pairs = _pairs(old, new, metrics, where)
    risk = RISK / max(1, sum(_has_timing_errors(pair) or is_testable(pair.match) for pair in pairs))
    return [_compare(pair, risk) for pair in pairs]


def _pairs(old: HarnessFile, new: HarnessFile, asked: Sequence[str], where: str | None) -> list[_BenchmarkPair]:
    old_keys, new_keys = harness.keys_of([old.benchmarks, new.benchmarks])
    if set(old_keys).isdisjoint(new_keys):
        names = f"The first has {_some_of(old_keys)}; the second has {_some_of(new_keys)}."
        raise InputError(f"{old.name} and {new.name} have no benchmark in common. {names}")
    old_tables = _tables(old, old_keys)
    new_tables = _tables(new, new_keys)
    problems = {key: benchmark.problem for key, benchmark in zip(new_keys, new.benchmarks, strict=True)}

    pairs = []
    for metric in _chosen_metrics(new.metrics, asked, [old_tables, new_tables]):
        old_rows = old_tables.get(metric.name, {})
        new_rows = new_tables.get(metric.name, {})
        for key in {**new_rows, **old_rows}:
            group = _group(new, "new", metric, key, new_rows.get(key))
            if key not in old_rows:
                match = Match(group, None, why_absent=matching.ONLY_NEW)
            else:
                base = _group(old, "old", metric, key, old_rows[key])
                match = Match(group, base, why_absent=shorten(problems.get(key) or matching.ONLY_OLD, 100))
            pairs.append(_BenchmarkPair(match, new_rows.get(key), old_rows.get(key)))
    if where is None:
        return pairs

    condition = Where(_plan(new, [*new_keys, *old_keys]), where)
    chosen = [pair for pair in pairs if condition.holds_for(pair.match.group)]
    if not chosen:
        raise condition.no_match_error()
    return chosen


def _some_of(keys: Sequence[str]) -> str:
    return shorten(", ".join(keys[:4]), 160) + (", ..." if len(keys) > 4 else "")


def _tables(file: HarnessFile, keys: Sequence[str]) -> _Tables:
    counter_metric = next((name for name, metric in file.metrics.items() if metric.by != "benchmark"), "")
    return harness.tables_of(file.benchmarks, keys, counter_metric)


def _chosen_metrics(known: Mapping[str, Metric], asked: Sequence[str], sides: Sequence[_Tables]) -> list[Metric]:
    measured = [name for name in known if any(name in tables for tables in sides)]
    for name in asked:
        if name not in measured:
            raise InputError(unknown("metric", name, measured), Place("--metric"))
    names = dict.fromkeys(asked) or [name for name in measured if known[name].better] or measured
    return [known[name] for name in names]


def _plan(file: HarnessFile, keys: Sequence[str]) -> Plan:
    """A plan that has the names which --where may use, and a point for each benchmark."""
    settings = RunSettings(rules=Rules(metrics=tuple(file.metrics.values())))
    points = [Point(0, _POINT.site, (key,), "", 0) for key in keys]
    return Plan(file.name, tasks=[Task(file.parser, ("benchmark",))], run_settings=[settings], points=points)


def _group(file: HarnessFile, side: str, metric: Metric, key: str, measured: Measured | None) -> SampleGroup:
    values = []
    if measured:
        values = measured.values if isinstance(measured, InnerSamples) else [measured.value]
    run = Ended(side, 1, "passed")
    samples = [Sample(value, 1, run) for value in values]
    info = MetricInfo(metric.unit, metric.better, metric.by)
    return SampleGroup(_POINT, file.parser, {metric.by or "": key}, metric.name, info, samples, len(samples))


def _compare(pair: _BenchmarkPair, risk: float) -> Comparison:
    """A count, such as of allocations, may be the same in every call. A time never is, though its digits may be."""
    match = pair.match
    if not _has_timing_errors(pair):
        return compare_pair(match, None, risk, _BETWEEN_CALLS)
    assert pair.new and pair.old and match.base
    estimate = _log_difference(pair.new, pair.old, risk)._replace(movement=_BETWEEN_CALLS)
    difference = mean(match.group.values) - mean(match.base.values)
    as_measured = Comparison(match, difference=difference, no_interval="few")
    comparison = with_ratio_interval(as_measured, estimate)
    return replace(comparison, difference=0.0) if comparison.ratio == 1 else comparison


def _has_timing_errors(pair: _BenchmarkPair) -> bool:
    """Whether it is of a time or a rate, and the noise of both sides is known."""
    unit = pair.match.group.info.unit or ""
    return (unit == "s" or unit.endswith("/s")) and all(side and _log_mean(side) for side in (pair.new, pair.old))


def _log_difference(new: Measured, old: Measured, risk: float) -> DifferenceEstimate:
    if isinstance(new, InnerSamples) and isinstance(old, InnerSamples):
        return estimate_difference(_log_batches(new), _log_batches(old), paired=False, risk=risk)
    new_mean = _log_mean(new)
    old_mean = _log_mean(old)
    assert new_mean and old_mean
    return difference_of_estimates(new_mean, old_mean, risk)


def _log_mean(measured: Measured) -> MeanEstimate | None:
    """The logarithm of the mean, with its error. None where that error is not known."""
    if isinstance(measured, InnerSamples):
        batches = _log_batches(measured)
        return estimate_mean(batches)._replace(value=math.log(mean(measured.values))) if len(batches) > 1 else None
    if measured.relative_error is None:
        return None
    return MeanEstimate(math.log(measured.value), measured.relative_error, measured.degrees)


def _log_batches(samples: InnerSamples) -> list[float]:
    """The logarithms of the means of the samples' stretches; none if a mean is zero."""
    count = samples.processes if samples.processes >= _FEWEST_PROCESSES_AS_BATCHES else _MOST_BATCHES
    means = batch_means(samples.values, count)
    return [math.log(value) for value in means] if min(means) > 0 else []
