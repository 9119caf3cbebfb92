"""How the hosts of one attempt keep in step: they start together, and tear down together.

The controller follows this rule for hosts that it holds one by one, and a job runner for the hosts of its job.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Hashable, Iterable

if TYPE_CHECKING:
    from ..protocol.orders import BarrierOrder, CancelOrder


class Barrier:
    """Learns how far each host of an attempt has come, and says what all of them must be told.

    Each of the `note_` methods returns that order if it has just changed. Noting the same twice changes nothing.
    """

    def __init__(self, run_id: str, n: int, hosts: Iterable[Hashable]) -> None:
        self._run_id = run_id
        self._n = n
        self._not_ready = set(hosts)
        self._not_done = set(self._not_ready)  # those that have yet to run the command
        self._has_failed = False
        self.order: BarrierOrder | CancelOrder | None = None  # what every host should have been told by now

    def note_ready(self, host: Hashable, failed: bool) -> BarrierOrder | CancelOrder | None:
        self._not_ready.discard(host)
        return self._update(failed)

    def note_ran(self, host: Hashable, failed: bool) -> BarrierOrder | CancelOrder | None:
        self._not_done.discard(host)
        return self._update(failed)

    def note_ended(self, host: Hashable, cause: str | None) -> BarrierOrder | CancelOrder | None:
        """A `teardown` that fails comes after the command, and is no reason to cut the other hosts' short."""
        self._not_ready.discard(host)
        self._not_done.discard(host)
        return self._update(failed=cause not in (None, "teardown"))

    def _update(self, failed: bool) -> BarrierOrder | CancelOrder | None:
        before = self.order
        self._has_failed = self._has_failed or failed
        if self._has_failed:
            self.order = {"do": "cancel", "id": self._run_id, "n": self._n}
        elif not self._not_done:
            self.order = {"do": "finish", "id": self._run_id, "n": self._n}
        elif not self._not_ready:
            self.order = {"do": "go", "id": self._run_id, "n": self._n}
        return self.order if self.order != before else None
