"""A number in output is read whole and rightly, or the run fails with the cause."""

import json
import random

import pytest
from support.judged import judged

from benchyard.model.plan import Metric


@pytest.mark.parametrize(
    ("regex", "text", "value"),
    [
        (r"(\S+) GB/s", "3,4 GB/s", 3.4),
        (r"time ([\d.,]+)", "time 0,125", 0.125),
        (r"x=(\S+)", "x=1.234,5", 1234.5),
        (r"x=(\S+)", "x=1.234.567", 1234567),
        (r"x=(\S+)", "x=1,5e-3", 0.0015),
        (r"x=(\S+)", "x=1,234.5.", 1234.5),
        (r"x=(\S+)", "x=12,34,567", 1234567),
        (r"x=(\S+)", "x=1'234.5", 1234.5),
        (r"x=(\S+)", "x=1_000", 1000),
        (r"x=(.+)", "x=1\u202f234,5", 1234.5),
        (r"x=(.+)", "x=1 234 567", 1234567),
        (r"x=(\S+)", "x=1.021", 1.021),
        (r"x=(\S+)", "x=1.021\nuser 0m0,002s", 1.021),
        (r"x=(\S+)", "x=\u22123.5", -3.5),
        (r"(-?[\d.]+) dB", "gain \u22123.5 dB", -3.5),
        (r"([\d.]+) s", "1e\u22123 s", 0.001),
        (r"(\d+) s", "3\u20135 s", 5),
        (r"x=(\d+)", "x=0x1F", 31),
        (r"x=(\d+)", "x=1.e3", 1000),
        (r"real\s+0m(\S+)s", "real\t0m1,021s\nuser\t0m0,002s", 1.021),
        (r"real\s+\d+m([\d,]+)s", "real\t0m1,021s", 1.021),
        (r"real\s+(\S+)", "real\t1m2,500s", 62.5),
        (r"([\d.]+)s", "real\t0m1.021s", 1.021),
        (r"([\d,]+) ops", "1,234 ops", 1234),
        (r"(\S+) ops", "1,234 ops in 2.5 s", 1234),
        (r"(\S+) ops", "1,234,567 bytes\n1,234 ops", 1234),
        (r"x=(\S+)", "x=0,987\nx=1,021", 1.021),
        (r"^([\d.]+),", "1.234,5", 1.234),
        (r"\w+(\d+)", "abc123", 123),
        (r",(\d+)$", "3,4", 4),
        (r"(\d+)$", "run1,45", 45),
        (r"(\d+)$", "a,3,4", 4),
        (r"^(\d+)", "8,2.5", 8),
        (r"([\d.]+) MB/s", "rank 3 120.5 MB/s", 120.5),
        (r"bs=(\d+)k", "bs=4k", 4),
        (r"size (\d+)", "size 4kB", 4),
        (r"^(?:a|b) .*(\d+) s()", "a 123 s", 123),
    ],
)
def test_a_number_is_read_however_it_is_written(regex, text, value):
    result = judged(text, Metric("m", regex))
    assert (result.message, result.metrics) == (None, {"m": value})


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize(
    ("regex", "text", "cause"),
    [
        (r"([\d.]+) GB/s", "3,4 GB/s", 'only part of "3,4"'),
        (r"([\d.]+) GB/s", "rate:3,4 GB/s", 'only part of "3,4"'),
        (r"\W([\d.]+) GB/s", "at 3,4 GB/s", 'only part of "3,4"'),
        (r"rate.{0,9}?([\d.]+) GB/s", "rate 3,4 GB/s", 'only part of "3,4"'),
        (r"rate[\w ,]*?([\d.]+) GB/s", "rate is 3,4 GB/s", 'only part of "3,4"'),
        (r"time ([\d.]+)", "time 0,125", 'only part of "0,125"'),
        (r"(?P<n>\d+) .*?(?P<value>[\d.]+) GB/s", "8 at 3,4 GB/s", 'only part of "3,4"'),
        (r"x=([\d.]+)", "x=1.234,5", 'only part of "1.234,5"'),
        (r"x=(\d+)", "x=1.234.567", 'only part of "1.234.567"'),
        (r"x=(\d+)", "x=1'234", "only part of"),
        (r"(\d+) ops", "1\u00a0234 ops", "only part of"),
        (r"(\d+) ops", "did 1 024 ops", 'only part of "1 024"'),
        (r"total: (\d+)", "total: 1 234 ops", 'only part of "1 234"'),
        (r"(\d+) ops", "did 1 234 567 ops", 'only part of "1 234 567"'),
        (r"([\d.]+)s", "real\t0m1,021s", 'only part of "0m1,021s"'),
        (r"real\s+0m([\d.]+)", "real\t0m1,021s", 'only part of "0m1,021s"'),
        (r"([\d.]+)s", "real\t1m2.5s", 'only part of "1m2.5s"'),
        (r"real\s+([\d.]+)", "real\t0m2.5s", 'only part of "0m2.5s"'),
        (r"IOPS=([\d.]+)", "IOPS=12.3k, BW=48MiB/s", 'only part of "12.3k"'),
        (r"x=([\d.]+)", "x=1.2x10^6", 'only part of "1.2x10^6"'),
        (r"time (\S+)", "time 1,021", '"1,021" may be a decimal mark'),
        (r"time ([\d,]+)", "time 1,021 s", '"1,021" may be a decimal mark'),
        (r"rate ([\d,]+)", "rate 1,021\nuser 0m0,002s", '"1,021" may be a decimal mark'),
        (r"rate ([\d,]+)", "rate 0,987", "`decimal: comma`"),
        (r"(\S+) faults", "0,52 msec\n1.234 faults", '"1.234" may be a decimal mark'),
        (r"x=(\S+)", "x=1,2,3", '"1,2,3" is not a number'),
    ],
)
def test_what_could_be_misread_fails_the_run_even_if_the_metric_is_optional(regex, text, cause, optional):
    result = judged(text, Metric("m", regex, optional=optional))
    assert (result.cause, result.metrics) == ("metric", {})
    assert cause in result.message


