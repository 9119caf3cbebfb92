"""What an order needs before a worker can take it, each done once: its container, `host_setup` and activation."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, Callable

from ..protocol.wire import Message
from ..rules.placeholders import fill_command
from ..rules.quoting import fill
from .worker_pool import Home, Worker, WorkerPool


class Preparations:
    """`proceed` is called for each waiting job when what it waited for is done."""

    def __init__(self, crew: WorkerPool, proceed: Callable[[Any], None]) -> None:
        self._crew = crew
        self._proceed = proceed
        self._done: dict[str, tuple[Home, Message]] = {}
        self._waiting: dict[str, tuple[Home, list[Any]]] = {}

    def home_for(self, job: Any, order: Message, settings: Message) -> Home | None:
        """Complete the order and say where its worker lives; or None, if the job must wait."""
        home: Home = ()
        order["environment"] = self._crew.base
        shared = {"base": order["base"], "root": settings["root"]}
        if "container" in order:
            request = {"do": "contain", "container": order["container"], **shared}
            request.update(gpu_vendor=settings["gpu_vendor"], gpus=settings["gpus"], wants_gpus=bool(order["devices"]))
            container = self._obtain(job, home, request, {"environment": self._crew.base})
            if container is None:
                return None
            order.update(container)
            if "unprepared" in container:
                return home
            _rename_gpus(order, settings["gpu_variable"])
            if "owner" in container:
                with contextlib.suppress(OSError):  # or the container's root would make it, and own it
                    os.makedirs(os.path.dirname(order["names"]["run.dir"]), exist_ok=True)
            home, order["environment"] = tuple(order.pop("worker")), None
        if "prepare" in order:
            try:
                steps = _filled(order["prepare"], order["names"])
            except ValueError as error:
                order["unprepared"] = {"cause": "setup", "detail": str(error), "log": ""}
                return ()
            request = {"do": "prepare", "environment": order["environment"], "shell": order.get("shell"), **shared}
            request.update(steps, secrets=sorted(order["secrets"]))
            besides = {name: order.get(name) for name in ("secrets", "all_secrets", "timeout")}
            activation = self._obtain(job, home, request, besides)
            if activation is None:
                return None
            order.update(activation)
            activation.pop("said", None)  # only the first run to use a preparation keeps its output
        return () if "unprepared" in order else home

    def _obtain(self, job: Any, home: Home, request: Message, besides: Message) -> Message | None:
        key = json.dumps([home, request], sort_keys=True)
        if key in self._done:
            return self._done[key][1]
        if key not in self._waiting:
            self._waiting[key] = home, []
            self._crew.send(self._crew.preparer(home), {**request, **besides, "key": key})
        self._waiting[key][1].append(job)
        return None

    def finished(self, event: Message) -> None:
        key = event["key"]
        home, jobs = self._waiting.pop(key)
        result = {name: value for name, value in event.items() if name not in ("is", "key")}
        if "environment" in result:
            self._crew.environments.append(result["environment"])
            result["environment"] = len(self._crew.environments) - 1
        self._done[key] = home, result
        for job in jobs:
            self._proceed(job)
        if result.get("unprepared", {}).get("cause") == "cancelled":
            del self._done[key]

    def withdraw(self, job: Any) -> None:
        for _, jobs in self._waiting.values():
            if job in jobs:
                jobs.remove(job)

    def forget(self, dead: Worker) -> list[Any]:
        """A preparer has died, or a container with its worker. Returns the jobs that waited for it."""
        self._done = {
            key: (home, result)
            for key, (home, result) in self._done.items()
            if dead.home not in (home, tuple(result.get("worker", ("",))))
        }
        if not self._crew.is_preparer(dead):
            return []
        keys = [key for key, (home, _) in self._waiting.items() if home == dead.home]
        return [job for key in keys for job in self._waiting.pop(key)[1]]


def _rename_gpus(order: Message, variable: str) -> None:
    """The command needs the names that its GPUs have inside its container. Monitors keep to the host's."""
    names = order.pop("gpu_names", {})
    on_host = order["host_devices"] = order.get("host_devices") or order["devices"]
    if variable in on_host:
        inside = [names.get(name, name) for name in on_host[variable].split(",")]
        order["devices"] = {**on_host, variable: ",".join(inside)}


def _filled(steps: Message, names: Message) -> Message:
    env = {name: fill(value, names) for name, value in steps["env"].items()}
    return {name: env if name == "env" else fill_command(step, names) for name, step in steps.items()}
