"""A campaign of very many runs starts without a look at each, and takes them in the same order as any other."""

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
    assert at_once.push_all(first_runs()) == ["local"]
    assert order_of(at_once) == expected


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
