"""The executor for a scheduler's queue."""

from collections.abc import Collection

from benchyard.agent.protocol import requests
from benchyard.agent.protocol.orders import Order
from benchyard.agent.protocol.version import VERSION
from benchyard.control.events import Joined
from benchyard.providers import registry
from benchyard.providers.base import BatchScheduler
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.jobs.shapes import JobShapes, within_runs
from benchyard.providers.settings import scheduler_site
from benchyard.runtime.context import HandOver, Purpose, SessionContext
from benchyard.runtime.executors.collector import Collector
from benchyard.runtime.executors.outbox import Outbox
from benchyard.runtime.executors.queue.endings import Endings
from benchyard.runtime.executors.queue.follower import JobFollower
from benchyard.runtime.executors.queue.handing_over import HandingOver
from benchyard.runtime.executors.queue.inbox import Inbox
from benchyard.runtime.executors.queue.lease_jobs import LeaseJobs
from benchyard.runtime.executors.queue.order_queues import AttemptKey
from benchyard.runtime.executors.queue.order_router import OrderRouter
from benchyard.runtime.executors.queue.pending_results import PendingResults
from benchyard.runtime.executors.queue.runner_events import RunnerEvents
from benchyard.runtime.executors.queue.standing_orders import StandingWriter
from benchyard.runtime.executors.queue.state import BatchState
from benchyard.runtime.interfaces import AttemptSink, EventSink, HostSink
from benchyard.runtime.lease import Lease
from benchyard.runtime.scheduler_faults import give_up_when_forced, report_fault, report_limit
from benchyard.transport.agent_program import shipped
from benchyard.transport.relay import ConnectionLostError
from benchyard.transport.stopping import first_to_finish, in_background, run_unless_stopped, sleep_unless_stopped

_MOST_MIRRORED = 20  # attempts at a time, since each look at their output is a request to the file server


