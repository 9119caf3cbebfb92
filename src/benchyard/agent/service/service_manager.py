"""When the agent starts and stops a task's service.

A run that has a service takes all the host's slots, so there is at most one such attempt, and one instance. Between
runs the instance keeps the host: `Slots` then starts only an order that it can serve, and other campaigns wait.
"""

from __future__ import annotations

import contextlib
import enum
import time
from typing import TYPE_CHECKING, Callable

from ..protocol.services import HOST_VARIABLE, PORT_VARIABLE, SERVICE_CAUSE, START_METRIC
from ..rules import placeholders, services
from ..system.ports import free_ports
from . import service_orders
from .held_attempt import HeldAttempt
from .preparations import Preparations
from .service_instance import Phase, ServiceInstance
from .slots import KeptHost, Slots
from .worker_pool import Worker, WorkerPool

if TYPE_CHECKING:
    from ..protocol.events import EndedEvent, HostLogEvent, ServiceEvent
    from ..protocol.orders import AgentSetup, ServingOrder, StartServiceOrder
    from ..protocol.worker_messages import FromWorker, ServiceEndedEvent, ServiceFailure, ServiceState

# How long an instance waits for its next run: while nobody else wants the host, and while another campaign does.
_IDLE_LIMIT_S = 60.0
_IDLE_LIMIT_IN_THE_WAY_S = 3.0
# On several hosts, only a controller can tell the service's host that the run is over.
_UNATTENDED_LIMIT_S = 30.0
_MOST_TIMEOUTS = 3  # in a row. The instance's other runs then fail at once, and do not each wait as long


class _Step(enum.Enum):
    """How far an attempt has come with its service."""

    NEW = enum.auto()
    AGREEING = enum.auto()  # it has sent `found`, and waits for `start_service`
    WAITING = enum.auto()  # for the service to be ready
    SERVED = enum.auto()
    CHECKING = enum.auto()  # its worker has asked whether the service has lasted
    CHECKED = enum.auto()


class _Use:
    """The attempt that has a service, and what it knows of that."""

    def __init__(self, attempt: HeldAttempt) -> None:
        self.attempt = attempt
        self.step = _Step.NEW
        self.instance: ServiceInstance | None = None  # on this host
        self.port: int | None = None  # of a new instance if the hosts have agreed on one, or else of another host's


