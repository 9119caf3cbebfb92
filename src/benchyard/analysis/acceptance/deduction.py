"""From the pairs of hosts that passed or failed a test to the hosts and links that are at fault. Pure.

A bad host spoils all its pairs, and a bad link only one. So a pair that passed clears both of its hosts.
"""

import enum
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from benchyard.analysis.data.readings import Hosts

# A host that is near the limit passes with some partners by chance. It is still at fault if it fails with this many,
# and with this share of them.
_FEWEST_FAILURES_DESPITE_PASSES = 3
_LEAST_SHARE_DESPITE_PASSES = 2 / 3


class FaultKind(enum.Enum):
    """What the pairs show. Only the first two say where the fault is."""

    HOST = enum.auto()
    LINK = enum.auto()
    HOST_OR_LINK = enum.auto()  # a host failed with one good partner, and has passed with nobody
    HOST_OR_LINKS = enum.auto()  # a host failed with two partners, and passed with one
    BETWEEN_GROUPS = enum.auto()  # two groups of hosts pass among themselves, and fail with each other
    NO_GOOD_PARTNER = enum.auto()  # none of these hosts has met one that is known to be good


class Fault(NamedTuple):
    """Something that explains failed pairs."""

    kind: FaultKind
    hosts: Hosts  # those that are, or may be, at fault; or the ends of a link
    pairs: list[Hosts]  # the failed pairs that it explains
    other_group: Hosts = ()


def deduce(passed: Collection[Hosts], failed: Collection[Hosts]) -> list[Fault]:
    """Each pair is in sorted order."""
    return _Deduction(passed, failed).faults() if failed else []


def _partners(pairs: Iterable[Hosts]) -> dict[str, set[str]]:
    partners = defaultdict(set)
    for first, second in pairs:
        partners[first].add(second)
        partners[second].add(first)
    return dict(partners)


def _pair(first: str, second: str) -> Hosts:
    return (first, second) if first < second else (second, first)


class _Deduction:
    """Explains the failed pairs step by step. Each step removes those that it explains."""

    def __init__(self, passed: Collection[Hosts], failed: Collection[Hosts]) -> None:
        self._passed_with = _partners(passed)
        self._failed_with = _partners(failed)
        self._cleared = set(self._passed_with)

    def faults(self) -> list[Fault]:
        return [
            *self._hosts_that_never_passed(),
            *self._between_groups(),
            *self._hosts_that_mostly_failed(),
            *(Fault(FaultKind.LINK, pair, [pair]) for pair in self._failed_pairs()),
        ]

    def _hosts_that_never_passed(self) -> Iterator[Fault]:
        without_good_partner = []
        unexplained: set[Hosts] = set()
        for host in sorted(self._failed_with.keys() - self._cleared):
            good_partners = sorted(self._failed_with[host] & self._cleared)
            pairs = [_pair(host, partner) for partner in good_partners]
            if len(pairs) > 1:
                yield Fault(FaultKind.HOST, (host,), sorted(_pair(host, other) for other in self._failed_with[host]))
            elif pairs:
                yield Fault(FaultKind.HOST_OR_LINK, (host,), sorted(_pair(host, other) for other in good_partners))
            else:
                without_good_partner.append(host)
                unexplained.update(_pair(host, partner) for partner in self._failed_with[host])
        if without_good_partner:
            yield Fault(FaultKind.NO_GOOD_PARTNER, tuple(without_good_partner), sorted(unexplained))
        for host in self._failed_with.keys() - self._cleared:
            self._remove_pairs_of(host)

    def _between_groups(self) -> Iterator[Fault]:
        """As with a bad link between two switches. Two hosts on each side must be involved, or one may be the cause."""
        groups = self._groups()
        group_of = {host: number for number, group in enumerate(groups) for host in group}
        crossing = defaultdict(list)
        for pair in self._failed_pairs():
            crossing[frozenset(group_of[host] for host in pair)].append(pair)
        for numbers, pairs in crossing.items():
            ends = {host for pair in pairs for host in pair}
            if len(numbers) == 2 and all(len(ends.intersection(groups[number])) > 1 for number in numbers):
                smaller, larger = sorted((groups[number] for number in numbers), key=lambda group: (len(group), group))
                yield Fault(FaultKind.BETWEEN_GROUPS, smaller, pairs, larger)
                for first, second in pairs:
                    self._failed_with[first].remove(second)
                    self._failed_with[second].remove(first)

    def _groups(self) -> list[Hosts]:
        """The sets of hosts that passed pairs connect."""
        groups = []
        left = set(self._passed_with)
        for start in self._passed_with:
            if start not in left:
                continue
            left.remove(start)
            group = [start]
            for host in group:
                reached = self._passed_with[host] & left
                left -= reached
                group += reached
            groups.append(tuple(sorted(group)))
        return groups

    def _hosts_that_mostly_failed(self) -> Iterator[Fault]:
        """The worst first, so that its partners are not blamed for the pairs that they share with it."""
        for host in sorted(self._failed_with, key=lambda host: (-self._failed_share(host), host)):
            pairs = sorted(_pair(host, partner) for partner in self._failed_with[host])
            if len(pairs) > 1 and self._failed_share(host) >= _LEAST_SHARE_DESPITE_PASSES:
                is_sure = len(pairs) >= _FEWEST_FAILURES_DESPITE_PASSES
                yield Fault(FaultKind.HOST if is_sure else FaultKind.HOST_OR_LINKS, (host,), pairs)
                self._remove_pairs_of(host)

    def _failed_share(self, host: str) -> float:
        failures = len(self._failed_with[host])
        return failures / (failures + len(self._passed_with[host]))

    def _failed_pairs(self) -> list[Hosts]:
        pairs = ((host, partner) for host, partners in self._failed_with.items() for partner in partners)
        return sorted(pair for pair in pairs if pair[0] < pair[1])

    def _remove_pairs_of(self, host: str) -> None:
        for partner in self._failed_with.pop(host):
            self._failed_with[partner].remove(host)
