"""What passes `compare --fail-if-worse`, and how the machine's movement between calls enters it."""

import math
import random
import re

import pytest
from click.testing import CliRunner
from support.measured import around, measured

from benchyard import InputError, open_results
from benchyard.analysis.comparisons import gate
from benchyard.analysis.comparisons.compare_results import compare
from benchyard.analysis.wording import comparison_notes
from benchyard.cli.commands.compare import compare as compare_command
from benchyard.model.plan import Plan, Point, RunSettings, Task
from benchyard.model.records import Ended, Named, Opened, Reset
from benchyard.store.folder import Folder
from benchyard.store.journal import Journal


def checked(base, other, better="lower", limit=0.05, **options):
    view = measured({"v=a": base, "v=b": other}, "m", better=better, **options)
    (found,) = gate.check(compare(view, "m", 'v == "a"'), limit).checks
    return found


@pytest.mark.parametrize(
    ("base", "other", "better", "state"),
    [
        (around(100), around(90, start=1), "higher", "failed"),
        (around(100), around(96, start=1), "higher", "passed"),
        (around(100), around(90, start=1), "lower", "passed"),
        ([100] * 2, [106] * 2, "lower", "failed"),
        ([100] * 2, [105] * 2, "lower", "passed"),
        ([0] * 2, [0] * 2, "lower", "passed"),
        ([0] * 10, around(1), "lower", "failed"),
        (around(-10), around(-10, start=1), "lower", "passed"),
        (around(-10), around(-5, start=1), "lower", "failed"),
        ([1], [16], "lower", "unsure"),
        ([1], [1], "lower", "unsure"),
        ([1, 9, 2], [9, 2, 8], "lower", "unsure"),
        ([8, 12, 10], [12, 8, 10], "lower", "unsure"),
        ([8, 12, 10], [12, 8, 10], "higher", "unsure"),
        ([None] * 3, around(1), "lower", "unsure"),
        ([None] * 3, [None] * 3, "lower", "unsure"),
        (around(5, 8), [None] * 5 + around(1, 3), "lower", "failed"),
        ([None, *around(1, 9)], around(1), "lower", "passed"),
    ],
)
def test_only_what_is_shown_to_be_sound_passes(base, other, better, state):
    assert checked(base, other, better).state == state


def test_one_run_a_side_asks_for_more():
    assert checked([1], [16]).advice == "It needs at least 4 more repeats: measure both sides with --repeat 5."


