"""What summaries, exports and comparisons say of the commit behind a branch, on journals that were not run."""

import csv
import io

import pytest
from support.command_line import in_process
from support.nights import Nights

import benchyard
from benchyard.model.plan import Revision

OLD = Revision("a" * 40, "Count primes", 1_800_000_000, "tree a")
NEW = Revision("b" * 40, "Cache the table", 1_800_086_400, "tree b")


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    """In `old` and `new`, main stood for different commits. `plain` has no git parameter."""
    monkeypatch.chdir(tmp_path)
    Nights("old", name="rev").run({"main": 1.0}, revisions={"main": OLD})
    Nights("new", name="rev").run({"main": 2.0}, revisions={"main": NEW})
    Nights("plain", name="commits").run({5: 3.0})


def test_rows_have_the_commit_behind_a_branch():
    results = benchyard.open_results("old")
    assert results.rows()[0]["commits"] == results.summary(metric="time")[0]["commits"] == {"rev": OLD.commit}
    assert "commits" not in results.summary(metric="time", by="site")[0]
    assert "commits" not in benchyard.open_results("plain").rows()[0]


@pytest.mark.parametrize("command", [["export"], ["summary", "--metric", "time"]])
def test_csv_has_the_commit_of_each_source(command):
    rows = csv.DictReader(io.StringIO(in_process(*command, "plain", "old", "new", "--format", "csv").stdout))
    found = {row["source"]: (row["commits"], row["rev.commit"]) for row in rows}
    assert found == {"plain": ("5", ""), "old": ("", OLD.commit), "new": ("", NEW.commit)}


def test_a_summary_of_several_results_shows_the_subject_of_each():
    lines = in_process("summary", "old", "new").stdout.partition("\n\n")[2].splitlines()
    assert "2027-01-15  Count primes" in lines[2] and "2027-01-16  Cache the table" in lines[3]


def test_old_against_new_names_the_branch_that_moved():
    moved = "rev=main aaaaaaaaaaaa (2027-01-15 Count primes) -> bbbbbbbbbbbb (2027-01-16 Cache the table)"
    assert f"What else differed: {moved}." in in_process("compare", "old", "new").stdout


def test_compare_says_that_it_takes_no_names():
    with pytest.raises(benchyard.InputError, match="Leave out `mine=`"):
        in_process("compare", "mine=old", "theirs=new")
