"""The records of the journal. Times are seconds since 1970. A field may be added, but never changed or removed."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from benchyard.model.plan import NewPoint

Status = Literal["pending", "running", "passed", "failed", "skipped", "cancelled"]
STATUSES: tuple[Status, ...] = ("pending", "running", "passed", "failed", "skipped", "cancelled")
# The cause of a pinned run that was skipped, because its hosts could not make it.
UNTESTED = "untested"

# A line whose values no reader could use counts as damaged, like one that is not JSON.
Moment = Annotated[float, msgspec.Meta(ge=-(2**35), le=2**35)]
if TYPE_CHECKING:
    MetricValue = Any  # a reader knows the shape from the metric's name
else:
    _Number = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float | None
    MetricValue = _Number | list[_Number] | dict[str, _Number | list[_Number]]


class TaggedRecord(msgspec.Struct, tag_field="is", tag=str.lower, omit_defaults=True, frozen=True, gc=False):
    """A record whose kind is stored in `is`. That is its class's name, so a renamed one needs an explicit `tag=`."""


class Opened(TaggedRecord, frozen=True):
    """A `run` began. From here on the current runs are those of `definition`, and this is a new snapshot."""

    time: Moment
    definition: str
    version: str
    host: str
    # The arguments that would run the same definition again.
    command: list[str] = []
    git_commit: str | None = None
    git_dirty: bool | None = None
    # The digests of the files that commands name.
    mentioned: dict[str, str] = {}
    # How many lines of the journal are known to be damaged, and need not be reported again.
    damaged: int = 0
    # The figure whose interval adaptive repeats narrowed. Points that stopped by the mean get no more runs for it.
    precision_of: str = "mean"
    # The name of the file that has the state of all that the commands use.
    survey: str | None = None
    # The current folder, which the paths in `command` start from.
    folder: str | None = None


class Proposed(TaggedRecord, frozen=True):
    """A point was added to the current definition's plan, or made a finalist. Written before its runs are ordered."""

    point: NewPoint


class Replanned(TaggedRecord, frozen=True):
    """These replace all the points that have been added to the current definition's plan."""

    points: list[NewPoint]


class Searched(TaggedRecord, frozen=True):
    """How far the searches of the task with this name have come."""

    task: str
    # The time that they have spent on trying points, over all snapshots.
    spent_s: Annotated[float, msgspec.Meta(ge=0, le=2**35)] = 0.0
    # Whether they have all ended, and their finalists have been measured.
    is_over: bool = False


class Resurveyed(TaggedRecord, frozen=True):
    """The last snapshot's survey is replaced by one that also has the programs which its runs have built."""

    survey: str


class Named(TaggedRecord, frozen=True):
    """A tag was set on the results as they stand here."""

    tag: str


class Unnamed(TaggedRecord, frozen=True):
    """A tag was forgotten."""

    tag: str


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    """How to reach a host: all that is needed to adopt or cancel its work without the campaign file."""

    provider: str
    # For a scheduler, its front end.
    host: str
    python: str | None = None
    root: str | None = None
    login: str | None = None
    options: tuple[str, ...] = ()
    folder: str | None = None
    cluster: str | None = None
    namespace: str | None = None
    flags: tuple[str, ...] = ()
    job: str | None = None
    image: str | None = None
    packed: bool = False
    keep: bool = False
    lost_after_s: float = 0.0
    # For a scheduler, a digest of what the site's jobs ask for.
    terms: str | None = None
    # The lease through which a host inside a job is reached: one that was deployed, or made on demand.
    within: str | None = None
    # Those of the provider's stored keys that have no field here, as JSON. It is text, so that a target has a hash.
    settings: str | None = None

    @property
    def in_place(self) -> bool:
        """Whether the work is done in the results folder itself."""
        return not self.login and not self.root


class Leased(TaggedRecord, frozen=True):
    """A host or a scheduler's front end was obtained. Written before the agent is started."""

    lease: str
    site: str
    target: Target
    facts: dict[str, Any]
    time: Moment = 0.0
    # The agent's folder on the host. None if it works in the results folder itself.
    root: str | None = None
    protocol: int = 0  # the version that its agents speak. See `agent.protocol.version`


class Standby(msgspec.Struct, frozen=True):
    """What jobs that were queued ahead are for. See `providers.jobs.standby`."""

    depth: int
    spare: bool
    # The names of the submissions that they wait for.
    after: list[str]


