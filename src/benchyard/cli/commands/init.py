"""`benchyard init`."""

import shlex
from pathlib import Path

import click

from benchyard.cli.terminal import emit


@click.command()
@click.argument("example", default="compress")
@click.option("-o", "--output", default=".", metavar="DIR", help="Write into this folder. Default: the current one.")
@click.option("--list", "only_list", is_flag=True, help="List the examples.")
def init(example: str, output: str, only_list: bool) -> None:
    """Write a working campaign to start from. EXAMPLE defaults to compress."""
    from benchyard.api import examples

    if only_list:
        for name, description in examples.descriptions().items():
            emit(f"{name:12}{description}\n")
        return
    written = examples.write_example(example, Path(output))
    next_step = shlex.join(["benchyard", "run", str(written.campaign)])
    click.echo(f"Wrote {', '.join(map(str, written.files))}. Next: {next_step}", err=True)
    if written.has_sites:
        click.echo("That runs on this machine. The comments at the top of the file say how to use others.", err=True)
