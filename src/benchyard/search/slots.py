"""How many runs a task's searches keep under way.

A point that is chosen while others have not ended is chosen without their results. So a search fills the slots that
there are, and chooses nothing ahead. A scheduler would take any number of runs, so there its limits stand in.
"""

from collections.abc import Mapping
from typing import NamedTuple

from benchyard.model.search import SearchSettings
from benchyard.model.site import Site
from benchyard.providers.jobs.shapes import most_jobs
from benchyard.providers.settings import scheduler_site

# Where nothing limits a scheduler's jobs, a search has this many under way, or a tenth of its budget if that is more.
_JOBS_WITHOUT_LIMIT = 8
_SHARE_OF_BUDGET = 10


class Load(NamedTuple):
    """The runs of a task's searches that have not settled."""

    runs: int
    begun: int
    # The hosts that the latest of them takes.
    nodes: int


def slot_count(site: Site, settings: SearchSettings, joined: Mapping[str, int], load: Load, jobs: int | None) -> int:
    """`joined` has the slots of the hosts that have joined, by the member of a pool. `jobs` is -j."""
    count = 0
    for part in site.parts():
        own = joined.get(part.member, 0)
        if part.has_scheduler:
            own = max(own, _of_scheduler(part, settings, load, jobs))
        count += own
    return max(1, min(count, jobs or count))


def _of_scheduler(site: Site, settings: SearchSettings, load: Load, jobs: int | None) -> int:
    limit = most_jobs(site)
    if limit is None:
        points = settings.budget_points or 0
        return jobs or max(_JOBS_WITHOUT_LIMIT, points * settings.search_count // _SHARE_OF_BUDGET)
    if not site.slots or scheduler_site(site).settings.job:
        # Only the jobs know their cores, or the hosts of a job that the user holds. So one run is always kept waiting.
        return max(limit, load.begun + 1)
    if site.reserves:
        return site.host_count * site.slots // (load.nodes or site.host_count)
    return limit * site.slots
