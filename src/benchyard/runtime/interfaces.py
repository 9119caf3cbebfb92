"""The two roles of the runtime, and the sinks through which they report.

An allocator gets hosts, and an executor runs attempts. Neither knows the session or a connection: each is handed the
sinks below, so a test can build one alone.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from benchyard.agent.protocol.orders import Order
from benchyard.control.events import Event, HostSize
from benchyard.model.records import Attempt, Record, Target
from benchyard.model.site import Site
from benchyard.transport.events import AttemptEnded, HostStep
from benchyard.transport.relay import Relay


@dataclass(frozen=True)
class OnDemandHost:
    """What is known beforehand of a host that was made for the runs that wait."""

    size: HostSize  # 0 slots stands for one per core
    address: str  # the name by which the job's other hosts reach it
    image: str | None
    spent: bool  # it has had its one run, under an earlier controller


@dataclass(frozen=True)
class HostSpec:
    """A host, or a scheduler's front end, as an allocator hands it over."""

    target: Target
    site: Site | None  # None if it only finishes the work of an earlier controller's lease
    place: int = 0  # its position among the site's hosts
    via: Callable[[], Awaitable[Relay]] | None = None  # connects, where only a front end can reach it
    on_demand: OnDemandHost | None = None
    outdated: bool = False  # it has no `site` only because its agents speak another version of the protocol


class Allocator(Protocol):
    """Opens the connections to a site's own hosts, or to its front end.

    Hosts that come from jobs are opened later, by the `JobAllocator` that holds the front end's lease.
    """

    async def run(self) -> None:
        """Open a connection to each host, and tell the controller what they can hold. Raises SiteError on failure."""


class LeaseHolder(Protocol):
    """Uses one lease for as long as one connection lasts. It is an executor, or a `JobAllocator`."""

    async def run(self) -> None:
        """Returns once the lease is released. After ConnectionLostError, a new holder takes the same lease up."""

    def stop(self) -> None:
        """Take no more work, and end what is under way so that `run` returns. Safe to repeat."""

    def is_busy(self) -> bool:
        """Whether it has work, or is about to say that it can take some."""


@runtime_checkable
class Executor(LeaseHolder, Protocol):
    """Runs attempts: directly on one host, or through a scheduler's queue."""

    def send(self, order: Order) -> None:
        """Send an order. If the connection drops and it is lost, the next connection finds that and orders it again."""

    def has_room(self, waited_s: float) -> bool:
        """Whether an order that has waited this long elsewhere would do better here."""


class EventSink(Protocol):
    """The way to the controller and the journal."""

    def tell(self, event: Event) -> None:
        """Hand the controller an event. Its actions are performed on the session's next turn."""

    def record(self, record: Record) -> bool:
        """Write a record, and all before it, to the disk itself. Returns whether that worked."""

    def sync(self) -> bool:
        """Act on all events so far, and write their records to the disk itself. Returns whether that worked."""

    def host_met(self, host: str, facts: dict[str, Any]) -> None:
        """A batch job has started on this host. Its facts are recorded once."""

    def fail(self, error: BaseException) -> None:
        """Stop the campaign in order, and then raise this."""


class AttemptSink(Protocol):
    """Takes what happens to an attempt on one of its leases. An attempt on several hosts has a part on each."""

    def part_began(self, lease: str, attempt: Attempt) -> None:
        """The host has made room for it, so the next of its hosts may."""

    def part_reached_barrier(self, lease: str, attempt: Attempt, event: HostStep) -> None: ...

    def resend_barrier(self, lease: str, attempt: Attempt) -> None:
        """After a reconnect: send the host again whatever the barrier has let it do."""

    async def part_ended(self, lease: str, attempt: Attempt, ended: AttemptEnded) -> None:
        """It has ended there, and its files have been collected."""

    def warmup_failed(self, attempt: Attempt, detail: str | None) -> None: ...


class HostSink(Protocol):
    """The calls from a lease's holder to the `HostConnection` that keeps its host connected."""

    @property
    def retired(self) -> bool:
        """Whether the host is to get no more work."""

    @property
    def detached(self) -> bool:
        """Whether its work has been left to go on without this controller, so nothing there may be stopped."""

    def retire(self, problem: str) -> None:
        """Use the host no more. Its holder is stopped, and its runs move to the others."""

    def joined(self) -> None:
        """The lease is in service."""

    def run_began(self) -> None:
        """A run has begun, which shows that the agent works. This resets the count of leases that did no work."""

    def released(self, reason: str) -> None:
        """The lease is over. `reason` is shown if that keeps happening before any run begins."""

    def has_peers(self) -> bool:
        """Whether any other lease of the site takes orders."""

    def peer_has_room(self, waited_s: float) -> bool:
        """Whether an order that has waited this long here would do better on one of those."""
