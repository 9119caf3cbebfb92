"""A run is charged for its own GPUs, each once, or not at all. The tools and the sysfs tree are fakes."""

import asyncio
import json
import os
import subprocess

import pytest
from support.fake_gpus import amd_nodes, amd_smi, nvidia_smi, rocm_smi
from support.fake_host import FakeHost
from support.samples import Samples, read_answer

from benchyard.agent.monitors import gpus
from benchyard.agent.monitors.sampler import MonitorContext
from benchyard.agent.system import facts
from benchyard.runtime.shell_only import machine

MI250 = 0x740C


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    return FakeHost(tmp_path / "host").install(monkeypatch).enter(monkeypatch)


def gpu_sample(vendor, **variables):
    samples = Samples()
    context = MonitorContext(samples, os.environ, gpu_vendor=vendor, run_environment=variables)
    for sampler in gpus.samplers({"name": "gpu"}, context):
        sampler.tick(0.0)
        read_answer(sampler)
    return samples


@pytest.mark.parametrize(
    "listed",
    [
        [{"bdf": "0000:05:00.0"}, {"bdf": "0000:65:00.0"}],
        [{"node_id": 10}, {"node_id": 9}],
        [{"kfd_id": 1001, "node_id": "N/A"}, {"kfd_id": 1000, "node_id": "N/A"}],
    ],
)
@pytest.mark.parametrize("name", ["0", "GPU-000000000000ab65", "GPU-000000000000AB6"])
def test_an_amd_card_is_found_though_the_tool_counts_in_another_order(host, listed, name):
    amd_nodes(host, [0x65, 0x05], first=9)  # the nodes 9 and 10, which as text sort the other way
    amd_smi(host, [130, 750], listed)
    assert gpu_sample("AMD", ROCR_VISIBLE_DEVICES=name).of("gpu_power_w") == {"0": 750}


