"""Blocking calls into an event loop that has a thread of its own, and so runs on between them, also in a notebook."""

import asyncio
import concurrent.futures
import contextvars
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_CLEAN_UP_S = 15
# What the thread that waits in `call` is to do meanwhile. None lets it go.
_errands: contextvars.ContextVar["queue.SimpleQueue[Callable[[], None] | None]"] = contextvars.ContextVar("errands")


class LoopThread:
    def __init__(self) -> None:
        self.closed = False
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._stand_in = concurrent.futures.ThreadPoolExecutor(1)
        self._thread = threading.Thread(target=self._serve, name="benchyard", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stop.wait())

    def start(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """On Ctrl-C the work is cancelled, and has cleaned up by the time that KeyboardInterrupt goes on."""
        errands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        over = threading.Event()

        async def watched() -> T:
            _errands.set(errands)
            try:
                return await work
            finally:
                over.set()
                errands.put(None)

        future = self.start(watched())
        try:
            while errand := errands.get():
                errand()
        except BaseException:
            future.cancel()
            over.wait(_CLEAN_UP_S)
            raise
        return future.result()

    async def call_back(self, function: Callable[[], object]) -> None:
        """Run a function in the caller's thread, where it may block and where Ctrl-C reaches it.

        For work that nobody waits for, one further thread runs such functions in turn.
        """
        if not (errands := _errands.get(None)):
            await self._loop.run_in_executor(self._stand_in, function)
            return
        done = asyncio.Event()

        def errand() -> None:
            function()
            self._loop.call_soon_threadsafe(done.set)

        errands.put(errand)
        await done.wait()

    def close(self) -> None:
        """Cancels whatever still runs."""
        self.closed = True
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._stand_in.shutdown(cancel_futures=True)
