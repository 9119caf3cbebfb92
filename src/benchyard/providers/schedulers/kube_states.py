"""What Kubernetes' Jobs, pods and events say about our jobs. Times are seconds since the epoch."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from benchyard.campaign.sites import Site
from benchyard.providers.schedulers.base import Job, Pod, Verdict
from benchyard.providers.schedulers.kube_manifests import CONTAINER, JOB, KIND, NO_SLEEP, SUBMISSION, Object

# Most of a namespace's events, and of no use to us.
ROUTINE_EVENTS = ("Scheduled", "FailedScheduling", "Pulled", "Created", "Started", "Killing", "SuccessfulCreate")
# A healthy pod is usually created by then, so its events are not asked for.
_CREATING_S = 3.0
_FORGOTTEN_S = 2.0
_SHUNNED = "anti-affinity"
_INDEX = "batch.kubernetes.io/job-completion-index"
_CREATING = ("ContainerCreating", "PodInitializing")
_BROKEN = ("ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
_NO_IMAGE = r"code = NotFound|: not found|manifest unknown|name unknown|repository does not exist"
_NO_PROGRAM = r"executable file .*not found"
# Kubernetes itself puts these two in a new namespace, a moment late.
_NO_OBJECT = r'(persistentvolumeclaim|configmap|secret) "(?!kube-root-ca\.crt")[^"]+" not found'
_PASSING = r'serviceaccount "default" not found|status unknown for quota|failed to sync \w+ cache'
_DISRUPTIONS: dict[str, tuple[Verdict, str]] = {
    "PreemptionByScheduler": ("preempted", "was preempted"),
    "Preempted": ("preempted", "was preempted"),
    "DeletionByPodGC": ("node", "lost its node"),
    "NodeLost": ("node", "lost its node"),
    "NodeNotReady": ("node", "lost its node"),
}


@dataclass
class Seen:
    """A Job and its pods, in the order of their indices. `job` is None where only pods are left."""

    id: str
    labels: dict[str, str]
    job: Object | None = None
    pods: list[Object] = field(default_factory=list)

    @property
    def size(self) -> int:
        return int(self.job["spec"]["completions"]) if self.job else 0

    @property
    def leaving(self) -> bool:
        return not self.job or _is_deleted(self.job)

    @property
    def suspended(self) -> bool:
        return bool(self.job and self.job["spec"].get("suspend"))

    @property
    def placed(self) -> int:
        return sum("nodeName" in pod["spec"] for pod in self.pods)


@dataclass(frozen=True)
class _Obstacle:
    """`broken` cannot heal, `failing` may, `room` is a lack of it, and `none` is the ordinary course of things."""

    kind: Literal["broken", "failing", "room", "none"]
    reason: str


def group(objects: Iterable[Object]) -> list[Seen]:
    found: dict[str, Seen] = {}
    for each in objects:
        labels = each["metadata"].get("labels", {})
        if JOB in labels:
            seen = found.setdefault(labels[JOB], Seen(labels[JOB], labels))
            if each["kind"] == "Job":
                seen.job = each
            else:
                seen.pods.append(each)
    for seen in found.values():
        seen.pods.sort(key=_index)
    return list(found.values())


@dataclass
class _Memory:
    """Of one Job: since when each thing has been so, whether it has run, and how it ended."""

    since: dict[str, float] = field(default_factory=dict)
    behind: set[str] = field(default_factory=set)
    ran: bool = False
    ended: Job | None = None


class Watch:
    """Follows the Jobs of one lease, and must be shown all of them each time."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._memories: dict[str, _Memory] = defaultdict(_Memory)
        # By kind of request, as a Job that holds only some of its nodes is replaced long before `start_within`.
        self._cramped: dict[str, float] = {}
        self._partial: set[str] = set()
        self._ran_at: dict[str, float] = {}
        self._holders: set[str] = set()

    def needs_events(self, found: Iterable[Seen], now: float) -> bool:
        return any(
            len(seen.pods) < seen.size or now - self._memories[seen.id].since.get("creating", now) >= _CREATING_S
            for seen in found
            if not (seen.leaving or seen.suspended or self._memories[seen.id].ended or _runs(seen))
        )

    def judge(self, found: Sequence[Seen], events: Iterable[Object], now: float) -> list[Job]:
        self._memories = defaultdict(_Memory, {seen.id: self._memories[seen.id] for seen in found})
        about = _by_job(events)
        settled = {seen.id: self._settled(seen, about[seen.id], now) for seen in found}
        waits = [(seen, list(_obstacles(seen, about[seen.id]))) for seen in found if not settled[seen.id]]
        cramped = {seen.labels[KIND] for seen, obstacles in waits if any(each.kind == "room" for each in obstacles)}
        eased = {seen.labels[KIND] for seen, _ in waits if seen.suspended or seen.placed == seen.size} - cramped
        self._cramped = {kind: since for kind, since in self._cramped.items() if kind not in eased}
        self._cramped = dict.fromkeys(cramped, now) | self._cramped
        # A wait for nodes that our own pods hold proves nothing. Only Jobs that hold a part are not excused by such.
        partial = {seen.labels[KIND] for seen, _ in waits if 0 < seen.placed < seen.size}
        self._partial = (self._partial | partial) & self._cramped.keys()
        if any(job and job.state == "running" and job.hosts for job in settled.values()):
            self._cramped.clear()
        elif partial or any(seen.placed == seen.size for seen, _ in waits):
            self._cramped = {kind: since for kind, since in self._cramped.items() if kind in self._partial}
        holders = {seen.id for seen in found if seen.placed}
        for seen, _ in waits:  # those of the last time may have been there when it was turned away
            self._memories[seen.id].behind |= (self._holders | holders) - {seen.id}
        self._holders = holders
        settled |= {seen.id: self._waiting(seen, obstacles, now) for seen, obstacles in waits}
        return [job for job in settled.values() if job]

    def _settled(self, seen: Seen, events: list[Object], now: float) -> Job | None:
        """None for a Job that has yet to start."""
        job, memory = Job(seen.id, seen.labels[SUBMISSION], "running"), self._memories[seen.id]
        if seen.leaving:
            return replace(job, reason="it is being deleted")
        if memory.ended:
            return memory.ended
        if reason := next(filter(None, map(_unstartable, seen.pods)), None):
            return replace(job, state="waiting", reason=reason, hopeless="setup")
        if ending := _ending(seen, events, memory.ran):
            memory.ended = replace(job, state="ended", verdict=ending[0], reason=ending[1])
            return memory.ended
        if not _runs(seen):
            return None
        memory.ran, self._ran_at[seen.labels[KIND]] = True, now
        left_s = min((left for pod in seen.pods if (left := _left_s(pod, now)) is not None), default=None)
        pods = tuple(_described(seen, pod) for pod in seen.pods)
        return replace(job, hosts=tuple(map(_name, seen.pods)), pods=pods, left_s=left_s)

    def _waiting(self, seen: Seen, obstacles: list[_Obstacle], now: float) -> Job:
        site, memory = self._site, self._memories[seen.id]
        reasons = {each.kind: each.reason for each in reversed(obstacles)}
        # The scheduler does not look at a pod again when one that anti-affinity kept it apart from has gone.
        holds = {
            "forgotten": _SHUNNED in reasons.get("room", "") and bool(memory.behind - self._holders),
            "creating": any("nodeName" in pod["spec"] and "running" not in _state(pod) for pod in seen.pods),
            "failing": "failing" in reasons,
            "partial": "room" in reasons and seen.placed > 0,
        }
        since = memory.since = {what: memory.since.get(what, now) for what, so in holds.items() if so}
        job, kind = Job(seen.id, seen.labels[SUBMISSION], "waiting"), seen.labels[KIND]
        if "broken" in reasons:
            return replace(job, reason=reasons["broken"], hopeless="setup")
        if "failing" in since and now - since["failing"] >= site.start_within:
            if self._ran_at.get(kind, 0) >= since["failing"]:  # its like do run, so the fault is its node's
                memory.ended = replace(job, state="ended", verdict="node", reason=reasons["failing"])
                return memory.ended
            return replace(job, reason=reasons["failing"], hopeless="setup")
        if "room" not in reasons:
            return replace(job, reason=reasons.get("failing") or reasons.get("none", ""))
        reason = f"only {seen.placed} of its {seen.size} pods found a node: " * bool(seen.placed) + reasons["room"]
        too_long = kind in self._cramped and now - self._cramped[kind] >= site.start_within
        # One that can never have all its nodes is always behind the Job that it replaces.
        if "forgotten" in since and not (too_long and seen.placed):
            if now - since["forgotten"] >= _FORGOTTEN_S:
                memory.ended = replace(job, state="ended", verdict="preempted", reason=reason)
            return memory.ended or replace(job, reason=reason)
        if too_long:
            return replace(job, reason=reason, hopeless="size")
        if "partial" in since and now - since["partial"] >= site.gather_within:
            memory.ended = replace(job, state="ended", verdict="preempted", reason=reason)
            return memory.ended
        return replace(job, reason=reason)


