"""What the tracker concludes from a list of submissions and polls."""

import pytest

from benchyard.providers.base import Job
from benchyard.providers.jobs.empty_starts import EmptyStarts
from benchyard.providers.jobs.phases import TRANSITIONS, Phase, PhaseEvent
from benchyard.providers.jobs.tracker import JobTracker, SubmissionState


class Timeline:
    """A tracker whose clock is set by each poll."""

    def __init__(self, **options):
        self.now = 0.0
        self.tracker = JobTracker(60, lambda: self.now, **options)

    def submit(self, name, *ids):
        self.tracker.sending(name, len(ids), group="g")
        self.tracker.accepted(name, ids)
        return self.tracker.jobs[ids[0]]

    def submit_unanswered(self, name):
        self.tracker.sending(name, group="g")
        self.tracker.unanswered(name)
        return self.tracker.submissions[name]

    def poll(self, at, *jobs):
        self.now = at
        self.tracker.polled(self.tracker.begin_poll(), jobs)


@pytest.fixture
def timeline():
    return Timeline()


@pytest.mark.parametrize("state", ["waiting", "ended"])
def test_a_submission_in_doubt_is_found_by_its_name(timeline, state):
    submission = timeline.submit_unanswered("a")
    timeline.poll(1)
    assert timeline.tracker.in_doubt == [submission]
    timeline.poll(2, Job("7", "a", state))
    assert submission.state is SubmissionState.ACCEPTED
    assert timeline.tracker.jobs["7"].group == "g"


@pytest.mark.parametrize(
    ("polls_at", "state"),
    [([1, 2, 9], SubmissionState.IN_DOUBT), ([99], SubmissionState.IN_DOUBT), ([1, 11], SubmissionState.NEVER_ARRIVED)],
)
def test_a_submission_never_arrived_only_after_two_polls_and_some_time(timeline, polls_at, state):
    submission = timeline.submit_unanswered("a")
    for at in polls_at:
        timeline.poll(at)
    assert submission.state is state


def test_a_poll_that_began_before_a_submission_says_nothing_against_it(timeline):
    early = timeline.tracker.begin_poll()
    submission = timeline.submit_unanswered("a")
    timeline.tracker.polled(early, [])
    timeline.poll(20)
    assert submission.state is SubmissionState.IN_DOUBT


def test_a_poll_may_show_a_job_before_its_submission_has_returned(timeline):
    timeline.tracker.sending("a", group="g")
    timeline.poll(1, Job("7", "a", "running"))
    timeline.tracker.accepted("a", ["7"])
    assert timeline.tracker.jobs["7"].job.state == "running"


def test_an_adopted_submission_brings_its_live_jobs_only(timeline):
    timeline.tracker.adopt("a", 2, 0, "g", in_doubt=True)
    timeline.poll(1, Job("1", "a", "ended"), Job("2", "a", "waiting"))
    assert list(timeline.tracker.jobs) == ["2"]


def test_a_job_that_was_removed_is_not_followed_again(timeline):
    timeline.submit("a", "1")
    timeline.poll(1, Job("1", "a", "ended"))
    timeline.tracker.remove("1")
    timeline.poll(2, Job("1", "a", "ended"))
    assert not timeline.tracker.jobs


def test_where_ended_jobs_hold_on_they_count_as_in_the_queue_until_cancelled():
    timeline = Timeline(keeps_ended=True)
    timeline.poll(1, Job("1", "a", "ended"))
    (tracked,) = timeline.tracker.in_queue()
    tracked.cancelled = True
    assert not timeline.tracker.in_queue()


@pytest.mark.parametrize(("polls_at", "vanished"), [([2, 3, 4], False), ([99], False), ([2, 12], True)])
def test_a_job_is_forgotten_only_after_two_misses_and_some_time(timeline, polls_at, vanished):
    tracked = timeline.submit("a", "1")
    timeline.poll(1, Job("1", "a", "running", hosts=("n1",)))
    for at in polls_at:
        timeline.poll(at)
    assert (tracked.has_ended, tracked.vanished, tracked.job.verdict) == (vanished, vanished, "unknown")


def test_a_job_that_is_listed_again_has_its_misses_cleared(timeline):
    tracked = timeline.submit("a", "1")
    timeline.poll(20)
    timeline.poll(21, Job("1", "a", "waiting"))
    timeline.poll(22)
    assert tracked.is_live


