"""fio, with --output-format=json or json+."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading import json_documents, text_blocks
from benchyard.analysis.reading.numerals import MissingError, Notation, UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "Run fio with --output-format=json and without --output, on a job that reads, writes or trims"

_Object = dict[str, Any]

_DIRECTIONS = ("read", "write", "trim", "mixed")
_TOTAL = "All clients"
_VERSION = re.compile(r'"fio version" *:')
# Options that say where a job runs, not what it does. Jobs that differ only in these measure the same thing.
_PLACEMENT = {
    *("name", "description", "filename", "filename_format", "directory", "offset", "numjobs", "randseed"),
    *("cpus_allowed", "cpumask", "numa_cpu_nodes", "numa_mem_policy", "stonewall", "new_group", "group_reporting"),
}


def read(paths: Sequence[Readable]) -> Values:
    try:
        groups = _concurrent_jobs(paths)
        values: Values = {}
        for direction in (*_DIRECTIONS, "sync"):
            found: list[Measurement] = []
            for jobs in groups:
                figures = _figures(direction, [job[direction] for job in jobs if direction in job])
                if figures:
                    measurements.add(found, Measurement(str(jobs[0]["jobname"]), (), figures))
            values |= measurements.tables(found)
    except UnreadableError:
        raise
    except (MissingError, AttributeError, LookupError, TypeError, ArithmeticError, ValueError, RecursionError):
        raise UnreadableError("the JSON does not have the form of fio's report") from None
    return values


def _concurrent_jobs(paths: Sequence[Readable]) -> list[list[_Object]]:
    """Jobs in groups that did the same work at the same time: copies by `numjobs`, clients, and a run's processes."""
    groups: dict[tuple[Any, ...], list[_Object]] = {}
    # Counted by the file's name, which is one process's in each attempt of a checkpointed run.
    starts: Counter[str] = Counter()
    for path in paths:
        for report in _final_reports(path):
            starts[path.name] += 1
            start = starts[path.name]
            for job in _jobs(report):
                options = _options(report, job)
                work = sorted((name, str(value)) for name, value in options.items() if name not in _PLACEMENT)
                groups.setdefault((start, job["jobname"], job.get("groupid"), *work), []).append(job)
    return list(groups.values())


def _options(report: _Object, job: _Object) -> _Object:
    return {**report.get("global options", {}), **job.get("job options", {})}


def _final_reports(path: Readable) -> Iterator[_Object]:
    """The last report of each start of fio. With --status-interval, each report sums up all the time before it."""
    begun = 0  # the reports that begin in the text, whether or not they can be decoded

    def blocks() -> Iterator[str]:
        nonlocal begun
        for block in text_blocks.blocks(path):
            begun += len(_VERSION.findall(block))
            yield block

    count = 0
    previous = None
    for report in json_documents.documents(blocks()):
        if not isinstance(report, dict) or "fio version" not in report:
            continue
        if previous and not _continues(previous, report):
            yield previous
        previous = report
        count += 1
    if count < begun:
        raise UnreadableError(f"a report in {path.name} is cut short, or has other output inside it")
    if previous:
        yield previous


def _continues(earlier: _Object, later: _Object) -> bool:
    """Whether two reports in a row are from one start of fio."""
    if "client_stats" in later or _job_list(earlier) != _job_list(later):
        return False
    between_ms = _time_ms(later) - _time_ms(earlier)
    for before, after in zip(earlier["jobs"], later["jobs"], strict=True):
        # `elapsed` is the seconds since fio's start, rounded up.
        if 1000 * (after.get("elapsed", 0) - 1) >= between_ms:
            return True
        for direction in _DIRECTIONS:
            figures = after.get(direction, {})
            if figures.get("runtime", 0) > between_ms:
                return True
            has_ended = figures.get("lat_ns", {}).get("mean") and figures == before.get(direction)
            if has_ended:
                return True
    return between_ms <= 0


def _job_list(report: _Object) -> list[Any]:
    return [(job["jobname"], job.get("groupid"), _options(report, job)) for job in report.get("jobs", [])]


def _time_ms(report: _Object) -> float:
    return float(report.get("timestamp_ms", 1000 * report.get("timestamp", 0)))


def _jobs(report: _Object) -> list[_Object]:
    """The jobs of a report. A client's report has those of all its servers."""
    if "client_stats" not in report:
        return list(report.get("jobs", []))
    entries = report["client_stats"]
    jobs = [job for job in entries if job["jobname"] != _TOTAL]
    if not entries or entries[-1]["jobname"] == _TOTAL:
        return jobs
    # A server with --status-interval sends its figures again and again, and the client lists them all.
    sent: dict[str, list[_Object]] = {}
    for job in jobs:
        identity = [job.get(name) for name in ("hostname", "port", "jobname", "groupid", "job options")]
        sent.setdefault(repr(identity), []).append(job)
    latest = []
    for copies in sent.values():
        options = _options(report, copies[0])
        is_one_entry = options.get("group_reporting", "0") != "0"
        entries_per_round = 1 if is_one_entry else int(options.get("numjobs", 1))
        latest += copies[-entries_per_round:]
    return latest


def _figures(direction: str, jobs: list[_Object]) -> dict[str, float]:
    """The metrics of one direction, for jobs that ran side by side."""
    figures: dict[str, float | None] = {}
    if direction == "sync":
        jobs = [job for job in jobs if job.get("total_ios")]
    else:
        jobs = [job for job in jobs if job.get("io_bytes")]
        # `bw` is rounded down, to 0 for a slow job. Both rates are 0 if fio timed nothing.
        figures["kib_s"] = sum(job["bw"] or job.get("bw_bytes", 0) / 1024 for job in jobs) or None
        figures["iops"] = sum(job["iops"] for job in jobs) or None
    if not jobs:
        return {}
    # Options such as gtod_reduce turn the timing off, and fio then prints zeros.
    means = [job.get("lat_ns", {}).get("mean") for job in jobs]
    if all(means):
        counts = [job.get("total_ios") or job["io_bytes"] for job in jobs]
        weighted = sum(mean * count for mean, count in zip(means, counts, strict=True)) / sum(counts)
        figures["latency_ns"] = float(means[0]) if len(jobs) == 1 else weighted
    percentiles = [_p99(job, "clat_ns") or _p99(job, "lat_ns") for job in jobs]
    if all(percentiles):
        figures["p99_ns"] = max(percentiles)
    return {
        f"fio_{direction}_{name}": Notation().read(value)
        for name, value in measurements.without_missing(figures).items()
    }


def _p99(job: _Object, latency: str) -> float:
    return Notation().read(job.get(latency, {}).get("percentile", {}).get("99.000000", 0))
