"""`repeat: {min, max, precision}`: runs go to the points that are noisy."""

import os
import random
import signal
from collections import Counter

import pytest
from click.testing import CliRunner
from support.bench import wait_for

import benchyard
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.stats import precision
from benchyard.analysis.stats.summary import describe
from benchyard.analysis.wording import precision_notes
from benchyard.cli.commands.plan import plan as plan_command
from benchyard.control.controller import Controller
from benchyard.control.events import Finished, HostSize, HostsListed, Joined, Send
from benchyard.control.runs import Run
from benchyard.model.plan import Adaptive, Metric, Plan, Point, Rules, RunSettings, Task
from benchyard.model.records import Ended, Opened
from benchyard.store.state import JournalState

# x is spread evenly between 100 - noise and 100 + noise.
SWEEP = """
    params: {noise: [0, 4, 50]}
    run: echo ${{ noise }} ${{ run.repeat }} >> log; echo x=${{ 100 + noise * (run.repeat * 7 % 11 - 5) / 5 }} y=7
    metrics: {x: 'x=(\\S+)'}
    repeat: {min: 3, max: 20, precision: 4%, metric: x}
"""


def counts(rows):
    return list(Counter(str(row["params"]) for row in rows).values())


def notes(results="results/c"):
    return precision_notes.notes(benchyard.open_results(results)._view)


def test_runs_go_to_noisy_points_and_those_that_stay_noisy_are_named(bench):
    quiet, middling, wild = counts(bench.run(SWEEP))
    assert quiet == 3 < middling < wild == 20
    figures = benchyard.open_results("results/c").summary("x")[1]
    assert figures["n"] == middling and figures["median_high"] - figures["median_low"] <= 0.08 * figures["median"]
    assert notes() == [
        "1 point did not reach the `precision` of `repeat`:",
        "  noise=50: x is ± 24% after 20 runs. For 4%, raise `max` to about 710.",
    ]
    assert counts(bench.run()) == [quiet, middling, wild] and len(bench.lines()) == quiet + middling + wild


def test_another_goal_keeps_every_result_and_adds_what_is_missing(bench):
    before = counts(bench.run(SWEEP, tag="first"))
    assert counts(bench.run(SWEEP.replace("4%", "60%"))) == before and not notes()
    assert counts(bench.run(SWEEP.replace("max: 20", "max: 6"))) == [3, 6, 6]
    assert counts(bench.run(SWEEP, repeat=4)) == [4, 4, 4]
    assert len(bench.lines()) == sum(before) + 1
    assert counts(bench.run(SWEEP.replace("4%", "1%").replace("20", "22"))) == [4, 22, 22]
    assert len(bench.lines()) == 48
    assert counts(bench.rows("results/c@first")) == before
    benchyard.open_results("results/c").clean(keep_snapshots=1)
    assert all((bench.results / row["dir"]).is_dir() for row in bench.rows())


@pytest.mark.slow
def test_changed_rules_apply_to_added_runs_and_plan_shows_the_batch_that_is_due(bench):
    assert counts(bench.run(SWEEP.replace("x=(", "y=("))) == [3, 3, 3]
    bench.write(SWEEP)
    table = CliRunner().invoke(plan_command, ["c.yaml"]).stdout
    assert [line.split() for line in table.splitlines()[2:]] == [["0", "0", "3"], ["4", "3", "3"], ["50", "3", "3"]]
    assert counts(bench.run())[2] == 20
    assert {row["metrics"]["x"] for row in bench.run(SWEEP.replace("x=(", "y=("))} == {7}


def test_fresh_starts_again_from_the_fewest_runs(bench):
    text = """
        run: test -e calm && echo 100 || echo ${{ 100 + run.repeat % 2 * 50 }}
        metrics: {x: '\\d+'}
        repeat: {min: 2, max: 9, metric: x}
    """
    assert len(bench.run(text)) == 9
    bench.write("", "calm")
    assert len(bench.run(text.replace("max: 9", "max: 4"), fresh=True)) == 2
    assert [row["metrics"]["x"] for row in bench.run(text)] == [100, 100]


