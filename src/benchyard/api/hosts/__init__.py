"""Work on hosts outside a campaign: `reserve`, `check`, `exec`, `put` and `get`."""
