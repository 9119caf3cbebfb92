"""Closure, depth and staleness in a plan's needs."""

from benchyard.control.needs.graph import NeedsGraph
from benchyard.control.runs import Run
from benchyard.model.plan import Need, Plan, Point, RunSettings, Task
from benchyard.model.records import Attempt, Ended, Ordered
from benchyard.store.state import JournalState

BUILD_A, BUILD_B, TIME_A, TIME_B, MERGE = range(5)
PLAN = Plan(
    "p",
    tasks=[Task("build"), Task("time"), Task("merge")],
    run_settings=[RunSettings()],
    needs=[Need(0, (BUILD_A,)), Need(0, (BUILD_B,)), Need(1, (TIME_A, TIME_B))],
    points=[
        Point(0, "s", (), "build a", 0),
        Point(0, "s", (), "build b", 0),
        Point(1, "s", (), "time a", 0, (0,)),
        Point(1, "s", (), "time b", 0, (1,)),
        Point(2, "s", (), "merge", 0, (2,)),
    ],
)
GRAPH = NeedsGraph(PLAN)
IDS = [point.run_id(1) for point in PLAN.points]


def after_running(*points):
    state = JournalState()
    for point in points:
        n = state.of(IDS[point]).n + 1
        state.apply(Ordered([Attempt(IDS[point], n, "", ("lease",))]))
        state.apply(Ended(IDS[point], n, "passed"))
    return state


def reusable(state, redo=None):
    runs = [Run(run_id, point, 1, redo=point == redo) for point, run_id in enumerate(IDS)]
    return [run.point for run in GRAPH.reusable(state, runs)]


def test_the_closure_has_all_that_is_needed_in_the_plans_order():
    assert GRAPH.closure([TIME_B]) == [BUILD_B, TIME_B]
    assert GRAPH.closure([MERGE, BUILD_A]) == [BUILD_A, BUILD_B, TIME_A, TIME_B, MERGE]


def test_dependents_are_found_through_other_points():
    assert GRAPH.dependents([BUILD_A]) == {TIME_A, MERGE}


def test_depths_count_what_comes_before_and_heights_what_comes_after():
    assert GRAPH.depths() == [0, 0, 1, 1, 2]
    assert GRAPH.task_heights() == [2, 1, 0]


def test_all_that_rests_on_a_run_that_was_redone_is_stale():
    assert GRAPH.outdated(after_running(*range(5))) == []
    state = after_running(*range(5), BUILD_A)
    assert GRAPH.outdated(state) == [IDS[TIME_A], IDS[MERGE]]
    assert reusable(state) == [BUILD_A, BUILD_B, TIME_B]


def test_nothing_that_rests_on_a_run_that_will_be_redone_is_reusable():
    assert reusable(after_running(*range(5)), redo=BUILD_B) == [BUILD_A, TIME_A]
