"""Runs on several real hosts at once."""

import os
import signal
import time

import pytest
from support import services
from support.bench import finish, kill, most_at_once, wait_for
from support.lab.labs import barrier, install, script, shared_file

import benchyard


@pytest.fixture(scope="module")
def mpi(hosts_lab):
    script("hosts.sh", "mpi")


def running(lab, word="sleep 100"):
    return [node for node in lab.nodes if any(line.endswith(word) for line in lab.processes(node))]


@pytest.mark.parametrize("user", ["alice", "bob"], ids=["own homes", "shared home"])
def test_each_rank_gets_its_place_and_all_output_comes_back_in_rank_order(bench, lab, user):
    (row,) = bench.run(
        f"""
        sites: {{s: {lab.site(f"{user}@node[1-3]")}}}
        resources: {{nodes: all, ranks: 5}}
        launch: per-rank
        setup: echo ${{{{ host.name }}}} ${{{{ host.rank }}}} ${{{{ run.hosts }}}}
        run: |
          echo rank $RANK $LOCAL_RANK $WORLD_SIZE $NODE_RANK $NNODES $MASTER_ADDR $(hostname)
          test $MASTER_PORT = ${{{{ run.port }}}}; echo $RANK > ${{{{ run.dir }}}}/own-$RANK
        metrics: {{ranks: {{regex: 'rank (\\d+)', take: all}}}}
        """,
        site="s",
    )
    assert (row["hosts"], row["metrics"]["ranks"]) == (["node1", "node2", "node3"], [0, 1, 2, 3, 4])
    assert bench.output(row, "stdout.3") == "rank 3 1 5 1 3 node1 node2\n"
    assert bench.output(row, "setup.log.2") == "node3 2 node1 node2 node3\n"
    assert [bench.output(row, f"own-{rank}") for rank in range(5)] == [f"{rank}\n" for rank in range(5)]
    assert not list((bench.results / row["dir"]).glob("host-*"))


def test_files_of_one_name_from_several_hosts_are_all_kept(bench, lab):
    (row,) = bench.run("resources: {nodes: 2}\nlaunch: per-node\nrun: hostname > ${{ run.dir }}/name", site="rack")
    assert [bench.output(row, "name"), bench.output(row, "host-1/name")] == ["node1\n", "node2\n"]


@pytest.mark.parametrize(("user", "total", "ranks"), [("alice", 15, [0, 1, 2]), ("bob", 5, [0])])
def test_a_file_metric_reads_each_hosts_file_once(bench, lab, user, total, ranks):
    (row,) = bench.run(
        f"""
        sites: {{s: {lab.site(f"{user}@node[1-3]")}}}
        resources: {{nodes: all}}
        launch: per-node
        workdir: ${{{{ run.dir }}}}
        run: echo 5 > same; sleep 0.$NODE_RANK; [ -e rank ] || echo $NODE_RANK > rank
        teardown: if [ $NODE_RANK = 2 ]; then sleep 1; echo last > late; fi
        metrics:
          total: {{regex: '\\d+', file: same, take: sum}}
          ranks: {{regex: '\\d+', file: rank, take: all}}
        """,
        site="s",
    )
    assert (row["metrics"]["total"], len(row["metrics"]["ranks"])) == (total, len(ranks))
    assert user == "bob" or row["metrics"]["ranks"] == ranks
    assert bench.output(row, "late") == "last\n"
    assert not list(bench.results.rglob(".benchyard-*"))


def test_a_metric_by_host_names_the_slow_one(bench, lab):
    bench.run(
        f"""
        sites: {{s: {lab.site("alice@node[1-3]")}}}
        resources: {{nodes: all, ranks: 4}}
        launch: per-rank
        run: if [ $(hostname) = node2 ]; then echo 4; else echo 10; fi
        metrics: {{speed: {{regex: '\\d+', by: host, take: sum, better: higher}}}}
        repeat: 2
        """,
        site="s",
    )
    results = benchyard.open_results("results/c")
    for by in ((), "host"):
        means = {row["params"]["host"]: row["mean"] for row in results.summary("speed", by=by)}
        assert means == {"node1": 20, "node2": 4, "node3": 10}
    ratios = results.compare(baseline="host == 'node3'", metric="speed")
    assert [(row["params"]["host"], row["ratio"]) for row in ratios] == [("node1", 2), ("node2", 0.4)]
    assert "node2" in results.report()


