"""An instance of a task's service, as the agent sees it."""

from __future__ import annotations

import contextlib
import enum
import os
from typing import TYPE_CHECKING

from .worker_pool import Worker

if TYPE_CHECKING:
    from ..protocol.worker_messages import ServiceFailure, ServiceHere, ServiceSetup, WorkerIdentity


class Phase(enum.Enum):
    """How far an instance has come."""

    PREPARING = enum.auto()  # it waits for its container or its preparation, and has no worker yet
    STARTING = enum.auto()
    UP = enum.auto()
    STOPPING = enum.auto()
    GONE = enum.auto()


class ServiceInstance:
    """One start of a service on this host, and what of it has been reported with runs so far."""

    def __init__(self, key: str, started_by: str, order: ServiceSetup) -> None:
        self.key = key  # see `rules.services.instance_wanted_here`
        self.started_by = started_by  # the attempt's id and number
        self.order = order
        self.phase = Phase.PREPARING
        self.worker: Worker | None = None
        self.identity: WorkerIdentity | None = None  # by which monitors find its processes
        self.failure: ServiceFailure | None = None
        self.unreported_start_s: float | None = None
        self.log_offset = 0  # up to here, its log is in the folders of runs

    def stop(self) -> None:
        if self.phase is Phase.PREPARING:
            self.phase = Phase.GONE
        elif self.worker and self.phase in (Phase.STARTING, Phase.UP):
            self.phase = Phase.STOPPING
            self.worker.send({"do": "cancel"})

    def fail_to_start(self, failure: ServiceFailure, log: str = "") -> None:
        """For an instance that never gets a worker."""
        self.phase = Phase.GONE
        self.failure = failure
        with contextlib.suppress(OSError), open(self.order["log"], "a", encoding="utf-8") as file:
            file.write(log)

    def describe(self) -> ServiceHere:
        """What a run's worker and its monitors need."""
        described: ServiceHere = {"log": self.order["log"], "log_offset": self.log_offset}
        if self.identity:
            described["worker"] = self.identity
        return described

    def remove_log(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.order["log"])
