"""The controller and the local agent, with what macOS lacks hidden from both."""

import asyncio
import json
import os
import resource
import shlex
import sys

import pytest
from support.bench import CHECKOUT, finish, kill, wait_for

from benchyard.agent.system import processes
from benchyard.testing import workspace
from benchyard.transport.carrier import spawn

WITHOUT_LINUX = CHECKOUT / "tests/support/without_linux.py"


@pytest.fixture
def mac(bench, monkeypatch):
    python = bench.write(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", str(WITHOUT_LINUX)])} "$@"\n',
        "../python",
    )
    python.chmod(0o755)
    monkeypatch.setenv("WITHOUT_LINUX", str(python))
    monkeypatch.setattr(workspace, "BENCHYARD", [str(python), "-m", "benchyard"])
    return bench


@pytest.mark.slow
def test_a_campaign_runs_and_leaves_nothing(mac):
    mac.write("""
        activate: export WORD=hello
        tasks:
          says: {run: "echo $WORD 7; sleep 301 & (setsid sleep 302 &)", metrics: {n: 'hello (\\d)'}, repeat: 2}
          watched: {run: "true", monitors: [cpu, memory]}
          stuck: {run: sleep 303, timeout: 100ms}
        """)
    said = mac.cli("run", "-o", f"results/{'long' * 30}", status=1).stderr
    first, second, watched, stuck = mac.rows(f"results/{'long' * 30}")
    assert first["metrics"]["n"] == second["metrics"]["n"] == 7 and first["metrics"]["wall_s"] > 0
    assert (watched["status"], stuck["cause"]) == ("passed", "timeout") and "/proc/stat" in said
    assert not mac.processes()


@pytest.mark.slow
def test_a_killed_controller_costs_nothing_and_killed_agents_one_attempt(mac, monkeypatch):
    mac.write("run: echo $$ >>log; until [ -e go ]; do sleep 0.05; done")
    first = mac.start("run")
    wait_for(mac.lines)
    first.kill()
    first.communicate()
    monkeypatch.setenv("TZ", "XYZ-9")  # another terminal, in which `ps` would give other times
    second = mac.start("run")
    wait_for(lambda: len(mac.journal("opened")) == 2)
    assert "is in use" in mac.cli("run", status=3).stderr and len(mac.lines()) == 1
    kill([pid for pid, line in mac.processes().items() if "benchyard-agent.py" in line])
    wait_for(lambda: len(mac.lines()) == 2)
    assert int(mac.lines()[0]) not in mac.processes()
    mac.write("", "go")
    finish(second)
    assert [(row["status"], row["attempts"]) for row in mac.rows()] == [("passed", 2)]


@pytest.mark.slow
def test_a_scheduler_is_driven_and_the_other_commands_work(mac, farm):
    mac.write("run: echo 1\nrepeat: 2")
    mac.cli("run", "--site", "here")
    assert "2 of 2" in mac.cli("summary").stdout
    assert json.loads(mac.cli("check", "--format", "json").stdout)[0]["cpus"] == os.cpu_count()
    assert "hello" in mac.cli("exec", "--site", "local", "--", "echo", "hello").stdout
    mac.write("run: 'true'\ntune: {turbo: false}", "tuned.yaml")
    assert "turbo" in mac.cli("run", "tuned.yaml", status=1).stderr


def test_a_process_is_born_at_the_same_time_in_every_zone(monkeypatch):
    monkeypatch.setattr(processes, "HAS_PROC", False)
    birth = processes.birth(os.getpid())
    monkeypatch.setenv("TZ", "XYZ-9")
    assert birth and processes.birth(os.getpid()) == birth


def test_more_hosts_are_reached_than_the_first_limit_on_descriptors_allows(bench):
    async def main():
        carriers = [await spawn(["cat"], "here") for _ in range(room)]
        await asyncio.gather(*(carrier.close() for carrier in carriers))

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    room = 32
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + room, limits[1]))
    try:
        asyncio.run(main())
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
