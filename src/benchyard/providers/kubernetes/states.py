"""Following Kubernetes Jobs from poll to poll: which wait, run, have ended, or never can start.

Times are seconds since the epoch. A Job's kind is the same for all Jobs that ask for the same.
"""

import enum
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from benchyard.providers.base import Allocation, Job, MadeHost
from benchyard.providers.kubernetes import objects, reasons, walltime
from benchyard.providers.kubernetes.manifests import SUBMISSION, Object
from benchyard.providers.kubernetes.nodes import StartFailures
from benchyard.providers.kubernetes.objects import ListedJob
from benchyard.providers.kubernetes.reasons import JobEnding, Obstacle, ObstacleKind
from benchyard.providers.kubernetes.settings import KubernetesSite

log = logging.getLogger("benchyard")

# A healthy pod is usually created by then, so its events are not asked for.
_CREATING_S = 3.0
# If the scheduler were going to look at a pod again, it would have done so by then.
_OVERLOOKED_S = 2.0
_LASTING_FAULTS = (ObstacleKind.IMAGE, ObstacleKind.FAILED)
_FAULTS = (*_LASTING_FAULTS, ObstacleKind.FAILING)


class _Condition(enum.Enum):
    """Something about a waiting Job that is timed."""

    # The scheduler does not look at a pod again when one that anti-affinity kept it apart from has gone.
    OVERLOOKED = enum.auto()
    CREATING = enum.auto()  # a pod has a node, and its container does not run yet
    FAILING = enum.auto()  # Kubernetes keeps trying something that fails
    PARTIAL = enum.auto()  # it holds some of its nodes, and there is no room for the rest
    SCALING = enum.auto()  # an autoscaler is adding a node for it


@dataclass
class _JobHistory:
    """What earlier polls have shown of one Job."""

    # Since when each of its present conditions has held.
    since: dict[_Condition, float] = field(default_factory=dict)
    # Our Jobs that have held nodes while this one waited.
    waited_behind: set[str] = field(default_factory=set)
    has_run: bool = False
    # What is said of it from here on, once it has ended or its start has been given up.
    final: Job | None = None


@dataclass(frozen=True)
class _WaitingJob:
    """A Job that has yet to start, and what is in its way."""

    listed: ListedJob
    obstacles: list[Obstacle]

    def of(self, *kinds: ObstacleKind) -> list[Obstacle]:
        return [obstacle for obstacle in self.obstacles if obstacle.kind in kinds]

    @property
    def is_starting(self) -> bool:
        """Whether it has all its nodes, and no fault so far."""
        return self.listed.has_all_nodes and not self.of(ObstacleKind.BROKEN, *_FAULTS)


