"""What a container is given of its host: GPUs and, inside a scheduler's job, only the job's CPUs and memory.

A container of Docker or Podman is outside the job's control group. So the job's limits do not hold in it, and the job's
card 0 need not be the container's.
"""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Mapping, NamedTuple, Sequence

from ..rules.failures import Failure
from ..rules.in_job import JOB_VARIABLES
from ..system import cgroups, engines, kernel, kfd, nvidia
from ..system.vendors import VENDORS

if TYPE_CHECKING:
    from ..protocol.worker_messages import ContainOrder

_JOB_VARIABLES = (*JOB_VARIABLES, "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
_ALL_BY_CDI = "nvidia.com/gpu=all"
_APPTAINER_OPTIONS = {"NVIDIA": "--nv", "AMD": "--rocm"}
_ALTERNATIVE = "Use `engine: apptainer`, which stays inside the job"


class Passthrough(NamedTuple):
    """How one container gets its GPUs."""

    added: list[str]  # options for the engine
    kept: list[str]  # the user's options, without those that `added` replaces
    names: dict[str, str]  # for each of the host's GPU ids that means another card inside, the name to use there


def in_job(environment: Mapping[str, str]) -> bool:
    return any(name in environment for name in _JOB_VARIABLES)


def gpus(order: ContainOrder, kind: str, given: Sequence[str], environment: Mapping[str, str]) -> Passthrough:
    """The container is shared by the host's runs, so it gets all the `gpus` that they may be given."""
    vendor = order["gpu_vendor"]
    ids = order["gpus"]
    wants_gpus = order["wants_gpus"]
    kept = list(given)
    if kind == "apptainer":
        if wants_gpus and vendor in _APPTAINER_OPTIONS:
            return Passthrough([_APPTAINER_OPTIONS[vendor]], kept, {})
        return Passthrough([], kept, {})
    if in_job(environment):
        # The engine would choose among all of the host's cards.
        count, kept = _take_any_gpus(kept, len(ids))
        if count is not None and not wants_gpus:
            if not vendor or not 0 < count <= len(ids):
                advice = "Ask for them with `resources: {gpus: N}`"
                raise Failure("setup", f"the container's `options` ask for GPUs that its job does not have. {advice}")
            ids = ids[:count]
            wants_gpus = True
    if not vendor or not wants_gpus:
        return Passthrough([], kept, {})
    if vendor == "NVIDIA":
        return _nvidia(ids, kind, kept, environment)
    if engines.option(kept, "--gpus") is not None:
        return Passthrough([], kept, {})
    if vendor == "AMD":
        by_device = _amd(ids, kept)
        if by_device:
            return by_device
    if _is_confined(vendor):
        raise Failure("setup", f"{kind} cannot be kept to the {vendor} cards that this job has. {_ALTERNATIVE}")
    return Passthrough(engines.device_options(vendor, os.listdir("/dev")), kept, {})


def _take_any_gpus(options: list[str], available: int) -> tuple[int | None, list[str]]:
    """How many GPUs the options ask for without naming them, and the options without that request."""
    value, others = engines.take_option(options, "--gpus")
    if value is not None and "device=" not in value:
        number = re.search(r"(?:^|,|count=)([0-9]+)", value)
        count = int(number[1]) if number else available
        return count, others
    others = engines.without_option(options, "--device", _ALL_BY_CDI)
    if others != options:
        return available, others
    return None, options


def _nvidia(ids: Sequence[str], kind: str, kept: list[str], environment: Mapping[str, str]) -> Passthrough:
    """By UUID, which means the same card everywhere."""
    if not nvidia.numbers_agree(ids, nvidia.order_setting(environment), environment):
        raise Failure("setup", nvidia.UNKNOWN_ORDER)
    names = _nvidia_uuids(ids, environment)
    unknown = [name for name in ids if name not in names]
    if unknown and in_job(environment):
        raise Failure("setup", f"nvidia-smi gives no UUID for GPU {unknown[0]}, which {kind} needs. {_ALTERNATIVE}")
    if engines.option(kept, "--gpus") is not None or any("nvidia.com/gpu=" in word for word in kept):
        added = []
    elif kind == "docker":
        # Docker reads the value as CSV, so the quotes are part of it.
        added = ["--gpus", "all" if unknown else f'"device={",".join(names.values())}"']
    elif in_job(environment):
        added = []
        for uuid in names.values():
            added += ["--device", f"nvidia.com/gpu={uuid}"]
    else:
        added = ["--device", _ALL_BY_CDI]  # before version 1.15, NVIDIA's toolkit gives Podman no UUIDs
    return Passthrough(added, kept, {} if unknown else names)


def _nvidia_uuids(ids: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """The UUID of each of `ids` for which there is one."""
    uuids = nvidia.uuids(environment)
    found = {}
    for name in ids:
        matching = [uuid for index, uuid in uuids.items() if name == index or uuid.startswith(name)]
        if len(matching) == 1:
            found[name] = matching[0]
        elif not name.isdigit():
            found[name] = name  # a MIG slice
    return found


def _amd(ids: Sequence[str], kept: list[str]) -> Passthrough | None:
    """The runtime counts only the cards whose render device it can open. None if the kernel does not name those."""
    topology = kfd.topology()
    nodes = {}
    for name in ids:
        node = topology.find(name)
        if node is None or not node.render_minor:
            return None
        nodes[name] = node
    passed = sorted(set(nodes.values()))
    sees_all = "--privileged" in kept or any("/dev/dri" in word for word in kept)
    uuids = [node.uuid for node in topology.nodes]
    names = {}
    for name, node in nodes.items():
        if node.uuid and uuids.count(node.uuid) == 1 and not topology.partitions(node):
            names[name] = node.uuid
        else:
            names[name] = str(node.position if sees_all else passed.index(node))
    added = ["--device=/dev/kfd", *(f"--device=/dev/dri/renderD{node.render_minor}" for node in passed)]
    return Passthrough(added, kept, names)


def _is_confined(vendor: str) -> bool:
    """Whether we may open only some of the vendor's cards."""
    if vendor == "AMD":
        return kfd.topology().has_hidden
    may_open = [os.access(card, os.R_OK) for card in kernel.matching(VENDORS[vendor].cards)]
    return any(may_open) and not all(may_open)


def job_limits(given: Sequence[str]) -> list[str]:
    """Options that give a container this process's CPUs and limit on memory, unless the user's options set them."""
    options = []
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < (os.cpu_count() or 0) and engines.option(given, "--cpuset-cpus") is None:
        options += ["--cpuset-cpus", ",".join(map(str, cpus))]
    limit_bytes = cgroups.own_memory_limit_bytes()
    if limit_bytes and engines.option(given, "--memory", "-m") is None:
        options += ["--memory", str(limit_bytes)]
    return options
