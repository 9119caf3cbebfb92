"""Which chart a sweep gets, and that its marks are the right numbers."""

import json
import re
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from support.invented import grid, results
from support.measured import measured as invented_runs

from benchyard.analysis.charts import pictures
from benchyard.analysis.charts.choice import figures
from benchyard.analysis.charts.plot import plot
from benchyard.analysis.charts.quantities import measured
from benchyard.analysis.data.grouping import groups, summary_rows
from benchyard.cli.commands.plot import plot as command
from benchyard.errors import InputError
from benchyard.model.plan import Metric


class Drawn:
    """The specification of the chart that `plot` draws, taken apart."""

    def __init__(self, view, **options):
        self.spec = pictures.specification(plot(view, **options))
        self.layers = self.spec.get("spec", self.spec)["layer"]
        self.marks = [layer["mark"]["type"] for layer in self.layers]
        self.rows = self.spec["datasets"][self.spec["data"]["name"]]

    def channel(self, name):
        found = (layer["encoding"].get(name, {}) for layer in self.layers)
        return next(each for each in found if "field" in each)

    def scale(self, name):
        return self.channel(name)["scale"].get("type", "linear")


def amdahl(ranks, **others):
    return 10 + 90 / ranks


SCALING = results(grid(solver=["cg", "lu"], ranks=[2, 4, 8, 16]), amdahl)


def test_counts_that_go_in_steps_are_one_axis():
    worlds = [{"nodes": nodes, "gpus": gpus, "v": v} for nodes, gpus in ((1, 1), (1, 2), (3, 2)) for v in "ab"]
    chart = Drawn(results(worlds, lambda nodes, gpus, v: nodes * gpus))
    assert {row["level"] for row in chart.rows} == {"nodes=1 gpus=1", "nodes=1 gpus=2", "nodes=3 gpus=2"}


@pytest.mark.parametrize(("power", "scales"), [(-1, True), (-5, False)])
def test_a_time_that_falls_far_faster_than_workers_grow_gets_no_speed_up_unasked(power, scales):
    view = results(grid(nodes=[4, 5, 6]), lambda nodes: nodes**power)
    assert (
        "Speed-up over nodes" in [each.title for each in figures(view, [measured([*groups(view, ["time"])])])]
    ) == scales


def test_names_become_bars_with_the_summarys_intervals():
    view = results(grid(tool=["xz", "gzip"], level=[1, 6]), lambda tool, level: len(tool) * level, repeat=10)
    chart = Drawn(view)
    summary = list(summary_rows(view, list(groups(view, ["time"]))))
    assert chart.marks[0] == "bar" and chart.channel("x")["scale"]["zero"]
    assert [(row["level"], row["color"]) for row in chart.rows] == [(t, n) for t in ("xz", "gzip") for n in "16"]
    assert [(r["value"], r["low"], r["high"]) for r in chart.rows] == [
        (row["median"], row["median_low"], row["median_high"]) for row in summary
    ]


@pytest.mark.parametrize(
    ("sizes", "power", "x", "y"),
    [
        ([10, 20, 30, 40], 1, "linear", "linear"),
        ([1, 2, 4, 8], 1, "log", "linear"),
        ([1000, 1, 10, 100], 1, "log", "log"),
        ([0, 1, 2, 4, 8], 0, "symlog", "linear"),
        ([-2, -1, 0, 1], 3, "linear", "linear"),
    ],
)
def test_numbers_become_lines_with_log_axes_where_they_fit(sizes, power, x, y):
    chart = Drawn(results(grid(n=sizes), lambda n: n**power))
    assert "line" in chart.marks
    assert (chart.scale("x"), chart.scale("y")) == (x, y)


@pytest.mark.parametrize(
    ("repeat", "words"), [(3, "the range of its runs"), (5, "93.75% confidence"), (6, "95% confidence")]
)
def test_a_chart_by_itself_says_what_its_whiskers_are(repeat, words):
    assert words in Drawn(results(grid(n=[1, 2, 3, 4]), lambda n: n, repeat=repeat)).spec["title"]["text"][0]


def test_values_written_with_an_exponent_are_drawn_as_numbers():
    chart = Drawn(results(grid(rate=["1e-3", "5e-4", "1.0e-5", "2e-2"]), lambda rate: 1 / float(rate)))
    assert "line" in chart.marks and chart.channel("x")["type"] == "quantitative"
    assert sorted(row[chart.channel("x")["field"]] for row in chart.rows) == [1e-5, 5e-4, 1e-3, 2e-2]


