"""The examples and the requests of a campaign on real Slurm, here with no accounting, and on real OAR."""

import json
import re
import signal

import pytest
from support import pinning, services
from support.bench import finish, kill, wait_for
from support.lab import slow_network
from support.variants import variant

import benchyard

ACCOUNTING = False
EXAMPLES = {"compress": ("--repeat 1 --set level=1", 3), "hpcc": ("--repeat 1 --set size=200", 1)}


def check_example(name, rows):
    assert [row["status"] for row in rows] == ["passed"] * EXAMPLES[name][1]
    for row in rows:
        assert all(host.startswith("node") for host in row["hosts"])
        if name == "hpcc":
            assert len(set(row["hosts"])) == 2 and row["metrics"]["hpl_gflops"] > 0
        else:
            assert 200_000 < row["metrics"]["bytes"] < 320_000


@pytest.mark.parametrize(("provider", "pack"), [("slurm", "pack: true"), variant("oar", "pack: false")])
def test_the_examples_run_unchanged_through_a_login(clusters, bench, provider, pack):
    cluster = clusters(provider, pack)
    for name, (options, _) in EXAMPLES.items():
        bench.cli("init", name)
        controller = bench.start("run", f"{name}.yaml", "--site", "here", *options.split())
        wait_for(lambda controller=controller: cluster.queue() or controller.poll() is not None, 60)
        assert cluster.logins() <= 1
        finish(controller)
        check_example(name, bench.rows(f"results/{name}"))


@pytest.mark.parametrize(("provider", "pack"), [("slurm", "pack: false"), ("oar", "pack: true")])
def test_the_examples_run_unchanged_from_the_front_end(clusters, bench, provider, pack):
    cluster = clusters(provider)
    for name in EXAMPLES:
        bench.cli("init", name)
    bench.write(cluster.site(pack, login=False), "site.yaml")
    cluster.lab.do("exec", "sh", "-c", f"cp {bench.folder}/* {cluster.shared} && chown bob {cluster.shared}/*")
    for name, (options, _) in EXAMPLES.items():
        cluster.on_front(f"benchyard run {name}.yaml --site site.yaml {options}")
        check_example(name, json.loads(cluster.on_front(f"benchyard export {name}.yaml")))


def test_slurm_gives_each_task_what_it_asks_for_and_skips_what_it_cannot(clusters, bench):
    cluster = clusters("slurm")
    cluster.write(
        """
        run: echo $CUDA_VISIBLE_DEVICES; scontrol -o show job $SLURM_JOB_ID
        tasks:
          asks:
            resources: {cpus: 3, gpus: 1, memory: 1G, licences: {solver: 2}, queue: preempt, walltime: 4m,
                        options: [--comment=a %j]}
          steps: {resources: {nodes: 2, ranks: 4}, run: srun hostname | sort | uniq -c}
          greedy: {resources: {gpus: 9}}
        """
    )
    (asks, steps, greedy), _ = cluster.run()
    wanted = ["NumCPUs=3", "MinMemoryNode=1G", "Licenses=solver:2", "Partition=preempt", "00:04:00", "Comment=a %j"]
    assert re.match(r"\d\n", bench.output(asks)) and all(word in bench.output(asks) for word in wanted)
    assert bench.output(steps).split() == ["2", steps["hosts"][0], "2", steps["hosts"][1]]
    assert greedy["cause"] == "infeasible" and "Requested node configuration is not available" in greedy["message"]


@pytest.mark.parametrize(
    ("provider", "site", "words"),
    [
        ("slurm", "queue: nope", "invalid partition specified: nope"),
        ("slurm", "walltime: 3h", "can never start: PartitionTimeLimit"),
        ("slurm", "root: /tmp, lost_after: 5s", "Check that the nodes have Python and can write to /tmp/"),
        ("oar", "queue: nope", "nope"),
        ("oar", "nodes: 99", "There are not enough resources"),
    ],
)
def test_what_can_never_work_is_reported_and_not_waited_on(clusters, provider, site, words):
    cluster = clusters(provider, site)
    cluster.write("{repeat: 3, run: 'true'}")
    rows, said = cluster.run(status=3)
    assert words in said.splitlines()[-1] and {row["attempts"] for row in rows} == {0}


