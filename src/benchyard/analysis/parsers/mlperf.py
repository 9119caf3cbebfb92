"""MLPerf: the summary that LoadGen writes for an inference benchmark, and the log of a training benchmark."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = (
    "LoadGen's mlperf_log_summary.txt should be in run.dir or in the output. A training log should have `run_start`"
)
FILES = ("**/mlperf_log_summary.txt",)

_SUMMARY = re.compile(r"MLPerf Results Summary")
_SCENARIO = re.compile(r"Scenario *: *(.+)")
_VERDICT = re.compile(r"Result is *: *(\S+)")
_UNMET = re.compile(r"(.+?) satisfied *: *NO")
_ERRORS = re.compile(r"[1-9]\d* ERRORS? encountered", re.IGNORECASE)
_RATES = {
    name: re.compile(rf"(?:{titles}) *: *(\S+)")
    for name, titles in {
        "mlperf_samples_s": "Samples per second|Completed samples per second|QPS w/ loadgen overhead",
        "mlperf_scheduled_s": "Scheduled samples per second",
        "mlperf_tokens_s": "Tokens per second|Completed tokens per second|TPS w/ loadgen overhead",
    }.items()
}
_LATENCIES_NS = {
    name: re.compile(rf"{title} *: *(\S+)")
    for name, title in {
        "mlperf_latency_ms": r"Mean latency \(ns\)",
        "mlperf_p50_ms": r"50\.00 percentile latency \(ns\)",
        "mlperf_p90_ms": r"90\.00 percentile latency \(ns\)",
        "mlperf_p99_ms": r"99\.00 percentile latency \(ns\)",
        "mlperf_ttft_p99_ms": r"99\.00 percentile first token latency \(ns\)",
        "mlperf_tpot_p99_ms": r"99\.00 percentile time (?:to|per) output token \(ns\)",
        # The first estimate is that of the scenario's own percentile.
        "mlperf_early_stopping_ms": r"\* Early stopping \S+ percentile estimate",
    }.items()
}

# Launchers put the rank before the marker.
_EVENT = re.compile(r':::MLLOG +(?=\{.*"key": *"(?:run_start|run_stop|eval_accuracy)")')
# Several ranks may each log the start of one training. A later start follows a training that never stopped.
_SAME_START_MS = 60_000


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Measurement] = []
    for summary in measurements.sections(paths, _SUMMARY):
        measurements.add(tests, _inference(summary))
    for training in _trainings(paths):
        measurements.add(tests, training)
    return measurements.last_and_each(tests)


def _inference(summary: list[str]) -> Measurement:
    verdict = measurements.label(_VERDICT, summary)
    if not verdict:
        raise UnreadableError("LoadGen's summary ends before `Result is`")
    if verdict != "VALID":
        unmet = [match[1].lower() for match in map(_UNMET.match, summary) if match]
        reason = f". Not satisfied: {measurements.quoted(', '.join(unmet))}" if unmet else ""
        raise UnreadableError(f"LoadGen's result is {measurements.quoted(verdict)}{reason}")
    if errors := measurements.first_match(_ERRORS, summary):
        raise UnreadableError(f"LoadGen reports {measurements.quoted(errors[0])}. See mlperf_log_detail.txt")
    values = measurements.rates(summary, _RATES)
    for name, latency_ns in measurements.rates(summary, _LATENCIES_NS).items():
        values[name] = latency_ns / 1e6
    return Measurement("", (measurements.label(_SCENARIO, summary),), values)


def _trainings(paths: Sequence[Readable]) -> Iterator[Measurement]:
    started_ms: float | None = None
    accuracy: float | None = None
    for event in _events(paths):
        time_ms = measurements.number(str(event.get("time_ms")))
        if time_ms is None:
            raise UnreadableError("an event of the training log has no time")
        if event.get("key") == "eval_accuracy":
            accuracy = measurements.number(str(event.get("value")))
        elif event.get("key") == "run_stop":
            _check_status(event)
            if started_ms is not None:
                values = {"mlperf_train_s": (time_ms - started_ms) / 1e3, "mlperf_eval_accuracy": accuracy}
                yield Measurement("", ("",), measurements.without_missing(values))
            started_ms = None
        elif started_ms is None:
            started_ms = time_ms
            accuracy = None
        elif accuracy is not None or time_ms - started_ms > _SAME_START_MS:
            break
    if started_ms is not None:
        raise UnreadableError("a training has a `run_start`, but no `run_stop`")


def _check_status(stop: dict[str, Any]) -> None:
    status = measurements.member(stop, "metadata", "status")
    if str(status).lower() != "success":
        ending = f"the status {measurements.quoted(str(status))}" if status else "no status"
        raise UnreadableError(f"a training ended with {ending}, so it did not reach its target")


def _events(paths: Sequence[Readable]) -> Iterator[dict[str, Any]]:
    for line in measurements.lines(paths):
        if marker := _EVENT.search(line):
            try:
                event, _ = json.JSONDecoder().raw_decode(line, marker.end())
            except (ValueError, RecursionError):
                raise UnreadableError(f"the event {measurements.quoted(line)} is not whole") from None
            yield event
