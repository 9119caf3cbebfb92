"""How long the runs that are left would take."""

from collections.abc import Sequence

from benchyard.text.terminal_tables import table
from benchyard.text.units import counted, rounded
from benchyard.traces.forecast.schedule import Forecast, TimeEstimate


def forecast_table(estimates: Sequence[TimeEstimate], forecast: Forecast, fit: int | None) -> str:
    qualifier = "at least " if forecast.is_partial else ""
    columns = {
        "hosts": [f"{estimate.hosts:,}" for estimate in estimates],
        "runs": [f"{forecast.left - estimate.left_out:,}" for estimate in estimates],
        "left out": [f"{estimate.left_out:,}" for estimate in estimates],
        "time": [qualifier + rounded(estimate.time_s, "s") for estimate in estimates],
        "slots busy": [f"{estimate.busy:.0%}" for estimate in estimates],
    }
    if not any(estimate.left_out for estimate in estimates):
        del columns["left out"]
    return table(list(columns), list(zip(*columns.values(), strict=True)), 0, fit)


def forecast_notes(estimates: Sequence[TimeEstimate], forecast: Forecast) -> list[str]:
    if not forecast.left:
        return ["Nothing is left to run."]
    if not forecast.is_possible:
        problem = f"nothing like the {counted(forecast.left, 'run')} to make has been measured yet"
        return [f"No forecast: {problem}. Make a few runs first, as with `run --repeat 1` or `run --where`."]
    notes = ["", *forecast.notes()]
    if any(estimate.left_out for estimate in estimates):
        notes.append("Runs that are left out need more than those hosts have, or need a run that cannot pass.")
    return notes
