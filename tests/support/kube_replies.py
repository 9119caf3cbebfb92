"""Kubernetes's objects and messages, cut from what 1.34 said in the lab, and ways to show them to the scheduler."""

import asyncio

from benchyard.model.plan import Container
from benchyard.providers.base import JobRequest, Submission
from benchyard.providers.front_end import CommandResult
from benchyard.providers.kubernetes import manifests
from benchyard.providers.kubernetes.objects import group
from benchyard.providers.kubernetes.scheduler import Kubernetes
from benchyard.providers.kubernetes.states import JobWatcher
from support.front_ends import ScriptedFrontEnd
from support.sites import site_of

PREFIX = "benchyard-l1-"
NAME = f"{PREFIX}00abcd"
ID = f"{NAME}-1"
STARTED = "2027-01-01T00:00:00Z"
STARTED_S = 1798761600
NO_GPU = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
NO_VICTIM = " no new claims to deallocate, preemption: 0/3 nodes are available: 3 Preemption is not helpful."
REFUSED = f'Error creating: pods "{ID}-1-2q9kk" is forbidden: '
QUOTA = "exceeded quota: small, requested: pods=1, used: pods=1, limited: pods=1"
UNPULLED = 'failed to pull and unpack image "base:10": failed to resolve reference "base:10": '
CREATING = 'Error from server ({}): error when creating "STDIN": '
TOO_MANY = CREATING.format("Forbidden") + f'jobs.batch "{NAME}-2" is forbidden: exceeded quota: small'
OVER_LIMIT = "Pod ephemeral local storage usage exceeds the total limit of containers 1Mi. "
CONTAINER_OVER_LIMIT = 'Container main exceeded its local ephemeral storage limit "1Mi". '
NODE_LOW = "The node was low on resource: ephemeral-storage. Container main was using 14Gi, request is 0. "
UNAUTHORIZED = "error: You must be logged in to the server (Unauthorized)"


def site(**settings):
    return site_of("kubernetes", **settings)


def submission(count=1, campaign="c", name=NAME, mounts=(), shm_bytes=0, **request):
    request = JobRequest(**request, container=Container("base:1", mounts, shm_bytes))
    return Submission(name, request, "", "", count, campaign=campaign)


def manifest(settings=(), **request):
    return manifests.jobs(site(**dict(settings)), submission(**request))[0]


def pod_spec(settings=(), **request):
    return manifest(settings, **request)["spec"]["template"]["spec"]


def condition(kind, status="True", reason=None, message=None):
    return {"type": kind, "status": status} | ({"reason": reason, "message": message} if reason else {})


def pod(state=None, *conditions, deleted=False, node="node1", **status):
    ours = [{"name": "main", "state": state, "imageID": "base@sha256:d785"}] if state else []
    status = {"phase": "Pending", "startTime": STARTED, "conditions": conditions, "containerStatuses": ours, **status}
    return {"kind": "Pod", "deleted": deleted, "spec": {"nodeName": node} if node else {}, "status": status}


def running(*conditions, **more):
    return pod({"running": {"startedAt": STARTED}}, *conditions, phase="Running", **more)


def waiting(reason, message=None, **more):
    return pod({"waiting": {"reason": reason, "message": message}}, **more)


def over(code, why="Error", said=None, **more):
    return pod({"terminated": {"exitCode": code, "reason": why, "message": said}}, **more)


def unplaced(message=NO_GPU + NO_VICTIM):
    return pod(None, condition("PodScheduled", "False", "Unschedulable", message), node=None)


def event(reason, message, of="Pod", kind="Warning", when=STARTED):
    about = {"kind": of, "name": f"{ID}-0-abcde" if of == "Pod" else ID}
    return {"involvedObject": about, "reason": reason, "message": message, "type": kind, "lastTimestamp": when}


def objects(*pods, failed=None, suspend=False, settings=(), avoided=(), **request):
    """A Job of ours, with these as its pods."""
    (job,) = manifests.jobs(site(**dict(settings)), submission(**{"nodes": len(pods) or 1, **request}), avoided)
    job["metadata"]["uid"] = "dd306077"
    job["spec"]["suspend"] = suspend
    job["status"] = {"conditions": [condition("FailureTarget", "True", failed, "so it is")]} if failed else {}
    template = job["spec"]["template"]
    found = [job]
    for index, each in enumerate(pods):
        metadata = {
            "name": f"{job['metadata']['name']}-{index}-abcde",
            "labels": template["metadata"]["labels"],
            "annotations": {"batch.kubernetes.io/job-completion-index": str(index)},
            **({"deletionTimestamp": STARTED} if each["deleted"] else {}),
        }
        found.append({**each, "metadata": metadata, "spec": template["spec"] | each["spec"]})
    return found


class Watcher:
    """Shows listings to a JobWatcher, `at` seconds after the pods have started, and returns the first job."""

    def __init__(self):
        self.watch = JobWatcher(site(start_within=600, gather_within=60))

    def __call__(self, found, *events, at=0):
        return self.watch.judge(group(found), events, STARTED_S + at)[0]


class Cluster:
    """Calls the scheduler's methods, and has kubectl give these replies in turn.

    A reply that is a list is of objects, and one that is text is a failure.
    """

    def __init__(self, *replies, **settings):
        self.now = 0.0
        self.scheduler = Kubernetes(site(**settings), clock=lambda: self.now)
        self._front = ScriptedFrontEnd(kubectl=[*map(_as_reply, replies), _one_call_too_many])

    def __call__(self, method, *arguments):
        return asyncio.run(getattr(self.scheduler, method)(self._front, *arguments))

    @property
    def calls(self):
        """The command line and the stdin of each."""
        return [(" ".join(command.argv), command.stdin) for command in self._front.commands]


def _as_reply(reply):
    if isinstance(reply, list):
        return {"items": reply}
    return CommandResult(1, "", reply) if isinstance(reply, str) else reply


def _one_call_too_many(command):
    raise AssertionError(f"no reply is left for {command.argv}")
