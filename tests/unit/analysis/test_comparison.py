"""Ratios, verdicts and answers, from values whose truth is known."""

import json
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.measured import around, measured

from benchyard import InputError
from benchyard.analysis.comparisons import gate
from benchyard.analysis.comparisons.compare_results import compare, geometric_mean
from benchyard.analysis.wording import comparison_notes
from benchyard.analysis.wording.answer import answer
from benchyard.analysis.wording.baseline_answer import baseline_answer


def one(base, other, metric="wall_s", **options):
    (found,) = compare(measured({"v=a": base, "v=b": other}, metric, **options), metric, 'v == "a"')
    return found


def named(comparisons):
    return {" ".join(map(str, each.group.params.values())): each for each in comparisons}


def test_an_interval_between_calls_is_welchs_on_logarithms_with_the_allowance():
    old = [math.exp(x) for x in (0.0, 0.1, 0.2)]
    new = [math.exp(x) for x in (1.0, 1.1, 1.2)]
    (found,) = compare(measured({"": new}), old=measured({"": old}))
    # At 98%, Student's t for 4 degrees of freedom, and the normal quantile for two calls that each move by 2%.
    margin = math.hypot(2.99853 * 0.1 * math.sqrt(2 / 3), 2.05375 * 0.02 * math.sqrt(2))
    assert [found.ratio_low, found.ratio, found.ratio_high] == pytest.approx(
        [math.exp(1 - margin), math.e, math.exp(1 + margin)], rel=1e-5
    )
    assert found.difference == pytest.approx(sum(new) / 3 - sum(old) / 3)
    assert found.sentence == "2.72 times slower, 95% interval 2.11 to 3.50"


def test_pairing_finds_what_drift_would_hide_but_only_within_one_run_and_site():
    base, other = (
        [x * (1 + at / 20) for at, x in enumerate(around(level, 20, start))] for level, start in ((1, 0), (1.05, 1))
    )
    assert (one(base, other).verdict, one(base, other).paired) == ("worse", True)
    view = measured({"v=a": base, "v=b": other}, later=["v=b"])
    (late,) = compare(view, baseline='v == "a"')
    assert (late.verdict, late.paired) == ("inconclusive", False)
    assert "can look like a difference. `run --fresh`" in comparison_notes.caveats([late], view)[1]
    (far,) = compare(measured({"site=a": base, "site=b": other}), baseline='site == "a"')
    assert (far.group.site, far.paired) == ("b", False)


def test_a_machine_that_heats_up_does_not_make_the_later_of_two_equals_slower():
    view = measured({"v=a": [1.0, 1.21, 1.464], "v=b": [1.1, 1.33, 1.612]})
    for number, point in enumerate(view.points):  # b came second in every round, as happens one time in eight
        for repeat, run_id in enumerate(view.run_ids(point)):
            run = view.journal_state.of(run_id)
            run.last = type(run.last)(run_id, 1, "passed", started=2 * repeat + number, metrics=run.last.metrics)
    assert compare(view)[0].verdict == "inconclusive"


def test_an_outlier_hides_no_difference_and_is_not_dropped_silently():
    other = around(1.1, 20, 1)
    other[7] = 9
    found = one(around(1, 20), other)
    assert found.verdict == "worse" and found.ratio == pytest.approx(1.1, abs=0.01)
    assert "the highest and lowest fifth of the runs are left out" in comparison_notes.method([found])[-1]


def test_a_tail_that_is_surely_there_is_not_trimmed():
    other = [x * (10 if at % 6 == 0 else 1) for at, x in enumerate(around(1, 60, 1))]
    assert one(around(1, 60), other).verdict == "worse"


def test_the_extra_repeats_of_a_noisy_point_count():
    dice = random.Random(3)
    found = one(around(1, 5), [dice.gauss(1.1, 0.15) for _ in range(100)])
    assert found.verdict == "worse" and found.ratio_high / found.ratio_low < 1.12


@pytest.mark.parametrize("baseline", ["v == 0", None])
def test_many_comparisons_do_not_multiply_false_alarms(baseline):
    dice = random.Random(1)
    views = (measured({f"v={v}": [dice.gauss(1, 0.02) for _ in range(6)] for v in range(12)}) for _ in range(50))
    assert sum(any(each.sign for each in compare(view, baseline=baseline)) for view in views) <= 5


