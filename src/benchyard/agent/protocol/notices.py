"""Notices: what a relay sends without being asked. `notice` says which kind it is, and bytes may come with it."""

from __future__ import annotations

from typing import Literal, TypedDict, Union


class EventsNotice(TypedDict):
    """The bytes are whole lines that the log of a lease on one host has gained."""

    notice: Literal["events"]
    lease: str  # its id
    offset: int  # in the log, after these lines


class GoneNotice(TypedDict):
    """A lease's agent has ended, and all its events have been sent."""

    notice: Literal["gone"]
    lease: str  # its id
    gone: str  # the agent's error, or else the last line that it printed
    full: bool  # whether the error was a full disk


class JobLogNotice(TypedDict):
    """The bytes are whole lines that a job runner's log has gained."""

    notice: Literal["job log"]
    lease: str  # its id
    log: str  # the log's name: the order queue's name, a dot and a random word


class PolledNotice(TypedDict):
    """All the job logs of a lease have been read once more."""

    notice: Literal["polled"]
    lease: str  # its id


class FaultNotice(TypedDict):
    """A request that gets no reply has failed, or the job logs could not be read."""

    notice: Literal["fault"]
    lease: str | None  # its id, if that was about one lease
    fault: str  # what went wrong
    kind: str  # "full" for a full disk, "internal" for a bug of ours, or else the name of the error's class


Notice = Union[EventsNotice, GoneNotice, JobLogNotice, PolledNotice, FaultNotice]


class TunnelNotice(TypedDict):
    """The bytes are what a tunnel's program has printed."""

    notice: Literal["tunnel"]
    tunnel: int  # its number
    stream: str  # "stdout" or "stderr"


class HeartbeatNotice(TypedDict):
    """The connection still works."""

    notice: Literal["heartbeat"]


# The connection itself deals with the last two.
AnyNotice = Union[Notice, TunnelNotice, HeartbeatNotice]
