"""What the user asks of a replay, and the checks on it that come before anything is submitted."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchyard.errors import InputError, Place
from benchyard.model.records import Target
from benchyard.model.site import Site, SiteKind
from benchyard.providers.base import NodeSize
from benchyard.text.hostlist import natural
from benchyard.traces.cluster import check_size
from benchyard.traces.model import NOUNS, Trace, TraceJob, Unit
from benchyard.traces.replay.journal import ReplayBegun, ReplayHost

log = logging.getLogger("benchyard")


@dataclass(frozen=True)
class ReplaySettings:
    """A trace, and where and how fast to play it."""

    trace: Trace
    site: Site
    speedup: float = 1.0
    # Those of these that are given replace what the scheduler says of the cluster.
    nodes: int | None = None
    cpus_per_node: int | None = None
    gpus_per_node: int | None = None


def check_site(site: Site) -> None:
    if site.kind is not SiteKind.BATCH:
        problem = f'a replay needs a batch scheduler, and the provider of "{site.name}" is {site.provider}.'
        raise InputError(f"{problem} Name another site, or use `benchyard simulate`.", Place("--site"))
    if site.reserves:
        advice = "Give a site without `nodes` or `job`."
        raise InputError(f'"{site.name}" is one job, and a replay submits many. {advice}', Place("--site"))


def check_same_replay(begun: ReplayBegun, settings: ReplaySettings, target: Target, folder: Path) -> None:
    """Refuse to resume a replay with other settings."""
    if _without_lines(begun.jobs) != _without_lines(settings.trace.jobs):
        difference = "of another trace"
    elif begun.speedup != settings.speedup:
        difference = f"at --speedup {begun.speedup:g}"
    elif begun.site != settings.site.name or not _is_same_cluster(begun.target, target):
        difference = f'on the site "{begun.site}" as it was then'
    else:
        return
    raise InputError(f"{folder} holds a replay {difference}. Choose another folder.", Place("-o"))


def _without_lines(jobs: tuple[TraceJob, ...]) -> list[TraceJob]:
    """A comment may have been added to the trace's file."""
    return [job._replace(line=0) for job in jobs]


def _is_same_cluster(one: Target, other: Target) -> bool:
    return one.provider == other.provider and one.login == other.login and one.cluster == other.cluster


def cluster_shape(settings: ReplaySettings, sizes: Mapping[str, NodeSize]) -> tuple[Unit, tuple[ReplayHost, ...]]:
    """What jobs are to ask for, and the nodes that have it. `sizes` is what the scheduler says, if anything."""
    hosts = _hosts(settings, sizes)
    unit = _unit(settings.trace, hosts)
    capacity = sum(host.devices(unit) for host in hosts)
    site_name = settings.site.name
    if not capacity:
        advice = f"The logs show what its jobs were seen to use, unless you give --nodes and --{unit}s-per-node."
        log.info(f"{site_name} does not say how large it is. {advice}")
        return unit, tuple(hosts)
    settings.trace.check_sizes(capacity, unit, f"{site_name} has", "Remove such jobs. Nothing was submitted.")
    return unit, tuple(host for host in hosts if host.devices(unit))


def _hosts(settings: ReplaySettings, sizes: Mapping[str, NodeSize]) -> list[ReplayHost]:
    cpus = settings.cpus_per_node or 0
    gpus = settings.gpus_per_node or 0
    count = settings.nodes or len(sizes)
    if settings.nodes or cpus or gpus:
        if not count:
            raise InputError(f"{settings.site.name} does not say how many nodes it has. Give --nodes too.")
        check_size(count, count * max(cpus, gpus), Place("--nodes"))
    if count == len(sizes):
        hosts = [ReplayHost(name, sizes[name].cpus, sizes[name].gpus) for name in sorted(sizes, key=natural)]
    else:
        largest = max(sizes.values(), default=NodeSize(cpus=0, gpus=0))
        hosts = [ReplayHost(None, largest.cpus, largest.gpus)] * count
    if cpus or gpus:
        return [ReplayHost(host.name, cpus, gpus) for host in hosts]
    return hosts


def _unit(trace: Trace, hosts: list[ReplayHost]) -> Unit:
    """As in a simulation, GPUs and processors can stand for each other."""
    other: Unit = "cpu" if trace.unit == "gpu" else "gpu"
    if any(host.devices(trace.unit) for host in hosts) or not any(host.devices(other) for host in hosts):
        return trace.unit
    if trace.jobs:
        log.warning(f"the nodes have no {NOUNS[trace.unit]}s, so a job asks for a {NOUNS[other]} in place of each.")
    return other
