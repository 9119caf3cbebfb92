"""What a host is, as far as that bears on its results."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import socket
import sys
from typing import Any, Mapping

from . import nvidia, vendors
from .small_files import read

# The only variables that are recorded, apart from those that a campaign sets itself.
_RECORDED = re.compile(
    r"(?!.*(KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL))"
    r"(PATH|LD_LIBRARY_PATH|LD_PRELOAD|PYTHONPATH|VIRTUAL_ENV|CONDA_PREFIX|LOADEDMODULES|LANG|LC_ALL|TZ"
    r"|CC|CXX|FC|CFLAGS|CXXFLAGS|LDFLAGS|\w+_VISIBLE_DEVICES|\w+_NUM_THREADS|(OMP|GOMP|KMP|NCCL)_\w+)"
)
_SYSTEM_USERS = range(1, 1000)  # daemons' accounts; root may well be a person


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
        "busy_users": _busy_users(),
        "address": [*os.environ.get("SSH_CONNECTION", "").split(), "", "", ""][2],
        "python": sys.version.split()[0],
        "environment": recorded(login_environment(), secrets),
        **_accelerators(),
    }


def _accelerators() -> dict[str, Any]:
    """The ids that runs may be given. A list in the environment, as a scheduler leaves it, comes first."""
    listing = nvidia.query("name", os.environ)
    if listing.values:
        vendor: str | None = "NVIDIA"
        ids = list(listing.values)
        if listing.fault:
            # CUDA's numbers may close the gap that a failed card leaves in nvidia-smi's.
            uuids = nvidia.uuids(os.environ)
            ids = [uuids.get(index, index) for index in ids]
    elif listing.fault and nvidia.has_card():
        vendor, ids = "NVIDIA", []  # not another vendor's, which would be the graphics in the CPU
    else:
        vendor, count = vendors.by_cards()
        ids = [str(index) for index in range(count)]
    variable = vendors.VENDORS[vendor or "NVIDIA"].variable
    if variable in os.environ:
        ids = vendors.named(os.environ[variable])
    found = {
        "gpus": ids,
        "gpu_vendor": vendor,
        "gpu_models": sorted(set(listing.values.values())),
        "gpu_variable": variable,
        "gpu_settings": nvidia.order_setting(os.environ) if vendor == "NVIDIA" else {},
    }
    if listing.fault and vendor in ("NVIDIA", None):
        found["gpu_fault"] = listing.fault
    return found


def _matching(folder: str, pattern: str) -> list[str]:
    return [name for name in (os.listdir(folder) if os.path.isdir(folder) else ()) if re.fullmatch(pattern, name)]


def _busy_users() -> list[str]:
    """The other people who have a process on a CPU, or waiting for one."""
    users = set()
    for name in _matching("/proc", r"\d+"):
        if read(f"/proc/{name}/stat").rpartition(b") ")[2].startswith(b"R") and read(f"/proc/{name}/cmdline"):
            with contextlib.suppress(OSError, KeyError):
                user = os.stat(f"/proc/{name}").st_uid
                if user != os.getuid() and user not in _SYSTEM_USERS:
                    users.add(pwd.getpwuid(user).pw_name)
    return sorted(users)


def engines(commands: list[list[str]]) -> dict[str, Any]:
    """The default container engine, and what is wrong with each of `commands`. An empty one stands for the default."""
    import subprocess

    from .engines import default_engine, kind_of

    default = default_engine(os.environ.get("PATH"))
    faults: dict[str, str | None] = {}
    for engine in filter(None, (command or default for command in commands)):
        query = [*engine, "--version" if kind_of(engine) == "apptainer" else "ps"]
        try:
            reply = subprocess.run(query, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
            said = reply.stderr.decode(errors="replace").strip().partition("\n")[0] or "it failed"
            faults[" ".join(engine)] = said if reply.returncode else None
        except (OSError, subprocess.TimeoutExpired) as error:
            faults[" ".join(engine)] = "it is not installed" if isinstance(error, FileNotFoundError) else str(error)
    return {"engine": " ".join(default), "engines": faults}
