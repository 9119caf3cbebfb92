"""A task's `service` on this machine: sharing it, waiting for it, its failures, and that none is left running."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from support.bench import finish, kill, most_at_once, wait_for
from support.services import ASK, SERVE, instances, servers, write_programs

import benchyard

HOLD = "touch begun; until [ -e go ]; do sleep 0.02; done"


@pytest.fixture(autouse=True)
def programs(bench, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    write_programs(bench)


def running_servers(bench):
    return servers(bench.processes().values())


def test_runs_share_an_instance_in_each_round_and_the_old_one_is_gone_before_the_next(bench):
    rows = bench.run(
        f"""
        sites: {{local: {{provider: local, slots: 4}}}}
        params: {{workers: [1, 8], clients: [1, 4]}}
        env: {{CLIENTS: "${{{{ clients }}}}"}}
        service:
          run: |
            trap 'trap "" TERM; sleep 0.05; echo - >> starts' TERM
            echo + >> starts; {SERVE} ${{{{ workers }}}} & wait
          ready: {{http: /health}}
        run: echo + >> loads; {ASK} /$CLIENTS; echo - >> loads
        repeat: 2
        """
    )
    served = instances(bench, rows)
    assert len(served) == 4
    for (label, _, _), (first, second) in served.items():
        assert first["params"]["workers"] == second["params"]["workers"] == int(label)
        assert first["repeat"] == second["repeat"]
        assert "service_start_s" in first["metrics"] and "service_start_s" not in second["metrics"]
        assert bench.output(first, "service.log").startswith(f"listening as {label}\nGET /health\n")
        assert bench.output(second, "service.log") == f"GET /{second['params']['clients']}\n"
    assert [runs[0]["repeat"] for runs in served.values()] == [1, 1, 2, 2]
    assert bench.lines("starts") == ["+", "-"] * 4
    assert most_at_once(bench.lines("loads")) == 1
    assert not running_servers(bench)


@pytest.mark.parametrize(("restart", "starts"), [("never", 1), ("run", 4)])
@pytest.mark.slow
def test_restart_says_how_many_runs_an_instance_serves_and_each_instance_is_warmed(bench, restart, starts):
    rows = bench.run(
        f"""
        params: {{clients: [1, 4]}}
        service: {{run: {SERVE} x, restart: {restart}}}
        run: {ASK} /${{{{ clients }}}}-${{{{ run.repeat }}}}
        repeat: 2
        warmup: 1
        """
    )
    served = instances(bench, rows)
    assert len(served) == starts == sum("service_start_s" in row["metrics"] for row in rows)
    for runs in served.values():
        requests = "".join(bench.output(row, "service.log") for row in runs)
        for row in runs:
            assert requests.count(f"/{row['params']['clients']}-0") == 1


@pytest.mark.slow
def test_the_start_is_no_part_of_wall_s_and_setup_and_teardown_reach_the_service(bench):
    (row,) = bench.run(
        f"""
        service: {{run: sleep 0.5; exec {SERVE} x, ready: {{pattern: 'listening as \\w', command: {ASK} /}}}}
        setup: {ASK} /setup; date +%s.%N >> log
        run: ["true"]
        teardown: date +%s.%N >> log; {ASK} /teardown
        """
    )
    set_up, torn_down = map(float, bench.lines())
    assert row["metrics"]["wall_s"] < torn_down - set_up
    assert row["metrics"]["service_start_s"] >= 0.5
    assert bench.output(row, "teardown.log").startswith("x ")


@pytest.mark.parametrize(
    ("service", "words"),
    [
        ("run: echo no such model; exit 3", "ended before it was ready (exit code 3): no such model"),
        ("run: echo detached", "all its processes have ended"),
        ("run: sleep 100, ready: {timeout: 0.1s}", "not ready after 0.1 s: 127.0.0.1:"),
        ("run: sleep 100, ready: {pattern: up, timeout: 0.1s}", "its log is empty"),
        ("run: sleep 100, ready: {command: 'echo not yet; false', timeout: 0.1s}", "(exit code 1): not yet"),
        ("run: sleep 100, workdir: nowhere", "workdir"),
        (f"run: {SERVE} x, ready: {{http: /missing, timeout: 1.5s}}", "the status 404"),
    ],
)
@pytest.mark.slow
def test_a_service_that_does_not_start_fails_its_run_and_says_why(bench, service, words):
    (row,) = bench.run(f"service: {{{service}}}\nrun: touch ran")
    assert (row["status"], row["cause"]) == ("failed", "service") and words in row["message"]
    assert not (bench.folder / "ran").exists()


@pytest.mark.slow
def test_a_service_that_times_out_three_times_is_not_waited_for_again(bench):
    service = "{run: sleep 100, ready: {timeout: 0.1s}, restart: never}"
    rows = bench.run(f"service: {service}\nrun: ['true']\nrepeat: 5")
    assert [row["cause"] for row in rows] == ["service"] * 5
    assert ["not started again" in row["message"] for row in rows] == [False, False, False, True, True]


@pytest.mark.slow
def test_a_service_that_dies_fails_only_its_run_and_is_started_again_for_the_others(bench):
    bench.write(
        f"""
        service: {{run: {SERVE} x, restart: never}}
        run: |
          case ${{{{ run.repeat }}}} in
            2) {ASK} /die;;
            4) {ASK} /die || sleep 100;;
            *) {ASK} /;;
          esac
        repeat: 5
        """
    )
    done = bench.cli("run", "c.yaml", status=1)
    rows = bench.rows()
    assert [row["cause"] for row in rows] == [None, "service", None, "service", None]
    assert rows[1]["message"] == rows[3]["message"] == "the service died (exit code 1): told to die"
    assert len(instances(bench, rows[::2])) == 3
    assert "service.log:\n    | listening as x\n    | GET /\n    | GET /die\n    | told to die" in done.stderr
    assert "told to die" in bench.cli("logs", "results/c", "--failed").stdout


@pytest.mark.slow
def test_a_server_that_puts_itself_in_the_background_is_kept_and_then_stopped(bench):
    rows = bench.run(f"service: {{run: setsid -f {SERVE} x, restart: never}}\nrun: {ASK} /\nrepeat: 2")
    assert len(instances(bench, rows)) == 1
    assert not running_servers(bench)


@pytest.mark.slow
def test_the_http_check_asks_no_proxy(bench, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.delenv("NO_PROXY", raising=False)
        (row,) = bench.run(f"service: {{run: {SERVE} x, ready: {{http: /health, timeout: 20s}}}}\nrun: ['true']")
    assert row["status"] == "passed"


@pytest.mark.slow
def test_another_server_on_the_port_is_not_taken_for_ours(bench):
    bench.write("service: {run: echo $SERVICE_PORT > p; mv p port; sleep 100, ready: {http: /}}\nrun: touch ran")
    controller = bench.start("run", "c.yaml")
    (port,) = wait_for(lambda: bench.lines("port"))
    argv = [sys.executable, "tiny_server.py", "other"]
    with subprocess.Popen(argv, env={**os.environ, "SERVICE_PORT": port}, stdout=subprocess.DEVNULL) as other:
        try:
            finish(controller, 1)
        finally:
            other.kill()
    assert f"port {port} is held by a process that the service did not start" in bench.rows()[0]["message"]
    assert not (bench.folder / "ran").exists()


def test_the_service_gets_the_tasks_preparation_and_secrets_which_are_masked_in_its_log(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    (row,) = bench.run(
        f"""
        params: {{n: [a]}}
        secrets: [TOKEN]
        host_setup: echo >> prepared
        activate: export ACTIVE=yes
        env: {{FIXED: f, OWN: task, NAMED: "${{{{ n }}}}", UNNAMED: "${{{{ n }}}}", LOADS: "${{{{ n }}}}"}}
        service:
          run: echo $TOKEN $ACTIVE $FIXED $OWN $NAMED $(env | grep -e ^UNNAM[E]D= -e ^LO[A]DS=); {SERVE} x
          ready: {{command: touch $SERVICE_DIR/x, http: /health}}
          env: {{OWN: service}}
        run: echo $OWN $LOADS
        """
    )
    assert bench.output(row, "service.log").startswith("*************** yes f service a UNNAMED=a\n")
    assert bench.output(row) == "task a\n"
    assert len(bench.lines("prepared")) == 1
    assert not [path for path in bench.results.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.slow
def test_each_build_gets_an_instance_of_its_own(bench):
    rows = bench.run(
        f"""
        tasks:
          build:
            params: {{flavour: [a, b]}}
            run: echo ${{{{ flavour }}}} > ${{{{ run.dir }}}}/label
          load:
            needs: build
            params: {{flavour: [a, b], clients: [1, 2]}}
            service: {SERVE} $(cat ${{{{ needs.build.dir }}}}/label)
            run: {ASK} /
        """
    )
    served = instances(bench, [row for row in rows if row["task"] == "load"])
    assert sorted((label, [row["params"]["flavour"] for row in runs]) for (label, _, _), runs in served.items()) == [
        ("a", ["a", "a"]),
        ("b", ["b", "b"]),
    ]


@pytest.mark.slow
def test_a_changed_server_makes_the_runs_again(bench):
    (first,) = bench.run(f"service: {SERVE} x\nrun: {ASK} /")
    assert bench.run()[0]["started"] == first["started"]
    with open("tiny_server.py", "a") as source:
        source.write("# changed\n")
    assert bench.run()[0]["started"] > first["started"]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="pinning needs two CPUs")
@pytest.mark.slow
def test_a_service_has_cpus_and_gpus_apart_from_the_commands_and_is_monitored(bench):
    show = "echo $CUDA_VISIBLE_DEVICES $(taskset -pc $$ | grep -o '[0-9,-]*$')"
    (row,) = bench.run(
        f"""
        sites: {{local: {{provider: local, gpus: [4, 5, 6]}}}}
        service:
          run: {show}; exec {SERVE} x
          resources: {{cpus: 1, gpus: 2}}
        resources: {{cpus: 1, gpus: 1}}
        run: {show}; sleep 0.3; rm -f sampled; until [ -e sampled ]; do sleep 0.02; done
        monitors: [process, {{clock: {{run: echo 1 | tee sampled, every: 20ms}}}}]
        """
    )
    service_gpus, service_cpu = bench.output(row, "service.log").split()[:2]
    command_gpus, command_cpu = bench.output(row).split()
    assert (service_gpus, command_gpus) == ("4,5", "6")
    assert int(service_cpu) != int(command_cpu)
    assert row["metrics"]["service_memory_bytes_max"] > row["metrics"]["process_memory_bytes_max"]


@pytest.mark.slow
def test_a_rehearsal_starts_the_service_but_not_the_command(bench):
    bench.write(f"service: touch served; exec {SERVE} x\nrun: touch ran")
    benchyard.load("c.yaml").run(rehearse=True)
    assert (bench.folder / "served").exists() and not (bench.folder / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["ctrl_c", "ctrl_c_while_starting", "cancel", "controller", "agent"])
def test_no_server_outlives_the_campaign(bench, ending):
    ready = "{pattern: never}" if ending == "ctrl_c_while_starting" else "{}"
    bench.write(f"service: {{run: {SERVE} x, ready: {ready}, restart: never}}\nrun: {HOLD}\nrepeat: 2")
    controller = bench.start("run", "c.yaml")
    wait_for(lambda: running_servers(bench))
    if ending != "ctrl_c_while_starting":
        wait_for((bench.folder / "begun").exists)

    if ending.startswith("ctrl_c"):
        os.killpg(controller.pid, signal.SIGINT)
    elif ending == "cancel":
        bench.cli("cancel", "results/c")
    else:
        (pid_file,) = bench.results.glob("work/leases/*/agent.json")
        controller.kill()
        if ending == "agent":
            kill([json.loads(pid_file.read_text())["pid"]])
    controller.communicate()
    if ending == "controller":  # the run under way is finished first
        assert running_servers(bench)
        (bench.folder / "go").touch()
    if ending in ("controller", "agent"):
        wait_for(lambda: not running_servers(bench), 20)  # sooner than any limit on an idle service
        bench.cli("cancel", "results/c")
    assert not running_servers(bench)
    assert [row["status"] for row in bench.rows()].count("passed") == int(ending == "controller")


@pytest.mark.slow
def test_another_campaign_waits_until_the_instance_is_gone(bench):
    for name in ("c", "other"):
        service = f"trap 'echo - >> starts' TERM; echo + >> starts; {SERVE} {name} & wait"
        bench.write(f"service:\n  run: {service}\n  restart: never\nrun: {HOLD}\nrepeat: 3", f"{name}.yaml")
    first = bench.start("run", "c.yaml")
    wait_for((bench.folder / "begun").exists)
    second = bench.start("run", "other.yaml")
    while "waiting for the whole host" not in (line := second.stderr.readline()):
        assert line
    (bench.folder / "go").touch()
    finish(first)
    finish(second)
    assert bench.lines("starts") == ["+", "-", "+", "-"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "throughput"), [("server", "requests_s"), ("nginx", "wrk_requests_s")])
def test_the_example_loads_a_real_server_and_its_report_tells_of_the_starts(bench, name, throughput):
    if name == "nginx" and not (shutil.which("wrk") and shutil.which("nginx", path=f"{os.defpath}:/usr/sbin")):
        pytest.skip("it needs nginx and wrk")
    bench.cli("init", "server")
    path = bench.folder / f"{name}.yaml"
    path.write_text(path.read_text().replace("--seconds 1", "--seconds 0.1").replace("-d 2s", "-d 1s"))
    load = {"clients": [1, 4]} if name == "server" else {"connections": [8], "workers": [4]}
    results = benchyard.load(path).run(repeat=1, set=load)
    rows = results.rows()
    assert rows and all(row["metrics"][throughput] > 1 for row in rows)
    if name == "server":
        bench.cli("report", "server.yaml", "-o", "report.html")
        assert "The service was started 2 times for 4 runs" in (bench.folder / "report.html").read_text()
