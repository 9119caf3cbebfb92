"""An attempt on several hosts: they start together, end together, and give one outcome. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from benchyard.agent.protocol.orders import StepOrder
from benchyard.agent.protocol.services import SERVICE_CAUSE
from benchyard.agent.rules.barrier import Barrier
from benchyard.model.records import Attempt
from benchyard.transport.events import AttemptEnded, HostRan, HostReady, HostServiceStep, HostStep

_SUMMED_METRICS = ("user_s", "sys_s")  # of any other, the largest counts
_CAUSES_OF_NO_ONE_HOST = ("cancelled", "lost", "timeout")


class MultiNodeAttempt:
    """Follows the hosts of one attempt.

    Noting an event twice changes nothing, so a new controller rebuilds this from the agents' logs.
    """

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.ended: dict[str, AttemptEnded] = {}  # by lease
        self._barrier = Barrier(attempt.id, attempt.n, attempt.leases)

    @property
    def over(self) -> bool:
        return len(self.ended) == len(self.attempt.leases)

    def order(self) -> StepOrder | None:
        """What every host should have been told by now."""
        return self._barrier.order

    def note(self, lease: str, event: HostStep | AttemptEnded) -> StepOrder | None:
        """Returns the order for every host, if this event has changed it."""
        if isinstance(event, HostServiceStep):
            return self._barrier.note_service(lease, event.step, event.started_by, event.port)
        if isinstance(event, HostReady):
            return self._barrier.note_ready(lease, event.failed)
        if isinstance(event, HostRan):
            return self._barrier.note_ran(lease, event.failed)
        self.ended.setdefault(lease, event)
        return self._barrier.note_ended(lease, event.cause)

    def outcome(self, hosts: Mapping[str, str]) -> AttemptEnded:
        """Once it is `over`. `hosts` has the host of each lease."""
        leases = self.attempt.leases
        return merge([self.ended[lease] for lease in leases], [hosts[lease] for lease in leases])


def merge(parts: Sequence[AttemptEnded], hosts: Sequence[str]) -> AttemptEnded:
    """One end from those of an attempt's hosts, in rank order. Their `stopped` times must be on one clock."""
    first = parts[0]
    warnings = []
    for part, host in zip(parts, hosts, strict=True):
        warnings += [f"{warning} (on {host})" for warning in part.warnings]
    merged = AttemptEnded(
        first.id,
        first.n,
        exit_code=first.exit_code,
        started=min((part.started for part in parts if part.started), default=None),
        ended=_closed_at(parts),
        metrics=_combined_metrics(parts),
        bounds=tuple(sorted({name for part in parts for name in part.bounds})),
        command=first.command,
        env=first.env,
        image=first.image,
        service_image=next((part.service_image for part in parts if part.service_image), None),
        warnings=tuple(warnings),
        faults=tuple(dict.fromkeys(fault for part in parts for fault in part.faults)),
        kept=any(part.kept for part in parts),
        large=True,
        progressed=any(part.progressed for part in parts),
        met_full_disk=any(part.met_full_disk for part in parts),
    )
    failed_places = [place for place, part in enumerate(parts) if part.cause]
    if not failed_places:
        return merged
    # The first failure is the cause, since the others may only follow from it.
    place = min(failed_places, key=lambda place: _precedence(parts[place]))
    failed = parts[place]
    if failed.cause in _CAUSES_OF_NO_ONE_HOST:
        return replace(merged, cause=failed.cause, exit_code=failed.exit_code, detail=failed.detail)
    node = place if failed.node is None else failed.node
    where = f"on {hosts[node]}" if failed.rank is None else f"rank {failed.rank} on {hosts[node]}"
    return replace(
        merged, cause=failed.cause, exit_code=failed.exit_code, detail=f"{where}: {failed.detail}", node=node
    )


def _combined_metrics(parts: Iterable[AttemptEnded]) -> dict[str, Any]:
    values: dict[str, list[Any]] = {}
    for part in parts:
        for name, value in part.metrics.items():
            values.setdefault(name, []).append(value)
    return {name: sum(found) if name in _SUMMED_METRICS else max(found) for name, found in values.items()}


def _closed_at(parts: Sequence[AttemptEnded]) -> float | None:
    """None if a host was lost before it had closed its folder, since its logs are then yet to be masked."""
    if any(part.cause == "lost" and not part.ended for part in parts):
        return None
    return max((part.ended for part in parts if part.ended), default=None)


class _Precedence(NamedTuple):
    """Sorts failures so that the one which explains the others comes first."""

    is_cancelled: bool
    is_not_lost: bool  # a lost host explains any failure of the others, however much later we noticed it
    is_not_of_service: bool  # a service that has died explains the failures of its clients
    is_in_teardown: bool
    stopped_at: float


def _precedence(part: AttemptEnded) -> _Precedence:
    return _Precedence(
        is_cancelled=part.cause == "cancelled",
        is_not_lost=part.cause != "lost",
        is_not_of_service=part.cause != SERVICE_CAUSE,
        is_in_teardown=part.cause == "teardown",
        stopped_at=part.stopped or 0.0,
    )
