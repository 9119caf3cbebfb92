"""Why a Kubernetes Job has not started, or has ended, going by one look at it."""

import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from benchyard.providers.base import Verdict
from benchyard.providers.kubernetes.manifests import CONTAINER, NO_SLEEP, Object
from benchyard.providers.kubernetes.objects import (
    ListedJob,
    condition,
    event_time,
    is_deleted,
    name,
    state,
    statuses,
    words,
)

RESTRICTED_PODS = "docs/sites/kubernetes.md has a `patch` for the restricted level"

_CREATING = ("ContainerCreating", "PodInitializing")
_EVICTED = ("Evicted", "Terminated", "Shutdown")
_NO_IMAGE = r"code = NotFound|: not found|manifest unknown|name unknown|repository does not exist"
_NO_PROGRAM = r"executable file .*not found"
# Kubernetes itself puts these two in a new namespace, a moment late.
_NO_OBJECT = r'(persistentvolumeclaim|configmap|secret) "(?!kube-root-ca\.crt")[^"]+" not found'
_BAD_CONFIGURATION = rf"{_NO_OBJECT}|couldn't find key|runAsNonRoot|non-root policy"
_PASSING = r'serviceaccount "default" not found|status unknown for quota|failed to sync \w+ cache'
# The kubelet's words for a pod above a limit of its own. A node that is itself short of room has others.
_OVER_STORAGE_LIMIT = r"Usage of EmptyDir|ephemeral local storage usage exceeds|exceeded its local ephemeral storage"
# By Kubernetes's reason: the verdict, and what to say that the pod did.
_DISRUPTIONS: dict[str, tuple[Verdict, str]] = {
    "PreemptionByScheduler": ("preempted", "was preempted"),
    "Preempted": ("preempted", "was preempted"),
    "DeletionByPodGC": ("node", "lost its node"),
    "NodeLost": ("node", "lost its node"),
    "NodeNotReady": ("node", "lost its node"),
}
# The events in which the cluster autoscaler and Karpenter say that a node is on its way, or that none is.
_SCALE_UP = ("TriggeredScaleUp", "Nominated")
_NO_SCALE_UP = "NotTriggerScaleUp"
# How long such an event is believed. The cluster autoscaler itself gives up on a node after 15 minutes.
_SCALE_UP_S = 20 * 60


class ObstacleKind(enum.Enum):
    """Whose fault an obstacle is, and whether it may pass."""

    BROKEN = enum.auto()  # the request is wrong, on any node
    IMAGE = enum.auto()  # the image cannot be used on this node, and probably on none
    FAILED = enum.auto()  # the pod did not start on this node, and Kubernetes does not try it again
    FAILING = enum.auto()  # Kubernetes keeps trying, so it may heal
    ROOM = enum.auto()  # no node fits, or a quota is used up
    SCALING = enum.auto()  # an autoscaler is adding a node for the pod
    NONE = enum.auto()  # the ordinary course of things


@dataclass(frozen=True)
class Obstacle:
    """One thing that keeps a Job from running."""

    kind: ObstacleKind
    reason: str
    node: str | None = None  # on which it arose, if the pod has one


class JobEnding(NamedTuple):
    """How a Job has ended."""

    verdict: Verdict
    reason: str


def start_failures(listed: ListedJob) -> list[Obstacle]:
    """Of the pods that have ended before our container ran."""
    return [failure for failure in map(_start_failure, listed.pods) if failure]


def _start_failure(pod: Object) -> Obstacle | None:
    node = pod["spec"].get("nodeName")
    reason = pod["status"].get("reason")
    for status in statuses(pod):
        terminated = status.get("state", {}).get("terminated", {})
        if terminated.get("reason") in ("StartError", "ContainerCannotRun"):
            kind = ObstacleKind.IMAGE if re.search(_NO_PROGRAM, words(terminated)) else ObstacleKind.FAILED
            return Obstacle(kind, words(terminated), node)
        if status["name"] == CONTAINER and terminated.get("exitCode") == NO_SLEEP:
            return Obstacle(ObstacleKind.BROKEN, "the image has no `sleep`", node)
    if pod["status"].get("phase") != "Failed" or is_deleted(pod):
        return None
    if disrupted := _disruption(pod):
        is_rejected_by_node = reason and reason not in (*_EVICTED, *_DISRUPTIONS, "DeadlineExceeded")
        return Obstacle(ObstacleKind.FAILED, disrupted.reason, node) if is_rejected_by_node else None
    for status in pod["status"].get("initContainerStatuses", ()):
        code = status.get("state", {}).get("terminated", {}).get("exitCode")
        # Above 128, it was ended from outside.
        if code and code < 128:
            problem = f"the init container {status['name']} ended with exit code {code}"
            return Obstacle(ObstacleKind.FAILED, problem, node)
    return None


