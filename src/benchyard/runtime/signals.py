"""Runs a coroutine for a blocking caller, and turns Ctrl-C and other signals into calls on its loop."""

import asyncio
import concurrent.futures
import contextlib
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def run_with_signals(main: Coroutine[Any, Any, T], on_signal: Callable[[int], None]) -> T:
    """Run `main` to its end. SIGINT, SIGTERM and SIGHUP do not end it: its loop calls `on_signal` with their number.

    Signals are only caught when this is called from the main thread.
    """
    loop = asyncio.new_event_loop()

    def forward(number: int, _frame: object) -> None:
        loop.call_soon_threadsafe(on_signal, number)

    with contextlib.closing(loop), _handling_signals(forward):
        if not _loop_is_running():
            return loop.run_until_complete(main)
        # A thread can run only one loop, and a notebook's has one already.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return thread.submit(loop.run_until_complete, main).result()


def _loop_is_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


@contextlib.contextmanager
def _handling_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier_handler in previous.items():
            signal.signal(number, earlier_handler or signal.SIG_DFL)
