"""The known parsers, on what the programs print with their various options."""

import importlib.util
import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.judged import parsed

from benchyard.analysis import parsers
from benchyard.analysis.reading import text_blocks
from benchyard.campaign.parsers import known

OUTPUTS = Path(__file__).parents[2] / "outputs"


def metrics(parser, files):
    """The values of a run that passes."""
    result = parsed(parser, files)
    assert result.status == "passed", result.message
    return result.metrics


def failure(parser, files):
    result = parsed(parser, files)
    assert result.status == "failed", result.metrics
    return result.message


def parser_of(path):
    """A sample is named PARSER-CASE, and a parser's own name may have hyphens."""
    return max((parser for parser in known() if path.name.startswith(f"{parser}-")), key=len)


def has_module(parser):
    """A parser that needs only regular expressions is a YAML file alone."""
    return bool(importlib.util.find_spec(f"{parsers.__name__}.{parser.replace('-', '_')}"))


def sample(name):
    return (OUTPUTS / name).read_text()


@pytest.mark.parametrize(
    ("file", "name", "value"),
    [
        ("osu-7-latency.txt", "osu_latency_us", {"1": 2.5, "2": 2.75}),
        ("fio-status-interval.json", "fio_read_iops", {"probe": 1000}),
        ("fio-stonewall.json", "fio_read_iops", {"probe #1": 1000, "probe #2": 1000}),
        ("fio-mixed.json", "fio_mixed_iops", {"probe": 1000}),
        ("fio-client.json", "fio_read_iops", {"probe": 1000}),
        ("fio-lat-percentiles.json", "fio_read_p99_ns", {"probe": 2500}),
        ("nccl-two-operations.txt", "nccl_busbw_gb_s", {"1048576 sum": 36.7, "1048576 prod": 3.67}),
        ("nccl-split-row.txt", "nccl_busbw_gb_s", {"1048576": 36.7, "2097152": 52.43}),
        ("flagperf-two-chips.txt", "flagperf_tflops", 100),
        ("flagperf-vendor.txt", "flagperf_gb_s", 24.5),
    ],
)
def test_each_sample_gives_its_value_and_only_metrics_that_are_declared(file, name, value):
    parser = parser_of(OUTPUTS / file)
    found = metrics(parser, sample(file))
    assert found[name] == value
    if has_module(parser):
        assert found == parsers.read(parser, [text_blocks.OutputFile(OUTPUTS / file)], file)
    assert metrics(parser, f"starting\n{sample(file)}done\n".replace("\n", "\r\n")) == found


NCCL_END = "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 44.5\n"


@pytest.mark.parametrize(
    ("parser", "text"),
    [
        ("osu", "# OSU MPI Latency Test v9\n# Size  Something (ms)\n1   2.50\n"),
        ("osu", "# OSU MPI Latency Test\n# Size  Latency (us)\n1   nan\n"),
        ("fio", '{"fio version": "3", "jobs": [{"jobname": "a", "error": 0, "read": {"io_bytes": 0, "iops": 0}}]}'),
        ("fio", "a: (groupid=0, jobs=1): err= 0\n  read: IOPS=12.3k\n"),
        ("nccl", NCCL_END),
        ("flagperf", "[FlagPerf Result]temperature=40 C\n"),
        ("flagperf", "[FlagPerf Result] main_memory-bandwidth=0 GB/s\n"),
        ("npb", " Verification = SUCCESSFUL\n"),
        ("stream", "Copy:  inf  0.0\nSolution Validates\n"),
        ("hpl", "||Ax-b||_oo = 0.1 ... PASSED\n"),
    ],
)
def test_a_parser_that_finds_no_value_fails_the_run(parser, text):
    assert failure(parser, text).startswith(f"no value from the parser {parser}: the output has no measured value. ")


def test_every_known_parser_fails_a_run_that_printed_nothing():
    assert [parser for parser in known() if parsed(parser, "").status != "failed"] == []


