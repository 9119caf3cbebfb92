"""A task's `service`: what it takes over from the task, and what it adds to the task's runs.

Its keys are in `keys.SERVICE`.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import msgspec

from benchyard.agent.protocol.services import VARIABLES
from benchyard.campaign.field_types import Leaf, placeholders
from benchyard.errors import InputError, Place
from benchyard.model.plan import ServiceSettings, digest
from benchyard.text.expressions import Expression
from benchyard.text.units import counted

# Servers that load a large model take minutes.
READY_TIMEOUT_S = 600.0
# These prepare the task's container or host, so a service that has a container of its own does without them.
PREPARATION_KEYS = ("host_setup", "modules", "activate", "venv")


def complete(tree: dict[str, Any], reads: Callable[[Expression], set[str]], place: Place) -> None:
    """Add to the task's unexpanded `service` what it takes over from the task.

    From then on it stands alone: it has all on which an instance depends, and so tells which runs can share one.
    """

    def differs_by_run(setting: Any) -> bool:
        names = {name for placeholder in placeholders(setting) for name in reads(placeholder)}
        return any(name.startswith("run.") or name == "host.rank" for name in names)

    own = tree["service"]
    service: dict[str, Any] = dict(own) if isinstance(own, dict) else {"run": own}
    if "run" not in service:
        raise InputError("the service has no `run`. Add the command that starts it.", place)
    for name in VARIABLES:
        if name in service.get("env", {}) or name in tree.get("env", {}):
            raise InputError(f"benchyard sets {name} for a task that has a service. Remove it from `env`.", place)

    inherited = ["shell", "secrets", "workdir"]
    if "container" not in service:
        inherited += ["container", *PREPARATION_KEYS]
    for key in inherited:
        if key in tree and not differs_by_run(tree[key]):
            service.setdefault(key, tree[key])

    # A server may read any variable. One that differs between points would cost a start for each value, so it is
    # held back if it is plainly meant for the command.
    only_for_command = _words(tree.get("run")) - _words(service)
    env = {}
    for name, leaf in tree.get("env", {}).items():
        if not differs_by_run(leaf):
            if name not in only_for_command or not leaf.template.placeholders:
                env[name] = leaf
        elif name not in service.get("env", {}) and re.search(rf"\$\{{?{name}\b", "\n".join(_texts(service["run"]))):
            advice = "Give the service a value of its own, in its `env`."
            raise InputError(f"${name} differs from run to run, but the service serves several. {advice}", place)
    if env:
        service["env"] = {**env, **service.get("env", {})}

    for key, setting in service.items():
        if differs_by_run(setting):
            advice = "Use $SERVICE_DIR for a folder, and $SERVICE_PORT for a port."
            problem = f"the service serves several runs, so its `{key}` cannot use a name such as run.dir or run.seed."
            raise InputError(f"{problem} {advice}", next(placeholders(setting)).place)
    tree["service"] = service


def _words(setting: Any) -> set[str]:
    return {word for text in _texts(setting) for word in re.findall(r"\w+", text)}


def _texts(setting: Any) -> Iterator[str]:
    if isinstance(setting, Leaf):
        yield setting.node.text
    elif isinstance(setting, dict):
        yield from _texts(list(setting.values()))
    elif isinstance(setting, list):
        for branch in setting:
            yield from _texts(branch)


def identity(service: Mapping[str, Any]) -> dict[str, Any]:
    """What a result depends on of an expanded service. Like `timeout`, the time that it may take to start does not."""
    ready = {key: value for key, value in service.get("ready", {}).items() if key != "timeout"}
    return {"restart": "round", **service, "ready": ready}


def ready_timeout_s(service: Mapping[str, Any]) -> float:
    return float(service.get("ready", {}).get("timeout", READY_TIMEOUT_S))


def service_settings(service: Mapping[str, Any], names_read: Collection[str], place: Place) -> ServiceSettings:
    """From an expanded service, and the names that its placeholders read."""
    if not service["run"]:
        raise InputError("the service has no command for this point. Give it a `run`.", place)
    container = service.get("container")
    if container is not None and ("image" in container) == ("build" in container):
        raise InputError("the service's container needs either `image` or `build`.", place)
    folders = [name.rpartition(".")[0] for name in names_read if name.endswith((".dir", ".dirs"))]
    return ServiceSettings(
        digest(msgspec.json.encode(identity(service), order="sorted")),
        service.get("restart", "round"),
        needs=tuple(sorted({name.removeprefix("needs.") for name in folders if name.startswith("needs.")})),
        revisions=tuple(sorted(name for name in folders if not name.startswith("needs."))),
        engine=None if container is None else tuple(container.get("engine", ())),
    )


def add_resources(resources: dict[str, Any], service: Mapping[str, Any], is_pinned: bool, place: Place) -> None:
    """Make the fields of a run's `Resources` cover its service too.

    All of a run's hosts are alike. So each must have room for both, or with `nodes` for either. The hosts to
    which a run is pinned include the service's.
    """
    asked = service.get("resources", {})
    own_hosts = asked.get("nodes", 0)
    resources["has_service"] = True
    resources["service_nodes"] = own_hosts
    resources.setdefault("exclusive", True)
    if is_pinned:
        if resources["nodes"] <= own_hosts:
            problem = f"the run is pinned to {counted(resources['nodes'], 'host')}, and its service needs {own_hosts}"
            raise InputError(f"{problem} besides the command's. Add the service's hosts, after the others.", place)
    elif resources.get("nodes", 1):
        resources["nodes"] = resources.get("nodes", 1) + own_hosts

    if asked.get("cpus") and not own_hosts:
        resources.setdefault("cpus", 1)  # so that the command has a CPU on which the service is not
    for field, key in (("cpus", "cpus"), ("gpus", "gpus"), ("memory_bytes", "memory")):
        amounts = [resources.get(field, 0), asked.get(key, 0)]
        resources[field] = max(amounts) if own_hosts else sum(amounts)
