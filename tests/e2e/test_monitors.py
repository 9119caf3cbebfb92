"""Monitors, with real processes: the real /proc, and fakes of what this machine lacks."""

import csv
import datetime
import io
import json
import os
import resource
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.busy_host import without_busy_warning
from support.fake_grid5000 import Api
from support.fake_host import RANGE_UJ, FakeHost

import benchyard
from benchyard import cli
from benchyard.agent.monitors import sampling
from benchyard.agent.system import kernel
from benchyard.agent.system.disturbances import Disturbances
from benchyard.analysis.metrics import series

NVIDIA = """
    case $1 in
    --query-gpu=index,name) printf '0, A100\\n1, A100\\n' ;;
    *) printf '0, GPU-a, 40, 100, 1024, 4096, 10\\n1, GPU-b, 50, {power}, 2048, 4096, 90\\n'; echo $PPID >>"$0.calls" ;;
    esac
"""


@pytest.fixture
def host(bench, tmp_path, monkeypatch):
    return FakeHost(tmp_path / "host").install(monkeypatch)


def until_called(host, tool, count=3):
    """A command that lasts until the tool has answered so many more times."""
    calls = f"{host.root}/bin/{tool}.calls"
    return f"touch {calls}; n=$(wc -l <{calls}); until [ $(wc -l <{calls}) -gt $((n + {count})) ]; do sleep 0.02; done"


def called(host, tool, count=2):
    """A tool is not called again before its last answer has been read."""
    (calls := host.root / f"bin/{tool}.calls").touch()
    return f"[ $(wc -l <{calls}) -ge {count} ]"


def warnings(caplog):
    return without_busy_warning(record.message for record in caplog.records if record.levelname == "WARNING")


def printed(*arguments):
    return CliRunner().invoke(cli.benchyard, arguments, catch_exceptions=False).stdout


def sampled(monitors, until, window_s=0, **order):
    """The faults and the series of monitors that watch the script `until`, here and with no agent.

    The run is said to have begun `window_s` earlier than it did.
    """
    order = {"names": {"run.dir": ".", "host.name": "h"}, "base": ".", "gpu_vendor": None, "sudo": False} | order
    order = {"monitors": monitors, "devices": {}, "site_devices": {}, "prepared_env": {}, "secrets": {}} | order
    watch = sampling.Sampling(order, os.environ, "monitors.jsonl")
    watch.begin(follows=False)
    with subprocess.Popen(["sh", "-c", f"until {until}; do sleep 0.02; done"], stdout=subprocess.PIPE) as command:
        watch.until_readable(command.stdout.fileno())
    watch._began -= window_s
    watch.end()
    return " ".join(watch.finish(lambda _: False, order.get("crowded", False))), series.read(Path())


def exported(rows):
    return list(csv.DictReader(io.StringIO(benchyard.open_results("results/c").export("csv", rows=rows).decode())))


def test_samples_cover_just_the_run_and_are_exported_tidily(bench):
    (row,) = bench.run("""
        params: {n: [1]}
        setup: date +%s.%N >>log; touch calls
        teardown: date +%s.%N >>log
        run: until [ $(wc -l <calls) -gt 3 ]; do sleep 0.02; done; rm -rf "$BENCHYARD_RUN_DIR"/*
        monitors:
          - {cpu: {every: 50ms}, memory: {every: 50ms}, clock: {run: echo 1 | tee -a calls, every: 50ms}}
          - swap
          - network
    """)
    metrics = row["metrics"]
    samples = exported("samples")
    assert 0 <= metrics["cpu_percent_mean"] <= metrics["cpu_percent_busy_mean"] <= metrics["cpu_percent_max"] <= 100
    assert metrics["memory_used_bytes_max"] > 0 and metrics["network_sent_bytes"] >= 0
    (cpu,) = [each for each in exported("series") if each["series"] == "cpu_percent"]
    assert float(cpu["mean"]) == pytest.approx(metrics["cpu_percent_mean"]) and cpu["source"] == "/proc/stat"
    set_up, torn_down = map(float, bench.lines())
    start = series.read(bench.results / row["dir"])[0].start
    assert set_up < start and start + metrics["wall_s"] <= start + float(cpu["window_s"]) < torn_down
    assert all(0 < float(each["time_s"]) <= float(cpu["window_s"]) and each["n"] == "1" for each in samples)
    assert "cpu0" in {each["device"] for each in samples if each["series"] == "core_percent"}


