"""`benchyard scaling`."""

import click

from benchyard.cli.arguments import format_option, table_outputs, where_option
from benchyard.cli.terminal import deliver, is_stdout, say, say_all, width

_FORMATS = ("table", "json", "jsonl", "csv")


@click.command()
@click.argument("results", nargs=-1, type=click.Path())
@click.option("--over", metavar="NAME", help="The parameter that counts workers. Default: that of the key `scaling`.")
@click.option("--metric", metavar="NAME", help="Default: the first time or rate, or else wall_s.")
@click.option(
    "--weak/--strong",
    default=None,
    help="The work grows with the workers, or is fixed. Default: strong, or as in `scaling`.",
)
@click.option("--predict", multiple=True, metavar="SIZES", help="Also predict these sizes, as in 64,128.")
@where_option
@format_option(*_FORMATS, default=None, shown="by the name after -o, or else table")
@click.option(
    "-o", "--output", type=click.Path(), metavar="FILE", help="Write to this file, or draw a .png, .svg or .pdf."
)
def scaling(
    results: tuple[str, ...],
    over: str | None,
    metric: str | None,
    weak: bool | None,
    predict: tuple[str, ...],
    where: str | None,
    form: str | None,
    output: str | None,
) -> None:
    """Print speed-up and efficiency, fit a law, and predict larger sizes.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.
    """
    from benchyard.api import scaling as work
    from benchyard.api.sources import open_arguments

    form, output, picture = table_outputs(form, output, _FORMATS)

    _, view = open_arguments(results)
    table = work.ScalingTable(view, work.ScalingRequest(over, metric, weak, predict, where))
    printout = work.printout(table, form, width() if is_stdout(output) else None)
    deliver(printout.data, output)
    say_all(printout.messages)
    if picture:
        deliver(work.picture(table, picture), picture)
        say(f"Wrote {picture}")
