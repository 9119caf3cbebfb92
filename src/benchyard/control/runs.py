"""A run as the controller sees it, and the table of all its runs."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct

from benchyard.model.plan import Plan, Point
from benchyard.model.records import STATUSES, Status


class Run(Struct, eq=False, gc=False):
    """One repeat of a point, or a warm-up. It is *settled* once the controller has no more to do for it."""

    # Its id, or its point until the id is first asked for. To hash a million ids would hold up the first run.
    identity: str | Point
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
    def id(self) -> str:
        if not isinstance(self.identity, str):
            self.identity = self.identity.run_id(self.repeat)
        return self.identity

    @property
    def is_warmup(self) -> bool:
        return self.repeat < 1


class RunsById(Mapping[str, Run]):
    """Finds runs by their ids. It works out the ids of all only when it is asked for one that it has not met."""

    def __init__(self) -> None:
        self._count = 0
        self._known: dict[str, Run] = {}
        # The runs that were added after those of `_known`, and whose ids are not worked out yet.
        self._unread: list[Collection[Run]] = []
        # Those among them that will be looked for.
        self._noted: dict[str, Run] = {}

    def add(self, runs: Collection[Run]) -> None:
        """The collection is kept, and must not change."""
        if runs:
            self._count += len(runs)
            self._unread.append(runs)

    def note(self, run: Run) -> None:
        """One of the runs will soon be looked for."""
        if self._unread:
            self._noted[run.id] = run

    def __getitem__(self, run_id: str) -> Run:
        return self._known.get(run_id) or self._noted.get(run_id) or self._all()[run_id]

    def __iter__(self) -> Iterator[str]:
        """In the order in which they were added."""
        return iter(self._all())

    def __len__(self) -> int:
        return self._count

    def _all(self) -> dict[str, Run]:
        for runs in self._unread:
            self._known.update((run.id, run) for run in runs)
        self._unread.clear()
        self._noted.clear()
        return self._known


class RunTable:
    """The runs that a controller must settle, without warm-ups, and how many have each status."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.by_id = RunsById()
        # For each of the plan's tasks.
        self.counts = [dict.fromkeys(STATUSES, 0) for _ in plan.tasks]
        self.unsettled = 0
        # In the order in which they have settled.
        self.settled: list[Run] = []
        self._settled_as_cancelled: set[str] = set()

    def add(self, runs: Collection[Run]) -> None:
        points = self._plan.points
        self.add_counted(list(runs), Counter([points[run.point].task for run in runs]))

    def add_counted(self, runs: Collection[Run], counts_by_task: Mapping[int, int]) -> None:
        """Like `add`, but it looks at no run. The collection is kept, and must not change."""
        self.by_id.add(runs)
        self.unsettled += len(runs)
        for task, count in counts_by_task.items():
            self.counts[task]["pending"] += count

    def set_status(self, run: Run, status: Status) -> None:
        counts = self.counts[self._plan.points[run.point].task]
        counts[run.status] -= 1
        counts[status] += 1
        run.status = status

    def settle(self, run: Run, status: Status) -> None:
        self.set_status(run, status)
        self.unsettled -= 1
        self.settled.append(run)
        if status == "cancelled":
            self._settled_as_cancelled.add(run.id)

    def is_settled(self, run: Run) -> bool:
        """A run that our own stop has cancelled is not: it would be made again if we went on."""
        return run.status in ("passed", "failed", "skipped") or run.id in self._settled_as_cancelled
