"""The five formats hold the same rows."""

import csv
import io
import json
import re
import shlex
from xml.etree import ElementTree

import pytest

import benchyard
from benchyard.analysis.export.formats import to_csv

FIELDS = [
    *("id", "task", "site", "params", "repeat", "status", "cause", "message", "exit_code", "attempts", "hosts"),
    *("dir", "started", "metrics", "warnings", "bounds"),
]


@pytest.fixture
def results(bench):
    bench.write("""
        tasks:
          a:
            params: {n: [1, 2], text: ['é, "<b>"'], version: [1.10], flag: [true]}
            run: echo x=0.1 y=nan; printf 'odd \\001\\377' >&2; test ${{ n }} = 1
            metrics: {x: 'x=(\\S+)', y: 'y=(\\S+)'}
            warmup: 1
          b:
            needs: [a]
            params: {n: [1, 2]}
            run: 'true'
          later: {run: 'true', params: {n: [many]}}
    """)
    return benchyard.load("c.yaml").run(task=["a", "b"])


def flat(row):
    fields = {name: value for name, value in row.items() if name not in ("params", "metrics", "bounds")}
    fields |= {f"bounds.{name}": bound for name, bound in row["bounds"].items()}
    return {name: value for name, value in (fields | row["params"] | row["metrics"]).items() if value is not None}


def as_text(row):
    def text(value):
        if isinstance(value, list):
            return shlex.join(value)
        return value if isinstance(value, str) else json.dumps(value)

    return {name: text(value) for name, value in flat(row).items() if value != []}


def test_a_row_has_exactly_the_documented_fields(results):
    rows = json.loads(results.export("json"), parse_constant=pytest.fail)
    assert rows == results.rows() == [json.loads(line) for line in results.export("jsonl").splitlines()]
    assert all(list(row) == FIELDS for row in rows)
    assert [(row["status"], row["cause"], row["exit_code"], row["attempts"]) for row in rows] == [
        ("passed", None, 0, 1),
        ("failed", "exit", 1, 1),
        ("passed", None, 0, 1),
        ("skipped", "dependency", None, 0),
        ("pending", None, None, 0),
    ]
    first = rows[0]
    assert first["params"] == {"n": 1, "text": 'é, "<b>"', "version": "1.10", "flag": True}
    assert list(first["metrics"]) == ["wall_s", "user_s", "sys_s", "max_rss_bytes", "x", "y"]
    assert (first["metrics"]["x"], first["metrics"]["y"], first["repeat"], first["site"]) == (0.1, None, 1, "local")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", first["started"])
    assert (results.path / first["dir"] / "stdout").read_text() == "x=0.1 y=nan\n"


def test_csv_holds_the_same(results):
    read = csv.DictReader(io.StringIO(results.export("csv").decode(), newline=""))
    assert [{name: cell for name, cell in row.items() if cell} for row in read] == [*map(as_text, results.rows())]


def test_junit_holds_the_same(results):
    root = ElementTree.fromstring(results.export("junit"))
    assert root.attrib == {"tests": "5", "failures": "1", "skipped": "2"}
    assert [suite.get("name") for suite in root] == ["a", "b", "later"]
    for case, row in zip(root.iter("testcase"), results.rows(), strict=True):
        held = {item.get("name"): item.get("value") for item in case.iter("property") if item.get("value")}
        assert held == {name: text.replace("\x01", "\ufffd") for name, text in as_text(row).items()}
        assert [child.tag for child in case[1:]] == {"passed": [], "failed": ["failure"]}.get(
            row["status"], ["skipped"]
        )


def test_parquet_and_pandas_hold_the_same(results):
    parquet = pytest.importorskip("pyarrow.parquet")
    pytest.importorskip("pandas")
    table = parquet.read_table(io.BytesIO(results.export("parquet")))
    held = [{name: value for name, value in row.items() if value is not None} for row in table.to_pylist()]
    # A column of both numbers and words is text.
    assert held == [flat(row) | {"n": str(row["params"]["n"])} for row in results.rows()]
    frame = results.to_pandas()
    assert list(frame.columns) == table.column_names and frame["x"].sum() == 0.1


def test_parquet_fields_have_a_type_even_when_always_null(bench):
    parquet = pytest.importorskip("pyarrow.parquet")
    schema = parquet.read_schema(io.BytesIO(benchyard.Campaign(name="c", run="true").run().export("parquet")))
    assert "null" not in map(str, schema.types)


@pytest.mark.parametrize("text", ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-SUM(A1)", " =1", "\t1"])
def test_csv_guards_what_a_spreadsheet_would_run(text):
    assert list(csv.reader(io.StringIO(to_csv([{"a": text}]).decode())))[1] == ["'" + text]


@pytest.mark.parametrize("value", ["-O2", "--fast", -1.5, "a=b"])
def test_csv_leaves_flags_and_negative_numbers_alone(value):
    assert to_csv([{"a": value}]).decode().split() == ["a", str(value)]


def test_a_parameter_named_like_a_field_of_the_summary_keeps_its_own_column():
    assert to_csv([{"params": {"n": 8}, "n": 5}]).decode().split() == ["params.n,n", "8,5"]


@pytest.mark.parametrize("name", ["c.yaml", "results/c/journal.jsonl"])
def test_an_export_never_replaces_the_campaign_or_its_results(bench, name):
    bench.run("run: 'true'")
    before = (bench.folder / name).read_bytes()
    assert "Choose another" in bench.cli("export", "-o", name, status=2).stderr
    assert (bench.folder / name).read_bytes() == before
