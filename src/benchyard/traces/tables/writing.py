"""Writes traces and logs as CSV that is safe to open in a spreadsheet, and that we read back unchanged."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from benchyard.analysis.export.markup import FORMULA
from benchyard.traces.tables.reading import COMMENT

# Writes one row of cells.
RowWriter = Callable[[Sequence[object]], object]


def row_writer(file: TextIO) -> RowWriter:
    return csv.writer(file, lineterminator="\n").writerow


def to_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    write_row = row_writer(text)
    for row in rows:
        write_row(row)
    return text.getvalue().encode()


def number_cell(value: float | None) -> str:
    """To six decimals, without trailing zeros. Empty for None."""
    if value is None:
        return ""
    # The small addition keeps a zero that is negative, or a rounding error below zero, from showing as -0.
    return f"{value + 1e-10:.6f}".rstrip("0").rstrip(".")


def text_cell(text: str) -> str:
    """Users' text, after an apostrophe if a spreadsheet would run it as a formula or we would take it for a comment."""
    if text.isalnum():
        return text
    # We read a carriage return as a line feed anyway, and before Python 3.11.9 `csv` would not quote it.
    text = text.replace("\r", "\n")
    return "'" + text if _needs_apostrophe(text) else text


def text_of_cell(cell: str) -> str:
    """The reverse of `text_cell`."""
    if cell[:1] == "'" and _needs_apostrophe(cell[1:]):
        return cell[1:]
    return cell


def _needs_apostrophe(text: str) -> bool:
    return bool(FORMULA.match(text) or COMMENT.match(text))
