"""The hosts of one attempt start together and tear down together."""

import pytest

from benchyard.agent.rules.barrier import Barrier


def order(do):
    return {"do": do, "id": "run", "n": 1}


@pytest.fixture
def barrier():
    return Barrier("run", 1, ["a", "b"])


def test_hosts_go_on_only_when_all_have_come_as_far(barrier):
    assert barrier.note_ready("a", failed=False) is None
    assert barrier.note_ready("b", failed=False) == order("go")
    assert barrier.note_ran("b", failed=False) is None
    assert barrier.note_ran("a", failed=False) == order("finish")


def test_an_event_that_is_replayed_gives_no_second_order(barrier):
    barrier.note_ready("a", failed=False)
    barrier.note_ready("b", failed=False)
    assert barrier.note_ready("b", failed=False) is None
    assert barrier.order == order("go")


def test_one_failure_cancels_all_hosts_for_good(barrier):
    assert barrier.note_ran("a", failed=True) == order("cancel")
    assert barrier.note_ran("b", failed=False) is None


@pytest.mark.parametrize(("cause", "told"), [(None, "finish"), ("teardown", "finish"), ("lost", "cancel")])
def test_a_host_that_has_ended_is_not_waited_for(barrier, cause, told):
    barrier.note_ran("a", failed=False)
    assert barrier.note_ended("b", cause) == order(told)


@pytest.mark.parametrize(
    ("started_by", "afresh"), [(["r.1", "r.1"], False), (["r.1", ""], True), (["r.1", "q.1"], True), (["", ""], True)]
)
def test_a_service_starts_once_all_hosts_are_held_and_is_kept_only_if_all_its_hosts_have_it(started_by, afresh):
    barrier = Barrier("id", 1, ["client", "first", "second"])
    assert barrier.note_service("first", "found", started_by[0], 20001) is None
    assert barrier.note_service("second", "found", started_by[1], None) is None
    order = barrier.note_service("client", "found", None, None)
    assert order == {"do": "start_service", "id": "id", "n": 1, "afresh": afresh, "port": 20001}
    assert barrier.note_service("second", "up", None, 20002) is None
    assert barrier.note_ready("second", failed=False) is None
    assert barrier.note_service("first", "up", None, 20002) == {"do": "serving", "id": "id", "n": 1, "port": 20002}
