"""The interface of all that adds runs or points to a campaign."""

from collections.abc import Sequence

from msgspec import Struct

from benchyard.control.runs import Run
from benchyard.model.plan import NewPoint


class Additions(Struct, frozen=True, gc=False):
    """A source's answer."""

    # Further runs of points that are in the plan. The controller must not have them yet.
    runs: Sequence[Run] = ()
    # From `Planner.point`. Each is journalled, added to the plan and given its repeats. One that the plan has already
    # is not added twice.
    points: Sequence[NewPoint] = ()


class RunSource:
    """Is told what has settled, and answers with new runs or new points. This one adds nothing.

    A source keeps no records. After a resume the plan has every point that was journalled, and the source is told again
    of each run that has a result. So it must go by the plan and the journal's state, and need not be repeatable.
    The campaign is over when all runs have settled, and no source has answered with more.
    """

    @property
    def may_add(self) -> bool:
        """Whether it may yet add anything, so that the number of runs is not final."""
        return False

    def start(self) -> Additions | None:
        """Called once, before any run has settled."""
        return None

    def point_added(self, index: int) -> Additions | None:
        """The plan's point at this position is now to be run, by the answer of any source."""
        return None

    def settled(self, run: Run) -> Additions | None:
        """The run has passed, failed for good, been skipped, or been cancelled by someone else."""
        return None
