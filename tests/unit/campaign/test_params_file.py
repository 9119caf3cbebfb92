"""`params_file`, as people and spreadsheets save it."""

import csv

import pytest
from support.planning import points, refusal

from benchyard.campaign.table import read_table
from benchyard.text.values import spell

CAMPAIGN = "params_file: p.csv\nrun: echo ${{ tool }} ${{ block_size }}"
EXPECTED = [{"tool": "gzip", "block_size": 4}, {"tool": "é, x", "block_size": "010"}]
PLAIN = 'tool,block_size\ngzip,4\n"é, x",010\n'


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode(),
        PLAIN.rstrip().encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace("\n", "\r").encode(),
        "sep=;\ntool;block_size\ngzip;4\né, x;010\n".encode(),
        PLAIN.encode("cp1252"),
        "| tool | block_size |\n|---|---|\n| gzip | 4 |\n| é, x | 010 |\n".encode(),
        "tool\tblock_size\ngzip\t4\né, x\t010\n".encode(),
        'Sizes, May\n\n,Tool,Block size,\n, gzip , 4,\n,,,\n# slow\n,"é, x","010",\n'.encode(),
        'block_size,tool\n4,gzip\nblock_size,tool\n010,"é, x"\n'.encode(),
    ],
)
def test_the_same_table_saved_in_other_ways_gives_the_same_points(bench, content, caplog):
    (bench.folder / "p.csv").write_bytes(content)
    assert points(bench, CAMPAIGN) == EXPECTED
    assert not caplog.text


def test_rows_are_crossed_with_params_and_an_empty_cell_is_a_missing_parameter(bench):
    bench.write("n,note\n1,small\n2,\n30,big\n", "p.csv")
    found = points(bench, "params_file: p.csv\nparams: {k: [a, b]}\nwhere: n < 10\nrun: x")
    small = {"n": 1, "note": "small"}
    assert found == [{**small, "k": "a"}, {**small, "k": "b"}, {"n": 2, "k": "a"}, {"n": 2, "k": "b"}]


def test_a_cell_that_spells_another_parameter_is_not_taken_for_the_header(bench):
    bench.write("kind,note\nthreads,x\n", "p.csv")
    found = points(bench, "params_file: p.csv\nparams: {threads: 1}\nrun: echo ${{ threads }}")
    assert found == [{"kind": "threads", "note": "x", "threads": 1}]


@pytest.mark.parametrize(
    "use",
    [
        "run: echo ${{ threads }}",
        "run: x\nwhere: threads > 1",
        "run: x\nsite: ${{ threads }}",
        "run: x\nmetrics: {each: {expr: wall_s / threads}}",
        "run: x\noverrides: [{when: threads > 1, repeat: 2}]",
    ],
)
def test_a_misspelt_header_is_refused_with_the_name_that_is_read(bench, use):
    bench.write("size,thraeds\n1,2\n", "p.csv")
    message = refusal(bench, f"params_file: p.csv\n{use}")
    assert message.startswith('p.csv:1: unknown column "thraeds". Did you mean "threads"? That name is read at c.yaml:')


