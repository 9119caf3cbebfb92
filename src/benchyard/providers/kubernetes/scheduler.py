"""Kubernetes, through kubectl. A job's pods only hold still, until they are entered."""

import functools
import json
import logging
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from benchyard.campaign.sites import Site
from benchyard.errors import SiteError
from benchyard.model.plan import Container
from benchyard.providers import base
from benchyard.providers.base import Job, JobRequest, Submission
from benchyard.providers.front_end import CommandResult, FrontEnd
from benchyard.providers.kubernetes import manifests, reasons, states, walltime
from benchyard.providers.kubernetes import objects as kube_objects
from benchyard.providers.kubernetes.kueue import Kueue
from benchyard.providers.kubernetes.manifests import Object
from benchyard.providers.kubernetes.objects import Seen

log = logging.getLogger("benchyard")

# By API group and resource, as in docs/role.yaml.
PERMISSIONS = {
    ("batch", "jobs"): ("create", "list", "patch", "delete"),
    ("", "pods"): ("get", "list", "patch"),
    ("", "pods/exec"): ("create",),
    ("", "services"): ("create", "list", "patch"),
    ("", "events"): ("list",),
}
_FRESH_S = 1.0
_FULL = r"exceeded quota|status unknown for quota"
_INVALID = r'\((BadRequest|Invalid|NotFound)\)|" is invalid|error validating data: (?!failed to download)'
_REFUSED = (
    rf"{_INVALID}|\((Forbidden|RequestEntityTooLarge)\)|denied (the )?request|unknown (shorthand )?flag"
    r"|context was not found|context \S+ does not exist|no context exists|invalid configuration|error loading config"
    r"|error: stat |invalid argument|Missing or incomplete configuration|does not match the namespace"
)
# Credentials that have worked may be between an expiry and a renewal. kubectl tries localhost:8080 if it has none.
_STRANGER = r"Unauthorized|must be logged in|provide credentials|getting credentials|x509: |localhost:8080"


