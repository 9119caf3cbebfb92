"""`benchyard bisect`."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import click

from benchyard.cli import exit_status
from benchyard.cli.arguments import format_option, share_of
from benchyard.cli.campaign_options import read_campaign
from benchyard.cli.site_options import hosts_option
from benchyard.cli.terminal import emit, say_all, show_only_warnings
from benchyard.errors import InputError


@click.command(context_settings={"allow_extra_args": True})
@click.argument("first", metavar="[FILE] GOOD..BAD")
@click.argument("second", metavar="", required=False)
@click.option("--metric", metavar="NAME", help="Default: the one that has changed most clearly.")
@click.option("--task", multiple=True, metavar="NAME", help="Measure this task, which may be a build.")
@click.option("--where", metavar="EXPRESSION", help="Only the points that satisfy this.")
@click.option("--set", "chosen", multiple=True, metavar="NAME=A,B", help="Other values for a parameter or a var.")
@click.option("--param", metavar="NAME", help="The git parameter to bisect, if there are several.")
@click.option("--site", multiple=True, metavar="SITE", help="A site's name or file.")
@hosts_option
@click.option("-j", "--jobs", type=int, metavar="N", help="At most N runs at a time; on this machine, N slots.")
@click.option("--max-repeat", type=int, metavar="N", help="The most rounds of one step. Default: 160.")
@click.option("--min-change", metavar="PERCENT", help="The ends are equal once more is ruled out. Default: 2%.")
@click.option("-o", "--output", metavar="DIR", help="The campaign's results folder. The runs go under DIR/bisect.")
@click.option("--fresh", is_flag=True, help="Start again, whatever runs this range has.")
@click.option("--reuse", is_flag=True, help="Keep its runs, although what they used has changed.")
@format_option("text", "json", default="text")
@click.option("-q", "--quiet", is_flag=True, help="Print only the answer, and warnings.")
def bisect(
    first: str,
    second: str | None,
    metric: str | None,
    param: str | None,
    max_repeat: int | None,
    min_change: str | None,
    form: str,
    quiet: bool,
    **options: Any,
) -> int:
    """Find the commit that changed a metric, and print its full id.

    The campaign must have a git parameter. Each step measures a commit in turn with the two ends, until it is sure.
    Commits that do not build are passed over. Run the same command again to resume.
    """
    from benchyard.api.bisecting import Bisecting, BisectOptions
    from benchyard.api.progress import ProgressWatcher
    from benchyard.cli import progress

    if click.get_current_context().args or ".." not in (first if second is None else second):
        raise InputError("give the range to search as GOOD..BAD, as in `benchyard bisect bench.yaml v1.2..main`.")
    if quiet:
        show_only_warnings()
    file = None if second is None else first
    least = None if min_change is None else share_of(min_change, "--min-change")
    own = BisectOptions(first if second is None else second, metric, param, max_repeat, least)
    source, run_options = read_campaign(file, commands=(), params=(), repeat=None, **options)

    @contextlib.contextmanager
    def watching() -> Iterator[ProgressWatcher | None]:
        """In a log, the line for each step says enough."""
        if quiet or not sys.stderr.isatty():
            yield None
            return
        with progress.for_terminal(quiet=False) as listener:
            yield ProgressWatcher(listener, None)

    printout = Bisecting(source, run_options, own).run(watching).printout(form)
    say_all(printout.messages)
    emit(printout.data)
    return exit_status.FAILED if printout.has_failed else exit_status.OK
