"""How many more jobs fit under a site's `max_node_hours`. Pure.

Once jobs are submitted, nothing but their wall time stops them, as the controller may be gone. So each job that has not
ended counts in full, as if it were going to run for all of its wall time.
"""

import math
from collections.abc import Collection

from benchyard.model.records import JobCharge
from benchyard.providers.base import JobRequest
from benchyard.providers.jobs.job_cost import requested
from benchyard.store.charges import HOUR_S, node_seconds

# What a job with no wall time of ours is taken to last, unless one has lasted longer.
_USUAL_JOB_S = HOUR_S


class CostLimit:
    """Compares the charges of a site's jobs with its limit."""

    def __init__(self, max_node_hours: float, charges: Collection[JobCharge]) -> None:
        self._limit_s = max_node_hours * HOUR_S
        self._spent_s = node_seconds(charges)
        self._open = [charge for charge in charges if charge.state in ("waiting", "running")]
        self._ended_count = sum(bool(charge.elapsed_s) for charge in charges if charge.state in ("ended", "settled"))
        self._longest_s = max([_USUAL_JOB_S, *(charge.elapsed_s or 0 for charge in charges)])

    @property
    def is_spent(self) -> bool:
        return self._spent_s >= self._limit_s

    def room(self, request: JobRequest) -> int:
        """How many such jobs may be submitted now.

        One always may while no other is there, or the last of the limit could never be used.
        """
        if self.is_spent:
            return 0
        left_s = self._limit_s - self._spent_s - sum(map(self._still_to_come_s, self._open))
        count = math.floor(left_s / self._still_to_come_s(requested("", request)))
        if not request.walltime_s:
            # Its length is only a guess, so their number at most doubles with each round of jobs.
            count = min(count, self._ended_count + 1 - len(self._open))
        return max(count, 0 if self._open else 1)

    def _still_to_come_s(self, charge: JobCharge) -> float:
        """In node-seconds."""
        longest_s = charge.walltime_s or self._longest_s
        return charge.nodes * max(0.0, longest_s - (charge.elapsed_s or 0))
