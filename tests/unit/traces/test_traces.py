"""Traces are read as people have them, and cluster logs say what happened."""

import bz2
import csv
import gzip
import lzma
import tarfile
from pathlib import Path

import pytest
from support.sample_traces import HEADER, PLAIN, SACCT, batsim, swf

from benchyard import InputError
from benchyard.traces.cluster import Cluster, Node
from benchyard.traces.formats.cluster_file import read_nodes
from benchyard.traces.formats.detection import read
from benchyard.traces.formats.tiresias import to_csv
from benchyard.traces.logs.usage import NodeReading
from benchyard.traces.logs.writer import ClusterLog
from benchyard.traces.model import TraceJob, gather


def trace_of(content, unit=None):
    Path("t").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read("t", unit)


def essentials(trace):
    return [job[:4] for job in trace.jobs]


def rows(name):
    return list(csv.reader(Path(name).read_text().splitlines()))[1:]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(PLAIN.encode()),
        bz2.compress(PLAIN.encode()),
        lzma.compress(PLAIN.encode()),
        HEADER + "b,1,2027-01-01 00:00:01,0-00:00:04\na,2,2026-12-31 23:59:58,00:00:10.5\n",
        HEADER + "a,2,2027-01-05T10:00:00+01:00,10.5\nb,1,2027-01-05T09:00:03Z,4\n",
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "   "),
        "# " + PLAIN,
        ("# Montréal\n" + PLAIN).encode("latin-1"),
        "My trace\n# job_id,num_gpu,submit_time,duration\n\n" + PLAIN.replace("\nb", "\n,,,\n# gone\n\nb"),
        'Duration (s),note,Job ID,NUM_GPU,Submit Time,walltime\n4,"x,\ny",b,1.0,3,-1\n10.5,,a,2,0,\n',
    ],
)
def test_a_csv_trace_is_the_same_however_it_was_saved(content):
    trace = trace_of(content)
    assert (essentials(trace), trace.unit) == ([("a", 0, 10.5, 2), ("b", 3, 4, 1)], "gpu")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "\na,1,0,1\n", 't:5: the id "a" is a duplicate of that on line 2'),
        (PLAIN + "c,1,0,-5\n", "t:4: duration is -5, which is negative"),
        (PLAIN + "c,1,0,-1\n", 't:4: duration is "-1", which is negative or stands for unknown'),
        (PLAIN + "c,1,inf,5\n", "t:4: submit_time is inf, above the limit"),
        (PLAIN + "c,0.5,0,5\n", "t:4: num_gpu is 0.5. It must be a whole number"),
        (HEADER + "c,0,0,5\n", "t:2: no job here can be run: the first uses no GPU"),
        (PLAIN + "c,1,0,01:30\n", 't:4: duration is "01:30"'),
        (HEADER + "a,1,01/02/2027 10:00,5\n", "t:2: submit_time is .* all like 2027-01-05 10:00:00"),
        (HEADER + "a,1,2027-01-05,5\nb,1,20270106,5\n", "t:3: submit_time is .* all of them as seconds"),
        (bz2.compress(PLAIN.encode())[:-9], "t: this bzip2 file is damaged"),
        (lzma.compress(PLAIN.encode())[:30] + bytes(99), "t: this xz file is damaged"),
        ("// from Tuesday\n" + batsim({"id": 1}), "t:2: JSON may have nothing before its first brace"),
        (b"PK\x03\x04\x14\0", "t: this is a zip archive or a workbook"),
        (gzip.compress(tarfile.TarInfo("t.csv").tobuf()), "t: this is a tar archive"),
        (HEADER.replace(",", ";") + "a;1;0;6.000\n", 't:2: duration is "6.000", in which the point may separate'),
        (HEADER + 'a,1,0,6.000\nb,1,0,"1,5"\n', 't:2: duration is "6.000", in which the point may separate'),
        ("JobID|JobName|Start|Elapsed|NCPUS\n1|cut\n2|b|1800000000|9|4\n", "t:2: this row has 2 cells"),
        ("", "t: the file is empty"),
        (gzip.compress(b" \n"), "t: the file is empty"),
        ("# export failed\n", "t: the file has only comments"),
        (HEADER + "a,1,46392.42,5\nb,1,46401.5,5\n", "t:2: .* seconds or a spreadsheet's day numbers"),
        (HEADER + "a,1,46392,5\nb,1,46401,5\n", "t:2: .* seconds or a spreadsheet's day numbers"),
        (HEADER + "a,1,20270105,5\nb,1,20270201,5\n", "t:2: .* seconds or dates without separators"),
        (HEADER + "a,1,01.02.2027,5\nb,1,03.02.2027,5\n", "t:2: .* the day first or the month first"),
        (HEADER + "a,1,13/01/2027,5\nb,1,01/14/2027,5\n", "t:3: .* other dates have the day first"),
        (HEADER + "a,1,5 Jan 2027 10:00 CET,5\n", 't:2: submit_time is "5 Jan 2027 10:00 CET"'),
        (HEADER + "a,1,30 Feb 2027,5\n", 't:2: submit_time is "30 Feb 2027"'),
        ("JobID|Start|Elapsed|JobName|NCPUS|Comment\n1|1800000000|9|a|4|8|b\n", "t:2: .* not clear which cells"),
        (PLAIN + "c,1,0\n", "t:4: this row has 3 cells"),
        (PLAIN + "c,1,0,1,5\n", "t:4: this row has 5 cells"),
        (PLAIN + 'c,1,0,"1,500"\n', "t:4: duration .* can be read in two ways"),
        (PLAIN + '"c,1,0,5\nd,1,0,5\n', "t:4: a quote opens"),
        (PLAIN + "Total,3,3,14.5\n", "t:4: this row looks like a total"),
        ("job_id,num_gpu,duration\n1,1,1\n", "t:1: the header lacks submit_time"),
        ("\nhello\n", "t:2: this is not a trace in a known format"),
        (",".join(map(str, range(25))), "t:1: this is not a trace in a known format"),
        (gzip.compress(PLAIN.encode())[:-9], "t: this gzip file is damaged"),
        (swf(1, 0, 5, 1) + swf(2, 0, -7, 1), "t:2: the duration is -7, which is negative"),
        ("1 0 -1 5\n" + swf(2, 0, 5, 1), "t:1: this line has 4 fields"),
        (swf(1, 0, -1, 1), "t:1: no job here can be run"),
        (batsim({"id": 1}, {"id": 1}), 't:4: the id "1" is a duplicate of that on line 3'),
        (batsim({"id": 1}, {"id": 2, "profile": "q"}), 't:4: the profile "q" is not under'),
        (batsim({"id": 1, "profile": "q"}, q={"seq": ["q"]}), 't:3: the profile "q" contains itself'),
        (batsim({"id": 1})[:-1], r"t:4:\d+: this is not valid JSON"),
        ("JobID|State\n1|COMPLETED\n", "t:1: the header lacks Submit. Make the trace with: sacct"),
        (SACCT.replace("mem=1G", "me+"), "t:7: sacct has cut AllocTRES short"),
        (SACCT.replace("2027-01-05T10:00:10", "46392.4"), 't:2: Submit is "46392.4"'),
    ],
    ids=lambda value: "",
)
def test_a_fault_is_reported_with_its_line(content, message):
    with pytest.raises(InputError, match=message):
        trace_of(content)


