"""A run as the controller sees it, and the table of all its runs."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct

from benchyard.model.plan import Plan
from benchyard.model.records import STATUSES, Status


class Run(Struct, eq=False, gc=False):
    """One repeat of a point, or a warm-up. It is *settled* once the controller has no more to do for it."""

    id: str
    # A position in the plan's points.
    point: int
    # Counts from 1. A warm-up has 0 or less.
    repeat: int
    # How many of its needs have runs that are not settled.
    unmet_needs: int = 0
    # Whether to make it although it has a result, as --retry-failed asks.
    redo: bool = False
    status: Status = "pending"

    @property
    def is_warmup(self) -> bool:
        return self.repeat < 1


class RunTable:
    """The runs that a controller must settle, without warm-ups, and how many have each status."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.by_id: dict[str, Run] = {}
        # For each of the plan's tasks.
        self.counts = [dict.fromkeys(STATUSES, 0) for _ in plan.tasks]
        self.unsettled = 0
        self._settled_as_cancelled: set[str] = set()

    def add(self, runs: Collection[Run]) -> None:
        self.by_id.update({run.id: run for run in runs})
        self.unsettled += len(runs)
        points = self._plan.points
        for task, count in Counter([points[run.point].task for run in runs]).items():
            self.counts[task]["pending"] += count

    def set_status(self, run: Run, status: Status) -> None:
        counts = self.counts[self._plan.points[run.point].task]
        counts[run.status] -= 1
        counts[status] += 1
        run.status = status

    def settle(self, run: Run, status: Status) -> None:
        self.set_status(run, status)
        self.unsettled -= 1
        if status == "cancelled":
            self._settled_as_cancelled.add(run.id)

    def is_settled(self, run: Run) -> bool:
        """A run that our own stop has cancelled is not: it would be made again if we went on."""
        return run.status in ("passed", "failed", "skipped") or run.id in self._settled_as_cancelled
