"""Brings attempts' output and folders back from a lease, and hands over the attempts that have ended."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping

from benchyard.model.plan import TIMES
from benchyard.model.records import Attempt, Late
from benchyard.runtime import secrets
from benchyard.runtime.context import Context
from benchyard.runtime.file_sync import FileSync, assemble, incoming
from benchyard.runtime.interfaces import AttemptSink, EventSink
from benchyard.runtime.lease import Lease
from benchyard.runtime.outcomes import AgentEvent
from benchyard.store.folder import explained


class Collector:
    """Collects the results of one lease. Where the lease works in the results folder, nothing is copied."""

    def __init__(self, lease: Lease, context: Context, events: EventSink, attempts: AttemptSink) -> None:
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
                if attempt.leases[0] == self._lease.id and attempt.id in self._campaign.journal_state.began:
                    with contextlib.suppress(OSError):
                        await file_sync.mirror(attempt.dir)

    async def collect(self, ended: list[AgentEvent]) -> None:
        """Fetch these attempts' folders, all at once, so that short runs do not each wait for a round trip."""
        file_sync = self._lease.file_sync
        if not file_sync:
            return
        async with self._copying:
            # One failure must not cancel the other copies half way, as it would in a TaskGroup.
            copies = [self._collect_one(file_sync, event) for event in ended]
            errors = await asyncio.gather(*copies, return_exceptions=True)
        for error in errors:
            if error:
                raise error

    async def _collect_one(self, file_sync: FileSync, event: AgentEvent) -> None:
        journal_state = self._campaign.journal_state
        attempt = self._lease.attempt(event.id, event.n)
        abandoned = journal_state.abandoned.get(self._lease.id, {}).get((event.id, event.n))
        with explained(self._context.folder.path):
            if attempt and event.kept and attempt.id in journal_state.open:
                await self._collect_awaited(file_sync, attempt, event)
            elif abandoned and not self._campaign.has_checkpoint(abandoned):
                await self._collect_late(file_sync, abandoned, event)

    async def _collect_awaited(self, file_sync: FileSync, attempt: Attempt, event: AgentEvent) -> None:
        rank = attempt.leases.index(self._lease.id)
        event.kept = await file_sync.collect_part(attempt, rank, event.logs, self._campaign.has_checkpoint(attempt))
        if not event.kept and event.cause not in ("cancelled", "full", "lost"):
            # As when we had collected it, and a power cut took the record. Without output it cannot be judged.
            event.cause = "lost"
            event.detail = f"its folder is gone from {self._lease.host}"
            event.exit_code = None

    async def _collect_late(self, file_sync: FileSync, attempt: Attempt, event: AgentEvent) -> None:
        """An attempt that had been given up for lost is kept beside the others, but counts for nothing."""
        place = f"{attempt.dir}.late-{attempt.leases.index(self._lease.id)}"
        kept = event.kept and await file_sync.collect(attempt.dir, incoming(place, 0), event.logs)
        assemble(self._context.folder.path, place, 1)
        folder = place if kept else None
        self._events.record(Late(attempt.id, attempt.n, self._lease.id, event.cause, event.metrics, folder))
        file_sync.discard(attempt.dir, needed=False)

    async def conclude(self, attempt: Attempt, event: AgentEvent) -> None:
        """Hand over an attempt that has ended on this lease, once it has been collected."""
        lease = self._lease
        if event.cause == "full":
            event.cause = "cancelled"
            if lease.joined:  # otherwise it was an earlier controller's trouble
                lease.report(lease.disk_full_error())
        if event.cause in ("lost", "cancelled") and self._campaign.has_checkpoint(attempt):
            await self._measure_progress(attempt, event)
        if event.stopped:
            event.stopped -= lease.facts["clock_offset_s"]
        await self._attempts.part_ended(lease.id, attempt, event)

    async def _measure_progress(self, attempt: Attempt, event: AgentEvent) -> None:
        """An attempt that was cut short has worked at least until it last wrote to its checkpoint."""
        began = self._campaign.journal_state.began.get(attempt.id)
        if not began:
            return
        written = await self.inspect(attempt, is_masked=bool(event.ended))
        event.progressed = bool(written and written > began)
        if written and event.progressed and not event.metrics:
            event.metrics = {"wall_s": written - began}
            event.bounds = TIMES

    async def inspect(self, attempt: Attempt, is_masked: bool = False) -> float | None:
        """Have an attempt's folder masked, and learn when it last wrote a file. None if it has no folder."""
        checkpoint = self._campaign.has_checkpoint(attempt)
        current = self._campaign.journal_state.open.get(attempt.id)
        written: float | None = await self._lease.relay.ask(
            "inspect",
            path=f"{self._lease.root}/{attempt.dir}",
            secrets={} if is_masked else self._secrets_to_mask(attempt),
            checkpoint=checkpoint,
            in_use=checkpoint and current is not None and current.n != attempt.n,
        )
        return written

    def _secrets_to_mask(self, attempt: Attempt) -> Mapping[str, str] | None:
        """None unless we know every secret that the attempt may have printed. `cancel` may be run without them."""
        known = self._context.secrets
        run_settings = self._campaign.settings_of(attempt.id)
        if run_settings and not known.keys() >= set(run_settings.secrets):
            return None
        return known
