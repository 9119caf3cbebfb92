"""Blocking calls into an event loop that has a thread of its own, and so runs on between them, also in a notebook."""

import asyncio
import concurrent.futures
import contextvars
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
# Functions for the thread that waits in `call` to run meanwhile. None ends its wait.
_Callbacks = queue.SimpleQueue[Callable[[], None] | None]

_CLEAN_UP_S = 15  # how long cancelled work may take to end
_callbacks: contextvars.ContextVar[_Callbacks] = contextvars.ContextVar("callbacks")


class LoopThread:
    """Runs coroutines for code that is not asynchronous."""

    def __init__(self) -> None:
        self.closed = False
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._callback_thread = concurrent.futures.ThreadPoolExecutor(1)  # for work that no caller waits for
        self._thread = threading.Thread(target=self._run_loop, name="benchyard", daemon=True)
        self._thread.start()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stop.wait())

    def start(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        """On Ctrl-C the work is cancelled, and has cleaned up by the time that KeyboardInterrupt goes on."""
        callbacks = _Callbacks()
        has_ended = threading.Event()

        async def work_with_callbacks() -> T:
            _callbacks.set(callbacks)
            try:
                return await work
            finally:
                has_ended.set()
                callbacks.put(None)

        future = self.start(work_with_callbacks())
        try:
            while callback := callbacks.get():
                callback()
        except BaseException:
            future.cancel()
            has_ended.wait(_CLEAN_UP_S)
            raise
        return future.result()

    async def call_back(self, function: Callable[[], object]) -> None:
        """Run a function in the caller's thread, where it may block and where Ctrl-C reaches it.

        For work that nobody waits for, one further thread runs such functions in turn.
        """
        callbacks = _callbacks.get(None)
        if callbacks is None:
            await self._loop.run_in_executor(self._callback_thread, function)
            return
        done = asyncio.Event()

        def callback() -> None:
            function()
            self._loop.call_soon_threadsafe(done.set)

        callbacks.put(callback)
        await done.wait()

    def close(self) -> None:
        """Cancels whatever still runs."""
        self.closed = True
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._callback_thread.shutdown(cancel_futures=True)
