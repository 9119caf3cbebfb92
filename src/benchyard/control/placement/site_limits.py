"""What each site can hold at all, whichever of its hosts are connected or free now."""

from benchyard.control.events import HostSize
from benchyard.model.plan import Resources


class SiteLimits:
    """The sizes of each site's hosts, and what its schedulers have refused. A run's hosts are all of one member.

    A site that is no pool has one member, whose name is empty.
    """

    def __init__(self) -> None:
        # By site and member. None where the hosts cannot be known beforehand.
        self._sizes: dict[str, dict[str, tuple[HostSize, ...] | None]] = {}
        # How many hosts are known beforehand, for each site whose hosts have been listed.
        self.host_counts: dict[str, int] = {}
        # The sites where runs may land on different hosts.
        self.with_several_hosts: set[str] = set()
        self._refusals: dict[tuple[str | None, str, Resources], str] = {}
        self._cached_shortages: dict[tuple[str, Resources], str | None] = {}

    def note_hosts(self, site: str, member: str, sizes: tuple[HostSize, ...] | None) -> None:
        members = self._sizes.setdefault(site, {})
        members[member] = sizes or members.get(member)
        self.host_counts[site] = sum(len(known) for known in members.values() if known)
        if self.host_counts[site] > 1 or None in members.values():
            self.with_several_hosts.add(site)
        else:
            self.with_several_hosts.discard(site)
        self._cached_shortages.clear()

    def refuse(self, site: str | None, member: str, resources: Resources, reason: str) -> None:
        self._refusals[site, member, resources] = reason
        self._cached_shortages.clear()

    def is_refused(self, site: str | None, member: str, resources: Resources) -> bool:
        return (site, member, resources) in self._refusals

    def refusal(self, site: str, resources: Resources) -> str | None:
        """Why the scheduler of a site that is no pool has refused such runs."""
        return self._refusals.get((site, "", resources))

    def shortage(self, site: str, resources: Resources) -> str | None:
        """Why the site can never hold such a run."""
        try:
            return self._cached_shortages[site, resources]
        except KeyError:
            reason = self._site_shortage(site, resources)
            self._cached_shortages[site, resources] = reason
            return reason

    def _site_shortage(self, site: str, resources: Resources) -> str | None:
        reasons = []
        for member, sizes in self._sizes.get(site, {}).items():
            if sizes is None:
                refusal = self._refusals.get((site, member, resources))
                reason = f'{refusal} (site "{member or site}")' if refusal else None
            else:
                reason = _shortage_of_hosts(member or site, sizes, resources)
            if reason is None:
                return None
            reasons.append(reason)
        return "; ".join(reasons) or None


def _shortage_of_hosts(name: str, sizes: tuple[HostSize, ...], resources: Resources) -> str | None:
    largest_first = sorted(sizes, key=lambda size: (size.slots, size.cpus, size.gpus, size.memory_bytes))[::-1]
    reasons = [
        size.capacity().shortage(resources.cpus, resources.gpus, resources.memory_bytes) for size in largest_first
    ]
    wanted = resources.nodes or len(sizes)
    fitting = reasons.count(None)
    if fitting >= wanted:
        return None
    if fitting and wanted > 1:
        reason = f'needs {wanted} hosts, but site "{name}" has {fitting}'
        return f"{reason} that fit" if fitting < len(sizes) else reason
    reason = f'{reasons[0]} (site "{name}")'
    largest = largest_first[0]
    if largest.gpu_fault and resources.gpus > largest.gpus:
        return f"{reason}: {largest.gpu_fault}"
    return reason
