"""The opening sentences say what the runs bear out, and no more."""

import pytest
from support.measured import around, measured

from benchyard.analysis.comparisons.compare_results import compare
from benchyard.analysis.data.where import Where
from benchyard.analysis.wording.answer import answer, answer_of_comparisons
from benchyard.analysis.wording.baseline_answer import OLD_RESULTS, baseline_answer
from benchyard.analysis.wording.phrases import MEDIANS_NOTE
from benchyard.display import answers, comparisons
from benchyard.model.plan import Metric, Monitor, Rules, RunSettings, ServiceSettings


def text(points, *arguments, **options):
    return "\n".join(answer(measured(points, *arguments, **options)))


def sweep(name, values):
    """Two tools, of which `a` is twice as fast, by a number that slows both."""
    costs = {"a": 1, "b": 2}
    return {f"tool={tool} {name}={n}": around(cost * n, start=cost) for tool, cost in costs.items() for n in values}


@pytest.mark.parametrize(
    ("points", "words"),
    [
        (
            {"v=a": around(2), "v=b": around(1, start=1)},
            "Fastest: v=b (1 s). That is 2.00 times faster than v=a (95% interval 1.96 to 2.04).",
        ),
        (
            {"v=a": around(1), "v=b": around(1.001, start=1)},
            "Fastest: v=a (1 s) and v=b (1.001 s) tie. The second is between 1.02 times faster and 1.02 times",
        ),
        (
            {"v=a": around(1), "v=b": around(1.001, start=1), "v=c": around(3)},
            "tie: the runs cannot tell them apart. v=a is 3.00 times faster than the next, v=c (95% interval",
        ),
        ({f"v={v}": around(1, start=v) for v in range(9)}, " and 7 other points tie"),
        (
            {"v=a": [1, 3, 2], "v=b": [5, 2, 3]},
            'as measured: v=a (2 s). That is 1.71 times faster than v=b.\n"As measured',
        ),
        ({"v=a": [2], "v=b": [1]}, 'Fastest, as measured: v=b (1 s). That is 2.00 times faster than v=a.\n"As'),
        ({f"v={n}": [n + 1] for n in range(200)}, "as measured: v=0 (1 s). That is 2.00 times faster than the next"),
        ({"v=a": around(2), "v=b": around(1), "v=c": [9]}, "The best may instead be v=c."),
        ({"v=a": around(2), "v=b": around(1), "v=c": [None]}, "\n1 point of 3 has no result."),
        ({"task=x": around(2), "task=y": around(1)}, "Fastest: task=y (1 s)."),
        ({"site=x": around(2), "site=y": around(1)}, "Fastest: site=y (1 s)."),
        ({"v=a": around(1)}, "wall_s is 1 s, the median of 10 runs."),
        ({"n=1": around(1), "n=2": around(2)}, "\nPoints that differ in n may not do the same amount of work."),
        (sweep("level", (1, 4)), "Fastest: tool=a level=1 (1 s). That is 2.00 times faster than the next, tool=b"),
        (sweep("size", (1, 4)), "Fastest, for each size:\n  At size=1: tool=a (1 s). That is 2.00 times faster"),
        (sweep("size", (1, 4)) | {"tool=a size=1": [None]}, "Fastest at size=4: tool=a (4 s)."),
        (
            {f"model={model * 60} v={v}": around(v * cost) for model, cost in (("a", 1), ("b", 9)) for v in (1, 2)},
            "2.00 times faster than the next, which has v=2 (95%",
        ),
        (
            {"v=a": around(1), "v=b": around(2)} | {f"v={v}": [9] for v in range(4)},
            "Any of 4 other points may instead be the best.",
        ),
        ({"v=a": around(1), "v=b": [2], "v=c": around(9)}, "than the next, v=b. Only that lead is in doubt.\n"),
        (
            {"v=a": around(1), "v=b": [2], "v=c": [3], "v=d": around(9)},
            "than the next, v=b. That lead is in doubt, and so is the lead over v=c.\n",
        ),
        ({"v=a": [1, 9] * 5, "v=b": [20, 2] * 5}, "Fastest, as measured: v=a (5 s)."),
        ({"v=a": [1, 1, 4], "v=b": [2, 2, 2]}, "Fastest, as measured: v=a (1 s)."),
        ({"v=a": [0.1, 5, 5], "v=b": [4, 4, 4]}, MEDIANS_NOTE),
        ({"v=a": around(1), "v=b": [None]}, "wall_s of v=a is 1 s, the median of 10 runs."),
        (
            sweep("n", range(1, 6)) | {"tool=a n=4": [None, *around(4, 9)]},
            "no clear winner at n=4. The point that leads there has a larger share of failed runs.",
        ),
        (sweep("bodies", (10, 1000)), "Fastest, for each bodies:\n"),
        (sweep("n", range(1, 6)), "tool=a wins at all 5 values of n (1 s to 5 s). It is 2.00 times faster than the"),
        (sweep("n", range(1, 6)) | {"tool=b n=4": around(1)}, "\n  tool=b wins at n=4 (1 s). That is 4.00 times"),
        (
            {f"v={v} n={n}": around(n * (1 + (v == "c")), start=v == "b") for v in "abc" for n in range(1, 6)},
            "no clear winner at any of the 5 values of n. The ties are between v=a and v=b",
        ),
        (
            {"cc=a opt=x": around(2), "cc=a opt=y": around(1), "cc=b opt=x": [None], "cc=b opt=y": [None]},
            "Fastest: opt=y (1 s). That is 2.00 times",
        ),
    ],
)
def test_the_answer_claims_what_the_runs_bear_out(points, words):
    assert words in text(points)


