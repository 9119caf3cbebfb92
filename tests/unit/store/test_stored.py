"""Results of each format version open whole, and resume without running anything again."""

import json
import shutil
from pathlib import Path

import pytest
from support.bench import CHECKOUT

import benchyard
from benchyard.store.folder import FORMAT

pytestmark = pytest.mark.parametrize("version", range(1, FORMAT + 1))


@pytest.fixture(autouse=True)
def stored(bench, version):
    shutil.copytree(CHECKOUT / f"tests/stored/format-{version}", bench.folder, dirs_exist_ok=True, symlinks=True)
    bench.results = bench.folder / "folder"


def holds(found, name):
    """Fields may have been added since."""
    expected = json.loads(Path(name).read_text())
    return [{field: row[field] for field in expected[0]} for row in found] == expected


def test_a_stored_folder_opens_whole(bench, caplog):
    results = benchyard.open_results("folder")
    rows = results.rows()
    assert holds(rows, "rows.json") and holds(json.loads(results.export(rows="series")), "series.json")
    assert {row["cause"] for row in rows} == {
        *(None, "exit", "signal", "timeout", "pattern", "metric", "dependency", "infeasible")
    }
    assert bench.rows("folder@second") == rows and results.status()["tags"] == ["first", "second"]
    assert bench.rows("folder@first") == [row for row in rows if row["task"] in ("build", "measure", "large")]
    assert all((bench.results / row["dir"]).is_dir() for row in rows if row["dir"])
    assert [row["mean"] for row in results.summary("latency")] == [1.5, 1.5, 1.5, 2.5]
    assert [row["mean"] for row in results.summary("meter_mean")] == [50, 50]
    assert "damaged" not in caplog.text


def test_a_stored_folder_resumes_without_a_run(bench):
    ordered = bench.journal("ordered")
    assert holds(benchyard.load("stored.yaml").run(output="folder").rows(), "rows.json")
    assert bench.journal("ordered") == ordered


@pytest.mark.slow
def test_changed_rules_read_a_stored_folder_s_output_and_samples_as_before(bench):
    ordered = bench.journal("ordered")
    text = Path("stored.yaml").read_text()
    changed = text.replace("fail_patterns: ^ERROR", "fail_patterns: [^ERROR, ^Never]")
    bench.write(f"{changed}fail_patterns: ^Never\n", "stored.yaml")
    verdicts = len(bench.journal("ended"))
    assert holds(benchyard.load("stored.yaml").run(output="folder").rows(), "rows.json")
    assert bench.journal("ordered") == ordered and len(bench.journal("ended")) > verdicts + 20


@pytest.mark.parametrize("change", [('"started":', '"started":9999'), ('"wall_s":', '"wall_s":"1","was":')])
def test_a_record_with_an_impossible_value_counts_as_damaged(bench, caplog, change):
    journal = bench.folder / "folder/journal.jsonl"
    journal.write_text(journal.read_text().replace(*change, 1))
    assert bench.rows("folder")[0]["metrics"] == {} and "is damaged at line" in caplog.text
