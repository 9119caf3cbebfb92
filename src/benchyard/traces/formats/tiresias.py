"""Tiresias's CSV, with further optional columns. Traces are also written in this format."""

import re
from collections.abc import Iterator, Sequence

from benchyard.errors import InputError, Place
from benchyard.text.dates import DateColumn, looks_like_date
from benchyard.text.tables import fold
from benchyard.traces.model import NOUNS, Trace, TraceJob, Unit, gather
from benchyard.traces.tables.numbers import in_seconds, read_number, required_number, whole_number
from benchyard.traces.tables.reading import TraceTable
from benchyard.traces.tables.writing import number_cell, text_cell, text_of_cell, to_bytes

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
_OPTIONAL_NUMBERS = ("walltime", "num_cpu", "memory_gb", "gpu_utilization", "gpu_memory_gb", "traffic_mb_s")
_DATE_ADVICE = "Write all of them as seconds, or all like 2027-01-05 10:00:00."
_DATE_AS_DIGITS = re.compile(r"20[0-4]\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\d{4})?")
# The years 2000 and 2050, as a spreadsheet numbers days.
_FIRST_DAY_NUMBER = 36_526
_LAST_DAY_NUMBER = 54_789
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


def recognises(table: TraceTable) -> bool:
    has_times = {"submit_time", "duration"} <= table.found.keys()
    return has_times and ("num_gpu" in table.found or "num_cpu" in table.found)


def parse(table: TraceTable, wanted_unit: Unit | None) -> Trace:
    by_cpus = "num_cpu" in table.found and (wanted_unit == "cpu" or "num_gpu" not in table.found)
    unit: Unit = "cpu" if by_cpus else "gpu"
    size_column = f"num_{unit}"
    advice = "A trace needs job_id, num_gpu or num_cpu, submit_time and duration."
    table.require(["job_id", size_column, "submit_time", "duration"], advice)
    dates = None
    if looks_like_date(next(_submit_times(table), "")):
        dates = DateColumn("submit_time", lambda: _submit_times(table), _DATE_ADVICE)

    optional_columns = [name for name in _OPTIONAL_NUMBERS if name in table.found and name != size_column]
    jobs = []
    lines_without_size = []
    for place, cells in table.rows():
        job = _job(cells, size_column, optional_columns, dates, place)
        if job:
            jobs.append(job)
        else:
            lines_without_size.append(place.line)

    if dates and jobs:
        origin_s = min(job.submit_s for job in jobs)
        jobs = [job._replace(submit_s=round(job.submit_s - origin_s, 6)) for job in jobs]
    elif jobs:
        _check_are_seconds(jobs, table)
    warnings = []
    if 0 < max((job.gpu_utilization or 0 for job in jobs), default=0) <= 1:
        warnings.append(f"{table.place}: gpu_utilization is read as a percentage, and no job has more than 1%.")
    left_out = {f"uses no {NOUNS[unit]}": lines_without_size}
    return gather(jobs, unit, table.place.source, left_out=left_out, warnings=warnings)


def _submit_times(table: TraceTable) -> Iterator[str]:
    return (cells["submit_time"] for _, cells in table.rows())


def _dates_as_numbers(jobs: Sequence[TraceJob]) -> str | None:
    """What the submit times may be in place of seconds, if all of them look so."""
    if all(_FIRST_DAY_NUMBER < job.submit_s < _LAST_DAY_NUMBER for job in jobs):
        return "a spreadsheet's day numbers"
    if all(_DATE_AS_DIGITS.fullmatch(number_cell(job.submit_s)) for job in jobs):
        return "dates without separators"
    return None


def _check_are_seconds(jobs: Sequence[TraceJob], table: TraceTable) -> None:
    title = fold(table.header.titles[table.found["submit_time"]])
    if title.endswith(("s", "sec")):
        return
    other_meaning = _dates_as_numbers(jobs)
    if other_meaning:
        problem = f"submit_time is {number_cell(jobs[0].submit_s)}, and the column may hold seconds or {other_meaning}."
        advice = "Save dates like 2027-01-05 10:00:00. If they are seconds, name the column submit_s."
        raise InputError(f"{problem} {advice}", Place(table.place.source, jobs[0].line))


