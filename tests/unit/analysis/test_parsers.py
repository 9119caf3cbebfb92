"""`parsers`, and metrics that are tables."""

import csv
import io
import json
import shutil
import tempfile
from pathlib import Path

import pytest
from support.bench import CHECKOUT

import benchyard
from benchyard.analysis import judge
from benchyard.api.source import CampaignSource
from benchyard.model.records import Ended


@pytest.fixture
def read(bench):
    """The verdict of a campaign's rules on an output."""

    def apply(rules, text, file="stdout"):
        run_settings = CampaignSource.from_file(bench.write(f"run: x\n{rules}")).planner().build().run_settings[0]
        folder = Path(tempfile.mkdtemp(dir=bench.folder))
        (folder / file).write_text(text)
        return judge.judge_attempt(Ended("id", 1, "passed", dir=folder.name), run_settings, "v", {}, bench.folder)

    return apply


@pytest.fixture
def sample(shared_data):
    return lambda name: (shared_data / "outputs" / name).read_text()


PARSER_AND_METRIC = {
    "time": ("npb", "npb_time_s"),
    "mops_total": ("npb", "npb_mops"),
    "hpl_n": ("hpl", "hpl_n"),
    "hpl_time": ("hpl", "hpl_time_s"),
    "hpl_rate": ("hpl", "hpl_gflops"),
    "HPL_Tflops": ("hpcc", "hpcc_hpl_tflops"),
    "StarSTREAM_Triad": ("hpcc", "hpcc_star_triad_gb_s"),
    "SingleSTREAM_Triad": ("hpcc", "hpcc_single_triad_gb_s"),
    **{name: ("stream", f"stream_{name}_mb_s") for name in ("copy", "scale", "add", "triad")},
    "avg_bus_bandwidth": ("nccl", "nccl_avg_busbw_gb_s"),
    "sequential_write.write.bw": ("fio", "fio_write_kib_s", "sequential_write"),
    "sequential_read.read.bw": ("fio", "fio_read_kib_s", "sequential_read"),
}


def test_every_expected_value_is_read_with_its_unit(read, sample):
    rows = list(csv.DictReader(io.StringIO(sample("expected_metrics.csv"))))
    assert len(rows) > 30
    for row in rows:
        parser, *path = PARSER_AND_METRIC["time" if row["metric"] == "verification" else row["metric"]]
        result = read(f"parsers: {parser}", sample(row["file"]), "hpccoutf.txt" if parser == "hpcc" else "stdout")
        assert result.status == "passed", (row, result.message)
        if row["metric"] != "verification":
            value = result.metrics[path[0]]
            assert (value[path[1]] if path[1:] else value) == float(row["value"]), row
            rules = CampaignSource.from_file("c.yaml").planner().build().run_settings[0].rules
            unit = next(metric.unit or "" for metric in rules.metrics if metric.name == path[0])
            assert unit.lower() == row["unit"].lower().replace("flop/s", "flops")


@pytest.mark.parametrize("test", ["latency", "bw", "mbw_mr", "allreduce", "barrier"])
def test_osu_gives_every_value_of_a_table_and_no_other(read, sample, test):
    names = {"latency": "latency_us", "min_latency": "min_latency_us", "max_latency": "max_latency_us"}
    names |= {"bandwidth": "bandwidth_mb_s", "messages_per_second": "messages_per_s", "iterations": "iterations"}
    barrier = {"latency": "us", "min_latency": "min_us", "max_latency": "max_us", "iterations": "iterations"}
    expected = {}
    for row in json.loads(sample(f"osu/{test}.json")):
        size = row.pop("size", None)
        for name, value in row.items():
            if size is None:
                expected[f"osu_barrier_{barrier[name]}"] = value
            else:
                expected.setdefault(f"osu_{names[name]}", {})[str(size)] = value
    result = read("parsers: osu", sample(f"osu/{test}.txt"))
    assert (result.status, result.metrics) == ("passed", expected)


