"""Which orders a batch job takes from its queue, and what it reports of them."""

from __future__ import annotations

import contextlib
import enum
import functools
import time
from typing import TYPE_CHECKING

from ..protocol.order_queue import QueueReader
from ..protocol.services import SERVICE_CAUSE
from ..rules.capacity import request_of
from ..rules.pacing import Pacing
from . import job_hosts, pattern_check
from .job_attempt import JobAttempt
from .job_hosts import JobHost
from .log_writer import JobLogWriter
from .service_groups import ServiceGroups
from .standing_reader import StandingReader

if TYPE_CHECKING:
    from ..protocol.events import BarrierEvent, BeganEvent, EndedEvent, ServiceEvent, WarmupFailedEvent
    from ..protocol.job_config import JobConfig
    from ..protocol.orders import PartOfJob, QueuedOrder, RunOrder
    from ..protocol.standing import JobVerdict

_FRESH_S = 5.0  # for this long after its hosts are ready, a job counts as just started
_MOVE_BOOKMARK_EVERY_S = 10.0
# A controller has this long to send its own orders, which rest on the final verdicts, before standing ones are taken.
_CONTROLLER_FIRST_S = 2.0
_NEAR_DEADLINE_S = 30.0  # a job that is ended this close to its wall time is taken to have reached it
_JUDGING_SHARE = 0.25  # of `lost_after`, since no heartbeat is written meanwhile


class Standstill(enum.Enum):
    """Why no further order is taken for now."""

    NO_ROOM = enum.auto()
    NO_ORDERS = enum.auto()
    TOOK_ITS_ONE = enum.auto()  # the job is not packed
    LACKS_LOST_HOSTS = enum.auto()  # the next order is left to a job that has all its hosts


