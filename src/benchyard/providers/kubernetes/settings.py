"""The keys of a Kubernetes site, and the tasks that pods cannot run."""

import dataclasses
import re
from typing import Annotated, Any

import msgspec

from benchyard.campaign import keys
from benchyard.campaign.field_types import Data, Fixed, ListOf, MapOf, one_of
from benchyard.campaign.site_keys import TEXT, Key, TaskOnSite
from benchyard.errors import InputError, shorten, unknown
from benchyard.model.site import SettingError, Site
from benchyard.providers.settings import LOST_AFTER, OPTIONS, POLL, START_WITHIN, OnDemandSettings
from benchyard.text.values import Value, spell

_PULL_POLICIES = ("Always", "IfNotPresent", "Never")
_PLACEMENTS = ("separate", "spread", "pack")


def _object_name(value: Value) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", spell(value)):
        advice = "Use lower-case letters, digits, - and dots."
        raise ValueError(f'"{shorten(spell(value))}" is not a name in Kubernetes. {advice}')
    return spell(value)


def _pull_policy(value: Value) -> str:
    for policy in _PULL_POLICIES:
        if policy.lower() == spell(value).lower():
            return policy
    raise ValueError(unknown("policy", spell(value), _PULL_POLICIES))


def _pod_patch(patch: dict[str, Any]) -> dict[str, Any]:
    if misplaced := patch.keys() - {"metadata", "spec"}:
        raise ValueError(f"a `patch` is part of a pod, so `{min(misplaced)}` belongs under `metadata` or `spec`.")
    return patch


_NAME = Fixed(_object_name)
# They are kubectl's, so every command needs them, also those that watch and delete Jobs.
_OPTIONS = dataclasses.replace(OPTIONS, stored_as="Target.flags")
_NAMESPACE = Key(
    _NAME, "For Kubernetes: the namespace. Default: that of kubectl's context.", stored_as="Target.namespace"
)
_CONTEXT = Key(
    Fixed(keys.account_name),
    "For Kubernetes: kubectl's context. Default: the current one.",
    stored_as="Target.cluster",
    chooses_hosts=True,
)
_PULL_POLICY = Key(Fixed(_pull_policy), "For Kubernetes: Always, IfNotPresent or Never.")
_PULL_SECRETS = Key(ListOf(_NAME), "For Kubernetes: Secrets with which to pull images.")
_SECRETS_FROM = Key(ListOf(_NAME), "For Kubernetes: Secrets whose keys become variables.")
_NODE_SELECTOR = Key(MapOf(TEXT, str), "For Kubernetes: labels that the nodes must have.", chooses_hosts=True)
_TOLERATIONS = Key(ListOf(Data()), "For Kubernetes: the pods' tolerations.")
_NODE = Key(ListOf(_NAME), "For Kubernetes: use only this node, or these.", chooses_hosts=True)
_PLACEMENT = Key(
    Fixed(one_of(*_PLACEMENTS).convert, {"enum": list(_PLACEMENTS)}),
    "For Kubernetes: a run's pods must be on separate nodes (default), should be, or should be on one.",
)
_GPU_RESOURCE = Key(TEXT, "For Kubernetes: the resource that `gpus` asks for. Default: nvidia.com/gpu.")
_PATCH = Key(Data(), "For Kubernetes: `metadata` and `spec` to merge into each pod.", convert=_pod_patch)


class KubernetesSettings(OnDemandSettings, frozen=True):
    """The keys of a Kubernetes site. Those of every scheduler are repeated where their default differs."""

    default_root = "/benchyard"

    lost_after: Annotated[float, LOST_AFTER] = 60.0
    options: Annotated[tuple[str, ...], _OPTIONS] = ()
    poll: Annotated[float, POLL] = 10.0
    start_within: Annotated[float, START_WITHIN] = 600.0
    namespace: Annotated[str | None, _NAMESPACE] = None
    context: Annotated[str | None, _CONTEXT] = None
    image_pull_policy: Annotated[str | None, _PULL_POLICY] = None
    pull_secrets: Annotated[tuple[str, ...], _PULL_SECRETS] = ()
    secrets_from: Annotated[tuple[str, ...], _SECRETS_FROM] = ()
    service_account: Annotated[str | None, Key(_NAME, "For Kubernetes: the pods' service account.")] = None
    node_selector: Annotated[dict[str, str], _NODE_SELECTOR] = msgspec.field(default_factory=dict)
    tolerations: Annotated[list[dict[str, Any]], _TOLERATIONS] = msgspec.field(default_factory=list)
    node: Annotated[tuple[str, ...], _NODE] = ()
    placement: Annotated[str, _PLACEMENT] = "separate"
    gpu_resource: Annotated[str, _GPU_RESOURCE] = "nvidia.com/gpu"
    patch: Annotated[dict[str, Any], _PATCH] = msgspec.field(default_factory=dict)

    def check(self, site: Site) -> None:
        super().check(site)
        if site.root is not None and not site.root.startswith("/"):
            raise SettingError("root", "`root` is a folder in the pods, so it must begin with /.")

    def check_task(self, site: Site, task: TaskOnSite) -> None:
        container = task.order.get("container", {})
        on_site = f'on the site "{site.label}"'
        if "build" in container:
            advice = "Push the image to a registry, and name it as `image`."
            raise InputError(f"an image cannot be built {on_site}. {advice}", task.key_places["container"])
        if not container and not self.image:
            advice = "Add `container: {image: NAME}`, or give the site one."
            raise InputError(f"a run {on_site} needs an image. {advice}", task.place)
        for source, *_ in container.get("mounts", ()):
            if not source.startswith(("/", "pvc/")):
                advice = "Write pvc/NAME for a claim, or an absolute path of the nodes; files from here are `inputs`."
                raise InputError(f"{source} cannot be mounted {on_site}. {advice}", task.key_places["container"])
        launch = task.order.get("launch")
        if task.resources.nodes - task.resources.service_nodes != 1 and (launch == "mpi" or isinstance(launch, dict)):
            advice = "Use `launch: per-rank`."
            raise InputError(f"mpirun cannot reach other pods {on_site}. {advice}", task.key_places["launch"])
        super().check_task(site, task)


KubernetesSite = Site[KubernetesSettings]
