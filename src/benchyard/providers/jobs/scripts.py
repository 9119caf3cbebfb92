"""What a batch job asks for and what it runs. Pure, so that `plan --scripts` shows just what `run` submits."""

import dataclasses
import json
import math
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from benchyard.agent.protocol import folders, order_queue, wire
from benchyard.campaign.sites import Site
from benchyard.model.plan import Container, Plan, Resources, RunSettings, digest
from benchyard.providers import registry, ssh
from benchyard.providers.base import Job, JobEnvironment, JobRequest, Submission

_PACKED_JOBS = 4
_POD_JOBS = 16
_POD_WALLTIME_S = 86400.0
_PACKED_WALLTIME_S = 3600.0
_START_AND_END_S = 240.0  # of a job, besides its run
_DEPLOY_S = 1800.0
_WALLTIME_STEP_S = 300.0
# A packed job waits only for the runs that those just finished may release. A reservation would be hard to get again.
_IDLE_S = 5
_RESERVED_IDLE_S = 600
_PYTHON = "-I -S -X utf8"
ENTERED = "entered"


@dataclass(frozen=True)
class JobShape:
    """The jobs of one lane. `slots` is how many runs each takes at a time, and 0 for one per core.

    Pods are made for just one `resources`. A `derived_walltime` comes from `timeout`, and may be cut to fit a queue.
    """

    request: JobRequest
    slots: int
    resources: Resources | None = None
    derived_walltime: bool = dataclasses.field(default=False, repr=False)

    @property
    def lane(self) -> str:
        return digest(repr(self).encode())[:8]


def most_jobs(site: Site) -> int | None:
    if site.reserves:
        return 1
    if site.pack:
        return site.max_jobs or _PACKED_JOBS
    return site.max_jobs or (_POD_JOBS if site.makes_pods else None)


def kind_of(site: Site, resources: Resources) -> JobShape:
    """A reservation serves every demand. Otherwise a job is as large as the runs that it takes at a time."""
    if site.makes_pods:
        return _kind_of_pod(site, resources)
    limit_s = site.walltime or (_PACKED_WALLTIME_S if site.packed else None)
    common = JobRequest(queue=site.queue, account=site.account, walltime_s=limit_s, options=tuple(site.options))
    if site.reserves:
        least, most = site.nodes or (1, 1)
        return JobShape(
            dataclasses.replace(common, nodes=least, most_nodes=most * (most > least), ranks=0, exclusive=True),
            site.slots,
        )
    slots = site.slots if site.pack and not resources.exclusive else 1
    ranks = math.ceil(resources.ranks / resources.nodes) or 1
    times = slots or 1
    request = JobRequest(
        nodes=resources.nodes,
        ranks=ranks * times,
        cpus=(resources.cpus or ranks * (slots > 1)) * times,
        gpus=resources.gpus * times,
        memory_bytes=resources.memory_bytes * slots,
        exclusive=resources.exclusive or not slots,
        licences=tuple((name, count * times) for name, count in resources.licences),
        queue=resources.queue or common.queue,
        account=resources.account or common.account,
        walltime_s=resources.walltime_s or limit_s,
        options=common.options + resources.options,
    )
    # A licence is held for one run, and nobody can say beforehand how many cores a node will have.
    return JobShape(request, slots or int(bool(resources.licences)))


class JobShapes:
    """The kind of job for each run of a plan on one site. Where no `walltime` is given, it follows from `timeout`."""

    def __init__(self, site: Site, plan: Plan) -> None:
        self._longest_s = 0.0
        if site.reserves or site.makes_pods:
            used = {point.run_settings for point in plan.points if point.site == site.name}
            self._longest_s = max((plan.run_settings[run_settings].longest_s for run_settings in used), default=0.0)
        if site.makes_pods and not site.walltime and self._longest_s > _POD_WALLTIME_S:
            site = dataclasses.replace(site, walltime=_walltime_s(self._longest_s))
        self.site = site

    def of(self, run_settings: RunSettings) -> JobShape:
        site = self.site
        kind = kind_of(site, run_settings.resources)
        longest_s = self._longest_s if site.reserves else run_settings.longest_s
        if not longest_s or site.makes_pods or site.job:
            return kind
        if site.walltime or (run_settings.resources.walltime_s and not site.reserves):
            return kind
        if registry.of(site).is_given_walltime(kind.request.options, {}):
            return kind
        walltime_s = _walltime_s(longest_s + (_DEPLOY_S if site.deploy else 0))
        if walltime_s <= (kind.request.walltime_s or 0):
            return kind  # a packed job's default is enough
        request = dataclasses.replace(kind.request, walltime_s=walltime_s)
        return dataclasses.replace(kind, request=request, derived_walltime=True)


def _walltime_s(run_s: float) -> float:
    """Rounded up, so that runs with much the same `timeout` share an array."""
    return math.ceil((run_s + _START_AND_END_S) / _WALLTIME_STEP_S) * _WALLTIME_STEP_S


