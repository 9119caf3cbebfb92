"""What only some schedulers can do. A scheduler has an ability by inheriting it, and callers ask with `isinstance`."""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import ClassVar, TypeVar, cast

from benchyard.model.host_states import HostState
from benchyard.providers.base import DEFAULT_ARRAY_LIMIT, Job, JobRequest, NodeSize, Scheduler, SubmitRejectedError
from benchyard.providers.directives.syntax import ScriptSyntax
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.settings import CURRENT_JOB


class Arrays(abc.ABC):
    """Submits many jobs at once. Without it, every submission has a `count` of 1."""

    async def array_limit(self, front: FrontEnd) -> int:
        """The most elements that an array may have."""
        return DEFAULT_ARRAY_LIMIT

    @abc.abstractmethod
    def can_throttle(self) -> bool:
        """Whether an array can be told how many of its elements may run at once."""


class Dependencies:
    """Holds a submission's jobs back until all those in its `after` have ended. Work with no controller needs it.

    How they ended must not matter, nor whether they ever started. A scheduler may wait for the whole array of an
    element that is named, and may refuse a submission that names a job which is over.
    """

    def can_wait_for_jobs(self) -> bool:
        """False where the site's keys rule it out."""
        return True


class Enterable(abc.ABC):
    """Starts a shell in a running job, from the front end. `reserve` needs it, and so do secrets that jobs lack."""

    @abc.abstractmethod
    def enter(self, job: Job, host: str, environment: Mapping[str, str]) -> Sequence[str]:
        """The words before `sh` that start it on a host of the job, with stdin and stdout passed through.

        They are run on the front end, which has this `environment`.
        """


class Attachable(Enterable):
    """Works in a job that the user holds already. The keys `job` and `keep` need it."""

    @abc.abstractmethod
    def current_job(self, environment: Mapping[str, str]) -> str | None:
        """The id of the job that has this environment."""


class Inventory(abc.ABC):
    """Says how large the cluster is."""

    @abc.abstractmethod
    async def sizes(self, front: FrontEnd, request: JobRequest) -> dict[str, NodeSize]:
        """The working hosts that such a job may get."""


class NamedHosts(abc.ABC):
    """Gives a job exactly the `hosts` of its request, and says which hosts there are. Pinned runs need it."""

    @abc.abstractmethod
    async def host_states(self, front: FrontEnd, request: JobRequest) -> dict[str, HostState]:
        """All hosts that the request's queue and options allow, also those that are down, by the names that jobs use.

        Raise SubmitRejectedError if the user may not list them.
        """


class WalltimeLimits(abc.ABC):
    """Helps to fit a wall time that was derived from `timeout` to the queue. Without it, common limits are tried."""

    @abc.abstractmethod
    async def walltime_limits_s(self, front: FrontEnd, refusal: str) -> list[float]:
        """The limits that may be why a wall time was refused in these words."""

    async def longest_walltime_s(self, front: FrontEnd, request: JobRequest) -> float | None:
        """The limit of the request's queue, where that can be known beforehand. Other limits may be lower."""
        return None

    def is_given_walltime(self, options: Sequence[str], environment: Mapping[str, str]) -> bool:
        """Whether the user sets the wall time in the scheduler's own way."""
        return False


class SubmitLimits(abc.ABC):
    """Tells a queue that is full for now from one that will never take a job of this user."""

    @abc.abstractmethod
    async def allows_no_job(self, front: FrontEnd, refusal: str) -> bool:
        """Whether the words of a QueueFullError are about the user's own jobs, although the user has none."""


class EndReports(abc.ABC):
    """Leaves a report in a file when a job ends. Reading those is cheap, so it is done more often than a poll."""

    @abc.abstractmethod
    async def read_ends(self, front: FrontEnd, folder: str, jobs: Collection[Job]) -> list[Job]:
        """Those of these jobs that files alone show to have ended. It asks the scheduler nothing."""

    def poll_pause_factor(self) -> int:
        """How many times longer the pauses between polls may be, now that ends are seen without them."""
        return 4


class Accounting(abc.ABC):
    """Needs a query of its own to say what jobs were given. Without it, `Job.allocation` is taken from polls."""

    @abc.abstractmethod
    async def allocations(self, front: FrontEnd, ids: Collection[str]) -> list[Job]:
        """These jobs with their `allocation`. Unknown ones are left out.

        A job that was requeued is listed once for each start, the earliest first.
        """


class ReadsScripts:
    """Has directives, such as `#SBATCH`, by which users' own batch scripts ask for resources."""

    script_syntax: ClassVar[ScriptSyntax]


class SelfCheck(abc.ABC):
    """Finds out, for `benchyard check`, whether our jobs would be accepted."""

    @abc.abstractmethod
    async def examine(self, front: FrontEnd) -> list[str]:
        """Raise SubmitRejectedError if our jobs would be refused, as for a missing permission. Returns warnings."""


class PreparesHosts(abc.ABC):
    """Has work to do on a running job's hosts before they can be entered, such as installing a system."""

    @abc.abstractmethod
    async def prepare(self, front: FrontEnd, job: Job) -> list[str]:
        """Make the job's hosts fit to be entered, and return those that are. Safe to repeat."""


class MakesHosts(Enterable, PreparesHosts):
    """Makes hosts on demand. Its jobs run no script, and only wait to be entered. It has OnDemandSettings."""

    @abc.abstractmethod
    async def label(self, front: FrontEnd, job: Job, attempt: str) -> None:
        """Show users which attempt a job has been given."""

    @abc.abstractmethod
    def avoid(self, job: Job, node: str, reason: str) -> None:
        """Keep new jobs like this one off a node for a while."""


# The keys of a site that are refused where its scheduler lacks the ability.
NEEDED_FOR_KEY: dict[str, type] = {
    "array_limit": Arrays,
    "job": Attachable,
    "keep": Attachable,
    "spare_rounds": Dependencies,
}


A = TypeVar("A")


def require(scheduler: Scheduler, ability: Callable[..., A]) -> A:
    """The scheduler as that ability, for work that cannot be done without it."""
    # The annotation is not `type[A]`, for which mypy would refuse an abstract class.
    assert isinstance(ability, type)
    if not isinstance(scheduler, ability):
        problem = f"the provider {scheduler.site.provider} lacks the ability {ability.__name__}"
        raise SubmitRejectedError(f"{problem}, which this needs")
    return cast(A, scheduler)


def can_throttle(scheduler: Scheduler) -> bool:
    return isinstance(scheduler, Arrays) and scheduler.can_throttle()


def can_wait_for_jobs(scheduler: Scheduler) -> bool:
    return isinstance(scheduler, Dependencies) and scheduler.can_wait_for_jobs()


def named_job_id(scheduler: Scheduler, front: FrontEnd) -> str | None:
    """The id of the site's `job`. None if it has none, or if that is the current job and we do not run in one."""
    if scheduler.settings.job == CURRENT_JOB:
        return require(scheduler, Attachable).current_job(front.environment)
    return scheduler.settings.job
