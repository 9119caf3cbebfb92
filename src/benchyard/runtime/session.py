"""The loop that performs the controller's actions: it writes the journal first, and then sends the orders."""

import asyncio
import logging
import shlex
import signal
import time
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchyard.campaign.files import Files
from benchyard.control.controller import Controller
from benchyard.control.events import Action, Cancel, Compute, Event, ObtainHosts, Quarantine, Send, Stop, Write
from benchyard.errors import ResultsError
from benchyard.git.trees import Trees
from benchyard.model.records import Ended, Met, Record, Target
from benchyard.model.site import Site, SiteKind
from benchyard.providers import registry
from benchyard.runtime import secrets
from benchyard.runtime.allocators.adoption import adopt_leases
from benchyard.runtime.background import run_in_background
from benchyard.runtime.context import CampaignView, HandOver, Purpose, SessionContext
from benchyard.runtime.down_hosts import DownHosts
from benchyard.runtime.orders import Orders
from benchyard.runtime.recorder import Recorder
from benchyard.runtime.signals import run_with_signals
from benchyard.runtime.stall import StallWatch
from benchyard.runtime.timeouts import Clock
from benchyard.runtime.watcher import Watcher
from benchyard.runtime.wiring import Wiring
from benchyard.store.folder import Folder
from benchyard.store.journal import Journal
from benchyard.transport.stopping import sleep_unless_stopped

log = logging.getLogger("benchyard")


@dataclass(frozen=True)
class Work:
    """What a session needs in order to start runs. `cancel` has none."""

    orders: Orders
    sites: Mapping[str, Site]
    files: Files
    jobs: int | None  # the most runs at a time, as -j gives it
    home: Path  # the results folder, after which hosts name their folders
    every_host: bool = False  # fail unless all hosts can be used, as a rehearsal does
    trees: Trees = field(default_factory=Trees)


