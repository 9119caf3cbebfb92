"""What the campaign's jobs have cost."""

import time
from typing import Any

from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.wording.costs import doubts, qualified


def section(view: ResultsView, live: bool) -> dict[str, Any] | None:
    """A row for each site that has had jobs, and why any of the figures is in doubt."""
    costs = view.journal_state.charges.costs(time.time() if live else None)
    if not costs:
        return None
    rows = [
        {
            "site": cost.site,
            "jobs": f"{cost.jobs:,}",
            "node-hours": qualified(cost.node_hours),
            "core-hours": qualified(cost.core_hours),
            "GPU-hours": qualified(cost.gpu_hours) if cost.gpu_hours.value != 0 else "0",
        }
        for cost in costs
    ]
    return {"rows": rows, "notes": [f"{cost.site}: {doubt}" for cost in costs for doubt in doubts(cost)]}
