"""How runs share a host. The controller plans with the same rule that the agent enforces."""

from __future__ import annotations

import operator


class Capacity:
    """A run that names no CPUs counts for one, or for its slot's share when slots outnumber CPUs."""

    def __init__(self, slots: int, cpus: int, gpus: int, memory_bytes: int) -> None:
        self.slots = slots
        self.cpus = cpus
        self.gpus = gpus
        self.memory_bytes = memory_bytes
        self._used = [0, 0, 0, 0]

    def shortage(self, cpus: int, gpus: int, memory_bytes: int) -> str | None:
        """Why a run would not fit even on the idle host."""
        if cpus > self.cpus:
            return f"needs {cpus} CPUs, but the host has {self.cpus}"
        if gpus > self.gpus:
            return f"needs {gpus} GPU{'s' * (gpus != 1)}, but the host has {self.gpus}"
        if memory_bytes > self.memory_bytes:
            return f"needs {memory_bytes / 2**30:.1f} GiB of memory, but the host has {self.memory_bytes / 2**30:.1f}"
        return None

    def share(self, cpus: int, gpus: int, memory_bytes: int, exclusive: bool) -> tuple[int, int, int, int]:
        """What a run takes. CPUs are counted in parts, one for each slot, to stay with whole numbers."""
        parts = cpus * self.slots if cpus else min(self.slots, self.cpus)
        return self.slots if exclusive else 1, parts, gpus, memory_bytes

    def fits(self, share: tuple[int, int, int, int]) -> bool:
        used = self._used
        return (
            used[0] + share[0] <= self.slots
            and used[1] + share[1] <= self.cpus * self.slots
            and used[2] + share[2] <= self.gpus
            and used[3] + share[3] <= self.memory_bytes
        )

    def take(self, share: tuple[int, int, int, int], sign: int = 1) -> None:
        self._used = list(map(operator.add if sign > 0 else operator.sub, self._used, share))

    def give_back(self, share: tuple[int, int, int, int]) -> None:
        self.take(share, -1)
