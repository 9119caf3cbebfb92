"""Converts between real time and the time of a trace."""

from collections.abc import Callable

from benchyard.traces.replay.journal import ClockStarted, ReplayJournal


class TraceClock:
    """The time of the trace during a replay. It follows `front_end_time`, which gives seconds since 1970 there."""

    def __init__(self, journal: ReplayJournal, front_end_time: Callable[[], float]) -> None:
        assert journal.begun
        self.speedup = journal.begun.speedup
        self._journal = journal
        self._front_end_time = front_end_time

    def start(self) -> None:
        """Go on from where the trace stood, unless the clock is running already."""
        if not self._journal.clock:
            self._journal.write(ClockStarted(self._front_end_time(), self._journal.latest_s))

    def time_s(self, epoch: float) -> float:
        """The trace's time at a moment that is given in seconds since 1970, on the cluster."""
        started = self._journal.clock
        assert started
        return started.time_s + (epoch - started.epoch) * self.speedup

    def now_s(self) -> float:
        return self.time_s(self._front_end_time())
