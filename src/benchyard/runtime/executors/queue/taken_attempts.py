"""Attempts that jobs have started from standing orders, on their way to being accepted by the controller. Pure."""

from dataclasses import dataclass

from benchyard.runtime.executors.queue.order_queues import AttemptKey
from benchyard.transport.events import AttemptBegan, AttemptEnded


@dataclass
class EarlyAttempt:
    """An attempt that a job has begun before the controller came to it."""

    began: AttemptBegan
    log_name: str
    job_id: str
    ended: AttemptEnded | None = None
    is_cancelled: bool = False  # by us, as it can never count


class TakenAttempts:
    """Jobs may be days ahead of the controller. What they report waits here until it is ordered in the journal."""

    def __init__(self) -> None:
        self.early: dict[AttemptKey, EarlyAttempt] = {}
        self.began: dict[AttemptKey, AttemptBegan] = {}  # all of them, early or not

    def keeps(self, ended: AttemptEnded) -> bool:
        """Keep the end of an early attempt. Returns whether it is one."""
        early = self.early.get((ended.id, ended.n))
        if early:
            early.ended = ended
        return early is not None

    def logs_in_use(self) -> set[str]:
        """These logs are the only record of some attempt."""
        return {early.log_name for early in self.early.values()}