@pytest.mark.parametrize(("user", "place"), [("alice", "host-1/"), ("bob", "")], ids=["own homes", "shared home"])
def test_each_rank_gets_its_own_checkpoint_back(bench, lab, user, place):
    (row,) = bench.run(
        f"""
        sites: {{s: {lab.site(f"{user}@node[1-2]")}}}
        resources: {{nodes: 2}}
        launch: per-node
        checkpoint: true
        retries: 2
        workdir: ${{{{ run.dir }}}}
        setup: echo $NODE_RANK >> state{"-$NODE_RANK" * (user == "bob")}; echo try ${{{{ run.attempt }}}}
        run: test ${{{{ run.attempt }}}} = 3
        """,
        site="s",
    )
    names = ["state", "host-1/state"] if place else ["state-0", "state-1"]
    assert [bench.output(row, name) for name in names] == ["0\n" * 3, "1\n" * 3]
    assert [bench.output(row, f"{at}setup.log.1") for at in ("attempt-1/", "attempt-2/", "")] == [
        f"try {n}\n" for n in (1, 2, 3)
    ]
    assert not list(bench.results.rglob(".benchyard-*"))


@pytest.mark.parametrize("user", ["alice", "bob"], ids=["own homes", "shared home"])
def test_secrets_in_each_host_s_files_are_masked_and_change_nothing(bench, lab, user, monkeypatch):
    monkeypatch.setenv("PIN", "234567")
    (row,) = bench.run(
        f"""
        sites: {{s: {lab.site(f"{user}@node[1-2]")}}}
        resources: {{nodes: 2}}
        launch: per-node
        secrets: PIN
        checkpoint: true
        retries: 1
        workdir: ${{{{ run.dir }}}}
        setup: echo $((NODE_RANK + 1))$PIN >> state-$NODE_RANK
        run: head -1 state-$NODE_RANK; test ${{{{ run.attempt }}}} = 2
        metrics:
          printed: {{regex: '^(.+)$', by: host}}
          kept: {{regex: '^(.+)$', file: state-1, take: sum}}
        """,
        site="s",
    )
    assert (sorted(row["metrics"]["printed"].values()), row["metrics"]["kept"]) == ([1234567, 2234567], 2 * 2234567)
    assert not [path for path in bench.results.glob("runs/**/*") if path.is_file() and "234567" in path.read_text()]


def test_a_checkpoint_follows_its_rank_when_a_lost_host_shifts_the_others(bench, lab):
    bench.write(f"""
        sites: {{s: {lab.site("alice@node[1-3]", "lost_after: 1s")}}}
        site: s
        resources: {{nodes: 2}}
        launch: per-node
        checkpoint: true
        retries: 1
        workdir: ${{{{ run.dir }}}}
        setup: echo $(hostname).${{{{ run.attempt }}}} >> state
        run: case ${{{{ run.attempt }}}} in 1) false;; 2) sleep 100; true;; esac
        """)
    controller = bench.start("run")
    wait_for(lambda: running(lab) == ["node1", "node2"])
    lab.do("crash", "node1")
    controller.communicate(timeout=60)
    (row,) = bench.rows()
    assert bench.output(row, "state").split() == ["node1.1", "node2.3"]
    assert bench.output(row, "host-1/state").split() == ["node2.1", "node2.2", "node3.3"]


def test_runs_that_need_an_unusable_host_let_the_others_pass_and_are_counted(bench, lab):
    bench.write(f"""
        sites: {{s: {lab.site("alice@node[1-2],mallory@node3")}}}
        params: {{nodes: [1, 2, 3]}}
        resources: {{nodes: "${{{{ nodes }}}}"}}
        repeat: 2
        run: "true"
        """)
    last = bench.cli("run", "--site", "s", status=3).stderr.splitlines()[-1]
    assert last.startswith("Error: node3: ")
    assert last.endswith(". 2 runs remain.")
    assert [row["status"] for row in bench.rows()] == ["passed"] * 4 + ["pending"] * 2


