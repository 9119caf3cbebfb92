"""The site that a name stands for when no campaign is named: the campaigns in this folder are asked first."""

import os
import re
from pathlib import Path

from benchyard.campaign import definition, document, nearby
from benchyard.campaign.document import MapNode
from benchyard.campaign.planner import Choices, Planner
from benchyard.campaign.sites import FILE_CHOICE, HOSTS_PREFIX, Sites
from benchyard.errors import InputError
from benchyard.model.site import Site
from benchyard.providers import registry


def choose(choice: str, campaign: str | None = None) -> list[Site]:
    """The sites of one --site: a name, `ssh:HOSTS`, or a file."""
    if campaign is not None:
        source = definition.from_file(Path(campaign))
        return Sites(registry, source.sites, source.base).choose(choice)
    if choice.startswith(HOSTS_PREFIX) or FILE_CHOICE.fullmatch(choice):
        return Sites(registry).choose(choice)
    site = choice.partition("@")[0]
    with_sites = _with_sites(site)
    owners = [name for name, sites in with_sites.items() if site in sites.entries]
    if len({document.dump(with_sites[name].entries[site]) for name in owners}) > 1:
        advice = "Name one with --campaign, or give the site a file of its own."
        raise InputError(f'{" and ".join(owners)} differ on what the site "{site}" is. {advice}')
    # With no owner, a campaign's sites still serve to correct a slip in the name.
    asked = owners or list(with_sites)
    return Sites(registry, with_sites[asked[0]] if asked else None, Path.cwd()).choose(choice)


def used_by(campaign: str) -> list[Site]:
    return list(Planner(definition.from_file(Path(campaign)), Choices(), registry).sites.values())


def only(sites: list[Site], holder: str, how: str) -> Site:
    """`how` is what the user can write before a site's name to choose it."""
    if len(sites) != 1:
        names = ", ".join(site.name for site in sites)
        raise InputError(f"{holder} has {len(sites)} sites, and one is needed. Write {how}NAME, with one of: {names}.")
    return sites[0]


def _with_sites(name: str) -> dict[str, MapNode]:
    """A faulty campaign is passed over, unless it may be the one that defines the site."""
    found = {}
    for file, text in nearby.campaigns().items():
        try:
            source = definition.from_file(Path(file))
            Sites(registry, source.sites, source.base)
        except InputError:
            if re.search(rb"\b%s\s*:" % re.escape(os.fsencode(name)), text):
                raise
        else:
            if isinstance(source.sites, MapNode):
                found[file] = source.sites
    return found
