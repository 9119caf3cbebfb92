"""Standing orders: what a batch lease's jobs may start by themselves, so that a campaign goes on with no controller.

The controller writes them into one file of the lease's folder. Jobs note in the folder `attempts` which attempts have
begun and how they ended, and `rules.standing` works out from both what is due. A job's verdict only guides other jobs.
The controller judges each attempt again, and accepts one that a job started only if it would have ordered the same.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypedDict

from .orders import QueuedOrder

if TYPE_CHECKING:
    from typing import NotRequired

# `failed` uses up a retry and `lost` does not. After `final` no attempt follows, and after `unknown` the controller
# must decide.
JobVerdict = Literal["passed", "failed", "lost", "final", "unknown"]


class NeededRun(TypedDict):
    """One run of a need. It has either passed already, or has a standing order itself."""

    id: str
    n: NotRequired[int]  # the attempt that passed
    dir: NotRequired[str]  # its folder


class StandingNeed(TypedDict):
    """The runs of one task that other runs wait for. Those that are known not to pass are left out."""

    task: str  # its name
    any: bool  # whether one passed run is enough
    runs: list[NeededRun]


class StandingOrder(TypedDict):
    """How to make the attempts that one run may still need."""

    queue: str  # the order queue whose jobs fit it
    order: QueuedOrder  # for its next attempt, or the one under way. It lacks `needs`
    is_queued: bool  # whether that attempt is in the order queue, and is to be taken from there
    first: int  # the number of its first attempt that counts
    retries: int  # how many are left
    losses: int  # how many more attempts it may lose
    needs: list[int]  # positions in the file's `needs`
    # For a run that reads `run.attempt`: the keys that differ in each later attempt. No further ones are made.
    later: NotRequired[list[dict[str, Any]]]


class StandingOrders(TypedDict):
    """The file. A run comes after those that it needs."""

    version: int  # comes back in the `began` event of each attempt that is made from it
    unattended: bool  # whether the controller has left on purpose, so that no job should wait for its orders
    in_steps: NotRequired[bool]  # no run starts while one with a shorter chain of needs has yet to end
    needs: list[StandingNeed]
    runs: list[StandingOrder]


class StandbyTerms(TypedDict):
    """The file of a job that was queued ahead, to start when other jobs have ended."""

    depth: int  # it starts no run that has a longer chain of needs before it
    spare: bool  # it is for work that may never come, and takes as many attempts as it has time for
    # The ids of the jobs that it has waited for itself. Earlier ones may still run, if one between was cancelled.
    ended_jobs: list[str]
