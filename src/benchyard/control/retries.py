"""Whether a run is tried again after an attempt that did not pass.

A run has two budgets. Failures of its own use up its `retries`. Attempts that are lost with their host are not its
fault, and count against `MAX_LOSSES`. Apart from both, `placement.host_health` has the failures of a broken host made
again on others.
"""

from typing import NamedTuple

from msgspec.structs import replace

from benchyard.analysis.judge import matched_fail_pattern
from benchyard.control.events import Finished
from benchyard.model.plan import RunSettings
from benchyard.model.records import Ended
from benchyard.store.state import RunState

# Attempts that a run may lose with its host before it fails.
MAX_LOSSES = 5
# An attempt that failed on a disk which was full for a moment counts as this many, since the run may have filled it.
_FULL_DISK_LOSSES = 2
# A warm-up that fails and takes its host down with it would do so again on each new one, so it counts as this many.
_FATAL_WARMUP_LOSSES = MAX_LOSSES // 2


class RetryDecision(NamedTuple):
    """What to record of an attempt."""

    # Its `again` says whether the run gets another attempt.
    outcome: Ended
    # How many losses it adds to the run's.
    losses: int = 0


def decide_retry(event: Finished, settings: RunSettings | None, past: RunState, is_stopping: bool) -> RetryDecision:
    """Whether to try again. `past` is the run's state before this attempt's end.

    `settings` is None if the run is not in today's plan, as when the campaign file was edited while it ran.
    """
    outcome = event.outcome
    was_reset = outcome.n < past.first
    if settings is None or was_reset:
        return _retry(outcome)  # the attempt does not count
    if outcome.status == "cancelled":
        if is_stopping:
            return _retry(outcome)
        if event.met_full_disk:
            # It adds no loss. A disk that stays full stops the campaign or retires its host, so this cannot go on.
            return _retry(replace(outcome, status="failed", cause="lost", message="the disk is full"))
        # We did not ask for it.
        outcome = replace(outcome, status="failed", cause="lost", message="the agent was stopped")
    if outcome.cause == "lost":
        # A loss does not count if the attempt has moved its checkpoint on.
        losses = 0 if settings.checkpoint and event.progressed else 1
        if past.losses + losses > MAX_LOSSES:
            return _give_up(outcome, losses)
        return _retry(outcome, losses)
    if settings.checkpoint and matched_fail_pattern(outcome):
        return _give_up(outcome)  # a checkpoint's logs are judged together, so the line would fail every later attempt
    if event.met_full_disk and past.losses + _FULL_DISK_LOSSES <= MAX_LOSSES:
        return _retry(outcome, _FULL_DISK_LOSSES)
    if outcome.cause == "metric":
        return _give_up(outcome)  # the command itself passed
    if past.failures < settings.retries:
        return _retry(outcome)
    return _give_up(outcome)


def warmup_losses(outcome: Ended) -> int:
    """How many losses a warm-up adds to the run that waited for it, when its host has gone since."""
    if not outcome.cause:
        return 0
    return 1 if outcome.cause == "lost" else _FATAL_WARMUP_LOSSES


def _retry(outcome: Ended, losses: int = 0) -> RetryDecision:
    return RetryDecision(replace(outcome, again=True), losses)


def _give_up(outcome: Ended, losses: int = 0) -> RetryDecision:
    return RetryDecision(replace(outcome, again=False), losses)
