"""Slurm's accounting, as `sacct` prints it with or without --parsable2."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from benchyard.errors import InputError, Place, shorten
from benchyard.text.dates import DateColumn
from benchyard.text.hostlist import expand
from benchyard.traces.formats import sacct_rows
from benchyard.traces.model import Trace, TraceJob, Unit, gather
from benchyard.traces.tables.numbers import in_seconds, read_number
from benchyard.traces.tables.reading import TraceTable

COLUMNS = {
    "JobIDRaw": (),
    "JobID": (),
    "Submit": ("Eligible",),
    "Start": (),
    "End": (),
    "ElapsedRaw": ("Elapsed",),
    "Timelimit": (),
    "TimelimitRaw": (),
    "State": (),
    "AllocTRES": ("ReqTRES", "AllocGRES", "ReqGRES"),
    "AllocCPUS": ("NCPUS", "ReqCPUS"),
    "NNodes": ("AllocNodes", "ReqNodes"),
    "NodeList": (),
}
_ADVICE = "Make the trace with: sacct -aXP -S 2027-01-01 -o JobID,Submit,Start,Elapsed,Timelimit,State,AllocTRES%200"
_TIME_ADVICE = "Write times like 2027-01-05T10:00:00, as sacct does when SLURM_TIME_FORMAT is not set."
_TIMES = ("Submit", "Start", "End")
_NO_VALUE = ("", "-1", "unknown", "none", "none assigned", "unlimited", "partition_limit", "invalid")
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED")
_RUNS_AGAIN = ("PREEMPTED", "REQUEUED", "NODE_FAIL", "RESIZING")
_GPUS = re.compile(r"(?:^|,)(?:gres/)?gpu(:[^=,]*[^=,\d][^=,]*?)?[=:](\d{1,9})(?=,|$)")
# Slurm's units of memory. A bare number is megabytes.
_GB_PER_UNIT = {"k": 2**-20, "m": 2**-10, "": 2**-10, "g": 1, "t": 2**10, "p": 2**20}


class _AccountedJob(NamedTuple):
    job: TraceJob  # with its processors as its size
    gpus: int


def recognises(table: TraceTable) -> bool:
    return len(table.found) > 1 and ("JobID" in table.found or "JobIDRaw" in table.found)


def parse(table: TraceTable, wanted_unit: Unit | None) -> Trace:
    left_out: dict[str, list[int]] = defaultdict(list)
    accounted = _read_jobs(table, left_out)
    unit: Unit
    if wanted_unit != "cpu" and any(gpus for _, gpus in accounted):
        unit = "gpu"
        left_out["uses no GPU"] = [job.line for job, gpus in accounted if not gpus]
        jobs = [job._replace(size=gpus, cpus=job.size) for job, gpus in accounted if gpus]
    else:
        unit = "cpu"
        jobs = [job for job, _ in accounted]
    origin_s = min((job.submit_s for job in jobs), default=0)
    from_origin = (job._replace(submit_s=job.submit_s - origin_s) for job in jobs)
    warnings = _warnings(table) if jobs else []
    return gather(from_origin, unit, table.place.source, left_out=left_out, warnings=warnings)


def _read_jobs(table: TraceTable, left_out: dict[str, list[int]]) -> list[_AccountedJob]:
    """The jobs that ran. The lines of the others are added to `left_out`."""
    jobs = []
    reruns: dict[str, int] = {}  # how often each job so far was put back in the queue
    dates = {key: DateColumn(key, lambda: _time_cells(table), _TIME_ADVICE) for key in _TIMES}
    for place, all_cells in sacct_rows.rows(table):
        cells = {name: cell for name, cell in all_cells.items() if cell.lower() not in _NO_VALUE}
        job_id = cells.get("JobID") or cells.get("JobIDRaw", "")
        state = cells.get("State", "").upper()
        if "." in job_id:
            parent_id = job_id.partition(".")[0]
            if parent_id not in reruns:
                left_out["is a step of a job that is not listed"].append(place.line)
            continue
        _check_columns(table)
        _check_cells(job_id, cells, place)
        earlier_runs = reruns.setdefault(job_id, 0)
        unique_id = f"{job_id}#{earlier_runs + 1}" if earlier_runs else job_id
        found = None if state.startswith(_UNFINISHED) else _job(unique_id, cells, table, dates, place)
        if not found:
            left_out["never ran, or has not ended"].append(place.line)
            continue
        jobs.append(found)
        if state.startswith(_RUNS_AGAIN):
            reruns[job_id] += 1
    return jobs


def _time_cells(table: TraceTable) -> Iterator[str]:
    for _, cells in sacct_rows.rows(table):
        yield from (cells[key] for key in _TIMES if key in cells)


def _check_columns(table: TraceTable) -> None:
    """Other columns can stand in for each that is needed."""
    found = table.found.keys()
    if found.isdisjoint({"Submit", "Start"}):
        table.require(["Submit"], _ADVICE)
    if "ElapsedRaw" not in found and not found >= {"Start", "End"}:
        table.require(["Elapsed"], _ADVICE)
    if found.isdisjoint({"AllocTRES", "AllocCPUS", "NNodes", "NodeList"}):
        table.require(["AllocTRES"], _ADVICE)


def _check_cells(job_id: str, cells: dict[str, str], place: Place) -> None:
    if not job_id:
        raise InputError("JobID is not given. Fill it in, or remove the line.", place)
    for key in ("JobID", "AllocTRES"):
        if cells.get(key, "").endswith("+"):
            raise InputError(f"sacct has cut {key} short, to fit its column. {_ADVICE}", place)


def _warnings(table: TraceTable) -> list[str]:
    warnings = []
    if "Submit" not in table.found:
        warnings.append("there is no column Submit, so each job arrives when it started.")
    if "AllocTRES" not in table.found and "AllocCPUS" not in table.found:
        warnings.append("there is no column AllocTRES or AllocCPUS, so each of a job's nodes counts as one processor.")
    return [f"{table.place}: {warning}" for warning in warnings]


def _job(
    job_id: str, cells: dict[str, str], table: TraceTable, dates: dict[str, DateColumn], place: Place
) -> _AccountedJob | None:
    """None if it never ran."""
    submit_s = _moment_s(cells, "Submit", dates, place)
    start_s = _moment_s(cells, "Start", dates, place)
    end_s = _moment_s(cells, "End", dates, place)
    if submit_s is None:
        submit_s = start_s
    duration_s = _length_s(cells.get("ElapsedRaw", ""), "Elapsed", place)
    if duration_s is None and start_s is not None and end_s is not None:
        duration_s = end_s - start_s
        if duration_s < 0:
            raise InputError("the job ends before it starts, so its duration is negative. Correct it.", place)
    resources = cells.get("AllocTRES", "").lower()
    size = _processors(resources, cells, place)
    never_started = any(key in table.found and key not in cells for key in ("Start", "NodeList"))
    if never_started or not size or submit_s is None or duration_s is None:
        return None
    walltime_s = _walltime_s(cells, place)
    job = TraceJob(job_id, submit_s, duration_s, size, walltime_s, memory_gb=_memory_gb(resources), line=place.line)
    return _AccountedJob(job, _gpus(resources))


def _walltime_s(cells: dict[str, str], place: Place) -> float | None:
    minutes = read_number(cells.get("TimelimitRaw", ""), "TimelimitRaw", place)
    if minutes:
        return minutes * 60
    return _length_s(cells.get("Timelimit", ""), "Timelimit", place) or None


def _memory_gb(resources: str) -> float | None:
    memory = re.search(r"(?:^|,)mem=(\d{1,15}(?:\.\d+)?)([kmgtp]?)", resources)
    return float(memory[1]) * _GB_PER_UNIT[memory[2]] if memory else None


def _gpus(resources: str) -> int:
    """GPUs are listed in all, and again by type."""
    listed = _GPUS.findall(resources)
    in_all = sum(int(count) for gpu_type, count in listed if not gpu_type)
    return in_all or sum(int(count) for _, count in listed)


def _processors(resources: str, cells: dict[str, str], place: Place) -> int:
    if found := re.search(r"(?:^|,)cpu=(\d{1,9})(?:,|$)", resources):
        return int(found[1])
    for key in ("AllocCPUS", "NNodes"):
        if key in cells:
            count = cells[key].upper()
            scale = 1024 if count.endswith("K") else 1
            number = read_number(count.removesuffix("K"), key, place) or 0
            return round(number * scale)
    if "NodeList" not in cells:
        return 0
    try:
        return len(expand([cells["NodeList"]]))
    except ValueError:
        raise InputError(f'NodeList is "{shorten(cells["NodeList"])}", not a list of nodes. {_ADVICE}', place) from None


def _moment_s(cells: dict[str, str], key: str, dates: dict[str, DateColumn], place: Place) -> float | None:
    """Seconds since 1970, which the cell gives as such or as a date."""
    cell = cells.get(key)
    if cell is None:
        return None
    if re.fullmatch(r"\d{9,11}(?:\.\d+)?", cell):
        return read_number(cell, key, place)
    return dates[key].seconds(cell, place)


def _length_s(cell: str, what: str, place: Place) -> float | None:
    if re.fullmatch(r"[0-5]?\d:[0-5]\d[\d.]*", cell):
        cell = f"0:{cell}"  # sacct leaves out the hours of a short time
    return read_number(in_seconds(cell), what, place)
