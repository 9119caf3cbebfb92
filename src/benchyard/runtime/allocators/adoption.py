"""Takes up the leases that earlier controllers have left in the journal."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from benchyard.agent.protocol.version import UNVERSIONED, VERSION
from benchyard.model.records import Leased, Target
from benchyard.model.site import Site
from benchyard.providers import registry
from benchyard.providers.settings import scheduler_site
from benchyard.providers.unversioned_terms import has_unversioned_terms
from benchyard.runtime.connections import Connections
from benchyard.runtime.interfaces import HostSpec


class _ListedHosts(NamedTuple):
    """The hosts of a site, or of one member of a pool."""

    site: Site
    places: dict[Target, int]  # of each host in the site's list
    adopted: set[Target]  # those whose earlier lease gets the new work


def adopt_leases(leases: Iterable[Leased], sites: Mapping[str, Site], connections: Connections) -> None:
    """A lease that no longer matches its site, or whose agent has another protocol version, only finishes its work."""
    listed: dict[str, list[_ListedHosts]] = {}  # by the site's name
    for lease in leases:
        if lease.target.within:
            connections.add_unconnected(HostSpec(lease.target, None), lease.lease)
            continue
        if lease.site in sites and lease.site not in listed:
            listed[lease.site] = [_list_hosts(part) for part in sites[lease.site].parts()]
        connections.open(_adopt(lease, listed.get(lease.site, [])), lease.lease)


def _list_hosts(site: Site) -> _ListedHosts:
    places: dict[Target, int] = {}
    for place, target in enumerate(registry.targets(site)):
        places.setdefault(target, place)
    return _ListedHosts(site, places, set())


def _adopt(lease: Leased, parts: list[_ListedHosts]) -> HostSpec:
    part = next((part for part in parts if _still_reaches(part, lease)), None)
    if not part:
        return HostSpec(lease.target, None)
    if lease.protocol != VERSION:
        return HostSpec(lease.target, None, outdated=True)
    if lease.target in part.adopted:
        return HostSpec(lease.target, None)  # the host has an older lease, which gets the new work
    part.adopted.add(lease.target)
    return HostSpec(lease.target, part.site, part.places[lease.target])


def _still_reaches(part: _ListedHosts, lease: Leased) -> bool:
    """Whether it would still reach the lease's host in the same way."""
    if _matches_by_older_digest(lease, part.site):
        return any(replace(target, terms=lease.target.terms) == lease.target for target in part.places)
    return lease.target in part.places


def _matches_by_older_digest(lease: Leased, site: Site) -> bool:
    """Before there were protocol versions, the digest of what a site's jobs ask for was made in another way."""
    if lease.protocol != UNVERSIONED or not lease.target.terms or not site.has_scheduler:
        return False
    return has_unversioned_terms(scheduler_site(site), lease.target.terms)
