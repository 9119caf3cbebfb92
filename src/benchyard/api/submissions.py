"""The submissions that a `run` would make, for `plan --scripts`. No scheduler is asked anything."""

import asyncio
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from benchyard.agent.protocol import layout
from benchyard.api.launch import Launch
from benchyard.control.needs.graph import NeedsGraph
from benchyard.control.runs import Run
from benchyard.errors import SiteError
from benchyard.model.plan import Plan
from benchyard.providers import abilities, recording, registry
from benchyard.providers.base import DEFAULT_ARRAY_LIMIT, JobRequest, Scheduler, SubmitRejectedError
from benchyard.providers.jobs.scaling import Demand, expected_arrays
from benchyard.providers.jobs.scripts import JobScripts, prefix
from benchyard.providers.jobs.shapes import JobShape, JobShapes
from benchyard.providers.settings import SchedulerSite, scheduler_site
from benchyard.text.hostlist import natural


class ForeseenSubmission(NamedTuple):
    """A command that would be run on a site's front end."""

    site: str
    command: list[str]
    script: str  # what the scheduler would be given, or empty if that has been shown already


class _ReadyRuns(NamedTuple):
    """The runs of a site that become ready together."""

    depth: int  # in the graph of needs
    site: str


class _RunKind(NamedTuple):
    """Runs that need the same shape of job."""

    run_settings: int  # a position in the plan's
    hosts: tuple[str, ...]  # that they are pinned to


def foreseen(launch: Launch, runs: Collection[Run]) -> Iterator[ForeseenSubmission]:
    """The submissions for the first runs, and then for those that need them."""
    shown: dict[str, set[str]] = defaultdict(set)  # by site, the shapes of job that have been submitted
    for stage, runs_by_kind in sorted(_stages(launch.plan, runs).items()):
        for part in launch.planner.sites[stage.site].parts():
            if not part.has_scheduler:
                continue
            site = scheduler_site(part)
            if site.settings.job:
                continue
            try:
                yield from _of_stage(launch, site, runs_by_kind, shown[site.label])
            except SubmitRejectedError as error:
                raise SiteError(f"{site.label}: {error}") from None


def _stages(plan: Plan, runs: Collection[Run]) -> dict[_ReadyRuns, Counter[_RunKind]]:
    """For each stage, how many of its runs are of each kind."""
    depths = NeedsGraph(plan).depths()
    stages: dict[_ReadyRuns, Counter[_RunKind]] = defaultdict(Counter)
    for run in sorted(runs, key=lambda run: run.point):
        point = plan.points[run.point]
        stages[_ReadyRuns(depths[run.point], point.site)][_RunKind(point.run_settings, plan.pinned_hosts(point))] += 1
    return stages


def _of_stage(
    launch: Launch, site: SchedulerSite, runs_by_kind: Counter[_RunKind], shown: set[str]
) -> Iterator[ForeseenSubmission]:
    """The names of the shapes that it submits are added to `shown`."""
    shapes = JobShapes(site, launch.plan)
    site = shapes.site
    runs_by_shape = Counter[JobShape]()
    for kind, count in runs_by_kind.items():
        runs_by_shape[shapes.of(launch.plan.run_settings[kind.run_settings], kind.hosts)] += count
    demands = [Demand(shape.name, shape, count) for shape, count in runs_by_shape.items()]

    scheduler = registry.scheduler(site)
    root = str(launch.path.absolute()) if registry.targets(site)[0].in_place else "ROOT"
    scripts = JobScripts(site, launch.plan.name, root, "LEASE")
    arrays = expected_arrays(site, demands, _array_size(scheduler), abilities.can_throttle(scheduler))
    for number, (shape, size, throttle) in enumerate(arrays, 1):
        is_first = shape.name not in shown
        shown.add(shape.name)
        if site.reserves and not is_first:
            continue  # the reservation of an earlier stage serves this one too
        submission = scripts.submission(f"{prefix(scripts.lease)}{number:06}", shape, size, throttle)
        if site.reserves:
            submission = dataclasses.replace(submission, request=_with_pinned_hosts(shape.request, launch.plan, site))
        command = asyncio.run(recording.submit_command(scheduler, submission))
        script = command.stdin
        if not script and is_first:
            script = scripts.to_submit(shape)[layout.JOB_SCRIPT]
        yield ForeseenSubmission(site.label, list(command.argv), script)


def _with_pinned_hosts(request: JobRequest, plan: Plan, site: SchedulerSite) -> JobRequest:
    """A reservation asks for them by name. If it is larger, `run` also names others that are idle at the time."""
    if not plan.has_pinned_runs():
        return request
    pinned = [plan.pinned_hosts(point) for point in plan.points if point.site == site.name]
    hosts = tuple(sorted({host for own in pinned for host in own}, key=natural))
    if not hosts:
        return request
    least = request.nodes if site.settings.keep or not all(pinned) else 0
    return dataclasses.replace(request, nodes=max(least, len(hosts)), most_nodes=0, hosts=hosts)


def _array_size(scheduler: Scheduler) -> int:
    if not isinstance(scheduler, abilities.Arrays):
        return 1
    return scheduler.settings.array_limit or DEFAULT_ARRAY_LIMIT
