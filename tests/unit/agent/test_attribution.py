"""A run is charged for its own devices, each once, or not at all. The tools and the sysfs tree are fakes."""

import asyncio
import functools
import json
import os
import select
import subprocess

import pytest
from support.fake_host import CPU, FakeHost

from benchyard.agent.monitors import counters, gpus, ipmi, polling, power
from benchyard.agent.monitors.recording import Recording
from benchyard.agent.system import facts
from benchyard.agent.tuning import cpufreq
from benchyard.runtime.shell_only import machine

NODES = "sys/class/kfd/kfd/topology/nodes"
MI250 = 0x740C


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    return FakeHost(tmp_path / "host").install(monkeypatch).enter(monkeypatch)


class Samples(Recording):
    """Keeps the last sample of each series."""

    def __init__(self):
        self.faults = {}
        self.last = {}

    def samples(self, monitor, columns, time_s, span_s, values):
        self.last |= {column[:2]: value for column, value in zip(columns, values, strict=True)}

    def of(self, series):
        return {device: value for (name, device), value in self.last.items() if name == series}

    @property
    def said(self):
        return " ".join(self.faults.values())


def answer(monitor, now_s=0.0):
    """Hear the call that is under way, and any of the next tool that follows from it."""
    while monitor.descriptor is not None:
        select.select([monitor.descriptor], [], [])
        monitor.hear(now_s)


def gpu_sample(vendor, **variables):
    samples = Samples()
    order = {"gpu_vendor": vendor, "site_devices": {}}
    for monitor in gpus.monitors({"name": "gpu"}, samples, order, os.environ, variables):
        monitor.tick(0.0)
        answer(monitor)
    return samples


def amd_nodes(host, buses, hidden=(), first=2, **properties):
    """CPU nodes, and then a GPU node on each bus. A hidden one has nothing that can be read."""
    for number in range(first):
        host.put(f"{NODES}/{number}", gpu_id=0)
    for place, bus in enumerate(buses):
        own = {"location_id": bus << 8, "domain": 0, "unique_id": 0xAB00 + bus, "drm_render_minor": 128 + place}
        lines = "\n".join(f"{name} {value}" for name, value in (own | properties).items())
        files = {} if place in hidden else {"gpu_id": 1000 + place, "properties": lines}
        host.put(f"{NODES}/{first + place}", **files)


def rocm_smi(host, watts_by_bus):
    cards = {
        f"card{number}": {"PCI Bus": f"0000:{bus:02X}:00.0", "GPU use (%)": str(bus)}
        | {"Average Graphics Package Power (W)": str(watts or "N/A (Secondary die)")}
        for number, (bus, watts) in enumerate(watts_by_bus.items())
    }
    host.tool("rocm-smi", f"echo '{json.dumps(cards)}'")


def amd_smi(host, watts, listed):
    metrics = [{"gpu": at, "usage": {"gfx_activity": 9}, "power": {"socket_power": w}} for at, w in enumerate(watts)]
    listing = [{"gpu": number} | identity for number, identity in enumerate(listed)]
    host.tool("amd-smi", f"[ $1 = list ] && echo '{json.dumps(listing)}' || echo '{json.dumps(metrics)}'")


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
    assert not samples.last and "cannot be matched to the run's devices" in samples.said
    rocm_smi(host, {0x05: 130, 0x65: 750})
    samples = gpu_sample("AMD", ROCR_VISIBLE_DEVICES="0")
    assert samples.of("gpu_power_w") == {"0": 750} and "cannot be matched" not in samples.said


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
    assert samples.of("gpu_power_w") == {"0": None, "1": 250} and "Ask for both dies" in samples.said
    assert samples.of("gpu_percent") == {"0": 2, "1": 3}


@pytest.mark.parametrize("repeated", [600, "N/A"])
def test_a_partitioned_amd_card_counts_once_and_only_for_a_run_that_has_all_of_it(host, repeated):
    amd_nodes(host, [5, 5])
    amd_smi(host, [600, repeated], [{"bdf": "0000:05:00.0", "kfd_id": 1000 + at} for at in (0, 1)])
    assert gpu_sample("AMD").of("gpu_power_w") == {"0": 300, "1": 300}
    samples = gpu_sample("AMD", ROCR_VISIBLE_DEVICES="0")
    assert not samples.last and "only some partitions" in samples.said


@pytest.mark.parametrize(("use", "watts", "expected"), [("gfx_usage", "current_power", 280), ("new", "names", 281)])
def test_other_versions_of_amd_smi_are_read_or_passed_over(host, use, watts, expected):
    amd_nodes(host, [97])
    entry = {"gpu": 0, "usage": {use: 97}, "power": {watts: 280}, "mem_usage": {"total_vram": 9, "used_vram": 1}}
    host.tool("amd-smi", f"echo '{json.dumps([entry])}'")
    rocm_smi(host, {97: 281})
    samples = gpu_sample("AMD")
    assert (samples.of("gpu_percent"), samples.of("gpu_power_w")) == ({"0": 97}, {"0": expected})


