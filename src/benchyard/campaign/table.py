"""`params_file`: a CSV file with one point a row, as spreadsheets and people save it."""

import itertools
from collections import Counter
from collections.abc import Collection

from benchyard.campaign import limits, table_cells, table_rows
from benchyard.campaign.field_types import checked
from benchyard.campaign.keys import value_name
from benchyard.campaign.sweep import MAX_POINTS, Row, check_width
from benchyard.campaign.table_rows import TableRow
from benchyard.errors import InputError, Place, shorten
from benchyard.text.encoding import read_text
from benchyard.text.tables import HEADER_WITHIN_LINES, Header, check_row, find_header, fold, lines_of, read_rows

MAX_TABLE_BYTES = 64 << 20


def read_table(
    data: bytes, name: str, used: Collection[str], warnings: list[str]
) -> tuple[Place, tuple[str, ...], list[Row]]:
    """The header's place, its names, and the rows. A title such as "Block size" takes its spelling from `used`."""
    text = read_text(data, name)
    if text.count("\n") > MAX_POINTS + HEADER_WITHIN_LINES:
        raise InputError(f"there are more rows than the limit of {MAX_POINTS:,} points.", Place(name))
    header = find_header(lines_of(text), name, dict.fromkeys(sorted(used), ()))
    if header is None:
        problem = "there is no header" if text.strip() else "the file is empty"
        raise InputError(f"{problem}. It needs a header of parameter names, then a row a point.", Place(name))
    names = _names(header)
    limits.check_values(text.count("\n") * len(names), 0, Place(name))
    lines = table_rows.only_points(_lines(text, header), warnings)
    if not lines:
        raise InputError("there is no row under the header. Add a row for each point.", header.place)
    places = [line.place for line in lines]
    columns = [
        table_cells.read_column(title, cells, places, header.separator)
        for title, cells in zip(names, zip(*(line.cells for line in lines), strict=True), strict=True)
    ]
    return header.place, names, list(zip(*columns, strict=True))


def _names(header: Header) -> tuple[str, ...]:
    spellings = {position: name for name, position in header.found.items()}
    titles = [spellings.get(position, title) for position, title in enumerate(header.titles) if title]
    check_width(len(titles), header.place)
    names = tuple(checked(value_name, title, header.place) for title in titles)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f'two columns are named "{name}". Rename one.', header.place)
    return names


def _lines(text: str, header: Header) -> list[TableRow]:
    """The rows, with only the cells that stand under a title."""
    is_titled = [bool(title) for title in header.titles]
    untitled = [position for position, title in enumerate(header.titles) if not title]
    needed = max(position for position, title in enumerate(header.titles) if title) + 1
    titles = [fold(title) for title in header.titles if title]
    known_titles = set(titles)
    lines = []
    for place, cells in read_rows(lines_of(text), header):
        check_row(cells, header, needed, place)
        for position in untitled:
            if position < len(cells) and cells[position]:
                problem = f'"{shorten(cells[position])}" is in column {position + 1}, which has no title'
                raise InputError(f"{problem} on line {header.place.line}. Name that column, or remove it.", place)
        cells = list(itertools.compress(cells, is_titled))
        if all(fold(cell) in known_titles for cell in cells):
            folded = [fold(cell) for cell in cells]
            if folded == titles:
                continue
            if sorted(folded) == sorted(titles):
                raise InputError("this is a second header, in another order. Make the two tables one.", place)
        lines.append(TableRow(place, cells))
    return lines
