"""The order and the hosts of runs that share a service."""

import itertools
import random

import pytest

from benchyard.control.controller import Controller
from benchyard.control.events import Finished, HostSize, HostsListed, Joined, Left, Send
from benchyard.control.runs import Run
from benchyard.model.plan import Plan, Point, Resources, RunSettings, ServiceSettings, Task
from benchyard.model.records import Ended
from benchyard.model.services import group_of
from benchyard.store.state import JournalState

BESIDE = Resources(has_service=True)


def controller_of(services, restart="round", resources=BESIDE, most_runs=None, **counts):
    """Each service has three points, on the site `s`."""
    settings = [RunSettings(**counts, resources=resources, service=ServiceSettings(name, restart)) for name in services]
    points = [Point(0, "s", (), f"point{n}", n % len(services)) for n in range(3 * len(services))]
    plan = Plan("p", 0, [Task("t", has_service=True)], settings, [], points)
    runs = []
    for index, point in enumerate(points):
        runs += [Run(run_id, index, repeat) for repeat, run_id in enumerate(plan.run_ids(point), 1)]
    return Controller(plan, JournalState(), runs, most_runs)


def join(controller, names, slots=4):
    controller.handle(HostsListed("s", (HostSize(slots),) * len(names)))
    for place, name in enumerate(names):
        controller.handle(Joined(name, "s", name, HostSize(slots), place=place))


def sends(controller):
    return [action for action in controller.actions() if isinstance(action, Send)]


def play(controller, cause_of=lambda send: None, elapsed_s=1.0, most_under_way=99):
    """End attempts in a seeded order, each host's in the order in which they came. Returns all that were sent."""
    rng = random.Random(1)
    sent = sends(controller)
    under_way = list(sent)
    while under_way:
        assert len(under_way) <= most_under_way
        leases = rng.choice(under_way).attempt.leases
        send = next(send for send in under_way if send.attempt.leases == leases)
        under_way.remove(send)
        cause = cause_of(send)
        outcome = Ended(send.attempt.id, send.attempt.n, "failed" if cause else "passed", cause)
        controller.handle(Finished(outcome, elapsed_s))
        more = sends(controller)
        sent += more
        under_way += more
    assert controller.done
    return sent


def starts(controller, sent):
    """The group of each instance that the hosts have had to start."""
    plan = controller.plan
    found = []
    for leases in {send.attempt.leases for send in sent}:
        own = [send for send in sent if send.attempt.leases == leases]
        groups = [group_of(plan, plan.points[send.point], send.repeat or send.warms_repeat) for send in own]
        found += [group for group, _ in itertools.groupby(groups)]
    return found


@pytest.mark.parametrize("hosts", ["a", "abc"])
@pytest.mark.parametrize("elapsed_s", [1.0, 0.01], ids=["long runs", "short runs"])
@pytest.mark.parametrize(("restart", "count"), [("round", 12), ("never", 4), ("run", 36)])
def test_each_group_is_started_once_however_many_hosts_there_are(hosts, elapsed_s, restart, count):
    controller = controller_of("wxyz", restart, repeat=3)
    join(controller, hosts)
    sent = play(controller, elapsed_s=elapsed_s)
    assert len(starts(controller, sent)) == count
    assert {send.attempt.leases[0] for send in sent} == set(hosts)


def test_rounds_are_kept_and_the_services_take_their_turns_in_another_order_in_each():
    controller = controller_of("wxyz", repeat=4)
    join(controller, "a")
    groups = starts(controller, play(controller, most_under_way=1))
    assert [group.round for group in groups] == sorted([1, 2, 3, 4] * 4)
    assert len({tuple(group.service for group in groups if group.round == number) for number in range(1, 5)}) > 1


def test_a_retry_goes_to_the_instance_that_is_running():
    controller = controller_of("xy", retries=1)
    join(controller, "abc")
    sent = play(controller, lambda send: "exit" if send.attempt.n == 1 and send.point % 3 == 1 else None)
    assert len(sent) == 8 and len(starts(controller, sent)) == 2


@pytest.mark.parametrize(("restart", "count"), [("round", 12), ("never", 6), ("run", 12)])
@pytest.mark.parametrize("hosts", ["a", "ab"])
def test_each_point_is_warmed_on_each_instance_however_short_its_runs_are(hosts, restart, count):
    controller = controller_of("xy", restart, repeat=2, warmup=1)
    join(controller, hosts)
    sent = play(controller, elapsed_s=0.01)
    assert len([send for send in sent if not send.repeat]) == count
    assert len(starts(controller, sent)) == len(set(starts(controller, sent)))


def test_a_point_is_warmed_again_after_its_service_has_died():
    controller = controller_of("x", "never", warmup=1, retries=1)
    join(controller, "a")
    sent = play(controller, lambda send: "service" if send.repeat and send.attempt.n == 1 else None)
    assert [send.repeat for send in sent] == [0, 1] * 6


def test_the_runs_of_a_host_that_has_gone_move_to_another():
    controller = controller_of("x")
    join(controller, "ab")
    (send,) = sends(controller)
    controller.handle(Left(send.attempt.leases[0]))
    assert [send.attempt.leases for send in play(controller)] == [("b",)] * 3


def test_a_service_with_a_host_of_its_own_keeps_both_hosts():
    controller = controller_of("xyz", resources=Resources(nodes=2, has_service=True, service_nodes=1), repeat=2)
    join(controller, "abcde")
    assert len(starts(controller, play(controller))) == 6


def test_the_cap_on_runs_under_way_holds():
    controller = controller_of("xyz", most_runs=2, repeat=2)
    join(controller, "abc")
    assert len(play(controller, most_under_way=2)) == 18


def test_hosts_are_made_for_groups_and_not_for_runs():
    controller = controller_of("xy")
    controller.handle(HostsListed("s", None, on_demand=True))
    assert sends(controller) == []
    assert controller.waiting_runs("s") == {BESIDE: 2}
    for name in "ab":
        controller.handle(Joined(name, "s", name, HostSize(1, dedicated_to=BESIDE)))
    assert len(starts(controller, play(controller))) == 2


def test_a_scheduler_gets_all_orders_at_once_with_each_group_together():
    controller = controller_of("xyz", repeat=2)
    controller.handle(HostsListed("s", None))
    controller.handle(Joined("a", "s", "a", HostSize(100, queue="packed")))
    sent = sends(controller)
    assert len(sent) == 18 and len(starts(controller, sent)) == 6