@pytest.mark.parametrize("provider", ["slurm", variant("oar")])
def test_mpi_fills_a_kept_reservation_and_again_when_it_is_named(clusters, bench, provider):
    cluster = clusters(provider, "nodes: 2, keep: true")
    cluster.write("{resources: {nodes: all, ranks: 4}, launch: mpi, run: hostname}")
    (row,), said = cluster.run()
    (job,) = cluster.queue()
    assert f"--site here@{job}" in said and sorted(bench.output(row).split()) == sorted(row["hosts"] * 2)
    bench.cli("run", "--site", f"here@{job}", "--fresh")
    assert sorted(bench.output(bench.rows()[0]).split()) == sorted(row["hosts"] * 2)
    assert cluster.clear() == [job]
    wait_for(lambda: not cluster.queue())


@pytest.mark.parametrize(
    ("provider", "site", "tasks"),
    [
        ("slurm", "nodes: 4", "mpi: {launch: mpi}, own: {run: srun hostname}"),
        ("slurm", "nodes: 4, options: [--gpus=4]", "mpi: {launch: mpi}"),
        ("oar", "nodes: 4", "mpi: {launch: mpi}"),
    ],
)
def test_runs_on_half_of_a_reservation_keep_to_their_own_nodes(clusters, bench, provider, site, tasks):
    cluster = clusters(provider, site)
    cluster.write(
        f"""
        repeat: 2
        resources: {{nodes: 2, ranks: 4}}
        setup: echo >>SHARED/log; until [ $(wc -l <SHARED/log) -ge 4 ]; do sleep 0.1; done
        run: hostname
        tasks: {{{tasks}}}
        """
    )
    rows, _ = cluster.run()
    assert all(sorted(bench.output(row).split()) == sorted(row["hosts"] * 2) for row in rows)
    assert {host for row in rows for host in row["hosts"]} == set(cluster.lab.nodes)


def test_each_node_of_a_job_with_a_total_of_gpus_has_its_own_and_knows_the_whole_job(clusters, bench):
    cluster = clusters("slurm", "options: [--gpus=3]")
    cluster.write("{resources: {nodes: 2}, launch: per-node, run: 'echo $SLURM_NNODES $CUDA_VISIBLE_DEVICES'}")
    (row,), _ = cluster.run()
    assert sorted([bench.output(row), bench.output(row, "stdout.1")]) == ["2 0\n", "2 0,1\n"]


def test_slurm_jobs_outlive_a_closed_terminal_and_have_time_for_their_timeout(clusters, bench):
    cluster = clusters("slurm", "queue: preempt, max_jobs: 1")
    cluster.write("{repeat: 2, timeout: 90m, run: 'echo >>SHARED/log; until [ -e SHARED/go ]; do sleep 0.1; done'}")
    controller = cluster.start()
    wait_for(cluster.lines)
    controller.send_signal(signal.SIGHUP)
    assert "its jobs stay with the scheduler" in finish(controller, 130)
    assert cluster.front("squeue -h -r -o %l").split() == ["1:35:00"] * 2
    cluster.front(f"touch {cluster.shared}/go")
    rows, _ = cluster.run()
    assert [row["attempts"] for row in rows] == [1, 1] and len(bench.journal("submitted")) == 1


def test_a_controller_inside_a_slurm_job_uses_it_or_submits_untainted_by_it(clusters):
    cluster = clusters("slurm")
    sites = "{own: {provider: slurm, job: current}, new: {provider: slurm, poll: 1s}}"
    campaign = f"{{sites: {sites}, resources: {{nodes: 2}}, run: srun printenv SLURM_JOB_ID}}"
    run = "PYTHONPATH=/srv/shared/packages python3 -m benchyard run --site own --site new"
    wrap = f"sbatch --parsable -N2 --ntasks-per-node=1 --mem-per-cpu=300 -o out --wrap '{run}'"
    job = cluster.on_front(f"echo '{campaign}' >c.yaml; {wrap}").strip()
    wait_for(lambda: not cluster.queue(), 120)
    printed = cluster.on_front("for site in own new; do benchyard logs --where \"site == '$site'\" 2>/dev/null; done")
    assert printed.split() == [job] * 2 + [str(int(job) + 1)] * 2, cluster.lines("out")