@pytest.mark.parametrize(
    ("points", "better", "expected"),
    [
        (
            {"v=a": [3] * 3, "v=b": [3] * 3, "v=c": [6] * 3},
            "lower",
            "Lowest m: v=a and v=b tie at 3. That is 2.00 times lower than the next, v=c, in every run.",
        ),
        ({"v=a": [99] * 3, "v=b": [100] * 3}, "lower", "Lowest m: v=a (99). That is 1% lower than v=b, in every run."),
        ({"v=a": [0] * 3, "v=b": [0] * 3, "v=c": [0] * 3}, "lower", "Lowest m: all 3 points tie at 0."),
        ({"v=a": [0] * 3, "v=b": [2] * 3}, "lower", "Lowest m: v=a (0). That is 2 lower than v=b, in every run."),
        ({"v=a": [-9] * 3, "v=b": [-2] * 3}, "higher", "Highest m: v=b (-2). That is 7 higher than v=a, in every run."),
        (
            {"v=a": [1] * 3, "v=b": [2] * 3},
            None,
            "m ranges from 1 to 2. To see which point is best in m, give it `better: lower` or `better: higher`.",
        ),
        ({"v=a": [1] * 3, "v=b": [1] * 3}, None, "m is 1 throughout."),
        ({"v=a": [0, 1, 5], "v=b": [1] * 3}, None, "m has a median of 1 throughout."),
        (
            {"v=a": [10**7] * 3, "v=b": [10**7 + 3] * 3},
            "higher",
            "Highest m: v=b (10,000,003). That is 3 higher than v=a, in every run.",
        ),
    ],
)
def test_exact_values_ties_zeros_and_no_direction(points, better, expected):
    assert text(points, "m", better=better) == expected


def test_a_very_large_sweep_without_repeats_names_its_best_point():
    points = {f"v={v}": [max(7, abs(v - 500))] for v in range(10_001)} | {"v=0": [None]}
    assert answer(measured(points, "m", better="lower")) == [
        "Lowest m, as measured: v=493 (7). It ties with 14 other points.",
        "Each point ran once, so a lead may be chance. To be sure, raise `repeat`.",
        "Not covered here: wall_s.",
        "Only 10,000 of the 10,001 points have a result.",
    ]


def test_nothing_is_said_where_nothing_passed():
    assert text({"v=a": [None], "v=b": [None]}) == ""


def test_a_table_has_a_winner_for_each_row_and_where_picks_rows():
    view = measured({"v=a": [{"1": 1, "8": 9}] * 3, "v=b": [{"1": 2, "8": 3}] * 3}, "lat", by="k", better="lower")
    heading, small, large = answer(view)
    assert heading == "Lowest lat, for each k:"
    assert small.startswith("  At k=1: v=a (1).") and large.startswith("  At k=8: v=b (3).")
    (picked,) = answer(view, where=Where(view.plan, "k == 8", sees_metrics=True))
    assert picked.startswith("Lowest lat: v=b (3).")
    assert text({"": [{"1": 1, "8": 9}]}, "lat", by="k", better="lower") == "lat ranges from 1 at k=1 to 9 at k=8."


