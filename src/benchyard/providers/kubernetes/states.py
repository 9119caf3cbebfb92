"""Following Kubernetes Jobs from poll to poll: which wait, run, have ended, or never can start.

Times are seconds since the epoch.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from benchyard.providers.base import Job, Pod
from benchyard.providers.kubernetes import objects as kube_objects
from benchyard.providers.kubernetes import reasons, walltime
from benchyard.providers.kubernetes.manifests import JOB, SUBMISSION, Object
from benchyard.providers.kubernetes.nodes import StartFailures
from benchyard.providers.kubernetes.objects import Seen
from benchyard.providers.kubernetes.reasons import Obstacle
from benchyard.providers.kubernetes.settings import KubernetesSite

log = logging.getLogger("benchyard")

# A healthy pod is usually created by then, so its events are not asked for.
_CREATING_S = 3.0
_FORGOTTEN_S = 2.0
_SHUNNED = "anti-affinity"
_FAULTS = ("image", "failed", "failing")

# Each Job that has yet to start, and what is in its way.
_Waits = list[tuple[Seen, list[Obstacle]]]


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
        seen.pods.sort(key=kube_objects.index)
    return list(found.values())


@dataclass
class _Memory:
    """What earlier polls have shown of one Job."""

    # Since when each of the conditions in `Watch._note_conditions` has held.
    since: dict[str, float] = field(default_factory=dict)
    # Our Jobs that have held nodes while this one waited.
    behind: set[str] = field(default_factory=set)
    ran: bool = False
    # What is said of it from here on, once it has ended or its start has been given up.
    final: Job | None = None


class Watch:
    """Follows the Jobs of one lease, and must be shown all of them each time."""

    def __init__(self, site: KubernetesSite) -> None:
        self._site = site
        self._memories: dict[str, _Memory] = defaultdict(_Memory)
        # Since when each kind has lacked room. It is by kind, as a Job that holds only some of its nodes is replaced
        # long before `start_within`.
        self._cramped: dict[str, float] = {}
        # Those of these kinds of which a Job has held only some of its nodes.
        self._partial: set[str] = set()
        # The Jobs that held nodes at the last poll.
        self._holders: set[str] = set()
        self._failures: dict[str, StartFailures] = defaultdict(lambda: StartFailures(site.settings.start_within))
        self._warned_of: set[str] = set()
        self._judged_at: float | None = None

    def avoided(self, kind: str, now: float) -> set[str]:
        """The nodes that a new Job of this kind should keep off."""
        return self._failures[kind].avoided(now)

    def avoid(self, kind: str, node: str, reason: str, now: float) -> None:
        self._failures[kind].avoid(node, now)
        if node not in self._warned_of:
            self._warned_of.add(node)
            problem = f"a pod on {node} cannot be used ({reason.rstrip('.')})"
            log.warning(f"{self._site.label}: {problem}. Other nodes are tried, and that one again later.")

    def needs_events(self, found: Iterable[Seen], now: float) -> bool:
        return any(self._needs_events(seen, now) for seen in found)

    def _needs_events(self, seen: Seen, now: float) -> bool:
        memory = self._memories[seen.id]
        if seen.leaving or seen.suspended or memory.final or seen.runs:
            return False
        if len(seen.pods) < seen.size or now - memory.since.get("creating", now) >= _CREATING_S:
            return True
        # Only events tell of an autoscaler. They matter once a lack of room is being timed.
        timed = seen.kind in self._cramped or "partial" in memory.since or "scaling" in memory.since
        return timed and seen.placed < seen.size

    def judge(self, found: Sequence[Seen], events: Iterable[Object], now: float) -> list[Job]:
        self._memories = defaultdict(_Memory, {seen.id: self._memories[seen.id] for seen in found})
        about = kube_objects.events_by_job(events)
        jobs: dict[str, Job] = {}
        running: list[Seen] = []
        waits: _Waits = []
        for seen in found:
            if job := self._settled(seen, about[seen.id], now):
                jobs[seen.id] = job
                if job.hosts:
                    running.append(seen)
            else:
                failures = reasons.start_failures(seen)
                waits.append((seen, failures or list(reasons.obstacles(seen, about[seen.id], now))))
        self._time_lack_of_room(running, waits, now)
        self._time_failures(running, waits, now)
        holders = {seen.id for seen in found if seen.placed}
        for seen, _ in waits:  # those of the last time may have been there when it was turned away
            self._memories[seen.id].behind |= (self._holders | holders) - {seen.id}
        self._holders = holders
        self._judged_at = now
        starting = {seen.kind for seen in _starting(waits)}
        for seen, obstacles in waits:
            jobs[seen.id] = self._waiting(seen, obstacles, seen.kind in starting, now)
        return [jobs[seen.id] for seen in found]

    def _settled(self, seen: Seen, events: list[Object], now: float) -> Job | None:
        """None for a Job that has yet to start, or has just failed to."""
        job = Job(seen.id, seen.labels[SUBMISSION], "running")
        memory = self._memories[seen.id]
        if seen.leaving:
            return replace(job, reason="it is being deleted")
        if memory.final:
            return memory.final
        if reasons.start_failures(seen):
            return None
        if ending := reasons.ending(seen, events, memory.ran):
            memory.final = replace(job, state="ended", verdict=ending[0], reason=ending[1])
            return memory.final
        if not seen.runs:
            return None
        if not memory.ran:
            memory.ran = True
            self._failures[seen.kind].started(seen.nodes)
        hosts = tuple(map(kube_objects.name, seen.pods))
        pods = tuple(_described(seen, pod) for pod in seen.pods)
        return replace(job, hosts=hosts, pods=pods, left_s=walltime.left_s(seen, now))

    def _time_lack_of_room(self, running: list[Seen], waits: _Waits, now: float) -> None:
        cramped = {seen.kind for seen, obstacles in waits if _of_kind(obstacles, "room")}
        eased = {seen.kind for seen, _ in waits if seen.suspended or seen.placed == seen.size} - cramped
        # The nodes that a Job avoids might have room for it.
        eased |= {seen.kind for seen, _ in waits if seen.avoided}
        timed = dict.fromkeys(cramped, now) | self._cramped
        self._cramped = {kind: since for kind, since in timed.items() if kind not in eased}
        # A wait for nodes that our own pods hold proves nothing. Only Jobs that hold a part are not excused by such.
        partial = {seen.kind for seen, _ in waits if 0 < seen.placed < seen.size}
        self._partial = (self._partial | partial) & self._cramped.keys()
        if running or any(_of_kind(obstacles, "scaling") for _, obstacles in waits):
            self._cramped.clear()
        elif partial or any(seen.placed == seen.size for seen, _ in waits):
            self._cramped = {kind: since for kind, since in self._cramped.items() if kind in self._partial}

    def _time_failures(self, running: list[Seen], waits: _Waits, now: float) -> None:
        starting = _starting(waits)
        healed = [seen for seen in starting if "failing" in self._memories[seen.id].since]
        for seen in (*running, *healed):
            self._failures[seen.kind].reset()
        tried = {seen.kind for seen, obstacles in waits if _of_kind(obstacles, *_FAULTS)}
        queued = {seen.kind for seen, obstacles in waits if seen.suspended or _of_kind(obstacles, "scaling")}
        for kind in queued - tried:
            self._failures[kind].postpone(now - (self._judged_at or now))
        for seen, obstacles in waits:
            for fault in _of_kind(obstacles, *_FAULTS):
                self._failures[seen.kind].failed(fault.node, now)
        held = [seen.nodes for seen in (*running, *starting)]
        for failures in self._failures.values():
            failures.excuse(held, now)

    def _note_conditions(self, seen: Seen, obstacles: list[Obstacle], now: float) -> dict[str, float]:
        """Returns since when each has held."""
        memory = self._memories[seen.id]
        cramps = _of_kind(obstacles, "room")
        scaling = bool(_of_kind(obstacles, "scaling"))
        placed = [pod for pod in seen.pods if "nodeName" in pod["spec"]]
        holds = {
            # The scheduler does not look at a pod again when one that anti-affinity kept it apart from has gone.
            "forgotten": bool(cramps and _SHUNNED in cramps[0].reason and memory.behind - self._holders),
            "creating": any("running" not in kube_objects.state(pod) for pod in placed),
            "failing": bool(_of_kind(obstacles, "failing")),
            "partial": bool(cramps and placed and not scaling),
            "scaling": scaling,
        }
        memory.since = {what: memory.since.get(what, now) for what, so in holds.items() if so}
        return memory.since

    def _waiting(self, seen: Seen, obstacles: list[Obstacle], like_is_starting: bool, now: float) -> Job:
        since = self._note_conditions(seen, obstacles, now)
        job = Job(seen.id, seen.labels[SUBMISSION], "waiting")
        if broken := _of_kind(obstacles, "broken"):
            return replace(job, reason=broken[0].reason, hopeless="setup")
        faults = _of_kind(obstacles, *_FAULTS)
        unusable = _of_kind(obstacles, "image")
        if unusable and not (self._failures[seen.kind].has_run or seen.running_pods):
            # A pod that is starting on another node is about to show whether the image is at fault.
            in_doubt = like_is_starting or any(each.node for each in _of_kind(obstacles, "none"))
            return replace(job, reason=unusable[0].reason, hopeless=None if in_doubt else "setup")
        if faults and (judged := self._after_faults(seen, job, faults, now)):
            return judged
        if scaling := _of_kind(obstacles, "scaling"):
            return replace(job, reason=scaling[0].reason)
        if cramps := _of_kind(obstacles, "room"):
            return self._lacking_room(seen, replace(job, reason=cramps[0].reason), since, now)
        others = faults or obstacles
        return replace(job, reason=others[0].reason if others else "")

    def _after_faults(self, seen: Seen, job: Job, faults: list[Obstacle], now: float) -> Job | None:
        """Blames the request or the node. None while the faults still have time to heal where they are."""
        memory = self._memories[seen.id]
        failures = self._failures[seen.kind]
        if failures.is_overdue(now):
            memory.final = replace(job, reason=faults[0].reason, hopeless="setup")
            return memory.final
        lasting = _of_kind(faults, "image", "failed")
        # Half of the time is left for a try on another node.
        if not lasting and now - memory.since["failing"] < self._site.settings.start_within / 2:
            return None
        blamed = {fault.node: fault.reason for fault in lasting or faults if fault.node}
        if not blamed:
            return None
        for node, reason in blamed.items():
            self.avoid(seen.kind, node, reason, now)
        verdict, reason = reasons.fate(seen) or ("node", next(iter(blamed.values())))
        ended = replace(job, state="ended", verdict=verdict, reason=reason)
        if lasting:
            memory.final = ended
        return ended

    def _lacking_room(self, seen: Seen, job: Job, since: dict[str, float], now: float) -> Job:
        site = self._site
        if seen.placed:
            job = replace(job, reason=f"only {seen.placed} of its {seen.size} pods found a node: {job.reason}")
        if seen.avoided:
            nodes = ", ".join(sorted(seen.avoided))
            job = replace(job, reason=f"{job.reason.rstrip('.')}. It avoids {nodes}, where pods have failed")
        too_long = seen.kind in self._cramped and now - self._cramped[seen.kind] >= site.settings.start_within
        # One that can never have all its nodes is always behind the Job that it replaces.
        if "forgotten" in since and not (too_long and seen.placed):
            to_replace = now - since["forgotten"] >= _FORGOTTEN_S
        elif too_long:
            return replace(job, hopeless="size")
        else:
            to_replace = "partial" in since and now - since["partial"] >= site.settings.gather_within
        # A manifest cannot be changed, so it takes a new Job to try a node again.
        if to_replace or seen.avoided - self.avoided(seen.kind, now):
            job = replace(job, state="ended", verdict="preempted")
            self._memories[seen.id].final = job
        return job


def _of_kind(obstacles: list[Obstacle], *kinds: str) -> list[Obstacle]:
    return [obstacle for obstacle in obstacles if obstacle.kind in kinds]


def _starting(waits: _Waits) -> list[Seen]:
    """The Jobs that have all their nodes, and no fault so far."""
    placed = [(seen, obstacles) for seen, obstacles in waits if seen.placed == seen.size]
    return [seen for seen, obstacles in placed if not _of_kind(obstacles, "broken", *_FAULTS)]


def _described(seen: Seen, pod: Object) -> Pod:
    # A lone pod has no Service, but finds its own name in /etc/hosts.
    address = f"{seen.id}-{kube_objects.index(pod)}"
    if seen.size > 1:
        address += f".{seen.id}"
    image = kube_objects.our_container(pod).get("imageID", "").rpartition("@")[2]
    return Pod(pod["spec"]["nodeName"], address, image or None)
