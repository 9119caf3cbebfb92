"""Ctrl-C, cancel, kill -9 and a full disk."""

import glob
import json
import os
import random
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from support.bench import BENCHYARD, kill, most_at_once, wait_for
from support.variants import variant

pytestmark = pytest.mark.slow
HANGING = """
    repeat: 3
    run: |
      echo begin ${{ run.repeat }} >> log
      if [ ${{ run.repeat }} = 2 -a ! -e go ]; then %s; echo waiting >> log; until [ -e go ]; do sleep 0.05; done; fi
    teardown: echo down >> torn
    """


def hanging(bench, before=":"):
    bench.write(HANGING % before)
    controller = bench.start("run")
    wait_for(lambda: "waiting" in bench.lines())
    wait_for(lambda: statuses(bench)[1] == "running")
    return controller


def statuses(bench):
    return [row["status"] for row in bench.rows()]


def agents(bench):
    """The agent, then its workers."""
    found = [pid for pid, command in bench.processes().items() if "benchyard-agent" in command]
    return sorted(found, key=lambda pid: not is_leader(pid))


def is_leader(pid):
    try:
        return os.getsid(pid) == pid
    except ProcessLookupError:
        return False


def finish(bench):
    Path("go").touch()
    bench.run()
    assert statuses(bench) == ["passed"] * 3
    assert not bench.processes()
    return Counter(line for line in bench.lines() if line.startswith("begin"))


@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGTERM], [signal.SIGTERM, signal.SIGHUP]])
def test_a_signal_stops_in_order_reports_and_leaves_the_campaign_resumable(bench, signals):
    controller = hanging(bench)
    for number in signals:
        os.killpg(controller.pid, number)
    output, messages = controller.communicate(timeout=60)
    assert controller.returncode == 130
    assert "1 of 3" in output
    assert "Traceback" not in messages
    assert statuses(bench) == ["passed", "cancelled", "pending"]
    assert len(signals) > 1 or bench.lines("torn") == ["down"] * 2
    assert not bench.processes()
    assert finish(bench) == {"begin 1": 1, "begin 2": 2, "begin 3": 1}


def test_a_second_ctrl_c_kills_at_once_and_still_reports(bench):
    controller = hanging(bench, "trap 'echo asked >> log' TERM; set +e")
    controller.send_signal(signal.SIGINT)
    wait_for(lambda: "asked" in bench.lines())
    controller.send_signal(signal.SIGINT)
    assert "1 of 3" in controller.communicate(timeout=60)[0]
    assert controller.returncode == 130
    assert bench.lines("torn") == ["down"]  # the second run got no time for its teardown
    assert statuses(bench) == ["passed", "cancelled", "pending"]
    assert not bench.processes()


@pytest.mark.parametrize("controller_is_dead", [False, True])
def test_cancel_works_from_another_process(bench, controller_is_dead):
    controller = hanging(bench)
    if controller_is_dead:
        controller.kill()
        controller.wait()
    bench.cli("cancel")
    controller.communicate(timeout=60)
    assert statuses(bench) == ["passed", "cancelled", "pending"]
    assert not bench.processes()
    assert finish(bench)["begin 1"] == 1


def test_a_new_controller_adopts_a_run_that_is_under_way(bench):
    first = hanging(bench)
    first.kill()
    first.communicate()
    second = bench.start("run")
    wait_for(lambda: len(bench.journal("opened")) == 2)
    Path("go").touch()
    second.communicate(timeout=60)
    assert finish(bench) == {"begin 1": 1, "begin 2": 1, "begin 3": 1}


def test_one_failed_connection_does_not_cost_the_run_that_is_to_be_adopted(bench):
    python = bench.write(f'#!/bin/sh\nrm hiccup 2>/dev/null && exit 1; exec {sys.executable} "$@"', "python")
    python.chmod(0o700)
    bench.write(f"local: {{python: {python}}}", "../config/benchyard/sites.yaml")
    bench.write("{repeat: 3, run: 'echo begin ${{ run.repeat }} >>log; until [ -e go ]; do sleep 0.05; done'}")
    controller = bench.start("run")
    wait_for(bench.lines)
    controller.kill()
    controller.communicate()
    Path("hiccup").touch()
    assert set(finish(bench).values()) == {1} and not Path("hiccup").exists()


