"""Crashed nodes, preemption and a killed controller on real Slurm and real OAR."""

from collections import Counter

import pytest
from support.bench import finish, kill, wait_for
from support.lab import charges
from support.lab.labs import endure

PREEMPTIBLE = {"slurm": "queue: preempt", "oar": "besteffort: true"}
URGENT = {
    "slurm": "sbatch -o /dev/null --exclusive -w {} --wrap 'sleep 1'",
    "oar": "oarsub -p \"host='{}'\" -l host=1 true",
}


def running(bench):
    started = bench.results.joinpath("journal.jsonl").exists() and bench.journal("began")
    return {row["hosts"][0] for row in bench.rows() if row["status"] == "running"} if started else set()


def losses(bench):
    return [record["message"] for record in bench.journal("ended") if record.get("cause") == "lost"]


def test_the_invariants_hold_under_faults(slurm_lab):
    endure("slurm", "stop-daemon", "hide-files", "step-clock", way="packed")


def test_a_wall_time_from_timeout_is_cut_to_the_partition_s_limit_and_then_the_account_s(clusters, bench):
    cluster = clusters("slurm", "account: capped")
    cluster.write("{timeout: 90m, run: squeue -h -o %l -j $SLURM_JOB_ID}")
    (row,), said = cluster.run()
    assert bench.output(row) == "10:00\n" and "so jobs ask for 10 minutes" in said


@pytest.mark.variant  # of the example `besteffort`, which is preempted once
def test_a_checkpointing_run_on_best_effort_oar_is_preempted_twice_and_loses_nothing(clusters, bench):
    cluster = clusters("oar", "besteffort: true")
    cluster.write(
        """
        checkpoint: true
        run: |
          cd ${{ run.dir }}
          echo step ${{ run.attempt }} >>progress
          hostname >>SHARED/log
          [ $(wc -l <progress) = 3 ] || sleep 306
        """
    )
    controller = cluster.start()
    for count in (1, 2):
        wait_for(lambda count=count: len(cluster.lines()) == count, 120)
        cluster.front(URGENT["oar"].format(cluster.lines()[-1]))
    finish(controller)
    (row,) = bench.rows()
    assert bench.output(row, "progress") == "step 1\nstep 2\nstep 3\n" and row["attempts"] == 3
    assert ["was preempted" in message for message in losses(bench)] == [True, True]
    assert wait_for(cluster.is_clear)


def test_deployed_hosts_are_obtained_again_after_preemption(clusters, bench):
    cluster = clusters("oar", "besteffort: true, nodes: 1, deploy: debian12-min")
    cluster.write("run: hostname >>SHARED/log; [ ${{ run.attempt }} = 2 ] || until [ -e SHARED/go ]; do sleep 1; done")
    controller = cluster.start()
    cluster.front(URGENT["oar"].format(wait_for(cluster.lines, 120)[0]))
    wait_for(lambda: losses(bench), 120)
    cluster.front(f"touch {cluster.shared}/go")
    finish(controller)
    assert bench.rows()[0]["attempts"] == 2 and "was preempted" in losses(bench)[0]
    wait_for(lambda: not cluster.queue())