def test_each_run_is_charged_for_its_own_gpu_and_marked_for_the_host_it_shared(bench, host):
    host.tool("nvidia-smi", NVIDIA.format(power=300))
    both_asked_twice = f"[ $(sort {host.root}/bin/nvidia-smi.calls | uniq -d | wc -l) = 2 ]"
    rows = bench.run(
        f"""
        params: {{n: [1, 2]}}
        resources: {{gpus: 1}}
        run: echo $CUDA_VISIBLE_DEVICES; until {both_asked_twice}; do sleep 0.05; done
        monitors: [{{gpu: {{every: 30ms}}}}, network]
        metrics: {{per_watt: {{expr: 600 / gpu_power_w_mean}}}}
        """,
        jobs=2,
    )
    found = {bench.output(row).strip(): row["metrics"] for row in rows}
    names = "gpu_percent_mean", "gpu_memory_percent_max", "gpu_temperature_c_max", "per_watt"
    assert {gpu: [own[name] for name in names] for gpu, own in found.items()} == {
        "0": [10, 25, 40, 6],
        "1": [90, 50, 50, 2],
    }
    assert all(row["warnings"][-1].startswith("shared: ") for row in rows)
    assert {(each["series"][:3], each["shared"]) for each in exported("series")} == {("gpu", "false"), ("net", "true")}


@pytest.mark.parametrize(("env", "shared"), [({}, True), ({"CUDA_VISIBLE_DEVICES": "1"}, False)])
def test_gpus_that_runs_had_together_are_marked_as_shared(host, env, shared):
    host.tool("nvidia-smi", NVIDIA.format(power=300))
    _, found = sampled([{"name": "gpu", "every_s": 0.02}], called(host, "nvidia-smi"), env=env, crowded=True)
    assert {each.shared for each in found} == {shared}


@pytest.mark.parametrize(
    ("rocr", "hip", "devices"), [(None, "1", "1"), ("2,3", "1", "3"), ("2,3", "2,3", "23"), ("0", None, "0")]
)
def test_hip_chooses_among_the_gpus_that_rocm_shows(host, rocr, hip, devices):
    cards = json.dumps([{"gpu": number, "usage": {"gfx_activity": 5}} for number in range(4)])
    host.tool("amd-smi", f"echo '{cards}'; echo >>$0.calls")
    env = {f"{name}_VISIBLE_DEVICES": value for name, value in (("ROCR", rocr), ("HIP", hip)) if value}
    _, found = sampled([{"name": "gpu", "every_s": 0.02}], called(host, "amd-smi"), env=env, gpu_vendor="AMD")
    assert {each.device for each in found} == set(devices)


def test_flagperf_s_file_has_each_chip_and_the_result_lines(bench, host):
    host.tool("nvidia-smi", NVIDIA.format(power=300))
    wait = until_called(host, "nvidia-smi")
    bench.run(
        f"run: echo '[FlagPerf Result]x=1'; echo y; {wait}\nmonitors: {{gpu: {{every: 20ms}}, cpu: {{every: 20ms}}}}"
    )
    (found,) = json.loads(benchyard.open_results("results/c").export("flagperf")).values()
    assert list(found) == ["vendor", "cpu", "mem", "pwr", "flagperf"] and found["flagperf"] == ["[FlagPerf Result]x=1"]
    assert {chip: set(values) for chip, values in found["vendor"]["mem"].items()} == {"0": {1024}, "1": {2048}}
    assert found["vendor"]["max_mem"] == 4096 and all(0 <= share <= 1 for share in found["cpu"])


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ('echo >>"$0.calls"; echo Failed to initialize NVML; exit 18', "exit code 18: Failed to initialize NVML"),
        ('echo >>"$0.calls"; exec yes', "nvidia-smi printed over a megabyte"),
    ],
    ids=["dying", "flooding"],
)
def test_a_tool_that_fails_is_quoted_and_called_again(host, script, said):
    host.tool("nvidia-smi", script)
    faults, found = sampled([{"name": "gpu", "every_s": 0.02}], called(host, "nvidia-smi"))
    assert said in faults and not found


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (NVIDIA.format(power="[N/A]"), "nvidia-smi has no reading of gpu_power_w for device 1"),
        ('[ $2 = --format=csv,noheader ] || { seq 9 >>"$0.calls"; exec sleep 300; }', "reading"),
    ],
    ids=["no reading", "hanging"],
)
def test_a_bad_tool_gives_a_gap_and_one_warning_and_never_a_verdict(bench, host, caplog, script, said):
    host.tool("nvidia-smi", script)
    rows = bench.run(f"""
        setup: ': >{host.root}/bin/nvidia-smi.calls'
        run: until [ $(wc -l <{host.root}/bin/nvidia-smi.calls) -gt 2 ]; do sleep 0.02; done
        monitors: [{{gpu: {{every: 20ms}}}}]
        metrics: {{per_joule: {{expr: 1 / gpu_energy_j}}}}
        repeat: 2
    """)
    assert [row["status"] for row in rows] == ["passed"] * 2
    assert not any(row["metrics"].keys() & {"gpu_energy_j", "per_joule"} for row in rows)
    assert [row["metrics"].get("gpu_power_w_mean", 100) for row in rows] == [100, 100]
    assert 1 <= len(warnings(caplog)) <= 1 + (said == "reading") and said in warnings(caplog)[0]


