"""The parsers of benchmark harnesses. The files in `outputs` were recorded from the real ones; JMH's are made here."""

import gzip
import json
import statistics
from pathlib import Path

import pytest
from support.judged import judged, parsed

import benchyard
from benchyard.analysis import parsers
from benchyard.analysis.parsers import measurements
from benchyard.analysis.wording import run_warnings
from benchyard.api.opening import open_folder
from benchyard.model.plan import Metric

OUTPUTS = Path(__file__).parents[2] / "outputs"


def sample(name):
    return (OUTPUTS / name).read_text()


def metrics(parser, files):
    result = parsed(parser, files)
    assert result.status == "passed", result.message
    return result.metrics


def failure(parser, files):
    result = parsed(parser, files)
    assert result.status == "failed", result.metrics
    return result.message


def close(expected):
    """pytest's own absolute tolerance would hide an error in picoseconds."""
    return pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("parser", "file"),
    [
        ("gbench", "gbench-repetitions.json"),
        ("gbench", "gbench-console.txt"),
        ("pytest-benchmark", "pytest-benchmark-rounds.json"),
        ("gobench", "gobench-packages.txt"),
        ("pyperf", "pyperf-memory.json"),
        ("hyperfine", "hyperfine-failure.json"),
        ("criterion", "criterion-colours.txt"),
    ],
)
def test_all_that_a_harness_gives_is_declared_and_survives_other_output_and_windows_line_ends(parser, file):
    found = metrics(parser, sample(file))
    assert found == parsers.read(parser, [OUTPUTS / file], file)
    assert metrics(parser, f"\ufeffstarting\n{sample(file)}done\n".replace("\n", "\r\n")) == found


def test_gbench_keeps_repetitions_in_seconds_and_leaves_out_aggregates_complexity_and_errors():
    entries = json.loads(sample("gbench-repetitions.json"))["benchmarks"]
    found = metrics("gbench", sample("gbench-repetitions.json"))
    assert list(found["gbench_time_s"]) == ["Sum/100", "Sum/1000", "Slow/threads:2"]
    in_ms = [entry["real_time"] for entry in entries if entry["name"] == "Slow/threads:2"]
    assert len(in_ms) == 3 and found["gbench_time_s"]["Slow/threads:2"] == close([time / 1e3 for time in in_ms])
    assert found["gbench_cpu_time_s"]["Sum/100"][0] == close(entries[0]["cpu_time"] / 1e9)
    assert list(found["gbench_bytes_s"]) == ["Sum/100", "Sum/1000"]
    assert found["gbench_counter"] == {"Slow/threads:2 hits": [6, 6, 6]}


def test_gbench_before_run_types_knows_aggregates_by_their_names():
    report = json.loads(sample("gbench-repetitions.json"))
    kept = ("name", "iterations", "real_time", "cpu_time", "time_unit", "error_occurred")
    report["benchmarks"] = [{name: entry[name] for name in kept if name in entry} for entry in report["benchmarks"]]
    report["benchmarks"].append({"name": "Find_median", "iterations": 9, "real_time": 5, "cpu_time": 5})
    expected = metrics("gbench", sample("gbench-repetitions.json"))["gbench_time_s"] | {"Find_median": [5e-9]}
    assert metrics("gbench", json.dumps(report))["gbench_time_s"] == expected


def test_gbench_with_aggregates_only_gives_the_mean_and_no_samples():
    found = metrics("gbench", sample("gbench-aggregates.json"))
    assert found["gbench_time_s"] == {"Slow/threads:2": close(0.1273360720154942e-3)}


def test_gbench_on_the_console_gives_times_only():
    found = metrics("gbench", sample("gbench-console.txt"))
    assert list(found) == ["gbench_time_s", "gbench_cpu_time_s"]
    assert list(found["gbench_time_s"]) == ["Sum/100", "Sum/1000", "Slow/threads:2"]
    assert found["gbench_time_s"]["Sum/100"] == close([251e-9, 170e-9])
    assert found["gbench_cpu_time_s"]["Slow/threads:2"] == close([44e-6, 41e-6])


