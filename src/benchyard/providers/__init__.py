"""Reaching hosts. A provider turns a site into targets, and a target into a command that starts a relay there."""

from benchyard.campaign.sites import Site
from benchyard.providers import local
from benchyard.providers.relay import Relay
from benchyard.store.records import Target


def targets(site: Site) -> list[Target]:
    return local.targets(site)


async def connect(target: Target) -> Relay:
    """Raises SiteError, naming the host and the remedy."""
    return await local.connect(target)