class Session:
    """Carries out one `run` or `cancel`. It is the `EventSink` of all allocators and executors."""

    def __init__(
        self,
        folder: Folder,
        journal: Journal,
        controller: Controller,
        work: Work | None,
        watcher: Watcher,
        clock: Clock = time,
        purpose: Purpose = Purpose.RUN,
    ) -> None:
        plan = controller.plan
        self._controller = controller
        self._work = work
        self._watcher = watcher
        self._context = SessionContext(
            CampaignView(controller),
            folder,
            home=work.home if work else folder.path,
            files=work.files if work else None,
            trees=work.trees if work else Trees(),
            secrets=secrets.values(plan),
            engines=plan.engines(),
            most_runs=work.jobs if work else None,
            purpose=purpose,
            orders=work.orders if work else None,
            clock=clock,
        )
        self._shutdown = self._context.shutdown
        self._recorder = Recorder(journal, folder.path, self.fail)
        self._needed_folders = secrets.NeededFolders(plan, folder.path)
        self._wiring = Wiring(self._context, self, self._spawn)
        self._connections = self._wiring.connections
        self._stall = StallWatch(self._connections, self._context)
        self._down_hosts = DownHosts(self._connections, self)
        self._wake = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._sites_being_obtained: set[str] = set()
        self._met_hosts: set[str] = set()
        self._hand_overs: list[HandOver] = []
        self._error: BaseException | None = None

    @property
    def interrupted(self) -> bool:
        return self._shutdown.interrupted

    @property
    def hand_overs(self) -> list[HandOver]:
        """The leases that it has left to go on by themselves."""
        return self._hand_overs

    def run(self) -> None:
        """Return when no agent of ours is left. Raises what stopped the campaign, unless that was the user."""
        run_with_signals(self.main(), self.on_signal)

    # The EventSink.

    def tell(self, event: Event) -> None:
        self._controller.handle(event)
        self._wake.set()

    def record(self, record: Record) -> bool:
        self._perform_actions()
        self._controller.journal_state.apply(record)
        return self._recorder.write([record], sync=True)

    def sync(self) -> bool:
        self._perform_actions()
        return self._recorder.write([], sync=True)

    def host_met(self, host: str, facts: dict[str, Any]) -> None:
        if host not in self._met_hosts:
            self._met_hosts.add(host)
            record = Met(host, facts)
            self._controller.journal_state.apply(record)
            self._recorder.write([record])

    def fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._close()

    # The loop.

    async def main(self) -> None:
        """What `run` does, for a caller that has an event loop, and handles signals itself."""
        journal_state = self._controller.journal_state
        leases = list(journal_state.leases.values())
        if self._context.purpose is not Purpose.RUN:
            leases = [lease for lease in leases if _is_order_queue(lease.target)]
        elif not self._work:
            self._close()
        adopt_leases(leases, self._work.sites if self._work else {}, self._connections)
        try:
            await self._loop()
            self._recorder.write([], sync=True)
            self._needed_folders.mask_again(journal_state)
        except Exception as error:
            self.fail(error)
        if self._error:
            raise self._error

    async def _loop(self) -> None:
        clock = self._context.clock
        tick_s = self._context.timeouts.tick_s
        next_tick_at = clock.monotonic()
        while True:
            self._wake.clear()
            try:
                self._perform_actions()
                while self._controller.poll_sources():
                    self._perform_actions()
                if clock.monotonic() >= next_tick_at:
                    next_tick_at = clock.monotonic() + tick_s
                    self._tick()
            except Exception as error:  # the hosts' work must still be stopped
                self.fail(error)
            if not self._shutdown.closing:
                self._close_if_done()
            if self._shutdown.closing and not self._tasks:
                return
            await sleep_unless_stopped(self._wake, tick_s)

    def _close_if_done(self) -> None:
        purpose = self._context.purpose
        if self._controller.done and purpose is not Purpose.COLLECT:
            self._close()
        elif purpose is not Purpose.RUN and not self._sites_being_obtained:
            ready = self._context.hand_overs
            connections = [connection for connection in self._connections.all() if not connection.finished.is_set()]
            if all(connection.lease_id in ready for connection in connections):
                self._hand_overs = [hand_over for hand_over in ready.values() if not hand_over.is_finished]
                self._detach_unfinished()
                self._close()

    def _detach_unfinished(self) -> None:
        for connection in self._connections.all():
            hand_over = self._context.hand_overs.get(connection.lease_id or "")
            if not (hand_over and hand_over.is_finished):
                connection.detach()

    def _tick(self) -> None:
        folder = self._context.folder
        self._watcher.tick(self._controller)
        if not self.interrupted and folder.cancel_request.exists():
            self._interrupt()
        if self._shutdown.closing:
            return
        if self._recorder.was_moved():
            advice = "If it was moved, run again with it there: finished runs are kept."
            raise ResultsError(f"{folder.path} was moved or removed during the campaign. {advice}")
        for connection in self._connections.all():
            # When every host is away it is more likely that we are, and there would be nowhere to move their runs.
            if connection.is_overdue() and connection.has_peers():
                self._spawn(connection.mark_attempts_lost())
        if self._sites_being_obtained:
            self._stall.reset()
        else:
            if self._controller.has_pinned_runs:
                self._down_hosts.check()
            self._stall.check()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Start a task. On one task's error a TaskGroup would cancel the others, which have work to stop."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error:
            self.fail(error)
        self._wake.set()

    # The controller's actions.

    def _perform_actions(self) -> None:
        actions = self._controller.actions()
        if not self._recorder.write([action.record for action in actions if isinstance(action, Write)]):
            return
        self._wiring.attempts.discard_collected()
        for action in actions:
            self._perform(action)

    def _perform(self, action: Action) -> None:
        match action:
            case Send() if self._work:
                self._send(action, self._work)
            case Write(Ended() as record):
                if record.status == "failed" and not record.again:
                    self._context.folder.link_failure(record)
                self._watcher.ended(self._controller, record)
            case Cancel(attempt) if self._context.purpose is not Purpose.COLLECT:
                for lease_id in attempt.leases:
                    self._connections.send(lease_id, {"do": "cancel", "id": attempt.id, "n": attempt.n})
            case ObtainHosts(site_name) if self._work:
                self._sites_being_obtained.add(site_name)
                self._spawn(self._obtain_hosts(site_name, self._work))
            case Compute(work):
                run_in_background(work, self._wake.set)
            case Quarantine(lease_id):
                if connection := self._connections.of_lease(lease_id):
                    reason = "it fails every run, and they pass on other hosts. Its failed runs are made again there."
                    connection.retire(f"{connection.host} is set aside: {reason}")

    def _send(self, action: Send, work: Work) -> None:
        order = work.orders.make(action)
        self._needed_folders.unmask_for(order)
        attempt = action.attempt
        if len(attempt.leases) == 1:
            self._connections.send(attempt.leases[0], order)
        else:
            self._spawn(self._wiring.multi_node.start(attempt, order))

    async def _obtain_hosts(self, site_name: str, work: Work) -> None:
        try:
            # Earlier leases first give back the orders that wait there, and show what they still hold of the hosts.
            for connection in self._connections.of_site(None):
                await connection.known.wait()
            await self._wiring.allocator(work.sites[site_name], self._watcher.checked, work.every_host).run()
        finally:
            self._sites_being_obtained.discard(site_name)

    # Stopping.

    def on_signal(self, number: int) -> None:
        """On SIGTERM or SIGHUP, batch jobs keep their places in the queue. All else stops as on Ctrl-C."""
        is_rehearsal = self._work and self._work.every_host
        if self._context.purpose is Purpose.COLLECT:
            self._detach_unfinished()
        elif number != signal.SIGINT and not self._shutdown.closing and not is_rehearsal:
            self._leave_batch_jobs()
        self._interrupt()

    def _leave_batch_jobs(self) -> None:
        cancel = shlex.join(["benchyard", "cancel", str(self._context.folder.path)])
        for site_label in self._connections.detach_batch_jobs():
            log.warning(
                f"{site_label}: its jobs stay with the scheduler. "
                f"The same `benchyard run` collects their results, and `{cancel}` cancels them."
            )

    def _interrupt(self) -> None:
        if self._shutdown.interrupted:
            self._shutdown.forced.set()
        elif not self._connections.all_detached():
            self._watcher.stopping()
        self._shutdown.interrupted = True
        self._close()

    def _close(self) -> None:
        if self._context.purpose is Purpose.COLLECT:
            self._detach_unfinished()
        self._shutdown.begun.set()
        self._controller.handle(Stop())
        for connection in self._connections.all():
            connection.stop()


def _is_order_queue(target: Target) -> bool:
    """Whether a lease's jobs can work with no controller."""
    return registry.kind_of(target) is SiteKind.BATCH and not target.image