def test_a_host_that_fails_every_run_on_several_hosts_is_set_aside(bench, lab):
    bench.write("resources: {nodes: 3}\nlaunch: per-node\nrepeat: 6\nrun: test $(hostname) != node2")
    assert "node2 is set aside" in bench.cli("run", "--site", "rack").stderr
    assert [(row["status"], *row["hosts"]) for row in bench.rows()] == [("passed", "node1", "node3", "node4")] * 6


def test_ranks_start_together_however_long_a_setup_takes(bench, lab):
    (row,) = bench.run(
        f"""
        resources: {{nodes: 4}}
        launch: per-node
        setup: test $NODE_RANK != 2 || sleep 5; date +%s.%N
        run: date +%s.%N; {barrier(shared_file(), 4)}
        metrics: {{at: {{regex: '\\S+', take: all}}}}
        """,
        site="rack",
    )
    set_up_at = float(bench.output(row, "setup.log.2"))
    assert len(row["metrics"]["at"]) == 4
    assert min(row["metrics"]["at"]) > set_up_at
    assert row["metrics"]["wall_s"] < time.time() - set_up_at


def test_a_server_from_setup_serves_the_other_hosts_until_they_finish(bench, lab):
    rows = bench.run(
        """
        resources: {nodes: 2}
        launch: per-node
        repeat: 3
        warmup: 1
        setup: |
          if [ ${{ host.rank }} = 0 ]; then
            socat TCP-LISTEN:${{ run.port }},fork SYSTEM:hostname &
            until ss -ltn | grep -q :${{ run.port }}; do sleep 0.05; done
          fi
        run: test $NODE_RANK = 0 || { sleep 0.5; socat -u TCP:${{ run.master }}:${{ run.port }} -; }
        """,
        site="rack",
    )
    assert [bench.output(row, "stdout.1") for row in rows] == [f"{row['hosts'][0]}\n" for row in rows]


@pytest.mark.parametrize(
    ("steps", "cause", "message"),
    [
        (
            "run: if [ $RANK = 3 ]; then echo bad >&2; exit 7; fi; sleep 100",
            "exit",
            "rank 3 on node2: exit code 7: bad",
        ),
        ("setup: ALL_HAVE_BEGUN; test $NODE_RANK != 2\nrun: sleep 100", "setup", "on node3: setup: exit code 1"),
        ("timeout: 1s\nrun: test $RANK = 0 || sleep 100", "timeout", "timed out after 1 s"),
    ],
)
def test_one_failing_rank_stops_the_rest_and_is_named(bench, lab, steps, cause, message):
    """A host that has not begun when another fails has nothing to tear down, so the failing setup waits for all."""
    steps = steps.replace("ALL_HAVE_BEGUN", barrier(shared_file(), 3))
    (row,) = bench.run(
        f"resources: {{nodes: 3, ranks: 6}}\nlaunch: per-rank\nteardown: echo down\n{steps}", site="rack"
    )
    assert (row["status"], row["cause"], row["message"]) == ("failed", cause, message)
    assert [bench.output(row, name) for name in ("teardown.log", "teardown.log.1", "teardown.log.2")] == ["down\n"] * 3
    assert not running(lab)


def test_a_large_run_is_not_starved_by_small_ones_and_one_too_large_is_skipped(bench, lab):
    rows = bench.run(
        """
        repeat: 3
        tasks:
          small: {params: {n: {from: 1, to: 12}}, run: sleep 0.1}
          large: {params: {nodes: [4, 5]}, resources: {nodes: "${{ nodes }}"}, run: "true"}
        """,
        site="rack",
    )
    first, *_, too_large = [row for row in rows if row["task"] == "large"]
    assert first["started"] < min(row["started"] for row in rows if row["task"] == "small" and row["repeat"] == 2)
    assert (too_large["cause"], too_large["message"]) == ("infeasible", 'needs 5 hosts, but site "rack" has 4')


def start_pair(bench, lab, site):
    token = shared_file()
    bench.write(f"""
        sites: {{s: {site}}}
        site: s
        resources: {{nodes: 2}}
        launch: per-node
        run: until [ -e {token} ]; do sleep 0.09; done
        """)
    controller = bench.start("run")
    wait_for(lambda: len(running(lab, "sleep 0.09")) == 2)
    return controller, lambda: lab.on("node1", f"touch {token}")


