"""One user's campaigns share a host, and runs that name their CPUs get cores of their own."""

import json
import os
import shlex
import signal
import sys

import pytest
from support.bench import BENCHYARD, finish, kill, most_at_once, wait_for
from support.busy_host import next_message

from benchyard.agent.rules.capacity import Capacity
from benchyard.agent.service import registry
from benchyard.agent.service.sharing import lacking
from benchyard.agent.system import cores
from benchyard.agent.system.cores import Core

HOLD = "touch begun; until [ -e go ]; do sleep 0.02; done"
CPUS = sorted(os.sched_getaffinity(0))
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="pinning needs two CPUs")


def claim(slots=4, cpus=0, gpus=(), gib=0, exclusive=False):
    return {"takes": [cpus, len(gpus), gib << 30, exclusive], "slots": slots, "gpus": list(gpus)}


@pytest.mark.parametrize(
    ("wanted", "held", "reason"),
    [
        (claim(), [claim()] * 3, None),
        (claim(), [claim()] * 4, "a slot"),
        (claim(slots=1), [claim()], "a slot"),
        (claim(), [claim(slots=1)], "a slot"),
        (claim(exclusive=True), [claim()], "the whole host"),
        (claim(), [claim(exclusive=True)], "an exclusive run to end"),
        (claim(cpus=4), [claim(cpus=4)], None),
        (claim(cpus=4), [claim(cpus=4), claim()], "4 CPUs"),
        (claim(), [claim(cpus=8)], "1 CPU"),
        (claim(gib=6), [claim(gib=10)], None),
        (claim(gib=7), [claim(gib=10)], "7.0 GiB of memory"),
        (claim(gpus="?"), [claim(gpus="0")], None),
        (claim(gpus="??"), [claim(gpus="0")], "2 GPUs"),
        (claim(gpus="??"), [claim(gpus="23")], None),
    ],
)
def test_a_run_waits_for_what_other_campaigns_hold(wanted, held, reason):
    assert lacking(wanted, held, Capacity(wanted["slots"], 8, 2, 16 << 30), ["0", "1"]) == reason


def test_hosts_and_jobs_that_share_a_folder_have_files_of_their_own(monkeypatch):
    paths = {registry.default_path()}
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    paths.add(registry.default_path())
    monkeypatch.setattr(registry.facts, "machine", lambda: "node2/same-boot")
    paths.add(registry.default_path())
    assert len(paths) == 3


