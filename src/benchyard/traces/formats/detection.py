"""Traces in the formats that people have, told apart by content."""

import os
import re
from pathlib import Path

from benchyard.errors import InputError, Place
from benchyard.traces import tables
from benchyard.traces.formats import batsim, sacct, swf, tiresias
from benchyard.traces.model import Trace, Unit

_KNOWN = (
    "a CSV file with the columns job_id, num_gpu, submit_time and duration, "
    "the Standard Workload Format, Batsim's JSON, an OAR trace, or the output of sacct with its header"
)


def read(path: str | os.PathLike[str], unit: Unit | None = None) -> Trace:
    """Raises InputError with the line at fault. Show the user `trace.warnings`.

    `unit` chooses what a job's size counts in a trace that gives both GPUs and processors. The default is GPUs.
    """
    source = os.fspath(path)
    text = tables.load(Path(source))
    if not text.strip():
        raise InputError("the file is empty. Check the command that wrote it, and export it again.", Place(source))
    if re.match(r"\s*\{", text):
        return batsim.parse(text, source)
    ours = tables.find_table(text, source, tiresias.COLUMNS)
    slurms = tables.find_table(text, source, sacct.COLUMNS)
    if ours and tiresias.is_header(ours):
        return tiresias.parse(ours, unit)
    if slurms and sacct.is_header(slurms):
        return sacct.parse(slurms, unit)
    if swf.is_one(text):
        return swf.parse(text, source)
    if ours and len(ours.found) > 1:  # it will say which columns are missing
        return tiresias.parse(ours, unit)
    if re.search(r'"jobs"\s*:\s*\[', text) and (start := re.search(r"(?m)^[ \t]*\{", text)):
        problem = "JSON may have nothing before its first brace, not even a comment."
        raise InputError(
            f"{problem} Remove what is above this line.", Place(source, text.count("\n", 0, start.end()) + 1)
        )
    if record := re.search(r"(?m)^[ \t]*+[^#;\s]", text):
        place = Place(source, text.count("\n", 0, record.start()) + 1)
        raise InputError(f"this is not a trace in a known format. Give {_KNOWN}.", place)
    if not swf.has_header(text):
        raise InputError(f"the file has only comments. Give {_KNOWN}.", Place(source))
    return swf.parse(text, source)
