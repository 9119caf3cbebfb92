"""What each node and GPU is doing: the rows of cpu.csv, gpu.csv, memory.csv and network.csv."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from benchyard.traces.cluster import Cluster
from benchyard.traces.model import TraceJob
from benchyard.traces.tables import decimal

# The devices that a job holds on each of its nodes, numbered from 0 on each: {0: [0, 1, 2, 3], 1: [2]}.
Where = Mapping[int, Sequence[int]]


class Reading(NamedTuple):
    """What monitors saw on one node. It takes the place of what the jobs there declare, where it is not None."""

    cores: float | None = None  # busy
    memory_gb: float | None = None
    in_mb_s: float | None = None
    out_mb_s: float | None = None
    gpu_utilization: Sequence[float | None] = ()  # percent, for each GPU
    gpu_memory_gb: Sequence[float | None] = ()


def percentile(ordered: Sequence[float], share: float) -> float:
    """Interpolated between neighbours, as NumPy does."""
    below, part = divmod((len(ordered) - 1) * share, 1)
    low = ordered[int(below)]
    return low + (ordered[int(below) + 1] - low) * part if part else low


def _total(parts: Iterable[float | None]) -> float | None:
    total = 0.0
    for part in parts:
        if part is None:
            return None
        total += part
    return total


def _either(seen: float | None, declared: float | None) -> float | None:
    return declared if seen is None else seen


def _nth(values: Sequence[float | None], at: int) -> float | None:
    return values[at] if at < len(values) else None


def _share(amount: float | None, part: float) -> float | None:
    return None if amount is None else amount * part


def _rounded(value: float | None) -> str:
    return decimal(value and round(value, 3))


class Usage:
    """Only nodes that have changed are worked out again, so a row costs little more than its length."""

    def __init__(self, cluster: Cluster, cores_of: Callable[[TraceJob], int | None]) -> None:
        self._cluster = cluster
        self._cores_of = cores_of
        nodes = range(len(cluster.nodes))
        self._tenants: list[dict[str, tuple[TraceJob, Sequence[int]]]] = [{} for _ in nodes]
        self._readings: dict[int, Reading] = {}
        self._stale = set(nodes)
        self._cpu, self._gpu, self._network = ([""] * len(nodes) for _ in range(3))
        self._memory: dict[int, float] = {}
        self._memory_unknown: set[int] = set()
        self._utilization: list[float | None] = [0.0] * len(nodes)
        self._gpu_memory: list[float | None] = [0.0] * len(nodes)
        self._busy = [0] * len(nodes)
        self.busy_nodes = 0
        self.busy_devices = 0
        self.measured = False

    def headers(self) -> dict[str, str]:
        nodes = range(len(self._cluster.nodes))
        gpus = range(sum(node.gpus for node in self._cluster.nodes))
        titles = {
            "cpu": (f"cpu{node}" for node in nodes),
            "gpu": (f"gpu{gpu}" for gpu in gpus),
            "memory": ("max", "99th", "95th", "med"),
            "network": (f"in{node},out{node}" for node in nodes),
        }
        return {name: ",".join(itertools.chain(["time"], columns)) for name, columns in titles.items()}

    def take(self, job: TraceJob, where: Where) -> None:
        for node, devices in where.items():
            self.busy_nodes += not self._tenants[node]
            self._tenants[node][job.id] = job, devices
        self._stale.update(where)

    def release(self, job: TraceJob, where: Where) -> None:
        for node in where:
            del self._tenants[node][job.id]
            self.busy_nodes -= not self._tenants[node]
        self._stale.update(where)

    def read(self, node: int, reading: Reading | None) -> None:
        self._readings[node] = reading or Reading()
        self._stale.add(node)
        self.measured |= bool(reading and (reading.gpu_utilization or reading.gpu_memory_gb))

    def rows(self) -> dict[str, str]:
        """What follows the time in each file, from its first comma on."""
        for node in self._stale:
            self._refresh(node)
        self._stale.clear()
        used = [] if self._memory_unknown else sorted(self._memory.values()) or [0]
        memory = "".join("," + (_rounded(percentile(used, at)) if used else "") for at in (1, 0.99, 0.95, 0.5))
        cpu, gpu, network = map("".join, (self._cpu, self._gpu, self._network))
        return {"cpu": cpu, "gpu": gpu, "memory": memory, "network": network}

    def gpu_totals(self) -> tuple[float | None, float | None]:
        """Utilisation and memory, added up over all GPUs, as of the last `rows`."""
        return _total(self._utilization), _total(self._gpu_memory)

    def _refresh(self, at: int) -> None:
        node = self._cluster.nodes[at]
        seen = self._readings.get(at) or Reading()
        tenants = self._tenants[at].values()
        parts = [(job, len(devices) / job.size) for job, devices in tenants]
        by_gpus = self._cluster.unit == "gpu"
        busy = len(set().union(*(devices for _, devices in tenants)))
        self.busy_devices += busy - self._busy[at]
        self._busy[at] = busy

        cores = _total(_share(self._cores_of(job), part) for job, part in parts) if by_gpus else busy
        self._cpu[at] = "," + _rounded(_either(seen.cores, cores and min(cores, node.cpus or cores)))

        memory = _either(seen.memory_gb, _total(_share(job.memory_gb, part) for job, part in parts))
        self._memory.pop(at, None)
        self._memory_unknown.discard(at)
        if memory is None:
            self._memory_unknown.add(at)
        elif tenants:
            self._memory[at] = memory

        traffic = _total(_share(job.traffic_mb_s, job.size * part * (1 - part)) for job, part in parts if part < 1)
        self._network[at] = f",{_rounded(_either(seen.in_mb_s, traffic))},{_rounded(_either(seen.out_mb_s, traffic))}"

        jobs_on: list[list[TraceJob]] = [[] for _ in range(node.gpus)]
        for job, devices in tenants if by_gpus else ():
            for device in devices:
                jobs_on[device].append(job)
        loads = []
        memories = []
        for gpu, jobs in enumerate(jobs_on):
            load = _either(_nth(seen.gpu_utilization, gpu), _total(job.gpu_utilization for job in jobs) if jobs else 0)
            loads.append(load and min(load, 100))
            declared = _total(job.gpu_memory_gb for job in jobs) if jobs else 0
            memories.append(_either(_nth(seen.gpu_memory_gb, gpu), declared))
        self._gpu[at] = "".join(
            ",1" if load is None else f",{_rounded(load / 100)}" if load else ",0" for load in loads
        )
        self._utilization[at], self._gpu_memory[at] = _total(loads), _total(memories)
