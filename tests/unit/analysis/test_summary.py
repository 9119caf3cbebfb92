"""Statistics, units and the table that shows them."""

import re
from socket import gethostname

import pytest
from click.testing import CliRunner

import benchyard
from benchyard.analysis.stats.summary import describe, legend, median
from benchyard.cli.commands.summary import summary as summary_command
from benchyard.display.summaries import summary_text
from benchyard.text.terminal_tables import table
from benchyard.text.units import readable, roughly, rounded, typical, with_interval


@pytest.mark.parametrize(
    ("values", "figures"),
    [
        # Student's t at 97.5% is 12.7062 for 1 degree of freedom, 2.77645 for 4 and 2.36462 for 7.
        ([1, 3], [2, 2, 1.414214, 1, 3, -10.7062, 14.7062]),
        ([1, 2, 3, 4, 5], [3, 3, 1.581139, 1, 5, 1.036757, 4.963243]),
        ([2, 4, 4, 4, 5, 5, 7, 9], [5, 4.5, 2.138090, 2, 9, 3.212512, 6.787488]),
        ([0.1, 0.1, 0.1], [0.1, 0.1, 0, 0.1, 0.1, 0.1, 0.1]),
        ([7], [7, 7, None, 7, 7, None, None]),
        ([], [None] * 7),
    ],
)
def test_figures_agree_with_known_values(values, figures):
    names = ["mean", "median", "stdev", "min", "max", "ci_low", "ci_high"]
    assert [describe(values)[name] for name in names] == pytest.approx(figures, abs=1e-5)


# The ranks are those of the sign test at 5%. Five values give their range, which holds the median 93.75% of the time.
@pytest.mark.parametrize(
    ("count", "ranks"),
    [(4, (None, None)), (5, (1, 5)), (8, (1, 8)), (9, (2, 8)), (10, (2, 9)), (20, (6, 15)), (100, (40, 61))],
)
def test_the_interval_of_a_median_lies_between_two_of_the_values(count, ranks):
    figures = describe(range(count, 0, -1))
    assert (figures["median_low"], figures["median_high"]) == ranks


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ([1], ""),
        ([1, 2, 4], "Each figure is a median, with the range of its runs. An interval needs 5 runs."),
        ([5], "Each figure is a median, with its 93.75% confidence interval."),
        ([6, 20], "Each figure is a median, with its 95% confidence interval."),
        (
            [3, 5, 6],
            "Each figure is a median, with its 95% confidence interval (93.75% for 5 runs). "
            "With fewer than 5 runs, their range is shown.",
        ),
    ],
)
def test_an_interval_is_called_what_it_is(counts, words):
    assert legend(median(range(count)) for count in counts) == words


def test_extreme_values_keep_their_spread_or_give_null():
    assert describe([1e15 + 1, 1e15 + 2, 1e15 + 3])["stdev"] == pytest.approx(1)
    assert describe([1.7e308, 1.0e308])["ci_high"] is None


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0.001192, "s", "1.192 ms"),
        (0.00099996, "s", "1.000 ms"),
        (90, "s", "90 s"),
        (0, "s", "0 s"),
        (412880, "B", "412.9 kB"),
        (70827358.3, None, "70.83M"),
        (664579, None, "664,579"),
    ],
)
def test_numbers_are_shown_in_readable_units(value, unit, text):
    assert readable(value, unit) == text