def _runs(seen: Seen) -> bool:
    running = ["running" in _state(pod) and not _is_deleted(pod) for pod in seen.pods]
    return not seen.suspended and len(running) == seen.size and all(running)


def _described(seen: Seen, pod: Object) -> Pod:
    # A lone pod has no Service, but finds its own name in /etc/hosts.
    address = f"{seen.id}-{_index(pod)}" + f".{seen.id}" * (seen.size > 1)
    return Pod(pod["spec"]["nodeName"], address, _ours(pod).get("imageID", "").rpartition("@")[2] or None)


def _left_s(pod: Object, now: float) -> float | None:
    limit_s, start = pod["spec"].get("activeDeadlineSeconds"), pod["status"].get("startTime")
    if not (limit_s and start):
        return None
    return float(min(limit_s, max(0, datetime.fromisoformat(start).timestamp() + limit_s - now)))


def _unstartable(pod: Object) -> str | None:
    for status in _statuses(pod):
        over = status.get("state", {}).get("terminated", {})
        if over.get("reason") in ("StartError", "ContainerCannotRun"):
            return _words(over)
        if status["name"] == CONTAINER and over.get("exitCode") == NO_SLEEP:
            return "the image has no `sleep`"
    for status in pod["status"].get("initContainerStatuses", ()):
        code = status.get("state", {}).get("terminated", {}).get("exitCode")
        # Above 128, it was ended from outside.
        if code and code < 128 and pod["status"].get("phase") == "Failed" and not _fate(pod) and not _is_deleted(pod):
            return f"the init container {status['name']} ended with exit code {code}"
    return None


