"""Dates and times in a column of a table, in any spelling that has only one meaning."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime

from benchyard.errors import InputError, Place, shorten

_LONGEST = 60
_LOOKS_LIKE_ONE = re.compile(r"\d{1,4}([-/.]) ?\d\d?\1 ?\d|.*\b(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)", re.I)
_TIME = re.compile(
    r"(?:T|\b)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"(?:\s*(?P<half>[AP])\.?M\.?)?"
    r"(?:\s*(?:Z|UTC|GMT))?(?:\s*(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?"
)
# Weekdays, "at", and the endings of ordinal numbers.
_FILLER = re.compile(r"\b(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|\bAT\b|(?<=\d)(?:ST|ND|RD|TH)\b")
# Formats for strptime, with a space for any punctuation. These can be read in only one way.
_CLEAR = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
# Which of these applies is decided by the whole column.
_ORDERS = {
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
    "year first": ("%y %m %d",),
}
_ANY_ORDER = "any"


def looks_like_date(cell: str) -> bool:
    return bool(_LOOKS_LIKE_ONE.match(cell[:_LONGEST]))


class DateColumn:
    """Reads the cells of one column. `all_cells` is called only if a date such as 01/02/2027 needs the others."""

    def __init__(self, title: str, all_cells: Callable[[], Iterable[str]], advice: str) -> None:
        self._title = title
        self._all_cells = all_cells
        self._advice = advice

    def seconds(self, cell: str, place: Place) -> float:
        """The seconds since 1970. A time is in UTC unless it says otherwise."""
        readings = _readings(cell)
        if _ANY_ORDER in readings:
            return readings[_ANY_ORDER]
        possible = {readings[order] for order in self._orders if order in readings}
        if len(possible) == 1:
            return possible.pop()
        if possible:
            problem = f", which may have the {' or the '.join(self._orders)}, and no other date shows which"
        elif readings:
            problem = f", but other dates have the {self._orders[0]}"
        else:
            problem = ""
        raise InputError(f'{self._title} is "{shorten(cell)}"{problem}. {self._advice}', place)

    @functools.cached_property
    def _orders(self) -> list[str]:
        """The orders of day, month and year that fit the column's dates."""
        orders = list(_ORDERS)
        for cell in self._all_cells():
            readings = _readings(cell)
            if fitting := [order for order in orders if order in readings]:
                orders = fitting
            if len(orders) == 1:
                break
        return orders


def _readings(cell: str) -> dict[str, float]:
    """The time that the cell gives under each order that fits it."""
    text = cell.upper()
    if len(text) > _LONGEST or not looks_like_date(text):
        return {}
    with contextlib.suppress(ValueError):
        iso = datetime.fromisoformat(text)
        return {_ANY_ORDER: iso.replace(tzinfo=iso.tzinfo or UTC).timestamp()}
    time_s = 0.0
    if time := _TIME.search(text):
        seconds = _time_of_day(time)
        if seconds is None:
            return {}
        time_s = seconds
        text = f"{text[: time.start()]} {text[time.end() :]}"
    return {order: midnight + time_s for order, midnight in _midnights(text).items()}


def _time_of_day(time: re.Match[str]) -> float | None:
    """The seconds since midnight in UTC. None for a time that does not exist."""
    hour = int(time["hour"])
    minute = int(time["minute"])
    second = float((time["second"] or "0").replace(",", "."))
    if hour > (12 if time["half"] else 23) or minute > 59 or second >= 61:
        return None
    if time["half"]:
        hour = hour % 12 + (12 if time["half"] == "P" else 0)
    offset_s = int(time["zone_hours"] or 0) * 3600 + int(time["zone_minutes"] or 0) * 60
    if time["sign"] == "-":
        offset_s = -offset_s
    return hour * 3600 + minute * 60 + second - offset_s


@functools.lru_cache(maxsize=4096)
def _midnights(text: str) -> dict[str, float]:
    """When the day begins, under each order that fits it."""
    words = " ".join(re.findall(r"\w+", _FILLER.sub(" ", text))).replace("SEPT ", "SEP ")
    midnights = {}
    for order, formats in {_ANY_ORDER: _CLEAR, **_ORDERS}.items():
        if day := _parse(words, formats):
            midnights[order] = datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
    if "." in text:
        midnights.pop("year first", None)  # 13.01.27 is the 13th wherever dates have points
    return midnights


def _parse(words: str, formats: Iterable[str]) -> date | None:
    for spelling in formats:
        try:
            return datetime.strptime(words, spelling).date()
        except ValueError:
            continue
    return None