def ending(listed: ListedJob, events: list[Object], has_run: bool) -> JobEnding | None:
    """Once one pod has failed, Kubernetes deletes the others, so a deletion is the last thing to blame."""
    assert listed.job
    if listed.suspended:
        return JobEnding("preempted", "the Job was suspended") if has_run else None
    if found := disruption(listed) or _exit(listed):
        return found
    failure = condition(listed.job, "Failed") or condition(listed.job, "FailureTarget")
    if failure.get("reason") == "DeadlineExceeded":
        return JobEnding("timeout", words(failure))
    if failure.get("reason") == "PodFailurePolicy":
        return _past_disruption(events) or JobEnding("preempted", f"a pod was evicted: {failure.get('message', '')}")
    deleted = [name(pod) for pod in listed.pods if is_deleted(pod)]
    # Those that were deleted by a suspension, now lifted, are replaced.
    is_resumed = bool(condition(listed.job, "Suspended", "False"))
    has_lost_a_pod = failure or (deleted and not is_resumed) or (has_run and not listed.runs)
    if not has_lost_a_pod:
        return JobEnding("done", "") if condition(listed.job, "Complete") else None
    if len(deleted) == 1 and not failure:
        return JobEnding("preempted", f"pod {deleted[0]} was deleted")
    return JobEnding("preempted", "a pod was deleted")


def _exit(listed: ListedJob) -> JobEnding | None:
    """That of the first pod that has ended by itself."""
    for pod in listed.pods:
        if is_deleted(pod):
            continue
        if terminated := state(pod).get("terminated"):
            code = terminated["exitCode"]
            return JobEnding("done" if code == 0 else "failed", f"pod {name(pod)} ended with exit code {code}")
        if pod["status"].get("phase") == "Failed":
            return JobEnding("failed", f"pod {name(pod)} has failed")
    return None


def _past_disruption(events: list[Object]) -> JobEnding | None:
    """The last that events tell of, for when the pod is gone."""
    for event in reversed(events):
        if event.get("reason") in _DISRUPTIONS:
            verdict, what = _DISRUPTIONS[event["reason"]]
            return JobEnding(verdict, f"pod {event['involvedObject']['name']} {what}: {event.get('message', '')}")
    return None


def disruption(listed: ListedJob) -> JobEnding | None:
    """What the cluster has done to the first pod that it has evicted, lost or killed."""
    for pod in listed.pods:
        if found := _disruption(pod):
            return found
    return None


def _disruption(pod: Object) -> JobEnding | None:
    status = pod["status"]
    subject = f"pod {name(pod)}"
    node = pod["spec"].get("nodeName")
    reason = status.get("reason")
    message = status.get("message", "")
    if reason == "DeadlineExceeded":
        return JobEnding("timeout", words(status))
    if reason == "Evicted" and re.search(_OVER_STORAGE_LIMIT, message):
        return JobEnding("disk", f"{subject} was evicted: {message.strip()}")
    # The node's controller changes only this condition, and gives no reason. A kubelet always gives one.
    unready = condition(pod, "Ready", "False")
    if unready and unready.get("reason") in (None, "NodeNotReady") and condition(pod, "ContainersReady"):
        return JobEnding("node", f"{subject} lost its node: {node} is not ready")
    if target := condition(pod, "DisruptionTarget"):
        verdict, what = _DISRUPTIONS.get(target.get("reason", ""), ("preempted", "was evicted"))
        return JobEnding(verdict, f"{subject} {what}: {target.get('message') or message}")
    if reason and (status.get("phase") == "Failed" or reason == "NodeLost"):
        what = "was evicted" if reason in _EVICTED else f"was rejected by {node}"
        verdict, what = _DISRUPTIONS.get(reason, ("preempted", what))
        return JobEnding(verdict, f"{subject} {what}: {message.strip() or reason}")
    if state(pod).get("terminated", {}).get("reason") == "OOMKilled" and not is_deleted(pod):
        return JobEnding("oom", f"{subject} was OOMKilled")
    return None


