"""Numbers in the units that people read."""

import math
from collections.abc import Iterable

_LADDERS = {
    "s": [(3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}
_LADDERS["B/s"] = [(factor, f"{name}/s") for factor, name in _LADDERS["B"]]
for _name, _size in {"ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}.items():
    _LADDERS[_name] = [(float(f"{factor / _size:.3g}"), name) for factor, name in _LADDERS["s"]]
_PREFIXES = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")]


def _step(value: float, ladder: list[tuple[float, str]]) -> tuple[float, str]:
    """Minutes and hours begin at two. A value that would be rounded to 1,000 takes the next step."""
    fitting = (step for step in ladder if abs(value) * 1.0005 >= step[0] * (2 if step[1] in ("h", "min") else 1))
    return next(fitting, ladder[-1])


def scaled(unit: str | None, like: float | None) -> tuple[float, str]:
    """What to divide by for values like this one, and the unit that they then have."""
    return _step(like, _LADDERS[unit]) if like and unit in _LADDERS else (1.0, unit or "")


def typical(values: Iterable[float | None], unit: str | None) -> float | None:
    """The value whose unit suits a whole column: the largest, unless the smallest would be lost in it."""
    sizes = [abs(value) for value in values if value]
    ladder = _LADDERS.get(unit or "", _PREFIXES)
    return max(sizes) if sizes and min(sizes) >= _step(max(sizes), ladder)[0] / 20 else None


def readable(value: float, unit: str | None = None, like: float | None = None) -> str:
    """Such as `12.30 ms` or `70.83M`, with four digits. `like` chooses the unit.

    A whole number with no smaller or larger unit keeps every digit.
    """
    divisor, prefix, name = _scale(unit, like or value, is_long=abs(value) >= 1e6 and value % 1 != 0)
    value /= divisor
    size = abs(value)
    if size and not 1e-4 <= size < 1e15:
        return f"{value:.3e} {name}".rstrip()
    places = _places(size, 4) if size else 0
    if value % 1 == 0 and divisor == 1:
        places = 0
    elif divisor != 1 and size >= 0.01:
        places = min(places, 3)  # lines up with the larger values of its column
    return f"{value:,.{places}f}{prefix} {name}".rstrip()


def with_interval(
    value: float, low: float, high: float, unit: str | None = None, like: float | None = None, *, is_range: bool = False
) -> str:
    """Such as `12.3 ms (11.9 to 13.1)`, with no more digits than the interval warrants. `like` chooses the unit."""
    if low == high:
        return readable(value, unit, like)
    is_long = high - low >= 1e3 and abs(value) >= 1e5
    divisor, prefix, name = _scale(unit, like or value or max(-low, high), is_long)
    figures = [figure / divisor for figure in (value, low, high)]
    sizes = [abs(figure) for figure in figures if figure]
    width = high / divisor - low / divisor
    if not (sizes and width and 1e-4 <= max(sizes) < 1e15):
        texts = [f"{figure:.3e}" for figure in figures]
    else:
        # The smallest figure keeps two digits, so that a time is not rounded to zero.
        places = min(max(_places(width, 2), _places(min(sizes), 2)), _places(max(sizes), 6))
        if divisor == 1 and all(figure % 1 == 0 for figure in figures):
            places = 0
        texts = [f"{figure:,.{places}f}{prefix}" for figure in figures]
    middle = f"{texts[0]} {name}".rstrip()
    return f"{middle} ({'range ' if is_range else ''}{texts[1]} to {texts[2]})"


def _scale(unit: str | None, like: float, is_long: bool) -> tuple[float, str, str]:
    """What to divide by, the prefix that then follows the number, and the unit."""
    if like and unit in _LADDERS:
        divisor, name = _step(like, _LADDERS[unit])
        return divisor, "", name
    if like and abs(like) < 1e15 and is_long:
        divisor, prefix = _step(like, _PREFIXES)
        return divisor, prefix, unit or ""
    return 1.0, "", unit or ""


def _places(size: float, digits: int) -> int:
    """The decimal places at which a number of this size has so many digits."""
    return max(0, digits - 1 - math.floor(math.log10(size)))


def rounded(value: float, unit: str) -> str:
    """To three digits, for what is only known so well."""
    divisor, name = scaled(unit, value)
    return f"{float(f'{value / divisor:.3g}'):,g} {name}"


def roughly(seconds: float) -> str:
    """A length of time, to one unit."""
    for length, name in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {name}s"
    return counted(round(max(0, seconds)), "second")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def factor(ratio: float, digits: int = 2) -> str:
    """The ratio or its inverse, whichever is above one."""
    size = max(ratio, 1 / ratio)
    return f"{size:.{digits}f}" if size < 10 else f"{size:.1f}" if size < 100 else readable(float(f"{size:.3g}"))
