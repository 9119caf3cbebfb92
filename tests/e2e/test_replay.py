"""`replay`, on the fake LSF."""

import csv
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.bench import finish, kill, wait_for

from benchyard.cli import benchyard
from benchyard.errors import BenchyardError, InputError, SiteError

REPLAY = ("replay", "t.csv", "--site", "here", "--speedup", "100", "-o", "out")
SHAPE = ("--nodes", "2", "--cpus-per-node", "4")
STORED = Path(__file__).parents[1] / "stored/replay-1/replay.jsonl"
HOUR = 360_000  # of real time


def trace(*jobs, columns="job_id,num_cpu,submit_time,duration"):
    Path("t.csv").write_text("\n".join([columns, *jobs, ""]))


def invoke(*arguments, status=0):
    done = CliRunner().invoke(benchyard, arguments, standalone_mode=False, catch_exceptions=False)
    assert done.return_value == status, done.output
    return done


def read(name):
    with open(f"out/{name}.csv", newline="") as file:
        return list(csv.DictReader(file))


def jobs():
    return {row["job_id"]: row for row in read("job")}


def journal(kind):
    lines = Path("out/replay.jsonl").read_text().split("\n")[:-1] if os.path.exists("out/replay.jsonl") else []
    return [entry for entry in map(json.loads, lines) if entry["is"] == kind]


def has_started(key):
    return any("hosts" in path.read_text() for path in Path("out").glob(f".jobs-*/{key}.notes"))


def wrap(farm, monkeypatch, name, lines):
    """Put a script in front of a command, which it knows as `$real`."""
    path = farm.bench.write(f"#!/bin/sh\nreal={shutil.which(name)}\n{lines}\n", f"../wrappers/{name}")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{path.parent}:{os.environ['PATH']}")


def test_jobs_run_with_their_sizes_and_the_logs_have_their_true_times(farm, monkeypatch):
    clock = f"date +%s.%N >>{farm.shared}/$LSB_JOBID"
    wrap(farm, monkeypatch, "sleep", f"{clock}; $real $1; {clock}")
    trace(
        "=wide $(x),6,1000,30,", "after,4,1020,10,12000", "nil,1,1020,0,",
        columns="job_id,num_cpu,submit_time,duration,walltime",
    )  # fmt: skip
    invoke(*REPLAY, *SHAPE)
    epoch = journal("started")[0]["epoch"]
    real = {job.id: job for job in farm.lsf.jobs()}
    for name, arrival, size, minutes in (("'=wide $(x)", 1000, 6, 2), ("after", 1020, 4, 3), ("nil", 1020, 1, 1)):
        row = jobs()[name]
        job = real.pop(row["scheduler_id"])
        assert (sum(job.hosts.values()), job.minutes, row["hosts"]) == (size, minutes, " ".join(sorted(job.hosts)))
        start, end = (epoch + (float(row[key]) - 1000) / 100 for key in ("start_time", "end_time"))
        asleep, awake = map(float, (farm.shared / job.id).read_text().split())
        assert epoch + (arrival - 1000) / 100 <= start <= asleep <= awake <= end
        assert float(row["actual_duration"]) >= float(row["original_duration"]) - 0.01
        assert float(row["submit_time"]) - float(row["submit_lag"]) == pytest.approx(arrival)
    assert not real
    assert not list(Path("out").glob(".jobs-*"))


def test_a_refused_job_is_reported_with_its_line(farm):
    farm.lsf.configure(queues={"normal": {"minutes": 10}})
    trace("short,1,0,0,", "long,1,0,1,90000", columns="job_id,num_cpu,submit_time,duration,walltime")
    done = invoke(*REPLAY, status=1)
    assert "t.csv:3: job long is refused: bsub: RUNLIMIT" in done.stderr
    assert "1 done, 1 refused" in done.stderr
    assert [jobs()["long"][key] for key in ("status", "start_time", "trace_line")] == ["refused", "", "3"]


@pytest.fixture
def finished(farm):
    """A replay that is over, as the first format of the journal has it."""
    trace(
        "wide,6,1000,30,", "long,1,1005,1,90000", "after,4,1020,10,12000",
        columns="job_id,num_cpu,submit_time,duration,walltime",
    )  # fmt: skip
    os.mkdir("out")
    shutil.copy(STORED, "out")


def test_a_finished_replay_only_writes_its_logs_again(farm, finished):
    assert "2 done, 1 refused" in invoke(*REPLAY, *SHAPE, status=1).stderr
    assert {int(row["num_busy_gpus"]) + int(row["num_idle_gpus"]) for row in read("cluster")} == {8}
    assert max(int(row["cpu0"]) + int(row["cpu1"]) for row in read("cpu")) == 6
    assert not farm.lsf.calls()


