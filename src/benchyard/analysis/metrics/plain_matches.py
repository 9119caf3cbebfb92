"""Finding many matches of a metric's `regex` at once, where the pattern is simple and the numbers are plain.

The pattern may also have one wildcard. This only saves time: whenever anything is in doubt it declines, and the
matches are then read one by one.
"""

import functools
import itertools
import re
import time
from dataclasses import dataclass

from benchyard.analysis.metrics import wildcard_patterns
from benchyard.analysis.metrics.captures import MAY_GO_ON_LEFT, MAY_GO_ON_RIGHT
from benchyard.analysis.reading import patterns, simple_patterns
from benchyard.analysis.reading.simple_patterns import SimplePattern
from benchyard.analysis.reading.text_blocks import OVERLAP
from benchyard.text import regexes

SHORTEST_TEXT = 64 << 10  # less is read quickly either way
# A pattern with a wildcard searches so many characters at a time, and the rest of their last line. On the worst
# lines, that takes a few seconds.
_STEP = 1 << 10
_MOST_WILDCARD_S = 0.5  # for one text, well within the limit of matching one by one
_PLAIN_CHARACTERS = b"0123456789+-.eE"
# Matches at the start of a number that may begin further left.
_DOUBT_ON_LEFT = re.compile(rf"(?<={MAY_GO_ON_LEFT.pattern})(?<![^0-9m] )")


@dataclass(frozen=True)
class PlainMatches:
    """The groups of one or more matches in a row. Each is whole, and has only digits, signs, points and exponents."""

    texts: list[str]


def find(pattern: str, text: str, start: int, end: int) -> list[str] | None:
    """The groups of the matches from `start` to `end`, which begins a line. None if they must be read one by one."""
    if end - start < SHORTEST_TEXT or not patterns.has_time_to_spare():
        return None
    with_wildcard = wildcard_patterns.recognised(pattern)
    simple = simple_patterns.recognised(pattern) or with_wildcard
    if not simple:
        return None
    is_after_wildcard, is_before_wildcard = regexes.beside_wildcards(pattern, 1)
    if is_before_wildcard:
        return None
    with patterns.charged():
        if simple.required_text not in text:
            return []
        if not simple_patterns.has_short_lines(text):
            return None
        if simple.may_span_lines and _has_match_across(pattern, text, end):
            return None
        expression = _expression(pattern, is_after_wildcard, simple.ends_with_group)
        search = _groups_in_steps if with_wildcard else _groups
        groups = search(expression, simple, text, start, end)
    if groups is None or not all(groups) or "".join(groups).encode().translate(None, _PLAIN_CHARACTERS):
        return None
    return groups


@functools.lru_cache(maxsize=256)
def _expression(pattern: str, is_after_wildcard: bool, ends_with_group: bool) -> re.Pattern[str]:
    """It matches as the pattern does, until a number may begin in the wildcard, or go on past the pattern's end.

    That match takes all the rest of the text. Its group is then empty, or has a newline, and so is not plain.
    """
    tokens = regexes.tokens(pattern)
    opening = next(at for at, token in enumerate(tokens) if token.startswith("(") and token != "(?")
    before_group = "".join(tokens[:opening])
    after_opening = "".join(tokens[opening + 1 :])
    from_group = f"({after_opening}"
    if ends_with_group:
        from_group = rf"{from_group[:-1]}(?:(?:{MAY_GO_ON_RIGHT.pattern})(?s:.*)|))"
    if is_after_wildcard:
        from_group = rf"(?:{_DOUBT_ON_LEFT.pattern}(?:{after_opening}(?s:.*)|{from_group})"
    return re.compile(before_group + from_group, re.MULTILINE)


def _groups(expression: re.Pattern[str], simple: SimplePattern, text: str, start: int, end: int) -> list[str] | None:
    if not simple.begins_with_group:
        return expression.findall(text, start, end)
    matches = list(expression.finditer(text, start, end))
    if any(map(_DOUBT_ON_LEFT.match, itertools.repeat(text), map(re.Match.start, matches))):
        return None
    return [match[1] for match in matches]


def _groups_in_steps(
    expression: re.Pattern[str], simple: SimplePattern, text: str, start: int, end: int
) -> list[str] | None:
    """For a pattern that may be slow, and whose matches stay within a line. It declines if the pattern is slow."""
    deadline_s = time.monotonic() + _MOST_WILDCARD_S
    groups = []
    while start < end:
        step_end = text.find("\n", start + _STEP, end) + 1 or end
        found = _groups(expression, simple, text, start, step_end)
        if found is None or time.monotonic() > deadline_s:
            return None
        groups += found
        start = step_end
    return groups


def _has_match_across(pattern: str, text: str, position: int) -> bool:
    """Whether any match, wherever it began, would reach from before the position to after it."""
    expression = re.compile(pattern, re.MULTILINE)
    searched_from = max(0, position - OVERLAP)
    while (match := expression.search(text, searched_from)) and match.start() < position:
        if match.end() > position:
            return True
        searched_from = match.start() + 1
    return False
