"""Applying rules to output without holding up the event loop, or an interruption."""

import asyncio
import concurrent.futures
import contextvars
import math
import threading
import time
from collections.abc import Callable

import msgspec

from benchyard.analysis.reading import patterns
from benchyard.model.records import Ended

_QUICK_S = 0.01  # the CPU time that one attempt may take on the event loop
_GRACE_S = 1.0  # how long slow judging goes on after an interruption
_POLL_S = 0.1
NOT_JUDGED = "interrupted before its output was read. The next `run` reads it"


class Judging:
    """Judges an attempt at once where that is quick, and otherwise in a thread, one attempt at a time."""

    def __init__(self, is_stopping: Callable[[], bool]) -> None:
        self._is_stopping = is_stopping
        self._grace_left_s = _GRACE_S
        self._slow_rules: set[str] = set()  # the versions of those that were slow the last time
        # The limit on a pattern counts the whole process's CPU time, so two at once would shorten each other's.
        self._one_at_a_time = asyncio.Lock()

    async def verdict(self, judge: Callable[[], Ended], attempt: Ended, rules: str, large: bool) -> Ended:
        """What `judge` returns for the attempt, unless the campaign stops first. `rules` is their version."""
        if not large and rules not in self._slow_rules:
            try:
                with patterns.limited_to(patterns.Budget(_QUICK_S)):
                    return self._timed(judge, rules)
            except patterns.OverBudgetError:
                self._slow_rules.add(rules)
        async with self._one_at_a_time:
            judged = await self._in_thread(lambda: self._timed(judge, rules))
        return judged or _not_judged(attempt)

    def _timed(self, judge: Callable[[], Ended], rules: str) -> Ended:
        """The last attempt under the same rules says whether the next is likely to be quick."""
        began_at = time.thread_time()
        outcome = judge()
        if time.thread_time() - began_at > _QUICK_S:
            self._slow_rules.add(rules)
        else:
            self._slow_rules.discard(rules)
        return outcome

    async def _in_thread(self, judge: Callable[[], Ended]) -> Ended | None:
        """None if the campaign is stopping, and the time allowed for that has run out."""
        if self._grace_left_s <= 0:
            return None
        budget = patterns.Budget(math.inf)
        result: concurrent.futures.Future[Ended] = concurrent.futures.Future()

        def work() -> None:
            if not result.set_running_or_notify_cancel():
                return
            try:
                with patterns.limited_to(budget):
                    result.set_result(judge())
            except Exception as error:
                result.set_exception(error)

        # A match cannot be stopped from outside. Unlike an executor's thread, a daemon is not waited for at exit.
        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        awaited = asyncio.wrap_future(result)
        clock = asyncio.get_running_loop().time
        while not awaited.done() and self._grace_left_s > 0:
            began_at = clock()
            await asyncio.wait([awaited], timeout=_POLL_S)
            if self._is_stopping():
                self._grace_left_s -= clock() - began_at
        if awaited.done():
            return awaited.result()
        budget.left_s = 0  # so that the thread gives up at its next pattern
        awaited.cancel()
        return None


def _not_judged(attempt: Ended) -> Ended:
    """The record of an attempt that a stop left unjudged.

    It must not count as passed. It has no version of the rules, so the next `run` applies them to its output.
    """
    if attempt.status != "passed":
        return attempt
    return msgspec.structs.replace(attempt, status="failed", cause="metric", message=NOT_JUDGED)
