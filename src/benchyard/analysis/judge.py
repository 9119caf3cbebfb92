"""Judging an attempt: applying its task's rules to its output, which gives its status and its metrics."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from benchyard.analysis.reading import text_blocks
from benchyard.analysis.reading.attempt_output import AttemptOutput, IncompleteError, LinkError, SecretError
from benchyard.analysis.reading.patterns import MatchedLine, Matcher, TooSlowError
from benchyard.errors import shorten
from benchyard.model.plan import MEASURED, SERVICE_METRICS, Rules, RunSettings
from benchyard.model.records import Ended, Status
from benchyard.store.access import attempt_folder

# After any other fault the command did not come to its own end, so its output proves nothing.
_JUDGED_FAULTS = (None, "exit", "signal", "teardown")
_UNMATCHED = "no line of output matches"
# Begins the one kind of warning that comes from the rules, and not from the host.
_PARTIAL = "partial: "


class _PatternFailure(NamedTuple):
    """Why the patterns fail an attempt."""

    cause: str
    message: str


class _Scan(NamedTuple):
    """What the patterns find in the logs. The scan ends at the first line that matches a fail pattern."""

    failing_line: str | None
    unmatched_pass_patterns: list[str]


def reads_output(rules: Rules) -> bool:
    """Whether judging by these rules needs the attempt's logs or files."""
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
    """The attempt with its status and metrics. One whose output cannot be read as it was written fails.

    `version` is that of the rules. It is stored, so that the attempt is judged again when they change.
    """
    try:
        return judge_readable(attempt, run_settings, version, params, results, secrets or {})
    except LinkError as error:
        message = f"the output is not read: {error}"
        judged_by = version
    except SecretError as error:
        message = f"not judged yet: {error}. Run again with the value that it had, or with another to redo the run"
        judged_by = None  # so that the next `run` applies the rules
    return msgspec.structs.replace(
        attempt, status="failed", cause="metric", message=message, metrics=_always_measured(attempt), rules=judged_by
    )


def judge_readable(
    attempt: Ended,
    run_settings: RunSettings,
    version: str,
    params: Mapping[str, Any],
    results: Path,
    secrets: Mapping[str, str],
) -> Ended:
    """The attempt with its status. A fail pattern comes first, then the exit code, pass patterns and metrics.

    Raises LinkError or SecretError if the status depends on output that cannot be read as it was written.
    """
    cause = attempt.fault
    message = attempt.detail
    rules = run_settings.rules
    metrics = _always_measured(attempt)
    warnings = tuple(warning for warning in attempt.warnings if not warning.startswith(_PARTIAL))
    # An attempt that is judged again may have had monitors that the settings no longer name.
    may_have_series = run_settings.monitors or len(metrics) < len(attempt.metrics)
    if may_have_series and (folder := attempt_folder(results, attempt.dir)):
        # This and the readers of metrics are imported late, as they take long to load and many campaigns need neither.
        from benchyard.analysis.metrics import series

        metrics |= series.metrics(series.read(folder), len(attempt.hosts))

    if cause in _JUDGED_FAULTS and (rules.metrics or rules.pass_patterns or rules.fail_patterns):
        output = AttemptOutput(results, attempt, run_settings, secrets)
        if failure := _apply_patterns(rules, output, has_failed=cause is not None):
            cause, message = failure
        if cause is None and rules.metrics:
            from benchyard.analysis.metrics.read import read_metrics

            read = read_metrics(run_settings, params, output, metrics)
            metrics |= read.values
            if read.failed_benchmarks:
                warnings += (_PARTIAL + read.failed_benchmarks,)
            if read.problems:
                cause = "metric"
                message = read.problems[0]
            elif read.not_finite:
                message = f"not a finite number, and left out of statistics: {', '.join(read.not_finite)}"

    status: Status = "passed" if cause is None else "failed"
    if cause == "cancelled":
        status = "cancelled"
        cause = None
    return msgspec.structs.replace(
        attempt, status=status, cause=cause, message=message, metrics=metrics, warnings=warnings, rules=version
    )


def _always_measured(attempt: Ended) -> dict[str, Any]:
    return {name: value for name, value in attempt.metrics.items() if name in MEASURED or name in SERVICE_METRICS}


def _apply_patterns(rules: Rules, output: AttemptOutput, has_failed: bool) -> _PatternFailure | None:
    """Why the patterns fail the attempt, if they do. If it `has_failed` already, only a fail pattern counts."""
    if not rules.pass_patterns and not rules.fail_patterns:
        return None
    try:
        failing_line, unmatched = _scan(rules, output)
        if failing_line is not None:
            return _PatternFailure("pattern", failing_line)
        if has_failed:
            return None
        # That no line matched proves something only if none was lost.
        if unmatched or rules.fail_patterns:
            output.check_whole()
    except OSError as error:
        return _PatternFailure("pattern", f"the output cannot be read: {error.strerror}")
    except TooSlowError as error:
        return _PatternFailure("pattern", str(error))
    except IncompleteError as error:
        return _PatternFailure("metric", str(error))
    except (LinkError, SecretError):
        if has_failed:
            return None
        raise
    if unmatched:
        return _PatternFailure("pattern", f"{_UNMATCHED} '{shorten(unmatched[0])}'")
    return None


def _scan(rules: Rules, output: AttemptOutput) -> _Scan:
    failing = [Matcher(pattern) for pattern in rules.fail_patterns]
    unmatched = [Matcher(pattern) for pattern in rules.pass_patterns]
    for log in output.logs():
        if not failing and not unmatched:
            break
        for text, start, stop in text_blocks.windows(log):
            failing_lines = filter(None, (matcher.first_line(text, start, stop) for matcher in failing))
            if earliest := min(failing_lines, default=None):
                return _Scan(_masked_excerpt(text, earliest, output), [])
            unmatched = [matcher for matcher in unmatched if not matcher.first_line(text, start, stop)]
    return _Scan(None, [matcher.pattern for matcher in unmatched])


def _masked_excerpt(text: str, matched: MatchedLine, output: AttemptOutput) -> str:
    """The whole line is masked, since the excerpt may hold half a secret."""
    line = text[matched.start :].partition("\n")[0]
    offset = line.find(matched.excerpt)
    return output.secrets.masked_text(line)[offset : offset + len(matched.excerpt)]
