"""`plan --forecast`."""

import re
from collections.abc import Sequence

from benchyard.analysis.export.formats import to_json
from benchyard.api.launch import Launch
from benchyard.cli.terminal import emit, say, table, width
from benchyard.errors import InputError, Place, shorten
from benchyard.model.plan import RESULTS_MARKER
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState
from benchyard.text.units import counted, rounded
from benchyard.traces.forecast.schedule import MAX_HOSTS, Forecast, TimeEstimate

_MOST_COUNTS = 20


def host_counts(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if len(words) > _MOST_COUNTS or not all(re.fullmatch("[1-9][0-9]{0,5}", w) and int(w) <= MAX_HOSTS for w in words):
        advice = f"Give up to {_MOST_COUNTS}, each from 1 to {MAX_HOSTS}, as in 4 or 2,4,8."
        raise InputError(f'"{shorten(text)}" is no list of numbers of hosts. {advice}', Place("--forecast"))
    return list(dict.fromkeys(map(int, words)))


def show(counts: Sequence[int], launch: Launch, form: str) -> None:
    journal_state = JournalState()
    earlier = None
    if (launch.path / RESULTS_MARKER).exists():
        folder = Folder(launch.path)
        journal_state = folder.journal_state()[
            0
        ]  # as it stands: --fresh discards results, but they still say how long runs take
        earlier = launch._earlier(folder, journal_state)
    forecast = Forecast(launch.plan, journal_state, earlier, launch.planner.sites, *launch.preview())
    known = forecast.is_possible or not forecast.left
    estimates = [forecast.on(count) for count in counts] if known else []
    if form == "json":
        unknown = [{"hosts": count, "time_s": None, "busy": None, "left_out": None} for count in counts]
        rows = [estimate._asdict() for estimate in estimates] or unknown
        emit(to_json([{**row, "runs": forecast.left, "lower_bound": forecast.is_partial} for row in rows]))
    elif forecast.is_possible:
        emit(_table(estimates, forecast))
    if not forecast.left:
        say("Nothing is left to run.")
    elif not known:
        advice = "Make a few runs first, as with `run --repeat 1` or `run --where`."
        say(f"No forecast: nothing like the {counted(forecast.left, 'run')} to make has been measured yet. {advice}")
    else:
        say("\n".join(["", *forecast.notes()]))
        if any(estimate.left_out for estimate in estimates):
            say("Runs that are left out need more than those hosts have, or need a run that cannot pass.")


def _table(estimates: Sequence[TimeEstimate], forecast: Forecast) -> str:
    skips = any(estimate.left_out for estimate in estimates)
    rows = [
        [
            f"{hosts:,}",
            f"{forecast.left - left_out:,}",
            *[f"{left_out:,}"] * skips,
            "at least " * forecast.is_partial + rounded(time_s, "s"),
            f"{busy:.0%}",
        ]
        for hosts, time_s, busy, left_out in estimates
    ]
    return table(["hosts", "runs", *["left out"] * skips, "time", "slots busy"], rows, 0, width())
