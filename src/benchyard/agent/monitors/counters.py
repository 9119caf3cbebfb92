"""The monitors of the whole host that read /proc: cpu, memory, swap, disk and network."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Dict, NamedTuple, Tuple

from ..system import kernel
from .recording import Readings, Recording, SeriesKey
from .sampler import TOO_SHORT, FileSampler

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

_FREQUENCY_EVERY_S = 0.99  # reading it may wake every CPU
_SECTOR_BYTES = 512  # in /proc/diskstats, whatever the disk's own
_STACKED_DISKS = (b"loop", b"ram", b"zram", b"dm-", b"md")
_NET = "/sys/class/net"
_INFINIBAND_TYPE = 32

# Some counters that only grow, for each device.
_Counts = Dict[bytes, Tuple[int, ...]]


class _ProcSampler(FileSampler):
    """Its `source` is a file in /proc."""

    def __init__(self, settings: MonitorSettings, recording: Recording) -> None:
        super().__init__(settings, recording)
        if not kernel.reread(self.source):
            self.fault(f"this host has no {self.source}")


class CpuSampler(_ProcSampler):
    """The use and the frequency of all CPUs together, and of each."""

    source = "/proc/stat"

    def __init__(self, settings: MonitorSettings, recording: Recording) -> None:
        super().__init__(settings, recording)
        self._counters: dict[bytes, list[int]] = {}
        self._frequency_files = kernel.matching("/sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq")
        self._frequency_read_s = -_FREQUENCY_EVERY_S

    def rates(self, span_s: float) -> Readings:
        before = self._counters
        self._counters = kernel.cpu_counters()
        readings: Readings = {}
        for name, counters in self._counters.items():
            if name not in before:
                continue
            ticks = kernel.ticks_between(before[name], counters)
            total = sum(ticks)
            busy = total - ticks.idle - ticks.iowait
            if name != b"cpu":
                readings[SeriesKey("core_percent", name.decode(), "%")] = (
                    round(100 * busy / total, 1) if total else None
                )
            elif total:
                parts = {
                    "cpu_percent": busy,
                    "cpu_user_percent": ticks.user,
                    "cpu_system_percent": ticks.system + ticks.interrupts,
                    "cpu_iowait_percent": ticks.iowait,
                    "cpu_steal_percent": ticks.steal,
                }
                for series, part in parts.items():
                    readings[SeriesKey(series, None, "%")] = round(100 * part / total, 3)
        return readings

    def levels(self, now_s: float) -> Readings:
        if now_s - self._frequency_read_s < _FREQUENCY_EVERY_S:
            return {}
        self._frequency_read_s = now_s
        mhz_by_cpu = self._frequencies_mhz()
        if not mhz_by_cpu:
            return {}
        readings: Readings = {SeriesKey("cpu_mhz", None, "MHz"): round(sum(mhz_by_cpu.values()) / len(mhz_by_cpu), 3)}
        for cpu, mhz in mhz_by_cpu.items():
            readings[SeriesKey("core_mhz", cpu, "MHz")] = mhz
        return readings

    def _frequencies_mhz(self) -> dict[str, float]:
        if not self._frequency_files:
            listed = re.findall(rb"(?ms)^processor\s*: (\d+)$.*?^cpu MHz\s*: ([\d.]+)", kernel.read("/proc/cpuinfo"))
            return {f"cpu{int(number)}": float(mhz) for number, mhz in listed}
        found = {}
        for name in self._frequency_files:
            cpu = name.split("/")[-3]
            khz = kernel.number(name)
            if khz:
                found[cpu] = khz / 1000
        return found


class _Space(NamedTuple):
    used_bytes: int
    total_bytes: int


def _space(total_field: bytes, free_field: bytes) -> _Space | None:
    text = kernel.reread("/proc/meminfo")
    total_kib = kernel.field(text, total_field)
    free_kib = kernel.field(text, free_field)
    if total_kib is None or free_kib is None:
        return None
    return _Space(1024 * (total_kib - free_kib), 1024 * total_kib)


class MemorySampler(_ProcSampler):
    """The host's memory in use, and how much that has grown since the run began."""

    source = "/proc/meminfo"

    def __init__(self, settings: MonitorSettings, recording: Recording) -> None:
        super().__init__(settings, recording)
        self._at_first: _Space | None = None
        self._has_sampled = False

    def begin(self) -> None:
        self._at_first = _space(b"MemTotal:", b"MemAvailable:")

    def levels(self, now_s: float) -> Readings:
        self._has_sampled = True
        now = _space(b"MemTotal:", b"MemAvailable:")
        if not now or not self._at_first:
            self.fault(f"{self.source} has no MemAvailable")
            return {}
        return {
            SeriesKey("memory_used_bytes", None, "B"): now.used_bytes,
            SeriesKey("memory_added_bytes", None, "B"): now.used_bytes - self._at_first.used_bytes,
            SeriesKey("memory_percent", None, "%"): round(100 * now.used_bytes / now.total_bytes, 5),
        }

    def end(self, now_s: float) -> None:
        if not self._has_sampled:
            self.fault(TOO_SHORT)


