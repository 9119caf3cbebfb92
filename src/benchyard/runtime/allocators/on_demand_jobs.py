"""How many jobs to ask for where hosts are made on demand. Pure."""

from collections.abc import Collection, Mapping

from benchyard.providers.jobs.scaling import Demand
from benchyard.providers.jobs.shapes import JobShape, most_jobs
from benchyard.providers.jobs.tracker import JobTracker, TrackedJob
from benchyard.providers.settings import OnDemandSite

_MOST_CORES = 64  # a generous guess for a node that we have not seen, so that it never holds jobs back


def demands_for(
    waiting: Mapping[JobShape, int], site: OnDemandSite, tracker: JobTracker, room: float, busy_jobs: Collection[str]
) -> list[Demand]:
    """From the runs that wait for each shape of job. At most `room` more may start, and `busy_jobs` have attempts.

    Of the jobs with several hosts, one at a time looks for nodes, so that ours do not block each other. Pinned
    jobs cannot, as the controller gives no host to two of them.
    """
    usable = [tracked for tracked in tracker.jobs.values() if tracked.takes_work and not tracked.cancelled]
    multi_host_groups = {shape.name for shape in waiting if shape.request.nodes > 1 and not shape.request.hosts}
    is_gathering = any(
        tracked.group in multi_host_groups and began_waiting_within(tracked, tracker, site.settings.gather_within)
        for tracked in usable
    )
    starting_groups = {tracked.group for tracked in usable if not tracked.has_started}

    def turn(shape: JobShape) -> tuple[bool, float]:
        """A group whose job is on its way keeps its share of the room. Then comes the one that has waited longest."""
        return shape.name not in starting_groups, tracker.submitted_at(shape.name)

    job_limit = most_jobs(site) or 1
    demands = []
    for shape in sorted(waiting, key=turn):
        runs_per_job = shape.slots or 1
        most_runs_per_job = shape.slots or _MOST_CORES
        runs = int(max(0, min(waiting[shape], room)))
        room -= runs
        jobs = [tracked for tracked in usable if tracked.group == shape.name]
        if not site.packed:
            runs += len([tracked for tracked in jobs if tracked.job.id in busy_jobs])  # runs wait behind warm-ups there
        if shape.name in multi_host_groups and runs:
            coming = len([tracked for tracked in jobs if not site.packed or not tracked.has_started])
            allowed = coming if is_gathering else coming + 1
            if runs > coming:
                is_gathering = True
            runs = min(runs, allowed * runs_per_job)
        most_runs = job_limit * most_runs_per_job + len(jobs)
        demands.append(Demand(shape.name, shape, min(runs, most_runs)))
    return demands


def began_waiting_within(tracked: TrackedJob, tracker: JobTracker, duration_s: float) -> bool:
    return tracked.job.state == "waiting" and tracker.now - tracked.changed_at < duration_s
