"""Keeps the cost of a lease's jobs in the journal."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec.structs import replace

from benchyard.model.records import Charged, ChargeState, JobCharge, Record
from benchyard.providers.abilities import Accounting
from benchyard.providers.base import Job, JobRequest, SchedulerUnreachableError, SubmitRejectedError
from benchyard.providers.jobs.client import JobClient
from benchyard.providers.jobs.cost_limit import CostLimit
from benchyard.providers.jobs.job_cost import JobCost, Span, requested
from benchyard.providers.jobs.shapes import jobs_last
from benchyard.providers.jobs.tracker import Clock
from benchyard.providers.queries import checked
from benchyard.providers.settings import SchedulerSite
from benchyard.store.charges import SiteCost
from benchyard.store.state import JournalState

# A record is synced to the disk, so changes are written together. While jobs only run, a short record says so.
_WRITE_EVERY_S = 2.0
_STILL_RUNNING_EVERY_S = 60.0
_AWAY_S = 60.0  # with neither an update nor a poll
_DRIFT_S = 2.0  # by which the time of a running job may be off before it is corrected
_LAST_LOOK_UP_S = 20.0  # a cost is not worth a longer wait at the end of a campaign


class CostMeter:
    """Follows each job from its submission until its charge is settled.

    A job's id is journalled when it is submitted. So whoever takes the lease up can ask what became of it, even if it
    ended meanwhile and left no log. `clock` gives seconds since 1970.
    """

    def __init__(
        self,
        client: JobClient,
        site: SchedulerSite,
        lease: str,
        journal_state: JournalState,
        record: Callable[[Record], bool],
        clock: Clock,
    ) -> None:
        self._client = client
        self._site = site
        self._lease = lease
        self._charges = journal_state.charges
        self._facts = journal_state.hosts
        self._record = record
        self._clock = clock
        self._requests: dict[str, JobRequest] = {}  # by the name of a submission
        self._jobs: dict[str, JobCost] = {}  # those that are not settled
        self._with_news: dict[str, JobCost] = {}  # those whose charge may differ from the journal's
        self._updated_at = -math.inf
        self._polled_at = clock()
        # A short campaign asks only at its end, unless a limit or an earlier controller's jobs need the figures now.
        self._looked_up_at = clock()
        for charge in self._charges.of_lease(lease):
            if charge.state != "settled":
                self._restore(charge)
        # What an earlier controller's jobs do now is not known until the first poll.
        self.is_up_to_date = not self._jobs
        if self._jobs or site.settings.max_node_hours is not None:
            self._looked_up_at = -math.inf
        if self._charges.recorded_at(lease) is None:
            record(Charged(lease, site.label, clock()))

    def _add(self, known: JobCharge) -> JobCost:
        cost = JobCost(known, is_held=bool(self._client.attached), is_entered=jobs_last(self._site))
        self._jobs[known.job] = cost
        self._with_news[known.job] = cost
        return cost

    def _restore(self, charge: JobCharge) -> JobCost:
        cost = self._add(charge)
        cost.state = "ended" if charge.state == "settled" else charge.state
        if charge.elapsed_s:
            recorded_at = self._charges.recorded_at(self._lease) or 0.0
            cost.seen = Span(recorded_at - charge.elapsed_s, recorded_at)
        return cost

    def _job(self, job_id: str, name: str = "", is_live: bool = False) -> JobCost | None:
        """A job of which there is news. None for one that is settled, unless it `is_live` after all."""
        if job_id in self._jobs:
            self._with_news[job_id] = self._jobs[job_id]
            return self._jobs[job_id]
        recorded = self._charges.of_jobs(self._lease, [job_id], self._clock()).get(job_id)
        if recorded:
            return self._restore(recorded) if is_live else None
        return self._add(requested(job_id, self._requests.get(name)))

    # What happens to the jobs

    def submitting(self, name: str, request: JobRequest) -> None:
        self._requests[name] = request

    def accepted(self, name: str, ids: Iterable[str]) -> None:
        for job_id in ids:
            self._job(job_id, name)
        self.write()

    def polled(self, jobs: Sequence[Job]) -> None:
        self.is_up_to_date = True
        self._polled_at = self._clock()
        self.told(jobs)
        listed = {job.id for job in jobs}
        for job_id, cost in self._jobs.items():
            if cost.state == "running" and job_id not in listed:
                self._set_state(job_id, "waiting")  # it may have ended long ago, so its time stands still

    def told(self, jobs: Sequence[Job]) -> None:
        now = self._clock()
        for job in jobs:
            if job.state == "waiting" and self._waits(job.id):
                continue  # thousands may do so, at each poll
            if cost := self._job(job.id, job.name, is_live=job.state != "ended"):
                cost.told([job], now)

    def _waits(self, job_id: str) -> bool:
        return job_id in self._jobs and self._jobs[job_id].state == "waiting"

    def logged(self, job_id: str, log_name: str, moment: float, hosts: tuple[str, ...]) -> None:
        """The log of a runner in the job has a line from this moment."""
        if cost := self._job(job_id):
            cost.logged(log_name, min(moment, self._clock()))
            cost.hosts = cost.hosts or hosts

    def cancelled(self, ids: Iterable[str]) -> None:
        for job_id in ids:
            if cost := self._job(job_id):
                cost.was_cancelled = True
                if cost.state == "running":
                    cost.seen_running(self._clock())

    # The journal

    async def update(self, now: bool = False) -> None:
        """Ask the scheduler and write a record, if those are due, or with `now` in any case."""
        if self._has_been_away():
            self.is_up_to_date = False
            self._client.poll_soon()
        if not self.is_up_to_date or (not now and self._clock() - self._updated_at < _WRITE_EVERY_S):
            return
        self._updated_at = self._clock()
        gone = self._note_gone_jobs()
        if not self._client.is_silent and (now or self._clock() - self._looked_up_at >= self._site.settings.poll):
            with contextlib.suppress(SchedulerUnreachableError, SubmitRejectedError):
                await self._look_up(gone)
                self._settle([job_id for job_id in gone if self._jobs[job_id].is_over])
        self.write()

    def _has_been_away(self) -> bool:
        """As when a laptop was asleep. Jobs that ran before may have ended at any time since."""
        if not self.is_up_to_date or self._clock() - max(self._updated_at, self._polled_at) < _AWAY_S:
            return False
        return any(cost.state == "running" for cost in self._jobs.values())

    async def close(self, hurry: bool) -> None:
        """The lease ends. A job that stays, as a kept reservation does, counts until now."""
        if not self.is_up_to_date or self._has_been_away():
            self.polled([])
        if not hurry and not self._client.is_silent:
            with contextlib.suppress(SchedulerUnreachableError, SubmitRejectedError, TimeoutError):
                async with asyncio.timeout(_LAST_LOOK_UP_S):
                    await self._look_up(self._note_gone_jobs())
        now = self._clock()
        self._updated_at = now
        self._note_gone_jobs()
        for cost in self._jobs.values():
            cost.leave(now)
        self._settle(list(self._jobs))
        self.write()

    def _note_gone_jobs(self) -> list[str]:
        """Returns those of which no more will be heard, from polls or from logs."""
        tracked_jobs = self._client.tracker.jobs
        gone = []
        for job_id in self._jobs:
            if job_id not in tracked_jobs or tracked_jobs[job_id].has_ended:
                self._set_state(job_id, "ended")
            if job_id not in tracked_jobs:
                gone.append(job_id)
        return gone

    async def _look_up(self, gone: Collection[str]) -> None:
        """One query, for what polls have not said."""
        scheduler = self._client.scheduler
        front = self._client.front
        if isinstance(scheduler, Accounting):
            ids = [job_id for job_id, cost in self._jobs.items() if cost.is_over or cost.has_unasked_size]
        else:
            ids = [job_id for job_id in gone if not self._jobs[job_id].was_told_of_end]
        if not ids:
            return
        self._looked_up_at = self._clock()
        if isinstance(scheduler, Accounting):
            found = await checked(scheduler.allocations(front, ids), list[Job])
        else:
            found = await checked(scheduler.poll(front, None, ids), list[Job])
        starts: dict[str, list[Job]] = {job_id: [] for job_id in ids}
        for job in found:
            starts.get(job.id, []).append(job)
        for job_id, its_starts in starts.items():
            if cost := self._job(job_id):
                cost.was_looked_up = True
                if its_starts:
                    cost.told(its_starts, self._clock())

    def _settle(self, ids: Iterable[str]) -> None:
        for job_id in ids:
            self._set_state(job_id, "settled")

    def _set_state(self, job_id: str, state: ChargeState) -> None:
        cost = self._jobs[job_id]
        if cost.state != state:
            cost.state = state
            self._with_news[job_id] = cost

    def cost(self) -> SiteCost:
        """Of all the site's jobs, also those of other leases."""
        return self._charges.site_cost(self._site.label, self._clock())

    def against_limit(self, max_node_hours: float) -> CostLimit:
        self._note_gone_jobs()
        self.write()
        return CostLimit(max_node_hours, self._charges.of_site(self._site.label, self._clock()))

    def write(self) -> None:
        """Journal the charges that have changed in more than the time for which they have run."""
        if not self.is_up_to_date or self._has_been_away():
            return
        now = self._clock()
        changed = []
        recorded = self._charges.of_jobs(self._lease, self._with_news, now)
        for job_id, cost in self._with_news.items():
            charge = cost.charge(now, self._facts)
            if _differs(charge, recorded.get(job_id)):
                changed.append(charge)
            if cost.state == "settled":
                del self._jobs[job_id]
        self._with_news.clear()
        is_running = any(cost.state == "running" for cost in self._jobs.values())
        quiet_s = now - (self._charges.recorded_at(self._lease) or 0.0)
        if changed or (is_running and quiet_s >= _STILL_RUNNING_EVERY_S and not self._client.is_silent):
            self._record(Charged(self._lease, self._site.label, now, changed))


def _differs(charge: JobCharge, recorded: JobCharge | None) -> bool:
    if recorded is None or charge.state != "running":
        return charge != recorded
    if abs((charge.elapsed_s or 0) - (recorded.elapsed_s or 0)) > _DRIFT_S:
        return True
    return replace(charge, elapsed_s=recorded.elapsed_s) != recorded