class _TrafficSampler(_ProcSampler):
    """Rates that are sums over devices. One that has just come, or whose counters have started again, adds nothing."""

    columns: tuple[SeriesKey, ...] = ()  # one for each of a device's counters

    def __init__(self, settings: MonitorSettings, recording: Recording) -> None:
        super().__init__(settings, recording)
        self._counts: _Counts = {}

    def count(self) -> _Counts:
        raise NotImplementedError

    def _growth(self) -> list[tuple[int, ...]]:
        """For each counter, how much it has grown on each device since the last call."""
        before = self._counts
        self._counts = self.count()
        by_device = []
        for device, counts in self._counts.items():
            if device in before:
                by_device.append([max(0, new - old) for old, new in zip(before[device], counts)])
        return list(zip(*by_device))

    def rates(self, span_s: float) -> Readings:
        return {column: round(sum(growth) / span_s, 1) for column, growth in zip(self.columns, self._growth())}


class SwapSampler(_TrafficSampler):
    """The swap space in use, and the traffic to and from it."""

    source = "/proc/vmstat"
    columns = (SeriesKey("swap_in_bytes_per_s", None, "B/s"), SeriesKey("swap_out_bytes_per_s", None, "B/s"))

    def __init__(self, settings: MonitorSettings, recording: Recording) -> None:
        super().__init__(settings, recording)
        self._has_swap = True

    def count(self) -> _Counts:
        if self._counts and not self._has_swap:
            return self._counts  # they cannot have changed, and the file is long
        text = kernel.reread(self.source)
        pages = [kernel.field(text, b"pswpin"), kernel.field(text, b"pswpout")]
        return {b"": tuple(count * kernel.PAGE_BYTES for count in pages if count is not None)}

    def levels(self, now_s: float) -> Readings:
        now = _space(b"SwapTotal:", b"SwapFree:")
        self._has_swap = bool(now and now.total_bytes)
        return {SeriesKey("swap_used_bytes", None, "B"): now.used_bytes} if now else {}


class DiskSampler(_TrafficSampler):
    """The traffic of whole disks. Partitions and stacked devices would repeat it."""

    source = "/proc/diskstats"

    def __init__(self, settings: MonitorSettings, recording: Recording) -> None:
        super().__init__(settings, recording)
        # /sys has ! for a slash in a name, as in cciss!c0d0.
        names = [os.fsencode(os.path.basename(path)).replace(b"!", b"/") for path in kernel.matching("/sys/block/*")]
        self._disks = [name for name in names if not name.startswith(_STACKED_DISKS)]
        if not self._disks:
            self.fault("this host has no disk of its own")

    def count(self) -> _Counts:
        text = kernel.reread(self.source)
        counts: _Counts = {}
        for name in self._disks:
            fields = text.partition(b" %s " % name)[2].split(None, 10)
            if fields:
                read_bytes = int(fields[2]) * _SECTOR_BYTES
                written_bytes = int(fields[6]) * _SECTOR_BYTES
                busy_ms = int(fields[9])
                counts[name] = (read_bytes, written_bytes, busy_ms)
        return counts

    def rates(self, span_s: float) -> Readings:
        growth = self._growth()
        if not growth:
            return {}
        read_bytes, written_bytes, busy_ms = growth
        return {
            SeriesKey("disk_read_bytes_per_s", None, "B/s"): round(sum(read_bytes) / span_s, 1),
            SeriesKey("disk_write_bytes_per_s", None, "B/s"): round(sum(written_bytes) / span_s, 1),
            SeriesKey("disk_busy_percent", None, "%"): round(min(100, max(busy_ms) / span_s / 10), 2),
        }