def _ending(seen: Seen, events: list[Object], ran: bool) -> tuple[Verdict, str] | None:
    """Once one pod has failed, Kubernetes deletes the others, so a deletion is the last thing to blame."""
    assert seen.job
    if seen.suspended:
        return ("preempted", "the Job was suspended") if ran else None
    if fate := next(filter(None, map(_fate, seen.pods)), None):
        return fate
    for pod in seen.pods:
        over = _state(pod).get("terminated")
        if not _is_deleted(pod) and (over or pod["status"].get("phase") == "Failed"):
            code = over["exitCode"] if over else None
            how = "has failed" if code is None else f"ended with exit code {code}"
            return "done" if code == 0 else "failed", f"pod {_name(pod)} {how}"
    failure = _condition(seen.job, "Failed") or _condition(seen.job, "FailureTarget")
    if failure.get("reason") == "DeadlineExceeded":
        return "timeout", _words(failure)
    deleted = [_name(pod) for pod in seen.pods if _is_deleted(pod)]
    # Those that were deleted by a suspension, now lifted, are replaced.
    resumed = bool(_condition(seen.job, "Suspended", "False"))
    if not (failure or (deleted and not resumed) or (ran and not _runs(seen))):
        return ("done", "") if _condition(seen.job, "Complete") else None
    disrupted = failure.get("reason") == "PodFailurePolicy"
    for event in reversed(events) if disrupted else ():
        if event.get("reason") in _DISRUPTIONS:
            verdict, what = _DISRUPTIONS[event["reason"]]
            return verdict, f"pod {event['involvedObject']['name']} {what}: {event.get('message', '')}"
    if disrupted:
        return "preempted", f"a pod was evicted: {failure.get('message', '')}"
    return "preempted", f"pod {deleted[0]} was deleted" if len(deleted) == 1 and not failure else "a pod was deleted"


def _fate(pod: Object) -> tuple[Verdict, str] | None:
    """What has befallen this very pod."""
    status, name, node = pod["status"], f"pod {_name(pod)}", pod["spec"].get("nodeName")
    reason, message = status.get("reason"), status.get("message", "")
    if reason == "DeadlineExceeded":
        return "timeout", _words(status)
    # The node's controller changes only this condition, and gives no reason. A kubelet always gives one.
    unready = _condition(pod, "Ready", "False")
    if unready and unready.get("reason") in (None, "NodeNotReady") and _condition(pod, "ContainersReady"):
        return "node", f"{name} lost its node: {node} is not ready"
    if disruption := _condition(pod, "DisruptionTarget"):
        verdict, what = _DISRUPTIONS.get(disruption.get("reason", ""), ("preempted", "was evicted"))
        return verdict, f"{name} {what}: {disruption.get('message') or message}"
    if reason and (status.get("phase") == "Failed" or reason == "NodeLost"):
        what = "was evicted" if reason in ("Evicted", "Terminated", "Shutdown") else f"was rejected by {node}"
        verdict, what = _DISRUPTIONS.get(reason, ("preempted", what))
        return verdict, f"{name} {what}: {message.strip() or reason}"
    if _state(pod).get("terminated", {}).get("reason") == "OOMKilled" and not _is_deleted(pod):
        return "oom", f"{name} was OOMKilled"
    return None


