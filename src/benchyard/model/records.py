"""The records of the journal. Times are seconds since 1970. A field may be added, but never changed or removed."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

Status = Literal["pending", "running", "passed", "failed", "skipped", "cancelled"]
STATUSES: tuple[Status, ...] = ("pending", "running", "passed", "failed", "skipped", "cancelled")

# A line whose values no reader could use counts as damaged, like one that is not JSON.
Moment = Annotated[float, msgspec.Meta(ge=-(2**35), le=2**35)]
if TYPE_CHECKING:
    Metric = Any  # a reader knows the shape from the metric's name
else:
    _Number = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float | None
    Metric = _Number | list[_Number] | dict[str, _Number | list[_Number]]


class Tagged(msgspec.Struct, tag_field="is", tag=str.lower, omit_defaults=True, frozen=True, gc=False):
    pass


class Opened(Tagged, frozen=True):
    """A `run` began. From here on the current runs are those of `definition`, and this is a new snapshot.

    `command` would run the same definition again. `mentioned` has digests of the files that commands name, and
    `survey` names the file that has the state of all that they use.
    """

    time: Moment
    definition: str
    version: str
    host: str
    command: list[str] = []
    git_commit: str | None = None
    git_dirty: bool | None = None
    mentioned: dict[str, str] = {}
    damaged: int = 0
    # The figure whose interval adaptive repeats narrowed. Points that stopped by the mean get no more runs for it.
    precision_of: str = "mean"
    survey: str | None = None


class Resurveyed(Tagged, frozen=True):
    """The last snapshot's survey is replaced by one that also has the programs which its runs have built."""

    survey: str


class Named(Tagged, frozen=True):
    """The results as they stand here bear a tag."""

    tag: str


class Unnamed(Tagged, frozen=True):
    tag: str


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    """How to reach a host: all that is needed to adopt or cancel its work without the campaign file.

    For a scheduler, the host is its front end, and `terms` is a digest of what the site's jobs ask for. A host
    on which an `image` was deployed, or a pod, is reached through the lease that it is `within`.
    """

    provider: str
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
    terms: str | None = None
    within: str | None = None

    @property
    def in_place(self) -> bool:
        """Whether the work is done in the results folder itself."""
        return not self.login and not self.root


class Leased(Tagged, frozen=True):
    """Written before the agent is started. `root` is its folder on the host, unless it works in this one."""

    lease: str
    site: str
    target: Target
    facts: dict[str, Any]
    time: Moment = 0.0
    root: str | None = None
    protocol: int = 0  # the version that its agents speak. See `agent.protocol.version`


class Submitted(Tagged, frozen=True):
    """Written before `count` jobs of this name are asked of a scheduler, whether or not that then goes through."""

    lease: str
    name: str
    lane: str
    count: int
    throttle: int
    command: list[str]
    time: Moment


class Met(Tagged, frozen=True):
    """A host on which a batch job has started."""

    host: str
    facts: dict[str, Any]


class Released(Tagged, frozen=True):
    lease: str


class Attempt(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One attempt. `n` counts a run's attempts over the folder's whole life; `leases` are in rank order."""

    id: str
    n: int
    dir: str
    leases: tuple[str, ...]


class Ordered(Tagged, frozen=True):
    """Written before the orders are sent."""

    attempts: list[Attempt]


class Began(Tagged, frozen=True):
    """Left out for an attempt whose end is heard of at the same time. `hosts` and `job` are a scheduler's."""

    id: str
    time: Moment
    hosts: tuple[str, ...] = ()
    job: str | None = None


class Withdrawn(Tagged, frozen=True):
    """These runs' ordered attempts never began."""

    ids: list[str]


class Ended(Tagged, frozen=True):
    """An attempt's outcome. With `again`, the run is not over. A skipped run has `n` 0.

    `fault` and `detail` are what the agent saw, before `rules` were applied to the output. A second record for the
    same attempt is a new verdict on it. `bounds` names the metrics that are only bounds. Each of `warnings` is a
    reason to doubt the figures, and begins with its kind and a colon.
    """

    id: str
    n: int
    status: Status
    cause: str | None = None
    message: str | None = None
    exit_code: int | None = None
    again: bool = False
    hosts: tuple[str, ...] = ()
    dir: str | None = None
    started: Moment | None = None
    ended: Moment | None = None
    metrics: dict[str, Metric] = {}
    bounds: tuple[str, ...] = ()
    command: str | list[str] | None = None
    env: dict[str, str] = {}
    fault: str | None = None
    detail: str | None = None
    rules: str | None = None
    image: str | None = None
    job: str | None = None
    warnings: tuple[str, ...] = ()


class Late(Tagged, frozen=True):
    """What a host reported of an attempt that had been given up for lost. It is kept, but counts for nothing."""

    id: str
    n: int
    lease: str
    fault: str | None
    metrics: dict[str, Metric]
    dir: str | None


class Losses(Tagged, frozen=True):
    """How many lost attempts and warm-ups count against a run so far."""

    id: str
    count: int


class Reset(Tagged, frozen=True):
    """These runs' attempts so far no longer count."""

    ids: list[str]


Record = (
    Opened
    | Resurveyed
    | Named
    | Unnamed
    | Leased
    | Submitted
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
