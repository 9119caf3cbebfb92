"""What a host is, as far as that bears on its results."""

from __future__ import annotations

import os
import re
import socket
import sys
from typing import Any, Mapping

from .processes import read

# The only variables that are recorded, apart from those that a campaign sets itself.
_RECORDED = re.compile(
    r"(?!.*(KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL))"
    r"(PATH|LD_LIBRARY_PATH|LD_PRELOAD|PYTHONPATH|VIRTUAL_ENV|CONDA_PREFIX|LOADEDMODULES|LANG|LC_ALL|TZ"
    r"|CC|CXX|FC|CFLAGS|CXXFLAGS|LDFLAGS|\w+_VISIBLE_DEVICES|\w+_NUM_THREADS|(OMP|GOMP|KMP|NCCL)_\w+)"
)
# The variable that picks a vendor's devices, and the device files, one a card, that show they are there.
_VENDORS = (
    ("CUDA_VISIBLE_DEVICES", r"iluvatar(\d+)"),
    ("MLU_VISIBLE_DEVICES", r"cambricon_dev(\d+)"),
    ("XPU_VISIBLE_DEVICES", r"xpu(\d+)"),
)


def recorded(environment: Mapping[str, str], secrets: Mapping[str, str]) -> dict[str, str]:
    return {
        name: printable(value)
        for name, value in environment.items()
        if _RECORDED.fullmatch(name) and not any(secret and secret in value for secret in secrets.values())
    }


def printable(text: str) -> str:
    return os.fsencode(text).decode(errors="replace")


def login_environment() -> dict[str, str]:
    """The environment that we were started with, before Python adjusted its locale."""
    entries = [os.fsdecode(entry).partition("=") for entry in read("/proc/self/environ").split(b"\0")]
    environment = {name: value for name, equals, value in entries if name and equals} or dict(os.environ)
    # Started from a Makefile, every `make` in a run would join that one's job server.
    return {name: value for name, value in environment.items() if name not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")}


def machine() -> str:
    """Tells this boot of this host from all others."""
    return f"{socket.gethostname()}/{read('/proc/sys/kernel/random/boot_id').decode().strip()}"


def _field(path: str, pattern: str) -> str | None:
    match = re.search(pattern, read(path).decode(errors="replace"), re.MULTILINE)
    return match[1].strip() if match else None


def gather(secrets: Mapping[str, str]) -> dict[str, Any]:
    system = os.uname()
    return {
        "hostname": socket.gethostname(),
        "machine": machine(),
        "os": _field("/etc/os-release", r'^PRETTY_NAME="?([^"\n]*)') or system.sysname,
        "kernel": system.release,
        "architecture": system.machine,
        "cpu": _field("/proc/cpuinfo", r"^model name\s*:(.*)"),
        "cpus": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        "governor": _field("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", r"(.+)"),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "most_slots": max(1, os.sysconf("SC_OPEN_MAX") - 24),  # the agent has a socket to each slot's worker
        "load": os.getloadavg()[0],
        "python": sys.version.split()[0],
        "environment": recorded(login_environment(), secrets),
        **_accelerators(),
    }


def _accelerators() -> dict[str, Any]:
    """The ids that runs may be given. A list in the environment, as a scheduler leaves it, comes first."""
    variable, found = "CUDA_VISIBLE_DEVICES", _nvidia()
    settings = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if found else {}  # the order in which nvidia-smi counts
    if not found:
        variable, found = _other_vendor()
    ids = list(found)
    if variable in os.environ:
        ids, settings = [word for word in os.environ[variable].split(",") if word not in ("", "-1", "NoDevFiles")], {}
    return {"gpus": ids, "gpu_models": sorted(set(found.values())), "gpu_variable": variable, "gpu_settings": settings}


def _nvidia() -> dict[str, str]:
    if not any(os.path.exists(os.path.join(folder, "nvidia-smi")) for folder in os.get_exec_path()):
        return {}
    import subprocess

    query = ["nvidia-smi", "--query-gpu=index,name", "--format=csv,noheader"]
    try:
        reply = subprocess.run(query, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    return dict(re.findall(r"^(\d+), (.*)$", reply.decode(errors="replace"), re.MULTILINE))


def _other_vendor() -> tuple[str, dict[str, str]]:
    devices = os.listdir("/dev")
    for variable, pattern in _VENDORS:
        numbers = sorted(int(match[1]) for match in (re.fullmatch(pattern, name) for name in devices) if match)
        if numbers:
            return variable, {str(index): pattern.partition("(")[0] for index in range(len(numbers))}
    nodes = "/sys/class/kfd/kfd/topology/nodes"
    cards = [
        node
        for node in (os.listdir(nodes) if os.path.isdir(nodes) else ())
        if read(f"{nodes}/{node}/gpu_id").strip(b"0\n")
    ]
    return ("ROCR_VISIBLE_DEVICES" if cards else "CUDA_VISIBLE_DEVICES"), {
        str(index): "AMD" for index in range(len(cards))
    }
