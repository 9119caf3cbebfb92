"""The objects that we create in Kubernetes: Jobs whose pods only hold still, and Services that give them names."""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec
import yaml

from benchyard.model.plan import Container, digest
from benchyard.providers.base import JobRequest, Submission, SubmitRejectedError
from benchyard.providers.kubernetes.settings import KubernetesSettings, KubernetesSite

Object = dict[str, Any]

CONTAINER = "main"
MANAGED_BY = "app.kubernetes.io/managed-by"
MANAGER = "benchyard"
LEASE, SUBMISSION, JOB, KIND, CAMPAIGN, ATTEMPT = (
    f"benchyard/{name}" for name in ("lease", "submission", "job", "kind", "campaign", "attempt")
)
# Annotations of a Job: the nodes that it keeps off, and its wall time in seconds.
AVOIDED = "benchyard/avoided-nodes"
WALLTIME = "benchyard/walltime"
NO_SLEEP = 127
# Added to a pod's deadline, for its image to be pulled. `kube_walltime` takes back what was not needed.
_START_ALLOWANCE_S = 3600
# Karpenter and the cluster autoscaler evict pods from nodes that look underused, unless they have these.
_NO_EVICTION = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
_REQUIRED, _PREFERRED = (f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred"))
# As process 1, a shell ignores TERM unless it has a trap, and `wait` reaps any orphan. With status 0, a deleted pod
# would count as a success. A run may kill the `sleep`, but an image without one must not make the loop spin.
_HOLD = f"trap 'exit 143' TERM; while :; do sleep 3600 & wait $!; case $? in 12[67]) exit {NO_SLEEP}; esac; done"
_GRACE_S = 5
_KEPT_S = 600
_LONGEST_LABEL = 63


def label(text: str) -> str:
    """A valid label value, which differs for different texts."""
    valid = re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("_.-")
    if valid == text and len(text) <= _LONGEST_LABEL:
        return text
    mark = digest(text.encode(errors="backslashreplace"))[:8]
    return f"{valid[: _LONGEST_LABEL - len(mark) - 1]}-{mark}".lstrip("-")


def lease_of(name: str) -> str:
    """Of a submission's name, or of the prefix of a lease's names."""
    return label(re.sub(r"-([0-9a-f]{6})?$", "", name.removeprefix("benchyard-")))


def kind_of(request: JobRequest) -> str:
    """The same for requests that differ only in their wall time.

    It has fields by name, and none that is at its default, so that a new field leaves the labels of live Jobs alone.
    """
    default = JobRequest()
    asked = {name: value for name, value in vars(request).items() if value != getattr(default, name)}
    asked.pop("walltime_s", None)
    return digest(msgspec.json.encode(asked, order="sorted"))


def jobs(site: KubernetesSite, submission: Submission, avoided: Collection[str] = ()) -> list[Object]:
    """Their pods keep off the `avoided` nodes."""
    return [_job(site, submission, f"{submission.name}-{n}", sorted(avoided)) for n in range(1, submission.count + 1)]


def pod(job: Object) -> Object:
    """One such as the Job would make."""
    template = job["spec"]["template"]
    metadata = {**template["metadata"], "name": job["metadata"]["name"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def service(job: Object) -> Object:
    """It goes when the Job does, provided that `job` has come from the cluster and so has a uid."""
    about = job["metadata"]
    metadata = {"name": about["name"], "labels": about["labels"]}
    if "uid" in about:
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": about["name"], "uid": about["uid"]}
        metadata["ownerReferences"] = [owner]
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {JOB: about["name"]}}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def as_yaml(objects: Iterable[Object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # kubectl takes y for a boolean and 12e3 for a number, which PyYAML would leave bare.
        doubtful = re.fullmatch(r"[yYnN]|[-+.0-9][-+._0-9a-fA-FoOxX]*", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if doubtful else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _job(site: KubernetesSite, submission: Submission, name: str, avoided: list[str]) -> Object:
    request = submission.request
    ours = {
        MANAGED_BY: MANAGER,
        LEASE: lease_of(submission.name),
        SUBMISSION: submission.name,
        JOB: name,
        KIND: kind_of(request),
    }
    annotations = {CAMPAIGN: submission.campaign, **_NO_EVICTION}
    metadata = {"labels": {CAMPAIGN: label(submission.campaign)}, "annotations": annotations}
    template = _merged({"metadata": metadata, "spec": _pod(site, request, name)}, site.settings.patch)
    metadata = _mapping(template, "metadata")
    annotations = _texts(metadata, "annotations")
    if request.walltime_s and "activeDeadlineSeconds" not in _mapping(site.settings.patch, "spec"):
        annotations[WALLTIME] = str(math.ceil(request.walltime_s))
    if avoided:
        annotations[AVOIDED] = " ".join(avoided)
        _keep_off(template["spec"], avoided)
    shared = {"labels": _texts(metadata, "labels") | ours, "annotations": annotations}
    # A disrupted pod is gone within a second, and only this rule leaves word in the Job that nobody just deleted it.
    disrupted = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    spec = {
        "completionMode": "Indexed",
        "completions": request.nodes,
        "parallelism": request.nodes,
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [disrupted]},
        "ttlSecondsAfterFinished": _KEPT_S,
        "template": {**template, "metadata": metadata | shared},
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name, **shared}, "spec": spec}


def _pod(site: KubernetesSite, request: JobRequest, job: str) -> Object:
    container = request.container or Container()
    volumes, mounts = _storage(container)
    amounts = _given(
        {
            "cpu": request.cpus and str(request.cpus),
            "memory": request.memory_bytes and _quantity(request.memory_bytes),
            site.settings.gpu_resource: request.gpus and str(request.gpus),
        }
    )
    ours = {
        "name": CONTAINER,
        "image": container.image or site.settings.image,
        "imagePullPolicy": site.settings.image_pull_policy,
        "command": ["sh", "-c", _HOLD],
        "envFrom": [{"secretRef": {"name": name}} for name in site.settings.secrets_from],
        "resources": amounts and {"requests": amounts, "limits": amounts},
        "volumeMounts": mounts,
        "securityContext": site.sudo and {"privileged": True},
    }
    optional = {
        # The Job's own deadline would count the wait for a node, and delete the pods that say what happened.
        "activeDeadlineSeconds": request.walltime_s and math.ceil(request.walltime_s) + _START_ALLOWANCE_S,
        "subdomain": request.nodes > 1 and job,
        "serviceAccountName": site.settings.service_account,
        "imagePullSecrets": [{"name": name} for name in site.settings.pull_secrets],
        "nodeSelector": site.settings.node_selector,
        "tolerations": site.settings.tolerations,
        "affinity": _affinity(site, request, job),
    }
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": _GRACE_S,
        "enableServiceLinks": False,
        **({} if site.settings.service_account else {"automountServiceAccountToken": False}),
        **_given(optional),
        "containers": [_given(ours)],
        "volumes": volumes,
    }


def _storage(container: Container) -> tuple[list[Object], list[Object]]:
    shm = _given({"medium": "Memory", "sizeLimit": container.shm_bytes and _quantity(container.shm_bytes)})
    taken = {target.rstrip("/") for _, target, _ in container.mounts}
    volumes: list[Object] = []
    mounts: list[Object] = []
    for name, target, settings in (("benchyard", KubernetesSettings.default_root, {}), ("shm", "/dev/shm", shm)):
        if target not in taken:
            volumes.append({"name": name, "emptyDir": settings})
            mounts.append({"name": name, "mountPath": target})
    # A pod that lists one claim as two volumes never starts.
    names: dict[str, str] = {}
    for source, target, read_only in container.mounts:
        if claim := re.fullmatch(r"pvc/([^/]+)/*(.*)", source):
            key = claim[1]
            within = claim[2]
            volume = {"persistentVolumeClaim": {"claimName": claim[1]}}
        elif source.startswith("/"):
            key = source
            within = ""
            volume = {"hostPath": {"path": source}}
        else:
            raise SubmitRejectedError(
                f'a pod cannot mount "{source}". Give pvc/NAME, or an absolute path on the nodes.'
            )
        if key not in names:
            names[key] = f"mount-{len(names) + 1}"
            volumes.append({"name": names[key], **volume})
        mounts.append(_given({"name": names[key], "mountPath": target, "subPath": within, "readOnly": read_only}))
    return volumes, mounts


def _affinity(site: KubernetesSite, request: JobRequest, job: str) -> Object:
    own = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {JOB: job}}}
    not_own = [{"key": JOB, "operator": "NotIn", "values": [job]}]
    others = {**own, "labelSelector": {"matchLabels": {MANAGED_BY: MANAGER}, "matchExpressions": not_own}}
    wish = [{"weight": 100, "podAffinityTerm": own}]
    placement = site.settings.placement if request.nodes > 1 else None
    # Any one of the terms will do.
    nodes = [{"matchFields": [_node_name("In", node)]} for node in site.settings.node]
    kept_apart = []
    if placement == "separate":
        kept_apart.append(own)
    if request.exclusive:
        kept_apart.append(others)
    return _given(
        {
            "nodeAffinity": nodes and {_REQUIRED: {"nodeSelectorTerms": nodes}},
            "podAffinity": placement == "pack" and {_PREFERRED: wish},
            "podAntiAffinity": _given({_REQUIRED: kept_apart, _PREFERRED: placement == "spread" and wish}),
        }
    )


