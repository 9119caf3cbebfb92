"""Splitting a large round into parts, so that its first run need not wait until all are sorted."""

import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import TypeVar

_Item = TypeVar("_Item")
# A place is a signed number of 8 bytes. The places of a part have the same highest byte.
_HIGHEST_BYTE = 7 if sys.byteorder == "little" else 0
_LOWER_BITS = 56


def places_of(points: Iterable[int], round_number: int, seed: int) -> Iterator[int]:
    """A run's place in its round is a hash, so that it is the same whichever other runs are left to do."""
    return map(hash, zip(points, repeat(round_number), repeat(seed), repeat(0)))


def place_of(point: int, round_number: int, seed: int) -> int:
    """What `places_of` gives for one point."""
    return hash((point, round_number, seed, 0))


def split(items: Sequence[_Item], places: Iterable[int]) -> Iterator[tuple[int, Iterator[_Item]]]:
    """The least possible place and the items of each part that has any. They are looked for only when read."""
    highest_bytes = array("q", places).tobytes()[_HIGHEST_BYTE::8]
    for signed_byte in range(-128, 128):
        byte = signed_byte % 256
        if byte in highest_bytes:
            yield signed_byte << _LOWER_BITS, _items_with(byte, highest_bytes, items)


def _items_with(byte: int, highest_bytes: bytes, items: Sequence[_Item]) -> Iterator[_Item]:
    index = highest_bytes.find(byte)
    while index >= 0:
        yield items[index]
        index = highest_bytes.find(byte, index + 1)
