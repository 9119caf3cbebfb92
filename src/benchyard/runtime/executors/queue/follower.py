"""The task that follows a batch lease's jobs: from the relay's notices to results."""

import asyncio
from collections.abc import Callable

from benchyard.agent.protocol.notices import Notice
from benchyard.runtime.executors.queue.endings import Endings
from benchyard.runtime.executors.queue.inbox import Inbox, Mark
from benchyard.runtime.executors.queue.pending_results import PendingResults
from benchyard.runtime.executors.queue.runner_events import RunnerEvents
from benchyard.runtime.executors.queue.state import BatchState
from benchyard.runtime.timeouts import Clock
from benchyard.transport.relay import ConnectionLostError, RemoteError

_CHECK_EVERY_S = 0.1  # whether the last results have been handed over


class JobFollower:
    """Reads the inbox. Each time that all logs have been read, it settles what is over and passes results on."""

    def __init__(
        self,
        state: BatchState,
        inbox: Inbox,
        runner_events: RunnerEvents,
        endings: Endings,
        results: PendingResults,
        clock: Clock,
        on_fault: Callable[[Exception], None],
    ) -> None:
        self._state = state
        self._inbox = inbox
        self._runner_events = runner_events
        self._endings = endings
        self._results = results
        self._clock = clock
        self._on_fault = on_fault
        self._is_settling = False

    @property
    def all_handed_over(self) -> bool:
        return not self._results and not self._is_settling

    async def run(self) -> None:
        """Read until cancelled, or until the connection is lost. Other faults do not stop it, as jobs must end."""
        while True:
            item = await self._inbox.next()
            try:
                if not isinstance(item, Mark):
                    await self._on_notice(*item)
                elif item.settle:
                    await self._settle()
            except ConnectionLostError:
                raise
            except Exception as error:
                self._on_fault(error)
            if isinstance(item, Mark):
                item.reached.set()

    async def finish(self) -> None:
        """Wait until all that is known has been acted on."""
        await self._inbox.catch_up(settle=True)
        while not self.all_handed_over:
            await asyncio.sleep(_CHECK_EVERY_S)

    async def _on_notice(self, notice: Notice, data: bytes) -> None:
        if notice["notice"] == "job log":
            self._runner_events.read(notice["log"], data)
        elif notice["notice"] == "polled":
            self._state.runners.all_read(self._clock.monotonic())
            try:
                await self._settle()
            finally:
                self._state.caught_up.set()
        elif notice["notice"] == "fault":
            raise RemoteError(notice["fault"], notice["kind"])

    async def _settle(self) -> None:
        self._is_settling = True
        try:
            await self._endings.settle()
            self._runner_events.pass_on_early_attempts()
            if await self._results.hand_over():
                self._runner_events.pass_on_early_attempts()
                if self._results:
                    self._inbox.settle_again()
        finally:
            self._is_settling = False
