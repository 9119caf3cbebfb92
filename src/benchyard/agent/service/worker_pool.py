"""The agent's worker processes: forked on the host, or started inside a container."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Callable, Tuple

from ..protocol import folders
from ..protocol.wire import Channel
from ..system import facts, processes
from . import worker as worker_main
from .children import CHANNEL_DESCRIPTOR, ORDER_PIPE_DESCRIPTOR, Child, Children
from .environments import Environments
from .order_pipe import OrderPipe

if TYPE_CHECKING:
    from ..protocol.worker_messages import ContainOrder, FromWorker, PrepareOrder, ServeOrder, ToWorker, WorkerOrder

# Says where a worker is: the command that starts one in a container.
ContainerCommand = Tuple[str, ...]
ON_THE_HOST: ContainerCommand = ()
# One agent cannot keep more workers than this busy with quick runs, so more would gain nothing from an order pipe.
_MOST_ORDER_PIPES = 16


class Worker:
    """The agent's view of one worker."""

    def __init__(
        self, process: Child[ToWorker, FromWorker], container: ContainerCommand, log: str, order_pipe: OrderPipe | None
    ) -> None:
        self.process = process
        self.order_pipe = order_pipe  # for its next order. See `next_orders`
        self.send = process.channel.send
        self.container = container
        self.has_started = not container  # one in a container has, once it has said anything
        self._log = log

    def start_error(self) -> str:
        """Why it could not start in its container."""
        from ..system.engines import complaint

        printed = folders.tail(self._log, 4096)
        return folders.last_words(printed) if "Traceback" in printed else complaint(printed)


class WorkerPool:
    """Starts workers, and keeps idle ones for the next order.

    The host and each container also have one preparer, a worker that does the preparations there and keeps what they
    leave running.
    """

    def __init__(
        self,
        lease: str,
        children: Children,
        environments: Environments,
        on_event: Callable[[Worker, FromWorker], None],
        on_death: Callable[[Worker], None],
    ) -> None:
        self._lease = lease
        self._children = children
        self._environments = environments
        self._on_event = on_event
        self._on_death = on_death
        self._idle: dict[ContainerCommand, list[Worker]] = {}
        self._preparers: dict[ContainerCommand, Worker] = {}
        self._entered: set[ContainerCommand] = set()  # the containers in which some worker has started
        self._order_pipes_allowed = 0
        self._order_pipe_count = 0

    def allow_order_pipes(self, slots: int) -> None:
        """They are for hosts with several slots, and get only the descriptors that the slots leave over."""
        spare_descriptors = facts.most_slots() - slots
        self._order_pipes_allowed = min(_MOST_ORDER_PIPES, spare_descriptors // 2) if slots > 1 else 0

    def take(self, container: ContainerCommand) -> Worker:
        idle = self._idle.get(container)
        if idle:
            return idle.pop()
        if container or self._order_pipe_count >= self._order_pipes_allowed:
            return self._start(container)
        self._order_pipe_count += 1
        return self._start(container, OrderPipe())

    def give_back(self, worker: Worker) -> None:
        self._idle.setdefault(worker.container, []).append(worker)

    def preparer(self, container: ContainerCommand) -> Worker:
        if container not in self._preparers:
            self._preparers[container] = self._start(container)
        return self._preparers[container]

    def is_preparer(self, worker: Worker) -> bool:
        return self._preparers.get(worker.container) is worker

    def cannot_start(self, dead: Worker) -> bool:
        """Whether it died because no worker can start in its container, and not because it was killed meanwhile."""
        if dead.has_started or dead.container in self._entered:
            return False
        return bool(dead.start_error())

    def send(self, worker: Worker, order: WorkerOrder | PrepareOrder | ContainOrder | ServeOrder) -> None:
        """Send an order, after the environment that it names."""
        if environment := worker.process.missing_environment(order["environment"], self._environments):
            worker.send(environment)
        worker.send(order)

    def _start(self, container: ContainerCommand, order_pipe: OrderPipe | None = None) -> Worker:
        log = os.path.join(self._lease, f"worker-{os.urandom(4).hex()}.log")

        def work() -> None:
            if container:
                self._enter_container(container, log)
            else:
                worker_main.serve(
                    Channel(CHANNEL_DESCRIPTOR), self._lease, ORDER_PIPE_DESCRIPTOR if order_pipe else None
                )

        process = self._children.fork(work, lambda: self.read(worker), bool(container), order_pipe)
        worker = Worker(process, container, log, order_pipe)
        return worker

    def _enter_container(self, container: ContainerCommand, log: str) -> None:
        """In the child: become the engine's client, with the channel as its standard input and output."""
        errors = os.open(log, os.O_WRONLY | os.O_CREAT, 0o600)
        os.dup2(CHANNEL_DESCRIPTOR, 0)
        os.dup2(CHANNEL_DESCRIPTOR, 1)
        os.dup2(errors, 2)
        processes.adopt_orphans()  # Podman's client leaves a daemon, which we must not take for a stray
        os.execvpe(container[0], list(container), self._environments.base)

    def read(self, worker: Worker) -> None:
        """Wait for the worker's next events, or its death, and have them dealt with."""
        events = worker.process.channel.receive()
        if events is None:
            self._remove(worker)
            return
        if events and not worker.has_started:
            worker.has_started = True
            self._entered.add(worker.container)
        for event in events:
            self._on_event(worker, event)

    def _remove(self, dead: Worker) -> None:
        self._children.reap(dead.process)
        if dead.order_pipe:
            dead.order_pipe.close()
            self._order_pipe_count -= 1
        if dead in self._idle.get(dead.container, ()):
            self._idle[dead.container].remove(dead)
        if dead.container and ON_THE_HOST in self._preparers:
            self._preparers[ON_THE_HOST].send({"do": "discard", "worker": list(dead.container)})
        self._on_death(dead)
        if self.is_preparer(dead):
            del self._preparers[dead.container]
