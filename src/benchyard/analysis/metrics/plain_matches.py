"""Finding many matches of a metric's `regex` at once, where the pattern is simple and the numbers are plain.

This only saves time. Whenever anything is in doubt it declines, and the matches are then read one by one.
"""

import itertools
import re
from dataclasses import dataclass

from benchyard.analysis.metrics.captures import MAY_GO_ON_LEFT, MAY_GO_ON_RIGHT
from benchyard.analysis.reading import patterns, simple_patterns
from benchyard.analysis.reading.simple_patterns import SimplePattern
from benchyard.analysis.reading.text_blocks import OVERLAP
from benchyard.text import regexes

SHORTEST_TEXT = 64 << 10  # less is read quickly either way
_PLAIN_CHARACTERS = b"0123456789+-.eE"
# Matches at the start of a number that may begin further left.
_DOUBT_ON_LEFT = re.compile(rf"(?<={MAY_GO_ON_LEFT.pattern})(?<! )|(?<=[0-9m] )")


@dataclass(frozen=True)
class PlainMatches:
    """The groups of one or more matches in a row. Each is whole, and has only digits, signs, points and exponents."""

    texts: list[str]


def find(pattern: str, text: str, start: int, end: int) -> list[str] | None:
    """The groups of the matches from `start` to `end`, which begins a line. None if they must be read one by one."""
    if end - start < SHORTEST_TEXT or not patterns.has_time_to_spare():
        return None
    simple = simple_patterns.recognised(pattern)
    if not simple or any(regexes.beside_wildcards(pattern, 1)):
        return None
    with patterns.charged():
        if simple.required_text not in text:
            return []
        if not simple_patterns.has_short_lines(text):
            return None
        if simple.may_span_lines and _has_match_across(pattern, text, end):
            return None
        groups = _groups(pattern, simple, text, start, end)
    if groups is None or "".join(groups).encode().translate(None, _PLAIN_CHARACTERS):
        return None
    return groups


def _groups(pattern: str, simple: SimplePattern, text: str, start: int, end: int) -> list[str] | None:
    if simple.ends_with_group:
        # If the number may go on, the group takes all the rest. That has a newline, so it is not plain.
        pattern = rf"{pattern[:-1]}(?:(?:{MAY_GO_ON_RIGHT.pattern})(?s:.*)|))"
    expression = re.compile(pattern, re.MULTILINE)
    if not simple.begins_with_group:
        return expression.findall(text, start, end)
    matches = list(expression.finditer(text, start, end))
    if any(map(_DOUBT_ON_LEFT.match, itertools.repeat(text), map(re.Match.start, matches))):
        return None
    return [match[1] for match in matches]


def _has_match_across(pattern: str, text: str, position: int) -> bool:
    """Whether any match, wherever it began, would reach from before the position to after it."""
    expression = re.compile(pattern, re.MULTILINE)
    searched_from = max(0, position - OVERLAP)
    while (match := expression.search(text, searched_from)) and match.start() < position:
        if match.end() > position:
            return True
        searched_from = match.start() + 1
    return False
