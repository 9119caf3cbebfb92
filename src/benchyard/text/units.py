"""Numbers in the units that people read."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class _UnitStep(NamedTuple):
    """One of the units in which a quantity can be shown."""

    size: float  # in the quantity's own unit
    name: str


class _Scale(NamedTuple):
    """How a number is shown: divided, followed at once by a prefix such as `M`, and then by its unit."""

    divisor: float
    prefix: str
    unit: str


_SECONDS = [
    _UnitStep(3600, "h"),
    _UnitStep(60, "min"),
    _UnitStep(1, "s"),
    _UnitStep(1e-3, "ms"),
    _UnitStep(1e-6, "µs"),
    _UnitStep(1e-9, "ns"),
]
_BYTES = [_UnitStep(1e12, "TB"), _UnitStep(1e9, "GB"), _UnitStep(1e6, "MB"), _UnitStep(1e3, "kB"), _UnitStep(1, "B")]
_PREFIXES = [_UnitStep(1e12, "T"), _UnitStep(1e9, "G"), _UnitStep(1e6, "M"), _UnitStep(1e3, "k"), _UnitStep(1, "")]
# Outside this range, a number is written with an exponent.
_SMALLEST_PLAIN = 1e-4
_LARGEST_PLAIN = 1e15


def _time_steps(unit_s: float) -> list[_UnitStep]:
    """The steps for times that are counted in a unit of so many seconds."""
    return [_UnitStep(float(f"{step.size / unit_s:.3g}"), step.name) for step in _SECONDS]


# For each unit that has larger and smaller ones, the steps from the largest down.
_STEPS = {
    "s": _SECONDS,
    "ms": _time_steps(1e-3),
    "us": _time_steps(1e-6),
    "µs": _time_steps(1e-6),
    "ns": _time_steps(1e-9),
    "B": _BYTES,
    "B/s": [_UnitStep(step.size, f"{step.name}/s") for step in _BYTES],
}


def _fitting_step(value: float, steps: list[_UnitStep]) -> _UnitStep:
    """Minutes and hours begin at two. A value that would be rounded to 1,000 takes the next step."""
    for step in steps:
        begins_at = 2 * step.size if step.name in ("h", "min") else step.size
        if abs(value) * 1.0005 >= begins_at:
            return step
    return steps[-1]


def scaled(unit: str | None, like: float | None) -> tuple[float, str]:
    """What to divide by for values like this one, and the unit that they then have."""
    if like and unit in _STEPS:
        return _fitting_step(like, _STEPS[unit])
    return 1.0, unit or ""


def typical(values: Iterable[float | None], unit: str | None) -> float | None:
    """The value whose unit suits a whole column: the largest, unless the smallest would be lost in it."""
    sizes = [abs(value) for value in values if value]
    if not sizes:
        return None
    step = _fitting_step(max(sizes), _STEPS.get(unit or "", _PREFIXES))
    return max(sizes) if min(sizes) >= step.size / 20 else None


def readable(value: float, unit: str | None = None, like: float | None = None) -> str:
    """Such as `12.30 ms` or `70.83M`, with four digits. `like` chooses the unit.

    A whole number with no smaller or larger unit keeps every digit.
    """
    scale = _scale(unit, like or value, wants_prefix=abs(value) >= 1e6 and value % 1 != 0)
    value /= scale.divisor
    size = abs(value)
    if size and not _SMALLEST_PLAIN <= size < _LARGEST_PLAIN:
        return f"{value:.3e} {scale.unit}".rstrip()
    places = _decimal_places(size, 4) if size else 0
    if value % 1 == 0 and scale.divisor == 1:
        places = 0
    elif scale.divisor != 1 and size >= 0.01:
        places = min(places, 3)  # lines up with the larger values of its column
    return f"{value:,.{places}f}{scale.prefix} {scale.unit}".rstrip()


def with_interval(
    value: float, low: float, high: float, unit: str | None = None, like: float | None = None, *, is_range: bool = False
) -> str:
    """Such as `12.3 ms (11.9 to 13.1)`, with no more digits than the interval warrants. `like` chooses the unit."""
    if low == high:
        return readable(value, unit, like)
    scale = _scale(unit, like or value or max(-low, high), wants_prefix=high - low >= 1e3 and abs(value) >= 1e5)
    figures = [figure / scale.divisor for figure in (value, low, high)]
    sizes = [abs(figure) for figure in figures if figure]
    width = high / scale.divisor - low / scale.divisor
    if sizes and width and _SMALLEST_PLAIN <= max(sizes) < _LARGEST_PLAIN:
        # The width keeps two digits, and so does the smallest figure, so that a time is not rounded to zero.
        places = max(_decimal_places(width, 2), _decimal_places(min(sizes), 2))
        places = min(places, _decimal_places(max(sizes), 6))
        if scale.divisor == 1 and all(figure % 1 == 0 for figure in figures):
            places = 0
        texts = [f"{figure:,.{places}f}{scale.prefix}" for figure in figures]
    else:
        texts = [f"{figure:.3e}" for figure in figures]
    value_text, low_text, high_text = texts
    with_unit = f"{value_text} {scale.unit}".rstrip()
    lead = "range " if is_range else ""
    return f"{with_unit} ({lead}{low_text} to {high_text})"


def _scale(unit: str | None, like: float, wants_prefix: bool) -> _Scale:
    if like and unit in _STEPS:
        step = _fitting_step(like, _STEPS[unit])
        return _Scale(step.size, "", step.name)
    if like and abs(like) < _LARGEST_PLAIN and wants_prefix:
        step = _fitting_step(like, _PREFIXES)
        return _Scale(step.size, step.name, unit or "")
    return _Scale(1.0, "", unit or "")


def _decimal_places(size: float, digits: int) -> int:
    """The decimal places at which a number of this size has so many digits."""
    return max(0, digits - 1 - math.floor(math.log10(size)))


def factor(ratio: float, places: int = 2) -> str:
    """The ratio or its inverse, whichever is above one. From ten on, it has three digits."""
    size = max(ratio, 1 / ratio)
    if size < 10:
        return f"{size:.{places}f}"
    if size < 100:
        return f"{size:.1f}"
    return readable(float(f"{size:.3g}"))


def rounded(value: float, unit: str) -> str:
    """The value to three digits, for what is only known so well."""
    divisor, name = scaled(unit, value)
    three_digits = float(f"{value / divisor:.3g}")
    return f"{three_digits:,g} {name}"


def roughly(seconds: float) -> str:
    """A length of time in one unit, such as `3 hours`."""
    for length_s, name in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * length_s:
            return f"{seconds / length_s:.0f} {name}s"
    return counted(round(max(0, seconds)), "second")


def counted(number: int, noun: str) -> str:
    """Such as `1 run` or `1,200 runs`."""
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"
