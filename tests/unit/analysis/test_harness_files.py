"""`benchyard compare` on two files of a benchmark harness."""

import gzip
import json
import math
import random
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import invented

import benchyard
from benchyard import InputError
from benchyard.analysis.comparisons import compare_results
from benchyard.analysis.data import grouping
from benchyard.cli.commands.compare import compare as compare_command
from benchyard.model.plan import Metric

OUTPUTS = Path(__file__).parents[2] / "outputs"
GATE = ("--fail-if-worse", "5%")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compare(*arguments, status=0):
    done = CliRunner().invoke(compare_command, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False)
    assert done.return_value == status, done.output
    return done


def saved(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def noisy(level, count=20, seed=0, noise=0.01):
    rng = random.Random(seed)
    return [level * math.exp(rng.gauss(0, noise)) for _ in range(count)]


def gbench(times):
    entries = [{"name": "a", "real_time": time * 1e3, "cpu_time": time * 1e3, "time_unit": "ms"} for time in times]
    return {"benchmarks": entries}


def gbench_aggregates(times):
    figures = {"mean": sum(times) / len(times), "stddev": times[0] / 100}
    shared = {"run_name": "a", "run_type": "aggregate", "repetitions": 20, "iterations": 20, "time_unit": "s"}
    rows = [{"name": f"a_{k}", "aggregate_name": k, "real_time": v, "cpu_time": v} for k, v in figures.items()]
    return {"benchmarks": [shared | row for row in rows]}


def hyperfine(**times_by_command):
    return {"results": [{"command": name, "times": times} for name, times in times_by_command.items()]}


def jmh(times):
    return [
        {
            "benchmark": "a",
            "mode": "thrpt",
            "primaryMetric": {"scoreUnit": "ops/s", "rawData": [[1 / t for t in times]]},
        }
    ]


def saved_pytest(times):
    return {"benchmarks": [{"name": "a", "stats": {"mean": times[0], "stddev": times[0] / 9, "rounds": 900}}]}


FORMATS = {
    "gbench": gbench,
    "gbench aggregates": gbench_aggregates,
    "hyperfine": lambda times: hyperfine(a=times),
    "jmh throughput": jmh,
    "pytest": lambda times: {"benchmarks": [{"name": "a", "stats": {"data": times}}]},
    "pytest without data": saved_pytest,
    "pyperf": lambda times: {"benchmarks": [{"metadata": {"name": "a"}, "runs": [{"values": [t]} for t in times]}]},
    "go": lambda times: "".join(f"BenchmarkA-2 \t 10\t {time * 1e9:.0f} ns/op\t 1 allocs/op\n" for time in times),
    "criterion": lambda times: f"a   time:   [{times[0] * 0.99:.4f} s {times[0]:.4f} s {times[0] * 1.01:.4f} s]\n",
    "cargo bench": lambda times: f"test a ... bench: {times[0] * 1e9:,.0f} ns/iter (+/- 20,000,000)\n",
}


@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
def test_the_gate_passes_a_harness_against_itself_and_fails_a_slowdown(write):
    old = saved("old", write(noisy(1)))
    assert "The gate passes" in compare(old, saved("new", write(noisy(1, seed=1))), *GATE).stderr
    failed = compare(old, saved("new", write(noisy(1.2, seed=1))), *GATE, "--format", "json", status=1)
    row = json.loads(failed.stdout)[0]
    assert row["verdict"] == "worse" and max(row["ratio"], 1 / row["ratio"]) == pytest.approx(1.2, rel=0.02)
    assert "worse by more than 5%" in failed.stderr


@pytest.mark.parametrize("noise", [0, 0.001])
def test_no_number_of_samples_makes_a_small_difference_between_files_sure(noise):
    old = saved("old.json", hyperfine(a=noisy(1, 5000, noise=noise)))
    new = saved("new.json", hyperfine(a=noisy(1.03, 5000, seed=1, noise=noise)))
    rows = benchyard.compare_files(old, new)
    (row,) = rows
    assert (row["verdict"], row["params"], row["n"]) == ("inconclusive", {"benchmark": "a"}, 5000)
    assert row["ratio_low"] < 0.98 and row["ratio_high"] > 1.08
    assert any("an assumed 2%" in note for note in rows.notes)


def test_samples_that_wander_together_give_a_wider_interval_than_the_same_ones_shuffled():
    wandering = [1 + 0.2 * (number // 100 % 2) for number in range(1000)]
    shuffled = random.Random(0).sample(wandering, len(wandering))
    highs = []
    for times in (wandering, shuffled):
        file = saved("a.json", hyperfine(a=times))
        highs.append(benchyard.compare_files(file, file)[0]["ratio_high"])
    assert highs[0] > 1.1 > highs[1]


def test_one_more_allocation_in_every_sample_is_worse_without_an_allowance():
    old = saved("old.txt", "BenchmarkA \t 1\t 5 ns/op\t 100 allocs/op\n" * 3)
    new = saved("new.txt", "BenchmarkA \t 1\t 5 ns/op\t 101 allocs/op\n" * 3)
    assert [row["verdict"] for row in benchyard.compare_files(old, new)] == ["inconclusive", "worse"]


def test_one_sample_a_side_cannot_pass_and_the_advice_names_the_harnesss_option():
    done = compare(saved("old.json", gbench([1])), saved("new.json", gbench([1.01])), *GATE, status=1)
    assert "--benchmark_repetitions" in done.stderr and "--repeat " not in done.output


def test_benchmarks_on_one_side_are_named_and_a_lost_one_fails_the_gate():
    old = saved("old.json", hyperfine(both=noisy(1), gone=noisy(1)))
    new = saved("new.json", hyperfine(both=noisy(1, seed=1), added=noisy(1)))
    done = compare(old, new, *GATE, status=1)
    assert "Measured only in old.json: gone." in done.stdout and "Measured only in new.json: added." in done.stdout
    assert "benchmark=gone hyperfine_time_s: only in the old results" in done.stderr
    passed = compare(old, new, *GATE, "--where", 'benchmark != "gone"', "-o", "comment.md")
    assert "Left out: 1 new result" in passed.stderr and "| both" in Path("comment.md").read_text()


def test_a_benchmark_that_now_fails_is_lost_and_says_why():
    lines = "BenchmarkA-2 \t 1\t 5 ns/op\nBenchmarkB-2 \t 1\t 5 ns/op\n" * 3
    new = saved("new.txt", lines + "BenchmarkB-2 \t--- FAIL: BenchmarkB-2\n")
    assert (
        "benchmark=BenchmarkB-2 gobench_time_s: failed" in compare(saved("old.txt", lines), new, *GATE, status=1).stderr
    )


def test_a_name_that_only_one_file_has_twice_still_meets_its_own_package():
    def package(name, time):
        return f"pkg: {name}\n" + f"BenchmarkA \t 1\t {time} ns/op\n" * 3

    rows = benchyard.compare_files(saved("old", package("b", 9)), saved("new", package("a", 1) + package("b", 9)))
    assert {row["params"]["benchmark"]: row["ratio"] for row in rows} == {"BenchmarkA a": None, "BenchmarkA b": 1}


def test_compressed_and_utf_16_files_are_read():
    text = (OUTPUTS / "criterion-colours.txt").read_text()
    Path("old.gz").write_bytes(gzip.compress(text.encode()))
    Path("new.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    rows = benchyard.compare_files("old.gz", "new.txt", metric="criterion_time_s")
    assert [row["ratio"] for row in rows] == [1] * 4 and "Both files hold the very same measurements." in rows.notes


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (gbench([1, 2]), (), "old.json is from hyperfine, and new.json from gbench"),
        (hyperfine(b=[1, 2]), (), "no benchmark in common. The first has a; the second has b."),
        (json.dumps(hyperfine(a=[1, 2]))[:-4], (), "new.json is cut short"),
        ("", (), "new.json: it has no results of a known harness"),
        ({"some": "thing"}, (), "new.json: it has no results of a known harness"),
        (hyperfine(a=[0, 0]), (), "no benchmark in it has a measured value"),
        (hyperfine(a=[1, 2]), ("--metric", "wall_s"), "hyperfine_time_s"),
        (hyperfine(a=[1, 2]), ("--where", "benchmark == 'z'"), "benchmark is one of: a"),
        (hyperfine(a=[1, 2]), ("--baseline", "benchmark == 'a'"), "either two results or a baseline"),
    ],
)
def test_what_cannot_be_compared_is_refused_with_its_reason(new, options, message):
    with pytest.raises(InputError) as raised:
        compare(saved("old.json", hyperfine(a=[1, 2])), saved("new.json", new), *options)
    assert message in str(raised.value)


def test_a_file_alone_or_beside_a_missing_one_is_refused():
    old = saved("old.json", hyperfine(a=[1, 2]))
    with pytest.raises(InputError, match="can only be compared with another such file"):
        compare(old)
    with pytest.raises(InputError, match=r"new\.json\. Check the path"):
        compare(old, "new.json")


def test_in_a_campaign_a_run_counts_once_however_many_inner_samples_it_has():
    metric = Metric("t", unit="s", better="lower", by="benchmark")
    view = invented.results(invented.grid(v=["a", "b"]), lambda v: {"x": 1}, repeat=1, metric=metric)
    for level, run in enumerate(view.ended_runs(), 1):
        run.metrics["t"]["x"] = noisy(level, 1000)
    assert [row["n"] for row in grouping.summary_rows(view, list(grouping.groups(view, ["t"])))] == [1, 1]
    (comparison,) = compare_results.compare(view, "t")
    assert comparison.no_interval == "few" and comparison.ratio == pytest.approx(2)
