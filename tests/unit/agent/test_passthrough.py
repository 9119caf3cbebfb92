"""A container reaches only the GPUs, CPUs and memory of its job. The tools and the sysfs tree are fakes."""

import os

import pytest
from support import fake_engines
from support.fake_gpus import amd_nodes, nvidia_smi
from support.fake_host import FakeHost

from benchyard.agent.containers import options, passthrough
from benchyard.agent.rules.failures import Failure
from benchyard.agent.system import kernel

JOB = {"SLURM_JOB_ID": "7"}


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FakeHost(tmp_path / "host").install(monkeypatch).enter(monkeypatch)


def given(vendor, ids, kind="docker", own="", wants_gpus=True, job=JOB):
    order = {"gpu_vendor": vendor, "gpus": ids, "wants_gpus": wants_gpus}
    found = passthrough.gpus(order, kind, own.split(), {"PATH": os.environ["PATH"]} | job)
    return " ".join(found.added + found.kept), found.names


def test_a_run_in_a_confined_job_gets_the_job_s_card_and_is_charged_for_it(bench, monkeypatch):
    calls = fake_engines.install(bench, monkeypatch)
    script = f"""#!/bin/sh
    case $1 in
    *name) echo 0, A100 ;;
    *uuid) echo 0, GPU-3a ;;
    *) echo 0, GPU-3a, 40, 250, 1, 2, 99; echo >>{bench.folder}/calls ;;
    esac
    """
    bench.write(script, "../bin/nvidia-smi")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("SLURM_JOB_GPUS", "3")
    (row,) = bench.run("""
        container: {image: 'localhost/app:1', engine: docker}
        resources: {gpus: 1}
        run: echo $CUDA_VISIBLE_DEVICES; touch calls; until [ $(wc -l <calls) -gt 1 ]; do sleep 0.02; done
        monitors: [{gpu: {every: 20ms}}]
    """)
    assert (bench.output(row), row["metrics"]["gpu_power_w_mean"]) == ("GPU-3a\n", 250)
    assert ' --gpus "device=GPU-3a" ' in " ".join(calls("run")[0])


@pytest.mark.parametrize(
    ("kind", "own", "job", "words"),
    [
        ("docker", "", {}, '--gpus "device=GPU-2a,GPU-3a"'),
        ("docker", "--gpus device=2,3", {}, "--gpus device=2,3"),
        ("docker", "--init --gpus=all", JOB, '--gpus "device=GPU-2a,GPU-3a" --init'),
        ("podman", "", {}, "--device nvidia.com/gpu=all"),
        ("podman", "--device nvidia.com/gpu=all", JOB, "--device nvidia.com/gpu=GPU-2a --device nvidia.com/gpu=GPU-3a"),
    ],
)
def test_nvidia_cards_are_named_by_uuid(host, kind, own, job, words):
    nvidia_smi(host, ["A100"] * 4)
    assert given("NVIDIA", ["2", "3"], kind, own, job=job) == (words, {"2": "GPU-2a", "3": "GPU-3a"})


def test_a_mig_slice_is_passed_as_it_is_named(host):
    nvidia_smi(host, ["A100"])
    assert given("NVIDIA", ["MIG-c7"])[0] == '--gpus "device=MIG-c7"'


def test_options_that_ask_for_any_gpus_get_only_the_job_s(host):
    nvidia_smi(host, ["A100"] * 2)
    assert given("NVIDIA", ["0", "1"], own="--gpus 1", wants_gpus=False)[0] == '--gpus "device=GPU-0a"'
    assert given("NVIDIA", ["0", "1"], wants_gpus=False)[0] == ""
    for vendor, ids, own in ((None, [], "--gpus all"), ("NVIDIA", ["0"], "--gpus count=2")):
        with pytest.raises(Failure, match="GPUs that its job does not have"):
            given(vendor, ids, own=own, wants_gpus=False)


def test_a_job_s_card_that_cannot_be_named_is_refused(host, monkeypatch):
    nvidia_smi(host, ["A100"])
    with pytest.raises(Failure, match="no UUID for GPU 3"):
        given("NVIDIA", ["3"])
    monkeypatch.setattr(kernel, "matching", lambda _: [__file__, "/no/such/xpu1"])
    with pytest.raises(Failure, match="cannot be kept to the Kunlunxin cards that this job has"):
        given("Kunlunxin", ["0"])


@pytest.mark.parametrize(
    ("properties", "own", "name"),
    [({}, "", "GPU-000000000000ab04"), ({"unique_id": 0}, "", "0"), ({"unique_id": 0}, "--privileged", "3")],
)
def test_only_the_job_s_amd_card_is_passed(host, properties, own, name):
    amd_nodes(host, [1, 2, 3, 4], hidden=[0, 1], **properties)
    words = f"--device=/dev/kfd --device=/dev/dri/renderD131 {own}".strip()
    assert given("AMD", ["1"], own=own) == (words, {"1": name})


@pytest.mark.parametrize(
    ("kind", "rootless", "own", "groups"),
    [
        ("docker", False, "", "--group-add video --group-add=44"),
        ("podman", False, "--user root", "--group-add video"),
        ("podman", True, "", "--group-add keep-groups"),
        ("podman", True, "--group-add keep-groups", ""),
        ("podman", False, "--group-add=keep-groups", ""),
    ],
)
def test_podman_without_root_keeps_the_user_s_groups_and_adds_no_other(monkeypatch, kind, rootless, own, groups):
    monkeypatch.setattr(os, "getgroups", lambda: [44])
    assert options.groups(kind, rootless, own.split(), "video") == groups.split()


@pytest.mark.parametrize(
    ("line", "top", "file", "none"),
    [("0::/job/step", "", "memory.max", "max"), ("4:memory:/job/step", "memory", "memory.limit_in_bytes", 2**63)],
)
def test_a_job_s_cpus_and_memory_hold_in_its_container(host, monkeypatch, line, top, file, none):
    host.put("proc/self", cgroup=line)
    host.put(f"sys/fs/cgroup/{top}/job", **{file: 1 << 28})
    host.put(f"sys/fs/cgroup/{top}/job/step", **{file: none})
    monkeypatch.setattr(kernel, "_REPLACED", ("/sys/", "/proc/"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5})
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    assert passthrough.job_limits([]) == ["--cpuset-cpus", "4,5", "--memory", str(1 << 28)]
    assert passthrough.job_limits(["--cpuset-cpus=4", "-m", "1g"]) == []