def test_a_csv_trace_warns_of_jobs_without_gpus_and_of_fractions_for_percentages():
    trace = trace_of(HEADER.strip() + ",gpu_utilization,walltime\na,0,0,5,,\nb,1,0,5,0.9,1-01:00:00\n")
    assert [(job.id, job.walltime_s) for job in trace.jobs] == [("b", 90_000)] and trace.left_out == 1
    assert "percentage" in trace.warnings[0] and "t:2: this job is left out" in trace.warnings[1]


@pytest.mark.parametrize(
    ("first", "second", "apart_s"),
    [
        ("2027/01/05 10:00:00", "2027/1/6 9:00", 82_800),
        ("5 Jan 2027", "1 February 2027", 27 * 86_400),
        ("05.01.2027", "13.01.2027 00:00:01", 8 * 86_400 + 1),
        ("05.01.27", "13.01.27", 8 * 86_400),
        ("1/5/27 12:00 AM", "1/13/27 1:30 PM", 8 * 86_400 + 48_600),
        ("02/01/2027", "13/02/2027", 42 * 86_400),
        ("Jan 5th, 2027", "06-Jan-27", 86_400),
        ("Tue Jan  5 10:00:00 UTC 2027", "Tue, 05 Jan 2027 10:00:00.5 -0100", 3600.5),
    ],
)
def test_dates_are_read_in_any_spelling_that_has_one_meaning(first, second, apart_s):
    trace = trace_of(f'{HEADER}a,1,"{first}",5\nb,1,"{second}",5\n')
    assert [job.submit_s for job in trace.jobs] == [0, apart_s]


