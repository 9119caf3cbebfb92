"""`benchyard hosts`."""

import click

from benchyard.cli.arguments import format_option, results_argument, table_outputs, where_option
from benchyard.cli.terminal import deliver, is_stdout, say, say_all, width

_FORMATS = ("table", "range", "json", "jsonl", "csv")


@click.command()
@results_argument
@click.option(
    "--verdict",
    type=click.Choice(("bad", "unsure", "untested", "good"), case_sensitive=False),
    help="Only those with this verdict. Default: all, or the bad ones for a range.",
)
@where_option
@format_option(*_FORMATS, default=None, shown="by the name after -o, or else table")
@click.option(
    "-o", "--output", type=click.Path(), metavar="FILE", help="Write to this file, or draw a .png, .svg or .pdf."
)
def hosts(results: str | None, verdict: str | None, where: str | None, form: str | None, output: str | None) -> None:
    """Name the hosts and links that failed their tests.

    RESULTS is a campaign file or a results folder, with @TAG for a tagged state.
    """
    from benchyard.api import host_verdicts as work
    from benchyard.api.defaults import or_only_results
    from benchyard.api.opening import open_folder

    form, output, picture = table_outputs(form, output, _FORMATS)

    _, view = open_folder(or_only_results(results))
    table = work.HostTable(view, verdict, where)
    printout = work.printout(table, form, width() if is_stdout(output) else None)
    deliver(printout.data, output)
    say_all(printout.messages)
    if picture:
        deliver(work.picture(table, picture), picture)
        say(f"Wrote {picture}")
