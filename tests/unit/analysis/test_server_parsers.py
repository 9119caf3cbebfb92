"""The parsers of benchmarks of servers, networks, models and storage."""

import json

import pytest
from support import program_outputs
from support.judged import parsed
from support.program_outputs import HPCG, IOR, IOR_CSV, IOR_JSON, MDTEST, VLLM, VLLM_SAVED, recorded

from benchyard.analysis import parsers
from benchyard.campaign.parsers import metrics_of


def metrics(parser, files):
    result = parsed(parser, files)
    assert result.status == "passed", result.message
    return result.metrics


def failure(parser, files):
    result = parsed(parser, files)
    assert result.status == "failed", result.metrics
    return result.message


def parser_of(name):
    return next(parser for parser in program_outputs.PARSERS if name.startswith(parser))


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("wrk-latency.txt", {"wrk_requests_s": 19619.57, "wrk_p50_ms": 0.044, "wrk_mb_s": 2.92552704}),
        ("pgbench-scripts.txt", {"pgbench_tps": 3239.390994, "pgbench_latency_ms": 0.617, "pgbench_stddev_ms": None}),
        ("pgbench-rate.txt", {"pgbench_tps": 50.183521, "pgbench_late_percent": 0}),
        ("pgbench-connect.txt", {"pgbench_tps": 196.440498}),
        ("redis-benchmark-csv.txt", {"redis_p99_ms": {"SET": 0.103, "GET": 0.087}}),
        ("redis-benchmark-full.txt", {"redis_p95_ms": {"SET": 0.063, "GET": 0.071}}),
        ("iperf3-parallel.txt", {"iperf3_mbit_s": 100.663296, "iperf3_retransmits": 0}),
        ("iperf3-bidir.txt", {"iperf3_mbit_s": 101, "iperf3_reverse_mbit_s": 101}),
        ("iperf3-bidir.json", {"iperf3_reverse_mbit_s": 50.324250335201}),
        ("iperf3-reverse.txt", {"iperf3_mbit_s": 50.3, "iperf3_each_mbit_s": None}),
        ("iperf3-udp.txt", {"iperf3_jitter_ms": 0.011, "iperf3_lost_percent": 0, "iperf3_retransmits": None}),
        ("iperf3-udp.json", {"iperf3_mbit_s": 50.062144864705}),
        ("sysbench-oltp.txt", {"sysbench_events_s": 782.66, "sysbench_p99_ms": 2.07, "sysbench_p95_ms": None}),
        ("sysbench-memory.txt", {"sysbench_memory_mib_s": 4635.98, "sysbench_latency_ms": None}),
        ("sysbench-fileio.txt", {"sysbench_read_mib_s": 459.3, "sysbench_writes_s": 19761.35}),
        ("sysbench-checkpoints.txt", {"sysbench_each_events_s": {"#1": 37.94, "#2": 46.95}}),
        ("sysbench-ignored-errors.txt", {"sysbench_ignored_errors_s": 2.94}),
        ("mlperf-server-tokens.txt", {"mlperf_samples_s": 1956.53, "mlperf_ttft_p99_ms": 0.134236}),
        ("mlperf-single-stream.txt", {"mlperf_early_stopping_ms": 0.004708, "mlperf_p90_ms": 0.004519}),
        ("mlperf-training.txt", {"mlperf_train_s": 0.251, "mlperf_eval_accuracy": 0.76}),
    ],
)
def test_real_output_gives_its_figures(file, expected):
    found = metrics(parser_of(file), recorded(file))
    assert {name: found.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("wrk-status-500.txt", "Non-2xx or 3xx responses: 2017"),
        ("wrk-socket-errors.txt", "read 2628"),
        ("wrk-no-reply.txt", "answered no request"),
        ("wrk-interrupted.txt", "a test of 20s was interrupted"),
        ("pgbench-aborted.txt", "division by zero"),
        ("pgbench-failed.txt", "failed transactions: 60"),
        ("pgbench-skipped.txt", "skipped: 1805"),
        ("redis-benchmark-error.txt", "wrong number of arguments"),
        ("iperf3-interrupted.txt", "interrupt"),
        ("iperf3-interrupted.json", "interrupt"),
        ("iperf3-refused.json", "Connection refused"),
        ("sysbench-fatal.txt", "FATAL"),
        ("mlperf-invalid.txt", "performance constraints"),
    ],
)
def test_a_real_failure_fails_the_run_with_its_cause(file, cause):
    assert cause in failure(parser_of(file), recorded(file))


@pytest.mark.parametrize(
    ("file", "cut_at"),
    [
        ("wrk-latency.txt", "Requests/sec"),
        ("pgbench-rate.txt", "tps = "),
        ("redis-benchmark-full.txt", "Summary"),
        ("iperf3-parallel.txt", "- - -"),
        ("iperf3-udp.json", '"sum_sent"'),
        ("sysbench-cpu.txt", "General"),
        ("llama-bench-json.txt", "samples_ns"),
        ("llama-bench-md.txt", "2256"),
        ("mlperf-single-stream.txt", "Result is"),
        ("mlperf-training.txt", "run_stop"),
    ],
)
def test_an_earlier_test_does_not_stand_in_for_one_that_was_cut_short(file, cut_at):
    text = recorded(file)
    failure(parser_of(file), text + text[: text.index(cut_at)])


