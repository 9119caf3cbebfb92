"""`summary`, `export`, `plot` and `report` on several results at once."""

import base64
import csv
import gzip
import html
import io
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import benchyard
from benchyard import InputError, open_results
from benchyard.cli.commands import export, report, summary


def run(folder, name="c", level=100, params=None, repeat=3, tag=None, **metric):
    campaign = benchyard.Campaign(
        name=name,
        params=params or {"n": [1, 2]},
        run=f"echo cost $(({level}0 + ${{{{ run.repeat }}}})); test ${{{{ n }}}} != 9",
        metrics={"cost": {"regex": r"cost (\S+)", "better": "lower", **metric}},
        repeat=repeat,
    )
    return campaign.run(output=folder, tag=tag)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("XDG_CONFIG_HOME", str(folder))
        run("a", unit="ms", tag="first")
        run("n=4", name="d", level=103, params={"n": [1, 2, 9]})
        run("micro", unit="us", params={"n": [1], "source": ["disk"]}, repeat=1)
    return folder


@pytest.fixture(autouse=True)
def _beside_the_results(made, monkeypatch):
    monkeypatch.chdir(made)


def output(command, *arguments):
    return CliRunner().invoke(command, arguments, standalone_mode=False, catch_exceptions=False).stdout


def test_a_summary_has_each_sources_own_figures_in_one_table():
    lines = output(summary.summary, "mine=a@first", "theirs=n=4", "--metric", "cost").partition("\n\n")[2].splitlines()
    assert lines[0].split() == ["source", "n", "passed", "cost"]
    assert [line.split()[:2] for line in lines[2:7]] == [["mine", "1"], ["mine", "2"], *(["theirs", n] for n in "129")]
    rows = json.loads(output(summary.summary, "a", "n=4", "--metric", "cost", "--where", "n == 1", "--format", "json"))
    assert [(row["source"], row["task"], row["params"], row["median"]) for row in rows] == [
        ("a", "c", {"n": 1}, 1002),
        ("n=4", "d", {"n": 1}, 1032),
    ]


def test_one_path_has_no_source_unless_it_has_a_name():
    assert "source" not in json.loads(output(export.export, "n=4"))[0]
    assert json.loads(output(export.export, "x=a"))[0]["source"] == "x"


def test_pooling_never_mixes_sources():
    rows = open_results(["a", "n=4"]).summary("cost", by="site")
    assert [(row["source"], row["n"]) for row in rows] == [("a", 6), ("n=4", 6)]


def test_exported_runs_keep_their_ids_and_lead_to_their_logs(monkeypatch, tmp_path):
    results = open_results({"mine": "a", "theirs": Path("n=4")})
    own_rows = open_results("a").rows() + open_results("n=4").rows()
    monkeypatch.chdir(tmp_path)
    rows = results.rows()
    assert [row["id"] for row in rows] == [row["id"] for row in own_rows] and not results.ok
    for row in rows:
        if row["status"] == "passed":
            assert (results.path / row["dir"] / "stdout").read_text() == f"cost {row['metrics']['cost']}\n"
    assert b'name="source=theirs n=1 repeat=1"' in results.export("junit")


def test_a_parameter_called_source_and_a_metric_in_two_units_are_kept_apart(caplog):
    first, *_, last = csv.DictReader(io.StringIO(output(export.export, "a", "micro", "--format", "csv")))
    assert (first["source"], first["params.source"], first["cost(ms)"], first["cost(us)"]) == ("a", "", "1001", "")
    assert (last["source"], last["params.source"], last["cost(ms)"], last["cost(us)"]) == ("micro", "disk", "", "1001")
    assert "cost(ms) and cost(us)" in caplog.text and "param_source" in caplog.text
    (row,) = open_results(["a", "micro"]).summary("cost(us)", where='param_source == "disk"')
    assert (row["source"], row["params"]) == ("micro", {"n": 1, "source": "disk"})


def test_sources_are_compared_unpaired_and_with_the_allowance():
    rows = open_results({"mine": "a", "theirs": "n=4"}).compare(
        baseline='source == "mine"', metric="cost", where="n < 9"
    )
    assert [(row["source"], row["paired"], row["verdict"]) for row in rows] == [("theirs", False, "inconclusive")] * 2
    assert rows[0]["ratio"] == pytest.approx(1.03, abs=0.001) and rows[0]["ratio_high"] > 1.08


def test_the_same_runs_under_two_names_are_not_taken_for_new_measurements():
    rows = open_results({"x": "a@first", "y": "a"}).compare(baseline='source == "x"', metric="cost")
    assert {row["message"] for row in rows} == {"the very same runs, reused"}


@pytest.mark.slow
def test_a_report_compares_with_the_first_source_and_shows_where_each_comes_from(made):
    page = output(report.report, "mine=a", "<b>=n=4", "-o", "-")
    text = html.unescape(page)
    assert 'source == "mine"' in text and "an assumed 2%" in text and "measured separately" in text
    assert "<h3>mine</h3>" in page and "<h3>&lt;b&gt;</h3>" in page
    assert re.search(
        r'<pre class="log">(<mark>)?cost 1031<', page
    )  # the end of a failed run's log, from the second source
    data = json.loads(gzip.decompress(base64.b64decode(re.search(r'application/gzip">([^<]*)', page)[1])))
    runs = {column["name"]: column.get("texts") for column in data["tables"][data["runs"]]}
    assert runs["source"] == ["mine"] * 6 + ["<b>"] * 9 and runs["folder"][-1].startswith(str(made / "n=4"))


@pytest.mark.slow
def test_a_chart_is_coloured_by_source():
    chart = open_results({"mine": "a", "theirs": "n=4"}).plot(y="cost", where="n < 9").to_json()
    assert set(re.findall(r'"color": "(\w+)"', chart)) >= {"mine", "theirs"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a", "a"), 'two results are called "a"'),
        (("x=a", "y="), "y= names no results"),
        (("x=a", "y=nowhere"), "no campaign file or results folder nowhere"),
        (("a", "micro", "--format", "trace"), "of one campaign"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        output(export.export, *arguments)


@pytest.mark.parametrize("method", ["status", "cancel", "clean"])
def test_what_needs_one_folder_is_refused(method):
    with pytest.raises(InputError, match="one results folder"):
        getattr(open_results(["a", "n=4"]), method)()
