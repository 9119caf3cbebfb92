"""The figures of simulations, side by side."""

from collections.abc import Sequence
from typing import Any

from benchyard.text.terminal_tables import table
from benchyard.text.units import counted
from benchyard.traces.cluster import Cluster
from benchyard.traces.model import NOUNS, Trace

_TIMES = {
    "mean_jct_s": "mean JCT",
    "median_jct_s": "median JCT",
    "p95_jct_s": "95th JCT",
    "mean_wait_s": "mean wait",
    "p95_wait_s": "95th wait",
    "makespan_s": "makespan",
}


def simulations_table(rows: Sequence[dict[str, Any]], trace: Trace, cluster: Cluster, fit: int | None) -> str:
    places = 2 if max(row["mean_jct_s"] or 0 for row in rows) < 10_000 else 0
    cells = [
        [
            row["policy"],
            row["placement"],
            *("" if row[key] is None else f"{row[key]:,.{places}f}" for key in _TIMES),
            "" if row["utilization"] is None else f"{row['utilization']:.1%}",
            f"{row['preemptions']:,}",
        ]
        for row in rows
    ]
    size = f"{counted(cluster.capacity, NOUNS[cluster.unit])} in {counted(len(cluster.nodes), 'node')}"
    heading = f"{counted(len(trace.jobs), 'job')} on {size}. Times are in seconds; JCT is from arrival to end.\n"
    return heading + table(["policy", "placement", *_TIMES.values(), "utilisation", "preemptions"], cells, 2, fit)