@pytest.mark.parametrize(
    ("figures", "unit", "text"),
    [
        ((0.0123, 0.01191, 0.01312), "s", "12.3 ms (11.9 to 13.1)"),
        ((0.008, 0.00031, 0.052), "s", "8.00 ms (0.31 to 52.00)"),
        ((5400, 5280, 5520), "s", "90.0 min (88.0 to 92.0)"),
        ((412880, 412880, 412880), "B", "412.9 kB"),
        ((2.5e9, 2.4e9, 2.6e9), "B/s", "2.50 GB/s (2.40 to 2.60)"),
        ((70827358, 68e6, 73.4e6), "ops/s", "70.8M ops/s (68.0M to 73.4M)"),
        ((15000.5, 14998.4, 15002.6), None, "15,000.5 (14,998.4 to 15,002.6)"),
        ((-3.14159, -3.163, -3.12), None, "-3.142 (-3.163 to -3.120)"),
        ((0, 0, 3), None, "0 (0 to 3)"),
        ((1.5e-7, 1.3e-7, 1.7e-7), None, "1.500e-07 (1.300e-07 to 1.700e-07)"),
        ((1e300, -1e308, 1e308), None, "1.000e+300 (-1.000e+308 to 1.000e+308)"),
    ],
)
def test_an_interval_has_the_digits_that_it_warrants_and_no_end_rounds_to_zero(figures, unit, text):
    assert with_interval(*figures, unit) == text


@pytest.mark.parametrize(
    ("seconds", "texts"),
    [([0.000984, 0.003362], ["0.984 ms", "3.362 ms"]), ([0.000984, 12.5, 0], ["984.0 µs", "12.50 s", "0 s"])],
)
def test_a_column_shares_a_unit_unless_its_values_are_far_apart(seconds, texts):
    assert [readable(value, "s", like=typical(seconds, "s")) for value in seconds] == texts


def test_a_small_value_takes_no_prefix_from_its_column():
    texts = [with_interval(value, value / 2, value * 2, "J", like=1.4e6) for value in (60, 1.4e6)]
    assert texts == ["60 J (30 to 120)", "1.40M J (0.70M to 2.80M)"]


def test_a_point_that_was_never_tried_is_not_shown_as_failed(bench):
    bench.write("""
        params: {n: [1, 2, 3]}
        run: exit 1
        resources: {cpus: "${{ 100000 if n == 2 else 1 }}"}
    """)
    assert not benchyard.load("c.yaml").run(where="n < 3").ok
    lines = printed("--metric", "wall_s").splitlines()[2:5]
    assert [" ".join(line.split()[1:-1]) for line in lines] == ["0 of 1", "skipped", "pending"]


def test_ages_are_rough():
    assert [*map(roughly, (1, 119, 600, 90000, 10**6))] == [
        "1 second",
        "119 seconds",
        "10 minutes",
        "25 hours",
        "12 days",
    ]


def printed(*arguments):
    done = CliRunner().invoke(summary_command, arguments, catch_exceptions=False)
    return done.stdout


def test_points_are_chosen_and_pooled(bench):
    bench.run("params: {a: [1, 2, 3], b: [10, 20]}\nrun: 'true'\nmetrics: {x: {expr: a + b}}\nrepeat: 2")
    results = benchyard.open_results("c.yaml")
    found = results.summary("x", where="a < 3", by="b")
    assert [(row["params"], row["n"], row["of"], row["mean"]) for row in found] == [
        ({"b": 10}, 4, 4, 11.5),
        ({"b": 20}, 4, 4, 21.5),
    ]
    assert [(row["params"], row["n"]) for row in results.summary("x", by="host")] == [({"host": gethostname()}, 12)]
    assert printed("--metric", "x", "--by", "a", "--where", "b == 10").splitlines()[2] == "1  2 of 2  11"
    for arguments, said in (({"by": "c"}, "--by"), ({"where": "a > 9"}, "no point"), ({"where": "z"}, '"z"')):
        with pytest.raises(benchyard.InputError, match=said):
            results.summary(**arguments)


def test_text_stays_text_in_markdown_and_latex(bench):
    bench.run(r"""
        params: {my_text: ['<b>a|b</b> *c* [d](e) @f', '\input{x} 5% & $y_1$']}
        run: 'true'
        metrics: {x: {expr: 1}}
    """)
    assert printed("--metric", "x", "--format", "markdown").partition("\n\n")[2].splitlines()[:3] == [
        "| my_text | passed | x |",
        "| :-- | --: | --: |",
        r"| \<b\>a\|b\</b\> \*c\* \[d\](e) @&#8203;f | 1 of 1 | 1 |",
    ]
    printed("--metric", "x", "-o", "table.tex")
    assert bench.lines("table.tex")[2::3] == [
        r"my\_text & passed & x \\",
        r"\textbackslash{}input\{x\} 5\% \& \$y\_1\$ & 1 of 1 & 1 \\",
    ]


