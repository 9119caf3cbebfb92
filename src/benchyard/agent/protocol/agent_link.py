"""How a relay finds a lease's agent, and what the agent says over its socket. The relay sends it `AgentSetup`."""

from __future__ import annotations

from typing import TypedDict, Union, final


class PidFile(TypedDict):
    """Says which process serves a lease."""

    pid: int  # the agent's
    birth: str | None  # when it started, which tells it from a later process with that id
    machine: str  # the host, and its boot
    lease: str  # the lease's folder at that time
    bell: str  # the private folder that holds its socket


@final
class SetupAccepted(TypedDict):
    """The agent has its settings."""

    configured: bool  # always true


@final
class AgentFault(TypedDict):
    """The agent is ending with an error, which it may be unable to write to its log."""

    fault: str  # in words
    full: bool  # whether it is a full disk


LinkReply = Union[SetupAccepted, AgentFault]
