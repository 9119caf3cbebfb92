"""How many jobs go out, and which are taken back."""

import dataclasses
import random
from collections import Counter

import pytest
from support.sites import site_of

from benchyard.model.plan import Resources
from benchyard.providers.base import Job
from benchyard.providers.jobs.phases import PhaseEvent
from benchyard.providers.jobs.scaling import Demand, Scaling, expected_arrays
from benchyard.providers.jobs.shapes import shape_of
from benchyard.providers.jobs.tracker import JobTracker


class Queue:
    """The jobs of one shape on one site, with a clock that is set by hand."""

    def __init__(self, **keys):
        self.now = 0.0
        self.site = site_of("slurm", **{"lost_after": 60, **keys})
        self.shape = shape_of(self.site, Resources())
        self.tracker = JobTracker(60, lambda: self.now)
        self.scaling = Scaling(self.site, self.tracker)

    def submit(self, *ids):
        self.tracker.sending("a", len(ids), group=self.shape.name)
        self.tracker.accepted("a", ids)
        return self.tracker.jobs[ids[0]]

    def needed(self, runs, pause_s=0):
        arrays = self.scaling.needed([Demand(self.shape.name, self.shape, runs)], 1000, True, pause_s)
        return sum(array.size for array in arrays)

    def surplus(self, at, runs):
        self.now = at
        return [tracked.job.id for tracked in self.scaling.surplus([Demand(self.shape.name, self.shape, runs)])]


@pytest.mark.parametrize("seed", range(40))
def test_every_run_gets_one_job_within_the_array_limit_and_max_jobs(seed):
    chance = random.Random(seed)
    queue = Queue(max_jobs=chance.choice([None, 1, 3, 10]))
    tracker = queue.tracker
    limit = chance.choice([1, 4, 1000])
    throttles = chance.random() < 0.5
    shapes = [shape_of(queue.site, Resources(cpus=cpus)) for cpus in range(1, chance.randint(2, 4))]
    waiting = {shape.name: chance.randint(1, 30) for shape in shapes}
    runs = sum(waiting.values())
    while any(waiting.values()):
        queue.now += 1
        demands = [Demand(shape.name, shape, waiting[shape.name]) for shape in shapes]
        assert not queue.scaling.surplus(demands)
        for shape, size, throttle in queue.scaling.needed(demands, limit, throttles, 0):
            assert 0 < size <= limit
            assert throttles or not throttle
            name = f"n{len(tracker.submissions)}"
            tracker.sending(name, size, throttle, shape.name)
            tracker.accepted(name, [f"{name}_{index}" for index in range(size)])
        left = Counter(tracked.job.name for tracked in tracker.jobs.values())
        may_run = sum(min(count, tracker.submissions[name].throttle or count) for name, count in left.items())
        assert 0 < may_run <= (queue.site.settings.max_jobs or runs)
        finished = chance.choice(list(tracker.jobs.values()))
        waiting[finished.group] -= 1
        tracker.remove(finished.job.id)
    assert sum(submission.count for submission in tracker.submissions.values()) == runs


def test_a_submission_in_doubt_is_not_made_again():
    queue = Queue()
    queue.tracker.adopt("a", 3, 0, queue.shape.name, in_doubt=True)
    assert [queue.needed(3), queue.needed(5)] == [0, 2]


def test_a_job_that_has_ended_unheard_may_yet_have_taken_a_run():
    queue = Queue()
    queue.submit("1")
    queue.tracker.learn([Job("1", "a", "ended", verdict="done")])
    assert queue.needed(1) == 0
    queue.tracker.remove("1")
    assert queue.needed(1) == 1


@pytest.mark.parametrize(("event", "needed"), [(PhaseEvent.SIGNALLED, 0), (PhaseEvent.FINISHED, 1)])
def test_the_place_of_a_signalled_job_is_not_filled_before_its_verdict(event, needed):
    queue = Queue(max_jobs=1)
    queue.tracker.advance(queue.submit("1"), event)
    assert queue.needed(1) == needed


def test_while_jobs_are_on_their_way_more_go_out_only_after_a_pause():
    queue = Queue()
    queue.submit("1")
    assert queue.needed(3, pause_s=5) == 0
    queue.now = 5
    assert queue.needed(3, pause_s=5) == 2


def test_packed_jobs_are_asked_for_by_their_slots():
    queue = Queue(pack=True, slots=4)
    assert [queue.needed(runs) for runs in (1, 4, 5, 100)] == [1, 1, 2, 4]


def test_the_last_waiting_jobs_are_taken_back_once_they_have_had_no_run_for_a_while():
    queue = Queue()
    queue.submit("1", "2", "3")
    assert [queue.surplus(10, runs=3), queue.surplus(12, runs=1), queue.surplus(16, runs=1)] == [[], [], ["2", "3"]]


def test_a_reservation_that_waits_is_never_taken_back():
    queue = Queue(nodes=(2, 2))
    queue.submit("1")
    assert queue.surplus(999, runs=0) == []


@pytest.mark.parametrize(("keys", "surplus"), [({}, ["1"]), ({"nodes": (1, 1), "keep": True}, [])])
def test_a_job_that_runs_without_a_sign_of_life_is_taken_back_unless_jobs_last(keys, surplus):
    queue = Queue(**keys)
    queue.submit("1")
    queue.tracker.learn([Job("1", "a", "running")])
    assert [queue.surplus(59, runs=1), queue.surplus(61, runs=1)] == [[], surplus]


def test_the_expected_arrays_cover_all_runs():
    queue = Queue()
    arrays = expected_arrays(queue.site, [Demand(queue.shape.name, queue.shape, 10)], 4, True)
    assert [array.size for array in arrays] == [4, 4, 2]


def test_the_name_of_a_shape_stays_from_version_to_version():
    """Waiting jobs would lose their places in the queue if it changed."""
    shape = shape_of(site_of("slurm", queue="long"), Resources(cpus=2))
    assert shape.name == "a2817b87"
    assert dataclasses.replace(shape, derived_walltime=True).name == shape.name
    assert dataclasses.replace(shape, slots=2).name != shape.name
