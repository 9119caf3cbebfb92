"""How a replay ended, and how far simulations are from it."""

import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchyard.text.terminal_tables import table
from benchyard.traces.replay.result import ReplayResult


def gaps_table(rows: Sequence[dict[str, Any]], fit: int | None) -> str:
    """A row for each simulation."""
    cells = [
        [
            row["against"],
            f"{row['jobs']:,}",
            *(_beside(row[key], row[f"simulated_{key}"]) for key in ("mean_jct_s", "makespan_s")),
            *(f"{row[f'{figure}_gap_s']:,.1f}" for figure in ("median", "mean", "max")),
        ]
        for row in rows
    ]
    heading = "The replay against each simulation, in seconds of the trace. A job's gap is between its two ends.\n"
    header = ["against", "jobs", "mean JCT", "makespan", "median gap", "mean gap", "largest gap"]
    return heading + table(header, cells, 1, fit)


def _beside(real: float, simulated: float) -> str:
    return f"{real:,.1f} against {simulated:,.1f}" + (f" ({real / simulated - 1:+.1%})" if simulated else "")


def closing_lines(result: ReplayResult, folder: Path, is_finished: bool) -> list[str]:
    counts = Counter(result.statuses.values())
    counts["not submitted"] = len(result.begun.jobs) - len(result.jobs)
    totals = ", ".join(f"{count:,} {status}" for status, count in counts.most_common() if count) or "none"
    lines = [f"Jobs: {totals}." if is_finished else f"Stopped, with nothing left in the queue. Jobs: {totals}."]
    if result.begun.unit == "gpu" and set(result.statuses.values()) == {"refused"}:
        lines.append("If the nodes have no GPUs, replay with --nodes and --cpus-per-node, into another folder.")
    if lags := [(observed.arrived_s - observed.job.submit_s) / result.begun.speedup for observed in result.jobs]:
        lines.append(f"Submission lag, in real seconds: median {statistics.median(lags):.2f}, largest {max(lags):.2f}.")
    advice = "" if is_finished else " Run the replay's command again to go on."
    return [*lines, f"The logs are in {folder}.{advice}"]