def test_every_figure_that_a_parser_finds_is_declared(tmp_path):
    for parser in program_outputs.PARSERS:
        for text in program_outputs.samples(parser):
            if parsed(parser, text).status == "passed":
                (tmp_path / "twice").write_text(text * 2)
                assert parsers.read(parser, [tmp_path / "twice"], "").keys() <= metrics_of(parser).keys()


@pytest.mark.parametrize(
    ("parser", "file", "name", "value"),
    [
        ("wrk", "wrk-1.txt", "wrk_latency_ms", 0.21837),
        ("pgbench", "pgbench-1.txt", "pgbench_tps", 13.062579),
        ("pgbench", "pgbench-2.txt", "pgbench_latency_ms", 23.78),
        ("redis-benchmark", "redis-2.csv", "redis_requests_s", {"SET": 46446.82, "GET": 46939.54}),
        ("iperf3", "iperf3-1.json", "iperf3_retransmits", 42),
        ("iperf3", "iperf3-2.json", "iperf3_mbit_s", 934.268),
        ("sysbench", "sysbench-1.txt", "sysbench_memory_mib_s", 3811.29),
        ("sysbench", "sysbench-2.txt", "sysbench_p95_ms", 68.05),
        ("vllm", "vllm-1.txt", "vllm_output_tokens_s", 200.76),
        ("vllm", "vllm-2.txt", "vllm_ttft_p99_ms", 86881.21),
        ("llama-bench", "llamabench-1.txt", "llama_tokens_s", {"pp512": 422.28, "tg128": 23.17}),
        ("mlperf", "loadgen-1.txt", "mlperf_samples_s", 0.000195653),
        ("mlperf", "loadgen-2.txt", "mlperf_p99_ms", 3.699536),
        ("mlperf", "mllog-1.txt", "mlperf_train_s", 1929.301),
        ("ior", "ior-1.txt", "ior_read_mib_s", 85.18),
        ("ior", "ior-2.txt", "ior_write_iops", 1669.74),
        ("mdtest", "mdtest-2.txt", "mdtest_ops_s", {"File creation": 52889.747, "Tree creation": 23.161}),
        ("hpcg", "hpcg-1.txt", "hpcg_gflops", 62.3),
        ("hpcg", "hpcg-2.txt", "hpcg_gflops", 1.94783),
    ],
)
def test_other_peoples_output_gives_its_figures(shared_data, parser, file, name, value):
    assert metrics(parser, (shared_data / "harness" / file).read_text())[name] == value


def test_other_peoples_failures_fail_the_run(shared_data):
    wrk2 = (shared_data / "harness/wrk-2.txt").read_text()
    assert "Non-2xx" in failure("wrk", wrk2)
    found = metrics("wrk", wrk2.replace("  Non-2xx or 3xx responses: 14\n", ""))
    assert (found["wrk_p99_ms"], found["wrk_p999_ms"]) == (223.23, 244.22)
    assert "aborted" in failure("mlperf", (shared_data / "harness/mllog-2.txt").read_text())


def test_wrk2_s_uncorrected_latencies_are_left_out():
    uncorrected = "  Latency Distribution (HdrHistogram - Uncorrected Latency (measured ...))\n 99.000%  1.00ms\n"
    text = recorded("wrk-latency.txt").replace("3.51ms\n", f"1.50m \n{uncorrected}")
    assert metrics("wrk", text)["wrk_p99_ms"] == 90_000


@pytest.mark.parametrize(
    "text",
    [
        '"SET","12.50"\n',
        "SET: 3.00\rSET: 12.50 requests per second\n",
        "====== SET ======\n100.00% <= 1 milliseconds\n12.50 requests per second\n",
    ],
)
def test_redis_before_version_6_2_gives_only_rates(text):
    assert metrics("redis-benchmark", text) == {"redis_requests_s": {"SET": 12.5}}


@pytest.mark.parametrize("damaged", ['"33,333.34"', '"n/a"', '"1","2"'])
def test_a_damaged_row_of_redis_is_not_misread(damaged):
    text = recorded("redis-benchmark-csv.txt").replace('"33333.34"', damaged)
    assert "seven numbers" in failure("redis-benchmark", text)


def test_a_redis_test_that_took_no_time_fails():
    assert "Raise -n" in failure("redis-benchmark", "GET: inf requests per second, p50=0.047 msec\n")


def test_iperf3_s_stream_of_events_gives_what_its_report_does():
    report = json.loads(recorded("iperf3-udp.json"))
    stream = "".join(json.dumps({"event": name, "data": report[name]}) + "\n" for name in ("start", "end"))
    assert metrics("iperf3", stream) == metrics("iperf3", recorded("iperf3-udp.json"))
    assert "busy" in failure("iperf3", stream + '{"event":"error","data":"busy"}\n')


