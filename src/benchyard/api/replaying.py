"""The work of `benchyard replay`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchyard.api import sites
from benchyard.api.output_files import write_output
from benchyard.api.printout import Printout
from benchyard.api.workloads import Notify, protect_inputs, read_trace
from benchyard.display import replays
from benchyard.errors import InputError, Place
from benchyard.traces.replay import gap, session
from benchyard.traces.replay.folder import open_replay
from benchyard.traces.replay.journal import NAME as JOURNAL_NAME
from benchyard.traces.replay.result import ReplayResult
from benchyard.traces.replay.settings import ReplaySettings, check_site


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    """The options of `benchyard replay`. With no trace, it only compares or cancels what is in `output`."""

    trace_file: Path | None
    site: str | None
    speedup: float
    output: Path
    nodes: int | None
    gpus_per_node: int | None
    cpus_per_node: int | None
    tick: float | None
    compare: Sequence[str]
    cancel: bool


def replay(options: ReplayOptions, fit: int | None, notify: Notify) -> tuple[Printout, bool]:
    """What to show, and whether the user interrupted the replay."""
    output = options.output
    names = gap.names(options.compare)
    if any(Path(name).resolve() in (output.resolve(), output.resolve() / "job.csv") for name in names):
        raise InputError("that is the replay itself. Keep a simulation in a folder of its own.", Place("--compare"))
    settings = None
    predictions = []
    if options.trace_file and not options.cancel:
        settings = _settings(options.trace_file, options, notify)
        predictions = [gap.Prediction(name, settings.trace.jobs) for name in names]  # checked before anything runs
    table = ""
    messages = []
    with open_replay(output, create=bool(settings), take_over=options.cancel) as journal:
        was_finished = journal.is_finished
        if settings:
            session.play(journal, settings)
        elif options.cancel:
            session.cancel(journal)
        if not journal.begun or journal.clock:
            raise InputError(f"the replay in {output} is unfinished. Resume it with its TRACE and --site, or --cancel.")
        result = ReplayResult(journal)
        result.write(options.tick)
        if not was_finished:
            (output / gap.NAME).unlink(missing_ok=True)
        if options.compare:
            predictions = predictions or [gap.Prediction(name, journal.begun.jobs) for name in names]
            table = _compare(result, predictions, output, fit)
            if not table:
                messages.append("No job has finished, so there is nothing to compare.")
    messages += replays.closing_lines(result, output, journal.is_finished)
    has_failed = not options.cancel and any(status != "done" for status in result.statuses.values())
    return Printout(table, messages, has_failed), bool(settings) and not journal.is_finished


def _settings(file: Path, options: ReplayOptions, notify: Notify) -> ReplaySettings:
    if options.site is None:
        raise InputError("name the site, with a batch scheduler, to play the trace on.", Place("--site"))
    protect_inputs([file], [options.output], JOURNAL_NAME, gap.NAME)
    site = sites.only(sites.choose(options.site), options.site, f"--site {options.site}:")
    check_site(site)
    only_cpus = bool(options.cpus_per_node) and not options.gpus_per_node
    return ReplaySettings(
        read_trace(file, only_cpus, notify),
        site,
        speedup=options.speedup,
        nodes=options.nodes,
        gpus_per_node=options.gpus_per_node,
        cpus_per_node=options.cpus_per_node,
    )


def _compare(result: ReplayResult, predictions: Sequence[gap.Prediction], output: Path, fit: int | None) -> str:
    """Write each job's gap, and return the table of their figures. It is empty if no job has finished."""
    compared = [(prediction.name, prediction.pairs(result)) for prediction in predictions]
    write_output(gap.to_csv(compared), str(output / gap.NAME))
    rows = [gap.figures(name, pairs) for name, pairs in compared if pairs]
    return replays.gaps_table(rows, fit) if rows else ""
