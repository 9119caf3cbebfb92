"""What a batch job asks for and what it runs. Pure, so that `plan --scripts` shows just what `run` submits."""

import dataclasses
import json
import math
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from benchyard.agent import folders, lanes, wire
from benchyard.campaign.sites import Site
from benchyard.plan import Container, Demand, digest
from benchyard.providers import schedulers, ssh
from benchyard.providers.schedulers.base import Job, Request, Submission

_PACKED_JOBS, _POD_JOBS = 4, 16
_POD_WALLTIME_S = 86400.0
_PACKED_WALLTIME_S = 3600.0
# A packed job waits only for the runs that those just finished may release. A reservation would be hard to get again.
_IDLE_S, _RESERVED_IDLE_S = 5, 600
_PYTHON = "-I -S -X utf8"
ENTERED = "entered"


@dataclass(frozen=True)
class Kind:
    """The jobs of one lane. `slots` is how many runs each takes at a time, and 0 for one per core.

    Pods are made for just one `demand`.
    """

    request: Request
    slots: int
    demand: Demand | None = None

    @property
    def lane(self) -> str:
        return digest(repr(self).encode())[:8]


def most_jobs(site: Site) -> int | None:
    if site.reserves:
        return 1
    if site.pack:
        return site.max_jobs or _PACKED_JOBS
    return site.max_jobs or (_POD_JOBS if site.makes_pods else None)


def kind_of(site: Site, demand: Demand) -> Kind:
    """A reservation serves every demand. Otherwise a job is as large as the runs that it takes at a time."""
    if site.makes_pods:
        return _kind_of_pod(site, demand)
    limit_s = site.walltime or (_PACKED_WALLTIME_S if site.packed else None)
    common = Request(queue=site.queue, account=site.account, walltime_s=limit_s, options=tuple(site.options))
    if site.reserves:
        least, most = site.nodes or (1, 1)
        return Kind(
            dataclasses.replace(common, nodes=least, most_nodes=most * (most > least), ranks=0, exclusive=True),
            site.slots,
        )
    slots = site.slots if site.pack and not demand.exclusive else 1
    ranks, times = math.ceil(demand.ranks / demand.nodes) or 1, slots or 1
    request = Request(
        nodes=demand.nodes,
        ranks=ranks * times,
        cpus=(demand.cpus or ranks * (slots > 1)) * times,
        gpus=demand.gpus * times,
        memory_bytes=demand.memory_bytes * slots,
        exclusive=demand.exclusive or not slots,
        licences=tuple((name, count * times) for name, count in demand.licences),
        queue=demand.queue or common.queue,
        account=demand.account or common.account,
        walltime_s=demand.walltime_s or limit_s,
        options=common.options + demand.options,
    )
    # A licence is held for one run, and nobody can say beforehand how many cores a node will have.
    return Kind(request, slots or int(bool(demand.licences)))


def _kind_of_pod(site: Site, demand: Demand) -> Kind:
    """As on any host, a node carries one run at a time unless the site has `slots`."""
    slots = site.slots if site.pack and not demand.exclusive else 1
    if not slots and (demand.cpus or demand.gpus or demand.memory_bytes):
        slots = 1  # a pod is sized before its node's cores are known
    container = demand.container or Container()
    request = Request(
        nodes=demand.nodes,
        cpus=demand.cpus * slots,
        gpus=demand.gpus * slots,
        memory_bytes=demand.memory_bytes * slots,
        exclusive=demand.exclusive or site.slots == 1 or not slots,
        walltime_s=pod_walltime_s(site, demand),
        container=msgspec.structs.replace(container, image=container.image or site.image),
    )
    return Kind(request, slots, demand)


def pod_walltime_s(site: Site, demand: Demand | None) -> float:
    return (demand.walltime_s if demand else None) or site.walltime or _POD_WALLTIME_S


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
    def inside(self) -> schedulers.base.Inside:
        return schedulers.of(self.site).inside

    @property
    def folder(self) -> str:
        return folders.of_lease(self.root, self.lease)

    @property
    def output(self) -> str:
        return f"{self.folder}/{lanes.OUTPUT}"

    def path(self, kind: Kind, name: str = lanes.SCRIPT) -> str:
        return f"{self.folder}/{lanes.LANES}/{kind.lane}/{name}"

    def submission(self, name: str, kind: Kind, count: int, throttle: int) -> Submission:
        return Submission(name, kind.request, self.path(kind), self.output, count, throttle, self.campaign)

    def to_submit(self, kind: Kind) -> dict[str, str]:
        if kind.demand:
            return {}
        if self.site.deploy:
            # It runs on the front end, and only holds the nodes. They are entered one by one.
            until = "true" if self.site.keep else f"[ -d {shlex.quote(self.folder)} ]"
            return {lanes.SCRIPT: f"#!/bin/sh\nwhile {until}; do sleep 5; done\n"}
        about = " ".join(f'"{word}"' for word in (self.inside.id, self.inside.hosts, self.inside.cpus))
        terms = self._terms(kind, launcher=self.inside.launcher, keep=self.site.keep)
        return {lanes.SCRIPT: self._script(self.path(kind, lanes.TERMS), about), lanes.TERMS: terms}

    def to_enter(self, kind: Kind, job: Job, launchers: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """For a job that runs already. A host with no launcher is the one that we are on."""
        terms = self._terms(kind, launchers=launchers, keep=False, walltime_s=job.left_s)
        script = self._script(self.path(kind, f"{ENTERED}.json"), shlex.join([job.id, " ".join(job.hosts), ""]))
        return {f"{ENTERED}.sh": script, f"{ENTERED}.json": terms}

    def _start(self, where: str, role: str) -> str:
        program = shlex.join([f"{self.folder}/{wire.PROGRAM}", where, role])
        return ssh.start_python(self.site.python, f'{_PYTHON} {program} "$@"')

    def _script(self, terms: str, about: str) -> str:
        return (
            "#!/bin/sh\n"
            "# Takes runs from the orders beside this script. The arguments are the job's id, hosts and CPUs.\n"
            f"set -- {about}\n{self._start(terms, 'foreman')}"
        )

    def _terms(self, kind: Kind, **own: Any) -> str:
        site, request = self.site, kind.request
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
            "walltime_s": request.walltime_s,
            "idle_s": _RESERVED_IDLE_S if site.reserves else min(_IDLE_S, site.lost_after),
            "lost_after_s": site.lost_after,
            "secrets": sorted(self.secrets),
            "variables": dict(self.inside.variables),
            "first_line": self._start(self.folder, "hand"),
        }
        return json.dumps(terms | own, indent=1) + "\n"