def test_the_tables_of_several_osu_tests_in_one_run_stay_apart(read, sample):
    metrics = read("parsers: osu", sample("osu/latency.txt") + sample("osu/bw.txt")).metrics
    assert metrics == {"osu_latency_us": {"4": 25.21, "8": 25.03}, "osu_bandwidth_mb_s": {"4": 0.6, "8": 1.19}}


@pytest.mark.parametrize(
    "row",
    [
        "  1024  256  float  sum  -1  31  0.2  0.3  0  41.5  0.5  0.6  0",
        "  1024  256  float  sum  31  0.2  0.3  2e-07  41.5  0.5  0.6  2e-07",
        "  1024  256  int8  31  0.2  0.3  N/A  41.5  0.5  0.6  N/A",
        "  1024  256  float  none  0  31  0.2  0.3  0  41.5  0.5  0.6  0  2026-01-05 10:00:00",
    ],
)
def test_nccl_rows_are_read_whichever_columns_a_version_prints(read, row):
    metrics = read("parsers: nccl", f"{row}\n# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 0.45\n").metrics
    assert list(metrics.values()) == [0.45, *({"1024": value} for value in (31, 0.2, 0.3, 41.5, 0.6))]


OPERATOR = """
[FlagPerf Result]Operation mm in nativetorch at FP16:
[FlagPerf Result]FLOPS utilization: cputime=81.5%, kerneltime=83.25%
[FlagPerf Result]cputime=4321.5 us, throughput=231.4 op/s, equals to 254.3 TFLOPS
[FlagPerf Result]kerneltime=4230.1 us, throughput=236.4 op/s, equals to 259.7 TFLOPS
[FlagPerf Result]Correctness with CPU golden Reference: True
[FlagPerf Result]First time latency: no warmup=1.2e+05 us, warmup=4400.0 us
"""


def test_flagperf_reads_the_lines_of_operator_and_base_benchmarks(read):
    values = [4321.5, 231.4, 254.3, 81.5, 4230.1, 236.4, 259.7, 83.25, 120000, 4400]
    assert list(read("parsers: flagperf", OPERATOR).metrics.values()) == values
    assert read("parsers: flagperf", OPERATOR.replace("True", "False")).cause == "pattern"
    lines = ["0's computation-FP32=19.0TFLOPS", "1's computation-FP32=20.0TFLOPS", "0's d2h-bandwidth=25GB/s"]
    text = "".join(f"[FlagPerf Result]Rank {line}\n" for line in [*lines, "0's d2h-bandwidth=23.3GiB/s"])
    assert read("parsers: flagperf", text).metrics == {"flagperf_tflops": 19.5, "flagperf_gb_s": 25}


@pytest.mark.parametrize(
    ("parser", "file", "good", "bad"),
    [
        ("npb", "npb/is.S.txt", "  SUCCESSFUL", "UNSUCCESSFUL"),
        ("hpl", "hpcc_hpl_stream.txt", "... PASSED", "... FAILED"),
        ("hpcc", "hpcc_hpl_stream.txt", "Success=1", "Success=0"),
        ("stream", "stream_5.10.txt", "Solution Validates", "Failed Validation on array a[]"),
        ("nccl", "nccl.txt", "0 OK", "12 FAILED"),
        ("fio", "fio_result.json", '"error" : 0', '"error" : 5'),
        ("osu", "osu/latency.txt", "25.03", "25.03   Fail"),
    ],
)
def test_a_run_fails_with_the_programs_own_verification_or_when_cut_short(read, sample, parser, file, good, bad):
    name = "hpccoutf.txt" if parser == "hpcc" else "stdout"
    assert read(f"parsers: {parser}", sample(file).replace(good, bad, 1), name).status == "failed"
    assert read(f"parsers: {parser}", sample(file)[:60], name).status == "failed"


NPB = " Time in seconds = 4.2E8\n Mop/s total = 50\n Verification = SUCCESSFUL\n"


