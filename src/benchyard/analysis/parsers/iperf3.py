"""The client of iperf3: its text, --json and --json-stream."""

import re
from collections.abc import Sequence
from typing import Any

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have the summary of an iperf3 client"

# --title and --timestamps put text before each line. A server's lines may stand in the same output.
_START = re.compile(r".*?(?:Connecting to host (?P<host>[^,]+),|Accepted connection from |Server listening on )")
_SUMMARY = re.compile(
    r"\[ *(?P<stream>\d+|SUM)\](?P<role>\[[TR]X-C\])? +[\d.]+-[\d.]+ +sec +[\d.]+ [KMGT]?Bytes"
    r" +(?P<rate>[\d.]+) (?P<prefix>[KMGT]?)(?P<unit>bits|Bytes)/sec"
    r"(?: +(?P<jitter>[\d.]+) ms +(?P<lost>\d{1,18})/(?P<sent>\d{1,18}) \(\S+\)| +(?P<retransmits>\d{1,18}))?"
    r" *(?P<side>sender|receiver)$"
)
_JSON_START = re.compile(r'\t"start":|\{"event": ?"start"')
# By the role in a test with --bidir, and the side that measured it.
_RATES = {
    ("[TX-C]", "receiver"): "iperf3_mbit_s",
    ("[TX-C]", "sender"): "iperf3_sent_mbit_s",
    ("[RX-C]", "receiver"): "iperf3_reverse_mbit_s",
}


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Measurement] = []
    for path in paths:
        for report in _json_reports(path):
            measurements.add(tests, _json_test(report))
        for section in measurements.sections([path], _START):
            if host := measurements.label(_START, section):
                measurements.add(tests, Measurement("", (host,), _text_values(section)))
    for test in tests:
        if "iperf3_mbit_s" not in test.values:
            raise UnreadableError("a test ended without the rate at which data arrived")
    return measurements.last_and_each(tests)


def _text_values(section: list[str]) -> dict[str, float]:
    # With -P, the line of the sum follows those of the streams.
    last_rows: dict[tuple[str, str], re.Match[str]] = {}
    streams: dict[tuple[str, str], set[str]] = {}
    for row in filter(None, map(_SUMMARY.search, section)):
        key = (row["role"] or "[TX-C]", row["side"])
        last_rows[key] = row
        streams.setdefault(key, set()).add(row["stream"])
    if any(len(names) > 1 and "SUM" not in names for names in streams.values()):
        raise UnreadableError("a test ends before the sum of its streams")

    values = {name: _mbit_s(last_rows[key]) for key, name in _RATES.items() if key in last_rows}
    sender = last_rows.get(("[TX-C]", "sender"))
    if sender and sender["retransmits"]:
        values["iperf3_retransmits"] = int(sender["retransmits"])
    receiver = last_rows.get(("[TX-C]", "receiver"))
    if receiver and receiver["jitter"] and int(receiver["sent"]):
        values["iperf3_jitter_ms"] = measurements.number(receiver["jitter"])
        values["iperf3_lost_percent"] = 100 * int(receiver["lost"]) / int(receiver["sent"])
    return measurements.without_missing(values)


def _mbit_s(row: re.Match[str]) -> float | None:
    """The prefixes of bits are powers of 1000, and those of bytes are powers of 1024."""
    if row["unit"] == "bits":
        return measurements.scaled(row["rate"], measurements.DECIMAL[row["prefix"]] / 1e6)
    return measurements.scaled(row["rate"], 8 * measurements.BINARY[row["prefix"]] / 1e6)


def _json_reports(path: Readable) -> list[dict[str, Any]]:
    """The clients' reports. The events of --json-stream are put together into the same form."""
    reports: list[dict[str, Any]] = []
    for document in measurements.json_objects([path]):
        event = document.get("event")
        if "start" in document and "end" in document:
            reports.append(document)
        elif event == "start" or (event == "error" and not reports):
            reports.append({event: document.get("data")})
        elif event in ("end", "error") and reports:
            reports[-1][event] = document.get("data")
    if len(reports) < sum(1 for line in measurements.lines([path]) if _JSON_START.match(line)):
        raise UnreadableError("a JSON report is cut short, or has other output inside it")
    return [report for report in reports if not measurements.member(report, "start", "accepted_connection")]


def _json_test(report: dict[str, Any]) -> Measurement:
    if report.get("error"):
        raise UnreadableError(f"iperf3 reports {measurements.quoted(str(report['error']))}")

    def figure(total: str, name: str) -> str:
        return str(measurements.member(report, "end", total, name))

    values = {
        "iperf3_mbit_s": measurements.scaled(figure("sum_received", "bits_per_second"), 1e-6),
        "iperf3_sent_mbit_s": measurements.scaled(figure("sum_sent", "bits_per_second"), 1e-6),
        "iperf3_reverse_mbit_s": measurements.scaled(figure("sum_received_bidir_reverse", "bits_per_second"), 1e-6),
        "iperf3_retransmits": measurements.number(figure("sum_sent", "retransmits")),
        "iperf3_jitter_ms": measurements.number(figure("sum", "jitter_ms")),
        "iperf3_lost_percent": measurements.number(figure("sum", "lost_percent")),
    }
    is_udp = values["iperf3_jitter_ms"] is not None
    if is_udp and not measurements.member(report, "end", "sum_received"):
        raise UnreadableError("this iperf3 leaves the receiver's UDP rate out of its JSON. Run it without --json")
    host = str(measurements.member(report, "start", "connecting_to", "host") or "")
    return Measurement("", (host,), measurements.without_missing(values))
