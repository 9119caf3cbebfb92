"""The time of an attempt that was cut short is a true lower bound."""

from benchyard.model.plan import TIMES
from benchyard.runtime.executors.collector import with_checkpoint_time
from benchyard.transport.events import AttemptEnded

LOST = AttemptEnded("a", 1, "lost", "the host was lost")


def test_it_has_worked_until_its_last_write():
    ended = with_checkpoint_time(LOST, began=100, written=130, now=140)
    assert (ended.metrics, ended.bounds, ended.progressed) == ({"wall_s": 30}, TIMES, True)


def test_a_file_that_is_dated_in_the_future_adds_no_time():
    ended = with_checkpoint_time(LOST, began=100, written=3730, now=140)
    assert not ended.metrics
    assert (ended.bounds, ended.progressed) == (TIMES, True)
