"""A number with a unit as users write it, such as `2.5 ms` or `10 GB/s`, converted to the unit of a metric."""

import math
import re
from typing import NamedTuple

from benchyard.errors import shorten

_MEASURE = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?) ?((?:[^\W\d]|[%°])\S*)?")
_LONGEST_TEXT = 100
# Both the micro sign and the Greek letter are in use.
_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600}
_PREFIXES = {
    "": 1,
    "k": 1e3,
    "K": 1e3,
    "M": 1e6,
    "G": 1e9,
    "T": 1e12,
    "P": 1e15,
    "Ki": 2**10,
    "Mi": 2**20,
    "Gi": 2**30,
    "Ti": 2**40,
    "Pi": 2**50,
}
_PREFIXED = re.compile(r"([KMGTP]i|[kKMGTP]|)(B|B/s|bit|bit/s|b/s|bps|FLOPS|FLOP/s|flop/s|op/s|ops/s|IOPS|Hz|W|J)")


class Measure(NamedTuple):
    """A number, and the unit that was written after it."""

    number: float
    unit: str | None


class _Size(NamedTuple):
    """A unit, as a multiple of one that has no prefix."""

    factor: float
    base: str


def read_measure(text: str) -> Measure:
    """Raises ValueError with advice."""
    match = _MEASURE.fullmatch(text.strip()) if len(text) <= _LONGEST_TEXT else None
    if not match or not math.isfinite(float(match[1])):
        raise ValueError(f'"{shorten(text)}" is not a number. Write it like 2.5, or with a unit, like 2.5 ms.')
    return Measure(float(match[1]), match[2])


def converted(measure: Measure, unit: str | None) -> float | None:
    """The number in this unit, which a bare number has already. None if the two units do not convert."""
    if measure.unit is None or measure.unit == unit:
        return measure.number
    given = _size(measure.unit)
    wanted = _size(unit or "")
    if given.base != wanted.base:
        return None
    # Rounded, so that 3 ms is exactly the 0.003 s that a program prints.
    number = float(f"{measure.number * given.factor / wanted.factor:.14g}")
    return number if math.isfinite(number) else None


def _size(unit: str) -> _Size:
    if unit in _SECONDS:
        return _Size(_SECONDS[unit], "s")
    if match := _PREFIXED.fullmatch(unit):
        return _Size(_PREFIXES[match[1]], match[2])
    return _Size(1, unit)
