"""What every part of one session shares: a read-only view of the campaign, the request to stop, and the settings."""

import asyncio
import enum
import time
from dataclasses import dataclass, field
from pathlib import Path

from benchyard.campaign.files import Files
from benchyard.control.controller import Controller
from benchyard.control.delegation import Delegable
from benchyard.control.runs import Run
from benchyard.git.trees import Trees
from benchyard.model.plan import Resources, RunSettings
from benchyard.model.records import Attempt
from benchyard.runtime.orders import Orders
from benchyard.runtime.timeouts import Clock, Timeouts
from benchyard.store.folder import Folder


class CampaignView:
    """The questions that the runtime asks of the controller. Changes go through an `EventSink`."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self.plan = controller.plan
        self.journal_state = controller.journal_state
        self._needed_tasks = self.plan.needed_tasks()

    def attempt(self, run_id: str, n: int) -> Attempt | None:
        """The attempt, if the controller is waiting for it."""
        return self._controller.attempt(run_id, n)

    def attempts(self, lease: str) -> list[Attempt]:
        return self._controller.attempts(lease)

    def run(self, run_id: str) -> Run | None:
        """The run with this id. None if it is not in today's plan, as after an edit of the campaign file."""
        return self._controller.run(run_id)

    def settings_of(self, run_id: str) -> RunSettings | None:
        run = self._controller.run(run_id)
        return self.plan.settings_of(self.plan.points[run.point]) if run else None

    def has_checkpoint(self, attempt: Attempt) -> bool:
        run = self._controller.run(attempt.id)
        if not run or run.repeat < 1:
            return False
        return bool(self.plan.settings_of(self.plan.points[run.point]).checkpoint)

    def is_needed(self, run: Run) -> bool:
        """Whether other runs need those of this run's task."""
        return self.plan.points[run.point].task in self._needed_tasks

    @property
    def under_way(self) -> int:
        """How many attempts have been ordered, and have not ended."""
        return self._controller.under_way

    @property
    def unsettled(self) -> int:
        """How many runs have no final result yet, with those that a search has yet to add."""
        return self._controller.unsettled + self._controller.expected_runs

    @property
    def run_count(self) -> int:
        """It grows with the plan, and with adaptive repeats."""
        return self._controller.run_count

    def is_settled(self, run: Run) -> bool:
        return self._controller.is_settled(run)

    def depth(self, run: Run) -> int:
        """The length of the longest chain of runs that it needs."""
        return self._controller.delegation.depth(run.point)

    def delegable(self, site: str, lease: str) -> Delegable:
        """What the jobs of a site's lease could do with no controller."""
        return self._controller.delegation.delegable(site, lease)

    def demand(self, site: str) -> dict[Resources, int]:
        """How many runs wait for a site whose hosts are made on demand, by what they ask for."""
        return self._controller.waiting_runs(site)

    def expected_duration_s(self, site: str, resources: Resources) -> float:
        """How long the next of those runs should take."""
        return self._controller.expected_run_s(site, resources)

    @property
    def has_pinned_runs(self) -> bool:
        return self._controller.has_pinned_runs

    def is_pinned(self, attempt: Attempt) -> bool:
        run = self._controller.run(attempt.id)
        return run is not None and bool(self.plan.pinned_hosts(self.plan.points[run.point]))

    def should_give_way(self, run_id: str) -> bool:
        """Whether a pinned run that waits with a scheduler should be taken back."""
        return self._controller.should_give_way(run_id)

    def is_draining(self, lease: str) -> bool:
        return self._controller.is_draining(lease)


class Purpose(enum.Enum):
    """What a session is for."""

    RUN = enum.auto()  # it stays until all runs have ended
    SUBMIT = enum.auto()  # it leaves once the schedulers have all that they need
    COLLECT = enum.auto()  # it takes in what batch jobs have finished, and starts and stops nothing


@dataclass(frozen=True)
class HandOver:
    """How a batch lease stands when a session that does not stay has done its part."""

    site: str  # its label
    jobs: int  # that wait or run
    held_jobs: int  # those of them that wait for others
    spare_jobs: int  # those of them that are for work which may never come
    is_finished: bool  # nothing is left on it, so it is released
    runs_left: int  # for which there is no job
    reason: str  # why
    lacks_spares: bool  # whether the same reason has kept spare jobs out


class Shutdown:
    """How far the session has come in stopping."""

    def __init__(self) -> None:
        self.begun = asyncio.Event()  # no more orders will go out
        self.interrupted = False  # the user has asked for the stop
        self.forced = asyncio.Event()  # the user has asked twice, so nothing is given time to end

    @property
    def closing(self) -> bool:
        return self.begun.is_set()


@dataclass(frozen=True)
class SessionContext:
    """The surroundings of a session, which are the same for all its hosts."""

    campaign: CampaignView
    folder: Folder
    home: Path  # hosts name their folders after it. A rehearsal's `folder` lies inside it
    files: Files | None = None  # the inputs. `cancel` has none
    trees: Trees = field(default_factory=Trees)  # of the campaign's git revisions
    secrets: dict[str, str] = field(default_factory=dict)  # the values of those that are set
    engines: dict[str, list[tuple[str, ...]]] = field(default_factory=dict)  # the container engines of each site
    most_runs: int | None = None  # at a time, as -j gives it
    purpose: Purpose = Purpose.RUN
    orders: Orders | None = None  # only where runs may be started
    hand_overs: dict[str, HandOver] = field(default_factory=dict)  # by lease, as each becomes ready to be left
    shutdown: Shutdown = field(default_factory=Shutdown)
    clock: Clock = time
    timeouts: Timeouts = field(default_factory=Timeouts)
