"""Efficiency is drawn only where the kind of scaling is known."""

import pytest
from support.invented import grid, results

import benchyard
from benchyard.analysis.charts import pictures
from benchyard.analysis.charts.choice import figures
from benchyard.analysis.charts.plot import plot
from benchyard.analysis.charts.quantities import measured
from benchyard.analysis.data.grouping import groups
from benchyard.model.plan import Metric

NODES = grid(nodes=[1, 2, 4])


def titles(view, metric="time"):
    return [each.title.partition(" ")[0] for each in figures(view, [measured([*groups(view, [metric])])])][1:]


def values(view, y):
    spec = pictures.specification(plot(view, y=y))
    return [row["value"] for row in spec["datasets"][spec["data"]["name"]]]


def test_a_constant_time_gets_no_efficiency_until_its_kind_is_named():
    view = results(NODES, lambda nodes: 10)
    assert titles(view) == []
    with pytest.raises(benchyard.InputError, match="time:strong-efficiency if it is fixed, or time:weak-efficiency"):
        plot(view, y="time:efficiency")
    assert values(view, "time:weak-efficiency") == pytest.approx([100, 100, 100])
    assert values(view, "time:strong-efficiency") == pytest.approx([100, 50, 25])


def test_a_rate_that_grows_with_the_workers_is_perfect_in_both_kinds():
    view = results(NODES, lambda nodes: 3 * nodes, metric=Metric("rate", unit="B/s", better="higher"))
    assert values(view, "rate:weak-efficiency") == values(view, "rate:strong-efficiency") == pytest.approx([100] * 3)


def test_one_line_that_gains_nothing_leaves_only_the_speed_up():
    points = grid(mode=["strong", "weak"], nodes=[1, 2, 4])
    assert titles(results(points, lambda mode, nodes: 8 / nodes)) == ["Speed-up", "Efficiency"]
    assert titles(results(points, lambda mode, nodes: 8 / nodes if mode == "strong" else 8)) == ["Speed-up"]


@pytest.mark.parametrize(
    ("text", "drawn"),
    [
        ("run: ': ${{ nodes }}'\nresources: {cpus: '${{ min(nodes, 1) }}'}", ["Speed-up", "Efficiency"]),
        ("run: ': ${{ size }}'\nvars: {size: '${{ 1000 * sqrt(nodes) }}'}", []),
        ("run: ': ${{ 1000 * nodes }}'", []),
        ("run: ': small'\noverrides: [{when: nodes > 2, run: ': large'}]", []),
    ],
)
def test_work_that_the_campaign_computes_from_the_workers_is_not_taken_for_fixed(bench, text, drawn):
    metrics = "metrics: {time: {expr: 8 / sqrt(nodes), unit: s, better: lower}}"
    bench.run(f"params: {{nodes: [1, 2, 4]}}\n{metrics}\n{text}")
    assert titles(benchyard.open_results("c.yaml")._view) == drawn
