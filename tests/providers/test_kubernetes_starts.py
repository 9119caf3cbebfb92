"""Pods that are slow to start, or fail to: bad nodes, autoscalers, long pulls, Kueue and Pod Security.

The words of Karpenter, the cluster autoscaler and Kueue are from their sources. None of them runs in the lab.
"""

import json
from datetime import UTC, datetime

import pytest
from support.kube_replies import (
    ID,
    PREFIX,
    STARTED_S,
    Cluster,
    Watcher,
    event,
    manifest,
    objects,
    over,
    pod,
    running,
    submission,
    unplaced,
    waiting,
)

from benchyard.providers.base import SubmitRejectedError
from benchyard.providers.front_end import CommandResult
from benchyard.providers.kubernetes.access import PERMISSIONS
from benchyard.providers.kubernetes.objects import group
from benchyard.runtime import job_ends

KIND = manifest()["metadata"]["labels"]["benchyard/kind"]
OTHER = f"{PREFIX}111111"
SCALE_UP = "pod triggered scale-up: [{gpu 0->1 (max: 4)}]"
NO_SERVICES = "services have not yet been read at least once, cannot construct envvars"
QUEUED = {"patch": {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "reserch"}}}}


def stamp(at):
    return datetime.fromtimestamp(STARTED_S + at, UTC).isoformat()


def init_fails(node="node2"):
    init = {"name": "istio-validation", "state": {"terminated": {"exitCode": 126}}}
    return pod({"waiting": {"reason": "PodInitializing"}}, node=node, phase="Failed", initContainerStatuses=[init])


def avoided(watcher, at):
    return watcher.watch.avoided(KIND, STARTED_S + at)


def numbered(n, *pods, **more):
    return objects(*pods, name=f"{PREFIX}{n:06x}", **more)


@pytest.mark.parametrize(
    "bad",
    [
        init_fails(),
        over(128, "StartError", "nvidia-container-cli: initialization error", node="node2", phase="Failed"),
        waiting("CreateContainerConfigError", NO_SERVICES, node="node2"),
        waiting("ErrImageNeverPull", "not present", node="node2"),
        pod(node="node2", phase="Failed", reason="UnexpectedAdmissionError", message="no healthy devices present"),
    ],
)
def test_a_pod_that_fails_on_one_node_while_its_like_runs_is_replaced_elsewhere(bad):
    watcher = Watcher()
    found = objects(bad) + objects(running(), name=OTHER)
    jobs = [watcher(found, at=at) for at in (0, 300)]
    assert [job.hopeless for job in jobs] == [None, None]
    assert jobs[1].state == "ended"
    assert avoided(watcher, 0 if jobs[0].state == "ended" else 300) == {"node2"}


def test_a_missing_image_is_not_blamed_until_the_pods_on_other_nodes_have_tried():
    absent = waiting("ErrImageNeverPull", "not present", node="node2")
    creating = waiting("ContainerCreating")
    assert Watcher()(objects(absent) + objects(creating, name=OTHER)).hopeless is None
    assert Watcher()(objects(absent, creating)).hopeless is None
    assert Watcher()(objects(absent, running())).verdict == "node"
    assert Watcher()(objects(absent, absent)).hopeless == "setup"


def test_an_image_with_no_sleep_is_blamed_though_its_pod_was_seen_running():
    watcher = Watcher()
    watcher(objects(running()))
    assert watcher(objects(over(127)), at=1).hopeless == "setup"


def test_a_node_is_avoided_for_twice_as_long_each_time_until_a_pod_starts_there(caplog):
    watcher = Watcher()
    good = objects(running(), name=OTHER)
    for n, (at, until) in enumerate([(0, 30), (10, 30), (30, 90), (90, 210)]):
        watcher(numbered(n, init_fails()) + good, at=at)
        assert (avoided(watcher, until - 1), avoided(watcher, until)) == ({"node2"}, set())
    watcher(numbered(4, running(node="node2")), at=210)
    watcher(numbered(5, init_fails()), at=220)
    assert (avoided(watcher, 249), avoided(watcher, 250)) == ({"node2"}, set())
    assert caplog.text.count("a pod on node2 cannot be used (the init container istio-validation") == 1


def test_on_a_single_node_that_stays_bad_runs_fail_with_its_words_after_start_within():
    watcher = Watcher()
    tries = []
    made = 0
    avoids = set()
    for at in range(0, 700, 10):
        job = watcher(numbered(made, unplaced() if avoids else init_fails(), avoided=avoids), at=at)
        if not avoids:
            tries.append(at)
        if job.hopeless:
            break
        if job.state == "ended":
            made += 1
            avoids = avoided(watcher, at)
    assert job.hopeless == "setup"
    assert "istio-validation" in job.reason
    assert tries == [0, 40, 110, 240, 490, 610]


