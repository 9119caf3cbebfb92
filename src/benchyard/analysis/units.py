"""Numbers in the units that people read."""

import math

_LADDERS = {
    "s": [(3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}
_LADDERS["B/s"] = [(factor, f"{name}/s") for factor, name in _LADDERS["B"]]


def scale(value: float, unit: str | None) -> tuple[float, str]:
    """The divisor and the unit that suit a value. Minutes and hours begin at two."""
    ladder = _LADDERS.get(unit or "")
    if not ladder or not value:
        return 1, unit or ""
    fitting = (step for step in ladder if abs(value) >= step[0] * (2 if step[1] in ("h", "min") else 1))
    return next(fitting, ladder[-1])


def readable(value: float, unit: str | None = None, margin: float | None = None, like: float | None = None) -> str:
    """Such as `12.3 ± 0.4 ms`, with no more digits than the margin warrants. `like` chooses the unit."""
    divisor, name = scale(value if like is None else like, unit)
    value, margin = value / divisor, margin and margin / divisor
    size = max(abs(value), margin or 0)
    if size and not 1e-4 <= size < 1e12:
        return f"{value:.3e}{f' ± {margin:.1e}' if margin else ''} {name}".rstrip()
    places = 3 - math.floor(math.log10(size)) if size else 0
    if margin:
        places = min(places + 2, 1 - math.floor(math.log10(margin)))
    elif value % 1 == 0 and divisor == 1:
        places = 0
    figures = [f"{figure:,.{max(0, places)}f}" for figure in (value, *([margin] if margin else []))]
    return f"{' ± '.join(figures)} {name}".rstrip()


def roughly(seconds: float) -> str:
    """A length of time, to one unit."""
    for length, name in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {name}s"
    return counted(round(max(0, seconds)), "second")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