def test_work_that_finished_with_no_controller_is_collected(bench):
    controller = hanging(bench)
    controller.kill()
    controller.communicate()
    Path("go").touch()
    wait_for(lambda: b'"ended"' in next(bench.results.glob("work/leases/*/events.jsonl")).read_bytes().splitlines()[-1])
    kill(agents(bench))
    assert finish(bench) == {"begin 1": 1, "begin 2": 1, "begin 3": 1}


@pytest.mark.parametrize("change", [["--fresh"], ["--set", "unused=2"]])
def test_an_adopted_run_that_is_no_longer_wanted_is_ended(bench, change):
    bench.write("params: {unused: 1}\nrun: test -e go || { echo $$ > log; sleep 100; }")
    controller = bench.start("run")
    wait_for(bench.lines)
    controller.kill()
    controller.communicate()
    Path("go").touch()
    bench.cli("run", *change)
    assert [(row["status"], row["attempts"]) for row in bench.rows()] == [("passed", 1)]


@pytest.mark.parametrize("victims", [slice(1), slice(1, None), slice(None)], ids=["agent", "workers", "both"])
def test_a_lost_agent_costs_an_attempt_but_no_retry_and_leaves_nothing(bench, victims):
    controller = hanging(bench, "(setsid sleep 100 & echo $! >> strays)")
    kill(agents(bench)[victims])
    wait_for(lambda: bench.lines().count("waiting") == 2)
    assert int(bench.lines("strays")[0]) not in bench.processes()
    Path("go").touch()
    controller.communicate(timeout=60)
    assert [(row["status"], row["attempts"]) for row in bench.rows()] == [("passed", 1), ("passed", 2), ("passed", 1)]


def test_a_campaign_that_was_moved_while_its_agent_lived_resumes(bench):
    controller = hanging(bench)
    controller.kill()
    controller.communicate()
    Path("results").rename("moved")
    second = bench.start("run", "-o", "moved/c")
    wait_for(lambda: bench.lines().count("waiting") == 2)
    Path("go").touch()
    second.communicate(timeout=60)
    assert [row["attempts"] for row in bench.rows("moved/c")] == [1, 2, 1]


@pytest.mark.parametrize("fate", [shutil.rmtree, lambda path: os.rename(path, "elsewhere")])
def test_results_that_vanish_under_a_campaign_stop_it(bench, fate):
    controller = hanging(bench)
    fate("results")
    assert "was moved or removed during the campaign" in controller.communicate(timeout=60)[1]
    assert controller.returncode == 3


