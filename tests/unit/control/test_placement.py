"""Which hosts the controller gives its runs to."""

from benchyard.control.controller import Controller
from benchyard.control.events import AllocationFailed, Finished, HostSize, HostsListed, Joined, Quarantine, Send
from benchyard.control.runs import Run
from benchyard.model.plan import Plan, Point, Resources, RunSettings, Task
from benchyard.model.records import Ended
from benchyard.store.state import JournalState

SMALL = Resources(cpus=1)
LARGE = Resources(cpus=8)


def controller_of(*settings):
    """With one point for each of the settings, on the site `s`."""
    points = [Point(0, "s", (), f"point{n}", n) for n in range(len(settings))]
    plan = Plan("p", 0, [Task("t")], list(settings), [], points)
    runs = []
    for index, point in enumerate(points):
        runs += [Run(run_id, index, repeat) for repeat, run_id in enumerate(plan.run_ids(point), 1)]
    return Controller(plan, JournalState(), runs)


def sends(controller):
    return [action for action in controller.actions() if isinstance(action, Send)]


def test_on_demand_no_kind_of_run_waits_for_another():
    controller = controller_of(RunSettings(2, resources=LARGE), RunSettings(3, resources=SMALL))
    controller.handle(HostsListed("s", None, on_demand=True))
    assert sends(controller) == []
    assert controller.waiting_runs("s") == {LARGE: 2, SMALL: 3}
    controller.handle(Joined("a", "s", "a", HostSize(2, dedicated_to=SMALL)))
    assert [send.point for send in sends(controller)] == [1, 1]
    assert controller.waiting_runs("s") == {LARGE: 2, SMALL: 1}


def test_a_single_use_host_takes_one_run():
    controller = controller_of(RunSettings(2, resources=SMALL))
    controller.handle(HostsListed("s", None, on_demand=True))
    controller.handle(Joined("a", "s", "a", HostSize(1, dedicated_to=SMALL, single_use=True)))
    (send,) = sends(controller)
    controller.handle(Finished(Ended(send.attempt.id, 1, "passed")))
    assert sends(controller) == []
    assert controller.is_draining("a")


def test_where_no_host_can_be_made_a_bad_container_fails_and_a_large_run_is_skipped():
    controller = controller_of(RunSettings(2, resources=LARGE), RunSettings(3, resources=SMALL))
    controller.handle(HostsListed("s", None, on_demand=True))
    controller.handle(AllocationFailed("s", "", LARGE, "too big", is_setup_fault=False))
    controller.handle(AllocationFailed("s", "", SMALL, "no such image", is_setup_fault=True))
    assert sends(controller) == []
    assert (controller.counts[0]["skipped"], controller.counts[0]["failed"]) == (2, 3)


def test_only_short_runs_are_ordered_ahead():
    def ordered_after_a_run_of(elapsed_s):
        controller = controller_of(RunSettings(100))
        controller.handle(HostsListed("s", (HostSize(1),)))
        controller.handle(Joined("a", "s", "a", HostSize(1)))
        (send,) = sends(controller)
        controller.handle(Finished(Ended(send.attempt.id, 1, "passed"), elapsed_s))
        return len(sends(controller))

    assert ordered_after_a_run_of(10) == 1
    assert ordered_after_a_run_of(1 / 32) == 8


def test_a_host_that_fails_every_run_is_quarantined_and_its_runs_are_made_elsewhere():
    controller = controller_of(RunSettings(12))
    controller.handle(HostsListed("s", (HostSize(1), HostSize(1))))
    for place, name in enumerate(["broken", "sound"]):
        controller.handle(Joined(name, "s", name, HostSize(1), place=place))
    quarantined = []
    while actions := controller.actions():
        for action in actions:
            if isinstance(action, Quarantine):
                quarantined.append(action.lease)
            elif isinstance(action, Send):
                status = "failed" if action.attempt.leases == ("broken",) else "passed"
                controller.handle(Finished(Ended(action.attempt.id, action.attempt.n, status)))
    assert quarantined == ["broken"]
    assert controller.counts[0]["passed"] == 12
