"""From the cells of a column of `params_file` to values. What a cell means can depend on the others."""

import re
from collections.abc import Sequence

from benchyard.errors import InputError, Place, shorten
from benchyard.text import values
from benchyard.text.values import Value

AS_TEXT = "put an apostrophe before it."
TOTAL = re.compile(
    r"(?:(?:grand |sub[- ]?)?totals?|total g[ée]n[ée]ral|gesamt(?:ergebnis)?|summe|somme|sum|average|avg|mean):?",
    re.IGNORECASE,
)
_PLAIN = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(?P<mark>[,'\u2019 \xa0\u202f])[0-9]{3}(?:(?P=mark)[0-9]{3})*(?:\.[0-9]+)?")
_GROUPED_BY_POINTS = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+")
_DECIMAL_COMMA = re.compile(r"[-+]?(?:[0-9]+|[1-9][0-9]{0,2}(?:[. \xa0\u202f][0-9]{3})+),[0-9]+(?:[eE][-+]?[0-9]+)?")
_LIST = re.compile(r"[0-9]+(?:,[0-9]+){2,}|[0-9]+(?: [0-9]+)+")
_OTHER_DIGITS = re.compile(r"[-+\u2212\u2013]?[\d.\uff0e]*\d")
# As spreadsheets show amounts: (5), 5-, $5, 5 €.
_AMOUNT = re.compile(r"\([\d.,]+\)|[\d.,]+-|-?[$€£¥] ?-?[\d.,]+|-?[\d.,]+\s?[€£¥$]")
_MISSING = re.compile(r"-+|[\u2013\u2014]|\?+|n/?a|n\.a\.|nan|null|tbd", re.IGNORECASE)
# What programs take in place of a number, such as auto, 4k, 1-4, 3.11.2 and 50%.
_WORD = re.compile(r"-?\w(?:[\w.:/+-]*\w)?%?")
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL)!|NAME\?|###+)")
# Windows-1252 has no letter for the bytes that become these.
_NO_LETTER = re.compile("[\x80-\x9f]")


def is_number(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(cell) or _GROUPED.fullmatch(cell))


def magnitude(number: str) -> float:
    return float(_ungrouped(number))


def read_column(name: str, cells: Sequence[str], places: Sequence[Place], separator: str) -> list[Value]:
    """The values, with None for an empty cell."""
    column = _Column(name, set(cells) - {""}, separator)
    read: dict[str, Value] = {"": None}
    for cell, place in zip(cells, places, strict=True):
        if cell not in read:
            try:
                read[cell] = column.value(cell)
            except ValueError as error:
                raise InputError(str(error), place) from None
    return [read[cell] for cell in cells]


def _ungrouped(number: str) -> str:
    grouped = _GROUPED.fullmatch(number)
    return number.replace(grouped["mark"], "") if grouped else number


def _is_marked_as_text(cell: str) -> bool:
    """An apostrophe is a mark only before what would otherwise be changed, left out or refused."""
    if not cell.startswith("'") or cell.count("'") > 1:
        return False
    rest = cell[1:]
    return bool(re.search(r"\d", rest) or TOTAL.fullmatch(rest) or _MISSING.fullmatch(rest))


def _may_be_list(cell: str) -> bool:
    """For a cell that has the form of thousands. 128,256 and 64,128 are as likely to be two sizes."""
    parts = re.split("[, ]", cell)
    if len(parts) == 1 or not all(part.isdigit() and not part.startswith("0") for part in parts):
        return False
    return len(parts[0]) == 3 or all(int(part).bit_count() == 1 for part in parts)


class _Column:
    """What a column's distinct cells say about how each is to be read."""

    def __init__(self, name: str, cells: set[str], separator: str) -> None:
        plain = set(filter(_PLAIN.fullmatch, cells))
        others = cells - plain
        grouped = [cell for cell in others if _GROUPED.fullmatch(cell)]
        words = [cell for cell in others if not _GROUPED.fullmatch(cell)]
        self._name = name
        # One marked cell, or one list such as 0,1,2,3, shows that the commas in the others are not part of numbers.
        self._is_text = any(_is_marked_as_text(cell) or _LIST.fullmatch(cell) for cell in words)
        self._has_numbers = bool(plain or grouped)
        self._mostly_numbers = len(plain) + len(grouped) > len(words)
        self._may_be_lists = all(map(_may_be_list, grouped))
        # Programs separate cells by commas only where the decimal mark is a point.
        self._comma_groups = separator == "," or any("." in cell or cell.count(",") > 1 for cell in grouped)
        self._points_may_group = separator == ";" and all(
            _GROUPED_BY_POINTS.fullmatch(cell) for cell in plain if "." in cell
        )

    def value(self, cell: str) -> Value:
        """Raises ValueError with advice."""
        if _PLAIN.fullmatch(cell):
            if self._points_may_group and "." in cell and not self._is_text:
                advice = f"Write {cell.replace('.', '')} or {cell}0."
                raise ValueError(f'under "{self._name}", the point in "{cell}" may separate thousands. {advice}')
            return values.read(cell)
        _check_anywhere(cell)
        if _is_marked_as_text(cell):
            return values.read(cell[1:])
        if self._is_text:
            return values.read(cell)
        if _GROUPED.fullmatch(cell):
            return self._thousands(cell)
        if _DECIMAL_COMMA.fullmatch(cell):
            advice = f"Save numbers with a decimal point. To keep it as text, {AS_TEXT}"
            raise ValueError(f'"{shorten(cell)}" may be a number with a decimal comma. {advice}')
        is_dressed = self._has_numbers and (_AMOUNT.fullmatch(cell) or _GROUPED_BY_POINTS.fullmatch(cell))
        is_stray = self._mostly_numbers and (_MISSING.fullmatch(cell) or not _WORD.fullmatch(cell))
        if is_dressed or is_stray:
            advice = f"Write a plain number, or leave the cell empty. To keep it as text, {AS_TEXT}"
            raise ValueError(f'under "{self._name}", "{shorten(cell)}" is not a number, as the others are. {advice}')
        return values.read(cell)

    def _thousands(self, cell: str) -> Value:
        if "," in cell and not self._comma_groups:
            other = "a number with a decimal comma"
        elif self._may_be_lists:
            other = "a list"
        else:
            return values.read(_ungrouped(cell))
        advice = f"Save numbers without separators for thousands. To keep it as text, {AS_TEXT}"
        raise ValueError(f'"{shorten(cell)}" may be {other}, or {shorten(_ungrouped(cell))}. {advice}')


def _check_anywhere(cell: str) -> None:
    """Refuse what is wrong in any column."""
    if _SPREADSHEET_ERROR.fullmatch(cell):
        raise ValueError(f"{shorten(cell)} is a spreadsheet's error, not a value. Mend the cell.")
    if cell.isascii():
        return
    if _OTHER_DIGITS.fullmatch(cell):
        raise ValueError(f'"{shorten(cell)}" is not a number that programs read. Type it with - and 0 to 9.')
    if _NO_LETTER.search(cell):
        raise ValueError("this is not UTF-8 or Windows-1252 text. Save the file with the encoding UTF-8.")
