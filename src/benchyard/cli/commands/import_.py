"""`benchyard import`."""

import os
from pathlib import Path

import click

from benchyard.cli.arguments import output_option
from benchyard.cli.terminal import deliver, is_stdout, say_all
from benchyard.errors import InputError

_KINDS = ("sbatch", "flagperf", "aistore", "paasage")


@click.command("import")
@click.argument("kind", type=click.Choice(_KINDS, case_sensitive=False), metavar="KIND")
@click.argument("file", type=click.Path())
@output_option
def import_(kind: str, file: str, output: str | None) -> None:
    """Print another tool's configuration as a campaign.

    KIND and FILE are sbatch and a batch script for any scheduler, flagperf and a host.yaml, aistore and a testrc, or
    paasage and a conf.xml. The file is only read.
    What was not carried over is named on stderr. Paths are relative to the current folder, or to that of -o.
    """
    from benchyard.api.importing import convert

    folder = Path()
    if output is not None and not is_stdout(output):
        if os.path.lexists(output):
            raise InputError(f"{output} exists already. Choose another file with -o.")
        folder = Path(output).parent
    printout = convert(kind, Path(file), folder)
    deliver(printout.data, output)
    say_all(printout.messages)
