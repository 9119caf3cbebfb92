"""Splitting a large round into parts, so that its first run need not wait until all are sorted."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import TypeVar

_Item = TypeVar("_Item")
# A place is a signed number of 64 bits. The places of a part differ only in so many low bits.
_LOW_BITS = 56
# Makes a byte of the other bits, which is the number of the part.
_OFFSET = 128


def places_of(points: Iterable[int], round_number: int, seed: int) -> Iterator[int]:
    """A run's place in its round is a hash, so that it is the same whichever other runs are left to do."""
    return map(hash, zip(points, repeat(round_number), repeat(seed), repeat(0)))


def place_of(point: int, round_number: int, seed: int) -> int:
    """What `places_of` gives for one point."""
    return hash((point, round_number, seed, 0))


def split(items: Sequence[_Item], places: Iterable[int]) -> Iterator[tuple[int, Iterator[_Item]]]:
    """The least possible place and the items of each part that has any. They are looked for only when read."""
    part_numbers = bytes([(place >> _LOW_BITS) + _OFFSET for place in places])
    for number in range(256):
        if number in part_numbers:
            yield (number - _OFFSET) << _LOW_BITS, _items_of_part(number, part_numbers, items)


def _items_of_part(number: int, part_numbers: bytes, items: Sequence[_Item]) -> Iterator[_Item]:
    index = part_numbers.find(number)
    while index >= 0:
        yield items[index]
        index = part_numbers.find(number, index + 1)
