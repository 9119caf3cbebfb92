"""`params_file`: a CSV file with one point a row, as spreadsheets and people save it."""

import csv
import io
import re
from collections.abc import Collection

from benchyard.campaign.document import decode
from benchyard.campaign.keys import value_name
from benchyard.campaign.shapes import checked
from benchyard.campaign.sweep import MAX_POINTS, Row
from benchyard.errors import InputError, Place
from benchyard.language import values

MAX_TABLE_BYTES = 64 << 20
_SEPARATORS = ",;\t|"
Line = tuple[int, list[str]]


def read_table(data: bytes, name: str, used: Collection[str]) -> tuple[tuple[str, ...], list[Row]]:
    """Column names and rows. A column takes the letter case that the campaign, which reads `used`, gives it."""
    text = decode(data, name)
    if text.count("\n") > MAX_POINTS + 100:
        raise InputError(f"there are more rows than the limit of {MAX_POINTS:,} points.", Place(name))
    spelling = {word.lower(): word for word in used}
    # The header is the early line that looks most like one, under whichever separator shows that best.
    candidates = [
        (_likeness(cells, spelling), -number, -rank, separator)
        for rank, separator in enumerate(_SEPARATORS)
        for number, cells in _lines("\n".join(text.split("\n", 30)[:30]), separator, name, strict=False)
    ]
    if not candidates:
        raise InputError("the file is empty. It needs a header of parameter names, then a row a point.", Place(name))
    _, start, _, separator = max(candidates)
    (number, header), *body = _lines(text, separator, name, first=-start)
    columns = [index for index, cell in enumerate(header) if cell]
    titles = [header[index] for index in columns]
    names = tuple(
        checked(value_name, cell if cell in used else spelling.get(cell.lower(), cell), Place(name, number))
        for cell in titles
    )
    if twice := [word for word in names if names.count(word) > 1]:
        raise InputError(f'two columns are named "{twice[0]}". Rename one.', Place(name, number))
    rows = [_row(cells, columns, separator, Place(name, number)) for number, cells in body if cells != header]
    if not rows:
        raise InputError("there is no row under the header. Add a row for each point.", Place(name, number))
    return names, rows


def _likeness(cells: list[str], spelling: dict[str, str]) -> tuple[int, int]:
    filled = [cell for cell in cells if cell]
    return len({cell.lower() for cell in filled} & spelling.keys()), min(len(filled), 2)


def _lines(text: str, separator: str, name: str, *, first: int = 1, strict: bool = True) -> list[Line]:
    """The rows that hold something, from line `first` on."""
    reader = csv.reader(io.StringIO(text.split("\n", first - 1)[-1]), delimiter=separator, skipinitialspace=True)
    lines, number = [], first
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not re.match(r"sep=|#( |$)", cells[0]):
                lines.append((number, cells))
            last, number = number, first + reader.line_num
    except csv.Error as error:
        if strict:
            raise InputError(f"cannot read this row: {error}. Check its quotes.", Place(name, number)) from None
    if strict and lines and number - last > 1 and text.count('"') % 2:
        raise InputError("a quote opens on this row and never closes.", Place(name, last))
    return lines


def _row(cells: list[str], columns: list[int], separator: str, place: Place) -> Row:
    if len(cells) <= columns[-1] or any(cell for index, cell in enumerate(cells) if index not in columns):
        advice = f"Give it one cell per column, with quotes around text that holds {separator!r}."
        raise InputError(f"this row has {len(cells)} cells, but the header names {len(columns)}. {advice}", place)
    for cell in cells:
        if separator == ";" and re.fullmatch(r"[-+]?[0-9.]+,[0-9]+", cell):
            advice = "Save numbers with a decimal point, or the file with commas between quoted cells."
            raise InputError(f'"{cell}" may be a number with a decimal comma. {advice}', place)
    return tuple(values.read(cells[index]) if cells[index] else None for index in columns)