def test_a_bad_node_condemns_nothing_while_our_other_runs_hold_the_good_ones():
    watcher = Watcher()
    other_kind = objects(running(), name=OTHER, gpus=1)
    assert [watcher(numbered(n, init_fails()) + other_kind, at=n * 700).hopeless for n in range(3)] == [None] * 3
    for n, node in ((3, "node3"), (4, "node4")):
        watcher(numbered(n, init_fails(node)) + other_kind, at=1400)
    assert watcher(numbered(5, init_fails()) + other_kind, at=2000).hopeless == "setup"


def test_time_in_a_queue_between_two_failures_does_not_count():
    watcher = Watcher()
    watcher(numbered(1, init_fails()))
    watcher(numbered(2, suspend=True), at=5000)
    assert watcher(numbered(2, init_fails("node3")), at=5010).hopeless is None


def test_new_jobs_keep_off_a_bad_node_whichever_nodes_the_site_and_its_patch_allow():
    zone = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    patch = {"spec": {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [zone]}}}}}
    keep_off = {"key": "metadata.name", "operator": "NotIn", "values": ["node2"]}
    for settings, count in (({}, 1), ({"node": ["node1", "node2"], "patch": patch}, 3)):
        made = CommandResult(0, f"job.batch/{ID}\n", "")
        cluster = Cluster(objects(init_fails(), name=OTHER), made, made, **settings)
        cluster("poll", PREFIX)
        cluster("submit", submission())
        cluster("submit", submission(gpus=1))
        same_kind, other_kind = (stdin for _, stdin in cluster.calls[1:])
        affinity = json.loads(same_kind)["spec"]["template"]["spec"]["affinity"]
        terms = affinity["nodeAffinity"][required]["nodeSelectorTerms"]
        assert [term["matchFields"][-1] for term in terms] == [keep_off] * count
        assert 'metadata.name", "operator": "NotIn' not in other_kind
    assert list(zone) == ["matchExpressions"]


def test_a_node_whose_pod_cannot_be_entered_is_avoided_too():
    cluster = Cluster(objects(running(), name=OTHER), CommandResult(0, f"job.batch/{ID}\n", ""))
    (job,) = cluster("poll", PREFIX)
    cluster.scheduler.avoid(job, "node1", "node1 does not answer")
    cluster("submit", submission())
    assert json.loads(cluster.calls[1][1])["metadata"]["annotations"]["benchyard/avoided-nodes"] == "node1"


def test_autoscalers_are_told_not_to_evict_unless_the_patch_says_otherwise():
    asks = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    assert asks.items() <= manifest()["spec"]["template"]["metadata"]["annotations"].items()
    patched = manifest({"patch": {"metadata": {"annotations": dict.fromkeys(asks)}}})
    assert list(patched["spec"]["template"]["metadata"]["annotations"]) == ["benchyard/campaign"]


def poll(watcher, found, *events, at):
    """As the scheduler does: with events only if they are asked for."""
    asked = watcher.watch.needs_events(group(found), STARTED_S + at)
    return watcher(found, *(events if asked else ()), at=at)


@pytest.mark.parametrize("reason", ["TriggeredScaleUp", "Nominated"])
@pytest.mark.parametrize("pods", [[unplaced()], [unplaced(), running()]], ids=["one node", "one of two"])
def test_a_job_waits_for_the_node_that_an_autoscaler_is_adding(reason, pods):
    watcher = Watcher()
    found = objects(*pods)
    jobs = [poll(watcher, found, event(reason, SCALE_UP, kind="Normal"), at=at) for at in range(0, 1200, 10)]
    assert {(job.state, job.hopeless) for job in jobs} == {("waiting", None)}
    assert jobs[-1].reason == f"a node is being added: {SCALE_UP}"


def test_a_node_that_is_on_its_way_excuses_the_jobs_that_will_have_it_later():
    watcher = Watcher()
    found = objects(unplaced(), name=OTHER, gpus=1) + objects(unplaced())
    assert {poll(watcher, found, event("TriggeredScaleUp", SCALE_UP), at=at).hopeless for at in (0, 10, 900)} == {None}


@pytest.mark.parametrize(("later", "given_up_at"), [([], 1800), ([event("NotTriggerScaleUp", "", when=stamp(1))], 600)])
def test_a_node_that_never_comes_is_not_waited_for_for_ever(later, given_up_at):
    watcher = Watcher()
    found = objects(unplaced())
    events = [*later, event("TriggeredScaleUp", SCALE_UP)]
    assert next(at for at in range(0, 3000, 10) if poll(watcher, found, *events, at=at).hopeless) == given_up_at