def fio_job(name="a", group=0, options=None, **read):
    figures = {"io_bytes": 4096, "bw": 4, "iops": 1.0, "total_ios": 1, "lat_ns": {"mean": 10.0}} | read
    return {"jobname": name, "groupid": group, "error": 0, "job options": options or {}, "read": figures}


def fio_report(*jobs, key="jobs", **fields):
    return json.dumps({"fio version": "fio-3.33", **fields, key: jobs}, indent=2) + "\n"


def test_fio_adds_copies_of_a_job_and_weighs_their_latencies():
    fast = fio_job(iops=300.0, total_ios=300, lat_ns={"mean": 10.0}, options={"filename": "a"})
    slow = fio_job(iops=100.0, total_ios=100, lat_ns={"mean": 50.0}, options={"filename": "b"})
    expected = {"fio_read_kib_s": {"a": 8}, "fio_read_iops": {"a": 400}, "fio_read_latency_ns": {"a": 20}}
    assert metrics("fio", fio_report(fast, slow)) == expected
    assert metrics("fio", {"stdout": fio_report(fast), "stdout.1": fio_report(slow)}) == expected


def test_fio_keeps_jobs_of_one_name_apart_where_their_work_differs():
    text = fio_report(fio_job(options={"bs": "4k"}), fio_job(options={"bs": "1M"}, iops=2.0), fio_job("b"))
    assert metrics("fio", text)["fio_read_iops"] == {"a #1": 1, "a #2": 2, "b": 1}


@pytest.mark.parametrize(
    ("later_ms", "runtime_ms", "elapsed_s", "rows"),
    [
        (1000, 2000, 3, {"a": 2}),
        (10_000, 3000, 12, {"a": 2}),  # the job ended early, while fio waited for another
        (1400, 1000, 2, {"a #1": 1, "a #2": 2}),
    ],
)
def test_fio_s_interim_reports_are_told_from_a_second_start(later_ms, runtime_ms, elapsed_s, rows):
    first = fio_report(fio_job(runtime=1000) | {"elapsed": 2}, timestamp_ms=5000)
    second = fio_report(fio_job(runtime=runtime_ms, iops=2.0) | {"elapsed": elapsed_s}, timestamp_ms=5000 + later_ms)
    assert metrics("fio", first + second)["fio_read_iops"] == rows


def test_fio_s_clients_are_added_once():
    def entry(host, iops, name="a"):
        return fio_job(name, iops=iops) | {"hostname": host}

    total = entry("y", 30.0, "All clients")
    final = fio_report(entry("x", 10.0), entry("y", 20.0), total, key="client_stats")
    interim = fio_report(
        entry("x", 9.0), entry("y", 21.0), total, entry("x", 10.0), entry("y", 20.0), key="client_stats"
    )
    assert metrics("fio", final)["fio_read_iops"] == metrics("fio", interim)["fio_read_iops"] == {"a": 30}


def test_a_broken_fio_report_is_not_replaced_by_an_earlier_one():
    assert "is cut short" in failure("fio", sample("fio-status-interval.json")[:-200])
    assert "form of fio's report" in failure("fio", '{"fio version": "3", "jobs": [{"jobname": "a", "read": 5}]}')


