"""What an agent and its own processes say to each other: its workers, and its monitor processes.

A worker and a monitor process do not talk directly. The agent passes their questions and answers on.
An environment is sent to each process once, and is then named by its number.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Dict, List, Literal, TypedDict, Union, final

from .events import BarrierEvent, EndedEvent
from .orders import BarrierOrder, ContainerSettings, Preparation, ReadySettings, RunOrder

if TYPE_CHECKING:
    from typing import NotRequired

# The values of the placeholders that only the host knows, such as `run.dir` and `run.hosts`.
HostNames = Dict[str, Union[str, List[str]]]


class PreparationFailure(TypedDict):
    """Why a container or a preparation could not be had. Each run that needed it fails with this."""

    cause: str  # as in an `ended` event
    detail: str  # as in an `ended` event
    log: str  # the end of what it printed, which becomes the run's `setup.log`


class ServiceFailure(TypedDict):
    """Why a service did not start, or did not last. The keys are as in an `ended` event."""

    cause: str
    detail: str


class ServiceHere(TypedDict):
    """The instance of its service that an attempt has on this host."""

    log: str  # its path
    log_offset: int  # earlier runs have kept the log up to here
    worker: NotRequired[WorkerIdentity]  # whose descendants are the service's processes


class WorkerOrder(RunOrder):
    """A `run` order, with all that the agent has decided or prepared for it."""

    names: HostNames  # for its placeholders
    secrets: dict[str, str]  # the values of `secret_names`
    all_secrets: NotRequired[dict[str, str]]  # those of the whole campaign, which are all masked in its output
    environment: int | None  # the number of the one to start from. None for the worker's own, as in a container
    devices: dict[str, str]  # the variables that give it its GPUs
    host_devices: NotRequired[dict[str, str]]  # in a container: the same, by the GPUs' names on the host
    cores: NotRequired[list[int]]  # to which it is pinned
    alone: bool  # whether it has all the host's slots
    warnings: NotRequired[list[str]]  # to pass on in its `ended` event
    owner: NotRequired[list[int]]  # the user and group who get its files, if a container makes them as another
    unprepared: NotRequired[PreparationFailure]  # if present, the attempt fails with it
    preparation_log: NotRequired[str]  # what the preparation printed, for the first run that uses it
    limits: NotRequired[list[list[int]]]  # that `activate` changed: each resource's number, soft and hard limit
    activated: NotRequired[dict[str, str]]  # the variables that the preparation set, as far as they are recorded
    exported: NotRequired[list[str]]  # the names of all that it set, for `mpirun` to pass on
    service_variables: NotRequired[dict[str, str]]  # say where its service is
    service_here: NotRequired[ServiceHere]
    monitored_devices: NotRequired[dict[str, str]]  # as `host_devices`, with the GPUs of its service


class ServiceSetup(WorkerOrder):
    """How an instance of a service is started. Its container and its preparation are got like those of a run."""

    address: str  # at which runs reach it
    log: str  # its path
    variables: dict[str, str]  # that benchyard gives it
    ready: NotRequired[ReadySettings]  # absent on its later hosts, which are ready once they have started


class ServeOrder(TypedDict):
    """Start a service, and keep it until a `cancel`. It is answered by `service_up`, and by `service_ended`."""

    do: Literal["serve"]
    environment: int | None  # that of `service`
    service: ServiceSetup


class CheckServiceOrder(TypedDict):
    """Say whether the service still runs. It is answered by `service_alive`, or else by `service_ended`."""

    do: Literal["check_service"]
    wait_s: float  # how long it must go on running first


class ServiceState(TypedDict):
    """The agent's answer to a `ServiceQuestion`."""

    do: Literal["service_state"]
    failure: NotRequired[ServiceFailure]


class EnvironmentOrder(TypedDict):
    """Remember an environment."""

    do: Literal["environment"]
    number: int  # by which later orders name it
    variables: dict[str, str]  # all of them


class PrepareOrder(Preparation):
    """Do a preparation, whose placeholders are filled in. It is answered by a `prepared` event."""

    do: Literal["prepare"]
    key: str  # comes back in that event
    base: str  # as in the `run` order that needs it
    root: str  # the campaign's folder for results and work
    environment: int | None  # as in that order
    secrets: dict[str, str]  # as in that order
    all_secrets: NotRequired[dict[str, str]]  # as in that order
    shell: NotRequired[list[str]]  # as in that order
    timeout: NotRequired[float]  # as in that order


class ContainOrder(TypedDict):
    """Start a container. It is answered by a `prepared` event."""

    do: Literal["contain"]
    key: str  # comes back in that event
    container: ContainerSettings  # as in the `run` order that needs it
    base: str  # as in that order
    root: str  # the campaign's folder for results and work
    environment: int  # the number of the one in which the engine runs
    gpu_vendor: str | None  # of the host
    gpus: list[str]  # the ids of all that runs may be given
    wants_gpus: bool  # whether the run has asked for any


class DiscardOrder(TypedDict):
    """Remove a container in which a worker has died."""

    do: Literal["discard"]
    worker: list[str]  # the command that had started that worker


class InterruptOrder(TypedDict):
    """Cancel whatever is under way."""

    do: Literal["cancel"]


@final
class Prepared(TypedDict):
    """What a preparation gives. See `WorkerOrder` for the keys that go there."""

    environment: dict[str, str]  # all its variables
    preparation_log: str
    limits: list[list[int]]
    activated: dict[str, str]
    exported: list[str]