def test_own_metrics_win_patterns_add_up_and_expressions_see_a_parsers_metrics(read, bench):
    bench.write("metrics: {mine: 'total = (\\d+)'}\nfail_patterns: oops", "mine.yaml")
    rules = "parsers: [NPB, mine.yaml]\npass_patterns: done\n"
    rules += "metrics: {npb_mops: 'own (\\d+)', x: {expr: npb_time_s / mine}}"
    assert read(rules, NPB + "own 7 done").metrics == {"npb_time_s": 4.2e8, "npb_mops": 7, "mine": 50, "x": 8.4e6}
    for text in (NPB + "own 7", NPB + "own 7 done oops", NPB.replace("Verif", "") + "own 7 done"):
        assert read(rules, text).cause == "pattern"
    included = f"include: {CHECKOUT}/src/benchyard/campaign/parsers/npb.yaml"
    assert read(included, NPB).metrics == read("parsers: npb", NPB).metrics == {"npb_time_s": 4.2e8, "npb_mops": 50}


ROWS = "metrics:\n  t: {regex: '^(?P<size>\\w+) (\\S+)', by: size%s}\n"


@pytest.mark.parametrize(
    ("take", "value"), [("first", 1), ("last", 2), ("sum", 9), ("mean", 3), ("min", 1), ("max", 6), ("all", [1, 6, 2])]
)
def test_take_applies_to_each_row(read, take, value):
    assert read(ROWS % f", take: {take}", "a 1\nb 0\na 6\na 2\n").metrics["t"]["a"] == value


def test_a_row_keeps_its_whole_number_and_one_that_is_not_finite_is_null(read):
    result = read("metrics: {t: {regex: '(?P<size>^\\d+): ([\\d.]+|nan|inf)', by: size}}", "1: 4.2E8\n2: nan\n3: inf")
    assert result.metrics == {"t": {"1": 4.2e8, "2": None, "3": None}} and result.message.endswith("statistics: t")


def test_expressions_work_row_by_row_or_on_a_whole_table(read):
    rules = ROWS % "" + "  rate: {expr: size / t * peak, by: size}\n  peak: {expr: max(t)}\n  one: {expr: 'rate[8]'}"
    metrics = read(rules, "8 2\n16 1\n").metrics
    assert metrics == {"t": {"8": 2, "16": 1}, "rate": {"8": 8, "16": 32}, "peak": 2, "one": 8}
    for expr, message in [
        ("t", "whole table"),
        ("t * 2", "whole table"),
        ("[t]", "whole"),
        ("t[3]", "row with size=3"),
    ]:
        assert message in read(ROWS % "" + f"  x: {{expr: '{expr}'}}", "8 2\n").message


@pytest.mark.parametrize(
    ("launch", "rows"),
    [("per-node", {"a": 1, "b": 2, "c": 4}), ("per-rank", {"a": 3, "b": 4})],
)
def test_a_table_by_host_has_what_each_host_s_own_processes_printed(bench, launch, rows):
    rules = "{t: {regex: '\\d', by: host, take: sum}, j: {json: v, by: host, take: sum}, k: {expr: t + j, by: host}}"
    path = bench.write(f"run: x\nresources: {{nodes: 3, ranks: 5}}\nlaunch: {launch}\nmetrics: {rules}")
    run_settings = CampaignSource.from_file(path).planner().build().run_settings[0]
    for log, value in {"stdout": 1, "stderr.1": 2, "stdout.2": 4}.items():
        bench.write(f'{{"v": {value}}}', f"out/{log}")
    ended = Ended("id", 1, "passed", dir="out", hosts=("a", "b", "c"))
    found = judge.judge_attempt(ended, run_settings, "v", {}, bench.folder).metrics
    assert found == {"t": rows, "j": rows, "k": {host: 2 * value for host, value in rows.items()}}


