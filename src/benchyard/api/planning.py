"""The work of `benchyard plan`: what a `run` would do. Nothing here writes a file or connects to a host.

Each function imports what it needs, so that counting points stays quick.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from benchyard.api.printout import Printout
from benchyard.api.run_options import RunOptions
from benchyard.api.source import CampaignSource, as_list
from benchyard.errors import InputError, Place, shorten

if TYPE_CHECKING:
    from benchyard.api.launch import Launch
    from benchyard.control.runs import Run
    from benchyard.model.plan import Plan
    from benchyard.store.state import JournalState

_MOST_HOST_COUNTS = 20


def count_points(source: CampaignSource, options: RunOptions) -> int:
    """A search counts as the points that its budget lets it try. One with a duration counts as its whole space."""
    if source.definition.has_search:
        from benchyard.api.searching import count_with_searches

        return count_with_searches(source.planner(options.site, options.set), as_list(options.task), options.where)
    if not options.task and options.where is None:
        return source.planner(options.site, options.set).point_count  # without expanding any
    return len(source.points(options.site, options.task, options.where, options.set))


def points_as_json(source: CampaignSource, options: RunOptions) -> bytes:
    from benchyard.analysis.export.formats import to_json

    return to_json(source.points(options.site, options.task, options.where, options.set))


def points_table(source: CampaignSource, options: RunOptions, fit: int | None) -> Printout:
    from benchyard.api.launch import Launch
    from benchyard.display import plans

    launch = Launch(source, options)
    runs, kept = launch.preview()
    totals = plans.totals_line(launch.plan, runs, kept, launch.path)
    table = plans.points_table(launch.plan, runs, kept, fit)
    notes = ["", totals, *_cost_lines(launch, runs, kept)]
    if launch.searching:
        table = "\n".join(filter(None, [table, *launch.searching.outline()])) + "\n"
        notes = [*(notes if runs else []), *launch.searching.notes_on_unplanned()]
    return Printout(table, notes)


def _cost_lines(launch: "Launch", runs: Sequence["Run"], kept: Sequence["Run"]) -> list[str]:
    sites = launch.planner.sites
    if not any(part.has_scheduler for site in sites.values() for part in site.parts()):
        return []
    from benchyard.display.forecasts import cost_estimate_line
    from benchyard.traces.forecast.cost import estimate_costs

    kept_ids = {run.id for run in kept}
    runs_left = Counter(run.point for run in runs if run.id not in kept_ids)
    return list(map(cost_estimate_line, estimate_costs(launch.plan, *_history(launch), sites, runs_left)))


def _history(launch: "Launch") -> tuple["JournalState", "Plan | None"]:
    """The journal and the last plan as they stand: --fresh discards results, but they still say how long runs take."""
    from benchyard.api.launch import earlier_plan
    from benchyard.model.plan import RESULTS_MARKER
    from benchyard.store.folder import Folder
    from benchyard.store.state import JournalState

    if not (launch.path / RESULTS_MARKER).exists():
        return JournalState(), None
    folder = Folder(launch.path)
    journal_state, _ = folder.journal_state()
    return journal_state, earlier_plan(folder, journal_state)


def scripts(source: CampaignSource, options: RunOptions) -> Iterator[str]:
    """The commands of each point's first run, and then the jobs that would be submitted. A search shows a point."""
    from benchyard.api import submissions
    from benchyard.api.launch import Launch
    from benchyard.control.needs.graph import NeedsGraph
    from benchyard.control.runs import Run
    from benchyard.display import plans

    launch = Launch(source, options)
    runs, kept = launch.preview()
    first_runs = {run.point: run for run in reversed(runs)}
    if launch.searching and not any(launch.plan.tasks[launch.plan.points[index].task].search for index in first_runs):
        for index in NeedsGraph(launch.plan).closure(launch.searching.add_examples()):
            first_runs.setdefault(index, Run(launch.plan.points[index].run_id(1), index, 1))
        runs = list({run.id: run for run in (*first_runs.values(), *runs)}.values())
    for index, run in sorted(first_runs.items()):
        settings = launch.planner.order(index, run.id, run.repeat, 1)
        yield plans.commands_text(launch.plan, launch.plan.points[index], settings)
    for site, command, script in submissions.foreseen(launch, set(runs) - set(kept)):
        yield plans.submission_text(site, command, script)


def forecast(source: CampaignSource, options: RunOptions, hosts: str, form: str, fit: int | None) -> Printout:
    """How long the runs that are left would take, on each of the numbers of `hosts`, such as `2,4,8`."""
    from benchyard.analysis.export.formats import to_json
    from benchyard.api.launch import Launch
    from benchyard.display.forecasts import forecast_notes, forecast_table
    from benchyard.traces.forecast.schedule import MAX_HOSTS, Forecast

    counts = _host_counts(hosts, MAX_HOSTS)
    launch = Launch(source, options)
    journal_state, earlier = _history(launch)
    model = Forecast(launch.plan, journal_state, earlier, launch.planner.sites, *launch.preview())
    if launch.searching:
        launch.searching.refuse(
            "whose next points are not known, so it has no forecast. Its `budget` can be a duration."
        )
    is_known = model.is_possible or not model.left
    estimates = [model.on(count) for count in counts] if is_known else []
    notes = forecast_notes(estimates, model)
    if form == "json":
        unknown = [{"hosts": count, "time_s": None, "busy": None, "left_out": None} for count in counts]
        rows = [estimate._asdict() for estimate in estimates] or unknown
        return Printout(to_json([{**row, "runs": model.left, "lower_bound": model.is_partial} for row in rows]), notes)
    return Printout(forecast_table(estimates, model, fit) if model.is_possible else "", notes)


def _host_counts(text: str, most: int) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    are_counts = all(re.fullmatch("[1-9][0-9]{0,5}", word) and int(word) <= most for word in words)
    if len(words) > _MOST_HOST_COUNTS or not are_counts:
        advice = f"Give up to {_MOST_HOST_COUNTS}, each from 1 to {most}, as in 4 or 2,4,8."
        raise InputError(f'"{shorten(text)}" is no list of numbers of hosts. {advice}', Place("--forecast"))
    return list(dict.fromkeys(map(int, words)))
