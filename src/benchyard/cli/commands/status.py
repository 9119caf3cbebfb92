"""`benchyard status`."""

import json

import click

from benchyard.cli.arguments import (
    format_option,
    results_argument,
)
from benchyard.cli.terminal import emit, width


@click.command()
@results_argument
@format_option("table", "json", default="table")
@click.option("--refresh", is_flag=True, help="First ask the scheduler, and collect what has finished. Start nothing.")
def status(results: str | None, refresh: bool, form: str) -> None:
    """Show how far a campaign is, what is running, and what has failed.

    RESULTS is a campaign file or a results folder.
    """

    from benchyard.api.defaults import or_only_results
    from benchyard.api.reading import status_data, status_text

    path = or_only_results(results)
    if refresh:
        from benchyard.api.refreshing import refresh_path

        refresh_path(path)
    if form == "json":
        emit(json.dumps(status_data(path), indent=2) + "\n")
    else:
        emit(status_text(path, width(), was_refreshed=refresh))
