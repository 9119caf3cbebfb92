"""Notes on results claim no more, and no less, than is known."""

import pytest
from support.measured import around, measured

from benchyard.analysis.charts import quantities
from benchyard.analysis.comparisons import gate
from benchyard.analysis.comparisons.compare_results import compare
from benchyard.analysis.data import grouping
from benchyard.analysis.reading import patterns
from benchyard.analysis.report import results
from benchyard.analysis.wording import run_warnings


def compared(base, other):
    (found,) = compare(measured({"v=a": base, "v=b": other}), baseline="v == 'a'")
    return found


def test_a_ratio_that_rounds_to_one_has_no_direction():
    assert compared(around(1), around(1.0001, start=1)).size() == "about the same"
    assert compared([1] * 2, [1.001] * 2).size().startswith("1.001")


def test_the_gate_asks_for_a_round_number_of_repeats():
    assert [gate._rounded_up(count) for count in (1, 9, 10, 11, 16, 92, 130)] == [1, 9, 10, 15, 20, 100, 150]
    (checked,) = gate.check([compared([1, 1.2], [1.2, 1])], 0.05).checks
    more = int(checked.advice.split()[3].replace(",", ""))
    assert more > 20 and more % 10 == 0


def test_a_warning_of_several_runs_is_given_as_an_example():
    view = measured({"v=a": [1, 2]}, each=lambda *_: {"warnings": ("background: stopped sleep",)})
    (note,) = run_warnings.notes(view, [])
    assert note.startswith('2 runs got the warning "background", for example: stopped sleep.')


@pytest.mark.parametrize(
    ("pattern", "advised"),
    [(r"(\w+\s?)+x", True), (r"^(\w+\s?)+x", False), (r"(?i)(^a+)+x", False), ("took (.*)+x", False)],
)
def test_a_slow_pattern_is_not_advised_to_begin_as_it_does(pattern, advised, monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT_S", 0)
    with pytest.raises(patterns.TooSlowError) as raised:
        list(patterns.Matcher(pattern).matches("any text"))
    assert ("with ^" in str(raised.value)) == advised


@pytest.mark.parametrize("metric", ["max_rss_bytes", "wall_s"])
def test_a_report_says_whose_peak_memory_its_table_shows(metric):
    groups = list(grouping.groups(measured({"v=a": [1, 2]}, metric), [metric]))
    assert ("largest process's peak" in results.legend([quantities.measured(groups)])) == (metric == "max_rss_bytes")