class Submitted(TaggedRecord, frozen=True):
    """Written before `count` jobs of this name are asked of a scheduler, whether or not that then goes through."""

    lease: str
    name: str
    lane: str
    count: int
    throttle: int
    command: list[str]
    time: Moment
    standby: Standby | None = None


class Delegated(TaggedRecord, frozen=True):
    """A lease's jobs may start these runs by themselves, from standing orders of this version or a later one.

    That holds until a run has a result or is reset. Such an attempt is `ordered` only once a controller accepts it.
    """

    lease: str
    version: int
    ids: list[str]


class HandedOver(TaggedRecord, frozen=True):
    """`run --submit` has left the campaign to its jobs."""

    time: Moment


# `ended`: the scheduler may yet correct its figures. `settled`: it is asked no more.
ChargeState = Literal["waiting", "running", "ended", "settled"]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=2**62)]


class JobCharge(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a job was given, and for how long. None is for what is not known."""

    job: str
    state: ChargeState = "waiting"
    # Of all its starts together.
    elapsed_s: _Amount | None = 0.0
    # Over all its hosts. A job that ended without starting has 0 nodes.
    nodes: _Amount = 1
    cores: _Amount | None = None
    gpus: _Amount | None = None
    walltime_s: _Amount | None = None
    # The fields that come from what we saw or asked for, and not from the scheduler.
    estimated: tuple[str, ...] = ()


class Charged(TaggedRecord, frozen=True):
    """These replace the earlier charges of the same jobs. The lease's other jobs that ran have run until `time`."""

    lease: str
    # In a pool, the member.
    site: str
    time: Moment
    jobs: list[JobCharge] = []


class Met(TaggedRecord, frozen=True):
    """A host on which a batch job has started."""

    host: str
    facts: dict[str, Any]


class Released(TaggedRecord, frozen=True):
    """A lease was given back."""

    lease: str


class Attempt(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One try at a run."""

    id: str
    # Counts the run's attempts over the folder's whole life.
    n: int
    dir: str
    # In rank order.
    leases: tuple[str, ...]


class Ordered(TaggedRecord, frozen=True):
    """Written before the orders are sent."""

    attempts: list[Attempt]


class Began(TaggedRecord, frozen=True):
    """An attempt started. Left out if its end is reported at the same time."""

    id: str
    time: Moment
    # On a scheduler, the hosts and the job that took it.
    hosts: tuple[str, ...] = ()
    job: str | None = None


class Withdrawn(TaggedRecord, frozen=True):
    """These runs' ordered attempts never began."""

    ids: list[str]


class Ended(TaggedRecord, frozen=True):
    """An attempt's outcome. A second record for the same attempt is a new verdict on it."""

    id: str
    # 0 for a skipped run.
    n: int
    status: Status
    cause: str | None = None
    message: str | None = None
    exit_code: int | None = None
    # Whether another attempt is due.
    again: bool = False
    hosts: tuple[str, ...] = ()
    dir: str | None = None
    started: Moment | None = None
    ended: Moment | None = None
    metrics: dict[str, MetricValue] = {}
    # The metrics that are only bounds.
    bounds: tuple[str, ...] = ()
    command: str | list[str] | None = None
    env: dict[str, str] = {}
    # What the agent saw, before `rules` were applied to the output.
    fault: str | None = None
    detail: str | None = None
    rules: str | None = None
    image: str | None = None
    job: str | None = None
    # Reasons to doubt the figures. Each begins with its kind and a colon.
    warnings: tuple[str, ...] = ()
    # With the cause UNTESTED: each host that is known to be at fault, and why.
    untested: dict[str, str] = {}
    # What went wrong beside the command, such as why a monitor gave no readings.
    faults: tuple[str, ...] = ()
    # The digest of the image in which its service ran.
    service_image: str | None = None


class Late(TaggedRecord, frozen=True):
    """What a host reported of an attempt that had been given up for lost. It is kept, but counts for nothing."""

    id: str
    n: int
    lease: str
    fault: str | None
    metrics: dict[str, MetricValue]
    dir: str | None


class Losses(TaggedRecord, frozen=True):
    """How many lost attempts and warm-ups count against a run so far."""

    id: str
    count: int


class Reset(TaggedRecord, frozen=True):
    """These runs' attempts so far no longer count."""

    ids: list[str]


Record = (
    Opened
    | Proposed
    | Replanned
    | Searched
    | Resurveyed
    | Named
    | Unnamed
    | Leased
    | Submitted
    | Charged
    | Delegated
    | HandedOver
    | Met
    | Released
    | Ordered
    | Began
    | Withdrawn
    | Ended
    | Late
    | Losses
    | Reset
)
