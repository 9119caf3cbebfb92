"""`summary --sort`, `--top` and `--pareto`, and --where on metrics."""

import itertools
import json
import random

import msgspec
import pytest
from click.testing import CliRunner
from support.invented import grid, results

import benchyard
from benchyard import InputError, cli
from benchyard.analysis.comparisons.compare_results import compare
from benchyard.analysis.data.ordering import Ordering, select
from benchyard.model.plan import Metric

TIMES = {1: 30, 2: None, 3: 10, 4: 20}
TABLE = Metric("time", better="lower", by="size")


def chosen(view, where=None, by=(), **options):
    found = select(view, ["time"], where, by, Ordering(**options))
    return [group.params for group in found.groups if group.metric == "time"], " ".join(found.notes)


def numbers(view, **options):
    return [params["n"] for params in chosen(view, **options)[0]]


@pytest.mark.parametrize(
    ("better", "sort", "expected"),
    [
        ("lower", "time", [3, 4, 1, 2]),
        ("higher", "time", [1, 4, 3, 2]),
        ("lower", "time:higher", [1, 4, 3, 2]),
        (None, "time", [3, 4, 1, 2]),
    ],
)
def test_the_best_comes_first_and_a_point_with_no_value_last(better, sort, expected):
    view = results(grid(n=TIMES), lambda n: TIMES[n], metric=Metric("time", better=better))
    assert numbers(view, sort=sort) == expected
    assert numbers(view, sort=sort, top=9) == expected[:3]
    assert numbers(view, sort=sort, top=1) == expected[:1]
    _, notes = chosen(view, sort=sort, top=1)
    assert "Left out, with no value of time: 1 point" in notes
    assert ("has no `better`" in notes) == (better is None)


def test_pooled_points_are_ranked_and_one_with_failed_runs_is_named():
    view = results(grid(n=[1, 2], seed=[1, 2]), lambda n, seed: None if (n, seed) == (2, 2) else 10 / n)
    points, notes = chosen(view, by=["n"], sort="time", top=1)
    assert points == [{"n": 2}]
    assert "n=2 (3 of 6)" in notes


def test_a_table_is_ranked_and_chosen_row_by_row():
    view = results(grid(n=[1, 2]), lambda n: {"8": 5 * n, "16": 7 * n}, metric=TABLE)
    assert chosen(view, sort="time:higher", top=2)[0] == [{"n": 2, "size": 16}, {"n": 2, "size": 8}]
    assert chosen(view, pareto=["wall_s,time"])[0] == [{"n": 1, "size": 8}]
    assert chosen(view, where="6 < time < 11 and wall_s < 1")[0] == [{"n": 1, "size": 16}, {"n": 2, "size": 8}]


@pytest.mark.parametrize("goals", [["time", "user_s"], ["time", "user_s", "sys_s"]])
def test_the_front_is_the_points_that_no_other_beats(goals):
    draw = random.Random(1)
    values = [{name: draw.randrange(6) for name in goals} for _ in range(40)]
    for metrics in values:
        metrics["time"] -= metrics["user_s"]  # so that they pull against each other
    view = results(grid(n=range(40)), lambda n: 1, repeat=1)
    for point, metrics in zip(view.points, values, strict=True):
        view.journal_state.apply(msgspec.structs.replace(view.outcomes(point)[0], n=2, metrics=metrics))
    beaten = {
        n
        for n, other in itertools.product(range(40), values)
        if other != values[n] and all(other[name] <= values[n][name] for name in goals)
    }
    assert 0 < len(beaten) < 39
    assert set(numbers(view, pareto=goals)) == set(range(40)) - beaten


def test_where_takes_the_median_and_a_point_with_no_value_never_satisfies_it():
    view = results(grid(n=TIMES), lambda n: TIMES[n])
    assert numbers(view, where="time <= 20") == [3, 4]  # a run of n=4 took 20.2
    assert numbers(view, where="not time < 20") == [1, 4]  # and one took 19.8
    with pytest.raises(InputError, match=r"no point satisfies it\. time is the median"):
        numbers(view, where="time < 1")


def test_a_point_cannot_escape_a_comparison_by_getting_worse_or_failing():
    old = results(grid(n=TIMES), lambda n: 50 if n == 4 else 10)
    new = results(grid(n=TIMES), lambda n: 50 if n == 4 else TIMES[n])
    assert [found.group.params["n"] for found in compare(new, "time", old=old, where="time < 15")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 2}, "--sort METRIC"),
        ({"sort": "time", "top": 0}, "1 or more"),
        ({"sort": "tme"}, "time"),
        ({"sort": "time:up"}, "direction"),
        ({"sort": "user_s"}, "no point has a value of user_s"),
        ({"pareto": ["time"]}, "two metrics or more"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        chosen(results(grid(n=[1]), lambda n: 1), **options)


@pytest.mark.slow
def test_each_reading_command_has_its_meaning_for_a_metric(bench):
    text = "params: {n: [1, 2]}\nrun: echo v=${{ n * 10 + run.repeat }}\nmetrics: {v: 'v=(\\d+)'}\nrepeat: 3\n"
    path = str(bench.write(text))
    found = benchyard.load(path).run()

    def printed(command, *options):
        return CliRunner().invoke(cli.benchyard, [command, path, *options], catch_exceptions=False).stdout

    best = json.loads(printed("summary", "--metric", "v", "--sort", "v:higher", "--top", "1", "--format", "json"))
    assert best == found.summary("v", sort="v:higher", top=1)
    assert [row["median"] for row in best] == [22]
    assert "The Pareto front of lower v and lower wall_s" in printed("summary", "--pareto", "v,wall_s")
    assert [row["metrics"]["v"] for row in json.loads(printed("export", "--where", "v <= 12"))] == [11, 12, 13]
    logs = printed("logs", "--where", "v <= 12")
    assert "v=12" in logs and "v=13" not in logs
    with pytest.raises(InputError, match="v is a metric"):
        found.history(where="v < 13")
