"""What a batch job asks for. Pure, so that `plan --scripts` shows just what `run` submits."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import msgspec

from benchyard.model.plan import Container, Plan, Resources, RunSettings, digest
from benchyard.model.site import Site
from benchyard.providers import registry
from benchyard.providers.abilities import WalltimeLimits
from benchyard.providers.base import JobRequest
from benchyard.providers.settings import SchedulerSite, on_demand_site, scheduler_site

# What a site gets unless it sets `max_jobs` or `walltime`.
_PACKED_JOBS = 4
_PACKED_WALLTIME_S = 3600.0
_ON_DEMAND_JOBS = 16
_ON_DEMAND_WALLTIME_S = 86400.0

_START_AND_END_S = 240.0  # of a job, besides its run
_DEPLOY_S = 1800.0
_WALLTIME_STEP_S = 300.0


@dataclass(frozen=True)
class JobShape:
    """A kind of job. Any job of one shape can take any of the runs that ask for that shape."""

    request: JobRequest
    slots: int  # how many runs it takes at a time, and 0 for one per core
    resources: Resources | None = None  # of the only runs that it takes, where hosts are made on demand
    derived_walltime: bool = False  # its wall time comes from `timeout`, and may be cut to fit a queue

    @functools.cached_property
    def name(self) -> str:
        """Names its order queue, and is in the journal. A new field with a default leaves it as it is."""
        request = {
            field.name: getattr(self.request, field.name)
            for field in dataclasses.fields(JobRequest)
            if getattr(self.request, field.name) != field.default
        }
        named = {"request": request, "slots": self.slots, "resources": self.resources}
        name = digest(msgspec.json.encode(named, order="sorted"))
        # There may be a shape for every pair of hosts, and among so many, short names would meet by chance.
        return name if self.request.hosts else name[:8]

    def on_hosts(self, hosts: tuple[str, ...]) -> "JobShape":
        if hosts == self.request.hosts:
            return self
        return dataclasses.replace(self, request=dataclasses.replace(self.request, hosts=hosts))


def most_jobs(site: Site) -> int | None:
    """How many of a lease's jobs may run at once, if there is a limit."""
    site = scheduler_site(site)
    if site.reserves:
        return 1
    if site.settings.max_jobs:
        return site.settings.max_jobs
    if site.settings.pack:
        return _PACKED_JOBS
    return _ON_DEMAND_JOBS if site.makes_hosts else None


