"""Results of each format version open whole, and resume without running anything again."""

import json
import shutil

import pytest
from bench import CHECKOUT

import benchyard
from benchyard.store.folder import FORMAT


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_folder_opens_whole_and_resumes_without_a_run(bench, version):
    shutil.copytree(CHECKOUT / f"tests/stored/format-{version}", bench.folder, dirs_exist_ok=True, symlinks=True)
    expected = json.loads((bench.folder / "rows.json").read_text())
    assert {row["status"] for row in expected} == {"passed", "failed", "skipped"}
    for rows in (
        bench.rows("folder"),
        bench.rows("folder@first"),
        benchyard.load("stored.yaml").run(output="folder").rows(),
    ):
        assert [{field: row[field] for field in expected[0]} for row in rows] == expected
