"""Reads the numbers in a table's cells. In each function, `what` names the cell for an error at `place`."""

import math
import re
import unicodedata

from benchyard.errors import InputError, Place, shorten
from benchyard.text.quantities import clock_s

# Far above any real time or size, and low enough for sums of microseconds to be safe.
MAX_NUMBER = 1e12
_UNKNOWN = -1
_WORDS_FOR_UNKNOWN = frozenset(("", "-", "na", "n/a", "nan", "none", "null", "unknown"))


def read_number(cell: str, what: str, place: Place) -> float | None:
    """A number that is not negative. None if the cell is empty or stands for "unknown", as -1 does."""
    try:
        value = float(cell)
    except ValueError:
        value = _formatted_number(cell, what, place)
    if 0 <= value <= MAX_NUMBER:
        return value
    if value == _UNKNOWN or math.isnan(value):
        return None
    problem = "which is negative" if value < 0 else f"above the limit of {MAX_NUMBER:.0e}"
    raise InputError(f"{what} is {shorten(cell)}, {problem}. Correct it, or remove the line.", place)


def _formatted_number(cell: str, what: str, place: Place) -> float:
    """A number with a decimal comma or separators for thousands, or a word for "unknown"."""
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in _WORDS_FOR_UNKNOWN:
        return _UNKNOWN
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        advice = "Save numbers with a decimal point and without separators for thousands."
        raise InputError(f'{what} is "{cell}", which can be read in two ways. {advice}', place)
    if re.fullmatch(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", text):
        return float(text.replace(",", ""))
    if re.fullmatch(r"-?[1-9]\d{0,2}(?:[ ']\d{3})+(?:[,.]\d+)?", text):
        text = re.sub("[ ']", "", text)
    if not re.fullmatch(r"-?\d+(?:[,.]\d+)?", text):
        raise InputError(f'{what} is "{shorten(cell)}", which is not a plain number. Write it like 90 or 1.5.', place)
    return float(text.replace(",", "."))


def required_number(cell: str, what: str, place: Place) -> float:
    value = read_number(cell, what, place)
    if value is None:
        shown = f'"{cell}", which is negative or stands for unknown' if cell == "-1" else "not given"
        raise InputError(f"{what} is {shown}, and it is needed. Fill it in, or remove the line.", place)
    return value


def whole_number(value: float, what: str, place: Place, least: int = 1) -> int:
    if value % 1 or value < least:
        raise InputError(f"{what} is {value:g}. It must be a whole number, {least} or more.", place)
    return int(value)


def in_seconds(cell: str) -> str:
    """A length like 01:30:00 or 2-00:00:00 as plain seconds. Any other cell is left as it is."""
    if ":" not in cell:
        return cell
    seconds = clock_s(cell)
    return cell if seconds is None else str(seconds)
