"""Orders: what the controller tells an agent, or puts in a batch job's queue. `do` says which kind it is.

Text in a `run` order may hold placeholders that only the host can fill in. See `rules.quoting.fill`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Dict, List, Literal, TypedDict, Union

if TYPE_CHECKING:
    from typing import NotRequired

# A script, or a program with its arguments.
ScriptOrArgv = Union[str, List[str]]
# What a host is. They are stored and shown by name; see `system.facts`.
Facts = Dict[str, Any]


class AboutAttempt(TypedDict):
    """The keys by which an order or an event names its attempt."""

    id: str  # the run's id
    n: int  # the attempt's number


class MpiLaunch(TypedDict):
    """Start the command with `mpirun`."""

    mpi: list[str]  # the user's options for it


class ContainerSettings(TypedDict, total=False):
    """The container in which a run works. It has either `image` or `build`."""

    image: str  # the name of an image
    build: str  # the folder to build an image from
    content: str  # a digest of that folder, which names the image
    engine: list[str]  # the engine's command. Default: the first that the host has
    mounts: list[tuple[str, str, bool]]  # source, target, and whether it is read-only
    options: list[str]  # the user's options for the engine
    shm: int  # the size of /dev/shm, in bytes
    beside: list[str]  # inputs outside the campaign's folder, which are mounted read-only


class TuneSettings(TypedDict, total=False):
    """How a host is set up for the measured command. Only what is to be done is present."""

    governor: str  # for CPU frequency
    frequency: int | str  # of the CPUs: in kHz, or "min" or "max"
    turbo: bool  # whether it is on
    drop_caches: bool  # empty the page cache first
    also_drop_on: list[str]  # other hosts, such as file servers, whose caches are emptied too
    settle: float  # seconds to wait before the command


class MonitorSettings(TypedDict):
    """One monitor."""

    name: str  # that of a built-in monitor, or the user's own
    every_s: NotRequired[float]  # the time between samples
    run: NotRequired[ScriptOrArgv]  # the command of a monitor of the user's own
    regex: NotRequired[str]  # finds the number in that command's output
    unit: NotRequired[str]  # of that number
    sources: NotRequired[list[str]]  # for power: where to read it
    api: NotRequired[str]  # for power: the address of a wattmeter service
    metric: NotRequired[str]  # for power: the series to ask that service for


class Preparation(TypedDict):
    """The steps that are done once on a host, for all runs that have the same ones."""

    env: dict[str, str]  # the variables that are alike for all points, or that the steps name
    host_setup: NotRequired[ScriptOrArgv]  # runs first
    activate: NotRequired[str]  # a script whose resulting environment serves the runs
    venv: NotRequired[str]  # a virtualenv's folder or tarball


class ReadySettings(TypedDict):
    """When a service counts as ready. With no condition, that is when its port accepts a connection."""

    timeout: float  # in seconds
    http: NotRequired[str]  # a path that must answer a GET with success
    pattern: NotRequired[str]  # must match a line of its log
    command: NotRequired[ScriptOrArgv]  # must succeed


class ServiceOrder(TypedDict):
    """The service that must be ready before the attempt's `setup`. The attempt `takes` the whole of each host."""

    instance: str  # equal for the attempts that may share one
    for_one_run: bool  # whether it is stopped after the first attempt that is no warm-up
    run: ScriptOrArgv
    ready: ReadySettings
    nodes: int  # how many of the attempt's last hosts are its own. With 0, it is on the first, beside the command
    cpus: int  # its share of what the attempt `takes`
    gpus: int
    command_cpus: int  # the command's share
    command_gpus: int
    # These are as in a `run` order.
    shell: NotRequired[list[str]]
    workdir: NotRequired[str]
    env: NotRequired[dict[str, str]]
    container: NotRequired[ContainerSettings]
    prepare: NotRequired[Preparation]
    trees: NotRequired[dict[str, str]]


class UnreadScripts(TypedDict):
    """Files that `run` starts, and that planning could not read. The run fails if one has a scheduler's directives."""

    routes: list[list[str]]  # for each file: the folders that `run` enters from `workdir`, and then the file
    prefixes: dict[str, bool]  # patterns for the start of a directive, and whether it counts after the first command


