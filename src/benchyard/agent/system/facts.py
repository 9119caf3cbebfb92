"""Describing a host, as far as that bears on its results: hardware, system, load and environment."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import socket
import sys
from typing import Any, Mapping

from . import kernel, nvidia, processes, vendors
from .small_files import read

# The only variables that are recorded, apart from those that a campaign sets itself.
_RECORDED = re.compile(
    r"(?!.*(KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL))"
    r"(PATH|LD_LIBRARY_PATH|LD_PRELOAD|PYTHONPATH|VIRTUAL_ENV|CONDA_PREFIX|LOADEDMODULES|BENCHYARD_MODULES|LANG|LC_ALL"
    r"|TZ|CC|CXX|FC|CFLAGS|CXXFLAGS|LDFLAGS|\w+_VISIBLE_DEVICES|\w+_NUM_THREADS|(OMP|GOMP|KMP|NCCL)_\w+)"
)
# If we were started from a Makefile, these would have every `make` in a run join that one's job server.
_MAKE_VARIABLES = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")
_SYSTEM_USERS = range(1, 1000)  # daemons' accounts; root may well be a person
_AGENT_DESCRIPTORS = 24  # beside these, the agent has a socket to each slot's worker


def recorded(environment: Mapping[str, str], secrets: Mapping[str, str]) -> dict[str, str]:
    """The variables that are stored with results. One that holds a secret never is."""
    return {
        name: printable(value)
        for name, value in environment.items()
        if _RECORDED.fullmatch(name) and not any(secret and secret in value for secret in secrets.values())
    }


def printable(text: str) -> str:
    """With a replacement character for each byte that is not UTF-8."""
    return os.fsencode(text).decode(errors="replace")


def login_environment() -> dict[str, str]:
    """The environment that we were started with, before Python adjusted its locale."""
    environment = {}
    for entry in read("/proc/self/environ").split(b"\0"):
        name, equals, value = os.fsdecode(entry).partition("=")
        if name and equals:
            environment[name] = value
    if not environment:
        environment = dict(os.environ)
    for name in _MAKE_VARIABLES:
        environment.pop(name, None)
    return environment


def most_slots() -> int:
    """As many as the limit on open files allows."""
    return max(1, os.sysconf("SC_OPEN_MAX") - _AGENT_DESCRIPTORS)


def machine() -> str:
    """A name that tells this boot of this host from all others."""
    return f"{socket.gethostname()}/{read('/proc/sys/kernel/random/boot_id').decode().strip()}"


def gather(secrets: Mapping[str, str]) -> dict[str, Any]:
    """The facts that are stored with each lease."""
    system = os.uname()
    return {
        "hostname": socket.gethostname(),
        "machine": machine(),
        "os": _search("/etc/os-release", r'^PRETTY_NAME="?([^"\n]*)') or system.sysname,
        "kernel": system.release,
        "architecture": system.machine,
        "cpu": _search("/proc/cpuinfo", r"^model name\s*:(.*)"),
        "cpus": _cpu_count(),
        "governor": _search("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", r"(.+)"),
        "memory_bytes": kernel.memory_bytes(),
        "most_slots": most_slots(),
        "load": os.getloadavg()[0],
        "busy_users": _busy_users(),
        "address": _ssh_address(),
        "python": sys.version.split()[0],
        "environment": recorded(login_environment(), secrets),
        **_accelerators(),
    }


def engines(commands: list[list[str]]) -> dict[str, Any]:
    """The default container engine, and what is wrong with each of `commands`. An empty one stands for the default."""
    from .engines import default_engine, problem  # late, since most campaigns have no container

    default = default_engine(os.environ.get("PATH"))
    problems = {}
    for command in commands:
        engine = command or default
        if engine:
            problems[" ".join(engine)] = problem(engine)
    return {"engine": " ".join(default), "engines": problems}


def _search(path: str, pattern: str) -> str | None:
    """The pattern's group at its first match in a file."""
    match = re.search(pattern, read(path).decode(errors="replace"), re.MULTILINE)
    return match[1].strip() if match else None


def _cpu_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _ssh_address() -> str:
    """Our end of the SSH connection, if we came by one."""
    words = os.environ.get("SSH_CONNECTION", "").split()  # the client's address and port, and then the server's
    return words[2] if len(words) > 2 else ""


def _accelerators() -> dict[str, Any]:
    """The ids that runs may be given. A list in the environment, as a scheduler leaves it, comes first."""
    models = nvidia.query("name", os.environ)
    vendor, ids = _vendor_and_ids(models)
    variable = vendors.VENDORS[vendor or "NVIDIA"].variable
    if variable in os.environ:
        ids = vendors.named(os.environ[variable])
    found = {
        "gpus": ids,
        "gpu_vendor": vendor,
        "gpu_models": sorted(set(models.values.values())),
        "gpu_variable": variable,
        "gpu_settings": nvidia.order_setting(os.environ) if vendor == "NVIDIA" else {},
    }
    if models.fault and vendor in ("NVIDIA", None):
        found["gpu_fault"] = models.fault
    return found


def _vendor_and_ids(nvidia_models: nvidia.QueryReply) -> tuple[str | None, list[str]]:
    indices = list(nvidia_models.values)
    if indices and nvidia_models.fault:
        # CUDA's numbers may close the gap that a failed card leaves in nvidia-smi's.
        uuids = nvidia.uuids(os.environ)
        return "NVIDIA", [uuids.get(index, index) for index in indices]
    if indices:
        return "NVIDIA", indices
    if nvidia_models.fault and nvidia.has_card():
        return "NVIDIA", []  # not another vendor's, which would be the graphics in the CPU
    vendor, count = vendors.by_cards()
    return vendor, [str(index) for index in range(count)]


def _busy_users() -> list[str]:
    """The other people who have a process on a CPU, or waiting for one."""
    if not os.path.isdir("/proc"):
        return []
    our_user = os.getuid()
    users = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, KeyError):
            user = os.stat(f"/proc/{pid}").st_uid
            if user == our_user or user in _SYSTEM_USERS:
                continue
            # The kernel's own threads have no command line.
            if processes.is_runnable(pid) and read(f"/proc/{pid}/cmdline"):
                users.add(pwd.getpwuid(user).pw_name)
    return sorted(users)
