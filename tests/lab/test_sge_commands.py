"""The class `Sge` against the real thing, and the commands that work in its jobs, as bob and through his login."""

import asyncio
import csv
import itertools
import os
from pathlib import Path

import pytest
from support.bench import wait_for
from support.sites import site_of

import benchyard
from benchyard.providers import registry
from benchyard.providers.base import ArrayLimitError, JobRequest, Submission, SubmitRejectedError, TooBigError
from benchyard.providers.front_end import FrontEnd

NUMBERS = itertools.count()
FOLDER = "/srv/shared/bob/5% 'a' \"b\" $c"
EATS_MEMORY = "for n in 1 2 3 4; do python3 -c 'x = bytearray(30 << 20); import time; time.sleep(600)' & done; wait"


class Front:
    """Calls the scheduler's methods, and waits for them."""

    def __init__(self, lab, wait):
        site = site_of("sge", login="bob@front", ssh_options=["-F", lab.ssh_config])
        target = registry.targets(site)[0]
        self.sge = registry.batch_scheduler(site)
        self.wait = wait
        self.front_end = wait(FrontEnd.open(wait(registry.connect(target)), target.host))
        self.sh('mkdir "$0" && printf \'#!/bin/sh\\neval "$1"\\n\' >"$0/job" && chmod +x "$0/job"', FOLDER)

    def __call__(self, method, *arguments):
        return self.wait(getattr(self.sge, method)(self.front_end, *arguments))

    def sh(self, *words):
        return self.wait(self.front_end.run(["sh", "-c", *words], env={"TZ": "UTC"})).stdout

    def submit(self, body, more=(), **request):
        name = f"commands-{next(NUMBERS)}"
        return self(
            "submit", Submission(name, JobRequest(**request), f"{FOLDER}/job", FOLDER, arguments=(body,), **dict(more))
        )

    def until(self, state, *ids):
        def reached():
            jobs = {job.id: job for job in self("poll", "commands-", ids)}
            wanted = [jobs[job_id] for job_id in ids if job_id in jobs and jobs[job_id].state == state]
            return len(wanted) == len(ids) and wanted

        return wait_for(reached, 120)

    def record(self, name, command):
        """With this variable set to tests/providers/replies, the quick tests get new replies to read."""
        if folder := os.environ.get("RECORD_REPLIES"):
            Path(folder, name).write_text(self.sh(command))


@pytest.fixture(scope="module")
def front(sge_lab):
    with asyncio.Runner() as runner:
        front = Front(sge_lab, runner.run)
        yield front
        runner.run(front.front_end.relay.close())


def test_every_end_has_its_verdict_and_releases_what_waits_for_it(front, lab):
    (wide,) = front.submit("sleep 600", nodes=2, ranks=2, gpus=1, licences=(("solver", 2),), walltime_s=600)
    (done,) = front.submit(
        f'echo "{front.sge.job_environment.id} $TOKEN"', {"secrets": {"TOKEN": "x"}}, options=("-V",)
    )
    (failed,) = front.submit("kill -KILL $$")
    (late,) = front.submit("sleep 600", walltime_s=2)
    (hungry,) = front.submit(EATS_MEMORY, memory_bytes=80 << 20, walltime_s=600)
    (broken,) = front.submit("true", options=("-wd", "/missing"))
    array = front.submit("sleep 600", {"count": 5, "throttle": 1})
    (last,) = front.submit("true", {"after": (wide, late, *array)})
    running, _ = front.until("running", wide, array[0])
    assert (len(running.hosts), running.allocation.cores) == (2, 4)
    assert 500 < running.left_s <= 600
    ended = front.until("ended", done, failed, late, hungry)
    assert [job.verdict for job in ended] == ["done", "failed", "timeout", "oom"]
    assert front.sh('cat "$0"', front.sge.output_file(FOLDER, done)) == f"{done} \n"
    wait_for(lambda: front.until("waiting", broken)[0].hopeless, 120)  # not until the scheduler has tried it
    stuck, held, *_ = front.until("waiting", broken, last, *array[1:])
    assert (stuck.hopeless, held.hopeless) == ("request", None)
    assert "can't chdir to /missing" in stuck.reason
    front("cancel", [array[2]])
    front.record("sge-qstat.xml", "qstat -f -ne -r -g t -xml")
    front.record("sge-qstat-j.txt", f"qstat -j {broken}")
    for _ in range(2):
        front("cancel", [wide, broken, done, *array])
    ended = front.until("ended", wide, array[0], last)
    assert [job.verdict for job in ended] == ["cancelled", "cancelled", "done"]
    front.record("sge-qacct.txt", "qacct -j | grep -E '^(=|qname|host|job|task|slots|failed|exit|ru_wall|category)'")


