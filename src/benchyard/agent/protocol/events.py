"""Events: what an agent or a batch job reports. `is` says which kind it is.

`is` cannot be written as a field of a class, so each event gets it from a base. Times are seconds since 1970, by the
host's clock. A flag that is absent is false.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypedDict, Union

from .orders import AboutAttempt, Facts, ScriptOrArgv

if TYPE_CHECKING:
    from typing import NotRequired

_IsBegan = TypedDict("_IsBegan", {"is": Literal["began"]})
_IsBarrier = TypedDict("_IsBarrier", {"is": Literal["ready", "ran"]})
_IsService = TypedDict("_IsService", {"is": Literal["service"]})
_IsEnded = TypedDict("_IsEnded", {"is": Literal["ended"]})
_IsRecalled = TypedDict("_IsRecalled", {"is": Literal["recalled"]})
_IsWaiting = TypedDict("_IsWaiting", {"is": Literal["waiting"]})
_IsUnshared = TypedDict("_IsUnshared", {"is": Literal["unshared"]})
_IsHello = TypedDict("_IsHello", {"is": Literal["hello"]})
_IsLocked = TypedDict("_IsLocked", {"is": Literal["locked"]})
_IsHost = TypedDict("_IsHost", {"is": Literal["host"]})
_IsMissing = TypedDict("_IsMissing", {"is": Literal["missing"]})
_IsUnfit = TypedDict("_IsUnfit", {"is": Literal["unfit"]})
_IsPaused = TypedDict("_IsPaused", {"is": Literal["paused"]})
_IsWarmupFailed = TypedDict("_IsWarmupFailed", {"is": Literal["cold"]})
_IsLeft = TypedDict("_IsLeft", {"is": Literal["left"]})

# Why a job runner takes no more orders: it has taken its one order, none is waiting, none fits in the time that is
# left, the controller said so, the scheduler sent a signal, or something is broken.
LeaveReason = Literal["done", "idle", "time", "stop", "signal", "fault"]


class SelfOrdered(TypedDict):
    """What a batch job went by when it started an attempt from a standing order."""

    version: int  # of the standing orders
    basis: list[str]  # for each of the run's needs, a digest of the attempts that the job took to have passed
    dir: str  # the attempt's folder
    written: NotRequired[float]  # for a checkpoint that goes on: when earlier attempts last wrote to it


class BeganEvent(_IsBegan, AboutAttempt):
    """An attempt has a slot. An agent writes this before the work starts."""

    time: float  # when
    hosts: NotRequired[list[str]]  # from a batch job: the hosts that it chose
    fresh: NotRequired[bool]  # from a batch job: no other job would have had more time for the attempt
    standing: NotRequired[SelfOrdered]  # from a batch job, if the attempt came from no order queue


class BarrierEvent(_IsBarrier, AboutAttempt):
    """One of an attempt's several hosts is `ready` to start the command, or `ran` it, and waits for the others."""

    failed: bool  # it has failed, and does not wait


class ServiceEvent(_IsService, AboutAttempt):
    """How far one of an attempt's several hosts has come with the service.

    Each host sends `found`, and gets `start_service`. The service's hosts then send `up`, and all get `serving`.
    """

    step: Literal["found", "up"]
    # With `found`, from each of the service's hosts: the attempt that started the instance there, or empty for none.
    started_by: NotRequired[str]
    port: NotRequired[int]  # with `found`, from the service's first host: a free one. With `up`: the instance's


