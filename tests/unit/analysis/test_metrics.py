"""From a run's output to its status and metrics."""

import json
import tracemalloc

import pytest

from benchyard.analysis.judge import judge_attempt
from benchyard.analysis.reading import text_blocks
from benchyard.model.plan import Metric, Rules, RunSettings
from benchyard.model.records import Ended

BLOCK = 1 << 20


@pytest.fixture
def judge(tmp_path):
    """The verdict on an attempt that left these files."""

    def apply(files, *metrics, fault=None, params=None, **patterns):
        (tmp_path / "run").mkdir(exist_ok=True)
        for name, content in (files if isinstance(files, dict) else {"stdout": files}).items():
            (tmp_path / "run" / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        attempt = Ended("id", 1, "passed", dir="run", metrics={"wall_s": 2.0}, fault=fault, detail=fault)
        return judge_attempt(
            attempt, RunSettings(rules=Rules(metrics=metrics, **patterns)), "v", params or {}, tmp_path
        )

    return apply


@pytest.mark.parametrize(
    ("regex", "text", "value"),
    [
        (r"x=(\S+)", "x=4.2E8", 4.2e8),
        (r"x=([\d.]+)", "x=4.2E8", 4.2e8),
        (r"x=(\d+)", "x=1.5e-3 s", 0.0015),
        (r"(\d+)", "took 12.5 s", 12.5),
        (r"(\d+) ops", "4.2E8 ops", 4.2e8),
        (r"(\d+)", "delta -7", -7),
        (r"(\d+)", "node-7", 7),
        (r"x=(\S+)", "x=1.0D+03", 1000.0),
        (r"x=(\S+)", "x=0x1F", 31),
        (r"x=(\S+)", "x=12, y=3", 12),
        (r"([\d,]+) cycles", "1,234,567 cycles", 1234567),
        (r"took ([\d.]+)", "It took 1.5.", 1.5),
        (r"x=(\d+)", "x=9007199254740993", 9007199254740993),
        (r"(a|b)=(?P<value>\d+)", "b=3", 3),
        (r"a=(\d+)|b=(\d+)", "b=3", 3),
        (r"\d+", "only 42", 42),
        (r"^total\n\s+(\d+)", "total\n   8\n", 8),
        (r"^x=(\d+)$", "x=1\r\n", 1),
        (r"^(\d+)%", "10%\r50%\r100%", 100),
        (r"x=(\d+)", "x=\x1b[32m5\x1b[0m", 5),
        (r"x=(\d+)", b"\xff\xfe\x00 x=6 \x80", 6),
    ],
)
def test_a_regex_takes_the_whole_number(judge, regex, text, value):
    found = judge(text, Metric("m", regex)).metrics["m"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("source", [{"regex": r'"x": (\d+)'}, {"json": "x"}])
@pytest.mark.parametrize(
    ("take", "value"), {"last": 2, "first": 3, "all": [3, 1, 6, 2], "sum": 12, "mean": 3, "min": 1, "max": 6}.items()
)
def test_take_combines_the_values_of_stdout_then_stderr(judge, source, take, value):
    files = {"stderr": '{"x": 2}', "stdout": '{"x": 3}\n{"x": 1}\n{"x": 6}\n'}
    assert judge(files, Metric("m", take=take, **source)).metrics["m"] == value


def test_output_is_read_process_by_process_in_rank_order(judge):
    names = ["stdout", "stderr", "stdout.1", "stderr.1", "stderr.2", "stdout.10"]
    files = {name: f"{at}\n" for at, name in enumerate([*names, "setup.log", "setup.log.1", "stdout.old"])}
    assert judge(files, Metric("m", r"\d+", take="all")).metrics["m"] == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("path", "text", "values"),
    [
        ("a.b", 'starting\n[2027-01-01] {odd\n{\n  "a": {"b": 1.5}\n}\ndone\n', [1.5]),
        ("jobs[*].iops", '{"jobs": [{"iops": 1}, {"iops": 2}]}', [1, 2]),
        ("[?name=='b'].t", '[{"name": "a", "t": 1}, {"name": "b", "t": 2}]', [2]),
        ("t", '{"t": "4.2E8"}\n{"other": 1}\n{"t": null}\n', [4.2e8]),
        ("sum(t)", '{"t": "text"}\n{"t": [1, 2]}\n', [3]),
        ("t", json.dumps({"pad": "x" * 100_000, "list": list(range(9000)), "t": 7}, indent=1), [7]),
        ("t", '{"t": 1}\n{"t": 2, "cut', [1]),
    ],
    ids=range(7),
)
def test_a_json_path_finds_documents_among_other_output(judge, path, text, values):
    assert judge(text, Metric("m", json=path, take="all")).metrics["m"] == values


def test_an_expression_sees_parameters_and_other_metrics_in_any_order(judge):
    metrics = Metric("rate", expr="n * sum(each) / wall_s"), Metric("each", r"\d+", take="all")
    assert judge("1 2 3", *metrics, params={"n": 10}).metrics == {"wall_s": 2.0, "rate": 30.0, "each": [1, 2, 3]}


@pytest.mark.parametrize(
    "text",
    [
        "job,t\na,1\nb,2.5\n",
        '\ufeff\r\n job , t \r\n"a, or\r\nb", 1\r\n\r\nc,\r\n job , t \r\nb,"2.5"',
        "t;job\n1;a,b\n2.5;c\n",
        "note\tt\n\t1\nx y\t2.5\n",
    ],
)
def test_a_column_is_found_by_its_name_and_gives_the_cells_that_are_filled(judge, text):
    assert judge({"o.csv": text}, Metric("m", column="t", file="o.csv", take="all")).metrics["m"] == [1, 2.5]


def test_a_column_by_another_is_a_table(judge):
    metric = Metric("m", column="t", file="o.csv", by="size", take="mean")
    assert judge({"o.csv": "t,size\n1,8\n5,64\n3,8\n9,\n"}, metric).metrics["m"] == {"8": 2, "64": 5}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", 'o.csv has no value in the column "t"'),
        ("job,t\na,\n", 'o.csv has no value in the column "t"'),
        ("\njob,time\n", 'o.csv:2: the header has no column "t": job, time'),
        ("t,t\n1,2\n", 'o.csv:1: two columns are named "t"'),
        ("job,t\na,1\nb,1,5\n", "o.csv:3: the header has 2 cells, but this row 3"),
        ('job,t\na,1\n"b,2\nc,3\n', "o.csv:3: a quote opens on this row and never closes"),
        ("job;t\na;fast\n", '"fast" is not a number'),
    ],
)
def test_a_column_that_cannot_be_read_fails_the_run_with_the_reason(judge, text, reason):
    result = judge({"o.csv": text}, Metric("m", column="t", file="o.csv"))
    assert result.cause == "metric" and reason in result.message


