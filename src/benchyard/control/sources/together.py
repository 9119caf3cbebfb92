"""A controller's sources together, and what is done with their answers."""

from collections.abc import Callable, Sequence

from benchyard.control.events import Compute
from benchyard.control.needs.graph import NeedsGraph
from benchyard.control.runs import Run
from benchyard.control.sources.base import Additions, RunsAndHosts, RunSource
from benchyard.model.plan import NewPoint, Plan
from benchyard.model.records import Proposed, Record


class Sources:
    """Asks each source in turn. It journals their new points, adds them to the plan, and passes on their runs."""

    def __init__(
        self,
        plan: Plan,
        sources: Sequence[RunSource],
        add_runs: Callable[[Sequence[Run]], None],
        write: Callable[[Record], None],
        compute: Callable[[Compute], None],
    ) -> None:
        self._plan = plan
        self._sources = sources
        self._add_runs = add_runs
        self._write = write
        self._compute = compute
        # The position of each point by its digest. It is made when a source first adds a point.
        self._positions: dict[str, int] = {}

    @property
    def may_add(self) -> bool:
        return any(source.may_add for source in self._sources)

    @property
    def expected_runs(self) -> int:
        return sum(source.expected_runs for source in self._sources)

    @property
    def is_working(self) -> bool:
        return any(source.is_working for source in self._sources)

    def start(self) -> None:
        for source in self._sources:
            self._add(source.start())

    def settled(self, run: Run) -> None:
        for source in self._sources:
            additions = source.settled(run)
            if additions is not None:
                self._add(additions)

    def poll(self, now: RunsAndHosts) -> bool:
        """Stops at the first source that answers, and returns whether there was one."""
        for source in self._sources:
            additions = source.poll(now)
            if additions is not None:
                self._add(additions)
                return True
        return False

    def _add(self, additions: Additions | None) -> None:
        if additions is None:
            return
        for record in additions.records:
            self._write(record)
        self._add_runs(additions.runs)
        if additions.points or additions.positions:
            changed = [position for position in map(self._journal_point, additions.points) if position is not None]
            # What a point needs may be outside the selection.
            for index in NeedsGraph(self._plan).closure({*additions.positions, *changed}):
                for source in self._sources:
                    self._add(source.point_added(index))
        if additions.background:
            self._compute(Compute(additions.background))

    def _journal_point(self, new: NewPoint) -> int | None:
        """Returns its position if the plan has it already."""
        plan = self._plan
        if not self._positions:
            self._positions = {point.digest: index for index, point in enumerate(plan.points)}
        self._write(Proposed(new))
        position = self._positions.get(new.digest)
        if position is None:
            self._positions[new.digest] = plan.add_point(new)
        else:
            plan.change_settings(position, new.settings)
        return position