@pytest.mark.parametrize("params", [{"python": [3.8, 3.9, "3.10", 3.11]}, {"seed": [1, 2, 3, 4]}])
def test_versions_and_seeds_are_not_joined_by_a_line(params):
    chart = Drawn(results(grid(**params), lambda **_: 1))
    assert chart.marks[0] == "bar"
    assert chart.channel("y")["scale"]["domain"] == [str(value) for value in next(iter(params.values()))]


def test_two_numbers_become_a_heat_map():
    view = results(grid(a=[1, 2, 3, 4], b=[5, 6, 7, 8, 9]), lambda a, b: a * b)
    for options, across in (({}, "b"), ({"x": "a", "y": "b", "color": "time"}, "a")):
        chart = Drawn(view, **options)
        assert chart.marks[0] == "rect" and chart.channel("x")["title"] == across
        assert all(row["value"] == pytest.approx(int(row["level"]) * int(row["color"])) for row in chart.rows)


def test_the_legend_of_a_logarithmic_heat_map_has_few_round_ticks():
    chart = Drawn(results(grid(a=[1, 2, 5, 11], b=[1, 2, 5, 10]), lambda a, b: a * b))
    assert chart.channel("color")["legend"]["values"] == [1, 5, 20, 100]


def test_speed_up_and_efficiency_are_against_the_fewest_ranks():
    speedup, efficiency = (Drawn(SCALING, y=f"time:{kind}").rows[:4] for kind in ("speedup", "efficiency"))
    truth = [amdahl(2) / amdahl(ranks) for ranks in (2, 4, 8, 16)]
    assert [row["value"] for row in speedup] == pytest.approx(truth)
    assert [row["ideal"] for row in speedup] == [1, 2, 4, 8]
    assert [row["value"] for row in efficiency] == pytest.approx([100 * s / 2**at for at, s in enumerate(truth)])
    rate = results(grid(nodes=[1, 2, 4]), lambda nodes: nodes * 3, metric=Metric("rate", unit="B/s", better="higher"))
    assert [row["value"] for row in Drawn(rate, y="rate:efficiency").rows] == pytest.approx([100] * 3)


def test_wide_intervals_leave_a_scaling_chart_and_a_slowdown_has_ticks():
    view = invented_runs({"ranks=1": [1, 1, 1], "ranks=2": [0.2, 1, 5], "ranks=4": [9, 10, 11]})
    speedup, efficiency = (Drawn(view, y=f"wall_s:{kind}").channel("y") for kind in ("speedup", "strong-efficiency"))
    assert (speedup["scale"]["domainMax"], efficiency["scale"]["domainMax"]) == (8, 200)
    assert speedup["axis"]["values"] == [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4]
    assert "domainMax" not in Drawn(SCALING, y="time:efficiency").channel("y")["scale"]


def test_a_site_that_a_parameter_names_is_not_drawn_beside_it():
    view = invented_runs({f"on={on} ranks={n} site={on}": [n, n] for on in "ab" for n in (1, 2, 4)})
    for options, title in (({}, "on"), ({"color": "site"}, "site")):
        chart = Drawn(view, **options)
        assert chart.channel("color")["title"] == title and "facet" not in chart.spec


def test_a_table_is_drawn_over_its_key_and_where_picks_rows():
    rows = {"1": 2.0, "8": 3.0, "64": 9.0, "512": 50.0}
    view = results(grid(net=["tcp", "shm"]), lambda net: rows, metric=Metric("latency", by="size", better="lower"))
    chart = Drawn(view, where="size > 1")
    assert [(row["color"], row["x"]) for row in chart.rows] == [(n, x) for n in ("tcp", "shm") for x in (8, 64, 512)]


def test_a_parameter_that_was_given_no_place_is_not_averaged_away():
    view = results(grid(a=["p", "q"], b=["r", "s"], c=["t", "u"], d=["v", "w"]), lambda **_: 1)
    for options in ({}, {"x": "c"}, {"color": "d"}, {"x": "a", "facet": "b"}, {"x": "a", "color": "b", "facet": "c"}):
        assert len({(row["level"], row["color"], row["panel"]) for row in Drawn(view, **options).rows}) == 16


