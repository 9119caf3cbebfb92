"""What each node and GPU is doing: the rows of cpu.csv, gpu.csv, memory.csv and network.csv."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from benchyard.traces.cluster import Cluster, Node
from benchyard.traces.model import TraceJob
from benchyard.traces.tables.writing import number_cell

# The devices that a job holds on each of its nodes, numbered from 0 on each: {0: [0, 1, 2, 3], 1: [2]}.
DevicesByNode = Mapping[int, Sequence[int]]
# The columns of memory.csv, and their percentiles over the busy nodes.
_MEMORY_COLUMNS = {"max": 1, "99th": 0.99, "95th": 0.95, "med": 0.5}


class NodeReading(NamedTuple):
    """What monitors saw on one node. It takes the place of what the jobs there declare, where it is not None."""

    cores: float | None = None  # busy
    memory_gb: float | None = None
    in_mb_s: float | None = None
    out_mb_s: float | None = None
    gpu_utilization: Sequence[float | None] = ()  # percent, for each GPU
    gpu_memory_gb: Sequence[float | None] = ()


_NO_READING = NodeReading()


class _JobOnNode(NamedTuple):
    """What a job has on one node."""

    job: TraceJob
    devices: Sequence[int]
    share: float  # of all its devices


def percentile(ordered: Sequence[float], share: float) -> float:
    """Interpolated between neighbours, as NumPy does."""
    below, fraction = divmod((len(ordered) - 1) * share, 1)
    low = ordered[int(below)]
    if not fraction:
        return low
    return low + (ordered[int(below) + 1] - low) * fraction


class ClusterUsage:
    """Follows what jobs and monitors say of each node, and gives the rows of the four files on nodes' usage.

    A row may have a million cells, of which few change at an event. So each node's cells are kept as text, each after
    its comma, and only the nodes that have changed are worked out again. They are numbers, which need no quoting.
    """

    def __init__(self, cluster: Cluster, cores_of: Callable[[TraceJob], int | None]) -> None:
        self._cluster = cluster
        self._cores_of = cores_of
        count = len(cluster.nodes)
        self._readings: dict[int, NodeReading] = {}
        self._changed_nodes = set(range(count))
        self._memory_gb: dict[int, float] = {}  # of the nodes that have a job
        self._nodes_with_unknown_memory: set[int] = set()
        # These lists have an item for each node.
        self._parts: list[dict[str, _JobOnNode]] = [{} for _ in range(count)]  # by the job's id
        self._cpu_text = [""] * count
        self._gpu_text = [""] * count
        self._network_text = [""] * count
        self._gpu_utilization: list[float | None] = [0.0] * count
        self._gpu_memory_gb: list[float | None] = [0.0] * count
        self._busy_counts = [0] * count

        self.busy_nodes = 0
        self.busy_devices = 0  # as of the last `rows`
        self.gpus_are_measured = False

    def headers(self) -> dict[str, list[str]]:
        """By the name of each file."""
        nodes = range(len(self._cluster.nodes))
        gpus = range(sum(node.gpus for node in self._cluster.nodes))
        return {
            "cpu.csv": ["time", *(f"cpu{node}" for node in nodes)],
            "gpu.csv": ["time", *(f"gpu{gpu}" for gpu in gpus)],
            "memory.csv": ["time", *_MEMORY_COLUMNS],
            "network.csv": ["time", *(f"{way}{node}" for node in nodes for way in ("in", "out"))],
        }

    def take(self, job: TraceJob, devices_by_node: DevicesByNode) -> None:
        for node, devices in devices_by_node.items():
            if not self._parts[node]:
                self.busy_nodes += 1
            self._parts[node][job.id] = _JobOnNode(job, devices, len(devices) / job.size)
        self._changed_nodes.update(devices_by_node)

    def release(self, job: TraceJob, devices_by_node: DevicesByNode) -> None:
        for node in devices_by_node:
            del self._parts[node][job.id]
            if not self._parts[node]:
                self.busy_nodes -= 1
        self._changed_nodes.update(devices_by_node)

    def set_reading(self, node: int, reading: NodeReading | None) -> None:
        self._readings[node] = reading or _NO_READING
        self._changed_nodes.add(node)
        if reading and (reading.gpu_utilization or reading.gpu_memory_gb):
            self.gpus_are_measured = True

    def rows(self) -> dict[str, str]:
        """By the name of each file, what follows the time in its next row, from the first comma on."""
        for node in self._changed_nodes:
            self._update_node(node)
        self._changed_nodes.clear()
        return {
            "cpu.csv": "".join(self._cpu_text),
            "gpu.csv": "".join(self._gpu_text),
            "memory.csv": self._memory_text(),
            "network.csv": "".join(self._network_text),
        }

    def gpu_totals(self) -> tuple[float | None, float | None]:
        """Utilisation and memory, added up over all GPUs, as of the last `rows`."""
        return _total(self._gpu_utilization), _total(self._gpu_memory_gb)

    def _memory_text(self) -> str:
        if self._nodes_with_unknown_memory:
            return "," * len(_MEMORY_COLUMNS)
        used_gb = sorted(self._memory_gb.values()) or [0]
        return "".join(_cell(percentile(used_gb, share)) for share in _MEMORY_COLUMNS.values())

    def _update_node(self, position: int) -> None:
        node = self._cluster.nodes[position]
        reading = self._readings.get(position, _NO_READING)
        parts = list(self._parts[position].values())
        busy_count = len(set().union(*(part.devices for part in parts)))
        self.busy_devices += busy_count - self._busy_counts[position]
        self._busy_counts[position] = busy_count

        self._cpu_text[position] = _cell(_measured_or(reading.cores, self._declared_cores(node, parts, busy_count)))
        traffic_mb_s = _declared_traffic_mb_s(parts)
        incoming = _cell(_measured_or(reading.in_mb_s, traffic_mb_s))
        outgoing = _cell(_measured_or(reading.out_mb_s, traffic_mb_s))
        self._network_text[position] = incoming + outgoing
        self._update_memory(position, parts, reading)
        self._update_gpus(position, parts, reading)

    def _declared_cores(self, node: Node, parts: list[_JobOnNode], busy_count: int) -> float | None:
        cores: float | None = busy_count
        if self._cluster.unit == "gpu":
            cores = _total(_scaled(self._cores_of(part.job), part.share) for part in parts)
        if cores and node.cpus:
            return min(cores, node.cpus)
        return cores

    def _update_memory(self, position: int, parts: list[_JobOnNode], reading: NodeReading) -> None:
        declared_gb = _total(_scaled(part.job.memory_gb, part.share) for part in parts)
        memory_gb = _measured_or(reading.memory_gb, declared_gb)
        self._memory_gb.pop(position, None)
        self._nodes_with_unknown_memory.discard(position)
        if memory_gb is None:
            self._nodes_with_unknown_memory.add(position)
        elif parts:
            self._memory_gb[position] = memory_gb

    def _update_gpus(self, position: int, parts: list[_JobOnNode], reading: NodeReading) -> None:
        jobs_by_gpu: list[list[TraceJob]] = [[] for _ in range(self._cluster.nodes[position].gpus)]
        if self._cluster.unit == "gpu":
            for part in parts:
                for gpu in part.devices:
                    jobs_by_gpu[gpu].append(part.job)
        percents = []
        memories_gb = []
        for gpu, jobs in enumerate(jobs_by_gpu):
            declared_percent = _total(job.gpu_utilization for job in jobs) if jobs else 0
            percent = _measured_or(_item(reading.gpu_utilization, gpu), declared_percent)
            percents.append(min(percent, 100) if percent else percent)
            declared_gb = _total(job.gpu_memory_gb for job in jobs) if jobs else 0
            memories_gb.append(_measured_or(_item(reading.gpu_memory_gb, gpu), declared_gb))
        self._gpu_text[position] = "".join(map(_gpu_cell, percents))
        self._gpu_utilization[position] = _total(percents)
        self._gpu_memory_gb[position] = _total(memories_gb)


def _declared_traffic_mb_s(parts: list[_JobOnNode]) -> float | None:
    """Each of a job's GPUs here sends to all of them in equal parts, and only what goes to other nodes counts."""
    spanning = [part for part in parts if part.share < 1]
    return _total(_scaled(job.traffic_mb_s, job.size * share * (1 - share)) for job, _, share in spanning)


def _total(amounts: Iterable[float | None]) -> float | None:
    """Unknown if any amount is."""
    total = 0.0
    for amount in amounts:
        if amount is None:
            return None
        total += amount
    return total


def _measured_or(measured: float | None, declared: float | None) -> float | None:
    return declared if measured is None else measured


def _item(values: Sequence[float | None], position: int) -> float | None:
    return values[position] if position < len(values) else None


def _scaled(amount: float | None, factor: float) -> float | None:
    return None if amount is None else amount * factor


def _cell(value: float | None) -> str:
    """A comma, and the value to three decimals."""
    if value is None:
        return ","
    return "," + number_cell(round(value, 3))


def _gpu_cell(percent: float | None) -> str:
    if percent is None:
        return ",1"  # it is held, and how busy is not known
    if not percent:
        return ",0"
    return _cell(percent / 100)
