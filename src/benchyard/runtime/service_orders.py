"""The `service` of a `run` order."""

from collections.abc import Mapping
from typing import Any, cast

from benchyard.agent.protocol.orders import ReadySettings, RunOrder, ServiceOrder
from benchyard.campaign import services
from benchyard.model.plan import ServiceSettings
from benchyard.text.placeholders import late


def service_order(
    order: RunOrder, settings: Mapping[str, Any], planned: ServiceSettings, instance: str
) -> ServiceOrder:
    """All but its container. `order` is complete otherwise, and `settings` are those that it was made from."""
    given = settings["service"]
    of_service = given.get("resources", {})
    of_command = settings.get("resources", {})
    service: ServiceOrder = {
        "instance": instance,
        "for_one_run": planned.restart == "run",
        "run": given["run"],
        "ready": cast(ReadySettings, {**given.get("ready", {}), "timeout": services.ready_timeout_s(given)}),
        "nodes": of_service.get("nodes", 0),
        "cpus": of_service.get("cpus", 0),
        "gpus": of_service.get("gpus", 0),
        "command_cpus": of_command.get("cpus", 0),
        "command_gpus": of_command.get("gpus", 0),
        "env": given.get("env", {}),
    }
    if "shell" in given:
        service["shell"] = given["shell"]
    if "workdir" in given:
        service["workdir"] = given["workdir"]

    if "prepare" in order and any(key in given for key in services.PREPARATION_KEYS):
        # It shares the run's, which may have changed the variables that it was given.
        service["prepare"] = order["prepare"]
        prepared = order["prepare"]["env"]
        service["env"] = {name: value for name, value in service["env"].items() if prepared.get(name) != value}
    trees = {name: tree for name, tree in order.get("trees", {}).items() if name in planned.revisions}
    if trees:
        service["trees"] = trees
        service["env"] = {"GIT_CEILING_DIRECTORIES": late(f"{min(trees)}.dir") + "/..", **service["env"]}
    return service
