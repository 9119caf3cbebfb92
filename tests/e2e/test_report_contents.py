"""What the report of real runs holds: old against new, logs, hints, links, monitors' faults and histories."""

import json
import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner
from support.report_page import Page

import benchyard
from benchyard.analysis.report import assets, logs
from benchyard.cli.commands.compare import compare
from benchyard.cli.commands.report import report
from benchyard.store import unmasked

pytestmark = pytest.mark.slow
COSTS = """
params: {n: [1, 2, 3]}
repeat: 2
run: echo cost $((${{ n }} * 100 + $(sed -n ${{ n }}p extra)))
metrics: {cost: {regex: 'cost (\\d+)', unit: ms, better: lower}}
"""


def written(command, *arguments):
    done = CliRunner().invoke(command, [*arguments, "-o", "page.html"])
    assert done.exit_code == 0, done.exception
    with open("page.html", encoding="utf-8") as file:
        return Page(file.read())


def test_old_against_new_has_the_worst_first_with_both_values(bench):
    bench.write(COSTS)
    for tag, extra in (("good", "0\n0\n0\n"), ("bad", "-50\n20\n600\n")):
        (bench.folder / "extra").write_text(extra)
        bench.run(fresh=True, tag=tag)
    arguments = ["c.yaml@good", "c.yaml", "--metric", "cost"]
    from_python = Page(benchyard.open_results("c.yaml").report("c.yaml@good", metric="cost"))
    for page in (written(report, *arguments), written(compare, *arguments), from_python):
        table = page.table(0)
        assert (table["n"], table["verdict"]) == (["3", "2", "1"], ["worse", "worse", "better"])
        assert (table["old"], table["new"]) == (["300 ms", "200 ms", "100 ms"], ["900 ms", "220 ms", "50 ms"])
        assert "against c.yaml@good" in page.text and re.search(r"Worse: cost of n=3 is 3\.00 times", page.text)
        assert "History" not in page.text

    gated = bench.cli("compare", *arguments, "--fail-if-worse", "5%", "-o", "gate.html", status=1)
    verdict = gated.stderr.splitlines()[0]
    assert verdict.startswith("The gate fails") and verdict in Page((bench.folder / "gate.html").read_text()).text


def test_two_files_of_a_harness_get_a_page_too(bench):
    for name, base in (("old", 1), ("new", 2)):
        times = [base + step / 100 for step in range(8)]
        result = {"command": "a", "mean": base, "times": times, "exit_codes": [0] * 8}
        (bench.folder / f"{name}.json").write_text(json.dumps({"results": [result]}))
    page = written(compare, "old.json", "new.json")
    assert page.table(0)["verdict"] == ["worse"] and "new.json against old.json" in page.text


def test_the_hint_to_rerun_works_from_any_folder_and_is_that_of_the_terminal(bench):
    bench.write("{params: {word: [a]}, run: 'echo ${{ word }} >> log; test -e mended || test ${{ word }} = c'}")
    bench.cli("run", "c.yaml", "--set", "word=it's b,c", "--repeat", "1", "-o", "my results", status=1)
    elsewhere = bench.folder / "elsewhere"
    elsewhere.mkdir()
    os.chdir(elsewhere)
    (hint,) = re.findall(r"cd \S+ && benchyard .*? --rerun g\w{6}", written(report, "../my results").text)
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    status = subprocess.run(["benchyard", "status", "../my results"], env=environment, capture_output=True, text=True)
    assert f"Rerun just these: {hint}\n" in status.stdout
    (bench.folder / "mended").touch()
    subprocess.run(hint, shell=True, env=environment, check=True, capture_output=True)
    assert sorted(bench.lines()) == ["c", "it's b", "it's b"]


def marked_lines(page, row):
    excerpts = page.data["logs"][str(row)]
    return {log["name"]: None if log["marked"] is None else log["lines"][log["marked"]] for log in excerpts}