def _obstacles(seen: Seen, events: list[Object]) -> Iterator[_Obstacle]:
    if seen.suspended:
        yield _Obstacle("none", "the Job is suspended")
        return
    refusals = [event.get("message", "") for event in events if event.get("reason") == "FailedCreate"]
    if refusals and len(seen.pods) < seen.size:
        yield _refusal(refusals[-1])
    for pod in seen.pods:
        if unplaced := _condition(pod, "PodScheduled", "False"):
            message = unplaced.get("message") or unplaced.get("reason", "")
            # The scheduler's account of whom it could not preempt is long, and changes nothing.
            message = re.sub(r"\s*(no new claims to deallocate, )?preemption: .*", "", message)
            lacks_room = unplaced.get("reason") == "Unschedulable" and "nominatedNodeName" not in pod["status"]
            yield _Obstacle("broken" if re.search(_NO_OBJECT, message) else "room" if lacks_room else "none", message)
        own = [event for event in events if event["involvedObject"]["name"] == _name(pod)]
        for status in _statuses(pod):
            if waiting := status.get("state", {}).get("waiting"):
                yield _delay(waiting, own)


def _refusal(message: str) -> _Obstacle:
    message = message.removeprefix("(combined from similar events): ").removeprefix("Error creating: ")
    if "exceeded quota" in message:
        # Without the pod's name, which is new at each try.
        return _Obstacle("room", message[message.index("exceeded quota") :])
    final = re.search(r"is forbidden|is invalid|denied (the )?request", message) and not re.search(_PASSING, message)
    return _Obstacle("broken" if final else "failing", message)


def _delay(waiting: Object, events: list[Object]) -> _Obstacle:
    reason, words = waiting.get("reason", ""), _words(waiting)
    if reason in _CREATING:
        if not events or events[-1].get("type") != "Warning":
            return _Obstacle("none", events[-1].get("message", words) if events else words)
        words = _words(events[-1])
        return _Obstacle("broken" if re.search(_NO_OBJECT, words) else "failing", words)
    # In older versions, a pod that backs off does not say from what.
    if reason == "ImagePullBackOff" and "ErrImagePull" not in words:
        pulls = [event["message"] for event in events if event.get("message", "").startswith("Failed to pull")]
        words = f"{reason}: {pulls[-1]}" if pulls else words
    final = reason in _BROKEN or re.search(_NO_IMAGE if "ImagePull" in reason else _NO_PROGRAM, words)
    return _Obstacle("broken" if final and not re.search(_PASSING, words) else "failing", words)


def _by_job(events: Iterable[Object]) -> dict[str, list[Object]]:
    """Oldest first. They are matched by name, as the pod may be gone."""
    found = defaultdict(list)
    for event in sorted(events, key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or ""):
        kind, name = (event["involvedObject"].get(key, "") for key in ("kind", "name"))
        if kind in ("Job", "Pod") and event.get("reason") not in ROUTINE_EVENTS:
            found[name if kind == "Job" else name.rsplit("-", 2)[0]].append(event)
    return found


def _condition(of: Object, kind: str, status: str = "True") -> Object:
    conditions = of.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), {})


def _statuses(pod: Object) -> list[Object]:
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def _ours(pod: Object) -> Object:
    return next((status for status in _statuses(pod) if status["name"] == CONTAINER), {})


def _state(pod: Object) -> Object:
    return dict(_ours(pod).get("state", {}))


def _words(about: Object) -> str:
    return ": ".join(filter(None, (about.get("reason"), about.get("message"))))


def _name(pod: Object) -> str:
    return str(pod["metadata"]["name"])


def _index(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get(_INDEX, 0))


def _is_deleted(of: Object) -> bool:
    return "deletionTimestamp" in of["metadata"]