def test_a_comparison_gives_the_gap_of_each_job_that_finished(finished):
    done = invoke("replay", "-o", "out", "--compare", "fifo", status=1)
    gaps = [
        [row[key] for key in ("job_id", "simulated_start_time", "simulated_end_time", "end_gap")] for row in read("gap")
    ]
    assert gaps == [["wide", "1000", "1030", "4"], ["after", "1030", "1040", "6"]]
    assert done.stdout.splitlines()[-1].split()[:2] == ["fifo", "2"]


def test_a_replay_is_compared_with_the_logs_of_simulations(finished):
    invoke("simulate", "t.csv", "--nodes", "4", "--cpus-per-node", "4", "-o", "roomy", status=None)
    invoke("replay", "-o", "out", "--compare", "roomy", status=1)
    assert {row["job_id"]: row["simulated_start_time"] for row in read("gap")}["after"] == "1020"
    invoke("simulate", "t.csv", *SHAPE, "--policy", "fjf,sjf", "--charts", "none", "-o", "two", status=None)
    invoke("replay", "-o", "out", "--compare", "two", "--compare", "fifo,easy", status=1)
    assert [*dict.fromkeys(row["against"] for row in read("gap"))] == ["two/fjf", "two/sjf", "fifo", "easy"]


def test_a_folder_or_a_simulation_of_another_replay_is_refused(finished):
    invoke("simulate", "t.csv", *SHAPE, "-o", "simulated", status=None)
    with pytest.raises(InputError, match="holds a replay at --speedup 100"):
        invoke(*REPLAY, "--speedup", "5")
    trace("after,4,1020,11")
    with pytest.raises(InputError, match="holds a replay of another trace"):
        invoke(*REPLAY)
    with pytest.raises(InputError, match=r"simulated/job.csv:\d: job after lasts 10 s here, and 11 s"):
        invoke(*REPLAY, "-o", "other", "--compare", "simulated")


def test_bad_input_is_refused_before_anything_is_submitted(farm):
    trace("a,1,0,1", "b,9,0,1")
    for arguments, said in [
        ((*REPLAY, *SHAPE), "t.csv:3: job b needs 9 processors, but here has 8"),
        ((*REPLAY, "--cpus-per-node", "4"), "Give --nodes too"),
        ((*REPLAY, "--site", "local"), "needs a batch scheduler"),
        ((*REPLAY, "--site", "here@12"), "is one job"),
        ((*REPLAY, "--compare", "fifi"), 'Did you mean "fifo"'),
        ((*REPLAY, "--compare", "out"), "the replay itself"),
        (("replay", "t.csv", "-o", "out"), "--site: name"),
        (("replay", "--cancel", "-o", "out"), "there is no replay in out"),
    ]:
        with pytest.raises(BenchyardError, match=said):
            invoke(*arguments)
    assert not farm.lsf.jobs() and not os.path.exists("out/replay.jsonl")


@pytest.mark.slow
def test_a_cluster_that_refuses_every_request_for_gpus_is_explained(farm):
    trace("a,1,0,1", columns="job_id,num_gpu,submit_time,duration")
    assert "replay with --nodes and --cpus-per-node" in invoke(*REPLAY, status=1).stderr


def test_an_empty_trace_gives_empty_logs(farm):
    trace()
    invoke(*REPLAY, "--compare", "fifo")
    assert read("job") == read("cluster") == read("gap") == []


@pytest.mark.slow
def test_a_slow_submission_does_not_hold_back_the_next(farm, monkeypatch):
    gate = farm.shared / "second"
    wait = f"until [ -e {gate} ]; do sleep 0.05; done"
    wrap(farm, monkeypatch, "bsub", f'case $2 in *-0-0) {wait}; $real "$@";; *) $real "$@"; touch {gate};; esac')
    trace("slow,1,0,1", "next,1,1,1")
    invoke(*REPLAY)
    assert [job.name[-3:] for job in farm.lsf.jobs()] == ["1-0", "0-0"] and float(jobs()["slow"]["submit_lag"]) > 1


@pytest.mark.slow
def test_through_a_login_each_job_runs_once_whatever_befalls_its_submission(farm):
    farm.describe("login: login, root: ROOT")
    farm.lsf.configure(pending_cap=2, paused=True)
    farm.lsf.spoil_submissions("twice", "fail", "lose")
    trace(*(f"{n},1,{n},5" for n in range(5)))
    process = farm.bench.start(*REPLAY)
    wait_for(lambda: len(farm.lsf.calls("bsub")) > 5)
    farm.lsf.configure(paused=False)
    assert "waiting to submit" in finish(process)
    done = farm.lsf.jobs("DONE")
    assert len(done) == 5 and {row["scheduler_id"] for row in jobs().values()} == {job.id for job in done}
    assert not farm.queue() and not list(farm.shared.glob("root/*/replays/*"))