@pytest.mark.parametrize("event", [PhaseEvent.FINISHED, PhaseEvent.SIGNALLED, PhaseEvent.WENT_SILENT])
def test_one_miss_is_enough_for_a_job_that_should_end(timeline, event):
    tracked = timeline.submit("a", "1")
    timeline.tracker.advance(tracked, event)
    timeline.poll(1)
    assert tracked.has_ended


def test_a_job_that_vanishes_while_it_waits_was_cancelled(timeline):
    tracked = timeline.submit("a", "1")
    timeline.poll(1, Job("1", "a", "waiting"))
    timeline.poll(20)
    timeline.poll(21)
    assert tracked.job.verdict == "cancelled"


def test_a_suspended_job_stays_live(timeline):
    tracked = timeline.submit("a", "1")
    timeline.poll(1, Job("1", "a", "running"))
    timeline.poll(9999, Job("1", "a", "suspended"))
    assert tracked.is_live
    assert not timeline.tracker.stuck_for(10)


def test_a_job_that_another_cluster_runs_ends_with_its_script(timeline):
    tracked = timeline.submit("a", "1")
    elsewhere = Job("1", "a", "running", elsewhere=True)
    timeline.poll(30, elsewhere)
    assert tracked.is_live
    timeline.tracker.advance(tracked, PhaseEvent.FINISHED)
    timeline.poll(31, elsewhere)
    assert tracked.has_ended


def test_a_cancelled_job_is_looked_up_only_while_work_in_it_is_unsettled(timeline):
    tracked = timeline.submit("a", "1", "2")
    tracked.cancelled = True
    assert timeline.tracker.worth_looking_up() == ["2"]
    tracked.unsettled = 1
    assert timeline.tracker.worth_looking_up() == ["1", "2"]


def test_a_job_is_hopeless_only_when_two_polls_in_a_row_say_so(timeline):
    tracked = timeline.submit("a", "1")
    seen = []
    for at, hopeless in enumerate(["size", None, "size", "size"]):
        timeline.poll(at, Job("1", "a", "waiting", hopeless=hopeless))
        seen.append(tracked.is_hopeless)
    assert seen == [False, False, False, True]


def test_the_job_that_lands_late_is_the_twin_unless_it_has_started(timeline):
    ours = timeline.submit("a", "2")
    timeline.poll(1, Job("1", "a", "waiting"), Job("2", "a", "waiting"))
    late = timeline.tracker.jobs["1"]
    assert timeline.tracker.duplicates() == [late]
    timeline.tracker.seen_running(late, ("n1",))
    assert timeline.tracker.duplicates() == [ours]


def test_a_job_that_takes_the_place_of_an_ended_one_is_no_twin(timeline):
    timeline.submit("a", "1")
    timeline.poll(1, Job("1", "a", "ended", verdict="node"), Job("2", "a", "waiting"))
    assert not timeline.tracker.duplicates()


def test_jobs_are_stuck_only_while_none_runs_and_none_has_just_ended(timeline):
    timeline.submit("a", "1", "2")
    states = {9: "waiting", 11: "waiting", 12: "running", 99: "running", 100: "ended", 109: "ended", 111: "ended"}
    stuck = {}
    for at, state in states.items():
        timeline.poll(at, Job("1", "a", state), Job("2", "a", "waiting"))
        if job := timeline.tracker.stuck_for(10):
            stuck[at] = job.id
    assert stuck == {11: "1", 111: "2"}


@pytest.mark.parametrize("phase", Phase)
def test_a_job_in_any_phase_takes_work_again_once_it_is_requeued_or_restarted(phase):
    assert TRANSITIONS[phase].get(PhaseEvent.REQUEUED, phase) is Phase.NEW
    assert TRANSITIONS[phase].get(PhaseEvent.STARTED, phase) is Phase.WORKING


def test_a_signalled_job_keeps_its_place_until_it_has_been_silent(timeline):
    tracked = timeline.submit("a", "1")
    timeline.tracker.advance(tracked, PhaseEvent.SIGNALLED)
    assert (tracked.takes_work, tracked.is_given_up) == (False, False)
    timeline.tracker.advance(tracked, PhaseEvent.WENT_SILENT)
    assert tracked.is_given_up


def test_more_empty_starts_are_allowed_once_anything_has_worked():
    starts = EmptyStarts(2, limit_after_work=3)
    assert [starts.add(), starts.add()] == [False, True]
    starts.worked()
    assert [starts.add(), starts.add(), starts.add()] == [False, False, True]