def test_only_passed_runs_count_and_n_of_all_is_shown(bench):
    bench.run("""
        params: {good: [0, 1, 3]}
        run: |
          echo x=${{ run.repeat * 10 }} x=${{ run.repeat * 30 }} y=${{ 'nan' if run.repeat == 2 else 1 }}
          test ${{ run.repeat }} -le ${{ good }}
        metrics: {x: {regex: 'x=(\\d+)', take: all}, y: 'y=(\\S+)'}
        repeat: 4
        warmup: 1
    """)
    results = benchyard.open_results("c.yaml")
    none, one, three = results.summary("x")
    fields = "task site params metric n of mean median stdev min max ci_low ci_high median_low median_high bound"
    assert list(three) == fields.split()
    assert (none["n"], none["of"], none["mean"]) == (0, 4, None)
    assert (one["n"], one["mean"], one["stdev"], one["ci_low"]) == (1, 20, None, None)
    assert (three["n"], three["mean"], three["stdev"], three["max"]) == (3, 40, 20, 60)
    assert printed("--metric", "x", "--metric", "y").partition("\n\n")[2].splitlines() == [
        "good  passed                    x        y",
        "----  ------  -------------------  -------",
        "0     0 of 4                    -        -",
        "1     1 of 4                   20        1",
        "3     3 of 4  40 (range 20 to 60)  1 (n=2)",
        "Each figure is a median, with the range of its runs. An interval needs 5 runs.",
        "(n=3) means that only 3 of the runs that passed gave a value.",
    ]
    with pytest.raises(benchyard.InputError, match='Did you mean "wall_s"'):
        results.summary("wall")


def test_a_large_sweep_closes_with_its_extremes(bench):
    bench.write("params: {n: {from: 1, to: 101}}\nrun: 'true'\nmetrics: {gap: {expr: abs(n - 30)}}")
    printed = bench.cli("run").stdout
    assert re.search(r"gap +lowest +n=30 +0\n +median +of 101 +25\n +highest +n=101 +71\n", printed)
    assert len(printed.splitlines()) < 12
    assert summary_text(benchyard.open_results("c.yaml")._view).count("1 of 1") == 101


def test_figures_that_do_not_fit_a_terminal_go_to_a_second_table_whole():
    figures = [f"{n}23 ms ({n}21 to {n}29)" for n in range(1, 7)]
    text = re.sub(r"\x1b\[[\d;]*m", "", table(["tool", *"abcdef"], [["[bold]xz", *figures]], 1, 80))
    assert all(figure in text for figure in figures) and text.count("[bold]xz") == 2
    assert max(map(len, text.splitlines())) <= 80


def test_a_time_in_a_small_unit_takes_a_larger_one_and_no_prefix():
    assert with_interval(37604, 20507, 54701, "us") == "38 ms (21 to 55)"
    assert with_interval(80, 37, 123, "us") == "80 µs (37 to 123)"


def test_an_estimate_has_three_digits_in_its_own_unit():
    times = [rounded(time_s, "s") for time_s in (0, 0.81749, 71.64, 7300, 4.5e6)]
    assert times == ["0 s", "817 ms", "71.6 s", "2.03 h", "1,250 h"]


def test_a_table_that_a_point_or_a_task_lacks_adds_no_row_and_no_sheet(bench):
    bench.run("""
        metrics:
          up: {regex: 'up (?P<size>\\d) (\\d)', by: size, optional: true}
          down: {regex: 'down (?P<size>\\d) (\\d)', by: size, optional: true}
        tasks:
          both: {params: {way: [up, down]}, run: "echo ${{ way }} 8 5"}
          none: {run: "true"}
        """)
    _, tables, last = summary_text(benchyard.open_results("c.yaml")._view).split("\n\n")
    assert [line.split()[:2] for line in tables.splitlines()[3:]] == [["up", "8"], ["down", "8"]]
    assert last.startswith("none") and "down" not in last
