"""The number in a match of a metric's `regex`, also where the pattern's group holds only a part of it."""

import re

from benchyard.analysis.reading.numerals import (
    DURATION,
    EXPONENT,
    GROUP_MARKS,
    MINUS_SIGNS,
    UnreadableError,
    interpretations,
)
from benchyard.analysis.reading.patterns import RegexMatch
from benchyard.text import regexes

_REACH = 40  # how far a number is looked for on each side of a group

_SIGN = rf"(?:(?<![\w-])[-{MINUS_SIGNS}])?"
_DIGITS = r"(?:[0-9]+(?:\.[0-9]+|\.(?=[eE][-+]?[0-9]))?|(?<![\w.])\.[0-9]+)"
# One plain number: decimal or hexadecimal, with its sign and its exponent.
_TOKEN = re.compile(rf"{_SIGN}(?:(?<!\w)0[xX][0-9a-fA-F]+\b|{_DIGITS}(?:(?:[eED]|d(?=[-+]))[-+\u2212]?[0-9]+)?)")
# Quick tests of the character beside a match, which spare most matches the searches for a larger number.
_GOES_ON = re.compile(r"[-+0-9.xXa-fA-F\u2212]")
MAY_GO_ON_LEFT = re.compile(rf"[-0-9.,:+eEdDxXa-fA-Fmh^ {GROUP_MARKS}{MINUS_SIGNS}]")
MAY_GO_ON_RIGHT = re.compile(rf"[-0-9.,:+eEdDxXa-fA-FmhkKMG^\u00d7{GROUP_MARKS}]| [0-9x\u00d7]")

# Digits with marks between them. After a word or between commas, as in `node1,4` or `a,3,4`, they are cells of a row.
_WITH_MARKS = re.compile(rf"(?<![\w.,])(?<!\w-)[0-9]++(?:[.,{GROUP_MARKS}][0-9]++)++{EXPONENT}(?!,\w)")
_DURATION = re.compile(rf"(?<![\w.,]){DURATION}")
_SECONDS_GROUP = 3
_SPACED = r"[1-9][0-9]{0,2}(?: [0-9]{3})"
_FRACTION = r"(?:[.,][0-9]+)?"
# Ways to write one number that we do not read, and of which a part would be a wrong value.
_COMPOUND = re.compile(
    "|".join(
        [
            rf"(?<![\w,.])(?<![0-9]:)[0-9]+(?::[0-5][0-9])+{_FRACTION}(?![,:]?[0-9])",  # 1:02.5
            rf"(?<![\w.])(?:[0-9]+{_FRACTION} ?[x\u00d7*] ?)?[0-9]+\^[-+]?[0-9]+",  # 1.2x10^6
            rf"(?<![\w.])[0-9]+{_FRACTION}[kKMG]\b",  # 12.3k
            # Spaces also separate columns, so these need a leading zero, or a unit and a label or two groups.
            rf"(?<![\w.,]){_SPACED}* 0[0-9]{{2}}(?: [0-9]{{3}})*{_FRACTION}(?![0-9])",
            rf"(?:(?<=[:=])|(?<=[:=] )){_SPACED}+{_FRACTION}(?= ?[^\W\d])",
            rf"(?<![\w.,])(?<![0-9] ){_SPACED}{{2,}}{_FRACTION}(?= ?[^\W\d])",
        ]
    )
)


class Capture:
    """Gives the number in a match. The work is done only on request, since of many matches often only one counts."""

    def __init__(self, match: RegexMatch, pattern: str, key: str | None) -> None:
        self._match = match
        self._pattern = pattern
        self._key = key  # the name of the group that is a table's key
        self.end = match.end()  # with the rest of a number that the match stops inside
        if _GOES_ON.match(match.string, self.end):
            self.end = max(self.end, self._span().end)

    @property
    def text(self) -> str:
        return self._span().text

    def checked_text(self, decimal: str | None) -> str:
        """The text. Raises UnreadableError if it may be only a part of a number."""
        return self._span().checked_text(decimal)

    def _span(self) -> "_NumberSpan":
        return _NumberSpan(self._match, self._pattern, self._key)