class PartRule(TypedDict):
    """How one variable is made to describe an attempt's part of a job. See `providers.base.PartVariable`."""

    name: str
    value: str
    source: str
    when: Literal["always", "fewer_hosts", "several_hosts", "shared_hosts", "other_shape"]
    wraps: list[str]


class PartOfJob(TypedDict):
    """The part of a batch job that one attempt has."""

    job_hosts: list[str]  # all the job's hosts
    hosts: list[str]  # the attempt's hosts
    gpus: list[int]  # how many GPUs the scheduler has given the job on each of `hosts`
    alone: bool  # whether no other run can be on those hosts at the same time
    rules: list[PartRule]  # the provider's
    mpi_helpers: list[str]  # as in the job's config
    folder: NotRequired[str]  # where host lists and scripts may be written. Each host's agent adds its own


class RunOrder(AboutAttempt):
    """Make one attempt. A flag that is absent is false."""

    do: Literal["run"]
    dir: str  # the attempt's folder, under the lease's root
    base: str  # the campaign's folder on the host

    # The task's settings.
    run: ScriptOrArgv  # the measured command
    setup: NotRequired[ScriptOrArgv]  # before it, untimed
    teardown: NotRequired[ScriptOrArgv]  # after it, however it ended
    wrap: NotRequired[list[str]]  # a program that starts it, such as a profiler
    shell: NotRequired[list[str]]  # for scripts
    workdir: NotRequired[str]  # relative to `base`
    timeout: NotRequired[float]  # of the measured command, in seconds
    env: NotRequired[dict[str, str]]  # variables, but for those in `prepare`
    templates: NotRequired[dict[str, str]]  # the text of files to write into the attempt's folder, by name
    secret_names: NotRequired[list[str]]  # variables whose values the agent was given apart
    launch: NotRequired[Literal["per-node", "per-rank"] | MpiLaunch]  # default: once, on the first host
    ranks: NotRequired[int | None]  # processes on all hosts together. Default: one on each
    takes: NotRequired[tuple[int, int, int, bool]]  # of each host. Read it with `rules.capacity.request_of`
    container: NotRequired[ContainerSettings]  # in which all steps run
    prepare: NotRequired[Preparation]  # shared with other runs
    service: NotRequired[ServiceOrder]  # shared with other runs
    tune: NotRequired[TuneSettings]  # undone after the command
    monitors: NotRequired[list[MonitorSettings]]  # sampled during the command
    sudo: NotRequired[bool]  # whether tuning and monitors may use it
    checkpoint: NotRequired[bool]  # the folder is kept from the run's last attempt
    earlier_logs: NotRequired[str]  # with `checkpoint`: the subfolder into which that attempt's logs move
    needs: NotRequired[dict[str, list[str]]]  # the folders of needed runs, for each task whose folders it names
    trees: NotRequired[dict[str, str]]  # the trees that it gets copies of, by git parameter. See `layout.TREES`
    unread_scripts: NotRequired[UnreadScripts]  # their words may hold `~` and variables
    rehearse: NotRequired[bool]  # do everything but the measured command

    # What becomes of its folder.
    keep: NotRequired[bool]  # the controller reads it, so it stays even if it is empty
    needed: NotRequired[bool]  # other runs read it, so an empty `stdout` stays too
    discard: NotRequired[bool]  # it is a warm-up's, and is removed
    metric_files: NotRequired[list[str]]  # files in it that metrics are read from

    # For the executor.
    inputs: NotRequired[tuple[str, ...]]  # files to bring to the host first. Taken out before the order is sent
    needed_folders: NotRequired[dict[int, list[str]]]  # likewise, for all its needs, by their positions in the plan
    needs_port: NotRequired[bool]  # a free port on the first host must be put in `port`
    warmups: NotRequired[int]  # how often a batch job makes `warmup` first, on hosts that have not had it
    warmup: NotRequired[RunOrder]  # the order for those warm-ups

    # Added by the executor, or in a batch job by the job runner.
    staged: NotRequired[bool]  # `base` is a copy, which has only the inputs
    image: NotRequired[str]  # the digest of the image in which the run is, to be recorded
    port: NotRequired[int]  # on the first host, for the ranks to meet at
    hosts: NotRequired[list[str]]  # the addresses of its hosts, in rank order. Default: the agent's own
    hostnames: NotRequired[list[str]]  # what those hosts call themselves
    rank: NotRequired[int]  # this host's place in `hosts`
    await_admission: NotRequired[bool]  # it takes no slot until an `admit` order comes
    on_shared_disk: NotRequired[bool]  # its folder is on a disk that all its hosts and the front end share
    job_part: NotRequired[PartOfJob]  # in a batch job, its part of that job


