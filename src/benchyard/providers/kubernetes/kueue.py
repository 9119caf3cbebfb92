"""Why Kueue keeps a Job suspended. It says so only on a Workload of its own, which the user may not be able to read."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from benchyard.errors import SiteError
from benchyard.providers.base import Job
from benchyard.providers.kubernetes.manifests import Object
from benchyard.providers.kubernetes.objects import ListedJob, condition

_WORKLOADS = "workloads.kueue.x-k8s.io"
_QUEUE = "kueue.x-k8s.io/queue-name"
_JOB_UID = "kueue.x-k8s.io/job-uid"
_NO_QUEUE = r"(Local|Cluster)Queue \S+ doesn't exist"
# Kueue suspends every new Job, and admits it within this time if there is room.
_ADMITTING_S = 3.0
_ASK_EVERY_S = 30.0


class Kueue:
    """Gives the Jobs that Kueue holds a reason. A queue may be missing for `limit_s` before that is believed."""

    def __init__(self, limit_s: float, clock: Callable[[], float]) -> None:
        self._limit_s = limit_s
        self._clock = clock
        self._next_ask_at = 0.0
        # These two are by a Job's uid.
        self._suspended_since: dict[str, float] = {}
        self._messages: dict[str, str] = {}  # what its Workload last said

    async def explain(
        self, jobs: list[Job], listed: Mapping[str, ListedJob], get: Callable[[str, str], Awaitable[list[Object]]]
    ) -> list[Job]:
        """The same jobs, with a reason for each that Kueue holds. `get` lists objects by kind and selector."""
        held = {}  # the uid, by id
        for job in jobs:
            uid = _uid_if_held(listed[job.id])
            if uid and job.state == "waiting":
                held[job.id] = uid
        now = self._clock()
        self._suspended_since = {uid: self._suspended_since.get(uid, now) for uid in held.values()}
        if held and now >= max(self._next_ask_at, min(self._suspended_since.values()) + _ADMITTING_S):
            self._next_ask_at = now + _ASK_EVERY_S
            try:
                workloads = await get(_WORKLOADS, f"--selector={_JOB_UID} in ({','.join(held.values())})")
            except SiteError:
                workloads = []
            self._messages = {workload["metadata"]["labels"][_JOB_UID]: _message(workload) for workload in workloads}
        return [self._explained(job, listed[job.id], held[job.id], now) if job.id in held else job for job in jobs]

    def _explained(self, job: Job, listed: ListedJob, uid: str, now: float) -> Job:
        waits = f'Kueue has not admitted it to the queue "{listed.labels[_QUEUE]}"'
        message = self._messages.get(uid)
        if not message:
            return replace(job, reason=f"{waits}. `kubectl describe workloads` says why")
        if re.search(_NO_QUEUE, message):
            reason = f"Kueue says: {message}. Check the label {_QUEUE} in the site's `patch`"
            is_overdue = now - self._suspended_since[uid] >= self._limit_s
            return replace(job, reason=reason, hopeless="request" if is_overdue else None)
        return replace(job, reason=f"{waits}: {message}")


def _uid_if_held(listed: ListedJob) -> str | None:
    if listed.job and listed.suspended and _QUEUE in listed.labels:
        return str(listed.job["metadata"]["uid"])
    return None


def _message(workload: Object) -> str:
    unmet = condition(workload, "QuotaReserved", "False") or condition(workload, "Admitted", "False")
    return str(unmet.get("message", ""))
