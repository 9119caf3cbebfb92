"""From what tools print to series, and from series to figures."""

import json
import math
import re

import pytest

from benchyard.agent.monitors import gpus
from benchyard.analysis.metrics import series
from benchyard.analysis.metrics.series import Series

AMD_ENTRY = {
    "gpu": 0,
    "usage": {"gfx_activity": {"value": 42, "unit": "%"}},
    "power": {"socket_power": {"value": 180, "unit": "W"}},
    "temperature": {"edge": "N/A", "hotspot": {"value": 75, "unit": "C"}},
    "mem_usage": {"total_vram": {"value": 24560, "unit": "MB"}, "used_vram": {"value": 1024, "unit": "MB"}},
}
ROCM_CARD = {
    "Temperature (Sensor junction) (C)": "28.0",
    "Current Socket Graphics Package Power (W)": "10.0",
    "GPU use (%)": "0",
    "VRAM Total Memory (B)": str(4 << 30),
    "VRAM Total Used Memory (B)": str(1 << 30),
}


def xpu(number, power, model):
    return f"0000:0{number}:00.0 0 {number} sn 41 0 39 0 {power} 1 1 1 1 1 1 0 0 100 8000 55 1.0 {model}\n"


@pytest.mark.parametrize(
    ("layout", "text", "cards"),
    [
        (
            "csv",
            "0, GPU-5d1c, 48, 311.25, 28736, 40536, 83\n1, GPU-aa, [GPU is lost], [N/A], 0, 10, Not Supported\n",
            [(83, 28736, 40536, 311.25, 48), (None, 0, 10, None, None)],
        ),
        ("csv", "Failed to initialize NVML: Driver/library version mismatch\n", []),
        ("amd", json.dumps([AMD_ENTRY]), [(42, 1024, 24560, 180, 75)]),
        ("amd", json.dumps({"gpu_data": [AMD_ENTRY | {"usage": "N/A"}]}, indent=2), [(None, 1024, 24560, 180, 75)]),
        ("rocm", f"WARNING: low-power\n{json.dumps({'card0': ROCM_CARD, 'system': {}})}", [(0, 1024, 4096, 10, 28)]),
        (
            "boxes",
            "| 0     /   MLU370-X8    v1.1.6 |         0000:39:00.0 | 7%                N/A |\n"
            "| 30%   32C        106 W/ 250 W |    12 MiB/ 23374 MiB | N/A         Exclusive |\n"
            "| 1     /   MLU370-X8    v1.1.6 |         0000:3A:00.0 | 0%                N/A |\n"
            "| 30%   33C        106 W/ 250 W |     0 MiB/ 23374 MiB | N/A           Default |\n",
            [(7, 12, 23374, 53, 32), (0, 0, 23374, 53, 33)],
        ),
        (
            "boxes",
            "| 0    Iluvatar BI-V150         | 00000000:13:00.0     | 1500MHz   1600MHz    |\n"
            "| 9%   32C   P0    N/A / N/A    | 116MiB / 32768MiB    | 5%        Default    |\n"
            "| 1    Iluvatar BI-V150         | 00000000:16:00.0     | 1500MHz   1600MHz    |\n"
            "| 9%   30C   P0    93W / 350W   | 116MiB / 32768MiB    | 0%        Default    |\n"
            "| 1    4711    python           | 116MiB |\n+---+\n",
            [(5, 116, 32768, 46.5, 32), (0, 116, 32768, 46.5, 30)],
        ),
        (
            "boxes",
            "| 0           MXC550                 | 0000:2a:00.0        | 3%                   |\n"
            "| 31C         44W                    | 810/65536 MiB       |                      |\n"
            "| 1     MetaX C500 | 1           Off | 0000:10:00.0        | 0%          Disabled |\n"
            "| 50W / 350W       | 35C          P9 | 0/65536 MiB         | Available            |\n"
            "| 2     MetaX C500 | 2           Off | 0000:11:00.0        | 0%          Disabled |\n"
            "| N/A / 350W       | N/A          P9 | 0/65536 MiB         | Available            |\n",
            [(3, 810, 65536, 44, 31), (0, 0, 65536, 50, 35), (0, 0, 65536, None, None)],
        ),
        ("columns", xpu(0, 85, "P800 OAM"), [(55, 100, 8000, 85, 41)]),
        ("columns", xpu(0, 38000, "K200") + xpu(1, 38000, "K200"), [(55, 100, 8000, 19, 41)] * 2),
    ],
)
def test_each_vendor_s_output_gives_use_memory_power_and_temperature(layout, text, cards):
    found = gpus.LAYOUTS[layout](text)
    assert [(card.id, *card[1:6]) for card in found] == [(str(number), *card) for number, card in enumerate(cards)]


def test_a_real_table_of_the_same_kind_is_read(shared_data):
    cards = gpus.LAYOUTS["boxes"]((shared_data / "monitors/nvidia_smi_output.txt").read_text())
    assert [card[:6] for card in cards[:2]] == [("0", 0, 15, 11439, 26, 33), ("1", 0, 0, 11439, 30, 46)]


