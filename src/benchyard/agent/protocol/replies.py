"""The results of those `requests` that give more than a plain value."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from typing import NotRequired


class Area(TypedDict):
    """The user's own folder under a site's root."""

    area: str  # its path
    free_bytes: NotRequired[int]  # on its disk


class QueueEntry(TypedDict):
    """An order in a batch lease's folder that has not been revoked."""

    queue: str  # the name of its order queue
    claim: str  # as in the order
    owner: str | None  # the name of the log of the job that has taken it


class QueueState(TypedDict):
    """What a batch lease's folder held when it was opened."""

    stopped: bool  # whether its jobs have been told to stop
    orders: list[QueueEntry]  # of all its queues


class Login(TypedDict):
    """Who the relay is on a front end."""

    user: str  # the account's name
    environment: dict[str, str]  # from which commands start


class FinishedCommand(TypedDict):
    """A command on a front end that has ended."""

    code: int | None  # its exit code, or None if it was ended at its time limit
    stdout: str
    stderr: str


class CommandOutput(TypedDict):
    """What a command of `exec` or `reserve` has printed since it was last read."""

    stdout: str  # in base64
    stderr: str  # in base64
    exit_code: NotRequired[int]  # in the last reply: as a shell would give it
    timed_out: NotRequired[bool]  # in the last reply: whether it was ended at its time limit
