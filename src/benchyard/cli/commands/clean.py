"""`benchyard clean`."""

import click

from benchyard.cli.arguments import results_argument
from benchyard.cli.terminal import emit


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
    from benchyard.api.defaults import or_only_results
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
