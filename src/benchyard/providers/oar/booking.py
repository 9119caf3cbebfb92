"""When a reservation starts and how many hosts it takes, given a site's settings and its planning."""

import math
from dataclasses import dataclass

from benchyard.campaign.sites import Site
from benchyard.providers.base import JobRequest, QueueFullError, SubmitRejectedError, TooBigError
from benchyard.providers.grid5000 import off_hours
from benchyard.providers.oar import oarsub
from benchyard.providers.oar.oarstat import Clock
from benchyard.providers.oar.planning import Planning, first_slot

HORIZON_S = 6 * 7 * 86400
# Grid'5000's default.
ASSUMED_WALLTIME_S = 3600


@dataclass(frozen=True)
class Booking:
    """With no `start`, it is an ordinary submission."""

    nodes: int
    start: int | None


def length_s(request: JobRequest) -> int:
    return math.ceil(request.walltime_s or ASSUMED_WALLTIME_S)


def searches(site: Site) -> bool:
    return site.start == "first" or site.off_hours


def date(site: Site, clock: Clock, now: int) -> int | None:
    """The site's `start`, unless it has passed."""
    moment = clock.parse(site.start) if site.start and site.start != "first" else now
    return moment if moment > now else None


def choose(site: Site, request: JobRequest, planning: Planning, clock: Clock, now: int, earliest: int) -> Booking:
    """`clock` only spells dates."""
    least = request.nodes
    length = length_s(request)
    if not planning:
        raise SubmitRejectedError(oarsub.no_host(site, request))
    if len(planning) < least:
        raise TooBigError(f"{least} nodes are asked for, and the site has {len(planning)} that you may use.")
    latest = earliest + HORIZON_S
    closed = off_hours.daytimes(earliest, latest + length) if site.off_hours else []
    if not first_slot({"any": []}, 1, length, earliest, latest, closed):
        raise SubmitRejectedError(
            f"{length / 3600:g} hours fit in no night, weekend or holiday of the next six weeks. A night has 14 hours, "
            "and a weekend 62. Shorten the `walltime`, or remove `off_hours`."
        )
    slot = first_slot(planning, least, length, earliest, latest, closed)
    # OAR takes no advance reservation for a best-effort job.
    reserves = (searches(site) or earliest > now) and not oarsub.is_besteffort(site, request)
    if slot and (slot.start == earliest or (reserves and searches(site))):
        return Booking(min(slot.free, max(least, request.most_nodes)), slot.start if reserves else None)
    hope = f"from {clock.spell(slot.start)}" if slot else "at no time in the next six weeks"
    hope = f"{least} {'is' if least == 1 else 'are'} free {hope}"
    if searches(site):
        raise QueueFullError(f"waiting for nodes{' in off hours' * site.off_hours}: {hope}")
    at_once = first_slot(planning, 1, length, earliest, earliest)
    free = f"{at_once.free if at_once else 0} of {len(planning)} nodes are free for the whole wall time"
    if reserves:
        raise SubmitRejectedError(f"at {clock.spell(earliest)}, {free}; {hope}. Choose another `start`, or `first`.")
    raise QueueFullError(f"{free}; {hope}")