@pytest.mark.parametrize(
    ("text", "point", "comma"), [("1,021", 1021, 1.021), ("1.021", 1.021, 1021), ("2.5", 2.5, None), ("2,5", None, 2.5)]
)
def test_decimal_says_which_mark_it_is(text, point, comma):
    for decimal, value in (("point", point), ("comma", comma)):
        assert judged(text, Metric("m", r"\S+", decimal=decimal)).metrics.get("m") == value


def test_with_a_decimal_point_a_comma_parts_two_numbers():
    assert judged("3,4", Metric("m", r"\d+", take="all", decimal="point")).metrics["m"] == [3, 4]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "1,021"], [1.5, 1.021]),
        (["1.021", "1.234,5"], [1021, 1234.5]),
        (["2.5", "1,021"], [2.5, 1021]),
        (["1,021", "7"], None),
    ],
)
def test_the_other_values_of_a_column_or_a_json_path_show_its_decimal_mark(cells, values):
    table = "job;t\n" + "".join(f"a;{cell}\n" for cell in cells)
    assert judged({"o.csv": table}, Metric("m", column="t", file="o.csv", take="all")).metrics.get("m") == values
    assert judged(json.dumps({"t": cells}), Metric("m", json="t", take="all")).metrics.get("m") == values


@pytest.mark.parametrize(
    ("table", "result"),
    [
        ("t,n\n1.234,5\n", [1.234]),
        ('t,gpus\n1.234,"0,1"\n', [1.234]),
        ('t,rate\n"4,096",2.5\n', [4096]),
        ("t;rate\n4.096;2,5\n", 'o.csv:2: the point in "4.096" may be a decimal mark'),
        ("job,t\n,ms\na,1\n", [1]),
        ("job,t\na,1\nb,n/a\n", 'o.csv:3: "n/a" is not a number'),
    ],
)
def test_a_cell_is_read_in_the_light_of_its_file_or_named_by_its_line(table, result):
    found = judged({"o.csv": table}, Metric("m", column="t", file="o.csv", take="all"))
    assert found.metrics.get("m") == result or str(result) in found.message


def test_a_decimal_comma_that_breaks_json_is_named():
    result = judged('{"t": 1}\n{"t": 3,4}\n', Metric("m", json="t"))
    assert '"t": 3,4 has a decimal comma' in result.message


def test_a_column_is_found_under_a_title_and_its_total_is_not_added():
    files = {"o.csv": "Results\n\nJob|Time\na|1\n# again\nb|2\nTotal|3\n"}
    assert judged(files, Metric("m", column="time", file="o.csv", take="sum")).metrics["m"] == 3
    assert judged(files, Metric("m", column="time", file="o.csv", by="job")).metrics["m"]["Total"] == 3


def test_no_spelling_and_no_usual_pattern_gives_another_number():
    chance = random.Random(1)
    patterns = [r"(\S+) s", r"([\d.]+) s", r"time: ([\d.]+)", r"time: (\d+)", r"([\d.,]+) s", r"time.*?(\d+\.?\d*)"]
    marks = [(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u00a0"), (".", "'"), (",", " ")]
    read = 0
    for _ in range(250):
        decimal, group = chance.choice(marks)
        places = chance.randint(1, 4)
        value = round(10 ** chance.uniform(-1, 7), places)
        text = f"{value:,.{places}f}".translate({ord("."): decimal, ord(","): group})
        result = judged(f"time: {text} s", Metric("m", chance.choice(patterns)))
        assert result.metrics.get("m", value) == value, text
        if result.status == "passed":
            read += 1
    assert read > 60


@pytest.mark.slow
def test_a_monitor_s_number_is_whole_or_left_out(bench):
    (row,) = bench.run(r"""
        run: sleep 1
        monitors:
          - whole: {run: 'echo load 0,52', regex: 'load (\S+)', every: 50ms}
          - part: {run: 'echo load 0,52', every: 50ms}
          - heat: {run: 'echo 1.5e3 W', regex: '(\d+) W', every: 50ms}
    """)
    found = {name: value for name, value in row["metrics"].items() if name.endswith("_max")}
    assert found == {"whole_max": 0.52, "heat_max": 1500}