def test_sysbench_1_1_s_file_test_is_read():
    text = (
        "Running the test with following options:\n read:  IOPS=64.00 1.00 MiB/s (1.05 MB/s)\n avg: 2.00\n sum: 9.00\n"
    )
    assert metrics("sysbench", text) == {"sysbench_read_mib_s": 1, "sysbench_reads_s": 64, "sysbench_latency_ms": 2}


@pytest.mark.parametrize("form", ["md", "csv", "json", "jsonl", "sql"])
def test_each_format_of_llama_bench_gives_the_same_rows(form):
    rows = metrics("llama-bench", recorded(f"llama-bench-{form}.txt"))["llama_tokens_s"]
    assert list(rows) == [f"{test} n_batch={size}" for size in (8, 16) for test in ("pp16", "tg4", "pp8+tg2")]
    assert all(12_000 < rate < 25_000 for rate in rows.values())


def test_vllm_s_three_benchmarks_and_its_saved_result_are_read():
    assert metrics("vllm", VLLM)["vllm_ttft_p99_ms"] == 45
    assert metrics("vllm", {"result.json": VLLM_SAVED}) == {"vllm_requests_s": 2.5, "vllm_ttft_p99_ms": 45.25}
    offline = "Throughput: 7.15 requests/s, 4656.00 total tokens/s, 1072.15 output tokens/s\n"
    expected = {"vllm_requests_s": 7.15, "vllm_total_tokens_s": 4656, "vllm_output_tokens_s": 1072.15}
    assert metrics("vllm", offline) == expected
    assert metrics("vllm", "Avg latency: 1.25 seconds\n") == {"vllm_batch_ms": 1250}


def test_vllm_s_failed_requests_fail_the_run_in_every_version():
    assert "2 of 12 requests failed" in failure("vllm", VLLM.replace("num_prompts=10", "num_prompts=12"))
    assert "Failed requests" in failure("vllm", VLLM.replace("Request thr", "Failed requests:   1\nRequest thr"))
    assert "3 of 13" in failure("vllm", {"result.json": VLLM_SAVED.replace("{", '{"failed": 3, ')})


def test_loadgen_s_summary_is_found_in_the_runs_folder():
    summary = recorded("mlperf-multi-stream.txt")
    assert metrics("mlperf", {"logs/run_1/mlperf_log_summary.txt": summary})["mlperf_p99_ms"] == 0.034023
    assert "1 ERROR" in failure("mlperf", {"mlperf_log_summary.txt": summary.replace("No errors", "1 ERROR")})


def test_a_training_that_two_ranks_log_counts_once():
    lines = recorded("mlperf-training.txt").splitlines()
    text = "".join(f"{rank}: {line}\n" for line in lines for rank in (0, 1))
    assert metrics("mlperf", text) == {"mlperf_train_s": 0.251, "mlperf_eval_accuracy": 0.76}


@pytest.mark.parametrize("files", [IOR, IOR_CSV, IOR_JSON, {"summary.json": IOR_JSON}])
def test_ior_gives_the_mean_and_the_best_of_its_iterations(files):
    assert metrics("ior", files) == {"ior_write_mib_s": 200, "ior_write_iops": 800, "ior_write_max_mib_s": 300}


def test_ior_may_write_and_read_in_two_starts():
    found = metrics("ior", IOR + IOR.replace("write  ", "read   ").replace("100.00", "200.00"))
    assert (found["ior_write_mib_s"], found["ior_read_mib_s"]) == (200, 250)


def test_mdtest_gives_the_mean_rate_of_each_phase_that_ran():
    assert metrics("mdtest", MDTEST) == {"mdtest_ops_s": {"File creation": 200}}
    two_sizes = metrics("mdtest", MDTEST + MDTEST.replace("2 tasks", "4 tasks"))
    assert list(two_sizes["mdtest_ops_s"]) == ["File creation 2 tasks", "File creation 4 tasks"]


def test_hpcg_s_report_is_found_in_the_runs_folder():
    files = {"HPCG-Benchmark_3.1_2027-01-01_10-00-00.txt": HPCG}
    assert metrics("hpcg", files) == {"hpcg_gflops": 2.25, "hpcg_gb_s": 15.5, "hpcg_time_s": 60.5}
    assert metrics("hpcg", "  HPCG result is VALID with a GFLOP/s rating of: 3.5\n") == {"hpcg_gflops": 3.5}


@pytest.mark.parametrize(
    ("parser", "text", "cause"),
    [
        ("ior", IOR + "WARNING: Incorrect data on read (6 errors found).\n", "Incorrect data"),
        ("mdtest", MDTEST + "WARNING: unable to stat file a.1\n", "unable to stat"),
        ("mdtest", MDTEST + "4 tasks, 400 files\n", "before its summary"),
        ("hpcg", HPCG + "Final Summary::HPCG result is=INVALID.\n", "INVALID"),
        ("hpcg", HPCG + "Machine Summary=\n", "before its rating"),
    ],
)
def test_an_invalid_result_fails_the_run(parser, text, cause):
    assert cause in failure(parser, text)
