"""The controller's interface: the events that it is told, and the actions that it asks for."""

from collections.abc import Callable, Collection
from typing import Literal

from msgspec import Struct

from benchyard.agent.rules.capacity import Capacity
from benchyard.model.host_states import HostStates
from benchyard.model.plan import Resources
from benchyard.model.records import Attempt, Ended, Record


class HostSize(Struct, frozen=True, gc=False):
    """What a lease has to give to runs."""

    slots: int
    cpus: int = 0
    gpus: int = 0
    memory_bytes: int = 0
    # Set for a scheduler, which finds the hosts itself. `slots` is then how many orders it may hold, of any size.
    queue: Literal["packed", "unpacked"] | None = None
    # Set for a host that was made on demand. It takes only the runs that ask for exactly these resources.
    dedicated_to: Resources | None = None
    # Whether such a host takes one run in all its life.
    single_use: bool = False
    # Why the host may have more GPUs than were found.
    gpu_fault: str | None = None
    # For a reservation: how many pinned orders each of its hosts may have. It takes orders in turn, so one more would
    # hold up those for the other hosts.
    orders_per_host: int = 0

    def capacity(self) -> Capacity:
        return Capacity(self.slots, self.cpus, self.gpus, self.memory_bytes)


class HostsListed(Struct, frozen=True, gc=False):
    """Says which hosts a site has. A run that they can never hold is skipped."""

    site: str
    # None where the hosts cannot be known beforehand, as on a scheduler.
    sizes: tuple[HostSize, ...] | None
    # In a pool, the member whose hosts these are. A run is skipped only if no member can hold it.
    member: str = ""
    # Whether hosts are made for the runs that wait. `Controller.waiting_runs` says which are wanted.
    on_demand: bool = False


class AllocationFailed(Struct, frozen=True, gc=False):
    """A site that makes hosts on demand can never make one with these resources."""

    site: str
    member: str
    resources: Resources
    reason: str
    # Whether the runs' container is at fault, which fails them. Otherwise they are too big, and are skipped.
    is_setup_fault: bool


class OrdersRefused(Struct, frozen=True, gc=False):
    """These attempts never began, and their lease's scheduler will never run any that ask for the same resources."""

    lease: str
    # Each is a run's id and the number of its attempt.
    attempts: Collection[tuple[str, int]]
    # None if they were only taken back, because the controller wanted them to give way.
    reason: str | None


class HostsChecked(Struct, frozen=True, gc=False):
    """What a site's scheduler says of its hosts now. Pinned runs wait for the first of these."""

    site: str
    states: HostStates


class HostDown(Struct, frozen=True, gc=False):
    """One of a site's own hosts is no longer waited for. That holds until it joins again."""

    site: str
    name: str
    problem: str


class Joined(Struct, frozen=True, gc=False):
    """A lease is connected, for the first time or again, and takes orders."""

    lease: str
    # None for a lease that only finishes what it has.
    site: str | None
    machine: str
    size: HostSize
    # The attempts that the lease holds, by run id and number. Any other that was ordered there never began.
    held: Collection[tuple[str, int]] = ()
    # The host's position in its site's list.
    place: int = 0
    member: str = ""
    # By which runs are pinned to it.
    name: str = ""


class Paused(Struct, frozen=True, gc=False):
    """A lease takes no orders until it joins again. What it holds may still be running."""

    lease: str


class Draining(Struct, frozen=True, gc=False):
    """A host that was made on demand finishes what it has, and never takes more."""

    lease: str


class Left(Struct, frozen=True, gc=False):
    """A lease is over. Its attempts that began have been reported as finished; the rest never will begin."""

    lease: str


class Started(Struct, frozen=True, gc=False):
    """A run's open attempt has begun."""

    id: str
    time: float
    # On a scheduler, the hosts and the job that took it.
    hosts: tuple[str, ...] = ()
    job: str | None = None


class Taken(Struct, frozen=True, gc=False):
    """A job has begun an attempt from a standing order, perhaps long before the controller would have come to it.

    The controller orders it in the journal when that time comes. If it rests on other verdicts than the controller's,
    it is reset, and the run is made again.
    """

    lease: str
    id: str
    n: int
    # Of the standing orders.
    version: int
    # For each of the run's needs, a digest of the attempts that the job took to have passed.
    basis: tuple[str, ...]


class Finished(Struct, frozen=True, gc=False):
    """An attempt has ended. The controller decides whether its run is tried again."""

    outcome: Ended
    elapsed_s: float = 0.0
    # Whether it wrote to its checkpoint.
    progressed: bool = False
    # The position, among the attempt's hosts, of the one on which it failed first, if that is known.
    failed_host_index: int | None = None
    # Whether someone else cancelled it. The run is then left to the next controller.
    cancelled_externally: bool = False
    met_full_disk: bool = False


class Stop(Struct, frozen=True, gc=False):
    """The controller is to order nothing more."""


Event = (
    HostsListed
    | AllocationFailed
    | OrdersRefused
    | HostsChecked
    | HostDown
    | Joined
    | Paused
    | Draining
    | Left
    | Started
    | Taken
    | Finished
    | Stop
)


class Write(Struct, frozen=True, gc=False):
    """Append to the journal, before any action that follows is performed."""

    record: Record


class ObtainHosts(Struct, frozen=True, gc=False):
    """Get a site's hosts, and answer with `HostsListed` and `Joined`. It is asked once, when a run first needs them."""

    site: str


class Send(Struct, frozen=True, gc=False):
    """Order an attempt."""

    attempt: Attempt
    # A position in the plan's points.
    point: int
    # 0 for a warm-up.
    repeat: int
    # Counts from 1, since the run was last reset.
    attempt_number: int
    # How many warm-ups a batch job makes first, unless it has already for this point.
    warmups: int = 0
    # For a warm-up that has a service: the repeat of the run that follows it, whose instance it must warm.
    warms_repeat: int = 0


class Cancel(Struct, frozen=True, gc=False):
    """End an attempt whose result would no longer count."""

    attempt: Attempt


class Quarantine(Struct, frozen=True, gc=False):
    """Give up a host, because it fails runs that pass on others."""

    lease: str


class Compute(Struct, frozen=True, gc=False):
    """Do a source's work in a thread. It raises nothing, and the sources are to be polled once it is done."""

    work: Callable[[], None]


Action = Compute | Write | ObtainHosts | Send | Cancel | Quarantine
