"""How much a host has to give, from its facts and its site's settings."""

import logging
from typing import Any

import msgspec

from benchyard.control.events import HostSize
from benchyard.model.site import Site, SiteKind
from benchyard.runtime.interfaces import HostSpec, OnDemandHost

log = logging.getLogger("benchyard")

# Enough to fill any array. The rest wait in the controller, so that a huge campaign is not all written out at once.
_MOST_QUEUED_ORDERS = 10_000


def of_queue(site: Site | None) -> HostSize:
    if site and site.reserves:
        return HostSize(_MOST_QUEUED_ORDERS, queue="packed", orders_per_host=site.slots or 1)
    return HostSize(_MOST_QUEUED_ORDERS, queue="packed" if site and site.packed else "unpacked")


def of_on_demand_host(host: OnDemandHost, facts: dict[str, Any]) -> HostSize:
    """If the host lists no GPUs, `facts` gets as many as it was made with."""
    slots = min(host.size.slots or facts["cpus"], facts["most_slots"])
    if host.size.dedicated_to and not facts["gpus"]:
        facts["gpus"] = [str(number) for number in range(host.size.dedicated_to.gpus * slots)]
    return msgspec.structs.replace(host.size, slots=slots)


def of_host(spec: HostSpec, facts: dict[str, Any], most_runs: int | None, warn: bool) -> HostSize:
    """The site's `gpus` replace those in `facts`. With `warn`, says so if the host cannot have all its slots."""
    site = spec.site
    if site and site.gpus is not None:
        facts["gpus"] = site.gpus
    if not site:
        slots = 1
    elif most_runs and site.kind is SiteKind.THIS_MACHINE:
        slots = most_runs
    else:
        slots = site.slots or facts["cpus"]
    most = facts["most_slots"]
    if slots > most and warn:
        log.warning(f"{spec.target.host} gets {most} slots, not {slots}. For more, raise `ulimit -n`.")
    gpu_count = len(facts["gpus"])
    return HostSize(min(slots, most), facts["cpus"], gpu_count, facts["memory_bytes"], gpu_fault=facts.get("gpu_fault"))
