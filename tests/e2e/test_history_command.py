"""`benchyard history` on results that were really run."""

import json
import random

import pytest

pytestmark = pytest.mark.slow

CAMPAIGN = """
inputs: [level]
run: cat level
metrics:
  time: {regex: '(\\S+)', unit: s, better: lower}
"""


def test_thirty_nights_with_one_step_give_exactly_one_change(bench):
    noise = random.Random(18)
    bench.write(CAMPAIGN)
    for night in range(1, 31):
        level = 1.04 if night >= 18 else 1.0
        bench.write(f"{level * noise.gauss(1, 0.01)}", "level")
        bench.run(tag=f"night-{night}")
    bench.run()
    bench.cli("clean", "c.yaml", "--keep-snapshots", 1)

    (change,) = json.loads(bench.cli("history", "c.yaml", "--metric", "time", "--format", "json").stdout)
    assert (change["at"], change["verdict"]) == ("night-18", "worse")
    assert change["ratio_low"] < 1.04 < change["ratio_high"]
    gate = ("history", "c.yaml", "--metric", "time", "--fail-if-worse", "3%")
    text = bench.cli(*gate, status=1).stdout
    assert "1 series over 30 snapshots" in text and "Also changed then: inputs (level)." in text
    bench.cli(*gate, "--accept")
    bench.cli(*gate)


def test_a_value_that_does_not_build_is_a_gap_and_builds_are_not_timed(bench):
    bench.run("""
        params: {version: [j, i, h, g, f, e, d, c, b, a]}
        tasks:
          build: {run: "test ${{ version }} != e"}
          bench:
            needs: build
            run: case ${{ version }} in [a-e]) echo 90;; *) echo 100;; esac
            metrics: {rate: {regex: '(\\d+)', better: higher}}
        """)
    done = bench.cli("history", "c.yaml", "--over", "version", "--format", "json")
    rows = [row for row in json.loads(done.stdout) if row["metric"] == "rate" or row["task"] == "build"]
    assert [(row["task"], row["at"], row["ratio"], row["verdict"]) for row in rows] == [("bench", "d", 0.9, "worse")]
    assert "The change may lie at version=e, which has no result." in done.stderr
    assert "build" not in bench.cli("history", "c.yaml", "--over", "version").stdout