def gbench_report(executable="a", **fields):
    entry = {"name": "Sum", "run_type": "iteration", "real_time": 2, "cpu_time": 1, "time_unit": "s"} | fields
    return json.dumps({"context": {"executable": executable}, "benchmarks": [entry]}, indent=1) + "\n"


def test_a_skipped_benchmark_is_no_value_though_it_has_a_time():
    assert "no measured value" in failure("gbench", gbench_report(skipped=True, skip_message="no GPU"))


def test_benchmarks_of_one_name_from_several_starts_stay_apart():
    assert list(metrics("gbench", gbench_report("a") + gbench_report("b"))["gbench_time_s"]) == ["Sum a", "Sum b"]
    assert list(metrics("gbench", gbench_report() * 2)["gbench_time_s"]) == ["Sum #1", "Sum #2"]


def test_long_names_that_differ_at_their_ends_get_keys_that_do_not_depend_on_their_order():
    first = gbench_report(name="x" * 300 + "1", real_time=1)
    second = gbench_report(name="x" * 300 + "2")
    rows = metrics("gbench", first + second)["gbench_time_s"]
    assert rows == metrics("gbench", second + first)["gbench_time_s"] and list(map(len, rows)) == [200, 200]


def test_a_report_in_the_runs_folder_is_read_in_place_of_the_output():
    files = {"stdout": gbench_report(real_time=9), "out.json": gbench_report(), "settings.json": '{"a": 1}'}
    assert metrics("gbench", files)["gbench_time_s"] == {"Sum": [2]}
    del files["out.json"]
    assert metrics("gbench", files)["gbench_time_s"] == {"Sum": [9]}


def test_a_report_that_is_cut_short_fails_the_run_though_another_is_whole():
    assert "is cut short" in failure("gbench", gbench_report() + gbench_report()[:-12])
    assert "no known unit of time" in failure("gbench", gbench_report(time_unit="cycles"))


def test_pytest_benchmark_keeps_rounds_and_tells_tests_of_one_name_apart_by_their_files():
    text = sample("pytest-benchmark-rounds.json")
    rows = metrics("pytest-benchmark", {"pytest.json": text})["pytest_time_s"]
    assert {"test_sum[100]", "test_sort test_demo.py", "test_sort test_other.py"} < set(rows)
    assert not {"test_broken", "test_skipped"} & set(rows)
    stats = next(entry["stats"] for entry in json.loads(text)["benchmarks"] if entry["name"] == "test_sum[100]")
    assert len(rows["test_sum[100]"]) == 5 and statistics.fmean(rows["test_sum[100]"]) == close(stats["mean"])
    on_stdout = "..   [100%]" + json.dumps(json.loads(text), indent=4) + "\n1 passed\n"
    assert metrics("pytest-benchmark", on_stdout)["pytest_time_s"] == rows


def test_too_many_samples_are_averaged_in_stretches_that_keep_their_mean():
    many = [1 + number % 7 for number in range(150_001)]
    entries = [{"name": "many", "stats": {"data": many}}, {"name": "few", "stats": {"data": [1, 2, 3]}}]
    rows = metrics("pytest-benchmark", json.dumps({"benchmarks": entries}))["pytest_time_s"]
    assert rows["few"] == [1, 2, 3] and len(rows["many"]) == measurements.MAX_VALUES - 3
    assert statistics.fmean(rows["many"]) == close(statistics.fmean(many))


def test_gobench_keeps_packages_apart_and_finds_figures_after_what_a_benchmark_printed():
    found = metrics("gobench", sample("gobench-packages.txt"))
    assert found["gobench_time_s"] == {
        "BenchmarkCopy-2 example.com/demo/a": close([110.6e-9, 51.29e-9]),
        "BenchmarkSort/n=10-2": close([7.073e-9, 5.631e-9]),
        "BenchmarkSort/n=100-2": close([65.74e-9, 61.95e-9]),
        "BenchmarkTalks-2": close([139.7e-9, 84.89e-9]),
        "BenchmarkCopy-2 example.com/demo/b": close([51.70e-9, 75.39e-9]),
    }
    assert found["gobench_bytes_s"]["BenchmarkCopy-2 example.com/demo/a"] == close([578.68e6, 1247.90e6])
    assert found["gobench_alloc_bytes"]["BenchmarkTalks-2"] == [9, 9]
    assert found["gobench_allocs"]["BenchmarkSort/n=10-2"] == [0, 0]
    assert found["gobench_counter"]["BenchmarkSort/n=10-2 compares/op"] == [3, 3]