def _job(
    cells: dict[str, str], size_column: str, optional_columns: Sequence[str], dates: DateColumn | None, place: Place
) -> TraceJob | None:
    """The job of a row. None if its size is 0."""
    job_id = cells["job_id"]
    if not job_id:
        raise InputError("job_id is not given. Fill it in, or remove the line.", place)
    if job_id.lower().rstrip(":") in _TOTALS:
        raise InputError("this row looks like a total, not a job. Remove it, or give it another job_id.", place)
    if dates:
        submit_s = dates.seconds(cells["submit_time"], place)
    else:
        submit_s = required_number(cells["submit_time"], "submit_time", place)
    duration_s = required_number(in_seconds(cells["duration"]), "duration", place)
    if "walltime" in cells:
        cells["walltime"] = in_seconds(cells["walltime"])
    size = required_number(cells[size_column], size_column, place)
    optional = {name: read_number(cells[name].removesuffix("%"), name, place) for name in optional_columns}
    if not size:
        return None

    utilization = optional.get("gpu_utilization")
    if utilization and utilization > 100:
        raise InputError(f"gpu_utilization is {utilization:g}. Give a percentage of each GPU, from 0 to 100.", place)
    size = whole_number(size, size_column, place)
    cpus = optional.get("num_cpu")
    if cpus is not None:
        cpus = whole_number(cpus, "num_cpu", place, least=0)
    traffic_mb_s = optional.get("traffic_mb_s")
    if traffic_mb_s is None and "model_name" in cells:
        traffic_mb_s = _training_traffic_mb_s(cells, duration_s, place)
    return TraceJob(
        text_of_cell(job_id),
        submit_s,
        duration_s,
        size,
        optional.get("walltime") or None,
        cpus,
        optional.get("memory_gb"),
        utilization,
        optional.get("gpu_memory_gb"),
        traffic_mb_s,
        place.line,
    )


def _training_traffic_mb_s(cells: dict[str, str], duration_s: float, place: Place) -> float | None:
    """In each iteration a worker sends its gradients, and its part of the parameter server sends as much back."""
    size_mb = _MODEL_MB.get(cells["model_name"].lower())
    if not size_mb or not duration_s:
        return None
    iterations = read_number(cells.get("iterations", ""), "iterations", place)
    if not iterations:
        return None
    return 2 * size_mb * iterations / duration_s


def to_csv(trace: Trace) -> bytes:
    """The trace as a file that `parse` takes back. A column that is unknown for every job is left out."""
    jobs = trace.jobs
    submit_title = "submit_s" if jobs and _dates_as_numbers(jobs) else "submit_time"
    columns: dict[str, Sequence[float | None]] = {
        f"num_{trace.unit}": [job.size for job in jobs],
        submit_title: [job.submit_s for job in jobs],
        "duration": [job.duration_s for job in jobs],
    }
    optional: dict[str, Sequence[float | None]] = {
        "walltime": [job.walltime_s for job in jobs],
        "num_cpu": [job.cpus for job in jobs] if trace.unit == "gpu" else [],
        "memory_gb": [job.memory_gb for job in jobs],
        "gpu_utilization": [job.gpu_utilization for job in jobs],
        "gpu_memory_gb": [job.gpu_memory_gb for job in jobs],
        "traffic_mb_s": [job.traffic_mb_s for job in jobs],
    }
    for title, values in optional.items():
        if any(value is not None for value in values):
            columns[title] = values
    rows = [["job_id", *columns]]
    for job, *numbers in zip(jobs, *columns.values(), strict=True):
        rows.append([text_cell(job.id), *map(number_cell, numbers)])
    return to_bytes(rows)
