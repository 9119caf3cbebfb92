"""The monitors that read /proc: cpu, memory, swap, disk and network."""

from __future__ import annotations

import os
import re

from ..protocol.wire import Message
from ..system import kernel as system
from .recording import TOO_SHORT, Column, Counting, Recording

_SECTOR_BYTES = 512
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_FREQUENCY_EVERY_S = 0.99  # reading it may wake every CPU
_NET = "/sys/class/net"
_INFINIBAND = 32  # as an interface's type
# How drivers count a port's RDMA traffic: the files for what was received, those for what was sent, and their unit.
_RDMA_COUNTERS = (
    (["counters/port_rcv_data"], ["counters/port_xmit_data"], 4),
    (["hw_counters/rx_bytes"], ["hw_counters/tx_bytes"], 1),  # Amazon's EFA, Broadcom
    (  # Intel
        ["hw_counters/ip4InOctets", "hw_counters/ip6InOctets"],
        ["hw_counters/ip4OutOctets", "hw_counters/ip6OutOctets"],
        1,
    ),
)
_STACKED = (b"loop", b"ram", b"zram", b"dm-", b"md")
_CPU_COLUMNS: list[Column] = [
    (f"cpu_{part}percent", None, "%") for part in ("", "user_", "system_", "iowait_", "steal_")
]


class _FromProc(Counting):
    def __init__(self, settings: Message, recording: Recording) -> None:
        super().__init__(settings, recording)
        if not system.reread(self.source):
            self.fault(f"this host has no {self.source}")


class Cpu(_FromProc):
    source = "/proc/stat"

    def __init__(self, settings: Message, recording: Recording) -> None:
        super().__init__(settings, recording)
        self._before: dict[bytes, list[int]] = {}
        self._clocks = system.matching("/sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq")
        self._clocked_s = -_FREQUENCY_EVERY_S

    def rates(self, span_s: float) -> dict[Column, float | None]:
        before = self._before
        self._before = system.cpu_ticks()
        found: dict[Column, float | None] = {}
        for name in (name for name in self._before if name in before):
            ticks = [max(0, new - old) for new, old in zip(self._before[name], before[name])]  # iowait can go down
            user, nice, kernel, idle, iowait, irq, softirq, steal = ticks
            total = sum(ticks)
            if total and name == b"cpu":
                parts = total - idle - iowait, user + nice, kernel + irq + softirq, iowait, steal
                found.update(zip(_CPU_COLUMNS, [round(100 * part / total, 3) for part in parts]))
            elif name != b"cpu":
                busy = round(100 * (total - idle - iowait) / total, 1) if total else None
                found["core_percent", name.decode(), "%"] = busy
        return found

    def levels(self, now_s: float) -> dict[Column, float | None]:
        if now_s - self._clocked_s < _FREQUENCY_EVERY_S:
            return {}
        self._clocked_s = now_s
        if self._clocks:
            read = {name.split("/")[5]: system.number(name) for name in self._clocks}
            cores = {name: khz / 1000 for name, khz in read.items() if khz}
        else:
            listed = re.findall(rb"(?ms)^processor\s*: (\d+)$.*?^cpu MHz\s*: ([\d.]+)", system.read("/proc/cpuinfo"))
            cores = {f"cpu{int(number)}": float(mhz) for number, mhz in listed}
        found: dict[Column, float | None] = {("core_mhz", name, "MHz"): mhz for name, mhz in cores.items()}
        return {("cpu_mhz", None, "MHz"): round(sum(cores.values()) / len(cores), 3), **found} if cores else {}


def _in_use(total: bytes, free: bytes) -> tuple[int, int] | None:
    """Bytes in use, and in all."""
    text = system.reread("/proc/meminfo")
    all_kib = system.field(text, total)
    free_kib = system.field(text, free)
    return None if all_kib is None or free_kib is None else (1024 * (all_kib - free_kib), 1024 * all_kib)


class Memory(_FromProc):
    source = "/proc/meminfo"
    _at_first: tuple[int, int] | None = None
    _sampled = False

    def begin(self) -> None:
        self._at_first = _in_use(b"MemTotal:", b"MemAvailable:")

    def tick(self, now_s: float) -> None:
        self._sampled = True
        super().tick(now_s)

    def end(self, now_s: float) -> None:
        if not self._sampled:
            self.fault(TOO_SHORT)

    def levels(self, now_s: float) -> dict[Column, float | None]:
        now = _in_use(b"MemTotal:", b"MemAvailable:")
        if not now or not self._at_first:
            self.fault(f"{self.source} has no MemAvailable")
            return {}
        return {
            ("memory_used_bytes", None, "B"): now[0],
            ("memory_added_bytes", None, "B"): now[0] - self._at_first[0],
            ("memory_percent", None, "%"): round(100 * now[0] / now[1], 5),
        }


class _Traffic(_FromProc):
    """Sums over devices. One that has just come, or whose counters have started again, adds nothing."""

    columns: tuple[Column, ...] = ()

    def __init__(self, settings: Message, recording: Recording) -> None:
        super().__init__(settings, recording)
        self._before: dict[bytes, tuple[int, ...]] = {}

    def count(self) -> dict[bytes, tuple[int, ...]]:
        raise NotImplementedError

    def grown(self) -> list[list[int]]:
        before = self._before
        self._before = self.count()
        return [
            [max(0, new - old) for new, old in zip(counts, before[name])]
            for name, counts in self._before.items()
            if name in before
        ]

    def rates(self, span_s: float) -> dict[Column, float | None]:
        return {column: round(sum(parts) / span_s, 1) for column, parts in zip(self.columns, zip(*self.grown()))}


