"""Attempts that have ended in a job, on their way to the controller."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from benchyard.agent.protocol import requests
from benchyard.agent.protocol.version import UNVERSIONED
from benchyard.model.records import Attempt
from benchyard.runtime.context import SessionContext
from benchyard.runtime.executors.collector import Collector
from benchyard.runtime.executors.queue.order_queues import AttemptKey
from benchyard.runtime.executors.queue.state import BatchState
from benchyard.transport.events import AttemptEnded

_AT_A_TIME = 200  # so that a night's backlog holds nothing else up


class _Pending(NamedTuple):
    ended: AttemptEnded
    since: float


class _Ready(NamedTuple):
    attempt: Attempt
    ended: AttemptEnded
    written: float | None = None  # for a checkpoint that has gone on since: when this attempt last wrote to it


class PendingResults:
    """Holds each result until its files can be seen whole from the front end, as a shared disk may show them late."""

    def __init__(
        self,
        state: BatchState,
        context: SessionContext,
        collector: Collector,
        on_fault: Callable[[Exception], None],
    ) -> None:
        self._state = state
        self._lease = state.lease
        self._context = context
        self._collector = collector
        self._clock = state.clock
        self._file_lag_s = min(context.timeouts.file_lag_s, state.site.lost_after)
        self._on_fault = on_fault
        self._pending: list[_Pending] = []

    def __len__(self) -> int:
        return len(self._pending)

    def add(self, ended: AttemptEnded) -> None:
        if not self._state.taken.keeps(ended):
            self._pending.append(_Pending(ended, self._clock()))

    async def hand_over(self) -> bool:
        """Collect and conclude some of the results that are ready. Returns whether there were any."""
        ready = await self._take_ready()
        collected = await self._collector.collect([result.ended for result in ready])
        for result, ended in zip(ready, collected, strict=True):
            await self._conclude(result.attempt, ended, result.written)
        return bool(ready)

    def _take_batch(self) -> list[tuple[Attempt, _Pending]]:
        """Results that the controller no longer waits for are dropped."""
        batch: list[tuple[Attempt, _Pending]] = []
        taken = 0
        for pending in self._pending:
            if len(batch) == _AT_A_TIME:
                break
            taken += 1
            if attempt := self._lease.attempt(pending.ended.id, pending.ended.n):
                batch.append((attempt, pending))
        del self._pending[:taken]
        return batch

    async def _take_ready(self) -> list[_Ready]:
        lease = self._lease
        journal_state = self._context.campaign.journal_state
        batch = self._take_batch()
        continued = await self._hold_checkpoints([attempt for attempt, _ in batch])
        expected = {}
        for attempt, pending in batch:
            counts = attempt.n >= journal_state.of(attempt.id).first
            if pending.ended.sizes and counts and _next(attempt) not in continued:
                expected[attempt.dir] = pending.ended.sizes
        lagging: set[str] = set()
        if expected:
            lagging.update(await lease.relay.ask(requests.lagging_folders, lease=lease.id, expected=expected))
        ready = []
        for attempt, pending in batch:
            ended = pending.ended
            may_wait = self._clock() - pending.since < self._file_lag_s and not self._context.shutdown.forced.is_set()
            if _next(attempt) in continued:
                if may_wait and _next(attempt) not in self._state.taken.began:
                    self._pending.append(pending)
                else:
                    ready.append(self._as_continued(attempt, ended))
                continue
            if attempt.dir in lagging:
                if may_wait:
                    self._pending.append(pending)
                    continue
                ended = ended.as_lost(f"its files did not show whole on {lease.host}")
            if not ended.ended:  # no agent has closed its folder, or masked its logs
                kept = await self._collector.inspect(attempt) is not None
                ended = replace(ended, kept=kept, started=journal_state.began_at(attempt.id))
            ready.append(_Ready(attempt, ended))
        return ready

    def _may_go_on(self, attempt: Attempt) -> bool:
        """Whether a job may start the next attempt in this one's folder."""
        campaign = self._context.campaign
        return campaign.has_checkpoint(attempt) and self._lease.record.protocol != UNVERSIONED

    async def _hold_checkpoints(self, attempts: list[Attempt]) -> set[AttemptKey]:
        """Keep jobs out of checkpoints while those are collected. Returns the attempts that follow them already."""
        following = [_next(attempt) for attempt in attempts if self._may_go_on(attempt)]
        if not following:
            return set()
        begun = await self._lease.relay.ask(requests.hold_attempts, lease=self._lease.id, attempts=following)
        return {(run_id, n) for run_id, n in begun}

    def _as_continued(self, attempt: Attempt, ended: AttemptEnded) -> _Ready:
        """The folder has a later attempt's work in it, so this one is judged without it."""
        began = self._state.taken.began.get(_next(attempt))
        written = began.standing.written if began and began.standing else 0.0
        started = ended.started or self._context.campaign.journal_state.began_at(attempt.id)
        return _Ready(attempt, replace(ended, kept=False, started=started), written)

    async def _conclude(self, attempt: Attempt, ended: AttemptEnded, written: float | None) -> None:
        if ended.cause == "full":
            ended = ended.as_stopped_by_full_disk()
            self._on_fault(self._lease.disk_full_error())
        await self._collector.conclude(attempt, ended, written)
        if self._may_go_on(attempt):  # with no `await` before it, so that it comes before any order for that attempt
            self._lease.relay.tell(requests.free_attempts, lease=self._lease.id, attempts=[_next(attempt)])
        result = self._context.campaign.journal_state.result(attempt.id)
        if not result or result.status != "passed":
            self._state.setbacks += 1


def _next(attempt: Attempt) -> AttemptKey:
    return attempt.id, attempt.n + 1
