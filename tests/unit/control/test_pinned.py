"""Where and when the controller orders runs that are pinned to hosts."""

import heapq
import random

import pytest

from benchyard.campaign.host_pairs import all_pairs
from benchyard.control.controller import Controller
from benchyard.control.events import (
    AllocationFailed,
    Finished,
    HostDown,
    HostsChecked,
    HostSize,
    HostsListed,
    Joined,
    Left,
    OrdersRefused,
    Quarantine,
    Send,
)
from benchyard.control.runs import Run
from benchyard.model.host_states import HostState, HostStates
from benchyard.model.plan import Plan, Point, Resources, RunSettings, Task
from benchyard.model.records import Ended
from benchyard.store.state import JournalState

EACH = 0
PLAIN = 2
TASKS = [Task("each", ("node",), host_params=("node",)), Task("pairs", ("a", "b"), host_params=("a", "b")), Task("t")]


class Cluster:
    """A controller on the site `s`. Its points are tuples of hosts for the tasks with host parameters, or settings."""

    def __init__(self, points, most_runs=None, **settings):
        tested = [RunSettings(resources=Resources(nodes, exclusive=True), **settings) for nodes in (1, 2)]
        self.plan = Plan("p", 0, TASKS, tested)
        runs = []
        for index, given in enumerate(points):
            if isinstance(given, RunSettings):
                self.plan.run_settings.append(given)
                point = Point(PLAIN, "s", (), f"p{index}", len(self.plan.run_settings) - 1)
            else:
                point = Point(len(given) - 1, "s", tuple(given), f"p{index}", len(given) - 1)
            self.plan.points.append(point)
            runs += [Run(run_id, index, repeat) for repeat, run_id in enumerate(self.plan.run_ids(point), 1)]
        self.state = JournalState()
        self.controller = Controller(self.plan, self.state, runs, most_runs)
        self.tell = self.controller.handle
        self.quarantined = []

    def connect(self, names, slots=1, gpus=None):
        self.tell(HostsListed("s", tuple(HostSize(slots, 4, 2) for _ in names)))
        for place, name in enumerate(names):
            self.tell(Joined(name, "s", name, HostSize(slots, 4, (gpus or {}).get(name, 2)), place=place, name=name))
        return self

    def use_scheduler(self, orders_per_host=0, **states):
        self.tell(Joined("q", "s", "q", HostSize(10_000, queue="unpacked", orders_per_host=orders_per_host)))
        self.tell(HostsListed("s", None))
        self.tell(HostsChecked("s", HostStates(states)))
        return self

    def sends(self):
        actions = self.controller.actions()
        self.quarantined += [action.lease for action in actions if isinstance(action, Quarantine)]
        return [action for action in actions if isinstance(action, Send)]

    def pinned(self, sends):
        return ["".join(self.plan.pinned_hosts(self.plan.points[send.point])) for send in sends]

    def finish(self, send, status="passed", cause=None):
        self.tell(Finished(Ended(send.attempt.id, send.attempt.n, status, cause), elapsed_s=1.0))

    def drain(self, fails_on=()):
        """Finish all that can be ordered, a wave at a time. Returns the waves."""
        waves = []
        while sends := self.sends():
            waves.append(sends)
            for send in sends:
                self.finish(send, "failed" if set(send.attempt.leases) & set(fails_on) else "passed")
        return waves

    def untested(self):
        outcomes = [run.last for _, run in self.state.known_runs() if run.last]
        return [outcome.untested for outcome in outcomes if outcome.cause == "untested"]


def names(count):
    return [f"n{number}" for number in range(count)]


def test_each_run_goes_to_its_hosts_in_the_order_of_its_ranks():
    cluster = Cluster(["c", "ba", RunSettings(resources=Resources(2, hosts=("e", "d")))]).connect("abcde")
    assert sorted(send.attempt.leases for send in cluster.sends()) == [("b", "a"), ("c",), ("e", "d")]


