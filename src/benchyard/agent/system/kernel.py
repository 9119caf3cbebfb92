"""Reading the kernel's files about the whole host, in /proc and /sys."""

from __future__ import annotations

import fnmatch
import os
from typing import NamedTuple, Sequence

from . import small_files

# Names a folder that replaces the root, as where a pod has its node's root mounted.
ROOT_VARIABLE = "BENCHYARD_SYSTEM_ROOT"
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_FULL_BLOCK_BYTES = 2048  # the kernel gives a long file in blocks of nearly a page


def _replaced_prefixes(root: str) -> tuple[str, ...]:
    """The paths that are taken from under `root`.

    What can be tuned always is, so that a wrong folder never makes us change the host itself. The rest of /proc is
    replaced only if the folder has it.
    """
    if not root:
        return ()
    if os.path.exists(f"{root}/proc/stat"):
        return "/sys/", "/proc/"
    return "/sys/", "/proc/sys/"


_ROOT = os.environ.get(ROOT_VARIABLE, "").rstrip("/")
_REPLACED = _replaced_prefixes(_ROOT)
_descriptors: dict[str, int] = {}


def path(name: str) -> str:
    """Where the file of this name really is. The other functions here take names."""
    return _ROOT + name if name.startswith(_REPLACED) else name


def read(name: str) -> bytes:
    """A file's content, which is empty if it cannot be read."""
    return small_files.read(path(name))


def reread(name: str) -> bytes:
    """Like `read`, for the few files that are read over and over. They stay open, as opening costs the most."""
    data = b""
    try:
        if name not in _descriptors:
            _descriptors[name] = os.open(path(name), os.O_RDONLY)
        while block := os.pread(_descriptors[name], 1 << 16, len(data)):
            data += block
            if len(block) < _FULL_BLOCK_BYTES:
                break
    except OSError:
        return b""
    return data


def number(name: str) -> int | None:
    """The whole number that a file holds, or None."""
    return small_files.read_number(path(name))


def matching(pattern: str) -> list[str]:
    """The names that match a glob from the root, sorted."""
    root = _ROOT if pattern.startswith(_REPLACED) else ""
    found = [""]
    for part in pattern.split("/")[1:]:
        found = [f"{folder}/{name}" for folder in found for name in _entries(f"{root}{folder}/", part)]
    return sorted(found)


def _entries(folder: str, pattern: str) -> list[str]:
    """Unlike `glob`, this compiles a pattern only if a name may match. Most match none, and every job asks."""
    fixed_start = pattern.replace("?", "*").replace("[", "*").partition("*")[0]
    if fixed_start == pattern:
        return [pattern] if os.path.lexists(folder + pattern) else []
    try:
        names = [name for name in os.listdir(folder) if name.startswith(fixed_start) and not name.startswith(".")]
    except OSError:
        return []
    return fnmatch.filter(names, pattern) if names else []


def field(text: bytes, name: bytes) -> int | None:
    """The number on the line that begins with `name`, which includes any colon."""
    words = (b"\n" + text).partition(b"\n" + name + b" ")[2].split(None, 1)
    return int(words[0]) if words and words[0].isdigit() else None


def memory_bytes() -> int:
    return PAGE_BYTES * os.sysconf("SC_PHYS_PAGES")


class CpuTicks(NamedTuple):
    """How a CPU spent some time, in ticks."""

    user: int  # includes processes with a raised `nice`
    system: int
    interrupts: int
    idle: int
    iowait: int
    steal: int  # taken by the hypervisor


def cpu_counters() -> dict[bytes, list[int]]:
    """The counters of `cpu`, which is all CPUs together, and of each `cpuN`. See `ticks_between`."""
    return parse_cpu_counters(reread("/proc/stat"))


def parse_cpu_counters(proc_stat: bytes) -> dict[bytes, list[int]]:
    found = {}
    for line in proc_stat.partition(b"\nintr")[0].split(b"\n"):
        if line.startswith(b"cpu"):
            words = line.split()
            found[words[0]] = list(map(int, words[1:9]))
    return found


def ticks_between(before: Sequence[int], after: Sequence[int]) -> CpuTicks:
    """From two readings of one CPU's counters."""
    growth = [max(0, new - old) for old, new in zip(before, after)]  # iowait can go down
    user, nice, system, idle, iowait, irq, softirq, steal = growth
    return CpuTicks(user + nice, system, irq + softirq, idle, iowait, steal)
