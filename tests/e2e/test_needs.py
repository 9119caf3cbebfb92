"""Tasks that need each other."""

import shutil
from collections import Counter
from pathlib import Path

from support.bench import until_started

PIPELINE = """
    tasks:
      build:
        params: {cc: [good, bad]}
        run: echo build ${{ cc }} >> log; test ${{ cc }} = good -o -e mended; echo ${{ cc }} > ${{ run.dir }}/binary
      measure:
        needs: [build]
        params: {cc: [good, bad], n: [1, 2]}
        run: echo measure >> log; cat ${{ needs.build.dir }}/binary
      merge:
        needs_any: [measure]
        run: echo merge >> log; for dir in ${{ needs.measure.dirs }}; do cat "$dir/stdout"; done
    """


def steps(bench):
    counts = Counter(line.split()[0] for line in bench.lines())
    Path("log").unlink(missing_ok=True)
    return counts


def test_a_failed_build_blocks_only_the_runs_that_need_it(bench):
    rows = bench.run(PIPELINE)
    assert [(row["task"], row["status"], row["cause"]) for row in rows] == [
        ("build", "passed", None),
        ("build", "failed", "exit"),
        *[("measure", "passed", None)] * 2,
        *[("measure", "skipped", "dependency")] * 2,
        ("merge", "passed", None),
    ]
    assert rows[4]["message"] == "needs build cc=bad, which failed"
    assert bench.output(rows[-1]) == "good\ngood\n"
    assert steps(bench) == {"build": 2, "measure": 2, "merge": 1}
    assert bench.run() == rows
    assert steps(bench) == {}


def test_a_run_is_redone_when_a_run_that_it_needs_is(bench):
    bench.run(PIPELINE)
    steps(bench)
    Path("mended").touch()
    rows = bench.run(retry_failed=True)
    assert steps(bench) == {"build": 1, "measure": 2, "merge": 1}
    assert bench.output(rows[-1]) == "good\ngood\nbad\nbad\n"
    bench.run(task="build", where="cc == 'good'", fresh=True)
    assert steps(bench) == {"build": 1}
    assert [row["status"] for row in bench.rows()[2:]] == ["pending", "pending", "passed", "passed", "pending"]
    bench.run()
    assert steps(bench) == {"measure": 2, "merge": 1}


def test_a_stricter_rule_that_fails_a_build_takes_its_dependents_with_it(bench):
    text = "tasks: {a: {run: echo 5, pass_patterns: %s}, b: {needs: a, run: 'true'}}"
    assert [row["status"] for row in bench.run(text % 5)] == ["passed", "passed"]
    assert [row["status"] for row in bench.run(text % "OK")] == ["failed", "skipped"]


def test_a_needed_folder_that_was_removed_is_made_again(bench):
    shutil.rmtree(bench.results / bench.run(PIPELINE)[0]["dir"])
    steps(bench)
    assert bench.run()[-1]["status"] == "passed"
    assert steps(bench) == {"build": 1, "measure": 2, "merge": 1}


def test_a_selection_pulls_in_just_what_it_needs(bench):
    rows = bench.run(PIPELINE, task="measure", where="cc == 'good' and n == 2")
    assert bench.lines() == ["build good", "measure"]
    assert Counter(row["status"] for row in rows) == {"passed": 2, "pending": 5}


def test_a_merge_is_skipped_when_nothing_passed_and_not_redone_for_a_skipped_run(bench):
    text = """
        tasks:
          a: {params: {n: [1, 9]}, resources: {nodes: "${{ n }}"}, run: "%s"}
          merge: {needs_any: a, run: echo merge >> log}
        """
    assert bench.run(text % "false")[-1]["message"] == "needs a run of a, and none passed"
    bench.run(text % "true")
    bench.run()
    assert bench.lines() == ["merge"]


def test_weight_is_a_tasks_share_of_the_slots(bench):
    bench.run(
        """
        repeat: 6
        tasks:
          light: {run: 'echo +light >> log; WAIT'}
          heavy: {run: 'echo +heavy >> log; WAIT', weight: 3}
        """.replace("WAIT", until_started(4)),
        jobs=4,
    )
    assert Counter(bench.lines()[:4]) == {"+heavy": 3, "+light": 1}


def test_tasks_without_weights_are_interleaved(bench):
    bench.run("""
        repeat: 3
        run: echo ${{ run.repeat }} >> log
        tasks: {a: , b: {params: {n: [1, 2, 3]}}}
        """)
    assert bench.lines() == sorted("123" * 4)
