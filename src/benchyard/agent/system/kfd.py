"""AMD's GPUs as the kernel's compute driver, KFD, lists them. The ROCm runtime counts them in this order."""

from __future__ import annotations

import os
from typing import NamedTuple

from . import kernel

_NODES = "/sys/class/kfd/kfd/topology/nodes"
_TWO_DIE_DEVICES = (0x7408, 0x740C)  # the PCI device ids of the MI250X and the MI250


class KfdNode(NamedTuple):
    """A GPU, a die of one, or a partition of one. What the kernel does not tell is empty or None."""

    number: int  # of its folder in the topology
    position: int  # among all of the host's GPU nodes, hidden ones too
    gpu_id: int
    uuid: str
    address: str  # on the PCI bus, as in 0000:c1:00.0
    render_minor: int | None  # N in /dev/dri/renderDN
    two_dies: bool  # its board has two dies, each a node of its own

    @property
    def card(self) -> str:
        """The same for all partitions of a card."""
        return self.address.partition(".")[0]


class Topology(NamedTuple):
    """The GPUs that this process may use. A number in ROCR_VISIBLE_DEVICES is an index into `nodes`."""

    nodes: tuple[KfdNode, ...]
    has_hidden: bool  # the host has others, which a control group or a container keeps from us

    def find(self, name: str) -> KfdNode | None:
        """The node for a word of ROCR_VISIBLE_DEVICES: a number, or the start of a UUID."""
        if name.isdigit():
            return self.nodes[int(name)] if int(name) < len(self.nodes) else None
        if len(name) <= len("GPU-"):
            return None
        found = [node for node in self.nodes if node.uuid.lower().startswith(name.lower())]
        return found[0] if len(found) == 1 else None

    def partitions(self, node: KfdNode) -> list[KfdNode]:
        """The partitions of the node's card that we may use; none if the card is not partitioned."""
        if not node.address:
            return []
        found = [other for other in self.nodes if other.card == node.card]
        mode = kernel.read(f"/sys/bus/pci/devices/{node.card}.0/current_compute_partition").strip()
        is_partitioned = len(found) > 1 or mode not in (b"", b"SPX")  # SPX is a single partition
        return found if is_partitioned else []


def topology() -> Topology:
    numbers = sorted(int(os.path.basename(folder)) for folder in kernel.matching(f"{_NODES}/[0-9]*"))
    # A CPU has the id 0. The id of a GPU that a control group denies us cannot be read.
    ids = {number: kernel.number(f"{_NODES}/{number}/gpu_id") for number in numbers}
    gpus = [number for number in numbers if ids[number] != 0]
    nodes = []
    for position, number in enumerate(gpus):
        gpu_id = ids[number]
        if gpu_id is not None:
            node = _node(number, position, gpu_id)
            if not _lacks_device_file(node):
                nodes.append(node)
    return Topology(tuple(nodes), has_hidden=len(nodes) < len(gpus))


def _node(number: int, position: int, gpu_id: int) -> KfdNode:
    properties = kernel.read(f"{_NODES}/{number}/properties")
    unique_id = kernel.field(properties, b"unique_id")
    return KfdNode(
        number=number,
        position=position,
        gpu_id=gpu_id,
        uuid=f"GPU-{unique_id:016x}" if unique_id else "",
        address=_pci_address(properties),
        render_minor=kernel.field(properties, b"drm_render_minor"),
        two_dies=kernel.field(properties, b"device_id") in _TWO_DIE_DEVICES,
    )


def _pci_address(properties: bytes) -> str:
    location = kernel.field(properties, b"location_id")
    if location is None:
        return ""
    domain = kernel.field(properties, b"domain") or 0
    bus = (location >> 8) & 0xFF
    device = (location >> 3) & 0x1F
    function = location & 0x7
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function}"


def _lacks_device_file(node: KfdNode) -> bool:
    """As in a container that was given other cards. The runtime skips such a node."""
    if not node.render_minor or not os.path.exists("/dev/kfd"):
        return False
    return not os.path.exists(f"/dev/dri/renderD{node.render_minor}")
