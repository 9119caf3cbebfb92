"""`benchyard logs`."""

import os
import re

import click

from benchyard.cli.arguments import results_argument
from benchyard.cli.terminal import emit, say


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
    from benchyard.api.defaults import or_only_results
    from benchyard.api.logs import LogChoice, RefusedLink, read_logs

    if results and re.fullmatch("[0-9a-f]{1,16}", results) and not os.path.exists(results):
        ids = (results, *ids)
        results = None
    has_output = False
    last_path = None
    is_mid_line = False
    for piece in read_logs(or_only_results(results), LogChoice(ids, tasks, where, failed, attempt), follow):
        has_output = True
        if isinstance(piece, RefusedLink):
            say(f"{piece.path} is a link that leads out of the run's folder, and is not followed.")
            continue
        if piece.path != last_path:
            if is_mid_line:
                say("")
            say(f"==> {piece.run}: {piece.path} <==")
        emit(piece.data)
        last_path = piece.path
        is_mid_line = not piece.data.endswith(b"\n")
    if not has_output:
        say("None of these runs has any output.")
