"""Which of a cluster's nodes a site's pods may get, and whether each works."""

from collections.abc import Iterable

from benchyard.model.host_states import HostState
from benchyard.providers.kubernetes import objects
from benchyard.providers.kubernetes.manifests import Object
from benchyard.providers.kubernetes.objects import ListedJob
from benchyard.providers.kubernetes.settings import KubernetesSettings

# Kubernetes sets such taints itself, for a node's condition. Any other keeps a node for other work.
_CONDITION_TAINT = "node.kubernetes.io/"
_CONDITION_WORDS = {"unschedulable": "cordoned", "not-ready": "not ready", "unreachable": "not responding"}


def node_states(nodes: Iterable[Object], settings: KubernetesSettings, busy: set[str]) -> dict[str, HostState]:
    """`nodes` are those that have the labels of the site's `node_selector`."""
    states = {}
    for node in nodes:
        name = objects.name(node)
        if settings.node and name not in settings.node:
            continue
        taints = _untolerated_taints(node, settings.tolerations)
        if all(key.startswith(_CONDITION_TAINT) for key in taints):
            states[name] = HostState(_problem(node, taints), is_busy=name in busy)
    return states


def busy_nodes(jobs: Iterable[ListedJob]) -> set[str]:
    """Those on which a pinned pod of ours has found no room. We may not look at the pods of others."""
    busy = set()
    for job in jobs:
        if not job.is_deleted and any(objects.condition(pod, "PodScheduled", "False") for pod in job.pods):
            busy |= job.pinned_nodes - set(job.nodes)
    return busy


def _problem(node: Object, taints: list[str]) -> str | None:
    if taints:
        condition = taints[0].removeprefix(_CONDITION_TAINT)
        return _CONDITION_WORDS.get(condition, f"tainted with {taints[0]}")
    # The taint follows a moment after the condition.
    return None if objects.condition(node, "Ready", "True") else "not ready"


def _untolerated_taints(node: Object, tolerations: list[Object]) -> list[str]:
    """Their keys."""
    taints = [taint for taint in node["spec"].get("taints", ()) if taint["effect"] != "PreferNoSchedule"]
    if node["spec"].get("unschedulable"):
        taints.append({"key": f"{_CONDITION_TAINT}unschedulable", "effect": "NoSchedule"})
    return [taint["key"] for taint in taints if not any(_tolerates(toleration, taint) for toleration in tolerations)]


def _tolerates(toleration: Object, taint: Object) -> bool:
    """A toleration with no key or no effect matches any."""
    if any(toleration.get(field) and toleration[field] != taint[field] for field in ("key", "effect")):
        return False
    return bool(toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
