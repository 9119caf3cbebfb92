"""The class `Kubernetes` against the real thing, as a service account that has only the documented Role."""

import asyncio
import itertools
import json
import os
import re
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import yaml
from support.bench import wait_for
from support.front_ends import submit_command
from support.sites import site_of

from benchyard.model.plan import Container
from benchyard.model.records import Target
from benchyard.providers import local
from benchyard.providers.base import (
    JobRequest,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
)
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.kubernetes.scheduler import Kubernetes

pytestmark = pytest.mark.timeout(400)
MANUAL = Path(__file__).parents[2] / "docs/sites/kubernetes.md"
NUMBERS = itertools.count(1)
CLAIM = """{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
    spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}}}"""


class User:
    """Calls the scheduler's methods in a namespace of its own, and waits for them."""

    def __init__(self, kube, wait, **settings):
        self.kube = kube
        self.wait = wait
        self.namespace = kube.namespace()
        with mock.patch.dict(os.environ, self.namespace.environment):
            self.front_end = wait(FrontEnd.open(wait(local.connect(Target("local", "x"))), "x"))
        self.scheduler = scheduler(**settings)
        self.ids = {}
        self.jobs = {}

    def __call__(self, method, *arguments, by=None):
        return self.wait(getattr(by or self.scheduler, method)(self.front_end, *arguments))

    def submission(self, count=1, image=None, mounts=(), shm_bytes=0, **request):
        request = JobRequest(**request, container=Container(image or self.kube.minimal_image, mounts, shm_bytes))
        return Submission(f"benchyard-lease-{next(NUMBERS):06x}", request, "", "", count, campaign="été 2027/" * 9)

    def submit(self, case, site=(), **request):
        (self.ids[case],) = self("submit", self.submission(**request), by=scheduler(**dict(site)))

    def poll(self):
        self.jobs = {job.id: job for job in self("poll", "benchyard-lease-")}
        return self.jobs

    def until(self, case, condition):
        def reached():
            job = self.jobs.get(self.ids[case])
            return job if job and condition(job) else self.poll() and None

        try:
            return wait_for(reached, 180)
        except AssertionError:
            pytest.fail(f"{case} is still {self.jobs.get(self.ids[case])!r}")

    def running(self, case):
        return self.until(case, lambda job: job.state == "running")

    def ended(self, case):
        return self.until(case, lambda job: job.state == "ended")

    def enter(self, job, script, index=0):
        argv = [*self.scheduler.enter(job, job.hosts[index], self.front_end.environment), "sh"]
        environment = {**os.environ, **self.namespace.environment}
        return subprocess.run(argv, input=script, env=environment, capture_output=True, text=True, timeout=60)


def scheduler(**settings):
    return Kubernetes(site_of("kubernetes", **{"image_pull_policy": "Never", **settings}))


def instead(*words):
    """A site whose pods run this, and do not wait to be entered."""
    return {"patch": {"spec": {"containers": [{"command": None, "args": list(words)}]}}}


@pytest.fixture(scope="module")
def users(kube_lab):
    made = []
    with asyncio.Runner() as runner:

        def make(**settings):
            made.append(User(kube_lab, runner.run, **settings))
            return made[-1]

        yield make
        for user in made:
            runner.run(user.front_end.relay.close())


