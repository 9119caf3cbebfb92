"""Attempts' folders that lie on a host, and that no open attempt accounts for."""

from benchyard.agent.protocol import requests
from benchyard.runtime.context import SessionContext
from benchyard.runtime.lease import Lease
from benchyard.store.layout import attempt_dir


class ForgottenFolders:
    """Deals with them on a host that works on copies. Nobody fetches them, so a secret in one might stay unmasked."""

    def __init__(self, lease: Lease, context: SessionContext) -> None:
        self._lease = lease
        self._context = context
        self._campaign = context.campaign

    def note(self, run_id: str, n: int) -> None:
        """The agent's log names an attempt that is not open here. Most such attempts were collected long ago."""
        if self._lease.file_sync:
            self._lease.state.unexpected_attempts.add((run_id, n))

    def discard(self) -> None:
        """Remove those of attempts whose orders a power cut has taken from the journal.

        Call it once the agent is gone, and all that the journal knows of has been collected.
        """
        file_sync = self._lease.file_sync
        if not file_sync:
            return
        plan = self._campaign.plan
        for run_id, n in self._lease.state.unexpected_attempts:
            run = self._campaign.run(run_id)
            if not run or run.repeat < 1 or self._is_accounted_for(run_id, n):
                continue
            point = plan.points[run.point]
            if not plan.settings_of(point).checkpoint:  # that folder is the next attempt's too
                file_sync.discard(attempt_dir(plan, point, run.repeat, run_id, n), needed=False)

    async def mask_checkpoints(self) -> None:
        """Mask what the host has kept of checkpoints whose runs went on elsewhere while it was away.

        That waits for the campaign's end, since hosts may share their `root`, and then the folder is still in use.
        """
        context = self._context
        plan = self._campaign.plan
        if not (self._lease.file_sync and context.secrets and context.shutdown.closing):
            return
        if not any(settings.checkpoint for settings in plan.run_settings):
            return
        journal_state = self._campaign.journal_state
        restarted = [(run_id, past.first) for run_id, past in journal_state.known_runs() if past.n > past.first]
        for run_id, first in restarted:
            run = self._campaign.run(run_id)
            if not run or run.repeat < 1 or journal_state.is_open(run_id):
                continue
            point = plan.points[run.point]
            if plan.settings_of(point).checkpoint:
                path = f"{self._lease.root}/{attempt_dir(plan, point, run.repeat, run_id, first)}"
                await self._lease.relay.ask(requests.inspect, path=path, secrets=context.secrets, checkpoint=True)

    def _is_accounted_for(self, run_id: str, n: int) -> bool:
        """The number may have been given out again, to a host that shares this one's `root`."""
        journal_state = self._campaign.journal_state
        current = journal_state.open_attempt(run_id)
        if current and current.n == n:
            return True
        if self._context.secrets and not self._lease.relay.masks_output:
            return False  # a controller may have been killed between recording a result and removing the unmasked copy
        outcome = journal_state.outcome(run_id)
        return outcome is not None and outcome.n == n and self._lease.host in outcome.hosts
