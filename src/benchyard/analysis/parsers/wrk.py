"""The HTTP load generators wrk and wrk2."""

import re
from collections.abc import Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should end with `Requests/sec`"

_TIME = r"\d{1,9}(?:\.\d{1,9})?(?:us|ms|s|m|h)"
_START = re.compile(rf"Running (?P<duration>{_TIME}) test @ (?P<url>\S+)")
_LOAD = re.compile(r"\d+ threads and (\d+) connections")
_LATENCY = re.compile(rf"Latency +(?P<mean>{_TIME}) +\S+ +(?P<max>{_TIME})")
_PERCENTILE = re.compile(rf"(\d\d(?:\.\d+)?)% +({_TIME})$")
_TOTAL = re.compile(rf"(?P<requests>\d+) requests in (?P<duration>{_TIME}),")
_RATE = re.compile(r"Requests/sec: *(\S+)")
_TRANSFER = re.compile(r"Transfer/sec: *([\d.]+)([KMGTP]?)B")

_MILLISECONDS = {"us": 1e-3, "ms": 1, "s": 1e3, "m": 60e3, "h": 3600e3}
_PERCENTILES = {50: "wrk_p50_ms", 90: "wrk_p90_ms", 99: "wrk_p99_ms", 99.9: "wrk_p999_ms"}
# wrk rounds the duration that was asked for, and prints `1m` from 51 seconds on and `2m` from 90.
_LEAST_SHARE_OF_DURATION = 0.7


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Measurement] = []
    for report in measurements.sections(paths, _START):
        measurements.add(tests, _test(report))
    return measurements.last_and_each(tests)


def _test(report: list[str]) -> Measurement:
    start = _START.match(report[0])
    total = measurements.first_match(_TOTAL, report)
    rate = measurements.first_match(_RATE, report)
    if not start or not total or not rate:
        raise UnreadableError(f"the test {measurements.quoted(report[0])} ends before `Requests/sec`")
    if not total["requests"].strip("0"):
        raise UnreadableError("the server answered no request")
    if _milliseconds(total["duration"]) < _LEAST_SHARE_OF_DURATION * _milliseconds(start["duration"]):
        raise UnreadableError(f"a test of {start['duration']} was interrupted after {total['duration']}")

    values = {"wrk_requests_s": measurements.rate(rate[1])}
    if transfer := measurements.first_match(_TRANSFER, report):
        # Its KB, MB and GB are powers of 1024.
        values["wrk_mb_s"] = measurements.scaled(transfer[1], measurements.BINARY[transfer[2]] / 1e6)
    values |= _latencies(report)
    labels = (start["url"], measurements.label(_LOAD, report, "connections"))
    return Measurement("", labels, measurements.without_missing(values))


def _latencies(report: list[str]) -> dict[str, float]:
    found = {}
    for line in report:
        if "Uncorrected Latency" in line:
            break  # wrk2's second distribution leaves out the time that a request waited to be sent
        if latency := _LATENCY.match(line):
            found["wrk_latency_ms"] = _milliseconds(latency["mean"])
            found["wrk_max_ms"] = _milliseconds(latency["max"])
        elif line.startswith("Requests/sec"):
            break  # what follows is from the user's script
        percentile = _PERCENTILE.match(line)
        if percentile and float(percentile[1]) in _PERCENTILES:
            found[_PERCENTILES[float(percentile[1])]] = _milliseconds(percentile[2])
    # wrk prints 0 where it recorded no latency.
    return {name: value for name, value in found.items() if value > 0}


def _milliseconds(time: str) -> float:
    amount = time.rstrip("umsh")
    return measurements.rounded(float(amount) * _MILLISECONDS[time[len(amount) :]])
