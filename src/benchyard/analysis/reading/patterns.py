"""Matching users' regular expressions against output, within a time limit."""

import contextlib
import functools
import itertools
import re
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from benchyard.errors import shorten
from benchyard.text import regexes

if TYPE_CHECKING:
    import regex

RegexMatch: TypeAlias = "regex.Match[str]"

LIMIT_S = 5.0  # of CPU time, for each megabyte of text and at the least
_MEGABYTE = 1 << 20
_BATCH = 1000  # matches
# A pattern that begins with ^ or a word, after any flags and opening brackets.
_ANCHORED = re.compile(r"(\(\?[a-zA-Z]+\)|\(\?:|\(\?P<\w+>|\()*(\^|\\A|\w\w)")
_SEARCHED_TOGETHER = 4096  # characters, and the rest of their last line
# An excerpt of a long line begins so many characters before the match.
_EXCERPT_LEAD = 200
_EXCERPT_LENGTH = 500
# What a search or a match may cost without counting, as a megabyte can hold half a million matches.
_FREE_PER_MATCH_S = 50e-6


class TooSlowError(Exception):
    """A pattern has reached the time limit. The text names it."""


class OverBudgetError(Exception):
    """The caller's `Budget` is spent. That says nothing about the run."""


class MatchedLine(NamedTuple):
    """A line in which a pattern matches."""

    start: int  # its position in the text
    excerpt: str  # the line, or the part of a long one that is around the match


@dataclass
class Budget:
    """Holds the CPU time that a caller allows for all matching. Another thread may lower it, to stop the work."""

    left_s: float


_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextlib.contextmanager
def limited_to(budget: Budget) -> Iterator[None]:
    """Within this, matching raises OverBudgetError once the budget is spent."""
    token = _budget.set(budget)
    try:
        yield
    finally:
        _budget.reset(token)


def has_time_to_spare() -> bool:
    """Whether the caller's budget allows a search of a megabyte that cannot be stopped."""
    budget = _budget.get()
    return budget is None or budget.left_s >= LIMIT_S


@contextlib.contextmanager
def charged() -> Iterator[None]:
    """Takes the time of such a search from the caller's budget."""
    began_s = time.thread_time()
    try:
        yield
    finally:
        if budget := _budget.get():
            budget.left_s -= time.thread_time() - began_s


@functools.lru_cache(maxsize=256)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    import regex

    try:
        return regex.compile(regexes.for_regex_package(pattern), regex.MULTILINE | regex.VERSION0)
    except (regex.error, RecursionError):
        raise TooSlowError(f"the pattern '{shorten(pattern)}' is too complex to match. Simplify it") from None


class Matcher:
    """Matches one pattern in one attempt's output. Each piece of text adds to its time, but it cannot save time up."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._left_s = LIMIT_S

    def matches(self, text: str, position: int = 0, partial: bool = False) -> Iterator[RegexMatch]:
        """The matches from a position on. With `partial`, the last may be one that the end of the text cut short."""
        self._add_time_for(len(text) - position)
        while True:
            # In batches, since the package would count the time that our caller spends on each match.
            batch = self._find(text, position, len(text), _BATCH, partial)
            yield from batch
            if len(batch) < _BATCH:
                return
            position = batch[-1].end()

    def first_line(self, text: str, position: int, stop: int) -> MatchedLine | None:
        """The first line in which a match begins between the positions.

        Some lines are searched together, for speed, and then the one line, since a match must not span lines.
        """
        self._add_time_for(len(text) - position)
        while position < stop:
            # Not all lines at once, over which `a[^b]*c` would take quadratic time.
            searched_to = _end_of_line(text, position + _SEARCHED_TOGETHER)
            found = self._find(text, position, searched_to, 1)
            if not found or found[0].start() >= searched_to:
                position = searched_to
                continue
            start = text.rfind("\n", 0, found[0].start()) + 1
            end = _end_of_line(text, found[0].start())
            line = text[start : end - 1]
            in_line = self._find(line, max(0, position - start), len(line), 1)
            if in_line and start + in_line[0].start() < stop:
                excerpt_start = max(0, in_line[0].start() - _EXCERPT_LEAD)
                return MatchedLine(start, line[excerpt_start : excerpt_start + _EXCERPT_LENGTH].strip())
            position = end
        return None

    def _add_time_for(self, characters: int) -> None:
        earned_s = LIMIT_S * characters / _MEGABYTE
        self._left_s = max(earned_s, min(LIMIT_S, self._left_s + earned_s))

    def _find(self, text: str, position: int, end: int, most: int, partial: bool = False) -> list[RegexMatch]:
        expression = _compiled(self.pattern)
        budget = _budget.get() or Budget(float("inf"))
        timeout_s = min(self._left_s, budget.left_s)
        is_own_limit = timeout_s == self._left_s
        found: list[RegexMatch] = []
        began_s = time.thread_time()
        try:
            if timeout_s <= 0:
                raise TimeoutError
            # `concurrent` lets other threads run meanwhile.
            matches = expression.finditer(text, position, end, partial=partial, concurrent=True, timeout=timeout_s)
            found += itertools.islice(matches, most)
            return found
        except TimeoutError:
            if not is_own_limit:
                raise OverBudgetError from None
            raise self._too_slow_error(
                f"took longer than the limit of {LIMIT_S:g} s for a megabyte of output"
            ) from None
        except MemoryError:
            raise self._too_slow_error("needs too much memory") from None
        finally:
            spent_s = time.thread_time() - began_s
            self._left_s -= max(0, spent_s - _FREE_PER_MATCH_S * (1 + len(found)))
            budget.left_s -= spent_s

    def _too_slow_error(self, problem: str) -> TooSlowError:
        advice = r"Do not repeat a repetition, as (\w+\s?)+ and .*.* do"
        if not _ANCHORED.match(self.pattern):
            advice += ", and begin the pattern with ^ or a word"
        return TooSlowError(f"the pattern '{shorten(self.pattern)}' {problem}. {advice}")


def _end_of_line(text: str, position: int) -> int:
    """The position after the line's newline, or after where that would be."""
    return text.find("\n", position) + 1 or len(text) + 1
