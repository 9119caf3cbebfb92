"""Attempts that have ended in a job, on their way to the controller."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from benchyard.agent.protocol import requests
from benchyard.model.records import Attempt
from benchyard.providers.jobs.tracker import Clock
from benchyard.runtime.context import SessionContext
from benchyard.runtime.executors.collector import Collector
from benchyard.runtime.lease import Lease
from benchyard.transport.events import AttemptEnded

_AT_A_TIME = 200  # so that a night's backlog holds nothing else up


class _Pending(NamedTuple):
    ended: AttemptEnded
    since: float


class PendingResults:
    """Holds each result until its files can be seen whole from the front end, as a shared disk may show them late."""

    def __init__(
        self,
        lease: Lease,
        context: SessionContext,
        collector: Collector,
        clock: Clock,
        lost_after_s: float,
        on_fault: Callable[[Exception], None],
    ) -> None:
        self._lease = lease
        self._context = context
        self._collector = collector
        self._clock = clock
        self._file_lag_s = min(context.timeouts.file_lag_s, lost_after_s)
        self._on_fault = on_fault
        self._pending: list[_Pending] = []

    def __len__(self) -> int:
        return len(self._pending)

    def add(self, ended: AttemptEnded) -> None:
        self._pending.append(_Pending(ended, self._clock()))

    async def hand_over(self) -> bool:
        """Collect and conclude some of the results that are ready. Returns whether there were any."""
        ready = await self._take_ready()
        collected = await self._collector.collect([ended for _, ended in ready])
        for (attempt, _), ended in zip(ready, collected, strict=True):
            await self._conclude(attempt, ended)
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

    async def _take_ready(self) -> list[tuple[Attempt, AttemptEnded]]:
        lease = self._lease
        batch = self._take_batch()
        expected = {attempt.dir: pending.ended.sizes for attempt, pending in batch if pending.ended.sizes}
        lagging: set[str] = set()
        if expected:
            lagging.update(await lease.relay.ask(requests.lagging_folders, lease=lease.id, expected=expected))
        ready = []
        for attempt, pending in batch:
            ended = pending.ended
            if attempt.dir in lagging:
                if self._clock() - pending.since < self._file_lag_s and not self._context.shutdown.forced.is_set():
                    self._pending.append(pending)
                    continue
                ended = ended.as_lost(f"its files did not show whole on {lease.host}")
            if not ended.ended:  # no agent has closed its folder, or masked its logs
                kept = await self._collector.inspect(attempt) is not None
                ended = replace(ended, kept=kept, started=self._context.campaign.journal_state.began_at(attempt.id))
            ready.append((attempt, ended))
        return ready

    async def _conclude(self, attempt: Attempt, ended: AttemptEnded) -> None:
        if ended.cause == "full":
            ended = ended.as_cancelled()
            self._on_fault(self._lease.disk_full_error())
        await self._collector.conclude(attempt, ended)
