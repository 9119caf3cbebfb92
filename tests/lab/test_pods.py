"""Campaigns on a real Kubernetes, under a service account that has only the documented Role."""

import hashlib
import json
import os
import re
import time
from collections import Counter

import pytest
import yaml
from support import pinning, services
from support.bench import CHECKOUT, finish, kill, wait_for
from support.conformance import EVERY_ENDING, share_out
from support.variants import variant

from benchyard.testing import Conformance, SiteUnderTest


class Cloud(SiteUnderTest):
    """The pods see one folder of this machine, `shared`, and nothing else of it."""

    too_many_nodes = 4

    def __init__(self, bench, namespace):
        super().__init__(bench, bench.folder.parent / "shared")
        self.shared.mkdir(0o777)
        self.namespace, self.kube = namespace, namespace.kube
        self.describe()

    def describe(self, variables=None, **more):
        volume, mount = (
            {"name": "x", "hostPath": {"path": str(self.shared)}},
            {"name": "x", "mountPath": str(self.shared)},
        )
        site = {"provider": "kubernetes", "image": self.kube.image, "image_pull_policy": "Never", "poll": "2s"}
        env = [{"name": name, "value": value} for name, value in (variables or {}).items()]
        site["patch"] = {"spec": {"volumes": [volume], "containers": [{"volumeMounts": [mount], "env": env}]}}
        self.workspace.describe_sites(json.dumps({"here": site | more}))

    def queue(self):
        return self.namespace.left()

    def running(self):
        return []

    def master(self, printed, first_host):
        return re.fullmatch(r".* to ([\w-]+-0\.[\w-]+) after .*\n", printed)[1]

    def pods(self):
        return [pod for pod in self.namespace.get("pods") if pod["status"]["phase"] == "Running"]


@pytest.fixture
def cloud(kube_lab, bench, monkeypatch):
    namespace = kube_lab.namespace()
    for name, value in namespace.environment.items():
        monkeypatch.setenv(name, value)
    yield Cloud(bench, namespace)
    left = namespace.left()
    namespace.delete()
    assert not left


def pytest_generate_tests(metafunc):
    sites = {
        "a Job each": [*EVERY_ENDING, "cancel", "checkpoint", "warm_ups", "ranks", "submitted"],
        "packed, with only sh": ["inputs", "killed", "ctrl_c", "ranks"],
    }
    share_out(metafunc, sites, variants={"packed, with only sh": EVERY_ENDING})


@pytest.fixture
def site(request, cloud):
    bare = {"pack": True, "image": cloud.kube.minimal_image} if "packed" in request.param else {}
    # Only the run that is too large must be given up soon. Elsewhere, short limits could only hit a slow start.
    limits = {"start_within": "12s", "gather_within": "6s"} if "failures" in request.function.__name__ else {}
    cloud.describe(**limits, **bare)
    cloud.has_python = not bare
    return cloud


class TestConformance(Conformance):
    pass


def test_the_example_compares_loaders_in_each_world_with_caches_dropped(cloud, bench):
    caches = cloud.shared / "system/proc/sys/vm/drop_caches"
    caches.parent.mkdir(parents=True)
    caches.touch()
    cloud.describe({"BENCHYARD_SYSTEM_ROOT": str(cloud.shared / "system")})
    bench.cli("init", "loaders")
    assert "1 of 1 host usable" in bench.cli("check", "--site", "here").stdout
    wanted = [("files", 1, 1, "inference"), ("shards", 3, 2, "training"), ("mapped", 1, 1, "inference")]
    where = ["--where", f"(loader, nodes, gpus, mode) in {wanted}"]
    bench.cli("run", "loaders.yaml", "--site", "here", "--repeat", "2", *where)
    rows = [row for row in bench.rows("results/loaders") if row["status"] == "passed"]
    assert Counter((len(set(row["hosts"])), row["metrics"]["ranks"]) for row in rows) == {(1, 1): 4, (3, 6): 2}
    assert all(set(row["hosts"]) <= set(cloud.kube.nodes) for row in rows) and caches.read_text().strip() == "3"
    assert not list(bench.folder.glob("results/loaders/runs/*/*/data"))
    against_files = ["--baseline", "loader == 'files'", "--metric", "samples_per_s", "--where", "nodes == 1"]
    compared = json.loads(bench.cli("compare", "loaders.yaml", *against_files, "--format", "json").stdout)
    (mapped,) = [row for row in compared if row["ratio"]]
    speeds = [
        [row["metrics"]["samples_per_s"] for row in rows if row["params"]["loader"] == name]
        for name in ("mapped", "files")
    ]
    assert mapped["params"]["loader"] == "mapped"
    assert min(speeds[0]) / max(speeds[1]) <= mapped["ratio"] <= max(speeds[0]) / min(speeds[1])