RATES = {"kib_s", "iops"}
ALL = {*RATES, "latency_ns", "p99_ns"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("fio"), reason="fio is not installed")
@pytest.mark.parametrize(
    ("starts", "direction", "names", "rows"),
    [
        (["--status-interval=200ms"], "read", ALL, {"a": 200}),
        (["--numjobs=2 --output-format=normal,json+"], "read", ALL, {"a": 400}),
        (["--numjobs=2 --group_reporting --lat_percentiles=1 --clat_percentiles=0"], "read", ALL, {"a": 400}),
        (["--name=a --stonewall"], "read", ALL, {"a #1": 200, "a #2": 200}),
        (["--eta=always", "--eta=always"], "read", ALL, {"a #1": 200, "a #2": 200}),
        (["--gtod_reduce=1 --rw=write"], "write", RATES, {"a": 200}),
        (["--disable_lat=1 --rw=trim"], "trim", {*RATES, "p99_ns"}, {"a": 200}),
        (["--unified_rw_reporting=1 --percentile_list=50"], "mixed", {*RATES, "latency_ns"}, {"a": 200}),
    ],
)
def test_the_real_fio_is_read_at_the_rate_that_it_was_held_to(starts, direction, names, rows):
    common = "fio --output-format=json --ioengine=null --size=100M --rate_iops=200 --runtime=1 --name=a"
    text = "".join(subprocess.check_output(f"{common} {options}".split(), text=True) for options in starts)
    found = metrics("fio", text)
    assert found.keys() == {f"fio_{direction}_{name}" for name in names}
    assert found[f"fio_{direction}_iops"] == pytest.approx(rows, rel=0.25)


NCCL_HEADER = "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n"
NCCL_PIECES = ["  1024  256  float  sum  -1", "  50.0  2.5  3.5  0", "  60.0  1.5  4.5  0"]
NCCL_ROW = "".join(NCCL_PIECES) + "\n"


def test_nccl_s_columns_for_each_iteration_are_passed_over():
    header = NCCL_HEADER.replace("#wrong", "#wrong i_min i_max i_p99 i_cv%").replace("\n", " timestamp\n")
    row = NCCL_ROW.replace("  0", "  0  7 8 9 1.5").replace("\n", "  2027-01-05 10:00:00\n")
    expected = metrics("nccl", NCCL_HEADER + NCCL_ROW + NCCL_END)
    assert expected["nccl_in_place_busbw_gb_s"] == {"1024": 4.5}
    assert metrics("nccl", header + row + NCCL_END) == metrics("nccl", row + NCCL_END) == expected


@pytest.mark.parametrize("after", [0, 1, 2])
@pytest.mark.parametrize(
    "log",
    [
        "node-a:10:10 [0] NCCL INFO Channel 00 : 0 1\nnode-b:7:9 [1] NCCL INFO 2 coll channels\n",
        "3f2a9c:10:10 [0] NCCL INFO Connected all rings\n",
        "\n[2027-01-05 10:00:00] node-a:10:10 [0] init.cc:12 NCCL WARN slow link\n",
        "NCCL version 2.27.3+cuda12.9\n",
    ],
)
def test_nccl_s_log_may_fall_anywhere_in_a_row(after, log):
    start = "3f2a9c:10:10 [0] NCCL INFO Bootstrap\n" + NCCL_HEADER + NCCL_ROW.replace("1024", "512")
    split = "".join(NCCL_PIECES[: after + 1]) + log + "".join(NCCL_PIECES[after + 1 :]) + "\n"
    assert metrics("nccl", start + split + NCCL_END) == metrics("nccl", start + NCCL_ROW + NCCL_END)


def test_an_nccl_row_that_lacks_values_fails_the_run():
    assert "row for 1024 bytes" in failure("nccl", NCCL_HEADER + NCCL_PIECES[0] + "\n" + NCCL_ROW + NCCL_END)


def test_nccl_keeps_types_roots_and_tests_apart_and_averages_cycles():
    def busbw(text):
        return metrics("nccl", text)["nccl_busbw_gb_s"]

    other = NCCL_ROW.replace("3.5", "5.5")
    start = NCCL_HEADER + NCCL_ROW
    assert busbw(start + other + NCCL_END) == {"1024": 4.5}
    assert busbw(start + other.replace("float", "half") + NCCL_END) == {"1024 float": 3.5, "1024 half": 5.5}
    roots = start.replace("-1", "0") + other.replace("-1", "1") + NCCL_END
    assert busbw(roots) == {"1024 root 0": 3.5, "1024 root 1": 5.5}
    assert busbw(start + NCCL_END + NCCL_HEADER + other + NCCL_END) == {"1024 #1": 3.5, "1024 #2": 5.5}
    named = "".join(f"# Collective test starting: {test}\n{start}{NCCL_END}" for test in ("gather", "reduce"))
    assert metrics("nccl", named)["nccl_each_avg_busbw_gb_s"] == {"gather": 44.5, "reduce": 44.5}


