"""An event loop whose clock jumps to the next timer, so that a test of hours of waiting takes no time."""

import asyncio
import functools
import selectors

_MOST_TIMERS = 100_000  # a test that has waited for more would never end


class _JumpingSelector(selectors.SelectSelector):
    now = 0.0
    timers = 0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        if timeout:
            self.timers += 1
            assert self.timers != _MOST_TIMERS, "the test does not end"
        self.now += timeout
        return super().select(0)


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _JumpingSelector()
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


def run_virtually(coroutine):
    """Like `asyncio.run`, with time starting at 0. Threads and processes are not waited for."""
    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        return runner.run(coroutine)


def in_virtual_time(test):
    """Makes an ordinary test of an async one."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        run_virtually(test(*arguments, **fixtures))

    return run
