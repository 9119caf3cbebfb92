"""An attempt inside a batch job, on one or more of its hosts."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from ..protocol import folders
from ..rules.barrier import Barrier
from ..rules.capacity import request_of
from .job_hosts import JobHost

if TYPE_CHECKING:
    from ..protocol.events import BarrierEvent, EndedEvent, ServiceEvent
    from ..protocol.orders import PartOfJob, QueuedOrder, RunOrder, StepOrder

_CAUSES_THAT_END_WARMUPS = ("lost", "cancelled", "full")


class JobAttempt:
    """Takes an attempt through its steps, which are its warm-ups and then the run itself, on all its hosts together."""

    def __init__(
        self, order: QueuedOrder, warmups: list[RunOrder], hosts: list[JobHost], part: PartOfJob, root: str
    ) -> None:
        self.order = order
        self.hosts = hosts
        self.result: EndedEvent | None = None  # once every host has ended
        self.warmup_failure: str | None = None  # the detail of the first
        self._part = part
        self._root = root
        self._began_at = time.monotonic()
        self._steps_left: list[RunOrder] = [*warmups, order]
        self._step_count = len(self._steps_left)
        self.is_cancelled = False
        for host in hosts:
            host.take(request_of(order))
        self._start_step()

    @property
    def mean_step_s(self) -> float:
        return (time.monotonic() - self._began_at) / self._step_count

    def cancel(self) -> None:
        self.is_cancelled = True
        self._send_to_unfinished({"do": "cancel", "id": self.order["id"], "n": self.order["n"]})

    def on_event(self, host: JobHost, event: ServiceEvent | BarrierEvent | EndedEvent) -> None:
        if event["is"] == "ended":
            self._ends.setdefault(host, event)
            order = self._barrier.note_ended(host, event.get("cause"))
        elif event["is"] == "service":
            order = self._barrier.note_service(host, event["step"], event.get("started_by"), event.get("port"))
        elif event["is"] == "ran":
            order = self._barrier.note_ran(host, event["failed"])
        else:
            order = self._barrier.note_ready(host, event["failed"])
        if order:
            self._send_to_unfinished(order)
        if len(self._ends) == len(self.hosts):
            self._end_step([self._ends[host] for host in self.hosts])

    def _send_to_unfinished(self, order: StepOrder) -> None:
        for host in self.hosts:
            if host not in self._ends:
                host.channel.send(order)

    def _start_step(self) -> None:
        step = self._steps_left.pop(0).copy()
        step.pop("warmup", None)
        # A warm-up goes under the attempt's name, so that a cancellation finds it.
        step["id"] = self.order["id"]
        step["n"] = self.order["n"]
        step["on_shared_disk"] = True
        step["job_part"] = self._part
        self._step_folder = os.path.join(self._root, step["dir"])
        self._barrier = Barrier(step["id"], step["n"], self.hosts)
        self._ends: dict[JobHost, EndedEvent] = {}
        first = self.hosts[0]
        if step.get("needs_port") or len(self.hosts) > 1:
            step["port"] = first.next_port()
        if len(self.hosts) == 1:
            first.channel.send(step)
            return
        step["hosts"] = [host.name for host in self.hosts]
        step["hostnames"] = [host.hostname for host in self.hosts]
        for rank, host in enumerate(self.hosts):
            step["rank"] = rank
            host.channel.send(step)

    def _end_step(self, ends: list[EndedEvent]) -> None:
        was_warmup = bool(self._steps_left)
        if not was_warmup:
            self._finish(ends)
            return
        folders.remove(self._step_folder)
        failures = [end for end in ends if "cause" in end]
        if self.is_cancelled or any(end["cause"] in _CAUSES_THAT_END_WARMUPS for end in failures):
            self.warmup_failure = None
            self._finish([_without_results(end) for end in ends])
            return
        if failures and not self.warmup_failure:
            self.warmup_failure = failures[0]["detail"]
        self._start_step()

    def _finish(self, ends: list[EndedEvent]) -> None:
        if len(ends) == 1:
            result = ends[0]
        else:
            sizes = folders.sizes(self._step_folder)
            for end in ends:
                sizes.update(end.pop("sizes", {}))
            result = {"is": "ended", "id": self.order["id"], "n": self.order["n"], "parts": ends, "sizes": sizes}
        result["hosts"] = [host.name for host in self.hosts]
        self.result = result
        for host in self.hosts:
            host.give_back(request_of(self.order))


def _without_results(warmup_end: EndedEvent) -> EndedEvent:
    """The end of a warm-up, as that of an attempt which got no further."""
    end = warmup_end.copy()
    end.setdefault("cause", "cancelled")
    end["kept"] = False
    end.pop("metrics", None)
    end.pop("sizes", None)
    return end
