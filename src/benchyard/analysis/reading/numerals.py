"""From a number as a program printed it to its value. What could be read in two ways is refused."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from benchyard.errors import shorten

# Besides points and commas, these may stand between groups of digits.
GROUP_MARKS = "'_\u2019\u00a0\u202f\u2009"
MINUS_SIGNS = "\u2212\u2013"
EXPONENT = r"(?:[eEdD][-+]?[0-9]+)?"
DURATION = r"(?:([0-9]+)h ?)?([0-9]+)m ?([0-9]+(?:[.,][0-9]+)?)s"
_UNIT = r" ?(?:%|(?:[mun\u00b5\u03bc]?s|m?secs?|seconds|[kKMGT]i?B|[kMG]Hz|[MGT](?i:flops?)|IOPS|ops?|W|J)\b)"

_LONGEST_NUMBER = 400
_MOST_VALUES_SEARCHED = 10_000
_ASCII_MINUS = str.maketrans(dict.fromkeys(MINUS_SIGNS, "-"))
_WHOLE = re.compile(r"[-+]?(?:[0-9]{1,18}|0[xX][0-9a-fA-F]{1,15})")
_PLAIN = re.compile(r"[-+]?[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
_ONLY_DIGITS_AND_MARKS = re.compile(rf"[-+]?[0-9][0-9.,{GROUP_MARKS}]*")
_NOT_FINITE = re.compile(r"[-+]?(?:nan|inf|infinity)", re.IGNORECASE)
_DURATION = re.compile(DURATION)
_DECIMAL_MARKS = {"point": ".", "comma": ","}


def _spelling(decimal: str, other: str) -> re.Pattern[str]:
    """The pattern of numbers with this decimal mark. Groups have three digits or, as in India, two and then three."""
    grouped = rf"[1-9][0-9]{{0,2}}(?P<mark>[{other} {GROUP_MARKS}])(?:[0-9]{{3}}(?P=mark))*[0-9]{{3}}"
    indian = r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}|" if other == "," else ""
    fraction = rf"(?:[{decimal}][0-9]*)?"
    ungrouped = rf"(?:[0-9]+{fraction}|\.[0-9]+)" if decimal == "." else rf"[0-9]+{fraction}"
    return re.compile(rf"[-+]?(?:(?:{indian}{grouped}){fraction}|{ungrouped}{EXPONENT})")


_SPELLINGS = {"point": _spelling(".", ","), "comma": _spelling(",", ".")}

# Numbers that show which decimal mark an output has. Without its unit, `3,4` may be a list and `3.4` a version.
_NOT_THREE_DIGITS = r"(?:[0-9]{1,2}|[0-9]{4,})"
_SHOWS_POINT = re.compile(
    rf"(?<![\w.,])(?:(?:[0-9]+\.{_NOT_THREE_DIGITS}|0\.[0-9]+){_UNIT}"
    r"|[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:,[0-9]{3}|\.[0-9]+)(?![.,]?[0-9]))"
)
_SHOWS_COMMA = re.compile(
    rf"(?<![\w.,])(?:(?:[0-9]+,{_NOT_THREE_DIGITS}|0,[0-9]+){_UNIT}"
    r"|[1-9][0-9]{0,2}(?:(?:\.[0-9]{3})+,[0-9]+ ?(?:%|[^\W\d])|(?:\.[0-9]{3}){2}(?![.,]?[0-9])))"
)
# The shell's `time` follows the locale where the program may not, so these are no reason to doubt `1.234`.
_HINTS_AT_COMMA = re.compile(r"(?<![\w.,])(?:0,[0-9]{3}|[0-9]+m[0-9]+,[0-9]+s)")
_SECONDS_WITH_COMMA = re.compile(r",[0-9]{3} ?(?:s|secs?|seconds)\b")
# Every number with a decimal comma or with points between thousands has one of these parts. They are quick to search
# for, as each begins with one character.
_DIGIT_COMMA_DIGIT = re.compile(r",(?<=[0-9],)[0-9]")
_TWO_POINTS = re.compile(r"\.[0-9]{3}\.[0-9]")
# Likewise for `_SHOWS_COMMA`, which a log's times, such as 10:00:00,123, need not start.
_PARTS_OF_SHOWS_COMMA = (re.compile(rf",[0-9]+{_UNIT}"), re.compile(r"\.[0-9]{3}[.,][0-9]"))
_LONGEST_WHOLE = 18  # digits


class MissingError(Exception):
    """A metric has no value. The text says why."""


class UnreadableError(MissingError):
    """The output cannot be read with certainty. This fails the run even if the metric is optional."""


def interpretations(text: str) -> dict[str, float]:
    """The value of a text with a decimal `point` and with a decimal `comma`, for those with which it is a number."""
    found: dict[str, float] = {}
    for name, spelling in _SPELLINGS.items():
        if len(text) <= _LONGEST_NUMBER and spelling.fullmatch(text):
            mark = _DECIMAL_MARKS[name]
            ungrouped = re.sub(rf"[^-+0-9eEdD{mark}]", "", text)
            plain = ungrouped.replace(mark, ".").lower().replace("d", "e")  # Fortran writes an exponent with D
            found[name] = int(plain) if _WHOLE.fullmatch(plain) else float(plain)
    return found


class Notation:
    """Reads the numbers of one output. Its other numbers decide what `1,234` and `1.234` are."""

    def __init__(
        self,
        decimal: str | None = None,
        texts: Callable[[], Iterable[str]] = tuple,
        values: Callable[[], Iterable[Any]] = tuple,
        whole: bool = False,
    ) -> None:
        self._decimal = decimal  # the mark that the campaign names
        self._texts = texts  # all the output
        self._values = values  # what the metric finds in it
        self._whole = whole  # whether the metric's pattern asks for a whole number with commas

    def read(self, found: Any) -> float:
        """The number that a text or a JSON value stands for. It may be infinite or NaN."""
        if isinstance(found, str):
            return self._read_text(found)
        if isinstance(found, int):
            return _from_integer(found)
        if isinstance(found, float):
            return found
        if isinstance(found, list | dict):
            container = "a list" if isinstance(found, list) else "an object"
            raise MissingError(f"{container} is not a number")
        raise MissingError(f'"{shorten(str(found))}" is not a number')

    def read_plain(self, texts: list[str]) -> Iterable[float]:
        """What `read` gives for each of many texts that have only digits, signs, points and exponents."""
        joined = "".join(texts)
        with contextlib.suppress(ValueError):  # `read` says what is wrong
            if not any(mark in joined for mark in ".eE"):
                if max(map(len, texts)) <= _LONGEST_WHOLE:
                    return list(map(int, texts))
            elif (self._decimal or self._mark_for_fractions) == "point":
                return list(map(float, texts))
        return map(self.read, texts)

    def _read_text(self, written: str) -> float:
        text = _trimmed(written)
        if _WHOLE.fullmatch(text):
            return int(text, 16 if "x" in text.lower() else 10)
        if _PLAIN.fullmatch(text) and self._decimal != "comma" and not _THOUSANDS.fullmatch(text):
            return float(text)
        if _NOT_FINITE.fullmatch(text):
            return float(text)
        if len(text) <= _LONGEST_NUMBER and (duration := _DURATION.fullmatch(text)):
            hours, minutes, seconds = (float(part.replace(",", ".")) for part in duration.groups("0"))
            return 3600 * hours + 60 * minutes + seconds
        values = interpretations(text)
        if not values and _ONLY_DIGITS_AND_MARKS.fullmatch(text):
            raise UnreadableError(f'"{shorten(written)}" is not a number')
        if not values:
            raise MissingError(f'"{shorten(written)}" is not a number')
        mark = self._decimal or self._mark_of(text, values)
        if mark not in values:
            raise UnreadableError(f'"{shorten(text)}" is not a number with a decimal {mark}')
        return values[mark]

    def _mark_of(self, text: str, values: dict[str, float]) -> str:
        """The decimal mark by which to read a text that has these interpretations."""
        if "point" not in values and self._whole:
            # In another run, the same pattern would take 1,021 for a thousand.
            raise UnreadableError(f'"{shorten(text)}" is not a whole number. Give the metric `decimal: comma`')
        if len(set(values.values())) == 1:
            return next(iter(values))
        mark = self._mark_for_thousands if "," in text else self._mark_for_fractions
        if mark is None:
            raise _ambiguity_error(text)
        return mark

    @functools.cached_property
    def _mark_for_thousands(self) -> str | None:
        """The decimal mark by which to read `1,234`, where the output shows it."""
        if self._marks_of_values:
            return self._marks_of_values[0] if len(self._marks_of_values) == 1 else None
        if self._output_shows_comma() or self._output_has(_HINTS_AT_COMMA):
            return None
        if self._whole and not self._output_has(_SECONDS_WITH_COMMA):
            return "point"
        return "point" if any(map(_SHOWS_POINT.search, self._texts())) else None

    @functools.cached_property
    def _mark_for_fractions(self) -> str | None:
        """The decimal mark by which to read `1.234`: a point, unless the output gives reason to doubt it."""
        if not any(map(_may_show_comma, self._texts())):
            return "point"
        if self._marks_of_values:
            return self._marks_of_values[0] if len(self._marks_of_values) == 1 else None
        return None if self._output_shows_comma() else "point"

    @functools.cached_property
    def _marks_of_values(self) -> list[str]:
        """The decimal marks of those of the metric's values that can be read in only one way."""
        marks: set[str] = set()
        for value in itertools.islice(self._values(), _MOST_VALUES_SEARCHED):
            found = interpretations(_trimmed(value)) if isinstance(value, str) else {}
            if len(found) == 1:
                marks.update(found)
        return sorted(marks)

    def _output_has(self, pattern: re.Pattern[str]) -> bool:
        return any(_may_show_comma(text) and pattern.search(text) for text in self._texts())

    def _output_shows_comma(self) -> bool:
        for text in self._texts():
            if any(part.search(text) for part in _PARTS_OF_SHOWS_COMMA) and _SHOWS_COMMA.search(text):
                return True
        return False


def _may_show_comma(text: str) -> bool:
    return bool(("," in text and _DIGIT_COMMA_DIGIT.search(text)) or _TWO_POINTS.search(text))


def _trimmed(written: str) -> str:
    """The number without the comma or the full stop that follows it in a sentence."""
    text = written.strip().translate(_ASCII_MINUS).rstrip(",")
    if text.endswith(".") and re.search("[.,]", text[:-1]):
        return text[:-1]
    return text


def _ambiguity_error(text: str) -> UnreadableError:
    advice = "Give the metric `decimal: point` or `decimal: comma`"
    mark = "comma" if "," in text else "point"
    return UnreadableError(f'the {mark} in "{shorten(text)}" may be a decimal mark, or separate thousands. {advice}')


def _from_integer(value: int) -> float:
    """The value as the journal can hold it: an integer of 64 bits, or else a float."""
    if abs(value) < 2**63:
        return int(value)
    if abs(value) < 1e308:
        return float(value)
    return math.inf