def test_a_killed_controller_and_a_deleted_pod_leave_one_result_per_run(cloud, bench):
    cloud.write(
        """
        params: {n: [1, 2, 3, 4]}
        run: echo ${{ n }}; until [ -e SHARED/go ]; do sleep 0.1; done; echo ${{ n }} >>SHARED/log
        """
    )
    controller = cloud.start()
    wait_for(lambda: len(cloud.namespace.get("pods", "-l", "benchyard/attempt")) == 3, 120)
    wait_for(lambda: len(bench.cli("logs").stdout.split()) == 3)
    controller.kill()
    controller.communicate()
    cloud.namespace.kubectl("delete", "pod", cloud.pods()[0]["metadata"]["name"])
    cloud.sh(f"touch {cloud.shared}/go")
    rows, said = cloud.run()
    assert [bench.output(row) for row in rows] == ["1\n", "2\n", "3\n", "4\n"], said
    assert Counter(cloud.lines()) == Counter("1234") and sorted(row["attempts"] for row in rows) == [1, 1, 1, 2]
    (loss,) = [record for record in bench.journal("ended") if record.get("again")]
    assert loss["cause"] == "lost" and "deleted" in loss["message"]


@pytest.mark.parametrize("image", ["image", "minimal_image"])
def test_large_files_travel_both_ways_over_a_connection_that_breaks(cloud, bench, image):
    cloud.describe(image=getattr(cloud.kube, image))
    # Most users may also `get`, and then kubectl speaks WebSocket. The other tests have it fall back on SPDY.
    allow = '-p=[{"op": "add", "path": "/rules/2/verbs/-", "value": "get"}]'
    cloud.namespace.kubectl("patch", "role", "benchyard", "--type=json", allow)
    (bench.folder / "big").write_bytes(data := os.urandom(20 << 20))
    cloud.write(
        f"""
        inputs: [big]
        run: |
          test ! -e {bench.folder}
          echo began >SHARED/log; until [ -e SHARED/go ]; do sleep 0.1; done
          cp big $BENCHYARD_RUN_DIR/back; sha256sum <big
        """
    )
    controller = cloud.start()
    wait_for(cloud.lines, 120)
    kill(pid for pid, line in bench.processes().items() if "kubectl" in line and " exec " in line)
    cloud.sh(f"touch {cloud.shared}/go")
    finish(controller)
    (row,) = bench.rows()
    assert row["attempts"] == 1 and bench.output(row).startswith(hashlib.sha256(data).hexdigest())
    assert (bench.results / row["dir"] / "back").read_bytes() == data and bench.journal("ended")[0]["image"]


def test_each_failure_has_its_own_cause_and_the_cluster_s_words(cloud, bench):
    cloud.describe(start_within="4s", slots=4)
    image = cloud.kube.image
    cloud.write(
        f"""
        run: 'true'
        tasks:
          good: {{}}
          image: {{container: {{image: localhost/missing:1}}}}
          claim: {{container: {{image: {image}, mounts: ['pvc/missing:/data']}}}}
          gpus: {{resources: {{gpus: 9}}}}
          memory: {{resources: {{memory: 150M}}, run: 'python3 -c "b''x'' * (1 << 30)"'}}
          late: {{resources: {{walltime: 12s}}, run: sleep 300}}
          command: {{run: [no-such-program]}}
        """
    )
    rows = {row["task"]: row for row in cloud.run(status=1)[0]}
    expected = {
        "good": (None, ""),
        "image": ("setup", "is not present with pull policy of Never"),
        "claim": ("setup", 'persistentvolumeclaim "missing" not found'),
        "gpus": ("infeasible", "Insufficient nvidia.com/gpu"),
        "memory": ("oom", "memory"),
        "late": ("timeout", "Raise `walltime`"),
        "command": ("exit", "no-such-program"),
    }
    for task, (cause, words) in expected.items():
        assert rows[task]["cause"] == cause and words in (rows[task]["message"] or ""), rows[task]
    assert cloud.run("--where", "task != 'gpus'", status=1)[0][1] == rows["image"]


