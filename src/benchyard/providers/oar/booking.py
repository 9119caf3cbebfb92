"""When a reservation starts and how many hosts it takes, given a site's settings and its planning. Times are Unix's."""

import math
from dataclasses import dataclass

from benchyard.providers.base import JobRequest, QueueFullError, SubmitRejectedError, TooBigError
from benchyard.providers.grid5000 import off_hours
from benchyard.providers.oar import oarsub
from benchyard.providers.oar.oarstat import ClusterClock
from benchyard.providers.oar.planning import Planning, first_slot
from benchyard.providers.oar.settings import FIRST_SLOT, OarSettings

# How far ahead a slot is looked for. Messages call it six weeks.
HORIZON_S = 6 * 7 * 86400
# Grid'5000's default.
_ASSUMED_WALLTIME_S = 3600


@dataclass(frozen=True)
class Booking:
    """What to ask `oarsub` for."""

    nodes: int
    start: int | None  # None for an ordinary submission


def length_s(request: JobRequest) -> int:
    return math.ceil(request.walltime_s or _ASSUMED_WALLTIME_S)


def future_start(settings: OarSettings, clock: ClusterClock, now: int) -> int | None:
    """The date that the site has as its `start`, unless that has passed."""
    if not settings.start or settings.start == FIRST_SLOT:
        return None
    start = clock.parse(settings.start)
    return start if start > now else None


def choose(
    settings: OarSettings, request: JobRequest, planning: Planning, clock: ClusterClock, now: int, earliest: int
) -> Booking:
    """Raises QueueFullError where waiting may help. `clock` only spells dates."""
    least = request.nodes
    walltime_s = length_s(request)
    if not planning:
        raise SubmitRejectedError(oarsub.no_host(settings, request))
    if len(planning) < least:
        raise TooBigError(f"{least} nodes are asked for, and the site has {len(planning)} that you may use.")
    latest = earliest + HORIZON_S
    closed = off_hours.daytimes(earliest, latest + walltime_s) if settings.off_hours else []
    if not first_slot({"an idle host": []}, 1, walltime_s, earliest, latest, closed):
        raise SubmitRejectedError(
            f"{walltime_s / 3600:g} hours fit in no night, weekend or holiday of the next six weeks. "
            "A night has 14 hours, and a weekend 62. Shorten the `walltime`, or remove `off_hours`."
        )
    slot = first_slot(planning, least, walltime_s, earliest, latest, closed)
    # OAR takes no advance reservation for a best-effort job.
    in_advance = (settings.searches_for_start or earliest > now) and not oarsub.is_besteffort(settings, request)
    may_start_later = in_advance and settings.searches_for_start
    if slot and (slot.start == earliest or may_start_later):
        return Booking(min(slot.free, max(least, request.most_nodes)), slot.start if in_advance else None)

    when = f"from {clock.spell(slot.start)}" if slot else "at no time in the next six weeks"
    prospect = f"{least} {'is' if least == 1 else 'are'} free {when}"
    if settings.off_hours:
        raise QueueFullError(f"waiting for nodes in off hours: {prospect}")
    if settings.searches_for_start:
        raise QueueFullError(f"waiting for nodes: {prospect}")
    at_once = first_slot(planning, 1, walltime_s, earliest, earliest)
    free = f"{at_once.free if at_once else 0} of {len(planning)} nodes are free for the whole wall time"
    if in_advance:
        advice = "Choose another `start`, or `first`."
        raise SubmitRejectedError(f"at {clock.spell(earliest)}, {free}; {prospect}. {advice}")
    raise QueueFullError(f"{free}; {prospect}")
