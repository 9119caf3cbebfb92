"""Why a Kubernetes Job has not started, or has ended, going by one look at it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from benchyard.providers.base import Verdict
from benchyard.providers.kubernetes.manifests import CONTAINER, NO_SLEEP, Object
from benchyard.providers.kubernetes.objects import Seen, condition, event_time, is_deleted, name, state, statuses, words

RESTRICTED_PODS = "docs/kubernetes.md has a `patch` for the restricted level"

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


@dataclass(frozen=True)
class Obstacle:
    """One thing that keeps a Job from running. Its `kind` is one of these:

    - broken: the request is wrong, on any node.
    - image: the image cannot be used on this node, and probably on none.
    - failed: the pod did not start on this node, and Kubernetes does not try it again.
    - failing: Kubernetes keeps trying, so it may heal.
    - room: no node fits, or a quota is used up.
    - scaling: an autoscaler is adding a node for the pod.
    - none: the ordinary course of things.
    """

    kind: Literal["broken", "image", "failed", "failing", "room", "scaling", "none"]
    reason: str
    # The node on which it arose, if the pod has one.
    node: str | None = None


def start_failures(seen: Seen) -> list[Obstacle]:
    """Of the pods that have ended before our container ran."""
    return [failure for pod in seen.pods if (failure := _start_failure(pod))]


def _start_failure(pod: Object) -> Obstacle | None:
    node = pod["spec"].get("nodeName")
    reason = pod["status"].get("reason")
    for status in statuses(pod):
        over = status.get("state", {}).get("terminated", {})
        if over.get("reason") in ("StartError", "ContainerCannotRun"):
            return Obstacle("image" if re.search(_NO_PROGRAM, words(over)) else "failed", words(over), node)
        if status["name"] == CONTAINER and over.get("exitCode") == NO_SLEEP:
            return Obstacle("broken", "the image has no `sleep`", node)
    if pod["status"].get("phase") != "Failed" or is_deleted(pod):
        return None
    if fate := _fate(pod):
        rejected = reason and reason not in (*_EVICTED, *_DISRUPTIONS, "DeadlineExceeded")
        return Obstacle("failed", fate[1], node) if rejected else None
    for status in pod["status"].get("initContainerStatuses", ()):
        code = status.get("state", {}).get("terminated", {}).get("exitCode")
        # Above 128, it was ended from outside.
        if code and code < 128:
            return Obstacle("failed", f"the init container {status['name']} ended with exit code {code}", node)
    return None


def ending(seen: Seen, events: list[Object], ran: bool) -> tuple[Verdict, str] | None:
    """Once one pod has failed, Kubernetes deletes the others, so a deletion is the last thing to blame."""
    assert seen.job
    if seen.suspended:
        return ("preempted", "the Job was suspended") if ran else None
    if found := fate(seen):
        return found
    for pod in seen.pods:
        over = state(pod).get("terminated")
        if not is_deleted(pod) and (over or pod["status"].get("phase") == "Failed"):
            code = over["exitCode"] if over else None
            how = "has failed" if code is None else f"ended with exit code {code}"
            return "done" if code == 0 else "failed", f"pod {name(pod)} {how}"
    failure = condition(seen.job, "Failed") or condition(seen.job, "FailureTarget")
    if failure.get("reason") == "DeadlineExceeded":
        return "timeout", words(failure)
    deleted = [name(pod) for pod in seen.pods if is_deleted(pod)]
    # Those that were deleted by a suspension, now lifted, are replaced.
    resumed = bool(condition(seen.job, "Suspended", "False"))
    if not (failure or (deleted and not resumed) or (ran and not seen.runs)):
        return ("done", "") if condition(seen.job, "Complete") else None
    if failure.get("reason") == "PodFailurePolicy":
        for event in reversed(events):
            if event.get("reason") in _DISRUPTIONS:
                verdict, what = _DISRUPTIONS[event["reason"]]
                return verdict, f"pod {event['involvedObject']['name']} {what}: {event.get('message', '')}"
        return "preempted", f"a pod was evicted: {failure.get('message', '')}"
    return "preempted", f"pod {deleted[0]} was deleted" if len(deleted) == 1 and not failure else "a pod was deleted"


def fate(seen: Seen) -> tuple[Verdict, str] | None:
    """What the cluster has done to the first pod to which it has done anything."""
    return next(filter(None, map(_fate, seen.pods)), None)


def _fate(pod: Object) -> tuple[Verdict, str] | None:
    status = pod["status"]
    subject = f"pod {name(pod)}"
    node = pod["spec"].get("nodeName")
    reason = status.get("reason")
    message = status.get("message", "")
    if reason == "DeadlineExceeded":
        return "timeout", words(status)
    if reason == "Evicted" and re.search(_OVER_STORAGE_LIMIT, message):
        return "disk", f"{subject} was evicted: {message.strip()}"
    # The node's controller changes only this condition, and gives no reason. A kubelet always gives one.
    unready = condition(pod, "Ready", "False")
    if unready and unready.get("reason") in (None, "NodeNotReady") and condition(pod, "ContainersReady"):
        return "node", f"{subject} lost its node: {node} is not ready"
    if disruption := condition(pod, "DisruptionTarget"):
        verdict, what = _DISRUPTIONS.get(disruption.get("reason", ""), ("preempted", "was evicted"))
        return verdict, f"{subject} {what}: {disruption.get('message') or message}"
    if reason and (status.get("phase") == "Failed" or reason == "NodeLost"):
        what = "was evicted" if reason in _EVICTED else f"was rejected by {node}"
        verdict, what = _DISRUPTIONS.get(reason, ("preempted", what))
        return verdict, f"{subject} {what}: {message.strip() or reason}"
    if state(pod).get("terminated", {}).get("reason") == "OOMKilled" and not is_deleted(pod):
        return "oom", f"{subject} was OOMKilled"
    return None


def obstacles(seen: Seen, events: list[Object], now: float) -> Iterator[Obstacle]:
    """Of a Job that has neither started nor ended."""
    if seen.suspended:
        yield Obstacle("none", "the Job is suspended")
        return
    refusals = [event.get("message", "") for event in events if event.get("reason") == "FailedCreate"]
    if refusals and len(seen.pods) < seen.size:
        yield _refusal(refusals[-1])
    for pod in seen.pods:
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
        return Obstacle("room", message[message.index("exceeded quota") :])
    if 'violates PodSecurity "restricted' in message:
        return Obstacle("broken", f"{message}. {RESTRICTED_PODS}")
    final = re.search(r"is forbidden|is invalid|denied (the )?request", message) and not re.search(_PASSING, message)
    return Obstacle("broken" if final else "failing", message)


def _unplaced(pod: Object, unplaced: Object, events: list[Object], now: float) -> Obstacle:
    message = unplaced.get("message") or unplaced.get("reason", "")
    # The scheduler's account of whom it could not preempt is long, and changes nothing.
    message = re.sub(r"\s*(no new claims to deallocate, )?preemption: .*", "", message)
    if re.search(_NO_OBJECT, message):
        return Obstacle("broken", message)
    if unplaced.get("reason") != "Unschedulable" or "nominatedNodeName" in pod["status"]:
        return Obstacle("none", message)
    answers = [event for event in events if event.get("reason") in (*_SCALE_UP, _NO_SCALE_UP)]
    if answers and answers[-1]["reason"] in _SCALE_UP and now - event_time(answers[-1]) < _SCALE_UP_S:
        return Obstacle("scaling", f"a node is being added: {answers[-1].get('message', '')}")
    return Obstacle("room", message)


def _delay(waiting: Object, events: list[Object], node: str | None) -> Obstacle:
    reason = waiting.get("reason", "")
    said = words(waiting)
    if reason in _CREATING:
        if not events or events[-1].get("type") != "Warning":
            return Obstacle("none", events[-1].get("message", said) if events else said, node)
        said = words(events[-1])
        return Obstacle("broken" if re.search(_NO_OBJECT, said) else "failing", said, node)
    # In older versions, a pod that backs off does not say from what.
    if reason == "ImagePullBackOff" and "ErrImagePull" not in said:
        pulls = [event["message"] for event in events if event.get("message", "").startswith("Failed to pull")]
        said = f"{reason}: {pulls[-1]}" if pulls else said
    if reason == "InvalidImageName" or (reason == "CreateContainerConfigError" and re.search(_BAD_CONFIGURATION, said)):
        return Obstacle("broken", said, node)
    if reason == "ErrImageNeverPull" or re.search(_NO_IMAGE if "ImagePull" in reason else _NO_PROGRAM, said):
        return Obstacle("image", said, node)
    return Obstacle("failing", said, node)
