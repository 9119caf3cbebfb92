"""`import`."""

import os

import click

from benchyard.cli.arguments import deliver, output_option
from benchyard.cli.terminal import say
from benchyard.errors import InputError


@click.command("import")
@click.argument("kind", type=click.Choice(["flagperf", "aistore", "paasage"], case_sensitive=False), metavar="KIND")
@click.argument("file", type=click.Path())
@output_option
def import_(kind: str, file: str, output: str | None) -> None:
    """Print another tool's configuration as a campaign.

    KIND and FILE are flagperf and a host.yaml, aistore and a testrc, or paasage and a conf.xml. The file is only read.
    What was not carried over is named on stderr. Paths are relative to the current folder, or to that of -o.
    """
    import importlib
    from pathlib import Path

    from benchyard.importers.draft import Draft

    to_file = output not in (None, "-")
    if to_file and os.path.lexists(str(output)):
        raise InputError(f"{output} exists already. Choose another file with -o.")
    draft = Draft(Path(file), Path(str(output)).parent if to_file else Path())
    importlib.import_module(f"benchyard.importers.{kind}").convert(draft)
    deliver(draft.text().encode(), output)
    for note in draft.notes:
        say(f"Note: {note}")
