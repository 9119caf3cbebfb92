"""How the hosts of one attempt keep in step: they start together, and tear down together.

The controller follows this rule for hosts that it holds one by one, and a job runner for the hosts of its job.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Hashable, Iterable

if TYPE_CHECKING:
    from ..protocol.orders import StepOrder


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
        # The rest is about the attempt's service, if it has one. See `events.ServiceEvent`.
        self._not_found = set(self._not_ready)
        self._started_by: dict[Hashable, str] = {}  # for each of the service's hosts
        self._up: set[Hashable] = set()
        self._free_port = 0
        self._port = 0
        self.order: StepOrder | None = None  # what every host should have been told by now

    def note_service(self, host: Hashable, step: str, started_by: str | None, port: int | None) -> StepOrder | None:
        if step == "up":
            self._up.add(host)
            self._port = port or self._port
        else:
            self._not_found.discard(host)
            self._free_port = port or self._free_port
            if started_by is not None:
                self._started_by[host] = started_by
        return self._update(failed=False)

    def note_ready(self, host: Hashable, failed: bool) -> StepOrder | None:
        self._not_ready.discard(host)
        return self._update(failed)

    def note_ran(self, host: Hashable, failed: bool) -> StepOrder | None:
        self._not_done.discard(host)
        return self._update(failed)

    def note_ended(self, host: Hashable, cause: str | None) -> StepOrder | None:
        """A `teardown` that fails comes after the command, and is no reason to cut the other hosts' short."""
        self._not_ready.discard(host)
        self._not_done.discard(host)
        return self._update(failed=cause not in (None, "teardown"))

    def _update(self, failed: bool) -> StepOrder | None:
        before = self.order
        self._has_failed = self._has_failed or failed
        if self._has_failed:
            self.order = {"do": "cancel", "id": self._run_id, "n": self._n}
        elif not self._not_done:
            self.order = {"do": "finish", "id": self._run_id, "n": self._n}
        elif not self._not_ready:
            self.order = {"do": "go", "id": self._run_id, "n": self._n}
        elif not self._not_found:
            self.order = self._service_order()
        return self.order if self.order != before else None

    def _service_order(self) -> StepOrder:
        if self._up >= self._started_by.keys():
            return {"do": "serving", "id": self._run_id, "n": self._n, "port": self._port}
        starts = set(self._started_by.values())
        afresh = len(starts) > 1 or "" in starts
        return {"do": "start_service", "id": self._run_id, "n": self._n, "afresh": afresh, "port": self._free_port}
