"""The objects that we create in Kubernetes: Jobs whose pods wait to be entered, and Services that give them names."""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import yaml

from benchyard.model.plan import Container, digest
from benchyard.providers.base import JobRequest, Submission, SubmitRejectedError
from benchyard.providers.kubernetes.patch import merged
from benchyard.providers.kubernetes.settings import KubernetesSettings, KubernetesSite

Object = dict[str, Any]

CONTAINER = "main"
MANAGED_BY = "app.kubernetes.io/managed-by"
MANAGER = "benchyard"
# Labels of a Job, its pods and its Service.
LEASE = "benchyard/lease"
SUBMISSION = "benchyard/submission"
JOB = "benchyard/job"
KIND = "benchyard/kind"
CAMPAIGN = "benchyard/campaign"
ATTEMPT = "benchyard/attempt"
# Annotations of a Job: the nodes that it keeps off, those that it is pinned to, and its wall time in seconds.
AVOIDED = "benchyard/avoided-nodes"
PINNED = "benchyard/pinned-nodes"
WALLTIME = "benchyard/walltime"
# The exit code of a pod whose image has no `sleep`.
NO_SLEEP = 127
# Added to a pod's deadline, for its image to be pulled. `walltime.py` takes back what was not needed.
_START_ALLOWANCE_S = 3600
# Karpenter and the cluster autoscaler evict pods from nodes that look underused, unless they have these.
_NO_EVICTION = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# As process 1, a shell ignores TERM unless it has a trap, and `wait` reaps any orphan. With status 0, a deleted pod
# would count as a success. A run may kill the `sleep`, but an image without one must not make the loop spin.
_IDLE_SCRIPT = f"trap 'exit 143' TERM; while :; do sleep 3600 & wait $!; case $? in 12[67]) exit {NO_SLEEP}; esac; done"
# A pod is deleted only once its runs are over, so it needs little time to end.
_GRACE_S = 5
# For how long Kubernetes keeps a Job that has ended, so that a controller that is away can still learn why.
_KEPT_S = 600
_LONGEST_LABEL = 63  # Kubernetes's own limit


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


def document(site: KubernetesSite, submission: Submission) -> str:
    """All that a submission comes to, as YAML for people to read. Really, a Service is made only once its Job runs."""
    objects = jobs(site, submission)
    if submission.request.nodes > 1:
        objects += [service(job) for job in objects]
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
    template = merged({"metadata": metadata, "spec": _pod_spec(site, request, name)}, site.settings.patch, CONTAINER)
    metadata = _mapping(template, "metadata")
    annotations = _texts(metadata, "annotations")
    if request.walltime_s and "activeDeadlineSeconds" not in _mapping(site.settings.patch, "spec"):
        annotations[WALLTIME] = str(math.ceil(request.walltime_s))
    if request.hosts:
        annotations[PINNED] = " ".join(request.hosts)
    elif avoided:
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


def _pod_spec(site: KubernetesSite, request: JobRequest, job: str) -> Object:
    settings = site.settings
    volumes, mounts = _storage(request.container or Container())
    spec: Object = {"restartPolicy": "Never", "terminationGracePeriodSeconds": _GRACE_S, "enableServiceLinks": False}
    if not settings.service_account:
        spec["automountServiceAccountToken"] = False
    if request.walltime_s:
        # The Job's own deadline would count the wait for a node, and delete the pods that say what happened.
        spec["activeDeadlineSeconds"] = math.ceil(request.walltime_s) + _START_ALLOWANCE_S
    if request.nodes > 1:
        spec["subdomain"] = job
    optional = {
        "serviceAccountName": settings.service_account,
        "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
        "nodeSelector": settings.node_selector,
        "tolerations": settings.tolerations,
        "affinity": _affinity(settings, request, job),
    }
    return {**spec, **_without_empty(optional), "containers": [_container(site, request, mounts)], "volumes": volumes}


