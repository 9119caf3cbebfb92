"""Keeps the hosts of each multi-node attempt in step, by passing on what `MultiNodeAttempt` decides."""

from collections.abc import Callable, Mapping

from benchyard.agent.protocol.orders import Order
from benchyard.model.records import Attempt
from benchyard.runtime.multi_node import MultiNodeAttempt
from benchyard.store.state import JournalState
from benchyard.transport.events import AttemptEnded, HostStep


class Barriers:
    """The multi-node attempts that are under way. `send` takes a lease and an order."""

    def __init__(self, journal_state: JournalState, send: Callable[[str, Order], None]) -> None:
        self._journal_state = journal_state
        self._send = send
        self._attempts: dict[tuple[str, int], MultiNodeAttempt] = {}

    def admission_order(self, attempt: Attempt) -> list[str]:
        """The order in which an attempt takes its hosts.

        It is the same for every campaign, so two of them can never each hold a host that the other waits for.
        """
        return sorted(attempt.leases, key=self._machine_of)

    def _machine_of(self, lease: str) -> str:
        record = self._journal_state.leases.get(lease)
        return str(record.facts.get("machine", "")) if record else ""

    def admit_next(self, lease: str, attempt: Attempt) -> None:
        leases = self.admission_order(attempt)
        if lease != leases[-1]:
            self._send(leases[leases.index(lease) + 1], {"do": "admit", "id": attempt.id, "n": attempt.n})

    def note(self, lease: str, attempt: Attempt, event: HostStep | AttemptEnded) -> None:
        """If the event lets the hosts go on, or means that they must stop, they are all told."""
        order = self._state_of(attempt).note(lease, event)
        if order:
            for lease_id in attempt.leases:
                self._send(lease_id, order)

    def note_end(
        self, lease: str, attempt: Attempt, ended: AttemptEnded, hosts: Mapping[str, str]
    ) -> AttemptEnded | None:
        """Returns the end of the whole attempt, once only, when the last of its `hosts` has ended."""
        state = self._state_of(attempt)
        if lease in state.ended:
            return None
        self.note(lease, attempt, ended)
        return state.outcome(hosts) if state.over else None

    def resend(self, lease: str, attempt: Attempt) -> None:
        state = self._attempts.get((attempt.id, attempt.n))
        order = state.order() if state else None
        if order:
            self._send(lease, order)

    def has_ended_anywhere(self, attempt: Attempt) -> bool:
        state = self._attempts.get((attempt.id, attempt.n))
        return bool(state and state.ended)

    def forget(self, attempt: Attempt) -> None:
        self._attempts.pop((attempt.id, attempt.n), None)

    def _state_of(self, attempt: Attempt) -> MultiNodeAttempt:
        key = (attempt.id, attempt.n)
        if key not in self._attempts:
            self._attempts[key] = MultiNodeAttempt(attempt)
        return self._attempts[key]
