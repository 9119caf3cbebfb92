"""A results folder that is damaged, contended or cleaned."""

import errno
import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

import benchyard
from benchyard.store import lock

SWEEP = "params: {n: [1, 2, 3]}\nrun: echo ${{ n }} | tee -a log\n"


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda before, line, after: before + line[:40], id="torn"),
        pytest.param(lambda before, line, after: before + b"\0" * 4096, id="zeros at the end"),
        pytest.param(lambda before, line, after: before + line[:40] + b"\0" * 4096 + after, id="zeros within"),
        pytest.param(lambda before, line, after: before + b"\xff\xfe[1]\n" + after, id="junk"),
    ],
)
def test_a_damaged_record_costs_one_run_and_is_reported_once(bench, caplog, damage):
    bench.run(SWEEP)
    path = bench.results / "journal.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    at = max(at for at, line in enumerate(lines) if line.startswith(b'{"is":"ended"'))
    path.write_bytes(damage(b"".join(lines[:at]), lines[at], b"".join(lines[at + 1 :])))
    assert [row["status"] for row in bench.rows()].count("passed") == 2
    assert [row["status"] for row in bench.run()] == ["passed"] * 3
    assert len(bench.lines()) <= 4 and f"is damaged at line {at + 1}." in caplog.text
    caplog.clear()
    assert len(bench.rows()) == 3 and not caplog.text


def test_the_journal_and_the_plan_are_on_the_disk_when_run_returns(bench, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda file: synced.add((os.fstat(file).st_ino, os.fstat(file).st_size)))
    bench.run(SWEEP)
    for path in (bench.results / "journal.jsonl", *bench.results.glob("definitions/*/plan.json")):
        assert (path.stat().st_ino, path.stat().st_size) in synced, path


@pytest.mark.slow
def test_results_are_no_more_open_than_the_umask_allows(bench):
    bench.write("params: {n: [0, 1]}\nrun: echo x; touch ${{ run.dir }}/made; exit ${{ n }}")
    bench.cli("run", status=1, umask=0o027)
    paths = [path for path in (bench.results, *bench.results.rglob("*")) if not path.is_symlink()]
    assert len(paths) > 10 and [path for path in paths if path.stat().st_mode & 0o027] == []


def test_two_campaigns_of_one_name_overwrite_nothing_and_are_pointed_out(bench, caplog):
    first = bench.run("run: echo first")
    benchyard.load(bench.write("name: c\nrun: echo second", "other.yaml")).run()
    assert bench.output(bench.rows("c.yaml")[0]) == "second\n" and "Do two share a `name`?" in caplog.text
    assert bench.run() == first and bench.output(first[0]) == "first\n"


def test_a_damaged_plan_is_restored_by_running_again(bench):
    rows = bench.run(SWEEP)
    next(bench.results.glob("definitions/*/plan.json")).write_bytes(b"\0" * 100)
    with pytest.raises(benchyard.ResultsError, match="Running the campaign again restores it"):
        bench.rows()
    assert bench.run() == rows == bench.rows()


@pytest.mark.parametrize(("marker", "advice"), [('{"format": 2}', "format 2, .* Upgrade"), ("", "is damaged")])
def test_a_format_that_is_not_ours_is_left_alone(bench, marker, advice):
    bench.write(SWEEP)
    bench.write(marker, "results/c/benchyard.json")
    for action in (bench.run, bench.rows):
        with pytest.raises(benchyard.ResultsError, match=advice):
            action()
    assert os.listdir(bench.results) == ["benchyard.json"]


def test_a_second_controller_is_refused_but_readers_are_not(bench):
    rows = bench.run(SWEEP)
    held = lock.Lock(bench.results / "lock")
    try:
        assert f"in use by process {os.getpid()} on {socket.gethostname()}" in bench.cli("run", status=3).stderr
        results = benchyard.open_results("c.yaml")
        assert results.rows() == rows and results.status()["controller"]["pid"] == os.getpid()
        with pytest.raises(benchyard.ResultsError, match="in use"):
            results.clean()
        shutil.copytree(bench.results, "copy")
        assert bench.run(output="copy") == rows
    finally:
        held.release()
    assert bench.run() == rows