def test_gobench_reads_json_events():
    rows = metrics("gobench", sample("gobench-events.txt"))["gobench_time_s"]
    assert rows["BenchmarkCopy-2"] == close([87.94e-9]) and len(rows) == 4


def test_a_go_benchmark_that_fails_fails_the_run_even_if_a_pipe_hides_the_exit_code():
    assert failure("gobench", sample("gobench-failed.txt")) == "--- FAIL: BenchmarkBroken"


def test_pyperf_leaves_out_warm_ups_and_keeps_bytes_apart_from_times():
    runs = json.loads(sample("pyperf-two.json"))["benchmarks"][0]["runs"]
    rows = metrics("pyperf", {"out.json": sample("pyperf-two.json")})["pyperf_time_s"]
    assert "values" not in runs[0] and rows["sum"] == [value for run in runs[1:] for value in run["values"]]
    assert {name: len(values) for name, values in rows.items()} == {"sum": 6, "sort": 4}
    assert list(metrics("pyperf", sample("pyperf-memory.json"))) == ["pyperf_memory_bytes"]


def test_pyperf_reads_an_old_compressed_file(tmp_path):
    old = {"version": 5, "benchmarks": [{"common_metadata": {"name": "a"}, "runs": [{"samples": [1.5, 2.5]}]}]}
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(old).encode()))
    assert parsers.read("pyperf", [], "", [tmp_path / "a.json.gz"]) == {"pyperf_time_s": {"a": [1.5, 2.5]}}


def test_hyperfine_leaves_out_a_command_whose_failures_were_ignored():
    results = json.loads(sample("hyperfine-failure.json"))["results"]
    assert [result["command"] for result in results].count("false") == 2
    expected = {result["command"]: result["times"] for result in results if result["command"] != "false"}
    assert metrics("hyperfine", sample("hyperfine-failure.json"))["hyperfine_time_s"] == expected


def test_hyperfine_on_a_pipe_counts_each_command_once():
    rows = metrics("hyperfine", sample("hyperfine-pipe.txt"))["hyperfine_time_s"]
    assert {name: len(times) for name, times in rows.items()} == {"short": 3, "long": 3}


def jmh_result(mode, unit, threads=1, **primary):
    fields = {"benchmark": "a.B.c", "mode": mode, "threads": threads, "params": {"n": "1"}}
    return fields | {"primaryMetric": {"score": 7, "scoreError": "NaN", "scoreUnit": unit, **primary}}


def test_jmh_gives_each_mode_its_own_metric_and_a_rate_stays_a_rate():
    allocation = {"secondaryMetrics": {"\u00b7gc.alloc.rate.norm": {"score": 24.0, "scoreUnit": "B/op"}}}
    report = [
        jmh_result("thrpt", "ops/us", rawData=[[2, 4], [6, 8]]) | allocation,
        jmh_result("avgt", "ms/op", rawData=[[2, 4]]),
        jmh_result("sample", "us/op", rawDataHistogram=[[[[1, 3], [5, 1]], [[3, 2]]]]),
        jmh_result("ss", "min/op"),
    ]
    assert metrics("jmh", {"jmh.json": json.dumps(report)}) == {
        "jmh_ops_s": {"a.B.c n=1": close([2e6, 4e6, 6e6, 8e6])},
        "jmh_time_s": {"a.B.c n=1": close([2e-3, 4e-3])},
        "jmh_sample_time_s": {"a.B.c n=1": close([2e-6, 3e-6])},
        "jmh_single_shot_s": {"a.B.c n=1": 420},
        "jmh_alloc_bytes": {"a.B.c n=1": 24},
    }


def test_jmh_keeps_counts_of_threads_apart():
    report = json.dumps([jmh_result("avgt", "s/op", threads) for threads in (1, 8)])
    assert list(metrics("jmh", report)["jmh_time_s"]) == ["a.B.c n=1 threads=1", "a.B.c n=1 threads=8"]


