"""The values that a metric's `take` may have."""

import re

NAMED = ("last", "first", "all", "sum", "mean", "median", "min", "max")
PERCENTILE = r"[pP][0-9]{1,2}(\.[0-9]{1,6})?"


def percent_of(take: str) -> float | None:
    """50 for `median`, and 99.9 for `p99.9`. None for a `take` that is no percentile."""
    if take == "median":
        return 50
    return float(take[1:]) if re.fullmatch(PERCENTILE, take) else None
