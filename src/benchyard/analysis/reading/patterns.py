"""Matching users' regular expressions against output, within a time limit."""

import contextlib
import functools
import itertools
import re
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from benchyard.errors import shorten
from benchyard.text import regexes

if TYPE_CHECKING:
    import regex

RegexMatch: TypeAlias = "regex.Match[str]"

LIMIT_S = 5.0  # of CPU time, for each megabyte of text and at the least
_MEGABYTE = 1 << 20
_BATCH = 1000
# A pattern that begins with ^ or a word, after any flags and opening brackets.
_ANCHORED = re.compile(r"(\(\?[a-zA-Z]+\)|\(\?:|\(\?P<\w+>|\()*(\^|\\A|\w\w)")
_SEARCHED_TOGETHER = 4096
_MATCH_S = 50e-6  # what a search or a match may cost without counting, as a megabyte can hold half a million


class TooSlowError(Exception):
    """A pattern has reached the time limit. The text names it."""


class OverBudgetError(Exception):
    """The caller's `Budget` is spent. That says nothing about the run."""


@dataclass
class Budget:
    """The CPU time that a caller allows for all matching. Another thread may lower it, to stop the work."""

    left_s: float


_budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextlib.contextmanager
def limited_to(budget: Budget) -> Iterator[None]:
    token = _budget.set(budget)
    try:
        yield
    finally:
        _budget.reset(token)


@functools.lru_cache(maxsize=256)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    import regex

    try:
        return regex.compile(regexes.for_regex_package(pattern), regex.MULTILINE | regex.VERSION0)
    except (regex.error, RecursionError):
        raise TooSlowError(f"the pattern '{shorten(pattern)}' is too complex to match. Simplify it") from None


class Matcher:
    """One pattern on the output of one attempt. It is given more time with each piece of text, and saves up none."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._left_s = LIMIT_S

    def matches(self, text: str, position: int = 0, partial: bool = False) -> Iterator[RegexMatch]:
        """With `partial`, the last match may be only a beginning that the end of the text cut short."""
        self._allow(len(text) - position)
        while True:
            # In batches, since the package would count the time that our caller spends on each match.
            batch = self._find(text, position, len(text), _BATCH, partial)
            yield from batch
            if len(batch) < _BATCH:
                return
            position = batch[-1].end()

    def first_line(self, text: str, position: int, stop: int) -> tuple[int, str] | None:
        """Where the first line with a match between the positions starts, and its text.

        Some lines are searched together, for speed, and then the one line, since a match must not span lines.
        """
        self._allow(len(text) - position)
        while position < stop:
            # Not all lines at once, over which `a[^b]*c` would take quadratic time.
            last = _end_of_line(text, position + _SEARCHED_TOGETHER)
            found = self._find(text, position, last, 1)
            if not found or found[0].start() >= last:
                position = last
                continue
            start = text.rfind("\n", 0, found[0].start()) + 1
            end = _end_of_line(text, found[0].start())
            line = text[start : end - 1]
            inner = self._find(line, max(0, position - start), len(line), 1)
            if inner and start + inner[0].start() < stop:
                return start, line[max(0, inner[0].start() - 200) :][:500].strip()
            position = end
        return None

    def _allow(self, characters: int) -> None:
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
            raise self._too_slow(f"took longer than the limit of {LIMIT_S:g} s for a megabyte of output") from None
        except MemoryError:
            raise self._too_slow("needs too much memory") from None
        finally:
            spent_s = time.thread_time() - began_s
            self._left_s -= max(0, spent_s - _MATCH_S * (1 + len(found)))
            budget.left_s -= spent_s

    def _too_slow(self, problem: str) -> TooSlowError:
        advice = r"Do not repeat a repetition, as (\w+\s?)+ and .*.* do"
        if not _ANCHORED.match(self.pattern):
            advice += ", and begin the pattern with ^ or a word"
        return TooSlowError(f"the pattern '{shorten(self.pattern)}' {problem}. {advice}")


def _end_of_line(text: str, position: int) -> int:
    """The position after the line's newline, or after where that would be."""
    return text.find("\n", position) + 1 or len(text) + 1