class Swap(_Traffic):
    source = "/proc/vmstat"
    columns = (("swap_in_bytes_per_s", None, "B/s"), ("swap_out_bytes_per_s", None, "B/s"))
    _has_swap = True

    def count(self) -> dict[bytes, tuple[int, ...]]:
        if self._before and not self._has_swap:
            return self._before
        text = system.reread(self.source)
        pages = [found for found in (system.field(text, name) for name in (b"pswpin", b"pswpout")) if found is not None]
        return {b"": tuple(count * _PAGE_BYTES for count in pages)}

    def levels(self, now_s: float) -> dict[Column, float | None]:
        now = _in_use(b"SwapTotal:", b"SwapFree:")
        self._has_swap = bool(now and now[1])
        return {("swap_used_bytes", None, "B"): now[0]} if now else {}


class Disk(_Traffic):
    """Whole disks only, since partitions and stacked devices repeat their traffic."""

    source = "/proc/diskstats"
    columns = (("disk_read_bytes_per_s", None, "B/s"), ("disk_write_bytes_per_s", None, "B/s"))

    def __init__(self, settings: Message, recording: Recording) -> None:
        super().__init__(settings, recording)
        names = (os.fsencode(os.path.basename(name)).replace(b"!", b"/") for name in system.matching("/sys/block/*"))
        self._disks = {name for name in names if not name.startswith(_STACKED)}
        if not self._disks:
            self.fault("this host has no disk of its own")

    def count(self) -> dict[bytes, tuple[int, ...]]:
        text = system.reread(self.source)
        rows = {name: text.partition(b" %s " % name)[2].split(None, 10) for name in self._disks}
        return {
            name: (int(row[2]) * _SECTOR_BYTES, int(row[6]) * _SECTOR_BYTES, int(row[9]))
            for name, row in rows.items()
            if row
        }

    def rates(self, span_s: float) -> dict[Column, float | None]:
        if not (grown := self.grown()):
            return {}
        read, written, busy_ms = zip(*grown)
        return {
            self.columns[0]: round(sum(read) / span_s, 1),
            self.columns[1]: round(sum(written) / span_s, 1),
            ("disk_busy_percent", None, "%"): round(min(100, max(busy_ms) / span_s / 10), 2),
        }


class Network(_Traffic):
    """Virtual interfaces repeat a card's traffic, so they count only where there is no card, as in a pod."""

    source = "/proc/net/dev"
    columns = (("network_received_bytes_per_s", None, "B/s"), ("network_sent_bytes_per_s", None, "B/s"))

    def __init__(self, settings: Message, recording: Recording) -> None:
        super().__init__(settings, recording)
        # RDMA bypasses the kernel, so /proc/net/dev lacks it, over Ethernet as over InfiniBand.
        self._ports = []
        for port in system.matching("/sys/class/infiniband/*/ports/*"):
            if _rdma_bytes(port):
                self._ports.append(port)
            elif _is_active_hardware(port):
                self.fault(f"{port} has no byte counters, so its RDMA traffic is left out")
        self._cards = _interfaces("device")
        self._repeating = {b"lo", *_interfaces("bridge"), *_interfaces("bonding")}
        # An InfiniBand port counts the IP traffic over it too. An Ethernet port does not.
        if any(system.read(f"{port}/link_layer").strip() == b"InfiniBand" for port in self._ports):
            for name in self._cards:
                if system.number(f"{_NET}/{os.fsdecode(name)}/type") == _INFINIBAND:
                    self._repeating.add(name)

    def count(self) -> dict[bytes, tuple[int, ...]]:
        found: dict[bytes, tuple[int, ...]] = {}
        for line in system.reread(self.source).splitlines()[2:]:
            name, _, numbers = line.strip().rpartition(b":")
            if name not in self._repeating and (name in self._cards or not self._cards):
                words = numbers.split()
                found[name] = int(words[0]), int(words[8])
        for port in self._ports:
            if counts := _rdma_bytes(port):
                found[os.fsencode(port)] = counts
            else:
                self.fault(f"the counters of {port} could not be read")
        return found or {b"lo": (0, 0)}


def _rdma_bytes(port: str) -> tuple[int, int] | None:
    """Received and sent."""
    for received_files, sent_files, unit_bytes in _RDMA_COUNTERS:
        received = [system.number(f"{port}/{name}") for name in received_files]
        sent = [system.number(f"{port}/{name}") for name in sent_files]
        if None not in received + sent:
            return unit_bytes * sum(filter(None, received)), unit_bytes * sum(filter(None, sent))
    return None


def _is_active_hardware(port: str) -> bool:
    """RDMA in software has a `parent` interface, which counts its traffic."""
    device = port.partition("/ports/")[0]
    return b"ACTIVE" in system.read(f"{port}/state") and not system.read(f"{device}/parent")


def _interfaces(having: str) -> set[bytes]:
    return {os.fsencode(path.split("/")[-2]) for path in system.matching(f"{_NET}/*/{having}")}
