"""Which tasks get a chart of latency against throughput, and what it shows."""

import itertools

import pytest

import benchyard
from benchyard.analysis.charts import load_curves
from benchyard.analysis.charts.quantities import ChartPoint, Quantity


def quantity(name, unit, better, value, **params):
    grid = [dict(zip(params, values, strict=True)) for values in itertools.product(*params.values())]
    points = [ChartPoint({key: str(item) for key, item in point.items()}, value(*point.values())) for point in grid]
    return Quantity(name, points, unit, better)


def server(name="tail", unit="ms", rate_unit="req/s", **params):
    """The first parameter is the server's size, and the second its load."""
    return [
        quantity("rate", rate_unit, "higher", lambda size, load: 100 * min(size, load), **params),
        quantity(name, unit, "lower", lambda size, load: 10 * max(1, load / size), **params),
    ]


def test_each_setting_has_a_curve_along_the_parameter_that_raises_the_latency():
    curves = load_curves.find_curves(server(a=[1, 2, 4, 8], b=[1, 4, 16]))
    assert curves.load.names == ("b",)
    rows = load_curves.figure(curves).chart.data.values
    of_one_setting = [(row["step"], row["x_value"], row["value"]) for row in rows if row["color"] == "2"]
    assert of_one_setting == [(0, 100, 10), (1, 200, 20), (2, 200, 80)]


@pytest.mark.parametrize(
    ("name", "unit", "rate_unit", "is_drawn"),
    [
        ("p99", "s", "IOPS", True),
        ("anything", "us", "tokens/s", True),
        ("time_s", "s", "Mop/s", False),
        ("wall_s", "s", "req/s", False),
        ("kernel", "ms", "GFLOPS", False),
    ],
)
def test_the_metrics_are_recognised_by_their_units(name, unit, rate_unit, is_drawn):
    assert bool(load_curves.find_curves(server(name, unit, rate_unit, a=[1], b=[1, 4]))) == is_drawn


def test_a_time_and_a_rate_of_the_same_work_make_no_curve():
    rate = quantity("rate", "GB/s", "higher", lambda block: block, block=[1, 2, 4])
    time = quantity("time", "ms", "lower", lambda block: 8 / block, block=[1, 2, 4])
    assert load_curves.find_curves([rate, time]) is None


def test_too_many_curves_are_not_drawn():
    assert load_curves.figure(load_curves.find_curves(server(a=range(1, 30), clients=[1, 64]))) is None


@pytest.mark.slow
def test_the_report_has_a_curve_for_each_row_of_a_table(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "params: {clients: [1, 4]}\nparsers: [redis-benchmark]\n"
        "run: |\n  printf '%s: 100 requests per second, p50=%s msec\\n' SET ${{ clients }} GET ${{ 2 * clients }}\n"
    )
    page = benchyard.load(tmp_path / "c.yaml").run().report()
    assert "redis_p50_ms against redis_requests_s" in page
    assert "Each curve follows clients." in page