@pytest.mark.parametrize("title", ["submit_s", "Submit time (s)"])
def test_times_that_look_like_day_numbers_are_seconds_if_the_title_says_so(title):
    trace = trace_of(HEADER.replace("submit_time", title) + "a,1,46392.42,5\nb,1,46401.5,5\n")
    assert [job.submit_s for job in trace_of(to_csv(trace)).jobs] == [46392.42, 46401.5]


@pytest.mark.parametrize("duration", ["6\xa0000,5", "6,000.5", "6'000.5", "6000.500"])
def test_a_number_with_one_meaning_may_have_separators_for_thousands(duration):
    assert essentials(trace_of(HEADER.replace(",", ";") + f"1.001;1;0;{duration}\n")) == [("1.001", 0, 6000.5, 1)]


@pytest.mark.parametrize("row", ["{id}|{text}|1800000000|9|4", "{id}|1800000000|9|4|{text}"])
def test_sacct_may_have_line_breaks_in_free_text(row):
    header = row.format(id="JobID", text="SubmitLine").replace("1800000000|9|4", "Start|ElapsedRaw|NCPUS")
    lines = [header, row.format(id=1, text="sbatch --wrap 'cd a\n\nls | wc\nmake'"), row.format(id=2, text="b")]
    assert essentials(trace_of("\n".join(lines))) == [("1", 0, 9, 4), ("2", 0, 9, 4)]


def test_a_row_that_begins_with_a_semicolon_is_no_comment_where_semicolons_separate():
    assert essentials(trace_of("note; job_id; num_gpu; submit_time; duration\n; a; 1; 0; 5\n")) == [("a", 0, 5, 1)]


@pytest.mark.parametrize("summary", ["", swf(1, 10, 600, 4)])
def test_a_swapped_job_is_whole_though_only_its_first_stretch_has_a_submit_time(summary):
    stretches = swf(1, 10, 100, 4, status=2) + swf(1, -1, 200, 4, status=2) + swf(1, -1, 300, -1, status=3)
    trace = trace_of(summary + stretches)
    assert (essentials(trace), trace.warnings) == ([("1", 10, 600, 4)], ())


@pytest.mark.parametrize("end", ["", "|"])
@pytest.mark.parametrize("name", ["left|right", "|", "a|4|b|", '"a|b"', "#x|2027-01-01T10:00:00"])
@pytest.mark.parametrize(
    "columns",
    [
        "JobID|JobName|Submit|Elapsed|State|AllocCPUS",
        "JobName|JobID|Submit|Elapsed|State|AllocCPUS",
        "JobID|Submit|Elapsed|State|AllocCPUS|JobName",
        "JobID|JobName|Submit|Elapsed|Constraints|State|AllocCPUS|Comment",
    ],
)
def test_sacct_may_have_bars_in_free_text(columns, name, end):
    cells = {"JobID": "2", "Submit": "2027-01-01T10:00:00", "Elapsed": "00:20:00", "State": "FAILED", "AllocCPUS": "8"}
    cells |= {"JobName": name, "Constraints": "intel|amd", "Comment": ""}
    row = "|".join(cells[column] for column in columns.split("|"))
    assert essentials(trace_of(f"{columns}{end}\n{row}{end}\n")) == [("2", 0, 1200, 8)]


def test_swf_makes_do_without_unknown_values_and_names_what_it_leaves_out():
    pieces = swf(4, 3, 2, 1, status=2) + swf(4, 3, 5, 1, status=3)
    trace = trace_of(
        "; MaxNodes: 2\n; MaxProcs: 16\n" + swf(1, 9.5, 7, -1, 4) + swf(2, 1, -1, 1) + swf(3, 2, 0, 2) + pieces
    )
    assert essentials(trace) == [("3", 2, 0, 2), ("4", 3, 7, 1), ("1", 9.5, 7, 4)]
    assert (trace.unit, trace.nodes, trace.capacity, trace.left_out, trace.jobs[0].walltime_s) == ("cpu", 2, 16, 1, 60)
    assert trace.warnings == ("t:4: this job is left out, as it never ran, or its run time is unknown.",)


