"""A sweeper's points: made from `params` or checked as they are given, and keyed by the spelling of their values."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from benchyard.campaign import document
from benchyard.campaign.files import Files
from benchyard.campaign.revisions import RevisionReader
from benchyard.campaign.sweep import MAX_POINTS, SweepReader
from benchyard.errors import InputError, Place, shorten
from benchyard.sweeper.state import Key
from benchyard.text import values
from benchyard.text.values import Value

log = logging.getLogger("benchyard")
Point = dict[str, Any]


def _is_flat(entry: object) -> bool:
    """Whether it is a dict that gives each name a single value."""
    if not isinstance(entry, dict):
        return False
    return all(
        isinstance(name, str) and name.isidentifier() and isinstance(value, str | int | float)
        for name, value in entry.items()
    )


def _refuse_hosts(place: Place) -> NoReturn:
    raise InputError("a sweeper has no site to take `hosts` from. List their names as the values.", place)


def expand(params: object) -> Iterator[Point]:
    """The points of `params`, which is written as in a campaign."""
    if isinstance(params, list) and params and all(map(_is_flat, params)):
        yield from map(checked_point, params)  # the same union, 20 times as quick, and of any length
        return
    warnings: list[str] = []
    reader = SweepReader(Files(Path.cwd()).glob, RevisionReader(Path.cwd(), ()), {}, warnings, _refuse_hosts)
    sweep = reader.read(document.from_python(params, "params"))
    sweep.check_size()
    rows = sweep.rows()
    for warning in dict.fromkeys(warnings):
        log.warning(warning.removesuffix(" See `repeat`."))
    for row in rows:
        yield {name: _as_builtin(value) for name, value in zip(sweep.names, row, strict=True) if value is not None}


def _as_builtin(value: Value) -> Value:
    """As Python's own types, unless that would change the spelling."""
    if isinstance(value, tuple):
        return tuple(map(_as_builtin, value))
    if isinstance(value, values.SpelledFloat) and repr(float(value)) == value.text:
        return float(value)
    return str(value) if isinstance(value, values.Flag) else value


def checked_point(given: object) -> Point:
    if not isinstance(given, Mapping) or not all(map(_is_text, given)):
        raise InputError(f"a point is a dict of names and values, not {shorten(repr(given))}.")
    return {name: _checked_value(value, name) for name, value in given.items() if value is not None}


def _checked_value(value: Any, name: str, nested: bool = False) -> Value:
    if hasattr(value, "tolist"):
        value = value.tolist()  # NumPy's arrays and scalars
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, int | float) or _is_text(value):
        return value  # type: ignore[no-any-return]
    if isinstance(value, list | tuple) and not nested:
        return tuple(_checked_value(item, name, nested=True) for item in value)
    raise InputError(f'"{shorten(name)}" cannot be {shorten(ascii(value))}. Use text, a number, or a list of those.')


def _is_text(value: object) -> bool:
    return isinstance(value, str) and document.is_unicode(value)


def key_of(point: Point) -> Key:
    return tuple([(name, values.key(point[name])) for name in sorted(point)])


def by_key(points: Iterable[Point]) -> dict[Key, Point]:
    found: dict[Key, Point] = {}
    repeated = None
    for count, point in enumerate(points):
        if count == MAX_POINTS:
            raise InputError(f"a sweep is limited to {MAX_POINTS:,} points.", Place("points"))
        if found.setdefault(key_of(point), point) is not point:
            repeated = point
    if repeated is not None:
        log.warning(f"points: {label(repeated)} is given more than once, and counts once.")
    return found


def label(point: Mapping[str, Any]) -> str:
    return shorten(values.label(point), 200) or "{}"
