"""Today's controller finishes a campaign whose agents and jobs were started by a release with no protocol version."""

import collections
import compileall
import io
import json
import os
import shutil
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest
from support.bench import BENCHYARD, CHECKOUT, finish, wait_for

from benchyard.agent.protocol import layout
from benchyard.agent.protocol.version import VERSION

OLD_COMMIT = "f9acc9d"
# Runs 1 and 2 end at once. Each later one waits for a file of its own, or for `go`.
CAMPAIGN = """
    repeat: 6
    vars: {n: '${{ run.repeat }}'}
    run: |
      echo ${{ n }} >>FOLDER/log
      until [ ${{ n }} -le 2 -o -e FOLDER/go -o -e FOLDER/go-${{ n }} ]; do sleep 0.05; done
      echo value ${{ n }}
    metrics: {value: 'value (\\d+)'}
"""


@pytest.fixture(scope="session")
def old_source(tmp_path_factory):
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", OLD_COMMIT, "src"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout does not have the commit {OLD_COMMIT}")
    folder = tmp_path_factory.mktemp("old")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    compileall.compile_dir(folder, quiet=1)
    return folder / "src"


@pytest.fixture
def start_old(bench, old_source):
    bench.write(CAMPAIGN.replace("FOLDER", str(bench.folder)))

    def start(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(old_source)}
        nothing = subprocess.DEVNULL
        command = [*BENCHYARD, "run", *arguments]
        return subprocess.Popen(command, env=environment, stdout=nothing, stderr=nothing, start_new_session=True)

    return start


def kill(controller):
    controller.kill()
    controller.wait()


def old_lease_folder(bench):
    (lease,) = bench.journal("leased")
    assert "protocol" not in lease
    return bench.results / "work" / "leases" / lease["lease"]


def keep_order_logs(bench, lease_folder):
    """Second names for the logs, through which they can be read after the lease has been removed."""
    kept = []
    for number, log in enumerate(lease_folder.rglob(layout.ORDERS)):
        kept.append(bench.folder / f"orders-{number}")
        os.link(log, kept[-1])
    return kept


def run_orders(logs):
    lines = [line for log in logs for line in log.read_text().splitlines() if line]
    return [order for order in map(json.loads, lines) if order["do"] == "run"]


def start_and_adopt(farm, bench):
    """Start today's controller, and return it once it has asked about the old jobs."""
    polls = len(farm.lsf.calls("bjobs"))
    controller = bench.start("run", "--site", "here")
    wait_for(lambda: len(farm.lsf.calls("bjobs")) > polls)
    return controller


def assert_each_ran_once_and_counts(bench):
    assert collections.Counter(bench.lines()) == dict.fromkeys("123456", 1)
    rows = sorted(bench.rows(), key=lambda row: row["repeat"])
    assert [(row["status"], row["metrics"]["value"]) for row in rows] == [("passed", n) for n in range(1, 7)]
    assert len(bench.journal("released")) == len(bench.journal("leased"))
    assert not list(bench.results.glob("work/leases/*"))


@pytest.mark.slow
def test_an_old_agent_finishes_its_run_and_a_new_one_makes_the_rest(bench, start_old):
    old = start_old()
    wait_for(lambda: "3" in bench.lines())
    kill(old)
    order_logs = keep_order_logs(bench, old_lease_folder(bench))
    ordered_before = run_orders(order_logs)

    controller = bench.start("run")
    wait_for(lambda: len(bench.journal("leased")) == 2)
    Path("go").touch()
    finish(controller)

    assert_each_ran_once_and_counts(bench)
    assert run_orders(order_logs) == ordered_before
    assert bench.journal("leased")[1]["protocol"] == VERSION


@pytest.mark.slow
def test_old_jobs_that_wait_keep_their_places_and_their_runs(farm, bench, start_old):
    farm.lsf.configure(paused=True)
    old = start_old("--site", "here")
    wait_for(lambda: len(farm.lsf.jobs()) == 6)
    kill(old)
    order_logs = keep_order_logs(bench, old_lease_folder(bench))
    ordered_before = run_orders(order_logs)

    controller = start_and_adopt(farm, bench)
    Path("go").touch()
    farm.lsf.configure(paused=False)
    finish(controller)

    assert_each_ran_once_and_counts(bench)
    assert run_orders(order_logs) == ordered_before
    assert len(farm.lsf.jobs()) == 6
    assert not farm.lsf.unfinished()


@pytest.mark.slow
def test_runs_that_old_jobs_no_longer_take_go_to_a_new_lease(farm, bench, start_old):
    farm.describe("max_jobs: 1, array_limit: 1")
    old = start_old("--site", "here")
    wait_for(lambda: "3" in bench.lines())
    kill(old)
    order_logs = keep_order_logs(bench, old_lease_folder(bench))
    ordered_before = run_orders(order_logs)
    Path("go").touch()
    wait_for(lambda: not farm.lsf.unfinished())

    bench.cli("run", "--site", "here")

    assert_each_ran_once_and_counts(bench)
    assert run_orders(order_logs) == ordered_before
    assert bench.journal("submitted")[-1]["lease"] == bench.journal("leased")[1]["lease"]


@pytest.mark.slow
def test_an_old_packed_job_is_collected_while_it_works(farm, bench, start_old):
    farm.describe("pack: true, max_jobs: 1")
    old = start_old("--site", "here")
    wait_for(lambda: "3" in bench.lines())
    kill(old)
    order_logs = keep_order_logs(bench, old_lease_folder(bench))
    ordered_before = run_orders(order_logs)
    Path("go-3").touch()  # so that one run ends with no controller
    wait_for(lambda: "4" in bench.lines())

    controller = start_and_adopt(farm, bench)
    Path("go").touch()
    finish(controller)

    assert_each_ran_once_and_counts(bench)
    assert run_orders(order_logs) == ordered_before
    assert len(farm.lsf.jobs()) == 1
    assert not farm.lsf.unfinished()


@pytest.mark.slow
def test_cancel_stops_an_old_job(farm, bench, start_old):
    farm.describe("pack: true, max_jobs: 1")
    old = start_old("--site", "here")
    wait_for(lambda: "3" in bench.lines())
    kill(old)

    bench.cli("cancel")

    statuses = [row["status"] for row in sorted(bench.rows(), key=lambda row: row["repeat"])]
    assert statuses == ["passed", "passed", "cancelled", "pending", "pending", "pending"]
    assert not farm.lsf.unfinished()


def test_a_stored_lease_with_no_version_is_collected_and_replaced(bench):
    """Of its three runs, one is in the journal, one has ended only in the agent's log, and one was never ordered."""
    shutil.copytree(CHECKOUT / "tests/stored/lease-0", bench.folder, dirs_exist_ok=True)
    bench.results.parent.mkdir()
    Path("folder").rename(bench.results)
    journal = bench.results / "journal.jsonl"
    journal.write_text(journal.read_text().replace("THIS-HOST", socket.gethostname()))

    rows = bench.run()

    assert [(row["status"], row["attempts"], row["metrics"]["value"]) for row in rows] == [
        ("passed", 1, 1),
        ("passed", 1, 2),
        ("passed", 1, 3),
    ]
    assert bench.lines() == ["3"]
    old, new = bench.journal("leased")
    assert new["protocol"] == VERSION
    assert {record["lease"] for record in bench.journal("released")} == {old["lease"], new["lease"]}