class ServiceManager:
    """Holds each attempt back until its service is ready, and stops the instance when it is no longer wanted."""

    def __init__(
        self,
        lease: str,
        slots: Slots,
        workers: WorkerPool,
        preparations: Preparations,
        retry: Callable[[HeldAttempt], None],
        emit: Callable[[HostLogEvent], None],
    ) -> None:
        self._lease = lease
        self._slots = slots
        self._workers = workers
        self._preparations = preparations
        self._retry = retry  # is called for an attempt that was held back, when it may be able to go on
        self._emit = emit
        self._instance: ServiceInstance | None = None  # until it is gone
        self._use: _Use | None = None
        self._idle_since = time.monotonic()
        self._timed_out_keys: list[str] = []  # of the last starts, as far back as they all timed out
        self._last_timeout: ServiceFailure | None = None
        self._faults: list[str] = []  # to be told with the next run

    @property
    def has_instance(self) -> bool:
        return self._instance is not None

    # Before the command

    def begin(self, attempt: HeldAttempt, settings: AgentSetup) -> None:
        """The attempt has got the host."""
        self._use = _Use(attempt)
        service_orders.fit_to_host(attempt, settings)

    def provide(self, attempt: HeldAttempt, settings: AgentSetup) -> bool:
        """Whether the attempt may go to a worker now. Its order then says where the service is, or why it is not."""
        use = self._use
        order = attempt.order
        assert use
        if "unprepared" in order:
            return True
        if use.step is _Step.NEW:
            self._find(use)
        if use.step is _Step.AGREEING:
            return False

        if services.serves_here(order):
            instance = self._bring_up(use, settings)
            if not instance:
                return False
            self._hand_over(use, instance)
        elif use.port is None:
            return False
        attempt.is_at_barrier = False
        use.step = _Step.SERVED
        order["service_variables"] = {HOST_VARIABLE: services.service_addresses(order)[0], PORT_VARIABLE: str(use.port)}
        return True

    def _find(self, use: _Use) -> None:
        order = use.attempt.order
        use.instance = self._instance
        use.step = _Step.WAITING
        if not placeholders.is_multi_node(order):
            return
        event: ServiceEvent = {"is": "service", "id": order["id"], "n": order["n"], "step": "found"}
        if services.serves_here(order):
            event["started_by"] = use.instance.started_by if use.instance else ""
        if order["rank"] == services.service_ranks(order)[0]:
            event["port"] = free_ports(1)[0]
        use.step = _Step.AGREEING
        use.attempt.is_at_barrier = True
        self._emit(event)

    def on_order(self, order: StartServiceOrder | ServingOrder) -> None:
        use = self._use
        if not use or (use.attempt.order["id"], use.attempt.order["n"]) != (order["id"], order["n"]):
            return
        serves_here = services.serves_here(use.attempt.order)
        if order["do"] == "serving":
            if not serves_here and use.step in (_Step.AGREEING, _Step.WAITING):
                use.step = _Step.WAITING
                use.port = order["port"]
                self._retry(use.attempt)
        elif serves_here and use.step is _Step.AGREEING:
            use.step = _Step.WAITING
            use.port = order["port"]
            if order["afresh"]:
                use.instance = None
                self._stop()
            self._retry(use.attempt)

    def _bring_up(self, use: _Use, settings: AgentSetup) -> ServiceInstance | None:
        """The attempt's instance, once that is ready or has failed."""
        if not use.instance:
            if self._instance:
                return None  # the old one is not gone yet
            use.instance = self._new_instance(use, settings)
        instance = use.instance
        if instance.phase is Phase.PREPARING:
            self._start(use.attempt, instance, settings)
        return instance if instance.phase in (Phase.UP, Phase.GONE) else None

    def _new_instance(self, use: _Use, settings: AgentSetup) -> ServiceInstance:
        attempt = use.attempt
        key = services.instance_wanted_here(attempt.order)
        assert key
        order = service_orders.service_setup(attempt, settings, self._lease, use.port or free_ports(1)[0])
        instance = ServiceInstance(key, f"{attempt.order['id']}.{attempt.order['n']}", order)
        if self._last_timeout and self._timed_out_keys.count(key) >= _MOST_TIMEOUTS:
            detail = f"not started again, as it has failed {_MOST_TIMEOUTS} times: {self._last_timeout['detail']}"
            instance.fail_to_start({"cause": SERVICE_CAUSE, "detail": detail})
        return instance

    def _start(self, attempt: HeldAttempt, instance: ServiceInstance, settings: AgentSetup) -> None:
        order = instance.order
        place = self._preparations.complete(attempt, order, settings)
        if place is None:
            return
        if "unprepared" in order:
            unprepared = order["unprepared"]
            cause = SERVICE_CAUSE if unprepared["cause"] == "setup" else unprepared["cause"]
            detail = f"the service did not start: {unprepared['detail']}"
            instance.fail_to_start({"cause": cause, "detail": detail}, unprepared["log"])
            return

        # The log is made here, so that it is ours even if the service runs as another user in a container.
        with contextlib.suppress(OSError), open(order["log"], "w", encoding="utf-8") as log:
            log.write(order.pop("preparation_log", ""))
        self._instance = instance
        instance.phase = Phase.STARTING
        instance.worker = self._workers.take(place)
        self._workers.send(instance.worker, {"do": "serve", "environment": order["environment"], "service": order})

    def _hand_over(self, use: _Use, instance: ServiceInstance) -> None:
        order = use.attempt.order
        use.port = instance.order["port"]
        order["service_here"] = instance.describe()
        if instance.failure:
            order["unprepared"] = {**instance.failure, "log": ""}
            return
        service_orders.pin_beside(order, instance.order.get("cores", []))
        if placeholders.is_multi_node(order):
            self._emit({"is": "service", "id": order["id"], "n": order["n"], "step": "up", "port": use.port})

    # After the command

    def check(self, wait_s: float) -> None:
        """The attempt's worker asks whether the service has lasted."""
        use = self._use
        assert use and use.instance
        use.step = _Step.CHECKING
        instance = use.instance
        if instance.phase is Phase.UP and instance.worker:
            instance.worker.send({"do": "check_service", "wait_s": wait_s})
        elif instance.phase is Phase.GONE:
            self._answer_check(use)

    def _answer_check(self, use: _Use) -> None:
        assert use.instance and use.attempt.worker
        state: ServiceState = {"do": "service_state"}
        if use.instance.failure:
            state["failure"] = use.instance.failure
        use.step = _Step.CHECKED
        use.attempt.worker.send(state)

    def note_log_kept(self, end: int) -> None:
        use = self._use
        if use and use.instance and not use.attempt.order.get("discard"):
            use.instance.log_offset = end

    def end(self, attempt: HeldAttempt, event: EndedEvent) -> None:
        """The attempt is over. A warm-up's event is not recorded, so what it would tell is left to the next run."""
        use = self._use
        assert use
        self._use = None
        self._idle_since = time.monotonic()
        is_recorded = not attempt.order.get("discard")
        if self._faults:
            event.setdefault("faults", []).extend(self._faults)
            self._faults.clear()

        instance = use.instance
        if instance and is_recorded:
            _report(instance, event)
        if instance and instance is not self._instance:
            instance.remove_log()
        if self._instance:
            self._slots.kept = KeptHost(self._instance.key, {**attempt.claim, "attempt": None})
            is_spent = is_recorded and attempt.order["service"]["for_one_run"]
            if is_spent or self._instance.phase is not Phase.UP:
                self._stop()

    # Stopping

    def stop_if_unwanted(self, is_leaving: bool, unattended_s: float) -> None:
        """`unattended_s` is for how long no controller has been there to send orders."""
        instance = self._instance
        if not instance or instance.phase is Phase.STOPPING:
            return
        if self._use:
            if self._use.attempt.is_at_barrier and unattended_s > _UNATTENDED_LIMIT_S:
                instance.failure = {"cause": "lost", "detail": "the service was stopped, as the controller had gone"}
                self._stop()
            return

        queue = self._slots.queue
        if queue:
            is_wanted = services.instance_wanted_here(queue[0]) == instance.key
        else:
            limit_s = _IDLE_LIMIT_IN_THE_WAY_S if self._slots.sharing.others_wait else _IDLE_LIMIT_S
            is_wanted = not unattended_s and time.monotonic() - self._idle_since < limit_s
        if is_leaving or not is_wanted:
            self._stop()

    def _stop(self) -> None:
        if self._instance:
            self._instance.stop()
        if self._slots.kept:
            self._slots.kept = KeptHost(None, self._slots.kept.claim)

    # The instance's worker

    def owns(self, worker: Worker) -> bool:
        return self._instance is not None and self._instance.worker is worker

    def on_worker_event(self, worker: Worker, event: FromWorker) -> None:
        instance = self._instance
        use = self._use
        assert instance
        if event["is"] == "service_ended":
            self._workers.give_back(worker)
            self._on_ended(instance, event)
        elif event["is"] == "service_up" and instance.phase is Phase.STARTING:
            instance.phase = Phase.UP
            instance.identity = event["worker"]
            if "ready" in instance.order:
                instance.unreported_start_s = event["start_s"]
            self._timed_out_keys.clear()
            if use and use.step is _Step.WAITING:
                self._retry(use.attempt)
        elif event["is"] == "service_alive" and use and use.step is _Step.CHECKING:
            self._answer_check(use)

    def on_worker_died(self, cause: str, detail: str) -> None:
        assert self._instance
        failure: ServiceFailure = {
            "cause": SERVICE_CAUSE if cause == "setup" else cause,
            "detail": f"the service: {detail}",
        }
        self._on_ended(self._instance, {"is": "service_ended", "failure": failure})

    def _on_ended(self, instance: ServiceInstance, event: ServiceEndedEvent) -> None:
        if instance.phase is not Phase.STOPPING:
            by_signal: ServiceFailure = {"cause": "lost", "detail": "the service was stopped"}
            instance.failure = event.get("failure", by_signal)
        if event.get("timed_out"):
            self._timed_out_keys.append(instance.key)
            self._last_timeout = instance.failure
        instance.phase = Phase.GONE
        self._instance = None
        self._slots.kept = None

        use = self._use
        if not use or use.instance is not instance:
            instance.remove_log()
            if instance.failure and instance.failure["cause"] == SERVICE_CAUSE:
                self._faults.append(f"between two runs, {instance.failure['detail']}")
        if not use:
            return
        if use.step is _Step.WAITING or (use.step is _Step.AGREEING and instance.failure):
            use.step = _Step.WAITING
            self._retry(use.attempt)
        elif use.step is _Step.SERVED and use.attempt.worker:
            use.attempt.worker.send({"do": "cancel"})  # it then asks why
        elif use.step is _Step.CHECKING:
            self._answer_check(use)


def _report(instance: ServiceInstance, event: EndedEvent) -> None:
    """Add to a run's event what is known of its instance. Each start is told once, with a run that counts."""
    if "image" in instance.order:
        event["service_image"] = instance.order["image"]
    if instance.unreported_start_s is not None and event.get("cause") not in ("cancelled", "lost", "full"):
        event.setdefault("metrics", {})[START_METRIC] = instance.unreported_start_s
        instance.unreported_start_s = None
