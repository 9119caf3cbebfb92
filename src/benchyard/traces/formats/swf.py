"""The Standard Workload Format and OAR's variant of it: comments after `;`, then numbers by position."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from benchyard.errors import InputError, Place
from benchyard.text.tables import lines_of
from benchyard.traces.model import Trace, TraceJob, gather
from benchyard.traces.tables.numbers import read_number, required_number, whole_number

_SWF_FIELDS = 18
_OAR_FIELDS = 16
# The positions of the fields that are read. Both formats begin with the job's id and its submit time.
_ID = 0
_SUBMIT = 1
_SWF_DURATION = 3
_SWF_PROCESSORS = 4
_SWF_KB_PER_PROCESSOR = 6
_SWF_PROCESSORS_ASKED = 7
_SWF_TIME_ASKED = 8
_SWF_STATUS = 10
_OAR_START = 2
_OAR_STOP = 3
_OAR_WALLTIME = 4
_OAR_RESOURCES = 5

# The statuses of the partial runs of a job that was swapped out. The whole job may have a line as well.
_SWAPPED = ("2", "3", "4")
_NEVER_RAN = "never ran, or its run time is unknown"
_KB_IN_GB = 1 << 20
_HEADER_WITHIN_CHARACTERS = 100_000
# The format is told from this many of the first records.
_SAMPLE_RECORDS = 5
_NUMBER = re.compile(r"-?[\d.,]+(?:[eE][-+]?\d+)?")

# A line's number, and its fields.
_Record = tuple[int, list[str]]


class _PartialRun(NamedTuple):
    """The line for one partial execution of a job that was swapped out."""

    fields: list[str]
    place: Place


def recognises(text: str) -> bool:
    """Any wide table of numbers could be read as a log, so it must be as wide as one, or be spaced like one."""
    for line_number, fields in itertools.islice(_records(text), _SAMPLE_RECORDS):
        if _is_job(fields):
            line = next(itertools.islice(lines_of(text), line_number - 1, None))
            is_spaced = not re.search("[,;|]", line)
            return is_spaced or len(fields) in (_SWF_FIELDS, _OAR_FIELDS)
    return False


def has_header(text: str) -> bool:
    """Whether there are comments such as `; Version: 2.2`, with which a log begins."""
    return bool(re.search(r"(?m)^; *\w[\w ]*:", text[:_HEADER_WITHIN_CHARACTERS]))


def parse(text: str, source: str) -> Trace:
    header = text[:_HEADER_WITHIN_CHARACTERS]
    rest = itertools.dropwhile(_is_title, _records(text))
    sample = list(itertools.islice(rest, _SAMPLE_RECORDS))
    records = itertools.chain(sample, rest)
    widths = {len(fields) for _, fields in sample}
    found = _FoundJobs()
    if widths == {_OAR_FIELDS} or re.search(r"(?im)^;\s*(OWF Format|OAR trace)", header):
        _read_oar(records, source, found)
    else:
        _read_swf(records, source, found)
    capacity = _stated(header, "MaxProcs", "Nb Defaults Resource", "Nb Resources", "MaxNodes")
    nodes = _stated(header, "MaxNodes")
    return gather(found.jobs, "cpu", source, capacity=capacity, nodes=nodes, left_out=found.left_out)


class _FoundJobs:
    """Collects the jobs of a log, and the lines that give none."""

    def __init__(self) -> None:
        self.jobs: list[TraceJob] = []
        self.left_out: dict[str, list[int]] = defaultdict(list)

    def add(self, job_or_reason: TraceJob | str, line: int) -> None:
        if isinstance(job_or_reason, str):
            self.left_out[job_or_reason].append(line)
        else:
            self.jobs.append(job_or_reason)


def _records(text: str) -> Iterator[_Record]:
    for line_number, line in enumerate(lines_of(text), 1):
        line = line.strip()
        if not line or line.startswith((";", "#", '";', "```")):
            continue
        fields = line.split()
        if len(fields) < _OAR_FIELDS or fields[0][-1] in ",;|":
            fields = _spreadsheet_fields(line)
        if any(fields):
            yield line_number, fields


def _spreadsheet_fields(line: str) -> list[str]:
    """A log that has been through a spreadsheet has a mark between its fields. Few marks may be decimal commas."""
    separator = next((mark for mark in ";|," if line.count(mark) > _OAR_FIELDS // 2), None)
    return [field.strip(' "') for field in line.rstrip(separator).split(separator)]


def _is_job(fields: list[str]) -> bool:
    return len(fields) >= _OAR_FIELDS and all(_NUMBER.fullmatch(field) for field in fields[1:3])


def _is_title(record: _Record) -> bool:
    """What stands above the first job is a title or the columns' names."""
    _, fields = record
    return not fields[_ID].isdigit() and not _is_job(fields)