def with_metrics(count):
    view = measured({"v=a": around(1), "v=b": around(2)})
    rules = Rules(metrics=tuple(Metric(f"m{number}", better="lower") for number in range(count)))
    view.plan.run_settings[:] = [RunSettings(10, rules=rules)] * 2
    for run in view.ended_runs():
        run.metrics.update({metric.name: run.metrics["wall_s"] for metric in rules.metrics})
    return view


def test_no_metric_is_dropped_without_a_word():
    titles = [line.partition(":")[0] for line in answer(with_metrics(5))]
    assert titles == ["Lowest m0", "Lowest m1", "Lowest m2", "Lowest m3", "Lowest m4", "Fastest"]
    *ranked, rest = answer(with_metrics(20))
    assert len(ranked) == 8 and ranked[-1].startswith("Fastest")
    assert rest.startswith("Not covered here: m7, m8, ") and "m18 and m19." in rest
    assert answer(with_metrics(20), ["m19"])[0].startswith("Lowest m19: v=a")


def test_wall_time_is_not_called_fastest_beside_a_time_of_the_campaigns_own():
    view = with_metrics(1)
    view.plan.run_settings[:] = [RunSettings(10, rules=Rules(metrics=(Metric("m0", unit="ms", better="lower"),)))] * 2
    assert [line.partition(":")[0] for line in answer(view)] == ["Lowest m0", "Lowest wall_s"]


def test_a_load_is_ranked_by_one_statistic_of_its_latency_and_not_by_its_duration():
    view = measured({"v=a": around(1), "v=b": around(2)})
    names = ["wrk_p99_ms", "wrk_latency_ms", "wrk_max_ms"]
    metrics = [Metric(name, parser="wrk", better="lower") for name in names]
    metrics += [Metric(name, better="lower") for name in ("own_p50_ms", "own_p99_ms")]
    settings = RunSettings(10, rules=Rules(metrics=tuple(metrics)), service=ServiceSettings("server", "round"))
    view.plan.run_settings[:] = [settings] * 2
    for run in view.ended_runs():
        run.metrics.update({metric.name: run.metrics["wall_s"] for metric in metrics})
    *ranked, rest = answer(view)
    assert [line.split()[1] for line in ranked] == ["wrk_p99_ms:", "own_p50_ms:", "own_p99_ms:"]
    assert rest.startswith("Not covered here: wrk_latency_ms, wrk_max_ms and wall_s.")


def test_energy_is_ranked_where_power_is_monitored():
    view = measured({"v=a": around(2), "v=b": around(1)}, "energy_j")
    view.plan.run_settings[:] = [RunSettings(10, monitors=(Monitor("power"),))] * 2
    assert answer(view)[0].startswith("Lowest energy_j: v=b")


def test_each_task_has_its_line_but_the_time_of_a_build_has_none():
    points = {f"task={task} v={v}": around(level) for task in "tu" for v, level in (("a", 2), ("b", 1))}
    lines = answer(measured({"task=make v=a": [1], "task=make v=b": [2], **points}))
    assert [line.partition(":")[0] for line in lines] == ["[t] Fastest", "[u] Fastest"]
    many = {f"task=t{task} v={v}": around(v) for task in range(8) for v in (1, 2)}
    assert "Other tasks are not covered here: t6 and t7." in text(many)


def test_long_values_keep_what_tells_them_apart():
    shown = text({f"v={'x' * 500}{name}{'y' * 500}": around(level) for name, level in (("A", 1), ("B", 2))})
    assert shown.index("xAy") < shown.index("xBy") and len(shown) < 300


def test_an_unfinished_campaign_says_so():
    view = measured({"v=a": around(1), "v=b": around(2)})
    view.plan.run_settings[:] = [RunSettings(15)] * 2
    assert answer(view)[-1] == "The answer may change: 20 of 30 runs have ended."


TIMEOUTS = [None] * 5 + around(1, 3)