@pytest.mark.slow
def test_a_point_that_fails_is_given_up_until_its_runs_are_tried_again(bench):
    rows = bench.run("""
        params: {good: [0, 8]}
        run: test -e fixed -o ${{ run.repeat }} -le ${{ good }}; echo ${{ 100 + run.repeat % 2 * 50 }}
        metrics: {x: '\\d+'}
        repeat: {min: 4, max: 20, metric: x}
    """)
    assert counts(rows) == [4, 16]
    assert sorted(notes()[1:]) == [
        "  good=0: given up, as 4 of 4 runs gave no x.",
        "  good=8: given up, as 8 of 16 runs gave no x.",
    ]
    bench.write("", "fixed")
    rows = bench.run(rerun=rows[-1]["id"])
    assert [row["status"] for row in rows[-6:]] == ["failed", "passed", *["pending"] * 4]
    rows = bench.run(retry_failed=True)
    assert counts(rows) == [20, 20] and {row["status"] for row in rows} == {"passed"}


@pytest.mark.slow
def test_added_runs_are_redone_with_what_they_need(bench):
    text = """
        tasks:
          build: {run: 'echo 50 > ${{ run.dir }}/noise'}
          measure:
            needs: build
            run: echo $(( 100 + ${{ run.repeat % 2 }} * $(cat ${{ needs.build.dir }}/noise) ))
            metrics: {x: '\\d+'}
            repeat: {min: 2, max: 6, metric: x}
    """
    first = bench.run(text)
    again = bench.run(rerun=first[0]["id"])
    assert len(again) == 7 and {row["status"] for row in again} == {"passed"}
    assert not {row["dir"] for row in first} & {row["dir"] for row in again}
    assert [row["status"] for row in bench.run(task="build", fresh=True)] == ["passed", "pending", "pending"]


@pytest.mark.slow
def test_a_killed_campaign_goes_on_without_making_any_run_twice(bench):
    wait = "test ${{ run.repeat }} != 7 || until test -e go; do sleep 0.02; done; echo x="
    bench.write(SWEEP.replace("[0, 4, 50]", "50").replace("echo x=", wait))
    controller = bench.start("run", "c.yaml")
    wait_for(lambda: "50 7" in bench.lines())
    os.kill(controller.pid, signal.SIGKILL)
    controller.communicate()
    assert not benchyard.open_results("results/c").ok
    bench.write("", "go")
    assert [row["status"] for row in bench.run()] == ["passed"] * 20
    assert sorted(bench.lines()) == sorted(f"50 {repeat}" for repeat in range(1, 21))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tasks: {a: {repeat: {max: 9}}, b: {needs: a}}", 'the needed task "a" has adaptive repeats'),
        ("repeat: {min: 9, max: 5}", "less than `min`"),
        ("repeat: {metric: wal_s}", "wall_s"),
        ("repeat: {precision: 0.02}", "Write it like 2%"),
        ("params: {n: [1, 2]}\nrepeat: {max: 9000000}", "more than 10,000,000 runs"),
    ],
)
def test_what_cannot_be_repeated_so_is_refused(bench, text, message):
    with pytest.raises(benchyard.InputError, match=message):
        bench.run(f"run: 'true'\n{text}")


