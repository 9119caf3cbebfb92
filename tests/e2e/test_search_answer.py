"""What `run`, `summary`, `compare`, the report and `Results` say of a search."""

import json
import re
import shutil

import pytest

import benchyard
from benchyard.analysis.wording.opening import opening
from benchyard.api import summarising
from benchyard.api.examples import write_example
from benchyard.api.opening import open_folder

pytestmark = pytest.mark.slow

# Point 3 is lucky in its first run, and poor after that. Points 1 and 2 are as good as each other.
PROGRAM = """\
case $1 in
  3) if [ $2 = 1 ]; then echo 1; else echo 30$2; fi ;;
  1) echo 10$2 ;;
  2) echo $((110 - $2)) ;;
  8) exit 1 ;;
  *) echo ${1}0$2 ;;
esac
"""
LUCKY = """\
params: {n: {from: 1, to: 8}}
run: sh program ${{ n }} ${{ run.repeat }}
metrics: {cost: '(\\d+)'}
search: {minimize: cost, budget: 8, finalists: 3}
"""


def answer(path="results/c"):
    return "\n".join(opening(open_folder(path)[1]))


def summary(**options):
    choice = summarising.SummaryChoice(
        **{"metrics": (), "where": None, "by": (), "sort": None, "top": None, "pareto": ()} | options
    )
    return summarising.summary_text(["results/c"], choice, "table", None)


def first_column(text):
    return [line.split()[0] for line in text.splitlines() if " of " in line[:16] and line[0].isdigit()]


def test_a_lucky_run_neither_wins_nor_counts_in_any_figure(bench):
    bench.write(PROGRAM, "program")
    bench.write(LUCKY)
    done = bench.cli("run", "c.yaml")
    printed = " ".join((done.stdout + done.stderr).split())
    assert "Lowest cost found: n=1, at 104.5 (102.0 to 107.0). The runs cannot tell it from n=2 (105.5)." in printed
    assert "times lower than the next, n=3 (95% interval" in printed
    assert "The search tried 8 points, of which 1 gave no result." in printed
    assert re.search(r"passed: n=3 #1: \S+ m?s, cost 1 ", printed)
    assert first_column(done.stdout) == first_column(summary()) == ["1", "2", "3"]
    assert len(first_column(summary(sort="cost"))) == 8
    assert "answer of the whole search" in summary(where="n > 1")

    results = benchyard.open_results("c.yaml")
    (winner,) = results.winners()
    assert winner["params"] == {"n": 1}
    assert (winner["metrics"], winner["intervals"], winner["n"]) == ({"cost": 104.5}, {"cost": [102, 107]}, 6)
    assert winner["tied"] == [{"n": 2}]
    rows = {row["params"]["n"]: row for row in results.summary("cost")}
    assert [rows[n]["standing"] for n in (1, 2, 3, 4)] == ["winner", "tied", "behind", "tried"]
    assert (rows[3]["min"], rows[3]["n"], rows[3]["of"]) == (302, 6, 6)
    assert [row["final"] for row in results.rows() if row["params"]["n"] == 3] == [False] + [True] * 6
    assert not any(row["final"] for row in results.rows() if row["params"]["n"] == 4)
    compared = {row["params"]["n"]: row["verdict"] for row in results.compare() if row["metric"] == "cost"}
    assert compared == {2: "inconclusive", 3: "worse"}
    page = results.report()
    assert "Progress in cost" in page
    assert "lowest median cost" not in page


def test_old_and_new_results_are_compared_by_their_winners(bench):
    text = """
        vars: {best: 2, floor: 10}
        params: {n: [1, 2, 3, 4]}
        run: echo ${{ floor + abs(n - best) }}
        metrics: {cost: {regex: '(\\d+)', better: lower}}
        search: {minimize: cost, budget: 4, finalists: 1, final_repeat: 3}
    """
    campaign = benchyard.load(bench.write(text))
    campaign.run(output="old")
    new = campaign.run(output="new", set={"best": 4, "floor": 20})
    (row,) = new.compare("old", metric="cost")
    assert (row["params"], row["baseline"], row["ratio"], row["verdict"]) == ({"n": 4}, "n=2", 2, "worse")
    assert list(new.compare("old", metric="cost", where="site == 'local'")) == [row]
    both = benchyard.open_results({"a": "old", "b": "new"})
    assert [(row["source"], row["params"]) for row in both.winners()] == [("a", {"n": 2}), ("b", {"n": 4})]
    assert "Search in b" in both.report()


def test_each_search_of_a_task_names_its_own_winner_within_the_constraint(bench):
    bench.run("""
        params: {size: [2, 3], n: [1, 2, 3, 4]}
        run: echo ${{ n }}
        metrics: {rate: '(\\d+)'}
        search: {maximize: rate, subject_to: rate <= size, for_each: size, budget: 4, finalists: 1, final_repeat: 2}
    """)
    lines = answer().splitlines()
    assert lines[0] == "Highest rate found with `rate <= size`, for each size:"
    assert sorted(lines[1:3]) == ["  size=2: n=2, at 2.", "  size=3: n=3, at 3."]
    assert "The 2 searches tried 8 points, of which 3 broke a constraint." in lines[3]
    assert "does not apply `subject_to`" in summary(sort="rate")


