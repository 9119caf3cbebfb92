"""PostgreSQL's pgbench."""

import re
from collections.abc import Sequence

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should end with a line that begins with `tps =`"

_START = re.compile(r"transaction type: *(.*)")
_CLIENTS = re.compile(r"number of clients: *(\d+)")
# Before version 14 there are two rates. Later versions print only the second, which leaves out the time to connect.
_TPS = re.compile(r"tps = (\S+) \((?:excluding|without|including reconnection)")
# The figures of single scripts begin with a dash, so they do not match.
_LATENCIES = {
    "pgbench_latency_ms": re.compile(r"latency average ?[:=] (\S+) ms"),
    "pgbench_stddev_ms": re.compile(r"latency stddev ?[:=] (\S+) ms"),
}
_LATE = re.compile(r"number of transactions above the .* latency limit: .*\((\S+?) ?%\)")


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Measurement] = []
    for report in measurements.sections(paths, _START):
        values = measurements.rates(report, {"pgbench_tps": _TPS})
        if not values:
            raise UnreadableError(f"the test {measurements.quoted(report[0])} ends without a rate of transactions")
        values |= measurements.rates(report, _LATENCIES)
        if late := measurements.first_match(_LATE, report):
            values |= measurements.without_missing({"pgbench_late_percent": measurements.number(late[1])})
        script = measurements.label(_START, report)
        measurements.add(tests, Measurement("", (script, measurements.label(_CLIENTS, report, "clients")), values))
    return measurements.last_and_each(tests)
