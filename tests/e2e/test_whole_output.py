"""A run is judged on all of its output, and not on output that may have been cut."""

import json
import subprocess
import sys

import pytest
from support.bench import BENCHYARD

from benchyard.agent.files import full_disk
from benchyard.agent.protocol import folders
from benchyard.analysis.judge import judge_attempt
from benchyard.model.plan import Metric, Rules, RunSettings
from benchyard.model.records import Ended

PRIVATE = ["unshare", "--user", "--map-root-user", "--mount"]


@pytest.fixture
def judge(tmp_path):
    def judge(files, *metrics, checkpoint=True, **patterns):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        run_settings = RunSettings(checkpoint=checkpoint, rules=Rules(metrics=metrics, **patterns))
        attempt = Ended("id", 1, "passed", dir=tmp_path.name, hosts=("a",))
        return judge_attempt(attempt, run_settings, "v", {}, tmp_path.parent)

    return judge


def test_a_checkpoint_is_judged_on_its_attempts_in_order_but_not_on_half_a_number(judge):
    files = {"attempt-2/stdout": "ready\nx=1\nx=2", "attempt-10/stderr": "x=3\nloss NaN", "stdout": "x=4"}
    every = Metric("x", r"x=(\d+)", take="all")
    assert judge(files, every, pass_patterns=("ready",)).metrics == {"x": [1, 3, 4]}
    assert judge({}, Metric("x", r"x=(\d+)", take="sum", by="host")).metrics == {"x": {"a": 8}}
    assert judge({}, fail_patterns=("NaN",)).message == "loss NaN"
    assert judge({}, every, fail_patterns=("NaN",), checkpoint=False).metrics == {"x": [4]}


def test_after_an_attempt_that_was_cut_only_a_later_last_value_counts(judge):
    files = {"attempt-1/stdout": "x=1\ny=1\n", f"attempt-1/{folders.INCOMPLETE}": "", "stdout": "x=2\n"}
    assert judge(files, Metric("x", r"x=(\d+)")).metrics == {"x": 2}
    assert judge({}, Metric("y", r"y=(\d+)")).cause == "metric"
    assert "not whole, as the disk was full" in judge({}, Metric("x", r"x=(\d+)", take="sum")).message


def test_output_that_may_have_been_cut_gives_no_metric_and_clears_no_fail_pattern(judge):
    files = {"stdout": "x=1\n", "out": "1\n", f"{folders.INCOMPLETE}.1": "the disk was full\n"}
    for result in (
        judge(files, Metric("x", r"x=(\d+)")),
        judge({}, Metric("x", r"\d", file="out")),
        judge({}, Metric("x", r"x=(\d+)", optional=True)),
        judge({}, fail_patterns=("NaN",)),
    ):
        assert (result.cause, result.metrics) == ("metric", {}) and "may have been cut" in result.message
    assert judge({}, pass_patterns=("x=",)).status == "passed"


@pytest.mark.parametrize(
    ("quota", "content", "cut"),
    [(True, b"x" * 8192, True), (True, b"x" * 8191, False), (True, b"\n" * 8192, False), (False, b"x" * 8192, False)],
)
def test_under_a_quota_a_file_that_stops_in_a_line_at_a_block_s_end_may_be_cut(
    tmp_path, monkeypatch, quota, content, cut
):
    monkeypatch.setattr(full_disk, "_kind_of_disk", lambda device: (True, quota))
    monkeypatch.setattr(full_disk.DiskWatch, "_free_bytes", lambda self, folder: 1 << 40)
    monkeypatch.setattr(full_disk.DiskWatch, "_watch", lambda self: None)
    watch = full_disk.DiskWatch()
    watch.begin(str(tmp_path), [])
    (tmp_path / "out").write_bytes(content)
    assert watch.end([str(tmp_path / "out")]) == cut


def test_a_fail_pattern_ends_a_checkpoint_for_good_and_a_retry_by_hand_starts_anew(bench):
    (row,) = bench.run("""
        checkpoint: true
        retries: 3
        fail_patterns: NaN
        run: echo >>log; [ $(wc -l <log) != 1 ] || { echo loss NaN; kill -9 $PPID; }
        """)
    assert (row["cause"], row["message"], row["attempts"]) == ("pattern", "loss NaN", 2)
    (row,) = bench.run(retry_failed=True)
    assert (row["status"], row["attempts"]) == ("passed", 1)


@pytest.mark.slow
@pytest.mark.parametrize("python", [sys.executable, "none"], ids=["python", "sh"])
def test_a_disk_that_is_full_for_a_moment_gives_the_right_value_or_none(bench, python):
    if subprocess.run([*PRIVATE, "true"], capture_output=True).returncode:
        pytest.skip("no mount namespace can be made here")
    tasks = {
        "whole": "seq 100000",
        "cut": "seq 1000; FILL; seq 1001 100000 || true; rm $scratch",
        "gap": "seq 1000; FILL; seq 1001 99999 || true; sleep 0.1; rm $scratch; echo 100000",
        "short": "FILL; seq 99990 100000 || true; rm $scratch",
    }
    if python == "none":
        del tasks["gap"], tasks["short"]  # with only sh, nothing watches the disk or reserves room
    fill = "scratch=$BENCHYARD_RUN_DIR/scratch; cat /dev/zero >$scratch 2>/dev/null || true"
    campaign = {
        "sites": {"local": {"root": "disk", "python": python}},
        "metrics": {"n": r"^(\d+)"},
        "tasks": {name: {"run": script.replace("FILL", fill)} for name, script in tasks.items()},
    }
    bench.write(json.dumps(campaign))
    script = 'mkdir disk && mount -t tmpfs -o size=8m,mode=700 tmpfs disk && "$@" run -j1'
    done = subprocess.run([*PRIVATE, "sh", "-c", script, "sh", *BENCHYARD], capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    rows = {row["task"]: row for row in bench.rows()}
    assert rows.pop("whole")["metrics"]["n"] == 100000
    if short := rows.pop("short", None):
        assert bench.output(short).endswith("100000\n")
    assert all("n" not in row["metrics"] and "may have been cut" in row["message"] for row in rows.values())
    assert {row["attempts"] for row in rows.values()} == {3}
