"""Whether a run is tried again."""

import pytest

from benchyard.control.events import Finished
from benchyard.control.retries import MAX_LOSSES, decide_retry
from benchyard.model.plan import RunSettings
from benchyard.model.records import Ended
from benchyard.store.state import RunState

ONE_RETRY = RunSettings(retries=1)
CHECKPOINT = RunSettings(checkpoint=True)


def failure(cause, **details):
    return Finished(Ended("run", 1, "failed", cause), **details)


@pytest.mark.parametrize(
    ("event", "settings", "past", "again", "losses"),
    [
        pytest.param(failure("exit"), ONE_RETRY, RunState(), True, 0, id="a retry is left"),
        pytest.param(failure("exit"), ONE_RETRY, RunState(failures=1), False, 0, id="no retry is left"),
        pytest.param(failure("metric"), ONE_RETRY, RunState(), False, 0, id="a missing metric"),
        pytest.param(failure("lost"), RunSettings(), RunState(losses=MAX_LOSSES - 1), True, 1, id="a loss"),
        pytest.param(failure("lost"), ONE_RETRY, RunState(losses=MAX_LOSSES), False, 1, id="a loss too many"),
        pytest.param(failure("lost", progressed=True), CHECKPOINT, RunState(losses=MAX_LOSSES), True, 0, id="progress"),
        pytest.param(failure("exit", met_full_disk=True), RunSettings(), RunState(), True, 2, id="a full disk"),
        pytest.param(failure("exit", met_full_disk=True), RunSettings(), RunState(losses=4), False, 0, id="often full"),
        pytest.param(failure("exit"), RunSettings(), RunState(n=1, first=2), True, 0, id="reset meanwhile"),
        pytest.param(failure("exit"), None, RunState(), True, 0, id="of another definition"),
    ],
)
def test_failures_and_losses_have_a_budget_each(event, settings, past, again, losses):
    decision = decide_retry(event, settings, past, is_stopping=False)
    assert (decision.outcome.again, decision.losses) == (again, losses)


def test_a_cancellation_is_a_loss_unless_we_are_stopping():
    event = Finished(Ended("run", 1, "cancelled"))
    ours = decide_retry(event, RunSettings(), RunState(), is_stopping=True)
    assert ours == (Ended("run", 1, "cancelled", again=True), 0)
    other = decide_retry(event, RunSettings(), RunState(), is_stopping=False)
    assert other == (Ended("run", 1, "failed", "lost", "the agent was stopped", again=True), 1)


def test_an_attempt_that_a_full_disk_stopped_is_no_loss():
    event = Finished(Ended("run", 1, "cancelled"), met_full_disk=True)
    decision = decide_retry(event, RunSettings(), RunState(losses=MAX_LOSSES), is_stopping=False)
    assert decision == (Ended("run", 1, "failed", "lost", "the disk is full", again=True), 0)
