"""What one user's agents on one host tell each other. They may be of different releases."""

from __future__ import annotations

from typing import Any, TypedDict


class HostClaim(TypedDict):
    """What one run holds of the host."""

    takes: list[Any]  # the fields of `rules.capacity.ResourceRequest`
    slots: int  # how many runs at a time its campaign allows on the host
    gpus: list[str]  # the ids of those that it was given
    cores: list[int]  # to which it is pinned
    scope: str  # the run within whose share its campaign lives, or empty. Only claims of one scope compete
    attempt: str | None  # names an attempt on several hosts, because two of those may be one machine


class RegistryEntry(TypedDict):
    """One agent's entry."""

    campaign: str  # its campaign's key
    label: str  # what to call that campaign in a message
    enclosing: list[str]  # the keys of the campaigns whose runs started it, directly or not
    claims: list[HostClaim]  # of its runs
    turn: int  # its place in the line of waiting agents, or 0
    scope: str  # that of the run that waits