@final
class Contained(TypedDict):
    """A container that has started."""

    worker: list[str]  # the command that starts a worker in it
    image: str  # its image's digest
    gpu_names: NotRequired[dict[str, str]]  # what each of the host's GPUs is called inside
    owner: NotRequired[list[int]]  # see `WorkerOrder`


@final
class Unprepared(TypedDict):
    """What a preparation or a container gives when it fails."""

    unprepared: PreparationFailure


class WorkerIdentity(TypedDict):
    """How a monitor process finds a worker, which may be in a container with other process ids."""

    pid: int  # as the worker sees it
    birth: str | None  # when it started
    space: str | None  # its namespace of process ids
    shells: list[int]  # its children that are about to become the command


_IsPrepared = TypedDict("_IsPrepared", {"is": Literal["prepared"]})
_IsAsk = TypedDict("_IsAsk", {"is": Literal["ask"]})
_IsServiceUp = TypedDict("_IsServiceUp", {"is": Literal["service_up"]})
_IsServiceEnded = TypedDict("_IsServiceEnded", {"is": Literal["service_ended"]})
ServiceAliveEvent = TypedDict("ServiceAliveEvent", {"is": Literal["service_alive"]})
# A run's worker asks whether the service has lasted. See `CheckServiceOrder`.
ServiceQuestion = TypedDict("ServiceQuestion", {"is": Literal["check_service"], "wait_s": float})
# A run's worker has copied the service's log into the run's folder, up to this offset.
ServiceLogKeptEvent = TypedDict("ServiceLogKeptEvent", {"is": Literal["service_log_kept"], "end": int})

# The first that a worker in a container says, to show that it could start there.
InsideEvent = TypedDict("InsideEvent", {"is": Literal["inside"]})


class PreparedEvent(_IsPrepared):
    """The answer to a `prepare` or `contain` order. It has exactly one of the three outcomes."""

    key: str  # that of the order
    prepared: NotRequired[Prepared]
    contained: NotRequired[Contained]
    unprepared: NotRequired[PreparationFailure]


class ServiceUpEvent(_IsServiceUp):
    """The service is ready."""

    start_s: float  # how long that took
    worker: WorkerIdentity  # see `ServiceHere`


class ServiceEndedEvent(_IsServiceEnded):
    """None of the service's processes is left."""

    failure: NotRequired[ServiceFailure]  # absent if the worker was cancelled
    timed_out: NotRequired[bool]  # whether the failure is that it never became ready


class MonitorQuestion(_IsAsk):
    """A worker asks its monitor process to tune the host (`prepare`), to `begin` and to `end` sampling, and to put the
    host back (`finish`). Each is answered. With `abandon`, it gives up on one that does not answer."""

    what: Literal["prepare", "begin", "end", "finish", "abandon"]
    follows: NotRequired[bool]  # with `begin`: this host runs none of the command, and samples until it is told
    worker: NotRequired[WorkerIdentity]  # with `begin`: whose processes to sample


class MonitorAnswer(TypedDict):
    """A monitor process's answer to a question."""

    do: Literal["answer"]
    gone: NotRequired[bool]  # the agent answers, because the process has died
    cause: NotRequired[str]  # to `prepare`, if tuning failed: as in an `ended` event
    detail: NotRequired[str]  # with `cause`
    finished: NotRequired[bool]  # to `finish`: the process is free for another attempt
    faults: NotRequired[list[str]]  # to `finish`: as in an `ended` event
    samples: NotRequired[str]  # to `finish`: the name of the file of samples, in the lease's folder
    shared: NotRequired[bool]  # with `samples`: whether host-wide monitors may include other work


class MonitoredOrder(WorkerOrder):
    """A worker's order, with what tuning and monitors must know of the host."""

    gpu_vendor: str | None  # of the host
    site_devices: dict[str, str]  # the variable that names all GPUs which runs may be given
    prepared_env: dict[str, str]  # the variables with which the preparation has chosen GPUs
    base_environment: int  # the number of the host's environment, before any preparation


class TuneOrder(TypedDict):
    """Tune the host for an attempt, and get its monitors ready."""

    do: Literal["prepare"]
    order: MonitoredOrder  # the attempt's


class BeginSamplingOrder(TypedDict):
    """The command is about to start. The keys are those of the worker's question."""

    do: Literal["begin"]
    follows: bool
    worker: WorkerIdentity


class EndSamplingOrder(TypedDict):
    """The command has ended."""

    do: Literal["end"]


class RestoreOrder(TypedDict):
    """Put the host's settings back, and close the file of samples."""

    do: Literal["finish"]
    crowded: bool  # whether other runs have been on the host meanwhile
    has_part: bool  # whether a scheduler may have given the rest of the host to others


ToWorker = Union[
    WorkerOrder,
    EnvironmentOrder,
    PrepareOrder,
    ContainOrder,
    DiscardOrder,
    InterruptOrder,
    BarrierOrder,
    MonitorAnswer,
    ServeOrder,
    CheckServiceOrder,
    ServiceState,
]
FromWorker = Union[
    EndedEvent,
    BarrierEvent,
    PreparedEvent,
    MonitorQuestion,
    InsideEvent,
    ServiceUpEvent,
    ServiceAliveEvent,
    ServiceEndedEvent,
    ServiceQuestion,
    ServiceLogKeptEvent,
]
ToMonitorProcess = Union[
    EnvironmentOrder, TuneOrder, BeginSamplingOrder, EndSamplingOrder, RestoreOrder, InterruptOrder
]
