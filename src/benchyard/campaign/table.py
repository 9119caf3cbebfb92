"""`params_file`: a CSV file with one point a row, as spreadsheets and people save it."""

import csv
import io
import re
from collections.abc import Collection, Iterator

from benchyard.campaign.document import decode
from benchyard.campaign.keys import value_name
from benchyard.campaign.shapes import checked
from benchyard.campaign.sweep import MAX_POINTS, Row, check_width
from benchyard.errors import InputError, Place, shorten
from benchyard.language import values

MAX_TABLE_BYTES = 64 << 20
_SEPARATORS = ",;\t|"
_DRESSED_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?:[,'\s]\d{3})+(?:\.\d+)?|\([\d.]+\)|[\d.]+-")
_WORD = re.compile(r"\w+")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL)!|NAME\?|###+)")
Line = tuple[int, list[str]]


def read_table(
    data: bytes, name: str, used: Collection[str], warnings: list[str]
) -> tuple[Place, tuple[str, ...], list[Row]]:
    """The header's place, its names, and the rows. A title such as "Block size" takes its spelling from `used`."""
    text = decode(data, name)
    if text.count("\n") > MAX_POINTS + 100:
        raise InputError(f"there are more rows than the limit of {MAX_POINTS:,} points.", Place(name))
    spelling = {_folded(word): word for word in sorted(used)}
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
    place = Place(name, number)
    check_width(len(columns), place)
    titles = [header[index] for index in columns]
    names = tuple(
        checked(value_name, cell if cell in used else spelling.get(_folded(cell), cell), place) for cell in titles
    )
    if twice := [word for word in names if names.count(word) > 1]:
        raise InputError(f'two columns are named "{twice[0]}". Rename one.', place)
    body = [(number, cells) for number, cells in body if cells != header]
    rows = [_row(cells, columns, separator, Place(name, number)) for number, cells in body]
    if not rows:
        raise InputError("there is no row under the header. Add a row for each point.", place)
    for at, doubt in _doubts(names, rows):
        warnings.append(f"{Place(name, body[at][0])}: {doubt}")
    return place, names, rows


def _doubts(names: tuple[str, ...], rows: list[Row]) -> Iterator[tuple[int, str]]:
    """Rows that may not be what they were meant to be. They could be right, so they are kept."""
    if len(names) > 1 and values.spell(rows[-1][0]).lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
        yield len(rows) - 1, "this row counts as a point. If it is a total, remove it."
    for column, name in enumerate(names):
        texts = [at for at, row in enumerate(rows) if isinstance(row[column], str)]
        numbers = sum(isinstance(row[column], int | float) for row in rows)
        for at in texts:
            text = values.spell(rows[at][column])
            if _DRESSED_NUMBER.fullmatch(text) or (numbers > 2 * len(texts) and not _WORD.fullmatch(text)):
                yield at, f'"{shorten(text)}" under "{name}" is text, not a number. Commands get it as it stands.'
                break


def _folded(title: str) -> str:
    return re.sub(r"[\s_-]+", "", title.lower())


def _likeness(cells: list[str], spelling: dict[str, str]) -> tuple[int, int]:
    filled = [cell for cell in cells if cell]
    return len(set(map(_folded, filled)) & spelling.keys()), min(len(filled), 2)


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
        if _SPREADSHEET_ERROR.fullmatch(cell):
            raise InputError(f"{cell} is a spreadsheet's error, not a value. Mend the cell.", place)
        if not cell.isascii() and re.fullmatch(r"[-+\u2212\u2013]?[\d.\uff0e]*\d", cell):
            raise InputError(f'"{cell}" is not a number that programs read. Type it with - and 0 to 9.', place)
        if separator == ";" and re.fullmatch(r"[-+]?[0-9.]+,[0-9]+", cell):
            advice = "Save numbers with a decimal point, or the file with commas between quoted cells."
            raise InputError(f'"{cell}" may be a number with a decimal comma. {advice}', place)
    return tuple(values.read(cells[index]) if cells[index] else None for index in columns)