def waves(size, metrics, metric="wall_s", points=1):
    """The orders that are under way together on one host. `metrics` gives a value for each."""
    run_settings = RunSettings(
        5, rules=Rules(metrics=(Metric("table", by="size"),)), adaptive=Adaptive(100, 0.02, metric)
    )
    plan = Plan("p", 0, [Task("t")], [run_settings], points=[Point(0, "s", (), str(n), 0) for n in range(points)])
    runs = [Run(point.run_id(n), index, n) for index, point in enumerate(plan.points) for n in range(1, 6)]
    controller = Controller(plan, JournalState(), runs)
    controller.handle(HostsListed("s", None if size.queue else (size,)))
    controller.handle(Joined("lease", "s", "host", size))
    found = []
    while sends := [action for action in controller.actions() if isinstance(action, Send)]:
        found.append(sends)
        for send in sends:
            controller.handle(Finished(Ended(send.attempt.id, 1, "passed", metrics={metric: metrics(send)})))
    assert controller.done and controller.counts[0]["passed"] == sum(map(len, found)) and not controller.may_add_runs
    return found


def batches(size, metrics, metric="wall_s"):
    return list(map(len, waves(size, lambda send: metrics(send.repeat), metric)))


def test_added_runs_are_interleaved_in_rounds():
    sends = [
        send for (send,) in waves(HostSize(1), lambda send: 100 + send.repeat * 7 % 11 * 3**send.point / 5, points=4)
    ]
    assert len(set(Counter(send.point for send in sends).values())) == 4
    assert [send.repeat for send in sends] == sorted(send.repeat for send in sends)


def test_batches_fill_free_slots_and_wait_in_a_queue_only_a_few_times():
    assert batches(HostSize(10_000, queue="unpacked"), lambda repeat: 1 + repeat % 2) == [5, 15, 60, 20]
    assert batches(HostSize(12), lambda repeat: 1 + repeat % 2)[:3] == [5, 12, 12]


def test_every_row_of_a_table_must_be_precise_but_for_those_that_most_runs_lack():
    assert sum(batches(HostSize(4), lambda repeat: {"1": 5, "2": 1 + repeat % 2}, "table")) == 100
    assert sum(batches(HostSize(4), lambda repeat: {"1": 5, f"{repeat}th": repeat}, "table")) == 5


@pytest.mark.parametrize("value", [0, None, -9])
def test_values_with_no_spread_or_no_finite_value_cost_nothing_more(value):
    assert sum(batches(HostSize(4), lambda _: value)) == 5


@pytest.mark.parametrize("value", [lambda n: n % 7 - 3, lambda n: (-1) ** n * 1e308, lambda n: -1 - n % 2])
def test_a_median_of_any_size_or_sign_ends_at_max(value):
    assert sum(batches(HostSize(4), value)) == 100


@pytest.mark.parametrize(("figure", "runs"), [("mean", 5), ("median", 7)])
def test_a_stored_point_that_was_precise_by_its_mean_stays_finished(figure, runs):
    point = Point(0, "s", (), "p", 0)
    plan = Plan("p", 0, [Task("t")], [RunSettings(5, adaptive=Adaptive(100, 0.02))], points=[point])
    journal_state = JournalState()
    journal_state.apply(Opened(0, "", "", "", precision_of=figure))
    for repeat in range(1, 6):
        journal_state.apply(Ended(point.run_id(repeat), 1, "passed", metrics={"wall_s": 1000 + repeat}))
    assert len(ResultsView(None, plan, journal_state, [point]).run_ids(point)) == runs


def test_stopping_early_keeps_intervals_honest():
    chance, goal, hits = random.Random(1), Adaptive(100, 0.02), 0
    for _ in range(2000):
        values, more = [], 5
        while more:
            values += [chance.gauss(1, 0.025) for _ in range(more)]
            more = precision.batch_size(len(values), precision.values_lacking(values, goal), goal)
        figures = describe(values)
        hits += figures["median_low"] <= 1 <= figures["median_high"]
    assert hits >= 0.93 * 2000


@pytest.mark.slow
def test_on_a_scheduler_each_batch_is_one_array(farm):
    farm.write(SWEEP.replace("[0, 4, 50]", "50").replace("max: 20", "max: 12").replace(">> log", ""))
    rows, _ = farm.run()
    assert [row["status"] for row in rows] == ["passed"] * 12
    assert len(farm.lsf.calls("bsub")) == 2
