"""One expansion for all the points that differ only in plain words which are inserted into text.

Such points have the same settings but for those words. So one of them is expanded with marks in their place, and the
others fill the marks in, which is ten times quicker.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from benchyard.agent.quoting import is_harmless
from benchyard.campaign.sweep import Row
from benchyard.language.values import Value, key

# No word is longer than its mark, so a text that is within our limits with marks is so with words.
_STEM = "benchyard-mark-3f9c1e7a5b2d8046-" * 3
_MARK = re.compile(f"{_STEM}([0-9]{{4}})")


class Stencil(NamedTuple):
    """`identity` and the `mentions` are for `str.format`, with a point's plain words."""

    identity: str
    mentions: list[str]
    policy: int
    needs: tuple[int, ...]


def split(
    rows: Sequence[Row], names: Sequence[str], inserted: Collection[str]
) -> tuple[list[int], list[Iterable[Any]], Iterable[tuple[str, ...]]]:
    """The columns that hold plain words; the keys of the values in each other column; and each row's plain words."""
    plain, keys = {}, list[Iterable[Any]]()
    for at, name in enumerate(names):
        column = [row[at] for row in rows]
        if name in inserted and (words := _plain_words(column)):
            plain[at] = words
        else:
            keys.append(map(key, column))
    return list(plain), keys, zip(*plain.values(), strict=True) if plain else [()] * len(rows)


def _plain_words(column: Sequence[Value]) -> list[str] | None:
    """A parameter's spellings, unless any of them needs quoting or is more or less than one word."""
    if not {bool, tuple, type(None)}.isdisjoint(map(type, column)):
        return None
    words = list(map(str, column))
    return words if all(words) and max(map(len, words)) <= len(_STEM) and is_harmless("".join(words)) else None


def marked(row: Row, columns: Iterable[int]) -> Row:
    marks = {column: f"{_STEM}{number:04}" for number, column in enumerate(columns)}
    return tuple(marks.get(column, value) for column, value in enumerate(row))


def form(text: str, columns: Collection[int]) -> str:
    """From a text that has the marks of these columns to one for `str.format`."""
    text = text.replace("{", "{{").replace("}", "}}")
    return _MARK.sub(lambda mark: f"{{{int(mark[1])}}}", text) if columns else text
