"""Matching users' regular expressions against output, within a time limit."""

import contextlib
import functools
import itertools
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from benchyard.errors import shorten
from benchyard.language import regexes

if TYPE_CHECKING:
    import regex

Match: TypeAlias = "regex.Match[str]"

LIMIT_S = 5.0  # of CPU time, for each megabyte of text and at the least
_MEGABYTE = 1 << 20
_BATCH = 1000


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

    def matches(self, text: str, position: int = 0, partial: bool = False) -> Iterator[Match]:
        """With `partial`, the last match may be only a beginning that the end of the text cut short."""
        self._allow(len(text) - position)
        while True:
            # In batches, since the package would count the time that our caller spends on each match.
            batch = self._find(text, position, _BATCH, partial)
            yield from batch
            if len(batch) < _BATCH:
                return
            position = batch[-1].end()

    def first_line(self, text: str, position: int, stop: int) -> tuple[int, str] | None:
        """Where the first line with a match between the positions starts, and its text.

        The whole text is searched, for speed, and then the one line, since a match must not span lines.
        """
        self._allow(len(text) - position)
        while position < stop:
            found = self._find(text, position, 1)
            if not found or found[0].start() >= stop:
                break
            start = text.rfind("\n", 0, found[0].start()) + 1
            end = text.find("\n", found[0].start()) + 1 or len(text) + 1
            line = text[start : end - 1]
            inner = self._find(line, max(0, position - start), 1)
            if inner and start + inner[0].start() < stop:
                return start, line[max(0, inner[0].start() - 200) :][:500].strip()
            position = end
        return None

    def _allow(self, characters: int) -> None:
        earned_s = LIMIT_S * characters / _MEGABYTE
        self._left_s = max(earned_s, min(LIMIT_S, self._left_s + earned_s))

    def _find(self, text: str, position: int, most: int, partial: bool = False) -> list[Match]:
        expression = _compiled(self.pattern)
        budget = _budget.get() or Budget(float("inf"))
        timeout_s = min(self._left_s, budget.left_s)
        is_own_limit = timeout_s == self._left_s
        began_s = time.thread_time()
        try:
            if timeout_s <= 0:
                raise TimeoutError
            # `concurrent` lets other threads run meanwhile.
            found = expression.finditer(text, position, partial=partial, concurrent=True, timeout=timeout_s)
            return list(itertools.islice(found, most))
        except TimeoutError:
            if not is_own_limit:
                raise OverBudgetError from None
            raise self._too_slow(f"took longer than the limit of {LIMIT_S:g} s for a megabyte of output") from None
        except MemoryError:
            raise self._too_slow("needs too much memory") from None
        finally:
            spent_s = time.thread_time() - began_s
            self._left_s -= spent_s
            budget.left_s -= spent_s

    def _too_slow(self, problem: str) -> TooSlowError:
        advice = r"Begin it with ^ or a word, and do not repeat a repetition, as (\w+\s?)+ does"
        return TooSlowError(f"the pattern '{shorten(self.pattern)}' {problem}. {advice}")
