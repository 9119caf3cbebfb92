"""Recognising the patterns that need no time limit, such as `latency (\\S+) ms`.

Python's `re` cannot be stopped, but it finds many matches several times faster than the `regex` package does under a
time limit. A pattern is simple if it is a row of single characters and their repetitions, with one group, and the
matcher never has two ways to go on. On short lines, its time then grows only with the length of the text.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from benchyard.text import regexes

# Within these limits, even the worst simple pattern takes only seconds for a megabyte.
_LONGEST_LINE = 512
_MOST_WAYS = 8
_ONE_CHARACTER = re.compile(r"\\[dDsSwWtn]|\\[^0-9A-Za-z]|\[(?!.*\\[xuUN0-7]).+\]|[^\\|(){}^$*+?]", re.DOTALL)
_QUANTIFIER = re.compile(r"[*+?]|\{[0-9]{1,2}(?:,[0-9]{0,2})?\}")
# With the characters of the pattern itself, these tell whether two classes overlap: a letter, a digit, a space and a
# sign from outside ASCII.
_ALPHABET = "".join(map(chr, range(128))) + "\u00e9\u0663\u2003\u2212"


@dataclass
class _Piece:
    """One character or class of a pattern, with its quantifier."""

    atom: str
    characters: frozenset[str]  # those of the alphabet that it matches
    quantifier: str = ""

    @property
    def is_optional(self) -> bool:
        return self.quantifier.startswith(("*", "?", "{0"))

    @property
    def literal(self) -> str:
        """The one character that it must match, or nothing."""
        is_literal = self.atom != "." and self.atom[0] != "[" and len(self.characters) == 1
        return min(self.characters) if is_literal and not self.quantifier else ""


@dataclass(frozen=True)
class SimplePattern:
    """What is known of a simple pattern."""

    required_text: str  # every match has it
    may_span_lines: bool
    begins_with_group: bool  # and not with `^`
    ends_with_group: bool  # and not with `$`


@functools.lru_cache(maxsize=256)
def recognised(pattern: str) -> SimplePattern | None:
    """None if the pattern is not simple. One with a few choices is simple if each way through them is."""
    ways = list(itertools.islice(_ways(regexes.tokens(pattern)), _MOST_WAYS + 1))
    found = [simple for tokens in ways if (simple := _recognised_row(tokens, _ALPHABET + pattern))]
    if len(ways) > _MOST_WAYS or len(found) < len(ways):
        return None
    if len({(simple.begins_with_group, simple.ends_with_group) for simple in found}) > 1:
        return None
    if found[0].ends_with_group and pattern.endswith(("(?:)", "|)", "?")):
        return None  # only empty choices follow the group
    shared_text = min((simple.required_text for simple in found), key=len)
    is_required = all(shared_text in simple.required_text for simple in found)
    return dataclasses.replace(
        found[0],
        required_text=shared_text if is_required else "",
        may_span_lines=any(simple.may_span_lines for simple in found),
    )


def _ways(tokens: list[str]) -> Iterator[list[str]]:
    """The pattern with each `(?:a|b)` and `(?:a)?` replaced by one of its choices. Other brackets stay."""
    if "(?" not in tokens or tokens.count("(?") > _MOST_WAYS:
        yield tokens
        return
    start = tokens.index("(?")
    end = tokens.index(")", start)
    inside = tokens[start + 2 : end]
    rest = tokens[end + 1 :]
    is_optional = rest[:1] == ["?"]
    is_repeated = not is_optional and "".join(rest).startswith(("*", "+", "?", "{"))
    if tokens[start + 1] != ":" or is_repeated or any(token.startswith("(") for token in inside):
        yield tokens
        return
    choices: list[list[str]] = [[]]
    for token in inside:
        if token == "|":
            choices.append([])
        else:
            choices[-1].append(token)
    if is_optional:
        choices.append([])
        del rest[0]
    for choice in choices:
        yield from _ways([*tokens[:start], *choice, *rest])


def _recognised_row(tokens: list[str], alphabet: str) -> SimplePattern | None:
    """None also if only optional text stands between the group and an end of the pattern."""
    has_start_anchor = tokens[:1] == ["^"]
    has_end_anchor = tokens[-1:] == ["$"]
    if has_start_anchor:
        del tokens[0]
    if has_end_anchor:
        del tokens[-1]
    openings = [position for position, token in enumerate(tokens) if token == "(" or token.startswith("(?P<")]
    if len(openings) != 1 or tokens.count(")") != 1:
        return None
    closing = tokens.index(")")
    before = _pieces(tokens[: openings[0]], alphabet)
    inside = _pieces(tokens[openings[0] + 1 : closing], alphabet)
    after = _pieces(tokens[closing + 1 :], alphabet)
    if before is None or not inside or after is None:
        return None
    pieces = [*before, *inside, *after]
    if any(part and all(piece.is_optional for piece in part) for part in (before, after, pieces)):
        return None
    if not _has_one_way(pieces, has_end_anchor) or not _stays_near_its_line(pieces, has_end_anchor):
        return None
    return SimplePattern(
        required_text=_longest_literal(pieces),
        may_span_lines=any("\n" in piece.characters for piece in pieces),
        begins_with_group=not before and not has_start_anchor,
        ends_with_group=not after and not has_end_anchor,
    )


def has_short_lines(text: str) -> bool:
    position = 0
    while position + _LONGEST_LINE < len(text):
        position = text.rfind("\n", position, position + _LONGEST_LINE) + 1
        if not position:
            return False
    return True


def _pieces(tokens: list[str], alphabet: str) -> list[_Piece] | None:
    pieces: list[_Piece] = []
    for token in tokens:
        if _ONE_CHARACTER.fullmatch(token):
            pieces.append(_Piece(token, frozenset(re.findall(token, alphabet))))
        elif pieces and not pieces[-1].quantifier and _QUANTIFIER.fullmatch(token):
            pieces[-1].quantifier = token
        else:
            return None
    return pieces


def _has_one_way(pieces: list[_Piece], has_end_anchor: bool) -> bool:
    """Whether what may follow each repetition is unlike it. That does not matter where the rest cannot fail."""
    for position, piece in enumerate(pieces):
        rest = pieces[position + 1 :]
        rest_may_fail = has_end_anchor or not all(later.is_optional for later in rest)
        if not piece.quantifier or not rest_may_fail:
            continue
        for later in rest:
            if piece.characters & later.characters:
                return False
            if not later.is_optional:
                break
    return True


def _stays_near_its_line(pieces: list[_Piece], has_end_anchor: bool) -> bool:
    """Whether only `\\s` matches a line's end, and only after something that is no white space."""
    if "\n" in pieces[0].characters:
        return False
    for previous, piece in itertools.pairwise(pieces):
        if "\n" not in piece.characters:
            continue
        if has_end_anchor or piece.atom != r"\s" or previous.is_optional or previous.characters & piece.characters:
            return False
    return True


def _longest_literal(pieces: list[_Piece]) -> str:
    runs = [""]
    for piece in pieces:
        if piece.literal:
            runs[-1] += piece.literal
        else:
            runs.append("")
    return max(runs, key=len)
