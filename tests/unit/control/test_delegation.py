"""What the controller leaves to jobs, and which of the attempts that they have started it accepts."""

import pytest

from benchyard.agent.rules.standing import need_digest
from benchyard.control.controller import Controller
from benchyard.control.events import Cancel, Finished, HostSize, HostsListed, Joined, Send, Stop, Taken
from benchyard.control.resume.selection import with_delegated
from benchyard.control.runs import Run
from benchyard.model.plan import Need, Plan, Point, RunSettings, Task
from benchyard.model.records import Delegated, Ended, Leased, Reset, Target
from benchyard.store.state import JournalState

PLAN = Plan(
    "c",
    tasks=[Task("build"), Task("test")],
    run_settings=[RunSettings(retries=1)],
    needs=[Need(0, (0,))],
    points=[Point(0, "s", (), "build", 0), Point(1, "s", (), "test", 0, (0,))],
)
BUILD, TEST = (point.run_id(1) for point in PLAN.points)


class Session:
    """A controller whose build has been ordered, and both of whose runs are delegated."""

    def __init__(self):
        self.state = JournalState()
        self.state.apply(Leased("lease", "s", Target("slurm", "front"), {}))
        self.controller = Controller(PLAN, self.state, [Run(BUILD, 0, 1), Run(TEST, 1, 1)])
        self.tell(HostsListed("s", None), Joined("lease", "s", "queue", HostSize(100, queue="unpacked")))
        self.state.apply(Delegated("lease", 1, [BUILD, TEST]))

    def tell(self, *events):
        """Returns the attempts that are then sent or cancelled."""
        for event in events:
            self.controller.handle(event)
        actions = [action for action in self.controller.actions() if isinstance(action, Send | Cancel)]
        return [(type(action), action.attempt.id, action.attempt.n) for action in actions]


@pytest.fixture
def session():
    return Session()


def ended(run_id, n, cause=None):
    return Finished(Ended(run_id, n, "failed" if cause else "passed", cause, dir=f"runs/{run_id}.{n}"))


def after_build(build_n, n=1, version=1):
    return Taken("lease", TEST, n, version, (need_digest([(BUILD, build_n)]),))


@pytest.mark.parametrize("first", [[], [Stop()]], ids=["running", "stopping"])
def test_attempts_that_jobs_have_made_are_accepted_in_turn_and_nothing_is_sent(session, first):
    taken = [after_build(2), Taken("lease", BUILD, 2, 1, ())]
    assert session.tell(*first, *taken, ended(BUILD, 1, "exit"), ended(BUILD, 2), ended(TEST, 1)) == []
    assert session.controller.done
    assert [session.state.attempts(run_id) for run_id in (BUILD, TEST)] == [2, 1]
    assert not session.state.delegated_ids()


def test_a_run_that_a_job_takes_while_it_is_queued_here_is_not_sent_but_its_retry_is(session):
    assert session.tell(ended(BUILD, 1), after_build(1)) == []
    assert session.tell(ended(TEST, 1, "exit")) == [(Send, TEST, 2)]


def test_an_attempt_that_rests_on_another_verdict_counts_for_nothing(session):
    assert session.tell(after_build(1), ended(BUILD, 1, "oom")) == [(Send, BUILD, 2)]
    assert session.tell(ended(BUILD, 2)) == [(Cancel, TEST, 1)]
    assert session.tell(ended(TEST, 1)) == [(Send, TEST, 2)]
    assert not session.state.result(TEST)
    session.tell(ended(TEST, 2))
    assert session.state.attempts(TEST) == 1


def test_an_attempt_from_before_a_reset_counts_for_nothing_although_the_run_is_delegated_again(session):
    session.state.apply(Reset([TEST]))
    session.state.apply(Delegated("lease", 2, [TEST]))
    assert session.tell(after_build(1, version=1), ended(BUILD, 1)) == [(Cancel, TEST, 1)]


def test_standing_orders_carry_on_from_where_each_run_stands(session):
    session.tell(ended(BUILD, 1, "exit"))
    found = session.controller.delegation.delegable("s", "lease")
    assert [(entry.run.id, entry.depth, entry.n, entry.retries, entry.is_open) for entry in found.runs] == [
        (BUILD, 0, 2, 0, True),
        (TEST, 1, 1, 1, False),
    ]
    assert found.needs == {0: [BUILD]}
    elsewhere = session.controller.delegation.delegable("s", "another lease")
    assert ([run.id for run in elsewhere.left_out], elsewhere.runs) == ([BUILD, TEST], [])


def test_delegated_runs_and_their_needs_are_in_every_selection(session):
    session.tell(ended(BUILD, 1))
    assert [run.id for run in with_delegated(PLAN, session.state, [])] == [BUILD, TEST]