def test_a_run_that_loses_a_host_is_made_again_on_others(bench, lab):
    controller, go = start_pair(bench, lab, lab.site(more="lost_after: 1s"))
    lab.do("crash", "node2")
    wait_for(lambda: bench.journal("ended"), 60)
    go()
    controller.communicate(timeout=60)
    assert [(r["status"], r.get("cause")) for r in bench.journal("ended")] == [("failed", "lost"), ("passed", None)]
    assert "node2" not in bench.rows()[0]["hosts"]


def test_a_run_on_several_hosts_is_adopted_after_kill_9(bench, lab):
    controller, go = start_pair(bench, lab, lab.site())
    kill(bench.processes())
    controller.communicate()
    go()
    assert [(row["status"], row["attempts"]) for row in bench.run()] == [("passed", 1)]


def test_hpcc_runs_on_two_hosts_from_the_example(bench, lab, mpi):
    bench.cli("init", "hpcc")
    bench.write(lab.site("alice@node[1-2]"), "../pair.yaml")
    table = bench.cli("run", "--site", "../pair.yaml", "-o", "results/c", "--repeat", 1, "--set", "size=200,300").stdout
    assert "GFLOPS" in table
    for row in bench.rows():
        report = bench.output(row, "hpccoutf.txt")
        assert f"HPL_N={row['params']['size']}\n" in report
        assert "CommWorldProcs=2\n" in report
        tflops = float(report.partition("HPL_Tflops=")[2].split()[0])
        assert row["metrics"]["hpl_gflops"] == pytest.approx(1000 * tflops, rel=0.01)
        assert bench.output(row, "hostfile") == "node1 slots=1\nnode2 slots=1\n"


def test_mpi_ranks_get_the_environment_and_are_ended_on_every_host(bench, lab, mpi):
    bench.write("""
        site: rack
        resources: {nodes: 2, ranks: 4}
        launch: {mpi: [--tag-output]}
        env: {A: a b}
        activate: export B=c
        run: echo $(hostname) $A $B; trap '' TERM; (setsid sleep 100 &); sleep 100
        """)
    controller = bench.start("run")
    wait_for(lambda: len(running(lab)) == 2 and bench.cli("logs").stdout.count("\n") == 4)
    controller.send_signal(signal.SIGINT)
    controller.communicate(timeout=60)
    said = sorted(line.partition(":")[2] for line in bench.output(bench.rows()[0]).splitlines())
    assert said == ["node1 a b c"] * 2 + ["node2 a b c"] * 2
    assert not running(lab)


@pytest.mark.parametrize(
    ("options", "places"),
    [("[]", ["0 0 0 node1", "1 1 0 node1", "2 0 1 node2", "3 1 1 node2"]),
     ("[--map-by, node]", ["0 0 0 node1", "1 0 1 node2", "2 1 0 node1", "3 1 1 node2"])],
)  # fmt: skip
def test_mpi_ranks_know_their_place_and_the_one_that_fails_is_named(bench, lab, mpi, options, places):
    (row,) = bench.run(f"""
        site: rack
        resources: {{nodes: 2, ranks: 4}}
        launch: {{mpi: {options}}}
        run: |
          echo $RANK $LOCAL_RANK $NODE_RANK $(hostname) $WORLD_SIZE
          {barrier(shared_file(), 4)}
          if [ $RANK = 3 ]; then sleep 1; echo bad >&2; exit 7; fi; sleep 100
        """)
    assert sorted(bench.output(row).splitlines()) == [f"{place} 4" for place in places]
    assert (row["exit_code"], row["message"]) == (7, "rank 3 on node2: exit code 7: bad")


def test_mpi_ranks_yield_only_where_they_outnumber_the_cpus_and_nothing_else_is_asked(bench, lab, mpi):
    many = os.cpu_count() + 1
    rows = bench.run(f"""
        site: rack
        params:
          n, options: [[1, []], [{many}, []], [{many}, [--mca, mpi_yield_when_idle, 0]]]
        resources: {{ranks: "${{{{ n }}}}"}}
        launch: {{mpi: "${{{{ options }}}}"}}
        run: echo ${{OMPI_MCA_mpi_yield_when_idle:-unset}}
        """)
    assert [set(bench.output(row).split()) for row in rows] == [{"unset"}, {"1"}, {"0"}]