def test_missing_tools_are_named_by_check_and_once_by_run(bench, host, caplog, monkeypatch):
    for program in ("sh", "true"):
        (host.root / "bin" / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(host.root / "bin"))
    rows = bench.run("run: ['true']\nmonitors: [gpu, power, {fan: {run: [no-such-tool]}}]\nrepeat: 3")
    assert all(row["status"] == "passed" and len(row["metrics"]) == 4 for row in rows)
    assert [text.split()[3] for text in warnings(caplog)[:3]] == ["gpu", "power", "fan"]
    assert "the host has no RAPL; there is no ipmitool" in printed("check", "c.yaml")


def test_rapl_counts_each_package_once_over_a_wrap_however_short_the_run(bench, host):
    zones = [
        (host.zone("intel-rapl:0", "package-0", RANGE_UJ - 1_000_000), 2),
        (host.zone("intel-rapl:0:0", "core"), 50),
        (host.zone("intel-rapl:0:1", "dram"), 7),
        (host.zone("intel-rapl:1", "psys"), 90),
        (host.zone("intel-rapl:a", "package-1"), 20),
        (host.zone("intel-rapl-mmio:0", "package-0"), 3),
    ]
    spend = "; ".join(f"echo {joules}000000 >{path}" for path, joules in zones)
    (row,) = bench.run(f"run: {spend}\nmonitors: {{power: {{every: 1h}}}}\nmetrics: {{ops: {{expr: 46 / energy_j}}}}")
    found = {name: row["metrics"][name] for name in row["metrics"] if name.endswith(("_j", "ops"))}
    joules = {"energy_j": 23, "rapl_energy_j": 23, "rapl_dram_energy_j": 7, "rapl_psys_energy_j": 90, "ops": 2}
    assert found == pytest.approx(joules, rel=1e-3)
    assert "energy_j are from RAPL" in printed("summary")


def test_a_wrap_that_cannot_be_corrected_is_dropped_and_said(host, monkeypatch):
    zone = host.enter(monkeypatch).zone("intel-rapl:0", "package-0", 9_000_000, range_uj=None)
    faults, found = sampled([{"name": "power", "every_s": 3600}], f"echo 5 >{zone}")
    assert found and not series.metrics(found, 1) and "range is unknown" in faults


@pytest.mark.parametrize(("state", "watts"), [("activated", 220), ("deactivated", 220), ("deactivated", 0)])
def test_ipmi_falls_back_on_its_sensors(host, monkeypatch, state, watts):
    host.enter(monkeypatch).tool(
        "ipmitool",
        f"""
        echo >>"$0.calls"
        [ $1 = sdr ] || exec printf ' Instantaneous power reading:  {watts} Watts\\n Power reading state is: {state}\\n'
        printf 'PS1 Input | 50 Watts | ok\\nPwr Consumption  | 98 Watts   | ok\\nPS2 | no reading | ns\\n'
        """,
    )
    metrics = series.metrics(sampled([{"name": "power", "every_s": 0.02}], called(host, "ipmitool", 3))[1], 1)
    assert metrics["power_w_mean"] == metrics["ipmi_power_w_max"] == (watts or 98)


