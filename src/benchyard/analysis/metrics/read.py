"""Reading the metrics that a task's rules name, from one attempt's output."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from benchyard.analysis import parsers
from benchyard.analysis.metrics import expressions, extraction
from benchyard.analysis.metrics.expressions import MetricTable
from benchyard.analysis.parsers.measurements import MAX_ROWS, Values, describe_failures, failures_in
from benchyard.analysis.reading.attempt_output import AttemptOutput, IncompleteError
from benchyard.analysis.reading.numerals import MissingError, UnreadableError
from benchyard.analysis.reading.patterns import TooSlowError
from benchyard.errors import InputError
from benchyard.model import monitors
from benchyard.model.plan import Metric, RunSettings
from benchyard.text.values import from_json


@dataclass
class MetricsRead:
    """What came of reading an attempt's metrics."""

    values: dict[str, Any] = field(default_factory=dict)  # as they are stored
    problems: list[str] = field(default_factory=list)  # each is a reason to fail the attempt
    not_finite: list[str] = field(default_factory=list)  # the metrics that have NaN or infinity, stored as None
    failed_benchmarks: str = ""  # names those that a harness has no result for


class _MonitorGapError(Exception):
    """An expression reads what a monitor failed to give. That is never the run's fault."""


def read_metrics(
    run_settings: RunSettings, params: Mapping[str, Any], output: AttemptOutput, measured: Mapping[str, Any]
) -> MetricsRead:
    """Reads each metric of the rules. Their expressions may also use `params`, and what was `measured`."""
    scope = _MetricScope(run_settings, params, output, measured)
    result = MetricsRead()
    for metric in run_settings.rules.metrics:
        try:
            value = scope[metric.name]
        except _MonitorGapError:
            continue
        except (TooSlowError, UnreadableError, IncompleteError) as error:
            # This fails even an optional metric: its value is not absent, but unknown.
            source = f"from the parser {metric.parser}" if metric.parser else f"for the metric {metric.name}"
            result.problems.append(f"no value {source}: {output.secrets.masked_fragments(str(error))}")
            if metric.parser or isinstance(error, TooSlowError):
                break  # the others could take as long again
            continue
        except (MissingError, InputError, OSError) as error:
            if not metric.optional:
                reason = output.secrets.masked_fragments(str(error))
                result.problems.append(f"no value for the metric {metric.name}: {reason}")
            continue
        if isinstance(value, MetricTable):
            rows = {output.secrets.masked_text(key): cell for key, cell in value.rows.items()}
            if len(rows) < len(value.rows):
                result.problems.append(f"no value for the metric {metric.name}: its rows differ only in their secrets")
                continue
            value = rows
        result.values[metric.name] = _storable(value)
        if result.values[metric.name] != value:
            result.not_finite.append(metric.name)
    if failures := scope.failed_benchmarks():
        result.failed_benchmarks = output.secrets.masked_fragments(describe_failures(failures))
    return result


class _MetricScope(dict[str, Any]):
    """Gives the value of each name. A metric is read when it is first looked up, as an expression may do early."""

    def __init__(
        self, run_settings: RunSettings, params: Mapping[str, Any], output: AttemptOutput, measured: Mapping[str, Any]
    ) -> None:
        super().__init__(measured)
        self._run_settings = run_settings
        self._output = output
        self._metrics = {metric.name: metric for metric in run_settings.rules.metrics}
        self._constants = {**params, **run_settings.rules.values}
        # What each parser has found in each file, since it gives all its metrics at once.
        self._parsed: dict[tuple[str, str | None], Values] = {}

    def __missing__(self, name: str) -> Any:
        if name in self._metrics:
            metric = self._metrics[name]
            value = self._read(metric)
            self[name] = MetricTable(metric, value) if metric.by else value
            return self[name]
        if name in monitors.units(self._run_settings.monitors):
            raise _MonitorGapError
        return from_json(self._constants.get(name))

    def failed_benchmarks(self) -> list[str]:
        """Those that the parsers have met so far."""
        return [failure for values in self._parsed.values() for failure in failures_in(values)]

    def _read(self, metric: Metric) -> Any:
        """A number, or a list of them for `take: all`; for a table, one of those by each key."""
        if metric.expr is not None:
            return expressions.computed(metric, self)
        if metric.by == "host":
            return extraction.extract_by_host(metric, self._output.metric_logs_by_host(metric.take))
        files = self._output.files(metric.file) if metric.file else self._output.metric_logs(metric.take)
        if metric.file and not files:
            # A parser's metrics are all optional, so only this error makes the run fail.
            error = UnreadableError if metric.parser else MissingError
            raise error(f"the run left no file {metric.file} in run.dir")
        if not metric.parser:
            return extraction.extract(metric, files)

        source = metric.file or "the output"
        key = metric.parser, metric.file
        if key not in self._parsed:
            left_files = [] if metric.file else self._output.files_matching(parsers.file_patterns(metric.parser))
            self._parsed[key] = parsers.read(metric.parser, files, source, left_files)
        value = self._parsed[key].get(metric.name)
        if value is None:
            raise MissingError(f"{source} has no {metric.name}")
        if isinstance(value, dict) and len(value) > MAX_ROWS:
            raise UnreadableError(f"{metric.name} has {len(value):,} rows, and a table is limited to {MAX_ROWS:,}")
        return value


def _storable(value: Any) -> Any:
    """The value with None for NaN and infinity, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_storable, value))
    return value if math.isfinite(value) else None
