"""Work that would hold up the event loop."""

import asyncio
import contextlib
import threading
from collections.abc import Callable


def run_in_background(work: Callable[[], None], on_done: Callable[[], None]) -> None:
    """`on_done` is called on the event loop. Nothing waits for the thread, so it does not delay a stop."""
    loop = asyncio.get_running_loop()

    def run() -> None:
        work()
        with contextlib.suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(on_done)

    threading.Thread(target=run, name="benchyard-background", daemon=True).start()
