"""`benchyard simulate`, as a user calls it."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchyard import InputError
from benchyard.cli.commands.simulate import simulate

TRACE = "job_id,num_gpu,submit_time,duration\na,8,0,100\nb,2,10,20\nc,4,15,40\n"
CLUSTER = "--nodes 2 --gpus-per-node 4"
SPEC = "num_switch,num_node_p_switch,num_gpu_p_node,num_cpu_p_node,mem_p_node\n2,1,4,16,64\n"


@pytest.fixture(autouse=True)
def _with_a_trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(TRACE)
    Path("cluster.csv").write_text(SPEC)


def run(words, status=0):
    result = CliRunner().invoke(simulate, words.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def figures(words):
    return json.loads(run(f"{words} --format json").stdout)


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*.*"))


def test_figures_are_printed_for_each_policy():
    fifo, shortest = figures(f"t.csv {CLUSTER} --policy FIFO,shortest")
    assert fifo == {
        "policy": "fifo",
        "placement": "count",
        "jobs": 3,
        "left_out": 0,
        "mean_jct_s": 111.666667,
        "median_jct_s": 110,
        "p95_jct_s": 123.5,
        "mean_wait_s": 58.333333,
        "median_wait_s": 85,
        "p95_wait_s": 89.5,
        "makespan_s": 140,
        "utilization": 0.892857,
        "preemptions": 0,
    }
    assert (shortest["makespan_s"], shortest["preemptions"]) == (145, 1)
    assert "111.67" in run(f"t.csv {CLUSTER}").stdout


def test_logs_have_the_forks_headers_and_full_rows():
    run(f"t.csv {CLUSTER} --policy shortest --placement yarn -o out")
    logs = {name: Path("out", name).read_text().splitlines() for name in files("out") if name != "summary.csv"}
    assert {name: lines[0] for name, lines in logs.items()} == {
        "cluster.csv": "delta,num_idle_nodes,num_busy_nodes,num_busy_gpus,num_idle_gpus,avg_gpu_utilization,"
        "avg_gpu_memory_allocated,avg_pending_time,median_pending_time,max_pending_time,num_running_jobs,"
        "num_queuing_jobs,num_finish_jobs",
        "job.csv": "job_id,num_gpu,submit_time,start_time,end_time,original_duration,actual_duration,jct,preempt",
        "cpu.csv": "time,cpu0,cpu1",
        "gpu.csv": "time,gpu0,gpu1,gpu2,gpu3,gpu4,gpu5,gpu6,gpu7",
        "memory.csv": "time,max,99th,95th,med",
        "network.csv": "time,in0,out0,in1,out1",
    }
    assert logs.pop("job.csv")[-1] == "a,8,0,0,145,100,100,145,1"
    assert (logs["gpu.csv"][3], logs["cpu.csv"][3]) == ("15,1,1,0,0,1,1,1,1", "15,12,24")
    for lines in logs.values():
        assert [line.split(",")[0] for line in lines[1:]] == ["0", "10", "15", "30", "55", "145"]
        assert len({line.count(",") for line in lines}) == 1
    run(f"t.csv {CLUSTER} -o out")
    assert files("out") == ["cluster.csv", "job.csv", "summary.csv"]


def test_a_known_model_gives_the_traffic_between_nodes():
    Path("t.csv").write_text("job_id,num_gpu,submit_time,duration,iterations,model_name\na,8,0,100,50,resnet50\n")
    run(f"t.csv {CLUSTER} --placement yarn -o out")
    assert Path("out/network.csv").read_text().splitlines()[1] == "0,204,204,204,204"


@pytest.mark.parametrize("text", ["; Version: 2\n", TRACE.partition("\n")[0], '{"jobs": [], "profiles": {}}'])
def test_an_empty_trace_gives_empty_logs(text):
    Path("t.csv").write_text(text)
    [row] = figures(f"t.csv {CLUSTER} --placement yarn --charts svg --tick 1 -o out")
    assert (row["jobs"], row["mean_jct_s"]) == (0, None)
    assert [Path("out", name).read_text().count("\n") for name in files("out") if name != "summary.csv"] == [1] * 6
    assert "0 jobs" in run("t.csv").stdout


@pytest.mark.parametrize(
    ("words", "size"),
    [
        ("", "8 processors in 2 nodes"),
        ("--nodes 3", "12 processors in 3 nodes"),
        ("--cpus-per-node 1", "8 processors in 8 nodes"),
        ("--cluster cluster.csv", "32 processors in 2 nodes"),
        (CLUSTER, "8 GPUs in 2 nodes"),
    ],
)
def test_a_trace_of_processors_may_bring_its_cluster(words, size):
    Path("t").write_text("; MaxNodes: 2\n; MaxProcs: 8\n1 0 0 5 6" + " -1" * 13)
    assert f"1 job on {size}." in run(f"t {words} --placement greedy -o out").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--nodes 1 --gpus-per-node 4", "t.csv:2: job a needs 8 GPUs, but the cluster has 4"),
        ("--cluster cluster.csv --placement count,yarn", "t.csv:2: job a needs 8 GPUs, but yarn keeps to one switch"),
        ("", "Give --nodes and --gpus-per-node"),
        ("--nodes 8", "these jobs need GPUs"),
        ("--nodes 999999999 --gpus-per-node 8", "--nodes: a cluster may have"),
        ("--cluster cluster.csv --nodes 2", "Leave out --nodes"),
        ("--cluster cluster.csv -o .", "the logs would replace cluster.csv"),
        (f"{CLUSTER} -o t.csv", "cannot write in t.csv"),
        (f"{CLUSTER} --policy fifo,dlas-gup", 'Did you mean "dlas-gpu"'),
        (f"{CLUSTER} --policy horus", "Use --policy fjf --placement pack"),
        (f"{CLUSTER} --placement pack", "Give it with --gpu-memory"),
        (f"{CLUSTER} --history cluster.csv", "a history needs a column duration"),
        (f"{CLUSTER} --policy gone.py:X", "there is no file gone.py"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(words, message):
    with pytest.raises(InputError, match=message):
        run(f"t.csv -o out {words}")
    assert files(".") == ["cluster.csv", "t.csv"] and Path("cluster.csv").read_text() == SPEC


@pytest.mark.parametrize("words", ["--tick 0", "--slice nan", "--queue-limits 640,160", "--span-slowdown 0.5"])
def test_a_bad_number_is_refused(words):
    assert words.split()[0] in run(f"t.csv {CLUSTER} {words}", status=2).stderr


def test_slices_too_short_ever_to_finish_are_refused():
    Path("t.csv").write_text(TRACE + "d,1,0,1e9\n")
    with pytest.raises(InputError, match=r"--slice: jobs would take about 1,000,000,160 turns"):
        run(f"t.csv {CLUSTER} --policy time-slice --slice 1s")


def own(body, settings=""):
    Path("mine.py").write_text(f"class Mine:\n    {settings}\n    def priority(self, job):\n        {body}\n")
    return f"t.csv {CLUSTER} --policy mine.py:Mine"


def test_a_users_policy_can_do_what_a_built_in_one_does():
    words = own("print(job); return job.duration_s - job.done_s", "preempt = True")
    mine, built_in = figures(f"{words} --policy shortest --charts none -o out")
    assert {**mine, "policy": "shortest"} == built_in and mine["preemptions"] == 1
    assert Path("out/Mine/job.csv").read_text() == Path("out/shortest/job.csv").read_text()


def test_a_users_policy_is_asked_again_as_often_as_it_says():
    [row] = figures(own("return job.waited_s < 12, not job.running", "preempt, every_s = True, 4"))
    assert row["preemptions"] > 0 and row["median_wait_s"] < 85


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return job.gpus", "mine.py:4: the policy raised AttributeError"),
        ("return (", "mine.py:4: the policy raised SyntaxError"),
        ("raise SystemExit(0)", "mine.py:4: the policy raised SystemExit"),
        ("return float('nan')", "gave nan for job a"),
        ("pass", "gave None for job a"),
    ],
)
def test_a_fault_in_a_users_policy_is_shown_where_it_is(body, message):
    with pytest.raises(InputError, match=message):
        run(own(body))


def test_a_users_policy_may_import_a_file_beside_it_and_is_told_of_wrong_names():
    Path("own").mkdir()
    Path("own/ranking_beside.py").write_text("def rank(job): return job.duration_s - job.done_s")
    text = "from ranking_beside import rank\nclass P:\n  preempt = True\n  def priority(self, job): return rank(job)"
    Path("own/p.py").write_text(text)
    own, shortest = figures(f"t.csv {CLUSTER} --policy own/p.py,shortest")
    assert own["mean_jct_s"] == shortest["mean_jct_s"] and own["preemptions"] > 0
    for right, wrong, message in [
        ("preempt", "preemptive", "Call it `preempt`"),
        ("rank(job)", "job.gpus", "id, size"),
    ]:
        Path("own/p.py").write_text(text.replace(right, wrong))
        with pytest.raises(InputError, match=message):
            run(f"t.csv {CLUSTER} --policy own/p.py")


@pytest.mark.parametrize(("theirs", "ours"), [("FCFS", "fifo"), ("srtf", "shortest")])
def test_a_name_from_the_literature_leads_to_the_same_policy(theirs, ours):
    with pytest.raises(InputError, match=f"Use --policy {ours}\\."):
        run(f"t.csv {CLUSTER} --policy {theirs}")


def test_logs_of_an_earlier_simulation_are_kept_and_named():
    for _ in range(2):
        assert "Warning" not in run(f"t.csv {CLUSTER} -o out").stderr
    assert "such as out/job.csv" in run(f"t.csv {CLUSTER} -o out --policy fifo,easy --charts none").stderr
    assert Path("out/job.csv").exists()


def test_a_policy_under_which_nothing_would_end_is_stopped(monkeypatch):
    monkeypatch.setattr("benchyard.traces.simulator.engine._MOST_FRUITLESS_PREEMPTIONS", 100)
    with pytest.raises(InputError, match="none would end"):
        run(own("return job.running", "preempt, every_s = True, 1") + " --preemption-cost 5")


@pytest.mark.slow
def test_a_comparison_is_drawn():
    run(f"t.csv {CLUSTER} --policy fifo,shortest --placement count,balance --charts svg -o out")
    assert "shortest_balance/gpu.csv" in files("out")
    pictures = {name: Path(f"out/{name}.svg").read_text() for name in ("completion", "utilization", "gantt", "demand")}
    assert pictures["completion"].count('"line mark"') == pictures["utilization"].count('"area mark"') == 4
    assert pictures["demand"].count('"area mark"') == 3
    # Three jobs, one of which `shortest` splits in time, and two of which `balance` splits over the nodes.
    assert pictures["gantt"].count('"rect mark"') == 3 + 5 + 4 + 6
