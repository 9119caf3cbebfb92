"""Slurm's accounting, as `sacct` prints it with or without --parsable2."""

import re
from collections import defaultdict
from collections.abc import Iterator

from benchyard.errors import InputError, Place, shorten
from benchyard.text.dates import DateColumn
from benchyard.text.hostlist import expand
from benchyard.traces import tables
from benchyard.traces.formats import sacct_rows
from benchyard.traces.model import Trace, TraceJob, Unit, gather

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
_GB = {"k": 2**-20, "m": 2**-10, "": 2**-10, "g": 1, "t": 2**10, "p": 2**20}


def is_header(table: tables.TraceTable) -> bool:
    return len(table.found) > 1 and bool({"JobID", "JobIDRaw"} & table.found.keys())


def parse(table: tables.TraceTable, unit: Unit | None) -> Trace:
    jobs: list[tuple[TraceJob, int]] = []
    left_out: dict[str, list[int]] = defaultdict(list)
    reruns: dict[str, int] = {}
    dates = {key: DateColumn(key, lambda: _times(table), _TIME_ADVICE) for key in _TIMES}
    for place, cells in sacct_rows.rows(table):
        cells = {name: cell for name, cell in cells.items() if cell.lower() not in _NO_VALUE}
        name = cells.get("JobID") or cells.get("JobIDRaw", "")
        state = cells.get("State", "").upper()
        if "." in name:
            if name.partition(".")[0] not in reruns:
                left_out["is a step of a job that is not listed"].append(place.line)
            continue
        _check_columns(table)
        if not name:
            raise InputError("JobID is not given. Fill it in, or remove the line.", place)
        if cut := next((key for key in ("JobID", "AllocTRES") if cells.get(key, "").endswith("+")), None):
            raise InputError(f"sacct has cut {cut} short, to fit its column. {_ADVICE}", place)
        reruns.setdefault(name, 0)
        found = None if state.startswith(_UNFINISHED) else _job(name, cells, table, dates, place)
        if not found:
            left_out["never ran, or has not ended"].append(place.line)
            continue
        job, gpus = found
        jobs.append((job._replace(id=f"{name}#{reruns[name] + 1}") if reruns[name] else job, gpus))
        reruns[name] += state.startswith(_RUNS_AGAIN)
    unit = "gpu" if unit != "cpu" and any(gpus for _, gpus in jobs) else "cpu"
    if unit == "gpu":
        left_out["uses no GPU"] = [job.line for job, gpus in jobs if not gpus]
        jobs = [(job._replace(size=gpus, cpus=job.size), gpus) for job, gpus in jobs if gpus]
    origin = min((job.submit_s for job, _ in jobs), default=0)
    shifted = (job._replace(submit_s=job.submit_s - origin) for job, _ in jobs)
    return gather(shifted, unit, table.place.source, left_out=left_out, warnings=_doubts(table) if jobs else ())


def _times(table: tables.TraceTable) -> Iterator[str]:
    for _, cells in sacct_rows.rows(table):
        yield from (cells[key] for key in _TIMES if key in cells)


def _check_columns(table: tables.TraceTable) -> None:
    has = table.found.keys()
    for missing, enough in (
        ("Submit", has & {"Submit", "Start"}),
        ("Elapsed", "ElapsedRaw" in has or has >= {"Start", "End"}),
        ("AllocTRES", has & {"AllocTRES", "AllocCPUS", "NNodes", "NodeList"}),
    ):
        if not enough:
            tables.need(table, [missing], _ADVICE)


def _doubts(table: tables.TraceTable) -> list[str]:
    doubts = []
    if "Submit" not in table.found:
        doubts.append("there is no column Submit, so each job arrives when it started.")
    if not table.found.keys() & {"AllocTRES", "AllocCPUS"}:
        doubts.append("there is no column AllocTRES or AllocCPUS, so each of a job's nodes counts as one processor.")
    return [f"{table.place}: {doubt}" for doubt in doubts]


def _job(
    name: str, cells: dict[str, str], table: tables.TraceTable, dates: dict[str, DateColumn], place: Place
) -> tuple[TraceJob, int] | None:
    """The job, with processors as its size, and its GPUs. None if it never ran."""
    submit, start, end = (_moment(cells.get(key), key, dates[key], place) for key in _TIMES)
    duration = _span(cells.get("ElapsedRaw"), "Elapsed", place)
    if duration is None and start is not None and end is not None:
        duration = end - start
        if duration < 0:
            raise InputError("the job ends before it starts, so its duration is negative. Correct it.", place)
    resources = cells.get("AllocTRES", "").lower()
    size = _processors(resources, cells, place)
    submit = start if submit is None else submit
    unplaced = any(key in table.found and key not in cells for key in ("Start", "NodeList"))
    if unplaced or not size or submit is None or duration is None:
        return None
    minutes = tables.number(cells.get("TimelimitRaw", ""), "TimelimitRaw", place)
    walltime = minutes * 60 if minutes else _span(cells.get("Timelimit"), "Timelimit", place)
    memory = re.search(r"(?:^|,)mem=(\d{1,15}(?:\.\d+)?)([kmgtp]?)", resources)
    memory_gb = float(memory[1]) * _GB[memory[2]] if memory else None
    # GPUs are listed in all, and again by type.
    gpus = [(kind, int(count)) for kind, count in _GPUS.findall(resources)]
    total = sum(count for kind, count in gpus if not kind) or sum(count for _, count in gpus)
    return TraceJob(name, submit, duration, size, walltime or None, memory_gb=memory_gb, line=place.line), total


def _processors(resources: str, cells: dict[str, str], place: Place) -> int:
    if found := re.search(r"(?:^|,)cpu=(\d{1,9})(?:,|$)", resources):
        return int(found[1])
    for key in ("AllocCPUS", "NNodes"):
        if key in cells:
            digits = cells[key].upper().removesuffix("K")
            scale = 1024 if len(digits) < len(cells[key]) else 1
            return round((tables.number(digits, key, place) or 0) * scale)
    if "NodeList" not in cells:
        return 0
    try:
        return len(expand([cells["NodeList"]]))
    except ValueError:
        raise InputError(f'NodeList is "{shorten(cells["NodeList"])}", not a list of nodes. {_ADVICE}', place) from None


def _moment(cell: str | None, what: str, dates: DateColumn, place: Place) -> float | None:
    if cell is None or re.fullmatch(r"\d{9,11}(?:\.\d+)?", cell):
        return tables.number(cell or "", what, place)
    return dates.seconds(cell, place)


def _span(cell: str | None, what: str, place: Place) -> float | None:
    """sacct leaves out the hours of a short time."""
    text = f"0:{cell}" if re.fullmatch(r"[0-5]?\d:[0-5]\d[\d.]*", cell or "") else cell or ""
    return tables.number(tables.in_seconds(text), what, place)
