"""Grid'5000's daytime: 09:00 to 19:00 in Paris, from Monday to Friday, except on French public holidays."""

import zoneinfo
from datetime import date, datetime, time, timedelta

from benchyard.providers.base import SubmitRejectedError

_FIXED_HOLIDAYS = ((1, 1), (5, 1), (5, 8), (7, 14), (8, 15), (11, 1), (11, 11), (12, 25))
# Easter Monday, Ascension and Whit Monday.
_DAYS_AFTER_EASTER = (1, 39, 50)


def easter(year: int) -> date:
    """The Sunday after the Paschal full moon, which is found from the year's place in the moon's cycle of 19."""
    cycle = year % 19
    century = year // 100
    days = (19 * cycle + 15 + century - century // 4 - (8 * century + 13) // 25) % 30
    # The full moon may fall no later than 18 April, nor on one date twice in a cycle.
    if days == 29 or (days == 28 and cycle > 10):
        days -= 1
    moon = date(year, 3, 21) + timedelta(days)
    return moon + timedelta(7 - moon.isoweekday() % 7)


def is_working_day(day: date) -> bool:
    holiday = (day.month, day.day) in _FIXED_HOLIDAYS or (day - easter(day.year)).days in _DAYS_AFTER_EASTER
    return day.weekday() < 5 and not holiday


def daytimes(start: int, end: int) -> list[tuple[int, int]]:
    """Those of the days from one Unix time to another, in order."""
    try:
        paris = zoneinfo.ZoneInfo("Europe/Paris")
    except zoneinfo.ZoneInfoNotFoundError:
        raise SubmitRejectedError("`off_hours` needs the time zone of Paris. Install tzdata on this machine.") from None

    def at(day: date, hour: int) -> int:
        return int(datetime.combine(day, time(hour), paris).timestamp())

    first = datetime.fromtimestamp(start, paris).date()
    last = datetime.fromtimestamp(end, paris).date()
    days = (first + timedelta(number) for number in range((last - first).days + 1))
    return [(at(day, 9), at(day, 19)) for day in days if is_working_day(day)]