class JobWatcher:
    """Follows the Jobs of one lease, and must be shown all of them each time."""

    def __init__(self, site: KubernetesSite) -> None:
        self._label = site.label
        self._start_within_s = site.settings.start_within
        self._gather_within_s = site.settings.gather_within
        self._histories: dict[str, _JobHistory] = defaultdict(_JobHistory)
        # Since when each kind has lacked room. It is by kind, as a Job that holds only some of its nodes is replaced
        # long before `start_within`.
        self._no_room_since: dict[str, float] = {}
        # Those of these kinds of which a Job has held only some of its nodes.
        self._partial_kinds: set[str] = set()
        # The Jobs that held nodes at the last poll.
        self._holders: set[str] = set()
        self._failures: dict[str, StartFailures] = defaultdict(lambda: StartFailures(self._start_within_s))
        self._warned_of_nodes: set[str] = set()
        self._judged_at: float | None = None

    def avoided(self, kind: str, now: float) -> set[str]:
        """The nodes that a new Job of this kind should keep off."""
        return self._failures[kind].avoided(now)

    def avoid(self, kind: str, node: str, reason: str, now: float) -> None:
        self._failures[kind].avoid(node, now)
        if node not in self._warned_of_nodes:
            self._warned_of_nodes.add(node)
            problem = f"a pod on {node} cannot be used ({reason.rstrip('.')})"
            log.warning(f"{self._label}: {problem}. Other nodes are tried, and that one again later.")

    def needs_events(self, jobs: Iterable[ListedJob], now: float) -> bool:
        """Listing events is costly, so it is done only when they may explain something."""
        return any(self._needs_events(listed, now) for listed in jobs)

    def _needs_events(self, listed: ListedJob, now: float) -> bool:
        history = self._histories[listed.id]
        if listed.is_deleted or listed.suspended or history.final or listed.runs:
            return False
        if len(listed.pods) < listed.size or now - history.since.get(_Condition.CREATING, now) >= _CREATING_S:
            return True
        # Only events tell of an autoscaler. They matter once a lack of room is being timed.
        is_timed = listed.kind in self._no_room_since or history.since.keys() & {_Condition.PARTIAL, _Condition.SCALING}
        return bool(is_timed) and listed.placed < listed.size

    def judge(self, jobs: Sequence[ListedJob], events: Iterable[Object], now: float) -> list[Job]:
        """What to say of each of the lease's Jobs, in the same order."""
        self._histories = defaultdict(_JobHistory, {listed.id: self._histories[listed.id] for listed in jobs})
        events_of = objects.events_by_job(events)
        judged: dict[str, Job] = {}
        running: list[ListedJob] = []
        waiting: list[_WaitingJob] = []
        for listed in jobs:
            if job := self._judge_started(listed, events_of[listed.id], now):
                judged[listed.id] = job
                if job.hosts:
                    running.append(listed)
            else:
                obstacles = reasons.start_failures(listed) or list(reasons.obstacles(listed, events_of[listed.id], now))
                waiting.append(_WaitingJob(listed, obstacles))
        self._time_lack_of_room(running, waiting, now)
        self._time_failures(running, waiting, now)
        self._note_holders(jobs, waiting)
        self._judged_at = now
        starting_kinds = {wait.listed.kind for wait in waiting if wait.is_starting}
        for wait in waiting:
            self._note_conditions(wait, now)
            judged[wait.listed.id] = self._judge_waiting(wait, wait.listed.kind in starting_kinds, now)
        return [judged[listed.id] for listed in jobs]

    def _judge_started(self, listed: ListedJob, events: list[Object], now: float) -> Job | None:
        """None for a Job that has yet to start, or has just failed to."""
        job = Job(listed.id, listed.labels[SUBMISSION], "running")
        history = self._histories[listed.id]
        if listed.is_deleted:
            return replace(job, reason="it is being deleted")
        if history.final:
            return history.final
        if reasons.start_failures(listed):
            return None
        if ending := reasons.ending(listed, events, history.has_run):
            history.final = replace(job, state="ended", verdict=ending.verdict, reason=ending.reason)
            return history.final
        if not listed.runs:
            return None
        if not history.has_run:
            history.has_run = True
            self._failures[listed.kind].started(listed.nodes)
        hosts = tuple(map(objects.name, listed.pods))
        pods = tuple(_described(listed, pod) for pod in listed.pods)
        allocation = Allocation(walltime.held_s(listed, now), nodes=listed.size)
        return replace(job, hosts=hosts, made_hosts=pods, left_s=walltime.left_s(listed, now), allocation=allocation)

    def _time_lack_of_room(self, running: list[ListedJob], waiting: list[_WaitingJob], now: float) -> None:
        without_room = {wait.listed.kind for wait in waiting if wait.of(ObstacleKind.ROOM)}
        for kind in without_room:
            self._no_room_since.setdefault(kind, now)
        partial_kinds = set()
        for wait in waiting:
            listed = wait.listed
            needs_no_room = (listed.suspended or listed.has_all_nodes) and listed.kind not in without_room
            # The nodes that a Job avoids might have room for it.
            if needs_no_room or listed.avoided:
                self._no_room_since.pop(listed.kind, None)
            if 0 < listed.placed < listed.size:
                partial_kinds.add(listed.kind)
        self._partial_kinds = (self._partial_kinds | partial_kinds) & self._no_room_since.keys()
        # A wait for nodes that our own pods hold proves nothing. Only Jobs that hold a part are not excused by such.
        if running or any(wait.of(ObstacleKind.SCALING) for wait in waiting):
            self._no_room_since.clear()
        elif partial_kinds or any(wait.listed.has_all_nodes for wait in waiting):
            for kind in self._no_room_since.keys() - self._partial_kinds:
                del self._no_room_since[kind]

    def _time_failures(self, running: list[ListedJob], waiting: list[_WaitingJob], now: float) -> None:
        starting = [wait.listed for wait in waiting if wait.is_starting]
        healed = [listed for listed in starting if _Condition.FAILING in self._histories[listed.id].since]
        for listed in (*running, *healed):
            self._failures[listed.kind].reset()
        tried = {wait.listed.kind for wait in waiting if wait.of(*_FAULTS)}
        queued = {wait.listed.kind for wait in waiting if wait.listed.suspended or wait.of(ObstacleKind.SCALING)}
        for kind in queued - tried:
            self._failures[kind].postpone(now - (self._judged_at or now))
        for wait in waiting:
            for fault in wait.of(*_FAULTS):
                self._failures[wait.listed.kind].failed(fault.node, now)
        held = [listed.nodes for listed in (*running, *starting)]
        for failures in self._failures.values():
            failures.excuse(held, now)

    def _note_holders(self, jobs: Sequence[ListedJob], waiting: list[_WaitingJob]) -> None:
        holders = {listed.id for listed in jobs if listed.placed}
        for wait in waiting:
            # Those of the last poll may have been there when it was turned away.
            self._histories[wait.listed.id].waited_behind |= (self._holders | holders) - {wait.listed.id}
        self._holders = holders

    def _note_conditions(self, wait: _WaitingJob, now: float) -> None:
        history = self._histories[wait.listed.id]
        no_room = wait.of(ObstacleKind.ROOM)
        is_scaling = bool(wait.of(ObstacleKind.SCALING))
        placed_pods = [pod for pod in wait.listed.pods if "nodeName" in pod["spec"]]
        is_kept_apart = bool(no_room) and "anti-affinity" in no_room[0].reason
        holds = {
            _Condition.OVERLOOKED: is_kept_apart and bool(history.waited_behind - self._holders),
            _Condition.CREATING: any("running" not in objects.state(pod) for pod in placed_pods),
            _Condition.FAILING: bool(wait.of(ObstacleKind.FAILING)),
            _Condition.PARTIAL: bool(no_room and placed_pods and not is_scaling),
            _Condition.SCALING: is_scaling,
        }
        history.since = {condition: history.since.get(condition, now) for condition in holds if holds[condition]}

    def _judge_waiting(self, wait: _WaitingJob, its_kind_is_starting: bool, now: float) -> Job:
        listed = wait.listed
        job = Job(listed.id, listed.labels[SUBMISSION], "waiting")
        if broken := wait.of(ObstacleKind.BROKEN):
            return replace(job, reason=broken[0].reason, hopeless="setup")
        bad_image = wait.of(ObstacleKind.IMAGE)
        if bad_image and not (self._failures[listed.kind].has_run or listed.running_pods):
            # A pod that is starting on another node is about to show whether the image is at fault.
            in_doubt = its_kind_is_starting or any(obstacle.node for obstacle in wait.of(ObstacleKind.NONE))
            return replace(job, reason=bad_image[0].reason, hopeless=None if in_doubt else "setup")
        faults = wait.of(*_FAULTS)
        if faults and (judged := self._judge_faults(wait, job, now)):
            return judged
        if scaling := wait.of(ObstacleKind.SCALING):
            return replace(job, reason=scaling[0].reason)
        if no_room := wait.of(ObstacleKind.ROOM):
            return self._judge_lack_of_room(listed, replace(job, reason=_room_reason(listed, no_room[0])), now)
        others = faults or wait.obstacles
        return replace(job, reason=others[0].reason if others else "")

    def _judge_faults(self, wait: _WaitingJob, job: Job, now: float) -> Job | None:
        """Blames the request or the node. None while the faults still have time to heal where they are."""
        listed = wait.listed
        history = self._histories[listed.id]
        faults = wait.of(*_FAULTS)
        if self._failures[listed.kind].is_overdue(now):
            history.final = replace(job, reason=faults[0].reason, hopeless="setup")
            return history.final
        lasting = wait.of(*_LASTING_FAULTS)
        # Half of the time is left for a try on another node.
        if not lasting and now - history.since[_Condition.FAILING] < self._start_within_s / 2:
            return None
        blamed = {fault.node: fault.reason for fault in lasting or faults if fault.node}
        if not blamed:
            return None
        if listed.pinned_nodes:  # there is no other node to try
            node, reason = next(iter(blamed.items()))
            history.final = replace(job, reason=f"on {node}: {reason}", hopeless="setup")
            return history.final
        for node, reason in blamed.items():
            self.avoid(listed.kind, node, reason, now)
        ending = reasons.disruption(listed) or JobEnding("node", next(iter(blamed.values())))
        ended = replace(job, state="ended", verdict=ending.verdict, reason=ending.reason)
        if lasting:
            history.final = ended
        return ended

    def _judge_lack_of_room(self, listed: ListedJob, job: Job, now: float) -> Job:
        """A Job that is to be replaced by a new one is said to be preempted."""
        history = self._histories[listed.id]
        since = history.since
        no_room_since = self._no_room_since.get(listed.kind)
        is_overdue = no_room_since is not None and now - no_room_since >= self._start_within_s
        # One that can never have all its nodes is always behind the Job that it replaces.
        if _Condition.OVERLOOKED in since and not (is_overdue and listed.placed):
            to_replace = now - since[_Condition.OVERLOOKED] >= _OVERLOOKED_S
        elif is_overdue:
            return replace(job, hopeless="size")
        else:
            to_replace = _Condition.PARTIAL in since and now - since[_Condition.PARTIAL] >= self._gather_within_s
        # A manifest cannot be changed, so it takes a new Job to try a node again.
        if to_replace or listed.avoided - self.avoided(listed.kind, now):
            history.final = replace(job, state="ended", verdict="preempted")
            return history.final
        return job


def _room_reason(listed: ListedJob, obstacle: Obstacle) -> str:
    reason = obstacle.reason
    if listed.placed:
        reason = f"only {listed.placed} of its {listed.size} pods found a node: {reason}"
    if listed.avoided:
        reason = f"{reason.rstrip('.')}. It avoids {', '.join(sorted(listed.avoided))}, where pods have failed"
    return reason


def _described(listed: ListedJob, pod: Object) -> MadeHost:
    # A lone pod has no Service, but finds its own name in /etc/hosts.
    address = f"{listed.id}-{objects.index(pod)}"
    if listed.size > 1:
        address += f".{listed.id}"
    image = objects.our_container(pod).get("imageID", "").rpartition("@")[2]
    return MadeHost(pod["spec"]["nodeName"], address, image or None)