@pytest.mark.parametrize(
    ("request_", "error", "words"),
    [
        ({"queue": "nosuch"}, SubmitRejectedError, 'unknown queue "nosuch"'),
        ({"account": "nosuch"}, SubmitRejectedError, 'project "nosuch" does not exist'),
        ({"licences": (("nosuch", 1),)}, SubmitRejectedError, 'unknown resource "nosuch".*names of `licences`'),
        ({"options": ("-nosuch",)}, SubmitRejectedError, "invalid option"),
        ({"walltime_s": 7200}, SubmitRejectedError, "wall time is longer than any queue allows"),
        ({"gpus": 3}, TooBigError, "no suitable queues for -l gpu=3"),
        ({"nodes": 5}, TooBigError, "no suitable queues for -pe mpi2 10"),
        ({"more": {"count": 1001}}, ArrayLimitError, "more than 1000 tasks"),
    ],
)
def test_a_refusal_says_why(front, request_, error, words):
    with pytest.raises(error, match=words):
        front.submit("true", **request_)


def test_a_job_is_queued_while_another_has_all_hosts_to_itself(front):
    first = front.submit("sleep 600", nodes=4, exclusive=True)
    front.until("running", *first)
    second = front.submit("true", exclusive=True)
    with pytest.raises(TooBigError):
        front.submit("true", nodes=5)
    front("cancel", first)
    assert [job.id for job in front.until("ended", *second)] == second
    assert not front("poll", "commands-")


def test_mpi_keeps_to_the_run_s_own_hosts_of_a_reservation(clusters, bench):
    cluster = clusters("sge", "nodes: 4")
    cluster.write(
        """
        repeat: 2
        resources: {nodes: 2, ranks: 4}
        run: |
          echo >>SHARED/log; until [ $(wc -l <SHARED/log) -ge 2 ]; do sleep 0.1; done
          echo $NSLOTS $(mpirun hostname | sort)
        """
    )
    rows, _ = cluster.run()
    assert sorted(host for row in rows for host in row["hosts"]) == sorted(cluster.lab.nodes)
    for row in rows:
        assert bench.output(row).split() == ["4", *sorted(row["hosts"] * 2)]
        assert "qrsh" not in str(row["warnings"])


def test_a_reservation_outlives_an_mpi_run_that_is_stopped_and_an_agent_that_is_killed(clusters, bench):
    cluster = clusters("sge", "nodes: 2")
    cluster.write(
        """
        resources: {nodes: 2}
        tasks:
          slow: {run: sleep 300, launch: mpi, timeout: 4s}
          deadly:
            launch: per-node
            run: |
              [ $NODE_RANK = 1 ] && mkdir SHARED/once || exit 0
              kill -KILL $(ps -o ppid= -p $PPID)
          last: {run: sleep 5, resources: {nodes: 1}}
        """
    )
    rows, messages = cluster.run(status=1)
    assert [(row["status"], row["cause"]) for row in rows] == [("failed", "timeout"), *[("passed", None)] * 2], messages
    assert "the agent on" in messages


def test_a_job_whose_first_node_crashes_leaves_no_process_on_the_other(clusters, lab):
    cluster = clusters("sge")
    cluster.write(
        """
        resources: {nodes: 2}
        launch: per-node
        run: (setsid sleep 300 &); echo $NODE_RANK $(hostname) $JOB_ID >>SHARED/log; sleep 300
        """
    )
    controller = cluster.start()
    wait_for(lambda: len(cluster.lines()) == 2, 120)
    controller.kill()
    controller.communicate()
    (_, first, job), (_, other, _) = map(str.split, sorted(cluster.lines()))
    lab.do("crash", first)
    lab.do("boot", first)
    cluster.front(f"qdel {job} || true")
    wait_for(lambda: not cluster.queue(), 120)
    wait_for(lambda: not lab.processes(other), 60)


def test_commands_run_inside_a_reservation_and_a_trace_is_replayed(clusters, bench):
    cluster = clusters("sge")
    with benchyard.reserve("here", nodes=2, walltime="5m") as hosts:
        replies = hosts.run("echo $(hostname) $JOB_ID")
        assert [reply.stdout for reply in replies] == [f"{name} {hosts.job}\n" for name in hosts.names]
        assert len(replies) == 2
    bench.write("job_id,num_gpu,submit_time,duration\na,3,0,10\nb,1,1,10\n", "t.csv")
    bench.cli("replay", "t.csv", "--site", "here", "--speedup", "10", "-o", "out")
    with open("out/job.csv", newline="") as file:
        jobs = {row["job_id"]: (row["status"], len(row["hosts"].split())) for row in csv.DictReader(file)}
    assert jobs == {"a": ("done", 2), "b": ("done", 1)}
    assert not cluster.queue()


def test_a_job_whose_node_restarts_has_lost_it(front, lab):
    (job_id,) = front.submit("sleep 600")
    (job,) = front.until("running", job_id)
    lab.do("crash", job.hosts[0])
    lab.do("boot", job.hosts[0])
    (job,) = front.until("ended", job_id)
    assert job.verdict == "node", job