@pytest.mark.parametrize(
    ("base", "other", "better", "verdict", "words"),
    [
        (around(100), around(200, start=1), "higher", "better", "2.00 times higher, 95% interval 1.9"),
        (around(100), around(200, start=1), "lower", "worse", "2.00 times higher, 95% interval 1.9"),
        (around(100), around(200, start=1), None, "inconclusive", "2.00 times higher, 95% interval 1.9"),
        (around(100), around(100, start=1), "lower", "inconclusive", "cannot be told apart: between 1.0"),
        (around(-10), around(-20, start=1), "lower", "better", "10 lower, 95% interval 9."),
        ([0] * 10, around(5), "lower", "worse", "5 higher, 95% interval 4.9"),
        (around(5), [0] * 10, "lower", "better", "5 lower, 95% interval 4.9"),
        ([0, *around(10, 9)], [10, *around(20, 9)], "lower", "worse", "9.985 higher, 95% interval 9.8"),
        ([0] * 3, [0] * 3, "lower", "inconclusive", "the same in every run"),
        ([4] * 2, [8] * 2, "lower", "worse", "2.00 times higher in every run"),
        ([4] * 3, [8] * 3, "higher", "better", "2.00 times higher in every run"),
        ([4], [8], "lower", "inconclusive", "2.00 times higher as measured, but the runs are too few"),
        ([1, 2], [2, 4], "lower", "inconclusive", "2.00 times higher as measured, but the runs are too few"),
        (
            around(4),
            [8, *[None] * 9],
            "lower",
            "inconclusive",
            "2.00 times higher as measured, but the runs are too few",
        ),
        (around(4), [None] * 3, "lower", "inconclusive", "no result: 0 of 3 runs gave one"),
        ([None] * 3, around(4), "lower", "inconclusive", "the baseline has no result"),
    ],
)
def test_every_kind_of_value_gets_a_plain_statement(base, other, better, verdict, words):
    found = one(base, other, "m", better=better)
    assert found.verdict == verdict and found.sentence.startswith(words)


def test_failed_runs_are_left_out_and_counted():
    row = one(around(1), [None, None, *around(2, 8, 1)]).row()
    assert (row["n"], row["of"], row["baseline_n"]) == (8, 10, 10) and row["ratio"] == pytest.approx(2, rel=0.02)