def _stated(header: str, *names: str) -> int | None:
    """The number in the first of these header comments that is there and is not 0."""
    for name in names:
        match = re.search(rf'(?im)^[;," \t\xa0]*{name}:[ \t\xa0]*(\d{{1,9}})\b', header)
        if match and int(match[1]):
            return int(match[1])
    return None


def _too_few_fields(fields: list[str], width: int, format_name: str, place: Place) -> InputError:
    problem = f"this line has {len(fields)} fields, but a job in {format_name} has {width}."
    return InputError(f"{problem} Complete it, or begin it with a semicolon.", place)


def _read_swf(records: Iterable[_Record], source: str, found: _FoundJobs) -> None:
    swapped: dict[str, list[_PartialRun]] = defaultdict(list)
    for line, fields in records:
        place = Place(source, line)
        if len(fields) < _SWF_FIELDS:
            raise _too_few_fields(fields, _SWF_FIELDS, "SWF", place)
        if fields[_SWF_STATUS] in _SWAPPED:
            swapped[fields[_ID]].append(_PartialRun(fields, place))
        else:
            found.add(_swf_job(fields, place), line)
    if not swapped:
        return
    have_own_line = {job.id for job in found.jobs}
    for job_id, parts in swapped.items():
        if job_id not in have_own_line:
            found.add(_joined(parts), parts[0].place.line)


def _swf_job(fields: list[str], place: Place) -> TraceJob | str:
    """A job, or why there is none."""
    submit_s = read_number(fields[_SUBMIT], "the submit time", place)
    duration_s = read_number(fields[_SWF_DURATION], "the duration", place)
    size = read_number(fields[_SWF_PROCESSORS], "the number of processors", place)
    if not size:
        size = read_number(fields[_SWF_PROCESSORS_ASKED], "the number of processors asked for", place)
    if duration_s is None:
        return _NEVER_RAN
    if submit_s is None:
        return "has no submit time"
    if not size:
        return "has no number of processors"
    kb_per_processor = read_number(fields[_SWF_KB_PER_PROCESSOR], "the memory used", place)
    return TraceJob(
        fields[_ID],
        submit_s,
        duration_s,
        whole_number(size, "the number of processors", place),
        walltime_s=read_number(fields[_SWF_TIME_ASKED], "the time asked for", place) or None,
        memory_gb=kb_per_processor * size / _KB_IN_GB if kb_per_processor else None,
        line=place.line,
    )


def _joined(parts: list[_PartialRun]) -> TraceJob | str:
    """One job from its partial runs, or why there is none. Only the first needs to have a submit time and a size."""
    job = _swf_job(parts[0].fields, parts[0].place)
    if isinstance(job, str):
        return job
    total_s = 0.0
    for part in parts:
        duration_s = read_number(part.fields[_SWF_DURATION], "the duration", part.place)
        if duration_s is None:
            return _NEVER_RAN
        total_s += duration_s
    return job._replace(duration_s=total_s)


def _read_oar(records: Iterable[_Record], source: str, found: _FoundJobs) -> None:
    for line, fields in records:
        place = Place(source, line)
        if len(fields) < _OAR_FIELDS:
            raise _too_few_fields(fields, _OAR_FIELDS, "an OAR trace", place)
        found.add(_oar_job(fields, place), line)


def _oar_job(fields: list[str], place: Place) -> TraceJob | str:
    """A job, or why there is none."""
    submit_s = required_number(fields[_SUBMIT], "submission_time", place)
    start_s = _oar_time_s(fields[_OAR_START], "start_time", place)
    stop_s = _oar_time_s(fields[_OAR_STOP], "stop_time", place)
    resources = read_number(fields[_OAR_RESOURCES], "nb_default_ressources", place)
    if start_s is None or not stop_s or not resources or (start_s == 0 and submit_s > 0):
        return _NEVER_RAN
    if stop_s < start_s:
        raise InputError("the job stops before it starts, so its duration is negative. Correct it.", place)
    walltime_s = read_number(fields[_OAR_WALLTIME], "walltime", place) or None
    size = whole_number(resources, "nb_default_ressources", place)
    return TraceJob(fields[_ID], submit_s, stop_s - start_s, size, walltime_s, line=place.line)


def _oar_time_s(field: str, what: str, place: Place) -> float | None:
    """Times count from the first submission, so OAR's 0 for "never" comes out negative."""
    return None if field.startswith("-") else read_number(field, what, place)
