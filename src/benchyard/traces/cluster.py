"""The cluster that a trace runs on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from benchyard.errors import InputError, Place
from benchyard.traces.model import Trace, Unit

MAX_NODES = 200_000
MAX_DEVICES = 20_000_000


class Node(NamedTuple):
    """0 processors, and None for memory, stand for unknown."""

    gpus: int = 0
    cpus: int = 0
    memory_gb: float | None = None
    gpu_memory_gb: float | None = None  # of each GPU
    switch: int = 0


@dataclass(frozen=True)
class Cluster:
    """Nodes are known by their position. `unit` says what a job's size counts: those are the cluster's *devices*.

    Two nodes of four GPUs are `Cluster((Node(gpus=4),) * 2, "gpu")`.
    """

    nodes: tuple[Node, ...]
    unit: Unit

    @cached_property
    def devices(self) -> list[int]:
        """How many each node has."""
        return [node.gpus if self.unit == "gpu" else node.cpus for node in self.nodes]

    @cached_property
    def capacity(self) -> int:
        return sum(self.devices)


def check_size(nodes: int, devices: int, place: Place) -> None:
    if nodes > MAX_NODES or devices > MAX_DEVICES:
        raise InputError(f"a cluster may have {MAX_NODES:,} nodes and {MAX_DEVICES:,} GPUs or processors.", place)


def fit(trace: Trace, nodes: tuple[Node, ...]) -> Cluster:
    """Where nodes have only GPUs, those stand for the processors of a trace that counts processors."""
    has_gpus = any(node.gpus for node in nodes)
    has_cpus = any(node.cpus for node in nodes)
    if trace.unit == "gpu" and trace.jobs and not has_gpus:
        raise InputError("these jobs need GPUs, but the cluster has none. Give --gpus-per-node.", Place(trace.source))
    return Cluster(nodes, "gpu" if has_gpus and (trace.unit == "gpu" or not has_cpus or not trace.jobs) else "cpu")


def like_nodes(trace: Trace, count: int | None, node: Node) -> tuple[Node, ...]:
    """So many nodes of one kind. What is not given comes from the trace, where that describes its cluster."""
    if not node.gpus and not node.cpus:
        even = trace.capacity and trace.nodes and trace.capacity % trace.nodes == 0
        node = node._replace(cpus=(trace.capacity or 1) // (trace.nodes or 1) if even else 1)
    each = (node.gpus or node.cpus) if trace.unit == "gpu" else (node.cpus or node.gpus)
    if not count and not trace.capacity and trace.jobs:
        advice = f"Give --nodes and --{trace.unit}s-per-node, or --cluster."
        raise InputError(f"the trace does not say how large its cluster is. {advice}", Place(trace.source))
    count = count or -(-(trace.capacity or 1) // each)
    check_size(count, count * max(node.gpus, node.cpus), Place("--nodes"))
    return (node,) * count
