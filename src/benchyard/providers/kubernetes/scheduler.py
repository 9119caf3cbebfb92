"""Kubernetes, through kubectl. A job's pods only hold still, until they are entered."""

import functools
import json
import logging
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from benchyard.errors import SiteError
from benchyard.model.plan import Container
from benchyard.providers import base
from benchyard.providers.abilities import Arrays, MakesHosts, SelfCheck
from benchyard.providers.base import Job, JobRequest, Submission
from benchyard.providers.front_end import CommandResult, FrontEnd
from benchyard.providers.kubernetes import manifests, reasons, states, walltime
from benchyard.providers.kubernetes import objects as kube_objects
from benchyard.providers.kubernetes.kueue import Kueue
from benchyard.providers.kubernetes.manifests import Object
from benchyard.providers.kubernetes.objects import Seen
from benchyard.providers.kubernetes.settings import KubernetesSettings, KubernetesSite

log = logging.getLogger("benchyard")

# By API group and resource, as in docs/role.yaml.
PERMISSIONS = {
    ("batch", "jobs"): ("create", "list", "patch", "delete"),
    ("", "pods"): ("get", "list", "patch"),
    ("", "pods/exec"): ("create",),
    ("", "services"): ("create", "list", "patch"),
    ("", "events"): ("list",),
}
_FULL = r"exceeded quota|status unknown for quota"
_INVALID = r'\((BadRequest|Invalid|NotFound)\)|" is invalid|error validating data: (?!failed to download)'
_REFUSED = (
    rf"{_INVALID}|\((Forbidden|RequestEntityTooLarge)\)|denied (the )?request|unknown (shorthand )?flag"
    r"|context was not found|context \S+ does not exist|no context exists|invalid configuration|error loading config"
    r"|error: stat |invalid argument|Missing or incomplete configuration|does not match the namespace"
)
# Credentials that have worked may be between an expiry and a renewal. kubectl tries localhost:8080 if it has none.
_STRANGER = r"Unauthorized|must be logged in|provide credentials|getting credentials|x509: |localhost:8080"