@pytest.mark.slow
def test_after_kill_9_the_same_command_neither_doubles_nor_loses_a_job(farm, monkeypatch):
    """It dies with one job known to be queued, one queued with no reply yet, and one meant but never sent."""
    hang = f"[ -e {farm.shared}/sound ] || exec sleep 600"
    wrap(farm, monkeypatch, "bsub", f'case $2 in *-2-0) {hang};; esac; $real "$@"; case $2 in *-1-0) {hang};; esac')
    trace("a,1,0,5", "b,1,0,5", "c,1,0,5")
    process = farm.bench.start(*REPLAY)
    wait_for(lambda: len(journal("submitting")) == 3 and journal("submitted") and len(farm.lsf.jobs("DONE")) == 2)
    assert "is being replayed by process" in farm.bench.cli(*REPLAY, status=3).stderr
    process.kill()
    finish(process, -9)
    wait_for(lambda: not any(line.startswith("sleep 600") for line in farm.running()))
    farm.lsf.forget(history=True)
    (farm.shared / "sound").touch()
    with open("out/replay.jsonl", "a") as file:
        file.write('{"is":"tak')
    resumed_s = (time.time() - journal("started")[0]["epoch"]) * 100
    invoke(*REPLAY)
    assert [float(jobs()[name]["end_time"]) < resumed_s for name in "abc"] == [True, True, False]
    assert sorted(job.name[-3:] for job in farm.lsf.jobs()) == ["0-0", "1-0", "2-0"]
    assert [row["status"] for row in jobs().values()] == ["done"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("how", ["running", "killed", "hung up"])
def test_cancel_leaves_nothing_in_the_queue(farm, how):
    trace(f"a,8,0,{HOUR}", f"b,8,0,{HOUR}", f"later,1,{HOUR},5")
    process = farm.bench.start(*REPLAY)
    wait_for(lambda: len(journal("submitted")) == 2)
    wait_for(lambda: has_started("0-0") or has_started("1-0"))
    if how == "killed":
        process.kill()
        finish(process, -9)
    if how == "hung up":
        process.send_signal(signal.SIGHUP)
        assert "jobs may still be in the queue" in finish(process, 130)
    invoke("replay", "--cancel", "-o", "out")
    if how == "running":
        finish(process, 130)
    assert not farm.queue() and not list(Path("out").glob(".jobs-*"))
    rows = jobs()
    assert {name: row["status"] for name, row in rows.items()} == {"a": "stopped", "b": "stopped"}
    assert sorted(bool(row["start_time"]) for row in rows.values()) == [False, True]


@pytest.mark.slow
def test_ctrl_c_empties_the_queue_and_the_replay_goes_on_where_its_clock_stood(farm):
    trace(f"a,1,0,{HOUR}")
    for turn in range(2):
        process = farm.bench.start(*REPLAY)
        wait_for(lambda: has_started(f"0-{turn}"))  # noqa: B023
        process.send_signal(signal.SIGINT)
        finish(process, 130)
        assert not farm.queue()
    first, second = journal("over")
    assert journal("started")[1]["time_s"] == journal("halting")[0]["time_s"] >= first["end_s"] < second["start_s"]
    asked_s = float(farm.lsf.calls("bsub")[1][-1].split()[-1]) * 100
    assert asked_s == pytest.approx(HOUR - (first["end_s"] - first["start_s"]), abs=0.01)
    assert jobs()["a"]["preempt"] == "1"


@pytest.mark.slow
def test_a_job_that_is_killed_is_reported_and_a_dropped_link_is_made_again(farm):
    trace(f"a,2,0,{HOUR}")
    process = farm.bench.start(*REPLAY)
    wait_for(lambda: journal("submitted") and has_started("0-0"))
    kill(map(int, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()))
    farm.lsf.preempt(farm.lsf.jobs()[0].id)
    said = finish(process, 1)
    assert "Connecting again" in said and "t.csv:2: job a did not finish: job 101 was preempted" in said
    assert jobs()["a"]["status"] == "preempted" and len(farm.lsf.jobs()) == 1


@pytest.mark.slow
def test_a_site_that_runs_no_job_is_blamed_and_the_folder_can_be_used_again(farm):
    trace(*(f"{n},1,0,1" for n in range(3)), f"late,1,{HOUR},1")
    farm.describe("queue: nope")
    with pytest.raises(SiteError, match=r"has taken no job: .*No such queue"):
        invoke(*REPLAY)
    farm.describe()
    farm.lsf.configure(missing_directory=True)
    with pytest.raises(SiteError, match="set a shared `root`"):
        invoke(*REPLAY)
    assert not farm.queue() and not os.path.exists("out/replay.jsonl")
