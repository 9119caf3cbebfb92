"""How long the runs that are left would take, and what they would cost."""

from collections.abc import Sequence

from benchyard.analysis.wording.costs import figure
from benchyard.text.terminal_tables import table
from benchyard.text.units import counted, rounded
from benchyard.traces.forecast.cost import CostEstimate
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


def cost_estimate_line(estimate: CostEstimate) -> str:
    site = estimate.site
    unmeasured = estimate.unmeasured_runs
    if site.members:
        return f"No estimate of the cost on {site.name}: it is a pool, and any of its sites may get the runs."
    if not estimate.runs:
        problem = f"nothing like its {counted(unmeasured.total(), 'run')} has finished yet"
        return f"No estimate of the cost on {site.name}: {problem}. Make a few first, as with `run --repeat 1`."
    qualifier = "at least" if unmeasured else "about"
    amounts = [f"{figure(estimate.node_hours)} node-hours"]
    if estimate.core_hours is not None:
        amounts.append(f"{figure(estimate.core_hours)} core-hours")
    if estimate.gpu_hours:
        amounts.append(f"{figure(estimate.gpu_hours)} GPU-hours")
    runs = counted(estimate.runs + unmeasured.total(), "run")
    sentences = [f"The {runs} to make on {site.name} should cost {qualifier} {', '.join(amounts)}."]
    if unmeasured:
        tasks = ", ".join(f'"{task}"' for task in unmeasured)
        sentences.append(f"That leaves out {counted(unmeasured.total(), 'run')} of {tasks}, as none has finished yet.")
    if site.packed:
        sentences.append("Idle time in jobs comes on top.")
    left = estimate.node_hours_left
    if left is not None:
        outcome = ", so `run` would stop early" if estimate.node_hours > left else ""
        sentences.append(f"`max_node_hours` leaves {figure(left)}{outcome}.")
    return " ".join(sentences)
