"""How a campaign that is started by another campaign's run learns of that: through a variable that the agent sets."""

from __future__ import annotations

import os

CAMPAIGNS_VARIABLE = "BENCHYARD_CAMPAIGNS"


def enclosing_campaigns() -> list[str]:
    """For a controller: the keys of the campaigns whose runs started it."""
    return os.environ.get(CAMPAIGNS_VARIABLE, "").split()
