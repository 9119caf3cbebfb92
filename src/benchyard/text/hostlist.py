"""Lists of hosts, as in `alice@node[01-04],login:2222`."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from benchyard.errors import shorten

# Far more than one controller can serve. It keeps a slip such as node[1-99999999] from using up the memory.
MAX_HOSTS = 10_000
# No leading dash, and nothing that a shell reads: ssh passes the name on to a ProxyCommand.
_HOST = re.compile(
    r"(?:\w[\w.@\\-]*@)?(?:\w[\w.+-]*(?::[0-9]{1,5})?|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*)", re.ASCII
)
_SPAN = re.compile(r"([0-9]{1,30})(?:-([0-9]{1,30})(?:/[0-9]{1,30})?)?")


def expand(patterns: Iterable[str]) -> list[str]:
    """The hosts in the order given. Raises ValueError with advice."""
    hosts: list[str] = []
    for pattern in _split(patterns):
        user, at, names = pattern.rpartition("@")
        if len(hosts) + math.prod(map(_size, re.findall(r"\[([^\]]*)\]", names))) > MAX_HOSTS:
            raise ValueError(f"a site is limited to {MAX_HOSTS:,} hosts.")
        hosts += [user + at + name for name in _names(names)]
    for host in hosts:
        if not _HOST.fullmatch(host):
            raise ValueError(f'"{shorten(host)}" is not a host. Write it like node1, alice@node[1-4] or node1:2222.')
    if len(set(hosts)) < len(hosts):
        twice = Counter(hosts).most_common(1)[0][0]
        raise ValueError(f"{twice} is listed twice. For several runs at a time on it, use `slots`.")
    if not hosts:
        raise ValueError("name at least one host.")
    return hosts


def _split(texts: Iterable[str]) -> Iterator[str]:
    """At commas and white space, except inside brackets."""
    for text in texts:
        yield from re.findall(r"(?:\[[^\]]*\]|[^,\s])+", text)


def natural(host: str) -> list[str]:
    """A key that sorts node2 before node10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", host)]


def _size(ranges: str) -> int:
    """Only what is counted here may be expanded: ClusterShell also reads numbers such as 9_999_999."""
    total = 0
    for part in ranges.split(","):
        span = _SPAN.fullmatch(part.replace(" ", ""))
        if not span:
            raise _no_range(f"[{ranges}]")
        total += abs(int(span[2] or span[1]) - int(span[1])) + 1
    return total


def _no_range(text: str) -> ValueError:
    return ValueError(f'"{shorten(text)}" is not a range of hosts. Write it like node[01-04,07].')


def _names(pattern: str) -> list[str]:
    if "[" not in pattern:
        return [pattern]
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    try:
        return list(NodeSet(pattern, resolver=RESOLVER_NOGROUP))
    except NodeSetException:
        raise _no_range(pattern) from None
