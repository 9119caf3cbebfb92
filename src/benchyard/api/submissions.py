"""The submissions that a `run` would make, worked out without a word to any scheduler."""

import collections
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from benchyard.agent.protocol import order_queue
from benchyard.campaign.sites import SCHEDULERS, Site
from benchyard.control.runs import Run
from benchyard.errors import SiteError
from benchyard.model.records import Submitted
from benchyard.providers import batch, registry
from benchyard.providers.base import DEFAULT_ARRAY_LIMIT, SubmitRejectedError
from benchyard.providers.jobs import scripts as jobscripts
from benchyard.providers.jobs import shapes
from benchyard.providers.jobs.old_tracker import JobTracker

if TYPE_CHECKING:
    from benchyard.api.launch import Launch


def foreseen(launch: "Launch", runs: Collection[Run]) -> Iterator[tuple[str, list[str], str]]:
    """The site, the command, and any script not shown before: for the first runs, then for those that need them."""
    plan = launch.plan
    depths: list[int] = []
    need_depths: dict[int, int] = {}
    for point in plan.points:
        for need in set(point.needs) - need_depths.keys():
            need_depths[need] = 1 + max(depths[index] for index in plan.needs[need].points)
        depths.append(max(map(need_depths.__getitem__, point.needs), default=0))
    waves: dict[tuple[int, str], collections.Counter[int]] = collections.defaultdict(collections.Counter)
    for run in sorted(runs, key=lambda run: run.point):
        point = plan.points[run.point]
        waves[depths[run.point], point.site][point.run_settings] += 1
    shown: set[tuple[str, str]] = set()
    for (_, name), run_settings in sorted(waves.items(), key=lambda wave: wave[0]):
        for site in launch.planner.sites[name].parts():
            if site.provider in SCHEDULERS and not site.job:
                try:
                    yield from _of_site(launch, site, run_settings, shown)
                except SubmitRejectedError as error:
                    raise SiteError(f"{site.label}: {error}") from None


def _of_site(
    launch: "Launch", site: Site, run_settings: collections.Counter[int], shown: set[tuple[str, str]]
) -> Iterator[tuple[str, list[str], str]]:
    """`run_settings` counts the runs by their policy's position in the plan."""
    kinds = shapes.JobShapes(site, launch.plan)
    site = kinds.site
    scheduler = registry.of(site)
    root = str(launch.path.absolute()) if batch.targets(site)[0].in_place else "ROOT"
    scripts = jobscripts.JobScripts(site, launch.plan.name, root, "LEASE")
    jobs = JobTracker(site)
    for number, count in run_settings.items():
        kind = kinds.of(launch.plan.run_settings[number])
        lane = jobs.lane(kind.name)
        lane.kind = kind
        lane.waiting.update({(str(number), n): ("", 0.0) for n in range(count)})
    limit = site.array_limit or DEFAULT_ARRAY_LIMIT
    made = 0
    while wanted := jobs.wanted(limit, scheduler.throttles, 0):
        for lane, count, throttle in wanted:
            assert lane.kind
            made += 1
            name = f"{jobscripts.prefix(scripts.lease)}{made:06}"
            jobs.submitted(Submitted("", name, lane.name, count, throttle, [], 0), None)
            seen = (site.label, lane.name) in shown
            shown.add((site.label, lane.name))
            submission = scripts.submission(name, lane.kind, count, throttle)
            script = scheduler.document(submission) or scripts.to_submit(lane.kind)[order_queue.SCRIPT] * (not seen)
            if not (seen and site.reserves):
                yield site.label, scheduler.command(submission), script
