"""What the parts of a queue executor share."""

import asyncio

from benchyard.providers.jobs.empty_starts import EmptyStarts
from benchyard.providers.jobs.tracker import JobTracker
from benchyard.providers.settings import SchedulerSite
from benchyard.runtime.executors.queue.order_queues import OrderQueues
from benchyard.runtime.executors.queue.runner_logs import ReadingClock, RunnerLogs
from benchyard.runtime.executors.queue.taken_attempts import TakenAttempts
from benchyard.runtime.lease import Lease

# Jobs in a row that do nothing: while none has worked, and once the site is known to be sound.
MOST_EMPTY_JOBS = 3
MOST_EMPTY_JOBS_AFTER_WORK = 10


class BatchState:
    """All that one connection knows of a batch lease.

    It comes from the journal, the shared disk and the scheduler, so each connection starts anew.
    """

    def __init__(
        self, lease: Lease, site: SchedulerSite, real_now: float, most_runs_per_job: int | None = None
    ) -> None:
        self.lease = lease
        self.site = site
        self.most_runs_per_job = most_runs_per_job
        self.clock = ReadingClock(real_now)
        self.tracker = JobTracker(site.lost_after, self.clock)
        self.runners = RunnerLogs(site, self.tracker, self.clock)
        self.queues = OrderQueues(lease.relay, lease.id)
        self.empty_jobs = EmptyStarts(MOST_EMPTY_JOBS, MOST_EMPTY_JOBS_AFTER_WORK)
        self.taken = TakenAttempts()
        self.setbacks = 0  # attempts that have ended and given their runs no pass
        self.longest_run_s: dict[str, float] = {}  # in packed jobs, by task
        self.last_wait_s: float | None = None  # how long the order that began last had waited
        self.caught_up = asyncio.Event()  # set once the logs have been read, with all that they said before our time
        self.stopping = asyncio.Event()

    @property
    def takes_orders(self) -> bool:
        """Whether it gets new orders, and submits jobs. Otherwise it only finishes what it has."""
        return self.lease.spec.site is not None and not self.stopping.is_set()