def test_nccl_s_cpu_time_and_in_place_results_keep_their_own_names():
    found = metrics("nccl", NCCL_HEADER.replace(" time", " cputime") + NCCL_ROW + NCCL_END)
    assert found["nccl_cpu_time_us"] == {"1024": 50} and "nccl_time_us" not in found
    text = "#   in-place\n#  size count type redop root time algbw busbw #wrong\n" + "".join(NCCL_PIECES[:2]) + "\n"
    found = metrics("nccl", text + NCCL_END)
    assert found["nccl_in_place_time_us"] == {"1024": 50} and "nccl_time_us" not in found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "# Size  Latency (us)\n# Datatype: MPI_CHAR.\n4  1.50\n# Datatype: MPI_INT.\n4  2.50\n",
            {"osu_latency_us": {"4 MPI_CHAR": 1.5, "4 MPI_INT": 2.5}},
        ),
        (
            "# Datatype: MPI_CHAR.\n# Size  Bandwidth (MB/s)  Validation P50 Tail BW(MB/s)\n4  1,50  Pass  9.00\n",
            {"osu_bandwidth_mb_s": {"4": 1.5}},
        ),
        (
            "# Size  Latency (us)\n4  1.50\n# OSU MPI Allreduce Latency Test v7.5\n# Size  Avg Latency(us)\n4  9.50\n",
            {"osu_latency_us": {"4 MPI Latency": 1.5, "4 MPI Allreduce Latency": 9.5}},
        ),
        ("# Overall(us)  Compute(us)\n   4.50  2.00\n", {"osu_barrier_overall_us": 4.5}),
        ("# Avg Latency(us)\n# Datatype: MPI_CHAR.\n   4.50\n", {"osu_barrier_us": 4.5}),
        (
            "# Uni-directional Bandwidth (MB/sec)\n#   1   2\n4  1.50  2.50\n# Message Rate Profile\n#   1\n4  7.00\n",
            {"osu_bandwidth_mb_s": {"4 window 1": 1.5, "4 window 2": 2.5}, "osu_messages_per_s": {"4": 7}},
        ),
        ("# Size  Latency (us)\n4  1.50\n# other\n8  2.50\n", {"osu_latency_us": {"4": 1.5}}),
    ],
)
def test_osu_s_tables_are_read_by_their_headers(text, expected):
    assert metrics("osu", "# OSU MPI Latency Test v7.5\n" + text) == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            ["computation-FP16=100TFLOPS", "computation-FP32=20TFLOPS"],
            {"flagperf_each_tflops": {"computation-FP16": 100, "computation-FP32": 20}},
        ),
        (["h2d-bandwidth=10GiB/s", "h2d-bandwidth=10.74GB/s"], {"flagperf_gb_s": 10.74}),
        (["h2d-bandwidth=10GiB/s"], {"flagperf_gb_s": 10 * 2**30 / 1e9}),
        (["mpi-algbw=10GB/s", "mpi-bandwidth=17,5 GB/s"], {"flagperf_algbw_gb_s": 10, "flagperf_gb_s": 17.5}),
        ([" main_memory-capacity=1024 MiB"], {"flagperf_capacity_gb": 2**30 / 1e9}),
        ([" c2c global latency=900 ns", " p2p-bandwidth= GB/s"], {"flagperf_latency_ns": 900}),
        ([" memory-bandwidth[0]=10 GB/s[FlagPerf Result] memory-bandwidth[1]=20 GB/s"], {"flagperf_gb_s": 15}),
        (
            ["cputime=5 us, throughput=None op/s, equals to 0.0 TFLOPS", "kerneltime=0.0 us, throughput=0 op/s"],
            {"flagperf_cpu_time_us": 5},
        ),
        (
            ["Operation mm in torch at FP16:", "cputime=5 us", "Operation add in torch at FP16:", "cputime=1 us"],
            {"flagperf_each_cpu_time_us": {"mm torch FP16": 5, "add torch FP16": 1}},
        ),
    ],
)
def test_flagperf_averages_only_ranks(lines, expected):
    assert metrics("flagperf", "".join(f"[FlagPerf Result]{line}\n" for line in lines)) == expected


