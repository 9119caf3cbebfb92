"""`report` and `plot`."""

import os

import click

from benchyard.cli.arguments import deliver, format_by_name, or_only_results, results_argument, where_option
from benchyard.cli.terminal import say
from benchyard.errors import InputError, Place


def _beside_us(name: str, suffix: str) -> str:
    return name.replace(os.sep, "-") + suffix


@click.command()
@results_argument
@click.option("--baseline", metavar="EXPRESSION", help="Compare each point with the one that satisfies this.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="Only this metric.")
@where_option
@click.option("-o", "--output", type=click.Path(), metavar="FILE", help="Default: the campaign's name, with .html.")
def report(
    results: str | None, baseline: str | None, metrics: tuple[str, ...], where: str | None, output: str | None
) -> None:
    """Write one HTML file with the answer, charts and every run.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state. It may still be running.
    """
    from benchyard.analysis.charts import pictures
    from benchyard.api.results import open_results

    if output and output.lower().endswith(tuple(f".{form}" for form in pictures.FORMATS)):
        raise InputError("a report is HTML. Print it from a browser, or draw a chart with `plot`.", Place("-o"))
    format_by_name(output, ["html"])
    opened = open_results(or_only_results(results))
    text = opened.report(baseline=baseline, metric=metrics, where=where)
    _write(text.encode(errors="replace"), output or _beside_us(opened._view.plan.name, ".html"))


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
    from benchyard.analysis.charts import pictures
    from benchyard.api.results import open_results

    if output is not None:
        pictures.format_of(output)
    opened = open_results(or_only_results(results))
    output = output or _beside_us(opened._view.plan.name, ".png")
    _write(pictures.render(opened.plot(x, y, color=color, facet=facet, where=where), output), output)


def _write(content: bytes, output: str) -> None:
    deliver(content, output)
    if output != "-":
        say(f"Wrote {output}")
