"""One expansion for all the points that differ only in plain words which are inserted into text.

Such points have the same settings but for those words. So one of them is expanded with marks in their place, and the
others fill the marks in, which is several times quicker.
"""

import itertools
import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from benchyard.agent.rules.quoting import is_harmless
from benchyard.campaign.sweep import Row
from benchyard.model.plan import digest, digests_of
from benchyard.text.values import key

# No word is longer than its mark, so a text that is within our limits with marks is so with words.
_STEM = "benchyard-mark-3f9c1e7a5b2d8046-" * 4
_MARK = re.compile(f"{_STEM}([0-9]{{4}})")
_LONE_FIELD = re.compile(r"\{([0-9]+)!s\}")
_BATCH = 500  # points that are hashed together. So many stay in the processor's cache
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
    return [{type(row[column]) for row in rows} for column in range(len(rows[0]))]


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
    return set(fill(form(text, has_marks=True), rows))


class _Form:
    """A text from `form`, ready to be filled in for many points. `join` does that quicker than `str.format`."""

    def __init__(self, text_form: str) -> None:
        # Each column's value goes between two literals.
        self._literals = [b""]
        self._columns: list[int] = []
        for literal, column, _, _ in string.Formatter().parse(text_form):
            self._literals[-1] += literal.encode()
            if column:
                self._columns.append(int(column))
                self._literals.append(b"")

    def fill(self, rows: Sequence[Row], kinds: list[set[type]]) -> Iterator[bytes]:
        """What it comes to for each of these points. `kinds` has the types in each column."""
        spellings = {column: _spellings(rows, column, kinds[column]) for column in set(self._columns)}
        pieces: list[Iterable[bytes]] = [itertools.repeat(self._literals[0], len(rows))]
        for column, literal in zip(self._columns, self._literals[1:], strict=True):
            pieces += [spellings[column], itertools.repeat(literal, len(rows))]
        return map(b"".join, zip(*pieces, strict=True))


def _spellings(rows: Sequence[Row], column: int, kinds: set[type]) -> list[bytes]:
    found = [row[column] for row in rows]
    if kinds == {int}:
        return msgspec.json.encode(found)[1:-1].split(b",")  # the same, in half the time
    return [str(value).encode() for value in found]


def digests(identity: str, rows: Sequence[Row], kinds: list[set[type]]) -> list[str]:
    """The digest of a template's identity for each of these points."""
    if len(rows) == 1:
        return [digest(identity.format(*rows[0]).encode())]
    identity_form = _Form(identity)
    found: list[str] = []
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        found += digests_of(identity_form.fill(batch, kinds), len(batch))
    return found


def fill(text_form: str, rows: Iterable[Row]) -> Iterator[str]:
    """What a text from `form` comes to for each of these points."""
    return itertools.starmap(text_form.format, rows)


def lone_column(text_form: str) -> int | None:
    """The column of the parameter, if a text from `form` is nothing but that."""
    field = _LONE_FIELD.fullmatch(text_form)
    return int(field[1]) if field else None


def form(text: str, has_marks: bool) -> str:
    """The text as `str.format` takes it."""
    text = text.replace("{", "{{").replace("}", "}}")
    return _MARK.sub(lambda mark: f"{{{int(mark[1])}!s}}", text) if has_marks else text