def test_a_table_has_limits_and_its_keys_are_text_that_can_be_stored(read):
    assert "10,000 rows" in read(ROWS % "", "".join(f"{n} 1\n" for n in range(10_001))).message
    assert "longer than 200" in read(ROWS % "", "k" * 300 + " 1").message
    rules = "metrics: {t: {json: '[].{k: n, value: v}', by: k}}"
    assert read(rules, r'[{"n": "\ud800\u0000", "v": 1}, {"n": 2, "v": 3}, {"n": 4}]').metrics["t"] == {"?�": 1, "2": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parsers: [nbp]", r'c.yaml:2:10: unknown parser "nbp". Did you mean "npb"'),
        ("parsers: gone.yaml", "c.yaml:2:10: cannot read"),
        ("parsers: c.yaml", 'unknown key "run"'),
        ("parsers: osu\nparams: {message_bytes: 8}", "c.yaml:2:10: .* name of a parameter"),
        ("parsers: hpl\nparams: {hpl_n: 8}", 'c.yaml:2:10: "hpl_n" is the name of a parameter'),
        ("parsers: npb\nmetrics: 5", "must be a mapping"),
        ("metrics: {t: {regex: '(.) (.)', by: size}}", "needs a group named size"),
        ("metrics: {t: {regex: '(?P<size>.)', by: size}}", "another for the number"),
        ("metrics: {t: {regex: '(?P<t>.)(.)', by: t}}", "Rename one"),
        ("metrics: {t: {json: a.b, by: size}}", "gives no rows"),
        ("metrics: {t: {json: a.b, within: x}}", "only with `regex`"),
        ("metrics: {t: {expr: wall_s, by: size}}", "reads no table"),
        ("metrics: {t: {regex: ., by: host, file: f}}", "cannot tell hosts apart, since a file"),
        ("metrics: {t: {json: a, by: host}}\nlaunch: mpi\nresources: {nodes: 2}", "since mpirun prints"),
        (ROWS % "" + "  x: {expr: size}", 'unknown name "size"'),
    ],
)
def test_a_wrong_parser_or_table_is_refused_before_anything_runs(bench, text, message):
    with pytest.raises(benchyard.InputError, match=message):
        bench.run(f"run: x\n{text}")


def test_a_parser_added_later_reads_stored_output_and_tables_reach_summaries_and_flat_exports(bench):
    text = """
        params: {n: [1, 2]}
        run: echo ran >> log; printf '# OSU MPI Latency Test\\n# Size  Latency (us)\\n0  1.50\\n${{ n }}  2.50\\n'
    """
    bench.run(text)
    bench.run(text + "    overrides: [{when: n > 0, parsers: osu}]")
    assert len(bench.lines()) == 2
    results = benchyard.open_results("results/c")
    assert [(row["params"], row["mean"]) for row in results.summary("osu_latency_us")][2:] == [
        ({"n": 2, "message_bytes": 0}, 1.5),
        ({"n": 2, "message_bytes": 2}, 2.5),
    ]
    second = list(csv.DictReader(io.StringIO(results.export("csv").decode())))[1]
    assert {name: cell for name, cell in second.items() if name.startswith("osu")} == {
        "osu_latency_us[0]": "1.5",
        "osu_latency_us[1]": "",
        "osu_latency_us[2]": "2.5",
    }
    assert b'name="osu_latency_us[2]" value="2.5"' in results.export("junit")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("hpcc"), reason="hpcc is not installed")
def test_the_real_hpcc_is_read_by_the_example(bench):
    shutil.copytree(CHECKOUT / "examples/hpcc", bench.folder, dirs_exist_ok=True)
    alone = "include: hpcc.yaml\nvars: {columns: 1}\nresources: {nodes: 1}\nlaunch: once\nparams: {size: 200}"
    (row,) = bench.run(alone, repeat=1)
    assert row["status"] == "passed", row["message"]
    assert row["metrics"]["hpl_gflops"] == pytest.approx(1000 * row["metrics"]["hpcc_hpl_tflops"], rel=0.01)
    assert row["metrics"]["hpcc_star_triad_gb_s"] > 0 and "hpcc_ring_gb_s" not in row["metrics"]
