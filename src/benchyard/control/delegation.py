"""Runs that a scheduler's jobs may start by themselves, and whether an attempt that they have started counts.

Such a run is *delegated* to the lease. `agent.protocol.standing` describes the jobs' side.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchyard.agent.rules.standing import need_digest
from benchyard.control.events import Taken
from benchyard.control.needs.graph import NeedsGraph, is_stale
from benchyard.control.placement.service_order import turn_of
from benchyard.control.retries import MAX_LOSSES
from benchyard.control.runs import Run, RunTable
from benchyard.model.plan import Plan
from benchyard.model.records import Delegated, Ended, Record, Reset
from benchyard.store.state import JournalState, RunState


class DelegableRun(NamedTuple):
    """A run that jobs can bring to an end, and where it stands."""

    run: Run
    depth: int
    n: int  # the number of its open attempt, or else of its next
    first: int  # that of its first attempt that counts
    retries: int  # that are left
    losses: int  # that it may still have
    is_open: bool


class Delegable(NamedTuple):
    """What is left to do on one site."""

    runs: list[DelegableRun]  # in the order in which to take them. Each comes after those that it needs
    # For each need of those runs, by its position in the plan: the runs that may still pass, and the results that have.
    needs: dict[int, list[str | Ended]]
    left_out: list[Run]  # these need a controller


def reset_for_needs(journal_state: JournalState, ids: list[str]) -> list[Record]:
    """The records that reset runs whose needs are made again. Standing orders foresee that, and so still count."""
    delegated: dict[tuple[str, int], list[str]] = {}
    for run_id in ids:
        if delegation := journal_state.delegation(run_id):
            delegated.setdefault((delegation.lease, delegation.version), []).append(run_id)
    return [Reset(ids), *(Delegated(lease, version, own) for (lease, version), own in delegated.items())]


class Delegation:
    """Answers a controller's questions about delegated runs."""

    def __init__(self, plan: Plan, journal_state: JournalState, runs: RunTable) -> None:
        self._plan = plan
        self._journal_state = journal_state
        self._runs = runs
        self._depths: list[int] = []
        self._need_digests: dict[int, str] = {}

    def depth(self, point: int) -> int:
        if not self._plan.needs:
            return 0
        if point >= len(self._depths):  # the plan may grow
            self._depths = NeedsGraph(self._plan).depths()
        return self._depths[point]

    def accepts(self, run: Run, taken: Taken) -> bool:
        """Whether the job has started just what we would have ordered. The run's needs must all have settled."""
        delegated = self._journal_state.delegation(run.id)
        if not delegated or delegated.lease != taken.lease or taken.version < delegated.version:
            return False
        return taken.basis == tuple(map(self._need_digest, self._plan.points[run.point].needs))

    def _need_digest(self, position: int) -> str:
        if position not in self._need_digests:
            results = map(self._journal_state.result, self._plan.needed_ids(self._plan.needs[position]))
            passed = [(result.id, result.n) for result in results if result and _is_usable(result)]
            self._need_digests[position] = need_digest(passed)
        return self._need_digests[position]

    def delegable(self, site: str, lease: str) -> Delegable:
        plan = self._plan
        unsettled = [
            run
            for run in self._runs.by_id.values()
            if plan.points[run.point].site == site and not self._runs.is_settled(run)
        ]
        # As `placement.queue` orders them: round by round, and at random within a round.
        unsettled.sort(key=lambda run: (self.depth(run.point), turn_of(plan, run)))
        finder = _DelegableRunFinder(plan, self._journal_state, self._runs, lease, self.depth)
        for run in unsettled:
            finder.add(run)
        return finder.found


class _NeedOutlook(NamedTuple):
    """How far the runs of one need have come."""

    members: list[str | Ended]  # as in `Delegable.needs`
    is_settled: bool
    is_hopeless: bool  # it can no longer be met
    needs_controller: bool
    ended_at: int  # the position in the journal of the newest of their outcomes


class _DelegableRunFinder:
    """Sorts a site's unsettled runs, each after those that it needs, into what jobs can do and what they cannot."""

    def __init__(
        self, plan: Plan, journal_state: JournalState, runs: RunTable, lease: str, depth: Callable[[int], int]
    ) -> None:
        self.found = Delegable([], {}, [])
        self._plan = plan
        self._journal_state = journal_state
        self._runs = runs
        self._lease = lease
        self._depth = depth
        # A job masks the secrets in each folder, and only a controller puts them back for the runs that need it.
        self._has_secrets = any(settings.secrets for settings in plan.run_settings)
        self._delegable: set[str] = set()
        self._to_be_skipped: set[str] = set()
        self._outlooks: dict[int, _NeedOutlook] = {}

    def add(self, run: Run) -> None:
        point = self._plan.points[run.point]
        needs = [self._outlook(position) for position in point.needs]
        if any(need.is_hopeless for need in needs):
            self._to_be_skipped.add(run.id)
            return
        # Only a controller keeps pinned runs apart, and gives up on their hosts.
        past = None if self._plan.pinned_hosts(point) else self._past(run, needs)
        if past is None:
            self.found.left_out.append(run)
            return
        is_open = self._journal_state.is_open(run.id)
        n = past.n if is_open else past.n + 1
        retries = max(0, self._plan.settings_of(point).retries - past.failures)
        losses = max(0, MAX_LOSSES - past.losses)
        self.found.runs.append(DelegableRun(run, self._depth(run.point), n, past.first, retries, losses, is_open))
        self.found.needs.update((position, self._outlooks[position].members) for position in point.needs)
        self._delegable.add(run.id)

    def _past(self, run: Run, needs: Sequence[_NeedOutlook]) -> RunState | None:
        """The run's state as it will be when its next attempt begins. None if only a controller can tell."""
        past = self._journal_state.of(run.id)
        waits = not all(need.is_settled for need in needs)
        if attempt := self._journal_state.open_attempt(run.id):
            counts = attempt.leases == (self._lease,) and attempt.n >= past.first and not waits
            return past if counts else None
        if any(need.needs_controller for need in needs) or (needs and self._has_secrets):
            return None
        was_attempted = past.last and past.last.n
        if was_attempted and (waits or is_stale(past, max((need.ended_at for need in needs), default=0))):
            return RunState(past.n, first=past.n + 1)  # the controller will reset it
        return None if past.result and not run.redo else past

    def _outlook(self, position: int) -> _NeedOutlook:
        if position in self._outlooks:
            return self._outlooks[position]
        need = self._plan.needs[position]
        members: list[str | Ended] = []
        has_failure = False
        needs_controller = False
        is_settled = True
        ended_at = 0
        for run_id in self._plan.needed_ids(need):
            run = self._runs.by_id[run_id]
            past = self._journal_state.of(run_id)
            ended_at = max(ended_at, past.ended_at)
            if not self._runs.is_settled(run):
                is_settled = False
            if run.status == "passed":
                if past.result and _is_usable(past.result):
                    members.append(past.result)
                else:
                    needs_controller = True
            elif self._runs.is_settled(run) or run_id in self._to_be_skipped:
                has_failure = True
            elif run_id in self._delegable:
                members.append(run_id)
            else:
                needs_controller = True
        is_hopeless = not members and not needs_controller if need.any else has_failure
        self._outlooks[position] = _NeedOutlook(members, is_settled, is_hopeless, needs_controller, ended_at)
        return self._outlooks[position]


def _is_usable(result: Ended) -> bool:
    """Whether a run that needs this one is given its folder."""
    return result.status == "passed" and bool(result.dir)