def pulled_for(pull_s, **more):
    return pod({"running": {"startedAt": stamp(pull_s)}}, phase="Running", **more)


def test_the_wall_time_counts_from_when_the_last_pod_runs():
    found = objects(pulled_for(5), pulled_for(480, startTime=stamp(100)), walltime_s=600)
    assert Watcher()(found, at=490).left_s == 590
    cluster = Cluster(found, CommandResult(0, "", ""), CommandResult(0, "", ""))
    (job,) = cluster("poll", PREFIX)
    cluster("prepare", job)
    patch = '--patch={"spec": {"activeDeadlineSeconds": 1081}}'
    assert cluster.calls[2][0] == f"kubectl patch pods {' '.join(job.hosts)} --type=merge {patch}"


@pytest.mark.parametrize(
    "case",
    [
        {"walltime_s": 86400},
        {"walltime_s": 600, "settings": {"patch": {"spec": {"activeDeadlineSeconds": 9000}}}},
        {"walltime_s": 600, "settings": {"patch": {"spec": {"activeDeadlineSeconds": None}}}},
    ],
)
def test_a_long_deadline_or_the_user_s_own_costs_no_call(case):
    cluster = Cluster(objects(pulled_for(5), **case))
    (job,) = cluster("poll", PREFIX)
    assert cluster("prepare", job) == list(job.hosts)
    assert len(cluster.calls) == 1


@pytest.mark.parametrize(("code", "warns"), [("NotFound", False), ("Forbidden", True)])
def test_a_deadline_that_cannot_be_shortened_stops_nothing(code, warns, caplog):
    cluster = Cluster(objects(pulled_for(5), walltime_s=600), f"Error from server ({code}): pods")
    (job,) = cluster("poll", PREFIX)
    assert cluster("prepare", job) == list(job.hosts)
    assert ("past their `walltime`" in caplog.text) == warns


@pytest.mark.parametrize(("alone", "cause"), [(True, "disk"), (False, "lost")])
def test_a_pod_above_its_storage_limit_fails_its_run_if_it_has_only_one(alone, cause):
    assert job_ends.blame("disk", alone=alone, had_its_time=False, checkpoint=False)[0] == cause


def workloads(message):
    unmet = {"type": "QuotaReserved", "status": "False", "message": message}
    return [{"metadata": {"labels": {"kueue.x-k8s.io/job-uid": "dd306077"}}, "status": {"conditions": [unmet]}}]


@pytest.mark.parametrize(
    ("reply", "start_within", "hopeless", "words"),
    [
        (workloads("LocalQueue reserch doesn't exist"), 600, None, "LocalQueue reserch doesn't exist. Check the label"),
        (workloads("LocalQueue reserch doesn't exist"), 0, "request", "LocalQueue reserch doesn't exist"),
        (workloads("insufficient unused quota for cpu"), 0, None, "insufficient unused quota"),
        ("Error from server (Forbidden): workloads", 0, None, '"reserch". `kubectl describe workloads`'),
    ],
)
def test_a_job_that_kueue_holds_says_why(reply, start_within, hopeless, words):
    held = objects(suspend=True, settings=QUEUED)
    cluster = Cluster(held, held, reply, held, start_within=start_within)
    cluster("poll", PREFIX)
    cluster.now += 5  # Kueue is asked only about a Job that it has had time to admit
    (job,) = cluster("poll", PREFIX)
    assert job.hopeless == hopeless
    assert words in job.reason
    assert cluster("poll", PREFIX) == [job]
    assert len(cluster.calls) == 4


def examined(trial_pod, **settings):
    allowed = "true\n" * sum(map(len, PERMISSIONS.values()))
    warning = 'Warning: would violate PodSecurity "restricted:latest": runAsNonRoot != true\n'
    return Cluster(
        CommandResult(0, "bench", ""),
        CommandResult(0, allowed, ""),
        CommandResult(0, "", warning),
        trial_pod,
        **settings,
    )("examine")


def test_check_fails_for_a_pod_security_level_only_if_it_is_known_to_be_enforced():
    assert examined(CommandResult(0, "", "")) == []
    (warning,) = examined('Error from server (Forbidden): pods is forbidden: User "bob" cannot create resource')
    assert "runAsNonRoot != true. If the namespace enforces" in warning
    assert "`patch`" in warning
    with pytest.raises(SubmitRejectedError, match=r"refuses every pod.*`sudo: true`"):
        examined('Error from server (Forbidden): pods "x" is forbidden: violates PodSecurity "baseline"', sudo=True)