def test_a_node_that_cannot_start_pods_is_avoided_and_fails_no_run(cloud, bench):
    node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    gate = {"name": "gate", "image": cloud.kube.image, "env": [node], "command": ["sh", "-c", "[ $NODE != node2 ]"]}
    cloud.describe(patch={"spec": {"initContainers": [gate]}}, node=["node1", "node2"])
    cloud.write("{params: {n: [1, 2]}, run: 'true'}")
    rows, said = cloud.run()
    assert [(row["hosts"], row["attempts"]) for row in rows] == [(["node1"], 1)] * 2
    assert said.count("a pod on node2 cannot be used (the init container gate ended with exit code 1)") == 1


def test_a_secret_is_taken_by_reference_and_a_missing_one_is_named(cloud, bench):
    cloud.describe(secrets_from=["keys"], node="node2")
    cloud.write("run: echo ${#KEY}; df /dev/shm")
    (row,), _ = cloud.run(status=1)
    assert row["cause"] == "setup" and 'secret "keys" not found' in row["message"]
    cloud.namespace.kubectl("create", "secret", "generic", "keys", "--from-literal=KEY=hush-hush")
    (row,), _ = cloud.run("--retry-failed")
    assert bench.output(row).startswith("9\n") and "tmpfs" in bench.output(row) and row["hosts"] == ["node2"]


def test_a_quota_is_back_pressure_and_gangs_do_not_block_each_other(cloud, bench):
    cloud.namespace.kubectl("create", "quota", "few", "--hard=pods=3")
    cloud.describe(gather_within="5s")
    cloud.write(
        """
        params: {gpus: [1, 2]}
        resources: {nodes: 2, gpus: '${{ gpus }}'}
        launch: per-node
        run: |
          echo + >>SHARED/log; sleep 1
          until [ $(($(grep -c + SHARED/log) % 2)) = 0 ]; do sleep 0.1; done
          echo - >>SHARED/log
        """
    )
    assert [row["attempts"] for row in cloud.run()[0]] == [1, 1] and "".join(cloud.lines()) == "++--++--"


def test_runs_that_waited_behind_an_exclusive_one_start_when_it_has_gone(cloud):
    cloud.describe(slots=2, node="node1")
    cloud.write(
        """
        tasks:
          alone: {resources: {exclusive: true}, run: 'echo + >>SHARED/log; sleep 5; echo - >>SHARED/log'}
          gate: {site: local, run: 'until [ -e SHARED/log ]; do sleep 0.1; done'}
          small: {needs: gate, run: 'echo small >>SHARED/log'}
        """
    )
    cloud.run()
    assert cloud.lines() == ["+", "-", "small"]


def test_a_checkpoint_on_a_shared_root_outlives_its_pod_and_its_time_is_a_bound(cloud, bench):
    cloud.describe(root=str(cloud.shared / "root"))
    cloud.write(
        "{checkpoint: true, run: 'cd ${{ run.dir }}; echo x | tee -a steps; [ $(wc -l <steps) = 2 ] || sleep 300'}"
    )
    controller = cloud.start()
    wait_for(lambda: list(bench.results.glob("runs/*/*/stdout")), 120)
    cloud.namespace.kubectl("delete", "pods", "--all", "--wait=false")
    finish(controller)
    (row,) = bench.rows()
    assert [bench.output(row, name) for name in ("steps", "stdout", "attempt-1/stdout")] == ["x\nx\n", "x\n", "x\n"]
    assert "≥" in bench.cli("summary", "--metric", "wall_s").stdout


