"""The interface of all that adds runs or points to a campaign."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from benchyard.control.placement.hosts import JoinedHosts
from benchyard.control.runs import Run, RunTable
from benchyard.model.plan import NewPoint
from benchyard.model.records import Record
from benchyard.store.state import JournalState


class Additions(Struct, frozen=True, gc=False):
    """A source's answer."""

    # Further runs of points that are in the plan. The controller must not have them yet.
    runs: Sequence[Run] = ()
    # To be written before anything is added.
    records: Sequence[Record] = ()
    # Each is journalled and added to the plan. One that the plan has already gets its new settings, and their runs.
    points: Sequence[NewPoint] = ()
    # The points that are now to be run, with all that they need. They may be among the new ones.
    positions: Sequence[int] = ()
    # Work that would hold up the controller. It is done in a thread, and then the sources are polled.
    background: Callable[[], None] | None = None


class RunsAndHosts:
    """What a source may ask when it is polled. The runs must be the controller's."""

    def __init__(self, runs: RunTable, hosts: JoinedHosts, journal_state: JournalState) -> None:
        self._runs = runs
        self._hosts = hosts
        self._journal_state = journal_state

    def is_settled(self, run_id: str) -> bool:
        return self._runs.is_settled(self._runs.by_id[run_id])

    def waits_for_needs(self, run_id: str) -> bool:
        return bool(self._runs.by_id[run_id].unmet_needs)

    def is_held(self, run_id: str) -> bool:
        """Whether a run that has not settled has failed, and waits only until its host is known to work."""
        if self._journal_state.is_open(run_id) or self._runs.by_id[run_id].redo:
            return False
        return self._journal_state.result(run_id) is not None

    def slots(self, site: str) -> dict[str, int]:
        """Those of the site's lasting hosts that take orders, by the member of a pool."""
        return self._hosts.fixed_slots(site)


class RunSource:
    """Is told what has settled, and answers with new runs or new points. This one adds nothing.

    After a resume the plan has every point that was journalled, and the source is told again
    of each run that has a result. So it must go by the plan and the journal's state, and need not be repeatable.
    The campaign is over when all runs have settled, and no source `is_working`.
    """

    @property
    def may_add(self) -> bool:
        """Whether it may yet add anything, so that the number of runs is not final."""
        return False

    @property
    def expected_runs(self) -> int:
        """How many more runs it should add, for an estimate of the time left."""
        return 0

    @property
    def is_working(self) -> bool:
        """Whether the campaign must go on although every run has settled, because `poll` may give more."""
        return False

    def poll(self, now: RunsAndHosts) -> Additions | None:
        """Called when all has been ordered that can be, and again after each answer. It may raise InputError."""
        return None

    def start(self) -> Additions | None:
        """Called once, before any run has settled."""
        return None

    def point_added(self, index: int) -> Additions | None:
        """The plan's point at this position is now to be run, by the answer of any source."""
        return None

    def settled(self, run: Run) -> Additions | None:
        """The run has passed, failed for good, been skipped, or been cancelled by someone else."""
        return None
