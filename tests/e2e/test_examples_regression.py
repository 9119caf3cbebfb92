"""The example `regression` on the fake LSF. tests/lab/test_examples_hosts.py takes it through Slurm."""

import collections
import re
import shutil

import pytest
from support.bench import CHECKOUT

import benchyard

pytestmark = pytest.mark.skipif(not shutil.which("iverilog"), reason="Icarus Verilog is not installed")
SOME = {"mode": "shallow", "reseed": 3}


def log(results, row):
    return (results.path / row["dir"] / "stdout").read_text()


def seeds(results):
    tests = [row for row in results.rows() if row["task"] == "test"]
    return {(row["params"]["test"], row["repeat"]): re.search(r"seed (\d+)", log(results, row))[1] for row in tests}


def coverage(results, row):
    lines = (results.path / row["dir"] / "coverage.txt").read_text().splitlines()
    return collections.Counter({name: int(hits) for name, hits in map(str.split, lines)})


@pytest.fixture
def regression(bench):
    shutil.copytree(CHECKOUT / "examples/regression", bench.folder, dirs_exist_ok=True)
    return benchyard.load("regression.yaml")


@pytest.mark.slow
def test_on_lsf_failing_seeds_are_grouped_and_rerun_alone_and_the_rest_merged(farm, bench, regression):
    farm.describe("queue: normal, account: chip")
    command = ["run", "regression.yaml", "--site", "here", "--set", "mode=shallow", "--set", "reseed=3"]
    said = bench.cli(*command, status=1)
    groups = re.findall(r"^(\d+) runs? failed: (.*)", said.stdout + said.stderr, re.MULTILINE)
    assert sorted(groups) == [
        ("2", "ERROR at * ns: count is *, expected *"),
        ("2", "ERROR at * ns: read *, expected *"),
    ]

    results = benchyard.open_results("regression.yaml")
    build, *tests, merge = results.rows()
    passed, failed = ([row for row in tests if row["status"] == status] for status in ("passed", "failed"))
    assert {(row["cause"], row["exit_code"]) for row in failed} == {("pattern", 0)}
    assert len(set(seeds(results).values())) == len(tests) == 8
    merged = coverage(results, merge)
    assert +merged == sum((coverage(results, row) for row in passed), collections.Counter())
    assert merged.total() == 400 and merge["metrics"]["coverage"] == 100 * len(+merged) / 20
    jobs = farm.lsf.jobs()
    assert len(jobs) == 10 and sum(job.index > 0 for job in jobs) == 8 and {job.project for job in jobs} == {"chip"}

    again = regression.run(site="here", set=SOME, rerun=failed[0]["id"][:8])
    redone = [(old, new) for old, new in zip([build, *tests, merge], again.rows(), strict=True) if old != new]
    assert [new["id"] for _, new in redone] == [failed[0]["id"], merge["id"]]
    assert log(again, redone[0][1]) == log(results, failed[0])


def test_the_mended_design_passes_on_the_same_seeds_and_one_seed_gives_waves(regression):
    faulty = regression.run(set=SOME, task="test")
    met, failed = seeds(faulty), next(row for row in faulty.rows() if row["status"] == "failed")
    mended = regression.run(set=SOME | {"faults": 0})
    assert mended.ok and seeds(mended) == met

    test = failed["params"]["test"]
    chosen = SOME | {"test": test, "seed": int(met[test, failed["repeat"]]), "waves": 1}
    debug = regression.run(set=chosen, task="test", repeat=1, output="debug")
    (row,) = (row for row in debug.rows() if row["task"] == "test")
    assert row["message"] == failed["message"]
    assert "$enddefinitions" in (debug.path / row["dir"] / "waves.vcd").read_text()