def obstacles(listed: ListedJob, events: list[Object], now: float) -> Iterator[Obstacle]:
    """Of a Job that has neither started nor ended."""
    if listed.suspended:
        yield Obstacle(ObstacleKind.NONE, "the Job is suspended")
        return
    refusals = [event.get("message", "") for event in events if event.get("reason") == "FailedCreate"]
    if refusals and len(listed.pods) < listed.size:
        yield _refusal(refusals[-1])
    for pod in listed.pods:
        own = [event for event in events if event["involvedObject"]["name"] == name(pod)]
        if unplaced := condition(pod, "PodScheduled", "False"):
            yield _unplaced(pod, unplaced, own, now)
        for status in statuses(pod):
            if waiting := status.get("state", {}).get("waiting"):
                yield _delay(waiting, own, pod["spec"].get("nodeName"))


def _refusal(message: str) -> Obstacle:
    message = message.removeprefix("(combined from similar events): ").removeprefix("Error creating: ")
    if "exceeded quota" in message:
        # Without the pod's name, which is new at each try.
        return Obstacle(ObstacleKind.ROOM, message[message.index("exceeded quota") :])
    if 'violates PodSecurity "restricted' in message:
        return Obstacle(ObstacleKind.BROKEN, f"{message}. {RESTRICTED_PODS}")
    final = re.search(r"is forbidden|is invalid|denied (the )?request", message) and not re.search(_PASSING, message)
    return Obstacle(ObstacleKind.BROKEN if final else ObstacleKind.FAILING, message)


def _unplaced(pod: Object, unplaced: Object, events: list[Object], now: float) -> Obstacle:
    message = unplaced.get("message") or unplaced.get("reason", "")
    # The scheduler's account of whom it could not preempt is long, and changes nothing.
    message = re.sub(r"\s*(no new claims to deallocate, )?preemption: .*", "", message)
    if re.search(_NO_OBJECT, message):
        return Obstacle(ObstacleKind.BROKEN, message)
    if unplaced.get("reason") != "Unschedulable" or "nominatedNodeName" in pod["status"]:
        return Obstacle(ObstacleKind.NONE, message)
    answers = [event for event in events if event.get("reason") in (*_SCALE_UP, _NO_SCALE_UP)]
    if answers and answers[-1]["reason"] in _SCALE_UP and now - event_time(answers[-1]) < _SCALE_UP_S:
        return Obstacle(ObstacleKind.SCALING, f"a node is being added: {answers[-1].get('message', '')}")
    return Obstacle(ObstacleKind.ROOM, message)


def _delay(waiting: Object, events: list[Object], node: str | None) -> Obstacle:
    reason = waiting.get("reason", "")
    text = words(waiting)
    if reason in _CREATING:
        if not events or events[-1].get("type") != "Warning":
            return Obstacle(ObstacleKind.NONE, events[-1].get("message", text) if events else text, node)
        text = words(events[-1])
        return Obstacle(ObstacleKind.BROKEN if re.search(_NO_OBJECT, text) else ObstacleKind.FAILING, text, node)
    # In older versions, a pod that backs off does not say from what.
    if reason == "ImagePullBackOff" and "ErrImagePull" not in text:
        pulls = [event["message"] for event in events if event.get("message", "").startswith("Failed to pull")]
        text = f"{reason}: {pulls[-1]}" if pulls else text
    if reason == "InvalidImageName" or (reason == "CreateContainerConfigError" and re.search(_BAD_CONFIGURATION, text)):
        return Obstacle(ObstacleKind.BROKEN, text, node)
    if reason == "ErrImageNeverPull" or re.search(_NO_IMAGE if "ImagePull" in reason else _NO_PROGRAM, text):
        return Obstacle(ObstacleKind.IMAGE, text, node)
    return Obstacle(ObstacleKind.FAILING, text, node)
