"""What all schedulers share, tried on the fake LSF: arrays, packed jobs and reservations."""

import os
import re
import shlex
import tarfile
import time
from collections import Counter

import pytest
from support.bench import BENCHYARD, finish, until_started, wait_for
from support.busy_host import stderr_without_busy_warning
from support.variants import variant

import benchyard

pytestmark = pytest.mark.slow


def option(call, name):
    return call[call.index(name) + 1]


def arrays(farm):
    """What follows the name in each submission, such as [1-5]%2."""
    return [re.sub("^[^[]*", "", option(call, "-J")) for call in farm.lsf.calls("bsub")]


@pytest.mark.parametrize("repeat", [12, variant(100)])
def test_a_build_reseeded_runs_and_a_merge_go_as_arrays_with_failures_grouped(farm, bench, repeat):
    """Four runs of `stress` fail."""
    farm.describe("poll: 2s")
    farm.write(
        """
        tasks:
          build: {run: 'echo model >${{ run.dir }}/simv'}
          test:
            needs: build
            params: {name: [smoke, stress, reset]}
            repeat: REPEAT
            run: |
              cat ${{ needs.build.dir }}/simv
              [ ${{ name }}${{ run.repeat % EVERY }} != stress0 ] || echo "UVM_ERROR @ ${{ run.seed }} ps: mismatch"
            fail_patterns: ['^UVM_ERROR']
          merge: {needs_any: test, run: 'set -- ${{ needs.test.dirs }}; echo $#'}
        """.replace("REPEAT", str(repeat)).replace("EVERY", str(repeat // 4))
    )
    began = time.monotonic()
    rows, said = farm.run(status=1)
    elapsed_s = time.monotonic() - began
    assert Counter(row["status"] for row in rows) == {"passed": 3 * repeat - 2, "failed": 4}
    assert bench.output(rows[-1]) == f"{3 * repeat - 4}\n"
    assert said.count("runs failed: ") == 1
    assert "4 runs failed: " in said
    assert arrays(farm) == ["", f"[1-{3 * repeat}]", ""]
    assert len(farm.lsf.calls("bjobs", "bhist")) < max(20, elapsed_s)  # polls go by time, and not by jobs
    assert farm.is_clear()
    assert not list((bench.results / "work").glob("*/*"))


def test_arrays_are_split_at_the_limit_and_throttled(farm):
    farm.lsf.configure(max_array=5)
    farm.describe("max_jobs: 2")
    run = f"echo + >>SHARED/log; {until_started(2, 'SHARED/log')}; sleep 0.1; echo - >>SHARED/log"
    farm.write(f"params: {{n: {{from: 1, to: 8}}}}\nrun: {run}")
    assert len(farm.run()[0]) == len(farm.lsf.jobs()) == 8
    assert arrays(farm)[0] == "[1-5]%2"
    assert max(farm.lines()[:at].count("+") - farm.lines()[:at].count("-") for at in range(17)) == 2


def test_an_array_that_is_too_long_after_all_is_halved(farm):
    farm.lsf.configure(max_array=3)
    farm.describe("array_limit: 100")
    farm.write("{params: {n: {from: 1, to: 6}}, run: 'true'}")
    assert len(farm.run()[0]) == len(farm.lsf.jobs()) == 6
    assert arrays(farm) == ["[1-6]", "[1-3]", "[1-3]"]


def test_each_task_has_its_own_request_and_plan_shows_just_what_is_submitted(farm, bench):
    farm.lsf.configure(licences={"vcs": 2}, gpus=1)
    farm.describe("account: chip team, options: [-Jd, 'a $b']")
    farm.write(
        """
        run: 'true'
        tasks:
          small: {repeat: 3}
          large:
            resources: {cpus: 2, memory: 1G, gpus: 1, licences: {vcs: 1}, queue: short, walltime: 90s, account: x}
        """
    )
    shown = bench.cli("plan", "--site", "here", "--scripts").stdout
    assert not farm.lsf.calls()
    assert shown.count("#!/bin/sh") == 2
    farm.run()
    lease = bench.journal("leased")[0]["lease"]

    def general(call):
        return [re.sub("LEASE-[0-9a-f]+", "NAME", word.replace(lease, "LEASE")) for word in call]

    foreseen = [general(shlex.split(line)) for line in shown.splitlines() if line.startswith("bsub ")]
    calls = sorted(map(general, farm.lsf.calls("bsub")), key=lambda call: "-q" not in call)
    large, small = calls
    assert sorted(foreseen) == sorted(calls)
    assert [option(large, name) for name in ("-n", "-q", "-W", "-P", "-Jd")] == ["2", "short", "2", "x", "a $b"]
    assert "vcs=1" in " ".join(large)
    assert option(small, "-P") == "chip team"


def test_wall_time_and_account_are_no_part_of_what_a_run_is(farm):
    farm.write("{run: 'echo ran >>SHARED/log', resources: {cpus: 1, walltime: 5m}}")
    farm.run()
    farm.write("{run: 'echo ran >>SHARED/log', resources: {cpus: 1, walltime: 9m, account: other}}")
    farm.run()
    assert farm.lines() == ["ran"]


def test_waiting_is_no_part_of_the_timeout_or_of_the_measured_time(farm, bench):
    farm.lsf.configure(paused=True)
    farm.write("{run: 'true', timeout: 3s}")
    controller = farm.start()
    wait_for(farm.lsf.jobs)
    time.sleep(3.5)
    farm.lsf.configure(paused=False)
    finish(controller)
    assert bench.rows()[0]["metrics"]["wall_s"] < 3


def test_jobs_that_do_not_start_within_the_limit_are_taken_back(farm):
    farm.lsf.configure(licences={"vcs": 0})
    farm.describe("start_within: 1s")
    farm.write("{run: 'true', repeat: 2, resources: {licences: {vcs: 1}}}")
    rows, said = farm.run(status=3)
    assert re.search("here: no job has started within 1 s: job .* waiting .*vcs.*`start_within`", said)
    assert {(row["status"], row["attempts"]) for row in rows} == {("pending", 0)}
    assert farm.is_clear()
    farm.lsf.configure(paused=True)
    with pytest.raises(benchyard.SiteError, match="no job has started within 1 s"), benchyard.reserve("here"):
        pass
    assert wait_for(farm.is_clear)


def test_status_says_why_jobs_wait(farm, bench):
    farm.lsf.configure(licences={"vcs": 1})
    farm.write(
        """
        params: {n: [1, 2]}
        resources: {licences: {vcs: 1}}
        run: while [ ! -e SHARED/go ]; do sleep 0.05; done
        timeout: 5m
        """
    )
    controller = farm.start()
    wait_for(lambda: bench.results.joinpath("journal.jsonl").exists() and bench.journal("began"))
    wait_for(lambda: any("vcs" in str(job["reason"]) for job in bench.status()["jobs"]))
    shown = bench.cli("status").stdout
    assert re.search(r"here: 1 job waiting \(\d+\[2\]\): .*vcs", shown)
    assert re.search(r"on node\d in job \d+", shown)
    farm.sh(f"touch {farm.shared}/go")
    finish(controller)
    assert bench.status()["jobs"] == []


def test_secrets_reach_a_job_that_inherits_nothing_and_are_on_no_disk(farm, bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-hush")
    farm.lsf.configure(passes_environment=False)
    farm.write("""{secrets: [TOKEN], run: 'echo ${#TOKEN}; ! grep -rlD skip "$TOKEN" SHARED/..'}""")
    assert bench.output(farm.run()[0][0]) == "9\n"


def test_a_packed_job_starts_no_run_that_would_outlast_it_and_is_replaced(farm, bench):
    """The wall time is a whole minute, so that it stays the same once LSF has been asked for it."""
    farm.describe("pack: true, max_jobs: 1, walltime: 1m")
    farm.write("{timeout: 58s, run: 'echo $LSB_JOBID >>SHARED/log', tasks: {a: {}, b: {}, c: {}}}")
    rows, _ = farm.run()
    assert {row["attempts"] for row in rows} == {1}
    assert list(Counter(farm.lines()).values()) == [1, 1, 1]
    assert {job.stat for job in farm.lsf.jobs()} == {"DONE"}


def test_packed_jobs_are_as_large_as_their_slots_and_are_released_when_idle(farm, bench):
    farm.lsf.configure(gpus=2)
    farm.describe("pack: true, slots: 2, max_jobs: 1, gpus: [0, 1]")
    farm.write(
        """
        tasks:
          there:
            repeat: 4
            resources: {cpus: 2, gpus: 1}
            run: echo + $CUDA_VISIBLE_DEVICES >>SHARED/log; WAIT; sleep 0.3; echo - >>SHARED/log
          long: {site: local, run: 'until [ -e SHARED/go ]; do sleep 0.05; done'}
        """.replace("WAIT", until_started(2, "SHARED/log"))
    )
    controller = farm.start()
    wait_for(lambda: farm.lsf.jobs("DONE"))
    assert option(farm.lsf.calls("bsub")[0], "-n") == "4"
    assert sorted(farm.lines()[:2]) == ["+ 0", "+ 1"]
    farm.sh(f"touch {farm.shared}/go")
    finish(controller)
    assert len(farm.lsf.jobs()) == 1
    assert len(farm.lines()) == 8


def test_a_kept_reservation_is_used_again_by_its_id_and_never_cancelled(farm, bench):
    farm.describe("nodes: 2, keep: true")
    farm.write("{resources: {nodes: all}, launch: per-node, run: 'echo ${{ host.name }} >>SHARED/log'}")
    job = re.search(r"--site here@(\d+)", farm.run()[1])[1]
    bench.cli("run", "--site", f"here@{job}", "--fresh")
    assert sorted(farm.lines()) == ["node1", "node1", "node2", "node2"]
    assert [str(queued.id) for queued in farm.queue()] == [job]
    assert len(farm.lsf.jobs()) == 1
    farm.lsf.run("bkill", job)
    wait_for(lambda: not farm.queue())
    said = bench.cli("run", "--site", f"here@{job}", "--fresh", status=3).stderr
    assert f"job {job} was cancelled" in said
    assert "knows no job 999" in bench.cli("run", "--site", "here@999", "--fresh", status=3).stderr


def test_a_campaign_can_use_the_job_that_it_runs_in(farm, bench):
    farm.describe("job: current")
    farm.write("{resources: {nodes: 2}, launch: per-node, run: 'echo $LSB_JOBID >>SHARED/log'}")
    assert "Run inside one" in farm.run(status=3)[1]
    command = shlex.join([*BENCHYARD, "run", "--site", "here"])
    farm.lsf.run("bsub", "-n", "2", "-R", "span[ptile=1]", "-o", "out", command, check=True)
    wait_for(lambda: not farm.queue())
    (job,) = farm.lsf.jobs()
    assert job.stat == "DONE", bench.lines("out")
    assert farm.lines() == [str(job.id)] * 2, bench.lines("out")


def test_a_virtualenv_tarball_is_unpacked_once_for_all_jobs(farm, bench):
    tool = bench.write('#!/bin/sh\necho "$VIRTUAL_ENV"', "env/bin/tool")
    tool.chmod(0o755)
    with tarfile.open("env.tar.gz", "w:gz") as archive:
        archive.add("env")
    farm.write("{repeat: 6, venv: env.tar.gz, run: tool}")
    (used,) = {bench.output(row) for row in farm.run()[0]}
    assert [str(path) for path in (bench.results / "work" / "venvs").iterdir()] == [used.strip()]


def test_a_rehearsal_obtains_a_job_and_runs_nothing(farm, bench):
    farm.write("{repeat: 5, setup: 'echo set up >>SHARED/log', run: 'echo ran >>SHARED/log'}")
    assert "rehearsal passed on 1 host" in bench.cli("run", "--site", "here", "--rehearse").stderr
    assert farm.lines() == ["set up"]


def test_a_machine_without_the_scheduler_says_so(bench):
    bench.write("{sites: {s: {provider: lsf}}, site: s, run: 'true'}")
    said = bench.cli("run", status=3).stderr
    assert "there is no b" in said
    assert "`login`" in said
    assert "Warning" not in stderr_without_busy_warning(said)
    assert "Nothing is running" in bench.cli("cancel").stderr


def test_jobs_run_on_python_3_8(farm, bench):
    if not (python := os.environ.get("BENCHYARD_TEST_PYTHON38")):
        pytest.skip("BENCHYARD_TEST_PYTHON38 does not name a Python 3.8")
    farm.describe(f"login: login, root: ROOT, pack: true, python: {python}")
    farm.write("{resources: {nodes: 2}, launch: per-node, warmup: 1, run: echo $NODE_RANK}")
    assert bench.output(farm.run()[0][0], "stdout.1") == "1\n"
    assert {facts["python"][:4] for facts in bench.status()["hosts"].values()} == {"3.8."}
