"""Pairs of hosts, in an order in which those that follow each other share no host."""

import itertools
import math
from collections.abc import Iterator, Sequence

Pair = tuple[str, str]


def all_pairs(hosts: Sequence[str]) -> Iterator[Pair]:
    """The rounds of a round-robin tournament, one after the other. In a round, no host is in two pairs."""
    # They sit on a circle with an odd number of places. With an even number of hosts, the last sits in the middle.
    places = len(hosts) if len(hosts) % 2 else len(hosts) - 1
    for turn in range(places):
        if places < len(hosts):
            yield hosts[turn], hosts[-1]
        for distance in range(1, places // 2 + 1):
            yield hosts[(turn + distance) % places], hosts[(turn - distance) % places]


def spread_pairs(hosts: Sequence[str], count: int) -> Iterator[Pair]:
    """That many pairs, in which every host is about as often as any other.

    The hosts form a ring. Neighbours are paired first, then hosts that are two apart, and so on. So with as many pairs
    as hosts, each host has two partners, which tells a bad host from a bad link. One more host changes few pairs.
    """
    by_distance = (_pairs_at_distance(hosts, distance) for distance in range(1, len(hosts) // 2 + 1))
    return itertools.islice(itertools.chain.from_iterable(by_distance), count)


def _pairs_at_distance(hosts: Sequence[str], distance: int) -> Iterator[Pair]:
    """Steps of this length lead round the ring in one or more cycles. Every second step of each comes first."""
    cycle_count = math.gcd(len(hosts), distance)
    cycle_length = len(hosts) // cycle_count
    steps = list(range(0, cycle_length, 2))
    if cycle_length > 2:  # else the step back would give the same pair
        steps += range(1, cycle_length, 2)
    for step in steps:
        for cycle in range(cycle_count):
            position = cycle + step * distance
            yield hosts[position % len(hosts)], hosts[(position + distance) % len(hosts)]
