"""`benchyard report`."""

import click

from benchyard.cli.arguments import format_by_name, where_option
from benchyard.cli.terminal import deliver, is_stdout, say


@click.command()
@click.argument("results", nargs=-1, type=click.Path())
@click.option("--baseline", metavar="EXPRESSION", help="Compare each point with the one that satisfies this.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only this metric.")
@where_option
@click.option("-o", "--output", type=click.Path(), metavar="FILE", help="Default: the campaign's name, with .html.")
def report(
    results: tuple[str, ...], baseline: str | None, metrics: tuple[str, ...], where: str | None, output: str | None
) -> None:
    """Write one HTML file with the answer, charts and every run.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state. It may still be running.

    Two RESULTS, as in c.yaml@good c.yaml, are compared as old and new. Results with names, as in mine=results/c
    theirs=other/c, are shown side by side, and told apart by `source`.
    """
    from benchyard.api import reading

    reading.refuse_picture_as_report(output)
    format_by_name(output, ["html"])
    file = reading.report_file(results, baseline, metrics, where, output)
    deliver(file.content, file.path)
    if not is_stdout(file.path):
        say(f"Wrote {file.path}")
