"""The Standard Workload Format and OAR's variant of it: comments after `;`, then numbers by position."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from benchyard.errors import InputError, Place
from benchyard.text.tables import lines_of
from benchyard.traces import tables
from benchyard.traces.model import Trace, TraceJob, gather

_SWF_FIELDS = 18
_OAR_FIELDS = 16
_KB_IN_GB = 1 << 20
# The statuses of the stretches of a job that was swapped out. The whole job may have a line as well.
_SWAPPED = ("2", "3", "4")
_NEVER_RAN = "never ran, or its run time is unknown"


class _Stretch(NamedTuple):
    """The line for one partial execution of a job that was swapped out."""

    fields: list[str]
    place: Place


def _records(text: str) -> Iterator[tuple[int, list[str]]]:
    for at, line in enumerate(lines_of(text), 1):
        line = line.strip()
        if line and not line.startswith((";", "#", '";', "```")):
            fields = line.split()
            if len(fields) < _OAR_FIELDS or fields[0][-1] in ",;|":
                separator = next((mark for mark in ";|," if line.count(mark) > 8), None)
                fields = [field.strip(' "') for field in line.rstrip(separator).split(separator)]
            if fields and any(fields):
                yield at, fields


def _is_job(fields: list[str]) -> bool:
    return len(fields) >= _OAR_FIELDS and all(re.fullmatch(r"-?[\d.,]+(?:[eE][-+]?\d+)?", cell) for cell in fields[1:3])


def is_one(text: str) -> bool:
    """Any wide table of numbers could be read as one, so it must be as wide as one, or be spaced like one."""
    for at, fields in itertools.islice(_records(text), 5):
        if _is_job(fields):
            spaced = not re.search("[,;|]", next(itertools.islice(lines_of(text), at - 1, None)))
            return spaced or len(fields) in (_SWF_FIELDS, _OAR_FIELDS)
    return False


def has_header(text: str) -> bool:
    """Whether there are comments such as `; Version: 2.2`, with which a log begins."""
    return bool(re.search(r"(?m)^; *\w[\w ]*:", text[:100_000]))


def _stated(text: str, *names: str) -> int | None:
    found = (re.search(rf'(?im)^[;," \t\xa0]*{name}:[ \t\xa0]*(\d{{1,9}})\b', text[:100_000]) for name in names)
    return next((int(match[1]) for match in found if match and int(match[1])), None)


def parse(text: str, source: str) -> Trace:
    # What stands above the first job is a title or the columns' names.
    records = itertools.dropwhile(lambda record: not (record[1][0].isdigit() or _is_job(record[1])), _records(text))
    first = list(itertools.islice(records, 5))
    widths = {len(fields) for _, fields in first}
    oar = widths == {_OAR_FIELDS} or re.search(r"(?im)^;\s*(OWF Format|OAR trace)", text[:100_000])
    width, name, make = (_OAR_FIELDS, "an OAR trace", _oar_job) if oar else (_SWF_FIELDS, "SWF", _swf_job)
    jobs = []
    swapped: dict[str, list[_Stretch]] = defaultdict(list)
    left_out = defaultdict(list)
    for line, fields in itertools.chain(first, records):
        place = Place(source, line)
        if len(fields) < width:
            problem = f"this line has {len(fields)} fields, but a job in {name} has {width}."
            raise InputError(f"{problem} Complete it, or begin it with a semicolon.", place)
        if not oar and fields[10] in _SWAPPED:
            swapped[fields[0]].append(_Stretch(fields, place))
        elif isinstance(job := make(fields, place), str):
            left_out[job].append(line)
        else:
            jobs.append(job)
    if swapped:
        summed_up = {job.id for job in jobs}
        for job_id, stretches in swapped.items():
            if job_id in summed_up:
                continue
            if isinstance(job := _joined(stretches), str):
                left_out[job].append(stretches[0].place.line)
            else:
                jobs.append(job)
    capacity = _stated(text, "MaxProcs", "Nb Defaults Resource", "Nb Resources", "MaxNodes")
    return gather(jobs, "cpu", source, capacity=capacity, nodes=_stated(text, "MaxNodes"), left_out=left_out)


def _swf_job(fields: list[str], place: Place) -> TraceJob | str:
    """A job, or why there is none."""
    submit = tables.number(fields[1], "the submit time", place)
    duration = tables.number(fields[3], "the duration", place)
    size = tables.number(fields[4], "the number of processors", place)
    size = size or tables.number(fields[7], "the number of processors asked for", place)
    if duration is None:
        return _NEVER_RAN
    if submit is None or not size:
        return "has no submit time" if submit is None else "has no number of processors"
    each_kb = tables.number(fields[6], "the memory used", place)
    return TraceJob(
        fields[0],
        submit,
        duration,
        tables.whole(size, "the number of processors", place),
        tables.number(fields[8], "the time asked for", place) or None,
        memory_gb=each_kb * size / _KB_IN_GB if each_kb else None,
        line=place.line,
    )


def _joined(stretches: list[_Stretch]) -> TraceJob | str:
    """One job from its stretches. Only the first needs to have a submit time and a size."""
    job = _swf_job(*stretches[0])
    if isinstance(job, str):
        return job
    total_s = 0.0
    for fields, place in stretches:
        duration = tables.number(fields[3], "the duration", place)
        if duration is None:
            return _NEVER_RAN
        total_s += duration
    return job._replace(duration_s=total_s)


def _oar_job(fields: list[str], place: Place) -> TraceJob | str:
    submit = tables.required(fields[1], "submission_time", place)
    # Times count from the first submission, so OAR's 0 for "never" comes out negative.
    start = None if fields[2].startswith("-") else tables.number(fields[2], "start_time", place)
    stop = None if fields[3].startswith("-") else tables.number(fields[3], "stop_time", place)
    size = tables.number(fields[5], "nb_default_ressources", place)
    if start is None or not stop or not size or (start == 0 and submit > 0):
        return _NEVER_RAN
    if stop < start:
        raise InputError("the job stops before it starts, so its duration is negative. Correct it.", place)
    walltime = tables.number(fields[4], "walltime", place) or None
    count = tables.whole(size, "nb_default_ressources", place)
    return TraceJob(fields[0], submit, stop - start, count, walltime, line=place.line)
