"""The placements: which devices a job gets."""

import heapq
import itertools
import math
import random
from collections.abc import Hashable, Iterable, Iterator

from benchyard.traces.cluster import Cluster
from benchyard.traces.model import TraceJob
from benchyard.traces.simulator.state import DeviceMasks, SimulatedJob

_ANYWHERE: DeviceMasks = {}
_MOST_JOBS_ON_A_GPU = 3


def bits(mask: int) -> Iterator[int]:
    """The numbers of the devices in a mask, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Placement:
    """Keeps track of free devices, and chooses those for a job. This class is `count`: one pool, with no nodes."""

    uses_any_devices = True  # a job fits whenever enough devices are free
    shares_devices = False  # jobs can slow each other down

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.free = cluster.capacity
        self.largest = cluster.capacity  # the size of the largest job that can ever fit

    def shape(self, job: TraceJob) -> Hashable:
        """Jobs of one shape fit in the same places."""
        return job.size

    def find(self, job: SimulatedJob) -> DeviceMasks | None:
        """Free devices for the job, which are not taken yet. None if it does not fit."""
        return _ANYWHERE if job.size <= self.free else None

    def is_free(self, job: SimulatedJob, devices: DeviceMasks) -> bool:
        return job.size <= self.free

    def take(self, job: SimulatedJob, devices: DeviceMasks) -> None:
        self.free -= job.size

    def release(self, job: SimulatedJob, devices: DeviceMasks) -> None:
        self.free += job.size

    def sharing_slowdown(self, devices: DeviceMasks) -> float:
        """How many times slower a job on these devices is, because of the others there."""
        return 1


class _OnNodes(Placement):
    """The base of placements that give each device to one job. They differ only in `_choose`."""

    def __init__(self, cluster: Cluster, seed: int) -> None:
        super().__init__(cluster, seed)
        self._random = random.Random(seed)
        # These three have an item for each node.
        self._sizes = cluster.devices
        self._free_counts = list(cluster.devices)
        self._free_masks = [(1 << size) - 1 for size in cluster.devices]

    def _choose(self, size: int) -> dict[int, int] | None:
        """How many devices to take on which nodes, given that enough are free in all."""
        raise NotImplementedError

    def _fill(self, nodes: Iterable[int], size: int) -> dict[int, int]:
        """All that is free on each of these nodes in turn, until that is enough."""
        counts = {}
        lacking = size
        for node in nodes:
            counts[node] = min(lacking, self._free_counts[node])
            lacking -= counts[node]
            if not lacking:
                break
        return counts

    def _nodes_with_room(self) -> list[int]:
        return list(itertools.compress(itertools.count(), self._free_counts))

    def find(self, job: SimulatedJob) -> DeviceMasks | None:
        if job.size > self.free:
            return None
        counts = self._choose(job.size)
        if counts is None:
            return None
        return {node: self._lowest_free(node, count) for node, count in counts.items()}

    def _lowest_free(self, node: int, count: int) -> int:
        mask = self._free_masks[node]
        if count == self._free_counts[node]:
            return mask
        return sum(1 << device for device in itertools.islice(bits(mask), count))

    def is_free(self, job: SimulatedJob, devices: DeviceMasks) -> bool:
        return all(self._free_masks[node] & mask == mask for node, mask in devices.items())

    def take(self, job: SimulatedJob, devices: DeviceMasks) -> None:
        self.free -= job.size
        self._toggle(devices)

    def release(self, job: SimulatedJob, devices: DeviceMasks) -> None:
        self.free += job.size
        self._toggle(devices)

    def _toggle(self, devices: DeviceMasks) -> None:
        for node, mask in devices.items():
            self._free_masks[node] ^= mask
            self._free_counts[node] = self._free_masks[node].bit_count()


class Yarn(_OnNodes):
    """`yarn`: under one switch, the first node with room, or else whole idle nodes and one more for the rest."""

    uses_any_devices = False

    def __init__(self, cluster: Cluster, seed: int) -> None:
        super().__init__(cluster, seed)
        # The nodes of each switch and size.
        self._groups: dict[tuple[int, int], list[int]] = {}
        for position, (node, node_size) in enumerate(zip(cluster.nodes, self._sizes, strict=True)):
            if node_size:
                self._groups.setdefault((node.switch, node_size), []).append(position)
        self.largest = max((node_size * len(nodes) for (_, node_size), nodes in self._groups.items()), default=0)

    def _choose(self, size: int) -> dict[int, int] | None:
        free_counts = self._free_counts
        for (_, node_size), nodes in self._groups.items():
            whole_nodes, rest = divmod(size, node_size)
            idle = (node for node in nodes if free_counts[node] == node_size)
            counts = dict.fromkeys(itertools.islice(idle, whole_nodes), node_size)
            if len(counts) < whole_nodes:
                continue
            if not rest:
                return counts
            for node in nodes:
                if free_counts[node] >= rest and node not in counts:
                    return {**counts, node: rest}
        return None


class RandomDevices(_OnNodes):
    """`random`: any free devices."""

    def _choose(self, size: int) -> dict[int, int]:
        counts: dict[int, int] = {}
        for node in self._random.sample(range(len(self._sizes)), size, counts=self._free_counts):
            counts[node] = counts.get(node, 0) + 1
        return counts


class RandomNodes(_OnNodes):
    """`crandom`: nodes at random, with all that is free on each."""

    def _choose(self, size: int) -> dict[int, int]:
        nodes = self._nodes_with_room()
        return self._fill(self._random.sample(nodes, min(size, len(nodes))), size)


class Greedy(_OnNodes):
    """`greedy`: the nodes with most free devices, so the fewest nodes."""

    def _choose(self, size: int) -> dict[int, int]:
        emptiest_first = sorted(self._nodes_with_room(), key=self._free_counts.__getitem__, reverse=True)
        return self._fill(emptiest_first, size)


class Balance(_OnNodes):
    """`balance`: each device in turn from the node that has the largest share free."""

    def _choose(self, size: int) -> dict[int, int]:
        free_counts = self._free_counts
        sizes = self._sizes
        # The shares are negative, so that the heap gives the largest first.
        emptiest = [(-free_counts[node] / sizes[node], node) for node in self._nodes_with_room()]
        heapq.heapify(emptiest)
        counts: dict[int, int] = {}
        for _ in range(size):
            _, node = emptiest[0]
            counts[node] = counts.get(node, 0) + 1
            still_free = free_counts[node] - counts[node]
            heapq.heapreplace(emptiest, (-still_free / sizes[node], node))
        return counts


class Pack(Placement):
    """`pack`: jobs share a GPU while their memory fits. It takes the least used, on one node if that costs nothing."""

    uses_any_devices = False
    shares_devices = True

    def __init__(self, cluster: Cluster, seed: int) -> None:
        # `free` stays at the capacity: all that it can be here is a bound.
        super().__init__(cluster, seed)
        self._gpu_memory_gb = [node.gpu_memory_gb or 0 for node in cluster.nodes]
        # By node, and then by GPU.
        self._jobs_on: list[list[list[TraceJob]]] = [[[] for _ in range(size)] for size in cluster.devices]

    def shape(self, job: TraceJob) -> Hashable:
        return job.size, _gpu_memory_needed_gb(job)

    def _has_room(self, job: TraceJob, node: int, gpu: int) -> bool:
        others = self._jobs_on[node][gpu]
        if not others:
            return True
        if len(others) >= _MOST_JOBS_ON_A_GPU:
            return False
        return sum(map(_gpu_memory_needed_gb, (job, *others))) <= self._gpu_memory_gb[node]

    def _load_percent(self, node: int, gpu: int) -> float:
        return sum(job.gpu_utilization or 0 for job in self._jobs_on[node][gpu])

    def _usable_gpus(self, job: TraceJob, node: int) -> list[tuple[float, int, int]]:
        """The load, node and number of each GPU there that has room for the job, least loaded first."""
        gpus = range(len(self._jobs_on[node]))
        return sorted((self._load_percent(node, gpu), node, gpu) for gpu in gpus if self._has_room(job, node, gpu))

    def find(self, job: SimulatedJob) -> DeviceMasks | None:
        by_node = [self._usable_gpus(job.trace_job, node) for node in range(len(self._jobs_on))]
        anywhere = heapq.nsmallest(job.size, itertools.chain(*by_node))
        if len(anywhere) < job.size:
            return None
        on_one_node = [gpus[: job.size] for gpus in by_node if len(gpus) >= job.size]
        masks: dict[int, int] = {}
        for _, node, gpu in min([*on_one_node, anywhere], key=_highest_load):
            masks[node] = masks.get(node, 0) | 1 << gpu
        return masks

    def is_free(self, job: SimulatedJob, devices: DeviceMasks) -> bool:
        return all(self._has_room(job.trace_job, node, gpu) for node, gpu in _nodes_and_gpus(devices))

    def take(self, job: SimulatedJob, devices: DeviceMasks) -> None:
        for node, gpu in _nodes_and_gpus(devices):
            self._jobs_on[node][gpu].append(job.trace_job)

    def release(self, job: SimulatedJob, devices: DeviceMasks) -> None:
        for node, gpu in _nodes_and_gpus(devices):
            self._jobs_on[node][gpu].remove(job.trace_job)

    def sharing_slowdown(self, devices: DeviceMasks) -> float:
        return max(1, *(self._load_percent(node, gpu) / 100 for node, gpu in _nodes_and_gpus(devices)))


def _gpu_memory_needed_gb(job: TraceJob) -> float:
    """A job of which too little is known has its GPUs to itself."""
    if job.gpu_memory_gb is None or job.gpu_utilization is None:
        return math.inf
    return job.gpu_memory_gb


def _highest_load(gpus: list[tuple[float, int, int]]) -> float:
    load_percent, _, _ = gpus[-1]
    return load_percent


def _nodes_and_gpus(devices: DeviceMasks) -> Iterator[tuple[int, int]]:
    for node, mask in devices.items():
        for gpu in bits(mask):
            yield node, gpu


PLACEMENTS: dict[str, type[Placement]] = {
    "count": Placement,
    "yarn": Yarn,
    "random": RandomDevices,
    "crandom": RandomNodes,
    "greedy": Greedy,
    "balance": Balance,
    "pack": Pack,
}
