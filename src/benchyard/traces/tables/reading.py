"""Finds the table in a trace or a cluster file, and gives its rows by column name."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from benchyard.errors import InputError, Place
from benchyard.text.tables import Columns, Header, check_row, find_header, lines_of, read_rows

# Comments, and the prompts and statuses around output that was copied from a terminal.
_COMMENT_MARKS = r"#(?!N/A|[A-Z/0]+[!?])|//|```|sep=|\$ |\[exit "
COMMENT = re.compile(rf'\s*"?(?:{_COMMENT_MARKS}|; )')
# Where semicolons separate, a row that begins with one has an empty first cell.
_COMMENT_AMONG_SEMICOLONS = re.compile(rf'\s*"?(?:{_COMMENT_MARKS})')
_POINT_FOR_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_DECIMAL_POINT = re.compile(r"\d*\.\d+")
_DECIMAL_COMMA = re.compile(r"[\d.]+,\d+")
_WORDS_FOR_SECONDS = ("s", "sec", "seconds")

# Where a row is, and its cells by the names of the columns that were looked for.
NamedRow = tuple[Place, dict[str, str]]


@dataclass(frozen=True)
class TraceTable:
    """A file's text, and the header that was found in it."""

    text: str
    header: Header

    @property
    def place(self) -> Place:
        """Where the header is."""
        return self.header.place

    @property
    def found(self) -> dict[str, int]:
        """The position of each column that was looked for and is there."""
        return self.header.found

    def require(self, names: Sequence[str], advice: str) -> None:
        """Refuse a table that lacks any of these columns."""
        missing = [name for name in names if name not in self.found]
        if missing:
            raise InputError(f"the header lacks {' and '.join(missing)}. {advice}", self.place)

    def rows(self) -> Iterator[NamedRow]:
        """The rows that hold anything."""
        if self.header.separator == "," and '"' not in self.text:
            return self._unchecked_rows()  # no cell can hold a decimal comma
        return self._checked_rows()

    def name_cells(self, rows: Iterable[tuple[Place, list[str]]]) -> Iterator[NamedRow]:
        """Pick the known columns from rows that are already split into cells."""
        needed = max(self.found.values()) + 1
        positions = self.found.items()
        for place, cells in rows:
            check_row(cells, self.header, needed, place)
            yield place, {name: cells[position] for name, position in positions}

    def _unchecked_rows(self) -> Iterator[NamedRow]:
        comment = _COMMENT_AMONG_SEMICOLONS if self.header.separator == ";" else COMMENT
        return self.name_cells(read_rows(lines_of(self.text), self.header, comment))

    def _checked_rows(self) -> Iterator[NamedRow]:
        """Refuses a number such as 6.000 where it may mean six thousand."""
        for place, cells in self._unchecked_rows():
            for name, cell in _numeric_cells(cells):
                if _POINT_FOR_THOUSANDS.fullmatch(cell) and self._points_may_separate_thousands:
                    advice = "Save numbers with a decimal point and without separators for thousands"
                    problem = f'{name} is "{cell}", in which the point may separate thousands.'
                    raise InputError(f"{problem} {advice}, and the file with commas between cells.", place)
            yield place, cells

    @functools.cached_property
    def _points_may_separate_thousands(self) -> bool:
        """True beside a decimal comma, and between semicolons unless some number plainly has a decimal point."""
        has_decimal_point = False
        for _, cells in self._unchecked_rows():
            for _, cell in _numeric_cells(cells):
                if _DECIMAL_COMMA.fullmatch(cell):
                    return True
                if _DECIMAL_POINT.fullmatch(cell) and not _POINT_FOR_THOUSANDS.fullmatch(cell):
                    has_decimal_point = True
        return self.header.separator == ";" and not has_decimal_point


def _numeric_cells(cells: dict[str, str]) -> Iterator[tuple[str, str]]:
    """All but a job's id, which may look like a number without being one."""
    return ((name, cell) for name, cell in cells.items() if not name.lower().startswith("job"))


def find_table(text: str, source: str, columns: Columns) -> TraceTable | None:
    """The table whose header names most `columns`, or None if no line names any. A title may end in `(s)`."""
    titles = {}
    for name, other_titles in columns.items():
        with_unit = [f"{title} ({unit})" for title in (name, *other_titles) for unit in _WORDS_FOR_SECONDS]
        titles[name] = [*other_titles, *with_unit]
    header = find_header(lines_of(text), source, titles, COMMENT)
    if header and header.found:
        return TraceTable(text, header)
    return None
