"""Reading the Jobs, pods and events that kubectl lists."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from benchyard.providers.kubernetes.manifests import AVOIDED, CONTAINER, JOB, KIND, LEASE, PINNED, Object

# Most of a namespace's events, and of no use to us.
ROUTINE_EVENTS = ("Scheduled", "FailedScheduling", "Pulled", "Created", "Started", "Killing", "SuccessfulCreate")
_INDEX = "batch.kubernetes.io/job-completion-index"


@dataclass
class ListedJob:
    """A Job and its pods, as one listing shows them."""

    id: str
    labels: dict[str, str]
    job: Object | None = None  # None where only pods are left
    pods: list[Object] = field(default_factory=list)  # in the order of their indices

    @property
    def lease(self) -> str:
        return self.labels[LEASE]

    @property
    def kind(self) -> str:
        """The same for Jobs that ask for the same, whatever their wall times."""
        return self.labels[KIND]

    @property
    def size(self) -> int:
        return int(self.job["spec"]["completions"]) if self.job else 0

    @property
    def is_deleted(self) -> bool:
        return not self.job or is_deleted(self.job)

    @property
    def suspended(self) -> bool:
        return bool(self.job and self.job["spec"].get("suspend"))

    @property
    def nodes(self) -> list[str]:
        """The node of each pod that has one."""
        return [pod["spec"]["nodeName"] for pod in self.pods if "nodeName" in pod["spec"]]

    @property
    def placed(self) -> int:
        return len(self.nodes)

    @property
    def has_all_nodes(self) -> bool:
        return self.placed == self.size

    @property
    def running_pods(self) -> int:
        return sum("running" in state(pod) and not is_deleted(pod) for pod in self.pods)

    @property
    def runs(self) -> bool:
        return not self.suspended and self.running_pods == len(self.pods) == self.size

    @property
    def avoided(self) -> set[str]:
        """The nodes that its manifest rules out, because pods had failed to start there."""
        return set(self.annotation(AVOIDED).split())

    @property
    def pinned_nodes(self) -> set[str]:
        return set(self.annotation(PINNED).split())

    def annotation(self, key: str) -> str:
        return str(self.job["metadata"].get("annotations", {}).get(key, "")) if self.job else ""


def group(listing: Iterable[Object]) -> list[ListedJob]:
    """Our Jobs, each with its pods."""
    found: dict[str, ListedJob] = {}
    for item in listing:
        labels = item["metadata"].get("labels", {})
        if JOB not in labels:
            continue
        listed = found.setdefault(labels[JOB], ListedJob(labels[JOB], labels))
        if item["kind"] == "Job":
            listed.job = item
        else:
            listed.pods.append(item)
    for listed in found.values():
        listed.pods.sort(key=index)
    return list(found.values())


def events_by_job(events: Iterable[Object]) -> dict[str, list[Object]]:
    """Oldest first. They are matched by name, as the pod may be gone."""
    found = defaultdict(list)
    for event in sorted(events, key=event_time):
        if event.get("reason") in ROUTINE_EVENTS:
            continue
        subject = event["involvedObject"]
        if subject.get("kind") == "Job":
            found[subject.get("name", "")].append(event)
        elif subject.get("kind") == "Pod":  # named JOB-INDEX-SUFFIX
            found[subject.get("name", "").rsplit("-", 2)[0]].append(event)
    return found


def event_time(event: Object) -> float:
    """When it last happened, or 0 if it does not say."""
    text = event.get("lastTimestamp") or event.get("eventTime")
    return seconds(text) if text else 0.0


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def condition(of: Object, kind: str, status: str = "True") -> Object:
    """Empty if the object has no such condition."""
    conditions: list[Object] = of.get("status", {}).get("conditions") or []
    for found in conditions:
        if found["type"] == kind and found["status"] == status:
            return found
    return {}


def statuses(pod: Object) -> list[Object]:
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def our_container(pod: Object) -> Object:
    return next((status for status in statuses(pod) if status["name"] == CONTAINER), {})


def state(pod: Object) -> Object:
    """That of our container."""
    return dict(our_container(pod).get("state", {}))


def words(about: Object) -> str:
    """The reason and the message of a status, a condition or an event."""
    return ": ".join(filter(None, (about.get("reason"), about.get("message"))))


def name(of: Object) -> str:
    return str(of["metadata"]["name"])


def index(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get(_INDEX, 0))


def is_deleted(of: Object) -> bool:
    return "deletionTimestamp" in of["metadata"]
