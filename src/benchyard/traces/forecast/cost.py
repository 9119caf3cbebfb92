"""What the runs that are left would cost, from the finished runs and the jobs that they ran in."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from benchyard.model.plan import Plan, Point, Resources
from benchyard.model.records import JobCharge
from benchyard.model.site import Site
from benchyard.providers.jobs.job_cost import requested
from benchyard.providers.jobs.shapes import shape_of
from benchyard.providers.settings import SchedulerSite, scheduler_site
from benchyard.store.charges import HOUR_S, node_seconds
from benchyard.store.state import JournalState
from benchyard.traces.forecast.durations import RunDurations


@dataclass
class CostEstimate:
    """What a site's remaining runs should cost. A figure is None where the size of some job cannot be known."""

    site: Site
    runs: int = 0  # that it covers
    unmeasured_runs: Counter[str] = field(default_factory=Counter)  # by task; they are left out
    node_hours: float = 0.0
    core_hours: float | None = 0.0
    gpu_hours: float | None = 0.0
    node_hours_left: float | None = None  # of the site's `max_node_hours`


class _JobSample(NamedTuple):
    """A job in which a finished run was made."""

    charge: JobCharge
    run_s: float


class _RunShare(NamedTuple):
    """How much of a job one run takes."""

    nodes: float
    cores: float | None
    gpus: float | None
    overhead_s: float  # for which its job lasts longer than the run


def estimate_costs(
    plan: Plan, state: JournalState, earlier: Plan | None, sites: Mapping[str, Site], runs_left: Mapping[int, int]
) -> list[CostEstimate]:
    """For each site with a scheduler and runs left. `runs_left` is by a point's position in the plan.

    A pool's estimate covers no runs, as nobody can say which of its sites will get them.
    """
    charged = [name for name, site in sites.items() if any(part.has_scheduler for part in site.parts())]
    runs_left = {position: count for position, count in runs_left.items() if plan.points[position].site in charged}
    if not runs_left:
        return []
    durations_s = RunDurations(plan, state, earlier, runs_left).by_point_s
    estimates = []
    for name in charged:
        own = {position: count for position, count in runs_left.items() if plan.points[position].site == name}
        if own and sites[name].members:
            estimates.append(CostEstimate(sites[name]))
        elif own:
            model = _SiteModel(scheduler_site(sites[name]), state, [plan, earlier] if earlier else [plan])
            estimates.append(model.estimate(plan, own, durations_s))
    return estimates


class _SiteModel:
    """Learns the size and the overhead of a site's jobs."""

    def __init__(self, site: SchedulerSite, state: JournalState, plans: Iterable[Plan]) -> None:
        self._site = site
        self._charges = state.charges.of_site(site.label)
        self._samples: dict[str, list[_JobSample]] = defaultdict(list)  # by the name of a shape
        self._shape_names: dict[Resources, str] = {}
        self._shares: dict[Resources, _RunShare] = {}
        by_job = {charge.job: charge for charge in self._charges if charge.elapsed_s and charge.nodes}
        for plan in plans:
            for point in plan.points:
                if point.site == site.name:
                    self._add_samples(plan, point, state, by_job)

    def _add_samples(self, plan: Plan, point: Point, state: JournalState, by_job: Mapping[str, JobCharge]) -> None:
        for result in map(state.result, state.run_ids(plan, point)):
            if result and result.job and result.job in by_job and result.started and result.ended:
                sample = _JobSample(by_job[result.job], result.ended - result.started)
                self._samples[self._shape_name(plan.settings_of(point).resources)].append(sample)

    def _shape_name(self, resources: Resources) -> str:
        if resources not in self._shape_names:
            self._shape_names[resources] = shape_of(self._site, resources).name
        return self._shape_names[resources]

    def estimate(self, plan: Plan, runs_left: Mapping[int, int], durations_s: Mapping[int, float]) -> CostEstimate:
        estimate = CostEstimate(self._site)
        for position, count in runs_left.items():
            point = plan.points[position]
            if position not in durations_s:
                estimate.unmeasured_runs[plan.tasks[point.task].name] += count
                continue
            resources = plan.settings_of(point).resources
            if resources not in self._shares:
                self._shares[resources] = self._share_of(resources)
            share = self._shares[resources]
            hours = count * (durations_s[position] + share.overhead_s) / HOUR_S
            estimate.runs += count
            estimate.node_hours += share.nodes * hours
            estimate.core_hours = _plus(estimate.core_hours, share.cores, hours)
            estimate.gpu_hours = _plus(estimate.gpu_hours, share.gpus, hours)
        limit = self._site.settings.max_node_hours
        if limit is not None:
            estimate.node_hours_left = max(0.0, limit - node_seconds(self._charges) / HOUR_S)
        return estimate

    def _share_of(self, resources: Resources) -> _RunShare:
        site = self._site
        shape = shape_of(site, resources)
        samples = self._samples[shape.name]
        job = samples[-1].charge if samples else requested("", shape.request)
        nodes = resources.nodes or job.nodes
        if site.packed and not resources.exclusive:
            slots = shape.slots or (job.cores or 1) / job.nodes / max(1, resources.cpus)
            nodes /= max(1.0, slots)
        cores = None if job.cores is None else nodes * job.cores / job.nodes
        gpus = None if job.gpus is None else nodes * job.gpus / job.nodes
        if site.packed:
            return _RunShare(nodes, cores, gpus, overhead_s=0.0)
        # The start and the end of a job take much the same time, whatever its size.
        samples = samples or [sample for others in self._samples.values() for sample in others]
        overheads_s = [(sample.charge.elapsed_s or 0) - sample.run_s for sample in samples]
        return _RunShare(nodes, cores, gpus, max(0.0, statistics.fmean(overheads_s or [0.0])))


def _plus(total: float | None, size: float | None, hours: float) -> float | None:
    return None if total is None or size is None else total + size * hours
