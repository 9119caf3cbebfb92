"""`expect`: a miss fails its run, and changes nothing else."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.command_line import in_process
from support.planning import refusal

import benchyard

CAMPAIGN = """
    params: {n: [70, 100]}
    run: echo ran >> log; echo speed ${{ n }}
    retries: 2
    metrics: {speed: {regex: 'speed (\\S+)', unit: MB/s, better: higher, expect: {min: 80}}}
    """


def test_a_miss_fails_its_run_everywhere_and_its_value_still_counts(bench):
    slow, fast = bench.run(CAMPAIGN)
    assert (slow["status"], slow["cause"], slow["attempts"], fast["status"]) == ("failed", "expect", 1, "passed")
    assert slow["message"] == "speed is 70 MB/s, below the minimum of 80 MB/s"
    results = benchyard.open_results("c.yaml")
    assert not results.ok and results.status()["tasks"]["c"]["failed"] == 1
    assert [row["median"] for row in results.summary("speed")] == [70, 100]
    assert [failure.get("type") for failure in ElementTree.fromstring(results.export("junit")).iter("failure")] == [
        "expect"
    ]
    assert "0 of 1" in in_process("summary", "c.yaml").stdout
    assert "1 run failed: speed is 70 MB/s" in in_process("status", "c.yaml").stdout
    assert len(list(Path("results/c/failed").iterdir())) == 1
    both = benchyard.open_results({"a": "c.yaml", "b": "results/c"})
    assert not both.ok and [row["cause"] for row in both.rows()] == ["expect", None] * 2


def test_a_miss_is_measured_again_only_on_request(bench):
    rows = bench.run(CAMPAIGN)
    in_process("run", "c.yaml", status=1)
    assert len(bench.lines()) == 2
    in_process("run", "c.yaml", "--retry-failed", status=1)
    assert len(bench.lines()) == 3
    group = re.search(r"--rerun (\w+)", in_process("status", "c.yaml").stdout)[1]
    in_process("run", "c.yaml", "--rerun", group, status=1)
    assert len(bench.lines()) == 4
    assert json.loads(in_process("export", "c.yaml", "--format", "json").stdout)[1] == rows[1]


def test_a_changed_expectation_applies_to_the_stored_results(bench):
    before = bench.run(CAMPAIGN)
    after = bench.run(CAMPAIGN.replace("min: 80", "max: 0.08 GB/s"))
    assert [row["cause"] for row in after] == [None, "expect"]
    assert [row["id"] for row in after] == [row["id"] for row in before] and len(bench.lines()) == 2


def test_adaptive_repeats_go_by_the_values_of_runs_that_missed(bench):
    rows = bench.run("""
        run: echo ${{ run.repeat }}0
        repeat: {min: 2, max: 8, metric: m}
        metrics: {m: {regex: '\\d+', expect: {max: 1}}}
        """)
    assert [row["cause"] for row in rows] == ["expect"] * 8


def test_a_task_that_needs_a_run_that_missed_still_runs(bench):
    rows = bench.run("""
        tasks:
          build: {run: 'true', metrics: {wall_s: {expect: {min: 1h}}}}
          use: {needs: [build], run: 'true'}
        """)
    assert [(row["status"], row["cause"]) for row in rows] == [("failed", "expect"), ("passed", None)]


def test_a_parsers_metric_takes_the_reference_of_each_site(bench):
    bench.write("metrics: {speed: {regex: 'speed (\\S+)', better: higher}}", "own.yaml")
    text = """
        sites: {old: {provider: local, vars: {usual: 100}}, new: {provider: local, vars: {usual: 200}}}
        run: echo speed 150
        parsers: [own.yaml]
        metrics: {speed: {expect: {value: "${{ usual }}", tolerance: 5%}}}
        """
    rows = bench.run(text, site=["old", "new"])
    assert {row["site"]: row["message"] for row in rows} == {
        "old": None,
        "new": "speed is 150, 25.0% below the reference of 200 (tolerance 5%)",
    }


def test_peers_with_no_other_host_is_no_pass(bench):
    (row,) = bench.run("{run: 'true', metrics: {wall_s: {expect: {value: peers, tolerance: 5%}}}}")
    assert row["cause"] == "expect" and "needs the same point from other hosts" in row["message"]


@pytest.mark.parametrize(
    ("metrics", "problem"),
    [
        ("wall_s: {expect: {}}", "needs `min`, `max`, or `value`"),
        ("wall_s: {expect: {value: 1}}", "both `value` and `tolerance`"),
        ("wall_s: {expect: {value: pears, tolerance: 1}}", "Write a number, or peers"),
        ("wall_s: {expect: {value: 1, tolerance: -5%}}", "cannot be negative"),
        ("wall_s: {expect: {min: 2, max: 1}}", "`min` above its `max`"),
        ("wall_s: {expect: {max: 3 MB}}", "does not convert to s"),
        ("wall_s: {expect: {max: '1,000'}}", "is not a number"),
        ("wall_s: {expect: {max: 1e999}}", "is not a number"),
        ("wall_s: {expect: {max: 1, rows: 8}}", "is no table"),
        ("wall_s: {regex: a, expect: {max: 1}}", "taken by benchyard"),
        ("m: {regex: a, expect: {max: 1 ms}}", "has no `unit`"),
        ("wal_s: {expect: {max: 1}}", "wall_s"),
        ("energy_j: {expect: {max: 1}}", "Add `monitors: [power]`"),
        ("wall_s: {expect: {max: '${{ run.repeat }}'}}", "before run.repeat is known"),
    ],
)
def test_a_wrong_expectation_is_refused_before_anything_runs(bench, metrics, problem):
    assert problem in refusal(bench, f"run: 'true'\nmetrics:\n  {metrics}\n")