def test_devices_are_chosen_by_number_or_by_the_start_of_a_uuid():
    text = "".join(f"{number}, GPU-{number}{number}aa, 1, 2, 3, 4, 5\n" for number in range(12))
    assert {device for _, device, _ in gpus.readings("csv", ["1", "GPU-33"], text)} == {"1", "3"}


def made(values, span_s=0.0, name="power_w", rank=0, window_s=None):
    found = Series(name, "W", "h", rank, None, "test", 0.0, 1.0, window_s or len(values))
    found.times.extend(at + (1 if span_s else 0.5) for at in range(len(values)))
    found.spans.extend([span_s] * len(values))
    found.values.extend(math.nan if value is None else value for value in values)
    return found


def test_the_busy_half_of_a_real_power_series(shared_data):
    text = (shared_data / "monitors/nvidia_power_output.txt").read_text()
    figures = made([float(watts) for watts in re.findall(r"([\d.]+) W,", text)]).figures()
    assert [round(figures[name], 2) for name in ("busy_mean", "max", "busy_stdev", "mean")] == [
        69.37,
        73.24,
        2.75,
        65.69,
    ]


def test_flagperf_s_samples_give_the_figures_of_its_summary(shared_data):
    case = shared_data / "flagperf/assembled_case"

    def logged(name, factor=1):
        return [factor * float(line.split()[1]) for line in (case / f"node0_noderank0/{name}_monitor.log").open()]

    chips = re.findall(r"(\d+)C (\d+)W (\d+)MiB (\d+)MiB", (case / "node0_noderank0/nvidia_monitor.log").read_text())
    ranks = [[list(map(int, chip)) for chip in chips[rank::2]] for rank in (0, 1)]
    parts = [
        (logged("pwr"), "", 2),
        *(([chip[at] for chip in rank], "busy_", 2) for at in (1, 0) for rank in ranks),
        *((logged(name, 100), "", 3) for name in ("cpu", "mem")),
        *(([100 * chip[2] / chip[3] for chip in rank], "", 3) for rank in ranks),
    ]
    ours = [
        tuple(round(made(values).figures()[name], places) for name in (f"{half}mean", "max", f"{half}stdev"))
        for values, half, places in parts
    ]
    theirs = re.findall(r"AVERAGE: ([\d.]+).*MAX: ([\d.]+).*DEVIATION: ([\d.]+)", (case / "summary.txt").read_text())
    assert ours == [tuple(map(float, figures)) for figures in theirs]


@pytest.mark.parametrize("span_s", [0.0, 1.0])
def test_a_small_gap_is_bridged_and_a_large_one_leaves_no_energy(span_s):
    assert made([100, 200, 300, 400], span_s).total() == 1000
    assert made([100] * 10 + [None] + [100] * 9, span_s).total() == 2000
    assert made([100] * 10 + [None] * 5 + [100] * 5, span_s).total() is None
    assert made([100] * 5, span_s, window_s=20).total() is None
    assert made([100, None], span_s).figures()["mean"] == 100


def test_energy_is_summed_over_hosts_only_if_each_has_it():
    both = [made([100, 100]), made([200, 400], rank=1)]
    found = series.metrics(both, hosts=2)
    assert (found["energy_j"], found["power_w_mean"], found["power_w_max"]) == (800, 200, 400)
    assert "energy_j" not in series.metrics(both[:1], hosts=2)
    assert "energy_j" not in series.metrics([both[0], made([None, None], rank=1)], hosts=2)


def test_a_host_that_heard_late_of_the_end_keeps_all_its_traffic(tmp_path):
    columns = {"group": 0, "columns": [["network_sent_bytes_per_s", None, "B/s"]]}
    for name, follows, window_s in (("monitors.jsonl", False, 0.5), ("monitors.jsonl.1", True, 0.8)):
        sample = [0, window_s, window_s, [1000 / window_s]]
        lines = [{"host": name, "follows": follows}, columns, sample, {"window_s": window_s}]
        (tmp_path / name).write_text("\n".join(map(json.dumps, lines)))
    assert series.metrics(series.read(tmp_path), hosts=2)["network_sent_bytes"] == 2000


def test_a_host_that_heard_late_of_the_end_is_cut_to_the_run_s_window_and_damage_is_a_gap(tmp_path):
    columns = {"group": 0, "source": "RAPL", "every_s": 1, "columns": [["power_w", None, "W"]]}
    for name, follows, count in (("monitors.jsonl", False, 2), ("monitors.jsonl.1", True, 9)):
        samples = [[0, 1.25 * (at + 1), 1.25, [100]] for at in range(count)]
        lines = [{"host": name, "follows": follows}, columns, *samples, [7, 1, 1, [5]], {"window_s": 1.25 * count}]
        (tmp_path / name).write_bytes("\n".join(map(json.dumps, lines)).encode() + b'\n\xff\n[0,1,"x"]\n[0,3')
    assert series.metrics(series.read(tmp_path), hosts=2)["energy_j"] == 500
