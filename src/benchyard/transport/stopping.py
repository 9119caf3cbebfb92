"""Waits that end early when an event is set, as on Ctrl-C."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def sleep_unless_stopped(stop: asyncio.Event, duration_s: float) -> bool:
    """Sleep for `duration_s`, or until `stop` is set. Returns whether it is set."""
    try:
        async with asyncio.timeout(duration_s):
            await stop.wait()
    except TimeoutError:
        return False
    return True


async def run_unless_stopped(stop: asyncio.Event, work: Coroutine[Any, Any, T]) -> T | None:
    """The result of `work`. If `stop` is set first, the work is cancelled and the result is None."""

    async def wait_for_stop() -> None:
        await stop.wait()

    return await first_to_finish(work, wait_for_stop())


async def first_to_finish(*works: Coroutine[Any, Any, T]) -> T:
    """Run these together, and return or raise as the first to finish does. The others are cancelled and awaited.

    Unlike a TaskGroup, it raises the error itself and not a group, so callers can catch it in the usual way.
    """
    async with in_background(*works) as tasks:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return next(task for task in tasks if task in done).result()


@contextlib.asynccontextmanager
async def in_background(*works: Coroutine[Any, Any, T]) -> AsyncIterator[list[asyncio.Task[T]]]:
    """Run these while the block runs, then cancel and await them. Their errors stay in their tasks."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
