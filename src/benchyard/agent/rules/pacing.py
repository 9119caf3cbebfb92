"""Whether a run can finish in the time that a job has left."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..protocol.orders import QueuedOrder

SAFETY = 1.5  # a run may take this many times as long as the longest of its kind so far
_WIND_UP_S = 30.0
_WIND_UP_SHARE = 0.05
_WORTH_A_START = 0.1  # of the wall time, for a run that can carry on from its checkpoint


def wind_up_s(walltime_s: float) -> float:
    """The end of a job's wall time, which is kept free of runs."""
    return min(_WIND_UP_S, _WIND_UP_SHARE * walltime_s)


class Pacing:
    """Learns how long runs take, and says whether one may still start before the job's deadline."""

    def __init__(self, walltime_s: float | None) -> None:
        self._began_at = time.time()
        self.deadline = None if walltime_s is None else self._began_at + walltime_s
        self._longest_s: dict[str, float] = {}  # by the `kinds` of orders

    def learn(self, kind: str, took_s: float) -> None:
        self._longest_s[kind] = max(took_s, self._longest_s.get(kind, 0))

    def allows(self, order: QueuedOrder, warmups: int) -> bool:
        if self.deadline is None:
            return True
        walltime_s = self.deadline - self._began_at
        needed_s = self._expected_s(order) * (1 + warmups)
        if order.get("checkpoint"):
            needed_s = min(needed_s, _WORTH_A_START * walltime_s)
        return time.time() + needed_s + wind_up_s(walltime_s) <= self.deadline

    def _expected_s(self, order: QueuedOrder) -> float:
        """As long as its point has taken at most, or else its task; and no longer than its timeout. 0 if unknown."""
        timeout_s = order.get("timeout")
        for kind in order["kinds"]:
            if kind in self._longest_s:
                expected_s = self._longest_s[kind] * SAFETY
                return min(expected_s, timeout_s) if timeout_s else expected_s
        return timeout_s or 0.0
