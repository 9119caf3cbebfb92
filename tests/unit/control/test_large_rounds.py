"""A campaign of very many runs starts without a look at each, and takes them in the same order as any other."""

import random

import pytest

from benchyard.control.first_runs import FirstRuns
from benchyard.control.placement import queue
from benchyard.control.resume.selection import Selection, select_runs
from benchyard.control.runs import Run, RunsById
from benchyard.model.plan import Need, Plan, Point, RunSettings, Task
from benchyard.store.state import JournalState

POINTS = [Point(n // 200, "local", (n,), f"{n:016x}", 0, (0,) if n >= 200 else ()) for n in range(400)]
PLAN = Plan("c", 3, [Task("a", ("n",)), Task("b", ("n",))], [RunSettings(repeat=2)], [Need(0, (0,))], POINTS)


def first_runs():
    return select_runs(PLAN, JournalState(), Selection(range(len(POINTS))), {}, lambda _: True).runs


def order_of(waiting):
    """Every seventh run is queued once more, as for a retry."""
    taken = []
    while heads := waiting.heads():
        waiting.pop(heads[0])
        taken.append(heads[0].id)
        if len(taken) % 7 == 0:
            waiting.push(heads[0])
    return taken


def test_a_round_that_is_sorted_in_parts_has_the_same_order(monkeypatch):
    one_by_one = queue.RunQueue(PLAN)
    for run in first_runs():
        one_by_one.push(run)
    expected = order_of(one_by_one)
    monkeypatch.setattr(queue, "_LARGEST_WHOLE_ROUND", 10)
    at_once = queue.RunQueue(PLAN)
    at_once.push_all(first_runs())
    assert order_of(at_once) == expected


def mixed_plan(chance):
    """Tasks on two sites, whose points differ in their repeats."""
    has_weights = chance.random() < 0.5
    tasks = [Task(name, ("n",), chance.randint(1, 3) if has_weights else None) for name in "abc"]
    settings = [RunSettings(repeat=repeat) for repeat in (1, 2, 2, 4)]
    points = []
    for n in range(90):
        needs = (0,) if n >= 60 else ()
        points.append(Point(n // 30, chance.choice("xxy"), (n,), f"{n:016x}", chance.randrange(4), needs))
    return Plan("c", chance.randrange(100), tasks, settings, [Need(0, (0,))], points)


@pytest.mark.parametrize("largest_whole_round", [3, 10_000])
def test_runs_that_are_made_late_are_the_same_and_come_in_the_same_order(monkeypatch, largest_whole_round):
    chance = random.Random(1)
    for _ in range(10):
        plan = mixed_plan(chance)
        positions = sorted(chance.sample(range(90), chance.choice([1, 50, 90])))
        ids = [run_id for position in positions for run_id in plan.run_ids(plan.points[position])]
        monkeypatch.setattr(queue, "_LARGEST_WHOLE_ROUND", 10_000)
        sorted_whole = queue.RunQueue(plan)
        for run in FirstRuns(plan, positions):
            sorted_whole.push(run)
        expected = order_of(sorted_whole)
        monkeypatch.setattr(queue, "_LARGEST_WHOLE_ROUND", largest_whole_round)
        runs = FirstRuns(plan, positions)
        made_late = queue.RunQueue(plan)
        made_late.push_all(runs)
        assert order_of(made_late) == expected
        assert len(runs) == runs.counts_by_task().total() == len(ids)
        assert [run.id for run in runs] == ids
        one_by_one = queue.RunQueue(plan)
        for run in runs:
            one_by_one.push(run)
        assert order_of(one_by_one) == expected


def test_a_run_is_one_object_before_and_after_all_are_listed():
    runs = first_runs()
    early = runs.run(7, 2)
    assert runs.run(7, 2) is early
    assert runs[15] is early
    assert runs.run(7, 2) is early
    assert runs.run(9, 1) is runs[18]


def test_a_run_is_found_by_an_id_that_was_never_worked_out():
    runs = first_runs()
    by_id = RunsById()
    by_id.add(runs)
    by_id.note(runs[5])
    assert by_id[runs[5].id] is runs[5]
    assert sum(isinstance(run.identity, str) for run in runs) == 1
    assert by_id[POINTS[9].run_id(2)] is runs[19]
    by_id.add([Run("added", 0, 3)])
    assert list(by_id) == [*(run_id for point in POINTS for run_id in PLAN.run_ids(point)), "added"]
    assert "unknown" not in by_id
