"""`benchyard compare` on campaigns that really ran."""

import csv
import io
import json
import pickle
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support.command_line import in_process

from benchyard import InputError, open_results
from benchyard.cli.commands.compare import compare as compare_command

CAMPAIGN = """
    params: {v: [a, '<b>|*x*']}
    vars: {scale: 1}
    run: echo cost ${{ scale * (100 if v == 'a' else 200) + run.repeat * len(v) % 3 }}E-1
    metrics:
      cost: {regex: 'cost (\\S+)', better: lower}
    repeat: 4
"""


def compare(*arguments, status=0):
    done = CliRunner().invoke(
        compare_command, [*arguments, "--metric", "cost"], standalone_mode=False, catch_exceptions=False
    )
    assert done.return_value == status, done.output
    return done


def test_a_nightly_gate_fails_on_a_regression_or_a_lost_result_and_says_why(bench):
    bench.run(CAMPAIGN, tag="good")
    gate = ("c.yaml@good", "c.yaml", "--fail-if-worse", "5%")
    unmeasured = compare(*gate, status=1)
    assert "are the very same runs" in unmeasured.stdout and "in 2 comparisons, it cannot tell" in unmeasured.stderr
    bench.run(fresh=True)
    assert "The gate passes: nothing measured worse by more than 5%" in compare(*gate).stderr
    bench.run(set={"scale": 2})
    failed = compare(*gate, "-o", "comment.md", status=1)
    assert "v=a cost: 1.99 times higher, 95% interval" in failed.stderr
    comment = "\n".join(bench.lines("comment.md"))
    assert comment.startswith("Worse: cost of v=") and comment.count("Worse: ") == 2
    assert r"| \<b\>\|\*x\* |" in comment and "What else differed: a var" in comment
    compare(*gate[:3], "150%")
    bench.run(CAMPAIGN.replace("run: echo", "run: test ${{ v }} = a; echo"))
    assert "no result: 0 of 4 runs gave one" in compare(*gate, status=1).stderr


def test_a_gate_passes_on_the_night_that_sets_its_baseline_but_not_on_results_that_were_reused_since(bench):
    gate = ("c.yaml@good", "c.yaml", "--fail-if-worse", "5%")
    bench.run(CAMPAIGN, fresh=True, tag="today")
    bench.run(tag="good")
    assert "just been tagged as the baseline" in compare(*gate).stderr
    bench.run()
    assert "cannot tell" in compare(*gate, status=1).stderr


def test_formats_hold_the_same_figures_and_a_widened_sweep_is_not_paired(bench):
    bench.run(CAMPAIGN)
    (row,) = json.loads(compare("--baseline", 'v == "a"', "--format", "json").stdout)
    fields = ["task", "site", "params", "metric", "ratio", "ratio_low", "ratio_high", "difference", "verdict"]
    assert list(row)[:9] == fields and (row["verdict"], row["paired"]) == ("worse", True)
    assert row["difference"] == pytest.approx(10)
    (flat,) = csv.DictReader(io.StringIO(compare("--format", "csv").stdout))
    assert (flat["v"], float(flat["ratio"])) == ("<b>|*x*", row["ratio"])
    assert "cost: against v=a" in compare().stdout
    bench.run(CAMPAIGN.replace("[a,", "[a, c,"))
    done = compare("--baseline", 'v == "a"', "--format", "json")
    assert [row["paired"] for row in json.loads(done.stdout)] == [False, True] and "--fresh" in done.stderr


def test_python_gets_the_same_comparison_as_a_list_a_frame_and_a_notebooks_table(bench):
    bench.run(CAMPAIGN, tag="good")
    bench.run(set={"scale": 2})
    found = open_results("c.yaml").compare("c.yaml@good", metric="cost")
    done = compare("c.yaml@good", "c.yaml", "--format", "json")
    assert found == json.loads(done.stdout) and found.notes == done.stderr.splitlines()
    assert pickle.loads(pickle.dumps(found)).notes == found.notes
    shown = found._repr_html_()
    assert "<td>&lt;b&gt;|*x*</td>" in shown and "1.99 times higher" in shown and "speed varies" in shown
    summary = open_results("c.yaml").summary("cost", where='v == "a"')
    assert "<td>20.10</td>" in summary._repr_html_()
    pytest.importorskip("pandas")
    assert list(found.to_pandas()["v"]) == ["a", "<b>|*x*"] and list(summary.to_pandas()["n"]) == [4]


def test_values_that_are_not_finite_never_reach_a_ratio(bench):
    bench.run(CAMPAIGN.replace("run: echo", "run: test ${{ run.repeat }} = 2 && echo cost NaN || echo"))
    (row,) = json.loads(compare("--format", "json").stdout, parse_constant=pytest.fail)
    assert (row["n"], row["of"]) == (3, 4) and row["ratio"] == pytest.approx(2, rel=0.02)
    assert "(3 of 4)" in compare().stdout


def test_run_summary_and_compare_begin_with_the_answer(bench):
    bench.write(CAMPAIGN)
    answer = "Lowest cost: v=a (10.10). That is 1.99 times lower than v=<b>|*x* (95% interval"
    shown = subprocess.run(
        [sys.executable, "-m", "benchyard", "run"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout
    assert shown.index(answer) < shown.index("4 of 4")
    assert compare().stdout.startswith(answer) and in_process("summary").stdout.startswith(answer)
    assert "Not covered here: user_s, sys_s and max_rss_bytes." in in_process("summary").stdout
    assert r"than v=\<b\>\|\*x\* (95%" in in_process("summary", "--format", "markdown").stdout.partition("\n\n")[0]
    for options in (["--format", "latex"], ["--format", "csv"], ["--by", "host"]):
        assert "Lowest" not in in_process("summary", *options).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a", "b", "--fail-if-worse", "0.05"], "is no percentage"),
        (["a", "b", "--fail-if-worse", "-5%"], "is no percentage"),
        (["--fail-if-worse", "5%"], "worse than what"),
        (["c.yaml", "c.yaml", "--baseline", "task == 1"], "not both"),
        (["a", "-o", "gains.XLSX"], "writes no .xlsx file. End the name in one of: .md, .json"),
        (["c.yaml"], "no two points to compare"),
        (["c.yaml", "nothing"], "there is no campaign file or results folder nothing"),
    ],
)
def test_bad_arguments_are_explained(bench, arguments, words):
    if "c.yaml" in arguments:
        bench.run("run: 'true'")
    with pytest.raises(InputError, match=words):
        CliRunner().invoke(compare_command, arguments, standalone_mode=False, catch_exceptions=False)


def test_equal_values_have_no_winner(bench):
    bench.write("params: {mode: [a, b]}\nrun: echo 100\nmetrics: {m: {regex: '\\d+', better: higher}}")
    said = bench.cli("run")
    assert "Highest m, as measured: mode=a and mode=b tie at 100." in said.stdout + said.stderr