def test_a_lack_of_permission_for_ipmi_is_foreseen(host, monkeypatch):
    host.enter(monkeypatch).tool("ipmitool", "exit 1")
    host.put("sys/class/ipmi/ipmi99")
    assert "only root may ask IPMI: give the site" in sampling.foreseen([{"name": "power"}], False, os.environ)[0]
    assert not sampling.foreseen([{"name": "power"}], True, os.environ)


class Kwollect(Api):
    """Two outlets, ten samples a second, of which the first answer lacks all."""

    def answer(self, address):
        self.requests.append(address)
        zone = datetime.timezone(datetime.timedelta(hours=2))
        now = int(time.time() * 10)
        head = {"device_id": socket.gethostname(), "metric_id": "wattmetre_power_watt"}
        return 200, [
            head
            | {"timestamp": datetime.datetime.fromtimestamp(tenth / 10, zone).isoformat()}
            | {"value": watts, "labels": {"_device_orig": outlet}}
            for tenth in range(now - 300, now)
            for outlet, watts in (("a", 60), ("a", 60), ("b", 40))
            if self.requests[1:]
        ]


def test_kwollect_is_asked_for_the_window_afterwards_and_again_if_it_lags(bench, host, request):
    api = Kwollect()
    request.addfinalizer(api.close)
    (row,) = bench.run(f"run: sleep 0.3\nmonitors: {{power: {{api: '{api.url}'}}}}")
    (window_s,) = {float(each["window_s"]) for each in exported("series")}
    assert row["metrics"]["energy_j"] == row["metrics"]["kwollect_energy_j"] == pytest.approx(100 * window_s)
    assert len(api.requests) == 2 and f"nodes={socket.gethostname().partition('.')[0]}&" in api.requests[0]


@pytest.mark.parametrize(
    ("status", "offsets_s", "said"),
    [
        (503, [], "cannot read"),
        (200, [], "and give the site `options: [-t, monitor=bmc_node_power_watt]`"),
        (200, [-60], "a run fell between two of Kwollect's samples"),
        (200, [-60, 50], "no samples for a part of a run"),
    ],
)
def test_what_kwollect_lacks_is_said(host, request, status, offsets_s, said):
    api = Api()
    now = datetime.datetime.now(datetime.UTC)
    request.addfinalizer(api.close)
    times = [(now + datetime.timedelta(seconds=offset)).isoformat() for offset in offsets_s]
    api.failures = [(status, [{"timestamp": at, "metric_id": "wattmetre_power_watt", "value": 9} for at in times])]
    faults, found = sampled([{"name": "power", "api": api.url}], "true", window_s=100)
    assert said in faults and "energy_j" not in series.metrics(found, 1)


def test_one_s_own_monitor_may_end_each_time_or_go_on(bench):
    (row,) = bench.run(r"""
        run: until [ -e done ] && [ -e more ]; do sleep 0.02; done
        monitors:
          - fan: {run: 'printf 1 >>calls; [ $(wc -c <calls) -lt 3 ] || touch more; echo fan1 at 4.2E3', every: 20ms}
          - pdu_w:
              run: 'printf "a=10\nb=30\nnoise\na=20\n"; touch done; sleep 300'
              regex: '(?P<device>\w)=(\d+)'
              unit: W
    """)
    assert [row["metrics"][name] for name in ("fan_mean", "pdu_w_mean", "pdu_w_max")] == [4200, 22.5, 30]
    assert {each["device"]: each["samples"] for each in exported("series") if each["unit"]} == {"a": "2", "b": "1"}


def test_one_s_own_monitor_has_the_run_s_environment_and_keeps_its_secrets(bench, caplog, monkeypatch):
    monkeypatch.setenv("TOKEN", "open-sesame")
    bench.write("export WATTS=42", "env/bin/activate")
    (row,) = bench.run("""
        secrets: [TOKEN]
        activate: . env/bin/activate
        run: touch calls; until [ $(wc -l <calls) -gt 1 ]; do sleep 0.02; done
        monitors:
          - pdu: {run: 'echo $TOKEN $WATTS; echo >>calls; exit 1', regex: '(?P<device>.+) (\\d+)', every: 20ms}
    """)
    assert row["metrics"]["pdu_mean"] == 42 and "exit code 1: *********** 42" in warnings(caplog)[0]
    assert not [path for path in bench.results.rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]


