"""A campaign's results as cluster logs and as a trace."""

import csv
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import benchyard
from benchyard.analysis.metrics import series
from benchyard.cli.commands.export import export
from benchyard.errors import InputError
from benchyard.traces import campaigns
from benchyard.traces.cluster import Cluster, Node
from benchyard.traces.formats.detection import read as read_trace
from benchyard.traces.logs.writer import FILES
from benchyard.traces.simulator.simulation import Simulation
from benchyard.traces.simulator.state import SimulationSettings


def view():
    return benchyard.open_results("results/c")._view


def read(name):
    with open(f"logs/{name}.csv", newline="") as file:
        return list(csv.DictReader(file))


def retime(bench, spans):
    """As if `run` was called at 0, and the runs had these starts and ends."""
    journal = bench.results / "journal.jsonl"
    records = [json.loads(line) for line in journal.read_text().splitlines()]
    for record in records:
        if record["is"] == "opened":
            record["time"] = 1000
        if record["is"] == "ended":
            record["started"], record["ended"] = (1000 + time for time in spans[record["id"]])
    journal.write_text("".join(json.dumps(record) + "\n" for record in records))


def test_each_run_is_a_job_and_the_trace_simulates_to_the_same_order(bench):
    rows = bench.run("""
        tasks:
          build: {run: "true"}
          test: {run: "exit ${{ code }}", params: {code: [0, 1], word: ["=a,b"]}, needs: build}
          merge: {run: "true", needs: test}
        """)
    campaigns.write_logs(view(), "logs")
    assert sorted(path.name for path in Path("logs").iterdir()) == sorted(FILES)
    made = {row["id"]: row for row in rows if row["status"] != "skipped"}
    jobs = read("job")
    assert {job["job_id"]: job["status"] for job in jobs} == {id: row["status"] for id, row in made.items()}
    assert len(jobs) == 3 and "code=1 word==a,b" in [job["params"] for job in jobs]
    for job in jobs:
        assert float(job["actual_duration"]) >= made[job["job_id"]]["metrics"]["wall_s"] - 1e-3
        assert job["submit_time"] == ("0" if job["task"] == "build" else jobs[0]["end_time"])
    assert max(int(row["num_running_jobs"]) for row in read("cluster")) == 1
    assert read("cluster")[-1]["num_finish_jobs"] == "3"

    Path("trace.csv").write_bytes(campaigns.to_trace(view()))
    trace = read_trace("trace.csv")
    ran = Simulation(trace, Cluster((Node(cpus=1),), "cpu"), SimulationSettings("fifo")).run()
    assert [job.id for job in trace.jobs] == [job["job_id"] for job in jobs] and ran.start_s == sorted(ran.start_s)
    assert [job.duration_s for job in trace.jobs] == pytest.approx([float(job["actual_duration"]) for job in jobs])


def test_real_monitors_fill_the_resource_files(bench):
    [row] = bench.run("run: sleep 0.2\nmonitors: [cpu, memory, network]")
    campaigns.write_logs(view(), "logs")
    watched = series.read(bench.results / row["dir"])
    cores = len(re.findall(r"^cpu\d", Path("/proc/stat").read_text(), re.M))
    for name, column, metric, scale in (
        ("cpu", "cpu0", "cpu_percent", cores / 100),
        ("network", "in0", "network_received_bytes_per_s", 1e-6),
    ):
        samples = [value * scale for each in watched if each.name == metric for value in each.values]
        assert float(read(name)[1][column]) == pytest.approx(samples[0], abs=1e-3)


def test_samples_hold_for_their_spans_on_the_right_gpus_and_end_with_their_run(bench):
    rows = bench.run("""
        sites: {local: {gpus: [0, 1], slots: 2}}
        params: {n: [0, 1]}
        resources: {gpus: 1}
        run: echo
        """)
    retime(bench, {rows[0]["id"]: (1, 5), rows[1]["id"]: (2, 8)})
    cores = [["core_percent", f"cpu{core}", "%"] for core in range(4)]
    columns = [["cpu_percent", None, "%"], ["network_sent_bytes_per_s", None, "B/s"], *cores]
    for row, gpu, lines in (
        (rows[0], "1", [[0, 2, 2, [50, 3e6]], [0, 4, 2, [25, 1e6]], [1, 0, 0, [80, 2**30]], [1, 3, 0, [40, 2**31]]]),
        (rows[1], "0", [[1, 0, 0, [10, 2**30]], [2, 0, 0, [2**32]]]),
    ):
        notes = [
            {"host": row["hosts"][0], "start": 5},
            {"group": 0, "columns": columns},
            {"group": 1, "columns": [["gpu_percent", gpu, "%"], ["gpu_memory_bytes", gpu, "B"]]},
            {"group": 2, "columns": [["memory_used_bytes", None, "B"]]},
        ]
        text = "".join(json.dumps(line) + "\n" for line in (*notes, *lines, {"window_s": 4}))
        (bench.results / row["dir"] / "monitors.jsonl").write_text(text)
    campaigns.write_logs(view(), "logs")

    def at(name, *columns):
        return {float(row["time"]): tuple(row[column] for column in columns) for row in read(name)}

    assert at("gpu", "gpu0", "gpu1") == {
        0: ("0", "0"),
        1: ("0", "0.8"),
        2: ("0.1", "0.8"),
        3: ("0.1", "0.8"),
        4: ("0.1", "0.4"),
        5: ("0.1", "0"),
        8: ("0", "0"),
    }
    assert [at("cpu", "cpu0")[time] for time in (1, 3, 8)] == [("2",), ("1",), ("0",)]
    assert [at("network", "out0")[time] for time in (2, 4)] == [("3",), ("1",)]
    assert at("memory", "max")[2] == ("4",)
    assert [row["avg_gpu_utilization"] for row in read("cluster") if row["delta"] == "2"] == ["45"]


def test_results_with_no_finished_run_give_empty_logs_and_an_empty_trace(bench):
    bench.run("run: 'true'\nresources: {cpus: 100000}")
    campaigns.write_logs(view(), "logs")
    Path("trace.csv").write_bytes(campaigns.to_trace(view()))
    assert read("job") == read("cluster") == [] and not read_trace("trace.csv").jobs
    with pytest.raises(InputError, match="Name a folder"):
        campaigns.write_logs(view(), None)


def test_the_command_takes_a_tick_and_refuses_options_that_it_would_ignore(bench):
    (row,) = bench.run("run: 'true'")
    retime(bench, {row["id"]: (10, 45)})
    assert not CliRunner().invoke(export, ["--format", "cluster-logs", "--tick", "20", "-o", "logs"]).exception
    rows = [(row["delta"], row["num_running_jobs"]) for row in read("cluster")]
    assert rows == [("0", "0"), ("20", "1"), ("40", "1"), ("60", "0")]
    for words in (["--tick", "20"], ["--rows", "samples", "--format", "cluster-logs", "-o", "logs"]):
        assert str(CliRunner().invoke(export, words).exception).startswith(words[0])
