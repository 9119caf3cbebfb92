"""A plan that a source adds points to while it runs."""

import signal
import subprocess
import sys

import pytest
from support.bench import CHECKOUT, wait_for
from support.climbing import climbing

import benchyard

# Each run logs its `x`, and names the next. One waits for as long as the file `hold-X` exists.
CAMPAIGN = r"""
    tasks:
      build:
        run: echo built > ${{ run.dir }}/made
      climb:
        needs: build
        params: {x: [1], salt: [first]}
        repeat: 2
        run: |
          cat ${{ needs.build.dir }}/made
          while [ -e hold-${{ x }} ]; do touch held; sleep 0.02; done
          echo ${{ x }} ${{ salt }} >> log
          echo next=${{ x * 2 }}
        metrics: {next_x: 'next=(\d+)'}
"""
CONTROLLER = """
import benchyard
from support.climbing import climbing
with climbing(5):
    benchyard.load("c.yaml").run()
"""


@pytest.fixture
def campaign(bench):
    return bench.write(CAMPAIGN)


def climbed(rows):
    return [(row["params"]["x"], row["status"]) for row in rows if row["task"] == "climb" and row["repeat"] == 1]


def test_proposed_points_are_run_and_every_reader_shows_them(bench, campaign):
    with climbing(4):
        rows = bench.run(tag="four")
    assert climbed(rows) == [(1, "passed"), (2, "passed"), (4, "passed"), (8, "passed")]
    assert len(rows) == 1 + 4 * 2
    assert bench.rows() == rows
    with climbing(5):
        assert climbed(bench.run())[-1] == (16, "passed")
    assert bench.rows("results/c@four") == rows
    assert len(bench.lines()) == 5 * 2
    assert len(list((bench.results / "definitions").iterdir())) == 1


@pytest.mark.slow
def test_the_commands_see_proposed_points(bench, campaign):
    with climbing(3):
        rows = bench.run()
    assert "7 passed" in bench.cli("status", "results/c").stdout
    assert "next=8" in bench.cli("logs", "results/c").stdout
    assert rows[-1]["params"]["salt"] in bench.cli("summary", "results/c").stdout
    bench.cli("clean", "results/c", "--keep-snapshots", 1)
    assert bench.output(rows[-1]) == "built\nnext=8\n"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_resume_neither_loses_nor_repeats_a_point(bench, campaign, stop):
    hold = bench.write("", "hold-4")
    program = f"import sys; sys.path.insert(0, {str(CHECKOUT / 'tests')!r}){CONTROLLER}"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as controller:
        try:
            wait_for((bench.folder / "held").exists)
        finally:
            controller.send_signal(stop)
    points_before = [row["params"] for row in bench.rows()]
    assert [x for x, _ in climbed(bench.rows())] == [1, 2, 4]
    hold.unlink()

    with climbing(5):
        rows = bench.run()
    assert climbed(rows) == [(x, "passed") for x in (1, 2, 4, 8, 16)]
    assert [row["params"] for row in rows[: len(points_before)]] == points_before
    assert sorted(bench.lines()) == sorted("{x} {salt}".format(**row["params"]) for row in rows[1:])
    assert len(bench.journal("proposed")) == 4


def test_proposed_points_stay_without_their_source_and_can_be_selected(bench, campaign):
    with climbing(3):
        rows = bench.run()
    assert bench.run() == rows
    bench.run(where="x != 2", fresh=True)
    assert sorted(line.split()[0] for line in bench.lines()[3 * 2 :]) == ["1", "1", "4", "4"]


def test_proposed_points_belong_to_their_definition(bench, campaign):
    with climbing(3):
        rows = bench.run()
    text = campaign.read_text()
    assert climbed(bench.run(text.replace("repeat: 2", "repeat: 1"))) == [(1, "passed")]
    assert bench.run(text) == rows


def test_a_proposed_point_is_made_again_when_its_own_input_changes(bench):
    bench.write("2", "in-1")
    bench.write("7", "in-2")
    bench.write(r"""
        tasks:
          climb:
            params: {x: [1], salt: [first]}
            inputs: in-${{ x }}
            run: cat in-${{ x }}
            metrics: {next_x: '(\d+)'}
        """)
    with climbing(2):
        before = bench.run()
    bench.write("9", "in-2")
    after = bench.run()
    assert [row["metrics"]["next_x"] for row in before] == [2, 7]
    assert [row["metrics"]["next_x"] for row in after] == [2, 9]
    assert after[0] == before[0]
    assert bench.rows() == after


def test_a_record_that_does_not_fit_its_plan_is_passed_over(bench, campaign):
    with climbing(2):
        bench.run()
    journal = bench.results / "journal.jsonl"
    journal.write_text(journal.read_text().replace('"point":{"task":1,', '"point":{"task":7,'))
    assert climbed(benchyard.open_results("results/c").rows()) == [(1, "passed")]
    assert climbed(bench.run()) == [(1, "passed")]
