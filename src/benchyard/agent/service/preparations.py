"""What an order needs before a worker can take it, each done once: its container, `host_setup` and activation."""

from __future__ import annotations

import contextlib
import json
import os
from typing import TYPE_CHECKING, Callable

from ..rules.placeholders import fill_command
from ..rules.quoting import fill
from .environments import Environments
from .held_attempt import HeldAttempt
from .worker_pool import ON_THE_HOST, ContainerCommand, Worker, WorkerPool

if TYPE_CHECKING:
    from ..protocol.orders import AgentSetup
    from ..protocol.worker_messages import Contained, ContainOrder, PreparedEvent, PrepareOrder, WorkerOrder


class _SharedStep:
    """The start of a container, or a preparation, that some attempts have asked for."""

    def __init__(self, place: ContainerCommand) -> None:
        self.place = place  # whose preparer does it
        self.waiting: list[HeldAttempt] = []
        self.outcome: PreparedEvent | None = None
        self.environment: int | None = None  # the number of the one that a preparation has given

    def depends_on(self, container: ContainerCommand) -> bool:
        """Whether it was done in this container, or has started it."""
        if self.place == container:
            return True
        contained = self.outcome.get("contained") if self.outcome else None
        return contained is not None and tuple(contained["worker"]) == container


class Preparations:
    """Has each step done once, and holds back the attempts that need it until then."""

    def __init__(self, workers: WorkerPool, environments: Environments, retry: Callable[[HeldAttempt], None]) -> None:
        self._workers = workers
        self._environments = environments
        self._retry = retry  # is called for each waiting attempt when what it waited for is done
        self._steps: dict[str, _SharedStep] = {}  # by a text that is the same for orders that can share the step

    def complete(self, attempt: HeldAttempt, order: WorkerOrder, settings: AgentSetup) -> ContainerCommand | None:
        """Complete the attempt's order or its service's, and say where the worker must be; or None, to wait.

        An order whose step has failed goes to a worker on the host, which records the failure.
        """
        order["environment"] = self._environments.base_number
        place: ContainerCommand | None = ON_THE_HOST
        if "container" in order:
            place = self._start_container(attempt, order, settings)
        if place is not None and "prepare" in order and "unprepared" not in order:
            place = self._prepare(attempt, order, place, settings)
        return place

    def _start_container(
        self, attempt: HeldAttempt, order: WorkerOrder, settings: AgentSetup
    ) -> ContainerCommand | None:
        wants_gpus = bool(order["devices"])
        identity = [order["container"], order["base"], settings["root"], settings["gpus"], wants_gpus]
        request: ContainOrder = {
            "do": "contain",
            "key": json.dumps(["contain", *identity], sort_keys=True),
            "container": order["container"],
            "base": order["base"],
            "root": settings["root"],
            "environment": self._environments.base_number,
            "gpu_vendor": settings["gpu_vendor"],
            "gpus": settings["gpus"],
            "wants_gpus": wants_gpus,
        }
        outcome = self._step_for(attempt, ON_THE_HOST, request).outcome
        if not outcome:
            return None
        if "unprepared" in outcome:
            order["unprepared"] = outcome["unprepared"]
            return ON_THE_HOST
        _point_at_container(order, outcome["contained"], settings["gpu_variable"])
        return tuple(outcome["contained"]["worker"])

    def _prepare(
        self, attempt: HeldAttempt, order: WorkerOrder, place: ContainerCommand, settings: AgentSetup
    ) -> ContainerCommand | None:
        try:
            request = _prepare_order(order, place, settings["root"])
        except ValueError as error:
            order["unprepared"] = {"cause": "setup", "detail": str(error), "log": ""}
            return ON_THE_HOST
        step = self._step_for(attempt, place, request)
        if not step.outcome:
            return None
        if "unprepared" in step.outcome:
            order["unprepared"] = step.outcome["unprepared"]
            return ON_THE_HOST
        prepared = step.outcome["prepared"]
        order["environment"] = step.environment
        order["limits"] = prepared["limits"]
        order["activated"] = prepared["activated"]
        order["exported"] = prepared["exported"]
        order.setdefault("preparation_log", prepared["preparation_log"])
        prepared["preparation_log"] = ""  # only the first run to use a preparation keeps its output
        return place

    def _step_for(
        self, attempt: HeldAttempt, place: ContainerCommand, request: ContainOrder | PrepareOrder
    ) -> _SharedStep:
        """The step is ordered if it is new. Unless it is done, the attempt waits for it."""
        step = self._steps.get(request["key"])
        if not step:
            step = _SharedStep(place)
            self._steps[request["key"]] = step
            self._workers.send(self._workers.preparer(place), request)
        if not step.outcome:
            step.waiting.append(attempt)
        return step

    def on_prepared(self, event: PreparedEvent) -> None:
        step = self._steps[event["key"]]
        step.outcome = event
        if "prepared" in event:
            step.environment = self._environments.add(event["prepared"]["environment"])
        while step.waiting:
            self._retry(step.waiting.pop(0))
        if "unprepared" in event and event["unprepared"]["cause"] == "cancelled":
            del self._steps[event["key"]]

    def withdraw(self, attempt: HeldAttempt) -> None:
        for step in self._steps.values():
            if attempt in step.waiting:
                step.waiting.remove(attempt)

    def forget(self, dead: Worker) -> list[HeldAttempt]:
        """A preparer has died, or a container with one of its workers. Returns the attempts that waited for it."""
        was_preparer = self._workers.is_preparer(dead)
        waiting = []
        for key, step in list(self._steps.items()):
            if step.depends_on(dead.container) and (step.outcome or was_preparer):
                waiting += step.waiting
                del self._steps[key]
        return waiting


def _point_at_container(order: WorkerOrder, container: Contained, gpu_variable: str) -> None:
    """Safe to repeat."""
    order["environment"] = None
    order["image"] = container["image"]
    # The command needs the names that its GPUs have inside its container. Monitors keep to the host's.
    on_host = order.get("host_devices") or order["devices"]
    order["host_devices"] = on_host
    if gpu_variable in on_host:
        names_inside = container.get("gpu_names", {})
        gpus = [names_inside.get(name, name) for name in on_host[gpu_variable].split(",")]
        order["devices"] = {**on_host, gpu_variable: ",".join(gpus)}
    if "owner" in container:
        order["owner"] = container["owner"]
        with contextlib.suppress(OSError):  # or the container's root would make it, and own it
            os.makedirs(os.path.dirname(str(order["names"]["run.dir"])), exist_ok=True)


def _prepare_order(order: WorkerOrder, place: ContainerCommand, root: str) -> PrepareOrder:
    """Raises ValueError if a placeholder has no value."""
    steps = order["prepare"]
    names = order["names"]
    request: PrepareOrder = {
        "do": "prepare",
        "key": "",
        "base": order["base"],
        "root": root,
        "environment": order["environment"],
        "env": {name: fill(value, names) for name, value in steps["env"].items()},
        "secrets": {},
    }
    if "host_setup" in steps:
        request["host_setup"] = fill_command(steps["host_setup"], names)
    if "activate" in steps:
        request["activate"] = fill(steps["activate"], names)
    if "venv" in steps:
        request["venv"] = fill(steps["venv"], names)
    if "shell" in order:
        request["shell"] = order["shell"]
    # Runs share a preparation even if they differ in what follows.
    request["key"] = json.dumps([place, request, sorted(order["secrets"])], sort_keys=True)
    request["secrets"] = order["secrets"]
    if "all_secrets" in order:
        request["all_secrets"] = order["all_secrets"]
    if "timeout" in order:
        request["timeout"] = order["timeout"]
    return request