def test_a_misspelt_header_does_not_make_a_run_need_every_build(bench):
    bench.write("otp,n\n2,1\n", "p.csv")
    text = "run: x\ntasks: {build: {params: {opt: [0, 2]}}, use: {needs: build, params_file: p.csv}}"
    assert refusal(bench, text) == 'p.csv:1: unknown column "otp". Did you mean "opt"?'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "p.csv: the file is empty"),
        ("tool,block_size\n", "p.csv:1: there is no row"),
        ("tool,x\na,1\n", "p.csv:1: no column has that name either"),
        ("tool,block_size,Tool\na,1,b\n", 'p.csv:1: two columns are named "tool"'),
        ("tool,block_size,status\na,1,b\n", 'p.csv:1: the name "status" is taken'),
        ("tool,block_size\na,1\nb\n", "p.csv:3: this row has 1 cells, but the header names 2"),
        ("tool,block_size\na,1,5\n", "p.csv:2: this row has 3 cells"),
        ('tool,block_size\na,"1\nb,2\n', "p.csv:2: a quote opens"),
        ("tool;block_size\na;1,5\n", 'p.csv:2: "1,5" may be a number with a decimal comma'),
        ("tool,block_size\na,#DIV/0!\n", "p.csv:2: #DIV/0! is a spreadsheet's error"),
        ("tool,block_size\na,\u22122.5\n", "is not a number that programs read"),
        ("tool,block_size\na,\x81\n", "p.csv:2: this is not UTF-8 or Windows-1252"),
        ('tool,block_size\na,"1,5"\n', 'p.csv:2: "1,5" may be a number with a decimal comma'),
        ("tool;block_size\na;1\nb;4,096\n", 'p.csv:3: "4,096" may be a number with a decimal comma, or 4096'),
        ("tool;block_size\na;1\nb;4.096\n", 'p.csv:3: under "block_size", the point in "4.096" may separate'),
        ('tool,block_size\na,64\nb,"64,128"\n', 'p.csv:3: "64,128" may be a list, or 64128'),
        ("tool,block_size\na,1\nb,(2)\n", 'p.csv:3: under "block_size", "(2)" is not a number'),
        ("tool,block_size\na,1\nb,2\nc,4 KB\n", 'p.csv:4: under "block_size", "4 KB" is not a number'),
        ("tool,block_size\na,1\nb,2\nc,n/a\n", 'p.csv:4: under "block_size", "n/a" is not a number'),
        ("tool,block_size\na,KiB\nb,1\n", 'p.csv:2: "KiB" stands above numbers'),
        ("tool,block_size\n,widgets\nb,1\n", 'p.csv:2: "widgets" stands above numbers'),
        ("tool,block_size\na,1\nb,2\nTotal,7\n", "p.csv:4: this row may be a total or a point"),
        ("tool,block_size\nmin,1\nmax,1\nsum,2\n", "p.csv:4: this row may be a total or a point"),
        ("tool,block_size\na,1\nb,2\n,3\n", "p.csv:4: this row has no first cell and adds up the others"),
        ("tool,block_size\na,1\nSource: the lab,\n", 'p.csv:3: "Source: the lab" is alone on its row'),
        ("tool,block_size\na,1\nblock_size,tool\n2,b\n", "p.csv:3: this is a second header"),
        (",tool,block_size\n0,a,1\n", 'p.csv:2: "0" is in column 1, which has no title'),
        ("tool,block_size\na,1\0\n", "p.csv:2: this is not UTF-8"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused_at_its_line(bench, content, message):
    bench.write(content, "p.csv")
    assert message in refusal(bench, CAMPAIGN)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("tool,block_size,timeout\na,1,5s\n", "write `timeout: ${{ timeout }}`"),
        ("tool,block_size\na,1\na,1\n", "tool=a block_size=1 is given more than once"),
    ],
)
def test_a_doubtful_table_is_read_as_it_stands_with_a_warning(bench, caplog, content, warning):
    bench.write(content, "p.csv")
    assert points(bench, CAMPAIGN)
    assert warning in caplog.text


def rows_of(text):
    """The rows as commands get them, and the warnings."""
    warnings = []
    _, _, rows = read_table(f"tool,n\n{text}".encode(), "p.csv", ["tool", "n"], warnings)
    return [tuple(map(spell, row)) for row in rows], warnings


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("a,512\nb,4096\nTotal,4608\n", 4),
        ('a,512\nb,"4,096"\nTOTAL:,"4,608"\n', 4),
        ("a,512\nb,4096\nTotal,\n", 4),
        ("a,512\nb,4096\nSum,4608\n", 4),
        ("a,512\nb,4096\nAverage,2304\n", 4),
        ("Total,4608\na,512\nb,4096\n", 2),
        ("a,512\nSubtotal,512\nb,4096\nSubtotal,4096\nGrand Total,4608\n", 3),
        (",[KiB]\na,512\nb,4096\n", 2),
        (",-\na,512\nb,4096\n", 2),
        ("-,bytes\na,512\nb,4096\n", 2),
        ("(name),MB/s\na,512\nb,4096\n", 2),
    ],
)
def test_totals_and_units_are_left_out_and_named(text, line):
    rows, [warning] = rows_of(text)
    assert rows == [("a", "512"), ("b", "4096")]
    assert warning.startswith(f"p.csv:{line}: this row")


@pytest.mark.parametrize(
    ("cell", "number"),
    [("4,096", "4096"), ("16,384", "16384"), ("1,048,576.5", "1048576.5"), ("4'096", "4096"), ("4\xa0096", "4096")],
)
def test_separators_for_thousands_are_taken_out(cell, number):
    assert rows_of(f'a,512\nb,"{cell}"\n') == ([("a", "512"), ("b", number)], [])


@pytest.mark.parametrize(
    "text",
    [
        "min,8\nmax,8\nsum,8\nmean,8\n",
        "Min,1\nMax,2\nSum,4\n",
        "total,5\nread,1\nwrite,2\n",
        "a,auto\nb,1\nc,2\nd,4k\ne,3\nf,50%\ng,4\n",
        "a,3.10\nb,3.11\nc,3.11.2\n",
        'a,0\nb,"0,1"\nc,"0,1,2,3"\n',
        "#ff0000,1\n'a b' c,2\n",
    ],
)
def test_points_that_only_resemble_those_are_kept_as_written(text):
    assert rows_of(text) == ([tuple(row) for row in csv.reader(text.splitlines())], [])


def test_an_apostrophe_keeps_a_cell_as_text():
    rows = [("a", "4,096"), ("b", "0,1"), ("Total", "7")]
    assert rows_of('a,"\'4,096"\nb,"0,1"\n\'Total,7\n') == (rows, [])