def test_a_monitor_that_floods_falls_silent_or_cannot_start_is_named_and_spoils_no_other(bench):
    faults, found = sampled(
        [
            {"name": "flood", "run": "echo $$ >pid; exec yes 1"},
            {"name": "silent", "run": "echo 5; touch said; exec sleep 300", "unit": "W"},
            {"name": "newer", "run": "echo 5", "regex": "(?unknown)"},
            {"name": "clock", "run": "echo 1; [ ! -e said ] || echo >>calls", "every_s": 0.02},
            {"name": "memory", "every_s": 3600},
        ],
        "[ -s pid ] && ! grep -qs 'State:.[RSD]' /proc/$(cat pid)/status && [ -s calls ] && [ $(wc -l <calls) -gt 2 ]",
        window_s=1000,
    )
    assert "flood misses readings: its command printed over 2,000 lines a second" in faults
    assert "silent misses readings: its command gave no reading in the last" in faults
    assert "newer misses readings: the host's Python is too old" in faults
    assert "memory misses readings: a run ended before its first reading" in faults
    assert {"clock", "silent"} <= {each.name for each in found} and Path("monitors.jsonl").stat().st_size < 1e6


@pytest.mark.slow
def test_what_a_monitor_leaves_behind_is_reaped_during_the_run(bench):
    (row,) = bench.run("""
        run: until [ -s pids ] && [ ! -e /proc/$(head -1 pids) ]; do sleep 0.05; done
        timeout: 30s
        monitors: [{forks: {run: 'sleep 300 >/dev/null 2>&1 & echo $! | tee -a pids', every: 100ms}}]
    """)
    assert row["status"] == "passed"


@pytest.mark.slow
def test_a_run_does_not_wait_for_ever_for_the_process_that_samples(bench, caplog):
    (row,) = bench.run("""
        run: until [ -s pid ]; do sleep 0.02; done; kill -STOP $(cat pid)
        monitors: [{whoami: {run: echo $PPID | tee pid, every: 1h}}]
    """)
    assert row["status"] == "passed" and "as it did not answer" in warnings(caplog)[0]


def test_the_work_of_children_that_nobody_waited_for_is_not_others_load(host, monkeypatch):
    def spend(ticks):
        host.put("proc", stat="".join(f"cpu{name} {ticks} 0 0 0 0 0 0 0\n" for name in ("", 0)))

    monkeypatch.setattr(kernel, "reread", lambda name: (host.root / name[1:]).read_bytes())
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    found = []
    for reaped_s in (100, 0):
        spend(0)
        monkeypatch.setattr(resource, "getrusage", lambda _: (0, 0))
        watch = Disturbances()
        watch._before = watch._before._replace(at=watch._before.at - 100)
        spend(100 * os.sysconf("SC_CLK_TCK"))
        monkeypatch.setattr(resource, "getrusage", lambda _, used=(reaped_s, 0): used)
        found.append([text for text in watch.since_mark(0.0) if text.startswith("load")])
    assert [len(loads) for loads in found] == [0, 1]


def test_a_profiler_wraps_the_command_and_leaves_its_file(bench):
    bench.write('#!/bin/sh\nout=$1; shift; "$@" | tee "$out"\n', "profile").chmod(0o755)
    (row,) = bench.run("run: echo a; echo b\nwrap: [./profile, '${{ run.dir }}/the profile']")
    assert bench.output(row, "the profile") == bench.output(row) == "a\nb\n"


def test_adding_a_monitor_runs_nothing_again_and_fails_nothing(bench):
    (before,) = bench.run("run: echo >>log")
    (after,) = bench.run("run: echo >>log\nmonitors: [cpu]\nmetrics: {x: {expr: 2 * cpu_percent_mean}}")
    assert after == before and len(bench.lines()) == 1


