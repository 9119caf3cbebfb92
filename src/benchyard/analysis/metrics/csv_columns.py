"""Reading named columns of a CSV file that a run left."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchyard.analysis.reading import text_blocks
from benchyard.analysis.reading.numerals import MissingError, UnreadableError
from benchyard.errors import InputError, Place, shorten
from benchyard.text import tables
from benchyard.text.printable import printable
from benchyard.text.tables import UNIT

_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?", re.IGNORECASE)
_ROWS_SAMPLED = 1000


class Cell(NamedTuple):
    text: str
    place: Place


def cells(path: text_blocks.Readable, names: Sequence[str], with_totals: bool) -> Iterator[list[Cell]]:
    """For each row that fills all these columns, their cells. A row of totals may be left out, if others precede it."""
    with _as_unreadable():
        header = _header(path, names)
        if header is None:
            return
        named = max(at for at, title in enumerate(header.titles, 1) if title)
        is_first = True
        for place, row in tables.read_rows(_lines(path), header):
            if not with_totals and not is_first and _TOTAL.fullmatch(next(filter(None, row))):
                continue
            # A short row may have been cut, and a long one split at a decimal comma.
            if len(row) < named or any(row[len(header.titles) :]):
                raise UnreadableError(f"{place}: the header has {len(header.titles)} cells, but this row {len(row)}")
            wanted = [Cell(row[header.found[name]], place) for name in names]
            if is_first and _is_units(row, wanted[0].text):
                continue
            if all(cell.text for cell in wanted):
                is_first = False
                yield wanted


def as_prose(path: text_blocks.Readable, names: Sequence[str]) -> str:
    """The cells of the first rows, as a text in which to look for numbers that show the decimal mark.

    In such a text, `3,4` counts only with a unit. Each cell is given one, unless commas also separate the cells.
    """
    with _as_unreadable():
        header = _header(path, names)
        if header is None:
            return ""
        rows = itertools.islice(tables.read_rows(_lines(path), header), _ROWS_SAMPLED)
        found = [cell for _, row in rows for cell in row]
    return "\n".join(cell if header.separator == "," and "," in cell else f"{cell} %" for cell in found)


def _header(path: text_blocks.Readable, names: Sequence[str]) -> tables.Header | None:
    header = tables.find_header(_lines(path), path.name, dict.fromkeys(names, ()))
    for name in names:
        if header and name not in header.found:
            titles = shorten(printable(", ".join(header.titles)), 200)
            raise MissingError(f'{header.place}: the header has no column "{name}": {titles}')
    return header


def _is_units(row: list[str], cell: str) -> bool:
    has_digit = any(character.isdigit() for character in "".join(row))
    return not has_digit and (cell == "-" or bool(UNIT.fullmatch(cell)))


def _lines(path: text_blocks.Readable) -> Iterator[str]:
    for block in text_blocks.blocks(path):
        yield from io.StringIO(block)


@contextlib.contextmanager
def _as_unreadable() -> Iterator[None]:
    """A fault in a run's file fails that run. It is no mistake in the campaign."""
    try:
        yield
    except InputError as error:
        raise UnreadableError(str(error).rstrip(".")) from None
