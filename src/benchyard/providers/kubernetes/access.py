"""For `benchyard check`: whether the user may do all that we need, and whether the namespace takes our pods."""

import re
from typing import NamedTuple

from benchyard.model.plan import Container
from benchyard.providers.base import JobRequest, SchedulerUnreachableError, Submission, SubmitRejectedError
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.kubernetes import manifests, reasons
from benchyard.providers.kubernetes.kubectl import INVALID, SUDO_ADVICE, Kubectl, as_stream
from benchyard.providers.kubernetes.manifests import Object
from benchyard.providers.kubernetes.settings import KubernetesSite

# The verbs that we need, by API group and resource, as in docs/sites/role.yaml.
PERMISSIONS = {
    ("batch", "jobs"): ("create", "list", "patch", "delete"),
    ("", "pods"): ("get", "list", "patch"),
    ("", "pods/exec"): ("create",),
    ("", "services"): ("create", "list", "patch"),
    ("", "events"): ("list",),
}
_CREATE = ("create", "-f", "-")


class _Permission(NamedTuple):
    """One thing that the user must be allowed to do."""

    group: str
    resource: str
    verb: str

    def review(self, namespace: str) -> Object:
        """The object whose creation says whether the user has it."""
        resource, _, subresource = self.resource.partition("/")
        attributes = {
            "namespace": namespace,
            "group": self.group,
            "resource": resource,
            "subresource": subresource,
            "verb": self.verb,
        }
        return {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": attributes},
        }


async def examine(front: FrontEnd, kubectl: Kubectl, site: KubernetesSite) -> list[str]:
    """Raises SubmitRejectedError if our Jobs would be refused. Returns warnings. It creates nothing."""
    request = JobRequest(container=Container(site.settings.image or "image"))
    (job,) = manifests.jobs(site, Submission("benchyard-check", request, "", ""))
    await _check_permissions(front, kubectl, await _namespace(front, kubectl, job))
    # Shows a missing namespace or a bad patch. A policy's refusal may be only of this made-up Job.
    result = await kubectl.run(front, *_CREATE, "--dry-run=server", stdin=as_stream([job]))
    if result.code != 0 and re.search(INVALID, result.stderr) and "denied" not in result.stderr:
        raise kubectl.error(result)
    if violation := re.search(r"would violate PodSecurity .*", result.stderr):
        return await _examine_pod_security(front, kubectl, site, job, violation[0])
    return []


async def _namespace(front: FrontEnd, kubectl: Kubectl, job: Object) -> str:
    """It may come from the site, its options, or the context. kubectl knows which."""
    options = ("--dry-run=client", "--validate=false", "--output=jsonpath={.metadata.namespace}")
    result = await kubectl.run(front, *_CREATE, *options, stdin=as_stream([job]))
    if result.code != 0:
        raise kubectl.error(result)
    return result.stdout.strip()


async def _check_permissions(front: FrontEnd, kubectl: Kubectl, namespace: str) -> None:
    """`auth can-i` takes a call for each, and its --list leaves out what a cloud's own authorizer allows."""
    needed = []
    for (group, resource), verbs in PERMISSIONS.items():
        needed += [_Permission(group, resource, verb) for verb in verbs]
    options = ("--validate=false", "--output", r'jsonpath={.status.allowed}{"\n"}')
    reviews = as_stream(permission.review(namespace) for permission in needed)
    result = await kubectl.run(front, *_CREATE, *options, stdin=reviews)
    kubectl.check(result)
    answers = result.stdout.split()
    if len(answers) != len(needed):
        raise SchedulerUnreachableError(f"kubectl: {result.words}")
    missing = [permission for permission, answer in zip(needed, answers, strict=True) if answer != "true"]
    if missing:
        actions = ", ".join(f"{permission.verb} {permission.resource}" for permission in missing)
        advice = "Check its name, or ask for the Role in docs/sites/role.yaml."
        raise SubmitRejectedError(f'in the namespace "{namespace}", you may not {actions}. {advice}')


async def _examine_pod_security(
    front: FrontEnd, kubectl: Kubectl, site: KubernetesSite, job: Object, violation: str
) -> list[str]:
    """A Job gets the same warning whether or not the level is enforced. Only a trial pod shows which."""
    result = await kubectl.run(front, *_CREATE, "--dry-run=server", stdin=as_stream([manifests.pod(job)]))
    if result.code == 0:
        return []
    advice = ""
    if site.sudo:
        advice = f" {SUDO_ADVICE}."
    elif violation.startswith('would violate PodSecurity "restricted'):
        advice = f" {reasons.RESTRICTED_PODS}."
    if refusal := re.search(r"violates PodSecurity .*", result.stderr):
        raise SubmitRejectedError(f"the namespace refuses every pod, as it {refusal[0]}.{advice}")
    return [f"the pods {violation}. If the namespace enforces that level, every run will fail.{advice}"]
