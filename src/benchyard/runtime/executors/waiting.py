"""What the controller does while a host is taken by another of the user's campaigns."""

import logging
import os
import socket
import time
from pathlib import Path

from benchyard.agent.protocol.wire import Message
from benchyard.agent.service import sharing
from benchyard.model.plan import digest
from benchyard.model.records import Attempt
from benchyard.runtime.outcomes import AgentEvent
from benchyard.store.state import JournalState

log = logging.getLogger("benchyard")

# A host at which a run has had to wait is not offered other hosts' waiting runs for this long.
_AVOID_S = 30.0


def identity(name: str, results: Path, local: bool) -> Message:
    """How a host's agent introduces this campaign to the others there."""
    place = f"{socket.gethostname()}:{results.resolve()}"
    return {
        "key": digest(os.fsencode(place))[:12],
        "label": f'"{name}" ({os.fsencode(place).decode(errors="replace")})',
        "enclosing": sharing.enclosing_campaigns(),
        "run": os.environ.get("BENCHYARD_RUN_DIR", ""),
        "local": local,
    }


def admission_order(attempt: Attempt, journal_state: JournalState) -> list[str]:
    """The order in which an attempt takes its hosts.

    It is the same for every campaign, so two of them can never each hold a host that the other waits for.
    """
    machines = {
        lease: journal_state.leases[lease].facts.get("machine", "")
        for lease in attempt.leases
        if lease in journal_state.leases
    }
    return sorted(attempt.leases, key=lambda lease: machines.get(lease, ""))


class Waiting:
    """Whether one host's next run waits for other campaigns, and for what."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._report: AgentEvent | None = None
        self._heard_at: float | None = None
        self._announced: set[str] = set()

    @property
    def reason(self) -> str | None:
        if not self._report:
            return None
        campaigns = "your campaigns" if len(self._report.who) > 1 else "your campaign"
        return f"waiting for {self._report.what} on {self._host}, behind {campaigns} {', '.join(self._report.who)}"

    @property
    def is_recent(self) -> bool:
        return self._heard_at is not None and time.monotonic() - self._heard_at < _AVOID_S

    def hear(self, report: AgentEvent) -> None:
        """A `waiting` event that names nobody says that the wait is over."""
        self._report = report if report.who else None
        self._heard_at = time.monotonic()

    def announce(self) -> None:
        """Once for each other campaign, since two of them may take turns many times."""
        if self._report and not self._announced.issuperset(self._report.who):
            self._announced.update(self._report.who)
            log.warning(f"{self.reason}.")