class _NumberSpan:
    """Finds where a match's number begins and ends. A pattern that stops inside `4.2E8` gets all of it.

    A side of the group is open if the pattern does not say what is there: it ends, or goes on with a wildcard.
    """

    def __init__(self, match: RegexMatch, pattern: str, key: str | None) -> None:
        group = _number_group(match, key)
        self._output = match.string
        self._start, self.end = match.span(group)
        after_wildcard, before_wildcard = regexes.beside_wildcards(pattern, group)
        self._open_left = self._start > 0 and (self._start == match.start() or after_wildcard)
        self._open_right = self.end == match.end() or before_wildcard
        self._may_be_part = self._may_go_on()
        if self._may_be_part:
            self._widen()

    @property
    def text(self) -> str:
        return self._output[self._start : self.end]

    def checked_text(self, decimal: str | None) -> str:
        """The text, unless it is part of something that may or may not be one number, such as `3,4`."""
        if self._may_be_part and (whole := self._larger_number(decimal)):
            advice = "Make its group match all of that or, if the part is meant, write the rest into the pattern"
            raise UnreadableError(f'the pattern takes only part of "{whole}". {advice}')
        if self._is_seconds_of_duration():
            return f"0m{self.text}s"  # a comma there is a decimal mark
        return self.text

    def _may_go_on(self) -> bool:
        """Whether a character beside an open side could belong to the number."""
        if self._open_right and MAY_GO_ON_RIGHT.match(self._output, self.end):
            return True
        if not self._open_left:
            return False
        if self._output[self._start - 1] == " ":
            return self._output[max(0, self._start - 2)] in "0123456789m"
        return bool(MAY_GO_ON_LEFT.match(self._output, self._start - 1))

    def _near(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        """The pattern's matches that overlap the span. A span that is far too long for a number has none."""
        if self.end - self._start > 10 * _REACH:
            return []
        found = pattern.finditer(self._output, max(0, self._start - _REACH), self.end + _REACH)
        return [match for match in found if match.start() < self.end and self._start < match.end()]

    def _widen(self) -> None:
        """Extends the open sides to the ends of the plain numbers that the span cuts."""
        for token in self._near(_TOKEN):
            if self._open_left:
                self._start = min(self._start, token.start())
            if self._open_right:
                self.end = max(self.end, token.end())

    def _cuts(self, whole: re.Match[str]) -> bool:
        """Whether something longer goes on past an open side."""
        return (self._open_left and whole.start() < self._start) or (self._open_right and self.end < whole.end())

    def _larger_number(self, decimal: str | None) -> str | None:
        """What the span is only a part of: digits with marks, a duration, or another compound number."""
        for whole in filter(self._cuts, self._near(_WITH_MARKS)):
            marks = interpretations(whole[0])
            if decimal in marks or (marks and decimal is None):
                return whole[0]
        for whole in filter(self._cuts, self._near(_DURATION)):
            hours, minutes, _ = whole.groups("0")
            is_under_a_minute = not int(hours) and not int(minutes)
            if not (is_under_a_minute and whole.span(_SECONDS_GROUP) == (self._start, self.end)):
                return whole[0]
        return next((whole[0] for whole in filter(self._cuts, self._near(_COMPOUND))), None)

    def _is_seconds_of_duration(self) -> bool:
        if self._output[self.end : self.end + 1] != "s" or "," not in self.text:
            return False
        return any(whole.span(_SECONDS_GROUP) == (self._start, self.end) for whole in self._near(_DURATION))


def _number_group(match: RegexMatch, key: str | None) -> int:
    """The group named `value`, or else the first that matched and is not a table's key, or else the whole match."""
    names = match.re.groupindex
    if "value" in names:
        return names["value"]
    for group in range(1, match.re.groups + 1):
        if match.start(group) >= 0 and group != names.get(key or ""):
            return group
    return 0
