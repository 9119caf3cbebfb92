"""What else happened on the host during a run, and makes its figures doubtful."""

from __future__ import annotations

import os
import resource
import time
from typing import Collection

from . import kernel, small_files

_SHORTEST_S = 0.5  # the kernel counts in hundredths of a second, so of a shorter run it says little
_STALE_S = 0.1
_TICK_S = 1 / os.sysconf("SC_CLK_TCK")
_LEAST_SWAPPED_BYTES = 1 << 20
_MOST_STOLEN = 0.05
_MOST_HELD_BACK = 0.02


class _State:
    def __init__(self, heat_files: Collection[str], quota_file: str) -> None:
        self.at = time.monotonic()
        self.children_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        self.ticks = kernel.cpu_ticks()
        self.vmstat = kernel.read("/proc/vmstat")
        self.heat = sum([kernel.number(name) or 0 for name in heat_files])
        self.quota = kernel.read(quota_file)

    def swapped_bytes(self) -> int:
        return os.sysconf("SC_PAGE_SIZE") * sum(
            kernel.field(self.vmstat, name) or 0 for name in (b"pswpin", b"pswpout")
        )

    def held_back_s(self) -> float:
        v2, v1 = (kernel.field(self.quota, name) or 0 for name in (b"throttled_usec", b"throttled_time"))
        return v2 / 1e6 + v1 / 1e9


def _quota_file() -> str:
    """The statistics of our own control group, which in a container may be mounted as the top one."""
    for line in kernel.read("/proc/self/cgroup").decode(errors="replace").splitlines():
        _, controllers, group = line.split(":", 2)
        top = "/sys/fs/cgroup" + f"/{controllers}" * bool(controllers)
        for name in (f"{top}{group}/cpu.stat", f"{top}/cpu.stat") if "cpu" in (controllers or "cpu").split(",") else ():
            if b"throttled" in kernel.read(name):
                return name
    return "/sys/fs/cgroup/cpu.stat"


def cpu_s(pids: Collection[int]) -> float:
    """What these processes, and the children that they have waited for, have used so far."""
    rows = (small_files.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[11:15] for pid in pids)
    return _TICK_S * sum(int(ticks) for row in rows for ticks in row)


class Disturbances:
    """Quick runs share a mark, so that they pay next to nothing."""

    def __init__(self) -> None:
        self._files = kernel.matching("/sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count"), _quota_file()
        self._before = _State(*self._files)

    def mark(self) -> None:
        if time.monotonic() - self._before.at > _STALE_S:
            self._before = _State(*self._files)

    def since_mark(self, helped_s: float | None) -> list[str]:
        """The run's work is `helped_s` and that of all we have reaped. With None, it cannot be told from others'."""
        before = self._before
        if time.monotonic() - before.at < _SHORTEST_S:
            return []
        now = self._before = _State(*self._files)
        span_s = now.at - before.at
        found = []
        if (swapped := now.swapped_bytes() - before.swapped_bytes()) >= _LEAST_SWAPPED_BYTES:
            found.append(f"swapping: {swapped / 1e6:,.0f} MB went to or from swap")
        ours = [b"cpu%d" % number for number in os.sched_getaffinity(0)] if hasattr(os, "sched_getaffinity") else []
        ours = [name for name in ours if name in now.ticks and name in before.ticks]
        spent_s = [_TICK_S * sum(now.ticks[name][at] - before.ticks[name][at] for name in ours) for at in range(8)]
        worked_s = sum(spent_s[:3])
        stolen_s = spent_s[7]
        if stolen_s > _MOST_STOLEN * max(worked_s + stolen_s, span_s):
            found.append(f"steal: the hypervisor took {stolen_s / (worked_s + stolen_s):.0%} of the CPU time")
        if now.heat > before.heat:
            found.append("throttling: the CPU was slowed for its heat")
        elif (held_s := now.held_back_s() - before.held_back_s()) > _MOST_HELD_BACK * span_s:
            found.append(f"throttling: a CPU limit held processes back for {held_s:.2f} s")
        others = 0 if helped_s is None else (worked_s - helped_s - (now.children_s - before.children_s)) / span_s
        if ours and others >= max(0.5, 0.1 * len(ours)):
            found.append(f"load: other processes kept {min(others, len(ours)):.1f} of {len(ours)} CPUs busy")
        return found