@pytest.fixture(scope="module")
def user(users):
    """Has submitted every case at once, since each takes seconds to come about."""
    user = users()
    user.namespace.kubectl("create", "secret", "generic", "tokens", "--from-literal=TOKEN=s3, cret")
    user.namespace.kubectl("create", "-f", "-", stdin=CLAIM)
    nobody = {"metadata": {"labels": {"queue": 5}}, "spec": {"securityContext": {"runAsUser": 65534}}}
    mounts = (("pvc/data", "/all", False), ("pvc/data/part", "/part", True), ("/etc/passwd", "/of-node", True))
    wide = {"nodes": 2, "gpus": 1, "memory_bytes": 200 << 20, "shm_bytes": 32 << 20, "walltime_s": 600}
    volume = {"name": "v", "configMap": {"name": "absent"}}
    mounted = {"volumes": [volume], "containers": [{"volumeMounts": [{"name": "v", "mountPath": "/v"}]}]}
    hog = instead("sh", "-c", "sleep 1; x=x; while :; do x=$x$x; done")
    slow_start = {"name": "slow", "image": user.kube.minimal_image, "command": ["sleep", "7"]}
    glutton = instead("sh", "-c", "head -c 4000000 /dev/zero >/benchyard/big; sleep 600")
    glutton["patch"]["spec"]["containers"][0]["resources"] = {"limits": {"ephemeral-storage": "1Mi"}}
    no_path = {"patch": {"spec": {"containers": [{"env": [{"name": "PATH", "value": "/none"}]}]}}}
    cases = {
        "wide": {"site": {"secrets_from": ["tokens"], "patch": nobody}, "mounts": mounts, **wide},
        "exit 7": {"site": instead("sh", "-c", "exit 7")},
        "hog": {"site": hog, "memory_bytes": 32 << 20},
        "late": {"walltime_s": 5, "site": {"patch": {"spec": {"initContainers": [slow_start]}}}},
        "glutton": {"site": glutton},
        "deleted": {"nodes": 2, "site": {"placement": "pack"}},
        "evicted": {"site": {"node": ["node2"]}},
        "capped": {},
        # With a request of its own, as a Job that asks for the same as one that runs has its node blamed.
        "no sh": {"site": no_path, "shm_bytes": 1 << 20},
        "no sleep": {"image": user.kube.image, "mounts": (("/etc/passwd", "/usr/bin/sleep", True),)},
        "no image": {"image": user.kube.image + "0"},
        "bad image": {"image": "UPPER CASE"},
        "no claim": {"mounts": (("pvc/absent", "/data", False),)},
        "no secret": {"site": {"secrets_from": ["absent"]}},
        "no map": {"site": {"patch": {"spec": mounted}}},
        "no account": {"site": {"service_account": "absent"}},
        "greedy": {"gpus": 3},
        "rejected": {"gpus": 3, "site": {"patch": {"spec": {"nodeName": "node1"}}}},
        "exclusive": {"exclusive": True, "site": {"node": ["node2"]}},
    }
    exclusive = cases.pop("exclusive")
    submissions = [(scheduler(**each.pop("site", {})), user.submission(**each)) for each in cases.values()]

    async def submit():
        return await asyncio.gather(*(by.submit(user.front_end, each) for by, each in submissions))

    user.ids |= {case: ids[0] for case, ids in zip(cases, user.wait(submit()), strict=True)}
    user.running("evicted")
    user.submit("exclusive", **exclusive)
    return user


def test_pods_on_separate_nodes_have_what_was_asked_for_and_reach_each_other(user):
    job = user.running("wide")
    assert [host.rsplit("-", 2)[:2] for host in job.hosts] == [[job.id, "0"], [job.id, "1"]]
    assert len({pod.node for pod in job.made_hosts}) == 2 and job.made_hosts[0].image.startswith("sha256:")
    assert 500 < job.left_s <= 600
    assert user("prepare", job) == user("prepare", job, by=scheduler()) == list(job.hosts)
    script = f"""
        id -u; echo "$TOKEN"; touch /benchyard/a /all/part/b && ls /part; touch /part/c || echo read-only
        df -k /dev/shm | awk 'END {{ print $1, $2 }}'; grep -c ^root: /of-node; ls /var/run/secrets || echo no token
        until nc -w 1 {job.made_hosts[0].address} 1 2>&1 | grep -q refused; do sleep 0.2; done
        orphan=$(sleep 0.1 >/dev/null & echo $!); while [ -e /proc/$orphan ]; do sleep 0.1; done; echo reaped
    """
    said = user.enter(job, script, index=1).stdout.splitlines()
    assert said == ["65534", "s3, cret", "b", "read-only", "tmpfs 32768", "1", "no token", "reaped"]
    user("label", job, "0123abcd-1")
    found = user.namespace.get("jobs,pods,services", "--selector=benchyard/attempt=0123abcd-1,queue=5")
    assert [each["kind"] for each in found] == ["Job", "Pod", "Pod", "Service"]


def test_a_start_that_is_longer_than_the_wall_time_takes_none_of_it(user):
    job = user.running("late")
    user("prepare", job)
    (pod,) = user.namespace.get("pods", f"--selector=benchyard/job={job.id}")
    assert 7 + 5 < pod["spec"]["activeDeadlineSeconds"] < 400
    job = user.ended("late")
    assert job.verdict == "timeout" and "DeadlineExceeded" in job.reason


def test_an_exclusive_job_waits_while_another_of_ours_is_on_its_node(user):
    job = user.until("exclusive", lambda job: job.reason)
    assert (job.state, job.hopeless) == ("waiting", None) and "anti-affinity" in job.reason


