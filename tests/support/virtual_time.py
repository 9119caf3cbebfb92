"""An event loop whose clock jumps to the next timer, so that a test of hours of waiting takes no time."""

import asyncio
import functools
import selectors

_MOST_TIMERS = 100_000  # a test that has waited for more would never end


class _JumpingSelector(selectors.SelectSelector):
    def __init__(self, most_timers):
        super().__init__()
        self.now = 0.0
        self._timers_left = most_timers

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        if timeout:
            self._timers_left -= 1
            assert self._timers_left != 0, "the test does not end"
        self.now += timeout
        return super().select(0)


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, most_timers):
        self._jumping = _JumpingSelector(most_timers)
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


class VirtualClock:
    """The running loop's time, in the shape of the `time` module."""

    @staticmethod
    def monotonic():
        return asyncio.get_running_loop().time()

    @staticmethod
    def time():
        return 1_800_000_000 + asyncio.get_running_loop().time()


def run_virtually(coroutine, most_timers=_MOST_TIMERS):
    """Like `asyncio.run`, with time starting at 0. Threads and processes are not waited for."""
    with asyncio.Runner(loop_factory=lambda: _VirtualLoop(most_timers)) as runner:
        return runner.run(coroutine)


def in_virtual_time(test):
    """Makes an ordinary test of an async one."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        run_virtually(test(*arguments, **fixtures))

    return run
