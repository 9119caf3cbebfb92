"""Applying a task's rules to an attempt's output."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchyard.analysis.metrics import extraction, series
from benchyard.analysis.metrics.expressions import MetricTable, computed
from benchyard.analysis.reading import text_blocks
from benchyard.analysis.reading.attempt_output import AttemptOutput, IncompleteError, LinkError, SecretError
from benchyard.analysis.reading.patterns import Matcher, TooSlowError
from benchyard.analysis.reading.text_blocks import OutputFile
from benchyard.errors import InputError, shorten
from benchyard.model import monitors
from benchyard.model.plan import MEASURED, Metric, Rules, RunSettings
from benchyard.model.records import Ended
from benchyard.store.access import attempt_folder
from benchyard.text.values import from_json

# After any other fault the command did not come to its own end, so its output proves nothing.
_JUDGED_FAULTS = (None, "exit", "signal", "teardown")
_UNMATCHED = "no line of output matches"


class _GapError(Exception):
    """An expression reads what a monitor failed to give. That is never the run's fault."""


def reads_output(rules: Rules) -> bool:
    return bool(rules.pass_patterns or rules.fail_patterns or any(metric.expr is None for metric in rules.metrics))


def matched_fail_pattern(attempt: Ended) -> bool:
    return attempt.cause == "pattern" and not (attempt.message or "").startswith(_UNMATCHED)


def judge_attempt(
    attempt: Ended,
    run_settings: RunSettings,
    version: str,
    params: Mapping[str, Any],
    results: Path,
    secrets: Mapping[str, str] | None = None,
) -> Ended:
    """The attempt with its verdict. One whose output cannot be read as it was written fails."""
    try:
        return judge_readable(attempt, run_settings, version, params, results, secrets or {})
    except LinkError as error:
        message = f"the output is not read: {error}"
        rules = version
    except SecretError as error:
        message = f"not judged yet: {error}. Run again with the value that it had, or with another to redo the run"
        rules = None  # so that the next `run` applies them
    measured = {name: value for name, value in attempt.metrics.items() if name in MEASURED}
    return msgspec.structs.replace(
        attempt, status="failed", cause="metric", message=message, metrics=measured, rules=rules
    )


def judge_readable(
    attempt: Ended,
    run_settings: RunSettings,
    version: str,
    params: Mapping[str, Any],
    results: Path,
    secrets: Mapping[str, str],
) -> Ended:
    """The attempt with its verdict. A fail pattern comes first, then the exit code, pass patterns and metrics.

    Raises LinkError or SecretError if the verdict depends on output that cannot be read as it was written.
    """
    cause = attempt.fault
    message = attempt.detail
    rules = run_settings.rules
    found = {name: value for name, value in attempt.metrics.items() if name in MEASURED}
    has_series = run_settings.monitors or len(found) < len(attempt.metrics)
    if has_series and (folder := attempt_folder(results, attempt.dir)):
        found |= series.metrics(series.read(folder), len(attempt.hosts))
    if cause in _JUDGED_FAULTS and (rules.metrics or rules.pass_patterns or rules.fail_patterns):
        evidence = AttemptOutput(results, attempt, run_settings, secrets)
        if failure := _apply_patterns(rules, evidence, has_failed=cause is not None):
            cause, message = failure
        if cause is None:
            missing, odd = _measure(run_settings, params, evidence, found)
            if missing:
                cause = "metric"
                message = missing[0]
            elif odd:
                message = f"not a finite number, and left out of statistics: {', '.join(odd)}"
    return msgspec.structs.replace(
        attempt,
        status="passed" if cause is None else "cancelled" if cause == "cancelled" else "failed",
        cause=None if cause == "cancelled" else cause,
        message=message,
        metrics=found,
        rules=version,
    )