@pytest.mark.parametrize("known", [True, False])
def test_a_printed_secret_is_never_shown_and_does_not_outlast_a_cancel(bench, monkeypatch, known):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    bench.write("secrets: TOKEN\nrun: echo $TOKEN; echo waiting > log; sleep 100")
    controller = bench.start("run")
    wait_for(lambda: bench.lines() and statuses(bench) == ["running"])
    assert "hunter2" not in bench.cli("logs").stdout
    bench.crash()
    controller.communicate()
    if not known:
        monkeypatch.delenv("TOKEN")
    bench.cli("cancel")
    assert not [path for path in bench.results.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def crash_with_a_root(bench, site="{root: host}"):
    """Everything dies while the second run is under way. Returns the journal's lines."""
    text = """
        sites: {local: SITE}
        repeat: 2
        secrets: TOKEN
        metrics: {length: 'length (.+)'}
        run: echo $TOKEN; [ ${{ run.repeat }} = 1 -o -e go ] || { echo >log; sleep 100; }; echo length ${#TOKEN}
        """
    bench.write(text.replace("SITE", site))
    controller = bench.start("run")
    wait_for(lambda: bench.lines() and statuses(bench) == ["passed", "running"])
    wait_for(lambda: len(glob.glob("host/*/*/runs/*/*")) == 1)
    bench.crash()
    controller.communicate()
    Path("go").touch()
    return (bench.results / "journal.jsonl").read_text().splitlines(keepends=True)


def test_a_run_whose_record_was_torn_off_after_its_files_were_collected_is_made_again(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    lines = crash_with_a_root(bench)
    torn = next(place for place, line in enumerate(lines) if '"is":"ended"' in line)
    (bench.results / "journal.jsonl").write_text("".join(lines[:torn]) + lines[torn][:20])
    assert [(row["status"], row["metrics"]["length"]) for row in bench.run()] == [("passed", 15)] * 2


def test_a_host_that_was_given_up_and_has_crashed_keeps_no_secret(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    lines = crash_with_a_root(bench)
    given_up = {"is": "ended", "id": bench.rows()[1]["id"], "n": 1, "status": "failed", "cause": "lost", "again": True}
    (bench.results / "journal.jsonl").write_text("".join(lines) + json.dumps(given_up) + "\n")
    assert [row["attempts"] for row in bench.run()] == [1, 2]
    assert not [path for path in bench.folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert bench.output(bench.journal("late")[0]) == "*" * 15 + "\n" and not list(
        bench.folder.glob("host/*/*/runs/*/*")
    )


@pytest.mark.parametrize("site", ["{root: host}", "{root: host, python: none}"])
def test_an_attempt_whose_order_was_torn_off_the_journal_keeps_no_secret(bench, monkeypatch, site):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    lines = crash_with_a_root(bench, site)
    torn = max(place for place, line in enumerate(lines) if '"is":"ordered"' in line)
    (bench.results / "journal.jsonl").write_text("".join(lines[:torn]))
    assert [row["status"] for row in bench.run()] == ["passed"] * 2
    assert not [path for path in bench.folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_copy_that_a_killed_controller_left_on_a_host_with_no_python_keeps_no_secret(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    crash_with_a_root(bench, "{root: host, python: none}")
    (root,) = bench.folder.glob("host/*/c-*")
    copy = bench.write("hunter2-hunter2", root / bench.rows()[0]["dir"] / "stdout")
    assert [row["attempts"] for row in bench.run()] == [1, 2]
    assert not copy.exists()


def test_a_needed_folder_that_an_earlier_controller_left_on_a_host_keeps_no_secret(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    bench.write("""
        sites: {local: {root: host}}
        secrets: TOKEN
        tasks:
          build: {run: echo $TOKEN}
          use: {needs: build, run: 'echo >log; until [ -e go ]; do sleep 0.02; done; cat ${{ needs.build.dir }}/stdout'}
        """)
    controller = bench.start("run")
    wait_for(bench.lines)
    controller.kill()
    controller.communicate()
    Path("go").touch()
    assert [row["status"] for row in bench.run()] == ["passed"] * 2
    assert not [path for path in bench.folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_checkpoint_that_a_host_kept_while_its_run_went_on_elsewhere_keeps_no_secret(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    text = "sites: {local: {root: host}}\nsecrets: TOKEN\ncheckpoint: true\nretries: 1\n"
    (row,) = bench.run(text + "run: echo out; test ${{ run.attempt }} != 1")
    (root,) = bench.folder.glob("host/*/c-*")
    kept = bench.write("hunter2-hunter2", root / row["dir"] / "state")
    bench.run(text + "run: echo out; test ${{ run.attempt }} != 1\nrepeat: 2")
    assert kept.read_text() == "*" * 15


def test_an_attempt_whose_order_was_torn_off_the_journal_is_not_taken_for_its_successor(bench):
    bench.write("{run: '[ -e log ] || { echo >log; sleep 100; }; echo second', teardown: sleep 0.3}")
    controller = bench.start("run")
    wait_for(bench.lines)
    controller.kill()
    controller.communicate()
    journal = bench.results / "journal.jsonl"
    journal.write_text(journal.read_text().partition('{"is":"ordered"')[0])
    (row,) = bench.run(jobs=2)
    assert bench.output(row) == "second\n"
    ends = [(record["n"], record.get("message")) for record in bench.journal("ended")]
    assert ends == [(1, "its record was damaged"), (2, None)]


def test_a_lost_relay_costs_nothing(bench):
    controller = hanging(bench)
    kill(pid for pid, command in bench.processes().items() if "SHIPPED" in command)
    Path("go").touch()
    controller.communicate(timeout=60)
    assert finish(bench) == {"begin 1": 1, "begin 2": 1, "begin 3": 1}


def test_a_run_that_always_kills_its_worker_fails_as_lost_unless_it_makes_progress(bench):
    (row,) = bench.run("run: kill -9 $PPID; sleep 100")
    assert (row["status"], row["cause"], row["attempts"]) == ("failed", "lost", 6)
    (row,) = bench.run("""
        checkpoint: true
        workdir: ${{ run.dir }}
        run: sleep 0.02; echo >> state; test $(wc -l < state) = 9 || { kill -9 $PPID; sleep 100; }
        """)
    assert (row["status"], row["attempts"]) == ("passed", 9)
    assert row["metrics"]["wall_s"] > 0.12


@pytest.mark.parametrize("seed", [0, variant(1), variant(2)])
def test_kill_9_at_random_moments_ends_with_exactly_one_result_per_run(bench, seed):
    chance = random.Random(seed)
    bench.write("""
        params: {n: {from: 1, to: 30}}
        repeat: 3
        run: echo ${{ run.id }} >> log; (setsid sleep 100 &); sleep 0.03; echo ${{ n }}
        metrics: {said: '(\\d+)'}
        """)
    finished = {}
    for _ in range(5):
        before = len(bench.lines())
        controller = bench.start("run", "-j", 2)
        if chance.random() < 0.8:
            wait_for(lambda before=before, controller=controller: len(bench.lines()) > before or controller.poll() == 0)
        time.sleep(chance.uniform(0, 0.25))
        kill(chance.choice([[], agents(bench)[:1], agents(bench), bench.processes()]))
        time.sleep(chance.choice([0, 0.1]))
        controller.kill()
        controller.communicate()
        if bench.lines():
            starts = Counter(bench.lines())
            finished = {row["id"]: starts[row["id"]] for row in bench.rows() if row["status"] == "passed"} | finished
    bench.cli("run", "-j", 2)
    rows, starts = bench.rows(), Counter(bench.lines())
    assert [(row["status"], row["metrics"]["said"]) for row in rows] == [("passed", r["params"]["n"]) for r in rows]
    assert Counter(r["id"] for r in bench.journal("ended") if r["status"] == "passed") == {r["id"]: 1 for r in rows}
    assert {run_id: starts[run_id] for run_id in finished} == finished
    assert all(starts[row["id"]] <= row["attempts"] for row in rows)
    assert not bench.processes()


def test_an_adopted_run_keeps_its_slot(bench):
    bench.write("repeat: 3\nrun: echo + >> log; sleep 0.7; echo - >> log")
    controller = bench.start("run")
    wait_for(bench.lines)
    controller.kill()
    controller.communicate()
    bench.run()
    assert (len(bench.lines()), most_at_once(bench.lines())) == (6, 1)


def test_a_journal_that_cannot_grow_stops_the_campaign_which_then_resumes(bench):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, resource.RLIM_INFINITY))  # the agent must fit

    bench.write("repeat: 300\nrun: echo ${{ run.id }} >> log")
    bench.run(repeat=1)
    with open(bench.results / "journal.jsonl", "a") as journal:
        journal.write(" " * 3_970_000 + "\n")
    assert "is full" in bench.cli("run", status=3, preexec_fn=limit).stderr
    assert not bench.processes()
    assert Counter(row["status"] for row in bench.run()) == {"passed": 300}
    assert len(bench.lines()) <= 301  # only a run that was stopped is made twice


def test_a_full_disk_stops_the_campaign_and_blames_no_run(bench):
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("this machine gives no private mount namespace, in which to make a small disk")
    bench.write("repeat: 12\nrun: head -c 300000 /dev/zero || true")
    run = f"{shlex.join(BENCHYARD)} run -o disk/results"
    script = f"""
        mkdir disk && mount -t tmpfs -o size=8m tmpfs disk && head -c 6000000 /dev/zero > disk/ballast
        {run} 2> first; echo $? > log; {run} 2> second; echo $? >> log
        rm disk/ballast; {run}; echo $? >> log; cp -r disk/results copy
        """
    subprocess.run([*private, "sh", "-c", script], check=True, capture_output=True)
    assert bench.lines() == ["3", "3", "0"]
    assert all("the disk that holds disk/results is full" in bench.lines(name)[-1] for name in ("first", "second"))
    assert [Path("copy", row["dir"], "stdout").stat().st_size for row in bench.rows("copy")] == [300_000] * 12
