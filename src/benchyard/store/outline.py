"""The small parts of a journal's state and of its plan. From these a command can answer without reading the rest."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import msgspec

from benchyard.errors import ResultsError
from benchyard.model.plan import Plan, Point
from benchyard.model.records import Leased, Opened, Searched
from benchyard.store.charges import Charges
from benchyard.store.folder import Folder
from benchyard.store.state import JournalState

OUTLINE_ENTRY = "outline"


class Outline(msgspec.Struct, frozen=True):
    """What the index keeps of a `JournalState`, under the same names, and of the current plan."""

    position: int
    leases: dict[str, Leased]
    hosts: dict[str, dict[str, Any]]
    snapshots: list[Opened]
    opened_at: list[int]
    busy_until: list[float]
    tags: dict[str, int]
    charges: Charges
    is_handed_over: bool
    searched: list[Searched]
    # Whether any attempt is open, or any run is delegated.
    is_under_way: bool
    plan_without_points: Plan
    point_count: int

    @classmethod
    def of(cls, journal_state: JournalState, plan: Plan) -> "Outline":
        return cls(
            position=journal_state.position,
            leases=journal_state.leases,
            hosts=journal_state.hosts,
            snapshots=journal_state.snapshots,
            opened_at=journal_state.opened_at,
            busy_until=journal_state.busy_until,
            tags=journal_state.tags,
            charges=journal_state.charges,
            is_handed_over=journal_state.is_handed_over,
            searched=journal_state.all_searched(),
            is_under_way=bool(journal_state.open_count or journal_state.delegated_ids()),
            plan_without_points=msgspec.structs.replace(plan, points=[]),
            point_count=len(plan.points),
        )

    def lazy_plan(self, folder: Folder, journal_state: JournalState) -> Plan:
        """The current plan. Its points are read once they are asked for, and no point can be added to it."""
        points = _LazyPoints(self.point_count, lambda: folder.plan(journal_state).points)
        return msgspec.structs.replace(self.plan_without_points, points=cast(list[Point], points))


class LazyJournalState(JournalState):
    """The state of an outline's journal. The journal is read when a query first needs more than the outline has."""

    def __init__(self, outline: Outline, folder: Folder) -> None:
        # `JournalState.__init__` is left out on purpose: any attribute that is not set here leads to `_read_rest`.
        self._folder = folder
        self._outline_position = outline.position
        self._is_read = False
        self.position = outline.position
        self.leases = outline.leases
        self.hosts = outline.hosts
        self.snapshots = outline.snapshots
        self.opened_at = outline.opened_at
        self.busy_until = outline.busy_until
        self.tags = outline.tags
        self.charges = outline.charges
        self.is_handed_over = outline.is_handed_over
        self._searched = {record.task: record for record in outline.searched}
        if not outline.is_under_way:
            self._open = {}
            self._began = {}
            self._delegated = {}

    if not TYPE_CHECKING:  # or any misspelt name would pass the type check

        def __getattr__(self, name: str) -> Any:
            if not self._is_read:
                self._read_rest()
            return object.__getattribute__(self, name)

    def _read_rest(self) -> None:
        whole, _ = self._folder.journal_state(until=self._outline_position)
        if whole.position != self._outline_position or whole.opened_at != self.opened_at[: len(whole.opened_at)]:
            raise ResultsError(f"{self._folder.journal} was replaced while it was being read. Try again.")
        for name, value in vars(whole).items():
            vars(self).setdefault(name, value)
        self._is_read = True


class _LazyPoints(Sequence[Point]):
    """A plan's points, which are read when one is first needed."""

    def __init__(self, count: int, read: Callable[[], list[Point]]) -> None:
        self._count = count
        self._read = functools.cache(read)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: Any) -> Any:
        return self._read()[position]

    def __iter__(self) -> Iterator[Point]:
        return iter(self._read())