class EndedEvent(_IsEnded, AboutAttempt):
    """An attempt is over on one host, or in a batch job on all of its hosts."""

    cause: NotRequired[str]  # what went wrong first, such as `exit`, `timeout`, `cancelled`, `lost` or `full`
    detail: NotRequired[str]  # that, in words
    exit_code: NotRequired[int]  # of the measured command
    rank: NotRequired[int | None]  # of the process that failed
    node: NotRequired[int]  # the place, among the attempt's hosts, of the one on which that process was
    started: NotRequired[float]  # when the command started, or the attempt if it never got that far
    stopped: NotRequired[float]  # when the command ended, or something failed
    ended: NotRequired[float]  # when the folder was closed. If absent, its logs have not been masked
    metrics: NotRequired[dict[str, float]]  # times and memory
    bounds: NotRequired[list[str]]  # the metrics that are only bounds
    command: NotRequired[ScriptOrArgv]  # as it was run
    env: NotRequired[dict[str, str]]  # the variables that the campaign set
    image: NotRequired[str]  # the digest of its container's image
    service_image: NotRequired[str]  # that of its service's
    warnings: NotRequired[list[str]]  # reasons to doubt the figures
    faults: NotRequired[list[str]]  # of monitors, of masking, or in putting the host's settings back
    kept: NotRequired[bool]  # whether its folder remains
    large: NotRequired[bool]  # whether reading its output may take a while
    logs: NotRequired[list[str]]  # on several hosts: the names of the logs that this one wrote
    sizes: NotRequired[dict[str, int]]  # on a shared disk: its files' sizes, to tell when they show whole elsewhere
    hosts: NotRequired[list[str]]  # from a batch job: the attempt's hosts
    parts: NotRequired[list[EndedEvent]]  # from a batch job, on several hosts: the event of each, in rank order
    interrupted: NotRequired[bool]  # from a batch job: the job was being ended, which may be the true cause


class RecalledEvent(_IsRecalled):
    """The answer to a `recall` order. Any order that it does not list never began."""

    token: str  # that of the order
    held: list[tuple[str, int]]  # the id and number of each attempt that has a slot


class WaitingEvent(_IsWaiting):
    """The host's next run waits for the user's other campaigns. With no keys, the wait is over."""

    what: NotRequired[str]  # such as "a slot"
    who: NotRequired[list[str]]  # the labels of the campaigns that have it


class UnsharedEvent(_IsUnshared):
    """The agent cannot see the user's other campaigns on the host, and goes on without waiting for them."""

    detail: str  # why, and what to do


class HelloEvent(_IsHello):
    """A job runner has started. This is the first line of its log."""

    job: str  # the scheduler's id for the job
    hosts: list[str]  # all the job's hosts
    time: NotRequired[float]  # in seconds since 1970


class LockedEvent(_IsLocked):
    """The scheduler has not passed the secrets on, so the job runner waits for them at a named pipe."""

    detail: str  # the pipe's path
    hosts: list[str]  # the one host on which it is


class HostEvent(_IsHost):
    """The agent on one of a job's hosts is ready for orders."""

    hosts: list[str]  # that one host
    facts: Facts  # about it


class MissingEvent(_IsMissing):
    """A job has lost the agent on one of its hosts."""

    detail: str  # which, and how
    hosts: list[str]  # that one host


class UnfitEvent(_IsUnfit, AboutAttempt):
    """A job has claimed an order that is too large for its hosts."""

    detail: str  # what they lack


class PausedEvent(_IsPaused, AboutAttempt):
    """The scheduler suspended the job during the attempt."""

    time: float  # for how many seconds


class WarmupFailedEvent(_IsWarmupFailed, AboutAttempt):
    """A warm-up before the attempt failed. In a log it is called `cold`, as the run then starts with cold caches."""

    detail: str  # how


class LeftEvent(_IsLeft):
    """A job runner has ended. This is the last line of its log, unless it was killed outright."""

    cause: LeaveReason  # why
    detail: str | None  # for a signal or a fault, that in words
    time: NotRequired[float]  # in seconds since 1970


# In the log of a lease on one host.
HostLogEvent = Union[BeganEvent, ServiceEvent, BarrierEvent, EndedEvent, RecalledEvent, WaitingEvent, UnsharedEvent]
# In the log of a job runner.
JobLogEvent = Union[
    HelloEvent,
    LockedEvent,
    HostEvent,
    MissingEvent,
    BeganEvent,
    EndedEvent,
    UnfitEvent,
    PausedEvent,
    WarmupFailedEvent,
    LeftEvent,
]
