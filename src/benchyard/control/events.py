"""What the controller is told, and what it asks for."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from benchyard.agent.rules.capacity import Capacity
from benchyard.model.plan import Resources
from benchyard.model.records import Attempt, Ended, Record


class HostSize(Struct, frozen=True, gc=False):
    """What a host has to give. Or, with a `queue`, how many orders a scheduler may hold, whatever they need.

    A pod takes only the runs that it was `made_for`, and with `once` only one.
    """

    slots: int
    cpus: int = 0
    gpus: int = 0
    memory_bytes: int = 0
    queue: Literal["packed", "unpacked"] | None = None
    made_for: Resources | None = None
    once: bool = False
    gpu_fault: str | None = None  # why the host may have more GPUs than were found

    def capacity(self) -> Capacity:
        return Capacity(self.slots, self.cpus, self.gpus, self.memory_bytes)


class Surveyed(Struct, frozen=True, gc=False):
    """These are all the hosts that a site, or a `member` of a pool, has. A run that no member can hold is skipped.

    With no `sizes`, they cannot be known beforehand. With `on_demand`, they are made for the runs that wait.
    """

    site: str
    sizes: tuple[HostSize, ...] | None
    member: str = ""
    on_demand: bool = False


class Impossible(Struct, frozen=True, gc=False):
    """No host can be made for such runs. They are too big, or with `setup`, their container is at fault."""

    site: str
    member: str
    resources: Resources
    reason: str
    setup: bool


class Spent(Struct, frozen=True, gc=False):
    """A lease finishes what it has, and never takes more."""

    lease: str


class Refused(Struct, frozen=True, gc=False):
    """These attempts never began, and their lease's scheduler will never run any that ask for the same."""

    lease: str
    attempts: Collection[tuple[str, int]]
    reason: str


class Joined(Struct, frozen=True, gc=False):
    """A lease takes orders; with no `site`, it only finishes what it has. Of its attempts it holds just `held`.

    `place` is the host's position in its site's list.
    """

    lease: str
    site: str | None
    machine: str
    size: HostSize
    held: Collection[tuple[str, int]] = ()
    place: int = 0
    member: str = ""


class Paused(Struct, frozen=True, gc=False):
    """A lease takes no orders until it joins again. What it holds may still be running."""

    lease: str


class Started(Struct, frozen=True, gc=False):
    id: str
    time: float
    hosts: tuple[str, ...] = ()
    job: str | None = None


class Finished(Struct, frozen=True, gc=False):
    """An attempt's outcome, not yet weighed against any budget. `progressed`: it wrote to its checkpoint.

    `culprit` is the place among its hosts of the one on which it failed first, if that is known. One that was
    `dropped` was cancelled from outside, and is left to the next controller.
    """

    outcome: Ended
    elapsed_s: float = 0.0
    progressed: bool = False
    culprit: int | None = None
    dropped: bool = False
    met_full_disk: bool = False


class Left(Struct, frozen=True, gc=False):
    """A lease is over. Its attempts that began have been reported as finished; the rest never will begin."""

    lease: str


class Stop(Struct, frozen=True, gc=False):
    """Order nothing more."""


Event = Surveyed | Impossible | Spent | Refused | Joined | Paused | Started | Finished | Left | Stop


class Write(Struct, frozen=True, gc=False):
    """Append to the journal, before any action that follows is performed."""

    record: Record


class Obtain(Struct, frozen=True, gc=False):
    site: str


class Send(Struct, frozen=True, gc=False):
    """Order an attempt of a point. `attempt_number` counts from 1, and `repeat` is 0 for a warm-up.

    `warmups` are for a batch job to make first, unless it has already for this point.
    """

    attempt: Attempt
    point: int
    repeat: int
    attempt_number: int
    warmups: int = 0


class Cancel(Struct, frozen=True, gc=False):
    attempt: Attempt


class SetAside(Struct, frozen=True, gc=False):
    """A host fails runs that pass on others, so it gets no more."""

    lease: str


Action = Write | Obtain | Send | Cancel | SetAside
