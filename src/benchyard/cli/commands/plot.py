"""`benchyard plot`."""

import click

from benchyard.cli.arguments import where_option
from benchyard.cli.terminal import deliver, is_stdout, say


@click.command()
@click.argument("results", nargs=-1, type=click.Path())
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
    results: tuple[str, ...],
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

    Several RESULTS, as in mine=results/c theirs=other/c, are told apart by `source`.
    """
    from benchyard.api import reading

    file = reading.picture_file(results, x, y, color, facet, where, output)
    deliver(file.content, file.path)
    if not is_stdout(file.path):
        say(f"Wrote {file.path}")
