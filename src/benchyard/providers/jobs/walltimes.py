"""Shortens a wall time that was derived from `timeout` to what the queue allows."""

import dataclasses
import logging
import math
import re

from benchyard.providers.abilities import WalltimeLimits
from benchyard.providers.base import JobRequest, Scheduler
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs.shapes import JobShape
from benchyard.text.units import roughly

log = logging.getLogger("benchyard")

# Tried in turn where a scheduler refuses a wall time and does not say what it allows.
_COMMON_LIMITS_S = (
    *(hours * 3600 for hours in (336, 168, 120, 96, 72, 48, 36, 24, 12, 8, 6, 4, 3, 2, 1)),
    *(minutes * 60 for minutes in (30, 20, 15, 10, 5)),
)
_SHORTEST_LIMIT_S = 60  # a smaller number in a refusal is not a wall time


def is_about_walltime(refusal: str) -> bool:
    return bool(re.search(r"(?i)time.?limit|wall|runlimit|MinutesPerJob", refusal))


def with_walltime_hint(refusal: str, shape: JobShape) -> str:
    """The wall time that was refused may be our own default, which the user has never seen."""
    walltime_s = shape.request.walltime_s
    if walltime_s and not shape.derived_walltime and is_about_walltime(refusal):
        return f"{refusal.rstrip('.')}. It asks for {roughly(walltime_s)}: set a shorter `walltime`"
    return refusal


def _name_on_any_hosts(shape: JobShape) -> str:
    """Jobs that differ only in the hosts that they are pinned to meet the same limits."""
    return shape.on_hosts(()).name


class Walltimes:
    """Remembers the wall time that each shape of job asks for. One that the user has given is never changed."""

    def __init__(self, scheduler: Scheduler, front: FrontEnd) -> None:
        self._scheduler = scheduler
        self._front = front
        self._fitted_s: dict[str, float | None] = {}
        self._reported_s: set[float] = set()

    async def request(self, shape: JobShape) -> JobRequest:
        """What to submit for this shape."""
        wanted = shape.request
        if not shape.derived_walltime or not wanted.walltime_s:
            return wanted
        name = _name_on_any_hosts(shape)
        if name not in self._fitted_s:
            self._fitted_s[name] = await self._first_try_s(wanted, wanted.walltime_s)
        return dataclasses.replace(wanted, walltime_s=self._fitted_s[name])

    async def _first_try_s(self, wanted: JobRequest, wanted_s: float) -> float | None:
        """None where the user's own option or variable is to decide."""
        scheduler = self._scheduler
        if not isinstance(scheduler, WalltimeLimits):
            return wanted_s
        if scheduler.is_given_walltime(wanted.options, self._front.environment):
            return None
        return min(wanted_s, await scheduler.longest_walltime_s(self._front, wanted) or math.inf)

    async def shorten(self, shape: JobShape, refusal: str) -> bool:
        """After a refusal, go down to the next limit, and in the end to the queue's default. False if none helps."""
        refused = await self.request(shape)
        if not shape.derived_walltime or not refused.walltime_s or not is_about_walltime(refusal):
            return False
        known = []
        if isinstance(self._scheduler, WalltimeLimits):
            known = await self._scheduler.walltime_limits_s(self._front, refusal)
        shorter = [limit for limit in known if _SHORTEST_LIMIT_S <= limit < refused.walltime_s]
        if not shorter:
            shorter = [limit for limit in _COMMON_LIMITS_S if limit < refused.walltime_s]
        self._fitted_s[_name_on_any_hosts(shape)] = max(shorter, default=None)
        return True

    def report(self, shape: JobShape) -> None:
        """Once a job has been accepted, say if it has less time than its runs may take."""
        fitted_s = self._fitted_s.get(_name_on_any_hosts(shape), shape.request.walltime_s)
        wanted_s = shape.request.walltime_s
        if fitted_s and wanted_s and fitted_s < wanted_s and fitted_s not in self._reported_s:
            self._reported_s.add(fitted_s)
            log.warning(
                f"{self._scheduler.site.label}: with its `timeout`, a run may need a job of {roughly(wanted_s)}. "
                f"The queue allows less, so jobs ask for {roughly(fitted_s)}. For longer runs, choose another `queue`."
            )