@pytest.mark.parametrize(("count", "rounds"), [(8, 7), (9, 10), (80, 79)])
def test_the_pairs_of_n_hosts_take_about_n_rounds_even_where_hosts_have_several_slots(count, rounds):
    cluster = Cluster(all_pairs(names(count))).connect(names(count), slots=4)
    sizes = [len(wave) for wave in cluster.drain()]
    assert len(sizes) <= rounds and max(sizes) == count // 2
    assert cluster.controller.done


def test_runs_of_uneven_length_take_little_more():
    cluster = Cluster(all_pairs(names(60))).connect(names(60))
    rng = random.Random(1)
    now = 0.0
    under_way = []
    while not cluster.controller.done:
        for send in cluster.sends():
            heapq.heappush(under_way, (now + rng.uniform(0.8, 1.2), send.attempt.id, send))
        hosts = [lease for _, _, send in under_way for lease in send.attempt.leases]
        assert len(set(hosts)) == len(hosts)
        now, _, send = heapq.heappop(under_way)
        cluster.finish(send)
    assert now < 1.15 * 60


def test_repeats_go_round_by_round():
    cluster = Cluster(["ab", "ac"], repeat=2).connect("abc")
    assert [cluster.pinned(wave) for wave in cluster.drain()] == [["ab"], ["ac"], ["ab"], ["ac"]]


def test_a_busy_host_holds_up_only_its_own_runs():
    cluster = Cluster(["a", *all_pairs("abcde"), RunSettings(3)]).connect("abcde")
    sends = cluster.sends()
    (long_run,) = [send for send in sends if send.attempt.leases == ("a",)]
    for send in sends:
        if send is not long_run:
            cluster.finish(send)
    cluster.drain()
    assert cluster.controller.unsettled == 1 + 4
    cluster.finish(long_run)
    cluster.drain()
    assert cluster.controller.done


def test_the_cap_on_runs_under_way_holds():
    cluster = Cluster("abcde", most_runs=2).connect("abcde")
    assert [len(wave) for wave in cluster.drain()] == [2, 2, 1]


def test_a_pinned_point_warms_up_on_its_own_hosts():
    cluster = Cluster(["ba"], warmup=1, repeat=2).connect("abc")
    sends = [send for (send,) in cluster.drain()]
    assert [(send.repeat, send.attempt.leases) for send in sends] == [(k, ("b", "a")) for k in (0, 1, 2)]


def test_a_lost_run_waits_for_its_own_host_and_is_not_tested_once_that_is_down():
    cluster = Cluster(["a", "ab", "b"]).connect("abc")
    on_a, on_b = cluster.sends()
    cluster.finish(on_a, "failed", "lost")
    cluster.tell(Left("a"))
    cluster.finish(on_b)
    assert cluster.sends() == [] and cluster.controller.unsettled == 2
    cluster.tell(HostDown("s", "a", "no route"))
    assert cluster.sends() == [] and cluster.controller.done
    assert cluster.untested() == [{"a": "no route"}] * 2


def test_a_host_that_lacks_a_gpu_is_not_tested():
    points = [RunSettings(resources=Resources(gpus=2, hosts=(host,))) for host in "ab"]
    cluster = Cluster(points).connect("ab", gpus={"b": 1})
    assert cluster.pinned(cluster.sends()) == ["a"]
    assert cluster.untested() == [{"b": "the run needs 2 GPUs, but the host has 1"}]


def test_a_host_that_fails_every_run_keeps_its_pinned_failures():
    cluster = Cluster("ab", repeat=6).connect("ab")
    cluster.drain(fails_on="b")
    assert (cluster.controller.counts[EACH]["failed"], cluster.quarantined) == (6, [])


def test_a_host_is_quarantined_for_other_runs_only_once_its_pinned_ones_are_made():
    cluster = Cluster([RunSettings(30), "b", "c", "bc"]).connect("ab")
    cluster.tell(HostsListed("s", (HostSize(1, 4),) * 3))
    cluster.tell(Joined("c", "s", "c", HostSize(1, 4), name="c"))
    sends = cluster.sends()
    (on_c,) = [send for send in sends if send.attempt.leases == ("c",)]
    for send in sends:
        if send is not on_c:
            cluster.finish(send, "failed" if "b" in send.attempt.leases else "passed")
    cluster.drain(fails_on="b")
    assert (cluster.controller.counts[PLAIN]["passed"], cluster.quarantined) == (30, [])
    cluster.finish(on_c)
    assert [cluster.pinned(wave) for wave in cluster.drain()] == [["bc"]]
    assert cluster.quarantined == ["b"]


