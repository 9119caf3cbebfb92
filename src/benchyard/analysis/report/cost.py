"""What the campaign's jobs have cost."""

import time
from typing import Any

from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.wording.costs import doubts, qualified


def section(view: ResultsView, live: bool) -> dict[str, Any] | None:
    """A row for each site that has had jobs, and why any of the figures is in doubt."""
    now = time.time() if live else None
    rows = []
    notes = []
    by_source = view.sources() or {"": view}
    for source, own in by_source.items():
        for cost in own.journal_state.charges.costs(now):
            name = f"{source}, on {cost.site}" if source else cost.site
            rows.append(
                {
                    "site": name,
                    "jobs": f"{cost.jobs:,}",
                    "node-hours": qualified(cost.node_hours),
                    "core-hours": qualified(cost.core_hours),
                    "GPU-hours": "0" if cost.gpu_hours.value == 0 else qualified(cost.gpu_hours),
                }
            )
            notes += [f"{name}: {doubt}" for doubt in doubts(cost)]
    return {"rows": rows, "notes": notes} if rows else None
