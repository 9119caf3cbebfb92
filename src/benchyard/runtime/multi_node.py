"""An attempt on several hosts: they start together, end together, and give one outcome. Pure."""

from collections.abc import Mapping, Sequence

from benchyard.agent.rules.barrier import Barrier
from benchyard.model.plan import TIMES
from benchyard.model.records import Attempt
from benchyard.runtime.outcomes import AgentEvent


class MultiNodeAttempt:
    """Hearing an event twice changes nothing, so a new controller rebuilds this from the agents' logs."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.ended: dict[str, AgentEvent] = {}
        self._meeting = Barrier(attempt.leases)

    @property
    def over(self) -> bool:
        return len(self.ended) == len(self.attempt.leases)

    def word(self) -> str | None:
        return self._meeting.word()

    def hear(self, lease: str, report: AgentEvent) -> None:
        if report.kind == "ended":
            self.ended.setdefault(lease, report)
        self._meeting.hear(lease, report.kind, report.failed, report.cause)

    def outcome(self, hosts: Mapping[str, str]) -> AgentEvent:
        leases = self.attempt.leases
        return merge([self.ended[lease] for lease in leases], [hosts[lease] for lease in leases])


def merge(parts: Sequence[AgentEvent], hosts: Sequence[str]) -> AgentEvent:
    """The first failure is the cause, since the others may only follow from it. Times must be on one clock."""
    first = parts[0]
    measured = [part.metrics for part in parts if part.metrics]
    metrics = {
        name: (sum if name in TIMES[1:] else max)(found[name] for found in measured if name in found)
        for name in dict.fromkeys(name for found in measured for name in found)
    }
    merged = AgentEvent("ended", first.id, first.n, metrics=metrics, kept=any(part.kept for part in parts), large=True)
    merged.command = first.command
    merged.env = first.env
    merged.image = first.image
    merged.bounds = tuple(sorted({name for part in parts for name in part.bounds}))
    said = list(zip(parts, hosts, strict=True))
    merged.warnings = tuple(f"{text} (on {host})" for part, host in said for text in part.warnings)
    merged.faults = tuple(dict.fromkeys(text for part in parts for text in part.faults))
    merged.started = min(filter(None, (part.started for part in parts)), default=None)
    if not any(part.cause == "lost" and not part.ended for part in parts):  # else some logs are yet to be masked
        merged.ended = max(filter(None, (part.ended for part in parts)), default=None)
    merged.exit_code = first.exit_code
    merged.progressed = any(part.progressed for part in parts)
    failures = [(_precedence(part), rank) for rank, part in enumerate(parts) if part.cause]
    if failures:
        rank = min(failures)[1]
        culprit = parts[rank]
        merged.cause = culprit.cause
        merged.exit_code = culprit.exit_code
        merged.detail = culprit.detail
        if culprit.cause not in ("cancelled", "lost", "timeout"):
            merged.node = rank if culprit.node is None else culprit.node
            who = "" if culprit.rank is None else f"rank {culprit.rank} "
            merged.detail = f"{who}on {hosts[merged.node]}: {culprit.detail}"
    return merged


def _precedence(part: AgentEvent) -> tuple[bool, bool, bool, float]:
    """A host that was lost explains any failure of the others, however much later we noticed it."""
    return part.cause == "cancelled", part.cause != "lost", part.cause == "teardown", part.stopped or 0.0
