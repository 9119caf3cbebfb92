"""Tiresias's CSV, with further optional columns. Traces are also written in this format."""

import re
from collections.abc import Iterator, Sequence

from benchyard.errors import InputError, Place
from benchyard.text.dates import DateColumn, looks_like_date
from benchyard.text.tables import fold
from benchyard.traces import tables
from benchyard.traces.model import Trace, TraceJob, Unit, gather

COLUMNS = {
    "job_id": ("id", "job"),
    "num_gpu": ("num_gpus", "gpus", "gpu_num"),
    "num_cpu": ("num_cpus", "cpus", "cpu_num"),
    "submit_time": ("submit_s", "submission_time", "arrival_time"),
    "duration": ("duration_s", "original_duration", "run_time"),
    "walltime": ("walltime_s", "requested_time"),
    "memory_gb": (),
    "gpu_utilization": ("gpu_utilisation", "gpu_utilization_avg"),
    "gpu_memory_gb": (),
    "traffic_mb_s": (),
    "model_name": ("model",),
    "iterations": (),
}
_OPTIONAL = ("walltime", "num_cpu", "memory_gb", "gpu_utilization", "gpu_memory_gb", "traffic_mb_s")
_DATE_ADVICE = "Write all of them as seconds, or all like 2027-01-05 10:00:00."
_DATE_AS_DIGITS = re.compile(r"20[0-4]\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\d{4})?")
_DAYS = (36_526, 54_789)  # the years 2000 and 2050, as a spreadsheet numbers days
_TOTALS = ("total", "totals", "sum", "grand total")
# The size of each model's 32-bit weights.
_MODEL_MB = {
    "vgg19": 575,
    "vgg16": 553,
    "vgg11": 531,
    "alexnet": 247,
    "googlenet": 28,
    "resnet152": 241,
    "resnet101": 178,
    "resnet50": 102,
    "inception4": 171,
    "inception3": 95,
}


def is_header(table: tables.TraceTable) -> bool:
    return {"submit_time", "duration"} <= table.found.keys() and bool({"num_gpu", "num_cpu"} & table.found.keys())


def parse(table: tables.TraceTable, unit: Unit | None) -> Trace:
    by_cpus = "num_cpu" in table.found and (unit == "cpu" or "num_gpu" not in table.found)
    size = "num_cpu" if by_cpus else "num_gpu"
    advice = "A trace needs job_id, num_gpu or num_cpu, submit_time and duration."
    tables.need(table, ["job_id", size, "submit_time", "duration"], advice)
    idle: list[int] = []
    dates = None
    if looks_like_date(next(_submit_times(table), "")):
        dates = DateColumn("submit_time", lambda: _submit_times(table), _DATE_ADVICE)
    jobs = list(_jobs(table, size, dates, idle))
    if dates and jobs:
        origin = min(job.submit_s for job in jobs)
        jobs = [job._replace(submit_s=round(job.submit_s - origin, 6)) for job in jobs]
    elif jobs:
        _check_are_seconds(jobs, table)
    doubts = []
    if 0 < max((job.gpu_utilization or 0 for job in jobs), default=0) <= 1:
        doubts.append(f"{table.place}: gpu_utilization is read as a percentage, and no job has more than 1%.")
    left_out = {f"uses no {'processor' if by_cpus else 'GPU'}": idle}
    return gather(jobs, "cpu" if by_cpus else "gpu", table.place.source, left_out=left_out, warnings=doubts)


def _submit_times(table: tables.TraceTable) -> Iterator[str]:
    return (cells["submit_time"] for _, cells in table.rows())


def _dates_as_numbers(jobs: Sequence[TraceJob]) -> str | None:
    """What the submit times may be in place of seconds, if all of them look so."""
    if all(_DAYS[0] < job.submit_s < _DAYS[1] for job in jobs):
        return "a spreadsheet's day numbers"
    if all(_DATE_AS_DIGITS.fullmatch(tables.decimal(job.submit_s)) for job in jobs):
        return "dates without separators"
    return None


