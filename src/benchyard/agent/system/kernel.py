"""The kernel's files about the whole host."""

from __future__ import annotations

import glob
import os

from . import small_files

# A folder that stands in for the root, as where a pod has its node's mounted. What can be tuned is always taken from
# there, so that a wrong folder never has us change the host itself; the rest of `proc` only if the folder has it.
ROOT_VARIABLE = "BENCHYARD_SYSTEM_ROOT"
_ROOT = os.environ.get(ROOT_VARIABLE, "").rstrip("/")
_REPLACED = ("/sys/", "/proc/" if os.path.exists(f"{_ROOT}/proc/stat") else "/proc/sys/") if _ROOT else ()
_FULL_BLOCK = 2048  # the kernel gives a long file in blocks of nearly a page
_open: dict[str, int] = {}


def path(name: str) -> str:
    return _ROOT + name if name.startswith(_REPLACED) else name


def read(name: str) -> bytes:
    """Nothing, if it cannot be read."""
    return small_files.read(path(name))


def reread(name: str) -> bytes:
    """For the few files that are read over and over: opening one costs more than reading it."""
    try:
        descriptor = _open[name] = _open.get(name) or os.open(path(name), os.O_RDONLY)
        data = b""
        while block := os.pread(descriptor, 1 << 16, len(data)):
            data += block
            if len(block) < _FULL_BLOCK:
                break
    except OSError:
        return b""
    return data


def number(name: str) -> int | None:
    text = read(name).strip()
    return int(text) if text.isdigit() else None


def matching(pattern: str) -> list[str]:
    """The names, to be given to the functions here, that match a glob."""
    root = _ROOT if pattern.startswith(_REPLACED) else ""
    return sorted(found[len(root) :] for found in glob.glob(glob.escape(root) + pattern))


def field(text: bytes, name: bytes) -> int | None:
    """The number on the line that begins with `name`, which includes any colon."""
    words = (b"\n" + text).partition(b"\n" + name + b" ")[2].split(None, 1)
    return int(words[0]) if words and words[0].isdigit() else None


def cpu_ticks() -> dict[bytes, list[int]]:
    """For `cpu` and each `cpuN`: user, nice, system, idle, iowait, irq, softirq and steal."""
    lines = reread("/proc/stat").partition(b"\nintr")[0].split(b"\n")
    return {words[0]: list(map(int, words[1:9])) for words in map(bytes.split, lines) if words and b"cpu" in words[0]}