def test_cores_are_whole_idle_and_in_one_package_where_that_can_be():
    places = {cpu: Core(cpu % 8 // 4, cpu % 8) for cpu in range(16)}  # CPU n+8 is the second thread of CPU n
    assert cores.choose(4, places, taken=[]) == [0, 1, 8, 9]
    assert cores.choose(1, places, taken=[0]) == [1]
    assert cores.choose(6, places, taken=[0, 1, 8, 9]) == [4, 5, 6, 12, 13, 14]
    assert cores.choose(2, places, taken=[], busy=[0, 9]) == [2, 10]
    assert cores.choose(15, places, taken=[0], busy=[1]) == list(range(1, 16))
    assert cores.choose(16, places, taken=[0]) == []


def start_holder(bench, more=""):
    bench.write(
        f"{more}\nrun: |\n  echo $CUDA_VISIBLE_DEVICES $(grep Cpus_allowed_list /proc/$$/status) >>log\n  {HOLD}",
        "first.yaml",
    )
    holder = bench.start("run", "first.yaml")
    wait_for((bench.folder / "begun").exists)
    return holder


def test_the_second_campaign_says_what_it_waits_for_and_then_runs(bench, sharing_dir):
    holder = start_holder(bench)
    bench.write("run: test -e go")
    waiter = bench.start("run", "-q", "c.yaml")
    said = next_message(waiter)
    assert "waiting for a slot on " in said and 'behind your campaign "first" (' in said and "results/first)" in said
    assert wait_for(lambda: bench.status()["jobs"])[0]["reason"] in said
    assert [row["status"] for row in bench.rows()] == ["pending"]
    bench.write("", "go")
    finish(holder)
    finish(waiter)
    assert not bench.status()["jobs"] and not list(sharing_dir.iterdir())


@needs_two_cpus
def test_campaigns_with_slots_overlap_on_gpus_and_cores_of_their_own(bench):
    shared = "sites: {local: {slots: 2, gpus: [0, 1]}}\nresources: {gpus: 1, cpus: 1}"
    holder = start_holder(bench, shared)
    bench.run(f"{shared}\nrun: |\n  echo $CUDA_VISIBLE_DEVICES $(grep Cpus_allowed_list /proc/$$/status) >>log")
    bench.write("", "go")
    finish(holder)
    first, second = map(str.split, bench.lines())
    assert (first[0], second[0]) == ("0", "1")
    assert first[2] != second[2] and {int(first[2]), int(second[2])} <= set(CPUS)


@needs_two_cpus
def test_only_runs_that_share_the_host_and_name_their_cpus_are_pinned(bench):
    bench.write("import os\nprint(sorted(os.sched_getaffinity(0)))", "show.py")
    rows = bench.run(f"""
        sites: {{local: {{slots: 2}}}}
        run: {sys.executable} -IS show.py
        tasks:
          named: {{resources: {{cpus: 1}}, repeat: 2}}
          unnamed: {{}}
          exclusive: {{resources: {{cpus: 1, exclusive: true}}}}
    """)
    assert [len(json.loads(bench.output(row))) for row in rows] == [1, 1, len(CPUS), len(CPUS)]


def test_a_file_that_others_could_write_is_not_used(bench, sharing_dir, caplog):
    sharing_dir.mkdir()
    os.symlink(bench.write("mine", "victim"), registry.default_path())
    assert [row["status"] for row in bench.run("run: 'true'")] == ["passed"]
    assert "does not wait for your others" in caplog.text and bench.lines("victim") == ["mine"]


@pytest.mark.slow
def test_a_killed_campaign_holds_nothing_and_a_waiting_one_can_be_stopped(bench):
    holder = start_holder(bench)
    victims = set(bench.processes())
    bench.write("run: 'true'")
    for interrupted in (True, False):
        waiter = bench.start("run", "-q", "c.yaml")
        assert "waiting for a slot" in next_message(waiter)
        if interrupted:
            waiter.send_signal(signal.SIGINT)
            finish(waiter, 130)
    kill(victims)
    finish(holder, -signal.SIGKILL)
    finish(waiter)
    assert [(row["status"], row["attempts"]) for row in bench.rows()] == [("passed", 1)]


@pytest.mark.slow
def test_campaigns_take_turns_and_never_overlap(bench):
    holder = start_holder(bench)
    waiters = []
    for name in "ab":
        bench.write(f"repeat: 20\nrun: echo +{name} >>turns; sleep 0.01; echo -{name} >>turns", f"{name}.yaml")
        waiters.append(bench.start("run", "-q", f"{name}.yaml"))
        assert "waiting" in next_message(waiters[-1])
    bench.write("", "go")
    for process in (holder, *waiters):
        finish(process)
    turns = bench.lines("turns")
    assert len(turns) == 80 and most_at_once(turns) == 1
    assert turns[:4] == ["+a", "-a", "+b", "-b"]


@pytest.mark.slow
@pytest.mark.parametrize("clear", ["", "env -u BENCHYARD_CAMPAIGNS -u BENCHYARD_RUN_DIR"])
def test_a_campaign_that_a_run_starts_waits_neither_for_it_nor_for_those_behind_it(bench, clear):
    bench.write("resources: {exclusive: true}\nrun: echo inner >>order", "inner.yaml")
    bench.write(f"run: {HOLD}; {clear} {shlex.join(BENCHYARD)} run inner.yaml", "outer.yaml")
    outer = bench.start("run", "outer.yaml")
    wait_for((bench.folder / "begun").exists)
    bench.write("run: echo third >>order")
    third = bench.start("run", "-q", "c.yaml")
    assert "waiting" in next_message(third)
    bench.write("", "go")
    finish(outer)
    finish(third)
    assert bench.lines("order") == ["inner", "third"]
