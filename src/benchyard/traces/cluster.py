"""The cluster that a trace runs on."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from benchyard.errors import InputError, Place
from benchyard.traces.model import Trace, Unit

# Larger than any real cluster. The simulator and the logs keep something in memory for each node and device.
MAX_NODES = 200_000
MAX_DEVICES = 20_000_000


class Node(NamedTuple):
    """One node of a cluster. 0 processors, and None for memory, stand for unknown."""

    gpus: int = 0
    cpus: int = 0
    memory_gb: float | None = None
    gpu_memory_gb: float | None = None  # of each GPU
    switch: int = 0


@dataclass(frozen=True)
class Cluster:
    """The nodes that jobs run on. Two nodes of four GPUs are `Cluster((Node(gpus=4),) * 2, "gpu")`."""

    nodes: tuple[Node, ...]  # known by their position
    unit: Unit  # what a job's size counts: those are the cluster's *devices*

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
    """These nodes as a cluster for the trace. Where they have only GPUs, those stand for a trace's processors."""
    if not any(node.gpus for node in nodes):
        if trace.unit == "gpu" and trace.jobs:
            problem = "these jobs need GPUs, but the cluster has none."
            raise InputError(f"{problem} Give --gpus-per-node.", Place(trace.source))
        return Cluster(nodes, "cpu")
    if trace.unit == "cpu" and trace.jobs and any(node.cpus for node in nodes):
        return Cluster(nodes, "cpu")
    return Cluster(nodes, "gpu")


def like_nodes(trace: Trace, count: int | None, node: Node) -> tuple[Node, ...]:
    """So many nodes of one kind. What is not given comes from the trace, where that describes its cluster."""
    if not node.gpus and not node.cpus:
        node = node._replace(cpus=_stated_cpus_per_node(trace))
    if not count:
        count = _nodes_for_stated_capacity(trace, node)
    check_size(count, count * max(node.gpus, node.cpus), Place("--nodes"))
    return (node,) * count


def _stated_cpus_per_node(trace: Trace) -> int:
    if trace.capacity and trace.nodes and trace.capacity % trace.nodes == 0:
        return trace.capacity // trace.nodes
    return 1


def _nodes_for_stated_capacity(trace: Trace, node: Node) -> int:
    if not trace.capacity and trace.jobs:
        advice = f"Give --nodes and --{trace.unit}s-per-node, or --cluster."
        raise InputError(f"the trace does not say how large its cluster is. {advice}", Place(trace.source))
    preferred = node.gpus if trace.unit == "gpu" else node.cpus
    devices_per_node = preferred or max(node.gpus, node.cpus)
    return math.ceil((trace.capacity or 1) / devices_per_node)