def test_a_failure_of_mpirun_itself_blames_no_rank(bench, lab, mpi):
    (row,) = bench.run("site: rack\nresources: {nodes: 2}\nlaunch: {mpi: [--no-such-option]}\nrun: hostname")
    assert row["message"].startswith("on node1: mpirun: exit code 1")


def test_an_mpich_launcher_gets_a_host_file_of_its_own_kind(bench, lab, mpi):
    install("mpich")
    (row,) = bench.run("""
        site: rack
        resources: {nodes: 2, ranks: 3}
        launch: mpi
        env: {A: a b}
        host_setup: mkdir -p ~/mpich; printf '#!/bin/sh\\nexec mpiexec.hydra "$@"' > ~/mpich/mpirun; chmod +x ~/mpich/*
        activate: PATH=~/mpich:$PATH
        run: echo $RANK $NODE_RANK $(hostname) $A
        """)
    assert sorted(bench.output(row).splitlines()) == ["0 0 node1 a b", "1 0 node1 a b", "2 1 node2 a b"]
    assert bench.output(row, "hostfile") == "node1:2\nnode2:1\n"


def hold(bench, lab, hosts):
    """Start a campaign whose run holds the hosts until the file that is returned exists."""
    go = shared_file()
    bench.write(
        f"""
        sites: {{s: {lab.site(hosts)}}}
        resources: {{nodes: all}}
        run: echo $BENCHYARD_CAMPAIGNS >{go}.key; until [ -e {go} ]; do sleep 0.05; done
        """,
        "holder.yaml",
    )
    holder = bench.start("run", "holder.yaml", "--site", "s")
    wait_for(lambda: lab.on("node1", f"cat {go}.key || true").strip())
    return holder, go


def test_a_run_leaves_a_host_that_another_campaign_has_unless_that_one_started_it(bench, lab, monkeypatch):
    holder, go = hold(bench, lab, "bob@node1")
    (row,) = bench.run(f"sites: {{s: {lab.site('bob@node[1-2]')}}}\nrun: 'true'", site="s")
    assert (row["hosts"], row["attempts"]) == (["node2"], 1)
    monkeypatch.setenv("BENCHYARD_CAMPAIGNS", lab.on("node1", f"cat {go}.key").strip())
    (row,) = bench.run(f"sites: {{s: {lab.site('bob@node1')}}}\nrun: hostname", site="s")
    assert (row["hosts"], row["status"]) == (["node1"], "passed")
    lab.on("node1", f"touch {go}")
    finish(holder)


def test_campaigns_that_list_the_same_hosts_in_another_order_take_turns(bench, lab):
    holder, go = hold(bench, lab, "bob@node[1-3]")
    waiters = []
    for name, hosts in (("a", "bob@node[1-3]"), ("b", "bob@node3', 'bob@node2', 'bob@node1")):
        bench.write(
            f"""
            sites: {{s: {lab.site(hosts)}}}
            resources: {{nodes: all}}
            repeat: 5
            run: echo +{name} >>{go}.log; sleep 0.05; echo -{name} >>{go}.log
            """,
            f"{name}.yaml",
        )
        waiters.append(bench.start("run", "-q", f"{name}.yaml", "--site", "s"))
        assert any("waiting for a slot on node1" in line for line in waiters[-1].stderr)
    lab.on("node1", f"touch {go}")
    for process in (holder, *waiters):
        finish(process)
    turns = lab.on("node1", f"cat {go}.log").split()
    assert len(turns) == 20 and most_at_once(turns) == 1
    assert {row["attempts"] for name in "ab" for row in bench.rows(f"results/{name}")} == {1}


