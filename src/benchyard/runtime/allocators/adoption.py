"""Takes up the leases that earlier controllers have left in the journal."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from benchyard.agent.protocol.version import UNVERSIONED, VERSION
from benchyard.model.records import Leased
from benchyard.model.site import Site
from benchyard.providers import registry
from benchyard.providers.settings import scheduler_site
from benchyard.providers.unversioned_terms import has_unversioned_terms
from benchyard.runtime.connections import Connections
from benchyard.runtime.interfaces import HostSpec


def adopt_leases(leases: Iterable[Leased], sites: Mapping[str, Site], connections: Connections) -> None:
    """A lease that no longer matches its site, or whose agent has another protocol version, only finishes its work."""
    for lease in leases:
        if lease.target.within:
            connections.add_unconnected(HostSpec(lease.target, None), lease.lease)
        else:
            connections.open(_spec_of(lease, sites, connections), lease.lease)


def _spec_of(lease: Leased, sites: Mapping[str, Site], connections: Connections) -> HostSpec:
    site = _matching_site(lease, sites)
    if not site:
        return HostSpec(lease.target, None)
    if lease.protocol != VERSION:
        return HostSpec(lease.target, None, outdated=True)
    if any(other.spec.target == lease.target for other in connections.of_site(site)):
        return HostSpec(lease.target, None)  # the host has an older lease, which gets the new work
    return HostSpec(lease.target, site, registry.targets(site).index(lease.target))


def _matching_site(lease: Leased, sites: Mapping[str, Site]) -> Site | None:
    """The site, or the member of a pool, that would still reach the lease's host in the same way."""
    if lease.site not in sites:
        return None
    for part in sites[lease.site].parts():
        targets = registry.targets(part)
        if _matches_by_older_digest(lease, part):
            targets = [replace(target, terms=lease.target.terms) for target in targets]
        if lease.target in targets:
            return part
    return None


def _matches_by_older_digest(lease: Leased, site: Site) -> bool:
    """Before there were protocol versions, the digest of what a site's jobs ask for was made in another way."""
    if lease.protocol != UNVERSIONED or not lease.target.terms or not site.has_scheduler:
        return False
    return has_unversioned_terms(scheduler_site(site), lease.target.terms)
