"""Finding the cells of a metric's `column`, in a CSV file that a run left."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchyard.analysis.reading import text_blocks
from benchyard.analysis.reading.numerals import MissingError, UnreadableError
from benchyard.analysis.reading.text_blocks import Readable
from benchyard.errors import InputError, Place, shorten
from benchyard.model.plan import Metric
from benchyard.text import tables
from benchyard.text.printable import printable
from benchyard.text.tables import UNIT

_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?", re.IGNORECASE)
_ROWS_SAMPLED = 1000  # for numbers that show the decimal mark


class Cell(NamedTuple):
    """One cell, with its place in the file for messages."""

    text: str
    place: Place


def occurrences(metric: Metric, column: str, files: Sequence[Readable]) -> Iterator[tuple[str | None, Cell]]:
    """Each cell of the column, after its row's key if the metric is a table."""
    names = [column, metric.by] if metric.by else [column]
    # A total is a row of a table, and it may be the last value that is asked for. It is no part of a sum or a mean.
    with_totals = bool(metric.by) or metric.take == "last"
    for file in files:
        for cells in _rows(file, names, with_totals):
            key = cells[1].text if metric.by else None
            yield key, cells[0]


def _rows(path: Readable, names: Sequence[str], with_totals: bool) -> Iterator[list[Cell]]:
    """For each row that fills all these columns, their cells. A row of totals may be left out, if others precede it."""
    with _as_unreadable():
        header = _header(path, names)
        if header is None:
            return
        last_titled = max(position for position, title in enumerate(header.titles, 1) if title)
        is_first = True
        for place, row in tables.read_rows(_lines(path), header):
            if not with_totals and not is_first and _TOTAL.fullmatch(next(filter(None, row))):
                continue
            # A short row may have been cut, and a long one split at a decimal comma.
            if len(row) < last_titled or any(row[len(header.titles) :]):
                raise UnreadableError(f"{place}: the header has {len(header.titles)} cells, but this row {len(row)}")
            wanted = [Cell(row[header.found[name]], place) for name in names]
            if is_first and _is_units(row, wanted[0].text):
                continue
            if all(cell.text for cell in wanted):
                is_first = False
                yield wanted


def as_prose(path: Readable, names: Sequence[str]) -> str:
    """The cells of the first rows, as a text in which to look for numbers that show the decimal mark.

    In such a text, `3,4` counts only with a unit. Each cell is given one, unless commas also separate the cells.
    """
    with _as_unreadable():
        header = _header(path, names)
        if header is None:
            return ""
        rows = itertools.islice(tables.read_rows(_lines(path), header), _ROWS_SAMPLED)
        found = [cell for _, row in rows for cell in row]
    lines = []
    for cell in found:
        may_be_a_list = header.separator == "," and "," in cell
        lines.append(cell if may_be_a_list else f"{cell} %")
    return "\n".join(lines)


def _header(path: Readable, names: Sequence[str]) -> tables.Header | None:
    header = tables.find_header(_lines(path), path.name, dict.fromkeys(names, ()))
    for name in names:
        if header and name not in header.found:
            titles = shorten(printable(", ".join(header.titles)), 200)
            raise MissingError(f'{header.place}: the header has no column "{name}": {titles}')
    return header


def _is_units(row: list[str], cell: str) -> bool:
    """Whether the row under the header gives the columns' units."""
    has_digit = any(character.isdigit() for character in "".join(row))
    return not has_digit and (cell == "-" or bool(UNIT.fullmatch(cell)))


def _lines(path: Readable) -> Iterator[str]:
    for block in text_blocks.blocks(path):
        yield from io.StringIO(block)


@contextlib.contextmanager
def _as_unreadable() -> Iterator[None]:
    """A fault in a run's file fails that run. It is no mistake in the campaign."""
    try:
        yield
    except InputError as error:
        raise UnreadableError(str(error).rstrip(".")) from None