class OrderTaker:
    """Claims the orders that fit the job's hosts and its remaining time, and follows their attempts to the end."""

    def __init__(
        self, config: JobConfig, host_names: list[str], queue: QueueReader, standing: StandingReader, log: JobLogWriter
    ) -> None:
        self._config = config
        self._host_names = host_names  # all that the job began with
        self._queue = queue
        self._service_groups = ServiceGroups(queue)
        self._standing = standing
        self._log = log
        self._is_spare = bool(standing.standby and standing.standby["spare"])
        self._follows_standing = bool(standing.standby)  # whether it has stopped waiting for the controller's orders
        self._fresh_attempts: set[tuple[str, int]] = set()  # of those under way, the ones with the job's whole time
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

    @property
    def idle_s(self) -> float:
        """How long to wait for an order. A job that was queued ahead does not wait for work that it may not have."""
        is_idle_standby = self._standing.standby and not (self._config["packed"] and self._has_begun_any)
        if is_idle_standby or self._standing.is_unattended:
            return 0
        return self._config["idle_s"]

    @property
    def _has_begun_any(self) -> bool:
        return self._move_bookmark_at is not None

    def take_orders(self, hosts: list[JobHost]) -> Standstill:
        # The controller reads the log of an unpacked job as one attempt after another.
        if not self._config["packed"] and (self.attempts or self._log.holds_ends):
            return Standstill.NO_ROOM
        return self._take_from_queue(hosts) or self._take_standing_orders(hosts) or Standstill.NO_ORDERS

    def _take_from_queue(self, hosts: list[JobHost]) -> Standstill | None:
        """None once the queue is at its end."""
        while order := self._service_groups.peek(hosts):
            if shortage := self._shortage(order, hosts):
                if len(hosts) == len(self._host_names) or self._was_entered or "pinned" in order:
                    self._refuse(order, shortage)
                elif self._queue.is_unclaimed():
                    return Standstill.LACKS_LOST_HOSTS
                continue
            chosen = self._place(order, hosts)
            if not chosen:
                return Standstill.NO_ROOM
            if self._is_for_later_jobs(order) or not self._has_time_for(order, chosen):
                self._queue.skip()
            elif self._claim(order):
                self._log.add(self._begin(order, chosen))
                self._follows_standing = bool(self._standing.standby)
                if not self._config["packed"]:
                    return self._after_unpacked_attempt()
            else:
                self._service_groups.note_missed(order)
        return None

    def _take_standing_orders(self, hosts: list[JobHost]) -> Standstill | None:
        """None once no more are due."""
        standing = self._standing
        has_waited = time.monotonic() - self.active_at > min(_CONTROLLER_FIRST_S, self._config["idle_s"] / 2)
        if not (self._follows_standing or has_waited or standing.is_unattended):
            return None
        while due := standing.peek():
            order = due.order()
            chosen = self._place(order, hosts)
            if not chosen and not self._shortage(order, hosts):
                return Standstill.NO_ROOM
            standing.advance()
            if chosen and self._has_time_for(order, chosen) and standing.take(order["id"], due.n):
                described = standing.describe(due, order["dir"])
                began = self._begin(order, chosen)
                began["standing"] = described
                self._log.add(began)
                self._log.write()  # at once, since nothing else tells the controller what the attempt rests on
                self._follows_standing = True
                if not self._config["packed"]:
                    return self._after_unpacked_attempt()
        return None

    def _after_unpacked_attempt(self) -> Standstill:
        return Standstill.NO_ROOM if self._is_spare else Standstill.TOOK_ITS_ONE

    def _shortage(self, order: QueuedOrder, hosts: list[JobHost]) -> str | None:
        if "pinned" in order:
            return job_hosts.pinned_shortage(hosts, request_of(order), order["pinned"])
        return job_hosts.shortage(hosts, request_of(order), order["nodes"] or len(self._host_names))

    def _place(self, order: QueuedOrder, hosts: list[JobHost]) -> list[JobHost] | None:
        if "most_runs" in self._config and len(self.attempts) >= self._config["most_runs"]:
            return None
        if "pinned" in order:
            return job_hosts.place_pinned(hosts, request_of(order), order["pinned"])
        return job_hosts.place(hosts, request_of(order), order["nodes"] or len(self._host_names), _instance_of(order))

    def _refuse(self, order: QueuedOrder, shortage: str) -> None:
        if self._queue.take():
            self._log.add({"is": "unfit", "id": order["id"], "n": order["n"], "detail": shortage})

    def _is_for_later_jobs(self, order: QueuedOrder) -> bool:
        """A spare job would work through such runs one by one, while the jobs that are meant for them wait for it."""
        standby = self._standing.standby
        if not standby or not self._is_spare or self._config["packed"] or "tracking" not in order:
            return False
        return order["tracking"]["depth"] > standby["depth"]

    def _claim(self, order: QueuedOrder) -> bool:
        """Try to make the queue's next order ours, and move on."""
        if "tracking" not in order:
            return self._queue.take()
        if not self._queue.is_unclaimed():
            return False
        if not self._standing.take(order["id"], order["n"]):
            self._queue.drop()
            return False
        if self._queue.take():
            return True
        self._standing.give_back(order["id"], order["n"])  # the controller has revoked it, and may order it again
        return False

    def _is_fresh(self) -> bool:
        """Whether no later job would have more time for an order than this one has now."""
        if not self._config["packed"]:
            return not self._has_begun_any
        return not self._was_entered and time.monotonic() < self._fresh_until

    def _warmups(self, order: QueuedOrder, hosts: list[JobHost]) -> list[RunOrder]:
        if "warmup" not in order:
            return []
        has_new_service = "service" in order and any(host.service_instance != _instance_of(order) for host in hosts)
        if _point_on(order, hosts) in self._warmed_up and not has_new_service:
            return []
        return [order["warmup"]] * order["warmups"]

    def _has_time_for(self, order: QueuedOrder, hosts: list[JobHost]) -> bool:
        return self._is_fresh() or self.pacing.allows(order, len(self._warmups(order, hosts)))

    def _begin(self, order: QueuedOrder, hosts: list[JobHost]) -> BeganEvent:
        names = [host.name for host in hosts]
        key = order["id"], order["n"]
        is_fresh = self._is_fresh()
        if is_fresh:
            self._fresh_attempts.add(key)
        warmups = self._warmups(order, hosts)
        self._note_service(hosts, _instance_of(order))
        if warmups:
            self._warmed_up.add(_point_on(order, hosts))
        part: PartOfJob = {
            "job_hosts": self._host_names,
            "hosts": names,
            "gpus": [host.job_gpus for host in hosts],
            "alone": self._config["slots"] == 1,
            "rules": self._config["part_rules"],
            "mpi_helpers": self._config["mpi_helpers"],
        }
        self.attempts[key] = JobAttempt(order, warmups, hosts, part, self._config["root"])
        self.active_at = time.monotonic()
        if self._move_bookmark_at is None:
            self._move_bookmark_at = self.active_at
        return {
            "is": "began",
            "id": order["id"],
            "n": order["n"],
            "time": time.time(),
            "fresh": is_fresh,
            "hosts": names,
        }

    def _note_service(self, hosts: list[JobHost], instance: str | None) -> None:
        """The hosts get this instance of a service. Warm-ups on an earlier one count no longer."""
        for host in hosts:
            if host.service_instance != instance:
                host.service_instance = instance
                self._warmed_up = {warm for warm in self._warmed_up if host.name not in warm}

    def on_event(self, host: JobHost, event: ServiceEvent | BarrierEvent | EndedEvent) -> set[str]:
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
            failed: WarmupFailedEvent = {
                "is": "cold",
                "id": event["id"],
                "n": event["n"],
                "detail": attempt.warmup_failure,
            }
            self._log.add(failed)
        ends = attempt.result.get("parts", [attempt.result])
        causes = {end["cause"] for end in ends if "cause" in end}
        if "service" in attempt.order and (SERVICE_CAUSE in causes or attempt.order["service"]["for_one_run"]):
            self._note_service(attempt.hosts, None)
        ran_its_course = "ended" in ends[0] and causes.isdisjoint(("lost", "cancelled"))
        if ran_its_course:
            for kind in attempt.order["kinds"]:
                self.pacing.learn(kind, attempt.mean_step_s)
        was_fresh = key in self._fresh_attempts
        self._fresh_attempts.discard(key)
        on_due = None
        if "tracking" in attempt.order:
            # It is judged now, so that reading its output does not disturb the next run.
            on_due = functools.partial(self._note_verdict, attempt.order, self._judge(attempt, causes), was_fresh)
        self._log.add_end(attempt.result, bool(causes), on_due)
        self.active_at = time.monotonic()
        self._fresh_until = 0.0
        return causes

    def _judge(self, attempt: JobAttempt, causes: set[str]) -> JobVerdict:
        if attempt.is_cancelled:
            return "unknown"
        limit_s = _JUDGING_SHARE * self._config["lost_after_s"]
        return pattern_check.judge(attempt.order, causes, self._config["root"], limit_s)

    def _note_verdict(self, order: QueuedOrder, verdict: JobVerdict, was_fresh: bool, is_interrupted: bool) -> None:
        """Only the scheduler knows why a job is ended. A run that has had all of the wall time has failed."""
        if is_interrupted:
            deadline = self.pacing.deadline
            is_out_of_time = deadline is not None and time.time() > deadline - _NEAR_DEADLINE_S
            verdict = "failed" if is_out_of_time and was_fresh and not order.get("checkpoint") else "lost"
        with contextlib.suppress(OSError):  # the log matters more
            self._standing.links.end(order["id"], order["n"], verdict)
        self._standing.look_soon()
        if self._follows_standing:
            self.active_at = time.monotonic()

    def move_bookmark_if_due(self) -> None:
        if self._move_bookmark_at is not None and time.monotonic() >= self._move_bookmark_at:
            self._move_bookmark_at = time.monotonic() + _MOVE_BOOKMARK_EVERY_S
            self._queue.move_bookmark()


def _instance_of(order: QueuedOrder) -> str | None:
    return order["service"]["instance"] if "service" in order else None


def _point_on(order: QueuedOrder, hosts: list[JobHost]) -> tuple[str, ...]:
    point_digest, _task_name = order["kinds"]
    return (point_digest, *(host.name for host in hosts))