def test_pods_that_are_taken_away_say_how(user):
    deleted, evicted, capped = map(user.running, ("deleted", "evicted", "capped"))
    assert evicted.made_hosts[0].node == "node2"
    assert (
        user.enter(evicted, f"hostname; grep -cw {evicted.made_hosts[0].address} /etc/hosts").stdout.split()[1] == "1"
    )
    user.namespace.kubectl("delete", "pod", deleted.hosts[1], "--wait=false")
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted.hosts[0]}})
    path = f"/api/v1/namespaces/{user.namespace.name}/pods/{evicted.hosts[0]}/eviction"
    user.kube.kubectl("create", "--raw", path, "-f", "-", stdin=eviction)
    user.namespace.kubectl("patch", "job", capped.id, "--patch", '{"spec": {"activeDeadlineSeconds": 1}}')
    expected = [("preempted", "was deleted"), ("preempted", "was evicted")]
    for case, (verdict, words) in zip(("deleted", "evicted"), expected, strict=True):
        assert user.ended(case).verdict == verdict and words in user.ended(case).reason
    selector = f"--selector=benchyard/job in ({deleted.id},{evicted.id},{capped.id})"
    wait_for(lambda: not user.namespace.get("pods", selector), 120)
    # To one who comes late, there is only the Job.
    found = {job.id: job for job in user("poll", None, [deleted.id, evicted.id, capped.id], by=scheduler())}
    for job, (verdict, words) in zip((deleted, evicted, capped), [*expected, ("timeout", "Deadline")], strict=True):
        assert found[job.id].verdict == verdict and words in found[job.id].reason


@pytest.mark.parametrize(
    ("case", "verdict", "words"),
    [
        ("exit 7", "failed", "exit code 7"),
        ("hog", "oom", "OOMKilled"),
        ("glutton", "disk", "storage"),
        ("rejected", "preempted", "was rejected by node1"),
    ],
)
def test_each_ending_has_its_own_cause(user, case, verdict, words):
    job = user.ended(case)
    assert job.verdict == verdict and words in job.reason


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("no sh", '"sh": executable file not found'),
        ("no sleep", "the image has no `sleep`"),
        ("no image", "is not present with pull policy of Never"),
        ("bad image", "InvalidImageName"),
        ("no claim", 'persistentvolumeclaim "absent" not found'),
        ("no secret", 'secret "absent" not found'),
        ("no map", 'configmap "absent" not found'),
        ("no account", 'serviceaccount "absent" not found'),
    ],
)
def test_what_cannot_heal_is_hopeless_at_once(user, case, words):
    job = user.until(case, lambda job: job.hopeless)
    assert (job.state, job.hopeless) == ("waiting", "setup") and words in job.reason


def test_too_many_gpus_are_hopeless_only_once_nothing_else_runs_and_cancelling_leaves_nothing(user):
    greedy = user.until("greedy", lambda job: job.reason)
    impatient = scheduler(start_within=0)
    assert "3 Insufficient nvidia.com/gpu" in greedy.reason
    user.running("wide")
    assert user("poll", None, [greedy.id, "benchyard-lease-ffffff-1"], by=impatient) == [greedy]
    others = [each for each in user.ids.values() if each != greedy.id]
    user("cancel", others)
    assert {(job.state, job.hosts) for job in user.poll().values() if job.id in others} <= {("running", ())}
    assert user("poll", None, [greedy.id], by=impatient)[0].hopeless == "size"
    user("cancel", [*others, greedy.id])
    wait_for(lambda: not user.poll(), 120)
    assert user.namespace.left() == []


@pytest.fixture(scope="module")
def limited(users):
    """Its namespace has room for one pod and three Jobs, and demands limits."""
    user = users(gather_within=0)
    user.namespace.kubectl("create", "quota", "small", "--hard=pods=1,count/jobs.batch=3,limits.memory=1Gi")
    wait_for(lambda: len(user.namespace.get("quota")[0]["status"].get("used", ())) == 3, 120)
    return user


def test_quotas_refuse_pods_and_jobs_in_their_own_words(limited):
    limited.submit("unlimited")
    limited.submit("gang", nodes=2, memory_bytes=64 << 20)
    job = limited.until("unlimited", lambda job: job.hopeless)
    assert job.hopeless == "setup" and "must specify limits.memory" in job.reason
    job = limited.ended("gang")
    assert job.verdict == "preempted" and job.reason.startswith("only 1 of its 2 pods found a node: ")
    assert "exceeded quota" in job.reason
    (limited.ids["over"],) = limited("submit", limited.submission(count=3, memory_bytes=64 << 20))
    job = limited.until("over", lambda job: job.reason)
    assert (job.state, job.hopeless) == ("waiting", None) and "exceeded quota: small" in job.reason
    with pytest.raises(QueueFullError, match=r"exceeded quota: small, requested: count/jobs\.batch=1"):
        limited("submit", limited.submission(count=2))


