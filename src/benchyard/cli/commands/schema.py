"""`benchyard schema`."""

import json

import click

from benchyard.cli.terminal import emit


@click.command()
def schema() -> None:
    """Print the JSON Schema of campaign files, for editors."""

    from benchyard.api import examples

    emit(json.dumps(examples.schema(), indent=2) + "\n")
