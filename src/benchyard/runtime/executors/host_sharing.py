"""The controller's side of sharing a host with the user's other campaigns."""

import logging
import os
import socket
from pathlib import Path

from benchyard.agent.protocol.enclosing import enclosing_campaigns
from benchyard.agent.protocol.orders import CampaignIdentity
from benchyard.model.plan import digest
from benchyard.runtime.timeouts import Clock
from benchyard.transport.events import WaitingForHost

log = logging.getLogger("benchyard")


def identity(name: str, results: Path, local: bool) -> CampaignIdentity:
    """How a host's agent introduces this campaign to the others there."""
    place = os.fsencode(f"{socket.gethostname()}:{results.resolve()}")
    return {
        "key": digest(place)[:12],
        "label": f'"{name}" ({place.decode(errors="replace")})',
        "enclosing": enclosing_campaigns(),
        "run": os.environ.get("BENCHYARD_RUN_DIR", ""),
        "local": local,
    }


class SharingWait:
    """Whether one host's next run waits for other campaigns, and for what."""

    def __init__(self, host: str, clock: Clock) -> None:
        self._host = host
        self._clock = clock
        self._current: WaitingForHost | None = None
        self._updated_at: float | None = None
        self._announced: set[str] = set()

    @property
    def reason(self) -> str | None:
        wait = self._current
        if not wait:
            return None
        campaigns = "your campaigns" if len(wait.who) > 1 else "your campaign"
        return f"waiting for {wait.what} on {self._host}, behind {campaigns} {', '.join(wait.who)}"

    def happened_within(self, duration_s: float) -> bool:
        return self._updated_at is not None and self._clock.monotonic() - self._updated_at < duration_s

    def update(self, event: WaitingForHost) -> None:
        """An event that names nobody says that the wait is over."""
        self._current = event if event.who else None
        self._updated_at = self._clock.monotonic()

    def announce(self) -> None:
        """Tell the user once for each other campaign, since two of them may take turns many times."""
        if self._current and not self._announced.issuperset(self._current.who):
            self._announced.update(self._current.who)
            log.warning(f"{self.reason}.")