def test_flagperf_does_not_guess_what_a_comma_is():
    assert "two ways" in failure("flagperf", "[FlagPerf Result] memory-bandwidth=1,539 GB/s\n")


HPL = (
    "WR11C2R4  1000  192  2  2  1.50  4.0e+00\nWR11C2R4  2000  192  2  2  3.00  3.0e+00\n||Ax-b||_oo = 0.1 ... PASSED\n"
)


def test_several_tests_in_one_run_are_all_kept():
    found = metrics("hpl", HPL)
    assert (found["hpl_gflops"], found["hpl_each_gflops"]) == (3, {"N=1000": 4, "N=2000": 3})
    npb = " {} Benchmark Completed\n Class = S\n Time in seconds = {}\n Mop/s total = 5\n Verification = SUCCESSFUL\n"
    assert metrics("npb", npb.format("CG", 1) + npb.format("EP", 2))["npb_each_time_s"] == {"CG": 1, "EP": 2}
    stream = {"stdout": "Triad:  10.0\nSolution Validates\n", "stdout.1": "Triad:  20.0\n"}
    assert metrics("stream", stream)["stream_each_triad_mb_s"] == {"#1": 10, "#2": 20}


def test_a_rate_that_was_not_measured_is_absent():
    assert metrics("npb", " Time in seconds = 0.00\n Mop/s total = 0.00\n Verification = SUCCESSFUL\n") == {
        "npb_time_s": 0
    }
    summary = "Success=1\nHPL_Tflops=0\nMPIFFT_Gflops=-1\nPTRANS_GBs=0.5\n"
    assert metrics("hpcc", {"hpccoutf.txt": summary}) == {"hpcc_success": 1, "hpcc_ptrans_gb_s": 0.5}


def test_each_report_of_hpcc_must_succeed():
    report = "This is the DARPA/DOE HPC Challenge Benchmark\n" + HPL
    good = report + "Success=1\nPTRANS_GBs=0.5\n"
    assert metrics("hpcc", {"hpccoutf.txt": good})["hpl_gflops"] == 4
    assert "failed its check" in failure("hpcc", {"hpccoutf.txt": good + good.replace("=1", "=0")})
    assert "before its summary" in failure("hpcc", {"hpccoutf.txt": good + report})


def test_stream_s_unit_is_taken_from_its_header():
    text = "Function      Rate (GB/s)   Avg time\nTriad:  5.5  0.5\nSolution Validates\n"
    assert metrics("stream", text) == {"stream_triad_mb_s": 5500}


def test_damaged_output_gives_a_verdict_that_can_be_stored(pytestconfig):
    chance = random.Random(1)
    texts = [(parser_of(path), path.read_text()) for path in sorted(OUTPUTS.iterdir())]
    texts += [("hpl", HPL), ("stream", "Triad:  10.0\nSolution Validates\n")]
    odd = ["", "nan", "1e999", "9" * 500, "-1", "1,234", "null", "[]", "{}", '"x"', "\n", "#", "\u0663", "true", "0"]
    statuses = set()
    for _ in range(150 * pytestconfig.getoption("fuzz")):
        parser, text = chance.choice(texts)
        pieces = re.split(r"([\d.]+|\s+)", text)
        for _ in range(chance.randint(1, 3)):
            pieces[chance.randrange(len(pieces))] = chance.choice(odd)
        result = parsed(parser, "".join(pieces))
        json.dumps(result.metrics, allow_nan=False)
        statuses.add(result.status)
    assert statuses == {"passed", "failed"}