def nvidia_smi(host, models, memory="1, 2, 50", end=""):
    """`models` has None for a card that is not listed."""
    cards = {index: model for index, model in enumerate(models) if model}
    host.tool(
        "nvidia-smi",
        f"""
        case $1 in
        *index,name) printf '{"".join(f"{index}, {model}|" for index, model in cards.items())}' ;;
        *index,uuid) printf '{"".join(f"{index}, GPU-{index}a|" for index in cards)}' ;;
        *) printf '{"".join(f"{index}, GPU-{index}a, 40, 10{index}, {memory}|" for index in cards)}' ;;
        esac | tr '|' '\\n'
        {end}
        """,
    )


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
    assert not samples.last and "the run has a MIG slice" in samples.said


def test_numbers_of_mixed_nvidia_cards_are_believed_only_in_pci_order(host):
    nvidia_smi(host, ["T400", "A100"])
    samples = gpu_sample("NVIDIA", CUDA_VISIBLE_DEVICES="1")
    assert not samples.last and "Set CUDA_DEVICE_ORDER=PCI_BUS_ID" in samples.said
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
    assert not samples.last and "the device 1, which the vendor's tool does not list" in samples.said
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
        async def run(self, script):
            return subprocess.run(["sh", "-c", script], capture_output=True).stdout

    nvidia_smi(host, ["A100", None, "A100"], end="echo Unable to determine the device handle for GPU1; exit 15")
    with_python, bare = facts.gather({}), asyncio.run(machine.gather(Shell(), {}))
    names = [name for name in with_python if name.startswith("gpu")]
    assert "gpu_fault" in names and [bare[name] for name in names] == [with_python[name] for name in names]


