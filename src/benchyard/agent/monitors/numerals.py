"""Reading a number in what a program has printed."""

from __future__ import annotations

import math
import re

NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# Not `1,234`, which may be a thousand.
_DECIMAL_COMMA = re.compile(r"[-+]?(?:0,[0-9]+|[0-9]{4,},[0-9]+|[0-9]+,(?:[0-9]{1,2}|[0-9]{4,}))")
# Digits that a comma or another mark may join into one number. `1.5,2.5` and `1,2,3` are lists.
_JOINED = re.compile(
    r"(?<![\w.,])(?:(?<!-)-)?(?:[0-9]+,[0-9]+|[0-9]{1,3}(?:[.,'\u00a0\u202f][0-9]{3})+(?:[.,][0-9]+)?"
    r"|[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)(?![.,]?[0-9])"
)


def number(text: object) -> float | None:
    """The number that is all of the text. None for the many ways in which tools say that they have no reading."""
    if not NUMBER.fullmatch(str(text).strip()):
        return None
    value = float(str(text))
    return value if math.isfinite(value) else None


def number_with_any_decimal_mark(text: str) -> float | None:
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    return number(text)


def longer_number(match: re.Match[str], group: int) -> str | None:
    """The number inside which a pattern begins or ends with this group, if there is one."""
    start, end = match.span(group)
    for whole in _JOINED.finditer(match.string):
        begins_inside = start == match.start() and whole.start() < start < whole.end()
        ends_inside = end == match.end() and whole.start() < end < whole.end()
        if begins_inside or ends_inside:
            return whole[0]
    return None