def test_mpi_keeps_its_ranks_on_the_cores_of_their_run(bench, lab, mpi):
    """HOME is changed because the lab's own settings for Open MPI turn binding off."""
    barrier_file = f"/tmp/met-{os.urandom(4).hex()}"
    rows = bench.run(
        f"""
        sites: {{s: {lab.site("alice@node1", "slots: 2")}}}
        resources: {{cpus: 1}}
        repeat: 2
        launch: mpi
        env: {{HOME: /tmp}}
        run: |
          grep Cpus_allowed_list /proc/$$/status | tee -a {barrier_file}
          until [ $(wc -l <{barrier_file}) = 2 ]; do sleep 0.05; done
        """,
        site="s",
    )
    allowed = [bench.output(row).split()[-1] for row in rows]
    assert allowed[0] != allowed[1] and all(map(str.isdigit, allowed))


def serving(lab):
    return [node for node in lab.nodes if services.servers(lab.processes(node))]


def test_a_service_has_a_host_of_its_own_which_is_monitored_and_kept_for_its_runs(bench, lab):
    services.write_programs(bench)
    more = "monitors: [process]\nsetup: sleep 0.2; test ${{ run.hosts }} = $(hostname); bash ask.sh /"
    rows = bench.run(
        services.sweep("resources: {nodes: 1},", more).replace("ask.sh /\n", "ask.sh /; sleep 0.2\n"), site="rack"
    )
    assert all(hosts[1] == server for server, hosts in services.check_sweep(bench, rows, has_own_host=True).items())
    assert all(row["metrics"]["service_memory_bytes_max"] > 1e6 for row in rows)


def test_a_service_on_two_hosts_that_dies_on_one_fails_its_run_and_starts_afresh_on_both(bench, lab):
    services.write_programs(bench)
    rows = bench.run(
        f"""
        {services.INPUTS}
        service: {{run: {services.SERVE} $SERVICE_RANK, resources: {{nodes: 2}}, restart: never}}
        run: if [ ${{{{ run.repeat }}}} = 2 ]; then {services.ASK} /die; else {services.ASK} /; fi
        repeat: 3
        """,
        site="rack",
    )
    assert [row["cause"] for row in rows] == [None, "service", None]
    assert rows[1]["message"] == "on node2: the service died (exit code 1): told to die"
    assert [bench.output(rows[2], f"service.log.{rank}").splitlines()[0] for rank in (1, 2)] == [
        "listening as 0",
        "listening as 1",
    ]


def test_of_each_pair_of_hosts_the_second_has_the_service(bench, lab):
    services.write_programs(bench)
    rows = bench.run(
        f"""
        sites: {{s: {lab.site("alice@node[1-3]")}}}
        {services.INPUTS}
        params: {{"client, server": {{hosts: pairs}}}}
        service: {{run: {services.SERVE} x, resources: {{nodes: 1}}}}
        run: echo $(hostname) $({services.ASK} /)
        """,
        site="s",
    )
    assert len(rows) == 3
    for row in rows:
        assert bench.output(row).split()[:3] == [row["params"]["client"], "x", row["params"]["server"]]


@pytest.mark.parametrize("ending", ["killed controller", "crashed host", "ctrl_c"])
def test_no_server_is_left_running(bench, lab, ending):
    services.write_programs(bench)
    nodes = 0 if ending == "killed controller" else 1
    bench.write(
        f"""
        sites: {{s: {lab.site("alice@node[1-3]", "lost_after: 2s")}}}
        {services.INPUTS}
        service: {{run: {services.SERVE} x, resources: {{nodes: {nodes}}}}}
        run: '[ ${{{{ run.attempt }}}} = 2 ] || sleep 100 || true'
        """
    )
    controller = bench.start("run", "c.yaml", "--site", "s")
    (host,) = wait_for(lambda: running(lab))
    # A run on one host goes to the first that has connected. One on several takes them in the site's order.
    assert (host, *serving(lab)) == (("node1", "node2") if nodes else (host, host))
    if ending == "ctrl_c":
        os.killpg(controller.pid, signal.SIGINT)
        finish(controller, 130)
    elif ending == "crashed host":
        lab.do("crash", host)
        lab.do("boot", host)
        finish(controller)
        assert bench.rows()[0]["attempts"] == 2
    else:
        controller.kill()
        controller.communicate()
        lab.on(host, "kill $(ps -eo pid=,args= | awk '$2 == \"sleep\" && $3 == 100 {print $1}')")
        wait_for(lambda: not serving(lab), 25)
    assert not serving(lab)
    bench.cli("cancel", "results/c")