def _apply_patterns(rules: Rules, evidence: AttemptOutput, has_failed: bool) -> tuple[str, str] | None:
    """The cause and message, if the patterns fail the attempt. If it `has_failed`, only a fail pattern counts."""
    if not rules.pass_patterns and not rules.fail_patterns:
        return None
    try:
        bad_line, unmatched = _scan(rules, evidence.logs(), evidence)
        if bad_line is not None:
            return "pattern", bad_line
        if has_failed:
            return None
        if unmatched or rules.fail_patterns:
            evidence.check_whole()
    except OSError as error:
        return "pattern", f"the output cannot be read: {error.strerror}"
    except TooSlowError as error:
        return "pattern", str(error)
    except IncompleteError as error:
        return "metric", str(error)
    except (LinkError, SecretError):
        if has_failed:
            return None
        raise
    if unmatched:
        return "pattern", f"{_UNMATCHED} '{shorten(unmatched[0])}'"
    return None


def _scan(rules: Rules, paths: Sequence[OutputFile], evidence: AttemptOutput) -> tuple[str | None, list[str]]:
    """The first line that matches a fail pattern, and the pass patterns that match no line."""
    failing = [Matcher(pattern) for pattern in rules.fail_patterns]
    unmatched = [Matcher(pattern) for pattern in rules.pass_patterns]
    for path in paths:
        if not failing and not unmatched:
            break
        for window in text_blocks.windows(path):
            if bad := [found for matcher in failing if (found := matcher.first_line(*window))]:
                return _masked_excerpt(window[0], *min(bad), evidence), []
            unmatched = [matcher for matcher in unmatched if not matcher.first_line(*window)]
    return None, [matcher.pattern for matcher in unmatched]


def _masked_excerpt(text: str, line_start: int, excerpt: str, evidence: AttemptOutput) -> str:
    """The whole line is masked, since the excerpt may hold half a secret."""
    line = text[line_start:].partition("\n")[0]
    start = line.find(excerpt)
    return evidence.secrets.masked_text(line)[start : start + len(excerpt)]


def _measure(
    run_settings: RunSettings, params: Mapping[str, Any], evidence: AttemptOutput, found: dict[str, Any]
) -> tuple[list[str], list[str]]:
    """Add the metrics to `found`. Returns why required ones are missing, and the names of those not finite."""
    rules = run_settings.rules
    by_name = {metric.name: metric for metric in rules.metrics}
    given = {**params, **rules.values}
    parsed: extraction.Parsed = {}

    class Scope(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            if name not in by_name and name in monitors.units(run_settings.monitors):
                raise _GapError
            if name not in by_name:
                return from_json(given.get(name))
            self[name] = value = _value(by_name[name], self, evidence, parsed)
            return value

    scope = Scope(found)
    missing = []
    odd = []
    for metric in rules.metrics:
        try:
            value = scope[metric.name]
        except _GapError:
            continue
        except (TooSlowError, extraction.UnreadableError, IncompleteError) as error:
            # Even an optional metric: its value is not absent, but unknown.
            source = f"from the parser {metric.parser}" if metric.parser else f"for the metric {metric.name}"
            missing.append(f"no value {source}: {evidence.secrets.masked_fragments(str(error))}")
            if metric.parser or isinstance(error, TooSlowError):
                break  # the others could take as long again
            continue
        except (extraction.MissingError, InputError, OSError) as error:
            if not metric.optional:
                why = evidence.secrets.masked_fragments(str(error))
                missing.append(f"no value for the metric {metric.name}: {why}")
            continue
        if isinstance(value, MetricTable):
            rows = {evidence.secrets.masked_text(key): item for key, item in value.rows.items()}
            if len(rows) < len(value.rows):
                missing.append(f"no value for the metric {metric.name}: its rows differ only in their secrets")
                continue
            value = rows
        found[metric.name] = _finite(value)
        if found[metric.name] != value:
            odd.append(metric.name)
    return missing, odd


def _finite(value: Any) -> Any:
    """With None for NaN and infinity, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return list(map(_finite, value)) if isinstance(value, list) else value if math.isfinite(value) else None


def _value(metric: Metric, scope: dict[str, Any], evidence: AttemptOutput, parsed: extraction.Parsed) -> Any:
    if metric.expr is None and metric.by == "host":
        value = extraction.extract_by_host(metric, evidence)
    elif metric.expr is None:
        value = extraction.extract(metric, evidence, parsed)
    else:
        value = computed(metric, scope)
    return MetricTable(metric.by, value) if metric.by else value
