"""What we ask of a scheduler, and what its failures mean. What only some schedulers can do is in `abilities`."""

import abc
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Generic, Literal, NamedTuple, TypeVar

from benchyard.errors import SiteError
from benchyard.model.plan import Container
from benchyard.model.site import Site
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.settings import SchedulerSettings

# The longest array, where the scheduler does not say. It is the default of Slurm and of LSF.
DEFAULT_ARRAY_LIMIT = 1000

State = Literal["waiting", "running", "suspended", "ended"]
# `done` and `failed`: the job's script ended by itself. `unknown`: the scheduler does not say, or has forgotten.
Verdict = Literal["done", "failed", "timeout", "oom", "disk", "preempted", "node", "cancelled", "unknown"]
# Why a job can never start: for its size, because its container cannot be set up, or for anything else.
Hopeless = Literal["size", "setup", "request"]
_VERDICT_WORDS = {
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
    """What one job asks for. Zero and None leave it to the site."""

    # With 0, it takes `cpus` processors, or as many GPUs as processors, in all and wherever they are free.
    nodes: int = 1
    # If set, it takes as many nodes as are free, from `nodes` up to this.
    most_nodes: int = 0
    # These four are per node.
    ranks: int = 1
    cpus: int = 0
    gpus: int = 0
    memory_bytes: int = 0
    exclusive: bool = False
    licences: tuple[tuple[str, int], ...] = ()  # each a name and a count
    queue: str | None = None
    account: str | None = None
    walltime_s: float | None = None
    options: tuple[str, ...] = ()  # the user's own, which go last and as they are
    container: Container | None = None  # only for a scheduler that makes hosts
    hosts: tuple[str, ...] = ()  # if set, it takes exactly these `nodes` hosts. Only with the ability `NamedHosts`


@dataclass(frozen=True)
class Submission:
    """Jobs that are alike, and are submitted together."""

    name: str  # unique, and of letters, digits and - alone
    request: JobRequest
    script: str  # the path of what each job runs; it exists, is executable, and stays until the jobs are over
    folder: str  # where the jobs start, and where the scheduler puts what they print; it exists
    count: int = 1  # they are numbered from 1; it is more than 1 only with the ability `Arrays`
    throttle: int = 0  # the most that may run at once, or 0 for no limit
    campaign: str = ""
    arguments: tuple[str, ...] = ()  # for the script
    after: tuple[str, ...] = ()  # the ids of jobs that must all have ended first. Only with the ability `Dependencies`
    # To add to the environment that the scheduler passes on, if it passes any. Never for a command line or a file.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)


class NodeSize(NamedTuple):
    """What one host has."""

    cpus: int
    gpus: int


@dataclass(frozen=True)
class MadeHost:
    """A host that was made on demand."""

    node: str  # the machine that it is on
    address: str  # by which the job's other hosts reach it
    image: str | None = None  # its image's digest


@dataclass(frozen=True)
class Allocation:
    """What the scheduler has given a job, over all its hosts. None is for what it does not say."""

    elapsed_s: float | None = None  # from the job's last start until now, or until its end
    nodes: int | None = None
    cores: int | None = None
    gpus: int | None = None


@dataclass(frozen=True)
class Job:
    """One job, or one element of an array, as the scheduler sees it."""

    id: str
    name: str  # its submission's
    state: State
    reason: str = ""  # in the scheduler's own words: why it waits, or why it ended
    verdict: Verdict = "unknown"
    hopeless: Hopeless | None = None  # for a job that waits, and never can start
    hosts: tuple[str, ...] = ()
    left_s: float | None = None  # what remains of a running job's wall time
    # Those of `wall_s` and `max_rss_bytes` that the scheduler measured.
    usage: Mapping[str, float] = field(default_factory=dict)
    made_hosts: tuple[MadeHost, ...] = ()  # more about each of `hosts`, where they were made on demand
    # Whether another cluster of a federation has started it. The scheduler will then not say when it ends.
    elsewhere: bool = False
    # Whether a job that waits is being handed to its hosts. Its script may run before the scheduler says so.
    is_starting: bool = field(default=False, compare=False)
    # For the job's cost. What it lacks is taken from `usage` and `hosts`, or else is estimated.
    allocation: Allocation = field(default=Allocation(), compare=False)

    def __str__(self) -> str:
        if self.verdict in _VERDICT_WORDS:
            text = f"job {self.id} {_VERDICT_WORDS[self.verdict]}"
        elif self.state == "ended":
            text = f"job {self.id} has ended"
        else:
            text = f"job {self.id} is {self.state}"
        if self.reason:
            text += f" ({self.reason.rstrip('.')})"
        return text


@dataclass(frozen=True)
class PartVariable:
    """A variable that describes a job, and its value for a run that has only a part of that job.

    `value` is text in which these stand for the run's part, each written like `{part.hosts}`:

    - `hosts`, with commas between, and `host_count`; `ranks`, and the most `ranks_per_host`;
    - `gpus`, and `gpus_after_first_host`, by `JobEnvironment.gpu_count_variable`;
    - `old_value`, which is the variable's own;
    - `host_file`: the source names a file whose lines begin with a host, and this is a copy with only the run's;
    - `host_file_with_ranks`: that copy, with each host's ranks as the second word of its line;
    - `slots`, `hosts_and_slots` ("a 2 b 1") and `host_for_each_slot` ("a a b"): the source is like "a 2 b 1", or it
      names a file whose lines each have a host, and its slots if those are more than one;
    - `counts`: the source has a number for each of the job's hosts, as in "4,4,1" or "4(x2),1", and this has the run's;
    - `wrapped_path`: PATH, with the program of `wraps` kept off the job's other hosts.
    """

    name: str
    value: str
    # The variable that the value is made from, if not itself. Nothing is changed where the job lacks it.
    source: str = ""
    # Which runs get it: those with fewer hosts than the job, with more than one, or that may share a host with others.
    # `other_shape` is any run but one that has the whole job to itself and names no `ranks`. A later rule stands.
    when: Literal["always", "fewer_hosts", "several_hosts", "shared_hosts", "other_shape"] = "fewer_hosts"
    # A program, and the start of its option that takes the hosts to avoid, such as "--exclude=".
    wraps: tuple[str, str] | None = None


@dataclass(frozen=True)
class JobEnvironment:
    """How a job's script learns about its job. Each text is a word of `sh`, for use between double quotes."""

    # Gives the same as `Job.id`, for an array's element or a plain job.
    id: str
    # Gives the hosts' names, the script's own first, with white space between. Repeats are dropped.
    hosts: str
    # Gives the job's CPUs on the first host, or nothing.
    cpus: str
    # Starts one program on another host of the job, with stdin and stdout passed through and all of the job's
    # resources there. "{host}" stands for the host. It is given only the word `sh`.
    launcher: tuple[str, ...]
    # Set for every run, where the user has not set them.
    variables: Mapping[str, str] = field(default_factory=dict)
    # Gives each host's name and then how many of the job's processors are there.
    shares: str = ""
    # Whether a job gets the submit command's environment. Otherwise a controller must bring it the secrets.
    is_inherited: bool = True
    # Without these, a run in a packed job or a reservation would take the whole job for its own.
    part_variables: Sequence[PartVariable] = ()
    # The name of a variable that has the number of GPUs which the job was given on a host.
    gpu_count_variable: str = ""
    # Parts of the command lines of processes that `mpirun` starts and does not wait for. They earn a run no warning,
    # and get time to end by themselves when it is stopped: a scheduler may answer a signal by killing the whole job.
    mpi_helpers: Sequence[str] = ()


if TYPE_CHECKING:
    import typing_extensions

    # With the default, which Python itself has only from 3.13, a bare `Scheduler` is any scheduler.
    S_co = typing_extensions.TypeVar("S_co", bound=SchedulerSettings, covariant=True, default=SchedulerSettings)
else:
    S_co = TypeVar("S_co")


class Scheduler(abc.ABC, Generic[S_co]):
    """Submits, polls and cancels the jobs of one site. `front` runs commands where the scheduler's own are.

    No method retries or waits: the caller does. Each makes a number of queries that does not grow with the jobs.
    Errors quote the scheduler's own words. Any method may raise SchedulerUnreachableError, and none guesses instead.
    """

    # The keys of its sites.
    settings_type: ClassVar[type[SchedulerSettings]] = SchedulerSettings

    def __init__(self, site: Site[S_co]) -> None:
        self.site = site
        self.settings = site.settings

    @abc.abstractmethod
    async def submit(self, front: FrontEnd, submission: Submission) -> list[str]:
        """Queue the jobs, and return their ids. After SchedulerUnreachableError they may still have gone through."""

    @abc.abstractmethod
    async def poll(self, front: FrontEnd, prefix: str | None, known: Collection[str] = ()) -> list[Job]:
        """The user's jobs whose names begin with `prefix`: all that are not over, and ended ones that come for free.

        Those of the `known` ids that are not among them are added, whatever their names and however long ago they
        ended. Ids that the scheduler does not know are left out. With a `prefix` of None, only `known` are asked for.
        """

    @abc.abstractmethod
    async def cancel(self, front: FrontEnd, ids: Collection[str]) -> None:
        """Safe to repeat, and for jobs that are over."""


class BatchScheduler(Scheduler[S_co]):
    """A scheduler whose jobs run a script, from a folder that they share with the front end."""

    job_environment: ClassVar[JobEnvironment]

    def output_file(self, folder: str, job_id: str) -> str:
        """The file with what a job printed. `folder` is that of its submission."""
        return f"{folder}/{job_id}.out"


def refuse_options(request: JobRequest, pattern: str) -> None:
    """Raise SubmitRejectedError for an option of the user's that matches, since it would hide the jobs from us."""
    for word in request.options:
        if re.fullmatch(pattern, word, re.DOTALL):
            problem = "benchyard names, numbers and watches its jobs itself"
            raise SubmitRejectedError(f"{problem}. Remove {word} from `options`")


def refuse_own_dependency(request: JobRequest, pattern: str) -> None:
    """For a submission with `after`. Raise SubmitRejectedError for an option of the user's that would replace that."""
    for word in request.options:
        if re.fullmatch(pattern, word, re.DOTALL):
            raise SubmitRejectedError(f"with {word} in `options`, a job cannot wait for benchyard's other jobs")


def refuse_own_hosts(request: JobRequest, pattern: str) -> None:
    """Raise SubmitRejectedError for an option of the user's that would replace the request's `hosts`."""
    for word in request.options:
        if request.hosts and re.fullmatch(pattern, word, re.DOTALL):
            raise SubmitRejectedError(f"with {word} in `options`, a job cannot be pinned to hosts. Remove it")


def not_started(why: Job | str, limit_s: float) -> str:
    """The message for a site whose `start_within` has passed."""
    return f"no job has started within {limit_s:g} s: {why}. Try again later, or raise the site's `start_within`."
