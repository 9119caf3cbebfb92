"""A worker: a process that carries out one order at a time, and is the parent of all that the order starts."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import TYPE_CHECKING

from ..exec.attempt import Attempts
from ..exec.supervisor import Supervisor
from ..protocol import wire
from ..protocol.wire import Channel
from ..system import facts
from .order_pipe import take_order

if TYPE_CHECKING:
    from ..containers.lifecycle import Containers
    from ..exec.activation import Activations
    from ..protocol.worker_messages import ContainOrder, FromWorker, PreparedEvent, PrepareOrder, ToWorker, WorkerOrder


class _WorkerLoop:
    """Takes a worker's orders. What only a preparer needs is imported late, so that other workers stay small."""

    def __init__(self, channel: Channel[FromWorker, ToWorker], lease: str, order_pipe: int | None) -> None:
        self._channel = channel
        self._order_pipe = order_pipe
        self._lease = lease
        self._supervisor = Supervisor(channel)
        self._attempts = Attempts(self._supervisor, lease)
        self._activations: Activations | None = None
        self._containers: Containers | None = None
        # With no number, an order gets this process's own environment, which in a container is the image's.
        self._environments: dict[int | None, dict[str, str]] = {None: facts.login_environment()}

    def run(self) -> None:
        supervisor = self._supervisor
        try:
            while not supervisor.orphaned:
                if supervisor.inbox:
                    self._on_order(supervisor.inbox.pop(0))
                else:
                    supervisor.pause(None)
        finally:
            if self._containers:
                self._containers.close()
            supervisor.close()

    def _on_order(self, order: ToWorker) -> None:
        """Any other kind was meant for an attempt that has ended."""
        if order["do"] == "run":
            self._make_attempts(order)
        elif order["do"] == "environment":
            self._environments[order["number"]] = order["variables"]
        elif order["do"] == "prepare":
            self._channel.send(self._prepare(order))
        elif order["do"] == "contain":
            self._channel.send(self._start_container(order))
        elif order["do"] == "serve":
            from ..task_service.instance import Instance

            instance = Instance(self._supervisor, order["service"])
            self._channel.send(instance.serve(self._environments[order["environment"]]))
        elif order["do"] == "discard" and self._containers:
            self._containers.discard(order["worker"])

    def _make_attempts(self, first: WorkerOrder) -> None:
        """This one, and then each that the agent has left in the order pipe by the time the one before ends."""
        order: WorkerOrder | None = first
        while order:
            event = self._attempts.carry_out(order, self._environments[order["environment"]])
            order = None
            # After a failure, the agent decides first what may start. The disk may be full, for one.
            if self._order_pipe and "cause" not in event and not self._supervisor.cancelled:
                order = take_order(self._order_pipe)
            self._channel.send(event)

    def _prepare(self, order: PrepareOrder) -> PreparedEvent:
        if self._activations is None:
            from ..exec.activation import Activations

            self._activations = Activations(self._supervisor, self._lease)
        outcome = self._activations.prepare(order, self._environments[order["environment"]])
        if "unprepared" in outcome:
            return {"is": "prepared", "key": order["key"], "unprepared": outcome["unprepared"]}
        return {"is": "prepared", "key": order["key"], "prepared": outcome}

    def _start_container(self, order: ContainOrder) -> PreparedEvent:
        if self._containers is None:
            from ..containers.lifecycle import Containers

            self._containers = Containers(self._supervisor, self._lease)
        outcome = self._containers.start(order, self._environments[order["environment"]])
        if "unprepared" in outcome:
            return {"is": "prepared", "key": order["key"], "unprepared": outcome["unprepared"]}
        return {"is": "prepared", "key": order["key"], "contained": outcome}


def serve(channel: Channel[FromWorker, ToWorker], lease: str, order_pipe: int | None = None) -> None:
    """Work until the agent closes the channel or dies, and leave no process behind."""
    _WorkerLoop(channel, lease, order_pipe).run()


def _hand_back(root: str, owner: os.stat_result) -> None:
    """As a container's root, give away all that root has made under a campaign's folder."""
    for folder, subfolders, files in os.walk(root):
        for name in subfolders + files:
            path = os.path.join(folder, name)
            with contextlib.suppress(OSError):
                if os.lstat(path).st_uid == 0:
                    os.lchown(path, owner.st_uid, owner.st_gid)


def main(lease: str) -> None:
    """Inside a container, where the engine has joined our standard input and output to the agent."""
    if sys.argv[2] == "hand-back":
        _hand_back(sys.argv[3], os.stat(lease))
        return
    channel: Channel[FromWorker, ToWorker] = wire.take_standard_streams()
    channel.send({"is": "inside"})
    serve(channel, lease)
