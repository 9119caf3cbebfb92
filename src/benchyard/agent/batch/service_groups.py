"""Keeps the orders that share an instance of a service on the hosts that have it, as far as a job can.

An order whose instance is busy, or is another job's, is set aside, and the job goes on to other groups. Nothing is
claimed ahead, since a job may end at any time. So a job that has nothing else to do joins in with another's group, and
starts an instance of its own.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from ..protocol.order_queue import QueueReader
from .job_hosts import JobHost

if TYPE_CHECKING:
    from ..protocol.orders import QueuedOrder


class ServiceGroups:
    """Chooses a job's next order. Without services, that is simply the next in its queue."""

    def __init__(self, queue: QueueReader) -> None:
        self._queue = queue
        self._of_other_jobs: set[str] = set()  # the instances of which another job has taken an order

    def peek(self, hosts: Sequence[JobHost]) -> QueuedOrder | None:
        """The queue's other methods then act on this order."""
        queue = self._queue
        for instance in queue.groups_aside():
            holders = _holders(hosts, instance)
            if holders and not _is_busy(holders):
                return queue.peek(instance)
        for instance in queue.groups_aside():
            if not _holders(hosts, instance) and instance not in self._of_other_jobs:
                return queue.peek(instance)  # our instance has died, or its host has gone

        if order := self._next_in_queue(hosts):
            return order
        for instance in reversed(queue.groups_aside()):
            if not _holders(hosts, instance):
                return queue.peek(instance)
        return None

    def _next_in_queue(self, hosts: Sequence[JobHost]) -> QueuedOrder | None:
        while order := self._queue.peek():
            if "service" not in order or order["service"]["for_one_run"] or "pinned" in order:
                return order
            instance = order["service"]["instance"]
            holders = _holders(hosts, instance)
            if not self._queue.is_unclaimed():
                self._of_other_jobs.add(instance)
            elif _is_busy(holders) or (not holders and instance in self._of_other_jobs):
                self._queue.set_aside(instance)
            else:
                return order
        return None

    def note_missed(self, order: QueuedOrder) -> None:
        """Another job was quicker to claim the order."""
        if "service" in order:
            self._of_other_jobs.add(order["service"]["instance"])


def _holders(hosts: Sequence[JobHost], instance: str) -> list[JobHost]:
    return [host for host in hosts if host.service_instance == instance]


def _is_busy(hosts: Sequence[JobHost]) -> bool:
    return any(host.attempt_count for host in hosts)
