"""What we say to Kubernetes, and what we make of its replies. Those are cut from what 1.34 said in the lab.

The ones marked "invented" are those that the lab cannot bring about.
"""

import json
import re
from pathlib import Path

import pytest
import yaml
from support.front_ends import submit_command
from support.kube_replies import (
    CONTAINER_OVER_LIMIT,
    CREATING,
    ID,
    NAME,
    NO_GPU,
    NODE_LOW,
    OVER_LIMIT,
    PREFIX,
    QUOTA,
    REFUSED,
    STARTED_S,
    TOO_MANY,
    UNAUTHORIZED,
    UNPULLED,
    Cluster,
    Watcher,
    condition,
    event,
    manifest,
    objects,
    over,
    pod,
    pod_spec,
    running,
    site,
    submission,
    unplaced,
    waiting,
)

from benchyard.providers.base import (
    Job,
    MadeHost,
    QueueFullError,
    SchedulerUnreachableError,
    SubmitRejectedError,
)
from benchyard.providers.front_end import CommandResult
from benchyard.providers.kubernetes.access import PERMISSIONS
from benchyard.providers.kubernetes.objects import group
from benchyard.providers.kubernetes.scheduler import Kubernetes


def test_a_job_is_never_run_again_and_asks_for_exactly_its_resources():
    job = manifest({"gpu_resource": "amd.com/gpu"}, nodes=3, cpus=2, gpus=1, memory_bytes=3 << 29, walltime_s=1.5)
    spec = job["spec"]["template"]["spec"]
    assert [job["spec"][key] for key in ("completions", "parallelism", "backoffLimit")] == [3, 3, 0]
    assert "activeDeadlineSeconds" not in job["spec"]
    assert spec["activeDeadlineSeconds"] == 3600 + 2
    assert (spec["restartPolicy"], spec["subdomain"], spec["automountServiceAccountToken"]) == ("Never", ID, False)
    amounts = {"cpu": "2", "memory": "1536Mi", "amd.com/gpu": "1"}
    assert spec["containers"][0]["resources"] == {"requests": amounts, "limits": amounts}
    assert "automountServiceAccountToken" not in pod_spec({"service_account": "trainer"})