@pytest.fixture(params=["with flock", "without flock"])
def lock_file(request, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    if request.param == "without flock":
        monkeypatch.setattr(fcntl, "flock", unsupported)
    return tmp_path / "lock"


def claim_from_afar(path):
    path.write_text(json.dumps({"host": "afar", "pid": 7, "birth": "1", "folder": path.parent.stat().st_ino}))


def test_a_live_holder_keeps_the_lock_and_a_dead_one_does_not(lock_file):
    script = (
        "import os, pathlib, sys; from benchyard.store.lock import Lock; Lock(pathlib.Path(sys.argv[1])); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, lock_file], check=True)
    held = lock.Lock(lock_file)
    with pytest.raises(lock.BusyError, match=f"process {os.getpid()} "):
        lock.Lock(lock_file)
    held.release()
    assert lock.holder(lock_file) is None


def test_a_holder_on_another_host_counts_until_it_falls_silent(lock_file):
    claim_from_afar(lock_file)
    with pytest.raises(lock.BusyError, match=r"process 7 on afar.*lapses within 60 seconds"):
        lock.Lock(lock_file)
    os.utime(lock_file, (time.time() - 61,) * 2)
    held = lock.Lock(lock_file)
    claim_from_afar(lock_file)
    held.release()
    assert lock.holder(lock_file).host == "afar"


def kept(bench, *names):
    """For each state of the results, whether all its runs still have their output."""
    return [all((bench.results / row["dir"]).is_dir() for row in bench.rows(name)) for name in names]


def test_clean_removes_older_attempts_and_says_what_that_frees(bench):
    rows = bench.run("run: seq 30000; test ${{ run.attempt }} = 4\nretries: 3")
    results = benchyard.open_results("c.yaml")
    foreseen = results.clean(keep_attempts=2, dry_run=True)
    assert foreseen.folders == 2 and 330_000 < foreseen.bytes < 400_000
    assert results.clean(keep_attempts=2) == foreseen
    assert bench.cli("clean").stdout.endswith(" kB by removing 1 folder.\n")
    assert list(bench.results.glob("runs/*/*")) == [bench.results / rows[0]["dir"]]
    assert results.clean().folders == 0 and bench.run() == rows
    with pytest.raises(benchyard.InputError, match="at least 1"):
        results.clean(keep_attempts=0)


def test_clean_spares_current_and_tagged_output(bench):
    bench.run("run: echo 1", tag="first")
    older = bench.run("run: echo 2")
    bench.run("run: echo 3")
    results = benchyard.open_results("c.yaml")
    assert results.clean().folders == 0
    results.clean(keep_snapshots=1)
    assert kept(bench, "c.yaml", "c.yaml@first") == [True, True]
    assert not (bench.results / older[0]["dir"]).exists()
    results.clean(keep_snapshots=1, untag="first")
    assert len(list(bench.results.glob("runs/*/*"))) == 1 and kept(bench, "c.yaml") == [True]
    assert benchyard.open_results("c.yaml").status()["tags"] == []


def test_clean_keeps_the_last_snapshots_and_a_run_that_did_nothing_is_none(bench):
    folders = [bench.results / bench.run("run: echo 1", fresh=True)[0]["dir"] for _ in range(3)]
    bench.run()
    benchyard.open_results("c.yaml").clean(keep_snapshots=2)
    assert [folder.exists() for folder in folders] == [False, True, True]


def test_clean_does_not_follow_links_out_of_the_folder(bench):
    bench.run("run: echo 1")
    mine = bench.write("mine", "elsewhere/data/file")
    (bench.results / "runs" / "link").symlink_to(bench.folder / "elsewhere")
    (bench.results / "runs" / "c" / "link").symlink_to(bench.folder / "elsewhere")
    benchyard.open_results("c.yaml").clean(keep_snapshots=1)
    assert mine.exists()