def test_jobs_are_deleted_for_a_user_whose_kubectl_asks_first(limited, tmp_path):
    asks = "{command: delete, options: [{name: interactive, default: 'true'}]}"
    (tmp_path / "kuberc").write_text(f"apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\ndefaults: [{asks}]")
    if not limited.poll():
        limited.submit("asked", memory_bytes=64 << 20)
    limited("cancel", list(limited.poll()), by=scheduler(options=[f"--kuberc={tmp_path / 'kuberc'}"]))
    assert not limited.namespace.get("jobs")


def test_pod_security_s_refusal_is_hopeless(limited):
    limited("cancel", list(limited.ids.values()))
    limited.kube.kubectl("label", "namespace", limited.namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    limited.namespace.kubectl("delete", "quota", "small")
    limited.submit("lax")
    job = limited.until("lax", lambda job: job.hopeless)
    assert job.hopeless == "setup" and "violates PodSecurity" in job.reason and "`patch`" in job.reason


def test_examining_finds_a_restricted_namespace_and_the_manual_s_patch_suits_it(users):
    user = users()
    administrator = {
        "namespace": user.namespace.name,
        "options": [f"--kubeconfig={user.kube.environment['KUBECONFIG']}"],
    }
    user.kube.kubectl("label", "namespace", user.namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    (warning,) = wait_for(lambda: user("examine"))
    assert "would violate PodSecurity" in warning and "`patch`" in warning
    with pytest.raises(SubmitRejectedError, match=r"refuses every pod.*runAsNonRoot"):
        user("examine", by=scheduler(**administrator))
    patch = yaml.safe_load(re.search(r"title=restricted.yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])["patch"]
    assert user("examine", by=scheduler(patch=patch)) == []
    user.submit("strict", site={"patch": patch})
    assert user.enter(user.running("strict"), "touch /benchyard/a && id -u").stdout == "65534\n"
    user.namespace.delete()


def test_what_is_printed_is_accepted_by_the_cluster(limited):
    tolerations = [{"key": "gpu", "operator": "Exists"}]
    by = scheduler(
        placement="spread", node_selector={"a": "12e3", "b": "y"}, tolerations=tolerations, pull_secrets=["p"]
    )
    document = submit_command(by, limited.submission(nodes=2, cpus=1, exclusive=True)).stdin
    said = limited.namespace.kubectl("create", "--dry-run=server", "--output=name", "-f", "-", stdin=document)
    assert [line.partition("/")[0] for line in said.split()] == ["job.batch", "service"]


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"namespace": "default"}, SubmitRejectedError, "cannot create resource"),
        ({"context": "absent"}, SubmitRejectedError, "absent"),
        ({"options": ["--token=expired"]}, SubmitRejectedError, "logged in|credentials"),
        ({"options": ["--absent"]}, SubmitRejectedError, "unknown flag"),
        ({"patch": {"spec": {"hostNetwrok": True}}}, SubmitRejectedError, "hostNetwrok"),
        ({"patch": {"spec": {"dnsPolicy": "Odd"}}}, SubmitRejectedError, "dnsPolicy"),
        ({"options": ["--request-timeout=1ms"]}, SchedulerUnreachableError, "(?i)timeout|deadline"),
    ],
)
def test_a_submission_that_fails_says_whether_to_try_again(limited, settings, error, words):
    with pytest.raises(error, match=words):
        limited("submit", limited.submission(), by=scheduler(**settings))


def test_examining_names_what_is_missing(limited):
    limited("examine")
    assert limited("poll", "benchyard-check") == []
    with pytest.raises(SubmitRejectedError, match="hostNetwrok"):
        limited("examine", by=scheduler(patch={"spec": {"hostNetwrok": True}}))
    administrator = [f"--kubeconfig={limited.kube.environment['KUBECONFIG']}"]
    with pytest.raises(SubmitRejectedError, match='namespaces "absent" not found'):
        limited("examine", by=scheduler(namespace="absent", options=administrator))
    limited.namespace.kubectl("patch", "role", "benchyard", "--type=json", '-p=[{"op": "remove", "path": "/rules/2"}]')
    with pytest.raises(
        SubmitRejectedError, match=rf'"{limited.namespace.name}", you may not create pods/exec\. .*role.yaml'
    ):
        limited("examine")