def _check_are_seconds(jobs: Sequence[TraceJob], table: tables.TraceTable) -> None:
    title = fold(table.header.titles[table.found["submit_time"]])
    says_seconds = title.endswith(("s", "sec"))
    if not says_seconds and (other := _dates_as_numbers(jobs)):
        problem = f"submit_time is {tables.decimal(jobs[0].submit_s)}, and the column may hold seconds or {other}."
        advice = "Save dates like 2027-01-05 10:00:00. If they are seconds, name the column submit_s."
        raise InputError(f"{problem} {advice}", Place(table.place.source, jobs[0].line))


def _jobs(table: tables.TraceTable, size: str, dates: DateColumn | None, idle: list[int]) -> Iterator[TraceJob]:
    optional = [name for name in _OPTIONAL if name in table.found and name != size]
    for place, cells in table.rows():
        if not cells["job_id"]:
            raise InputError("job_id is not given. Fill it in, or remove the line.", place)
        if cells["job_id"].lower().rstrip(":") in _TOTALS:
            raise InputError("this row looks like a total, not a job. Remove it, or give it another job_id.", place)
        when = cells["submit_time"]
        submit = dates.seconds(when, place) if dates else tables.required(when, "submit_time", place)
        duration = tables.required(tables.in_seconds(cells["duration"]), "duration", place)
        if "walltime" in cells:
            cells["walltime"] = tables.in_seconds(cells["walltime"])
        count = tables.required(cells[size], size, place)
        more = {name: tables.number(cells[name].removesuffix("%"), name, place) for name in optional}
        cpus = more.get("num_cpu")
        busy = more.get("gpu_utilization")
        traffic = more.get("traffic_mb_s")
        if not count:
            idle.append(place.line)
            continue
        if busy and busy > 100:
            raise InputError(f"gpu_utilization is {busy:g}. Give a percentage of each GPU, from 0 to 100.", place)
        yield TraceJob(
            tables.plain_text(cells["job_id"]),
            submit,
            duration,
            tables.whole(count, size, place),
            more.get("walltime") or None,
            None if cpus is None else tables.whole(cpus, "num_cpu", place, 0),
            more.get("memory_gb"),
            busy,
            more.get("gpu_memory_gb"),
            _training_traffic(cells, duration, place) if traffic is None and "model_name" in cells else traffic,
            place.line,
        )


def _training_traffic(cells: dict[str, str], duration_s: float, place: Place) -> float | None:
    """In each iteration a worker sends its gradients, and its part of the parameter server sends as much back."""
    size_mb = _MODEL_MB.get(cells["model_name"].lower())
    iterations = size_mb and duration_s and tables.number(cells.get("iterations", ""), "iterations", place)
    return 2 * size_mb * iterations / duration_s if size_mb and iterations else None


def to_csv(trace: Trace) -> bytes:
    """The trace as a file that `read` takes back. A column that is unknown for every job is left out."""
    jobs = trace.jobs
    numbers = {
        f"num_{trace.unit}": [job.size for job in jobs],
        "submit_s" if jobs and _dates_as_numbers(jobs) else "submit_time": [job.submit_s for job in jobs],
        "duration": [job.duration_s for job in jobs],
    }
    more: dict[str, list[float | None]] = {
        "walltime": [job.walltime_s for job in jobs],
        "num_cpu": [job.cpus for job in jobs if trace.unit == "gpu"],
        "memory_gb": [job.memory_gb for job in jobs],
        "gpu_utilization": [job.gpu_utilization for job in jobs],
        "gpu_memory_gb": [job.gpu_memory_gb for job in jobs],
        "traffic_mb_s": [job.traffic_mb_s for job in jobs],
    }
    columns = {**numbers, **{name: cells for name, cells in more.items() if any(cell is not None for cell in cells)}}
    rows = zip(
        (tables.text_cell(job.id) for job in jobs),
        *(map(tables.decimal, cells) for cells in columns.values()),  # type: ignore[call-overload]
        strict=True,
    )
    return "".join(",".join(row) + "\n" for row in (("job_id", *columns), *rows)).encode()
