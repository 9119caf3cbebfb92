"""Readers follow no symbolic link out of a results folder."""

import shutil

import pytest

import benchyard
from benchyard.analysis import judge
from benchyard.analysis.data import failures
from benchyard.analysis.metrics import series
from benchyard.cli.commands.logs import logs
from benchyard.errors import ResultsError
from benchyard.model.plan import Rules, RunSettings
from benchyard.model.records import Ended
from benchyard.store.access import leads_out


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
        logs.main(["results/c"], standalone_mode=False)
        return f"{capfd.readouterr()} {failures.log_tail(bench.results, row)} {origins.files(results._view)}"

    assert "own" in shown() and series.read(folder)
    replace_by_link(folder / "stdout", private / "stdout")
    replace_by_link(folder / "monitors.jsonl", private / "monitors.jsonl")
    replace_by_link(next(bench.results.glob("definitions/*/c.yaml")), private / "stdout")
    (folder / "attempt-1").symlink_to(private)
    text = shown()
    assert "private words" not in text and "is not followed" in text and not series.read(folder)
    replace_by_link(folder, private)
    assert "private words" not in shown()
    replace_by_link(bench.results / "journal.jsonl", private / "stdout")
    with pytest.raises(ResultsError, match=r"journal\.jsonl is a link that leads out"):
        benchyard.open_results("results/c")


@pytest.mark.parametrize(
    "site",
    [
        "{}",
        pytest.param("{root: host}", marks=pytest.mark.slow),
        pytest.param("{root: host, python: none}", marks=pytest.mark.slow),
    ],
)
def test_a_metric_reads_a_link_that_the_run_made_as_it_was_and_no_link_made_later(bench, site):
    bench.write("5\n", "scratch/value")
    bench.write("7\n", "private")
    campaign = f"""
        sites: {{local: {site}}}
        workdir: ${{{{ run.dir }}}}
        run: ln -s {bench.folder}/scratch out; ln -s out/value file; echo 3; echo >>{bench.folder}/log
        metrics:
          a: {{regex: '\\d', file: out/value}}
          b: {{regex: '\\d', file: file}}
          c: '\\d'
        """

    def measured(text):
        (row,) = bench.run(text, reuse=True)
        return row, [row["metrics"][name] for name in "abc"], len(bench.lines())

    row, *first = measured(campaign)
    assert first == [[5, 5, 3], 1] and (bench.results / row["dir"] / "out").is_symlink()
    bench.write("6\n", "scratch/value")
    assert measured(campaign + "pass_patterns: '3'")[1:] == ([5, 5, 3], 1)
    replace_by_link(bench.results / row["dir"] / "stdout", bench.folder / "private")
    assert measured(campaign)[1:] == ([6, 6, 3], 2)


def test_a_run_whose_log_is_a_link_out_does_not_pass_its_fail_patterns(tmp_path):
    (tmp_path / "results" / "run").mkdir(parents=True)
    (tmp_path / "private").write_text("NaN and private words")
    (tmp_path / "results" / "run" / "stdout").symlink_to(tmp_path / "private")
    run_settings = RunSettings(rules=Rules(fail_patterns=("NaN",)))
    result = judge.judge_attempt(Ended("id", 1, "passed", dir="run"), run_settings, "v", {}, tmp_path / "results")
    assert result.status == "failed" and result.message.endswith("stdout is a link that leads out of the run's folder")