@pytest.mark.parametrize(("level", "state"), [(1, "passed"), (1.1, "failed")])
def test_the_repeats_that_the_gate_asks_for_settle_it(level, state):
    def sides(count):
        noise = [math.exp(0.1 * (-1) ** at) for at in range(count)]
        return noise, [level / value for value in noise]

    unsure = checked(*sides(4))
    wanted = int(re.search(r"--repeat (\d+)", unsure.advice)[1])
    assert unsure.state == "unsure" and f"about {wanted - 4} more repeats" in unsure.advice
    assert checked(*sides(wanted + wanted % 2)).state == state
    assert checked(*sides(wanted // 4 * 2)).state == "unsure"


def test_a_gate_does_not_guess_a_direction():
    with pytest.raises(InputError, match="m has no direction"):
        checked(around(1), around(2), None)


def test_a_gate_that_compared_nothing_fails():
    found = compare(measured({"n=1": around(1), "n=2": around(1)}), old=measured({"n=1": around(1, start=1)}))
    assert gate.check(found, 0.05).lines() == [
        "The gate passes: nothing measured worse by more than 5%. The runs rule out that anything is 10% worse. "
        "Left out: 1 new result with nothing to compare."
    ]
    assert not gate.check(found[1:], 0.05).passes


def test_a_benchmark_that_runs_once_is_not_taken_for_a_build():
    old = measured({"task=long": [1000], "task=quick": around(1)}, "gflops", better="higher")
    new = measured({"task=long": [500], "task=quick": around(1, start=1)}, "gflops", better="higher")
    ruled = gate.check(compare(new, "gflops", old=old), 0.05)
    assert not ruled.passes
    assert [each.comparison.group.task for each in ruled.having("unsure")] == ["long"]


def test_a_task_that_runs_once_is_left_out_unless_it_is_asked_for():
    old = measured({"task=build": [9], "task=bench": around(1)})
    new = measured({"task=build": [1], "task=bench": around(1, start=1)})
    for options, tasks in (
        ({}, ["bench"]),
        ({"metric": "wall_s"}, ["bench"]),
        ({"where": "task != 'bench'"}, ["build"]),
        ({"where": "task in ('build', 'bench')"}, ["build", "bench"]),
    ):
        assert [each.group.task for each in compare(new, old=old, **options)] == tasks
    found = compare(new, old=old)
    assert (
        gate.check(found, 0.05).passes
        and "only once are left out: build." in comparison_notes.caveats(found, new, old)[0]
    )


def test_every_metric_with_a_direction_is_gated_unasked(bench):
    text = """
        vars: {rate: 1000}
        run: echo ${{ rate }} GFLOPS
        metrics:
          a: {expr: 1, better: lower}
          b: {expr: 1, better: lower}
          c: {expr: 1, better: lower}
          gflops: {regex: '(\\d+) GFLOPS', better: higher}
          label: {expr: gflops}
          absent: {regex: 'never (\\d+)', better: lower, optional: true}
        repeat: 2
    """
    bench.run(text, tag="good")
    bench.run(set={"rate": 500})
    found = open_results("c.yaml").compare("c.yaml@good")
    assert [row["metric"] for row in found] == ["a", "b", "c", "gflops", "wall_s"]
    arguments = ["c.yaml@good", "c.yaml", "--fail-if-worse", "5%"]
    done = CliRunner().invoke(compare_command, arguments, standalone_mode=False, catch_exceptions=False)
    assert done.return_value == 1 and "gflops: 2.00 times lower in every run" in done.stderr


def test_a_baseline_that_was_reused_gets_the_allowance_and_one_of_the_same_call_does_not():
    sides = {"v=a": around(1, 20), "v=b": around(1.04, 20, 1)}
    assert compare(measured(sides), baseline="v == 'a'")[0].verdict == "worse"
    (apart,) = compare(measured(sides, later=["v=b"]), baseline="v == 'a'")
    assert apart.verdict == "inconclusive" and apart.ratio_high / apart.ratio == pytest.approx(1.06, abs=0.005)
    assert "in one call of `run`" in gate.check([apart], 0.01).checks[0].advice


def nights(path, levels, commits=None):
    """The last of these calls of `run --fresh` against the one before it. Each measures one point ten times."""
    folder = Folder.create(path)
    dice = random.Random(1)
    point = Point(0, "local", (), "p", 0)
    plan = Plan("c", tasks=[Task("c")], run_settings=[RunSettings(10)], points=[point])
    definition = folder.save_definition(plan, {})
    ids = plan.run_ids(point)
    records = []
    for night, level in enumerate(levels):
        records += [Opened(night, definition, "1", "box", git_commit=commits and commits[night]), Reset(ids)]
        records += [Ended(id, night + 1, "passed", metrics={"wall_s": level * dice.gauss(1, 0.002)}) for id in ids]
        records.append(Named(f"n{night}"))
    writer = Journal(folder.journal)
    writer.append(records)
    writer.close()
    found = open_results(path).compare(f"{path}@n{len(levels) - 2}")
    return found[0]["verdict"], " ".join(found.notes)


@pytest.mark.parametrize(
    ("levels", "verdict", "words"),
    [
        ([1] * 5 + [1.03], "inconclusive", "an assumed 2%"),
        ([1] * 6 + [1.03], "worse", "as much as earlier calls showed"),
        ([1, 1, 3, 1, 1, 1, 1, 1.03], "worse", "as much as earlier calls showed"),
        ([1, 1.1], "worse", "an assumed 2%"),
        ([1, 1.1, 0.9, 1.05, 0.95, 1, 1.1], "inconclusive", "as much as earlier calls showed"),
    ],
)
def test_earlier_calls_tell_how_far_the_machine_moves(tmp_path, levels, verdict, words):
    found, notes = nights(tmp_path, levels)
    assert found == verdict and words in notes


def test_changes_of_the_program_are_not_taken_for_movement(tmp_path):
    found, notes = nights(tmp_path, [1.5, 1.4, 1.3, 1.2, 1.1, 1, 1.1], commits="abcdefg")
    assert found == "worse" and "an assumed 2%" in notes


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("{run: 'true', resources: {nodes: 2}}", 1),
        ("tasks: {build: {run: 'true'}, bench: {needs: build, run: 'true', resources: {nodes: 2}}}", 1),
        ("{params: {n: [1, 2]}, run: 'true', resources: {nodes: '${{ n }}'}}", 0),
    ],
)
@pytest.mark.slow
def test_a_campaign_that_measured_nothing_fails(bench, text, status):
    bench.write(text)
    said = bench.cli("run", status=status)
    assert ("Nothing was measured" in said.stderr) == bool(status)
    assert open_results("c.yaml").ok == (not status)