class Kubernetes(base.Scheduler[KubernetesSettings], Arrays, MakesHosts, SelfCheck):
    settings_type = KubernetesSettings

    def __init__(self, site: KubernetesSite) -> None:
        super().__init__(site)
        self._has_worked = False
        self._watches: dict[str, states.Watch] = {}
        self._kueue = Kueue(self.settings.start_within)
        # Each Job, as it was last listed.
        self._seen: dict[str, Seen] = {}
        self._warned_of_deadlines = False

    def can_throttle(self) -> bool:
        return False

    def _document(self, submission: Submission) -> str:
        """All that a submission comes to, for people to read. Really, a Service is made only once its Job runs."""
        objects = manifests.jobs(self.site, submission)
        if submission.request.nodes > 1:
            objects += [manifests.service(job) for job in objects]
        return manifests.as_yaml(objects)

    async def submit(self, front: FrontEnd, submission: Submission) -> list[str]:
        """A pod gets nothing of our environment, so the secrets are left out."""
        argv = self._argv("create", "--output=name", "-f", "-")
        if front.is_recording:
            await front.run(argv, stdin=self._document(submission))
            return []
        watch = self._watch(manifests.lease_of(submission.name))
        avoided = watch.avoided(manifests.kind_of(submission.request), time.time())
        jobs = manifests.jobs(self.site, submission, avoided)
        result = await self._change(front, argv, _stream(jobs), len(jobs))
        there = re.findall(r"^job\.batch/(\S+)", result.stdout, re.MULTILINE)
        there += re.findall(r'jobs\.batch "(\S+)" already exists', result.stderr)
        created = [name for job in jobs if (name := job["metadata"]["name"]) in there]
        self._has_worked |= bool(created)
        if len(created) < len(jobs):
            error = self._error(result)
            if not created or isinstance(error, base.SchedulerUnreachableError):
                raise error
        return created

    async def poll(self, front: FrontEnd, prefix: str | None, known: Collection[str] = ()) -> list[Job]:
        # Whole leases are listed, because whether a job is hopeless depends on the others.
        leases = {manifests.lease_of(job_id.rpartition("-")[0]) for job_id in known}
        if prefix is not None:
            leases.add(manifests.lease_of(prefix))
        if not leases:
            return []
        jobs = await self._survey(front, () if "" in leases else leases)
        return [job for job in jobs if job.id in known or (prefix is not None and job.name.startswith(prefix))]

    async def cancel(self, front: FrontEnd, ids: Collection[str]) -> None:
        if ids:
            argv = self._argv("delete", "jobs.batch", "--cascade=background", "--ignore-not-found", "--wait=false")
            # A user's kuberc may have it ask first. With no answer it deletes nothing, and still exits with 0.
            self._check(await self._change(front, [*argv, *ids], "y\n", len(ids)))

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        return self._argv("exec", "-i", f"--container={manifests.CONTAINER}", host, "--")

    async def prepare(self, front: FrontEnd, job: Job) -> list[str]:
        if job.id not in self._seen:
            await self.poll(front, None, [job.id])
        seen = self._seen.get(job.id)
        if not seen or not seen.job:
            return []
        if len(job.hosts) > 1:
            service = manifests.service(seen.job)
            result = await front.run(self._argv("create", "--validate=false", "-f", "-"), stdin=_stream([service]))
            if "(AlreadyExists)" not in result.stderr:
                self._check(result)
        if deadline_s := walltime.shorter_deadline_s(seen):
            await self._set_deadline(front, job, deadline_s)
        return list(job.hosts)

    async def _set_deadline(self, front: FrontEnd, job: Job, deadline_s: int) -> None:
        patch = json.dumps({"spec": {"activeDeadlineSeconds": deadline_s}})
        result = await front.run(self._argv("patch", "pods", *job.hosts, "--type=merge", f"--patch={patch}"))
        try:
            self._check(result)
        except base.SubmitRejectedError as error:
            # A pod that has gone needs no deadline. After any other refusal, it still has the longer one.
            if "(NotFound)" not in result.stderr and not self._warned_of_deadlines:
                self._warned_of_deadlines = True
                log.warning(f"{self.site.label}: pods may last up to an hour past their `walltime` ({error}).")

    def avoid(self, job: Job, node: str, reason: str) -> None:
        if seen := self._seen.get(job.id):
            self._watch(seen.labels[manifests.LEASE]).avoid(seen.kind, node, reason, time.time())

    async def label(self, front: FrontEnd, job: Job, attempt: str) -> None:
        kinds = "jobs.batch,pods" + ",services" * (len(job.hosts) > 1)
        pair = f"{manifests.ATTEMPT}={manifests.label(attempt)}"
        await front.run(self._argv("label", kinds, f"--selector={manifests.JOB}={job.id}", "--overwrite", pair))

    async def examine(self, front: FrontEnd) -> list[str]:
        request = JobRequest(container=Container(self.settings.image or "image"))
        (job,) = manifests.jobs(self.site, Submission("benchyard-check", request, "", ""))
        trial = _stream([job])
        create = ("create", "-f", "-")
        # The namespace may come from the site, its options, or the context. kubectl knows which.
        words = ("--dry-run=client", "--validate=false", "--output=jsonpath={.metadata.namespace}")
        result = await front.run(self._argv(*create, *words), stdin=trial)
        if result.code != 0:
            raise self._error(result)
        namespace = result.stdout.strip()
        # `auth can-i` takes a call for each, and its --list leaves out what a cloud's own authorizer allows.
        needs = [(group, resource, verb) for (group, resource), verbs in PERMISSIONS.items() for verb in verbs]
        words = ("--validate=false", "--output", r'jsonpath={.status.allowed}{"\n"}')
        result = await front.run(
            self._argv(*create, *words), stdin=_stream(_review(namespace, *each) for each in needs)
        )
        self._check(result)
        if len(answers := result.stdout.split()) != len(needs):
            raise base.SchedulerUnreachableError(f"kubectl: {result.words}")
        answered = zip(needs, answers, strict=True)
        if missing := [f"{verb} {resource}" for (_, resource, verb), answer in answered if answer != "true"]:
            raise base.SubmitRejectedError(
                f'in the namespace "{namespace}", you may not {", ".join(missing)}. '
                "Check its name, or ask for the Role in docs/role.yaml."
            )
        # Shows a missing namespace or a bad patch. A policy's refusal may be only of this made-up Job.
        result = await front.run(self._argv(*create, "--dry-run=server"), stdin=trial)
        if result.code != 0 and re.search(_INVALID, result.stderr) and "denied" not in result.stderr:
            raise self._error(result)
        if violation := re.search(r"would violate PodSecurity .*", result.stderr):
            return await self._examine_pod_security(front, job, violation[0])
        return []

    async def _examine_pod_security(self, front: FrontEnd, job: Object, violation: str) -> list[str]:
        """A Job gets the same warning whether or not the level is enforced. Only a trial pod shows which."""
        trial = _stream([manifests.pod(job)])
        result = await front.run(self._argv("create", "-f", "-", "--dry-run=server"), stdin=trial)
        if result.code == 0:
            return []
        advice = ""
        if self.site.sudo:
            advice = " The site's `sudo: true` asks for privileged pods: remove it."
        elif violation.startswith('would violate PodSecurity "restricted'):
            advice = f" {reasons.RESTRICTED_PODS}."
        if refusal := re.search(r"violates PodSecurity .*", result.stderr):
            raise base.SubmitRejectedError(f"the namespace refuses every pod, as it {refusal[0]}.{advice}")
        return [f"the pods {violation}. If the namespace enforces that level, every run will fail.{advice}"]

    def _watch(self, lease: str) -> states.Watch:
        if lease not in self._watches:
            self._watches[lease] = states.Watch(self.site)
        return self._watches[lease]

    async def _survey(self, front: FrontEnd, leases: Collection[str]) -> list[Job]:
        """With no leases, all of them."""
        selector = f"{manifests.LEASE} in ({','.join(sorted(leases))})" if leases else manifests.LEASE
        found: dict[str, list[Seen]] = defaultdict(list, {each: [] for each in leases or self._watches})
        for seen in states.group(await self._get(front, "jobs.batch,pods", f"--selector={selector}")):
            found[seen.labels[manifests.LEASE]].append(seen)
        watches = [(self._watch(each), found[each]) for each in found]
        events = []
        if any(watch.needs_events(some, time.time()) for watch, some in watches):
            unusual = ",".join(f"reason!={reason}" for reason in kube_objects.ROUTINE_EVENTS)
            events = await self._get(front, "events", f"--field-selector={unusual}")
        listed = {seen.id: seen for some in found.values() for seen in some}
        others = {name: seen for name, seen in self._seen.items() if seen.labels[manifests.LEASE] not in found}
        self._seen = others | listed
        jobs = [job for watch, some in watches for job in watch.judge(some, events, time.time())]
        return await self._kueue.explain(jobs, listed, functools.partial(self._get, front))

    async def _get(self, front: FrontEnd, kinds: str, selection: str) -> list[Object]:
        result = await front.run(self._argv("get", kinds, selection, "--output=json"))
        self._check(result)
        try:
            return list(json.loads(result.stdout)["items"])
        except (ValueError, KeyError, TypeError):
            raise base.SchedulerUnreachableError(f"kubectl gave no list of {kinds}: {result.words}") from None

    async def _change(self, front: FrontEnd, argv: Sequence[str], stdin: str = "", count: int = 1) -> CommandResult:
        # kubectl makes a request for each Job, one after the other.
        return await front.run(argv, stdin=stdin, timeout_s=60 + count)

    def _argv(self, *words: str) -> list[str]:
        """With no --request-timeout: inside a pod, that makes kubectl ignore the pod's service account."""
        where = {"context": self.settings.context, "namespace": self.site.namespace}
        return [
            "kubectl",
            *(f"--{name}={value}" for name, value in where.items() if value),
            *self.settings.options,
            *words,
        ]

    def _check(self, result: CommandResult) -> None:
        if result.code != 0:
            raise self._error(result)
        self._has_worked = True

    def _error(self, result: CommandResult) -> SiteError:
        lines = [line for line in result.stderr.splitlines() if not re.match(r"Warning: |.*\(AlreadyExists\)", line)]
        text = "\n".join(lines) if result.code else ""
        kind: type[SiteError] = base.SchedulerUnreachableError
        if re.search(_FULL, text):
            kind = base.QueueFullError
        elif re.search(_REFUSED, text) or (not self._has_worked and re.search(_STRANGER, text)):
            kind = base.SubmitRejectedError
        # kubectl logs each of its tries before it sums up, and says the same of every Job.
        lines = [line for line in lines if not re.match(r"[EWI][0-9]{4} ", line)] or lines
        alike = {re.sub(r'"benchyard-[^"]*"', "", line): line for line in reversed(lines)}
        words = CommandResult(result.code, "", "\n".join(reversed(alike.values()))).words
        if self.site.sudo and "privileged" in words:
            words = f"{words.rstrip('.')}. The site's `sudo: true` asks for privileged pods: remove it"
        return kind("kubectl: " + words.replace('error when creating "STDIN": ', "").removeprefix("error: "))


def _stream(objects: Iterable[Object]) -> str:
    return "".join(json.dumps(each) + "\n" for each in objects)


def _review(namespace: str, group: str, resource: str, verb: str) -> Object:
    resource, _, part = resource.partition("/")
    about = {"namespace": namespace, "group": group, "resource": resource, "subresource": part, "verb": verb}
    kind = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
    return {**kind, "spec": {"resourceAttributes": about}}
