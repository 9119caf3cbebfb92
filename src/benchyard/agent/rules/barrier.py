"""How the hosts of one attempt keep in step: they start together, and tear down together."""

from __future__ import annotations

from typing import Hashable, Iterable


class Barrier:
    """Hearing an event twice changes nothing."""

    def __init__(self, members: Iterable[Hashable]) -> None:
        self._everyone = set(members)
        self._heard: dict[str, set[Hashable]] = {"ready": set(), "ran": set(), "ended": set()}
        self._broken = False

    def hear(self, member: Hashable, kind: str, failed: bool, cause: str | None) -> None:
        self._heard[kind].add(member)
        self._broken |= failed or cause not in (None, "teardown")

    def word(self) -> str | None:
        """What every host should have been told by now."""
        if self._broken:
            return "cancel"
        ended = self._heard["ended"]
        if self._everyone <= self._heard["ran"] | ended:
            return "finish"
        return "go" if self._everyone <= self._heard["ready"] | ended else None