def test_a_metric_can_be_drawn_against_another():
    chart = Drawn(SCALING, x="time", y="wall_s", where="solver == 'cg'")
    assert [row["x_value"] for row in chart.rows] == pytest.approx([amdahl(ranks) for ranks in (2, 4, 8, 16)])
    assert chart.channel("y")["title"] == "wall_s (ms)"
    assert {row["value"] for row in chart.rows} == {900}


def test_labels_of_two_metrics_are_short_and_never_lie_on_each_other():
    view = results(grid(n=[1, 2, 3, 90], a="pq", b="rs"), lambda n, a, b: 300 + n if a == "q" else 100 + n)
    rows = Drawn(view, x="time", y="wall_s").rows
    assert {row["panel"] for row in rows} == {"b = r", "b = s"}
    line = [(row["text"], row["lift"]) for row in rows if (row["color"], row["panel"]) == ("p", "b = r")]
    assert line == [("n=1", 8), ("n=2", -9), ("", 0), ("n=90", 8)]


def test_a_metric_that_is_zero_everywhere_gets_no_chart_unasked():
    view = results(grid(tool="ab"), lambda tool: 0)
    assert not list(figures(view, [measured([*groups(view, ["time"])])])) and Drawn(view).marks[0] == "bar"


@pytest.mark.parametrize("values", [(5e-324, 1e308), (-1e308, 1e308), (0, 0)])
def test_extreme_values_make_a_valid_chart(values):
    view = results(grid(ranks=[1, 2, 4]), lambda ranks: values[ranks > 1], repeat=2)
    for options in ({}, {"x": "time"}):
        assert "null" not in json.dumps([row["value"] for row in Drawn(view, **options).rows])
        assert json.dumps(Drawn(view, **options).spec, allow_nan=False)


def test_a_point_with_no_result_is_not_drawn_as_zero():
    rows = Drawn(results(grid(tool=["a", "b"]), lambda tool: 1 if tool == "a" else None)).rows
    assert (rows[1]["value"], rows[1]["text"]) == (None, "no result, 0 of 3 passed")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "rank"}, '--x: unknown parameter or metric "rank". Did you mean "ranks"'),
        ({"y": "speedup"}, 'write "wall_s:speedup"'),
        ({"facet": "time"}, "--facet: unknown parameter"),
        ({"color": "time"}, "--color: time is a metric"),
        ({"y": "ranks", "color": "solver"}, "--y: ranks is a parameter"),
        ({"x": "ranks", "facet": "ranks"}, "ranks is given two places"),
        ({"x": "solver", "y": "time:speedup"}, "--x: a speed-up needs"),
        ({"y": "user_s"}, "no passed run has a value of user_s"),
        ({"where": "ranks > 99"}, "--where: no point satisfies it"),
    ],
)
def test_a_chart_that_cannot_be_drawn_is_explained(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        plot(SCALING, **options)


@pytest.mark.slow
def test_too_many_points_are_summed_up_unasked_and_refused_when_asked_for():
    view = results(grid(a=range(70), b=range(40)), lambda a, b: 1 + a + b, repeat=1)
    spec = pictures.specification(plot(view))
    by_a, _, extremes = (spec["datasets"][chart["data"]["name"]] for chart in spec["concat"])
    assert by_a[0]["value"] == 21  # the median over a = 0 and 1
    assert (extremes[0]["level"], extremes[-1]["level"]) == ("a=0 b=0", "a=69 b=39")
    with pytest.raises(InputError, match=r"70 of a and 40 of b\. Choose some with --where"):
        plot(view, x="a")


def test_the_command_draws_users_text_as_text(bench):
    words = ["</text><script>", "a\"b'c\\", "__proto__"]
    bench.run(f"params: {{image: {json.dumps(words)}, datum: [constructor, b]}}\nrun: ['true']")
    done = CliRunner().invoke(command, ["c.yaml", "--x", "image", "--facet", "datum", "-o", "chart.svg"])
    assert done.exit_code == 0, done.exception
    texts = set(ElementTree.parse("chart.svg").getroot().itertext())
    assert texts >= {*words[:2], "image=__proto__", "datum=constructor", "datum = b"}


def test_a_notebook_gets_a_picture_and_the_chart_is_still_altairs():
    chart = plot(SCALING).properties(title="Mine")
    bundle, _ = chart._repr_mimebundle_()
    assert bundle["image/png"].startswith(b"\x89PNG")
    assert chart.to_dict(validate=True)["title"] == "Mine"
