"""Why Kueue keeps a Job suspended. It says so only on a Workload of its own, which the user may not be able to read."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from benchyard.errors import SiteError
from benchyard.providers.base import Job
from benchyard.providers.kubernetes.manifests import Object
from benchyard.providers.kubernetes.objects import Seen, condition

_WORKLOADS = "workloads.kueue.x-k8s.io"
_QUEUE = "kueue.x-k8s.io/queue-name"
_JOB_UID = "kueue.x-k8s.io/job-uid"
_NO_QUEUE = r"(Local|Cluster)Queue \S+ doesn't exist"
# Kueue suspends every new Job, and admits it within this time if there is room.
_ADMITTING_S = 3.0
_ASK_EVERY_S = 30.0


class Kueue:
    """`limit_s` is how long a queue may be missing before that is believed."""

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._next_ask_at = 0.0
        # By a Job's uid: since when it has been suspended, and what its Workload last said.
        self._since: dict[str, float] = {}
        self._said: dict[str, str] = {}

    async def explain(
        self, jobs: list[Job], found: Mapping[str, Seen], get: Callable[[str, str], Awaitable[list[Object]]]
    ) -> list[Job]:
        """The same jobs, with a reason for each that Kueue holds. `get` lists objects by kind and selector."""
        held = {job.id: uid for job in jobs if job.state == "waiting" and (uid := _uid_if_held(found[job.id]))}
        now = time.monotonic()
        self._since = {uid: self._since.get(uid, now) for uid in held.values()}
        if self._since and now >= max(self._next_ask_at, min(self._since.values()) + _ADMITTING_S):
            self._next_ask_at = now + _ASK_EVERY_S
            try:
                workloads = await get(_WORKLOADS, f"--selector={_JOB_UID} in ({','.join(self._since)})")
            except SiteError:
                workloads = []
            self._said = {each["metadata"]["labels"][_JOB_UID]: _message(each) for each in workloads}
        return [self._explained(job, found[job.id], held[job.id], now) if job.id in held else job for job in jobs]

    def _explained(self, job: Job, seen: Seen, uid: str, now: float) -> Job:
        waits = f'Kueue has not admitted it to the queue "{seen.labels[_QUEUE]}"'
        said = self._said.get(uid)
        if not said:
            return replace(job, reason=f"{waits}. `kubectl describe workloads` says why")
        if re.search(_NO_QUEUE, said):
            reason = f"Kueue says: {said}. Check the label {_QUEUE} in the site's `patch`"
            return replace(job, reason=reason, hopeless="request" if now - self._since[uid] >= self._limit_s else None)
        return replace(job, reason=f"{waits}: {said}")


def _uid_if_held(seen: Seen) -> str | None:
    if seen.job and seen.suspended and _QUEUE in seen.labels:
        return str(seen.job["metadata"]["uid"])
    return None


def _message(workload: Object) -> str:
    unmet = condition(workload, "QuotaReserved", "False") or condition(workload, "Admitted", "False")
    return str(unmet.get("message", ""))
