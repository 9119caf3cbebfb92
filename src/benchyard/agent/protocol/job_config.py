"""How a batch job is set up, what the controller tells all its jobs, and what a job runner tells its agents."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypedDict, Union

from .events import HostLogEvent
from .orders import CancelOrder, Facts, Order, PartRule

if TYPE_CHECKING:
    from typing import NotRequired


class JobConfig(TypedDict):
    """The file that a job runner starts from. All jobs of one order queue have the same."""

    root: str  # the campaign's folder for results and work
    packed: bool  # whether a job takes more than one order
    reserved: bool  # whether it is a reservation, which goes on after it has lost a host
    keep: bool  # whether the job holds its hosts after the work is done
    walltime_s: float | None  # how long the job may run from its start
    slots: int  # runs at a time on each host, or 0 for one per CPU
    cpus: int | None  # that were asked for on each host
    whole: bool  # whether the job has its hosts to itself
    gpus: list[str] | None  # the ids that the site names, in place of those that a host finds
    gpu_count: int  # that were asked for on each host
    memory_bytes: int | None  # that were asked for on each host
    idle_s: float  # how long to wait for an order before leaving
    lost_after_s: float  # how long a host may be silent
    secrets: list[str]  # their names
    variables: dict[str, str]  # to set for runs, unless the job has them
    part_rules: list[PartRule]  # for the variables that describe the job
    gpu_count_variable: str  # has how many GPUs the job was given on a host, or is empty
    mpi_helpers: list[str]  # parts of the command lines of processes that may outlast `mpirun`
    first_line: str  # for `sh` on another host: it starts an agent there
    most_runs: NotRequired[int]  # at a time on all its hosts together, where no controller will see to that
    launcher: NotRequired[list[str]]  # in a job that we submitted: the words that start a program on "{host}"
    launchers: NotRequired[dict[str, list[str]]]  # in a job that ran already: those of each host; none for our own


class StopControl(TypedDict):
    """Every job cancels its attempts and leaves."""

    do: Literal["stop"]


class LeaveControl(TypedDict):
    """These jobs finish their attempts and take no more."""

    do: Literal["leave"]
    jobs: list[str]  # the scheduler's ids


class PaceControl(TypedDict):
    """How long a run took in another job, so that no job starts one which it cannot finish."""

    do: Literal["pace"]
    kind: str  # one of an order's `kinds`
    took_s: float  # the longest so far


class DeadlineControl(TypedDict):
    """When the scheduler will end a job."""

    do: Literal["deadline"]
    job: str  # the scheduler's id
    time: float  # in seconds since 1970


class StandingControl(TypedDict):
    """The standing orders have been written anew."""

    do: Literal["standing"]


# A line of the control log, which every job of a lease reads.
Control = Union[StopControl, CancelOrder, LeaveControl, PaceControl, DeadlineControl, StandingControl]


class ConfigureOrder(TypedDict):
    """The job runner's first order to the agent on one host. Where a value is None, the host's own counts."""

    do: Literal["configure"]
    host: str  # the scheduler's name for it
    root: str  # as in the job's config
    slots: int  # as in the job's config
    cpus: int | None  # that the job was given there
    whole: bool  # as in the job's config
    gpus: list[str] | None  # as in the job's config
    memory_bytes: int | None  # as in the job's config
    variables: dict[str, str]  # as in the job's config
    gpu_count_variable: str  # as in the job's config
    secrets: dict[str, str]  # their values


class LeaveOrder(TypedDict):
    """The agent cancels its attempts and ends."""

    do: Literal["leave"]


# The agent has started and waits for its `configure` order; or it has had nothing else to report for a second.
StatusEvent = TypedDict("StatusEvent", {"is": Literal["listening", "heartbeat"]})
_IsConfigured = TypedDict("_IsConfigured", {"is": Literal["configured"]})


class ConfiguredEvent(_IsConfigured):
    """The agent's answer to its `configure` order."""

    facts: Facts  # about its host
    slots: int  # runs at a time
    cpus: int  # that runs may use
    gpu_count: int  # that runs may use
    memory_bytes: int  # that runs may use
    ports: list[int]  # free ones, for attempts to use in turn
    job_gpus: int  # how many GPUs the scheduler says that the job has there


# What passes through the pipe between a job runner and the agent on one of its hosts.
PipeOrder = Union[ConfigureOrder, LeaveOrder, Order]
PipeEvent = Union[StatusEvent, ConfiguredEvent, HostLogEvent]