def test_a_scheduler_gets_one_test_for_each_host_at_a_time():
    cluster = Cluster([*"abcdef", *all_pairs("abcdef")]).use_scheduler()
    assert [len(wave) for wave in cluster.drain()] == [6, 3, 3, 3, 3, 3]


@pytest.mark.parametrize(("orders_per_host", "waves"), [(0, [5]), (2, [2, 2, 1])])
def test_a_scheduler_gets_other_runs_on_the_same_hosts_together_unless_it_is_a_reservation(orders_per_host, waves):
    cluster = Cluster([RunSettings(5, resources=Resources(hosts=("a",)))]).use_scheduler(orders_per_host)
    assert [len(wave) for wave in cluster.drain()] == waves


def test_no_host_waits_in_a_scheduler_for_a_busy_one_while_it_has_other_work():
    cluster = Cluster(all_pairs("abcd")).use_scheduler(a=HostState(is_busy=True))
    order = [pair for wave in cluster.drain() for pair in cluster.pinned(wave)]
    assert ["a" in pair for pair in order[:2]] == [False, False] and len(order) == 6


def test_an_order_gives_way_when_one_of_its_hosts_turns_out_busy_or_drained():
    cluster = Cluster(["ab", "bc"]).use_scheduler()
    (first,) = cluster.sends()
    assert not cluster.controller.should_give_way(first.attempt.id)
    cluster.tell(HostsChecked("s", HostStates({"a": HostState(is_busy=True)})))
    assert cluster.controller.should_give_way(first.attempt.id)
    cluster.tell(OrdersRefused("q", [(first.attempt.id, 1)], None))
    (other,) = cluster.sends()
    assert cluster.pinned([other]) == ["bc"]
    cluster.finish(other)
    (again,) = cluster.sends()
    assert not cluster.controller.should_give_way(again.attempt.id)
    cluster.tell(HostsChecked("s", HostStates({"a": HostState("drained")})))
    assert cluster.controller.should_give_way(again.attempt.id)
    cluster.tell(OrdersRefused("q", [(again.attempt.id, 1)], None))
    assert cluster.sends() == [] and cluster.untested() == [{"a": "drained"}]


def test_a_refusal_skips_only_the_runs_on_those_hosts_and_blames_no_host_of_a_pair():
    cluster = Cluster(["a", "b", "cd"]).use_scheduler()
    on_a, on_b, pair = cluster.sends()
    cluster.tell(OrdersRefused("q", [(on_a.attempt.id, 1), (pair.attempt.id, 1)], "too big"))
    cluster.finish(on_b)
    assert cluster.sends() == [] and cluster.controller.done
    assert sorted(cluster.untested(), key=len) == [{}, {"a": "too big"}]


def test_hosts_made_on_demand_are_asked_for_one_test_at_a_time_and_get_their_ranks_by_name():
    cluster = Cluster(["ba", "ac"])
    cluster.tell(HostsChecked("s", HostStates()))
    cluster.tell(HostsListed("s", None, on_demand=True))
    assert cluster.sends() == []
    (first,) = cluster.controller.waiting_runs("s")
    for place, node in enumerate("ab"):
        size = HostSize(1, dedicated_to=first, single_use=True)
        cluster.tell(Joined(f"pod-{node}", "s", f"pod-{node}", size, place=place, member="job", name=node))
    ((send,),) = cluster.drain()
    assert send.attempt.leases == ("pod-b", "pod-a")
    (second,) = cluster.controller.waiting_runs("s")
    cluster.tell(AllocationFailed("s", "", second, "no room", is_setup_fault=False))
    assert (second.hosts, cluster.sends(), cluster.untested()) == (("a", "c"), [], [{}])
