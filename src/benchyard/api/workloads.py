"""What `simulate` and `replay` share."""

from collections.abc import Callable, Iterable
from pathlib import Path

from benchyard.errors import InputError, Place
from benchyard.traces.formats.detection import read
from benchyard.traces.logs.writer import FILES
from benchyard.traces.model import Trace

# Shows a message at once, since the work that follows may take long.
Notify = Callable[[str], None]


def read_trace(file: Path, only_cpus: bool, notify: Notify) -> Trace:
    """For a cluster with `only_cpus`, jobs are sized by their processors where the trace gives both."""
    trace = read(file, "cpu" if only_cpus else None)
    for warning in trace.warnings:
        notify(f"Warning: {warning}")
    return trace


def protect_inputs(inputs: Iterable[Path | None], folders: Iterable[Path | None], *others: str) -> None:
    """Refuse folders in which the logs, or files with these other names, would replace an input."""
    written = {(folder / name).resolve() for folder in folders if folder for name in (*FILES, *others)}
    for file in inputs:
        if file and file.resolve() in written:
            raise InputError(f"the logs would replace {file}. Choose another folder.", Place("-o"))
