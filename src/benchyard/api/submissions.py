"""The submissions that a `run` would make, worked out without a word to any scheduler."""

import collections
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from benchyard.agent.protocol import order_queue
from benchyard.campaign.sites import SCHEDULERS, Site
from benchyard.control.runs import Run
from benchyard.errors import SiteError
from benchyard.providers import batch, registry
from benchyard.providers.base import DEFAULT_ARRAY_LIMIT, SubmitRejectedError
from benchyard.providers.jobs import scripts as jobscripts
from benchyard.providers.jobs import shapes
from benchyard.providers.jobs.scaling import Demand, foresee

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
    counts: collections.Counter[shapes.JobShape] = collections.Counter()
    for number, count in run_settings.items():
        counts[kinds.of(launch.plan.run_settings[number])] += count
    demands = [Demand(shape.name, shape, count) for shape, count in counts.items()]
    limit = site.settings.array_limit or DEFAULT_ARRAY_LIMIT
    for made, (shape, count, throttle) in enumerate(foresee(site, demands, limit, scheduler.throttles), 1):
        seen = (site.label, shape.name) in shown
        shown.add((site.label, shape.name))
        submission = scripts.submission(f"{jobscripts.prefix(scripts.lease)}{made:06}", shape, count, throttle)
        script = scheduler.document(submission) or ("" if seen else scripts.to_submit(shape)[order_queue.SCRIPT])
        if not (seen and site.reserves):
            yield site.label, scheduler.command(submission), script