@pytest.mark.parametrize(
    ("points", "title", "ending"),
    [
        ({"v=a": around(5, 8), "v=b": TIMEOUTS}, "Fastest, but only if", ": 5 of the 8 runs of v=b failed (timeout)."),
        ({"v=a": around(0.2, 8), "v=b": TIMEOUTS}, "Fastest: v=a", ": 5 of the 8 runs of v=b failed (timeout)."),
        ({f"v={v}": TIMEOUTS for v in "abcd"}, "Fastest: ", "failed (timeout) and 10 runs failed at 2 other points."),
    ],
)
def test_failed_runs_are_named(points, title, ending):
    def cause(label, repeat):
        return {"cause": "timeout"} if points[label][repeat - 1] is None else {}

    view = measured(points, each=cause)
    best, failures = answer(view)
    assert best.startswith(title) and failures.endswith(ending)
    assert any("8 runs failed (timeout)" in comparison.row()["message"] for comparison in compare(view))


def test_the_lines_above_a_table_of_comparisons_have_its_intervals():
    view = measured(sweep("level", (1, 4)))
    found = compare(view)
    heading, first, _ = answer_of_comparisons(view, found)
    assert heading == "Fastest, for each level:" and f"(95% interval {found[0].interval()})" in first


def test_compare_warns_where_its_variants_are_workloads():
    view = measured({"input=small": around(1), "input=large": around(9)})
    assert answer_of_comparisons(view, compare(view))[-1].startswith("Points that differ in input may not do the same")


def test_results_with_no_point_in_common_are_explained():
    found = compare(measured({"rev=new": around(1)}), old=measured({"rev=old": around(1)}))
    assert baseline_answer(found, OLD_RESULTS)[0].startswith("Nothing could be compared")


def test_a_ratio_that_the_medians_do_not_give_is_explained():
    found = compare(measured({"v=a": [1, 1, 1, 2, 2] * 4, "v=b": [4] * 20}), baseline="v == 'a'")
    assert baseline_answer(found, OLD_RESULTS)[-1] == MEDIANS_NOTE


def against_old(factor_of):
    old = measured({f"n={n}": around(n) for n in range(1, 31)})
    return compare(measured({f"n={n}": around(n * factor_of(n), start=1) for n in range(1, 31)}), old=old)


def test_what_got_worse_is_named_first_with_its_ratio_interval_and_values():
    found = against_old(lambda n: {3: 0.5, 12: 1.25, 27: 1.5}.get(n, 1))
    lines = baseline_answer(found, OLD_RESULTS)
    assert lines[0] == (
        "Worse: wall_s of n=27 is 1.50 times slower than the old results (95% interval 1.37 to 1.65). "
        "It is 40.50 s, against 27 s."
    )
    assert lines[1].startswith("Worse: wall_s of n=12 ") and lines[2].startswith("Better: wall_s of n=3 is 2.00")
    assert lines[3:] == ["No clear difference: wall_s at 27 points."]
    comment = comparisons.as_markdown(found, lines, [], [])
    assert comment.startswith(lines[0]) and comment.index("| 27 |") < comment.index("| 12 |") < comment.index("| 1 |")


def test_many_losses_are_counted_after_the_largest():
    lines = baseline_answer(against_old(lambda n: 1 + n), OLD_RESULTS)
    assert lines[0].startswith("Worse: wall_s of n=30 ") and lines[5:] == ["Worse too: wall_s at 25 other points."]


def test_nothing_is_called_no_worse_unless_the_runs_could_have_shown_it():
    assert baseline_answer(against_old(lambda n: 1), OLD_RESULTS)[0] == "Nothing is clearly worse than the old results."
    (line,) = baseline_answer(compare(measured({"": [16]}), old=measured({"": [1]})), OLD_RESULTS)
    assert line.startswith("Too few runs to tell: as measured, wall_s is 16.0 times slower")
    lost = compare(measured({"n=1": around(1), "n=2": [None]}), old=measured({"n=1": around(1, start=1), "n=2": [1]}))
    assert baseline_answer(lost, OLD_RESULTS)[0].startswith("Missing: wall_s of n=2 ")


def test_items_become_a_list_in_markdown_and_long_lines_fit_a_terminal():
    lines = ["Best:", "  one", "  *two*", "word " * 20 + "end"]
    assert answers.as_markdown(lines).startswith("Best:\n\n- one\n- \\*two\\*\n\nword")
    assert max(map(len, answers.text_lines(lines, 40))) <= 40
