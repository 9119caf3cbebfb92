"""`replay`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchyard.cli.arguments import COUNT, Number, deliver, tick_option
from benchyard.cli.terminal import emit, say, table, width
from benchyard.cli.workloads import cpus_option, gpus_option, protect, read_trace
from benchyard.errors import InputError, Place

if TYPE_CHECKING:
    from benchyard.traces.replay.gap import Prediction
    from benchyard.traces.replay.result import ReplayResult
    from benchyard.traces.replay.session import ReplaySettings


@click.command()
@click.argument("trace_file", metavar="[TRACE]", required=False, type=click.Path(path_type=Path))
@click.option("--site", metavar="SITE", help="A Slurm, OAR or LSF site, by its name or file.")
@click.option("--speedup", type=Number(0.001), default=1, metavar="N", help="Divide all times by this. Default: 1.")
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), metavar="DIR", help="For the logs.")
@click.option("--nodes", type=COUNT, metavar="N", help="The cluster's size. Default: what the scheduler says.")
@gpus_option
@cpus_option
@tick_option
@click.option("--compare", multiple=True, metavar="POLICY,...|DIR", help="Show the gap to a simulation, job by job.")
@click.option("--cancel", is_flag=True, help="Take the replay's jobs out of the queue.")
def replay(
    trace_file: Path | None, output: Path, tick: float | None, compare: tuple[str, ...], cancel: bool, **options: Any
) -> int:
    """Play a workload trace on a real scheduler, and write the same logs as `simulate`.

    Each job is submitted at its arrival time, and holds its processors or GPUs for its duration. Run the same command
    again to resume. --cancel and --compare also work with only -o.
    """
    from benchyard.traces.replay import gap, session
    from benchyard.traces.replay.result import ReplayResult

    names = gap.names(compare)
    if any(Path(name).resolve() in (output.resolve(), output.resolve() / "job.csv") for name in names):
        raise InputError("that is the replay itself. Keep a simulation in a folder of its own.", Place("--compare"))
    settings = _settings(trace_file, output, **options) if trace_file and not cancel else None
    predictions = [gap.Prediction(name, settings.trace.jobs) for name in names] if settings else []
    with session.opened(output, create=bool(settings), take_over=cancel) as journal:
        was_finished = journal.is_finished
        if settings:
            session.play(journal, settings)
        elif cancel:
            session.cancel(journal)
        if not journal.begun or journal.clock:
            raise InputError(f"the replay in {output} is unfinished. Resume it with its TRACE and --site, or --cancel.")
        outcome = ReplayResult(journal)
        outcome.write(tick)
        if not was_finished:
            (output / gap.NAME).unlink(missing_ok=True)
        if compare:
            _compare(outcome, predictions or [gap.Prediction(name, journal.begun.jobs) for name in names], output)
    _close(outcome, output, journal.is_finished)
    if cancel:
        return 0
    return (
        130 if settings and not journal.is_finished else int(any(each != "done" for each in outcome.statuses.values()))
    )


def _settings(file: Path, output: Path, site: str | None, **options: Any) -> "ReplaySettings":
    from benchyard.api import sites
    from benchyard.traces.replay import gap, journal, session

    if site is None:
        raise InputError("name the Slurm, OAR or LSF site to play the trace on.", Place("--site"))
    protect([file], [output], journal.NAME, gap.NAME)
    chosen = sites.only(sites.choose(site), site, f"--site {site}:")
    session.check_site(chosen)
    trace = read_trace(file, only_cpus=options["cpus_per_node"] and not options["gpus_per_node"])
    return session.ReplaySettings(trace, chosen, **options)


def _compare(outcome: "ReplayResult", predictions: Sequence["Prediction"], output: Path) -> None:
    from benchyard.traces.replay import gap

    compared = [(prediction.name, prediction.pairs(outcome)) for prediction in predictions]
    deliver(gap.to_csv(compared), str(output / gap.NAME))
    rows = [gap.figures(name, pairs) for name, pairs in compared if pairs]
    if not rows:
        say("No job has finished, so there is nothing to compare.")
        return
    cells = [
        [
            row["against"],
            f"{row['jobs']:,}",
            *(_beside(row[key], row[f"simulated_{key}"]) for key in ("mean_jct_s", "makespan_s")),
            *(f"{row[f'{figure}_gap_s']:,.1f}" for figure in ("median", "mean", "max")),
        ]
        for row in rows
    ]
    emit("The replay against each simulation, in seconds of the trace. A job's gap is between its two ends.\n")
    emit(table(["against", "jobs", "mean JCT", "makespan", "median gap", "mean gap", "largest gap"], cells, 1, width()))


def _beside(real: float, simulated: float) -> str:
    return f"{real:,.1f} against {simulated:,.1f}" + (f" ({real / simulated - 1:+.1%})" if simulated else "")


def _close(outcome: "ReplayResult", output: Path, finished: bool) -> None:
    import statistics

    counts = Counter(outcome.statuses.values())
    counts["not submitted"] = len(outcome.begun.jobs) - len(outcome.jobs)
    totals = ", ".join(f"{count:,} {status}" for status, count in counts.most_common() if count) or "none"
    say(f"{'Jobs' if finished else 'Stopped, with nothing left in the queue. Jobs'}: {totals}.")
    if outcome.begun.unit == "gpu" and set(outcome.statuses.values()) == {"refused"}:
        say("If the nodes have no GPUs, replay with --nodes and --cpus-per-node, into another folder.")
    if lags := [(each.arrived_s - each.job.submit_s) / outcome.begun.speedup for each in outcome.jobs]:
        say(f"Submission lag, in real seconds: median {statistics.median(lags):.2f}, largest {max(lags):.2f}.")
    say(f"The logs are in {output}." + " Run the replay's command again to go on." * (not finished))
