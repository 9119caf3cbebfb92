"""Finding secrets in bytes, in the spellings in which commands print them."""

from __future__ import annotations

import functools
import json
import os
import re
from typing import TYPE_CHECKING, Callable, Iterable, Iterator, Mapping, NamedTuple

from ..protocol import folders

if TYPE_CHECKING:
    from ..protocol.worker_messages import PrepareOrder, WorkerOrder

SHORTEST = 6  # see `can_be_masked`
_SHORTEST_WORD = 12  # one word of a secret is looked for by itself from this length on
_MOST_WORDS = 2000  # for a secret with more, the pattern would be too slow to compile
_FRAGMENT_LENGTH = 4
_LONGEST_GAP = 64
# What may stand between the words of a secret: white space, or its escapes.
_GAP = rb"(?:\s|\\[nrt]){0,%d}" % _LONGEST_GAP


def _in_json(value: str) -> str:
    return json.dumps(value)[1:-1]


def _in_url(value: str) -> str:
    from urllib.parse import quote

    return quote(os.fsencode(value), safe="")


def _in_single_quotes(value: str) -> str:
    return value.replace("'", "'\\''")


_SPELLINGS: dict[str, Callable[[str], str]] = {
    "plain": str,
    "json": _in_json,
    "url": _in_url,
    "shell": _in_single_quotes,
}


class SecretPiece(NamedTuple):
    """Names a part of a secret without giving its value: a range of the bytes of one of its spellings."""

    name: str  # of the secret
    spelling: str  # a key of _SPELLINGS
    start: int
    length: int

    def of(self, value: str) -> bytes:
        """This part of the secret's value."""
        return os.fsencode(_SPELLINGS[self.spelling](value))[self.start : self.start + self.length]


def can_be_masked(value: str) -> bool:
    """A shorter value is common in ordinary output, and the gaps would tell what it is."""
    return len(value.strip()) >= SHORTEST


class Secrets:
    """The values of secrets by name, and the search for them."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)
        self.reach = 0  # the most bytes that one match can cover
        self._literals: dict[bytes, SecretPiece] = {}
        # For secrets of several words, which a program may have wrapped anew: a pattern with a group for each word.
        self._reflowed: list[tuple[re.Pattern[bytes], list[SecretPiece]]] = []
        for name, value in self.values.items():
            if can_be_masked(value):
                self._add(name, value)

    def _add(self, name: str, value: str) -> None:
        for spelling, spell in _SPELLINGS.items():
            spelt = os.fsencode(spell(value))
            self._literals.setdefault(spelt, SecretPiece(name, spelling, 0, len(spelt)))
            self.reach = max(self.reach, len(spelt))
        data = os.fsencode(value)
        lines = _pieces(name, rb"\S(?:[^\r\n]*\S)?", data)
        words = _pieces(name, rb"\S+", data)
        long_lines = [line for line in lines if line.length >= SHORTEST]
        long_words = [word for word in words if word.length >= _SHORTEST_WORD]
        for piece in long_lines + long_words:
            self._literals.setdefault(piece.of(value), piece)
        if 1 < len(words) <= _MOST_WORDS:
            pattern = _GAP.join(b"(%s)" % re.escape(word.of(value)) for word in words)
            self._reflowed.append((re.compile(pattern), words))
            self.reach = max(self.reach, len(data) + 2 * _LONGEST_GAP * len(words))

    def find(self, data: bytes) -> Iterator[tuple[int, SecretPiece]]:
        """The offset of each piece in the data. Pieces may overlap, as when one secret holds another."""
        for literal, piece in self._literals.items():
            offset = data.find(literal)
            while offset >= 0:
                yield offset, piece
                offset = data.find(literal, offset + len(literal))
        for pattern, words in self._reflowed:
            for match in pattern.finditer(data):
                for group, word in enumerate(words, 1):
                    yield match.start(group), word

    def masked(self, data: bytes) -> bytes:
        result = bytearray(data)
        for offset, piece in self.find(data):
            result[offset : offset + piece.length] = b"*" * piece.length
        return bytes(result)

    def masked_text(self, text: str) -> str:
        return self.masked(text.encode(errors="replace")).decode(errors="replace")

    def masked_fragments(self, text: str) -> str:
        """For a message that quotes output in part: any four characters in a row of a secret are masked."""
        result = list(text)
        for start in range(len(text) - _FRAGMENT_LENGTH + 1):
            end = start + _FRAGMENT_LENGTH
            if any(text[start:end] in value for value in self.values.values()):
                result[start:end] = "*" * _FRAGMENT_LENGTH
        return self.masked_text("".join(result))

    def tail(self, path: str, length: int) -> str:
        """The end of a log, masked. The file is left as it is."""
        data = folders.last_bytes(path, length + self.reach)
        return self.masked(data)[-length:].decode(errors="replace").replace("\0", "")


def _pieces(name: str, pattern: bytes, data: bytes) -> list[SecretPiece]:
    return [SecretPiece(name, "plain", match.start(), len(match[0])) for match in re.finditer(pattern, data)]


@functools.lru_cache(maxsize=8)
def _cached(items: Iterable[tuple[str, str]]) -> Secrets:
    return Secrets(dict(items))


def of_order(order: WorkerOrder | PrepareOrder) -> Secrets:
    """All the campaign's secrets, since a task that names none may still inherit one, or read it from a file."""
    values = order.get("all_secrets") or order["secrets"]
    return _cached(tuple(values.items()))
