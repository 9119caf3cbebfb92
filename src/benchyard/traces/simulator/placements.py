"""Which devices a job gets."""

import heapq
import itertools
import random
from collections.abc import Hashable, Iterable, Iterator

from benchyard.traces.cluster import Cluster
from benchyard.traces.model import TraceJob
from benchyard.traces.simulator.state import Active, Spot

_ANYWHERE: Spot = {}
_MOST_JOBS_ON_A_GPU = 3


def bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Pool:
    """`count`: one pool of devices, with no nodes. The other placements keep its interface."""

    loose = True  # any free devices will do
    shares = False  # jobs can slow each other down

    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.free = self.largest = cluster.capacity

    def shape(self, job: TraceJob) -> Hashable:
        """Jobs of one shape fit in the same places."""
        return job.size

    def find(self, job: Active) -> Spot | None:
        return _ANYWHERE if job.size <= self.free else None

    def is_free(self, job: Active, spot: Spot) -> bool:
        return job.size <= self.free

    def take(self, job: Active, spot: Spot) -> None:
        self.free -= job.size

    def release(self, job: Active, spot: Spot) -> None:
        self.free += job.size

    def crowding(self, spot: Spot) -> float:
        """How many times slower the job there is, for sharing."""
        return 1


class _Nodes(Pool):
    def __init__(self, cluster: Cluster, seed: int) -> None:
        super().__init__(cluster, seed)
        self._random = random.Random(seed)
        self._sizes = cluster.devices
        self._left = list(cluster.devices)
        self._masks = [(1 << size) - 1 for size in cluster.devices]

    def _choose(self, size: int) -> dict[int, int] | None:
        """How many devices to take on which nodes, given that enough are free in all."""
        raise NotImplementedError

    def _fill(self, nodes: Iterable[int], size: int) -> dict[int, int]:
        counts = {}
        for node in nodes:
            counts[node] = min(size, self._left[node])
            if not (size := size - counts[node]):
                break
        return counts

    def _open(self) -> list[int]:
        return list(itertools.compress(itertools.count(), self._left))

    def find(self, job: Active) -> Spot | None:
        counts = self._choose(job.size) if job.size <= self.free else None
        return counts and {node: self._lowest(node, count) for node, count in counts.items()}

    def _lowest(self, node: int, count: int) -> int:
        free = self._masks[node]
        return free if count == self._left[node] else sum(1 << bit for bit in itertools.islice(bits(free), count))

    def is_free(self, job: Active, spot: Spot) -> bool:
        return all(self._masks[node] & mask == mask for node, mask in spot.items())

    def take(self, job: Active, spot: Spot) -> None:
        self.free -= job.size
        self._flip(spot)

    def release(self, job: Active, spot: Spot) -> None:
        self.free += job.size
        self._flip(spot)

    def _flip(self, spot: Spot) -> None:
        for node, mask in spot.items():
            self._masks[node] ^= mask
            self._left[node] = self._masks[node].bit_count()


class Yarn(_Nodes):
    """Under one switch: the first node with room, or else whole idle nodes and one more for the rest."""

    loose = False

    def __init__(self, cluster: Cluster, seed: int) -> None:
        super().__init__(cluster, seed)
        groups: dict[tuple[int, int], list[int]] = {}
        for at, (node, size) in enumerate(zip(cluster.nodes, self._sizes, strict=True)):
            if size:
                groups.setdefault((node.switch, size), []).append(at)
        self._switches = [(size, nodes) for (_, size), nodes in groups.items()]
        self.largest = max((size * len(nodes) for size, nodes in self._switches), default=0)

    def _choose(self, size: int) -> dict[int, int] | None:
        left = self._left
        for each, nodes in self._switches:
            whole, rest = divmod(size, each)
            counts = dict.fromkeys(itertools.islice((node for node in nodes if left[node] == each), whole), each)
            if len(counts) < whole:
                continue
            if not rest:
                return counts
            for node in nodes:
                if left[node] >= rest and node not in counts:
                    return {**counts, node: rest}
        return None


class Scatter(_Nodes):
    """`random`: any free devices."""

    def _choose(self, size: int) -> dict[int, int]:
        counts: dict[int, int] = {}
        for node in self._random.sample(range(len(self._left)), size, counts=self._left):
            counts[node] = counts.get(node, 0) + 1
        return counts


