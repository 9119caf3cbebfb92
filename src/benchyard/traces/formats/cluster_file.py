"""Tiresias's cluster file."""

from pathlib import Path

from benchyard.errors import InputError, Place
from benchyard.traces import tables
from benchyard.traces.cluster import Node, check_size

_COLUMNS = {
    "num_switch": ("switches",),
    "num_node_p_switch": ("nodes",),
    "num_gpu_p_node": ("gpus_per_node",),
    "num_cpu_p_node": ("cpus_per_node",),
    "mem_p_node": (),
    "mem_p_gpu": (),
}


def read_nodes(path: Path) -> tuple[Node, ...]:
    """Tiresias's cluster file. Each further row adds switches with another kind of node."""
    advice = "A cluster file has the columns num_switch,num_node_p_switch,num_gpu_p_node,num_cpu_p_node,mem_p_node."
    table = tables.find_table(tables.load(path), str(path), _COLUMNS)
    if not table:
        raise InputError(f"there is no header. {advice}", Place(str(path)))
    tables.need(table, ["num_node_p_switch"], advice)
    nodes: list[Node] = []
    switch = 0
    devices = 0
    for place, cells in table.rows():
        given = {name: tables.number(cell, name, place) for name, cell in cells.items()}
        switches = tables.whole(tables.required(cells.get("num_switch", "1"), "num_switch", place), "num_switch", place)
        each = tables.whole(given["num_node_p_switch"] or 0, "num_node_p_switch", place)
        gpus, cpus = (tables.whole(given.get(key) or 0, key, place, 0) for key in ("num_gpu_p_node", "num_cpu_p_node"))
        if not gpus and not cpus:
            raise InputError(f"these nodes have neither GPUs nor processors. {advice}", place)
        devices += switches * each * max(gpus, cpus)
        check_size(len(nodes) + switches * each, devices, place)
        for _ in range(switches):
            nodes += [Node(gpus, cpus, given.get("mem_p_node") or None, given.get("mem_p_gpu") or None, switch)] * each
            switch += 1
    if not nodes:
        raise InputError("there is no row under the header. Add one, such as 1,16,4,128,254.", table.place)
    return tuple(nodes)