@pytest.mark.parametrize("variable", ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"])
def test_a_confined_job_counts_only_its_own_amd_cards(host, variable):
    amd_nodes(host, [1, 2, 3, 4], hidden=[0, 1])
    rocm_smi(host, {1: 100, 2: 200, 3: 300, 4: 400})
    assert gpu_sample("AMD", **{variable: "1"}).of("gpu_power_w") == {"1": 400}
    assert facts.gather({})["gpus"] == ["0", "1"]


def test_amd_cards_that_cannot_be_told_apart_are_left_out_unless_the_other_tool_can(host):
    amd_nodes(host, [0x65, 0x05])
    amd_smi(host, [130, 750], [{}, {}])
    samples = gpu_sample("AMD", ROCR_VISIBLE_DEVICES="0")
    assert not samples.last and "cannot be matched to the run's devices" in samples.fault_text
    rocm_smi(host, {0x05: 130, 0x65: 750})
    samples = gpu_sample("AMD", ROCR_VISIBLE_DEVICES="0")
    assert samples.of("gpu_power_w") == {"0": 750} and "cannot be matched" not in samples.fault_text


@pytest.mark.parametrize("second_die", [None, 0, "N/A"])
@pytest.mark.parametrize(("given", "watts"), [("0", [250]), ("3", [200]), ("0,1,2,3", [250, 250, 200, 200])])
def test_each_die_of_an_mi250_is_charged_half_of_its_board(host, second_die, given, watts):
    amd_nodes(host, [3, 4, 1, 2], device_id=MI250)
    if second_die is None:
        rocm_smi(host, {1: 400, 2: None, 3: 500, 4: None})
    else:
        amd_smi(host, [400, second_die, 500, second_die], [{"bdf": f"0000:0{bus}:00.0"} for bus in (1, 2, 3, 4)])
    assert list(gpu_sample("AMD", ROCR_VISIBLE_DEVICES=given).of("gpu_power_w").values()) == watts


def test_dies_of_two_boards_are_not_taken_for_one_board(host):
    amd_nodes(host, [1, 2, 3, 4], hidden=[0, 3], device_id=MI250)
    rocm_smi(host, {2: None, 3: 500})
    samples = gpu_sample("AMD", ROCR_VISIBLE_DEVICES="0,1")
    assert samples.of("gpu_power_w") == {"0": None, "1": 250} and "Ask for both dies" in samples.fault_text
    assert samples.of("gpu_percent") == {"0": 2, "1": 3}


@pytest.mark.parametrize("repeated", [600, "N/A"])
def test_a_partitioned_amd_card_counts_once_and_only_for_a_run_that_has_all_of_it(host, repeated):
    amd_nodes(host, [5, 5])
    amd_smi(host, [600, repeated], [{"bdf": "0000:05:00.0", "kfd_id": 1000 + at} for at in (0, 1)])
    assert gpu_sample("AMD").of("gpu_power_w") == {"0": 300, "1": 300}
    samples = gpu_sample("AMD", ROCR_VISIBLE_DEVICES="0")
    assert not samples.last and "only some partitions" in samples.fault_text


@pytest.mark.parametrize(("use", "watts", "expected"), [("gfx_usage", "current_power", 280), ("new", "names", 281)])
def test_other_versions_of_amd_smi_are_read_or_passed_over(host, use, watts, expected):
    amd_nodes(host, [97])
    entry = {"gpu": 0, "usage": {use: 97}, "power": {watts: 280}, "mem_usage": {"total_vram": 9, "used_vram": 1}}
    host.tool("amd-smi", f"echo '{json.dumps([entry])}'")
    rocm_smi(host, {97: 281})
    samples = gpu_sample("AMD")
    assert (samples.of("gpu_percent"), samples.of("gpu_power_w")) == ({"0": 97}, {"0": expected})


@pytest.mark.parametrize(
    ("variables", "memory"),
    [
        ({"CUDA_VISIBLE_DEVICES": "MIG-c7384736-a75d"}, "1, 2, [N/A]"),
        ({}, "[Insufficient Permissions], [Insufficient Permissions], [N/A]"),
    ],
    ids=["in a job", "in a pod"],
)
def test_a_mig_slice_is_not_charged_for_the_whole_card(host, variables, memory):
    nvidia_smi(host, ["A100"], memory)
    samples = gpu_sample("NVIDIA", **variables)
    assert not samples.last and "the run has a MIG slice" in samples.fault_text


def test_numbers_of_mixed_nvidia_cards_are_believed_only_in_pci_order(host):
    nvidia_smi(host, ["T400", "A100"])
    samples = gpu_sample("NVIDIA", CUDA_VISIBLE_DEVICES="1")
    assert not samples.last and "Set CUDA_DEVICE_ORDER=PCI_BUS_ID" in samples.fault_text
    ordered = gpu_sample("NVIDIA", CUDA_VISIBLE_DEVICES="1", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    assert ordered.of("gpu_power_w") == {"1": 101}
    assert gpu_sample("NVIDIA", CUDA_VISIBLE_DEVICES="GPU-1a").of("gpu_power_w") == {"1": 101}
    assert gpu_sample("NVIDIA", CUDA_VISIBLE_DEVICES="1,0").of("gpu_power_w") == {"0": 100, "1": 101}


def test_a_card_that_the_tool_has_lost_is_a_gap_and_no_other_vendor_stands_in(host):
    nvidia_smi(host, ["A100", None])
    amd_nodes(host, [1])
    rocm_smi(host, {1: 15})
    assert gpu_sample("NVIDIA", CUDA_VISIBLE_DEVICES="0,1").of("gpu_power_w") == {"0": 100, "1": None}
    samples = gpu_sample("NVIDIA", CUDA_VISIBLE_DEVICES="1")
    assert not samples.last and "the device 1, which the vendor's tool does not list" in samples.fault_text
    assert gpu_sample("NVIDIA", ROCR_VISIBLE_DEVICES="0").of("gpu_power_w") == {"0": 15}


@pytest.mark.parametrize(("own", "order"), [(None, "PCI_BUS_ID"), ("FASTEST_FIRST", "FASTEST_FIRST")])
def test_an_inherited_list_of_cards_is_in_pci_order_unless_it_brings_its_own(host, monkeypatch, own, order):
    nvidia_smi(host, ["T400", "A100"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    if own:
        monkeypatch.setenv("CUDA_DEVICE_ORDER", own)
    found = facts.gather({})
    assert (found["gpus"], found["gpu_settings"]) == (["1"], {"CUDA_DEVICE_ORDER": order})


def test_the_cards_beside_a_failed_one_are_given_out_by_uuid_with_a_warning(bench, host, caplog):
    nvidia_smi(host, ["A100", None, "A100"], end="echo Unable to determine the device handle for GPU1; exit 15")
    (row,) = bench.run("run: echo $CUDA_VISIBLE_DEVICES\nresources: {gpus: 2}")
    assert bench.output(row) == "GPU-0a,GPU-2a\n"
    assert "nvidia-smi ended with exit code 15: Unable to determine the device handle for GPU1" in caplog.text


def test_a_host_with_no_python_treats_a_failed_card_alike(host):
    class Shell:
        """Runs scripts here, in place of a connection to a host."""

        async def run(self, script):
            return subprocess.run(["sh", "-c", script], capture_output=True).stdout

    nvidia_smi(host, ["A100", None, "A100"], end="echo Unable to determine the device handle for GPU1; exit 15")
    with_python = facts.gather({})
    bare = asyncio.run(machine.gather(Shell(), {}))
    names = [name for name in with_python if name.startswith("gpu")]
    assert "gpu_fault" in names and [bare[name] for name in names] == [with_python[name] for name in names]


def test_a_run_that_is_skipped_for_a_broken_driver_quotes_nvidia_smi(bench, host):
    host.tool("nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    host.put("sys/bus/pci/devices/0000:01:00.0", **{"vendor": "0x10de", "class": "0x030200"})
    amd_nodes(host, [1])  # the graphics in the CPU
    (row,) = bench.run("run: 'true'\nresources: {gpus: 1}")
    assert row["status"] == "skipped" and row["message"].endswith("Driver/library version mismatch")
