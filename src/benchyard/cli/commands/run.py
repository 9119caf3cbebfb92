"""`benchyard run`."""

import contextlib
from typing import Any

import click

from benchyard.cli import exit_status
from benchyard.cli.campaign_options import campaign_options, read_campaign
from benchyard.cli.terminal import emit, say_all, show_only_warnings, width
from benchyard.errors import InputError, SiteError


@click.command()
@campaign_options
@click.option("--warmup", type=int, metavar="N", help="Unrecorded runs of each -c command, first.")
@click.option("-j", "--jobs", type=int, metavar="N", help="At most N runs at a time; on this machine, N slots.")
@click.option("--tag", metavar="TAG", help="Name the results as they stand at the end; read them as RESULTS@TAG.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the table, warnings and what did not pass.")
@click.option("--detach", is_flag=True, help="Go on in the background.")
@click.option(
    "--submit", is_flag=True, help="Put the whole campaign on the scheduler, and return. The next `run` collects it."
)
@click.option("--rehearse", is_flag=True, help="Obtain hosts, copy inputs, start containers and set up; run nothing.")
def run(quiet: bool, detach: bool, **options: Any) -> int:
    """Run what is missing of a campaign, then say what is best, with a table of the results.

    FILE defaults to the one campaign file in this folder. Run the same command again to resume. With -c in place of
    a file, the commands are measured afresh each time.
    """
    from benchyard.api.launch import Launch
    from benchyard.api.progress import ProgressWatcher
    from benchyard.cli import progress

    if detach and options["submit"]:
        raise InputError("--submit leaves nothing running here, and --detach a process in the background. Give one.")
    if quiet:
        show_only_warnings()
    launch = Launch(*read_campaign(**options))
    outcome = None if detach else launch.run_if_finished()
    if not outcome:
        listener = progress.detached(launch.path, quiet) if detach else progress.for_terminal(quiet)
        with listener:
            outcome = launch.run(ProgressWatcher(listener, None if detach else width()))
    if not outcome.is_rehearsal and not outcome.hand_overs:
        if not quiet:
            say_all(["", *outcome.answer(width())])
        with contextlib.suppress(click.exceptions.Exit):  # the exit status is for the runs, whoever reads the table
            emit(outcome.table(width()))
    say_all(outcome.messages(quiet))
    if outcome.was_interrupted:
        return exit_status.INTERRUPTED
    if outcome.unsubmitted:
        raise SiteError(outcome.unsubmitted)
    if outcome.hand_overs:
        return exit_status.OK
    return exit_status.FAILED if outcome.has_failed else exit_status.OK