def test_an_element_that_is_cancelled_while_it_waits_is_not_submitted_again(clusters, bench):
    cluster = clusters("slurm", "max_jobs: 1, lost_after: 4s")
    cluster.write("{repeat: 3, run: 'until [ -e SHARED/go ]; do sleep 0.1; done'}")
    controller = cluster.start()
    wait_for(lambda: cluster.queue() and any(job["reason"] for job in bench.status()["jobs"]))
    cluster.front(f"scancel {cluster.queue()[0].partition('_')[0]}_3; touch {cluster.shared}/go")
    assert "2 passed, 1 cancelled" in finish(controller, 1) and len(bench.journal("submitted")) == 1


def test_a_closed_laptop_costs_nothing_even_if_it_wakes_to_another_login_node(clusters, bench):
    cluster = clusters("slurm", "pack: true, max_jobs: 2")
    config = bench.write(f"Include {cluster.lab.ssh_config}", "ssh_config")
    site = cluster.site("pack: true, max_jobs: 2").replace(cluster.lab.ssh_config, str(config))
    bench.write(f"here: {site}", "../config/benchyard/sites.yaml")
    cluster.write("{repeat: 6, run: 'until [ -e SHARED/go ]; do sleep 0.1; done; echo ran >>SHARED/log'}")
    controller = cluster.start()
    wait_for(lambda: bench.results.joinpath("journal.jsonl").exists() and bench.journal("began"))
    controller.send_signal(signal.SIGSTOP)
    kill(pid for pid, line in bench.processes().items() if line.startswith("ssh ") and "bob@front" in line)
    cluster.front(f"touch {cluster.shared}/go")
    wait_for(lambda: len(cluster.lines()) == 6)
    config.write_text(f"HostName node4\n{config.read_text()}")
    logins = cluster.lab.on("node4", "grep 'Accepted.* bob' /var/log/sshd.log || true")
    controller.send_signal(signal.SIGCONT)
    assert "6 passed" in finish(controller) and len(cluster.lines()) == 6
    assert cluster.lab.on("node4", "grep 'Accepted.* bob' /var/log/sshd.log") != logins


def test_deployed_nodes_serve_without_the_one_that_does_not_come_up(clusters, bench):
    cluster = clusters("oar", "nodes: 3, deploy: {image: debian12-min, tries: 2}")
    faults = json.dumps({"node2": ["ko", "ko"], "node3": ["ko"]})
    cluster.front(f"mkdir -p .fake-kadeploy; echo '{faults}' >.fake-kadeploy/faults.json")
    cluster.write("{resources: {nodes: all}, launch: per-node, run: 'id -un; cat ~/deployed'}")
    (row,), said = cluster.run()
    assert "going on without node2" in said and len(row["hosts"]) == 2 and "node2" not in row["hosts"]
    assert bench.output(row).split() == bench.output(row, "stdout.1").split() == ["root", "debian12-min"]


@pytest.mark.parametrize("site", ["pack: false", "nodes: 3"])
def test_a_batch_script_gets_all_that_its_directives_ask_for(clusters, bench, site):
    cluster = clusters("slurm", site)
    bench.write("input\n", "data")
    bench.write(
        """
        #!/bin/bash
        #SBATCH -J mine -o /nowhere/%j.out --comment "a b"
        #SBATCH -N 2 --ntasks=3 -t 4
        cd /; cd $SLURM_SUBMIT_DIR; cat data
        srun hostname | sort | uniq -c | sort -r | awk '{print $1}'
        mpirun.openmpi hostname | wc -l
        scontrol -o show job $SLURM_JOB_ID
        """,
        "job.sbatch",
    )
    cluster.write("run: bash job.sbatch\ninputs: data\npass_patterns: input")
    (row,), _ = cluster.run()
    output = bench.output(row)
    assert len(set(row["hosts"])) == 2 and output.split()[:4] == ["input", "2", "1", "3"], output
    assert ("Comment=a b" in output and "TimeLimit=00:04:00" in output) == (site == "pack: false")


def test_a_script_for_oar_gets_all_that_its_directives_ask_for(clusters, bench):
    cluster = clusters("oar")
    bench.write("input\n", "data")
    bench.write(
        """
        #!/bin/bash
        #OAR -n mine
        #OAR -O /nowhere/%jobid%.out
        #OAR -l /nodes=2,walltime=0:04:00
        cd /; cd $OAR_WORKDIR; cat data
        echo $OAR_JOB_WALLTIME_SECONDS
        for host in $(uniq $OAR_NODEFILE); do oarsh $host hostname; done
        """,
        "job.oar",
    )
    cluster.write("run: bash job.oar\ninputs: data")
    (row,), _ = cluster.run()
    data, walltime_s, *hosts = bench.output(row).split()
    assert (data, walltime_s) == ("input", "240") and len(hosts) == 2 and set(hosts) == set(row["hosts"])