def test_batsim_jobs_end_at_their_walltime_and_may_be_sequences():
    jobs = {"id": 1, "walltime": 3}, {"id": 2, "profile": "q", "walltime": -1}, {"id": 3, "profile": "r"}
    trace = trace_of(batsim(*jobs, q={"seq": ["p", "p"], "repeat": 3}, r={"cpu": 1e9}))
    assert (essentials(trace), trace.left_out, len(trace.warnings)) == ([("1", 0, 3, 1), ("2", 0, 30, 1)], 1, 2)


def test_sacct_gives_gpu_jobs_or_all_jobs_by_their_processors():
    trace = trace_of(SACCT)
    assert essentials(trace) == [("8_1", 0, 90, 1), ("7", 10, 86405, 2), ("8_1#2", 120, 30, 1)]
    assert (trace.unit, trace.left_out, trace.jobs[1][4:7]) == ("gpu", 2, (172800, 8, 4))
    assert [(job.id, job.size) for job in trace_of(SACCT, "cpu").jobs] == [
        ("8_1", 1),
        ("7", 8),
        ("10", 4),
        ("8_1#2", 1),
    ]


def test_sacct_may_be_in_columns():
    lines = [
        ("JobID", "State", "Submit", "ElapsedRaw", "Partition", "AllocCPUS"),
        ["-" * 19] * 6,
        ("5", "CANCELLED by 7", "2027-01-05T10:00:00", "61", "", "12"),
    ]
    assert essentials(trace_of("".join(" ".join(f"{cell:>19}" for cell in line) + " \n" for line in lines))) == [
        ("5", 0, 61, 12)
    ]


@pytest.mark.parametrize(
    ("name", "count", "capacity", "first"),
    [
        ("tiresias/60_job.csv", 60, None, ("0", 0, 164, 1)),
        ("traces/swf/easy_mediumWL_smallPF.swf", 800, None, ("0", 0, 88.51, 1)),
        ("traces/swf/accasim_25_jobs.swf", 25, None, ("184", 561553, 61, 16)),
        ("traces/oar/oar_trace_server.owf", 400, 12, ("1", 0, 7, 1)),
        ("traces/batsim/test_same_submit_time.json", 18, 1, ("10", 10, 10, 1)),
        ("schedulers/slurm/sacct_while_active.txt", 6, None, ("1", 0, 0, 1)),
    ],
)
def test_other_peoples_traces_are_told_apart_by_content(shared_data, name, count, capacity, first):
    trace = trace_of(gzip.compress((shared_data / name).read_bytes()))
    assert (len(trace.jobs), trace.capacity, trace.jobs[0][:4]) == (count, capacity, first)


@pytest.mark.parametrize("unit", ["gpu", "cpu"])
def test_a_written_trace_is_read_back_and_holds_no_formula(unit):
    ids = ["=1+1", "#2", "//x", "$ y", "-O2", 'a,"b" c', "é;|"]
    jobs = [
        TraceJob(name, at / 8, 2.5, 3, 60, 5 if unit == "gpu" else None, 1.5, 40, 2, 7) for at, name in enumerate(ids)
    ]
    text = to_csv(gather([*jobs, TraceJob("z", 1, 0, 1)], unit, "x"))
    back = trace_of(text)
    assert ([job._replace(line=0) for job in back.jobs], back.unit) == ([*jobs, TraceJob("z", 1, 0, 1)], unit)
    assert b"\n=" not in text


def test_each_row_of_a_cluster_file_adds_switches():
    Path("c").write_text(
        "num_switch,num_node_p_switch,num_gpu_p_node,num_cpu_p_node,mem_p_node\n2,1,4,8,16\n1,2,8,8,\n"
    )
    assert read_nodes(Path("c")) == (Node(4, 8, 16, None, 0), Node(4, 8, 16, None, 1), *[Node(8, 8, None, None, 2)] * 2)
    Path("c").write_text("num_switch,num_node_p_switch,num_gpu_p_node\n1000000,1000000,4\n")
    with pytest.raises(InputError, match="c:2: a cluster may have"):
        read_nodes(Path("c"))


