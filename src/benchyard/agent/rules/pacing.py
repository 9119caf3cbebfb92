"""Whether a run can finish in the time that a job has left."""

from __future__ import annotations

import time

from ..protocol.wire import Message

SAFETY = 1.5
_WIND_UP_S = 30.0
_WIND_UP_SHARE = 0.05
_WORTH_A_START = 0.1  # of the wall time, for a run that can carry on from its checkpoint


def wind_up_s(walltime_s: float) -> float:
    """The end of a job's wall time, which is kept free of runs."""
    return min(_WIND_UP_S, _WIND_UP_SHARE * walltime_s)


class Pacing:
    """A run is expected to take as long as its point has at most, or else its task; and no longer than its timeout."""

    def __init__(self, walltime_s: float | None) -> None:
        self._began = time.time()
        self.deadline = None if walltime_s is None else self._began + walltime_s
        self._longest_s: dict[str, float] = {}

    def learn(self, kind: str, took_s: float) -> None:
        self._longest_s[kind] = max(took_s, self._longest_s.get(kind, 0))

    def allows(self, order: Message, warmups: int) -> bool:
        if self.deadline is None:
            return True
        walltime_s = self.deadline - self._began
        known = [self._longest_s[kind] * SAFETY for kind in order["kinds"] if kind in self._longest_s][:1]
        limit = [order["timeout"]] if order.get("timeout") else []
        needed_s = min(known + limit, default=0) * (1 + warmups)
        if "earlier_logs" in order:
            needed_s = min(needed_s, _WORTH_A_START * walltime_s)
        return bool(time.time() + needed_s + wind_up_s(walltime_s) <= self.deadline)