@pytest.mark.parametrize(
    ("site", "nodes"), [("pack: true, max_jobs: 1", 0), ("nodes: 4", 1)], ids=["packed", "reserved"]
)
def test_runs_share_a_service_in_a_slurm_job(clusters, bench, site, nodes):
    cluster = clusters("slurm", site)
    services.write_programs(bench)
    cluster.write(services.sweep(f"resources: {{nodes: {nodes}}},", "warmup: 1"))
    rows, _ = cluster.run()
    assert all(hosts[nodes] == server for server, hosts in services.check_sweep(bench, rows, bool(nodes)).items())
    assert not services.servers(cluster.running())


def test_a_search_outlives_its_controller_with_no_point_lost_or_repeated(clusters, bench):
    cluster = clusters("slurm", "max_jobs: 3")
    cluster.write(
        r"""
        tasks:
          tune:
            params: {x: {from: 1, to: 1000000}, y: {from: 1, to: 1000000}}
            run: |
              echo ${{ run.id }} >>SHARED/log
              until [ -e SHARED/go ]; do sleep 0.1; done
              echo ${{ x }} >${{ run.dir }}/x; echo cost=${{ x }}
            metrics: {cost: 'cost=(\d+)'}
            search: {minimize: cost, budget: 5, finalists: 1, final_repeat: 1}
          use: {needs: tune, run: 'cat ${{ needs.tune.dir }}/x'}
        """
    )
    with cluster.start() as controller:
        wait_for(lambda: len(cluster.lines()) == 3, 60)
        controller.kill()
    chosen = [row["params"] for row in bench.rows()]
    assert len(chosen) == 3
    cluster.front(f"touch {cluster.shared}/go")
    (*searched, use), _ = cluster.run()
    points = [row["params"] for row in searched if row["repeat"] == 1]
    assert points[:3] == chosen and len(points) == 5
    assert sorted(cluster.lines()) == sorted(row["id"] for row in searched)
    assert bench.output(use) == f"{min(point['x'] for point in points)}\n"


@pytest.mark.parametrize("provider", [variant("ssh"), "slurm"])
def test_one_slowed_node_and_one_slowed_link_are_named_and_nothing_else(clusters, bench, lab, provider):
    if provider == "slurm":
        clusters("slurm")
    bench.write(slow_network.TRANSFER, "transfer.py")
    bench.write("""
        inputs: [transfer.py]
        launch: per-node
        run: python3 transfer.py
        timeout: 1m
        metrics: {took_s: {regex: 'took (\\S+)', better: lower, expect: {max: 1}}}
        tasks:
          loopback: {params: {node: {hosts: each}}}
          network: {params: {"a, b": {hosts: pairs}}}
    """)
    with slow_network.slowed(lab, node="node4", link=("node1", "node2")):
        done = bench.cli("run", "c.yaml", "--site", "here" if provider == "slurm" else "rack", status=1)
    results = benchyard.open_results(bench.results)
    named = [(row["hosts"], row["verdict"]) for row in results.hosts() if row["verdict"] != "good"]
    assert named == [(["node4"], "bad"), (["node1", "node2"], "bad")], done.stdout + done.stderr
    assert [row["hosts"] for row in results.rows()] == [list(row["params"].values()) for row in results.rows()]


def test_a_node_that_slurm_has_drained_is_tested_by_a_later_run(clusters, bench, lab):
    def update(*words):
        return lambda: lab.do("exec", "scontrol", "update", "nodename=node3", *words)

    clusters("slurm")
    drain = update("state=drain", "reason=bad DIMM")
    pinning.check_a_drained_host_is_tested_later(bench, "drained (bad DIMM)", drain, update("state=resume"))


def test_on_oar_pinned_runs_go_to_their_hosts_unless_those_are_drained(clusters, bench, lab):
    def set_drain(value):
        return lambda: lab.do("exec", "oarnodesetting", "-h", "node3", "-p", f"drain={value}")

    clusters("oar")
    pinning.check_a_drained_host_is_not_tested(bench, "drained", set_drain("YES"), set_drain("NO"))