def within_runs(site: SchedulerSite, most_runs: int) -> tuple[SchedulerSite, int]:
    """The site with as few jobs, and how many runs each may have, so that at most `most_runs` are under way."""
    if site.reserves:
        return site, most_runs
    runs_per_job = (site.slots or most_runs) if site.packed else 1
    jobs = min(max(1, most_runs // runs_per_job), most_jobs(site) or most_runs)
    return site.with_settings(max_jobs=jobs), most_runs // jobs


def jobs_last(site: SchedulerSite) -> bool:
    """Whether a site's jobs stay when they have nothing to do, and are entered for their work."""
    return bool(site.settings.job or site.settings.keep or site.deploys or site.makes_hosts)


def on_demand_walltime_s(site: SchedulerSite, resources: Resources | None) -> float:
    if resources and resources.walltime_s:
        return resources.walltime_s
    return site.settings.walltime or _ON_DEMAND_WALLTIME_S


def shape_of(site: SchedulerSite, resources: Resources) -> JobShape:
    """The shape of job that a run needs.

    A reservation has one shape for all runs. Any other job is as large as the runs that it takes at a time.
    """
    if site.makes_hosts:
        return _on_demand_shape(site, resources)
    if site.reserves:
        return _reservation_shape(site)
    return _batch_shape(site, resources)


def _site_walltime_s(site: SchedulerSite) -> float | None:
    if site.settings.walltime:
        return site.settings.walltime
    return _PACKED_WALLTIME_S if site.packed else None


def _slots(site: SchedulerSite, resources: Resources) -> int:
    takes_all_slots = resources.exclusive or resources.has_service
    return site.slots if site.settings.pack and not takes_all_slots else 1


def _reservation_shape(site: SchedulerSite) -> JobShape:
    least, most = site.settings.nodes or (1, 1)
    request = JobRequest(
        nodes=least,
        most_nodes=most if most > least else 0,
        ranks=0,
        exclusive=True,
        queue=site.settings.queue,
        account=site.settings.account,
        walltime_s=_site_walltime_s(site),
        options=site.settings.options,
    )
    return JobShape(request, site.slots)


def _batch_shape(site: SchedulerSite, resources: Resources) -> JobShape:
    slots = _slots(site, resources)
    runs_at_once = slots or 1  # with a slot for each core, it asks for one run's share of a whole node
    ranks = math.ceil(resources.ranks / (resources.nodes - resources.service_nodes)) or 1
    cpus = resources.cpus
    if not cpus and slots > 1:
        cpus = ranks
    request = JobRequest(
        nodes=resources.nodes,
        ranks=ranks * runs_at_once,
        cpus=cpus * runs_at_once,
        gpus=resources.gpus * runs_at_once,
        memory_bytes=resources.memory_bytes * slots,
        exclusive=resources.exclusive or not slots,
        licences=tuple((name, count * runs_at_once) for name, count in resources.licences),
        queue=resources.queue or site.settings.queue,
        account=resources.account or site.settings.account,
        walltime_s=resources.walltime_s or _site_walltime_s(site),
        options=(*site.settings.options, *resources.options),
    )
    if not slots and resources.licences:
        slots = 1  # a licence is held for one run, and nobody can say beforehand how many cores a node will have
    return JobShape(request, slots)


def _on_demand_shape(site: SchedulerSite, resources: Resources) -> JobShape:
    """As on any host, a node carries one run at a time unless the site has `slots`."""
    slots = _slots(site, resources)
    if not slots and (resources.cpus or resources.gpus or resources.memory_bytes):
        slots = 1  # the host is sized before its node's cores are known
    container = resources.container or Container()
    request = JobRequest(
        nodes=resources.nodes,
        cpus=resources.cpus * slots,
        gpus=resources.gpus * slots,
        memory_bytes=resources.memory_bytes * slots,
        exclusive=resources.exclusive or site.slots == 1 or not slots,
        walltime_s=on_demand_walltime_s(site, resources),
        container=msgspec.structs.replace(container, image=container.image or on_demand_site(site).settings.image),
        hosts=resources.hosts,
    )
    return JobShape(request, slots, resources)


class JobShapes:
    """The shape of job for each run of a plan on one site. Where no `walltime` is given, it follows from `timeout`."""

    def __init__(self, site: Site, plan: Plan) -> None:
        site = scheduler_site(site)
        self._longest_run_s = 0.0
        if site.reserves or site.makes_hosts:
            used = {point.run_settings for point in plan.points if point.site == site.name}
            self._longest_run_s = max((plan.run_settings[position].longest_s for position in used), default=0.0)
        if site.makes_hosts and not site.settings.walltime and self._longest_run_s > _ON_DEMAND_WALLTIME_S:
            site = site.with_settings(walltime=_walltime_for_s(self._longest_run_s))
        self.site = site  # with any wall time that its runs need

    def of(self, run_settings: RunSettings, hosts: tuple[str, ...] = ()) -> JobShape:
        """`hosts` are those that the run is pinned to. A reservation has one shape for all runs all the same."""
        shape = self._on_any_hosts(run_settings)
        return shape if self.site.reserves else shape.on_hosts(hosts)

    def _on_any_hosts(self, run_settings: RunSettings) -> JobShape:
        site = self.site
        shape = shape_of(site, run_settings.resources)
        longest_s = self._longest_run_s if site.reserves else run_settings.longest_s
        if not longest_s or site.makes_hosts or self._is_given_walltime(shape, run_settings.resources):
            return shape
        if site.deploys:
            longest_s += _DEPLOY_S
        walltime_s = _walltime_for_s(longest_s)
        if walltime_s <= (shape.request.walltime_s or 0):
            return shape  # a packed job's default is enough
        request = dataclasses.replace(shape.request, walltime_s=walltime_s)
        return dataclasses.replace(shape, request=request, derived_walltime=True)

    def _is_given_walltime(self, shape: JobShape, resources: Resources) -> bool:
        site = self.site
        if site.settings.job or site.settings.walltime or (resources.walltime_s and not site.reserves):
            return True
        scheduler = registry.scheduler(site)
        return isinstance(scheduler, WalltimeLimits) and scheduler.is_given_walltime(shape.request.options, {})


def _walltime_for_s(run_s: float) -> float:
    """Rounded up, so that runs with much the same `timeout` share an array."""
    return math.ceil((run_s + _START_AND_END_S) / _WALLTIME_STEP_S) * _WALLTIME_STEP_S
