"""Kubernetes, through kubectl. A Job's pods run nothing of their own: they wait to be entered."""

import functools
import json
import logging
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from benchyard.model.host_states import HostState
from benchyard.providers.abilities import Arrays, MakesHosts, NamedHosts, SelfCheck
from benchyard.providers.base import (
    Job,
    JobRequest,
    Scheduler,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
)
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.kubernetes import access, manifests, node_states, objects, walltime
from benchyard.providers.kubernetes.kubectl import Kubectl, as_stream
from benchyard.providers.kubernetes.kueue import Kueue
from benchyard.providers.kubernetes.objects import ListedJob
from benchyard.providers.kubernetes.settings import KubernetesSettings, KubernetesSite
from benchyard.providers.kubernetes.states import JobWatcher

log = logging.getLogger("benchyard")

_CREATE_JOBS = ("create", "--output=name", "-f", "-")


class Kubernetes(Scheduler[KubernetesSettings], Arrays, MakesHosts, NamedHosts, SelfCheck):
    """Makes an Indexed Job for each of our jobs, with a pod for each host."""

    settings_type = KubernetesSettings

    def __init__(self, site: KubernetesSite, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(site)
        self._kubectl = Kubectl(site)
        self._kueue = Kueue(self.settings.start_within, clock)
        self._watchers: dict[str, JobWatcher] = {}  # by lease
        self._listed: dict[str, ListedJob] = {}  # each Job, as it was last listed
        self._warned_of_deadlines = False

    async def submit(self, front: FrontEnd, submission: Submission) -> list[str]:
        """A pod gets nothing of our environment, so the secrets are left out. Some of the Jobs may be refused."""
        if front.is_recording:
            await self._kubectl.run(front, *_CREATE_JOBS, stdin=manifests.document(self.site, submission))
            return []
        watcher = self._watcher(manifests.lease_of(submission.name))
        avoided = watcher.avoided(manifests.kind_of(submission.request), time.time())
        jobs = manifests.jobs(self.site, submission, avoided)
        result = await self._kubectl.run(front, *_CREATE_JOBS, stdin=as_stream(jobs), requests=len(jobs))
        existing = re.findall(r"^job\.batch/(\S+)", result.stdout, re.MULTILINE)
        existing += re.findall(r'jobs\.batch "(\S+)" already exists', result.stderr)
        created = [name for name in map(objects.name, jobs) if name in existing]
        if created:
            self._kubectl.has_worked = True
        if len(created) < len(jobs):
            error = self._kubectl.error(result)
            if not created or isinstance(error, SchedulerUnreachableError):
                raise error
        return created

    async def poll(self, front: FrontEnd, prefix: str | None, known: Collection[str] = ()) -> list[Job]:
        # Whole leases are listed, because whether a job is hopeless depends on the others.
        leases = {manifests.lease_of(job_id.rpartition("-")[0]) for job_id in known}
        if prefix is not None:
            leases.add(manifests.lease_of(prefix))
        if not leases:
            return []
        jobs = await self._jobs_of(front, None if "" in leases else leases)
        wanted = set(known)
        return [job for job in jobs if job.id in wanted or (prefix is not None and job.name.startswith(prefix))]

    async def _jobs_of(self, front: FrontEnd, leases: Collection[str] | None) -> list[Job]:
        """With None, those of all leases."""
        selector = f"{manifests.LEASE} in ({','.join(sorted(leases))})" if leases else manifests.LEASE
        listed = objects.group(await self._kubectl.get(front, "jobs.batch,pods", f"--selector={selector}"))
        # A watcher must also learn that its lease has no Job left.
        by_lease: dict[str, list[ListedJob]] = {lease: [] for lease in leases or self._watchers}
        for job in listed:
            by_lease.setdefault(job.lease, []).append(job)
        events = []
        if any(self._watcher(lease).needs_events(its_jobs, time.time()) for lease, its_jobs in by_lease.items()):
            unusual = ",".join(f"reason!={reason}" for reason in objects.ROUTINE_EVENTS)
            events = await self._kubectl.get(front, "events", f"--field-selector={unusual}")
        self._listed = {job_id: job for job_id, job in self._listed.items() if job.lease not in by_lease}
        self._listed |= {job.id: job for job in listed}
        jobs = []
        for lease, its_jobs in by_lease.items():
            jobs += self._watcher(lease).judge(its_jobs, events, time.time())
        return await self._kueue.explain(jobs, self._listed, functools.partial(self._kubectl.get, front))

    def _watcher(self, lease: str) -> JobWatcher:
        if lease not in self._watchers:
            self._watchers[lease] = JobWatcher(self.site)
        return self._watchers[lease]

    async def cancel(self, front: FrontEnd, ids: Collection[str]) -> None:
        if not ids:
            return
        delete = ("delete", "jobs.batch", "--cascade=background", "--ignore-not-found", "--wait=false")
        # A user's kuberc may have it ask first. With no answer it deletes nothing, and still exits with 0.
        self._kubectl.check(await self._kubectl.run(front, *delete, *ids, stdin="y\n", requests=len(ids)))

    def can_throttle(self) -> bool:
        return False

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        return self._kubectl.argv("exec", "-i", f"--container={manifests.CONTAINER}", host, "--")

    async def prepare(self, front: FrontEnd, job: Job) -> list[str]:
        """Give the pods names by which to reach each other, and their true deadline."""
        if job.id not in self._listed:
            await self.poll(front, None, [job.id])
        listed = self._listed.get(job.id)
        if not listed or not listed.job:
            return []
        if len(job.hosts) > 1:
            service = as_stream([manifests.service(listed.job)])
            result = await self._kubectl.run(front, "create", "--validate=false", "-f", "-", stdin=service)
            if "(AlreadyExists)" not in result.stderr:
                self._kubectl.check(result)
        if deadline_s := walltime.shorter_deadline_s(listed):
            await self._set_deadline(front, job, deadline_s)
        return list(job.hosts)

    async def _set_deadline(self, front: FrontEnd, job: Job, deadline_s: int) -> None:
        patch = json.dumps({"spec": {"activeDeadlineSeconds": deadline_s}})
        result = await self._kubectl.run(front, "patch", "pods", *job.hosts, "--type=merge", f"--patch={patch}")
        try:
            self._kubectl.check(result)
        except SubmitRejectedError as error:
            # A pod that has gone needs no deadline. After any other refusal, it still has the longer one.
            if "(NotFound)" not in result.stderr and not self._warned_of_deadlines:
                self._warned_of_deadlines = True
                log.warning(f"{self.site.label}: pods may last up to an hour past their `walltime` ({error}).")

    def avoid(self, job: Job, node: str, reason: str) -> None:
        listed = self._listed.get(job.id)
        if listed and not listed.pinned_nodes:
            self._watcher(listed.lease).avoid(listed.kind, node, reason, time.time())

    async def label(self, front: FrontEnd, job: Job, attempt: str) -> None:
        kinds = "jobs.batch,pods,services" if len(job.hosts) > 1 else "jobs.batch,pods"
        label = f"{manifests.ATTEMPT}={manifests.label(attempt)}"
        await self._kubectl.run(front, "label", kinds, f"--selector={manifests.JOB}={job.id}", "--overwrite", label)

    async def host_states(self, front: FrontEnd, request: JobRequest) -> dict[str, HostState]:
        """A user who may not list nodes gets those of the site's `node`, with nothing known of their states."""
        busy = node_states.busy_nodes(self._listed.values())
        labels = ",".join(f"{name}={value}" for name, value in self.settings.node_selector.items())
        try:
            nodes = await self._kubectl.get(front, "nodes", f"--selector={labels}")
        except SubmitRejectedError as error:
            if "(Forbidden)" not in str(error):
                raise
            if not self.settings.node:
                advice = "Name them as the site's `node`, or ask for the ClusterRole in docs/sites/nodes-role.yaml"
                raise SubmitRejectedError(f"you may not list the cluster's nodes. {advice}") from None
            return {node: HostState(is_busy=node in busy) for node in self.settings.node}
        return node_states.node_states(nodes, self.settings, busy)

    async def examine(self, front: FrontEnd) -> list[str]:
        return await access.examine(front, self._kubectl, self.site)
