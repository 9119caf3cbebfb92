"""A value that is only a bound stays marked, in every format and in all that is derived from it."""

import csv
import io
import json
from pathlib import Path

import pytest
from support.invented import grid, results
from support.measured import around, measured

from benchyard.analysis import judge
from benchyard.analysis.charts import pictures
from benchyard.analysis.charts.plot import plot
from benchyard.analysis.comparisons import gate
from benchyard.analysis.comparisons.compare_results import compare
from benchyard.analysis.data.grouping import groups, summary_rows
from benchyard.analysis.data.view import ResultsView
from benchyard.analysis.export import formats
from benchyard.analysis.report import tables
from benchyard.analysis.report.notebook import overview
from benchyard.analysis.wording.answer import answer
from benchyard.display import comparisons, summaries
from benchyard.model.plan import TIMES, Metric, Monitor, Plan, Point, Rules, RunSettings, Task
from benchyard.model.records import Ended, Opened
from benchyard.store.state import JournalState

MEASURED = {"wall_s": 4.0, "user_s": 3.0, "sys_s": 0.0, "max_rss_bytes": 9000}


def one_run(bounds=TIMES, **expressions):
    """A run whose metrics are computed as the product computes them. After a lost attempt, its times are bounds."""
    metrics = tuple(Metric(name, expr=source) for name, source in expressions.items())
    run_settings = RunSettings(rules=Rules(metrics=metrics, values={"work": 8}))
    point = Point(0, "local", (-2,), "p", 0)
    plan = Plan("c", tasks=[Task("c", ("n",))], run_settings=[run_settings], points=[point])
    attempt = Ended(point.run_id(1), 1, "passed", metrics=MEASURED, bounds=bounds)
    journal_state = JournalState()
    journal_state.apply(Opened(0, "", "", ""))
    journal_state.apply(judge.judge_attempt(attempt, run_settings, "", plan.params(point), Path()))
    return ResultsView(Path(), plan, journal_state, [point])


@pytest.mark.parametrize(
    ("source", "bound"),
    [
        ("1000 / wall_s", "upper"),
        ("work * wall_s + sys_s", "lower"),
        ("n * wall_s", "upper"),
        ("1 / rate", "lower"),
        ("log(rate)", "upper"),
        ("[wall_s, 2 * wall_s]", "lower"),
        ("user_s / wall_s", "unknown"),
        ("abs(wall_s - 5)", "unknown"),
        ("max_rss_bytes / 1000", "lower"),
        ("work * n", None),
    ],
)
def test_a_bound_follows_an_expression_in_its_direction(source, bound):
    (row,) = one_run(x=source, rate="work / wall_s").rows()
    assert row["status"] == "passed" and row["bounds"].get("x") == bound


def test_a_peak_that_is_an_upper_bound_leaves_the_times_exact():
    (row,) = one_run(("max_rss_bytes",), per_byte="work / max_rss_bytes", rate="work / wall_s").rows()
    assert row["bounds"] == {"max_rss_bytes": "upper", "per_byte": "lower"}


def test_what_a_monitor_missed_of_a_lost_attempt_makes_its_totals_bounds():
    view = results([{}], lambda: 1, 1, monitors=(Monitor("power"),), bounds=lambda _: TIMES)
    ((_, run),) = view.journal_state.known_runs()
    run.last.metrics.update(energy_j=5, power_w_max=2, power_w_mean=1)
    assert next(view.rows())["bounds"] == dict.fromkeys(("wall_s", "energy_j", "power_w_max"), "lower")


def test_every_format_marks_it():
    view = one_run(rate="1000 / wall_s")
    rows = list(view.rows())
    assert json.loads(formats.to_json(rows))[0]["bounds"]["rate"] == "upper"
    (flat,) = csv.DictReader(io.StringIO(formats.to_csv(rows).decode()))
    assert (flat["wall_s"], flat["bounds.wall_s"], flat["bounds.rate"]) == ("4.0", "lower", "upper")
    assert b'name="bounds.rate" value="upper"' in formats.to_junit(rows)
    assert [row["bound"] for row in summary_rows(view, list(groups(view, ["wall_s", "rate"])))] == ["lower", "upper"]
    assert "≥ 4 s" in (text := summaries.summary_text(view)) and "≤ 250" in text and "only bounds" in text
    assert r"$\leq$ 250" in summaries.marked_up(view, list(groups(view)), "latex", ())
    assert "≤ 250" in overview(view)
    columns = tables.runs(view, list(view.runs()), list(view.rows()), ["rate"], ["rate"])
    assert [column["before"] for column in columns if column["name"] == "rate"] == [["≤ "]]


@pytest.mark.parametrize(
    ("points", "options", "mark"),
    [
        (grid(tool="ab"), {"y": "wall_s"}, '"text": "≥ 900'),
        (grid(n=[1, 2, 3, 4]), {"y": "wall_s"}, '"sign": "≥"'),
        (grid(a="pq", b="rs"), {"x": "a", "y": "b", "color": "wall_s"}, '"text": "≥ 900'),
        (grid(n=[1]), {"y": "wall_s"}, '"sign": "≥"'),
        (grid(n=[1, 2]), {"x": "wall_s", "y": "time"}, '"sign": "x ≥"'),
        (grid(nodes=[1, 2, 4]), {"y": "wall_s:speedup"}, '"sign": "≈"'),
    ],
)
def test_every_chart_marks_it(points, options, mark):
    view = results(points, lambda **_: 1, bounds=lambda _: TIMES)
    assert mark in json.dumps(pictures.specification(plot(view, **options)), ensure_ascii=False)


def compared(level, bounded):
    def each(label, repeat):
        return {"bounds": TIMES} if label == bounded else {}

    view = measured({"v=a": around(1), "v=b": around(level, start=1)}, each=each)
    return view, compare(view, baseline="v == 'a'")


def test_a_comparison_marks_it():
    view, found = compared(2, "v=b")
    assert found[0].row()["bound"] == "lower" and "at least 2.00 times faster" in answer(view)[0]
    assert "≥ 2 s" in comparisons.as_text(found, [], None)
    view, found = compared(0.5, "v=b")
    assert answer(view) == [
        "Fastest, as measured: v=b (≥ 500.0 ms). Some values are only bounds, so v=a may be better."
    ]


@pytest.mark.parametrize(
    ("level", "bounded", "state"), [(2, "v=b", "failed"), (1, "v=b", "unsure"), (1, "v=a", "passed")]
)
def test_a_bound_that_may_hide_a_loss_does_not_pass_the_gate(level, bounded, state):
    assert gate.check(compared(level, bounded)[1], 0.05).checks[0].state == state


@pytest.mark.slow
def test_a_lost_checkpointed_attempt_leaves_bounds_in_the_export(bench):
    (row,) = bench.run("""
        checkpoint: true
        workdir: ${{ run.dir }}
        run: sleep 0.05; test -e state || { touch state; kill -9 $PPID; sleep 9; }
        metrics: {rate: {expr: 1000 / wall_s}}
    """)
    assert (row["status"], row["attempts"]) == ("passed", 2)
    assert row["bounds"] == dict.fromkeys((*TIMES, "max_rss_bytes"), "lower") | {"rate": "upper"}
