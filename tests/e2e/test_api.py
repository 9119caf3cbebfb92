"""The Python interface."""

import asyncio
import concurrent.futures
import os
import subprocess
import sys

import pytest

import benchyard


def test_all_is_what_is_exported():
    names = {}
    exec("from benchyard import *", names)
    assert sorted(names.keys() - {"__builtins__"}) == sorted(benchyard.__all__) == dir(benchyard)
    assert all(names[name].__doc__ for name in benchyard.__all__)
    assert {"load", "Campaign", "open_results", "reserve"} <= names.keys() and not hasattr(benchyard, "Launch")


def test_starting_imports_nothing_heavy():
    script = (
        "import sys, benchyard.cli; print({'scipy', 'numpy', 'rich', 'yaml', 'asyncio', 'pandas'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_planning_does_not_load_asyncio(bench):
    bench.write("run: 'true'")
    script = "import sys, benchyard; benchyard.load('c.yaml').plan(); print('asyncio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_keywords_and_a_file_give_the_same_runs(bench, capfd):
    rows = bench.run("params: {n: [1, 2]}\nrun: echo ${{ n }}\nmetrics: {m: '\\d'}\nrepeat: 2")
    campaign = benchyard.Campaign(name="c", params={"n": [1, 2]}, run="echo ${{ n }}", metrics={"m": r"\d"}, repeat=2)
    assert campaign.plan(where="n > 1") == [{"task": "c", "params": {"n": 2}}]
    results = campaign.run(site="local", jobs=2)
    assert results.ok and results.rows() == rows == bench.rows()
    assert [(row["n"], row["mean"]) for row in results.summary("m")] == [(2, 1), (2, 2)]
    assert capfd.readouterr() == ("", "")


def test_a_failed_run_raises_nothing(bench):
    results = benchyard.Campaign(name="c", run="exit 3").run()
    assert not results.ok and results.rows()[0]["exit_code"] == 3


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: benchyard.Campaign(run="true", repaet=2), 'Did you mean "repeat"'),
        (lambda: benchyard.Campaign(run="true").run(jobs=0), "-j"),
        (lambda: benchyard.Campaign(run="true").run(task="other"), 'unknown task "other"'),
        (lambda: benchyard.load("absent.yaml"), "absent.yaml"),
        (lambda: benchyard.open_results("absent"), "no campaign file or results folder absent"),
        (lambda: benchyard.open_results("."), "holds no results"),
    ],
)
def test_bad_input_raises_and_leaves_nothing(bench, action, message):
    with pytest.raises(benchyard.InputError, match=message):
        action()
    assert os.listdir() == []


def test_a_campaign_runs_inside_a_running_event_loop(bench):
    async def cell():
        return benchyard.Campaign(name="c", run="true", repeat=2).run()

    assert [row["status"] for row in asyncio.run(cell()).rows()] == ["passed"] * 2


def test_campaigns_run_side_by_side_in_threads(bench):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert all(pool.map(lambda name: benchyard.Campaign(name=name, run="true").run().ok, "ab"))


def test_results_outlast_a_change_of_folder(bench):
    results = benchyard.Campaign(name="c", run="echo 1").run()
    os.chdir("..")
    assert results.path == bench.results and results.clean().folders == 0
    assert benchyard.open_results(results.path / "journal.jsonl").rows() == results.rows()


def test_a_folder_that_holds_results_folders_names_them(bench):
    bench.write('{"format": 1}', "results/c/benchyard.json")
    for folder in (".", "results"):
        with pytest.raises(benchyard.InputError, match="Name one of those in it: results/c"):
            benchyard.open_results(folder)
