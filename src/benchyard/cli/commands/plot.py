"""`benchyard plot`."""

import click

from benchyard.cli.arguments import results_argument, where_option
from benchyard.cli.terminal import deliver, is_stdout, say


@click.command()
@results_argument
@click.option("--x", metavar="NAME", help="A parameter, or a metric to draw --y against.")
@click.option(
    "--y",
    metavar="NAME",
    help="A metric, or METRIC:speedup, :strong-efficiency or :weak-efficiency; a parameter for a heat map.",
)
@click.option("--color", metavar="NAME", help="A parameter; in a heat map, the metric.")
@click.option("--facet", metavar="NAME", help="A parameter, with a panel for each of its values.")
@where_option
@click.option(
    "-o", "--output", type=click.Path(), metavar="FILE", help="A .png, .svg or .pdf. Default: the campaign's name."
)
def plot(
    results: str | None,
    x: str | None,
    y: str | None,
    color: str | None,
    facet: str | None,
    where: str | None,
    output: str | None,
) -> None:
    """Draw one chart as PNG, SVG or PDF.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state. What the options leave open is
    chosen from the shape of the sweep.
    """
    from benchyard.api import reading
    from benchyard.api.defaults import or_only_results

    file = reading.picture_file(or_only_results(results), x, y, color, facet, where, output)
    deliver(file.content, file.path)
    if not is_stdout(file.path):
        say(f"Wrote {file.path}")