def test_a_metric_with_a_file_reads_only_that(judge):
    assert judge({"stdout": "1", "out.txt": "2"}, Metric("m", r"\d", file="out.txt", take="all")).metrics["m"] == [2]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ({"regex": r"y=(\d+)"}, r"nothing in the output matches 'y=(\d+)'"),
        ({"regex": r"x=(\S+)"}, '"N/A" is not a number'),
        ({"json": "x"}, "nothing in the output matches the JSON path x"),
        ({"regex": r"\d", "file": "out"}, "the run left no file out"),
        ({"expr": "1 / (wall_s - 2)"}, "zero"),
        ({"expr": "'fast'"}, '"fast" is not a number'),
    ],
)
def test_a_missing_metric_fails_the_run_unless_optional(judge, source, reason):
    result = judge("x=N/A", Metric("m", **source))
    assert (result.status, result.cause) == ("failed", "metric")
    assert result.message.startswith("no value for the metric m: ") and reason in result.message
    result = judge("x=N/A", Metric("m", optional=True, **source))
    assert (result.status, result.message, result.metrics) == ("passed", None, {"wall_s": 2.0})


@pytest.mark.parametrize("word", ["nan", "-NaN", "inf", "-Infinity", "1e999"])
@pytest.mark.parametrize(("take", "value"), [("last", None), ("mean", None), ("all", [1, None])])
def test_a_value_that_is_not_finite_is_null_and_flagged(judge, word, take, value):
    result = judge(f"x=1\nx={word}\n", Metric("m", r"x=(\S+)", take=take))
    assert (result.status, result.metrics["m"]) == ("passed", value)
    assert result.message == "not a finite number, and left out of statistics: m"


