"""Readers follow no symbolic link out of a results folder."""

import shutil

import pytest

import benchyard
from benchyard.analysis import failures, series
from benchyard.cli.logs import Choice, print_logs
from benchyard.errors import ResultsError
from benchyard.store.access import leads_out

EVERYTHING = Choice((), (), None, False, None)


def replace_by_link(path, target):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    path.symlink_to(target)


@pytest.mark.parametrize(
    ("name", "out"),
    [("a/file", False), ("a/near", False), ("a/far", True), ("far/x", True), ("a/../../x", True), ("/etc", True)],
)
def test_a_path_leads_out_by_any_of_its_parts(tmp_path, name, out):
    top = tmp_path / "top"
    (top / "a").mkdir(parents=True)
    (top / "a" / "near").symlink_to("../b")
    (top / "a" / "far").symlink_to("../../top2")
    (top / "far").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(top)
    assert leads_out(top, name) == leads_out(tmp_path / "alias", name) == out


def test_no_reader_shows_what_a_link_leads_to(bench, capfd):
    from benchyard.analysis.report import origins

    (row,) = bench.run("{monitors: cpu, run: 'echo own; sleep 0.05; exit 1'}")
    folder = bench.results / row["dir"]
    private = shutil.copytree(folder, bench.folder / "private")
    (private / "stdout").write_text("private words\n")
    results = benchyard.open_results("results/c")

    def shown():
        print_logs(results, EVERYTHING, follow=False)
        return f"{capfd.readouterr()} {failures.log_tail(bench.results, row)} {origins.files(results._view)}"

    assert "own" in shown() and series.read(folder)
    replace_by_link(folder / "stdout", private / "stdout")
    replace_by_link(folder / "monitors.jsonl", private / "monitors.jsonl")
    replace_by_link(next(bench.results.glob("definitions/*/c.yaml")), private / "stdout")
    (folder / "attempt-1").symlink_to(private)
    assert "private words" not in shown() and not series.read(folder)
    replace_by_link(folder, private)
    assert "private words" not in shown()
    replace_by_link(bench.results / "journal.jsonl", private / "stdout")
    with pytest.raises(ResultsError, match=r"journal\.jsonl is a link that leads out"):
        benchyard.open_results("results/c")
