"""`status`, `logs`, `cancel` and `clean`."""

import os
import re

import click

from benchyard.cli.arguments import format_option, or_only_results, results_argument
from benchyard.cli.terminal import emit


@click.command()
@results_argument
@format_option("table", "json", default="table")
def status(results: str | None, form: str) -> None:
    """Show how far a campaign is, what is running, and what has failed.

    RESULTS is a campaign file or a results folder.
    """
    from benchyard.api.results import open_results

    opened = open_results(or_only_results(results))
    if form == "json":
        import json

        emit(json.dumps(opened.status(), indent=2) + "\n")
    else:
        from benchyard.cli.tables import show_status

        show_status(opened._view, opened.status())


@click.command()
@results_argument
@click.argument("ids", nargs=-1, metavar="[RUN_ID]...")
@click.option("--task", "tasks", multiple=True, metavar="NAME", help="Only this task.")
@click.option("--where", metavar="EXPRESSION", help="Only these runs; it also sees task, site, repeat and status.")
@click.option("--failed", is_flag=True, help="Only failed runs.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="This attempt, and not the last.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing as the campaign runs, until it ends.")
def logs(
    results: str | None,
    ids: tuple[str, ...],
    tasks: tuple[str, ...],
    where: str | None,
    failed: bool,
    attempt: int | None,
    follow: bool,
) -> None:
    """Print what runs wrote. A heading for each log goes to stderr.

    RESULTS is a campaign file or a results folder. The start of a run's id is enough.
    """
    from benchyard.api.results import open_results
    from benchyard.cli.logs import Choice, print_logs

    if results and re.fullmatch("[0-9a-f]{1,16}", results) and not os.path.exists(results):
        ids = (results, *ids)
        results = None
    print_logs(open_results(or_only_results(results)), Choice(ids, tasks, where, failed, attempt), follow)


@click.command()
@results_argument
def cancel(results: str | None) -> None:
    """Stop a campaign, from any terminal. `run` resumes it.

    RESULTS is a campaign file or a results folder.
    """
    from benchyard.api import results as api

    stopped = api.cancel(api.locate(or_only_results(results))[0])
    click.echo("Stopped. Finished runs are kept, and `run` resumes." if stopped else "Nothing is running.", err=True)


@click.command()
@results_argument
@click.option("--keep-attempts", default=1, metavar="N", help="Keep each run's last N attempts. Default: 1.")
@click.option(
    "--keep-snapshots", type=int, metavar="N", help="Keep only the runs of the last N snapshots. Default: all."
)
@click.option("--untag", multiple=True, metavar="TAG", help="Forget a tag, so that its folders may go.")
@click.option("-n", "--dry-run", is_flag=True, help="Only say what would be freed.")
def clean(
    results: str | None, keep_attempts: int, keep_snapshots: int | None, untag: tuple[str, ...], dry_run: bool
) -> None:
    """Remove the output of older attempts, and say what that frees.

    Each `run` that changes something makes a snapshot. Current and tagged results keep their output, and no
    measurement is ever removed.
    """
    from benchyard.api.results import open_results
    from benchyard.text.units import counted, readable

    opened = open_results(or_only_results(results))
    freed = opened.clean(keep_attempts=keep_attempts, keep_snapshots=keep_snapshots, untag=untag, dry_run=dry_run)
    size = readable(freed.bytes, "B")
    folders = counted(freed.folders, "folder")
    if not freed.folders:
        emit("Nothing to free.\n")
    else:
        emit(f"{'Would free' if dry_run else 'Freed'} {size} by removing {folders}.\n")