def test_an_objective_that_is_always_measured_is_shown_and_compared_unasked(bench):
    bench.write("""
        params: {n: [1, 2]}
        run: "true"
        search: {maximize: max_rss_bytes, budget: 2, final_repeat: 2}
    """)
    done = bench.cli("run", "c.yaml")
    assert "looks for its worst value. For the best, put it under `minimize`." in " ".join(done.stderr.split())
    assert re.search(r"passed +wall_s +max_rss_bytes", done.stdout)
    assert "max_rss_bytes" in {row["metric"] for row in benchyard.open_results("c.yaml").compare()}


def test_the_history_of_a_former_finalist_does_not_mix_in_its_final_runs(bench):
    bench.write(PROGRAM, "program")
    bench.run(LUCKY.replace("finalists: 3", "finalists: 1"))
    bench.run(LUCKY.replace("finalists: 3", "finalists: 1, final_repeat: 1, subject_to: cost > 1"))
    printed = bench.cli("history", "c.yaml", "--where", "n == 3", "--metric", "cost").stdout
    assert not re.search(r"\b30\d\b", printed)
    assert re.search(r" 1$", printed, re.MULTILINE)


def test_a_front_is_listed_and_drawn_with_the_parameters_that_matter(bench):
    bench.run("""
        params: {a: [1, 2, 3], b: [0, 5], idle: [w, x, y, z]}
        run: echo size ${{ a + b }} rate ${{ a * 10 }}
        metrics: {size: 'size (\\d+)', rate: 'rate (\\d+)'}
        search: {minimize: size, maximize: rate, budget: 24, final_repeat: 1}
    """)
    results = benchyard.open_results("c.yaml")
    assert [row["metrics"] for row in results.winners()] == [{"size": a, "rate": 10 * a} for a in (1, 2, 3)]
    assert answer().startswith(
        "Best trade-offs found between low size and high rate:\n  size 1 and rate 10: a=1 b=0 idle="
    )
    page = results.report()
    assert "rate against size" in page
    assert "rate depends most on a. It hardly depends on" in page


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo 9${{ n }}", "No point has met the constraints. The nearest is n=1 (cost 91)."),
        ("exit 1", "No point has passed with a value of cost."),
        ("echo ${{ run.repeat }}0", "No finalist held up when it was measured again."),
    ],
)
def test_a_search_with_no_winner_says_why(bench, command, reason):
    campaign = {
        "params": {"n": [1, 2]},
        "run": command,
        "metrics": {"cost": r"(\d+)"},
        "search": {"minimize": "cost", "subject_to": "cost < 15", "budget": 2, "final_repeat": 1},
    }
    bench.run(json.dumps(campaign))
    assert f"Lowest cost found with `cost < 15`: no winner. {reason}" in answer()
    results = benchyard.open_results("c.yaml")
    assert results.winners() == []
    assert "no winner" in results.report()


def test_an_unfinished_search_names_no_winner(bench):
    bench.write(PROGRAM, "program")
    bench.run(LUCKY)
    journal = bench.folder / "results/c/journal.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    first_finalist = next(number for number, line in enumerate(lines) if "final_runs" in line)
    journal.write_text("".join(lines[:first_finalist]))
    assert "no winner yet. The best so far is n=3 (cost 1), which may have been luck." in answer()
    assert "It has not finished." in answer()
    assert benchyard.open_results("c.yaml").winners() == []
    assert first_column(summary()) == ["3", "1", "2"]


@pytest.mark.skipif(not shutil.which("zstd"), reason="needs zstd")
def test_the_example_finds_a_front_of_zstds_settings(bench):
    path = write_example("search", bench.folder).campaign
    path.write_text(path.read_text().replace("budget: 80", "budget: 4\n  final_repeat: 1"))
    results = benchyard.load(path).run(set={"strategy": [1, 2, 3]})
    assert results.ok
    assert all(100_000 < row["metrics"]["bytes"] < 1_000_000 for row in results.winners())
    assert results.winners()


def test_a_search_fails_if_its_winner_misses_an_expectation_but_not_if_other_points_do(bench):
    campaign = """
        params: {n: [1, 2]}
        run: echo ${{ n }}
        metrics: {rate: {regex: '(\\d+)', expect: {LIMIT}}}
        search: {maximize: rate, budget: 2, finalists: 1, final_repeat: 1}
    """
    bench.run(campaign.replace("LIMIT", "min: 2"))
    assert not open_folder("results/c")[1].has_failed and "But" not in answer()
    bench.run(campaign.replace("LIMIT", "max: 1"))
    assert open_folder("results/c")[1].has_failed
    assert "But n=2 misses an expectation: rate is 2, above the maximum of 1." in answer()
