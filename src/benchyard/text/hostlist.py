"""Lists of hosts, as in `alice@node[01-04],login:2222`."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from benchyard.errors import shorten, unknown

# Far more than one controller can serve. It keeps a slip such as node[1-99999999] from using up the memory.
MAX_HOSTS = 10_000
# No leading dash, and nothing that a shell reads: ssh passes the name on to a ProxyCommand.
_HOST = re.compile(
    r"(?:\w[\w.@\\-]*@)?(?:\w[\w.+-]*(?::[0-9]{1,5})?|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*)", re.ASCII
)
_MOST_FOLDED_DIGITS = 9  # Slurm holds the number in a machine word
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


def check_known(hosts: Iterable[str], known: Collection[str], site: str) -> None:
    """Raises ValueError for a host that is not one of the site's."""
    if strangers := set(hosts) - set(known):
        raise ValueError(f'on the site "{site}", {unknown("host", min(strangers, key=natural), known)}')


def _split(texts: Iterable[str]) -> Iterator[str]:
    """At commas and white space, except inside brackets."""
    for text in texts:
        yield from re.findall(r"(?:\[[^\]]*\]|[^,\s])+", text)


def natural(host: str) -> list[str]:
    """A key that sorts node2 before node10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", host)]


def fold(hosts: Iterable[str]) -> str:
    """Such as `gpu1,node[01-04,07]`. Only a number at the end of a name is folded, as older Slurms read no other."""
    numbers_by_stem = defaultdict(list)
    for host in sorted(set(hosts), key=natural):
        stem = host.rstrip("0123456789")
        if ":" in host or not stem or not 0 < len(host) - len(stem) <= _MOST_FOLDED_DIGITS:
            numbers_by_stem[host, False] = [""]
        else:
            numbers_by_stem[stem, True].append(host[len(stem) :])
    parts = []
    for (stem, _), numbers in numbers_by_stem.items():
        parts.append(stem + numbers[0] if len(numbers) == 1 else f"{stem}[{_spans(numbers)}]")
    return ",".join(parts)


def _spans(numbers: list[str]) -> str:
    """The first number of a span gives the width of all, so 09-10 is one span, and 9 and 010 are two."""
    spans: list[list[str]] = []
    for number in sorted(numbers, key=lambda number: (len(number), number)):
        if spans and number == str(int(spans[-1][-1]) + 1).zfill(len(spans[-1][0])):
            spans[-1].append(number)
        else:
            spans.append([number])
    return ",".join(span[0] if len(span) == 1 else f"{span[0]}-{span[-1]}" for span in spans)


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
