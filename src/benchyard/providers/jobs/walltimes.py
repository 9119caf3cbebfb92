"""Shortens a wall time that was derived from `timeout` to what the queue allows."""

import dataclasses
import logging
import math
import re

from benchyard.providers.base import JobRequest, Scheduler
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs.scripts import JobShape
from benchyard.text.units import roughly

log = logging.getLogger("benchyard")

# Tried in turn where a scheduler refuses a wall time and does not say what it allows.
_COMMON_LIMITS_S = (
    *(hours * 3600 for hours in (336, 168, 120, 96, 72, 48, 36, 24, 12, 8, 6, 4, 3, 2, 1)),
    *(minutes * 60 for minutes in (30, 20, 15, 10, 5)),
)


def is_about_walltime(refusal: str) -> bool:
    return bool(re.search(r"(?i)time.?limit|wall|runlimit|MinutesPerJob", refusal))


class Walltimes:
    """Remembers the wall time that each kind of job asks for. One that the user has given is never changed."""

    def __init__(self, scheduler: Scheduler, shell: FrontEnd) -> None:
        self._scheduler = scheduler
        self._shell = shell
        self._fitted: dict[str, JobRequest] = {}
        self._said: set[float | None] = set()

    async def request(self, kind: JobShape) -> JobRequest:
        """What to submit for this kind."""
        wanted = kind.request
        if not kind.derived_walltime or not wanted.walltime_s:
            return wanted
        if kind.lane not in self._fitted:
            walltime_s = None
            if not self._scheduler.is_given_walltime(wanted.options, self._shell.environment):
                longest_s = await self._scheduler.longest_walltime_s(self._shell, wanted)
                walltime_s = min(wanted.walltime_s, longest_s or math.inf)
            self._fitted[kind.lane] = dataclasses.replace(wanted, walltime_s=walltime_s)
        return self._fitted[kind.lane]

    async def shorten(self, kind: JobShape, refusal: str) -> bool:
        """After a refusal, go down to the next limit, and in the end to the queue's default. False if none helps."""
        refused = await self.request(kind)
        if not kind.derived_walltime or not refused.walltime_s or not is_about_walltime(refusal):
            return False
        known = await self._scheduler.walltime_limits_s(self._shell, refusal)
        shorter = [limit for limit in known if 60 <= limit < refused.walltime_s]
        if not shorter:
            shorter = [limit for limit in _COMMON_LIMITS_S if limit < refused.walltime_s]
        self._fitted[kind.lane] = dataclasses.replace(refused, walltime_s=max(shorter, default=None))
        return True

    def report(self, kind: JobShape) -> None:
        """Once a job has been accepted, say if it has less time than its runs may take."""
        fitted_s = self._fitted[kind.lane].walltime_s if kind.lane in self._fitted else None
        wanted_s = kind.request.walltime_s
        if fitted_s and wanted_s and fitted_s < wanted_s and fitted_s not in self._said:
            self._said.add(fitted_s)
            log.warning(
                f"{self._scheduler.site.label}: with its `timeout`, a run may need a job of {roughly(wanted_s)}. "
                f"The queue allows less, so jobs ask for {roughly(fitted_s)}. For longer runs, choose another `queue`."
            )