class Kubernetes(base.Scheduler):
    inside = base.JobEnvironment(id="", hosts="", cpus="", launcher=())
    throttles = False

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._has_worked = False
        self._watches: dict[str, states.Watch] = {}
        self._kueue = Kueue(site.start_within)
        # Each Job, as it was last listed.
        self._seen: dict[str, Seen] = {}
        self._warned_of_deadlines = False
        # When the last poll began, its prefix, and its answer. Anything that we change voids it.
        self._polled: tuple[float, str, list[Job]] | None = None
        self._changes = 0

    def command(self, submission: Submission) -> list[str]:
        return self._argv("create", "--output=name", "-f", "-")

    def document(self, submission: Submission) -> str:
        jobs = manifests.jobs(self.site, submission)
        services = map(manifests.service, jobs) if submission.request.nodes > 1 else ()
        return manifests.as_yaml([*jobs, *services])

    async def submit(self, shell: FrontEnd, submission: Submission, secrets: Mapping[str, str]) -> list[str]:
        watch = self._watch(manifests.lease_of(submission.name))
        avoided = watch.avoided(manifests.kind_of(submission.request), time.time())
        jobs = manifests.jobs(self.site, submission, avoided)
        done = await self._change(shell, self.command(submission), _stream(jobs), len(jobs))
        there = re.findall(r"^job\.batch/(\S+)", done.stdout, re.MULTILINE)
        there += re.findall(r'jobs\.batch "(\S+)" already exists', done.stderr)
        created = [name for job in jobs if (name := job["metadata"]["name"]) in there]
        self._has_worked |= bool(created)
        if len(created) < len(jobs):
            error = self._error(done)
            if not created or isinstance(error, base.SchedulerUnreachableError):
                raise error
        return created

    async def poll(self, shell: FrontEnd, prefix: str) -> list[Job]:
        changes = self._changes
        lease = manifests.lease_of(prefix)
        jobs = [job for job in await self._survey(shell, {lease} - {""}) if job.name.startswith(prefix)]
        self._polled = (time.monotonic(), prefix, jobs) if changes == self._changes else None
        return jobs

    async def look_up(self, shell: FrontEnd, ids: Collection[str]) -> list[Job]:
        when, prefix, jobs = self._polled or (-_FRESH_S, "", [])
        if ids and not (time.monotonic() - when < _FRESH_S and all(each.startswith(prefix) for each in ids)):
            # Whole leases, because whether a job is hopeless depends on the others.
            jobs = await self._survey(shell, {manifests.lease_of(each.rpartition("-")[0]) for each in ids})
        return [job for job in jobs if job.id in ids]

    async def cancel(self, shell: FrontEnd, ids: Collection[str]) -> None:
        if ids:
            argv = self._argv("delete", "jobs.batch", "--cascade=background", "--ignore-not-found", "--wait=false")
            # A user's kuberc may have it ask first. With no answer it deletes nothing, and still exits with 0.
            self._check(await self._change(shell, [*argv, *ids], "y\n", len(ids)))

    def output(self, folder: str, job: str) -> str:
        return f"{folder}/{job}.out"

    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        return self._argv("exec", "-i", f"--container={manifests.CONTAINER}", host, "--")

    def current(self, environment: Mapping[str, str]) -> str | None:
        return None

    async def deploy(self, shell: FrontEnd, job: Job) -> list[str]:
        if job.id not in self._seen:
            await self.look_up(shell, [job.id])
        seen = self._seen.get(job.id)
        if not seen or not seen.job:
            return []
        if len(job.hosts) > 1:
            service = manifests.service(seen.job)
            done = await shell.run(self._argv("create", "--validate=false", "-f", "-"), stdin=_stream([service]))
            if "(AlreadyExists)" not in done.stderr:
                self._check(done)
        if deadline_s := walltime.shorter_deadline_s(seen):
            await self._set_deadline(shell, job, deadline_s)
        return list(job.hosts)

    async def _set_deadline(self, shell: FrontEnd, job: Job, deadline_s: int) -> None:
        patch = json.dumps({"spec": {"activeDeadlineSeconds": deadline_s}})
        done = await shell.run(self._argv("patch", "pods", *job.hosts, "--type=merge", f"--patch={patch}"))
        try:
            self._check(done)
        except base.SubmitRejectedError as error:
            # A pod that has gone needs no deadline. After any other refusal, it still has the longer one.
            if "(NotFound)" not in done.stderr and not self._warned_of_deadlines:
                self._warned_of_deadlines = True
                log.warning(f"{self.site.label}: pods may last up to an hour past their `walltime` ({error}).")

    def avoid(self, job: Job, node: str, reason: str) -> None:
        if seen := self._seen.get(job.id):
            self._watch(seen.labels[manifests.LEASE]).avoid(seen.kind, node, reason, time.time())

    async def label(self, shell: FrontEnd, job: Job, attempt: str) -> None:
        kinds = "jobs.batch,pods" + ",services" * (len(job.hosts) > 1)
        pair = f"{manifests.ATTEMPT}={manifests.label(attempt)}"
        await shell.run(self._argv("label", kinds, f"--selector={manifests.JOB}={job.id}", "--overwrite", pair))

    async def examine(self, shell: FrontEnd) -> list[str]:
        request = JobRequest(container=Container(self.site.image or "image"))
        (job,) = manifests.jobs(self.site, Submission("benchyard-check", request, "", ""))
        trial = _stream([job])
        create = ("create", "-f", "-")
        # The namespace may come from the site, its options, or the context. kubectl knows which.
        words = ("--dry-run=client", "--validate=false", "--output=jsonpath={.metadata.namespace}")
        done = await shell.run(self._argv(*create, *words), stdin=trial)
        if done.code != 0:
            raise self._error(done)
        namespace = done.stdout.strip()
        # `auth can-i` takes a call for each, and its --list leaves out what a cloud's own authorizer allows.
        needs = [(group, resource, verb) for (group, resource), verbs in PERMISSIONS.items() for verb in verbs]
        words = ("--validate=false", "--output", r'jsonpath={.status.allowed}{"\n"}')
        done = await shell.run(self._argv(*create, *words), stdin=_stream(_review(namespace, *each) for each in needs))
        self._check(done)
        if len(answers := done.stdout.split()) != len(needs):
            raise base.SchedulerUnreachableError(f"kubectl: {done.words}")
        answered = zip(needs, answers, strict=True)
        if missing := [f"{verb} {resource}" for (_, resource, verb), answer in answered if answer != "true"]:
            raise base.SubmitRejectedError(
                f'in the namespace "{namespace}", you may not {", ".join(missing)}. '
                "Check its name, or ask for the Role in docs/role.yaml."
            )
        # Shows a missing namespace or a bad patch. A policy's refusal may be only of this made-up Job.
        done = await shell.run(self._argv(*create, "--dry-run=server"), stdin=trial)
        if done.code != 0 and re.search(_INVALID, done.stderr) and "denied" not in done.stderr:
            raise self._error(done)
        if violation := re.search(r"would violate PodSecurity .*", done.stderr):
            return await self._examine_pod_security(shell, job, violation[0])
        return []

    async def _examine_pod_security(self, shell: FrontEnd, job: Object, violation: str) -> list[str]:
        """A Job gets the same warning whether or not the level is enforced. Only a trial pod shows which."""
        trial = _stream([manifests.pod(job)])
        done = await shell.run(self._argv("create", "-f", "-", "--dry-run=server"), stdin=trial)
        if done.code == 0:
            return []
        advice = ""
        if self.site.sudo:
            advice = " The site's `sudo: true` asks for privileged pods: remove it."
        elif violation.startswith('would violate PodSecurity "restricted'):
            advice = f" {reasons.RESTRICTED_PODS}."
        if refusal := re.search(r"violates PodSecurity .*", done.stderr):
            raise base.SubmitRejectedError(f"the namespace refuses every pod, as it {refusal[0]}.{advice}")
        return [f"the pods {violation}. If the namespace enforces that level, every run will fail.{advice}"]

    def _watch(self, lease: str) -> states.Watch:
        if lease not in self._watches:
            self._watches[lease] = states.Watch(self.site)
        return self._watches[lease]

    async def _survey(self, shell: FrontEnd, leases: Collection[str]) -> list[Job]:
        """With no leases, all of them."""
        selector = f"{manifests.LEASE} in ({','.join(sorted(leases))})" if leases else manifests.LEASE
        found: dict[str, list[Seen]] = defaultdict(list, {each: [] for each in leases or self._watches})
        for seen in states.group(await self._get(shell, "jobs.batch,pods", f"--selector={selector}")):
            found[seen.labels[manifests.LEASE]].append(seen)
        watches = [(self._watch(each), found[each]) for each in found]
        events = []
        if any(watch.needs_events(some, time.time()) for watch, some in watches):
            unusual = ",".join(f"reason!={reason}" for reason in kube_objects.ROUTINE_EVENTS)
            events = await self._get(shell, "events", f"--field-selector={unusual}")
        listed = {seen.id: seen for some in found.values() for seen in some}
        others = {name: seen for name, seen in self._seen.items() if seen.labels[manifests.LEASE] not in found}
        self._seen = others | listed
        jobs = [job for watch, some in watches for job in watch.judge(some, events, time.time())]
        return await self._kueue.explain(jobs, listed, functools.partial(self._get, shell))

    async def _get(self, shell: FrontEnd, kinds: str, selection: str) -> list[Object]:
        done = await shell.run(self._argv("get", kinds, selection, "--output=json"))
        self._check(done)
        try:
            return list(json.loads(done.stdout)["items"])
        except (ValueError, KeyError, TypeError):
            raise base.SchedulerUnreachableError(f"kubectl gave no list of {kinds}: {done.words}") from None

    async def _change(self, shell: FrontEnd, argv: Sequence[str], stdin: str = "", count: int = 1) -> CommandResult:
        try:
            # kubectl makes a request for each Job, one after the other.
            return await shell.run(argv, stdin=stdin, timeout_s=60 + count)
        finally:
            self._polled = None
            self._changes = self._changes + 1

    def _argv(self, *words: str) -> list[str]:
        """With no --request-timeout: inside a pod, that makes kubectl ignore the pod's service account."""
        where = {"context": self.site.context, "namespace": self.site.namespace}
        return ["kubectl", *(f"--{name}={value}" for name, value in where.items() if value), *self.site.options, *words]

    def _check(self, done: CommandResult) -> None:
        if done.code != 0:
            raise self._error(done)
        self._has_worked = True

    def _error(self, done: CommandResult) -> SiteError:
        lines = [line for line in done.stderr.splitlines() if not re.match(r"Warning: |.*\(AlreadyExists\)", line)]
        said = "\n".join(lines) if done.code else ""
        kind: type[SiteError] = base.SchedulerUnreachableError
        if re.search(_FULL, said):
            kind = base.QueueFullError
        elif re.search(_REFUSED, said) or (not self._has_worked and re.search(_STRANGER, said)):
            kind = base.SubmitRejectedError
        # kubectl logs each of its tries before it sums up, and says the same of every Job.
        lines = [line for line in lines if not re.match(r"[EWI][0-9]{4} ", line)] or lines
        alike = {re.sub(r'"benchyard-[^"]*"', "", line): line for line in reversed(lines)}
        words = CommandResult(done.code, "", "\n".join(reversed(alike.values()))).words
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
