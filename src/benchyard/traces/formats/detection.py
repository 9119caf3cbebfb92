"""Reads a trace in any known format. Formats are told apart by content."""

import os
import re
from pathlib import Path

from benchyard.errors import InputError, Place
from benchyard.traces.formats import batsim, sacct, swf, tiresias
from benchyard.traces.model import Trace, Unit
from benchyard.traces.tables.files import load_text
from benchyard.traces.tables.reading import find_table

_KNOWN_FORMATS = (
    "a CSV file with the columns job_id, num_gpu, submit_time and duration, "
    "the Standard Workload Format, Batsim's JSON, an OAR trace, or the output of sacct with its header"
)


def read(path: str | os.PathLike[str], unit: Unit | None = None) -> Trace:
    """Raises InputError with the line at fault. Show the user `trace.warnings`.

    `unit` chooses what a job's size counts in a trace that gives both GPUs and processors. The default is GPUs.
    """
    source = os.fspath(path)
    text = load_text(Path(source))
    if not text.strip():
        raise InputError("the file is empty. Check the command that wrote it, and export it again.", Place(source))
    if re.match(r"\s*\{", text):
        return batsim.parse(text, source)
    csv_table = find_table(text, source, tiresias.COLUMNS)
    sacct_table = find_table(text, source, sacct.COLUMNS)
    if csv_table and tiresias.recognises(csv_table):
        return tiresias.parse(csv_table, unit)
    if sacct_table and sacct.recognises(sacct_table):
        return sacct.parse(sacct_table, unit)
    if swf.recognises(text):
        return swf.parse(text, source)
    if csv_table and len(csv_table.found) > 1:
        return tiresias.parse(csv_table, unit)  # it will say which columns are missing
    _check_is_swf_without_jobs(text, source)
    return swf.parse(text, source)


def _check_is_swf_without_jobs(text: str, source: str) -> None:
    """For a file in which no job was recognised. Anything but the comments of an SWF header is an error."""
    brace = re.search(r"(?m)^[ \t]*\{", text)
    if brace and re.search(r'"jobs"\s*:\s*\[', text):
        problem = "JSON may have nothing before its first brace, not even a comment."
        raise InputError(f"{problem} Remove what is above this line.", _place_of(brace, source))
    record = re.search(r"(?m)^[ \t]*+[^#;\s]", text)
    if record:
        raise InputError(f"this is not a trace in a known format. Give {_KNOWN_FORMATS}.", _place_of(record, source))
    if not swf.has_header(text):
        raise InputError(f"the file has only comments. Give {_KNOWN_FORMATS}.", Place(source))


def _place_of(match: re.Match[str], source: str) -> Place:
    return Place(source, match.string.count("\n", 0, match.start()) + 1)