class Tracking(TypedDict):
    """What a job needs in order to tell other jobs how an attempt has ended. See `standing`."""

    depth: int  # the length of the longest chain of runs that its run needs
    pass_patterns: list[str]  # its task's
    fail_patterns: list[str]  # its task's


class QueuedOrder(RunOrder):
    """A `run` order in a batch lease's queue."""

    claim: str  # the name of the link by which a job takes it: the id, `n` and a random word, joined by dots
    nodes: int  # how many hosts it needs, or 0 for all the job's
    pinned: NotRequired[list[str]]  # the names of those hosts, in the order of their ranks. Default: any
    kinds: list[str]  # its point's digest and its task's name. Earlier runs of these tell how long it will take
    tracking: NotRequired[Tracking]  # for a run that may have a standing order


class CancelOrder(AboutAttempt):
    """End the attempt, or drop it if it has not begun. It is answered by an `ended` event."""

    do: Literal["cancel"]


class AdmitOrder(AboutAttempt):
    """The hosts before this one have begun the attempt, so it may take a slot here."""

    do: Literal["admit"]


class BarrierOrder(AboutAttempt):
    """All the attempt's hosts are ready, so start the command (`go`); or have run it, so tear down (`finish`)."""

    do: Literal["go", "finish"]


class StartServiceOrder(AboutAttempt):
    """All the attempt's hosts are held and prepared, so its service may start. See `events.ServiceEvent`."""

    do: Literal["start_service"]
    afresh: bool  # whether the instance must be a new one, since its hosts do not all have the same
    port: int  # for a new instance


class ServingOrder(AboutAttempt):
    """The attempt's service is ready on all its hosts."""

    do: Literal["serving"]
    port: int


class RecallOrder(TypedDict):
    """Drop every order that has not begun. It is answered by a `recalled` event."""

    do: Literal["recall"]
    token: str  # comes back in that event


# What all the hosts of one attempt are told together.
StepOrder = Union[StartServiceOrder, ServingOrder, BarrierOrder, CancelOrder]
Order = Union[RunOrder, AdmitOrder, StepOrder, RecallOrder]


class CampaignIdentity(TypedDict):
    """How an agent introduces its campaign to the user's other campaigns on the host."""

    key: str  # tells it from the others
    label: str  # what to call it in a message
    enclosing: list[str]  # the keys of the campaigns whose runs started it, directly or not
    run: str  # the folder of the run that started it, or empty
    local: bool  # whether its controller is on this host


class AgentSettings(TypedDict):
    """What an agent must know before it starts an order. They hold secrets, so they never go into a file."""

    host: str  # the name by which the user knows the host
    slots: int  # how many runs at a time
    cpus: int  # that runs may use
    memory_bytes: int  # that runs may use
    gpus: list[str]  # the ids of the GPUs that runs may be given
    gpu_vendor: str | None  # None if the host has no GPU
    gpu_variable: str  # the variable that tells a run its GPUs
    gpu_settings: dict[str, str]  # further variables for a run that has GPUs
    secrets: dict[str, str]  # the values of all the campaign's secrets
    idle_s: NotRequired[float]  # how long an agent with no work waits for a controller
    collect_only: NotRequired[bool]  # the lease gets no new work, so an agent that has settings keeps them
    campaign: NotRequired[CampaignIdentity]  # absent where the host is this campaign's alone, as a pod is
    whole: NotRequired[bool]  # in a batch job: whether the job has the whole host
    pins: NotRequired[bool]  # whether runs that ask for CPUs are pinned to them. Default: true


class AgentSetup(AgentSettings):
    """The settings, with what is added on the host."""

    root: str  # the campaign's folder for results and work
    environment: dict[str, str]  # from which runs start
