"""`benchyard scaling`: speed-up, efficiency, the law and its predictions."""

import json
import math
import random
import shutil

import pytest
from click.testing import CliRunner
from support.invented import grid, results

import benchyard
from benchyard import InputError, cli
from benchyard.analysis.charts import pictures
from benchyard.analysis.stats.scaling_laws import fit_law
from benchyard.api.examples import write_example
from benchyard.api.scaling import ScalingRequest, ScalingTable, printout
from benchyard.model.plan import Metric

SIZES = [2, 4, 8, 16, 32]
NODES = grid(nodes=SIZES)
RATE = Metric("rate", unit="B/s", better="higher")


def study(view, **options):
    return ScalingTable(view, ScalingRequest("nodes", **options))


def column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize(
    ("weak", "law", "formula"),
    [
        (False, lambda p: 96 / p + 8, "96 / nodes + 8"),
        (False, lambda p: 96 / p + 1 + p / 4, "96 / nodes + 1 + 0.25 * nodes"),
        (False, lambda p: 96 / p**1.2, "96 / nodes^1.2"),
        (True, lambda p: 7, "7"),
        (True, lambda p: 7 + 3 * math.log2(p), "10 + 3 * log2(nodes / 2)"),
        (True, lambda p: 7 + 2 * p, "7 + 2 * nodes"),
    ],
)
def test_an_exact_law_is_found_from_a_time_and_from_a_rate(weak, law, formula):
    def work(nodes):
        return nodes if weak else 1

    times = study(results(NODES, lambda nodes: law(nodes)), weak=weak, predict="64,128")
    rates = study(results(NODES, lambda nodes: work(nodes) / law(nodes), metric=RATE), weak=weak, predict=[64, 128])
    sizes = [*SIZES, 64, 128]
    speedups = [law(2) / law(size) * work(size) / work(2) for size in sizes]
    assert f"time = {formula}, in s" in times.notes[0]
    assert f"rate = {'nodes' if weak else 1} / ({formula})" in rates.notes[0]
    assert column(times, "value") == pytest.approx(list(map(law, sizes)))
    assert column(rates, "value") == pytest.approx([work(size) / law(size) for size in sizes])
    for rows in (times, rates):
        assert column(rows, "predicted") == [False] * 5 + [True] * 2
        assert column(rows, "speedup") == pytest.approx(speedups)
        assert column(rows, "efficiency") == pytest.approx([s * 2 / p for s, p in zip(speedups, sizes, strict=True)])
        near, far = rows[-2:]
        assert near["low"] < near["value"] < near["high"]
        assert near["efficiency_low"] < near["efficiency"] < near["efficiency_high"]
        assert far["high"] / far["low"] > near["high"] / near["low"]


def test_the_intervals_of_noisy_series_mostly_cover_the_next_size():
    draw = random.Random(0)
    covered = 0
    for _ in range(30):
        *costs, truth = ((100 / size + 2) * math.exp(draw.gauss(0, 0.15)) for size in (*SIZES, 64))
        prediction = fit_law(SIZES, costs, shares_work=True).predict(64)
        if prediction.low <= truth <= prediction.high:
            covered += 1
    assert 22 <= covered < 30


@pytest.mark.parametrize(
    ("serial", "words"),
    [
        (8, "falls under a half beyond nodes=16."),  # which has exactly a half
        (9, "falls under a half beyond nodes=8."),
        (1, "predicted to fall under a half at about nodes=100."),
        (0, "predicted to stay so up to nodes=256"),
    ],
)
def test_the_size_where_efficiency_falls_under_a_half(serial, words):
    assert words in study(results(NODES, lambda nodes: 96 / nodes + serial, repeat=1)).notes[0]


def test_a_prediction_takes_four_sizes_with_a_result():
    view = results(grid(tool=["a", "b"], nodes=SIZES[:4]), lambda tool, nodes: None if (tool, nodes) == ("b", 2) else 9)
    rows = study(view, predict=[16, 64])
    assert [row["params"] for row in rows if row["predicted"]] == [{"tool": "a", "nodes": 64}]
    assert [row["efficiency"] for row in rows if row["params"]["tool"] == "b"] == pytest.approx([1, 0.5, 0.25])
    notes = "\n".join(rows.notes)
    assert "No law and no prediction" in rows.notes[1] and "tool=b nodes=2: 0 of 3 passed" in notes
    with pytest.raises(InputError, match="at least 4 measured sizes, and these results have 3"):
        study(view, predict=64, where="tool == 'b'")


def test_a_parameter_that_grows_with_the_size_stays_in_the_series_and_raises_a_doubt():
    view = results([{"nodes": nodes, "cells": 10 * nodes} for nodes in SIZES], lambda nodes, cells: 5)
    assert "add --weak" in study(view).notes[-1]
    rows = study(view, weak=True, predict=64)
    assert column(rows, "params")[-2:] == [{"nodes": 32, "cells": 320}, {"nodes": 64}]
    assert len(rows.notes) == 1


