"""What we ask of a batch scheduler, and what its failures mean."""

import abc
import functools
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec

from benchyard.campaign.sites import Site
from benchyard.errors import SiteError, shorten
from benchyard.model.plan import Container
from benchyard.providers.front_end import FrontEnd

DEFAULT_ARRAY_LIMIT = 1000

State = Literal["waiting", "running", "suspended", "ended"]
# `done` and `failed`: the job's script ended by itself. `unknown`: the scheduler does not say, or has forgotten.
Verdict = Literal["done", "failed", "timeout", "oom", "disk", "preempted", "node", "cancelled", "unknown"]
_MISREAD = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, msgspec.MsgspecError)
_FATES = {
    "timeout": "has reached its wall time",
    "oom": "ran out of memory",
    "disk": "used more storage than its limit",
    "preempted": "was preempted",
    "node": "lost a node",
    "cancelled": "was cancelled",
    "failed": "has failed",
}


class SchedulerUnreachableError(SiteError):
    """The scheduler gave no usable answer, which is neither success nor failure: a submission may have gone through."""


class QueueFullError(SiteError):
    """Nothing was submitted, for a reason that will pass, such as a cap on a user's jobs. Fewer may fit now."""


class ArrayLimitError(SiteError):
    """Nothing was submitted, as the array is longer than the site allows."""


class TooBigError(SiteError):
    """Nothing was submitted, as the site has no such hosts: too many nodes, CPUs or GPUs, or too much memory."""


class SubmitRejectedError(SiteError):
    """Nothing was submitted, and trying again will not help: a bad queue, account, option or wall time."""


@dataclass(frozen=True)
class JobRequest:
    """What one job asks for. Zero and None leave it to the site. `ranks`, `cpus`, `gpus` and memory are per node.

    With `most_nodes`, it takes as many nodes as are free, from `nodes` up to that. `options` go last, as they are.
    With 0 `nodes`, it takes `cpus` processors, or as many GPUs as processors, in all and wherever they are free.
    Only a scheduler that starts containers itself gets a `container`.
    """

    nodes: int = 1
    most_nodes: int = 0
    ranks: int = 1
    cpus: int = 0
    gpus: int = 0
    memory_bytes: int = 0
    exclusive: bool = False
    licences: tuple[tuple[str, int], ...] = ()
    queue: str | None = None
    account: str | None = None
    walltime_s: float | None = None
    options: tuple[str, ...] = ()
    container: Container | None = None


@dataclass(frozen=True)
class Submission:
    """`count` jobs, numbered from 1, that all run `script`; at most `throttle` at once, where that is not 0.

    `name` is unique, and has only letters, digits and -. The script exists, is executable, and stays until the jobs
    are over. They start in `folder`, which exists, and is where the scheduler puts what they print.
    """

    name: str
    request: JobRequest
    script: str
    folder: str
    count: int = 1
    throttle: int = 0
    campaign: str = ""
    arguments: tuple[str, ...] = ()


class NodeSize(NamedTuple):
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Pod:
    """The node that it is on, the name by which the job's other pods reach it, and its image's digest."""

    node: str
    address: str
    image: str | None = None


@dataclass(frozen=True)
class Job:
    """One job, or one element of an array. `name` is its submission's.

    `reason` is in the scheduler's own words: why it waits, or why it ended. A job that waits and never can start is
    `hopeless`: for its size, because its container cannot be set up, or for anything else. `left_s` is what remains
    of a running job's wall time. `usage` has those of `wall_s` and `max_rss_bytes` that the scheduler measured. Where
    `hosts` are pods, `pods` says more of each. A job that is `elsewhere` was started by another cluster of a
    federation, and the scheduler will not say when it ends.
    """

    id: str
    name: str
    state: State
    reason: str = ""
    verdict: Verdict = "unknown"
    hopeless: Literal["size", "setup", "request"] | None = None
    hosts: tuple[str, ...] = ()
    left_s: float | None = None
    usage: Mapping[str, float] = field(default_factory=dict)
    pods: tuple[Pod, ...] = ()
    elsewhere: bool = False

    def __str__(self) -> str:
        said = _FATES.get(self.verdict) or ("has ended" if self.state == "ended" else f"is {self.state}")
        return f"job {self.id} {said}" + (f" ({self.reason.rstrip('.')})" if self.reason else "")


@dataclass(frozen=True)
class JobEnvironment:
    """How a job learns about itself. The first three are `sh` words, for use between double quotes.

    `id` gives the same as `Job.id`, for an array's element or a plain job. `hosts` gives the hosts' names, the first
    first, with white space between; repeats are dropped. `cpus` gives the job's CPUs on the first host, or nothing.
    `launcher` starts one program on another host of the job, with stdin and stdout passed through and all of the job's
    resources there; "{host}" stands for the host. It is given only the word `sh`.
    `variables` are set for every run, where the user has not set them.
    `shares` is a word too. It gives each host's name and then how many of the job's processors are there.
    """

    id: str
    hosts: str
    cpus: str
    launcher: tuple[str, ...]
    variables: Mapping[str, str] = field(default_factory=dict)
    shares: str = ""


