"""`take: median`, `p99` and the like."""

import random

import numpy
import pytest
from support.judged import judged

import benchyard
from benchyard.analysis.metrics import take
from benchyard.model.plan import Metric


@pytest.mark.parametrize("count", [1, 2, 7, 1000, 100_001])
@pytest.mark.parametrize(("name", "percent"), [("median", 50), ("p0", 0), ("p99.9", 99.9)])
def test_a_percentile_is_that_of_numpy(count, name, percent):
    chance = random.Random(count)
    numbers = [chance.random() for _ in range(count)]
    assert take.combined(name, iter(numbers)) == pytest.approx(numpy.percentile(numbers, percent), rel=1e-12)


def test_each_row_of_a_table_has_its_own_percentile():
    metric = Metric("t", r"(?P<k>\w) (\d+)", by="k", take="median")
    assert judged("a 1\nb 5\na 10\na 2\nb 6\n", metric).metrics["t"] == {"a": 2, "b": 5.5}


def test_a_percentile_of_values_with_nan_is_flagged():
    result = judged("x=1\nx=nan\nx=3\n", Metric("m", r"x=(\S+)", take="p90"))
    assert result.metrics["m"] is None
    assert "not a finite number" in result.message


def test_too_many_values_fail_even_an_optional_metric(monkeypatch):
    monkeypatch.setattr(take, "MAX_PERCENTILE_VALUES", 2)
    assert "limited to 2 values" in judged("1\n2\n3\n", Metric("m", r"\d", take="p90", optional=True)).message


@pytest.mark.parametrize(("written", "advice"), [("p999", "such as p99.9"), ("p100", "or max"), ("medain", "median")])
def test_a_mistyped_percentile_is_refused(tmp_path, written, advice):
    (tmp_path / "c.yaml").write_text(f"run: a\nmetrics: {{m: {{regex: x, take: {written}}}}}")
    with pytest.raises(benchyard.InputError, match=advice):
        benchyard.load(tmp_path / "c.yaml").plan()