@pytest.mark.parametrize(
    "provider", ["oar", "slurm"]
)  # OAR first: it is slow to trust a node that Slurm's test crashed
def test_a_crash_a_preemption_and_a_killed_controller_leave_one_result_per_run(clusters, bench, provider):
    cluster = clusters(provider, f"{PREEMPTIBLE[provider]}, lost_after: 10s, max_jobs: 4")
    cluster.write(
        """
        params: {n: {from: 1, to: 6}}
        resources: {exclusive: true}
        run: until [ -e SHARED/go ]; do sleep 0.2; done; echo ${{ n }} | tee -a SHARED/log
        """
    )
    controller = cluster.start()
    wait_for(lambda: len(running(bench)) == 4, 120)
    cluster.lab.do("crash", "node2")
    cluster.front(URGENT[provider].format("node3"))
    wait_for(lambda: any("was preempted" in message for message in losses(bench)), 120)
    controller.kill()
    controller.communicate()
    cluster.front(f"touch {cluster.shared}/go")
    rows, said = cluster.run()
    assert [bench.output(row) for row in rows] == [f"{n}\n" for n in range(1, 7)], said
    assert Counter(cluster.lines()) == Counter("123456") and sum(row["attempts"] for row in rows) == 8
    accepted = [record["id"] for record in bench.journal("ended") if not record.get("again")]
    assert sorted(accepted) == sorted(row["id"] for row in rows)
    assert sum("lost a node" in message for message in losses(bench)) == 1
    # The job on the dead node has been cancelled. The scheduler takes its time to give up on it.
    wait_for(lambda: not cluster.queue(), 90)


def test_the_cost_is_sacct_s_for_requeued_and_cancelled_jobs_that_no_controller_saw_end(clusters, bench):
    cluster = clusters("slurm", "options: [--requeue]")
    before = charges.last_slurm_job(cluster)
    cluster.write(
        """
        run: |
          echo $SLURM_JOB_ID >>SHARED/$KIND
          sleep 2; until [ -e SHARED/go ]; do sleep 0.2; done
        tasks:
          gpus: {env: {KIND: gpus}, resources: {gpus: 1, cpus: 2}}
          whole: {env: {KIND: whole}, resources: {nodes: 2, exclusive: true}}
          requeued: {env: {KIND: requeued}, resources: {cpus: 1}}
          cancelled: {env: {KIND: cancelled}, resources: {cpus: 3}}
          fails: {resources: {cpus: 1, memory: 200M}, run: 'sleep 1; false'}
        """
    )
    controller = cluster.start()
    wait_for(lambda: all(map(cluster.lines, ("gpus", "whole", "requeued", "cancelled"))), 120)
    kill([controller.pid])
    controller.communicate()
    (requeued,) = cluster.lines("requeued")
    cluster.front(f"sleep 2; scancel {cluster.lines('cancelled')[0]}; scontrol requeue {requeued}")
    cluster.front(f"touch {cluster.shared}/go")
    wait_for(lambda: not cluster.queue(), 90)
    cluster.run(status=1)
    cost = charges.assert_charged(bench, lambda: charges.sacct_hours(cluster, before))
    assert set(cost["basis"].values()) == {"scheduler"}


@pytest.mark.parametrize("site", ["pack: true, slots: 2", "nodes: 2"])
def test_the_cost_is_sacct_s_with_the_idle_time_of_packed_jobs_and_reservations(clusters, bench, site):
    cluster = clusters("slurm", site)
    before = charges.last_slurm_job(cluster)
    cluster.write("{repeat: 3, resources: {gpus: 1}, run: sleep 1}")
    cluster.run()
    charges.assert_charged(bench, lambda: charges.sacct_hours(cluster, before))


def test_the_cost_is_sacct_s_for_a_submitted_campaign_with_its_spare_jobs(clusters, bench):
    cluster = clusters("slurm")
    before = charges.last_slurm_job(cluster)
    cluster.write("{run: sleep 1, resources: {gpus: 1}, tasks: {build: {}, use: {needs: build, repeat: 2}}}")
    cluster.run("--submit")
    wait_for(lambda: not cluster.queue(), 90)
    bench.cli("status", "--refresh")
    charges.assert_charged(bench, lambda: charges.sacct_hours(cluster, before))


def test_the_cost_is_what_oar_has_recorded(clusters, bench):
    cluster = clusters("oar")
    cluster.write(
        "{run: sleep 1, tasks: {part: {resources: {cpus: 2}}, whole: {resources: {nodes: 2, exclusive: true}}}}"
    )
    cluster.run()
    jobs = [record["job"] for record in bench.journal("ended")]
    charges.assert_charged(bench, lambda: charges.oarstat_hours(cluster, jobs))
