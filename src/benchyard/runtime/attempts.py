"""From the end of an attempt on its hosts to its outcome, which goes to the controller."""

import logging
from typing import NamedTuple

from msgspec.structs import replace

from benchyard.analysis.reading.attempt_output import met_full_disk
from benchyard.control.events import Finished
from benchyard.control.runs import Run
from benchyard.model.records import Attempt, Ended
from benchyard.runtime.barriers import Barriers
from benchyard.runtime.connections import Connections
from benchyard.runtime.context import SessionContext
from benchyard.runtime.file_assembly import assemble
from benchyard.runtime.input_watch import InputWatch
from benchyard.runtime.interfaces import EventSink
from benchyard.runtime.outcomes import Outcomes
from benchyard.store.folder import explained
from benchyard.transport.events import AttemptEnded, HostStep

log = logging.getLogger("benchyard")


class _Collected(NamedTuple):
    """An attempt whose folder may go from its hosts once its record is in the journal."""

    attempt: Attempt
    is_needed: bool  # by other runs, which may be on the same host


class AttemptResults:
    """The session's `AttemptSink`. It joins an attempt's parts, has it judged, and tells the controller."""

    def __init__(
        self,
        connections: Connections,
        barriers: Barriers,
        context: SessionContext,
        events: EventSink,
    ) -> None:
        campaign = context.campaign
        self._connections = connections
        self._barriers = barriers
        self._campaign = campaign
        self._results = context.folder.path
        self._events = events
        self._inputs = InputWatch(context, events)
        shutdown = context.shutdown
        self._shutdown = shutdown
        self._outcomes = Outcomes(campaign.plan, campaign.journal_state, self._results, lambda: shutdown.interrupted)
        self._collected: list[_Collected] = []
        self._cold_tasks: set[int] = set()  # those of whose failed warm-up the user has been told

    def part_began(self, lease: str, attempt: Attempt) -> None:
        self._barriers.admit_next(lease, attempt)

    def part_reached_barrier(self, lease: str, attempt: Attempt, event: HostStep) -> None:
        self._barriers.note(lease, attempt, event)

    def resend_barrier(self, lease: str, attempt: Attempt) -> None:
        self._barriers.resend(lease, attempt)

    def warmup_failed(self, attempt: Attempt, detail: str | None) -> None:
        run = self._campaign.run(attempt.id)
        if not run:
            return
        plan = self._campaign.plan
        task = plan.points[run.point].task
        if task not in self._cold_tasks:
            self._cold_tasks.add(task)
            name = plan.tasks[task].name
            log.warning(f"a warm-up of {name} failed, so a measured run may have started cold: {detail}")

    async def part_ended(self, lease: str, attempt: Attempt, ended: AttemptEnded) -> None:
        journal_state = self._campaign.journal_state
        hosts = {lease_id: journal_state.lease_host(lease_id) for lease_id in attempt.leases}
        if len(hosts) > 1:
            merged = self._barriers.note_end(lease, attempt, ended, hosts)
            if not merged:
                return
            ended = merged
        elif ended.rank is not None:
            host = ended.hosts[0] if ended.hosts else hosts[lease]
            ended = replace(ended, detail=f"rank {ended.rank} on {host}: {ended.detail}")
        await self._finish(lease, attempt, ended, tuple(hosts.values()))

    async def _finish(self, lease: str, attempt: Attempt, ended: AttemptEnded, hosts: tuple[str, ...]) -> None:
        connection = self._connections.of_lease(lease)
        run = self._campaign.run(attempt.id)
        if not connection or not connection.spec.target.in_place:
            ended = self._assemble(attempt, ended)
        if run and connection and connection.reads_inputs_in_place:
            changed = self._inputs.stop_if_changed(run)
            if changed:
                ended = ended.as_cancelled(f"the input {changed} changed meanwhile")
        if run and run.repeat < 1 and ended.cause not in (None, "cancelled", "lost"):
            self.warmup_failed(attempt, ended.detail)
        if connection and connection.is_front_end:
            hosts = ended.hosts

        outcome = await self._outcomes.conclude(ended, attempt, run, hosts)
        elapsed_s = ended.ended - ended.started if ended.ended and ended.started else 0.0
        was_full = ended.met_full_disk or (outcome.status == "failed" and met_full_disk(self._results, outcome))
        self._events.tell(Finished(outcome, elapsed_s, ended.progressed, ended.node, ended.dropped, was_full))
        self._barriers.forget(attempt)
        if self._may_discard(attempt, ended):
            self._collected.append(_Collected(attempt, self._is_needed_on_host(attempt, run, outcome)))

    def _assemble(self, attempt: Attempt, ended: AttemptEnded) -> AttemptEnded:
        """Make the attempt's folder from what was fetched, and have `kept` say whether there is one."""
        with explained(self._results):
            assemble(self._results, attempt.dir, len(attempt.leases), self._campaign.has_checkpoint(attempt))
        kept = (ended.kept or ended.cause == "lost") and (self._results / attempt.dir).is_dir()
        return ended if kept == ended.kept else replace(ended, kept=kept)

    def _may_discard(self, attempt: Attempt, ended: AttemptEnded) -> bool:
        is_multi_node = len(attempt.leases) > 1
        if not ended.kept and not is_multi_node:
            return False
        if self._campaign.has_checkpoint(attempt) and self._goes_on_in_place(attempt):
            return False
        # The folder of a checkpoint that we could not collect must stay, for the next attempt to find.
        is_uncollected = ended.cause == "lost" or (is_multi_node and not ended.started)
        return not (is_uncollected and self._campaign.has_checkpoint(attempt))

    def _goes_on_in_place(self, attempt: Attempt) -> bool:
        """Whether a job may start the run's next attempt by itself, from the folder that it finds."""
        is_delegated = self._campaign.journal_state.delegation(attempt.id) is not None
        return is_delegated and not self._shutdown.closing

    def _is_needed_on_host(self, attempt: Attempt, run: Run | None, outcome: Ended) -> bool:
        """Whether its folder should stay on the host, for runs that need it.

        That of a multi-node attempt never does, since no one host has all of it.
        """
        if not run or run.repeat < 1 or outcome.status != "passed" or len(attempt.leases) > 1:
            return False
        return self._campaign.is_needed(run)

    def discard_collected(self) -> None:
        """Remove collected folders from their hosts. Call it only once all outcomes so far are in the journal."""
        while self._collected:
            attempt, is_needed = self._collected.pop()
            for lease_id in attempt.leases:
                connection = self._connections.of_lease(lease_id)
                if connection and connection.lease and connection.lease.file_sync:
                    connection.lease.file_sync.discard(attempt.dir, is_needed)
