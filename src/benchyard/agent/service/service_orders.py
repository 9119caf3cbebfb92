"""Splits a `run` order that has a service into the service's part on this host, and the command's."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, cast

from ..protocol import services as protocol
from ..rules import services
from ..rules.placeholders import late_names
from ..system import cores
from .held_attempt import HeldAttempt

if TYPE_CHECKING:
    from ..protocol.orders import AgentSetup, RunOrder
    from ..protocol.worker_messages import ServiceSetup, WorkerOrder

# A host that only runs the service does without these. It still tunes, samples, and keeps the service's log.
_OF_THE_COMMAND = (
    *("setup", "teardown", "wrap", "workdir", "env", "templates", "launch", "container", "prepare", "trees"),
    "unread_scripts",
)
_FROM_THE_SERVICE = ("shell", "workdir", "env", "container", "prepare", "trees")
_FROM_THE_ATTEMPT = ("needs", "all_secrets")


def service_setup(attempt: HeldAttempt, settings: AgentSetup, lease: str, port: int) -> ServiceSetup:
    """How to start a new instance. Its files lie in the lease's folder."""
    of_attempt = attempt.order
    service = of_attempt["service"]
    name = f"service-{os.urandom(4).hex()}"
    addresses = services.service_addresses(of_attempt)
    rank = services.service_ranks(of_attempt).index(of_attempt.get("rank", 0))

    fields: dict[str, Any] = {
        "do": "run",
        "id": name,  # names its copies of git revisions
        "n": 0,
        "dir": "",
        "base": of_attempt["base"],
        "run": service["run"],
        "secrets": of_attempt["secrets"],
        "environment": None,
        "devices": _devices(_service_gpus(attempt), settings),
        "alone": True,
        "address": addresses[0],
        "port": port,
        "log": os.path.join(lease, f"{name}.log"),
        "variables": {
            protocol.HOST_VARIABLE: addresses[0],
            protocol.PORT_VARIABLE: str(port),
            protocol.DIR_VARIABLE: os.path.join(lease, name),
            protocol.HOSTS_VARIABLE: " ".join(addresses),
            protocol.RANK_VARIABLE: str(rank),
        },
    }
    fields.update({key: value for key, value in service.items() if key in _FROM_THE_SERVICE})
    fields.update({key: value for key, value in of_attempt.items() if key in _FROM_THE_ATTEMPT})
    order = cast("ServiceSetup", fields)
    order["names"] = late_names(cast("RunOrder", fields), settings["root"], settings["host"])
    if not rank:
        order["ready"] = service["ready"]
    if service["cpus"] and not service["nodes"] and settings.get("pins", True):
        order["cores"] = cores.Cores().pick(service["cpus"], taken=())
    return order


def fit_to_host(attempt: HeldAttempt, settings: AgentSetup) -> None:
    """Leave in the attempt's order only the command's share of this host."""
    order = attempt.order
    host_count = services.command_host_count(order)
    if "hostnames" in order:
        order["hostnames"] = order["hostnames"][:host_count]
    if "job_part" in order:
        order["job_part"]["hosts"] = order["job_part"]["hosts"][:host_count]
        order["job_part"]["gpus"] = order["job_part"]["gpus"][:host_count]

    if order.get("rank", 0) >= host_count:
        for key in _OF_THE_COMMAND:
            cast("dict[str, Any]", order).pop(key, None)
        return
    of_service = _service_gpus(attempt)
    others = [gpu for gpu in attempt.claim["gpus"] if gpu not in of_service]
    order["devices"] = _devices(others[: order["service"]["command_gpus"]], settings)
    if of_service:
        order["monitored_devices"] = _devices(attempt.claim["gpus"], settings)


def pin_beside(order: WorkerOrder, service_cores: list[int]) -> None:
    """Keep the command off the CPUs to which the service is pinned."""
    others = sorted(cores.allowed().difference(service_cores))
    if not service_cores or not others:
        return
    wanted = order["service"]["command_cpus"]
    order["cores"] = cores.Cores().pick(wanted, taken=service_cores) if wanted else others


def _service_gpus(attempt: HeldAttempt) -> list[str]:
    """They are the same for each run that an instance serves, since such a run has the host to itself."""
    if not services.serves_here(attempt.order):
        return []
    return attempt.claim["gpus"][: attempt.order["service"]["gpus"]]


def _devices(gpus: list[str], settings: AgentSetup) -> dict[str, str]:
    if not gpus:
        return {}
    return {**settings["gpu_settings"], settings["gpu_variable"]: ",".join(gpus)}