TWO_NODES = Cluster((Node(2, 8, 64, 10),) * 2, "gpu")


def test_logs_follow_events_and_leave_the_unknown_empty():
    with ClusterLog(".", TWO_NODES, extra=["lag"]) as log:
        log.arrive(0, TraceJob("a", 0, 5, 3, None, 6, 12, 50, 4, 30))
        log.start(0, "a", {0: [0, 1], 1: [1]})
        log.arrive(1, TraceJob("b", 1, 2, 2))
        log.arrive(1.5, TraceJob("c", 1, 2, 1))
        log.preempt(2, "a")
        log.start(2, "b", {0: [0], 1: [0]})
        log.reading(3, 0, NodeReading(1.5, 7, 8, 9, [80, 0], [5, 0]))
        log.reading(3, 1, NodeReading(gpu_utilization=[20, 0], gpu_memory_gb=[1, 0], memory_gb=3))
        log.end(4, "b", [0.25])
        log.end(4, "c")
        log.start(4, "a", {0: [0, 1], 1: [1]})
        log.reading(7, 0, None)
        log.reading(7, 1, None)
        log.end(7, "a", ["=x"])
    assert Path("job.csv").read_text().splitlines() == [
        "job_id,num_gpu,submit_time,start_time,end_time,original_duration,actual_duration,jct,preempt,lag",
        "b,2,1,2,4,2,2,3,0,0.25",
        "c,1,1.5,,4,2,0,2.5,0,",
        "a,3,0,0,7,5,5,7,1,'=x",
    ]
    assert [",".join(row) for row in rows("cluster.csv")] == [
        "0,0,2,3,1,37.5,0.3,0,0,0,1,0,0",
        "1,0,2,3,1,37.5,0.3,0,0,0,1,1,0",
        "1.5,0,2,3,1,37.5,0.3,0.25,0.25,0.5,1,2,0",
        "2,0,2,2,2,,,0.25,0.25,0.5,1,2,0",
        "3,0,2,2,2,25,0.15,1.25,1.25,1.5,1,2,0",
        "4,0,2,3,1,25,0.15,0,0,0,1,0,2",
        "7,2,0,0,4,0,0,0,0,0,0,0,3",
    ]
    at_0_2_3_7 = {
        name: [",".join(rows(f"{name}.csv")[at][1:]) for at in (0, 3, 4, 6)]
        for name in ("cpu", "gpu", "memory", "network")
    }
    assert at_0_2_3_7 == {
        "cpu": ["4,2", ",", "1.5,", "0,0"],
        "gpu": ["0.5,0.5,0,0.5", "1,0,1,0", "0.8,0,0.2,0", "0,0,0,0"],
        "memory": ["8,7.96,7.8,6", ",,,", "7,6.96,6.8,5", "0,0,0,0"],
        "network": ["20,20,20,20", ",,,", "8,9,,", "0,0,0,0"],
    }


def test_ticks_show_the_state_at_each_and_go_on_until_all_has_ended():
    with ClusterLog(".", TWO_NODES, placed=False, tick_s=2) as log:
        log.arrive(1, TraceJob("a", 1, 3, 3))
        log.start(4, "a")
        log.end(7, "a")
    assert [(row[0], row[2], row[9], row[12]) for row in rows("cluster.csv")] == [
        ("2", "0", "1", "0"),
        ("4", "2", "0", "0"),
        ("6", "2", "0", "0"),
        ("8", "0", "0", "1"),
    ]


def test_logs_are_replaced_whole_or_not_at_all(tmp_path):
    with ClusterLog(".", TWO_NODES) as log:
        log.arrive(0, TraceJob("a", 0, 1, 1))
    before = {file.name: file.read_text() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match="Give a longer tick"), ClusterLog(".", TWO_NODES, tick_s=0.001) as log:
        log.arrive(0, TraceJob("a", 0, 1, 1))
        log.start(1e9, "a")
    assert len(before) == 6 and {file.name: file.read_text() for file in tmp_path.iterdir()} == before
    with ClusterLog(".", TWO_NODES, placed=False):
        pass
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cluster.csv", "job.csv"]