def _kind_of_pod(site: Site, resources: Resources) -> JobShape:
    """As on any host, a node carries one run at a time unless the site has `slots`."""
    slots = site.slots if site.pack and not resources.exclusive else 1
    if not slots and (resources.cpus or resources.gpus or resources.memory_bytes):
        slots = 1  # a pod is sized before its node's cores are known
    container = resources.container or Container()
    request = JobRequest(
        nodes=resources.nodes,
        cpus=resources.cpus * slots,
        gpus=resources.gpus * slots,
        memory_bytes=resources.memory_bytes * slots,
        exclusive=resources.exclusive or site.slots == 1 or not slots,
        walltime_s=pod_walltime_s(site, resources),
        container=msgspec.structs.replace(container, image=container.image or site.image),
    )
    return JobShape(request, slots, resources)


def pod_walltime_s(site: Site, resources: Resources | None) -> float:
    return (resources.walltime_s if resources else None) or site.walltime or _POD_WALLTIME_S


def prefix(lease: str) -> str:
    """How the names of all of a lease's jobs begin."""
    return f"benchyard-{lease}-"


@dataclass(frozen=True)
class Scripts:
    """The files of a lease's lanes. `secrets` are names."""

    site: Site
    campaign: str
    root: str
    lease: str
    secrets: Collection[str] = ()

    @property
    def inside(self) -> JobEnvironment:
        return registry.of(self.site).inside

    @property
    def folder(self) -> str:
        return folders.of_lease(self.root, self.lease)

    @property
    def output(self) -> str:
        return f"{self.folder}/{order_queue.OUTPUT}"

    def path(self, kind: JobShape, name: str = order_queue.SCRIPT) -> str:
        return f"{self.folder}/{order_queue.LANES}/{kind.lane}/{name}"

    def submission(self, name: str, kind: JobShape, count: int, throttle: int) -> Submission:
        return Submission(name, kind.request, self.path(kind), self.output, count, throttle, self.campaign)

    def to_submit(self, kind: JobShape, request: JobRequest | None = None) -> dict[str, str]:
        """`request` is what will be asked for, if that is not the kind's own."""
        if kind.resources:
            return {}
        if self.site.deploy:
            # It runs on the front end, and only holds the nodes. They are entered one by one.
            until = "true" if self.site.keep else f"[ -d {shlex.quote(self.folder)} ]"
            return {order_queue.SCRIPT: f"#!/bin/sh\nwhile {until}; do sleep 5; done\n"}
        about = " ".join(f'"{word}"' for word in (self.inside.id, self.inside.hosts, self.inside.cpus))
        walltime_s = (request or kind.request).walltime_s
        terms = self._terms(kind, launcher=self.inside.launcher, keep=self.site.keep, walltime_s=walltime_s)
        return {order_queue.SCRIPT: self._script(self.path(kind, order_queue.TERMS), about), order_queue.TERMS: terms}

    def to_enter(self, kind: JobShape, job: Job, launchers: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """For a job that runs already. A host with no launcher is the one that we are on."""
        # What plain ssh starts is outside the job, so MPI cannot use the scheduler's launcher from there.
        is_outside = any(launcher and launcher[0] == "ssh" for launcher in launchers.values())
        variables = {} if is_outside else dict(self.inside.variables)
        terms = self._terms(kind, launchers=launchers, variables=variables, keep=False, walltime_s=job.left_s)
        script = self._script(self.path(kind, f"{ENTERED}.json"), shlex.join([job.id, " ".join(job.hosts), ""]))
        return {f"{ENTERED}.sh": script, f"{ENTERED}.json": terms}

    def _start(self, where: str, role: str) -> str:
        program = shlex.join([f"{self.folder}/{wire.PROGRAM}", where, role])
        return ssh.start_python(self.site.python, f'{_PYTHON} {program} "$@"')

    def _script(self, terms: str, about: str) -> str:
        return (
            "#!/bin/sh\n"
            "# Takes runs from the orders beside this script. The arguments are the job's id, hosts and CPUs.\n"
            f"set -- {about}\n{self._start(terms, 'job-runner')}"
        )

    def _terms(self, kind: JobShape, **own: Any) -> str:
        site = self.site
        request = kind.request
        terms = {
            "root": self.root,
            "packed": site.packed,
            "reserved": site.reserves,
            "slots": kind.slots,
            "cpus": request.cpus if kind.slots and request.cpus else None,
            "whole": request.exclusive,
            "gpus": site.gpus,
            "gpu_count": request.gpus,
            "memory_bytes": request.memory_bytes or None,
            "idle_s": _RESERVED_IDLE_S if site.reserves else min(_IDLE_S, site.lost_after),
            "lost_after_s": site.lost_after,
            "secrets": sorted(self.secrets),
            "variables": dict(self.inside.variables),
            "first_line": self._start(self.folder, "pipe-agent"),
        }
        return json.dumps(terms | own, indent=1) + "\n"
