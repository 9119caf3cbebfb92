"""How runs share a host. The controller plans with the same rule that the agent enforces."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ..protocol.orders import RunOrder


class ResourceRequest(NamedTuple):
    """What a run asks for on each of its hosts. Zero is "not asked for"."""

    cpus: int = 0
    gpus: int = 0
    memory_bytes: int = 0
    exclusive: bool = False


class Share(NamedTuple):
    """What a run takes of one particular host."""

    slots: int
    cpu_parts: int  # each CPU counts as one part for each of the host's slots, to stay with whole numbers
    gpus: int
    memory_bytes: int


_NOTHING = ResourceRequest()


def request_of(order: RunOrder) -> ResourceRequest:
    return ResourceRequest(*order["takes"]) if "takes" in order else _NOTHING


class Capacity:
    """What a host has, and how much of that is taken."""

    def __init__(self, slots: int, cpus: int, gpus: int, memory_bytes: int) -> None:
        self.slots = slots
        self.cpus = cpus
        self.gpus = gpus
        self.memory_bytes = memory_bytes
        self._free_slots = slots
        self._free_cpu_parts = cpus * slots
        self._free_gpus = gpus
        self._free_bytes = memory_bytes

    def shortage(self, cpus: int, gpus: int, memory_bytes: int) -> str | None:
        """Why a run would not fit even on the idle host."""
        if cpus > self.cpus:
            return f"needs {cpus} CPUs, but the host has {self.cpus}"
        if gpus > self.gpus:
            noun = "GPU" if gpus == 1 else "GPUs"
            return f"needs {gpus} {noun}, but the host has {self.gpus}"
        if memory_bytes > self.memory_bytes:
            return f"needs {memory_bytes / 2**30:.1f} GiB of memory, but the host has {self.memory_bytes / 2**30:.1f}"
        return None

    def share(self, cpus: int, gpus: int = 0, memory_bytes: int = 0, exclusive: bool = False) -> Share:
        """A run that names no CPUs counts for one, or for its slot's share when slots outnumber CPUs."""
        slots = self.slots if exclusive else 1
        cpu_parts = cpus * self.slots if cpus else min(self.slots, self.cpus)
        return Share(slots, cpu_parts, gpus, memory_bytes)

    def fits(self, share: Share) -> bool:
        slots, cpu_parts, gpus, memory_bytes = share
        return (
            slots <= self._free_slots
            and cpu_parts <= self._free_cpu_parts
            and gpus <= self._free_gpus
            and memory_bytes <= self._free_bytes
        )

    def take(self, share: Share) -> None:
        slots, cpu_parts, gpus, memory_bytes = share
        self._free_slots -= slots
        self._free_cpu_parts -= cpu_parts
        self._free_gpus -= gpus
        self._free_bytes -= memory_bytes

    def give_back(self, share: Share) -> None:
        slots, cpu_parts, gpus, memory_bytes = share
        self._free_slots += slots
        self._free_cpu_parts += cpu_parts
        self._free_gpus += gpus
        self._free_bytes += memory_bytes