def _doubting(question: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """A reply that cannot be read, or that gives values of the wrong type, is no answer."""

    @functools.wraps(question)
    async def ask(self: "Scheduler", *arguments: Any, **options: Any) -> Any:
        try:
            answer = await question(self, *arguments, **options)
            msgspec.json.decode(msgspec.json.encode(answer), type=question.__annotations__["return"])
        except _MISREAD as error:
            raise SchedulerUnreachableError(f"its reply cannot be read: {shorten(repr(error), 200)}") from error
        return answer

    return ask


class Scheduler(abc.ABC):
    """No method retries or waits: the caller does. Each makes a number of queries that does not grow with the jobs.

    Errors quote the scheduler's own words. Any method may raise SchedulerUnreachableError, and none guesses instead.
    """

    inside: ClassVar[JobEnvironment]
    # Whether an array can be told how many of its elements may run at once.
    throttles: ClassVar[bool] = True
    # How many times longer the pauses between polls may be, because `peek` sees jobs end.
    patience: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        for name in vars(cls).keys() & {"submit", "poll", "look_up", "peek", "sizes", "array_limit"}:
            setattr(cls, name, _doubting(vars(cls)[name]))

    def __init__(self, site: Site) -> None:
        self.site = site

    @abc.abstractmethod
    def command(self, submission: Submission) -> list[str]:
        """What `submit` runs."""

    @abc.abstractmethod
    async def submit(self, shell: FrontEnd, submission: Submission, secrets: Mapping[str, str]) -> list[str]:
        """The jobs' ids. `secrets` are added to the environment that the scheduler passes on, if it passes any."""

    @abc.abstractmethod
    async def poll(self, shell: FrontEnd, prefix: str) -> list[Job]:
        """The user's jobs whose names begin so: all that are not over, and those ended ones that come for free."""

    @abc.abstractmethod
    async def look_up(self, shell: FrontEnd, ids: Collection[str]) -> list[Job]:
        """These jobs, whatever their names and however long ago they ended. Unknown ones are left out."""

    @abc.abstractmethod
    async def cancel(self, shell: FrontEnd, ids: Collection[str]) -> None:
        """Safe to repeat, and for jobs that are over."""

    @abc.abstractmethod
    def output(self, folder: str, job: str) -> str:
        """The file with what a job printed."""

    @abc.abstractmethod
    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        """The words before `sh` that start it inside a running job, with stdin and stdout passed through.

        They are run where the scheduler's commands are, which has this `environment`.
        """

    @abc.abstractmethod
    def current(self, environment: Mapping[str, str]) -> str | None:
        """The id of the job that has this environment."""

    def _refuse(self, request: JobRequest, pattern: str) -> None:
        for word in (word for word in request.options if re.fullmatch(pattern, word, re.DOTALL)):
            raise SubmitRejectedError(
                f"benchyard names, numbers and watches its jobs itself. Remove {word} from `options`"
            )

    def document(self, submission: Submission) -> str | None:
        """What the scheduler is given in place of a script."""
        return None

    async def label(self, shell: FrontEnd, job: Job, attempt: str) -> None:  # noqa: B027
        """Show users which attempt a job has been given, where the scheduler has a place for that."""

    def avoid(self, job: Job, node: str, reason: str) -> None:  # noqa: B027
        """Keep new jobs like this one off a node for a while, where we can choose that."""

    async def examine(self, shell: FrontEnd) -> list[str]:
        """Raise SubmitRejectedError if our jobs would be refused, as for a missing permission. Returns warnings."""
        return []

    async def array_limit(self, shell: FrontEnd) -> int:
        """The most elements that an array may have."""
        return DEFAULT_ARRAY_LIMIT

    def is_given_walltime(self, options: Sequence[str], environment: Mapping[str, str]) -> bool:
        """Whether the user sets the wall time in the scheduler's own way."""
        return False

    async def longest_walltime_s(self, shell: FrontEnd, request: JobRequest) -> float | None:
        """The limit of the request's queue, where the scheduler says so. Other limits may be lower."""
        return None

    async def walltime_limits_s(self, shell: FrontEnd, refusal: str) -> list[float]:
        """The limits that may be why a wall time was refused in these words."""
        return []

    async def allows_no_job(self, shell: FrontEnd, refusal: str) -> bool:
        """Whether the words of a QueueFullError are about the user's own jobs, although the user has none."""
        return False

    async def sizes(self, shell: FrontEnd, request: JobRequest) -> dict[str, NodeSize]:
        """The working hosts that such a job may get. Empty where the scheduler does not say."""
        return {}

    async def peek(self, shell: FrontEnd, folder: str, jobs: Collection[Job]) -> list[Job]:
        """Those of these jobs that files alone show to have ended. It asks the scheduler nothing."""
        return []

    async def deploy(self, shell: FrontEnd, job: Job) -> list[str]:
        """Make a running job's hosts fit to be entered, as by `Site.deploy`, and return those that are."""
        raise SubmitRejectedError(f"{self.site.provider} cannot deploy an image.")


def not_started(why: Job | str, limit_s: float) -> str:
    return f"no job has started within {limit_s:g} s: {why}. Try again later, or raise the site's `start_within`."
