"""Which orders a batch job takes from its queue, and what it reports of them."""

from __future__ import annotations

import enum
import time
from typing import TYPE_CHECKING

from ..protocol.order_queue import QueueReader
from ..rules.capacity import takes_of
from ..rules.pacing import Pacing
from . import job_hosts
from .job_attempt import JobAttempt
from .job_hosts import JobHost
from .log_writer import JobLogWriter

if TYPE_CHECKING:
    from ..protocol.events import BarrierEvent, EndedEvent
    from ..protocol.job_config import JobConfig
    from ..protocol.orders import PartOfJob, QueuedOrder, RunOrder

_FRESH_S = 5.0  # for this long after its hosts are ready, a job counts as just started
_MOVE_BOOKMARK_EVERY_S = 10.0


class Standstill(enum.Enum):
    """Why no further order is taken for now."""

    NO_ROOM = enum.auto()
    NO_ORDERS = enum.auto()
    TOOK_ITS_ONE = enum.auto()  # the job is not packed
    LACKS_LOST_HOSTS = enum.auto()  # the next order is left to a job that has all its hosts


class OrderTaker:
    """Claims the orders that fit the job's hosts and its remaining time, and follows their attempts to the end."""

    def __init__(self, config: JobConfig, host_names: list[str], queue: QueueReader, log: JobLogWriter) -> None:
        self._config = config
        self._host_names = host_names  # all that the job began with
        self._queue = queue
        self._log = log
        self.pacing = Pacing(config["walltime_s"])
        self.attempts: dict[tuple[str, int], JobAttempt] = {}  # by the run's id and the attempt's number
        self.active_at = time.monotonic()  # when an attempt last began or ended, or a host became ready
        self._fresh_until = 0.0
        self._warmed_up: set[tuple[str, ...]] = set()  # a point's digest, with the hosts that have had its warm-ups
        self._move_bookmark_at: float | None = None  # None until an order has been taken

    @property
    def _was_entered(self) -> bool:
        """Whether the job ran before we came, so that no other job will follow it."""
        return "launchers" in self._config

    def on_host_ready(self) -> None:
        self.active_at = time.monotonic()
        self._fresh_until = self.active_at + _FRESH_S

    def take_orders(self, hosts: list[JobHost]) -> Standstill:
        while order := self._queue.peek():
            takes = takes_of(order)
            host_count = order["nodes"] or len(self._host_names)
            if shortage := job_hosts.shortage(hosts, takes, host_count):
                if len(hosts) == len(self._host_names) or self._was_entered:
                    self._refuse(order, shortage)
                elif self._queue.is_unclaimed():
                    return Standstill.LACKS_LOST_HOSTS
                continue
            chosen = job_hosts.place(hosts, takes, host_count)
            if not chosen:
                return Standstill.NO_ROOM
            if self._try_to_begin(order, chosen) and not self._config["packed"]:
                return Standstill.TOOK_ITS_ONE
        return Standstill.NO_ORDERS

    def _refuse(self, order: QueuedOrder, shortage: str) -> None:
        if self._queue.take():
            self._log.add({"is": "unfit", "id": order["id"], "n": order["n"], "detail": shortage})

    def _is_fresh(self) -> bool:
        """Whether no later job would have more time for an order than this one has now."""
        if not self._config["packed"]:
            return True
        return not self._was_entered and time.monotonic() < self._fresh_until

    def _try_to_begin(self, order: QueuedOrder, hosts: list[JobHost]) -> bool:
        names = [host.name for host in hosts]
        point_on_hosts = (order["kinds"][0], *names)
        warmups: list[RunOrder] = []
        if "warmup" in order and point_on_hosts not in self._warmed_up:
            warmups = [order["warmup"]] * order["warmups"]
        is_fresh = self._is_fresh()
        if not is_fresh and not self.pacing.allows(order, len(warmups)):
            self._queue.skip()
            return False
        if not self._queue.take():
            return False
        if warmups:
            self._warmed_up.add(point_on_hosts)
        part: PartOfJob = {
            "job_hosts": self._host_names,
            "hosts": names,
            "gpus": [host.job_gpus for host in hosts],
            "alone": self._config["slots"] == 1,
            "rules": self._config["part_rules"],
        }
        self.attempts[order["id"], order["n"]] = JobAttempt(order, warmups, hosts, part, self._config["root"])
        self._log.add(
            {"is": "began", "id": order["id"], "n": order["n"], "time": time.time(), "fresh": is_fresh, "hosts": names}
        )
        self.active_at = time.monotonic()
        if self._move_bookmark_at is None:
            self._move_bookmark_at = self.active_at
        return True

    def on_event(self, host: JobHost, event: BarrierEvent | EndedEvent) -> set[str]:
        """If this has ended an attempt, returns the causes with which its hosts failed."""
        key = (event["id"], event["n"])
        attempt = self.attempts.get(key)
        if not attempt:
            return set()
        attempt.on_event(host, event)
        if not attempt.result:
            return set()
        del self.attempts[key]
        if attempt.warmup_failure:
            self._log.add({"is": "cold", "id": event["id"], "n": event["n"], "detail": attempt.warmup_failure})
        ends = attempt.result.get("parts", [attempt.result])
        causes = {end["cause"] for end in ends if "cause" in end}
        ran_its_course = "ended" in ends[0] and causes.isdisjoint(("lost", "cancelled"))
        if ran_its_course:
            for kind in attempt.order["kinds"]:
                self.pacing.learn(kind, attempt.mean_step_s)
        self._log.add_end(attempt.result, has_failed=bool(causes))
        self.active_at = time.monotonic()
        self._fresh_until = 0.0
        return causes

    def move_bookmark_if_due(self) -> None:
        if self._move_bookmark_at is not None and time.monotonic() >= self._move_bookmark_at:
            self._move_bookmark_at = time.monotonic() + _MOVE_BOOKMARK_EVERY_S
            self._queue.move_bookmark()