def test_any_campaign_s_name_gives_a_valid_label_of_its_own():
    names = ["plain", "a b", "a-b", "a/b", "_a", "été", "日本", "x" * 63, "x" * 64, "x" * 65, "a." * 40]
    found = [manifest(campaign=name)["metadata"] for name in names]
    labels = [each["labels"]["benchyard/campaign"] for each in found]
    assert all(re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", each, re.ASCII) for each in labels)
    assert len(set(labels)) == len(names)
    assert labels[0] == "plain"
    assert [each["annotations"]["benchyard/campaign"] for each in found] == names


def test_a_claim_is_one_volume_however_often_it_is_mounted():
    spec = pod_spec(mounts=(("pvc/data", "/a", False), ("pvc/data/x/y", "/b", True), ("/dev/shm", "/dev/shm", False)))
    assert spec["volumes"] == [
        {"name": "benchyard", "emptyDir": {}},
        {"name": "mount-1", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "mount-2", "hostPath": {"path": "/dev/shm"}},
    ]
    mount = {"name": "mount-1", "mountPath": "/b", "subPath": "x/y", "readOnly": True}
    assert spec["containers"][0]["volumeMounts"][2] == mount
    with pytest.raises(SubmitRejectedError, match='cannot mount "data"'):
        pod_spec(mounts=(("data", "/a", False),))


@pytest.mark.parametrize(
    ("placement", "kind", "how"),
    [("separate", "podAntiAffinity", "req"), ("spread", "podAntiAffinity", "pre"), ("pack", "podAffinity", "pre")],
)
def test_placement_is_among_a_job_s_own_pods(placement, kind, how):
    affinity = pod_spec({"placement": placement}, nodes=2)["affinity"]
    ((when, [term]),) = affinity.pop(kind).items()
    assert when.startswith(how)
    assert not affinity
    assert term.get("podAffinityTerm", term)["labelSelector"] == {"matchLabels": {"benchyard/job": ID}}
    assert "affinity" not in pod_spec({"placement": placement})


def test_a_patch_merges_removes_and_appends():
    containers = [{"resources": {"limits": {"rdma/ib": 1}}, "imagePullPolicy": None}, {"name": "side", "image": "s"}]
    spec = {
        "containers": containers,
        "volumes": [{"name": "benchyard", "emptyDir": None, "hostPath": {"path": "/fast"}}],
        "tolerations": [{"key": "b"}],
        "enableServiceLinks": None,
    }
    found = pod_spec({"patch": {"spec": spec}, "tolerations": [{"key": "a"}], "image_pull_policy": "Never"}, cpus=1)
    ours, side = found["containers"]
    assert ours["resources"] == {"requests": {"cpu": "1"}, "limits": {"cpu": "1", "rdma/ib": 1}}
    assert "imagePullPolicy" not in ours
    assert "enableServiceLinks" not in found
    assert side == containers[1]
    assert found["volumes"][0] == {"name": "benchyard", "hostPath": {"path": "/fast"}}
    assert len(found["volumes"]) == 2
    assert found["tolerations"] == [{"key": "a"}, {"key": "b"}]


@pytest.mark.parametrize(
    "metadata", [None, {"labels": None}, {"labels": {"benchyard/job": None, "benchyard/lease": 1}}]
)
def test_a_patch_cannot_hide_a_job_from_us(metadata):
    job = manifest({"patch": {"metadata": metadata}})
    for labels in (job["metadata"]["labels"], job["spec"]["template"]["metadata"]["labels"]):
        assert (labels["benchyard/job"], labels["benchyard/lease"]) == (ID, "l1")


def test_a_patch_s_labels_and_annotations_are_on_the_job_too():
    found = manifest({"patch": {"metadata": {"labels": {"queue": 5}, "annotations": {"mesh": False}}}})["metadata"]
    assert (found["labels"]["queue"], found["annotations"]["mesh"]) == ("5", "false")
    with pytest.raises(SubmitRejectedError, match="`labels` in the site's `patch` must be a mapping"):
        manifest({"patch": {"metadata": {"labels": ["queue"]}}})


def test_the_document_has_services_only_for_several_nodes_and_nothing_that_kubectl_would_misread():
    text = submit_command(Kubernetes(site()), submission(count=2, nodes=2, cpus=1, campaign="12e3")).stdin
    assert [each["kind"] for each in yaml.safe_load_all(text)] == ["Job", "Job", "Service", "Service"]
    assert 'benchyard/campaign: "12e3"' in text
    assert "&id" not in text
    assert "Service\n" not in submit_command(Kubernetes(site()), submission()).stdin


def test_a_job_runs_only_once_all_its_pods_do_and_lists_them_by_index():
    assert Watcher()(objects(running(), waiting("ContainerCreating"))).state == "waiting"
    assert Watcher()(objects(running(), nodes=2)).state == "waiting"
    job = Watcher()(objects(*[running()] * 11, walltime_s=100)[::-1], at=30)
    assert (job.state, job.name, job.left_s) == ("running", NAME, 70)
    assert job.hosts == tuple(f"{ID}-{index}-abcde" for index in range(11))
    assert job.made_hosts[10] == MadeHost("node1", f"{ID}-10.{ID}", "sha256:d785")
    assert Watcher()(objects(running())).made_hosts[0].address == f"{ID}-0"


def test_a_job_is_listed_without_hosts_until_its_pods_are_gone():
    job = Watcher()(objects(running())[1:])
    assert (job.id, job.name, job.state, job.hosts) == (ID, NAME, "running", ())


@pytest.mark.parametrize(
    ("culprit", "verdict", "words"),
    [
        (over(7, phase="Running"), "failed", "exit code 7"),
        (over(137, "OOMKilled", phase="Running"), "oom", "OOMKilled"),
        (over(143, phase="Failed", reason="DeadlineExceeded", message="Pod was active"), "timeout", "Pod was active"),
        (over(143, phase="Failed", reason="Evicted", message=OVER_LIMIT), "disk", "evicted: Pod ephemeral"),
        (over(137, phase="Failed", reason="Evicted", message='Usage of EmptyDir volume "shm" exceeds'), "disk", "shm"),
        # Invented, from the kubelet's source.
        (over(137, phase="Failed", reason="Evicted", message=CONTAINER_OVER_LIMIT), "disk", "Container main"),
        (over(137, phase="Failed", reason="Evicted", message=NODE_LOW), "preempted", "evicted: The node was low"),
        (pod(phase="Failed", reason="OutOfnvidia.com/gpu", message="Pod was rejected"), "preempted", "by node1"),
        (running(condition("Ready", "False"), condition("ContainersReady")), "node", "node1 is not ready"),
        (
            running(condition("DisruptionTarget", "True", "EvictionByEvictionAPI", "Eviction API"), deleted=True),
            "preempted",
            "was evicted: Eviction API",
        ),
        (
            running(condition("DisruptionTarget", "True", "PreemptionByScheduler", "default-scheduler"), deleted=True),
            "preempted",
            "was preempted: default-scheduler",
        ),
        (over(143, phase="Failed", deleted=True), "preempted", "a pod was deleted"),
    ],
)
def test_an_ending_is_blamed_on_its_cause_and_not_on_the_pods_deleted_after_it(culprit, verdict, words):
    watcher = Watcher()
    job = watcher(objects(running(deleted=True), culprit, failed="BackoffLimitExceeded"))
    assert (job.state, job.verdict) == ("ended", verdict)
    assert words in job.reason
    assert watcher(objects(nodes=2, failed="BackoffLimitExceeded")) == job


@pytest.mark.parametrize(
    ("failed", "events", "verdict", "words"),
    [
        ("BackoffLimitExceeded", [], "preempted", "a pod was deleted"),
        ("PodFailurePolicy", [], "preempted", "a pod was evicted"),
        ("PodFailurePolicy", [event("Preempted", "Preempted by pod dd30")], "preempted", "preempted: Preempted by"),
        ("PodFailurePolicy", [event("NodeNotReady", "Node is not ready")], "node", "lost its node"),
        ("DeadlineExceeded", [], "timeout", "DeadlineExceeded"),
    ],
)
def test_an_ending_is_told_even_when_the_pods_are_gone(failed, events, verdict, words):
    job = Watcher()(objects(failed=failed), *events)
    assert (job.state, job.verdict) == ("ended", verdict)
    assert words in job.reason


def test_a_suspended_job_waits_for_ever_unless_it_has_run():
    watcher = Watcher()
    held = objects(suspend=True)
    assert [watcher(held, at=at) for at in (0, 9999)] == [Job(ID, NAME, "waiting", "the Job is suspended")] * 2
    assert watcher(objects(running())).state == "running"
    assert watcher(held) == Job(ID, NAME, "ended", "the Job was suspended", "preempted")


@pytest.mark.parametrize(
    ("pods", "events", "words"),
    [
        ([waiting("ErrImageNeverPull", 'Container image "base:10" is not present')], [], "is not present"),
        ([waiting("InvalidImageName", "invalid reference format")], [], "invalid reference"),
        ([waiting("CreateContainerConfigError", 'secret "absent" not found')], [], 'secret "absent"'),
        ([over(128, "StartError", 'exec: "sh": executable file not found', phase="Failed")], [], '"sh"'),
        ([over(127)], [], "no `sleep`"),
        ([unplaced('0/3 nodes are available: persistentvolumeclaim "absent" not found. not found')], [], "claim"),
        ([waiting("ContainerCreating")], [event("FailedMount", 'volume "v" : configmap "absent" not found')], "map"),
        ([], [event("FailedCreate", REFUSED + "failed quota: small: must specify limits.memory", "Job")], "limits"),
        ([], [event("FailedCreate", REFUSED + 'violates PodSecurity "restricted:latest"', "Job")], "PodSecurity"),
        ([], [event("FailedCreate", REFUSED + 'serviceaccount "absent" not found', "Job")], "serviceaccount"),
        # Invented.
        ([waiting("ErrImagePull", UNPULLED + "base:10: not found")], [], "not found"),
        ([waiting("CreateContainerConfigError", "couldn't find key A in Secret bench/keys")], [], "key A"),
        ([waiting("CreateContainerConfigError", "container has runAsNonRoot and image will run as root")], [], "root"),
        ([waiting("ImagePullBackOff", "Back-off")], [event("Failed", "Failed to pull: manifest unknown")], "unknown"),
    ],
)
def test_what_cannot_heal_is_hopeless_at_once(pods, events, words):
    job = Watcher()(objects(*pods), *events)
    assert (job.state, job.hopeless) == ("waiting", "setup")
    assert words in job.reason


@pytest.mark.parametrize(
    ("pods", "events"),
    [
        ([waiting("ErrImagePull", UNPULLED + "connect: connection refused")], []),
        # Invented.
        ([waiting("ContainerCreating")], [event("FailedMount", 'configmap "kube-root-ca.crt" not found')]),
        ([waiting("CreateContainerConfigError", "failed to sync secret cache: timed out")], []),
        ([], [event("FailedCreate", REFUSED + 'serviceaccount "default" not found', "Job")]),
    ],
)
def test_what_may_heal_is_given_time(pods, events):
    watcher = Watcher()
    assert [watcher(objects(*pods), *events, at=at).hopeless for at in (0, 599, 600)] == [None, None, "setup"]


def test_a_long_pull_after_a_failure_that_has_healed_just_waits():
    watcher = Watcher()
    found = objects(waiting("ContainerCreating"))
    failure = event("FailedMount", "timed out")
    pull = event("Pulling", "Pulling", "Pod", "Normal", "2027-01-01T00:01Z")
    assert watcher(found, failure).reason == "FailedMount: timed out"
    assert watcher(found, pull, failure, at=9999) == Job(ID, NAME, "waiting", "Pulling")


@pytest.mark.parametrize(
    ("pods", "events", "reason"),
    [([unplaced()], [], NO_GPU), ([], [event("FailedCreate", REFUSED + QUOTA, "Job")], QUOTA)],
)
def test_a_lack_of_room_is_hopeless_only_after_a_time_in_which_nothing_of_ours_ran(pods, events, reason):
    watcher = Watcher()
    stuck = objects(*pods)
    other = objects(running(), name=f"{PREFIX}111111")
    assert watcher(stuck, *events) == Job(ID, NAME, "waiting", reason)
    assert watcher(stuck + other, *events, at=700).hopeless is None
    leaving = other[1:]
    assert [watcher(stuck + leaving, *events, at=at).hopeless for at in (701, 1300, 1301)] == [None, None, "size"]


def test_a_job_with_part_of_its_nodes_gives_them_back_until_its_kind_is_hopeless():
    watcher = Watcher()
    first, second = (objects(running(), unplaced(), name=PREFIX + name) for name in ("111111", "222222"))
    assert [watcher(first, at=at).state for at in (0, 59)] == ["waiting", "waiting"]
    job = watcher(first, at=60)
    assert (job.state, job.verdict) == ("ended", "preempted")
    assert job.reason == f"only 1 of its 2 pods found a node: {NO_GPU}"
    assert watcher(first[1:], at=61).hosts == ()
    assert [watcher(second, at=at).hopeless for at in (599, 600)] == [None, "size"]
    assert watcher(objects(unplaced(), gpus=1), at=601).hopeless is None


@pytest.mark.parametrize("whose", ["match pod", "satisfy existing pods"])
@pytest.mark.parametrize("seen_together", [True, False])
def test_a_pod_that_the_scheduler_has_forgotten_behind_ours_is_replaced_and_not_hopeless(whose, seen_together):
    watcher = Watcher()
    ours = objects(running(), name=f"{PREFIX}111111")
    stuck = objects(unplaced(f"0/3 nodes are available: 3 node(s) didn't {whose} anti-affinity rules."))
    watcher(stuck + ours if seen_together else ours)
    assert watcher(stuck, at=1).state == "waiting"
    job = watcher(stuck, at=700)
    assert (job.state, job.verdict, job.hopeless) == ("ended", "preempted", None)


def test_a_pod_is_privileged_only_where_the_site_allows_it():
    contexts = [pod_spec({"sudo": sudo})["containers"][0].get("securityContext") for sudo in (False, True)]
    assert contexts == [None, {"privileged": True}]


def test_every_call_says_where_and_nothing_that_would_disown_a_pod_s_service_account():
    cluster = Cluster([], CommandResult(0, "", ""), context="c", namespace="n", options=["--as=bob"])
    assert cluster("poll", "benchyard-check") == []
    cluster("cancel", [ID])
    cluster("cancel", [])
    start = "kubectl --context=c --namespace=n --as=bob "
    assert [call.removeprefix(start).split()[0] for call, _ in cluster.calls] == ["get", "delete"]
    entry = " ".join(cluster.scheduler.enter(Job(ID, NAME, "running"), "pod", {}))
    assert entry == "kubectl --context=c --namespace=n --as=bob exec -i --container=main pod --"


def test_healthy_jobs_take_one_call_even_when_a_known_one_has_gone():
    cluster = Cluster(objects(running()), [])
    assert [job.id for job in cluster("poll", PREFIX, [ID, f"{NAME}-2"])] == [ID]
    assert len(cluster.calls) == 1
    assert cluster("poll", None, [ID]) == []
    assert cluster.calls[1] == cluster.calls[0]
    assert "benchyard/lease in (l1)" in cluster.calls[0][0]


def test_events_are_needed_for_missing_pods_and_for_ones_that_are_long_in_the_making():
    cluster = Cluster(objects(), [event("FailedCreate", REFUSED + QUOTA, "Job")])
    assert cluster("poll", PREFIX)[0].reason == QUOTA
    watcher = Watcher()
    found = objects(waiting("ContainerCreating"))
    watcher(found)
    assert [watcher.watch.needs_events(group(found), STARTED_S + at) for at in (1, 5)] == [False, True]
    for found in (objects(unplaced()) + objects(running(), name=f"{PREFIX}111111"), objects(suspend=True)):
        watcher(found)
        assert not watcher.watch.needs_events(group(found), STARTED_S + 99)


def test_the_service_goes_with_its_job_and_may_be_there_already():
    cluster = Cluster(objects(running(), running()), CREATING.format("AlreadyExists") + "services already exists")
    (job,) = cluster("poll", PREFIX)
    assert cluster("prepare", job) == list(job.hosts)
    service = json.loads(cluster.calls[1][1])
    assert service["metadata"]["ownerReferences"][0]["uid"] == "dd306077"
    assert service["spec"]["publishNotReadyAddresses"] is True


def test_a_submission_returns_the_jobs_that_exist_unless_more_may():
    first = f"job.batch/{ID}\n"
    again = CREATING.format("AlreadyExists") + f'jobs.batch "{ID}" already exists\n'
    cluster = Cluster(
        CommandResult(1, first, TOO_MANY), CommandResult(1, "", again + TOO_MANY), CommandResult(None, first, "")
    )
    assert [cluster("submit", submission(count=2)) for _ in range(2)] == [[ID], [ID]]
    with pytest.raises(SchedulerUnreachableError):
        cluster("submit", submission(count=2))


@pytest.mark.parametrize(
    ("said", "error", "words"),
    [
        (TOO_MANY, QueueFullError, "exceeded quota"),
        (CREATING.format("Forbidden") + "jobs.batch is forbidden", SubmitRejectedError, r"\(Forbidden\): jobs"),
        (CREATING.format("NotFound") + 'namespaces "absent" not found', SubmitRejectedError, "absent"),
        (CREATING.format("BadRequest") + "strict decoding error: unknown field", SubmitRejectedError, "unknown field"),
        (f'The Job "{ID}" is invalid: spec.template.spec.dnsPolicy', SubmitRejectedError, "dnsPolicy"),
        ('error: context "absent" does not exist', SubmitRejectedError, "^kubectl: context"),
        (UNAUTHORIZED, SubmitRejectedError, "logged in"),
        (
            "E1225 memcache.go:265] x\nThe connection to the server a:1 was refused",
            SchedulerUnreachableError,
            "^kubectl: The conn",
        ),
        (
            "error: error validating data: failed to download openapi: context deadline exceeded",
            SchedulerUnreachableError,
            "dead",
        ),
        # Invented.
        (
            "Warning: exceeded quota\n" + CREATING.format("InternalError") + "etcdserver",
            SchedulerUnreachableError,
            "etcdserver",
        ),
        (CREATING.format("TooManyRequests") + "please try again later", SchedulerUnreachableError, "try again"),
    ],
)
def test_a_failure_says_whether_to_try_again(said, error, words):
    with pytest.raises(error, match=words):
        Cluster(said)("submit", submission())


def test_neither_an_expired_token_nor_half_a_list_is_taken_for_an_answer():
    cluster = Cluster([], UNAUTHORIZED, CommandResult(0, '{"items": [', ""))
    assert cluster("poll", PREFIX) == []
    for words in ("logged in", "no list"):
        with pytest.raises(SchedulerUnreachableError, match=words):
            cluster("poll", PREFIX)


def test_the_documented_role_has_just_the_permissions_that_are_examined():
    role, _ = yaml.safe_load_all((Path(__file__).parents[2] / "docs/sites/role.yaml").read_text())
    assert {(*rule["apiGroups"], *rule["resources"]): tuple(rule["verbs"]) for rule in role["rules"]} == PERMISSIONS
