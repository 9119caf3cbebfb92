"""One expansion for all the points that differ only in plain words which are inserted into text.

Such points have the same settings but for those words. So one of them is expanded with marks in their place, and the
others fill the marks in, which is several times quicker.
"""

import itertools
import re
import string
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from benchyard.agent.rules.quoting import is_harmless
from benchyard.campaign.sweep import Row
from benchyard.text.values import key

# No word is longer than its mark, so a text that is within our limits with marks is so with words.
_STEM = "benchyard-mark-3f9c1e7a5b2d8046-" * 4
_MARK = re.compile(f"{_STEM}([0-9]{{4}})")
_LONE_FIELD = re.compile(r"\{([0-9]+)!s\}")
ANY_MARK = f"{_STEM}0000"  # stands for a value of which nothing is known


class MarkMattersError(Exception):
    """The points of a group may differ in more than text, by their values in these columns."""

    def __init__(self, columns: Collection[int]) -> None:
        super().__init__()
        self.columns = columns


class PointTemplate(NamedTuple):
    """What a group of points has in common. Its texts are filled in by `str.format`, with a point's row."""

    identity: str  # what the point's digest is made from
    mentions: list[str]  # the words of its commands
    run_settings: int
    needs: tuple[int, ...]
    size: int  # about how many characters are worked out for each point


def column_kinds(rows: Sequence[Row]) -> list[set[type]]:
    """The types of the values in each column."""
    return [set(map(type, map(itemgetter(column), rows))) for column in range(len(rows[0]))]


def is_plain(rows: Sequence[Row], column: int, kinds: set[type]) -> bool:
    """Whether each value is exactly one word, and needs no quoting. `kinds` are their types."""
    if kinds <= {int, float}:
        return True
    words = set(map(str, map(itemgetter(column), rows)))
    short = max(map(len, words)) <= len(_STEM)
    return kinds.isdisjoint((bool, tuple, type(None))) and short and all(map(is_harmless, words))


def alike(rows: Sequence[Row], sites: Sequence[str], plain: Collection[int]) -> Iterable[Sequence[int]]:
    """The positions of the points, in groups that agree on the site and on all but the plain columns."""
    others = [map(key, map(itemgetter(column), rows)) for column in range(len(rows[0])) if column not in plain]
    if not others and sites.count(sites[0]) == len(sites):
        return [range(len(rows))]
    groups: dict[Any, list[int]] = defaultdict(list)
    group_keys = zip(sites, *others, strict=True) if others else sites
    for position, agreed in enumerate(group_keys):
        groups[agreed].append(position)
    return groups.values()


def marked(row: Row, columns: Collection[int]) -> Row:
    return tuple(f"{_STEM}{column:04}" if column in columns else value for column, value in enumerate(row))


def require_unmarked(*texts: str) -> None:
    """For texts on which a point's settings depend, such as the name of a script that is read."""
    for text in texts:
        if is_marked(text):
            raise MarkMattersError({int(column) for column in _MARK.findall(text)})


def is_marked(text: str) -> bool:
    return _STEM in text


def filled(text: str, rows: Iterable[Row]) -> set[str]:
    """What a text with marks comes to for these points."""
    return set(itertools.starmap(form(text, has_marks=True).format, rows))


def fill(text_form: str, rows: Sequence[Row]) -> Iterator[str]:
    """What a text from `form` comes to for each of these points."""
    if len(rows) == 1:
        return itertools.starmap(text_form.format, rows)
    # `join` is quicker than `format`, which parses the text again for each point.
    literals = [""]
    columns = []
    for literal, column, _, _ in string.Formatter().parse(text_form):
        literals[-1] += literal
        if column:
            columns.append(int(column))
            literals.append("")
    copies = {}
    for position, count in Counter(columns).items():
        spellings = map(format, map(itemgetter(position), rows))  # as `str`, but quicker
        copies[position] = list(itertools.tee(spellings, count))
    pieces: list[Iterator[str]] = [itertools.repeat(literals[0], len(rows))]
    for position, literal in zip(columns, literals[1:], strict=True):
        pieces += [copies[position].pop(), itertools.repeat(literal, len(rows))]
    return map("".join, zip(*pieces, strict=True))


def lone_column(text_form: str) -> int | None:
    """The column of the parameter, if a text from `form` is nothing but that."""
    field = _LONE_FIELD.fullmatch(text_form)
    return int(field[1]) if field else None


def form(text: str, has_marks: bool) -> str:
    """The text as `str.format` takes it."""
    text = text.replace("{", "{{").replace("}", "}}")
    return _MARK.sub(lambda mark: f"{{{int(mark[1])}!s}}", text) if has_marks else text
