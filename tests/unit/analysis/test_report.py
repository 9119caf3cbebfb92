"""What the report holds. tests/e2e/test_report_browser.py has what it does."""

import dataclasses
import json
import re

import pytest
from click.testing import CliRunner
from support.bench import finish, wait_for
from support.invented import grid, results
from support.report_page import Page

from benchyard.analysis.report import curves, timeline
from benchyard.analysis.report.notebook import overview
from benchyard.analysis.report.page import report
from benchyard.api.results import open_results
from benchyard.cli.commands.report import report as command
from benchyard.errors import InputError
from benchyard.model.plan import Monitor

HOSTILE = "</script></pre><img src=x onerror=alert(1)><!--"
TOOLS = results(grid(tool=["slow", "quick"]), lambda tool: 3 if tool == "slow" else 1, repeat=6)


def test_the_counts_and_the_answer_come_first_and_nothing_else_is_needed():
    page = Page(report(TOOLS))
    places = [
        page.text.index(words) for words in ("12 passed", "Lowest time: tool=quick (1 s). That is 3.00", "time by tool")
    ]
    assert places == sorted(places)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert page.table(0)["time"] == [3, 1] and len(page.table(-1)["id"]) == 12


def test_a_baseline_gives_ratios_and_where_and_metric_narrow_them():
    view = results(grid(tool=["a", "b"], n=[1, 2]), lambda tool, n: n * (1 + n) if tool == "b" else n, repeat=5)
    page = Page(report(view, baseline="tool == 'a'", metric="time", where="tool == 'b' and n == 2"))
    assert "is 3.00 times higher than tool=a" in page.text and "wall_s" not in page.text
    assert (page.table(0)["ratio"], page.table(0)["verdict"]) == ([3], ["worse"])
    assert page.table(-1)["n"] == ["2"] * 5


def test_each_variant_has_its_own_geometric_mean():
    view = results(grid(tool="abc", n=[1, 2]), lambda tool, n: n * {"a": 2, "b": 1, "c": 4}[tool])
    text = Page(report(view, baseline="tool == 'a'", metric="time")).text
    assert "tool=b is 2.00 times lower than tool=a" in text and "tool=c is 2.00 times higher than tool=a" in text


def test_neither_a_secret_nor_the_environment_reaches_a_report(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter-2-hunter")
    monkeypatch.setenv("UNLISTED", "nobodys-business")
    bench.run("{secrets: [TOKEN], run: 'echo with $TOKEN >&2; exit 1'}")
    page = Page(open_results("c.yaml").report())
    assert "with ***" in page.text and not re.search("hunter|nobodys", page.text + json.dumps(page.data))


@pytest.mark.parametrize("option", ["baseline", "metric", "where"])
def test_a_wrong_option_is_named(option):
    with pytest.raises(InputError, match=f"--{option}.*unknown"):
        report(TOOLS, **{option: "nothing"})


def test_speed_up_is_left_out_where_the_problem_grows_with_the_ranks():
    def titles(points):
        return Page(report(results(points, lambda ranks, size: size / ranks), metric="time")).text

    assert "Efficiency over ranks" in titles([{"ranks": n, "size": 8} for n in (1, 2, 4)])
    assert "Efficiency" not in titles([{"ranks": n, "size": 8 * n} for n in (1, 2, 4)])


def test_a_slow_host_is_named():
    view = results(grid(n=[1, 2, 3]), lambda n: 1, repeat=10, hosts=lambda number: ("abc"[number // 3 % 3],))
    for _, run in view.journal_state.known_runs():
        run.last.metrics["time"] *= 2 if run.last.hosts == ("b",) else 1
    assert re.search(r"Host b is \S+ times higher in time", Page(report(view)).text)


def test_text_from_runs_stays_text_though_none_has_passed(bench):
    bench.run(f"""
        params: {{word: ['{HOSTILE}']}}
        run: printf 'first\\n\\0\\377%s\\n' ${{{{ word }}}} >&2; exit 3
        repeat: 2
    """)
    done = CliRunner().invoke(command, ["c.yaml"])
    assert done.exit_code == 0, done.exception
    page = Page((bench.folder / "c.html").read_text())
    assert "img" not in page.tags and page.tags.count("script") == 3
    assert "No run has passed" in page.text and "2 runs exit code 3" in page.text
    assert f"first \ufffd\ufffd{HOSTILE}" in page.text and page.table(-1)["word"] == [HOSTILE] * 2
    small = Page(overview(open_results("c.yaml")._view))
    assert HOSTILE in small.text and not {"img", "script"} & set(small.tags)


@pytest.mark.slow
def test_a_campaign_that_is_still_running_has_a_report(bench):
    bench.write("""
        repeat: 3
        run: test ${{ run.repeat }} = 1 || until [ -e go ]; do touch began; sleep 0.05; done
    """)
    running = bench.start("run", "c.yaml")
    wait_for(lambda: (bench.folder / "began").exists() and bench.rows()[1]["status"] == "running")
    done = CliRunner().invoke(command, ["-o", "now.html"])
    (bench.folder / "go").touch()
    finish(running)
    assert done.exit_code == 0, done.exception
    page = Page((bench.folder / "now.html").read_text())
    assert "Still running: 1 of 3 runs have ended" in page.text
    assert page.table(-1)["status"] == ["passed", "running", "pending"]


def test_a_notebook_gets_the_answer_and_only_the_first_points():
    assert re.search(r"12 passed.*Lowest time: tool=quick.*1\.000 s \(0\.975 to 1\.025\)", Page(overview(TOOLS)).text)
    text = overview(results(grid(n=range(300)), lambda n: n + 1, repeat=1))
    assert len(text) < 5000 and "the other 280 points" in text


def blocks(view):
    figure = timeline.figure(view, list(view.runs()), live=False)
    return figure.chart.data.values, figure.note


def test_the_timeline_sets_overlapping_runs_apart_and_cuts_out_pauses():
    starts = [1e9, 1e9 + 1, 2e9]
    view = results(grid(n=[0, 1, 2]), lambda n: 1, 1, started=starts.__getitem__, ended=lambda at: starts[at] + 4)
    rows, note = blocks(view)
    assert [(row["start"], row["end"], row["track"]) for row in rows] == [(0, 4, 0), (1, 5, 1), (5, 9, 0)]
    assert "Pauses of 11574 days" in note


def test_a_crowded_timeline_keeps_its_one_failure():
    rows, _ = blocks(results(grid(n=range(5000)), lambda n: None if n == 777 else 1, repeat=1))
    assert len(rows) < 2100 and (rows[-1]["kind"], rows[-1]["run"]) == ("failed", 777)


def test_thinned_curves_keep_their_peaks_and_what_is_left_out_is_counted(tmp_path, monkeypatch):
    head = [{"host": "box", "start": 1}, {"group": 0, "columns": [["cpu_percent", None, "%"]]}]
    lines = [*head, *([0, at, 1, [{700: 99, 300: None}.get(at, 5)]] for at in range(1000))]
    (tmp_path / "monitors.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    view = results(grid(n=range(4)), lambda n: n or None, 1, dir=lambda _: ".", monitors=(Monitor("cpu"),))
    view = dataclasses.replace(view, path=tmp_path, points=view.points[::-1])
    monkeypatch.setattr(curves, "MOST_SAMPLES", 20)
    found = curves.gather(view, list(view.runs()))
    (failed,) = found["runs"][3]
    assert len(failed["values"]) <= 16 and None in failed["values"]
    assert failed["times"][failed["values"].index(99)] == 700
    assert found["omitted"] == 4 - len(found["runs"]) > 0
