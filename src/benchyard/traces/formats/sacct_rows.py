"""The rows of sacct's output. It quotes nothing: cells stand between bars, or in columns of fixed width."""

import itertools
import re
from collections.abc import Iterator, Sequence

from benchyard.errors import InputError, Place
from benchyard.text.tables import Header, fold, lines_of
from benchyard.traces.tables.reading import COMMENT, NamedRow, TraceTable

_DASHES = re.compile(r" *-{2,}(?: +-{2,})+\s*")
# The columns whose text users or administrators choose, so that it may hold a bar or a line break.
_FREE_TEXT = frozenset(
    (
        *("jobname", "comment", "admincomment", "systemcomment", "extra", "constraints", "licenses", "container"),
        *("submitline", "workdir", "stdin", "stdout", "stderr", "wckey", "reservation", "reservationname"),
    )
)
_MOMENT = r"(?i)\d{4}-\d\d-\d\dT[\d:]+|\d{9,11}|unknown|none|"
_LENGTH = r"(?i)[\d:.-]*|unlimited|partition_limit|invalid"
_COUNT = r"[\d.]*[KM]?"
# What sacct prints in the columns that are read.
_PATTERNS = {
    "JobIDRaw": r"\d\S*",
    "JobID": r"\d\S*",
    "Submit": _MOMENT,
    "Start": _MOMENT,
    "End": _MOMENT,
    "ElapsedRaw": _LENGTH,
    "Timelimit": _LENGTH,
    "TimelimitRaw": _LENGTH,
    "State": r"[A-Z_]+(?: by \d+)?",
    "AllocTRES": r"\S+[=:]\S+|",
    "AllocCPUS": _COUNT,
    "NNodes": _COUNT,
    "NodeList": r"\S*|None assigned",
}


def rows(table: TraceTable) -> Iterator[NamedRow]:
    """The known cells of each row."""
    header = table.header
    from_header = itertools.islice(lines_of(table.text), header.place.line - 1, None)
    header_line = next(from_header)
    next_line = next(from_header, "")
    if _DASHES.fullmatch(next_line):
        return table.name_cells(_in_columns(table, next_line))
    if header.separator == "|" and '"' not in header_line and not header_line.startswith("|"):
        return table.name_cells(_between_bars(table))
    return table.rows()  # it has been through a spreadsheet


def _lines_under(table: TraceTable) -> Iterator[tuple[Place, str]]:
    """The lines under the header, but for comments."""
    place = table.header.place
    begins_with_free_text = fold(table.header.titles[0]) in _FREE_TEXT
    for number, line in enumerate(lines_of(table.text), 1):
        if number <= place.line:
            continue
        # A job's name may begin like a comment.
        is_row = begins_with_free_text and line.count("|") >= len(table.header.titles) - 1
        if is_row or not COMMENT.match(line):
            yield Place(place.source, number), line


def _in_columns(table: TraceTable, dashes: str) -> Iterator[tuple[Place, list[str]]]:
    """Rows in columns of fixed width, which the line of dashes under the header shows."""
    spans = [run.span() for run in re.finditer("-+", dashes)]
    for place, line in _lines_under(table):
        if line.strip() and line.split() != table.header.titles and not _DASHES.fullmatch(line):
            yield place, [line[start:end].strip() for start, end in spans]


def _between_bars(table: TraceTable) -> Iterator[tuple[Place, list[str]]]:
    header = table.header
    width = len(header.titles)
    free_columns = [position for position, title in enumerate(header.titles) if fold(title) in _FREE_TEXT]
    ends_with_free_text = width - 1 in free_columns
    lines = _lines_under(table)
    for place, line in lines:
        cells = [cell.strip() for cell in line.split("|")]
        if not any(cells) or cells == header.titles:
            continue
        if not free_columns or len(cells) == width:
            yield place, cells
        elif len(cells) > width:
            yield place, _one_per_column(cells, header, place)
        elif ends_with_free_text and not cells[0][:1].isdigit():
            continue  # a further line of the text that ends the row above
        elif not ends_with_free_text and free_columns[0] <= len(cells) - 1 <= free_columns[-1]:
            # The line ends within free text, so the row goes on below.
            yield place, _one_per_column(_completed(cells, lines, width), header, place)
        else:
            yield place, cells


def _completed(cells: list[str], following: Iterator[tuple[Place, str]], width: int) -> list[str]:
    """A row whose free text holds line breaks, with the cells that it has on the next lines."""
    cells = list(cells)
    for _, line in following:
        more = [cell.strip() for cell in line.split("|")]
        if len(more) >= width:
            break  # that is a row of its own, so this one was cut short
        cells += more[1:]
        if len(cells) >= width:
            break
    return cells


def _one_per_column(cells: list[str], header: Header, place: Place) -> list[str]:
    """One cell per column, from a row in which free text holds bars. Only the columns that are read are filled in.

    Each column lies some cells to the right of its title, and that offset grows only at a column of free text. The
    smallest and the largest offsets under which every cell matches its pattern must agree.
    """
    read_columns = {position: _PATTERNS[name] for name, position in header.found.items()}
    columns: list[str | None] = []
    for position, title in enumerate(header.titles):
        columns.append(None if fold(title) in _FREE_TEXT else read_columns.get(position, ".*"))
    from_left = _align(cells, columns)
    from_right = _align(cells[::-1], columns[::-1])[::-1]
    fits = bool(from_left and from_right)
    if not fits or any(from_left[position] != from_right[position] for position in read_columns):
        problem = f"this row has {len(cells)} cells, but the header names {len(header.titles)}"
        advice = "Leave JobName and other free text out of sacct's -o, or take the bars and line breaks out of it."
        raise InputError(f"{problem}, and it is not clear which cells belong together. {advice}", place)
    return from_left


def _align(cells: Sequence[str], columns: Sequence[str | None]) -> list[str]:
    """The cell of each column, with every column as far left as it fits. Empty if there is no such way.

    `columns` has a pattern for each, and None for free text.
    """
    surplus = len(cells) - len(columns)
    if surplus < 0:
        return []
    aligned: list[str] = []
    least_offset = 0
    for is_free, group in itertools.groupby(columns, lambda pattern: pattern is None):
        patterns = [pattern or "" for pattern in group]
        start = len(aligned)
        if is_free:
            aligned += patterns  # as empty cells
            continue
        # The first columns are at the row's beginning, and the last at its end.
        most_offset = surplus if start else 0
        if start + len(patterns) == len(columns):
            least_offset = surplus
        position = _first_match(cells, patterns, start + least_offset, start + most_offset)
        if position is None:
            return []
        aligned += cells[position : position + len(patterns)]
        least_offset = position - start
    return aligned


def _first_match(cells: Sequence[str], patterns: Sequence[str], earliest: int, latest: int) -> int | None:
    """The first position from which consecutive cells match the patterns."""
    for position in range(earliest, latest + 1):
        if all(map(re.fullmatch, patterns, cells[position : position + len(patterns)])):
            return position
    return None
