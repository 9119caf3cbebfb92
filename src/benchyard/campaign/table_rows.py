"""The rows of `params_file` that are not points: units under the header, totals, and notes."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from benchyard.campaign.table_cells import AS_TEXT, TOTAL, is_number, magnitude
from benchyard.errors import InputError, Place, shorten
from benchyard.text.tables import UNIT

# What a spreadsheet's user writes in the row of units, above a column that has none.
_NO_UNIT = re.compile(r"|-+|[\u2013\u2014]|n/?a|none|units?:?|name|text|string|str", re.IGNORECASE)
# Words that programs take in place of a number.
_SETTING = re.compile(r"auto|default|all|any|max|min|none|off|on|inf|unlimited|native|full", re.IGNORECASE)
# These may name an operation to measure as well as a row of totals.
_OPERATIONS = ("sum", "average", "avg", "mean")


class TableRow(NamedTuple):
    """A row of the file."""

    place: Place
    cells: list[str]


def only_points(lines: list[TableRow], warnings: list[str]) -> list[TableRow]:
    """Leave out the rows that are plainly not points, with a warning each, and refuse those that may not be."""
    if len(lines) > 1 and _is_units(lines[0], lines[1:]):
        warnings.append(f"{lines[0].place}: this row of units is left out. Commands get the numbers without them.")
        lines = lines[1:]
    labelled = {position for position, line in enumerate(lines) if TOTAL.fullmatch(_label(line))}
    others = [line for position, line in enumerate(lines) if position not in labelled]
    if not others:
        return lines
    whole = _Figures(others)
    totals = set()
    start = 0
    for position in sorted(labelled):
        is_last = all(later in labelled for later in range(position + 1, len(lines)))
        if _is_total(lines[position], _Figures(lines[start:position]), whole, is_last):
            totals.add(position)
        start = position + 1
    if totals:
        more = f" So are {len(totals) - 1:,} more." if len(totals) > 1 else ""
        warnings.append(f"{lines[min(totals)].place}: this row is a total, and is left out.{more}")
    points = [line for position, line in enumerate(lines) if position not in totals]
    _check_unlabelled_total(points)
    _check_notes(points)
    return points


def _label(line: TableRow) -> str:
    """The first cell that is not empty."""
    return next(filter(None, line.cells))


def _holds_numbers(lines: Sequence[TableRow], column: int) -> bool:
    """Whether a column has numbers, and nothing else but empty cells and the labels of totals."""
    found = False
    for line in lines:
        cell = line.cells[column]
        if is_number(cell):
            found = True
        elif cell and not TOTAL.fullmatch(cell) and not _SETTING.fullmatch(cell):
            return False
    return found


def _is_units(first: TableRow, rest: Sequence[TableRow]) -> bool:
    if any(is_number(cell) or cell.startswith("'") for cell in first.cells):
        return False
    words = [cell for column, cell in enumerate(first.cells) if cell and _holds_numbers(rest, column)]
    words = [word for word in words if not _SETTING.fullmatch(word) and not TOTAL.fullmatch(word)]
    if not words:
        return False
    unknown = [cell for cell in first.cells if not UNIT.fullmatch(cell) and not _NO_UNIT.fullmatch(cell)]
    has_unit = any(UNIT.fullmatch(word) for word in words)
    if not unknown and (has_unit or not any(map(str.isalpha, "".join(first.cells)))):
        return True
    if has_unit or set(unknown) <= set(words):
        problem = f'"{shorten(words[0])}" stands above numbers, so this row may be units or a header, not a point.'
        raise InputError(f"{problem} If so, remove it. If it is a point, move it down.", first.place)
    return False


class _Figures:
    """The numbers in each column of some rows, worked out when they are first needed."""

    def __init__(self, lines: Sequence[TableRow]) -> None:
        self.lines = lines
        self._summaries: dict[int, tuple[float, float | None]] = {}
        self._numeric: dict[int, bool] = {}

    def holds_numbers(self, column: int) -> bool:
        if column not in self._numeric:
            self._numeric[column] = _holds_numbers(self.lines, column)
        return self._numeric[column]

    def are_summed_up_by(self, line: TableRow, *, mean: bool = False) -> bool:
        """Whether the row has numbers, and each is the sum of its column, or with `mean` the mean."""
        figures = {column: cell for column, cell in enumerate(line.cells) if is_number(cell)}
        for column, cell in figures.items():
            total, average = self._summary(column)
            expected = average if mean else total
            rounding = 0.51 * 10.0 ** -len(cell.partition(".")[2]) if mean or "." in cell else 0
            if expected is None or not math.isclose(magnitude(cell), expected, abs_tol=rounding):
                return False
        return bool(figures and self.lines)

    def _summary(self, column: int) -> tuple[float, float | None]:
        """The sum and the mean. Equal numbers have no mean here, since one more of them shows nothing."""
        if column not in self._summaries:
            numbers = [magnitude(line.cells[column]) for line in self.lines if is_number(line.cells[column])]
            mean = sum(numbers) / len(numbers) if len(set(numbers)) > 1 else None
            self._summaries[column] = (sum(numbers), mean)
        return self._summaries[column]


def _is_total(line: TableRow, group: _Figures, whole: _Figures, is_last: bool) -> bool:
    """For a row that begins like a total. `group` has the rows since the last such, and `whole` all other rows."""
    label = _label(line)
    word = label.lower().rstrip(":")
    is_mean = word in _OPERATIONS[1:]
    adds_up = group.are_summed_up_by(line, mean=is_mean) or whole.are_summed_up_by(line, mean=is_mean)
    among_numbers = whole.holds_numbers(line.cells.index(label))
    if word in _OPERATIONS:
        if label.endswith(":") or (not label.islower() and among_numbers):
            return True
        is_doubtful = adds_up and is_last and len(whole.lines) > 1
        if is_doubtful and not label.islower() and not any(_label(other)[0].isupper() for other in whole.lines):
            return True
    else:
        if len(line.cells) == 1 and not among_numbers:
            return False
        stands_alone = sum(1 for cell in line.cells if cell) == 1
        if among_numbers or (is_last and stands_alone) or (label != "total" and (adds_up or word != "total")):
            return True
        is_doubtful = is_last or adds_up
    if is_doubtful:
        problem = f'this row may be a total or a point. If it is a total, remove it. To keep "{shorten(label)}",'
        raise InputError(f"{problem} {AS_TEXT}", line.place)
    return False


def _check_unlabelled_total(lines: Sequence[TableRow]) -> None:
    *above, last = lines
    if len(above) < 2 or last.cells[0] or not all(line.cells[0] for line in above):
        return
    if all(is_number(cell) for cell in last.cells if cell) and _Figures(above).are_summed_up_by(last):
        problem = "this row has no first cell and adds up the others, so it may be a total."
        raise InputError(f"{problem} If so, remove it. If it is a point, move it up.", last.place)


def _check_notes(lines: Sequence[TableRow]) -> None:
    """A spreadsheet pads a footnote or a section's title with empty cells, which makes it look like a row."""
    sentences = [line for line in lines if " " in line.cells[0] and not is_number(line.cells[0])]
    if not sentences or any(any(line.cells[1:]) for line in sentences):
        return
    if any(any(line.cells[1:]) for line in lines) and not sentences[0].cells[0].startswith("'"):
        problem = f'"{shorten(sentences[0].cells[0])}" is alone on its row, so it may be a note and not a point.'
        advice = 'Begin a note with "# ". For a point, fill in another of its cells.'
        raise InputError(f"{problem} {advice}", sentences[0].place)