VALUES = st.lists(
    st.none() | st.sampled_from([0, 1, 2]) | st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=7
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(VALUES, VALUES, st.sampled_from(["lower", "higher"]))
def test_any_values_give_valid_json_and_a_verdict_that_its_interval_bears_out(base, other, better):
    view = measured({"v=a": base, "v=b": other}, "m", better=better)
    (found,) = compare(view, "m", 'v == "a"')
    row = found.row()
    text = json.dumps([row, answer(view), baseline_answer([found], "")], allow_nan=False)
    assert not {"nan", "inf"} & {*text.replace(",", " ").split()}
    if row["ratio_low"] is not None:
        assert row["ratio_low"] <= row["ratio"] <= row["ratio_high"]
        assert (row["verdict"] == "inconclusive") == (row["ratio_low"] <= 1 <= row["ratio_high"])


@pytest.mark.parametrize(("bounded", "verdict"), [("v=a", "worse"), ("v=b", "inconclusive")])
def test_a_bound_gives_a_verdict_only_where_the_truth_would_strengthen_it(bounded, verdict):
    def bounds(label, repeat):
        return {"bounds": ("max_rss_bytes",) if label == bounded else ()}

    found = one(around(8e6), around(8e7, start=1), "max_rss_bytes", each=bounds)
    assert (found.verdict, found.ratio_low) == (verdict, None)


SWEEP = {f"tool={tool} n={n}": around(cost * n, start=cost) for tool, cost in (("a", 1), ("b", 2)) for n in (1, 4)}


def test_a_baseline_agrees_on_what_its_expression_does_not_mention():
    view = measured(SWEEP)
    ratios = {name: each.ratio for name, each in named(compare(view, baseline='tool == "a"')).items()}
    assert ratios == pytest.approx({"b 1": 2, "b 4": 2})
    found = compare(view, baseline='tool == "a" and n == 1')
    assert [each.ratio for each in found] == pytest.approx([4, 2, 8]) and geometric_mean(found) == pytest.approx(4)
    assert list(named(compare(view, baseline="n == 1", where='n == 4 and tool == "b"'))) == ["b 4"]


@pytest.mark.parametrize(
    ("points", "options", "words"),
    [
        ({**SWEEP, "tool=a n=9": [1]}, {"baseline": "n < 5"}, "ambiguous, as several points satisfy it: n=1; n=4"),
        (SWEEP, {"baseline": "n == 3"}, "--baseline: no point satisfies it. n is one of: 1, 4"),
        (SWEEP, {"baseline": "n > 0"}, "only baselines are left"),
        (SWEEP, {"baseline": "tol == 1"}, 'Did you mean "tool"'),
        (SWEEP, {"where": "n == 3"}, "--where: no point satisfies it"),
        (SWEEP, {"metric": "wall"}, 'Did you mean "wall_s"'),
        ({"n=1 g=8": [1], "n=2 g=4": [1]}, {"baseline": "n == 1"}, "Mention those that must differ too, from: g"),
    ],
)
def test_a_wrong_question_is_told_why(points, options, words):
    with pytest.raises(InputError, match=words):
        compare(measured(points), **options)


def test_a_parameter_that_one_side_lacks_does_not_part_them():
    view = measured({"app=x": around(1), "app=y k=1": around(2), "app=y k=2": around(3), "app=z k=3": around(4)})
    assert [each.ratio for each in compare(view, baseline='app == "x"')] == pytest.approx([2, 3, 4])
    with pytest.raises(InputError, match="no point has just one baseline"):
        compare(view, baseline='app == "y"')


def test_a_table_is_compared_row_by_row_and_a_failed_one_loses_every_row():
    def table(small, large):
        return [{"1": x, "8": y} for x, y in zip(around(small, start=small), around(large), strict=True)]

    view = measured({"v=a": table(1, 10), "v=b": table(2, 5), "v=c": [None]}, "lat", by="size", better="lower")
    found = named(compare(view, "lat", 'v == "a"'))
    assert [found["b 1"].verdict, found["b 8"].verdict, found["c 1"].no_interval, found["c 8"].no_interval] == [
        "worse",
        "better",
        "lost",
        "lost",
    ]
    assert list(named(compare(view, "lat", 'v == "a"', where="size == 8"))) == ["b 8"]


def test_a_site_that_a_parameter_chooses_is_no_dimension_of_its_own():
    levels = {("a", 1): 1, ("a", 2): 10, ("b", 1): 2, ("b", 2): 20}
    view = measured({f"on={on} n={n} site={on}": around(level) for (on, n), level in levels.items()})
    for baseline in ('on == "a"', 'site == "a"', None):
        assert [each.ratio for each in compare(view, baseline=baseline)] == pytest.approx([2, 2])
    assert answer(view)[1].startswith("  At n=1: on=a (1 s). That is 2.00 times faster than on=b")
    sized = measured({"n=1 site=a": around(1), "n=2 site=a": around(2), "n=3 site=b": around(3)})
    assert [each.ratio for each in compare(sized, baseline="n == 1")] == pytest.approx([2, 3])


def test_old_and_new_meet_across_renamed_sites_and_tasks_and_list_what_differed():
    old = measured({"task=old site=a n=1": around(1), "task=old site=a n=2": around(2)})
    points = {"task=new site=b n=1 more=x": around(2, start=1), "task=new site=b n=3 more=x": around(3)}
    new = measured(points, each=lambda *_: {"hosts": ("other",), "image": "sha256:12"})
    found = compare(new, old=old)
    assert [each.sentence[:17] for each in found] == ["2.00 times slower", "only in the new r", "only in the old r"]
    assert [each.state for each in gate.check(found, 0.5).checks] == ["failed", "new", "failed"]
    assert [each.state for each in gate.check(found, 1.5).checks] == ["passed", "new", "failed"]
    assert comparison_notes.caveats(found, new, old) == [
        "A machine's speed varies between calls of `run`. The intervals allow for an assumed 2%. "
        "Once 6 calls have measured the same program, the real figure is used.",
        "What else differed: site a -> b; hosts box -> other; image none -> sha256:12.",
    ]


@pytest.mark.parametrize(("noise", "ending"), [([2, 2.02, 1.98], "than v=a."), ([1, 16, 0.5], "may be chance.")])
def test_a_geometric_mean_of_nothing_but_noise_says_so(noise, ending):
    view = measured({f"v={v} n={n}": [1, 1.01, 0.99] if v == "a" else noise for v in "ab" for n in (1, 2)})
    (line,) = comparison_notes.geometric_means(compare(view, baseline="v == 'a'"))
    assert "2.00 times slower" in line and line.endswith(ending)


def test_a_geometric_mean_never_takes_in_another_task():
    def results(build, bench):
        points = {f"task=build n={n}": around(build) for n in (1, 2)}
        return measured(points | {f"task=bench n={n}": around(bench) for n in (1, 2)})

    assert comparison_notes.geometric_means(compare(results(1, 1.47), old=results(9, 1))) == [
        "Geometric mean of wall_s over 2 points of build: 9.00 times faster.",
        "Geometric mean of wall_s over 2 points of bench: 1.47 times slower.",
    ]