@pytest.mark.parametrize(
    ("text", "fault", "cause", "message"),
    [
        ("PASS\nall done\nx=1", None, None, None),
        ("PASS\nall done\nx=1\nan ERROR here\nFATAL", None, "pattern", "an ERROR here"),
        ("FATAL first\nERROR second", None, "pattern", "FATAL first"),
        ("ERROR: why", "exit", "pattern", "ERROR: why"),
        ("", "exit", "exit", "exit"),
        ("PASS\nall done\nx=1", "exit", "exit", "exit"),
        ("ERROR", "timeout", "timeout", "timeout"),
        ("all done", None, "pattern", "no line of output matches '^PASS$'"),
        ("PASS\nall\ndone\nx=1", None, "pattern", r"no line of output matches 'all\s+done'"),
        ("PASS\nall done", None, "metric", r"no value for the metric m: nothing in the output matches 'x=(\d)'"),
        (b"ERROR \xff", None, "pattern", "ERROR \ufffd"),
    ],
)
def test_fail_patterns_come_first_then_the_exit_then_pass_patterns_then_metrics(judge, text, fault, cause, message):
    patterns = {"pass_patterns": ("^PASS$", r"all\s+done"), "fail_patterns": ("ERROR", "^FATAL")}
    result = judge(text, Metric("m", r"x=(\d)"), fault=fault, **patterns)
    assert (result.status, result.cause, result.message) == ("failed" if cause else "passed", cause, message)


@pytest.mark.parametrize("filler", [".\n", ". ", ".."])
@pytest.mark.parametrize("edge", [BLOCK, BLOCK - (16 << 10)])
@pytest.mark.parametrize("before", [0, 3, 9, 13])
def test_a_match_at_the_edge_of_a_block_is_found_once_and_whole(judge, filler, edge, before):
    pad = filler * (BLOCK // 2)
    text = pad[: edge - before - 1] + ".the rate 4.25E2 ." + pad[:50_000]
    metrics = Metric("m", r"the rate (\d+)", take="all"), Metric("digits", r"\d+", take="all")
    result = judge(text, *metrics, pass_patterns=("the rate 4.25E2",), fail_patterns=("^the", "^rate", "rate $"))
    assert (result.message, result.metrics["m"], result.metrics["digits"]) == (None, [425], [425])


def test_every_line_of_several_blocks_counts_once(judge):
    text = "".join(f"{'.' * 200}\nx={n}\n" for n in range(12_000))
    assert judge(text, Metric("m", r"^x=(\d+)$", take="all")).metrics["m"] == list(range(12_000))


@pytest.mark.parametrize("piece", [b"\xff" * 99 + b"\n", b"a" * 100], ids=["lines", "one line"])
def test_huge_output_is_read_in_bounded_memory(judge, tmp_path, piece):
    judge(piece * 400_000 + b'\n{"x": 5}\n')
    tracemalloc.start()
    try:
        result = judge({}, Metric("m", r'"x": (\d)'), Metric("j", json="x"), fail_patterns=("ERROR",))
        tail = text_blocks.tail(tmp_path / "run" / "stdout", 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result.metrics["m"], result.metrics["j"], tail[-1]) == (5, 5, '{"x": 5}')
    assert peak < 25_000_000


def test_a_list_of_values_has_a_limit(judge):
    assert "more than 100,000 values" in judge("1\n" * 100_001, Metric("m", r"\d", take="all")).message


def test_a_campaign_retries_a_failed_pattern_but_not_a_missing_metric(bench):
    rows = bench.run("""
        params: {say: [x=4.2E8, ERROR, nothing]}
        vars: {scale: 2}
        run: |
          echo ${{ say }}
          echo '{"n": 3}' > ${{ run.dir }}/out.json
        retries: 2
        fail_patterns: [ERROR]
        metrics:
          x: 'x=([0-9.]+)'
          n: {json: n, file: out.json}
          both: {expr: x * n * scale}
    """)
    assert [(row["cause"], row["attempts"]) for row in rows] == [(None, 1), ("pattern", 3), ("metric", 1)]
    assert rows[0]["metrics"]["both"] == 4.2e8 * 6


@pytest.mark.parametrize(
    ("line", "pattern", "value"),
    [
        ("lat 1.5e-3 s", r"lat.*?([\d.]+) s", 0.0015),
        ("delta -3.5", r"delta \D*([\d.]+)", -3.5),
        ("total 1234", r"total.*(\d+)", 1234),
        ("version 3.11", r"version \d+\.(\d+)", 11),
        ("7,100,200", r"^7,(\d+),", 100),
        ("thr 1,234.5 MB/s", r"([\d.]+) MB/s", None),
        ("Elapsed 1:02.5", r"Elapsed ([\d.]+)", None),
    ],
)
def test_a_pattern_gives_a_whole_number_or_fails_visibly(bench, line, pattern, value):
    (row,) = bench.run(f"run: echo '{line}'\nmetrics: {{m: '{pattern}'}}")
    assert (row["metrics"].get("m"), row["cause"]) == (value, "metric" if value is None else None)
