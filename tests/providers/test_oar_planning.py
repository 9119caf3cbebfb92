"""The search for a slot, off hours, and what is booked."""

import random
from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest
from support.sites import site_of

from benchyard.providers.base import JobRequest, QueueFullError, SubmitRejectedError, TooBigError
from benchyard.providers.grid5000 import off_hours
from benchyard.providers.oar import booking
from benchyard.providers.oar.oarstat import ClusterClock
from benchyard.providers.oar.planning import first_slot

PARIS = ClusterClock(ZoneInfo("Europe/Paris"))
HOUR = 3600
TUESDAY = "2027-01-05"


def test_the_search_agrees_with_trying_every_start():
    chance = random.Random(4)
    found = 0

    def periods(most):
        starts = [chance.randrange(-10, 60) for _ in range(chance.randint(0, most))]
        return [(start, start + chance.randint(1, 25)) for start in starts]

    for _ in range(1500):
        planning = {f"n{host}": periods(4) for host in range(chance.randint(0, 5))}
        closed = periods(2)
        nodes = chance.randint(1, 4)
        length = chance.randint(1, 15)
        earliest = chance.randint(0, 20)
        latest = earliest + chance.randint(0, 50)
        expected = None
        for start in range(latest, earliest - 1, -1):
            free = sum(all(b <= start or start + length <= a for a, b in busy + closed) for busy in planning.values())
            expected = (start, free) if free >= nodes else expected
        assert first_slot(planning, nodes, length, earliest, latest, closed) == expected
        if expected:
            found += 1
    assert 300 < found < 1200


@pytest.mark.parametrize("day", ["1954-04-18", "1981-04-19", "2024-03-31", "2027-03-28", "2038-04-25", "2049-04-18"])
def test_easter_is_on_its_day(day):
    assert str(off_hours.easter(int(day[:4]))) == day


def test_holidays_have_no_daytime():
    days = map(date.fromordinal, range(date(2026, 1, 1).toordinal(), date(2027, 1, 1).toordinal()))
    free = [f"{day:%m-%d}" for day in days if day.weekday() < 5 and not off_hours.is_working_day(day)]
    assert free == ["01-01", "04-06", "05-01", "05-08", "05-14", "05-25", "07-14", "11-11", "12-25"]


def book(now, hours, planning=None, nodes=(1, 1), **keys):
    moment = PARIS.parse(now)
    request = JobRequest(*nodes, walltime_s=hours * HOUR)
    settings = site_of("oar", **keys).settings
    planning = {"a": []} if planning is None else planning
    earliest = booking.future_start(settings, PARIS, moment) or moment
    chosen = booking.choose(settings, request, planning, PARIS, moment, earliest)
    return chosen.nodes, chosen.start and PARIS.spell(chosen.start)[:16]


def busy(start, end):
    return [(PARIS.parse(f"{TUESDAY} {start}"), PARIS.parse(f"{TUESDAY} {end}"))]


@pytest.mark.parametrize(
    ("now", "hours", "start"),
    [
        (f"{TUESDAY} 10:00", 14, f"{TUESDAY} 19:00"),
        (f"{TUESDAY} 07:00", 2, f"{TUESDAY} 07:00"),
        (f"{TUESDAY} 07:01", 2, f"{TUESDAY} 19:00"),
        (f"{TUESDAY} 19:01", 14, "2027-01-06 19:00"),
        (f"{TUESDAY} 10:00", 15, "2027-01-08 19:00"),
        ("2027-07-12 10:00", 38, "2027-07-13 19:00"),
        # Easter, in the weekend that loses an hour to summer time.
        ("2027-03-01 10:00", 85, "2027-03-26 19:00"),
    ],
)
def test_off_hours_take_the_first_stretch_that_is_long_enough(now, hours, start):
    assert book(now, hours, off_hours=True) == (1, start)


def test_off_hours_are_those_of_paris_wherever_the_cluster_is():
    noon = int(datetime.fromisoformat("2027-07-01 12:00+00:00").timestamp())
    assert off_hours.daytimes(noon, noon) == [(noon - 5 * HOUR, noon + 5 * HOUR)]


def test_a_wall_time_that_fits_no_weekend_is_refused():
    with pytest.raises(SubmitRejectedError, match=r"63 hours fit in no night.*Shorten the `walltime`"):
        book(f"{TUESDAY} 10:00", 63, off_hours=True)


def test_a_date_in_the_day_moves_to_the_next_night():
    assert book(f"{TUESDAY} 10:00", 2, off_hours=True, start="2027-01-07 12:00:00") == (1, "2027-01-07 19:00")


THREE = {"a": [], "b": busy("09:00", "12:00"), "c": busy("10:30", "14:00")}


def test_a_range_takes_the_nodes_that_stay_free_for_the_whole_wall_time():
    assert book(f"{TUESDAY} 10:00", 0.5, THREE, (1, 9)) == (2, None)
    assert book(f"{TUESDAY} 10:00", 1, THREE, (1, 9)) == (1, None)
    assert book(f"{TUESDAY} 15:00", 1, THREE, (1, 2)) == (2, None)
    assert book(f"{TUESDAY} 10:00", 1, THREE, (1, 9), start=f"{TUESDAY} 12:30:00") == (2, f"{TUESDAY} 12:30")
    assert book(f"{TUESDAY} 10:00", 1, THREE, (2, 9), start="first") == (2, f"{TUESDAY} 12:00")


@pytest.mark.parametrize(
    ("planning", "nodes", "settings", "kind", "words"),
    [
        (THREE, (2, 3), {}, QueueFullError, f"1 of 3 nodes are free.*2 are free from {TUESDAY} 12:00"),
        (THREE, (2, 3), {"start": f"{TUESDAY} 11:00:00"}, SubmitRejectedError, "Choose another `start`"),
        (THREE, (1, 3), {"off_hours": True, "besteffort": True}, QueueFullError, f"off hours.*{TUESDAY} 19:00"),
        (THREE, (4, 5), {}, TooBigError, "the site has 3"),
        ({"a": [(0, 2**40)]}, (1, 1), {"start": "first"}, QueueFullError, "at no time in the next six weeks"),
        ({}, (1, 2), {"cluster": "z"}, SubmitRejectedError, "cluster='z'"),
    ],
)
def test_too_few_nodes_are_waited_for_only_where_that_can_help(planning, nodes, settings, kind, words):
    with pytest.raises(kind, match=words):
        book(f"{TUESDAY} 10:00", 1, planning, nodes, **settings)


def test_a_best_effort_job_reserves_nothing_in_advance():
    assert book(f"{TUESDAY} 20:00", 1, off_hours=True, besteffort=True) == (1, None)
