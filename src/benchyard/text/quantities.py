"""Durations, sizes, counts and booleans as users write them. Each raises ValueError with advice."""

import re
from collections.abc import Callable

from benchyard.errors import shorten
from benchyard.text.values import Flag, Value, read, spell

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_TERM = re.compile(rf"({_NUMBER}) ?(ms|min|s|m|h|d) ?")
_CLOCK = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,6}):([0-5]?[0-9]):([0-5][0-9](?:\.[0-9]+)?)")
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([KMGT])I?B?|B)")


def clock_s(text: str) -> float | None:
    """The seconds in H:MM:SS or D-H:MM:SS, or None for any other text. The seconds may have a fraction."""
    clock = _CLOCK.fullmatch(text)
    if not clock:
        return None
    days, hours, minutes = (int(part or 0) for part in clock.groups()[:3])
    seconds = float(clock[4]) if "." in clock[4] else int(clock[4])
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def duration(value: Value) -> float:
    """Seconds."""
    text = spell(value).strip().lower()
    if (on_clock_s := clock_s(text)) is not None:
        total = on_clock_s
    elif text and not _TERM.sub("", text):
        total = sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(text))
    else:
        ambiguous = re.fullmatch(r"[0-9.:-]+", text)
        problem = "is ambiguous, since schedulers read it in different units" if ambiguous else "is not a duration"
        raise ValueError(f'"{shorten(text)}" {problem}. Write it like 90s, 1h30m, 2d or 01:30:00.')
    if total <= 0:
        raise ValueError("a duration must be more than zero. Leave the key out for no limit.")
    return total


def size(value: Value) -> int:
    """Bytes. As in the schedulers, G, GB and GiB all mean 1024 cubed."""
    match = _SIZE.fullmatch(spell(value).strip().upper())
    if not match:
        raise ValueError(f'"{shorten(spell(value))}" is not a size. Give it a unit, as in 512M or 4G.')
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))


def count(least: int, most: int = 10_000_000) -> Callable[[Value], int]:
    def convert(value: Value) -> int:
        number = read(value) if isinstance(value, str) else value
        if isinstance(number, bool) or not isinstance(number, int | float) or number % 1 or not least <= number <= most:
            raise ValueError(f'expected a whole number from {least} to {most:,}, not "{shorten(spell(value))}".')
        return int(number)

    return convert


def boolean(value: Value) -> bool:
    truth = read(value) if isinstance(value, str) else value
    if not isinstance(truth, bool | Flag):
        raise ValueError(f'expected true or false, not "{shorten(spell(value))}".')
    return bool(truth)
