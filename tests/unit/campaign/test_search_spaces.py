"""The space of a search has the points that `params` and `where` would list, and the key's mistakes are named."""

import itertools

import pytest

from benchyard.api.source import CampaignSource
from benchyard.errors import InputError

SEARCH = "search: {minimize: wall_s, budget: 5}"


def planner_of(bench, text):
    planner = CampaignSource.from_file(bench.write(f"run: 'true'\n{text}")).planner(None, None)
    return planner, planner.build()


def space_of(bench, text):
    planner, _ = planner_of(bench, f"{text}\n{SEARCH}")
    (space,) = planner.unlisted.spaces[0]
    return space


@pytest.mark.parametrize(
    "text",
    [
        "params: {a: [4, 01, 2.5], b: [x, no, [p, q]]}\nwhere: a < 4",
        "params: {'a, b': [[1, 2], [3, 4]], c: {from: 1, to: 9, count: 20, integer: true}}",
        "params: {m: {cases: {u: {a: [1, 2]}, v: {a: [2, 3], b: [x]}, w: }}, c: [1, 2]}",
        "params: [{a: [1, 2]}, {a: [2], b: [1, 2]}, {a: 1}]",
        "params_file: p.csv\nparams: {f: {glob: '*.csv'}}",
        "params: {at: [local, other], a: [1, 2]}\nsite: ${{ at }}\nsites: {other: {provider: local}}",
    ],
)
def test_a_space_has_the_points_and_ids_of_the_listed_task(bench, text):
    bench.write("a,b\n1,x\n2,\n2,y\n", "p.csv")
    _, listed = planner_of(bench, text)
    planner, _ = planner_of(bench, f"{text}\n{SEARCH}")
    (space,) = planner.unlisted.spaces[0]
    for levels in itertools.product(*(range(-1, parameter.size) for parameter in space.levels.parameters)):
        if space.allows(levels):
            planner.unlisted.add_tried(space, space.levels.params(levels))
    assert sorted(point.digest for point in planner.unlisted.added) == sorted(point.digest for point in listed.points)


def test_numbers_and_sizes_are_in_order_and_words_are_not(bench):
    space = space_of(bench, "params: {n: [8, 1, 2], size: [1M, 512, 4K], word: [b, a]}")
    assert [parameter.is_ordered for parameter in space.levels.parameters] == [True, True, False]
    assert space.levels.params((0, 1, 0)) == {"n": 1, "size": "4K", "word": "b"}


@pytest.mark.parametrize("numbers", ["{from: 1e12, to: 1, step: -1}", "{from: 0.1, to: 99, count: 1e6, scale: log}"])
def test_a_long_range_is_looked_up_without_being_listed(bench, numbers):
    space = space_of(bench, f"params: {{n: {numbers}}}")
    other = space_of(bench, f"params: {{n: {numbers}}}")
    for level in (0, 1, 123_456, space.grid.size - 1):
        params = space.levels.params([level])
        assert space.levels.of(params) == other.levels.of(params) == (level,)
    assert space.grid.find({"n": 0}) is None


def test_a_value_that_rounding_repeats_is_one_point(bench):
    space = space_of(bench, "params: {n: {from: 1, to: 3, count: 3000, integer: true}}")
    assert [space.levels.params([level])["n"] for level in range(0, 3000, 750) if space.allows([level])] == [1, 2, 3]
    assert not space.allows([1])


def test_a_where_that_random_points_never_satisfy_is_worked_out(bench):
    params = ", ".join(f"{name}: {{from: 1, to: 40}}" for name in "abcdefgh")
    space = space_of(bench, f"params: {{{params}}}\nwhere: a * b == 6 and c == d + 38 and e == f == 7 and g + h < 4")
    assert space.count() == 4 * 2 * 1 * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("search: {budget: 5}", "needs a metric under `minimize`"),
        ("search: {minimize: wall_s}", "needs a `budget`"),
        ("search: {minimise: wall_s, budget: 5}", 'Did you mean "minimize"'),
        ("search: {minimize: wall, budget: 5}", 'Did you mean "wall_s"'),
        ("search: {minimize: n, budget: 5}", "is a parameter, not a metric"),
        ("search: {minimize: wall_s, maximize: wall_s, budget: 5}", "named twice"),
        ("search: {minimize: wall_s, budget: 0}", "from 1 to 100,000"),
        ("search: {minimize: wall_s, budget: 5 points}", "is no budget"),
        ("search: {minimize: wall_s, budget: '${{ n }}'}", 'cannot read "n"'),
        ("search: {minimize: wall_s, budget: 5, subject_to: n < 2}", "belongs under `where`"),
        ("search: {minimize: wall_s, budget: 5, subject_to: p99 < 2}", 'unknown name "p99"'),
        ("search: {minimize: wall_s, budget: 5, subject_to: user_s < a}\nvars: {a: 9ms}", 'with the text "9ms"'),
        ("search: {minimize: wall_s, budget: 5, for_each: m}", 'unknown parameter "m"'),
        ("search: {minimize: wall_s, budget: 5, for_each: n}", "no parameter to search over"),
        ("search: {minimize: t, budget: 5}\nmetrics: {t: {regex: '(?P<k>a)(1)', by: k}}", "is a table"),
        (f"{SEARCH}\nrepeat: {{max: 9}}", "cannot have adaptive repeats"),
        (f"{SEARCH}\nwhere: n > 9", "no point of"),
        (f"{SEARCH}\ntimeout: '${{{{ 1 // (n - 2) }}}}s'\nwhere: n > 1", "The point is n=2"),
        (f"{SEARCH}\ntasks: {{a: , b: {{needs: a}}}}", "needs.a.params.n"),
        (f"tasks: {{a: {{{SEARCH}}}, b: {{needs: a, run: '${{{{ needs.a.params.m }}}}'}}}}", "unknown name"),
        (f"tasks: {{a: {{{SEARCH}}}, b: {{params: {{m: {{from: 1, to: 1e9}}}}}}}}", "past the limit"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(bench, text, message):
    with pytest.raises(InputError, match=message):
        planner_of(bench, f"params: {{n: [1, 2]}}\n{text}")