class RandomNodes(_Nodes):
    """`crandom`: nodes at random, with all that is free on each."""

    def _choose(self, size: int) -> dict[int, int]:
        nodes = self._open()
        return self._fill(self._random.sample(nodes, min(size, len(nodes))), size)


class Greedy(_Nodes):
    """The nodes with most free devices, so the fewest nodes."""

    def _choose(self, size: int) -> dict[int, int]:
        return self._fill(sorted(self._open(), key=self._left.__getitem__, reverse=True), size)


class Balance(_Nodes):
    """Each device in turn from the node that has the largest share free."""

    def _choose(self, size: int) -> dict[int, int]:
        left = self._left
        sizes = self._sizes
        emptiest = [(-left[node] / sizes[node], node) for node in self._open()]
        heapq.heapify(emptiest)
        counts: dict[int, int] = {}
        for _ in range(size):
            node = emptiest[0][1]
            counts[node] = counts.get(node, 0) + 1
            heapq.heapreplace(emptiest, ((counts[node] - left[node]) / sizes[node], node))
        return counts


class Pack(Pool):
    """Several jobs on a GPU while their memory fits: the least used GPUs, on one node where that costs nothing."""

    loose = False
    shares = True

    def __init__(self, cluster: Cluster, seed: int) -> None:
        # `free` stays at the capacity: all that it can be here is a bound.
        super().__init__(cluster, seed)
        self._memory = [node.gpu_memory_gb or 0 for node in cluster.nodes]
        self._tenants: list[list[list[TraceJob]]] = [[[] for _ in range(size)] for size in cluster.devices]

    def shape(self, job: TraceJob) -> Hashable:
        return job.size, self._need(job)

    @staticmethod
    def _need(job: TraceJob) -> float:
        """A job of which too little is known has its GPUs to itself."""
        return float("inf") if job.gpu_memory_gb is None or job.gpu_utilization is None else job.gpu_memory_gb

    def _admits(self, job: TraceJob, node: int, gpu: int) -> bool:
        tenants = self._tenants[node][gpu]
        if not tenants:
            return True
        return len(tenants) < _MOST_JOBS_ON_A_GPU and sum(map(self._need, (job, *tenants))) <= self._memory[node]

    def _load(self, node: int, gpu: int) -> float:
        return sum(job.gpu_utilization or 0 for job in self._tenants[node][gpu])

    def find(self, job: Active) -> Spot | None:
        by_node = [
            sorted((self._load(node, gpu), node, gpu) for gpu in range(len(gpus)) if self._admits(job.job, node, gpu))
            for node, gpus in enumerate(self._tenants)
        ]
        anywhere = heapq.nsmallest(job.size, itertools.chain(*by_node))
        if len(anywhere) < job.size:
            return None
        choices = [*(gpus[: job.size] for gpus in by_node if len(gpus) >= job.size), anywhere]
        spot: dict[int, int] = {}
        for _, node, gpu in min(choices, key=lambda gpus: gpus[-1][0]):
            spot[node] = spot.get(node, 0) | 1 << gpu
        return spot

    def is_free(self, job: Active, spot: Spot) -> bool:
        return all(self._admits(job.job, node, gpu) for node, gpu in _each(spot))

    def take(self, job: Active, spot: Spot) -> None:
        for node, gpu in _each(spot):
            self._tenants[node][gpu].append(job.job)

    def release(self, job: Active, spot: Spot) -> None:
        for node, gpu in _each(spot):
            self._tenants[node][gpu].remove(job.job)

    def crowding(self, spot: Spot) -> float:
        return max(1, *(self._load(node, gpu) / 100 for node, gpu in _each(spot)))


def _each(spot: Spot) -> Iterator[tuple[int, int]]:
    return ((node, device) for node, mask in spot.items() for device in bits(mask))


PLACEMENTS: dict[str, type[Pool]] = {
    "count": Pool,
    "yarn": Yarn,
    "random": Scatter,
    "crandom": RandomNodes,
    "greedy": Greedy,
    "balance": Balance,
    "pack": Pack,
}
