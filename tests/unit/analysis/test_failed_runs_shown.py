"""Verdicts, the gate and charts do not let a point gain from its failed runs."""

import pytest
from support.measured import around, measured

from benchyard.analysis.charts import choice, quantities
from benchyard.analysis.charts.plot import plot
from benchyard.analysis.comparisons import gate
from benchyard.analysis.comparisons.compare_results import compare
from benchyard.analysis.data import grouping
from benchyard.analysis.report import compared
from benchyard.analysis.wording.answer import answer
from benchyard.analysis.wording.baseline_answer import baseline_answer

FAST_BUT_FAILING = [None] * 5 + around(1, 3)
POINTS = {"v=a": around(4, 8, 1), "v=b": FAST_BUT_FAILING}


@pytest.mark.parametrize(
    ("baseline", "ratio", "reason"),
    [("a", 0.25, "a larger share of runs failed than in the baseline"), ("b", 4, "the baseline's failed runs leave")],
)
def test_a_lead_with_more_failed_runs_is_inconclusive_and_fails_the_gate(baseline, ratio, reason):
    (found,) = compare(measured(POINTS), baseline=f"v == '{baseline}'")
    row = found.row()
    assert row["verdict"] == "inconclusive" and row["ratio"] == pytest.approx(ratio, rel=0.05)
    assert "8 runs failed" in row["message"]
    assert baseline_answer([found], "")[0].startswith("More runs failed: " if baseline == "a" else "Perhaps worse: ")
    judged = gate.check([found], 0.05)
    assert not judged.passes and judged.lines()[0].startswith(f"The gate fails: in 1 comparison, {reason}")


@pytest.mark.parametrize(("base", "verdict"), [(around(0.2, 8, 1), "worse"), ([None] * 5 + around(4, 3, 1), "better")])
def test_failed_runs_that_cannot_explain_a_difference_leave_its_verdict(base, verdict):
    (found,) = compare(measured({"v=a": base, "v=b": FAST_BUT_FAILING}), baseline="v == 'a'")
    assert found.verdict == verdict


def test_the_answer_names_no_plain_winner_that_failed_more():
    assert answer(measured(POINTS))[0].startswith("Fastest, but only if failed runs are left out: v=b ")
    sweep = {f"{name} n={n}": values for name, values in POINTS.items() for n in (1, 2, 3, 4)}
    _, unclear, failures = answer(measured(sweep))
    assert unclear.startswith("  There is no clear winner at any of the 4 values of n.")
    assert failures.startswith("Failed runs are left out: 5 of the 8 runs of v=b n=1 failed")


def caption(chart):
    return " ".join(chart.title.text)


@pytest.mark.parametrize(
    "options", [{}, {"x": "v"}, {"x": "ranks", "y": "v"}, {"y": "wall_s:speedup"}, {"x": "wall_s", "y": "wall_s"}]
)
def test_every_kind_of_plot_names_the_points_with_failed_runs(options):
    points = {f"v={v} ranks={ranks}": around(8 / ranks, 8) for v in "ab" for ranks in (1, 2, 4)}
    view = measured(points | {"v=b ranks=4": FAST_BUT_FAILING})
    assert caption(plot(view, **options)) == "Failed runs are left out. v=b ranks=4: 3 of 8 passed."


def test_the_charts_of_a_report_name_them_too():
    view = measured(POINTS)
    (bars,) = choice.figures(view, [quantities.measured(list(grouping.groups(view, ["wall_s"])))])
    (ratios,) = compared.ratio_figures(compare(view, baseline="v == 'b'"))
    assert caption(bars.chart) == caption(ratios.chart) == "Failed runs are left out. v=b: 3 of 8 passed."
    assert [row["text"].endswith(", 3 of 8 passed") for row in bars.chart.data.values] == [False, True]