def test_each_failed_run_has_its_own_logs_from_the_line_that_matters(bench, monkeypatch):
    bench.run("""
        params: {way: [pattern, complaint, plain]}
        fail_patterns: MISMATCH
        run: |
          echo "error: 1e-9 at ${{ way }}"
          case ${{ way }} in
            pattern) seq 3000; echo MISMATCH at 7; seq 3000; echo note >&2;;
            complaint) { echo one; echo 'Traceback (most recent call last):'; echo two; } >&2; exit 1;;
            plain) seq 3000 >&2; exit 2;;
          esac
    """)
    page = Page(benchyard.open_results("c.yaml").report())
    assert marked_lines(page, 0) == {"stdout": "MISMATCH at 7", "stderr": None}
    assert marked_lines(page, 1) == {"stderr": "Traceback (most recent call last):", "stdout": None}
    assert marked_lines(page, 2) == {"stderr": "3000", "stdout": None}
    first = page.data["logs"]["0"][0]
    assert first["line_number"] == 3002 and first["lines"][-1] == "3000" and first["lines"].count(None) == 2
    monkeypatch.setattr(logs, "MOST_CHARACTERS", 10)
    assert len(Page(benchyard.open_results("c.yaml").report()).data["logs"]) == 1


def test_no_secret_reaches_a_report_by_a_log_or_by_the_name_of_a_file(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter-2-hunter")
    (row,) = bench.run("""{secrets: [TOKEN], run: 'echo "$TOKEN" | tee "${{ run.dir }}/$TOKEN"; exit 1'}""")
    page = Page(benchyard.open_results("c.yaml").report())
    assert page.data["logs"]["0"][0]["lines"] == ["*" * 15] and "hunter" not in json.dumps(page.data)
    unmasked.unmask(bench.results, row["dir"], {"TOKEN": "hunter-2-hunter"})  # as while another run reads it
    assert "hunter" in (bench.results / row["dir"] / "stdout").read_text()
    page = Page(benchyard.open_results("c.yaml").report())
    assert "hunter" not in page.text + json.dumps(page.data)


def test_links_lead_to_the_results_and_never_out_of_them(bench):
    bench.run("""run: 'cd "${{ run.dir }}"; mkdir prof; touch "a b.svg"; ln -s /etc/passwd out'""")
    (bench.folder / "deep" / "er").mkdir(parents=True)
    (bench.folder / "alias").symlink_to("deep/er")
    results = benchyard.open_results("c.yaml")
    data = Page(results.report(links_from="deep/er")).data
    assert data["files"] == [["a%20b.svg", "prof/"]] and data["resultsFolders"][0]["href"] == "./../../results/c"
    assert Page(results.report(links_from="alias")).data["resultsFolders"][0]["href"] == bench.results.as_uri()


def test_a_monitor_with_no_readings_has_the_reason_that_the_terminal_gave(bench):
    bench.write("""
        run: until grep -qs xx $BENCHYARD_RUN_DIR/calls; do sleep 0.02; done  # so the first call has been read
        repeat: 2
        monitors: [{fan: {run: 'printf x >>$BENCHYARD_RUN_DIR/calls; echo no sensor; exit 3', every: 20ms}}]
    """)
    (reason,) = re.findall(r"the monitor fan misses readings: .*", bench.cli("run", "c.yaml").stderr)
    assert re.search(rf"Monitors.*In 2 runs on \S+, {re.escape(reason)}", written(report).text)


def test_a_history_gets_a_section_with_its_changes(bench):
    bench.write(COSTS.replace("repeat: 2", "").replace("[1, 2, 3]", "[1]"))
    for night in range(10):
        (bench.folder / "extra").write_text(f"{night % 2 + (50 if night >= 6 else 0)}\n")
        bench.run(fresh=True, tag=f"night-{night}")
    page = written(report, "--metric", "cost")
    assert re.search(r"History.*Worse at night-6\. cost went from 100\S* ms to 150", page.text)
    assert page.table(0)["at"] == ["night-6"] and page.data["charts"][0]["labels"]["n"] == "1"
    assert "History" not in written(report, "c.yaml@night-1").text


def test_a_damaged_or_unwritable_cache_changes_no_report(tmp_path, monkeypatch):
    import vl_convert

    bundles = []
    monkeypatch.setattr(vl_convert, "javascript_bundle", lambda: bundles.append(1) or "the library")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [assets.chart_library(), assets.chart_library(), len(bundles)] == ["the library", "the library", 1]
    (cached,) = tmp_path.glob("benchyard/*")
    cached.write_bytes(cached.read_bytes()[:-2])
    assert assets.chart_library() == "the library"
    monkeypatch.setenv("XDG_CACHE_HOME", str(cached))
    assert assets.chart_library() == "the library"