class NetworkSampler(_TrafficSampler):
    """The traffic of network cards. Virtual interfaces repeat it, so they count only where there is no card."""

    source = "/proc/net/dev"
    columns = (
        SeriesKey("network_received_bytes_per_s", None, "B/s"),
        SeriesKey("network_sent_bytes_per_s", None, "B/s"),
    )

    def __init__(self, settings: MonitorSettings, recording: Recording) -> None:
        super().__init__(settings, recording)
        # RDMA bypasses the kernel, so /proc/net/dev lacks it, over Ethernet as over InfiniBand.
        self._rdma_ports = []
        for port in kernel.matching("/sys/class/infiniband/*/ports/*"):
            if _rdma_bytes(port):
                self._rdma_ports.append(port)
            elif _is_active_hardware(port):
                self.fault(f"{port} has no byte counters, so its RDMA traffic is left out")
        self._cards = _interfaces_with("device")  # a pod has none
        self._ignored = {b"lo", *_interfaces_with("bridge"), *_interfaces_with("bonding")}
        # An InfiniBand port counts the IP traffic over it too. An Ethernet port does not.
        if any(kernel.read(f"{port}/link_layer").strip() == b"InfiniBand" for port in self._rdma_ports):
            for name in self._cards:
                if kernel.number(f"{_NET}/{os.fsdecode(name)}/type") == _INFINIBAND_TYPE:
                    self._ignored.add(name)

    def count(self) -> _Counts:
        counts: _Counts = {}
        for line in kernel.reread(self.source).splitlines()[2:]:  # after the two lines of titles
            name, _, numbers = line.strip().rpartition(b":")
            if name not in self._ignored and (name in self._cards or not self._cards):
                fields = numbers.split()
                received_bytes = int(fields[0])
                sent_bytes = int(fields[8])
                counts[name] = (received_bytes, sent_bytes)
        for port in self._rdma_ports:
            port_counts = _rdma_bytes(port)
            if port_counts:
                counts[os.fsencode(port)] = port_counts
            else:
                self.fault(f"the counters of {port} could not be read")
        return counts or {b"lo": (0, 0)}  # a host with no network has no traffic, which is a reading


class _RdmaCounters(NamedTuple):
    """The files in which one kind of driver counts a port's traffic."""

    received: list[str]
    sent: list[str]
    unit_bytes: int = 1


_RDMA_COUNTERS = (
    _RdmaCounters(["counters/port_rcv_data"], ["counters/port_xmit_data"], unit_bytes=4),
    _RdmaCounters(["hw_counters/rx_bytes"], ["hw_counters/tx_bytes"]),  # Amazon's EFA, Broadcom
    _RdmaCounters(  # Intel
        ["hw_counters/ip4InOctets", "hw_counters/ip6InOctets"], ["hw_counters/ip4OutOctets", "hw_counters/ip6OutOctets"]
    ),
)


def _rdma_bytes(port: str) -> tuple[int, int] | None:
    """What a port has received and sent. None if it has no counters that we know."""
    for files in _RDMA_COUNTERS:
        received = [kernel.number(f"{port}/{name}") for name in files.received]
        sent = [kernel.number(f"{port}/{name}") for name in files.sent]
        if None not in received + sent:
            return files.unit_bytes * sum(filter(None, received)), files.unit_bytes * sum(filter(None, sent))
    return None


def _is_active_hardware(port: str) -> bool:
    """RDMA in software has a `parent` interface, which counts its traffic."""
    device = port.partition("/ports/")[0]
    return b"ACTIVE" in kernel.read(f"{port}/state") and not kernel.read(f"{device}/parent")


def _interfaces_with(entry: str) -> set[bytes]:
    return {os.fsencode(path.split("/")[-2]) for path in kernel.matching(f"{_NET}/*/{entry}")}