class QueueExecutor:
    """Runs the attempts of one lease in batch jobs, over one connection to the scheduler's front end.

    A fault of the site ends the work in order, and removes the jobs. Only the loss of the connection leaves them alone.
    """

    # The parts that need the front end, which `run` opens.
    _jobs: LeaseJobs
    _endings: Endings
    _follower: JobFollower
    _handing_over: HandingOver

    def __init__(
        self, lease: Lease, context: SessionContext, events: EventSink, attempts: AttemptSink, host: HostSink
    ) -> None:
        site = lease.spec.site or registry.site_of(lease.record.site, lease.spec.target)
        shapes = JobShapes(scheduler_site(site), context.campaign.plan)
        self._lease = lease
        self._context = context
        self._events = events
        self._attempts = attempts
        self._host = host
        self._site = shapes.site
        most_runs_per_job = None
        if context.purpose is Purpose.SUBMIT and context.most_runs:
            self._site, most_runs_per_job = within_runs(self._site, context.most_runs)
        self._state = BatchState(lease, self._site, context.clock.monotonic(), most_runs_per_job)
        self._inbox = Inbox(lease.relay, lease.id)
        self._outbox = Outbox(lease, context)
        self._collector = Collector(lease, context, events, attempts)
        self._results = PendingResults(self._state, context, self._collector, self._on_fault)
        self._router = OrderRouter(self._state, context, events, shapes, self._results)
        self._standing = StandingWriter(self._state, context, events, self._router, self._outbox)
        self._is_open = False  # whether the relay follows the lease's folder
        self._recall_after_s = context.timeouts.recall_queued_s

    def send(self, order: Order) -> None:
        self._outbox.put(order)

    def is_busy(self) -> bool:
        return self._lease.is_busy()

    def has_room(self, waited_s: float) -> bool:
        last_wait_s = self._state.last_wait_s
        if not self._lease.joined or self._state.queues.with_orders():
            return False
        return last_wait_s is None or last_wait_s < waited_s / 2

    def stop(self) -> None:
        self._lease.pause()
        if self._host.detached or self._state.stopping.is_set() or not self._may_stop_jobs:
            return
        self._state.stopping.set()
        if self._is_open:
            self._state.queues.tell_jobs({"do": "stop"})

    @property
    def _may_stop_jobs(self) -> bool:
        """A session that only collects leaves them alone, whatever goes wrong."""
        hand_over = self._context.hand_overs.get(self._lease.id)
        return self._context.purpose is not Purpose.COLLECT or bool(hand_over and hand_over.is_finished)

    async def run(self) -> None:
        lease = self._lease
        self._assemble(registry.batch_scheduler(self._site), await FrontEnd.open(lease.relay, lease.host))
        found = await lease.relay.ask(requests.open_queues, lease=lease.id, root=lease.root, data=shipped(None))
        held = self._router.adopt(found["orders"])
        self._is_open = True
        if self._state.stopping.is_set():
            self._state.queues.tell_jobs({"do": "stop"})
        async with in_background(self._outbox.run(self._router.dispatch)):
            try:
                await first_to_finish(
                    self._inbox.receive(),
                    self._follower.run(),
                    self._work_and_stop(held, was_stopped=found["stopped"]),
                    give_up_when_forced(self._context, self._site),
                )
            finally:
                lease.pause()
        await self._remove_unaccepted_folders()
        await lease.release(lambda: lease.relay.ask(requests.release_queues, lease=lease.id), "its jobs were stopped")
        self._context.folder.note_jobs(lease.id, None)

    async def _remove_unaccepted_folders(self) -> None:
        """Those of attempts that jobs have made in vain. A later attempt with the same number must not find them."""
        journal_state = self._context.campaign.journal_state
        paths = []
        for (run_id, n), early in self._state.taken.early.items():
            folder = early.began.standing.dir if early.began.standing else ""
            is_its_own = folder.startswith("runs/") and folder.endswith(f"_{run_id}.{n}") and "/../" not in folder
            if is_its_own and n > journal_state.of(run_id).n:
                paths.append(f"{self._lease.root}/{folder}")
        if paths:
            await self._lease.relay.ask(requests.remove, paths=paths)

    def _assemble(self, scheduler: BatchScheduler, front: FrontEnd) -> None:
        state = self._state
        context = self._context
        results = self._results
        self._jobs = LeaseJobs(state, context, self._events, self._inbox, scheduler, front, self._router.shape_of)
        reader = RunnerEvents(state, context, self._events, self._attempts, self._jobs, results)
        self._endings = Endings(state, context, self._jobs, reader, results, self._on_fault)
        self._follower = JobFollower(state, self._inbox, reader, self._endings, results, context.clock, self._on_fault)
        self._handing_over = HandingOver(
            state, context, self._events, self._jobs, self._follower, self._standing, self._outbox.has_unsent
        )

    def _on_fault(self, error: Exception) -> None:
        report_fault(error, self._site, self._lease, self._host, self._events)
        if not self._may_stop_jobs:
            self._events.fail(error)
        self.stop()

    async def _work_and_stop(self, held: list[AttemptKey], was_stopped: bool) -> None:
        await self._state.caught_up.wait()
        if was_stopped or self._lease.must_stop:
            self.stop()
        try:
            # After an ordinary stop, a submission under way is seen through, so that its jobs can be cancelled.
            await run_unless_stopped(self._context.shutdown.forced, self._work(held))
        except ConnectionLostError:
            raise
        except Exception as error:
            self._on_fault(error)
        self.stop()
        await self._state.stopping.wait()  # which never comes if the jobs are to stay: the session then detaches us
        await self._jobs.remove_all()
        await self._follower.finish()
        if self._jobs.scaler.is_at_limit:
            report_limit(self._jobs.scaler.meter.cost(), self._site, self._context, self._host, self._events)

    async def _work(self, held: list[AttemptKey]) -> None:
        """Returns after a stop, or once a lease that takes no orders has finished what it had."""
        state = self._state
        if state.stopping.is_set():
            return
        await self._jobs.scaler.first_poll(self._lease.is_new)
        await self._join(held)
        if self._context.purpose is not Purpose.RUN and not state.takes_orders:
            await self._hand_over(await self._handing_over.collect())
            return
        async with in_background(self._write_standing_orders()):
            await self._serve()

    async def _join(self, held: list[AttemptKey]) -> None:
        state = self._state
        lease = self._lease
        stale: set[AttemptKey] = set()
        if self._context.purpose is not Purpose.COLLECT:
            has_limit = self._site.settings.max_node_hours is not None  # it may be new since they were written
            if (has_limit or not state.takes_orders) and lease.record.protocol == VERSION:
                await self._standing.withdraw()
            stale = await self._router.revoke_stale()
        lease.join([*(key for key in held if key not in stale), *state.taken.began])

    async def _write_standing_orders(self) -> None:
        with self._lease.reporting_errors():
            await self._standing.run()

    async def _hand_over(self, hand_over: HandOver) -> None:
        """Returns after a stop. Otherwise the session ends the connection, once all its leases are ready for that."""
        await self._jobs.scaler.meter.update(now=True)
        self._context.hand_overs[self._lease.id] = hand_over
        try:
            self._events.sync()
            await self._state.stopping.wait()
        finally:
            if not self._context.shutdown.closing:  # the connection was lost, and the next one must start again
                del self._context.hand_overs[self._lease.id]

    async def _serve(self) -> None:
        state = self._state
        clock = self._context.clock
        is_submitting = self._context.purpose is Purpose.SUBMIT
        next_upkeep_at = clock.monotonic()
        while not state.stopping.is_set():
            await self._jobs.step()
            if self._jobs.scaler.is_at_limit:
                await self._take_no_more_runs()
                if not self._lease.attempts():
                    return
            has_standing_orders = self._standing.is_wanted and self._standing.has_been_written
            await self._jobs.standby.step(may_submit=has_standing_orders and not is_submitting)
            if is_submitting and (hand_over := await self._handing_over.after_submitting()):
                await self._hand_over(hand_over)
            if not state.takes_orders and not self._lease.attempts():
                return
            if clock.monotonic() >= next_upkeep_at:
                await self._do_upkeep()
                next_upkeep_at = clock.monotonic() + self._context.timeouts.check_host_s
            await sleep_unless_stopped(state.stopping, self._jobs.scaler.step_s)

    async def _take_no_more_runs(self) -> None:
        """With their orders taken back, packed jobs too end after the runs that they have, whatever becomes of us."""
        lease = self._lease
        if lease.joined:
            lease.pause()
        if revoked := await self._state.queues.revoke_all(self._state.queues.with_orders()):
            self._leave_site(revoked)

    async def _do_upkeep(self) -> None:
        if self._endings.has_files_to_remove and self._follower.all_handed_over and self._events.sync():
            await self._endings.remove_files()
        await self._mirror_output()
        self._context.folder.note_jobs(self._lease.id, self._jobs.scaler.summary())
        if self._lease.spec.outdated:
            await self._give_back_orders_without_jobs()
        elif self._site.member:
            await self._give_way_to_peers()

    async def _mirror_output(self) -> None:
        """Of a few running attempts each time, by turns."""
        running = [key for runner in self._state.runners.logs.values() for key in runner.open]
        first = int(self._state.clock()) * _MOST_MIRRORED % (len(running) or 1)
        chosen = (running[first:] + running[:first])[:_MOST_MIRRORED]
        attempts = [self._lease.attempt(*key) for key in chosen]
        await self._collector.mirror(attempt for attempt in attempts if attempt)

    async def _give_back_orders_without_jobs(self) -> None:
        """We submit no job for an agent of another version. The orders that its own jobs leave go to a new lease."""
        queues = self._state.queues
        without_jobs = [queue for queue in queues.with_orders() if not self._jobs.may_take_orders(queue.name)]
        if revoked := await queues.revoke_all(without_jobs):
            self._give_back(revoked)

    async def _give_way_to_peers(self) -> None:
        """In a pool, orders that wait here go to a site that has room."""
        queues = self._state.queues.with_orders()
        waited_s = max((self._state.clock() - queue.waiting_since for queue in queues), default=0)
        if not self._lease.joined or waited_s < self._recall_after_s or not self._host.peer_has_room(waited_s):
            return
        revoked = await self._state.queues.revoke_all(queues)
        self._give_back(revoked)
        if len(self._outbox) >= len(revoked):
            self._recall_after_s *= 2  # they came back, so no other site fits them. Wait longer before the next recall
        else:
            self._recall_after_s = self._context.timeouts.recall_queued_s

    def _give_back(self, revoked: Collection[AttemptKey]) -> None:
        """The lease first joins with no site, so that the controller offers the runs to the others."""
        self._lease.join(self._leave_site(revoked))

    def _leave_site(self, revoked: Collection[AttemptKey]) -> list[AttemptKey]:
        """Returns the attempts that the lease still has."""
        lease = self._lease
        keys = {(attempt.id, attempt.n) for attempt in lease.attempts()}
        held = list(keys.difference(revoked))
        self._events.tell(Joined(lease.id, None, lease.machine, lease.size, held))
        self._events.sync()
        return held
