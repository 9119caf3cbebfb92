"""Brings attempts' output and folders back from a lease, and hands over the attempts that have ended."""

import asyncio
import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from benchyard.agent.protocol import requests
from benchyard.model.plan import TIMES
from benchyard.model.records import Attempt, Late
from benchyard.runtime import secrets
from benchyard.runtime.context import SessionContext
from benchyard.runtime.file_assembly import assemble, incoming
from benchyard.runtime.file_sync import FileSync
from benchyard.runtime.interfaces import AttemptSink, EventSink
from benchyard.runtime.lease import Lease
from benchyard.store.folder import explained
from benchyard.transport.events import AttemptEnded

# How far our estimate of a host's clock may be off.
_CLOCK_TOLERANCE_S = 1


def with_checkpoint_time(ended: AttemptEnded, began: float, written: float | None, now: float) -> AttemptEnded:
    """Credits an attempt that was cut short with the time until its last write. All times are by its host's clock."""
    if not written or written <= began:
        return ended
    if ended.metrics:
        return replace(ended, progressed=True)
    if written > now + _CLOCK_TOLERANCE_S:
        # The clock has been set, or the file server's is another. So the file's date says nothing of the duration.
        return replace(ended, progressed=True, bounds=TIMES)
    return replace(ended, progressed=True, metrics={"wall_s": written - began}, bounds=TIMES)


class Collector:
    """Collects the results of one lease. Where the lease works in the results folder, nothing is copied."""

    def __init__(self, lease: Lease, context: SessionContext, events: EventSink, attempts: AttemptSink) -> None:
        self._lease = lease
        self._context = context
        self._campaign = context.campaign
        self._events = events
        self._attempts = attempts
        self._has_secrets = bool(secrets.names(context.campaign.plan))
        # Output that is being mirrored must not land on a folder that is being collected.
        self._copying = asyncio.Lock()

    async def mirror(self, running: Iterable[Attempt]) -> None:
        """Fetch what running attempts have printed. Secrets are masked only at the end, so with any, nothing is."""
        file_sync = self._lease.file_sync
        if not file_sync or self._has_secrets:
            return
        for attempt in running:
            async with self._copying:
                if attempt.leases[0] == self._lease.id and self._campaign.journal_state.has_begun(attempt.id):
                    with contextlib.suppress(OSError):
                        await file_sync.mirror(attempt.dir)

    async def collect(self, batch: list[AttemptEnded]) -> list[AttemptEnded]:
        """Fetch these attempts' folders, all at once, so that short runs do not each wait for a round trip.

        Returns the events in their order, corrected where a folder is gone.
        """
        file_sync = self._lease.file_sync
        if not file_sync:
            return batch
        async with self._copying:
            positions = [position for position, ended in enumerate(batch) if self._has_files_or_is_late(ended)]
            # One failure must not cancel the other copies half way, as it would in a TaskGroup.
            copies = [self._collect_one(file_sync, batch[position]) for position in positions]
            results = await asyncio.gather(*copies, return_exceptions=True)
        collected = list(batch)
        for position, result in zip(positions, results, strict=True):
            if isinstance(result, BaseException):
                raise result
            collected[position] = result
        return collected

    def _has_files_or_is_late(self, ended: AttemptEnded) -> bool:
        """Any other attempt needs no task, which would cost more than a quick run's record does."""
        return ended.kept or bool(self._campaign.journal_state.abandoned_attempt(self._lease.id, ended.id, ended.n))

    async def _collect_one(self, file_sync: FileSync, ended: AttemptEnded) -> AttemptEnded:
        journal_state = self._campaign.journal_state
        attempt = self._lease.attempt(ended.id, ended.n)
        abandoned = journal_state.abandoned_attempt(self._lease.id, ended.id, ended.n)
        with explained(self._context.folder.path):
            if attempt and ended.kept and journal_state.is_open(attempt.id):
                return await self._collect_awaited(file_sync, attempt, ended)
            if abandoned and not self._campaign.has_checkpoint(abandoned):
                await self._collect_late(file_sync, abandoned, ended)
        return ended

    async def _collect_awaited(self, file_sync: FileSync, attempt: Attempt, ended: AttemptEnded) -> AttemptEnded:
        rank = attempt.leases.index(self._lease.id)
        if await file_sync.collect_part(attempt, rank, ended.logs, self._campaign.has_checkpoint(attempt)):
            return ended
        if ended.cause in ("cancelled", "full", "lost"):
            return replace(ended, kept=False)
        # As when we had collected it, and a power cut took the record. Without output it cannot be judged.
        return replace(ended, kept=False, exit_code=None).as_lost(f"its folder is gone from {self._lease.host}")

    async def _collect_late(self, file_sync: FileSync, attempt: Attempt, ended: AttemptEnded) -> None:
        """An attempt that had been given up for lost is kept beside the others, but counts for nothing."""
        place = f"{attempt.dir}.late-{attempt.leases.index(self._lease.id)}"
        kept = ended.kept and await file_sync.collect(attempt.dir, incoming(place, 0), ended.logs)
        assemble(self._context.folder.path, place, 1)
        folder = place if kept else None
        self._events.record(Late(attempt.id, attempt.n, self._lease.id, ended.cause, ended.metrics, folder))
        file_sync.discard(attempt.dir, needed=False)

    async def conclude(self, attempt: Attempt, ended: AttemptEnded, written: float | None = None) -> None:
        """Hand over an attempt that has ended on this lease, once it has been collected.

        `written` is when it last wrote to its checkpoint, where a later attempt has written there since.
        """
        lease = self._lease
        if ended.cause == "full":
            ended = ended.as_stopped_by_full_disk()
            if lease.joined:  # otherwise it was an earlier controller's trouble
                lease.report(lease.disk_full_error())
        if ended.cause in ("lost", "cancelled") and self._campaign.has_checkpoint(attempt):
            ended = await self._with_progress(attempt, ended, written)
        # Only the failures of several hosts are compared by their times.
        if ended.stopped and len(attempt.leases) > 1:
            ended = replace(ended, stopped=ended.stopped - lease.facts["clock_offset_s"])
        await self._attempts.part_ended(lease.id, attempt, ended)

    async def _with_progress(self, attempt: Attempt, ended: AttemptEnded, written: float | None) -> AttemptEnded:
        """An attempt that was cut short has worked at least until it last wrote to its checkpoint."""
        began = self._campaign.journal_state.began_at(attempt.id)
        if not began:
            return ended
        if written is None:
            written = await self.inspect(attempt, is_masked=bool(ended.ended))
        now = self._context.clock.time() + self._lease.facts["clock_offset_s"]
        return with_checkpoint_time(ended, began, written, now)

    async def inspect(self, attempt: Attempt, is_masked: bool = False) -> float | None:
        """Have an attempt's folder masked, and learn when it last wrote a file. None if it has no folder."""
        checkpoint = self._campaign.has_checkpoint(attempt)
        current = self._campaign.journal_state.open_attempt(attempt.id)
        return await self._lease.relay.ask(
            requests.inspect,
            path=f"{self._lease.root}/{attempt.dir}",
            secrets={} if is_masked else self._secrets_to_mask(attempt),
            checkpoint=checkpoint,
            in_use=checkpoint and current is not None and current.n != attempt.n,
        )

    def _secrets_to_mask(self, attempt: Attempt) -> dict[str, str] | None:
        """The secrets that the attempt may have printed. None if one is not set, as may happen during `cancel`."""
        known = self._context.secrets
        run_settings = self._campaign.settings_of(attempt.id)
        if run_settings and not known.keys() >= set(run_settings.secrets):
            return None
        return known