def test_a_wrong_context_leaves_nothing_to_cancel(cloud, bench):
    cloud.describe(context="prod")
    cloud.write("run: 'true'")
    said = cloud.run(status=3)[1]
    assert "prod" in said and "may still have jobs" not in said and "Nothing is running" in bench.cli("cancel").stderr


def test_a_cap_on_runs_makes_no_spare_jobs_and_a_warm_up_shares_its_run_s_pod(cloud, bench):
    cloud.write("{repeat: 2, warmup: 1, run: 'hostname >>SHARED/log; sleep 1'}")
    cloud.run("-j", "1")
    first, _, second, _ = cloud.lines()
    assert cloud.lines() == [first, first, second, second] and first != second
    assert sum(record["count"] for record in bench.journal("submitted")) == 2


def test_plan_shows_the_manifests_a_rehearsal_runs_nothing_and_clean_clears_up(cloud, bench):
    cloud.write(
        "{name: c, resources: {nodes: 2}, setup: 'echo set up >>SHARED/log', run: 'echo ran >>SHARED/log; sleep 300'}"
    )
    shown = bench.cli("plan", "--site", "here", "--scripts").stdout.partition("## what it submits\n")[2]
    assert re.findall(r"kind: (Job|Service)\n", shown)[:2] == ["Job", "Service"] and list(yaml.safe_load_all(shown))
    bench.cli("run", "--site", "here", "--rehearse")
    assert cloud.lines() == ["set up"] * 2 and not cloud.queue()
    controller = cloud.start()
    wait_for(lambda: "ran" in cloud.lines(), 120)
    controller.kill()
    controller.communicate()
    assert len(cloud.queue()) == 4
    bench.cli("clean")


def test_check_names_a_permission_that_is_missing(cloud, bench):
    cloud.namespace.kubectl("delete", "rolebindings", "--all")
    wait_for(lambda: bench.cli("check", "--site", "here", status=None).returncode == 3)
    assert "create pods/exec" in bench.cli("check", "--site", "here", status=3).stdout
    cloud.write("run: 'true'")
    assert "orbidden" in cloud.run(status=3)[1].splitlines()[-1]


def test_a_packed_pod_takes_no_run_past_the_limit_and_its_cost_is_estimated(cloud, bench):
    cloud.describe(pack=True, max_node_hours=0.002)
    cloud.write("{repeat: 30, resources: {cpus: 1, gpus: 2}, run: sleep 1}")
    began_at = time.monotonic()
    rows, said = cloud.run(status=3)
    most_hours = (time.monotonic() - began_at + 1) / 3600  # Kubernetes gives times in whole seconds
    assert {row["status"] for row in rows} <= {"passed", "pending"}
    assert sum(row["status"] == "passed" for row in rows) < 20  # the limit is 7.2 s
    assert "raise the limit" in said
    (cost,) = bench.status()["cost"]
    assert (cost["jobs"], set(cost["basis"].values())) == (1, {"estimate"})
    assert 0.002 <= cost["node_hours"] == cost["core_hours"] == cost["gpu_hours"] / 2 < most_hours


@pytest.mark.parametrize("nodes", [variant(0, id="in the run's pod"), pytest.param(1, id="in a pod of its own")])
def test_runs_share_a_service_although_the_site_is_not_packed(cloud, bench, nodes):
    services.write_programs(bench)
    cloud.write(services.sweep(f"resources: {{nodes: {nodes}}},"))
    rows, _ = cloud.run()
    services.check_sweep(bench, rows, has_own_host=bool(nodes))


def test_pinned_runs_go_to_their_nodes_unless_those_are_cordoned(cloud, bench):
    bench.write(pinning.CAMPAIGN)
    assert "docs/sites/nodes-role.yaml" in bench.cli("plan", "c.yaml", status=None).stderr
    role = (CHECKOUT / "docs/sites/nodes-role.yaml").read_text().replace("NAMESPACE", cloud.namespace.name)
    kubectl = cloud.kube.kubectl
    kubectl("apply", "-f", "-", stdin=role)
    pinning.check_a_drained_host_is_not_tested(
        bench, "cordoned", lambda: kubectl("cordon", "node3"), lambda: kubectl("uncordon", "node3")
    )
