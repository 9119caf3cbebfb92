"""What each monitor yields: its series, and the metrics that a run gets from them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from benchyard.model.plan import Monitor

STATISTICS = ("mean", "max", "stdev", "busy_mean", "busy_stdev")
POWER_SOURCES = ("rapl", "ipmi", "kwollect")
# Series with one device for each CPU. They are exported, but yield no metrics.
PER_CORE = ("core_percent", "core_mhz")


class MonitorOutput(NamedTuple):
    """What one monitor yields."""

    # The unit of each series.
    series: Mapping[str, str | None]
    # The metrics that tables show by default.
    headline: tuple[str, ...]


BUILT_IN = {
    "cpu": MonitorOutput(
        {
            "cpu_percent": "%",
            "cpu_user_percent": "%",
            "cpu_system_percent": "%",
            "cpu_iowait_percent": "%",
            "cpu_steal_percent": "%",
            "cpu_mhz": "MHz",
        },
        ("cpu_percent_mean",),
    ),
    "memory": MonitorOutput(
        {"memory_used_bytes": "B", "memory_added_bytes": "B", "memory_percent": "%"}, ("memory_used_bytes_max",)
    ),
    "swap": MonitorOutput(
        {"swap_used_bytes": "B", "swap_in_bytes_per_s": "B/s", "swap_out_bytes_per_s": "B/s"}, ("swap_used_bytes_max",)
    ),
    "disk": MonitorOutput(
        {"disk_read_bytes_per_s": "B/s", "disk_write_bytes_per_s": "B/s", "disk_busy_percent": "%"},
        ("disk_read_bytes", "disk_write_bytes"),
    ),
    "network": MonitorOutput(
        {"network_received_bytes_per_s": "B/s", "network_sent_bytes_per_s": "B/s"},
        ("network_received_bytes", "network_sent_bytes"),
    ),
    "process": MonitorOutput(
        {
            "process_memory_bytes": "B",
            "process_cpu_percent": "%",
            "process_read_bytes_per_s": "B/s",
            "process_write_bytes_per_s": "B/s",
        },
        ("process_memory_bytes_max", "process_cpu_percent_mean"),
    ),
    "gpu": MonitorOutput(
        {
            "gpu_percent": "%",
            "gpu_memory_bytes": "B",
            "gpu_memory_percent": "%",
            "gpu_power_w": "W",
            "gpu_temperature_c": "°C",
        },
        ("gpu_percent_mean", "gpu_power_w_mean", "gpu_energy_j"),
    ),
    "power": MonitorOutput(
        {
            "power_w": "W",
            "rapl_power_w": "W",
            "rapl_dram_power_w": "W",
            "rapl_psys_power_w": "W",
            "ipmi_power_w": "W",
            "kwollect_power_w": "W",
        },
        ("power_w_mean", "energy_j"),
    ),
}
_PROCESS_WITH_SERVICE = MonitorOutput(
    {**BUILT_IN["process"].series, "service_memory_bytes": "B", "service_cpu_percent": "%"},
    (*BUILT_IN["process"].headline, "service_memory_bytes_max", "service_cpu_percent_mean"),
)
# These are of our own processes, whatever else is on the host.
OF_PROCESSES = frozenset(_PROCESS_WITH_SERVICE.series)


def yield_of(monitor: Monitor) -> MonitorOutput:
    if monitor.run:
        return MonitorOutput({monitor.name: monitor.unit}, (f"{monitor.name}_mean",))
    return _PROCESS_WITH_SERVICE if monitor.with_service else BUILT_IN[monitor.name]


def total_of(series: str, unit: str | None) -> tuple[str, str] | None:
    """The name and the unit of a series' integral over time, if that means anything."""
    if unit == "W":
        source = series.removesuffix("power_w").removesuffix("_w").rstrip("_")
        return f"{source}_energy_j".lstrip("_"), "J"
    if unit == "B/s" and series.endswith("_per_s"):
        return series.removesuffix("_per_s"), "B"
    return None


def units(monitors: Iterable[Monitor]) -> dict[str, str | None]:
    """Every metric that these monitors may give."""
    found: dict[str, str | None] = {}
    for monitor in monitors:
        for series, unit in yield_of(monitor).series.items():
            found |= {f"{series}_{statistic}": unit for statistic in STATISTICS}
            total = total_of(series, unit)
            if total:
                total_name, total_unit = total
                found[total_name] = total_unit
    return found


def headline(monitors: Iterable[Monitor]) -> list[str]:
    return [name for monitor in monitors for name in yield_of(monitor).headline]
