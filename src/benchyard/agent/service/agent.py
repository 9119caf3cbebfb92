"""The agent's core: it gives each order a slot and a worker. How orders come and events go is left to a subclass."""

from __future__ import annotations

import abc
import os
import selectors
import signal
import socket
from typing import TYPE_CHECKING, Callable

from ..files import masking, secrets
from ..protocol.enclosing import CAMPAIGNS_VARIABLE
from ..system import processes
from ..tuning import tuning_lock
from .children import Children
from .environments import Environments
from .held_attempt import HeldAttempt
from .monitor_pool import MonitorPool
from .next_orders import NextOrders
from .preparations import Preparations
from .registry import WAKE_SIGNAL
from .slots import Slots
from .worker_pool import Worker, WorkerPool

if TYPE_CHECKING:
    from ..protocol.events import EndedEvent, HostLogEvent
    from ..protocol.orders import AboutAttempt, AgentSetup, BarrierOrder, CancelOrder, Order
    from ..protocol.worker_messages import FromWorker
    from .service_manager import ServiceManager

_POLL_S = 1.0


class Agent(abc.ABC):
    """Carries out orders on one host. It starts none before it has its settings."""

    def __init__(self, lease: str) -> None:
        self._lease = lease  # its folder
        self._settings: AgentSetup | None = None
        self._is_leaving = False
        self._unsent: list[HostLogEvent] = []
        self._slots = Slots(self._unsent.append)
        self._busy_workers: dict[Worker, HeldAttempt] = {}
        self._host_lock = tuning_lock.HostLock()
        self._selector = selectors.DefaultSelector()
        self._environments = Environments()
        self._children = Children(self._selector)
        self._workers = WorkerPool(
            lease, self._children, self._environments, self._on_worker_event, self._on_worker_died
        )
        self._next_orders = NextOrders(self._slots, self._workers)
        self._monitors = MonitorPool(lease, self._children, self._environments)
        self._preparations = Preparations(self._workers, self._environments, self._give_to_worker)
        self._services: ServiceManager | None = None  # made when an order first has a service
        wakeup = processes.wake_on_signals()
        self._watch(wakeup, lambda: os.read(wakeup, 4096))
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, self._on_term)
        signal.signal(WAKE_SIGNAL, lambda *_: None)

    @abc.abstractmethod
    def _after_wait(self, timed_out: bool) -> None:
        """Called at least once a second, after whatever has arrived is dealt with."""

    @abc.abstractmethod
    def _send(self, events: list[HostLogEvent]) -> None:
        """Report these events."""

    def _unattended_s(self) -> float:
        """For how long nobody has been there to send orders."""
        return 0.0

    def _on_term(self, *_: object) -> None:
        self._is_leaving = True

    def _watch(self, source: int | socket.socket, on_readable: Callable[[], object]) -> None:
        self._selector.register(source, selectors.EVENT_READ, on_readable)

    def serve(self) -> None:
        """Return once it has been told to leave, and all its attempts have ended."""
        has_cancelled_all = False
        try:
            while self._slots.held or not has_cancelled_all or (self._services and self._services.has_instance):
                ready = self._selector.select(_POLL_S)
                for key, _ in ready:
                    key.data()
                self._after_wait(timed_out=not ready)
                if self._is_leaving and not has_cancelled_all:
                    has_cancelled_all = True
                    self._next_orders.take_back_all()
                    for attempt in list(self._slots.held.values()):
                        self._cancel(attempt)
                self._start_what_fits()
        finally:
            self._children.end_all()
            if self._settings:
                tuning_lock.recover(self._environments.base)
            self._slots.sharing.leave()

    def _start_what_fits(self) -> None:
        if self._services:
            self._services.stop_if_unwanted(self._is_leaving, self._unattended_s())
        self._next_orders.take_back_misplaced()
        may_start = not self._is_leaving and not self._monitors.is_restoring()
        started = self._slots.fill(self._settings, may_start) if self._settings else []
        # Sent before the work starts, so that these attempts never run unrecorded.
        self._flush()
        for attempt in started:
            tunes_the_host = attempt.order.get("tune", {}).keys() - {"settle"}
            if not tunes_the_host and not self._host_lock.take(alone=False):
                attempt.order["warnings"] = ["tuned: another campaign had changed the host's settings"]
            if "service" in attempt.order:
                self._begin_with_service(attempt)
            self._give_to_worker(attempt)
        if self._slots.queue and self._settings and may_start:
            self._next_orders.offer(self._busy_workers, self._settings)
        self._flush()

    def _flush(self) -> None:
        if self._unsent:
            self._send(self._unsent)
            self._unsent.clear()

    def _begin_with_service(self, attempt: HeldAttempt) -> None:
        assert self._settings
        if not self._services:
            from .service_manager import ServiceManager

            self._services = ServiceManager(
                self._lease, self._slots, self._workers, self._preparations, self._give_to_worker, self._unsent.append
            )
        self._services.begin(attempt, self._settings)

    def _configure(self, settings: AgentSetup) -> None:
        if self._settings and settings.get("collect_only"):
            return
        environment = {**settings["environment"], processes.LEASE_VARIABLE: os.path.basename(self._lease)}
        if campaign := settings.get("campaign"):
            self._slots.sharing.join(campaign)
            environment[CAMPAIGNS_VARIABLE] = " ".join([*campaign["enclosing"], campaign["key"]])
        if not self._slots.held:
            tuning_lock.recover(environment)
        self._environments.set_base(environment)
        self._settings = settings
        self._slots.resize(settings)

    # Orders

    def _on_order(self, order: Order) -> None:
        if order["do"] == "run":
            self._slots.add(order)
        elif order["do"] == "admit":
            self._slots.admit(order)
        elif order["do"] == "recall":
            self._next_orders.take_back_all()
            self._slots.withdraw_all()
            self._unsent.append({"is": "recalled", "token": order["token"], "held": list(self._slots.held)})
        elif order["do"] == "cancel":
            self._on_cancel(order)
        elif order["do"] == "start_service" or order["do"] == "serving":
            if self._services:
                self._services.on_order(order)
        else:
            self._on_barrier_passed(order)

    def _on_cancel(self, order: CancelOrder) -> None:
        self._next_orders.take_back_all()
        if attempt := self._slots.held.get((order["id"], order["n"])):
            self._cancel(attempt)
        for withdrawn in self._slots.withdraw(order):
            self._unsent.append(_ended_early(withdrawn, "cancelled", "cancelled"))

    def _on_barrier_passed(self, order: BarrierOrder) -> None:
        attempt = self._slots.held.get((order["id"], order["n"]))
        if attempt and attempt.worker:
            attempt.is_at_barrier = False
            attempt.worker.send(order)

    # Attempts

    def _give_to_worker(self, attempt: HeldAttempt) -> None:
        """Unless the attempt must wait for its container, preparation or service. This is then called again."""
        assert self._settings
        container = self._preparations.complete(attempt, attempt.order, self._settings)
        if container is None:
            return
        if self._services and "service" in attempt.order and not self._services.provide(attempt, self._settings):
            return
        attempt.worker = self._workers.take(container)
        self._busy_workers[attempt.worker] = attempt
        self._workers.send(attempt.worker, attempt.order)

    def _cancel(self, attempt: HeldAttempt) -> None:
        attempt.is_cancelled = True
        if attempt.worker:
            attempt.worker.send({"do": "cancel"})
            self._monitors.cancel(attempt)
        else:
            self._preparations.withdraw(attempt)
            self._end_without_worker(attempt, "cancelled", "cancelled")

    def _end(self, attempt: HeldAttempt, event: EndedEvent, successor: HeldAttempt | None = None) -> None:
        """A `successor` has taken over its slot."""
        self._slots.release(attempt)
        if self._services and "service" in attempt.order:
            self._services.end(attempt, event)
        self._monitors.end_process(attempt, signal.SIGTERM)  # it still has one if its worker has died
        self._unsent.append(event)
        if successor:
            self._slots.hold(successor)
        if not self._slots.held:
            self._host_lock.release()
        if event.get("cause") == "full":
            self._is_leaving = True

    def _end_without_worker(self, attempt: HeldAttempt, cause: str, detail: str) -> None:
        """No worker will report this attempt or mask its folder."""
        event = _ended_early(attempt.order, cause, detail)
        folder = str(attempt.order["names"]["run.dir"])
        if os.path.isdir(folder):
            is_checkpoint = attempt.order.get("checkpoint", False)
            masking.mask_abandoned(folder, secrets.of_order(attempt.order), is_checkpoint=is_checkpoint)
            event["kept"] = True
        self._end(attempt, event)

    # Workers

    def _on_worker_event(self, worker: Worker, event: FromWorker) -> None:
        if event["is"] == "prepared":
            self._preparations.on_prepared(event)
            return
        if self._services and self._services.owns(worker):
            self._services.on_worker_event(worker, event)
            return
        attempt = self._busy_workers.get(worker)
        if not attempt:
            return
        if event["is"] == "ended":
            self._on_attempt_ended(worker, attempt, event)
        elif event["is"] == "ask":
            assert self._settings
            self._monitors.ask(attempt, event, self._settings)
        elif event["is"] == "check_service" and self._services:
            self._services.check(0.0 if self._is_leaving else event["wait_s"])
        elif event["is"] == "service_log_kept" and self._services:
            self._services.note_log_kept(event["end"])
        elif event["is"] == "ready" or event["is"] == "ran":
            attempt.is_at_barrier = True
            self._unsent.append(event)

    def _on_attempt_ended(self, worker: Worker, attempt: HeldAttempt, event: EndedEvent) -> None:
        successor = self._next_orders.on_ended(worker)
        if successor:
            successor.worker = worker
            self._busy_workers[worker] = successor
        else:
            del self._busy_workers[worker]
            self._workers.give_back(worker)
        self._end(attempt, event, successor)

    def _on_worker_died(self, worker: Worker) -> None:
        self._next_orders.on_died(worker)
        attempts = []
        if worker in self._busy_workers:
            attempts.append(self._busy_workers.pop(worker))
        if worker.container or self._workers.is_preparer(worker):
            attempts += self._preparations.forget(worker)
        cause = "lost"
        if self._workers.cannot_start(worker):
            cause = "setup"
            detail = f"cannot work inside the container: {worker.start_error()}"
        elif worker.container:
            detail = "the container was stopped"
        else:
            detail = "the agent's worker was killed"
        for attempt in attempts:
            self._end_without_worker(attempt, cause, detail)
        if self._services and self._services.owns(worker):
            self._services.on_worker_died(cause, detail)


def _ended_early(attempt: AboutAttempt, cause: str, detail: str) -> EndedEvent:
    return {"is": "ended", "id": attempt["id"], "n": attempt["n"], "cause": cause, "detail": detail, "kept": False}
