"""What stays when `run` is killed or a host never answers, and what the user is told."""

import os
import signal

import pytest
from support.bench import finish, wait_for

from benchyard.errors import SiteError

GATED = "{repeat: 3, run: 'echo began >>SHARED/log; until [ -e SHARED/go ]; do sleep 0.05; done'}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("site", "signals"),
    [("", [signal.SIGTERM]), ("nodes: 1, login: login, root: ROOT", [signal.SIGHUP, signal.SIGHUP])],
    ids=["kill", "closed terminal"],
)
def test_jobs_outlive_a_signal_and_the_next_run_collects_them(farm, bench, site, signals):
    farm.lsf.configure(hosts={"node1": 1})
    farm.describe(site)
    farm.write(GATED)
    controller = farm.start()
    wait_for(lambda: farm.lines() and bench.journal("began"))
    jobs = [job.id for job in farm.queue()]
    for number in signals:
        os.killpg(controller.pid, number)
    said = finish(controller, 130)
    assert "`benchyard cancel results/c` cancels them" in said and "Stopping" not in said
    assert [job.id for job in farm.queue()] == jobs and not farm.lsf.calls("bkill")

    farm.sh(f"touch {farm.shared}/go")
    wait_for(lambda: len(farm.lines()) == 3)
    status = bench.cli("status").stdout
    assert "and may have ended" in status and "so far" not in status
    assert "its jobs go on. `status --refresh` collects" in status and "no job is known" not in status

    rows, said = farm.run()
    assert "before their results are collected" in said
    assert [(row["status"], row["attempts"]) for row in rows] == [("passed", 1)] * 3
    assert [job.id for job in farm.lsf.jobs()] == jobs and len(farm.lines()) == 3


@pytest.mark.slow
def test_cancel_removes_the_jobs_that_a_signal_left(farm, bench):
    farm.lsf.configure(paused=True)
    farm.write(GATED)
    controller = farm.start()
    wait_for(farm.queue)
    controller.terminate()
    finish(controller, 130)
    assert len(farm.queue()) == 3
    bench.cli("cancel")
    assert farm.is_clear()


def test_runs_that_need_a_host_which_never_answered_are_not_waited_for(bench, monkeypatch, caplog):
    ssh = "#!/bin/sh\ncase $* in *down*) echo 'ssh: No route to host' >&2; exit 255;; esac\nexec sh\n"
    bench.write(ssh, "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")
    bench.write(f"""
        site: rack
        sites: {{rack: {{provider: ssh, hosts: [up, down], root: {bench.folder}/root}}}}
        run: "true"
        tasks: {{wide: {{resources: {{nodes: all}}}}, narrow: {{}}}}
        """)
    with pytest.raises(SiteError, match=r"^down: No route to host.*1 run remains"):
        bench.run()
    assert {row["task"]: row["status"] for row in bench.rows()} == {"wide": "pending", "narrow": "passed"}
    assert "Runs that need it are not made" in caplog.text and "Going on without it" not in caplog.text