def test_criterion_reads_wrapped_names_and_throughputs_and_not_the_changes():
    assert metrics("criterion", sample("criterion-colours.txt")) == {
        "criterion_time_s": close(
            {
                "sum 20": 527.63e-9,
                "a name that is too long for one line": 46.061e-6,
                "copy/bytes": 93.586e-9,
                "copy/items/10": 131.98e-9,
            }
        ),
        "criterion_bytes_s": close({"copy/bytes": 10.190 * 2**30}),
        "criterion_items_s": close({"copy/items/10": 75.768e6}),
    }


def test_criterion_reads_the_lines_of_rusts_own_harness():
    zero = "test gone ... bench:           0 ns/iter (+/- 0)\n"
    found = metrics("criterion", sample("criterion-libtest.txt") + zero)
    assert found["criterion_time_s"] == close({"copy": 46.04e-9, "sum": 6242.07e-9})
    assert found["criterion_bytes_s"] == {"copy": 1391e6}
    assert metrics("criterion", sample("criterion-bencher.txt"))["criterion_time_s"]["sum 20"] == close(526e-9)


def test_criterion_takes_samples_from_its_folder_only_for_what_it_has_timed():
    files = {
        f"criterion/sum 20/new/{name}.json": sample(f"criterion-saved-{name}.json") for name in ("sample", "benchmark")
    }
    saved = json.loads(sample("criterion-saved-sample.json"))
    rows = metrics("criterion", files | {"stdout": sample("criterion-colours.txt")})["criterion_time_s"]
    assert rows["sum 20"] == close(
        [time / count / 1e9 for time, count in zip(saved["times"], saved["iters"], strict=True)]
    )
    assert rows["copy/bytes"] == close(93.586e-9)
    in_cycles = "sum 20                  time:   [1.0 cycles 2.0 cycles 3.0 cycles]\n"
    assert "no measured value" in failure("criterion", files | {"stdout": in_cycles})


def test_criterion_reads_the_messages_of_cargo_criterion():
    message = {"id": "a", "iteration_count": [1, 2], "measured_values": [1e9, 4e9], "unit": "ns"}
    message["throughput"] = [{"per_iteration": 8, "unit": "bytes"}]
    assert metrics("criterion", json.dumps(message)) == {
        "criterion_time_s": {"a": [1, 2]},
        "criterion_bytes_s": {"a": [8, 4]},
    }


def mean_of(row):
    return statistics.fmean(row) if isinstance(row, list) else row


def test_other_peoples_json_files_give_the_expected_values(shared_data):
    folder = shared_data / "harness"
    expected = json.loads((folder / "expected.json").read_text())

    def means(parser, file, metric):
        return {key: mean_of(row) for key, row in parsers.read(parser, [folder / file], file)[metric].items()}

    for number in (1, 2):
        file = f"gbench-{number}.json"
        assert {row["time_unit"] for row in expected[file].values()} == {"ns"}
        assert means("gbench", file, "gbench_time_s") == close(
            {k: v["real_time"] / 1e9 for k, v in expected[file].items()}
        )
        for parser, prefix in (("pytest-benchmark", "pytest"), ("pyperf", "pyperf")):
            file = f"{prefix}-{number}.json"
            assert means(parser, file, f"{prefix}_time_s") == close({k: v["mean_s"] for k, v in expected[file].items()})
        file = f"hyperfine-{number}.json"
        assert means("hyperfine", file, "hyperfine_time_s") == close(
            {v["command"]: v["mean_s"] for v in expected[file]}
        )
    assert list(means("jmh", "jmh-1.json", "jmh_ops_s").values()) == close([expected["jmh-1.json"][0]["score"]])
    assert len(means("jmh", "jmh-2.json", "jmh_ops_s")) == len(expected["jmh-2.json"])


