"""The names of several hosts, in brief."""

from collections.abc import Iterable, Sequence


def folded(names: Iterable[str]) -> str:
    """Such as `node[1-3,7]`."""
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    names = list(names)
    try:
        return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP)) if len(names) > 1 else "".join(names)
    except NodeSetException:
        return ",".join(names)


def hosts_in_brackets(site: str, hosts: Sequence[str]) -> str:
    """Such as ` (node[1-2])`, to follow a run's name. Nothing for this machine."""
    return f" ({folded(hosts)})" if hosts and site != "local" else ""
