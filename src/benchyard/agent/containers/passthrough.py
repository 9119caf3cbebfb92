"""What a container is given of its host: GPUs and, inside a scheduler's job, only the job's CPUs and memory.

A container of Docker or Podman is outside the job's control group. So the job's limits do not hold in it, and the job's
card 0 need not be the container's.
"""

from __future__ import annotations

import os
import re
from typing import Mapping, NamedTuple, Sequence

from ..protocol.wire import Message
from ..rules.failures import Failure
from ..system import engines, kernel, kfd, nvidia
from ..system.vendors import VENDORS

_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "LSB_JOBID", "OAR_JOB_ID", "PBS_JOBID")
_ALL_BY_CDI = "nvidia.com/gpu=all"
_ALTERNATIVE = "Use `engine: apptainer`, which stays inside the job"


class Passthrough(NamedTuple):
    """How one container gets its GPUs."""

    ours: list[str]  # options for the engine
    theirs: list[str]  # the user's options, without those that ours replace
    names: dict[str, str]  # for each of the host's GPU ids that means another card inside, the name to use there


def in_job(environment: Mapping[str, str]) -> bool:
    return any(name in environment for name in _JOB_VARIABLES)


def gpus(order: Message, kind: str, given: Sequence[str], environment: Mapping[str, str]) -> Passthrough:
    """The container is shared by the host's runs, so it gets all the `gpus` that they may be given."""
    vendor = order["gpu_vendor"]
    ids = order["gpus"]
    wanted = order["wants_gpus"]
    theirs = list(given)
    if kind == "apptainer":
        option = {"NVIDIA": ["--nv"], "AMD": ["--rocm"]}.get(vendor, [])
        return Passthrough(option if wanted else [], theirs, {})
    if in_job(environment):
        # The engine would choose among all of the host's cards.
        count, theirs = _take_any_gpus(theirs, len(ids))
        if count is not None and not wanted:
            if not vendor or not 0 < count <= len(ids):
                advice = "Ask for them with `resources: {gpus: N}`"
                raise Failure("setup", f"the container's `options` ask for GPUs that its job does not have. {advice}")
            ids = ids[:count]
            wanted = True
    if not vendor or not wanted:
        return Passthrough([], theirs, {})
    if vendor == "NVIDIA":
        return _nvidia(ids, kind, theirs, environment)
    if engines.option(theirs, "--gpus") is not None:
        return Passthrough([], theirs, {})
    if vendor == "AMD" and (found := _amd(ids, theirs)):
        return found
    if _is_confined(vendor):
        raise Failure("setup", f"{kind} cannot be kept to the {vendor} cards that this job has. {_ALTERNATIVE}")
    return Passthrough(engines.device_options(vendor, os.listdir("/dev")), theirs, {})


def _take_any_gpus(options: list[str], available: int) -> tuple[int | None, list[str]]:
    """How many GPUs the options ask for without naming them, and the options without that request."""
    value, others = engines.take_option(options, "--gpus")
    if value is not None and "device=" not in value:
        number = re.search(r"(?:^|,|count=)([0-9]+)", value)
        return (int(number[1]) if number else available), others
    others = engines.without_option(options, "--device", _ALL_BY_CDI)
    return (available if others != options else None), others


def _nvidia(ids: Sequence[str], kind: str, theirs: list[str], environment: Mapping[str, str]) -> Passthrough:
    """By UUID, which means the same card everywhere."""
    if not nvidia.are_known(ids, nvidia.order_setting(environment), environment):
        raise Failure("setup", nvidia.UNKNOWN_ORDER)
    uuids = nvidia.uuids(environment)
    names = {}
    for name in ids:
        matching = [uuid for index, uuid in uuids.items() if name == index or uuid.startswith(name)]
        if len(matching) == 1:
            names[name] = matching[0]
        elif not name.isdigit():
            names[name] = name  # a MIG slice
    unknown = [name for name in ids if name not in names]
    if unknown and in_job(environment):
        raise Failure("setup", f"nvidia-smi gives no UUID for GPU {unknown[0]}, which {kind} needs. {_ALTERNATIVE}")
    if engines.option(theirs, "--gpus") is not None or any("nvidia.com/gpu=" in word for word in theirs):
        ours = []
    elif kind == "docker":
        # Docker reads the value as CSV, so the quotes are part of it.
        ours = ["--gpus", "all" if unknown else f'"device={",".join(names.values())}"']
    elif in_job(environment):
        ours = [word for uuid in names.values() for word in ("--device", f"nvidia.com/gpu={uuid}")]
    else:
        ours = ["--device", _ALL_BY_CDI]  # before version 1.15, NVIDIA's toolkit gives Podman no UUIDs
    return Passthrough(ours, theirs, {} if unknown else names)


def _amd(ids: Sequence[str], theirs: list[str]) -> Passthrough | None:
    """The runtime counts only the cards whose render device it can open. None if the kernel does not name those."""
    topology = kfd.topology()
    nodes = {}
    for name in ids:
        node = topology.find(name)
        if node is None or not node.render_minor:
            return None
        nodes[name] = node
    passed = sorted(set(nodes.values()))
    sees_all = "--privileged" in theirs or any("/dev/dri" in word for word in theirs)
    uuids = [node.uuid for node in topology.nodes]
    names = {}
    for name, node in nodes.items():
        if node.uuid and uuids.count(node.uuid) == 1 and not topology.partitions(node):
            names[name] = node.uuid
        else:
            names[name] = str(node.position if sees_all else passed.index(node))
    ours = ["--device=/dev/kfd", *(f"--device=/dev/dri/renderD{node.render_minor}" for node in passed)]
    return Passthrough(ours, theirs, names)


def _is_confined(vendor: str) -> bool:
    """Whether we may open only some of the vendor's cards."""
    if vendor == "AMD":
        return kfd.topology().has_hidden
    return len({os.access(card, os.R_OK) for card in kernel.matching(VENDORS[vendor].cards)}) > 1


def job_limits(given: Sequence[str]) -> list[str]:
    """Options that give a container this process's CPUs and limit on memory, unless the user's options set them."""
    options = []
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < (os.cpu_count() or 0) and engines.option(given, "--cpuset-cpus") is None:
        options += ["--cpuset-cpus", ",".join(map(str, cpus))]
    limit_bytes = _memory_limit_bytes()
    if limit_bytes and engines.option(given, "--memory", "-m") is None:
        options += ["--memory", str(limit_bytes)]
    return options


def _memory_limit_bytes() -> int | None:
    """The lowest limit of our control group and those above it, if that is less than the host has."""
    limits = []
    for line in kernel.read("/proc/self/cgroup").decode(errors="replace").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            top = "/sys/fs/cgroup"
            file = "memory.max"
        elif "memory" in controllers.split(","):
            top = "/sys/fs/cgroup/memory"
            file = "memory.limit_in_bytes"
        else:
            continue
        parts = group.rstrip("/").split("/")
        for depth in range(1, len(parts) + 1):
            limits.append(kernel.number(f"{top}{'/'.join(parts[:depth])}/{file}"))
    host_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min((limit for limit in limits if limit and limit < host_bytes), default=None)
