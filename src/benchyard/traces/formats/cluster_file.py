"""Tiresias's cluster file. Each row adds switches with one kind of node."""

from pathlib import Path

from benchyard.errors import InputError, Place
from benchyard.traces.cluster import Node, check_size
from benchyard.traces.tables.files import load_text
from benchyard.traces.tables.numbers import read_number, required_number, whole_number
from benchyard.traces.tables.reading import find_table

_COLUMNS = {
    "num_switch": ("switches",),
    "num_node_p_switch": ("nodes",),
    "num_gpu_p_node": ("gpus_per_node",),
    "num_cpu_p_node": ("cpus_per_node",),
    "mem_p_node": (),
    "mem_p_gpu": (),
}
_ADVICE = "A cluster file has the columns num_switch,num_node_p_switch,num_gpu_p_node,num_cpu_p_node,mem_p_node."


def read_nodes(path: Path) -> tuple[Node, ...]:
    table = find_table(load_text(path), str(path), _COLUMNS)
    if not table:
        raise InputError(f"there is no header. {_ADVICE}", Place(str(path)))
    table.require(["num_node_p_switch"], _ADVICE)
    nodes: list[Node] = []
    next_switch = 0
    devices = 0
    for place, cells in table.rows():
        numbers = {name: read_number(cell, name, place) for name, cell in cells.items()}
        switches = whole_number(required_number(cells.get("num_switch", "1"), "num_switch", place), "num_switch", place)
        nodes_per_switch = whole_number(numbers["num_node_p_switch"] or 0, "num_node_p_switch", place)
        node = _node(numbers, place)
        devices += switches * nodes_per_switch * max(node.gpus, node.cpus)
        check_size(len(nodes) + switches * nodes_per_switch, devices, place)
        for switch in range(next_switch, next_switch + switches):
            nodes += [node._replace(switch=switch)] * nodes_per_switch
        next_switch += switches
    if not nodes:
        raise InputError("there is no row under the header. Add one, such as 1,16,4,128,254.", table.place)
    return tuple(nodes)


def _node(numbers: dict[str, float | None], place: Place) -> Node:
    gpus = whole_number(numbers.get("num_gpu_p_node") or 0, "num_gpu_p_node", place, least=0)
    cpus = whole_number(numbers.get("num_cpu_p_node") or 0, "num_cpu_p_node", place, least=0)
    if not gpus and not cpus:
        raise InputError(f"these nodes have neither GPUs nor processors. {_ADVICE}", place)
    return Node(gpus, cpus, numbers.get("mem_p_node") or None, numbers.get("mem_p_gpu") or None)
