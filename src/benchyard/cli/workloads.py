"""What `simulate` and `replay` share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from benchyard.cli.arguments import COUNT
from benchyard.cli.terminal import say
from benchyard.errors import InputError, Place

if TYPE_CHECKING:
    from benchyard.traces.model import Trace

cpus_option = click.option("--cpus-per-node", type=COUNT, metavar="N", help="The processors of each node.")
gpus_option = click.option("--gpus-per-node", type=click.IntRange(min=0), metavar="N", help="The GPUs of each node.")


def read_trace(file: Path, only_cpus: bool) -> "Trace":
    """For a cluster with `only_cpus`, jobs are sized by their processors where the trace gives both."""
    from benchyard.traces.formats.detection import read

    trace = read(file, "cpu" if only_cpus else None)
    for warning in trace.warnings:
        say(f"Warning: {warning}")
    return trace


def protect(inputs: Iterable[Path | None], folders: Iterable[Path | None], *others: str) -> None:
    """Refuse folders in which the logs, or files with these other names, would replace an input."""
    from benchyard.traces.logs.writer import FILES

    written = {(folder / name).resolve() for folder in folders if folder for name in (*FILES, *others)}
    for file in inputs:
        if file and file.resolve() in written:
            raise InputError(f"the logs would replace {file}. Choose another folder.", Place("-o"))
