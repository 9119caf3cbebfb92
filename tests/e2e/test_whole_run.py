"""A run's figures cover all its processes, and what it leaves running is named."""

import sys

import pytest

# Each worker holds 60 MB, uses 0.1 s of CPU time, and prints what it has used in all.
POOL = """
    import multiprocessing, time

    def work():
        held = b"x" * 60_000_000
        while time.process_time() < 0.1:
            pass
        print(time.process_time(), flush=True)

    if __name__ == "__main__":
        workers = [multiprocessing.get_context("forkserver").Process(target=work) for _ in range(4)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
"""
# Until it has started its program, a new process has the name of its shell.
START_SLEEP = "sleep 60 & until grep -q ^sleep /proc/$!/cmdline; do :; done"


def background(row):
    return [warning.rpartition(": ")[2] for warning in row["warnings"] if warning.startswith("background: ")]


def test_workers_under_a_fork_server_count_and_its_helpers_are_not_named(bench):
    bench.write(POOL, "pool.py")
    (row,) = bench.run(f"run: {sys.executable} -IS pool.py")
    used_s = [float(word) for word in bench.output(row).split()]
    assert len(used_s) == 4
    assert row["metrics"]["user_s"] + row["metrics"]["sys_s"] > sum(used_s)
    assert 60_000_000 < row["metrics"]["max_rss_bytes"] < 100_000_000
    assert background(row) == []


def test_what_setup_started_does_not_count_even_if_it_ends_during_the_run(bench):
    bench.write("import os\nheld = b'x' * 60_000_000\nopen('pid', 'w').write(str(os.getpid()))", "big.py")
    (row,) = bench.run(f"""
        setup: (until [ -e begun ]; do sleep 0.01; done; {sys.executable} -IS big.py & exec sleep 0) & sleep 60 &
        run: touch begun; until [ -s pid ] && [ ! -e /proc/$(cat pid) ]; do sleep 0.01; done
    """)
    assert row["status"] == "passed" and row["metrics"]["max_rss_bytes"] < 20_000_000
    assert background(row) == []


def test_work_left_in_the_background_is_named_in_the_row_and_the_summary(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-token")
    bench.write(f"{START_SLEEP}; : >begun$1; wait", "work.sh")
    bench.write("""
        secrets: [TOKEN]
        run: sh work.sh 1 $TOKEN & sh work.sh 2 --password=other & until [ -e begun1 -a -e begun2 ]; do sleep 0.01; done
    """)
    done = bench.cli("run", "c.yaml")
    (row,) = bench.rows()
    assert row["status"] == "passed" and "sh work.sh (2)" in background(row)[0]
    assert "still running when the command ended: sh work.sh (2)" in done.stdout and "`wait`" in done.stdout
    assert "hunter2" not in str(row) and "password" not in str(row)


@pytest.mark.parametrize("site", ["{}", "{python: none, root: ../root}"])
def test_only_a_command_that_does_not_wait_is_marked(bench, site):
    rows = bench.run(f"""
        sites: {{local: {site}}}
        params: {{wait: [0, 1]}}
        run: if [ ${{{{ wait }}}} = 1 ]; then sleep 0.01 & wait; else {START_SLEEP}; fi
    """)
    assert [background(row) for row in rows] == [["sleep"], []]
