"""Agents' events as the controller reads them. Structs decode much faster than dicts, and check their values.

`agent.protocol.events` defines the events and explains their fields. A test holds these structs to it.
"""

from typing import Any, Self

import msgspec
from msgspec.structs import replace


class _Tagged(msgspec.Struct, tag_field="is", frozen=True, gc=False):
    pass


class AttemptEvent(_Tagged, frozen=True):
    """An event about one attempt."""

    id: str
    n: int


class StandingBasis(msgspec.Struct, frozen=True, gc=False):
    """What a batch job went by when it started an attempt from a standing order."""

    version: int
    basis: tuple[str, ...]
    dir: str
    written: float = 0.0


class AttemptBegan(AttemptEvent, tag="began", frozen=True):
    """An attempt has a slot."""

    time: float
    hosts: tuple[str, ...] = ()
    fresh: bool = False
    standing: StandingBasis | None = None


class HostReady(AttemptEvent, tag="ready", frozen=True):
    """One of an attempt's several hosts is ready to start the command."""

    failed: bool = False


class HostRan(AttemptEvent, tag="ran", frozen=True):
    """One of an attempt's several hosts has run the command."""

    failed: bool = False


class HostServiceStep(AttemptEvent, tag="service", frozen=True):
    """One of an attempt's several hosts has come a step further with the service."""

    step: str
    started_by: str | None = None
    port: int | None = None


# How far one of an attempt's several hosts has come.
HostStep = HostServiceStep | HostReady | HostRan


class AttemptEnded(AttemptEvent, tag="ended", frozen=True):
    """How an attempt ended. The controller also makes these for attempts of which no agent can tell."""

    cause: str | None = None
    detail: str | None = None
    exit_code: int | None = None
    rank: int | None = None
    node: int | None = None
    started: float | None = None
    stopped: float | None = None
    ended: float | None = None
    metrics: dict[str, Any] = {}
    bounds: tuple[str, ...] = ()
    command: str | list[str] | None = None
    env: dict[str, str] = {}
    image: str | None = None
    service_image: str | None = None
    warnings: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    kept: bool = False
    large: bool = False
    logs: list[str] | None = None
    sizes: dict[str, int] = {}
    hosts: tuple[str, ...] = ()
    parts: list["AttemptEnded"] = []
    interrupted: bool = False
    # No agent sends the rest. The controller finds them out.
    job: str | None = None  # the scheduler's id for the job in which it ran
    progressed: bool = False  # whether it wrote to its checkpoint before it was cut short
    dropped: bool = False  # whether someone else cancelled its job
    met_full_disk: bool = False

    def as_lost(self, detail: str) -> Self:
        """Its result cannot be used, through no fault of the run's."""
        return replace(self, cause="lost", detail=detail)

    def as_cancelled(self, detail: str | None = None) -> Self:
        """It counts for nothing. With no `detail`, the one that it has stays."""
        return replace(self, cause="cancelled", detail=detail or self.detail)

    def as_stopped_by_full_disk(self) -> Self:
        """It counts for nothing, and is no loss either, even if a later controller collects it."""
        return replace(self, cause="cancelled", met_full_disk=True)


class OrderUnfit(AttemptEvent, tag="unfit", frozen=True):
    """A job has claimed an order that is too large for its hosts."""

    detail: str


class AttemptSuspended(AttemptEvent, tag="paused", frozen=True):
    """The scheduler suspended the job during the attempt."""

    duration_s: float = msgspec.field(name="time")


class WarmupFailed(AttemptEvent, tag="cold", frozen=True):
    """A warm-up before the attempt failed."""

    detail: str


class OrdersRecalled(_Tagged, tag="recalled", frozen=True):
    """The answer to a `recall` order."""

    token: str
    held: list[tuple[str, int]]


class WaitingForHost(_Tagged, tag="waiting", frozen=True):
    """The host's next run waits for other campaigns. If it names none, the wait is over."""

    what: str = ""
    who: tuple[str, ...] = ()


class SharingFailed(_Tagged, tag="unshared", frozen=True):
    """The agent cannot see the user's other campaigns on the host."""

    detail: str


class RunnerStarted(_Tagged, tag="hello", frozen=True):
    """A job runner has started."""

    job: str
    hosts: tuple[str, ...]
    time: float | None = None


class SecretsWanted(_Tagged, tag="locked", frozen=True):
    """A job runner waits for the secrets at a named pipe, on the one host in `hosts`."""

    pipe: str = msgspec.field(name="detail")
    hosts: tuple[str, ...] = ()


class JobHostStarted(_Tagged, tag="host", frozen=True):
    """The agent on the one host in `hosts` is ready for orders."""

    hosts: tuple[str, ...]
    facts: dict[str, Any]


class JobHostLost(_Tagged, tag="missing", frozen=True):
    """A job has lost the agent on one of its hosts."""

    detail: str
    hosts: tuple[str, ...] = ()  # that one host. An older agent does not say


class RunnerLeft(_Tagged, tag="left", frozen=True):
    """A job runner has ended."""

    cause: str | None = None
    detail: str | None = None
    time: float | None = None


AgentEvent = (
    AttemptBegan
    | HostReady
    | HostRan
    | HostServiceStep
    | AttemptEnded
    | OrderUnfit
    | AttemptSuspended
    | WarmupFailed
    | OrdersRecalled
    | WaitingForHost
    | SharingFailed
    | RunnerStarted
    | SecretsWanted
    | JobHostStarted
    | JobHostLost
    | RunnerLeft
)
_decode = msgspec.json.Decoder(AgentEvent).decode


def decode_events(data: bytes) -> list[AgentEvent]:
    """The events in some lines of a log. A damaged line is skipped, and its attempt then counts as lost."""
    events = []
    for line in data.splitlines():
        try:
            events.append(_decode(line))
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue
    return events