def test_swapping_steal_heat_and_others_load_are_shown_beside_the_result(bench, host):
    def stat(user, steal):
        return "".join(f"cpu{name} {user} 0 0 0 0 0 0 {steal} 0 0\n" for name in ("", *range(1024)))

    proc = host.put("proc", stat=stat(0, 0), vmstat="pswpin 0\npswpout 0")
    heat = host.put("sys/devices/system/cpu/cpu0/thermal_throttle", core_throttle_count=0)
    later = host.put("later", stat=stat(9000, 3000), vmstat="pswpin 0\npswpout 2560")
    calm, disturbed = bench.run(f"""
        tasks:
          calm: {{run: sleep 0.5}}
          disturbed: {{run: sleep 0.5; cp {later}/* {proc}; echo 3 >{heat}/core_throttle_count, needs: calm}}
    """)
    assert calm["warnings"] == [] and disturbed["status"] == "passed"
    assert [text.partition(":")[0] for text in disturbed["warnings"]] == ["swapping", "steal", "throttling", "load"]
    said = printed("summary")
    assert "1 swapping, 1 steal, 1 throttling, 1 load" in said and "the hypervisor took 25% of the CPU time" in said


def test_traffic_is_counted_once_however_devices_are_stacked(bench, host):
    def files(count):
        disks = [f"8 0 {name} 1 0 {count} 0 1 0 {2 * count} 0 0 0 0" for name in ("sda", "sda1", "dm-0", "nvme0n1")]
        cards = [f"{name}:{count} {'0 ' * 7}{3 * count} {'0 ' * 7}" for name in ("lo", "eth0", "br0", "veth1", "ib0")]
        return {"diskstats": "\n".join(disks), "dev": "\n".join(["head", "head", *cards])}

    port = host.put("sys/class/infiniband/mlx5_0/ports/1", link_layer="InfiniBand")
    host.put(port / "counters", port_rcv_data=0, port_xmit_data=0)
    for name in ("block/sda", "block/dm-0", "block/nvme0n1", "class/net/eth0/device", "class/net/ib0/device"):
        host.put(f"sys/{name}")
    host.put("sys/class/net/ib0", type=32)
    proc = host.put("proc", stat="", diskstats=files(0)["diskstats"])
    later = host.put("later", **files(1000))
    host.put("proc/net", dev=files(0)["dev"])
    (row,) = bench.run(f"""
        run: cp {later}/diskstats {proc}; cp {later}/dev {proc}/net; echo 25 >{port}/counters/port_xmit_data
        monitors: {{disk: {{every: 1h}}, network: {{every: 1h}}}}
    """)
    totals = [
        row["metrics"][f"{name}_bytes"] for name in ("disk_read", "disk_write", "network_received", "network_sent")
    ]
    assert totals == pytest.approx([1_024_000, 2_048_000, 1000, 3100], rel=1e-3)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("monitors: [cpus]", 'Did you mean "cpu"'),
        ("monitors: [cpu, CPU]", "listed twice"),
        ("monitors: [{gpu: {every: 1ms}}]", "shortest interval"),
        ("monitors: [{gpu: 200ms}]", "must be a mapping"),
        ("monitors: [gpu, {every: 1s}]", "belongs under a monitor's name"),
        ("monitors: [{power: {source: wall}}]", "rapl"),
        ("monitors: [{power_w: {run: x}}]", "is taken"),
        ("metrics: {x: {expr: 1 / energy_j}}", r"Add `monitors: \[power\]`"),
        ("monitors: [power]\nmetrics: {energy_j: x}", "Rename your own"),
        ("tune: {frequency: 2400}", "like 2.4GHz"),
        ("tune: {governor: a;b}", "not the name of a governor"),
        ("tune: {drop_caches: [-oProxyCommand=x]}", "host"),
    ],
)
def test_a_mistake_is_named_with_its_line(bench, text, said):
    with pytest.raises(benchyard.InputError, match=rf"(?s)c\.yaml:[23].*{said}"):
        bench.run(f"run: x\n{text}")


def test_a_real_nvidia_gpu(bench):
    if not shutil.which("nvidia-smi") or subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode:
        pytest.skip("this machine has no NVIDIA GPU")
    (row,) = bench.run("run: sleep 4\nresources: {gpus: 1}\nmonitors: [{gpu: {every: 200ms}}]")
    metrics = row["metrics"]
    assert 1 < metrics["gpu_power_w_mean"] < 2000 and 5 < metrics["gpu_temperature_c_max"] < 110
    assert metrics["gpu_energy_j"] == pytest.approx(metrics["gpu_power_w_mean"] * metrics["wall_s"], rel=0.15)