def test_a_run_that_is_skipped_for_a_broken_driver_quotes_nvidia_smi(bench, host):
    host.tool("nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    host.put("sys/bus/pci/devices/0000:01:00.0", **{"vendor": "0x10de", "class": "0x030200"})
    amd_nodes(host, [1])  # the graphics in the CPU
    (row,) = bench.run("run: 'true'\nresources: {gpus: 1}")
    assert row["status"] == "skipped" and row["message"].endswith("Driver/library version mismatch")


@pytest.mark.parametrize(
    ("before_j", "after_j", "watts"),
    [
        ([900, 900, 50, 50], [968, 968.01, 100, 100], 118),
        ([900, 4000, 50, 7000], [968, 4068, 100, 7050], 236),
        ([0, 0, 0, 0], [60, 40, 30, 20], 150),
    ],
    ids=["AMD", "Intel", "Intel from zero"],
)
def test_dies_that_repeat_one_counter_count_once_and_others_add_up(host, before_j, after_j, watts):
    def count(joules):
        for at, value in enumerate(joules):
            host.zone(f"intel-rapl:{at}", f"package-{at // 2}-die-{at % 2}", round(value * 1e6))

    count(before_j)
    samples = Samples()
    (monitor,) = power.monitors({"name": "power"}, samples, False, os.environ)
    monitor.begin()
    count(after_j)
    monitor.end(1.0)
    assert samples.of("power_w") == {None: watts}


def sensor_list(text):
    rows = (each.split("=") for each in text.split(", "))
    return "".join(f"{name:16} | {f'{watts} Watts | ok' if watts else 'no reading | ns'}\n" for name, watts in rows)


@pytest.mark.parametrize(
    ("sensors", "watts"),
    [
        ("PS1 Power In=132, PS2 Power In=160", 292),
        ("PS1 Input Power=113, PS2 Input Power=0, PS3 Input Power=", 113),
        ("PSU1_PIN=140, PSU1_POUT=132, PSU2_PIN=150, PSU2_POUT=141, CPU1_Power=200", 290),
        ("PSU1 PIn=140, PSU1 POut=132, PSU2_PwrIn=150, PSU2_PwrOut=141", 290),
        ("Power Supply 1=100, PS 1 Output=90, Power Supply 2=110, PS 2 Output=95", 210),
        ("PS Input=100, PS Input=110", 210),
        ("Power=168, Power1=90, Power2=78", 168),
        ("Power1=90, Power2=78, PS1 Max Power=750", 168),
        ("Pwr Consumption=98, Power Cap=800", 98),
        ("MB_HSC_PIN=164, MB_HSC_PIN_AVG=170, MB_HSC_PEAK_PIN=440", 164),
        ("PSU Total Power=300, PSU1 Power=140", 300),
        ("System Level=105", 105),
        ("Avg Power=210, CPU Power=80", 210),
    ],
)
def test_the_host_s_power_is_its_own_sensor_or_the_sum_of_its_supplies(sensors, watts):
    assert ipmi.Sensors().watts(sensor_list(sensors)) == watts


def test_sensors_that_may_not_cover_the_host_give_no_power():
    sensors = ipmi.Sensors()
    with pytest.raises(polling.AttributionError, match=r"cover the whole host \(CPU1 Power, GPU Power\)"):
        sensors.watts(sensor_list("CPU1 Power=80, GPU Power=300"))
    with pytest.raises(polling.AttributionError):
        sensors.watts(sensor_list("Power=80, Power=90"))
    sensors.watts(sensor_list("PS1 Input=100, PS2 Input=110"))
    with pytest.raises(polling.AttributionError, match="one of the host's power supplies"):
        sensors.watts(sensor_list("PS1 Input=100, PS2 Input="))


def test_a_slow_bmc_is_waited_for_and_asked_again_at_once(host):
    host.tool("ipmitool", "[ $1 = sdr ] && echo 'Pwr Consumption | 98 Watts | ok'")
    samples = Samples()
    (monitor,) = power.monitors({"name": "power", "sources": ["ipmi"]}, samples, False, os.environ)
    monitor.tick(0.0)
    monitor.tick(50.0)
    answer(monitor, 50.0)
    assert samples.of("power_w") == {None: 98} and not samples.said
    monitor.tick(52.0)
    first = monitor.pid
    while monitor.pid == first:
        monitor.hear(100.0)
    assert monitor.pid is not None
    monitor.end(100.0)


@pytest.mark.parametrize(
    ("folder", "received", "sent", "unit"),
    [
        ("counters", ["port_rcv_data"], ["port_xmit_data"], 4),
        ("hw_counters", ["rx_bytes"], ["tx_bytes"], 1),
        ("hw_counters", ["ip4InOctets", "ip6InOctets"], ["ip4OutOctets", "ip6OutOctets"], 2),
    ],
)
def test_rdma_over_ethernet_is_added_to_the_card_s_other_traffic(host, monkeypatch, folder, received, sent, unit):
    def count(rdma, tcp):
        host.put(port / folder, **dict.fromkeys(received, 0), **dict.fromkeys(sent, rdma))
        dev = f"head\nhead\neth0: 0 {'0 ' * 7}{tcp} {'0 ' * 7}".encode()
        monkeypatch.setattr(counters.system, "reread", lambda _: dev)

    port = host.put("sys/class/infiniband/roce0/ports/1", link_layer="Ethernet", state="4: ACTIVE")
    host.put("sys/class/net/eth0/device")
    count(10**9, 0)
    samples = Samples()
    monitor = counters.Network({"name": "network"}, samples)
    monitor.begin()
    count(10**9 + 1000, 7)
    monitor.end(1.0)
    assert samples.of("network_sent_bytes_per_s") == {None: 1000 * unit + 7} and not samples.said
    for time_s, rdma in ((2.0, "N/A"), (3.0, 10**9 + 1000)):  # a failed read is no restart of the counter
        count(rdma, 7)
        monitor.end(time_s)
    assert samples.of("network_sent_bytes_per_s") == {None: 0} and "could not be read" in samples.said


def test_an_rdma_port_with_no_counters_is_named(host):
    host.put("sys/class/infiniband/card0/ports/1", link_layer="Ethernet", state="4: ACTIVE")
    samples = Samples()
    counters.Network({"name": "network"}, samples)
    assert "card0/ports/1 has no byte counters" in samples.said


def on_policies(host, **files):
    for number in (0, 1):
        host.put(f"{CPU}/cpufreq/policy{number}", **files)


def with_nominal(host):
    for number in (0, 1):
        host.put(f"{CPU}/cpu{number}/acpi_cppc", nominal_freq=2000)


# Each host runs from 800 MHz to 2 GHz, and with turbo above that. The last value is one in its turbo range.
TURBO_HOSTS = {
    "intel_pstate": (True, functools.partial(on_policies, base_frequency=2000000), 2500000),
    "no HWP": (True, lambda host: host.put(f"{CPU}/intel_pstate", num_pstates=23, turbo_pct=44), 2100000),
    "CPPC": (True, with_nominal, 3000000),
    "Intel table": (False, functools.partial(on_policies, scaling_available_frequencies="2001000 2000000"), 2001000),
    "AMD table": (False, functools.partial(on_policies, cpb=1), 3000000),
    "AMD table, new kernel": (False, functools.partial(on_policies, cpuinfo_max_freq=3700000), 3000000),
}


@pytest.mark.parametrize(("pstate", "describe", "turbo_khz"), TURBO_HOSTS.values(), ids=TURBO_HOSTS)
def test_a_frequency_that_the_cpu_cannot_be_held_at_is_refused(host, pstate, describe, turbo_khz):
    describe(host.cpufreq(intel=pstate))
    for frequency in (turbo_khz, "max"):
        for turbo in ({}, {"turbo": True}):
            said = cpufreq.obstacle({"frequency": frequency} | turbo)
            assert "is in the turbo range" in said and "Choose 2GHz or less" in said
    for wanted in ({"frequency": 2000000}, {"frequency": "min"}, {"frequency": "max", "turbo": False}, {"turbo": True}):
        assert cpufreq.obstacle(wanted) is None
    assert bool(cpufreq.obstacle({"frequency": turbo_khz, "turbo": False})) == pstate
