"""Follows the states of the hosts that runs are pinned to, and has a reservation ask for those hosts."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterable

from benchyard.model.host_states import HostState, HostStates
from benchyard.model.plan import Plan
from benchyard.providers import host_listing
from benchyard.providers.base import Job, JobRequest, SchedulerUnreachableError, SubmitRejectedError
from benchyard.providers.jobs.client import JobClient
from benchyard.providers.settings import SchedulerSite
from benchyard.text.hostlist import natural

log = logging.getLogger("benchyard")

_SHORTEST_PAUSE_S = 1.0
_NOT_IN_QUEUE = "not among the hosts that the site's jobs may get"


class HostWatch:
    """Asks the scheduler about a site's hosts once in each `poll`, and never if no run is pinned there."""

    def __init__(self, client: JobClient, site: SchedulerSite, plan: Plan) -> None:
        self._client = client
        self._tracker = client.tracker
        self._site = site
        self._plan = plan
        self._points_seen = 0 if plan.has_pinned_runs() else len(plan.points)
        self._pinned: set[str] = set()
        # One for each queue that pinned runs use.
        self._requests: dict[JobRequest, None] = {}
        self._listed = HostStates()
        self._checked_at = -math.inf
        self._has_warned = False
        # For a reservation: its job at the last check, the hosts that it asked for, and why it has lost some.
        self._job_id: str | None = None
        self._asked_for: set[str] | None = None
        self._lost: dict[tuple[str, str], str] = {}

    @property
    def is_needed(self) -> bool:
        """Whether any run is pinned on the site. The plan may grow."""
        plan = self._plan
        settings_seen = set()
        for point in plan.points[self._points_seen :]:
            hosts = plan.pinned_hosts(point) if point.site == self._site.name else ()
            self._pinned.update(hosts)
            if hosts and point.run_settings not in settings_seen:
                settings_seen.add(point.run_settings)
                resources = plan.settings_of(point).resources
                self._requests[host_listing.request_for_queue(self._site.settings, resources)] = None
        self._points_seen = len(plan.points)
        return bool(self._pinned)

    def note_lost(self, job_id: str, hosts: Iterable[str], reason: str) -> None:
        """A reservation goes on without these hosts."""
        self._lost.update({(job_id, host): reason for host in hosts})
        self._checked_at = -math.inf

    async def check(self, now: bool = False) -> HostStates | None:
        """The states of the pinned hosts, if it is time to look at them again."""
        if not self.is_needed:
            return None
        job = self._running_reservation()
        job_id = job.id if job else None
        is_due = self._tracker.now - self._checked_at >= max(_SHORTEST_PAUSE_S, self._site.settings.poll)
        if not (now or is_due or job_id != self._job_id):
            return None
        self._job_id = job_id
        await self._ask()
        self._checked_at = self._tracker.now
        if job:
            return HostStates({host: self._state_in(job, host) for host in self._pinned})
        await self._cancel_hopeless_reservation()
        return HostStates(self._without_own_jobs(), self._listed.unlisted_problem)

    async def with_hosts(self, request: JobRequest) -> JobRequest:
        """What to submit. A reservation names the pinned hosts that work, and others to make up its size."""
        if not self._site.reserves or not self.is_needed:
            return request
        await self._ask()
        working = sorted((host for host in self._pinned if not self._listed.problem_of(host)), key=natural)
        self._asked_for = set(working)
        if not working:
            return request
        # Others would only make it wait longer, unless there is a use for them.
        least = request.nodes if self._site.settings.keep or self._has_unpinned_runs() else len(working)
        hosts = host_listing.to_reserve(self._listed.by_name, working, least, least)
        self._asked_for = set(hosts)
        return dataclasses.replace(request, nodes=len(hosts), most_nodes=0, hosts=tuple(hosts))

    def _has_unpinned_runs(self) -> bool:
        plan = self._plan
        return any(point.site == self._site.name and not plan.pinned_hosts(point) for point in plan.points)

    async def _ask(self) -> None:
        """Without an answer, the last one stands."""
        client = self._client
        if client.attached or client.is_silent:
            return
        by_name: dict[str, HostState] = {}
        try:
            for request in list(self._requests):
                by_name |= await host_listing.host_states(client.scheduler, client.front, request)
        except (SchedulerUnreachableError, SubmitRejectedError) as error:
            if not self._has_warned:
                self._has_warned = True
                outcome = "A run may wait for a host that is down, for as long as the site's `start_within` allows."
                log.warning(f"{self._site.label}: its hosts cannot be checked: {str(error).rstrip('.')}. {outcome}")
        else:
            self._listed = HostStates(by_name, _NOT_IN_QUEUE)

    def _running_reservation(self) -> Job | None:
        if not self._site.reserves:
            return None
        jobs = [tracked.job for tracked in self._tracker.live()]
        return next((job for job in jobs if job.state == "running" and job.hosts), None)

    def _state_in(self, job: Job, host: str) -> HostState:
        """A job keeps a host that is drained meanwhile. Its own name for a host may have the domain."""
        for name in job.hosts:
            if name == host or name.startswith(f"{host}."):
                return HostState(self._lost.get((job.id, name)))
        return HostState(self._listed.problem_of(host) or f"not in the reservation, job {job.id}")

    def _without_own_jobs(self) -> dict[str, HostState]:
        """A host counts as busy only with the jobs of others. A reservation waits for all its hosts together."""
        ours = {host for tracked in self._tracker.jobs.values() for host in tracked.job.hosts}
        states = dict(self._listed.by_name)
        for host, state in states.items():
            if state.is_busy and (host in ours or self._site.reserves):
                states[host] = HostState(state.problem)
        return states

    async def _cancel_hopeless_reservation(self) -> None:
        """One that waits for a host which has gone down is replaced. An earlier controller's may wait for any."""
        if not self._site.settings.nodes:
            return
        asked_for = self._pinned if self._asked_for is None else self._asked_for
        if not any(map(self._listed.problem_of, asked_for)):
            return
        waiting = [tracked for tracked in self._tracker.live() if tracked.job.state == "waiting"]
        with contextlib.suppress(SchedulerUnreachableError):
            await self._client.cancel(waiting)