@pytest.mark.parametrize(
    ("parser", "file", "count", "key", "first"),
    [
        ("gobench", "go-1.txt", 2, "BenchmarkEncode/format=gob-48", 3069e-9),
        ("gobench", "go-2.txt", 6, 'Benchmark_Ctx_Accepts/run-[]string{".xml"}-4', 247.6e-9),
        ("criterion", "criterion-1.txt", 4, "Adapter::Magic (JSON)", 3.4632e-6),
        ("criterion", "cargo-1.txt", 4, "bleu::benchmark::bench_batch_bleu", 13_967_756.30e-9),
    ],
)
def test_other_peoples_text_files_give_the_expected_values(shared_data, parser, file, count, key, first):
    rows = metrics(parser, (shared_data / "harness" / file).read_text())[f"{parser}_time_s"]
    assert len(rows) == count
    assert (rows[key][0] if parser == "gobench" else rows[key]) == close(first)


ROWS = '{"rows": [{"k": "a", "value": [1, 2, null, 6]}, {"k": "b", "value": 5}, {"k": "c", "value": []}]}\n'


@pytest.mark.parametrize(
    ("take", "expected"),
    [
        ("last", {"a": [3, 5], "b": 5}),
        ("first", {"a": [1, 2, 6], "b": 5}),
        ("all", {"a": [1, 2, 6, 3, 5], "b": [5]}),
        ("mean", {"a": 3.4, "b": 5}),
        ("max", {"a": 6, "b": 5}),
    ],
)
def test_a_row_of_the_users_own_table_may_be_a_list(take, expected):
    text = ROWS + '{"rows": [{"k": "a", "value": [3, 5]}]}\n'
    assert judged(text, Metric("t", json="rows[]", by="k", take=take)).metrics["t"] == expected


def test_an_expression_computes_with_the_mean_of_a_rows_samples_and_functions_see_each():
    found = judged(
        ROWS,
        Metric("t", json="rows[]", by="k"),
        Metric("twice", expr="t * 2", by="k"),
        Metric("best", expr="min(t['a'])"),
        Metric("slowest", expr="max(t)"),
    )
    assert found.metrics == {"t": {"a": [1, 2, 6], "b": 5}, "twice": {"a": 6, "b": 10}, "best": 1, "slowest": 5}


def report_of_several(**fields_by_name):
    entry = {"run_type": "iteration", "real_time": 5, "cpu_time": 5}
    return json.dumps({"benchmarks": [{"name": name, **entry, **fields} for name, fields in fields_by_name.items()]})


def test_a_run_names_its_benchmarks_that_failed_or_took_no_time_but_not_those_that_were_skipped():
    broken = {"error_occurred": True, "error_message": "no\ndevice"}
    result = parsed("gbench", report_of_several(A={}, B=broken, C={"skipped": True}, D={"real_time": 0, "cpu_time": 0}))
    assert (result.status, list(result.metrics["gbench_time_s"])) == ("passed", ["A"])
    assert result.warnings == ("partial: no result for B (failed: no device), D (nothing was measured)",)
    assert not parsed("gbench", report_of_several(A={})).warnings
    assert "did not exit with 0" in parsed("hyperfine", sample("hyperfine-failure.json")).warnings[0]

    message = failure("gbench", {"stdout": "", "out.json": report_of_several(**dict.fromkeys("ABCDEFG", broken))})
    assert "no result for A (failed: no device), B" in message and message.endswith("and 2 more")


def test_the_summary_warns_of_a_failed_benchmark_without_secrets_and_only_while_the_parser_is_named(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    bench.write(
        report_of_several(A={}, B={"error_occurred": True, "error_message": "hunter2-hunter2 expired"}), "report"
    )
    campaign = "run: cat report\nsecrets: [TOKEN]\n"
    (row,) = bench.run(campaign + "parsers: [gbench]")
    assert row["warnings"] == ["partial: no result for B (failed: *************** expired)"]
    assert '1 run got the warning "partial": no result for B' in "\n".join(
        run_warnings.notes(open_folder("c.yaml")[1], ())
    )
    (judged_again,) = bench.run(campaign)
    assert (judged_again["started"], judged_again["warnings"]) == (row["started"], [])


def test_a_harness_file_in_place_of_results_is_named_as_such(bench):
    with pytest.raises(benchyard.InputError, match=r"is from gbench, and is no campaign file.*`benchyard compare`"):
        benchyard.open_results(OUTPUTS / "gbench-repetitions.json")
