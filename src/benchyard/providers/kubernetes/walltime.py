"""A Kubernetes Job's wall time, which counts from when all its pods run.

A pod's own deadline counts from when it has a node, so before its image is pulled. It is therefore made too long at
first. Kubernetes lets it be shortened afterwards, though never lengthened.
"""

import math

from benchyard.providers.kubernetes.manifests import WALLTIME
from benchyard.providers.kubernetes.objects import ListedJob, seconds, state

# To shorten a deadline takes a call for each Job, which is not worth it for a wall time this long.
_LONG_WALLTIME_S = 24 * 3600


def left_s(listed: ListedJob, now: float) -> float | None:
    """Of a Job that runs."""
    lefts = []
    for pod in listed.pods:
        limit_s = pod["spec"].get("activeDeadlineSeconds")
        start = pod["status"].get("startTime")
        if limit_s and start:
            lefts.append(min(limit_s, seconds(start) + limit_s - now))
    if walltime_s := _walltime_s(listed):
        lefts.append(min(walltime_s, _running_since(listed) + walltime_s - now))
    return float(max(0, min(lefts))) if lefts else None


def held_s(listed: ListedJob, now: float) -> float | None:
    """For how long a Job's pods have had their nodes, on average. That includes the time to pull their image."""
    starts = [seconds(pod["status"]["startTime"]) for pod in listed.pods if "startTime" in pod["status"]]
    return sum(max(0.0, now - start) for start in starts) / len(starts) if starts else None


def shorter_deadline_s(listed: ListedJob) -> int | None:
    """The `activeDeadlineSeconds` to give all pods of a Job, or None if theirs is right."""
    walltime_s = _walltime_s(listed)
    if not listed.runs or not 0 < walltime_s < _LONG_WALLTIME_S:
        return None
    first_placed = min(seconds(pod["status"]["startTime"]) for pod in listed.pods)
    # Kubernetes rounds its times down to the second.
    deadline_s = walltime_s + max(0, math.ceil(_running_since(listed) - first_placed)) + 1
    current_s = max(pod["spec"].get("activeDeadlineSeconds", 0) for pod in listed.pods)
    return deadline_s if deadline_s < current_s else None


def _walltime_s(listed: ListedJob) -> int:
    """0 where the pods' deadline is not ours to change."""
    return int(listed.annotation(WALLTIME) or 0)


def _running_since(listed: ListedJob) -> float:
    return max(seconds(state(pod)["running"]["startedAt"]) for pod in listed.pods)
