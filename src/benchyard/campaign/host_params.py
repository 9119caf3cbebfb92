"""Hosts as the values of parameters: `{hosts: each}` and `{hosts: pairs}`."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from benchyard.campaign import host_pairs
from benchyard.campaign.document import MapNode, Node, ScalarNode, items_of
from benchyard.campaign.field_types import Fixed, check_keys, checked, expect, one_of
from benchyard.errors import InputError, Place
from benchyard.model.plan import digest
from benchyard.model.site import Site, SiteKind
from benchyard.text import hostlist, quantities

HostRow = tuple[str, ...]


class SiteHosts(NamedTuple):
    """What a host parameter chooses from."""

    site: Site
    hosts: Sequence[str]
    seed: int  # the campaign's


class HostRows(NamedTuple):
    """The values of a host parameter, or of two that take pairs. They are counted before any is listed."""

    size: int
    rows: Callable[[], list[HostRow]]


def read(
    names: Sequence[str], entry: MapNode, chosen: Node | None, site_hosts: Callable[[Place], SiteHosts], most: int
) -> HostRows:
    """`chosen` is what --set gives: some hosts to keep to, or other keys. There may be `most` rows."""
    if isinstance(chosen, MapNode):
        entry = MapNode(chosen.place, entry.entries | chosen.entries, entry.keys | chosen.keys)
    check_keys(entry, dict.fromkeys(("hosts", "sample")))
    takes_pairs = _takes_pairs(names, entry)
    sample = None
    if "sample" in entry.entries:
        sample = Fixed(quantities.count(1)).read(entry.entries["sample"], "sample")
    site, hosts, seed = site_hosts(entry.place)
    if chosen is not None and not isinstance(chosen, MapNode):
        hosts = _chosen_hosts(chosen, site.name, hosts)
    if not takes_pairs:
        kept = set(_shuffled(hosts, seed)[:sample])
        return HostRows(len(kept), lambda: [(host,) for host in hosts if host in kept])

    if site.kind is SiteKind.THIS_MACHINE:
        return HostRows(0, list)  # so that the campaign's other tasks can be tried here. The planner tells the user
    if len(hosts) < 2:
        advice = "Choose a site with several, with --site or --hosts."
        problem = f'pairs need two hosts, and the site "{site.name}" gives only {hosts[0]}'
        raise InputError(f"{problem}. {advice}", entry.place)
    pair_count = len(hosts) * (len(hosts) - 1) // 2
    size = min(pair_count, sample or pair_count)
    if size > most:
        problem = f"{size:,} pairs of {len(hosts):,} hosts are past the limit of {most:,} points"
        raise InputError(f"{problem}. Take some, as in `sample: {3 * len(hosts)}`.", entry.place)
    if size == pair_count:
        return HostRows(size, lambda: _in_natural_order(host_pairs.all_pairs(hosts), hosts))
    return HostRows(size, lambda: _in_natural_order(host_pairs.spread_pairs(_shuffled(hosts, seed), size), hosts))


def _takes_pairs(names: Sequence[str], entry: MapNode) -> bool:
    node = entry.entries["hosts"]
    if not isinstance(node, ScalarNode):
        advice = "To name the hosts yourself, list them as the values, and add `resources: {hosts: [...]}`."
        raise InputError(f"`hosts` must be each or pairs. {advice}", node.place)
    kind = Fixed(one_of("each", "pairs").convert).read(node, "hosts")
    if kind == "pairs" and len(names) != 2:
        raise InputError('pairs need two parameters, as in "a, b": {hosts: pairs}.', node.place)
    if kind == "each" and len(names) != 1:
        raise InputError("`hosts: each` is for one parameter. For two, write {hosts: pairs}.", node.place)
    return bool(kind == "pairs")


def _chosen_hosts(chosen: Node, site: str, hosts: Sequence[str]) -> list[str]:
    patterns = [expect(item, ScalarNode, "hosts").text for item in items_of(chosen)]
    wanted: list[str] = checked(hostlist.expand, [",".join(patterns)], chosen.place)
    checked(lambda names: hostlist.check_known(names, hosts, site), wanted, chosen.place)
    return wanted


def _shuffled(hosts: Sequence[str], seed: int) -> list[str]:
    """A host's place comes from its own name, so that a sample stays much the same when the site's hosts change."""
    return sorted(hosts, key=lambda host: digest(f"{seed} {host}".encode()))


def _in_natural_order(pairs: Iterable[host_pairs.Pair], hosts: Sequence[str]) -> list[HostRow]:
    """Each pair is always written the same way round, so that its runs keep their ids when the site's hosts change."""
    place = {host: position for position, host in enumerate(sorted(hosts, key=hostlist.natural))}
    return [(first, second) if place[first] < place[second] else (second, first) for first, second in pairs]
