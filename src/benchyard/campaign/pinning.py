"""What it means for a point's `resources` that it is pinned to hosts, by `resources.hosts` or by its parameters."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from benchyard.errors import InputError, Place, shorten
from benchyard.text import hostlist
from benchyard.text.units import counted


def pinned_resources(given: Mapping[str, Any], param_host_count: int, place: Place) -> dict[str, Any]:
    """The `resources` of a point that has this many host parameters, with its ranges of hosts written out."""
    resources = dict(given)
    if param_host_count:
        # Such a run tests its hosts, so no other may disturb it.
        resources.setdefault("exclusive", True)
    hosts: list[str] = []
    for pattern in resources.get("hosts", ()):
        hosts += hostlist.expand([pattern])
        if len(hosts) > hostlist.MAX_HOSTS:
            raise InputError(f"`hosts` is limited to {hostlist.MAX_HOSTS:,} hosts.", place)
    check_distinct(hosts, place)
    resources["hosts"] = tuple(hosts)
    count = len(hosts) or param_host_count
    if count and resources.setdefault("nodes", count) != count:
        problem = f"the run is pinned to {counted(count, 'host')}, but `nodes` is {resources['nodes'] or 'all'}"
        raise InputError(f"{problem}. Remove `nodes`.", place)
    return resources


def check_distinct(hosts: Sequence[str], place: Place) -> None:
    if len(set(hosts)) < len(hosts):
        twice = shorten(Counter(hosts).most_common(1)[0][0])
        advice = "Name it once, or leave such points out with `where`."
        raise InputError(f"the run is pinned to {twice} twice. {advice}", place)


def check_includes(hosts: Sequence[str], param_hosts: Mapping[str, str], place: Place) -> None:
    """`hosts` are those of `resources`. Without this check, a result could bear the name of a host that had no part."""
    for name, host in param_hosts.items():
        if host not in hosts:
            problem = f'`hosts` lacks {shorten(host)}, the host of the parameter "{name}"'
            raise InputError(f'{problem}. Add "${{{{ {name} }}}}" to it, or remove `hosts`.', place)
