"""The monitor `process`. Here it has only /proc and fake control groups; the lab's containers have real ones."""

import json
import os
import sys
from types import SimpleNamespace

import pytest
from support import known_tree
from support.fake_host import FakeHost

from benchyard.agent.monitors import process_usage
from benchyard.agent.monitors.recording import Recording
from benchyard.agent.system import cgroups

MB = 1_000_000


def test_it_covers_the_whole_run_and_not_what_setup_started(bench, tmp_path, monkeypatch):
    FakeHost(tmp_path / "host").install(monkeypatch)  # which hides the machine's control groups
    bench.write("import time\nheld = b'x' * 100_000_000\nopen('up', 'w')\ntime.sleep(60)", "server.py")
    (row,) = bench.run(f"""
        setup: {sys.executable} -IS server.py & until [ -e up ]; do sleep 0.01; done
        run: {sys.executable} -IS {known_tree.__file__} 0.4
        monitors: [process]
    """)
    metrics = row["metrics"]
    assert metrics["process_memory_bytes_max"] == pytest.approx(known_tree.MEMORY_BYTES, rel=0.05)
    used_s = json.loads(bench.output(row))["cpu_s"]
    assert used_s - 0.05 < metrics["user_s"] + metrics["sys_s"] < 1.5 * used_s
    assert metrics["process_cpu_percent_mean"] / 100 * metrics["wall_s"] == pytest.approx(used_s, rel=0.3)
    assert metrics["process_write_bytes"] <= 1.05 * known_tree.WORKERS * known_tree.WRITTEN_BYTES  # none on a tmpfs
    assert "max_rss_bytes is the largest process's peak" in bench.cli("summary", "c.yaml").stdout


@pytest.mark.parametrize(
    "files",
    [
        {"memory.stat": "anon 50\nfile 30\nshmem 10", "memory.current": 85, "memory.peak": 99},
        {
            "memory.stat": "rss 1\ntotal_rss 50\ntotal_rss_huge 7\ntotal_shmem 10",
            "memory.usage_in_bytes": 85,
            "memory.max_usage_in_bytes": 99,
        },
    ],
    ids=["v2", "v1"],
)
def test_a_group_s_memory_is_told_from_its_cache(tmp_path, files):
    assert cgroups.memory_of(str(FakeHost(tmp_path).put("group", **files))) == (60, 25, 99)


@pytest.mark.parametrize(("written", "expected"), [(0, 499), (495, 5)], ids=["memory", "a scratch file"])
def test_a_peak_between_samples_counts_unless_it_may_have_been_cache(tmp_path, written, expected):
    readings = iter([cgroups.GroupMemory(1 * MB, 1 * MB, 2 * MB), cgroups.GroupMemory(5 * MB, 1 * MB, 500 * MB)])
    io_bytes = iter([[0, 0], [0, written * MB]])
    run = SimpleNamespace(groups=SimpleNamespace(memory=lambda: next(readings)), io_bytes=lambda: next(io_bytes))
    recording = Recording(str(tmp_path / "samples"))
    process_usage.ProcessMemorySampler({"name": "process"}, recording, run).end(0.01)
    recording.close()
    assert json.loads((tmp_path / "samples").read_text().splitlines()[-1])[-1] == [expected * MB]


@pytest.mark.parametrize(("limit", "made"), [("max 100000", True), ("200000 100000", False)])
def test_no_group_is_made_that_would_hide_a_limit(tmp_path, monkeypatch, limit, made):
    host = FakeHost(tmp_path).enter(monkeypatch)
    top = host.put("sys/fs/cgroup", **{"cgroup.procs": os.getpid(), "cpu.max": limit})
    monkeypatch.setattr(cgroups, "_groups_of", lambda pid: [str(top)])
    cgroups.RunGroups([os.getpid()])
    expected = [str(os.getpid())] if made else []
    assert [path.read_text() for path in top.glob("benchyard-*/cgroup.procs")] == expected