def _container(site: KubernetesSite, request: JobRequest, mounts: list[Object]) -> Object:
    settings = site.settings
    amounts = {}
    if request.cpus:
        amounts["cpu"] = str(request.cpus)
    if request.memory_bytes:
        amounts["memory"] = _quantity(request.memory_bytes)
    if request.gpus:
        amounts[settings.gpu_resource] = str(request.gpus)
    container = {
        "name": CONTAINER,
        "image": (request.container or Container()).image or settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": ["sh", "-c", _IDLE_SCRIPT],
        "envFrom": [{"secretRef": {"name": name}} for name in settings.secrets_from],
        "resources": {"requests": amounts, "limits": amounts} if amounts else None,
        "volumeMounts": mounts,
        "securityContext": {"privileged": True} if site.sudo else None,
    }
    return _without_empty(container)


def _storage(container: Container) -> tuple[list[Object], list[Object]]:
    """The pod's volumes, and our container's mounts."""
    shm = {"medium": "Memory"}
    if container.shm_bytes:
        shm["sizeLimit"] = _quantity(container.shm_bytes)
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
        mounts.append(
            _without_empty({"name": names[key], "mountPath": target, "subPath": within, "readOnly": read_only})
        )
    return volumes, mounts


def _affinity(settings: KubernetesSettings, request: JobRequest, job: str) -> Object:
    own_pods = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {JOB: job}}}
    prefer_own_pods = [{"weight": 100, "podAffinityTerm": own_pods}]
    placement = settings.placement if request.nodes > 1 else None
    if placement and request.hosts:
        placement = "separate"  # so that each of those nodes gets one pod
    affinity: Object = {}
    if nodes := request.hosts or settings.node:
        # Any one of the terms will do.
        terms = [{"matchFields": [_node_name("In", node)]} for node in nodes]
        affinity["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": terms}}
    if placement == "pack":
        affinity["podAffinity"] = {_PREFERRED: prefer_own_pods}
    kept_apart = []
    if placement == "separate":
        kept_apart.append(own_pods)
    if request.exclusive:
        not_own = [{"key": JOB, "operator": "NotIn", "values": [job]}]
        other_jobs = {"matchLabels": {MANAGED_BY: MANAGER}, "matchExpressions": not_own}
        kept_apart.append({**own_pods, "labelSelector": other_jobs})
    better_apart = prefer_own_pods if placement == "spread" else None
    affinity["podAntiAffinity"] = _without_empty({_REQUIRED: kept_apart, _PREFERRED: better_apart})
    return _without_empty(affinity)


def _keep_off(spec: Object, nodes: list[str]) -> None:
    """A node needs to match only one term, so each term rules these out, whether it is ours or from the `patch`."""
    selector = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {}).setdefault(_REQUIRED, {})
    for term in selector.setdefault("nodeSelectorTerms", [{}]):
        term["matchFields"] = [*term.get("matchFields", ()), *(_node_name("NotIn", node) for node in nodes)]


def _node_name(operator: str, node: str) -> Object:
    """Such a requirement may name only one node."""
    return {"key": "metadata.name", "operator": operator, "values": [node]}


def _mapping(within: Object, key: str) -> Object:
    found = within.get(key, {})
    if not isinstance(found, dict):
        raise SubmitRejectedError(f"`{key}` in the site's `patch` must be a mapping.")
    return found


def _texts(metadata: Object, key: str) -> dict[str, str]:
    """The cluster refuses the 5 or the true that a user leaves unquoted."""
    pairs = _mapping(metadata, key).items()
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in pairs}


def _without_empty(values: Mapping[str, Any]) -> Object:
    return {name: value for name, value in values.items() if value}


def _quantity(size_bytes: int) -> str:
    for unit, unit_bytes in (("Gi", 1 << 30), ("Mi", 1 << 20)):
        if size_bytes % unit_bytes == 0:
            return f"{size_bytes // unit_bytes}{unit}"
    return str(size_bytes)
