"""Finding the JSON documents in output, whatever else is printed around them, in linear time."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from benchyard.analysis.reading.numerals import UnreadableError

MAX_DOCUMENT_LENGTH = 32 << 20

# The start of a line on which an object or an array begins.
_START = re.compile(r'^[ \t]*+(?=\{\s*+(?:["}]|\Z)|\[\s*+(?:[-0-9"\[{]|\Z))', re.MULTILINE)
_DECIMAL_COMMA = re.compile(r'"[^"\n]{0,60}" *: *-?[0-9]+,\Z')
_BRACKET_OR_STRING = re.compile(r'[\[\]{}]|"(?:[^"\\]++|\\.)*+"')
_MORE_BRACKETS = re.compile(r"[\s\[]*")
_FIRST_TRY = 256  # characters
# An error so near the end of a piece may only be a token that the end has cut, such as `-Infinity` or an escape.
_LONGEST_TOKEN = 32
# Python gives up at a depth of about 1,000 or more, so the text up to this depth has been read by then.
_DEPTH_READ = 700
_MOST_DIGITS = 400  # any longer integer is infinite as a float


def _integer(digits: str) -> float:
    """A JSON integer of any length. Python refuses to make an `int` of thousands of digits."""
    return int(digits) if len(digits) <= _MOST_DIGITS else float(digits)


_DECODER = json.JSONDecoder()
_DECODER_OF_ANY_INTEGER = json.JSONDecoder(parse_int=_integer)


class _CutError(Exception):
    """The text ends inside the document."""


def documents(blocks: Iterable[str], longest: int | None = None) -> Iterator[Any]:
    """The documents that begin a line. One that is broken or cut short is skipped, with all that is inside it."""
    longest = longest or MAX_DOCUMENT_LENGTH
    blocks = iter(blocks)
    text = next(blocks, "")
    following = next(blocks, None)
    position = 0
    while True:
        start = _START.search(text, position)
        if start:
            try:
                found, position = _decode(text, start.end(), is_last=following is None)
            except _CutError:
                text = text[start.end() :]
            else:
                yield from found
                continue
        else:
            text = ""
        if following is None:
            return
        if len(text) > longest:
            raise UnreadableError(f"a JSON document is larger than the limit of {longest >> 20} MiB")
        # The text is doubled, so that a long document is decoded only a few times.
        wanted = min(2 * len(text), longest) + 1
        while following is not None and len(text) < wanted:
            text += following
            following = next(blocks, None)
        position = 0


def _decode(text: str, start: int, is_last: bool) -> tuple[list[Any], int]:
    """A list with the document at `start`, or an empty one; and the position from which to search on."""
    # Tried on growing pieces, since an error costs time in proportion to the text before it.
    size = _FIRST_TRY
    decoder = _DECODER
    while True:
        piece = text[start : start + size]
        try:
            document, length = decoder.raw_decode(piece)
        except RecursionError:
            return [], _past_deep_nesting(text, start)
        except json.JSONDecodeError as error:
            may_be_cut = error.pos > len(piece) - _LONGEST_TOKEN or error.msg.startswith("Unterminated string")
            if may_be_cut and len(piece) == size:
                size *= 8
                continue
            if may_be_cut and not is_last:
                raise _CutError from None
            _refuse_decimal_comma(text, start + error.pos)
            return [], start + max(1, error.pos)
        except ValueError:
            decoder = _DECODER_OF_ANY_INTEGER  # which is slower
            continue
        return [document], start + length


def _past_deep_nesting(text: str, start: int) -> int:
    """Where to search on after a document that is nested too deeply.

    Each of the next lines may seem to begin a document, and would be read to the same depth again.
    """
    position = start + 1
    depth = 0
    for token in _BRACKET_OR_STRING.finditer(text, start):
        position = token.end()
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        if not 0 < depth < _DEPTH_READ:
            break
    more = _MORE_BRACKETS.match(text, position)
    return more.end() if more else position


def _refuse_decimal_comma(text: str, error_at: int) -> None:
    """Raises UnreadableError if a decimal comma broke the document, as C's printf writes in some locales.

    To skip the document would give an earlier one's value.
    """
    if text[error_at - 1] != ",":
        return
    before = _DECIMAL_COMMA.search(text, max(0, error_at - 100), error_at)
    digits = re.match("[0-9]+", text[error_at : error_at + 20])
    if before and digits:
        problem = f"{before[0]}{digits[0]} has a decimal comma, which JSON does not allow"
        raise UnreadableError(f"{problem}. Run the program with `env: {{LC_ALL: C}}`")
