"""What the placer can decide for a run that waits."""

from msgspec import Struct

from benchyard.control.placement.hosts import JoinedHost
from benchyard.control.runs import Run


class Placed(Struct, gc=False):
    """The run is to be ordered on these hosts, which are in rank order."""

    run: Run
    hosts: list[JoinedHost]


class Unplaceable(Struct, gc=False):
    """The run's site can never hold it."""

    run: Run
    reason: str
    # Whether its container cannot start. Otherwise the run is too big.
    is_setup_fault: bool


class Untested(Struct, gc=False):
    """The hosts that the run is pinned to cannot make it."""

    run: Run
    message: str
    # The reason for each host that is known to be at fault.
    problems: dict[str, str]

    @classmethod
    def for_problems(cls, run: Run, problems: dict[str, str]) -> "Untested":
        return cls(run, "; ".join(f"{host}: {problem}" for host, problem in problems.items()), problems)

    @classmethod
    def for_refusal(cls, run: Run, hosts: tuple[str, ...], reason: str) -> "Untested":
        """A scheduler that refuses a job on several hosts does not say which of them it minds."""
        if len(hosts) == 1:
            return cls.for_problems(run, {hosts[0]: reason})
        return cls(run, f"its hosts cannot be had: {reason}", {})


class Dequeued(Struct, gc=False):
    """There is nothing to do yet: the run has moved to another queue, or is a warm-up that is not wanted."""


Decision = Placed | Unplaceable | Untested | Dequeued
