"""`benchyard replay`."""

from pathlib import Path
from typing import Any

import click

from benchyard.cli import exit_status
from benchyard.cli.arguments import COUNT, Number, cpus_option, gpus_option, tick_option
from benchyard.cli.terminal import emit, say, say_all, width


@click.command()
@click.argument("trace_file", metavar="[TRACE]", required=False, type=click.Path(path_type=Path))
@click.option("--site", metavar="SITE", help="A site with a batch scheduler, by its name or file.")
@click.option("--speedup", type=Number(0.001), default=1, metavar="N", help="Divide all times by this. Default: 1.")
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), metavar="DIR", help="For the logs.")
@click.option("--nodes", type=COUNT, metavar="N", help="The cluster's size. Default: what the scheduler says.")
@gpus_option
@cpus_option
@tick_option
@click.option("--compare", multiple=True, metavar="POLICY,...|DIR", help="Show the gap to a simulation, job by job.")
@click.option("--cancel", is_flag=True, help="Take the replay's jobs out of the queue.")
def replay(**options: Any) -> int:
    """Play a workload trace on a real scheduler, and write the same logs as `simulate`.

    Each job is submitted at its arrival time, and holds its processors or GPUs for its duration. Run the same command
    again to resume. --cancel and --compare also work with only -o.
    """
    from benchyard.api import replaying

    printout, was_interrupted = replaying.replay(replaying.ReplayOptions(**options), width(), notify=say)
    emit(printout.data)
    say_all(printout.messages)
    if was_interrupted:
        return exit_status.INTERRUPTED
    return exit_status.FAILED if printout.has_failed else exit_status.OK