def test_a_study_says_when_it_takes_wall_s_for_want_of_a_direction():
    view = results(NODES, lambda nodes: 8 / nodes, metric=Metric("solve"))
    assert "This study is of wall_s. For one of solve, give that metric `better: lower`" in study(view).notes[-1]
    assert not any("This study" in note for note in study(view, metric="wall_s").notes)


def test_points_with_the_same_nodes_are_never_one_series():
    points = [{"nodes": 1, "ranks": 1}, {"nodes": 1, "ranks": 8}, {"nodes": 2, "ranks": 8}]
    rows = study(results(points, lambda nodes, ranks: 16 / nodes / ranks))
    assert column(rows, "speedup") == pytest.approx([1, 1, 2])


def test_predictions_are_marked_in_the_table_and_in_every_chart():
    rows = study(results(grid(tool=["a", "b"], nodes=SIZES), lambda tool, nodes: 8 / nodes), predict=64)
    assert printout(rows, "table", None).data.count("64 (predicted)") == 2
    datasets = pictures.specification(rows.plot())["datasets"].values()
    assert len(datasets) == 3
    for marks in datasets:
        assert [mark["x"] for mark in marks if mark["predicted"]] == [64, 64]
        assert all(("predicted" in mark["tip"]) == mark["predicted"] for mark in marks)


@pytest.mark.parametrize(
    ("points", "value", "options", "message"),
    [
        (grid(nodes=["a", "b"]), 1, {}, "must count something"),
        (grid(nodes=[0, 1]), 1, {}, "must count something"),
        (grid(nodes=[1]), 1, {}, "no two points"),
        (grid(ranks=[1]), 1, {}, 'parameter "nodes"'),
        (NODES, 0, {}, "zero, negative"),
        (NODES, None, {}, "no passed run"),
        (NODES, 1, {"predict": "64,x"}, '"x" is not a size'),
        (NODES, 1, {"predict": "nan"}, "not a size"),
        (NODES, 1, {"predict": 1}, "under the smallest"),
        (NODES, 1, {"metric": "tim"}, "time"),
    ],
)
def test_what_cannot_be_studied_is_explained(points, value, options, message):
    with pytest.raises(InputError, match=message):
        study(results(points, lambda **params: value), **options)


@pytest.mark.parametrize(
    ("key", "message"),
    [("{over: node}", 'parameter "node"'), ("{kind: weak}", "needs the parameter"), ("{over: nodes, kind: x}", "kind")],
)
def test_a_wrong_key_is_refused_with_its_line(bench, key, message):
    path = bench.write(f"params: {{nodes: [1, 2]}}\nrun: 'true'\nscaling: {key}\n")
    with pytest.raises(InputError, match=f":3:.*{message}"):
        benchyard.load(path).plan()


@pytest.mark.slow
def test_the_key_reruns_nothing_and_serves_the_command_the_plot_and_the_report(bench):
    text = """\
tasks:
  build: {run: 'true'}
  solve:
    params: {nodes: [1, 2, 4, 8]}
    run: echo t=${{ 9 + nodes }}
    metrics: {t: {regex: 't=(\\S+)', unit: s, better: lower}}
"""
    before = benchyard.load(bench.write(text)).run()
    with pytest.raises(InputError, match="--over nodes"):
        before.scaling()
    path = bench.write(text + "scaling: {over: nodes, kind: weak}\n")
    after = benchyard.load(path).run()
    assert after.rows() == before.rows()

    done = CliRunner().invoke(cli.benchyard, ["scaling", str(path), "--predict", "16", "--format", "json"])
    rows = json.loads(done.stdout)
    assert rows == after.scaling(predict=16) == before.scaling("nodes", weak=True, predict=16)
    assert column(rows, "efficiency") == pytest.approx([10 / (9 + nodes) for nodes in (1, 2, 4, 8, 16)])
    assert "Law: t = 9 + 1 * nodes" in done.stderr
    assert after.scaling(weak=False)[1]["efficiency"] == pytest.approx(5 / 11)
    assert column(benchyard.open_results({"a": path, "b": path}).scaling(), "source") == ["a"] * 4 + ["b"] * 4
    (marks,) = pictures.specification(after.plot(y="t:efficiency"))["datasets"].values()
    assert marks[1]["value"] == pytest.approx(1000 / 11)
    assert "Weak scaling of t over nodes" in after.report() and "Weak scaling" not in before.report()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpicc"), reason="needs MPI")
def test_the_mpi_example_runs_and_gives_both_studies(bench):
    example = write_example("speedup", bench.folder)
    found = benchyard.load(example.campaign).run(repeat=1)
    assert found.ok
    assert [row["task"] for row in found.scaling(predict=8) if row["predicted"]] == ["strong", "weak"]