def _keep_off(spec: Object, nodes: list[str]) -> None:
    """A node needs to match only one term, so each term rules these out, whether it is ours or from the `patch`."""
    selector = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(_REQUIRED, {})
    for term in selector.setdefault("nodeSelectorTerms", [{}]):
        term["matchFields"] = [*term.get("matchFields", ()), *(_node_name("NotIn", node) for node in nodes)]


def _node_name(operator: str, node: str) -> Object:
    """Such a requirement may name only one node."""
    return {"key": "metadata.name", "operator": operator, "values": [node]}


def _merged(base: Any, patch: Any, key: str = "") -> Any:
    if isinstance(patch, dict):
        known = base if isinstance(base, dict) else {}
        changed = {name: _merged(known.get(name), value, name) for name, value in patch.items()}
        return {name: value for name, value in (known | changed).items() if value is not None}
    if not isinstance(patch, list):
        return patch
    items = list(base) if isinstance(base, list) else []
    places = {item["name"]: n for n, item in enumerate(items) if isinstance(item, dict) and "name" in item}
    names = [str(item.get("name") or "") if isinstance(item, dict) else None for item in patch]
    if key == "containers" and names.count("") == 1:
        names[names.index("")] = CONTAINER
    for name, item in zip(names, patch, strict=True):
        if name in places:
            items[places[name]] = _merged(items[places[name]], {**item, "name": name})
        else:
            items.append(_merged(None, item))
    return items


def _mapping(within: Object, key: str) -> Object:
    found = within.get(key, {})
    if not isinstance(found, dict):
        raise SubmitRejectedError(f"`{key}` in the site's `patch` must be a mapping.")
    return found


def _texts(metadata: Object, key: str) -> dict[str, str]:
    """The cluster refuses the 5 or the true that a user leaves unquoted."""
    pairs = _mapping(metadata, key).items()
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in pairs}


def _given(values: Mapping[str, Any]) -> Object:
    return {name: value for name, value in values.items() if value}


def _quantity(size_bytes: int) -> str:
    units = ((f"{size_bytes >> n}{unit}", size_bytes % (1 << n)) for n, unit in ((30, "Gi"), (20, "Mi")))
    return next((text for text, rest in units if not rest), str(size_bytes))


ROOT = "/benchyard"  # TEMPORARY
